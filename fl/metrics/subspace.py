"""How much of a teacher's hidden subspace the first layer has found.

With W the first layer's weights on the inputs, S = E[WᵀW/‖W‖²] says how they are shared out over
directions. Each draw is normalised first, since the squares of Matérn frequencies may have no mean.
"""

import jax
import numpy as np
from jaxtyping import Array, Float

from fl.inference import Draw, Posterior
from fl.metrics.unbiased import in_parts, noise
from fl.models.hidden import first_weights

MOST_INPUTS = 2048
"""Beyond this many, S is not formed, and so has no eigenvectors."""


def _directions(draw: Draw) -> Array:
    weights = first_weights(draw.model)
    assert weights is not None
    return weights.T @ weights / (weights**2).sum()


def _share(draw: Draw, subspace: Array) -> Array:
    weights = first_weights(draw.model)
    assert weights is not None
    return ((weights @ subspace) ** 2).sum() / (weights**2).sum()


def subspace_metrics(
    posterior: Posterior, prior: Posterior, subspace: Float[np.ndarray, "dim indices"] | None
) -> dict[str, float]:
    """For the subspace U: the share tr UᵀSU, and the overlap ‖VᵀU‖²/k with the first k eigenvectors of S."""
    if subspace is None or jax.eval_shape(first_weights, posterior.model) is None:
        return {}
    dim, indices = subspace.shape
    after, before = (in_parts(draws, _share, subspace) for draws in (posterior, prior))
    found = {"subspace/share": float(after.mean), "prior/subspace/share": float(before.mean)}
    found["subspace/chance"] = indices / dim
    if len(after.weights) > 1:
        found["subspace/share_mc"] = noise(after) ** 0.5
    if dim <= MOST_INPUTS and np.isfinite(after.mean):
        values, vectors = np.linalg.eigh(in_parts(posterior, _directions).mean)
        # Fewer units than indices leave eigenvectors that point nowhere in particular.
        leading = (vectors * (values > 1e-12)[None, :])[:, -indices:]
        found["subspace/overlap"] = float(np.sum((leading.T @ subspace) ** 2) / indices)
    return found
