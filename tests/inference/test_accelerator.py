"""What differs on a GPU, as far as a CPU can show it: by stand-in devices, and by lowering for CUDA."""

import os
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from benchmarks.batched import cases, cuda_faults, largest_gap, lowering_for_cuda
from fl import accelerator, backend, batching, memory
from fl.errors import InputError
from fl.fitting import problem_of
from fl.inference import chains, posterior
from fl.inference.binding import HOMES
from fl.models import BNN

GIB = 2**30
KEY = jax.random.key(0)


@pytest.fixture
def cards(monkeypatch):
    """Stand in for JAX's devices with GPUs that have these limits."""

    def install(*limits):
        found = [
            SimpleNamespace(platform="gpu", local_hardware_id=number, memory_stats=lambda stats=stats: stats)
            for number, stats in enumerate(limit and {"bytes_limit": limit} for limit in limits)
        ]
        monkeypatch.setattr(accelerator, "devices", lambda: found)

    return install


@pytest.fixture
def batch(monkeypatch):
    for module in (chains, batching):
        monkeypatch.setattr(module, "batched", lambda: True)


def test_a_program_counts_against_the_smallest_card_and_records_against_the_host(cards, monkeypatch):
    cards(4 * GIB, 2 * GIB)
    monkeypatch.setattr(memory, "memory_limit", lambda: 64 * GIB)
    memory.require_memory(1.5 * GIB / 8, "this", "use less", on_device=True)
    memory.require_memory(3 * GIB / 8, "this", "use less")
    with pytest.raises(InputError, match=r"3 GiB .* gives this process 2 GiB.* or set JAX_PLATFORMS=cpu"):
        memory.require_memory(3 * GIB / 8, "this", "use less", on_device=True)
    with pytest.raises(InputError, match=r"use less$"):
        memory.require_memory(100 * GIB / 8, "this", "use less", on_device=True)


def test_chains_are_counted_by_the_memory_that_holds_them(cards, monkeypatch):
    monkeypatch.setattr(accelerator, "devices", lambda: jax.local_devices(backend="cpu")[:1])
    assert accelerator.held_together(9, cores=2) == 2
    cards(GIB, GIB)
    assert accelerator.held_together(9, cores=2) == 5
    cards(None, None)
    assert accelerator.device_memory() is None and accelerator.held_together(9, cores=2) == 9


@pytest.mark.parametrize("own", [False, True])
def test_a_gpu_starts_without_preallocation_and_with_full_products_unless_told(own, cards, monkeypatch):
    cards(GIB)
    monkeypatch.setattr(os, "environ", {accelerator.PREALLOCATE: "true"} if own else {})
    before = dict(os.environ)
    jax.config.update("jax_default_matmul_precision", "high" if own else None)
    try:
        with accelerator.starting():
            assert os.environ[accelerator.PREALLOCATE] == ("true" if own else "false")
        assert jax.config.jax_default_matmul_precision == ("high" if own else "highest")
    finally:
        jax.config.update("jax_default_matmul_precision", None)
    assert os.environ == before


@pytest.mark.parametrize("own", [{}, {"XLA_FLAGS": "--own"}])
def test_a_gpu_is_asked_for_the_same_bits_every_time_unless_the_user_has_flags(own, monkeypatch):
    seen = []
    monkeypatch.setattr(os, "environ", dict(own))
    monkeypatch.setattr(jax, "devices", lambda: seen.extend(os.environ["XLA_FLAGS"].split()))
    backend._start_xla()
    assert ("--xla_gpu_deterministic_ops=true" in seen) == (not own) and os.environ == own


def test_workers_take_the_visible_cards_in_turn_and_share_their_memory(cards, monkeypatch):
    cards(GIB, GIB)
    monkeypatch.setattr(os, "environ", {accelerator.VISIBLE: "5, GPU-8f"})
    names, found = accelerator.cards(), []
    monkeypatch.setattr(accelerator, "backends_are_initialized", lambda: False)
    monkeypatch.setattr(accelerator, "on_cpu", lambda: True)
    new, old = accelerator.FRACTIONS
    for worker, given in (0, {}), (1, {}), (2, {old: "0.9"}):
        monkeypatch.setattr(os, "environ", given)
        accelerator.take_card(worker, 3, names)
        found.append(given)
    assert found == [
        {accelerator.VISIBLE: "5", new: "0.375"},
        {accelerator.VISIBLE: "GPU-8f"},
        {accelerator.VISIBLE: "5", old: "0.45"},
    ]


def test_a_worker_whose_jax_had_started_counts_on_its_share_alone(cards, monkeypatch):
    cards(6 * GIB)
    monkeypatch.setattr(accelerator, "_sharers", 1)
    monkeypatch.setattr(accelerator, "starting", accelerator.contextlib.nullcontext)
    accelerator.take_card(1, 3, ["0"])
    assert accelerator.device_memory() == 2 * GIB


