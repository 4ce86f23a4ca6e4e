"""A branch that stays a branch when chains are batched.

Under `vmap`, `lax.cond` on a condition that differs between chains always computes both sides, and gives each
chain its own copy of all that they read, the training rows included.
"""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array

from fl.accelerator import batched

Tree = TypeVar("Tree")


@jax.custom_batching.custom_vmap
def _in_any_chain(condition: Array) -> Array:
    return condition


@_in_any_chain.def_vmap
def _in_any_of_batch(chains: int, has_axis: list[bool], conditions: Array) -> tuple[Array, bool]:
    return _in_any_chain(conditions.any(0) if has_axis[0] else conditions), False


def only_if(condition: Array, compute: Callable[[], Tree], otherwise: Tree) -> Tree:
    """`compute()` if the condition holds, and else `otherwise`. A batch skips it if no chain needs it."""
    if not batched():
        return jax.lax.cond(condition, compute, lambda: otherwise)

    def for_all() -> Tree:
        return jax.tree.map(lambda new, old: jnp.where(condition, new, old), compute(), otherwise)

    return jax.lax.cond(_in_any_chain(condition), for_all, lambda: otherwise)
