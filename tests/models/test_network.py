import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import erf
from sklearn.gaussian_process.kernels import RBF, Matern

from fl.config import Config, ModelConfig, resolve_model
from fl.errors import InputError
from fl.models import build_model

X = np.random.default_rng(0).normal(size=(7, 2))
ACTIVATIONS = {
    "cos": lambda z: np.sqrt(2) * np.cos(z),
    "relu": lambda z: np.maximum(z, 0),
    "tanh": np.tanh,
    "erf": erf,
    "linear": lambda z: z,
}


def built(seed=0, **options):
    return build_model(resolve_model(Config(model=ModelConfig(**options))), 2, np.random.SeedSequence(seed))


@jax.jit
def features(model, x):
    return model.features(x)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_features_follow_the_formula(activation):
    bias = {} if activation == "cos" else {"bias_scale": 0.4}
    model = built(
        width=5, depth=2, activation=activation, weight_scale=1.3, lengthscale=0.7, variance=2, **bias
    )
    h = X / 0.7
    for units in map(np.asarray, model.theta().values()):
        h = (
            ACTIVATIONS[activation](1.3 * h @ units[:, :-1].T + bias.get("bias_scale", 1) * units[:, -1])
            / 5**0.5
        )
    np.testing.assert_allclose(features(model, X), 2**0.5 * h, atol=1e-12)


@pytest.mark.parametrize("kind", ["bnn", "rff"])
def test_mean_field_scaling_divides_f_by_the_root_of_the_last_width_and_leaves_the_noise(kind):
    options = {"kind": kind, "widths": (3, 5), "activation": "tanh", "variance": 2, "noise": 0.3}
    standard, mean_field = built(**options), built(**options, scaling="mean-field")
    np.testing.assert_allclose(features(mean_field, X), features(standard, X) / 5**0.5, atol=1e-14)
    x = jnp.asarray(X)
    np.testing.assert_allclose(mean_field.layer_gram(x, x, 0), standard.layer_gram(x, x, 0))
    assert mean_field.noise() == standard.noise()


def test_mean_field_scaling_is_refused_where_it_would_do_nothing():
    with pytest.raises(ValueError, match="kind bnn or rff"):
        ModelConfig(kind="gp", scaling="mean-field")


@pytest.mark.parametrize(
    ("options", "limit"),
    [
        ({"kernel": "rbf"}, RBF(0.5)),
        ({"kernel": "matern12"}, Matern(0.5, nu=0.5)),
        ({"kernel": "matern32"}, Matern(0.5, nu=1.5)),
        ({"kernel": "matern52"}, Matern(0.5, nu=2.5)),
        ({"kernel": "matern", "smoothness": 0.8}, Matern(0.5, nu=0.8)),
    ],
)
def test_wide_cosine_layers_give_the_isotropic_kernel(options, limit):
    # Along a diagonal, frequencies drawn one dimension at a time would give a product of kernels instead.
    width, x = 200_000, np.array([[0, 0], [0.5, 0], [0, 0.5], [0.35, 0.35], [0.7, -0.7]]) + 1.0
    phi = np.asarray(features(built(kind="rff", width=width, **options), x))
    assert np.abs(phi @ phi.T - limit(x)).max() < 5 / width**0.5


def test_the_prior_variance_of_a_gram_entry_follows_its_formula():
    model, x = built(width=5), jnp.array([[0.0, 0.0], [0.4, 0.3]])
    row = jax.jit(jax.vmap(lambda key: model.at(model.draw_theta(key)).gram(x[:1], x)[0]))
    k, doubled = np.exp([0, -0.5]), np.exp([0, -2])
    squares = (np.asarray(row(jax.random.split(jax.random.key(0), 20_000))) - k) ** 2
    error = squares.std(0) / len(squares) ** 0.5
    assert (np.abs(squares.mean(0) - (1 + doubled / 2 - k**2) / 5) < 4 * error).all()


@pytest.mark.parametrize("depth", [1, 2])
def test_a_units_feature_is_the_one_it_would_make_in_the_model(depth):
    model, other = (built(seed, width=5, depth=depth, variance=2) for seed in (0, 1))

    @jax.jit
    def both(model, other):
        (group,) = model.units(jnp.asarray(X))
        name = model.name_of(group.layer)
        units = other.theta()[name]
        return group.features(units[:3]), model.at({name: units}).features(jnp.asarray(X))[:, :3]

    np.testing.assert_allclose(*both(model, other), atol=1e-12)


def test_frozen_features_have_nothing_to_swap_or_rescale():
    model = built(kind="rff", width=5, learn=("lengthscale",))
    assert model.units(jnp.asarray(X)) == model.rescalings() == []
    assert list(model.theta()) == ["network/lengthscale"]


def test_ard_lengthscales_divide_their_own_inputs():
    model = built(kind="rff", width=5, learn=("lengthscale",), ard=True)
    stretched = model.at({"network/lengthscale": jnp.log(jnp.array([2.0, 5.0]))})
    np.testing.assert_allclose(features(stretched, X * [2, 5]), features(model, X), atol=1e-12)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"activation": "relu", "kernel": "matern32"}, "cosine units"),
        ({"kernel": "periodic"}, "cannot draw frequencies"),
        ({"kind": "rff", "kernel": "matern", "learn": ("smoothness",)}, "frozen frequencies"),
        ({"width": 10**7, "depth": 3}, "GiB"),
    ],
)
def test_impossible_networks_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        built(**options)