@pytest.mark.parametrize(("values", "calls"), [([1.0, 9.0, 2.0], 1), ([1.0, 3.0, 2.0], 0)])
def test_a_batch_takes_a_branch_only_if_some_chain_needs_it(values, calls, batch):
    taken = []

    def capped(value):
        def root():
            jax.debug.callback(lambda: taken.append(1))
            return jnp.sqrt(value - 5)

        return batching.only_if(value > 5, root, value)

    found = jax.jit(jax.vmap(jax.vmap(capped)))(jnp.array([values, [0.0] * 3]))
    jax.effects_barrier()
    assert found[0].tolist() == [2.0 if value > 5 else value for value in values] and len(taken) == calls


def _every_few(shared, position, key, number):
    period, scale = shared
    position = jax.lax.cond(number % period == 0, lambda: jnp.sin(position), lambda: position)
    position += scale * jax.random.normal(key)
    return position, {"position": position}


@pytest.mark.parametrize(("periods", "branches"), [((2, 2), True), ((2, 3), False)])
def test_problems_that_agree_on_a_schedule_keep_its_branch(periods, branches, batch):
    problems = [
        chains.Chains((np.int64(period), np.float64(scale)), np.ones(3), jax.random.key(seed))
        for seed, (period, scale) in enumerate(zip(periods, (0.1, 2.0), strict=True))
    ]
    with lowering_for_cuda() as programs:
        together = chains.advance_together(_every_few, problems, 0, 5)
    alone = [chains.advance_chains(_every_few, *problem, 0, 5) for problem in problems]
    assert largest_gap(jax.tree.leaves(together), jax.tree.leaves(alone)) < 1e-12
    assert ("stablehlo.case" in programs[0]) == branches


def test_many_chains_share_one_buffer_and_give_the_same_bits(batch, monkeypatch):
    arguments = _every_few, (np.int64(2), np.float64(1)), np.ones(50), KEY, 0, 10
    roomy = chains.advance_chains(*arguments)
    monkeypatch.setattr(chains, "BATCH_BUFFER_FLOATS", 300)
    with lowering_for_cuda() as programs:
        jax.tree.map(np.testing.assert_array_equal, chains.advance_chains(*arguments), roomy)
    assert "tensor<50x3xf64>" in programs[0]


def test_large_grams_are_summed_one_by_one_and_not_held_for_a_whole_batch(monkeypatch):
    x, rng = np.linspace(-1, 1, 40), np.random.default_rng(0)
    model, rows, y, _ = problem_of(BNN(width=2), x[:3], x[:3])
    theta = {name: rng.normal(size=(6, *value.shape)) for name, value in model.theta().items()}
    draws = posterior.Posterior(model, rows, y, theta, posterior.equal_weights(6))
    wanted, batches, mapped = draws.gram(x), [], jax.lax.map
    monkeypatch.setattr(posterior, "batched", lambda: True)
    monkeypatch.setattr(posterior, "BATCH_FLOATS", 40_000)
    monkeypatch.setattr(jax.lax, "map", lambda *given, **size: batches.append(size) or mapped(*given, **size))
    np.testing.assert_allclose(draws.gram(x), wanted)
    assert not batches
    np.testing.assert_allclose(draws.gram(x[:5]), wanted[:5, :5])
    assert batches


def test_a_device_that_runs_out_of_memory_is_explained(batch, monkeypatch):
    def exhausted(*_):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 8 bytes")

    monkeypatch.setattr(chains, "_batched_steps", exhausted)
    with pytest.raises(InputError, match="ran out of memory with 3 chains"):
        chains.advance_chains(_every_few, (2, 1.0), np.ones(3), KEY, 0, 1)


def _in_float32(matrix, vector, key, number):
    return (matrix.astype("float32") @ vector.astype("float32")).astype(vector.dtype), {}


@pytest.mark.parametrize(
    ("float32", "precision", "faults"),
    [(True, None, []), (False, "highest", []), (False, None, ["rounds a float32 product"])],
)
def test_float32_products_keep_their_digits_in_fls_chains_and_in_a_users(float32, precision, faults, batch):
    with jax.default_matmul_precision(precision), lowering_for_cuda() as programs:
        chains.advance_chains(_in_float32, np.eye(2), np.ones((3, 2)), KEY, 0, 1, float32=float32)
    assert cuda_faults(programs[0]) == faults


def test_a_call_to_the_host_is_found():
    def on_host(value):
        return jax.pure_callback(np.sin, value, value), jnp.linalg.cholesky(value)

    program = jax.jit(on_host).trace(np.eye(2)).lower(lowering_platforms=("cpu",)).as_text()
    assert [fault.split("_")[0] for fault in cuda_faults(program)] == ["calls lapack", "calls xla"]


def test_the_benchmark_has_every_method_that_runs_chains():
    assert HOMES.keys() - cases().keys() == {"exact", "kernel-search"}
