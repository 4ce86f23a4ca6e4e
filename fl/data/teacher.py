"""What teachers share: their sizes, the law of their inputs, and their noise."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import ndtr, ndtri

from fl.data.dataset import MAX_PROBES, Dataset, Truth
from fl.data.labels import Labels, labelled
from fl.data.noise import label_draws, noise_draws, outlying
from fl.data.teacher_options import InputLawName, Tail
from fl.errors import InputError, NumericalError
from fl.kernels import Kernel
from fl.kernels.expansion import Inputs
from fl.memory import require_memory
from fl.options import LARGEST, Count, Natural, NonNegative, Options, Positive, Share
from fl.seeds import Streams

Values = Float[np.ndarray, "rows tasks"]
NORMAL_RANGE = (-3.0, 3.0)
"""Of the grid of probes, for one normal input."""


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
    """Uniform or normal inputs. The first has a gap in the training rows, and a shift in the test rows."""

    dim: int
    input_range: tuple[float, float]
    gap: float
    shift: float
    input_law: str | None = None

    @classmethod
    def among(cls, options: Mapping[str, Any]) -> "InputLaw":
        return cls(**{name: options[name] for name in cls._fields if name in options})

    def training(self, unit: Inputs) -> Inputs:
        x, first = self._quantiles(unit), unit[:, 0]
        if self.input_law == "normal":
            # The law given that the input is outside the gap, as for uniform inputs.
            outside = 2 * ndtr(-self.gap / 2)
            x[:, 0] = np.copysign(self._quantiles(outside * np.minimum(first, 1 - first)), first - 0.5)
        else:
            x[:, 0] += self.gap * ((first >= 0.5) - first)
        return x

    def test(self, unit: Inputs) -> Inputs:
        x = self._quantiles(unit)
        x[:, 0] += self.shift
        return x

    def grid(self) -> Inputs:
        """Over the training and test ranges of the first input."""
        low, high = NORMAL_RANGE if self.input_law == "normal" else self.input_range
        return np.linspace(low + min(self.shift, 0), high + max(self.shift, 0), MAX_PROBES)[:, None]

    def _quantiles(self, unit: np.ndarray) -> np.ndarray:
        if self.input_law == "normal":
            return ndtri(np.clip(unit, 2.0**-60, 1 - 2.0**-53))
        low, high = self.input_range
        return low + (high - low) * unit


def orthonormal(columns: Float[np.ndarray, "dim count"]) -> Float[np.ndarray, "dim count"]:
    """As Gram and Schmidt would make them."""
    q, r = np.linalg.qr(columns)
    return q * np.where(r.diagonal() < 0, -1.0, 1.0)


def span(columns: Float[np.ndarray, "dim count"]) -> Float[np.ndarray, "dim count"] | None:
    """An orthonormal basis of these independent directions, or None if they fill the whole space."""
    return orthonormal(columns) if columns.shape[1] < len(columns) else None


class Drawn(NamedTuple):
    """A teacher's function at its three sets of inputs."""

    train: Values
    test: Values
    probes: Values
    covariance_error: float = 0.0
    """As a share of the variance."""
    subspace: Float[np.ndarray, "dim indices"] | None = None
    layers: Float[np.ndarray, "depth probes probes"] | None = None


class UniformTeacher(Teacher):
    """A teacher whose inputs are uniform on a box, unless they are normal. A subclass defines `draw`."""

    input_range: tuple[float, float] = (-2.0, 2.0)
    gap: NonNegative = 0.0
    shift: float = 0.0
    input_law: InputLawName = "uniform"
    tail: Tail | None = None
    outliers: Share | None = None
    outlier_noise: Positive = 5.0
    labels: Labels | None = None

    def check(self) -> None:
        self._check_noise()
        low, high = self.input_range
        if self.input_law == "normal" and self.input_range != UniformTeacher.input_range:
            raise InputError(
                "normal inputs have no range; drop `data.input_range`, or say `data.input_law='uniform'`"
            )
        if low >= high:
            raise InputError(f"`data.input_range` {low:g} {high:g} does not run from low to high")
        if max(-low, high, abs(self.shift), self.noise, self.outlier_noise) > LARGEST:
            raise InputError(f"a teacher's range, shift and noise would overflow above {LARGEST}")
        if self.gap >= high - low:
            raise InputError(f"`data.gap` {self.gap:g} covers the whole of `data.input_range`; lower it")

    def _check_noise(self) -> None:
        given = self.given()
        for name in ("noise", "tail", "outliers") if self.labels else ():
            if given.get(name):
                raise InputError(
                    f"`data.{name}` does nothing when the teacher draws labels; leave it out. A larger f, as "
                    "by `data.variance`, makes the labels less noisy"
                )
        if "outlier_noise" in given and self.outliers is None:
            raise InputError("`data.outlier_noise` needs a share of `data.outliers`")

    @property
    def noise_law(self) -> str:
        return self.labels or ("outliers" if self.outliers else "student-t" if self.tail else "gaussian")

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
        train_noise, test_noise = streams("noise").spawn(2)
        y_train, wild = self._noisy(f.train, train_noise, self.outliers or 0.0)
        y_test, _ = self._noisy(f.test, test_noise, 0.0)
        if not all(np.isfinite(values).all() for values in (y_train, y_test, f.probes, f.covariance_error)):
            raise NumericalError("the teacher's values overflow; choose milder scales")
        noise = 0.0 if self.labels else self.noise
        dataset = replace(
            Dataset.of_arrays(x_train, y_train, x_test, y_test, probes),
            truth=Truth(self.true_kernel(streams), noise, f.test, f.probes, self.noise_law, f.layers),
            notes=self.notes(f.covariance_error),
            source={"data": self.law._asdict(), "covariance_error": f.covariance_error}
            | ({"outliers": np.argwhere(wild).tolist()} if self.outliers else {}),
            subspace=f.subspace,
        )
        return self._with_labels(dataset, f, streams) if self.labels else dataset

    def notes(self, covariance_error: float) -> tuple[str, ...]:
        return ()

    def _noisy(self, f: Values, stream: np.random.SeedSequence, share: float) -> tuple[Values, np.ndarray]:
        """y, and which of its values are outliers."""
        tasks = stream.spawn(f.shape[1])
        draws = np.stack([noise_draws(len(f), task, self.tail) for task in tasks], axis=1)
        wild = np.stack([outlying(len(f), task, share) for task in tasks], axis=1)
        return f + np.where(wild, self.outlier_noise, self.noise) * draws, wild

    def _with_labels(self, dataset: Dataset, f: Drawn, streams: Streams) -> Dataset:
        tasks = f.test.shape[1]
        if (tasks == 1) != (self.labels == "bernoulli"):
            raise InputError(
                "categorical labels need one function for each class; set `data.tasks` to their number"
                if tasks == 1
                else f"Bernoulli labels need one function, and the teacher has {tasks}; leave out "
                "`data.tasks`, or use a categorical `model.likelihood`"
            )
        train, test = map(label_draws, (f.train, f.test), streams("noise").spawn(2))
        classes = [str(each) for each in range(max(tasks, 2))]
        link = "the logistic function" if tasks == 1 else "the softmax"
        note = f"The teacher draws labels of {len(classes)} classes, whose probabilities are {link} of f."
        dataset = replace(dataset, notes=(*dataset.notes, note))
        return labelled(dataset, "y", classes, train, test, self.labels)
