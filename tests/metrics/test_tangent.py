"""The neural tangent kernel against autodiff, and its limit against wide networks."""

from dataclasses import replace

import jax
import numpy as np
import pytest

import fl
from fl.fitting import problem_of
from fl.inference import Posterior, prior
from fl.metrics import ntk, ntk_limit, tangent
from fl.metrics.limit import hyper_quadrature
from fl.models import BNN, CNN, GP, RFF, hidden

RNG = np.random.default_rng(0)
X, Y, AT = RNG.normal(size=(5, 4)), RNG.normal(size=(5, 2)), RNG.normal(size=(3, 4))


def drawn(spec, draws=2, rows=5):
    """Prior draws of θ, under a posterior's rows."""
    problem = problem_of(spec, X, Y)
    return replace(prior(problem, jax.random.key(1), draws), x=X[:rows], y=Y[:rows])


def by_autodiff(model, theta, readout):
    theta = jax.device_put(theta)
    weights = {name: value for name, value in theta.items() if name not in model.learned_hypers()}

    @jax.jit
    def jacobian(at):
        return jax.jacobian(lambda w, v: model.at(theta | w).design(at) @ v, (0, 1))(weights, readout)

    slopes = jax.tree.leaves(jacobian(np.vstack([X, AT])))
    flat = np.concatenate([np.reshape(slope, (8, readout.shape[1], -1)) for slope in slopes], axis=2)
    return np.einsum("itw,jtw->ij", flat[:5], flat[5:]) / readout.shape[1]


@pytest.mark.parametrize(
    "spec",
    [
        BNN(
            width=(5, 3), activation="tanh", bias_scale=0.3, weight_scale=1.4, variance=2.0, output_bias=True
        ),
        BNN(width=4, kernel="matern32", learn=("lengthscale", "variance"), ard=True, scaling="mean-field"),
        RFF(width=(4, 3), activation="relu"),
        CNN(width=2, depth=2, activation="erf"),
    ],
)
def test_the_empirical_kernel_is_the_gram_of_the_jacobian(spec):
    draws = drawn(spec)
    readouts = RNG.normal(size=(len(draws), draws.model.width() + spec.output_bias, 2))
    each = [
        by_autodiff(draws.model, {name: value[i] for name, value in draws.theta.items()}, readout)
        for i, readout in enumerate(readouts)
    ]
    np.testing.assert_allclose(ntk(replace(draws, readout=readouts), X, AT), np.mean(each, 0), atol=1e-10)


def test_an_integrated_readout_is_drawn_from_its_posterior(monkeypatch):
    """Θ is quadratic in v, so 2M points with the mean and covariance of v give its expectation exactly."""
    monkeypatch.setattr(tangent, "READOUTS", 20_000)
    one = replace(drawn(BNN(width=3, activation="tanh", noise=0.5), draws=1), y=3 * Y[:, :1])
    theta = {name: value[0] for name, value in one.theta.items()}
    phi = np.asarray(one.model.at(jax.device_put(theta)).design(jax.device_put(X)))
    covariance = np.linalg.inv(phi.T @ phi / 0.25 + np.eye(3))
    mean, root = covariance @ phi.T @ one.y / 0.25, np.linalg.cholesky(3 * covariance)
    expected = by_autodiff(one.model, theta, mean + np.hstack([root, -root]))
    tolerance = 4 * np.sqrt(2 / 20_000) * np.abs(expected).max()
    np.testing.assert_allclose(ntk(one, X, AT), expected, atol=tolerance)
    assert np.abs(by_autodiff(one.model, theta, mean) - expected).max() > 2 * tolerance


