"""Minibatches against full batches: `sghmc`, `sgld` and `hmc` on 100,000 made-up rows, at equal CPU time.

    python -m benchmarks.many_rows 0 1

Each seed gives a smooth function of 8 inputs, with a noise of 0.1, and the model is that of `table-bnn`.
All methods run one chain. `hmc` is stopped when it has had the time that `sghmc` took, and again at
`--longer` times that, and it predicts from the later half of its iterations. Times leave out compiling and
predicting.
"""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import tyro
from threadpoolctl import threadpool_limits

from fl.config.files import build_config, settings_of
from fl.data.dataset import Dataset, Units
from fl.experiment import prepare
from fl.inference import Method, Posterior, fit
from fl.inference.mcmc.sampler import THETA, section_of
from fl.inference.posterior import equal_weights
from fl.metrics.predictive import predict, scores

RECIPE = settings_of(Path(__file__).resolve().parents[1] / "configs" / "table-bnn.toml")
INPUTS, NOISE, TEST_ROWS = 8, 0.1, 5000
CYCLES = {"warmup": 40, "draws": 20}


def made_up(seed: int, rows: int) -> tuple[Dataset, np.ndarray]:
    """The rows, and the true function at the test rows. It is 64 cosines of an RBF kernel's frequencies."""
    rng = np.random.default_rng([seed, 18])
    x = rng.normal(size=(rows + TEST_ROWS, INPUTS))
    frequencies = rng.normal(size=(INPUTS, 64)) / rng.uniform(2, 6, (INPUTS, 1))
    f = np.cos(x @ frequencies + rng.uniform(0, 2 * np.pi, 64)) @ rng.normal(size=(64, 1))
    f = (f - f.mean()) / f.std()
    y, names = f + NOISE * rng.normal(size=f.shape), tuple(f"x{column}" for column in range(INPUTS))
    units = [Units.identity(size) for size in (INPUTS, 1)]
    return Dataset(x[:rows], y[:rows], x[rows:], y[rows:], x[rows : rows + 16], *units, names, ("y",)), f[
        rows:
    ]


def compiled(dataset: Dataset, seed: int, **inference: object) -> Method:
    model = {name: value for name, value in RECIPE.items() if name.startswith("model.")}
    settings = settings_of({"inference": {"chains": 1} | inference, "data.file": "made-up.csv", "seed": seed})
    method = prepare(build_config(model | settings), dataset).method
    method.advance(method.init(), 1)
    return method


def stopped(method: Method, limits: list[float]) -> list[tuple[float, Posterior]]:
    """The time spent when each limit was first passed, and the later half of the iterations until then."""
    progress, began, thetas, found = method.init(), time.process_time(), [], []
    for limit in limits:
        while (seconds := time.process_time() - began) < limit:
            state, records = method.advance(progress, 1)
            progress = replace(progress, state=state, step=progress.step + 1)
            thetas.append(section_of(records, THETA))
        kept = thetas[len(thetas) // 2 :]
        theta = {name: np.concatenate([each[name][0] for each in kept]) for name in kept[0]}
        found.append((seconds, Posterior(*method.problem[:3], theta, equal_weights(len(kept)))))
    return found


def main(seeds: list[int], /, rows: int = 100_000, longer: float = 3.0) -> None:
    """Print each method's error from the true function, and its test log-likelihood."""
    print(
        "| seed | method | CPU s | draws | error of f | log-likelihood | 95% coverage |\n" + "|---" * 7 + "|"
    )
    for seed in seeds:
        (dataset, truth), fits = made_up(seed, rows), []
        for name in ("sghmc", "sgld"):
            method, began = (
                compiled(dataset, seed, method=name, cycle_steps=1000, **CYCLES),
                time.process_time(),
            )
            posterior = fit(method)
            fits.append((name, time.process_time() - began, posterior))
        exact = compiled(dataset, seed, method="hmc", effort=1, rungs=1, warmup=1000)
        fits += [("hmc", *each) for each in stopped(exact, [fits[0][1], longer * fits[0][1]])]
        for name, seconds, posterior in fits:
            prediction = predict(posterior, dataset, dataset.x_test)
            error, found = np.sqrt(np.mean((prediction.mean - truth) ** 2)), scores(prediction, dataset)
            figures = f"{error:.4f} | {found['y/log_lik']:.3f} | {found['y/coverage95']:.3f}"
            print(f"| {seed} | `{name}` | {seconds:.0f} | {len(posterior)} | {figures} |", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        tyro.cli(main)
