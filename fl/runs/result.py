"""A finished run, in memory."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from fl.backend import cache_compilation
from fl.config import Config
from fl.data.dataset import Dataset
from fl.errors import InputError
from fl.inference import Posterior, Prediction
from fl.runs.artifacts import read_outcome
from fl.runs.request import Request
from fl.runs.store import Folder, Store
from fl.runs.stored import read_dataset, read_posterior
from fl.runs.tracker import Tracker


@dataclass(frozen=True, eq=False)
class Result:
    run_id: str
    name: str
    config: Config = field(repr=False)
    """With every default resolved."""
    dataset: Dataset = field(repr=False)
    posterior: Posterior = field(repr=False)
    """In the model's units, like the data set."""
    metrics: dict[str, float] = field(repr=False)
    warnings: tuple[str, ...]
    artifacts: Path

    def predict(self, x: ArrayLike) -> Prediction:
        """The prediction at the rows of x. Both are in the user's units."""
        units = self.dataset.y_units
        return self.posterior.predict(self._inputs(x)).rescaled(units.shift, units.scale)

    def gram(self, x: ArrayLike, z: ArrayLike | None = None) -> Float[np.ndarray, "rows points"]:
        """The posterior mean of K(x, z), for inputs in the user's units. K is in the model's."""
        return self.posterior.gram(self._inputs(x), None if z is None else self._inputs(z))

    def _inputs(self, x: ArrayLike) -> Float[np.ndarray, "rows dim"]:
        names = self.dataset.inputs
        try:
            rows = np.asarray(x, float)
        except (TypeError, ValueError) as error:
            raise InputError(f"the inputs are not a table of numbers: {error}") from error
        if rows.ndim < 2 and len(names) == 1:
            rows = rows.reshape(-1, 1)
        if rows.ndim != 2 or rows.shape[1] != len(names):
            raise InputError(
                f"the inputs have shape {rows.shape}; give (rows, {len(names)}), for {', '.join(names)}"
            )
        if not np.isfinite(rows).all():
            raise InputError("the inputs have missing or infinite values; drop or fill those rows")
        return self.dataset.x_units.to_model(rows)


def load(run: str, *, store: Folder = None) -> Result:
    """A finished run, by id, by name or as "latest". Its data file is not needed."""
    runs = Store(store)
    return result_of(Tracker(runs, runs.find(run)))


def result_of(tracker: Tracker) -> Result:
    config, info, folder = Request.of(tracker.run).config, tracker.run.info, tracker.artifacts
    if info.status != "FINISHED":
        raise InputError(
            f"run {info.run_name!r} is {info.status}, not finished; "
            f"if it has stopped, continue it with fl train --resume {info.run_id}"
        )
    cache_compilation()
    tracker.download()
    outcome = read_outcome(folder)
    dataset, posterior = read_dataset(folder, config), read_posterior(folder, config)
    metrics, warnings = outcome["metrics"], tuple(outcome["warnings"])
    return Result(info.run_id, info.run_name, config, dataset, posterior, metrics, warnings, folder)
