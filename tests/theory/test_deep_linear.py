"""The deep linear formula against importance sampling over all weights, and the sampler against it."""

import jax.numpy as jnp
import numpy as np
import pytest
from blackjax.diagnostics import effective_sample_size
from scipy import integrate, special, stats

import fl
from fl.finite_width import deep_linear, infinite_width
from fl.theory.gamma_products import GammaProduct

RNG = np.random.default_rng(0)
X, AT = RNG.normal(size=(6, 3)), RNG.normal(size=(3, 3))
Y = X @ [1.5, -1.0, 0.5] + 0.5 * RNG.normal(size=6)


def linear(**options):
    return fl.models.BNN(
        **{"activation": "linear", "bias_scale": 0, "lengthscale": 2.0, "noise": 0.5} | options
    )


@pytest.mark.parametrize("shape", [0.5, 3.0, 5e5])
def test_the_density_of_one_factor_holds_far_into_both_tails(shape):
    u = np.array([-30, -3, 0, 1, 6]) / shape**0.5
    wanted = stats.loggamma(shape).logpdf(u + np.log(shape))
    found = GammaProduct(np.array([shape]), np.array([shape])).log_density(u)
    np.testing.assert_allclose(found, wanted, rtol=1e-9, atol=1e-7)


def test_the_density_of_two_factors_is_a_bessel_function():
    u = np.linspace(-40, 10, 11)
    s = 0.5 * 2.0 * np.exp(u)
    wanted = np.log(2 * special.kve(1.5, 2 * s**0.5) * s**1.25 / special.gamma(0.5)) - 2 * s**0.5
    found = GammaProduct(np.array([0.5, 2.0]), np.array([0.5, 2.0])).log_density(u)
    np.testing.assert_allclose(found, wanted, atol=1e-9)


def test_the_moments_of_a_deep_product_are_exact():
    halves = np.full(40, 10.0)
    for power, moment in (0, 1), (1, 1), (2, 1.1**40):
        _, log_masses = GammaProduct(halves, halves).quadrature(lambda s, power=power: power * np.log(s))
        assert special.logsumexp(log_masses) == pytest.approx(np.log(moment), abs=1e-9)


@pytest.mark.parametrize(("width", "size"), [(1, 1.0), (5, 300.0), (2000, 300.0)])
def test_one_layers_evidence_matches_adaptive_quadrature_however_surprising_the_targets(width, size):
    def log_joint(u):
        covariance = np.exp(u) * X @ X.T / 4 + 0.25 * np.eye(6)
        log_prior = stats.loggamma(width / 2).logpdf(u + np.log(width / 2))
        return log_prior + stats.multivariate_normal(cov=covariance).logpdf(size * Y)

    found = deep_linear(linear(width=width), X, size * Y).metrics
    points = np.log(found["scale"]) + np.array([-1, -0.1, 0, 0.1, 1])
    ratio, _ = integrate.quad(
        lambda u: np.exp(log_joint(u) - found["log_marginal_likelihood"]), -60, 12, points=points
    )
    assert ratio == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"width": (3, 3, 3)},
        {
            "width": (4, 1, 2),
            "weight_scale": 1.3,
            "variance": 3,
            "output_bias": True,
            "scaling": "mean-field",
        },
    ],
)
def test_the_formula_matches_importance_sampling_over_all_weights(options):
    model, draws, rng = linear(**options), 100_000, np.random.default_rng(1)
    h, values = np.vstack([X, AT])[None] / 2.0, []
    for width in model.width:
        h = model.weight_sd() * h @ rng.normal(size=(draws, h.shape[2], width)) / width**0.5
        values.append(h[:, 6:] @ h[:, 6:].mT)
    factor = model.variance / (width if model.scaling else 1)
    values[-1], gram = factor * values[-1], factor * h @ h.mT + model.output_bias
    covariance, cross = gram[:, :6, :6] + 0.25 * np.eye(6), gram[:, 6:, :6]
    inverse = np.linalg.inv(covariance)
    evidence = np.exp(-0.5 * (inverse @ Y @ Y + np.linalg.slogdet(2 * np.pi * covariance)[1]))
    mean = cross @ inverse @ Y
    values += [mean, mean**2 + np.diagonal(gram[:, 6:, 6:] - cross @ inverse @ cross.mT, axis1=1, axis2=2)]

    theory, weights = deep_linear(model, X, Y), evidence / evidence.sum()
    prediction = theory.predict(AT)
    wanted = [theory.gram(AT, layer=layer) for layer in range(3)]
    wanted += [prediction.mean, prediction.mean**2 + prediction.sd_f**2]
    assert abs(np.exp(theory.metrics["log_marginal_likelihood"]) - evidence.mean()) < 4 * stats.sem(evidence)
    for value, exact in zip(values, wanted, strict=True):
        misses = value.reshape(draws, -1) - exact.ravel()
        errors = np.sqrt(weights**2 @ (misses - weights @ misses) ** 2)
        assert (np.abs(weights @ misses) < 4 * errors).all()
        assert errors.max() < 0.02 * np.abs(exact).max()


def layer_grams(draw, at):
    return jnp.stack([draw.model.layer_gram(at, at, layer) for layer in range(draw.model.depth())])


def slow(options, **method):
    return pytest.param(options, method, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("options", "method"),
    [
        pytest.param({"width": (4, 3)}, {}, marks=pytest.mark.optimised),
        slow({"width": (6, 2, 5, 3), "weight_scale": 1.2, "variance": 0.5, "output_bias": True}),
        slow({"width": (5, 8), "scaling": "mean-field", "noise": 0.3}, trajectory="lifted"),
    ],
)
def test_the_sampler_finds_every_layers_gram_within_monte_carlo_error(options, method):
    model = linear(**options)
    posterior = fl.fit(model, X, Y, fl.inference.HMC(warmup=300, draws=1000, **method))
    assert posterior.converged
    grams = posterior.each(layer_grams, AT)
    sizes = effective_sample_size(grams.reshape(posterior.chains, -1, *grams.shape[1:]))
    errors = grams.std(0) / np.sqrt(sizes)

    def worst_z(theory):
        wanted = np.stack([theory.gram(AT, layer=layer) for layer in range(model.depth)])
        return np.abs((grams.mean(0) - wanted) / errors).max((1, 2))

    assert (worst_z(deep_linear(model, X, Y)) < 4).all()
    # The test has the power to tell each layer from its prior.
    assert (worst_z(infinite_width(model, X, Y)) > 4).all()
