import os
import shutil

import jax
import pytest

import fl.backend
from fl.runs.store import Store

os.environ.pop("MLFLOW_TRACKING_URI", None)
jax.config.update("jax_numpy_rank_promotion", "raise")
fl.backend.cache_compilation()


@pytest.fixture(scope="module")
def unoptimised():
    """For problems so small that compiling is all their cost."""
    jax.config.update("jax_disable_most_optimizations", True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
        yield
    jax.config.update("jax_disable_most_optimizations", False)
    jax.clear_caches()


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("empty")
    Store(folder).experiment()
    return folder


@pytest.fixture
def store(empty_store, tmp_path):
    """A copy, since creating the tables takes seconds."""
    return shutil.copytree(empty_store, tmp_path / "store")
