"""What to try when a check fails."""

import numpy as np

from fl.checks.unseen import View
from fl.inference import Posterior

SCALE_RATIO = 30
SEARCH = (
    "To let the rows choose the kernel, use `model=GP()` and `method=KernelSearch()`, with lengthscale, "
    "variance and noise in `model.learn`."
)


def other_kernel(posterior: Posterior) -> str:
    """Under a likelihood that a kernel search cannot take."""
    learned = {hyper.kind for hyper in posterior.model.learned_hypers().values()}
    approximate = posterior.readout is not None and not posterior.chains
    if not {"lengthscale", "variance"} <= learned:
        return "Try an exact method. " * approximate + "Put lengthscale and variance in `model.learn`."
    if approximate:
        return "Try an exact method, or another model."
    return "Look for test rows unlike the training rows, or try another model."


def remedy(posterior: Posterior, view: View) -> str:
    if view.wild:
        return "Deal with the wild targets first."
    size, expected = np.sqrt(np.mean(view.y**2)), np.sqrt(np.mean(view.prediction.sd_y**2))
    learned = {hyper.kind for hyper in posterior.model.learned_hypers().values()}
    if size > 0 and SCALE_RATIO * size < expected < np.inf:
        return f"The targets' size, {size:.1e}, is far from the model's; standardise them."
    if np.abs(view.y.mean(0)).max() > SCALE_RATIO * view.y.std(0).max():
        return "The targets lie far from the model's mean, which is 0; standardise them."
    if not posterior.converged:
        return "Mend the fit's convergence first."
    if posterior.model.likelihood:
        return other_kernel(posterior)
    if "search/terms" in posterior.metrics:
        return "Look for outliers, and for test rows unlike the training rows; or try another `model.kernel`."
    return SEARCH if learned or view.unseen or posterior.chains else f"Try an exact method. {SEARCH}"
