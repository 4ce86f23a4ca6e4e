"""Covariance functions as JAX pytrees, and their sums, products and multiples."""

import dataclasses
from typing import Any, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, ScalarLike

import fl.backend  # noqa: F401
from fl.kernels.nodes import Spectrum

Rows = Float[Array | np.ndarray, "rows dim"]
Points = Float[Array | np.ndarray, "points dim"]
Gram = Float[Array, "rows points"]
Diagonal = Float[Array, " rows"]
Frequencies = Float[Array | np.ndarray, " frequencies"]
Density = Float[Array, " frequencies"]
Lengthscale = ArrayLike
"""A number, or one for each input."""


def static(**options: Any) -> Any:
    """A field that chooses between formulas, and so is compiled in."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
class Kernel:
    """A covariance function. `kernel(x, z)` is a Gram matrix, and kernels add, multiply and scale.

    A subclass lists its parameters as annotated attributes, and defines `gram`. It is then a JAX pytree,
    and a model can learn any positive parameter by name.

    Examples
    --------
    >>> class Polynomial(fl.kernels.Kernel):
    ...     offset: float
    ...
    ...     def gram(self, x, z):
    ...         return (self.offset + x @ z.T) ** 2
    >>> kernel = Polynomial(1.0)
    >>> round(kernel(np.array([[2.0]]), np.array([[3.0]])).item(), 3)
    49.0
    """

    def __init_subclass__(cls) -> None:
        fields = dataclasses.fields(dataclasses.dataclass(frozen=True, eq=False)(cls))  # type: ignore[arg-type]
        numbers = [field.name for field in fields if not field.metadata]
        choices = [field.name for field in fields if field.metadata]

        def flatten(kernel: Any) -> tuple[tuple, tuple]:
            return tuple(vars(kernel)[name] for name in numbers), tuple(
                vars(kernel)[name] for name in choices
            )

        def unflatten(chosen: tuple, leaves: Any) -> Any:
            # JAX rebuilds pytrees around placeholders, which a type-checked __init__ would refuse.
            kernel = object.__new__(cls)
            vars(kernel).update(zip(numbers + choices, (*leaves, *chosen), strict=True))
            return kernel

        jax.tree_util.register_pytree_node(cls, flatten, unflatten)

    # A NumPy number times a kernel is then left to __rmul__.
    __array_ufunc__ = None

    def __call__(self, x: Rows, z: Points) -> Gram:
        """The Gram matrix k(x_i, z_j), as one compiled program."""
        return _gram(self, x, z)

    def diagonal(self, x: Rows) -> Diagonal:
        """k(x_i, x_i), as one compiled program."""
        return _variances(self, x)

    def gram(self, x: Rows, z: Points) -> Gram:
        """k(x_i, z_j), for inputs of shapes (rows, dim) and (points, dim)."""
        raise NotImplementedError

    def variances(self, x: Rows) -> Diagonal:
        return jax.vmap(lambda row: self.gram(row[None], row[None])[0, 0])(x)

    def spectral_density(self, omega: Frequencies, axis: int = 0) -> Density | None:
        """S(ω) along one input, for which k(δ) = ∫ S(ω) cos ωδ dω over the whole line; None if unknown."""
        return None

    def spectrum(self, rng: np.random.Generator, count: int, dim: int) -> Spectrum | None:
        """Weighted frequencies, `count` for each stationary term; None if the kernel has no such draw."""
        return None

    def __add__(self, other: "Kernel") -> "Kernel":
        return Sum(self, other)

    def __mul__(self, other: "Kernel | ScalarLike") -> "Kernel":
        return Product(self, other) if isinstance(other, Kernel) else Scaled(other, self)

    __rmul__ = __mul__


def per_input(value: Lengthscale, dim: int) -> Float[Array, " dim"]:
    return jnp.broadcast_to(jnp.asarray(value, float), (dim,))


_gram = jax.jit(lambda kernel, x, z: kernel.gram(x, z))
_variances = jax.jit(lambda kernel, x: kernel.variances(x))


class Scaled(Kernel):
    """variance·k, which `variance * kernel` makes.

    Examples
    --------
    >>> kernel = 4.0 * fl.kernels.Linear()
    >>> round(kernel(np.array([[2.0]]), np.array([[3.0]])).item(), 3)
    24.0
    """

    variance: ScalarLike
    kernel: Kernel

    def gram(self, x: Rows, z: Points) -> Gram:
        return self.kernel.gram(x, z) * self.variance

    def variances(self, x: Rows) -> Diagonal:
        return self.kernel.variances(x) * self.variance

    def spectral_density(self, omega: Frequencies, axis: int = 0) -> Density | None:
        density = self.kernel.spectral_density(omega, axis)
        return None if density is None else density * self.variance

    def spectrum(self, rng: np.random.Generator, count: int, dim: int) -> Spectrum | None:
        unit = self.kernel.spectrum(rng, count, dim)
        return unit and Spectrum(unit.frequencies, np.asarray(self.variance) * unit.weights)


class Sum(Kernel):
    """k₁ + k₂, which `left + right` makes.

    Examples
    --------
    >>> kernel = fl.kernels.RBF(1.0) + fl.kernels.Matern12(1.0)
    >>> round(kernel(np.array([[0.0]]), np.array([[1.0]])).item(), 3)
    0.974
    """

    left: Kernel
    right: Kernel

    def gram(self, x: Rows, z: Points) -> Gram:
        return self.left.gram(x, z) + self.right.gram(x, z)

    def variances(self, x: Rows) -> Diagonal:
        return self.left.variances(x) + self.right.variances(x)

    def spectral_density(self, omega: Frequencies, axis: int = 0) -> Density | None:
        left, right = self.left.spectral_density(omega, axis), self.right.spectral_density(omega, axis)
        return None if left is None or right is None else left + right

    def spectrum(self, rng: np.random.Generator, count: int, dim: int) -> Spectrum | None:
        left, right = self.left.spectrum(rng, count, dim), self.right.spectrum(rng, count, dim)
        return left and right and Spectrum(*map(np.concatenate, zip(left, right, strict=True)))


class Product(Kernel):
    """k₁·k₂, which `left * right` makes.

    Examples
    --------
    >>> kernel = fl.kernels.RBF(1.0) * fl.kernels.Matern12(1.0)
    >>> round(kernel(np.array([[0.0]]), np.array([[1.0]])).item(), 3)
    0.223
    """

    left: Kernel
    right: Kernel

    def gram(self, x: Rows, z: Points) -> Gram:
        return self.left.gram(x, z) * self.right.gram(x, z)

    def variances(self, x: Rows) -> Diagonal:
        return self.left.variances(x) * self.right.variances(x)
