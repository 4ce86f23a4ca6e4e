"""θ, priors and conditioning, as every model inherits them."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from fl.config import Config, ModelConfig, Prior, resolve_model
from fl.errors import InputError
from fl.models import Hyper, Model, Offer, build_model
from fl.models.latent import hyper

rng = np.random.default_rng(0)
X, Y, AT = (jnp.asarray(rng.normal(size=shape)) for shape in [(7, 2), (7, 3), (4, 2)])


def resolved(**options):
    return resolve_model(Config(model=ModelConfig(**options)))


def built(**options):
    return build_model(resolved(**options), 2, np.random.SeedSequence(0))


class GramOnly(Model):
    """Another model's kernel, without its features."""

    def __init__(self, config, inner):
        super().__init__(config)
        self.inner = inner

    def gram(self, x, z):
        return self.inner.gram(x, z)


def test_a_hyperparameter_starts_at_its_centre_and_is_learned_only_if_asked():
    config = resolved(lengthscale=0.3, variance=2.0, learn=("lengthscale",), ard=True)
    lengthscale, variance = hyper(config, "lengthscale", 3), hyper(config, "variance", 3)
    np.testing.assert_allclose(lengthscale(), [0.3] * 3)
    assert (lengthscale.learned, variance.learned, variance()) == (True, False, 2)


@pytest.mark.parametrize(
    ("centre", "prior", "power", "expected"),
    [
        (
            (2 / 3) ** 0.5,
            Prior(family="inverse-gamma", width=3**-0.5, on="square"),
            2,
            stats.invgamma(3, scale=2),
        ),
        (2 / 3, Prior(family="inverse-gamma", width=3**-0.5), 1, stats.invgamma(3, scale=2)),
        (6.25, Prior(family="gamma", width=0.2), 1, stats.gamma(25, scale=1 / 4)),
        (2, Prior(family="half-normal"), 1, stats.halfnorm(scale=2)),
        (4, Prior(family="half-normal", on="root"), 0.5, stats.halfnorm(scale=2)),
    ],
)
def test_the_manuals_recipes_give_the_priors_that_they_name(centre, prior, power, expected):
    law, u = Hyper("lengthscale", centre, prior).law(), 0.3
    value = (centre * np.exp(u)) ** power
    assert law.log_prob(jnp.array(u)) == pytest.approx(expected.logpdf(value) + np.log(power * value))


def test_at_changes_a_copy_and_only_the_named_entries():
    model = built(width=5, learn=("noise", "variance"))
    moved = model.at({"noise": jnp.log(3.0)})
    assert sorted(model.theta()) == ["network/layers/0", "noise", "variance"]
    assert (model.noise(), moved.noise()) == pytest.approx((0.1, 0.3))
    np.testing.assert_array_equal(moved.theta()["network/layers/0"], model.theta()["network/layers/0"])
    assert moved.hyperparameters() == pytest.approx({"noise": 0.3, "variance": 1, "lengthscale": 0.5})


@pytest.mark.slow
def test_the_prior_of_units_follows_a_learned_smoothness():
    model = built(width=5, kernel="matern", learn=("smoothness",), smoothness_prior=Prior(width=0.7))
    thetas = jax.jit(jax.vmap(model.draw_theta))(jax.random.split(jax.random.key(0), 2000))
    u, units = np.asarray(thetas["network/layers/0/smoothness"]), np.asarray(thetas["network/layers/0"])
    nu = 1.5 * np.exp(u)
    assert stats.kstest(stats.f(2, 2 * nu).cdf((units[:, 0, :2] ** 2).mean(1)), "uniform").pvalue > 1e-4
    rough = u < -0.5
    assert (
        stats.kstest(stats.f(2, 2 * nu).cdf((units[:, 0, :2] ** 2).mean(1))[rough], "uniform").pvalue > 1e-4
    )

    frequencies = stats.multivariate_t(np.zeros(2), df=2 * nu[0]).logpdf(units[0, :, :2]).sum()
    expected = stats.norm(0, 0.7).logpdf(u[0]) + frequencies - 5 * np.log(2 * np.pi)
    first = model.at({name: value[0] for name, value in thetas.items()})
    assert jax.jit(Model.log_prior)(first) == pytest.approx(expected)


@jax.jit
def conditioned(model):
    draws = jax.vmap(lambda key: model.draw_f(key, X, Y, AT))(jax.random.split(jax.random.key(0), 4000))
    joint = jnp.vstack([X, AT])
    return model.gram(joint, joint), model.log_evidence(X, Y, 0.2), model.predict(X, Y, AT), draws


@pytest.mark.parametrize(
    ("width", "dense"), [(5, False), pytest.param(12, False, marks=pytest.mark.slow), (5, True)]
)
def test_conditioning_with_an_output_bias_matches_dense_algebra(width, dense):
    options = {"kind": "rff", "width": width, "output_bias": True, "noise": 0.3, "variance": 1.7}
    model = GramOnly(resolved(**options), built(**options)) if dense else built(**options)
    gram, evidence, (mean, variance), draws = jax.device_get(conditioned(model))

    full, y = gram + 1, np.asarray(Y)
    covariance, cross = full[:7, :7] + 0.09 * np.eye(7), full[:7, 7:]
    posterior = full[7:, 7:] - cross.T @ np.linalg.solve(covariance, cross)
    assert evidence == pytest.approx(
        stats.multivariate_normal(cov=covariance + 0.2 * np.eye(7)).logpdf(y.T).sum()
    )
    np.testing.assert_allclose(mean, cross.T @ np.linalg.solve(covariance, y), atol=1e-10)
    np.testing.assert_allclose(variance, np.diag(posterior), atol=1e-10)

    white = np.linalg.solve(np.linalg.cholesky(posterior), draws - mean).reshape(len(draws), -1)
    assert np.abs(white.T @ white / len(white) - np.eye(12)).max() < 5 * (2 / len(white)) ** 0.5


def test_offers_follow_from_theta():
    always = {Offer.DIFFERENTIABLE, Offer.READOUT, Offer.UNKNOWNS, Offer.BAYESIAN}
    assert built(kind="rff", width=5).offers() == always | {Offer.ENUMERABLE}
    assert built(kind="rff", width=5, learn=("noise",)).offers() == always | {Offer.PARAMETERS}
    assert built(kind="bnn", width=5).offers() == always | {Offer.PARAMETERS}


def test_what_a_model_lacks_cannot_be_learned():
    with pytest.raises(InputError, match="smoothness"):
        built(width=5, learn=("smoothness",))
    with pytest.raises(InputError, match=r"positive --model\.noise"):
        build_model(replace(resolved(width=5, learn=("noise",)), noise=0), 2, np.random.SeedSequence(0))
