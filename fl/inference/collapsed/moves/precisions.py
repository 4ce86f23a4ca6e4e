"""Redraw the precisions that make a likelihood Gaussian, from a draw of f.

Student's noise e is N(0, σ²/λ) given a precision λ ~ Gamma(ν/2, rate ν/2).
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from fl.gaussian import Scalar, Targets
from fl.inference.collapsed.moves.polya_gamma import moved_readout, polya_gamma
from fl.inference.collapsed.moves.target import Info, Target
from fl.models import Model, Theta
from fl.uneven import Uneven

NOISE_STEPS, KERNEL_STEPS = (1.5, 0.5, 0.15, 0.05) * 3, (0.7, 0.35, 0.35)
"""The sds of the Metropolis steps on a hyperparameter's logarithm."""
ROUNDS = 3


def _draw_readout(key: PRNGKeyArray, target: Target, model: Model, basis: Array) -> tuple[Array, Targets]:
    """With it comes tempering's extra noise, which takes its share of the residual."""
    assert model.likelihood is not None
    (x, y, extra), (readout_key, share_key) = target[1:], jax.random.split(key)
    y, precisions = model.weighted(x, y, extra)
    readout = Uneven.of_features(basis, y, precisions).draw_readout(readout_key)
    variances = model.likelihood.variances(model.noise(), x)
    share, f = extra / (variances + extra), basis @ readout
    white = jax.random.normal(share_key, y.shape)
    return readout, jnp.asarray(share) * jnp.nan_to_num(y - f) + jnp.sqrt(share * variances) * white


def _metropolis(
    key: PRNGKeyArray, model: Model, name: str, steps: tuple[float, ...], fit: Callable[[Model], Scalar]
) -> Model:
    """The model after random-walk steps on one hyperparameter, under the prior and this log likelihood."""

    def log_density(value: Array) -> Scalar:
        moved = model.at({name: value})  # The priors of other entries may depend on it.
        return fit(moved) + moved.log_prior()

    def step(carry: tuple[Array, Scalar], drawn: tuple[Array, Array]) -> tuple[tuple[Array, Scalar], None]:
        (value, current), (move, uniform) = carry, drawn
        proposed = log_density(value + move)
        accept = jnp.log(uniform) < proposed - current
        return (jnp.where(accept, value + move, value), jnp.where(accept, proposed, current)), None

    (normal_key, uniform_key), start = jax.random.split(key), model.theta()[name]
    moves = jnp.array(steps) * jax.random.normal(normal_key, (len(steps),))
    drawn = moves, jax.random.uniform(uniform_key, moves.shape)
    return model.at({name: jax.lax.scan(step, (start, log_density(start)), drawn)[0][0]})


def _of_student(key: PRNGKeyArray, target: Target, model: Model, noise: Targets) -> tuple[Model, Array]:
    """ν and σ given e, with λ integrated out, since given λ they could hardly move; and then λ."""

    def fit(model: Model) -> Scalar:
        return model.log_likelihood(target.x, noise, jnp.zeros_like(noise)).sum()

    hyper_key, gamma_key = jax.random.split(key)
    for index, name in enumerate([*model.drawn_apart()[1:], *["noise"] * model.noise.learned]):
        model = _metropolis(jax.random.fold_in(hyper_key, index), model, name, NOISE_STEPS, fit)
    assert model.likelihood is not None
    student = model.likelihood.of_training_rows(model.noise(), target.x)
    freedom, seen = model.likelihood.values()["tail"], ~jnp.isnan(noise)
    rate = (freedom + (jnp.nan_to_num(noise) / student.noise) ** 2) / 2
    return model, jax.random.gamma(gamma_key, (freedom + seen) / 2) / rate


def _of_labels(
    key: PRNGKeyArray, target: Target, model: Model, readout: Array, offset: Targets
) -> tuple[Model, Array]:
    """The scalar hyperparameters and the readout in turn, which moves f as nothing given ω can; then ω."""
    scalars = [name for name, hyper in model.learned_hypers().items() if not hyper.value.ndim]

    def one_round(carry: tuple[Model, Array], key: PRNGKeyArray) -> tuple[tuple[Model, Array], None]:
        def fit(model: Model) -> Scalar:
            return model.log_likelihood(target.x, target.y, model.basis(target.x) @ readout + offset).sum()

        (model, readout), (key, *keys) = carry, jax.random.split(key, 1 + len(scalars))
        for name, own_key in zip(scalars, keys, strict=True):
            model = _metropolis(own_key, model, name, KERNEL_STEPS, fit)
        return (model, moved_readout(key, model.basis(target.x), readout, target.y, offset)), None

    keys = jax.random.split(key, 1 + (ROUNDS if scalars else 1))
    model, readout = jax.lax.scan(one_round, (model, readout), keys[1:])[0]
    return model, polya_gamma(keys[0], model.basis(target.x) @ readout + offset)


def redraw_precisions(key: PRNGKeyArray, target: Target, theta: Theta) -> tuple[Theta, Info]:
    model, (f_key, key) = target.model.at(theta), jax.random.split(key)
    if model.likelihood is None or model.likelihood.precisions is None:
        return theta, {}
    basis = model.basis(target.x)
    readout, offset = _draw_readout(f_key, target, model, basis)
    if model.likelihood.is_student:
        model, precisions = _of_student(key, target, model, target.y - basis @ readout - offset)
    else:
        model, precisions = _of_labels(key, target, model, readout, offset)
    return model.theta() | {model.drawn_apart()[0]: precisions}, {}
