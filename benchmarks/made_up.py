"""Varied tables with known truth, one for each seed."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit
from sklearn.datasets import make_friedman1

ROWS = {20: 0.1, 30: 0.1, 50: 0.17, 100: 0.22, 200: 0.2, 400: 0.14, 1000: 0.045, 2000: 0.025}
INPUTS = {1: 0.17, 2: 0.13, 3: 0.14, 5: 0.17, 10: 0.17, 30: 0.12, 100: 0.06, 200: 0.04}
LAWS = {"normal": 0.3, "uniform": 0.3, "skewed": 0.1, "mixed": 0.15, "collinear": 0.15}
SIGNALS = {
    "linear": 0.14,
    "smooth": 0.2,
    "additive": 0.12,
    "product": 0.08,
    "fast": 0.1,
    "periodic": 0.1,
    "steps": 0.08,
    "growing": 0.08,
    "none": 0.1,
}
TARGETS = {"real": 0.76, "0/1": 0.12, "counts": 0.12}
SAMPLING = {"fresh": 0.73, "repeated rows": 0.07, "replicates": 0.1, "measured again": 0.1}
"""With the last two, the test rows measure the training inputs anew."""
TEST_ROWS = 1000


class Table(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray
    mean_test: np.ndarray
    """E[y | x] at the test rows."""
    traits: dict[str, str | int | float]


def _pick(rng: np.random.Generator, shares: dict) -> Any:
    return list(shares)[rng.choice(len(shares), p=list(shares.values()))]


def _inputs(rng: np.random.Generator, law: str, rows: int, dim: int) -> np.ndarray:
    x = rng.normal(size=(rows, dim))
    if law == "uniform":
        return rng.random((rows, dim))
    if law == "skewed":
        return np.exp(0.6 * x)
    if law == "mixed":  # Every other column has a few levels.
        x[:, 1::2] = np.floor(rng.random((rows, dim // 2)) * rng.integers(2, 6, dim // 2))
    if law == "collinear" and dim > 1:
        rank = max(dim // 3, 1)
        x = x[:, :rank] @ rng.normal(size=(rank, dim)) + 0.05 * x
        x[:, -1] = 2 * x[:, 0]
    return x


def _signal(rng: np.random.Generator, kind: str, z: np.ndarray, rows: int) -> np.ndarray:
    """A function of the standardised relevant inputs. A wave has at least five training rows to a cycle."""
    count = z.shape[1]
    along = z @ rng.normal(size=count) / np.sqrt(count)
    phase = 2 * np.pi * rng.uniform(2, min(rows / 5, 40)) * z[:, 0] / 4 + rng.uniform(0, 2 * np.pi)
    frequencies = rng.normal(size=(count, 64)) / np.sqrt(count) / rng.uniform(0.5, 2)
    smooth = np.cos(z @ frequencies + rng.uniform(0, 2 * np.pi, 64)) @ rng.normal(size=64) / np.sqrt(32)
    signals: dict[str, Callable[[], np.ndarray]] = {
        "linear": lambda: along,
        "smooth": lambda: smooth,
        "additive": lambda: (
            np.sin(z * rng.uniform(0.5, 3, count) + rng.random(count)) @ rng.normal(size=count)
        ),
        "product": lambda: z[:, 0] * z[:, min(1, count - 1)] + 0.3 * along,
        "fast": lambda: np.sin(phase),
        "periodic": lambda: np.exp(np.sin(phase)) + 0.5 * along,
        "steps": lambda: np.sign(z - rng.normal(0, 0.5, count)) @ rng.normal(size=count),
        "growing": lambda: np.exp(0.7 * z[:, 0]) * (1 + smooth),
        "none": lambda: 0 * along,
    }
    f = signals[kind]()
    return (f - f.mean()) / (f.std() or 1)


def table(seed: int, **traits: Any) -> Table:
    """The seed chooses whichever of the table's `traits` are not given."""
    rng = np.random.default_rng([seed, 14])
    names = ("rows", "inputs", "law", "signal", "target", "sampling")
    shares = zip(names, (ROWS, INPUTS, LAWS, SIGNALS, TARGETS, SAMPLING), strict=True)
    rows, dim, law, signal, target, sampling = (traits.get(name, _pick(rng, each)) for name, each in shares)
    relevant = traits.get("relevant", min(dim, rng.choice([1, 2, 3, 5, dim])))
    noise = traits.get("noise", 10 ** rng.uniform(-2, 0))
    pool = _inputs(rng, law, rows + TEST_ROWS, dim)
    z = (pool - pool.mean(0)) / pool.std(0)
    sites = rows // int(rng.integers(2, 5)) if sampling == "replicates" else rows
    train = np.arange(rows) % sites
    again = sampling in ("replicates", "measured again")
    test = rng.integers(sites, size=TEST_ROWS) if again else rows + np.arange(TEST_ROWS)
    f = _signal(rng, signal, z[:, :relevant], max(sites, 10))[np.r_[train, test]]
    if target == "0/1":
        mean = expit(rng.uniform(1, 6) * f)
        y = 1.0 * (rng.random(len(f)) < mean)
    elif target == "counts":
        mean = rng.uniform(2, 30) * 2 * expit(f)
        y = 1.0 * rng.poisson(mean)
    else:
        mean, y = f, f + noise * rng.normal(size=len(f))
    x = pool[np.r_[train, test]][:, rng.permutation(dim)]
    if sampling == "repeated rows":
        copies = rng.choice([rows // 5, rows // 2])
        x[:copies], y[:copies] = x[copies : 2 * copies], y[copies : 2 * copies]
    if extreme := rng.random() < 0.25:
        x = (x + 1000 * rng.normal(size=dim)) * 10 ** rng.uniform(-12, 12, dim)
        shift, scale = 1e4 * rng.normal(), 10 ** rng.uniform(-12, 12)
        y, mean = (y + shift) * scale, (mean + shift) * scale
    traits = {"rows": rows, "inputs": dim, "relevant": int(relevant), "law": law, "signal": signal}
    traits |= {"target": target, "noise": round(noise, 3), "sampling": sampling, "extreme": bool(extreme)}
    return Table(x[:rows], y[:rows], x[rows:], y[rows:], mean[rows:], traits)


def friedman(seed: int, rows: int = 300) -> Table:
    """Friedman's function of five among ten uniform inputs, with noise 1."""
    x, mean = make_friedman1(rows + TEST_ROWS, random_state=seed)
    y = mean + np.random.default_rng([seed, 15]).normal(size=len(mean))
    return Table(x[:rows], y[:rows], x[rows:], y[rows:], mean[rows:], {"rows": rows, "inputs": 10})
