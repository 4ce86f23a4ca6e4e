"""Laplace's approximation over the readout v, given θ (Rasmussen and Williams 2006, chapter 3).

With f = Bv, the log joint is ψ(v) = log p(y | f) − ½‖v‖². At its mode, p(v | θ, y) ≈ N(v̂, H⁻¹) and
log p(y | θ) ≈ ψ(v̂) − ½ log|H|, where H = I + BᵀWB and W is minus the likelihood's Hessian in f.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve, solve_triangular
from jaxtyping import Array, Float, PRNGKeyArray

from fl.gaussian import Scalar, Targets, cholesky, inner, logdet_from, plus_identity
from fl.models import Model
from fl.models.base import Inputs

Readout = Float[Array, "readouts tasks"]
Curvature = Float[Array, "rows tasks tasks"]

STEP_SHARES = np.append(2.0 ** np.arange(1, -20, -1), 0)
MOST_STEPS = 300
NEAR, ARRIVED = 0.5, 1e-10
"""Gains in ψ, below which the steps are Newton's own, and below which they stop."""


class Joint(NamedTuple):
    """ψ, for one θ."""

    model: Model
    x: Inputs
    y: Targets
    basis: Float[Array, "rows readouts"]

    @classmethod
    def of(cls, model: Model, x: Inputs, y: Targets) -> "Joint":
        return cls(model, x, y, model.basis(x))

    def fit(self, f: Targets) -> Scalar:
        return self.model.log_likelihood(self.x, self.y, f).sum()

    def value(self, readout: Readout) -> Scalar:
        return self.fit(self.basis @ readout) - 0.5 * (readout**2).sum()

    def curvature(self, f: Targets) -> Curvature:
        """Rows are independent, so one product with the Hessian gives a column of every row's block."""

        def column(direction: Array) -> Targets:
            return -jax.jvp(jax.grad(self.fit), (f,), (jnp.broadcast_to(direction, f.shape),))[1]

        return jax.vmap(column, out_axes=2)(jnp.eye(f.shape[1])[:, None])

    def positive_curvature(self, f: Targets) -> Curvature:
        """An outlier's is negative, and counts as none."""
        found = self.curvature(f)
        return found - jnp.minimum(found, 0) * jnp.eye(f.shape[1])[None]

    def safe_curvature(self, f: Targets) -> Curvature:
        """For Student's noise it is the mean precision given f, with which a step never goes downhill."""
        if self.model.likelihood is None or not self.model.likelihood.is_student:
            return self.positive_curvature(f)
        noise = self.model.likelihood.of_training_rows(self.model.noise(), self.x).noise
        tail = self.model.likelihood.values()["tail"]
        precisions = jnp.nan_to_num((tail + 1) / (tail * noise**2 + (self.y - f) ** 2))
        return precisions[:, :, None] * jnp.eye(f.shape[1])[None]

    def factor(self, curvature: Curvature) -> Float[Array, "weights weights"]:
        """Of H, whose order is that of the flattened readout."""
        (rows, width), tasks = self.basis.shape, curvature.shape[1]
        weighted = self.basis[:, None, :, None] * curvature[:, :, None, :]
        product = inner(self.basis, weighted.reshape(rows, tasks * width * tasks))
        return cholesky(plus_identity(product.reshape(width * tasks, width * tasks), 1))

    def step(self, readout: Readout, lower: Array) -> Readout:
        return cho_solve((lower, True), jax.grad(self.value)(readout).ravel()).reshape(readout.shape)

    def mode(self) -> Readout:
        """The one that is uphill from f = 0. It has no gradient."""
        joint: Joint = jax.lax.stop_gradient(self)

        def climb(carry: tuple[Readout, Scalar, Array]) -> tuple[Readout, Scalar, Array]:
            readout, gain, count = carry
            f = joint.basis @ readout
            curvature = jnp.where(gain < NEAR, joint.curvature(f), joint.safe_curvature(f))
            step = joint.step(readout, joint.factor(curvature))
            tried = readout[None] + STEP_SHARES[:, None, None] * jnp.nan_to_num(step)[None]
            values = jnp.nan_to_num(jax.vmap(joint.value)(tried), nan=-jnp.inf)
            # Where H is not positive, Newton has no step, and the next is a safe one.
            gain = jnp.where(jnp.isnan(step).any() & (gain < NEAR), NEAR, values.max() - values[-1])
            return tried[values.argmax()], gain, count + 1

        start = jnp.zeros((self.basis.shape[1], self.y.shape[1])), jnp.full((), jnp.inf), jnp.zeros((), int)
        return jax.lax.while_loop(lambda c: (c[1] > ARRIVED) & (c[2] < MOST_STEPS), climb, start)[0]

    def log_evidence(self) -> Scalar:
        """One more Newton step leaves the mode in place, and has its first derivative in θ, but no second."""
        readout, fixed = self.mode(), jax.lax.stop_gradient(self)
        readout += self.step(readout, fixed.factor(fixed.curvature(fixed.basis @ readout)))
        lower = self.factor(self.positive_curvature(self.basis @ readout))
        return self.value(readout) - 0.5 * logdet_from(lower)

    def draws(self, key: PRNGKeyArray, count: int) -> Float[Array, "count readouts tasks"]:
        readout = self.mode()
        lower = self.factor(self.positive_curvature(self.basis @ readout))
        moves = solve_triangular(lower, jax.random.normal(key, (readout.size, count)), lower=True, trans=1)
        return readout[None] + moves.T.reshape(count, *readout.shape)


def working_floats(rows: int, readouts: int, tasks: int) -> int:
    return 3 * rows * readouts * tasks**2 + 8 * (readouts * tasks) ** 2
