"""The weights of an average, mixture or mkl, and their distance from the teacher's."""

import numpy as np
from jaxtyping import Array, Float

from fl.data.dataset import Dataset
from fl.inference import Draw, Posterior
from fl.metrics.grams import without_rows
from fl.models.members import Combination

MOST_LOGGED = 32
"""Beyond this many entries, their shares are kept only as an array."""


def _shares(draw: Draw) -> Array:
    assert isinstance(draw.model, Combination)
    return draw.model.shares()


def _entry_shares(draw: Draw) -> Array:
    assert isinstance(draw.model, Combination)
    return draw.model.shares().reshape(draw.model.copies, -1).sum(0)


def _amplitudes(draw: Draw) -> Array | None:
    assert isinstance(draw.model, Combination)
    return draw.model.amplitudes()


def true_entry(model: Combination, dataset: Dataset) -> Float[np.ndarray, " entries"] | None:
    """One-hot on the only entry whose limit is a multiple of the teacher's kernel at the probes."""
    if dataset.true_kernel is None:
        return None
    grams = (np.asarray(k(dataset.probes, dataset.probes)) for k in (dataset.true_kernel, *model.limits()))
    shapes = (gram / np.trace(gram) * len(gram) for gram in grams)
    true = next(shapes)
    matches = np.array([np.allclose(shape, true, rtol=1e-6, atol=1e-7) for shape in shapes], float)
    return matches if matches.sum() == 1 else None


def _losses(name: str, draws: np.ndarray, weights: np.ndarray, true: np.ndarray) -> dict[str, float]:
    """The squared error of the mean, and the mean squared error, averaged over entries."""
    error, risk = (weights @ draws - true) ** 2, weights @ (draws - true) ** 2
    return {f"{name}_error": float(error.mean()), f"{name}_risk": float(risk.mean())}


def _describe(
    model: Combination, draws: Posterior, true: np.ndarray | None
) -> tuple[dict[str, float], dict[str, np.ndarray]]:
    weights = draws.weights
    members, entries = draws.expect(_shares), draws.each(_entry_shares)
    mean = weights @ entries
    metrics = {"effective": float(1 / (members**2).sum()), "largest_share": float(members.max())}
    if len(mean) <= MOST_LOGGED:
        metrics |= {f"share_{entry}": float(share) for entry, share in enumerate(mean)}
    arrays = {"share": mean, "each_share": members}
    if not model.chooses_one:
        arrays["share_band"] = draws.quantiles(entries)
    if true is None:
        return metrics, arrays
    metrics |= {"true_share": float(mean @ true)} | _losses("share", entries, weights, true)
    if model.copies == 1 and model.amplitudes() is not None:
        beta = draws.each(_amplitudes)
        signs = beta.shape[1]
        metrics |= _losses("beta", np.concatenate(beta), np.repeat(weights, signs) / signs, true)
    return metrics, arrays


def member_metrics(
    posterior: Posterior, prior: Posterior, dataset: Dataset
) -> tuple[dict[str, float], dict[str, np.ndarray]]:
    """Metrics and arrays; none for a model without members."""
    if not isinstance(posterior.model, Combination):
        return {}, {}
    true = true_entry(posterior.model, dataset)
    metrics: dict[str, float] = {}
    arrays = {} if true is None else {"true/members/share": true}
    for prefix, draws in ("members/", posterior), ("prior/members/", prior):
        numbers, curves = _describe(posterior.model, without_rows(draws), true)
        metrics |= {prefix + name: value for name, value in numbers.items()}
        arrays |= {prefix + name: values for name, values in curves.items()}
    return metrics, arrays
