"""A network layer by layer: each layer's Gram, what it is aligned with, and how far it is from its limit."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from fl.data.dataset import Dataset
from fl.inference import Draw, Posterior
from fl.memory import require_memory
from fl.metrics.distances import centred_alignment
from fl.metrics.grams import Moments, pooled
from fl.metrics.limit import hyper_quadrature
from fl.metrics.montecarlo import Batched
from fl.metrics.unbiased import PARTS, cka, effective_rank, in_parts, limit_distances, merged, noise
from fl.models import hidden

LAST = "last_layer/"
TARGET_ROWS, TARGET_FLOATS = 1024, 8 * 1024**2
"""The alignment with the targets reads at most this many training rows, and numbers in their Grams."""
TARGET_WORK = 10**10
"""It takes as many draws as this many multiplications allow, within the bounds below."""
POSTERIOR_DRAWS, PRIOR_DRAWS = (64, 1000), (16, 200)

Numbers = dict[str, float]


def _grams(draw: Draw, x: Array) -> Array:
    """A model without layers has its kernel as the only one."""
    return jnp.stack(hidden.layer_grams(draw.model, x) or [draw.model.gram(x, x)])


def _lower_moments(draw: Draw, x: Array) -> Array:
    grams = jnp.stack(hidden.layer_grams(draw.model, x)[:-1])
    return jnp.stack([grams, grams**2])


def _limits(draw: Draw, x: Array) -> Array:
    return hidden.limits(draw.model, x, x)[0]


def mean_grams(
    posterior: Posterior, x: Float[np.ndarray, "rows dim"], most: int | None = None
) -> list[Batched]:
    """Each layer's mean Gram, in parts."""
    parts = in_parts(posterior, _grams, x, most=most)
    return [parts._replace(values=layer) for layer in parts.values.swapaxes(0, 1)]


def _moments(posterior: Posterior, probes: np.ndarray, last: Moments, depth: int) -> list[Moments]:
    top = last._replace(batches=merged(last.batches))
    if depth == 1:
        return [top]
    parts = in_parts(posterior, _lower_moments, probes)
    means, squares = parts.values.transpose(1, 2, 0, 3, 4)
    variances = (squares - means**2) * (len(posterior) > 1)
    return [*(pooled(parts._replace(values=m), v) for m, v in zip(means, variances, strict=True)), top]


def target_rows(dataset: Dataset, depth: int) -> tuple[np.ndarray, np.ndarray]:
    """The training rows that have a target, or a fixed random few. A missing value is its column's mean."""
    rows = np.flatnonzero(~np.isnan(dataset.y_train).all(1))
    most = min(TARGET_ROWS, int((TARGET_FLOATS / depth) ** 0.5))
    rows = np.sort(np.random.default_rng(0).permutation(rows)[:most])
    y = np.ma.masked_invalid(dataset.y_train[rows])
    return dataset.x_train[rows], (y - y.mean(0)).filled(0) if len(rows) else np.asarray(y)


