"""Advance independent chains (or restarts, or ensemble members) side by side.

On a CPU each core runs one chain's program; on an accelerator the chains are one batched program. The number
of steps is an argument of the program, so any way of cutting a run into chunks gives the same bits.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from fl.backend import on_all_cores, on_cpu
from fl.inference.method import Records

Step = Callable[[Any, Any, PRNGKeyArray, Array], tuple[Any, dict[str, Array]]]
"""(shared, state, key, step number) → (state, record). It must be hashable, and is compiled once."""

BUFFER_FLOATS = 200_000
MOST_STEPS = 512


@cache
def _traced_once(step: Step) -> Any:
    return jax.jit(step)


@partial(jax.jit, static_argnums=0)
def _steps(
    step: Step, shared: Any, state: Any, key: PRNGKeyArray, chain: Array, start: Array, count: Array
) -> Any:
    """As many of `count` steps as fit in a buffer of records: the state, the buffer and their number."""
    step, key = _traced_once(step), jax.random.fold_in(key, chain)
    record = jax.eval_shape(step, shared, state, key, start + count)[1]
    capacity = min(max(BUFFER_FLOATS // (1 + sum(entry.size for entry in record.values())), 1), MOST_STEPS)

    def body(offset: Array, carry: tuple) -> tuple:
        state, record = step(shared, carry[0], jax.random.fold_in(key, start + offset), start + offset)
        return state, {name: buffer.at[offset].set(record[name]) for name, buffer in carry[1].items()}

    buffers = {name: jnp.zeros((capacity, *entry.shape), entry.dtype) for name, entry in record.items()}
    count = jnp.minimum(count, capacity)
    return *jax.lax.fori_loop(jnp.zeros_like(count), count, body, (state, buffers)), count


@partial(jax.jit, static_argnums=0)
def _batched_steps(
    step: Step, shared: Any, states: Any, key: PRNGKeyArray, chains: Array, *span: Array
) -> Any:
    one = lambda state, chain: _steps(step, shared, state, key, chain, *span)  # noqa: E731
    return jax.vmap(one, out_axes=(0, 0, None))(states, chains)


def advance_chains(
    step: Step,
    shared: Any,
    states: Any,
    key: PRNGKeyArray,
    start: int,
    count: int,
    batched: bool | None = None,
) -> tuple[Any, Records]:
    """Take steps `start` to `start + count` of every chain. `states` has a leading axis of chains."""
    chains = np.arange(len(jax.tree.leaves(states)[0]))

    def through(program: Callable, state: Any, chain: Any) -> tuple[Any, Records]:
        axis, done, parts = np.ndim(chain), 0, []
        while done < count:
            span = np.int64(start + done), np.int64(count - done)
            state, buffers, taken = jax.device_get(program(step, shared, state, key, chain, *span))
            parts.append({name: buffer.take(np.arange(taken), axis) for name, buffer in buffers.items()})
            done += int(taken)
        return state, jax.tree.map(lambda *values: np.concatenate(values, axis), *parts)

    states = jax.device_get(states)
    if not on_cpu() if batched is None else batched:
        return through(_batched_steps, states, chains)
    results = on_all_cores(lambda c: through(_steps, jax.tree.map(lambda leaf: leaf[c], states), c), chains)
    return jax.tree.map(lambda *values: np.stack(values), *results)


@partial(jax.jit, static_argnums=0)
def _init(init: Callable, shared: Any, key: PRNGKeyArray, chain: Array) -> Any:
    # Steps fold in their own numbers, which never reach this one.
    return init(shared, jax.random.fold_in(jax.random.fold_in(key, chain), 2**32 - 1))


def init_chains(init: Callable[[Any, PRNGKeyArray], Any], shared: Any, key: PRNGKeyArray, chains: int) -> Any:
    """`init(shared, key)` for each chain, stacked."""
    states = on_all_cores(lambda chain: jax.device_get(_init(init, shared, key, chain)), np.arange(chains))
    return jax.tree.map(lambda *values: np.stack(values), *states)
