"""The collapsed sampler against posteriors computed elsewhere, within Monte Carlo error."""

import json
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tyro
from blackjax.diagnostics import effective_sample_size
from scipy import stats

from fl.config import Config, InferenceConfig, ModelConfig, Prior
from fl.experiment import prepare
from fl.inference import fit

pytestmark = pytest.mark.optimised

REFERENCE = Path(__file__).parents[1] / "reference"
LIMIT = 4.0


def z_scores(chains, expected):
    squared_error = chains.var((0, 1)) / np.asarray(effective_sample_size(chains)) + np.square(
        expected["mcse"]
    )
    return np.abs(chains.mean((0, 1)) - expected["mean"]) / np.sqrt(squared_error)


def conditional(draw, at):
    mean, variance = draw.predict(at)
    return mean[:, 0], variance


def sample_and_check(case, **inference):
    folder = REFERENCE / case
    expected = json.loads((folder / "expected.json").read_text())
    files = ["--data.file", str(folder / "train.csv"), "--data.test-file", str(folder / "test.csv")]
    config = tyro.cli(Config, args=shlex.split(expected["flags"]) + files)
    experiment = prepare(replace(config, inference=InferenceConfig(**inference)))
    posterior = fit(experiment.method)
    by_chain = lambda values: values.reshape(posterior.chains, -1, 17)  # noqa: E731
    means, variances = map(by_chain, posterior.each(conditional, experiment.dataset.probes))

    assert z_scores(posterior.monitors["log_evidence"], expected["log_evidence"]) < LIMIT
    assert z_scores(posterior.monitors["gram_row"], expected["gram_row_8"]).max() < LIMIT
    assert z_scores(means, expected["conditional_mean"]).max() < LIMIT
    # The reference gives no error for f's variance, so it is allowed one as large as ours.
    spread = variances + (means - means.mean((0, 1))) ** 2
    error = np.sqrt(spread.var((0, 1)) / np.asarray(effective_sample_size(spread)))
    assert z_scores(spread, {"mean": np.square(expected["f_sd"]), "mcse": error + 1e-5}).max() < LIMIT
    return posterior


@pytest.mark.parametrize(
    "case",
    ["narrow", "wide-short", *(pytest.param(case, marks=pytest.mark.slow) for case in ("tiny", "wide-long"))],
)
def test_reference_posterior(case):
    posterior = sample_and_check(case, warmup=150, draws=500, rungs=1)
    assert posterior.metrics["mcmc/ess_min"] > 100
    assert (posterior.metrics["mcmc/effort"] < 1) == (case == "wide-short")


@pytest.mark.slow
def test_warm_up_finds_that_the_plane_needs_tempering():
    posterior = sample_and_check("plane")
    assert posterior.metrics["mcmc/rungs"] > 1
    assert posterior.metrics["mcmc/rhat_max"] <= 1.05


def test_gp_hyperparameters_match_quadrature():
    """Gamma on l, half-normal on the sd of f, half-normal on the noise variance."""
    model = ModelConfig(
        kind="gp",
        learn=("lengthscale", "variance", "noise"),
        lengthscale=0.8,
        lengthscale_prior=Prior(family="gamma", width=0.5),
        variance=4.0,
        variance_prior=Prior(family="half-normal", on="root"),
        noise=0.5,
        noise_prior=Prior(family="half-normal", on="square"),
    )
    config = Config(model=model, inference=InferenceConfig(warmup=200, draws=600))
    experiment = prepare(replace(config, data=replace(config.data, n_train=10, n_test=4, noise=0.3)))
    posterior = fit(experiment.method)

    x, y = experiment.dataset.x_train[:, 0], experiment.dataset.y_train[:, 0]
    length, sd, noise = np.geomspace(0.02, 5, 70), np.geomspace(0.01, 10, 70), np.geomspace(1e-6, 2, 120)
    spectra, bases = np.linalg.eigh(np.exp(-0.5 * ((x[:, None] - x) / length[:, None, None]) ** 2))
    values = sd[:, None, None] ** 2 * spectra[:, None, None, :] + noise[:, None]
    log_density = -0.5 * (((y @ bases) ** 2)[:, None, None, :] / values + np.log(values)).sum(-1)
    length, sd, noise = np.meshgrid(length, sd, noise, indexing="ij")
    log_density += stats.gamma.logpdf(length, 4, scale=0.2) + stats.halfnorm.logpdf(sd, scale=2)
    log_density += stats.halfnorm.logpdf(noise, scale=0.25) + np.log(length * sd * noise)
    weights = np.exp(log_density - log_density.max())
    for name, grid in {"lengthscale": length, "variance": sd**2, "noise": noise**0.5}.items():
        exact = {"mean": np.average(np.log(grid), weights=weights), "mcse": 0}
        assert z_scores(np.log(posterior.monitors[name]), exact) < LIMIT, name
    assert posterior.metrics["mcmc/ess_min"] > 200
