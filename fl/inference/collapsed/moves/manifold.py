"""The manifold to which a dense network's posterior is lifted (Au, Graham and Thiery, arXiv:2003.03950).

With little noise the posterior of θ is a thin sheet, and a leapfrog step must be as short as the sheet is
thin. So lift it. With the readout v, the whitened noise η and each row's noise sd s, tempering included,
q = (θ, v, η) has the prior p(θ)·N(v; 0, I)·N(η; 0, I), and the data confine it to the manifold

    c(q) = Φ_θ·v + s∘η − y = 0.

By the co-area formula, the posterior's density on that manifold is exp(−U), where

    U(q) = −log p(θ) + ½‖v‖² + ½‖η‖² + ½ log det G,    G = Dc·Dcᵀ,

and nothing in it narrows with s.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from fl.gaussian import Features, Scalar, cholesky, inverse_from, logdet_from
from fl.inference.collapsed.moves.hamiltonian import continuous
from fl.inference.collapsed.moves.target import Target
from fl.models import Theta
from fl.models.network import ACTIVATIONS, NetworkModel, products

TOLERANCE = 1e-6
"""A point is on the manifold if it is this near, in prior sds."""
MOST_ITERATIONS = 50
LOST = 100.0
"""A projection is given up this many prior sds from the manifold."""

Vector = Float[Array, " coordinates"]
Rows = Float[Array, " rows"]
Flag = Bool[Array, ""]
Count = Int[Array, ""]


class Point(NamedTuple):
    """q, with each hyperparameter in units of its scale."""

    theta: Theta
    readout: Float[Array, " readouts"]
    eta: Rows


class Jacobian(NamedTuple):
    """Dc, by its factors. A layer's block has the rows Δᵢ ⊗ Hᵢ, and is never formed."""

    layers: dict[str, tuple[Array, Array]]
    """Δ, the derivative of f in the pre-activations, and H, that of a pre-activation in its unit's row."""
    hypers: dict[str, Array]
    design: Float[Array, "rows readouts"]
    noise: Rows

    def times(self, change: Point) -> Rows:
        """Dc·change."""
        total = self.design @ change.readout + self.noise * change.eta
        for name, (delta, h) in self.layers.items():
            total += ((delta @ change.theta[name]) * h).sum(1)
        for name, columns in self.hypers.items():
            total += jnp.tensordot(columns, change.theta[name], columns.ndim - 1)
        return total

    def normal(self, multipliers: Rows) -> Point:
        """Dcᵀ·multipliers."""
        theta = {name: delta.T @ (multipliers[:, None] * h) for name, (delta, h) in self.layers.items()}
        theta |= {name: jnp.tensordot(multipliers, columns, 1) for name, columns in self.hypers.items()}
        return Point(theta, multipliers @ self.design, self.noise * multipliers)

    def factor(self) -> tuple[Scalar, Float[Array, "rows rows"], Any]:
        """½ log det G, G⁻¹, and the gradient of the first in these factors.

        G = BBᵀ + Σ (ΔΔᵀ) ∘ (HHᵀ) + diag(s²), where B holds the design and the hyperparameters' columns. The
        gradient is G⁻¹B in B, (G⁻¹ ∘ HHᵀ)Δ in Δ, (G⁻¹ ∘ ΔΔᵀ)H in H, and s∘diag G⁻¹ in s.
        """
        plain, split = jax.vjp(
            lambda hypers, design: jnp.column_stack([*hypers.values(), design]), self.hypers, self.design
        )
        grams = {name: (delta @ delta.T, h @ h.T) for name, (delta, h) in self.layers.items()}
        gram = sum((of_delta * of_h for of_delta, of_h in grams.values()), plain @ plain.T)
        lower = cholesky(gram + jnp.diag(self.noise**2))
        inverse = inverse_from(lower)
        layers = {
            name: ((inverse * grams[name][1]) @ delta, (inverse * grams[name][0]) @ h)
            for name, (delta, h) in self.layers.items()
        }
        hypers, design = split(inverse @ plain)
        slope = Jacobian(layers, hypers, design, self.noise * jnp.diagonal(inverse))
        return 0.5 * logdet_from(lower), inverse, slope


def _noise(model: NetworkModel, target: Target) -> Rows:
    noise, x = model.noise(), target.x
    variances = noise**2 if model.likelihood is None else model.likelihood.variances(noise, x)[:, 0]
    return jnp.broadcast_to(jnp.sqrt(variances + target.extra_variance), (len(x),))


def noise_slopes(model: NetworkModel, target: Target) -> dict[str, Array]:
    """The derivatives of log s, row by row, in the logarithms of the hyperparameters that set the noise."""
    own = {
        name: hyper.value for name, hyper in model.learned_hypers().items() if hyper.name.startswith("noise")
    }
    return jax.jacfwd(lambda some: jnp.log(_noise(model.at(some), target)))(own) if own else {}


