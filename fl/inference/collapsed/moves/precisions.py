"""Student's noise e is N(0, σ²/λ) given a precision λ ~ Gamma(ν/2, rate ν/2). Redraw e, ν and σ, then λ."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from fl.gaussian import Scalar, Targets
from fl.inference.collapsed.moves.target import Info, Target
from fl.models import Model, Theta
from fl.uneven import Uneven

STEPS = (1.5, 0.5, 0.15, 0.05) * 3
"""The sds of the Metropolis steps on a hyperparameter's logarithm."""


def _draw_noise(key: PRNGKeyArray, target: Target, model: Model) -> Targets:
    """Tempering's extra noise is independent of e, and takes its share of the residual."""
    assert model.likelihood is not None
    (x, y, extra), (readout_key, share_key) = target[1:], jax.random.split(key)
    basis = model.basis(x)
    readout = Uneven.of_features(basis, y, model.noise_precisions(x, y, extra)).draw_readout(readout_key)
    variances = model.likelihood.variances(model.noise(), x)
    share = variances / (variances + extra)
    return share * (y - basis @ readout) + jnp.sqrt(share * extra) * jax.random.normal(share_key, y.shape)


def _draw_hyper(key: PRNGKeyArray, target: Target, theta: Theta, name: str, noise: Targets) -> Array:
    """Given e, with λ integrated out: given λ, it could hardly move."""

    def log_density(value: Array) -> Scalar:
        model = target.model.at(theta | {name: value})
        fit = model.log_likelihood(target.x, noise, jnp.zeros_like(noise)).sum()
        return fit + model.latents()[name].law().log_prob(value)

    def step(carry: tuple[Array, Scalar], drawn: tuple[Array, Array]) -> tuple[tuple[Array, Scalar], None]:
        (value, current), (move, uniform) = carry, drawn
        proposed = log_density(value + move)
        accept = jnp.log(uniform) < proposed - current
        return (jnp.where(accept, value + move, value), jnp.where(accept, proposed, current)), None

    normal_key, uniform_key = jax.random.split(key)
    moves = jnp.array(STEPS) * jax.random.normal(normal_key, (len(STEPS),))
    drawn = moves, jax.random.uniform(uniform_key, moves.shape)
    return jax.lax.scan(step, (theta[name], log_density(theta[name])), drawn)[0][0]


def redraw_precisions(key: PRNGKeyArray, target: Target, theta: Theta) -> tuple[Theta, Info]:
    if not (names := target.model.drawn_apart()):
        return theta, {}
    (precisions, *hypers), (noise_key, hyper_key, gamma_key) = names, jax.random.split(key, 3)
    noise = _draw_noise(noise_key, target, target.model.at(theta))
    for index, name in enumerate([*hypers, *["noise"] * target.model.noise.learned]):
        theta = theta | {name: _draw_hyper(jax.random.fold_in(hyper_key, index), target, theta, name, noise)}
    model = target.model.at(theta)
    assert model.likelihood is not None
    student = model.likelihood.of_training_rows(model.noise(), target.x)
    freedom, seen = model.likelihood.values()["tail"], ~jnp.isnan(noise)
    rate = (freedom + (jnp.nan_to_num(noise) / student.noise) ** 2) / 2
    return theta | {precisions: jax.random.gamma(gamma_key, (freedom + seen) / 2) / rate}, {}
