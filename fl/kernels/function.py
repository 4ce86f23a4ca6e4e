"""A plain function of two points as a kernel, and the checks that it is a covariance."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fl.errors import InputError
from fl.kernels.base import Gram, Kernel, Points, Rows, static

TOLERANCE = 1e-7
"""Of the largest eigenvalue: the asymmetry, or the negative eigenvalue, that rounding could explain."""


def described(code: Any) -> str:
    """The name of a user's function or class, with the file and line at which it is defined."""
    while isinstance(code, partial):
        code = code.func
    name = getattr(code, "__name__", type(code).__name__)
    body = getattr(inspect.unwrap(code), "__code__", None)
    return f"{name} ({body.co_filename}, line {body.co_firstlineno})" if body else name


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _evaluate(function: Callable, a: Array, b: Array, parameters: dict[str, Any]) -> Array:
    value = jnp.asarray(function(a, b, **parameters), float)
    if value.size != 1:
        raise InputError(
            f"the kernel {described(function)} returns the shape {value.shape} for two points of shape "
            f"{a.shape}; it must return one number"
        )
    return value.reshape(())


@_evaluate.defjvp
def _evaluate_jvp(function: Callable, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """‖a − b‖ has no derivative at a = b, so there the slope is taken a few roundings away.

    Equal points move together, so the two sides of the cusp cancel, and this is the slope of k(a, a).
    """
    a, b, parameters = primals
    nudge = jnp.where((a == b).all(), jnp.finfo(b.dtype).eps ** 0.75 * (1 + jnp.abs(b)), 0)

    def plain(a: Array, b: Array, parameters: dict[str, Any]) -> Array:
        return jnp.asarray(function(a, b, **parameters), float).reshape(())

    return _evaluate(function, *primals), jax.jvp(plain, (a, b + nudge, parameters), tangents)[1]


class FunctionKernel(Kernel):
    """k(x, z) = function(x, z, **parameters), for a function of two points. `as_kernel` makes one."""

    parameters: dict[str, Any]
    function: Callable = static()

    def __call__(self, x: Rows, z: Points) -> Gram:
        """It is not compiled, since the function may read variables that change."""
        return self.gram(x, z)

    def gram(self, x: Rows, z: Points) -> Gram:
        def entry(a: Array, b: Array) -> Array:
            return _evaluate(self.function, a, b, self.parameters)

        return jax.vmap(jax.vmap(entry, (None, 0)), (0, None))(jnp.asarray(x, float), jnp.asarray(z, float))


def as_kernel(kernel: Kernel | Callable) -> Kernel:
    """The `Kernel` of a function k(a, b) of two points. A `Kernel` is returned as it is.

    Parameters
    ----------
    kernel
        It takes two arrays of shape (dim,), computes with `jax.numpy`, and returns one number. Any further
        arguments whose defaults are positive floats are hyperparameters, which a model can learn by name.

    Examples
    --------
    >>> def cauchy(a, b, scale=2.0):
    ...     return 1 / (1 + jnp.sum((a - b) ** 2) / scale**2)
    >>> kernel = fl.kernels.as_kernel(cauchy)
    >>> kernel(np.array([[0.0]]), np.array([[2.0]])).tolist()
    [[0.5]]
    """
    if isinstance(kernel, Kernel):
        return kernel
    if not callable(kernel) or isinstance(kernel, type):
        raise InputError(
            f"{kernel!r} is no kernel; give a function of two points, or an instance of a Kernel"
        )
    signature = inspect.signature(kernel)
    try:
        signature.bind(0, 0)
    except TypeError as error:
        raise InputError(f"the kernel {described(kernel)} cannot be called on two points: {error}") from None
    defaults = {name: each.default for name, each in list(signature.parameters.items())[2:]}
    return FunctionKernel({name: v for name, v in defaults.items() if isinstance(v, float)}, kernel)


def label_of(kernel: Kernel) -> str:
    """What messages call a kernel that has no expression."""
    return described(kernel.function) if isinstance(kernel, FunctionKernel) else type(kernel).__name__


def require_covariance(gram: Float[np.ndarray, "rows rows"], name: str) -> None:
    """A Cholesky factor reads one triangle, and noise hides a negative eigenvalue, so neither would show."""
    if not np.isfinite(gram).all():
        raise InputError(f"the kernel {name} is not finite at some pairs of rows; check it where a equals b")
    values = np.linalg.eigvalsh((gram + gram.T) / 2)
    limit = TOLERANCE * np.abs(values).max(initial=0)
    if np.abs(gram - gram.T).max(initial=0) > limit:
        raise InputError(f"the kernel {name} is not symmetric: k(a, b) must equal k(b, a)")
    if values.min(initial=0) < -limit:
        raise InputError(
            f"the kernel {name} is not a covariance: its Gram matrix has the negative eigenvalue "
            f"{values[0]:.2g}, where the largest is {values[-1]:.2g}"
        )
