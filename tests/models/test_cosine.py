import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fl.models.cosine import cos

rng = np.random.default_rng(0)
QUARTER_TURNS = np.arange(-8, 9) * np.pi / 2
ANGLES = np.concatenate([QUARTER_TURNS, rng.uniform(-7, 7, 5000), rng.normal(size=5000) * 1e4])


def test_the_cosine_keeps_its_stated_accuracy():
    assert (np.abs(jax.jit(cos)(ANGLES) - np.cos(ANGLES)) <= 1e-14 + 2e-16 * np.abs(ANGLES)).all()


@pytest.mark.parametrize(
    ("derivative", "expected"),
    [
        (jax.grad(cos), -np.sin(ANGLES)),
        (jax.jacfwd(cos), -np.sin(ANGLES)),
        (jax.grad(jax.grad(cos)), -np.cos(ANGLES)),
    ],
)
def test_derivatives_are_right_even_at_the_folds_of_the_range_reduction(derivative, expected):
    assert (np.abs(jax.jit(jax.vmap(derivative))(ANGLES) - expected) <= 2e-14 + 6e-16 * np.abs(ANGLES)).all()


def test_float32_stays_float32():
    angles = np.linspace(-7, 7, 101, dtype=np.float32)
    found = jax.jit(cos)(angles)
    assert found.dtype == jnp.float32
    np.testing.assert_allclose(found, np.cos(angles), atol=2e-6)


def test_what_is_not_finite_gives_nan():
    assert np.isnan(jax.jit(cos)(np.array([np.nan, np.inf, -np.inf]))).all()
