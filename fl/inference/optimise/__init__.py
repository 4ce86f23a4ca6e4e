"""Methods that optimise: point estimates, ensembles, and Laplace's and variational approximations."""
