"""From a sweep's file to its cells. Nothing here imports JAX."""
