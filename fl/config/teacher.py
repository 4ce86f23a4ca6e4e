"""Data drawn from a known kernel."""

from dataclasses import fields
from typing import Any

import pydantic

from fl.config.expression import HALF_INTEGERS, check_setting, factors, parse, slots
from fl.config.fields import Count, Natural, NonNegative, Positive, section
from fl.config.names import Activation

SIZES = {"teacher", "noise", "n_train", "n_test", "dim", "tasks"}
LARGEST = 1e100
ROUGHEST = 0.1
"""Below this ν, a teacher's highest frequencies overflow."""


@section
class TeacherOptions:
    teacher: str = "rbf"
    """The true kernel: rbf, matern12, matern32, matern52, matern, rq, periodic, linear, nonstationary, bnn (a
    network drawn from its prior), network (its infinite-width limit), torus, or an expression such as
    'rbf(2) * periodic(period=0.5) + 0.1 * matern12'."""
    lengthscale: Positive = 0.5
    """The teacher's lengthscale."""
    smoothness: Positive = 1.5
    """ν of the `matern` and `nonstationary` teachers, or s on the torus."""
    variance: Positive = 1.0
    """The teacher's prior variance of f."""
    noise: NonNegative = 0.1
    """Noise sd."""
    n_train: Natural = 100
    """Training rows; 0 gives the prior."""
    n_test: Count = 256
    """Test rows."""
    dim: Count = 1
    """Inputs."""
    tasks: Count = 1
    """Functions drawn from the one kernel."""
    input_range: tuple[float, float] = (-2.0, 2.0)
    """Each input is uniform between these."""
    gap: NonNegative = 0.0
    """The width of a stretch, in the middle of the first input's range, that has test rows only."""
    shift: float = 0.0
    """Added to the first input of the test rows."""
    width: Count = 16
    """Units in each layer of the `bnn` teacher."""
    depth: Count = 1
    """Hidden layers of the `bnn` and `network` teachers."""
    activation: Activation = "cos"
    """Their hidden units."""
    weight_scale: Positive | None = None
    """The sd of their weights: √2 for relu, else 1."""
    bias_scale: NonNegative = 1.0
    """The sd of their biases. Cosine units have a uniform phase instead."""
    tau: NonNegative = 0.0
    """τ of the `torus` teacher."""

    @pydantic.model_validator(mode="after")
    def _teacher_options_take_effect(self: Any) -> Any:
        given = (entry.name for entry in fields(TeacherOptions) if getattr(self, entry.name) != entry.default)
        read = set() if self.file is not None else self._options_read()
        for name in (name for name in given if name not in read):
            flag = f"--data.{name.replace('_', '-')}"
            if self.file is not None:
                raise ValueError(
                    f"{flag} describes a teacher, so it does nothing with --data.file; leave it out"
                )
            raise ValueError(f"{flag} does nothing with this --data.teacher, {self.teacher}; leave it out")
        low, high = self.input_range
        if low >= high:
            raise ValueError(f"--data.input-range {low:g} {high:g} does not run from low to high")
        if max(-low, high, abs(self.shift), self.noise, self.variance) > LARGEST:
            raise ValueError(f"a teacher's range, shift, noise and variance would overflow above {LARGEST}")
        if self.gap >= high - low:
            raise ValueError(f"--data.gap {self.gap:g} covers the whole of --data.input-range; lower it")
        return self

    def _options_read(self) -> set[str]:
        """The options that make a difference to this teacher, which is refused here if it is not one."""
        if self.teacher == "torus":
            return SIZES | {"smoothness", "tau", "variance"}
        try:
            expression = parse(self.teacher)
            check_setting(expression, self.dim, self.activation)
        except ValueError as error:
            raise ValueError(f"--data.teacher: {error}") from None
        smoothnesses: list[Any] = [
            slot.filled(self) for slot in slots(expression) if slot.name == "smoothness"
        ]
        if min(smoothnesses, default=ROUGHEST) < ROUGHEST:
            raise ValueError(f"a teacher's smoothness must be at least {ROUGHEST}")
        read = SIZES | {"input_range", "gap", "shift"}
        read |= {slot.name for slot in slots(expression) if slot.value is None}
        kernels = {factor.kernel for factor in factors(expression)}
        if kernels == {"linear"}:
            # A study of several teachers at one lengthscale may include the one that plainly has none.
            read.add("lengthscale")
        if any(HALF_INTEGERS.get(kernel) == self.smoothness for kernel in kernels):
            read.add("smoothness")
        if kernels & {"bnn", "network"}:
            read |= {"depth", "activation", "weight_scale"}
            read |= {"bias_scale"} if self.activation != "cos" else set()
        return read | {"width"} if "bnn" in kernels else read
