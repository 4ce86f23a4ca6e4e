"""The fan-in of a module's arrays: how many of an array's entries are summed into one output.

A shape does not tell. One of (4, 16, 16) may be a filter bank, four stacked layers or the heads of an
attention. So each array is followed through the traced program, to the product that uses it.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Var

Origin = frozenset[int] | None
"""The arrays that a value is computed from, or None if it depends on the rows."""


def fan_ins(program: Jaxpr, arrays: int) -> list[int]:
    """For a program whose arguments are so many arrays, then any constants, and last the rows.

    An array that is only looked up, added or multiplied entry by entry has a fan-in of 1. One that is used
    twice has that of its first product with the rows.
    """
    constants = len(program.invars) - arrays - 1
    origins: list[Origin] = [*(frozenset({i}) for i in range(arrays)), *[frozenset[int]()] * constants, None]
    uses: list[tuple[bool, frozenset[int], int]] = []
    _follow(program, origins, uses)
    uses.sort(key=lambda use: not use[0])
    return [next((terms for _, used, terms in uses if i in used), 1) or 1 for i in range(arrays)]


def _follow(program: Jaxpr, arguments: Sequence[Origin], uses: list) -> list[Origin]:
    """The origins of the results. Each product adds to `uses`: (whether with the rows, arrays, terms)."""
    origins: dict[Var, Origin] = dict(zip(program.invars, arguments, strict=True))
    factors: dict[Var, frozenset[int]] = {}

    def origin(value: Any) -> Origin:
        return origins.get(value, frozenset()) if isinstance(value, Var) else frozenset()

    for step in program.eqns:
        given, name = [origin(value) for value in step.invars], step.primitive.name
        arrays = frozenset[int]().union(*filter(None, given))
        results = [None if None in given else arrays] * len(step.outvars)
        if name in ("dot_general", "conv_general_dilated"):
            left, right = given
            uses.append((None in given, right or left or frozenset(), _terms(step)))
            # Of two factors of a matrix, the left one has yet to meet the rows.
            results = [left if left and right else None]
        elif name == "mul" and None in given:
            factors[step.outvars[0]] = arrays
        elif name == "reduce_sum" and given[0] is None and step.invars[0] in factors:
            uses.append((True, factors[step.invars[0]], _terms(step)))
        for inner in _inner_programs(step):
            # The first arguments of a branch or a loop are its condition's.
            found = _follow(inner, given[len(given) - len(inner.invars) :], uses)
            results = found if name not in ("scan", "while", "cond") else results
        origins.update(zip(step.outvars, results, strict=True))
    return [origin(value) for value in program.outvars]


def _terms(step: Any) -> int:
    """How many terms are summed into each output."""
    shape, axes = step.invars[-1].aval.shape, step.params.get("dimension_numbers")
    if step.primitive.name == "reduce_sum":
        summed = step.params["axes"]
    else:
        summed = axes[0][1] if step.primitive.name == "dot_general" else axes.rhs_spec[1:]
    return math.prod(shape[axis] for axis in summed)


def _inner_programs(step: JaxprEqn) -> Iterator[Jaxpr]:
    """Those that a call, a loop or a branch runs on the step's arguments."""
    named = (step.params.get(name) for name in ("jaxpr", "call_jaxpr", "body_jaxpr"))
    for inner in filter(None, (*named, *step.params.get("branches", ()))):
        program = inner.jaxpr if isinstance(inner, ClosedJaxpr) else inner
        if len(program.invars) <= len(step.invars) and len(program.outvars) == len(step.outvars):
            yield program
