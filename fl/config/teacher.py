"""Data drawn from a known kernel."""

from dataclasses import fields
from typing import Any

import pydantic

from fl.config.references import Reference, is_reference
from fl.config.wording import in_flags
from fl.data.links import named_link
from fl.data.teacher_options import INDEX_TEACHERS, InputLawName, Tail, options_read
from fl.errors import InputError
from fl.options import LARGEST, Activation, Count, Natural, NonNegative, Positive, Share, section

SIZES = {"teacher", "noise", "n_train", "n_test", "dim", "tasks"}
LAWS = {"input_law", "tail", "outliers", "outlier_noise"}
"""Of the inputs and the noise. Each is unset unless given, and then the teacher's own default holds."""


@section
class TeacherOptions:
    teacher: str = "rbf"
    """The true kernel: rbf, matern12, matern32, matern52, matern, rq, periodic, linear, nonstationary, bnn (a
    network drawn from its prior), network (its infinite-width limit), torus, or an expression such as
    'rbf(2) * periodic(period=0.5) + 0.1 * matern12'. Or single-index or multi-index: a link of a few hidden
    directions. Your own function, or kernel, is file.py:name."""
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
    input_law: InputLawName | None = None
    """Uniform or standard normal inputs. Unless given, they are normal only for the index teachers."""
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
    link: str | None = None
    """Of the index teachers: relu unless given; linear, tanh, sin, cos, abs, sign, hermite1 to hermite20,
    product, staircase, or your own function as file.py:name."""
    indices: Count | None = None
    """The hidden directions of the `multi-index` teacher; 2 unless given."""
    tail: Tail | None = None
    """Draw Student-t noise with these degrees of freedom, and the scale --data.noise."""
    outliers: Share | None = None
    """The chance that a training value is an outlier."""
    outlier_noise: Positive | None = None
    """The noise sd of an outlier; 5 unless given."""

    @pydantic.model_validator(mode="after")
    def _teacher_options_take_effect(self: Any) -> Any:
        given = (entry.name for entry in fields(TeacherOptions) if getattr(self, entry.name) != entry.default)
        read = set() if self.file is not None else self._options_read()
        for name in (name for name in given if name not in read):
            flag = f"--data.{name.replace('_', '-')}"
            if self.file is not None:
                subset = f", or take a subset with {flag.replace('.n-', '.max-')}" * name.startswith("n_")
                raise ValueError(
                    f"{flag} describes a teacher, so it does nothing with --data.file; leave it out{subset}"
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
        read = SIZES | {"input_range", "gap", "shift"} | LAWS
        if (self.input_law or ("normal" if self.teacher in INDEX_TEACHERS else None)) == "normal":
            if self.input_range != TeacherOptions.input_range:
                raise ValueError(
                    "normal inputs have no range; drop --data.input-range, or say --data.input-law uniform"
                )
            read.remove("input_range")
        try:
            if self.teacher in INDEX_TEACHERS:
                several = self.teacher == "multi-index"
                if is_reference(self.link):
                    Reference.of(str(self.link))
                elif self.link is not None:
                    named_link(self.link, self.indices or 1 + several)
                return read | {"link", "variance", *["indices"] * several}
            if not is_reference(self.teacher):
                return read | options_read(self.teacher, self)
            Reference.of(self.teacher)
        except InputError as error:
            raise ValueError(in_flags(str(error))) from None
        except ValueError as error:
            raise ValueError(f"--data.teacher: {error}") from None
        return read
