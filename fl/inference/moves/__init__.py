"""Markov moves on θ with the readout integrated out. Each leaves its `Target` exactly invariant."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, ScalarLike

from fl.inference.moves.choices import choose
from fl.inference.moves.hamiltonian import Tuning, hamiltonian
from fl.inference.moves.leaps import leap
from fl.inference.moves.redraws import redraw
from fl.inference.moves.rescale import rescale
from fl.inference.moves.swaps import sweep
from fl.inference.moves.target import Target
from fl.models import Theta

__all__ = ["Target", "Tuning", "hamiltonian", "jump"]


def jump(
    key: PRNGKeyArray, target: Target, theta: Theta, effort: ScalarLike = 1
) -> tuple[Theta, dict[str, Array]]:
    """Every move that needs no tuning and that the model allows, with what is worth reporting of them."""
    keys = iter(jax.random.split(key, 3 + 2 * len(target.model.units(target.x))))
    theta = choose(next(keys), target, rescale(next(keys), target, theta))
    theta, rates = leap(next(keys), target, theta), []
    for group in range(len(target.model.units(target.x))):
        theta, rate = sweep(next(keys), target, theta, group)
        theta = redraw(next(keys), target, theta, group, effort)
        rates.append(rate)
    return theta, jax.tree.map(lambda *each: jnp.stack(each).mean(), *rates) if rates else {}
