"""A trajectory through a ReLU network, which follows the gradient of the same network with rounded kinks.

The force jumps wherever a row crosses a unit's kink, and the errors in the energy that this leaves add up
along a trajectory, so the step must be short. Leapfrog steps are reversible and keep volume under any force
that depends on the position alone. So they may take a smooth one, if the true density judges their end.
"""

import jax
import jax.numpy as jnp
import optax
from blackjax.mcmc.integrators import new_integrator_state, velocity_verlet
from blackjax.mcmc.metrics import default_metric
from jaxtyping import Array, PRNGKeyArray

from fl.gaussian import Scalar
from fl.inference.collapsed.moves.target import End, LogDensity
from fl.inference.mcmc.diagnostics import DIVERGENCE
from fl.models import Model
from fl.models.network import Layer

ROUNDING = 4.0
"""How far to either side of a kink it is rounded, in leapfrog steps of a typical weight."""


def kinked_layers(model: Model) -> list[Layer]:
    return [
        each for each in model.latents().values() if isinstance(each, Layer) and each.activation == "relu"
    ]


def rounded(model: Model, stride: Scalar) -> Model:
    """A copy whose kinks are rounded to suit a leapfrog step of this many prior sds."""
    model = model.at({})
    for layer in kinked_layers(model):
        layer.round_kink(ROUNDING * stride)
    return model


def guided_trajectory(
    key: PRNGKeyArray,
    position: Array,
    log_density: LogDensity,
    guide: LogDensity,
    step_size: Scalar,
    inverse_mass: Array,
    steps: Array,
) -> End:
    """HMC under `log_density`, with the forces of `guide`."""
    metric, (momentum_key, accept_key) = default_metric(inverse_mass), jax.random.split(key)
    leapfrog = velocity_verlet(guide, metric.kinetic_energy)
    start = new_integrator_state(guide, position, metric.sample_momentum(momentum_key, position))
    end = jax.lax.fori_loop(0, steps, lambda _, state: leapfrog(state, step_size), start)
    before, after = (metric.kinetic_energy(s.momentum) - log_density(s.position) for s in (start, end))
    error = jnp.nan_to_num(after - before, nan=jnp.inf)
    acceptance = jnp.exp(-jnp.maximum(error, 0))
    accepted = jax.random.uniform(accept_key, dtype=position.dtype) < acceptance
    kept = optax.tree.where(accepted, end, start)
    return End(kept.position, kept.logdensity_grad, acceptance, error > DIVERGENCE, steps)
