"""Small posteriors by importance sampling from the prior, in NumPy and SciPy alone."""

from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.special import expit, log_softmax, softmax

from fl.inference.mcmc.mixing import standard_error

X, AT = np.array([-1.5, -0.9, -0.2, 0.3, 0.8, 1.6]), np.array([-1.2, 0.5, 2.0])
TARGETS = {
    "bernoulli": np.array([1.0, 1, 0, 0, 1, 1])[:, None],
    "categorical": np.eye(3)[[0, 0, 1, 2, 1, 2]],
    "student-t": np.array([0.6, 0.9, -0.4, 6.0, -0.3, 0.8])[:, None],
}
NOISE, VARIANCE, LENGTHSCALE, WIDTH, DRAWS = 0.7, 2.0, 0.8, 3, 400_000


class Answer(NamedTuple):
    values: dict
    errors: dict


def answer(kind, likelihood, learn=(), y=None, errors=0.0):
    """The posterior means of y and of a Gram row at `AT`, and of what is learned."""
    rng, points = np.random.default_rng(0), np.concatenate([X, AT])
    y = TARGETS[likelihood] if y is None else y
    factor = {
        name: np.exp(rng.normal(size=(DRAWS, 1, 1)) * (name in learn))
        for name in ("variance", "noise", "tail")
    }
    variance, noise, tail = VARIANCE * factor["variance"], NOISE * factor["noise"], 2 + 2 * factor["tail"]
    if kind == "gp":
        gram = np.exp(-0.5 * np.subtract.outer(points, points) ** 2 / LENGTHSCALE**2)
        basis = np.sqrt(variance) * np.linalg.cholesky(gram + 1e-10 * np.eye(len(points)))
    else:
        weights, biases = rng.normal(size=(2, DRAWS, 1, WIDTH))
        basis = np.sqrt(variance / WIDTH) * np.tanh(points[:, None] / LENGTHSCALE * weights + biases)
    f, new = np.split(basis @ rng.normal(size=(DRAWS, basis.shape[2], y.shape[1])), [len(X)], axis=1)
    scale = np.hypot(noise, errors)
    logs, mean = {
        "bernoulli": lambda: (stats.bernoulli.logpmf(y, expit(f)), expit(new)),
        "categorical": lambda: (y * log_softmax(f, axis=2), softmax(new, axis=2)),
        "student-t": lambda: (stats.t.logpdf(y, tail, f, scale), new),
        "gaussian": lambda: (stats.norm.logpdf(y, f, scale), new),
    }[likelihood]()
    shares = softmax(np.nansum(logs, axis=(1, 2)))
    found = {"mean_y": mean, "gram": (basis[:, len(X) :] @ basis[:, -2, :, None])[..., 0]}
    found |= {
        name: np.log(value[:, 0, 0])
        for name, value in {"variance": variance, "noise": noise, "tail": tail}.items()
        if name in learn
    }
    values = {name: np.tensordot(shares, each, 1) for name, each in found.items()}
    return Answer(values, {n: np.tensordot(shares**2, (found[n] - values[n]) ** 2, 1) ** 0.5 for n in found})


def _gram_row(draw, at):
    return draw.model.gram(at[1:2], at)[0]


def misses(posterior, wanted, likelihood):
    """The largest miss of each quantity, in the standard errors of the chains and of the answer together."""
    prediction = posterior.predict(AT)
    f = prediction.means + prediction.variances**0.5 * np.random.default_rng(1).normal(
        size=prediction.means.shape
    )
    link = {"bernoulli": expit, "categorical": lambda f: softmax(f, axis=2)}.get(likelihood, lambda f: f)
    series = {"mean_y": link(f), "gram": posterior.each(_gram_row, AT[:, None])}
    series |= {name: np.log(value) for name, value in posterior.hyperparameters().items()}
    found = {}
    for name, value in wanted.values.items():
        columns = series[name].reshape(posterior.chains, -1, value.size)
        error = np.array([standard_error(column) for column in np.moveaxis(columns, 2, 0)]).reshape(
            value.shape
        )
        exact = prediction.mean_y if likelihood in ("bernoulli", "categorical") else prediction.mean
        mean = exact if name == "mean_y" else series[name].mean(0)
        found[name] = float(
            np.max(np.abs(mean - value) / np.maximum(np.hypot(error, wanted.errors[name]), 1e-9))
        )
    return found
