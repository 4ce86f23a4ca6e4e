"""The reference posteriors in tests/reference, and how far a sampler is from one."""

import json
from pathlib import Path
from typing import Any

import jax
import numpy as np

from fl.backend import key_from
from fl.fitting import problem_of
from fl.inference import HMC, Method
from fl.inference.mcmc.mixing import standard_error
from fl.models import BNN
from fl.seeds import Streams

FOLDER = Path(__file__).parents[1] / "tests" / "reference"
LIMIT = 4.0
"""Standard errors within which every posterior mean must lie."""
Monitors = dict[str, np.ndarray]


def expected(case: str) -> dict[str, Any]:
    return json.loads((FOLDER / case / "expected.json").read_text())


def model_of(case: str) -> BNN:
    flags = expected(case)["flags"].split()
    width, lengthscale, noise = (
        flags[flags.index(f"--model.{name}") + 1] for name in ("width", "lengthscale", "noise")
    )
    bias = "--model.output-bias" in flags
    return BNN(width=int(width), lengthscale=float(lengthscale), noise=float(noise), output_bias=bias)


def method_for(case: str, seed: int = 0, **inference: Any) -> Method:
    train, test = (
        np.loadtxt(FOLDER / case / f, delimiter=",", skiprows=1) for f in ("train.csv", "test.csv")
    )
    problem = problem_of(model_of(case), train[:, :-1], train[:, -1], seed)
    problem = problem._replace(probes=jax.device_put(test[:, :-1]))
    return HMC(**inference).bind(problem, key_from(Streams(seed)("sampler")))


def means(chains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each monitor's posterior mean, and its Monte Carlo error."""
    columns = np.moveaxis(chains.reshape(*chains.shape[:2], -1), -1, 0)
    return columns.mean((1, 2)), np.array([standard_error(column) for column in columns])


def largest_z(monitors: Monitors, case: str) -> float:
    """How many standard errors the worst posterior mean lies from the reference's."""
    names, scores = {"log_evidence": "log_evidence", "gram_row": "gram_row_8", "f": "conditional_mean"}, []
    for ours, theirs in names.items():
        (mean, error), reference = means(monitors[ours]), expected(case)[theirs]
        scores.append(np.max(np.abs(mean - reference["mean"]) / np.hypot(error, reference["mcse"])))
    return float(np.max(scores))
