"""The path from the prior to the posterior that `smc` follows: p(θ)·p(y | θ, τ²), as τ² falls to zero.

τ² is a variance added to the noise. Raising the likelihood to a power instead would leave the family of
Gaussian evidences, on which the moves between modes rely.
"""

from collections.abc import Callable

import jax
import numpy as np
from blackjax.smc.ess import ess
from jaxtyping import Float
from scipy.special import logsumexp

from fl.errors import NumericalError
from fl.inference.guards import CAUSE

PerParticle = Float[np.ndarray, "replicates particles"]

KEPT_ESS = 0.9
"""The share of the particles' effective number that one reweighting must keep."""
LARGEST_FALL = 2.0
"""Of the whole noise variance in one stage. Weights cannot warn of a mode that no particle has found yet."""
TRIES = 30

_ess = jax.jit(ess)


def _kept(log_weights: PerParticle) -> float:
    """The effective share of the particles whose evidence could be computed."""
    finite = int(np.isfinite(log_weights).sum())
    return float(_ess(log_weights.ravel())) / finite if finite else 0.0


def first_level(evidence: Callable[[float], PerParticle], guess: float) -> tuple[float, PerParticle]:
    """A τ² so large that prior draws are a good importance sample, and their log evidences there."""
    for level in guess * 4.0 ** np.arange(TRIES):
        if _kept(values := evidence(level)) >= KEPT_ESS:
            return level, values
    raise NumericalError(
        "prior draws differ too much in their evidence at any noise; narrow the priors of what is learned"
    )


def next_level(
    evidence: Callable[[float], PerParticle], level: float, current: PerParticle, noise_variance: float
) -> tuple[float, PerParticle]:
    """About the lowest τ² that particles at `level` can be reweighted to, and their log evidences there."""
    fall = min(level, (level + noise_variance) * (1 - 1 / LARGEST_FALL))
    for _ in range(TRIES):
        values = evidence(level - fall)
        if (kept := _kept(values - current)) >= KEPT_ESS:
            return level - fall, values
        # −log(kept) is the variance of the log weights, which grows as the square of the fall.
        fall *= max(0.9 * np.sqrt(np.log(KEPT_ESS) / np.log(max(kept, 1e-9))), 0.2)
    raise NumericalError(f"the evidence is lost in rounding: {CAUSE}")


def fewest_stages(level: float, noise_variance: float) -> int:
    """A lower bound on the calls of `next_level` that lead from `level` to zero."""
    return max(int(np.log1p(level / noise_variance) / np.log(LARGEST_FALL)), int(level > 0))


def log_mean(log_values: Float[np.ndarray, "*rest n"]) -> Float[np.ndarray, "*rest"]:
    return np.asarray(logsumexp(log_values, axis=-1) - np.log(log_values.shape[-1]))


def jackknife_error(log_estimates: Float[np.ndarray, " replicates"]) -> float:
    """The standard error of their `log_mean`. Unlike the delta method's, it grows when one dominates."""
    count = len(log_estimates)
    without = log_mean(np.stack([np.delete(log_estimates, index) for index in range(count)]))
    return float(np.sqrt((count - 1) * without.var()))
