"""Which options a teacher's kernel reads. Nothing here imports JAX."""

from typing import Annotated, Any, Literal

from pydantic import Field

from fl.errors import InputError
from fl.expression import HALF_INTEGERS, check_setting, factors, parse, slots
from fl.options import ROUGHEST

InputLawName = Literal["uniform", "normal"]
Tail = Annotated[float, Field(ge=0.5)]
"""Degrees of freedom. With fewer, the largest draws would overflow when squared."""
INDEX_TEACHERS = ("single-index", "multi-index")


def options_read(kernel: str, teacher: Any) -> set[str]:
    """The options that make a difference to this expression, which is refused if it cannot be a teacher."""
    try:
        expression = parse(kernel)
        check_setting(expression, teacher.dim, teacher.activation)
    except ValueError as error:
        raise InputError(f"`data.kernel`: {error}") from None
    smoothnesses: list[Any] = [
        slot.filled(teacher) for slot in slots(expression) if slot.name == "smoothness"
    ]
    if min(smoothnesses, default=ROUGHEST) < ROUGHEST:
        raise InputError(f"a teacher's smoothness must be at least {ROUGHEST}")
    read = {slot.name for slot in slots(expression) if slot.value is None}
    kernels = {factor.kernel for factor in factors(expression)}
    if kernels == {"linear"}:
        # A study of several teachers at one lengthscale may include the one that plainly has none.
        read.add("lengthscale")
    if any(HALF_INTEGERS.get(name) == teacher.smoothness for name in kernels):
        read.add("smoothness")
    if kernels & {"bnn", "network"}:
        read |= {"depth", "activation", "weight_scale"}
        read |= {"bias_scale"} if teacher.activation != "cos" else set()
    return read | {"width"} if "bnn" in kernels else read
