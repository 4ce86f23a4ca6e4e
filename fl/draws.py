"""A posterior's draws for ArviZ."""

from typing import Any

import numpy as np

from fl.data.dataset import Dataset
from fl.errors import InputError
from fl.inference import Posterior
from fl.inference.optimise.objective import weight_names
from fl.inference.prediction import resampled

RESAMPLED = 1000
AXES = {"f": ["probe", "target"], "gram_row": ["probe"]}


def to_arviz(posterior: Posterior, dataset: Dataset, weights: bool = False) -> Any:
    """ArviZ's container, whose `posterior` group holds the learned hyperparameters and the monitors.

    `f` is in the user's units. With `weights`, the rest of θ comes too; R-hat means nothing there, since
    hidden units can change places. Draws of unequal weight are resampled into one chain.
    """
    try:
        import arviz
    except ImportError:
        raise InputError("ArviZ is not installed; install fl with its `arviz` extra") from None
    if len(posterior) == 1:
        raise InputError("this posterior is a single θ, so it has no draws; use a method that samples")
    if np.ptp(posterior.weights) > 0:
        count = max(len(posterior), RESAMPLED)
        posterior = posterior.select(resampled(posterior.weights, count))
    model, values = posterior.model, posterior.hyperparameters()
    flat = {hyper.name: values[hyper.name] for hyper in model.learned_hypers().values()}
    for name in weight_names(model):
        if weights or name in model.choices():
            flat[name] = posterior.theta[name]
    if weights and posterior.readout is not None:
        flat["readout"] = posterior.readout
    draws = {name: v.reshape(max(posterior.chains, 1), -1, *v.shape[1:]) for name, v in flat.items()}
    draws |= {
        name: posterior.monitors[name] for name in ("log_evidence", *AXES) if name in posterior.monitors
    }
    if not draws:
        raise InputError("this posterior has draws of weights alone; ask for them with weights=True")
    if "f" in draws:
        # The monitor has no axis of targets where there is only one.
        draws["f"] = dataset.y_units.to_user(draws["f"].reshape(*draws["f"].shape[:3], -1))
    # A slash would make a group of its own in a NetCDF file.
    draws = {name.replace("/", "."): v for name, v in draws.items()}
    labels: dict[str, Any] = {"dims": AXES, "coords": {"target": list(dataset.targets)}}
    if arviz.__version__.startswith("0."):
        return arviz.from_dict(posterior=draws, **labels)
    return arviz.from_dict({"posterior": draws}, **labels)
