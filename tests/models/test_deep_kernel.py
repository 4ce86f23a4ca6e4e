import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.gaussian_process.kernels import Matern

from fl.config import Config, ModelConfig, resolve_model
from fl.errors import InputError
from fl.models import build_model

X = np.random.default_rng(0).normal(size=(7, 2))


def built(**options):
    config = Config(model=ModelConfig(kind="deep-kernel", width=5, **options))
    return build_model(resolve_model(config), 2, np.random.SeedSequence(0))


def test_the_gram_is_the_named_kernel_of_the_networks_output():
    model = built(kernel="matern32", activation="tanh", depth=2, embedding_dim=3, lengthscale=0.7, variance=2)
    *layers, projection = map(np.asarray, model.theta().values())
    h = X / 2**0.5
    for units in layers:
        h = np.tanh(h @ units[:, :-1].T + units[:, -1]) / 5**0.5
    expected = 2 * Matern(0.7, nu=1.5)(h @ projection / 3**0.5)
    np.testing.assert_allclose(jax.jit(model.gram)(X, X), expected, atol=1e-12)
    assert model.hyperparameters() == pytest.approx({"lengthscale": 0.7, "variance": 2, "noise": 0.1})


@pytest.mark.parametrize("activation", ["cos", pytest.param("relu", marks=pytest.mark.slow)])
def test_the_prior_keeps_short_distances_on_average(activation):
    model, pair = built(activation=activation), jnp.array([[0.3, -1.0], [0.303, -1.004]])
    embed = jax.jit(jax.vmap(lambda key: model.at(model.draw_theta(key)).embed(pair)))
    outputs = np.asarray(embed(jax.random.split(jax.random.key(0), 5000)))
    stretch = ((outputs[:, 0] - outputs[:, 1]) ** 2).sum(1) / (0.005**2 / 2)
    assert abs(stretch.mean() - 1) < 4 * stretch.std() / len(stretch) ** 0.5


def test_the_gradient_is_right_when_rows_coincide():
    model, x, y = built(kernel="matern12"), jnp.asarray(X[[0, 0, 1, 2, 3, 4, 5]]), jnp.asarray(X[:, :1])
    along = jax.jit(
        jax.value_and_grad(
            lambda t: model.at({n: t * v for n, v in model.theta().items()}).log_evidence(x, y)
        )
    )
    assert along(1.0)[1] == pytest.approx(float(along(1 + 1e-6)[0] - along(1 - 1e-6)[0]) / 2e-6, rel=1e-5)


def test_ard_is_refused():
    with pytest.raises(InputError, match=r"--model\.ard"):
        built(ard=True, learn=("lengthscale",))
