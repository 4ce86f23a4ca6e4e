"""JAX as fl needs it. Importing this module turns on float64 and starts XLA."""

import os
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
import platformdirs
import scipy.linalg  # noqa: F401  (JAX factors with SciPy's BLAS, which must be loaded to be limited)
from jax._src import compilation_cache
from threadpoolctl import ThreadpoolController

from fl.accelerator import batched, on_cpu, starting  # noqa: F401  (programs import `batched` from here)

jax.config.update("jax_enable_x64", True)
# Chains run in threads, which overlap only if each executes its own program.
jax.config.update("jax_cpu_enable_async_dispatch", False)

Item = TypeVar("Item")
Output = TypeVar("Output")


def _start_xla() -> None:
    """XLA reads its flags once, as it starts. A user's own win, and no child process inherits ours."""
    if "XLA_FLAGS" in os.environ:
        return
    # Splitting a small product or loop over threads slows it. The cores go to chains and draws instead.
    flags = "--xla_cpu_multi_thread_eigen=false --xla_disable_hlo_passes=cpu-parallel-task-assigner"
    # A GPU would pick its kernels by timing them and add in any order, so that no run could be repeated.
    flags += " --xla_gpu_deterministic_ops=true"
    if jax.__version_info__ < (0, 11):
        # The older emitters compile twice as fast, to code that is no slower.
        flags += " --xla_cpu_use_fusion_emitters=false"
    os.environ["XLA_FLAGS"] = flags
    try:
        jax.devices()
    finally:
        del os.environ["XLA_FLAGS"]


with starting():
    _start_xla()


@cache
def _discard_damaged_programs() -> None:
    """JAX never replaces a cached program that a kill has cut short, and warns each time that it reads it."""
    read = compilation_cache.get_executable_and_time

    def read_or_discard(key: str, *args: Any, **options: Any) -> Any:
        try:
            return read(key, *args, **options)
        except Exception as error:  # The decompressor and XLA each have their own.
            try:
                Path(jax.config.values["jax_compilation_cache_dir"], f"{key}-cache").unlink(missing_ok=True)
            except OSError:
                raise error from None
            return None, None

    compilation_cache.get_executable_and_time = read_or_discard  # type: ignore[assignment]


def cache_compilation() -> None:
    """Keep compiled programs between runs, in the user's cache folder unless JAX has been given another."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(platformdirs.user_cache_path("fl") / "jax"))
    # Even the smallest program is read several times faster than it is compiled.
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)
    _discard_damaged_programs()


def cores() -> int:
    """The cores that this process may use, within any limit of its container or its SLURM job."""
    from dask.system import cpu_count

    # Not every SLURM confines a job to the cores that it has been given.
    return min(cpu_count(), int(os.environ.get("SLURM_CPUS_ON_NODE") or sys.maxsize))


def key_from(stream: np.random.SeedSequence) -> jax.Array:
    return jax.random.wrap_key_data(jax.device_put(stream.generate_state(2)), impl="threefry2x32")


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController()


def one_blas_thread() -> AbstractContextManager:
    """As `threadpool_limits(1)`, which would search the process for its libraries each time."""
    return _blas().limit(limits=1)


def on_all_cores(function: Callable[[Item], Output], items: Iterable[Item]) -> list[Output]:
    """Map over items with a thread per core.

    BLAS gets one thread, so that its workers do not spin and results do not depend on the core count.
    """
    # An accelerator runs one program at a time, and each thread that waited for it would hold its memory.
    with one_blas_thread(), ThreadPoolExecutor(cores() if on_cpu() else min(cores(), 2)) as pool:
        return list(pool.map(function, items))
