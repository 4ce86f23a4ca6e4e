"""A finished run, in memory."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from numpy.typing import ArrayLike

from fl.backend import cache_compilation
from fl.config import Config
from fl.config.files import config_hash
from fl.data.dataset import Dataset
from fl.draws import to_arviz
from fl.errors import InputError
from fl.inference import Posterior, Prediction
from fl.inference.posterior import BLOCK
from fl.memory import require_memory
from fl.runs.artifacts import OUTCOME, read_outcome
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
        """The prediction at the rows of x. Both are in the user's units; a frame's columns go by name."""
        units = self.dataset.y_units
        return self.posterior.predict(self._inputs(x)).rescaled(units.shift, units.scale)

    def gram(self, x: ArrayLike, z: ArrayLike | None = None) -> Float[np.ndarray, "rows points"]:
        """The posterior mean of K(x, z), for inputs in the user's units. K is in the model's."""
        rows, points = self._inputs(x), self._inputs(x if z is None else z)
        held = 2 * min(len(self.posterior), BLOCK)
        require_memory(held * len(rows) * len(points), "this Gram matrix", "ask for fewer rows at a time")
        return self.posterior.gram(rows, points)

    def to_arviz(self, weights: bool = False) -> Any:
        """The draws in ArviZ's container; with `weights`, the hidden weights too."""
        return to_arviz(self.posterior, self.dataset, weights)

    def _inputs(self, x: ArrayLike) -> Float[np.ndarray, "rows dim"]:
        names = self.dataset.inputs
        if isinstance(x, pd.DataFrame) and not isinstance(x.columns, pd.RangeIndex):
            if absent := [name for name in names if name not in x.columns]:
                raise InputError(
                    f"the frame has no column {absent[0]}; give {', '.join(names)} as numbers, "
                    "or let fl predict encode a table's text and dates"
                )
            x = x[list(names)]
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
    if tracker.store.server and not (
        (folder / OUTCOME).exists() and read_outcome(folder)["config_hash"] == config_hash(config)
    ):
        tracker.download(last=OUTCOME)
    outcome = read_outcome(folder)
    dataset, posterior = read_dataset(folder, config), read_posterior(folder, config)
    metrics, warnings = outcome["metrics"], tuple(outcome["warnings"])
    return Result(info.run_id, info.run_name, config, dataset, posterior, metrics, warnings, folder)
