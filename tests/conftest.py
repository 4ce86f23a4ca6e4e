import os

import jax

import fl.backend

os.environ.pop("MLFLOW_TRACKING_URI", None)
jax.config.update("jax_numpy_rank_promotion", "raise")
fl.backend.cache_compilation()
