"""The light schedule of `hmc`, for a posterior in which swaps alone keep replacing every unit.

Redraws and trajectories then add little to the mixing and most of the cost. So all iterations but one in
`PERIOD` take more swaps of the outermost units instead.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray, ScalarLike

from fl.inference.moves import Target
from fl.inference.moves.hamiltonian import swappable
from fl.inference.moves.outer import swap_outer
from fl.inference.moves.redraws import redraw
from fl.inference.moves.swaps import sweep
from fl.models import Theta

PERIOD = 16
NARROWEST = 32
STICKY_SWEEPS = 8
"""A unit is sticky once this many sweeps in a row have left it in place."""
MOST_STICKY = 0.15
"""The mean number of sticky units in warm-up, above which the schedule stays full."""


def layer_width(target: Target) -> int:
    """The width, if θ is one layer of swappable units that is wide enough for this schedule, and else 0."""
    theta = target.model.theta()
    widths = [len(units) for units in theta.values()] if set(theta) == swappable(target) else []
    return widths[0] if len(widths) == 1 and widths[0] >= NARROWEST else 0


def jump(
    key: PRNGKeyArray,
    target: Target,
    theta: Theta,
    held: Int[Array, " units"],
    effort: ScalarLike,
    full: Array,
) -> tuple[Theta, Int[Array, " units"], dict[str, Array]]:
    """A sweep, and then redraws or outer swaps. `held` counts the sweeps since each place last changed."""
    (name,), (sweep_key, key) = theta, jax.random.split(key)
    swept, rates = sweep(sweep_key, target, theta, 0)
    held = jnp.where((swept[name] == theta[name]).all(1), held + 1, 0)
    theta = jax.lax.cond(
        full, lambda: redraw(key, target, swept, 0, effort), lambda: swap_outer(key, target, swept, 0)
    )
    return theta, held, rates | {"sticky_units": (held >= STICKY_SWEEPS).sum()}