def _target_alignments(
    posterior: Posterior, dataset: Dataset, costs: Sequence[int], draws: tuple[int, int]
) -> list[Numbers]:
    x, y = target_rows(dataset, len(costs))
    if not y.any():
        return [{} for _ in costs]
    target, found = y @ y.T, []
    for parts in mean_grams(posterior, x, int(np.clip(TARGET_WORK // (len(x) ** 2 * sum(costs)), *draws))):
        found.append({"cka_target": cka(parts, Batched.exact(target))})
        if len(parts.weights) > 1:
            # Each part's own alignment is biased alike, so their spread is still the noise.
            each = np.array([centred_alignment(gram, target) for gram in parts.values])
            found[-1]["cka_target_mc"] = noise(parts._replace(values=each)) ** 0.5
    return found


def _references(dataset: Dataset, depth: int) -> list[dict[str, Batched]]:
    """For each layer, what a teacher offers it to be aligned with, at the probes."""
    if (truth := dataset.truth) is None:
        return [{} for _ in range(depth)]
    shared = {"cka_f": Batched.exact(truth.f_probes @ truth.f_probes.T)}
    if truth.kernel is not None:
        shared["cka_teacher"] = Batched.exact(np.asarray(truth.kernel(dataset.probes, dataset.probes)))
    own = [] if truth.layers is None else [{"cka_teacher_layer": Batched.exact(k)} for k in truth.layers]
    return [shared | (own[layer] if layer < len(own) else {}) for layer in range(depth)]


def by_layer(numbers: Sequence[Numbers]) -> Numbers:
    """Under `layer/0/`, `layer/1/`, …, and the last again under a name that holds at any depth."""
    named = {f"layer/{layer}/": found for layer, found in enumerate(numbers)} | {LAST: numbers[-1]}
    return {prefix + name: value for prefix, found in named.items() for name, value in found.items()}


def layer_findings(
    posterior: Posterior, prior: Posterior, dataset: Dataset, last: Moments, prior_last: Moments, exact: bool
) -> tuple[Numbers, dict[str, np.ndarray]]:
    """The metrics and the arrays of a model's layers, if it has any.

    `last` and `prior_last` are the moments of its kernel. If the prior's mean is `exact`, it is the limit.
    """
    model, probes = posterior.model, dataset.probes
    if not (costs := hidden.entry_costs(model, probes.shape[1])):
        return {}, {}
    after, before = (
        _moments(posterior, probes, last, len(costs)),
        _moments(prior, probes, prior_last, len(costs)),
    )
    arrays = {
        "layers": np.array([*(layer.mean for layer in after[:-1]), last.mean]),
        "layers_sd": np.array([layer.sd for layer in after]),
        "layers_prior": np.array([*(layer.mean for layer in before[:-1]), prior_last.mean]),
    }
    limits = None
    if hidden.has_limit(model):
        limits = prior_last.mean[None] if exact else hyper_quadrature(posterior).expect(_limits, probes)
        arrays["layers_limit"] = limits
    references = _references(dataset, len(costs))

    def measured(
        draws: Posterior, layers: list[Moments], bounds: tuple[int, int], limits: Any
    ) -> list[Numbers]:
        found = _target_alignments(draws, dataset, costs, bounds)
        for layer, (parts, _) in enumerate(layers):
            found[layer] |= {name: cka(parts, other) for name, other in references[layer].items()}
            found[layer]["effective_rank"] = effective_rank(parts)
            found[layer] |= {} if limits is None else limit_distances(parts, limits[layer])
        return found

    own = measured(posterior, after, POSTERIOR_DRAWS, limits)
    for found, ours, theirs in zip(own, after, before, strict=True):
        found["cka_prior"] = cka(ours.batches, theirs.batches)
    # A limit at the posterior's hyperparameters is not the prior's.
    same_limit = not hidden.kernel_hypers(model)
    baseline = by_layer(measured(prior, before, PRIOR_DRAWS, limits if same_limit else None))
    return by_layer(own) | {f"prior/{name}": value for name, value in baseline.items()}, arrays


def cka_table(rows: Sequence[Batched], columns: Sequence[Batched]) -> Float[np.ndarray, "layers others"]:
    return np.array([[cka(row, column) for column in columns] for row in rows])


def layer_cka(posterior: Posterior, other: Posterior, x: ArrayLike) -> Float[np.ndarray, "layers others"]:
    """The centred kernel alignment of every layer of one fit with every layer of another.

    It is that of the mean Grams, less the bias of their Monte Carlo noise, and NaN where a Gram is constant.
    A model without layers counts as one layer.

    Parameters
    ----------
    posterior, other
        The fits whose layers are the rows and the columns of the result.
    x
        The inputs, in the models' units.

    Examples
    --------
    >>> from fl.metrics import layer_cka
    >>> x = np.linspace(-2, 2, 12)
    >>> deep, gp = (fl.fit(model, x, np.sin(x)) for model in (fl.models.RFF(width=(512, 8)), fl.models.GP()))
    >>> (layer_cka(deep, gp, x) > 0.97).tolist()
    [[True], [False]]
    """
    rows = [each._inputs(x) for each in (posterior, other)]
    depth = sum(len(hidden.entry_costs(each.model, rows[0].shape[1])) + 1 for each in (posterior, other))
    require_memory(3 * PARTS * depth * len(rows[0]) ** 2, "these Gram matrices", "give fewer rows")
    return cka_table(mean_grams(posterior, rows[0]), mean_grams(other, rows[1]))