def _jacobian(model: NetworkModel, target: Target, point: Point, scales: Theta) -> Jacobian:
    """One pass up the network and one down. Nothing else here knows how the model is built."""
    network, amplitude, noise = model.network, jnp.sqrt(model.variance()), _noise(model, target)
    h = scaled = target.x / jnp.atleast_1d(network.lengthscale())[None, :]
    passed = []
    for layer in network.layers:
        weight_scale, bias_scale = layer.weight_scale.get_value(), layer.bias_scale.get_value()
        inputs = jnp.column_stack([weight_scale * h, jnp.full(len(h), bias_scale)])
        z = products(layer.value, inputs)
        h, slope = jax.jvp(ACTIVATIONS[layer.activation], (z,), (jnp.ones_like(z),))
        h, slope = (h / len(layer.value) ** 0.5).T, (slope / len(layer.value) ** 0.5).T
        passed.append((layer, inputs, slope))

    readout, layers = point.readout[: model.width()], {}
    in_h = amplitude * readout[None, :]
    for layer, inputs, slope in reversed(passed):
        delta = in_h * slope
        in_h = delta @ (layer.weight_scale.get_value() * layer.value[:, :-1])
        if layer.learned:
            layers[model.name_of(layer)] = delta, inputs

    # The derivatives of c in the hyperparameters' logarithms. The smoothness is in the prior alone.
    in_lengthscales = -in_h * scaled
    known = (
        (network.lengthscale, in_lengthscales if network.lengthscale.value.ndim else in_lengthscales.sum(1)),
        (model.variance, 0.5 * amplitude * (h @ readout)),
    )
    hypers = {name: jnp.zeros((len(h), *point.theta[name].shape)) for name in scales}
    hypers |= {model.name_of(hyper): columns for hyper, columns in known if hyper.learned}
    for name, slopes in noise_slopes(model, target).items():
        hypers[name] = jnp.einsum("r...,r->r...", slopes, noise * point.eta)
    hypers = {name: each * jnp.broadcast_to(scales[name], each.shape) for name, each in hypers.items()}
    design = jnp.column_stack([amplitude * h, jnp.ones((len(h), int(model.output_bias)))])
    return Jacobian(layers, hypers, design, noise)


class Frame(NamedTuple):
    """All that a step needs at one position, for one Cholesky factorisation."""

    position: Vector
    potential: Scalar
    gradient: Vector
    jacobian: Jacobian
    inverse: Float[Array, "rows rows"]


class Manifold(NamedTuple):
    """c(q) = 0, for q as one vector. Not a pytree: it is made and used within one trace."""

    target: Target
    scales: Theta
    unravel: Callable[[Vector], Point]

    def model(self, point: Point) -> NetworkModel:
        hypers = {name: point.theta[name] * scale for name, scale in self.scales.items()}
        return self.target.model.at(point.theta | hypers)  # type: ignore[return-value]

    def constraint(self, position: Vector) -> Rows:
        point = self.unravel(position)
        model, (_, x, y, _) = self.model(point), self.target
        # Not `model.design`, whose padding would copy the features in the innermost loop.
        f = point.readout[: model.width()] @ model.features(x).T + point.readout[model.width() :].sum()
        return f + _noise(model, self.target) * point.eta - y[:, 0]

    def frame(self, position: Vector) -> Frame:
        def parts(position: Vector) -> tuple[Scalar, Jacobian]:
            point = self.unravel(position)
            model = self.model(point)
            prior = 0.5 * (point.readout @ point.readout + point.eta @ point.eta) - model.log_prior()
            return prior, _jacobian(model, self.target, point, self.scales)

        (prior, jacobian), pull_back = jax.vjp(parts, position)
        half_logdet, inverse, slope = jacobian.factor()
        (gradient,) = pull_back((jnp.ones_like(prior), slope))
        return Frame(position, prior + half_logdet, gradient, jacobian, inverse)

    def offset(self, frame: Frame, residual: Rows) -> Vector:
        """DcᵀG⁻¹·residual: the shortest change in q that alters c by this much, to first order."""
        return ravel_pytree(frame.jacobian.normal(frame.inverse @ residual))[0]

    def tangent(self, frame: Frame, vector: Vector) -> Vector:
        return vector - self.offset(frame, frame.jacobian.times(self.unravel(vector)))

    def drift(self, frame: Frame, change: Vector) -> tuple[Vector, Flag]:
        """Move along the tangent, then back to the manifold along the frame's normals.

        Returns the end, and whether iterating q ← q − DcᵀG⁻¹c(q) has found it.
        """

        def unfinished(carry: tuple[Vector, Scalar, Count]) -> Flag:
            _, distance, count = carry
            return (distance > TOLERANCE) & (distance < LOST) & (count < MOST_ITERATIONS)

        def iterate(carry: tuple[Vector, Scalar, Count]) -> tuple[Vector, Scalar, Count]:
            position, _, count = carry
            offset = self.offset(frame, self.constraint(position))
            return position - offset, jnp.linalg.norm(offset), count + 1

        start = frame.position + change, jnp.ones(()), jnp.zeros((), int)
        position, distance, _ = jax.lax.while_loop(unfinished, iterate, start)
        return position, distance <= TOLERANCE


def lift(key: PRNGKeyArray, target: Target, theta: Theta, scales: Theta) -> tuple[Manifold, Vector]:
    """v from its normal posterior given θ, and the η that puts q on the manifold.

    Student's precisions and tail are not part of q, and stay as they are.
    """
    model = target.model.at(theta)
    assert isinstance(model, NetworkModel)
    noise = _noise(model, target)[:, None]
    whitened, y = Features(model.design(target.x) / noise, jnp.ones(())), target.y / noise
    readout = whitened.draw_readout(key, y)[:, 0]
    hypers = {name: theta[name] / scale for name, scale in scales.items()}
    point = Point(continuous(model, theta) | hypers, readout, y[:, 0] - whitened.features @ readout)
    position, unravel = ravel_pytree(point)
    return Manifold(target._replace(model=model), scales, unravel), position
