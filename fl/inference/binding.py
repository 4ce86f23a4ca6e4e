"""fl's methods by name, and the checks that a method passes before it is run on a problem."""

import importlib

from jaxtyping import PRNGKeyArray

from fl.errors import InputError, nearest
from fl.inference.guards import check_conditioning, check_memory
from fl.inference.method import Method, Problem
from fl.models import Model, Offer
from fl.models.own_code import require_gradient

HOMES = {
    "exact": ("Exact", "fl.inference.exact"),
    "hmc": ("HMC", "fl.inference.collapsed.hmc"),
    "nuts": ("NUTS", "fl.inference.mcmc.nuts"),
    "sgld": ("SGLD", "fl.inference.sgmcmc.sgld"),
    "sghmc": ("SGHMC", "fl.inference.sgmcmc.sghmc"),
    "mclmc": ("MCLMC", "fl.inference.mcmc.mclmc"),
    "smc": ("SMC", "fl.inference.collapsed.smc"),
    "map": ("MAP", "fl.inference.optimise.map"),
    "ensemble": ("Ensemble", "fl.inference.optimise.ensemble"),
    "adam": ("Adam", "fl.inference.training.methods"),
    "sgd": ("SGD", "fl.inference.training.methods"),
    "vi": ("VI", "fl.inference.optimise.vi"),
    "laplace": ("Laplace", "fl.inference.optimise.laplace"),
    "empirical-bayes": ("EmpiricalBayes", "fl.inference.optimise.empirical_bayes"),
    "kernel-search": ("KernelSearch", "fl.inference.search.kernel_search"),
    "kernel-flow": ("KernelFlow", "fl.inference.optimise.kernel_flow"),
}
"""Each method's class, and the module that holds it."""


def method_class(name: str) -> type[Method]:
    """The class of the method with this name.

    Examples
    --------
    >>> fl.inference.method_class("empirical-bayes").__name__
    'EmpiricalBayes'
    """
    if name not in HOMES:
        raise InputError(f"fl has no method {name}{nearest(name, HOMES)}")
    cls, module = HOMES[name]
    return getattr(importlib.import_module(module), cls)


def exact_method(model: Model) -> str:
    """The name of the method that gives this model's exact posterior."""
    return "exact" if Offer.ENUMERABLE in model.offers() else "hmc"


def require_suitable(cls: type[Method], model: Model) -> None:
    if reason := cls.refusal(model):
        others = [f"`{HOMES[name][0]}`" for name in HOMES if method_class(name).refusal(model) is None]
        remedy = f"use {', '.join(others)}" if others else "no method can; see `model.learn`"
        raise InputError(f"`method={cls.__name__}()` cannot fit this model: {reason}; {remedy}")


def bound(method: object, problem: Problem, key: PRNGKeyArray) -> Method:
    """The method, or else the exact one, bound to the problem; an `InputError` if it cannot fit the model."""
    if method is None:
        method = method_class(exact_method(problem.model))()
    if not isinstance(method, Method):
        raise InputError(f"{method!r} is not a method; give one such as fl.inference.HMC()")
    require_suitable(type(method), problem.model)
    return method.bind(problem, key)


def ready(method: Method) -> Method:
    """A bound method, once it is known to fit in memory and in float64."""
    check_memory(method)
    check_conditioning(method)
    if method.uses_gradients:
        require_gradient(method.problem.model, method.problem.x)
    return method
