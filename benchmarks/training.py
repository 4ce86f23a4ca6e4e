"""The default learning rates of `adam` and `sgd`, beside smaller and larger ones, on varied problems.

    python benchmarks/training.py adam
    python benchmarks/training.py sgd --validation 0.2

Each cell is the last loss in nats per row, then the test RMSE; * marks a run that says it has not converged.
"""

from typing import Literal

import numpy as np
import tyro

from fl.config.files import build_config, settings_of
from fl.errors import NumericalError
from fl.experiment import prepare
from fl.inference import fit

FACTORS = (1 / 3, 1, 3)
WIDE = {"dim": 8, "n_train": 300, "lengthscale": 4}
PROBLEMS = {
    "cosines": {"data": {"teacher": "matern32"}, "model": {"width": 64}},
    "little noise": {"data": {"noise": 0.01, "n_train": 40}, "model": {"width": 32}},
    "much noise": {"data": {"noise": 1.0}, "model": {"width": 32, "activation": "erf"}},
    "short lengthscale": {"data": {"lengthscale": 0.15}, "model": {"width": 32, "lengthscale": 0.05}},
    "batches of 4": {"model": {"width": 32, "activation": "relu"}, "inference": {"batch_size": 4}},
    "random features": {"model": {"kind": "rff", "width": 64}},
    "deep relu": {"data": WIDE, "model": {"width": 16, "depth": 3, "activation": "relu", "lengthscale": 3}},
    "mean field": {
        "data": WIDE,
        "model": {"width": 32, "activation": "tanh", "lengthscale": 3, "scaling": "mean-field"},
    },
    "deep linear": {
        "data": {"teacher": "linear", "dim": 8, "tasks": 3},
        "model": {"width": 8, "depth": 2, "activation": "linear"},
    },
    "diabetes": {
        "data": {"file": "sklearn:diabetes"},
        "model": {
            "width": 16,
            "activation": "tanh",
            "lengthscale": 3,
            "learn": ["lengthscale", "variance", "noise"],
        },
    },
}


def main(
    method: Literal["adam", "sgd"],
    /,
    weight_decay: float = 1.0,
    validation: float | None = None,
    seed: int = 1,
    factors: tuple[float, ...] = FACTORS,
) -> None:
    options = {"method": method, "weight_decay": weight_decay, "validation": validation}
    print(f"{'times the default rate':<28}" + "".join(f"{factor:>17.2g}" for factor in factors))
    for name, problem in PROBLEMS.items():
        settings = settings_of(problem) | settings_of({"inference": options, "seed": seed})
        experiment = prepare(build_config(settings))
        usual, rows, cells = experiment.method, experiment.dataset, []
        for factor in factors:
            trainer = usual.replace(learning_rate=factor * float(usual.rate)).bind(usual.problem, usual.key)
            try:
                posterior = fit(trainer)
            except NumericalError:
                cells.append("diverged ")
                continue
            error = np.sqrt(np.mean((posterior.predict(rows.x_test).mean - rows.y_test) ** 2))
            cells.append(
                f"{posterior.curves['path/loss'][-1]:.2f} {error:.3f}{' *'[not posterior.converged]}"
            )
        print(f"{name:<19}{usual.rate:>9.1e}" + "".join(f"{cell:>17}" for cell in cells), flush=True)


if __name__ == "__main__":
    tyro.cli(main)
