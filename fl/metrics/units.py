"""The frequencies of a network's first cosine layer, along the first input."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from fl.inference import Draw, Posterior
from fl.metrics.grams import without_rows

UNIT_FLOATS = 2_000_000
BINS = 40


class Frequencies(NamedTuple):
    values: Float[np.ndarray, "draws units"]
    """|ω|, in the model's units."""
    variances: Float[np.ndarray, " draws"]
    """The `variance` of each draw."""
    weights: Float[np.ndarray, " draws"]

    def quantiles(self, values: np.ndarray, levels: tuple[float, ...]) -> np.ndarray:
        return np.quantile(values, levels, axis=0, weights=self.weights, method="inverted_cdf")


def _frequencies(draw: Draw) -> tuple[Array, Array] | None:
    return draw.model.frequencies()


def unit_frequencies(posterior: Posterior) -> Frequencies | None:
    """None unless the model is one network of cosine units."""
    if (shapes := jax.eval_shape(lambda model: model.frequencies(), posterior.model)) is None:
        return None
    kept = without_rows(posterior).thin(max(UNIT_FLOATS // shapes[0].size, 1))
    values, variances = kept.each(_frequencies)
    return Frequencies(values, variances, kept.weights)


def unit_arrays(posterior: Posterior, prior: Posterior) -> dict[str, np.ndarray]:
    """A histogram of |ω| on logarithmic bins, and the spread of each draw's k-th highest."""
    after, before = unit_frequencies(posterior), unit_frequencies(prior)
    if after is None or before is None:
        return {}
    low = min(np.quantile(units.values, 0.1) for units in (after, before))
    high = max(units.quantiles(units.values.max(1), (0.99,))[0] for units in (after, before))
    arrays = {"unit_edges": np.geomspace(low / 1.5, 1.5 * high, BINS + 1)}
    for prefix, units in (("", after), ("prior/", before)):
        masses = np.broadcast_to(units.weights[:, None] / units.values.shape[1], units.values.shape)
        shares, edges = np.histogram(units.values, arrays["unit_edges"], weights=masses)
        arrays[prefix + "unit_density"] = shares / np.diff(edges)
        arrays[prefix + "unit_ranks"] = units.quantiles(-np.sort(-units.values), (0.025, 0.5, 0.975))
    return arrays
