"""What the user's code computes now.

JAX compiles a function once, with the values that its outside variables had then. A hash of the traced
program tells a function from itself after such a variable has changed.
"""

import hashlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from fl.errors import InputError
from fl.kernels.base import Diagonal, Gram, Kernel, Points, Rows, static


def program_hash(function: Callable, what: str, *args: Any) -> str:
    """Of `function(*args)`, traced afresh. Only the shapes of the arguments matter."""
    shapes = jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct(np.shape(leaf), jax.numpy.result_type(leaf)), args
    )
    try:
        program = jax.jit(lambda *given: function(*given)).lower(*shapes).as_text()
    except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
        raise InputError(
            f"{what} is compiled, so it must compute with jax.numpy, not with NumPy, math or float(), and "
            "choose with jnp.where, not with if"
        ) from error
    return hashlib.sha256(program.encode()).hexdigest()


class Traced(Kernel):
    """A user's kernel, with its `program_hash`, so that it shares no program with an earlier self."""

    kernel: Kernel
    program: str = static()

    @classmethod
    def of(cls, kernel: Kernel, dim: int) -> "Traced":
        x = np.zeros((2, dim))
        return cls(kernel, program_hash(lambda own, x: own.gram(x, x), "the kernel", kernel, x))

    def gram(self, x: Rows, z: Points) -> Gram:
        return self.kernel.gram(x, z)

    def variances(self, x: Rows) -> Diagonal:
        return self.kernel.variances(x)
