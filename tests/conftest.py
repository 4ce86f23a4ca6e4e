import os

import jax
import pytest

import fl.backend

os.environ.pop("MLFLOW_TRACKING_URI", None)
jax.config.update("jax_numpy_rank_promotion", "raise")
fl.backend.cache_compilation()


@pytest.fixture(scope="module")
def unoptimised():
    """For problems so small that compiling is all their cost."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
    jax.clear_caches()
