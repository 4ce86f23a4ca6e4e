import jax

import fl.backend

jax.config.update("jax_numpy_rank_promotion", "raise")
fl.backend.cache_compilation()
