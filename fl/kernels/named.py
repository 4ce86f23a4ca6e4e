"""From a parsed expression to its kernel."""

import operator
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

from fl.config.expression import Expression, Factor, Slot
from fl.kernels.base import Kernel, Scaled
from fl.kernels.nonstationary import Envelope, Linear, Nonstationary
from fl.kernels.stationary import RBF, Matern, Matern12, Matern32, Matern52, Periodic, RationalQuadratic

Maker = Callable[..., Kernel]

NAMED: dict[str, Maker] = {
    "rbf": RBF,
    "matern12": Matern12,
    "matern32": Matern32,
    "matern52": Matern52,
    "matern": Matern,
    "rq": RationalQuadratic,
    "periodic": Periodic,
    "linear": Linear,
    "envelope": Envelope,
    "nonstationary": Nonstationary,
}


def from_expression(
    expression: Expression, value: Callable[[Slot], Any], networks: Mapping[str, Maker]
) -> Kernel:
    """`value` fills each slot. `networks` makes the kernels whose layers are set outside the expression."""

    def make(factor: Factor | Expression) -> Kernel:
        if not isinstance(factor, Factor):
            return from_expression(factor, value, networks)
        return {**NAMED, **networks}[factor.kernel](**{slot.parameter: value(slot) for slot in factor.slots})

    terms = (
        Scaled(value(term.variance), reduce(operator.mul, map(make, term.factors))) for term in expression
    )
    return reduce(operator.add, terms)
