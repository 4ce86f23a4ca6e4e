"""The approximate theories of one hidden layer, each against something that shares no code with it."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special

import fl
from fl.finite_width import deep_linear, first_order, infinite_width, kernel_rescaling, self_consistent
from fl.finite_width.units import USUAL_NODES
from fl.models import BNN

RNG = np.random.default_rng(0)
X, AT = RNG.uniform(-2, 2, (6, 1)), np.array([[-2.5], [0.3], [1.0]])
Y = 1.5 * np.sin(2 * X[:, 0]) + 0.5
THEORIES = deep_linear, first_order, self_consistent, kernel_rescaling, infinite_width


def summary(theory, at):
    prediction = theory.predict(at)
    evidence = np.array(theory.metrics.get("log_marginal_likelihood", np.nan))
    return theory.gram(at), prediction.mean, prediction.sd_f**2, evidence


def grid_of_units(activation):
    """A tensor grid of weights and biases: the features at X and then AT, and the prior masses."""
    w = np.linspace(-9, 9, 181)
    b = np.linspace(0, 2 * np.pi, 48, endpoint=False) if activation == "cos" else w
    w, b = (each.reshape(-1, 1) for each in np.meshgrid(w, b))
    z, prior = w * np.vstack([X, AT]).T + b, special.softmax(-(w**2 + b**2 * (activation != "cos"))[:, 0] / 2)
    return 2**0.5 * np.cos(z) if activation == "cos" else special.erf(z), prior


def test_the_first_order_is_the_slope_of_the_exact_linear_network_in_one_over_width():
    x, at = np.split(RNG.normal(size=(9, 2)), [6])
    model = BNN(width=5000, activation="linear", bias_scale=0, variance=0.7, noise=1.5, output_bias=True)
    found = (
        summary(theory(model, x, 9 * x[:, 0]), at) for theory in (first_order, deep_linear, infinite_width)
    )
    for approximate, exact, limit in zip(*found, strict=True):
        assert np.linalg.norm(approximate - exact) < 0.02 * np.linalg.norm(limit - exact)


@pytest.mark.parametrize("activation", ["cos", "erf"])
def test_the_first_order_matches_finite_differences_over_a_grid_of_units(activation):
    """At this order, E h(K̂) = h(K) + E[h″(φφᵀ − K, φφᵀ − K)]/2M for any function h of the Gram K̂."""
    phi, prior = grid_of_units(activation)
    phi, prior = phi[prior > 1e-12], prior[prior > 1e-12]
    limit, width, step = (prior * phi.T) @ phi, 200, 1e-4

    def unnormalised(grams):
        inverse = np.linalg.inv(grams[:, :6, :6] + 1 + 0.3**2 * np.eye(6))
        evidence = np.exp(-0.5 * (inverse @ Y @ Y - np.linalg.slogdet(inverse / (2 * np.pi))[1]))
        cross, gram = grams[:, 6:, :6] + 1, grams[:, 6:, 6:]
        mean, left = cross @ inverse @ Y, np.diagonal(gram + 1 - cross @ inverse @ cross.mT, axis1=1, axis2=2)
        values = np.ones((len(grams), 1)), gram.reshape(-1, 9), mean, left + mean**2
        return evidence[:, None] * np.hstack(values)

    changes, centre = step * (phi[:, :, None] * phi[:, None, :] - limit), unnormalised(limit[None])[0]
    curvature = prior @ (unnormalised(limit + changes) + unnormalised(limit - changes) - 2 * centre) / step**2
    relative = curvature / (2 * width * centre[0])
    _, gram, mean, square = np.split(relative - centre / centre[0] * relative[0], [1, 10, 13])
    wanted = gram, mean, square - 2 * mean * centre[10:13] / centre[0], relative[0]

    model = BNN(width=width, activation=activation, lengthscale=1.0, noise=0.3, output_bias=True)
    found = (summary(theory(model, X, Y), AT) for theory in (first_order, infinite_width))
    for after, before, change in zip(*found, wanted, strict=True):
        assert np.linalg.norm((after - before).ravel() - change) < 0.02 * np.linalg.norm(change)


@pytest.mark.parametrize(("activation", "scaling"), [("cos", "standard"), ("erf", "mean-field")])
@pytest.mark.slow
def test_the_self_consistent_law_matches_damped_iteration_on_a_grid(activation, scaling):
    (phi, prior), width = grid_of_units(activation), 8
    phi = phi / (width**0.5 if scaling == "mean-field" else 1)
    train, background = phi[:, :6], 1 + 0.3**2 * np.eye(6)
    covariance = (prior * train.T) @ train + background
    for _ in range(600):
        solved = train @ np.linalg.inv(covariance)
        g = 1 + (solved * train).sum(1) / width
        law = special.softmax(np.log(prior) - np.log(g) / 2 + (solved @ Y) ** 2 / (2 * width * g))
        change = (law / g * train.T) @ train + background - covariance
        covariance += 0.03 * change
    assert np.abs(change).max() < 1e-4
    kernel, gram = (law / g * phi.T) @ phi + 1, (law * phi[:, 6:].T) @ phi[:, 6:]
    smoother = np.linalg.solve(covariance, kernel[:6, 6:]).T
    wanted = gram, (smoother @ Y)[:, None], np.diagonal(kernel[6:, 6:] - smoother @ kernel[:6, 6:])[:, None]

    model = BNN(width=8, activation=activation, scaling=scaling, lengthscale=1.0, noise=0.3, output_bias=True)
    found = (summary(theory(model, X, Y), AT)[:3] for theory in (self_consistent, infinite_width))
    for after, before, exact in zip(*found, wanted, strict=True):
        assert np.linalg.norm(after - exact) < 0.03 * np.linalg.norm(before - exact)


@pytest.mark.parametrize(
    ("name", "width", "lengthscale", "misses"),
    [
        ("wide-short", 128, 0.15, (0.27, 0.42)),
        ("wide-long", 128, 1.0, (9.2, 0.24)),
        ("narrow", 16, 0.15, (1.09, 0.83)),
    ],
)
@pytest.mark.slow
def test_the_misses_on_the_reference_posteriors_are_those_found_on_a_grid(name, width, lengthscale, misses):
    folder = Path(__file__).parents[1] / "reference" / name
    train, test = (pd.read_csv(folder / f"{part}.csv").to_numpy() for part in ("train", "test"))
    sampled = json.loads((folder / "expected.json").read_text())["gram_row_8"]["mean"]
    model = BNN(width=width, lengthscale=lengthscale, output_bias=True)
    # Where a few units carry the fit, the usual nodes give misses from 0.19 to 0.23, and these give 0.21.
    finer = partial(self_consistent, nodes=2**18 if name == "wide-long" else USUAL_NODES)
    shift, *found = (
        np.linalg.norm(theory(model, *train.T).gram(test[:, 0])[8] - sampled)
        for theory in (infinite_width, first_order, finer)
    )
    assert np.array(found) / shift == pytest.approx(misses, rel=0.02, abs=0.04)


@pytest.mark.parametrize("size", [0.01, 1, 100])
def test_kernel_rescaling_minimises_its_action_and_predicts_with_that_gp(size):
    gram = 2 * np.exp(-((X - X.T) ** 2) / 2)

    def action(log_q):
        covariance = np.exp(log_q) * gram + 1 + 0.3**2 * np.eye(6)
        fit = np.linalg.slogdet(covariance)[1] + size**2 * Y @ np.linalg.solve(covariance, Y)
        return np.exp(log_q) - log_q + fit / 4

    scale = np.exp(optimize.brute(action, [(-5, 10)], Ns=100, finish=optimize.fmin).item())
    options = {"lengthscale": 1.0, "noise": 0.3, "output_bias": True}
    theory = kernel_rescaling(BNN(width=4, variance=2, **options), X, size * Y)
    assert theory.metrics["scale"] == pytest.approx(scale, rel=1e-3)
    gp = fl.fit(fl.models.GP(variance=2 * scale, **options), X, size * Y)
    for found, wanted in zip(summary(theory, AT)[:3], summary(gp, AT)[:3], strict=True):
        np.testing.assert_allclose(found, wanted, rtol=2e-3)


def test_kernel_rescaling_is_exact_for_a_linear_network_with_many_rows_and_units():
    x = np.random.default_rng(1).normal(size=(200, 300))
    model = BNN(width=200, activation="linear", bias_scale=0, lengthscale=300**0.5)
    scales = [theory(model, x, 3 * x[:, 0]).metrics["scale"] for theory in (kernel_rescaling, deep_linear)]
    assert scales[0] > 2 and scales[0] == pytest.approx(scales[1], rel=0.01)


@pytest.mark.parametrize("theory", THEORIES)
@pytest.mark.parametrize(
    ("model", "y", "cause"),
    [
        (fl.models.GP(), Y, "dense network"),
        (fl.models.RFF(), Y, "dense network"),
        (BNN(learn="noise"), Y, "leave noise out"),
        (BNN(), np.column_stack([Y, Y]), "one target"),
        (BNN(likelihood="student-t"), Y, "one Gaussian noise"),
        (BNN(likelihood="bernoulli"), Y > 0, "one Gaussian noise"),
        (BNN(), np.append(Y[1:], np.nan), "missing"),
        (BNN(noise=0), Y, "raise `model.noise`"),
    ],
)
def test_every_theory_refuses_what_none_describes(theory, model, y, cause):
    with pytest.raises(fl.InputError, match=cause):
        theory(model, X, y)


@pytest.mark.parametrize(
    ("theory", "options", "cause"),
    [
        (deep_linear, {"activation": "erf", "bias_scale": 0}, "linear units without biases"),
        (deep_linear, {"activation": "linear"}, "linear units without biases"),
        *((theory, {"depth": 2}, "one hidden layer") for theory in THEORIES[1:4]),
    ],
)
def test_a_theory_refuses_another_theorys_network(theory, options, cause):
    with pytest.raises(fl.InputError, match=cause):
        theory(BNN(width=4, **options), X, Y)


def test_a_law_that_rests_on_a_few_nodes_is_refused():
    x = np.random.default_rng(1).normal(size=(40, 20))
    with pytest.raises(fl.InputError, match="raise `nodes`"):
        self_consistent(BNN(width=4, activation="erf", lengthscale=4.0), x, np.sin(2 * x[:, 0]), nodes=1024)
