"""What teachers share: their sizes, the law of their inputs, and their noise."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
from jaxtyping import Float

from fl.data.dataset import MAX_PROBES, Dataset, Truth
from fl.errors import InputError, NumericalError
from fl.kernels import Kernel
from fl.kernels.expansion import Inputs
from fl.memory import require_memory
from fl.options import LARGEST, Count, Natural, NonNegative, Options
from fl.seeds import Streams

Values = Float[np.ndarray, "rows tasks"]


class Teacher(Options):
    """A source of rows y = f(x) + noise whose f is known. Every teacher takes the options below.

    Parameters
    ----------
    noise
        The sd of the Gaussian noise.
    n_train, n_test
        Training and test rows. A smaller set is the start of a larger one.
    dim
        The number of inputs.

    Examples
    --------
    >>> teacher = fl.data.GPTeacher("matern32", n_train=10)
    >>> few, more = teacher.load(seed=3), teacher.replace(n_train=50).load(seed=3)
    >>> np.array_equal(few.y_train, more.y_train[:10])
    True
    """

    role: ClassVar[str] = "data"

    noise: NonNegative = 0.1
    n_train: Natural = 100
    n_test: Count = 256
    dim: Count = 1

    def load(self, seed: int | Streams = 0) -> Dataset:
        """The training and test rows. The function, the inputs and the noise have independent streams."""
        raise NotImplementedError

    def true_kernel(self, seed: int | Streams = 0) -> Kernel | None:
        """The kernel that f is drawn from, if there is one."""
        return None

    def inputs_at(self, unit: Inputs) -> Inputs:
        """The training inputs at these quantiles of their law."""
        return unit

    def shifted(self, shift: float) -> "Teacher":
        """The same function, with this shift of the test rows and no training rows."""
        raise InputError("this teacher has no outside to shift to; leave out `downstream.shifts`")


class InputLaw(NamedTuple):
    """Uniform inputs. The first has a gap in the training rows, and a shift in the test rows."""

    dim: int
    input_range: tuple[float, float]
    gap: float
    shift: float

    @classmethod
    def among(cls, options: Mapping[str, Any]) -> "InputLaw":
        return cls(*(options[name] for name in cls._fields))

    def training(self, unit: Inputs) -> Inputs:
        low, high = self.input_range
        x = low + (high - low) * unit
        x[:, 0] += self.gap * ((unit[:, 0] >= 0.5) - unit[:, 0])
        return x

    def test(self, unit: Inputs) -> Inputs:
        low, high = self.input_range
        x = low + (high - low) * unit
        x[:, 0] += self.shift
        return x

    def grid(self) -> Inputs:
        """Over the training and test ranges of the first input."""
        low, high = self.input_range
        return np.linspace(low + min(self.shift, 0), high + max(self.shift, 0), MAX_PROBES)[:, None]


class Drawn(NamedTuple):
    """A teacher's function at its three sets of inputs."""

    train: Values
    test: Values
    probes: Values
    covariance_error: float = 0.0
    """As a share of the variance."""


class UniformTeacher(Teacher):
    """A teacher whose inputs are uniform on a box. A subclass defines `draw`."""

    input_range: tuple[float, float] = (-2.0, 2.0)
    gap: NonNegative = 0.0
    shift: float = 0.0

    def check(self) -> None:
        low, high = self.input_range
        if low >= high:
            raise InputError(f"`data.input_range` {low:g} {high:g} does not run from low to high")
        if max(-low, high, abs(self.shift), self.noise) > LARGEST:
            raise InputError(f"a teacher's range, shift and noise would overflow above {LARGEST}")
        if self.gap >= high - low:
            raise InputError(f"`data.gap` {self.gap:g} covers the whole of `data.input_range`; lower it")

    def draw(self, streams: Streams, train: Inputs, test: Inputs, probes: Inputs) -> Drawn:
        raise NotImplementedError

    @property
    def law(self) -> InputLaw:
        return InputLaw.among(self.options())

    def inputs_at(self, unit: Inputs) -> Inputs:
        return self.law.training(unit)

    def shifted(self, shift: float) -> Teacher:
        return self.replace(shift=shift, n_train=0)

    def require_rows(self, tasks: int = 1) -> None:
        floats = (self.n_train + self.n_test + MAX_PROBES) * (self.dim + tasks)
        remedy = "lower `data.n_train`, `data.n_test`, `data.dim` or `data.tasks`"
        require_memory(4 * floats, "the teacher's rows", remedy)

    def load(self, seed: int | Streams = 0) -> Dataset:
        streams = Streams.of(seed)
        self.require_rows()
        train_rng, test_rng = map(np.random.default_rng, streams("inputs").spawn(2))
        x_train = self.law.training(train_rng.random((self.n_train, self.dim)))
        x_test = self.law.test(test_rng.random((self.n_test, self.dim)))
        probes = self.law.grid() if self.dim == 1 else x_test[:MAX_PROBES]
        f = self.draw(streams, x_train, x_test, probes)
        y_train, y_test = map(self._noisy, (f.train, f.test), streams("noise").spawn(2))
        if not all(np.isfinite(values).all() for values in (y_train, y_test, f.probes, f.covariance_error)):
            raise NumericalError("the teacher's values overflow; choose milder scales")
        return replace(
            Dataset.of_arrays(x_train, y_train, x_test, y_test, probes),
            truth=Truth(self.true_kernel(streams), self.noise, f.test, f.probes),
            notes=self.notes(f.covariance_error),
            source={"data": self.law._asdict(), "covariance_error": f.covariance_error},
        )

    def notes(self, covariance_error: float) -> tuple[str, ...]:
        return ()

    def _noisy(self, f: Values, stream: np.random.SeedSequence) -> Values:
        white = [np.random.default_rng(task).standard_normal(len(f)) for task in stream.spawn(f.shape[1])]
        return f + self.noise * np.stack(white, axis=1)
