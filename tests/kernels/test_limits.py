"""Networks against their infinite-width kernels."""

import jax
import numpy as np
import pytest
from scipy import special

from fl.config import Config, ModelConfig, Prior, resolve_model
from fl.kernels import FiniteNetwork, InfiniteNetwork, RationalQuadratic, activations
from fl.models import build_model

X = np.random.default_rng(0).uniform(-1, 1, (5, 2))


def model(**options):
    config = Config(model=ModelConfig(**options))
    return build_model(resolve_model(config), 2, config.stream("features"))


def prior_grams(network, draws):
    def gram(key):
        x = jax.numpy.asarray(X)
        return network.at(network.draw_theta(key)).gram(x, x)

    return np.asarray(
        jax.jit(lambda keys: jax.lax.map(gram, keys))(jax.random.split(jax.random.key(0), draws))
    )


def assert_mean_is(samples, wanted, slack=0.0):
    standard_error = samples.std(0) / np.sqrt(len(samples))
    assert (abs(samples.mean(0) - wanted) < 4.5 * standard_error + slack).all()


@pytest.mark.parametrize(
    ("name", "function"), [("relu", lambda u: np.maximum(u, 0)), ("erf", special.erf), ("tanh", np.tanh)]
)
def test_activation_moments_match_quadrature(name, function):
    a, b, correlation = np.array([[0.01, 0.5, 17, 60], [0.3, 0.5, 2, 40], [0.2, 0.999, -0.7, 0.9]])
    z = np.linspace(-8, 8, 1601)
    weights = np.exp(-(z**2) / 2) / np.exp(-(z**2) / 2).sum()
    wanted = [
        weights
        * function(s**0.5 * z)
        @ function(t**0.5 * np.add.outer(r * z, (1 - r**2) ** 0.5 * z))
        @ weights
        for s, t, r in zip(a, b, correlation, strict=True)
    ]
    found = jax.jit(getattr(activations, name))(a, b, correlation * np.sqrt(a * b))
    # The grid converges slowly at relu's kink.
    np.testing.assert_allclose(found, wanted, rtol=1e-4 if name == "relu" else 0, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "kernel"),
    [
        ({"activation": "cos", "depth": 3, "weight_scale": 1.3}, "network"),
        pytest.param({"depth": 2, "kernel": "matern32"}, "network(smoothness=1.5)", marks=pytest.mark.slow),
        ({"activation": "relu", "depth": 2, "bias_scale": 0.4}, "network"),
        ({"activation": "tanh", "depth": 3, "weight_scale": 1.5, "bias_scale": 0.3}, "network"),
        ({"activation": "erf", "depth": 1, "weight_scale": 0.7}, "network"),
        ({"activation": "linear", "depth": 2, "weight_scale": 0.7, "bias_scale": 0.0}, "network"),
    ],
)
def test_wide_networks_approach_the_limit_kernel(options, kernel):
    options, width = {**options, "variance": 2.0, "lengthscale": 0.8}, 128
    grams = prior_grams(model(width=width, **options), 200)
    limit = np.asarray(model(**{**options, "kind": "gp", "kernel": kernel}).kernel()(X, X))
    # Layers after the first bias the mean by O(1/width).
    assert_mean_is(grams, limit, slack=(options["depth"] - 1) * limit.max() / width)
    assert np.sqrt(((grams - limit) ** 2).mean()) < 4 * limit.max() / width**0.5


@pytest.mark.parametrize("activation", ["cos", "relu"])
def test_a_finite_network_is_the_bnn_with_those_weights(activation):
    bnn = model(width=128, depth=2, activation=activation, weight_scale=1.0)
    kernel = FiniteNetwork(0.5, tuple(layer.value for layer in bnn.network.layers), activation)
    np.testing.assert_allclose(
        kernel(X, X), jax.jit(lambda m, x: m.gram(x, x))(bnn, X), rtol=1e-10, atol=1e-12
    )


@pytest.mark.parametrize(
    "limit", [InfiniteNetwork(0.8, 0.7, 1.3), InfiniteNetwork(0.8, None, 1.3, 0.4, "relu", 2)]
)
def test_teacher_networks_average_to_their_limit(limit):
    rng = np.random.default_rng(0)
    grams = np.stack([limit.draw(rng, 200, 2)(X, X) for _ in range(200)])
    assert_mean_is(grams, np.asarray(limit(X, X)), slack=(limit.depth - 1) * grams.mean() / 200)


def test_the_prior_variance_of_a_cosine_gram():
    k = np.exp(-((X[:, None] - X[None]) ** 2).sum(2) / (2 * 0.5**2))
    grams = prior_grams(model(width=16), 20_000)
    assert_mean_is((grams - k) ** 2, (1 + k**4 / 2 - k**2) / 16)


def test_the_prior_variance_of_a_deep_relu_diagonal():
    width, depth = 32, 3
    grams = prior_grams(model(width=width, depth=depth, activation="relu", bias_scale=0.0), 4000)
    ratios = np.einsum("sii->si", grams) / (X**2).sum(1) * 0.5**2
    assert_mean_is((ratios - 1) ** 2, (1 + 5 / width) ** depth - 1)


def test_an_inverse_gamma_squared_lengthscale_gives_the_rational_quadratic():
    prior = Prior(family="inverse-gamma", width=3**-0.5, on="square")
    grams = prior_grams(model(kind="gp", learn=("lengthscale",), lengthscale_prior=prior), 20_000)
    assert_mean_is(grams, np.asarray(RationalQuadratic(0.5, 3.0)(X, X)), slack=1e-12)
