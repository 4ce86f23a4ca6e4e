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

from fl.accelerator import batched, devices
from fl.backend import on_all_cores
from fl.errors import InputError
from fl.inference.method import Records

Step = Callable[[Any, Any, PRNGKeyArray, Array], tuple[Any, dict[str, Array]]]
"""(shared, state, key, step number) → (state, record). It must be hashable, and is compiled once."""

BUFFER_FLOATS, BATCH_BUFFER_FLOATS = 200_000, 4_000_000
"""For the records of one chain, and of a whole batch. A call copies the buffer to the host, full or not."""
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


@partial(jax.jit, static_argnums=(0, 1))
def _steps(
    step: Step, floats: int, shared: Any, state: Any, key: Array, chain: Array, start: Array, count: Array
) -> Any:
    """As many of `count` steps as fit in a buffer of records: the state, the buffer and their number."""
    step, key = _traced_once(step), jax.random.fold_in(jax.random.wrap_key_data(key), chain)
    record = jax.eval_shape(step, shared, state, key, start + count)[1]
    capacity = min(max(floats // (1 + sum(entry.size for entry in record.values())), 1), MOST_STEPS)

    def body(offset: Array, carry: tuple) -> tuple:
        state, record = step(shared, carry[0], jax.random.fold_in(key, start + offset), start + offset)
        return state, {name: buffer.at[offset].set(record[name]) for name, buffer in carry[1].items()}

    buffers = {name: jnp.zeros((capacity, *entry.shape), entry.dtype) for name, entry in record.items()}
    count = jnp.minimum(count, capacity)
    return *jax.lax.fori_loop(jnp.zeros_like(count), count, body, (state, buffers)), count


@partial(jax.jit, static_argnums=(0, 1, 2))
def _batched_steps(step: Step, floats: int, common: tuple[bool, ...], shared: Any, *arguments: Any) -> Any:
    """`_steps` over a leading axis of chains, which the `common` leaves of `shared` lack."""
    leaves, structure = jax.tree.flatten(shared)
    axes, results = ([None if each else 0 for each in common], 0, 0, 0, None, None), (0, 0, None)
    ins, outs = jax.tree.map(
        lambda axis: PartitionSpec() if axis is None else PartitionSpec("chains"),
        (axes, results),
        is_leaf=lambda axis: axis is None,
    )

    def of_one_chain(leaves: list, *rest: Any) -> Any:
        return _steps(step, floats, jax.tree.unflatten(structure, leaves), *rest)

    program, mesh = jax.vmap(of_one_chain, axes, results), Mesh(devices(), "chains")
    sharded = jax.shard_map(program, mesh=mesh, in_specs=ins, out_specs=outs, check_vma=False)
    return sharded(leaves, *arguments)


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
    products = jax.default_matmul_precision("highest") if float32 else contextlib.nullcontext()
    with jax.enable_x64(not float32), products:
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


def _merged(shared: Sequence[Any], owners: np.ndarray) -> tuple[Any, tuple[bool, ...]]:
    """What the problems read, stacked by the problem that owns each chain, and which leaves are left common.

    Those are all of a lone problem's, and of several the integers on which they agree. Such integers count
    loops and choose branches, and a batch takes every branch of a choice that has an axis of chains.
    """
    leaves, structure = jax.tree.flatten(shared[0])
    if len(shared) == 1:
        return shared[0], (True,) * len(leaves)
    stacks = jax.tree.leaves(_stacked(shared))
    common = tuple(v.ndim == 1 and v.dtype.kind in "iub" and bool((v == v[0]).all()) for v in stacks)
    merged = [values[0] if same else values[owners] for values, same in zip(stacks, common, strict=True)]
    return jax.tree.unflatten(structure, merged), common


def _as_one_batch(
    step: Step, shared: Sequence[Any], lanes: list[tuple], start: int, count: int, float32: bool
) -> tuple[Any, Records]:
    """Copies of the last chain give every device the same number."""
    places = np.minimum(np.arange(len(lanes) + -len(lanes) % len(devices())), len(lanes) - 1)
    merged, common = _merged(shared, places // (len(lanes) // len(shared)))
    program = partial(_batched_steps, step, min(BUFFER_FLOATS, BATCH_BUFFER_FLOATS // len(places)), common)
    batch = merged, *_stacked([lanes[place][1:] for place in places])
    try:
        return _through(program, start, count, float32, batch)
    except (jax.errors.JaxRuntimeError, ValueError) as error:  # JAX raises either.
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise InputError(
            f"the device ran out of memory with {len(lanes):,} chains or starts side by side; use fewer of "
            "them, fewer rows or a smaller model, and check that no other process holds the device"
        ) from error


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
        results = _as_one_batch(step, [problem.shared for problem in problems], lanes, start, count, float32)
    else:
        program = partial(_steps, step, BUFFER_FLOATS)
        results = _stacked(on_all_cores(partial(_through, program, start, count, float32), lanes))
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
