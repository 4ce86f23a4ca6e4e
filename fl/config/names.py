"""The names that flags give to fl's models, methods and hyperparameters."""

from typing import Literal

ModelKind = Literal["bnn", "rff", "gp", "average", "mixture", "mkl", "deep-kernel", "cnn", "module"]

MethodName = Literal[
    "auto",
    "exact",
    "hmc",
    "nuts",
    "sgld",
    "sghmc",
    "mclmc",
    "smc",
    "map",
    "ensemble",
    "adam",
    "sgd",
    "vi",
    "laplace",
    "empirical-bayes",
    "kernel-search",
    "kernel-flow",
]

Hyperparameter = Literal["lengthscale", "variance", "noise", "smoothness", "period", "alpha", "growth", "tau"]
