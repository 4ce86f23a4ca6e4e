"""The names of the models and methods. Each is the name of its file, with `_` for `-`."""

from typing import Literal

ModelKind = Literal["bnn", "rff", "gp", "average", "mixture", "mkl", "deep-kernel", "cnn", "module"]

MethodName = Literal[
    "auto",
    "exact",
    "hmc",
    "nuts",
    "sgld",
    "sghmc",
    "smc",
    "map",
    "ensemble",
    "vi",
    "laplace",
    "empirical-bayes",
    "kernel-flow",
]

Activation = Literal["cos", "relu", "tanh", "erf"]

Hyperparameter = Literal["lengthscale", "variance", "noise", "smoothness", "period", "alpha", "growth", "tau"]
