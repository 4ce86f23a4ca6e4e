"""Advance independent chains (or restarts, or ensemble members) side by side.

On a CPU each core runs one chain's program. On accelerators the chains are one batched program, sharded over
the devices. The number of steps is an argument of the program, so any way of cutting a run into chunks gives
the same bits.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, PRNGKeyArray

from fl.backend import batched, on_all_cores
from fl.inference.method import Records

Step = Callable[[Any, Any, PRNGKeyArray, Array], tuple[Any, dict[str, Array]]]
"""(shared, state, key, step number) → (state, record). It must be hashable, and is compiled once."""

BUFFER_FLOATS = 200_000
MOST_STEPS = 512


class Chains(NamedTuple):
    """The chains of one problem."""

    shared: Any
    states: Any
    """With a leading axis of chains."""
    key: PRNGKeyArray


@cache
def _traced_once(step: Step) -> Any:
    return jax.jit(step)


@partial(jax.jit, static_argnums=0)
def _steps(step: Step, shared: Any, state: Any, key: Array, chain: Array, start: Array, count: Array) -> Any:
    """As many of `count` steps as fit in a buffer of records: the state, the buffer and their number."""
    step, key = _traced_once(step), jax.random.fold_in(jax.random.wrap_key_data(key), chain)
    record = jax.eval_shape(step, shared, state, key, start + count)[1]
    capacity = min(max(BUFFER_FLOATS // (1 + sum(entry.size for entry in record.values())), 1), MOST_STEPS)

    def body(offset: Array, carry: tuple) -> tuple:
        state, record = step(shared, carry[0], jax.random.fold_in(key, start + offset), start + offset)
        return state, {name: buffer.at[offset].set(record[name]) for name, buffer in carry[1].items()}

    buffers = {name: jnp.zeros((capacity, *entry.shape), entry.dtype) for name, entry in record.items()}
    count = jnp.minimum(count, capacity)
    return *jax.lax.fori_loop(jnp.zeros_like(count), count, body, (state, buffers)), count


@partial(jax.jit, static_argnums=(0, 1))
def _batched_steps(step: Step, one_problem: bool, *arguments: Any) -> Any:
    """`_steps` over a leading axis of chains, which `shared` lacks if there is one problem."""
    axes, results = (None if one_problem else 0, 0, 0, 0, None, None), (0, 0, None)
    ins, outs = (
        tuple(PartitionSpec() if axis is None else PartitionSpec("chains") for axis in some)
        for some in (axes, results)
    )
    program, mesh = jax.vmap(partial(_steps, step), axes, results), Mesh(jax.local_devices(), "chains")
    return jax.shard_map(program, mesh=mesh, in_specs=ins, out_specs=outs, check_vma=False)(*arguments)


def _stacked(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *values: np.stack(values), *trees)


def _taken(tree: Any, index: Any) -> Any:
    return jax.tree.map(lambda values: values[index], tree)


def _with_bits(tree: Any, old: int, new: int) -> Any:
    kinds = {np.dtype(f"{kind}{old}"): f"{kind}{new}" for kind in ("float", "int")}
    return jax.tree.map(lambda v: np.asarray(v, kinds.get(np.asarray(v).dtype)), tree)


@contextlib.contextmanager
def _arithmetic(float32: bool) -> Iterator[None]:
    # Unless told otherwise, a GPU multiplies float32 matrices with only ten bits of each number.
    with jax.enable_x64(not float32), jax.default_matmul_precision("highest" if float32 else None):
        yield


def _through(program: Callable, start: int, count: int, float32: bool, lane: tuple) -> tuple[Any, Records]:
    """Call `program(shared, state, key, chain, start, count)` until it has taken all the steps."""
    shared, state, key, chain = _with_bits(lane, 64, 32) if float32 else lane
    axis, done, parts = np.ndim(chain), 0, []
    while done < count:
        span = np.array([start + done, count - done], "int32" if float32 else "int64")
        with _arithmetic(float32):
            state, buffers, taken = jax.device_get(program(shared, state, key, chain, *span))
        parts.append({name: buffer.take(np.arange(taken), axis) for name, buffer in buffers.items()})
        done += int(taken)
    result = state, jax.tree.map(lambda *values: np.concatenate(values, axis), *parts)
    return _with_bits(result, 32, 64) if float32 else result


def advance_together(
    step: Step, problems: Sequence[Chains], start: int, count: int, float32: bool = False
) -> list[tuple[Any, Records]]:
    """Take steps `start` to `start + count` of every chain of problems that have one shape.

    `float32` computes in float32. What goes in and comes out is float64 all the same.
    """
    chains = len(jax.tree.leaves(problems[0].states)[0])
    on_host = jax.device_get([(states, jax.random.key_data(key)) for _, states, key in problems])
    lanes = [
        (problem.shared, _taken(states, chain), key, chain)
        for problem, (states, key) in zip(problems, on_host, strict=True)
        for chain in np.arange(chains)
    ]
    if batched():
        lanes += lanes[-1:] * (-len(lanes) % jax.local_device_count())
        alone = len(problems) == 1
        shared = problems[0].shared if alone else _stacked([lane[0] for lane in lanes])
        batch = shared, *_stacked([lane[1:] for lane in lanes])
        results = _through(partial(_batched_steps, step, alone), start, count, float32, batch)
    else:
        results = _stacked(
            on_all_cores(partial(_through, partial(_steps, step), start, count, float32), lanes)
        )
    return [_taken(results, slice(k * chains, (k + 1) * chains)) for k in range(len(problems))]


def advance_chains(
    step: Step,
    shared: Any,
    states: Any,
    key: PRNGKeyArray,
    start: int,
    count: int,
    single: bool = False,
    float32: bool = False,
) -> tuple[Any, Records]:
    """Take steps `start` to `start + count` of independent chains, with the same bits however they are cut.

    Parameters
    ----------
    step
        `step(shared, state, key, number)` returns the next state and a dict of arrays to record. It is
        compiled once, so define it at the top level of a module.
    shared
        A pytree that every chain reads, such as the `Problem`.
    states
        A pytree whose arrays have a leading axis of chains.
    key
        Each step's key is derived from this, its chain and its number.
    start, count
        The number of the first step, and how many to take.
    single, float32
        Either name makes it compute in float32. What goes in and comes out is float64 all the same.

    Returns
    -------
    The new states, and the records, each of shape (chain, step, …).

    Examples
    --------
    >>> def walk(scale, position, key, number):
    ...     position += scale * jax.random.normal(key)
    ...     return position, {"position": position}
    >>> ends, records = fl.inference.advance_chains(walk, 0.1, np.zeros(4), jax.random.key(0), 0, 10)
    >>> records["position"].shape
    (4, 10)
    """
    return advance_together(step, [Chains(shared, states, key)], start, count, float32 or single)[0]


@partial(jax.jit, static_argnums=0)
def _init(init: Callable, shared: Any, key: PRNGKeyArray, chain: Array) -> Any:
    # Steps fold in their own numbers, which never reach this one.
    return init(shared, jax.random.fold_in(jax.random.fold_in(key, chain), 2**32 - 1))


def init_chains(init: Callable[[Any, PRNGKeyArray], Any], shared: Any, key: PRNGKeyArray, chains: int) -> Any:
    """`init(shared, key)` for each chain, stacked."""
    return _stacked(on_all_cores(lambda c: jax.device_get(_init(init, shared, key, c)), np.arange(chains)))
