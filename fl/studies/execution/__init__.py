"""Finding cells in a store, and running them here or on Dask workers."""