@pytest.mark.parametrize(
    "options",
    [
        pytest.param({"activation": "relu", "bias_scale": 0.0}, marks=pytest.mark.slow),
        {"activation": "tanh", "weight_scale": 1.5, "bias_scale": 0.5, "variance": 2.0, "output_bias": True},
        {"activation": "cos", "kernel": "matern32", "weight_scale": 0.8},
        pytest.param({"activation": "erf", "scaling": "mean-field"}, marks=pytest.mark.slow),
        pytest.param({"activation": "linear"}, marks=pytest.mark.slow),
    ],
)
def test_wide_networks_have_the_limits(options):
    """Within four standard errors of 24 prior draws, and a bias of order 1/width."""
    wide = drawn(BNN(width=256, depth=2, lengthscale=2.0, **options), draws=24, rows=0)
    each = np.array([ntk(wide.select(np.arange(i, i + 2)), X, seed=i) for i in range(0, 24, 2)])
    limit = ntk_limit(wide, X)
    assert (np.abs(each.mean(0) - limit) < 4 * each.std(0, ddof=1) / 12**0.5 + limit.max() / 256).all()
    assert np.linalg.norm(each.mean(0) - limit) < 0.1 * np.linalg.norm(limit)
    network = {name: value for name, value in options.items() if name not in ("scaling", "kernel")}
    if network == options:
        gp = problem_of(GP(kernel="network", depth=2, lengthscale=2.0, **network), X, Y).model
        np.testing.assert_allclose(jax.jit(hidden.limits)(wide.model, X, AT)[0][-1], gp.kernel()(X, AT))


@pytest.mark.slow
def test_a_readout_is_drawn_given_only_the_targets_that_are_present():
    spec, gaps = BNN(width=3, activation="tanh", noise=0.5), np.c_[3 * Y[:, 0], [0.0, *[np.nan] * 4]]
    one = drawn(spec, draws=1)
    many = one.select(np.zeros(8000, int))
    gapped = replace(many, model=problem_of(spec, X, gaps).model, y=gaps)
    apart = [ntk(replace(many, x=X[:rows], y=gaps[:rows, [task]]), AT) for task, rows in enumerate((5, 1))]
    np.testing.assert_allclose(ntk(gapped, AT), np.mean(apart, 0), atol=4 * np.max(apart) / 8000**0.5)


def test_frozen_layers_add_nothing_to_the_limit():
    rbf = np.exp(-((X[:, None] - AT[None]) ** 2).sum(2) / 8)
    np.testing.assert_allclose(ntk_limit(drawn(RFF(width=4, lengthscale=2.0)), X, AT), rbf)


@pytest.mark.parametrize("work, error", [(2000, 1e-12), (40, 0.005)])
@pytest.mark.slow
def test_the_limit_averages_over_learned_hyperparameters(monkeypatch, work, error):
    """For one cosine layer it is variance × k × (2 + x·z/l²), with k the RBF kernel."""
    model = problem_of(BNN(width=2, lengthscale=2.0, learn=("lengthscale", "variance")), X, Y).model
    logs = 0.5 * RNG.normal(size=2000)
    theta = {"network/lengthscale": logs, "variance": logs + 0.5 * RNG.normal(size=2000)}
    weights = RNG.dirichlet(np.ones(2000))
    posterior = Posterior(model, X, Y, theta, weights)
    squares = (2 * np.exp(logs))[:, None, None] ** 2
    each = np.exp(-((X[:, None] - X[None]) ** 2).sum(2)[None] / (2 * squares)) * (
        2 + (X @ X.T)[None] / squares
    )
    expected = np.tensordot(weights * np.exp(theta["variance"]), each, 1)
    monkeypatch.setattr("fl.metrics.limit.WORK", work)
    assert len(hyper_quadrature(posterior)) == work
    assert np.linalg.norm(ntk_limit(posterior, X) - expected) < error * np.linalg.norm(expected)


def test_what_has_no_tangent_kernel_is_refused():
    with pytest.raises(fl.InputError, match="needs a model with a readout"):
        ntk(drawn(GP()), X)
    with pytest.raises(fl.InputError, match="only for a dense network"):
        ntk_limit(drawn(CNN(width=2, frozen=True)), X)
    with pytest.raises(fl.InputError, match="fewer rows"):
        ntk(drawn(RFF(width=2)), np.zeros((10**6, 4)))
