import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from fl.gaussian import Dense, Features, draw_normal, inverse_from

WIDTHS = pytest.mark.parametrize("width", [3, 9], ids=["weight space", "function space"])


def case(width, rows=6):
    rng = np.random.default_rng(width)
    return (
        jnp.asarray(rng.normal(size=(rows, width))),
        jnp.asarray(0.3),
        jnp.asarray(rng.normal(size=(rows, 2))),
    )


def plain_evidence(phi, variance, y):
    matrix = phi @ phi.T + variance * jnp.eye(len(phi))
    quadratic = (y * jnp.linalg.solve(matrix, y)).sum()
    return -0.5 * (quadratic + y.shape[1] * jnp.linalg.slogdet(2 * jnp.pi * matrix)[1])


def by_features(phi, variance, y):
    return Features(phi, variance).log_evidence(y)


def by_matrix(phi, variance, y):
    return Dense(phi @ phi.T + variance * jnp.eye(len(phi))).log_evidence(y)


@WIDTHS
def test_evidence_solve_and_determinant_match_scipy(width):
    phi, variance, y = case(width)
    matrix = np.asarray(phi @ phi.T) + 0.3 * np.eye(6)
    for covariance in (Features(phi, variance), Dense(jnp.asarray(matrix))):
        evidence, solved, logdet = jax.jit(lambda c: (c.log_evidence(y), c.solve(y), c.logdet()))(covariance)
        assert evidence == pytest.approx(stats.multivariate_normal(cov=matrix).logpdf(y.T).sum(), rel=1e-12)
        np.testing.assert_allclose(solved, np.linalg.solve(matrix, y), rtol=1e-10)
        assert logdet == pytest.approx(np.linalg.slogdet(matrix)[1], rel=1e-12)


@pytest.mark.parametrize(("evidence", "width"), [(by_features, 3), (by_features, 9), (by_matrix, 3)])
def test_hand_derived_gradients_match_autodiff(evidence, width):
    derivatives = lambda f: jax.jit(jax.value_and_grad(f, (0, 1, 2)))(*case(width))  # noqa: E731
    for ours, plain in zip(
        *(jax.tree.leaves(derivatives(f)) for f in (evidence, plain_evidence)), strict=True
    ):
        np.testing.assert_allclose(ours, plain, rtol=1e-9)


@WIDTHS
def test_draws_of_the_readout_have_the_closed_form_moments(width):
    phi, variance, y = case(width)
    draws = 20_000
    keys = jax.random.split(jax.random.key(0), draws)
    v = np.asarray(jax.jit(jax.vmap(lambda key: Features(phi, variance).draw_readout(key, y)))(keys))[..., 1]
    phi, y = np.asarray(phi), np.asarray(y)
    precision = phi.T @ phi / 0.3 + np.eye(width)
    white = (v - np.linalg.solve(precision, phi.T @ y[:, 1] / 0.3)) @ np.linalg.cholesky(precision)
    assert np.abs(white.mean(0)).max() < 4.5 / draws**0.5
    assert np.abs(np.cov(white.T) - np.eye(width)).max() < 4.5 * (2 / draws) ** 0.5


def test_the_inverse_in_panels_matches_numpy():
    phi = np.random.default_rng(0).normal(size=(387, 500))
    inverse = jax.jit(inverse_from)(np.linalg.cholesky(phi @ phi.T))
    np.testing.assert_allclose(inverse @ phi @ phi.T, np.eye(387), atol=1e-10)


def test_a_covariance_that_rounding_made_indefinite_can_be_drawn_from():
    covariance = jnp.ones((3, 3)) - 1e-7 * jnp.eye(3)
    draws = np.asarray(draw_normal(jax.random.key(0), jnp.zeros((3, 4000)), covariance))
    np.testing.assert_allclose(np.cov(draws), 1, atol=4 * (2 / 4000) ** 0.5)
