import itertools
import os
import shutil
from pathlib import Path

import jax
import pytest

import fl.backend
from fl.runs.store import Store

os.environ.pop("MLFLOW_TRACKING_URI", None)
jax.config.update("jax_numpy_rank_promotion", "raise")
fl.backend.cache_compilation()
MAPPINGS, STARTED = Path("/proc/self/maps"), itertools.count()


def crowded():
    """Linux allows a process 65,530 mappings, and compiled programs hold them. Counting is slow, so rare."""
    return next(STARTED) % 8 == 0 and MAPPINGS.exists() and MAPPINGS.read_bytes().count(b"\n") > 35_000


def pytest_xdist_setupnodes():
    """ArviZ's first import of a day writes a file, and fails if another worker is doing the same."""
    import arviz  # noqa: F401


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Compiling is nearly all that a small problem costs, so XLA optimises only the tests marked for it."""
    optimised = any(item.get_closest_marker(name) for name in ("optimised", "slow"))
    if crowded() or (optimised and jax.config.values["jax_disable_most_optimizations"]):
        jax.clear_caches()
    jax.config.update("jax_disable_most_optimizations", not optimised)
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = str(not optimised)


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("empty")
    Store(folder).experiment()
    return folder


@pytest.fixture
def store(empty_store, tmp_path):
    """A copy, since creating the tables takes seconds."""
    return shutil.copytree(empty_store, tmp_path / "store")
