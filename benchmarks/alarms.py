"""How often the checks for wild values and for classifiers warn, on sound fits and on faulty ones.

    python -m benchmarks.alarms [--first 0] [--count 400]

The fits are made in NumPy, as fl would compile a program for every shape of table. Seeds from 1000 up
served to design the checks.
"""

import itertools

import numpy as np
import pandas as pd
import tyro
from scipy.optimize import minimize
from scipy.special import softmax
from sklearn.gaussian_process.kernels import RBF, Matern
from threadpoolctl import threadpool_limits

from benchmarks import made_up, rivals
from fl.checks import classes
from fl.checks.wild import wild_rows
from fl.copies import distinct_rows
from fl.data.dataset import Units
from fl.inference.classified import Classified

MOST_ROWS, MOST_INPUTS, WILD, SIZES = 200, 30, 4, (10, 20)
TEST_ROWS, FEATURES, STEPS = 256, 16, 1500
CURVES = (
    np.sin,
    np.square,
    np.exp,
    np.abs,
    np.sign,
    lambda x: 3 * x,
    lambda x: x**3,
    lambda x: np.exp(-20 * x**2),
)


def fitted_covariance(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """K + σ²I of an ARD Matérn GP, at the greatest evidence from two starts."""
    dim = x.shape[1]
    bounds = [(-12, 12), (-16, None)] + [(-7, 10)] * dim
    starts = (
        np.log(np.r_[1, noise**2, np.full(dim, length * dim**0.5)]) for length, noise in rivals.STARTS[::2]
    )
    fits = (
        minimize(rivals.matern_loss, start, (x, y), "L-BFGS-B", True, bounds=bounds, options={"maxfun": 40})
        for start in starts
    )
    values = np.exp(min(fits, key=lambda found: found.fun).x)
    return values[0] * Matern(nu=2.5)(x / values[2:]) + values[1] * np.eye(len(x))


def of_table(seed: int) -> dict | None:
    """Four targets are then moved by 10 to 20 times the clean fit's leave-one-out RMSE."""
    table, rng = made_up.table(seed), np.random.default_rng(seed)
    if len(table.x) > MOST_ROWS or table.x.shape[1] > MOST_INPUTS or table.traits["target"] == "0/1":
        return None
    kept = distinct_rows(table.x, table.y[:, None])
    x, y = (Units.standard(each).to_model(each) for each in (table.x[kept], table.y[kept, None]))
    covariance, y = fitted_covariance(x, y[:, 0]), y[:, 0]
    found = table.traits | {"seed": seed, "false alarm": bool(len(wild_rows(covariance, y)))}
    if len(y) >= 10 * WILD:
        precision, rows = np.linalg.inv(covariance), rng.choice(len(y), WILD, replace=False)
        error = np.sqrt(np.mean((precision @ y / np.diagonal(precision)) ** 2))
        y[rows] += error * rng.uniform(*SIZES, WILD) * rng.choice([-1, 1], WILD)
        y = (y - y.mean()) / y.std()
        found["caught"] = float(np.isin(wild_rows(fitted_covariance(x, y), y), rows).any())
    return found


def of_fixed_kernels(seed: int) -> list[bool]:
    """Clean curves under kernels that were not fitted to them, and so miss their ends, steps and peaks."""
    rng, warned = np.random.default_rng([seed, 1]), []
    grid = itertools.product(
        CURVES, range(3), (30, 100), (0, 0.01, 0.1), (0.01, 0.1), (RBF, Matern), (0.5, 1.5)
    )
    for curve, law, rows, noise, assumed, kernel, lengthscale in grid:
        x = (np.linspace(-2, 2, rows), rng.uniform(-2, 2, rows), rng.normal(size=rows))[law]
        covariance = kernel(lengthscale)(x[:, None]) + assumed**2 * np.eye(rows)
        warned.append(bool(len(wild_rows(covariance, curve(x) + noise * rng.normal(size=rows)))))
    return warned


def posterior_logits(
    features: np.ndarray, labels: np.ndarray, at: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Draws under standard normal weights, by elliptical slice sampling (Murray, Adams and MacKay 2010)."""

    def log_likelihood(f: np.ndarray) -> float:
        return float(f[np.arange(len(f)), labels].sum() - np.log(np.exp(f).sum(1)).sum())

    weights, draws = np.zeros((features.shape[1], count)), []
    for _ in range(STEPS):
        other, angle = rng.normal(size=weights.shape), rng.uniform(0, 2 * np.pi)
        f, g, low, high = features @ weights, features @ other, angle - 2 * np.pi, angle
        level = log_likelihood(f) + np.log(rng.random())
        while log_likelihood(f * np.cos(angle) + g * np.sin(angle)) < level:
            low, high = (angle, high) if angle < 0 else (low, angle)
            angle = rng.uniform(low, high)
        draws.append(weights := weights * np.cos(angle) + other * np.sin(angle))
    return at @ np.array(draws[STEPS // 3 :: 5])


def of_classifier(seed: int) -> dict:
    """The sound fit is the posterior under the prior that drew the labels. The others distort its logits."""
    rng = np.random.default_rng(seed)
    rows, dim, count = (int(rng.choice(each)) for each in ([20, 50, 100, 200], [1, 2, 5], [2, 2, 3, 5]))
    x, scale = rng.normal(size=(rows + TEST_ROWS, dim)), rng.uniform(0.5, 4)
    phases = x @ rng.normal(size=(dim, FEATURES)) / dim**0.5 + rng.uniform(0, 2 * np.pi, FEATURES)
    features = scale * np.cos(phases) * (2 / FEATURES) ** 0.5
    labels = (features @ rng.normal(size=(FEATURES, count)) + rng.gumbel(size=(len(x), count))).argmax(1)
    sound = softmax(posterior_logits(features[:rows], labels[:rows], features[rows:], count, rng), 2).mean(0)
    others = {
        "the base rates": np.tile(classes.base_rates(labels[:rows], count), (TEST_ROWS, 1)),
        "logistic regression": classes.logistic(x[:rows], labels[:rows], count, x[rows:]),
    }

    def warns(factor: float) -> bool:
        own = Classified(softmax(factor * np.log(sound), 1), labels[rows:])
        cases = classes.independent(TEST_ROWS, rows)
        return bool(classes.loss(own, others, cases) or classes.confidence(own, cases))

    return {"sound": warns(1), "logits times 5": warns(5), "logits over 5": warns(0.2)}


def main(first: int = 0, count: int = 400) -> None:
    """Count the warnings.

    Args:
        first: The first seed.
        count: How many seeds of made-up tables, of which the small ones are used. Half as many classify.
    """
    tables = pd.DataFrame(filter(None, map(of_table, range(first, first + count))))
    print(f"Wild values: {tables['false alarm'].sum()} false alarms on {len(tables)} clean tables.")
    print(f"With four of them, {tables['caught'].sum():.0f} of {tables['caught'].count()} tables warn.")
    print(tables.groupby("signal")[["false alarm", "caught"]].mean().round(2).to_string())
    print(tables.groupby("inputs")[["false alarm", "caught"]].mean().round(2).to_string())
    warned = of_fixed_kernels(first)
    print(f"Under fixed kernels, {sum(warned)} false alarms on {len(warned)} clean curves.")
    fits = pd.DataFrame(map(of_classifier, range(first, first + count // 2)))
    print(f"Of {len(fits)} classifiers, these warn:\n{fits.sum().to_string()}")


if __name__ == "__main__":
    with threadpool_limits(1):
        tyro.cli(main)
