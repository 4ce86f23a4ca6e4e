"""From a parsed expression to its kernel, and back."""

import operator
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from fl.errors import InputError
from fl.expression import LONGEST, PARAMETERS, Expression, Factor, Slot, parse
from fl.kernels.base import Kernel, Product, Scaled, Sum
from fl.kernels.function import as_kernel
from fl.kernels.nonstationary import Envelope, Linear, Nonstationary
from fl.kernels.spectral import Spectral
from fl.kernels.stationary import RBF, Matern, Matern12, Matern32, Matern52, Periodic, RationalQuadratic

Maker = Callable[..., Kernel]
KernelLike = str | Callable
"""A name or an expression, a `Kernel`, or a function of two points."""

NAMED: dict[str, Maker] = {
    "rbf": RBF,
    "matern12": Matern12,
    "matern32": Matern32,
    "matern52": Matern52,
    "matern": Matern,
    "rq": RationalQuadratic,
    "periodic": Periodic,
    "spectral": Spectral,
    "linear": Linear,
    "envelope": Envelope,
    "nonstationary": Nonstationary,
}


def from_expression(
    expression: Expression, value: Callable[[Slot], Any], networks: Mapping[str, Maker]
) -> Kernel:
    """`value` fills each slot. `networks` makes the kernels whose layers are set outside the expression.

    Examples
    --------
    >>> from fl.expression import parse
    >>> kernel = fl.kernels.from_expression(parse("3 * linear(1)"), lambda slot: slot.value, {})
    >>> kernel(np.ones((1, 2)), np.ones((1, 2))).item()
    6.0
    """

    def make(factor: Factor | Expression) -> Kernel:
        if not isinstance(factor, Factor):
            return from_expression(factor, value, networks)
        return {**NAMED, **networks}[factor.kernel](**{slot.parameter: value(slot) for slot in factor.slots})

    terms = (
        Scaled(value(term.variance), reduce(operator.mul, map(make, term.factors))) for term in expression
    )
    return reduce(operator.add, terms)


def _written(kernel: Kernel) -> str | None:
    """The expression of a kernel that is made of named ones alone."""
    if isinstance(kernel, Sum | Product):
        left, right = _written(kernel.left), _written(kernel.right)
        return left and right and (f"({left} + {right})" if isinstance(kernel, Sum) else f"{left} * {right}")
    if isinstance(kernel, Scaled):
        return (unit := _written(kernel.kernel)) and f"{float(np.asarray(kernel.variance))!r} * {unit}"
    name = next((name for name, cls in NAMED.items() if type(kernel) is cls), None)
    if name is None:
        return None
    values = {each: getattr(kernel, each) for each in (each.rstrip("?") for each in PARAMETERS[name])}
    return f"{name}({', '.join(f'{n}={np.asarray(v).tolist()}' for n, v in values.items() if v is not None)})"


def text_or_kernel(kernel: KernelLike, argument: str) -> str | Kernel:
    """A valid expression where the kernel has one, so that a run can store it, and else a `Kernel`."""
    if not isinstance(kernel, str):
        own = as_kernel(kernel)
        if (text := _written(own)) is None or len(text) > LONGEST + 2 * isinstance(own, Sum):
            return own
        kernel = text[1:-1] if isinstance(own, Sum) else text
    try:
        if kernel != "torus":
            parse(kernel)
    except ValueError as error:
        raise InputError(f"`{argument}`: {error}") from None
    return kernel
