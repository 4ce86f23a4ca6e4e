"""Training and test rows, with what is known about where they came from."""

import hashlib
import json
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float, Int

if TYPE_CHECKING:
    from fl.kernels import Kernel

MAX_PROBES = 128


@dataclass(frozen=True)
class Units:
    """The affine map between the user's units and the model's, one column at a time."""

    shift: Float[np.ndarray, " columns"]
    scale: Float[np.ndarray, " columns"]

    @classmethod
    def identity(cls, columns: int) -> "Units":
        return cls(np.zeros(columns), np.ones(columns))

    @classmethod
    def standard(cls, values: Float[np.ndarray, "rows columns"]) -> "Units":
        """Each column's mean and sd, without its NaNs. One that is constant, to rounding, is only shifted."""
        if np.isnan(values).any():
            each = [cls.standard(column[~np.isnan(column), None]) for column in values.T]
            return cls(np.hstack([own.shift for own in each]), np.hstack([own.scale for own in each]))
        spread = np.ptp(values, axis=0)
        varies = spread > 4 * np.finfo(float).eps * np.abs(values).max(axis=0)
        spread = np.where(varies, spread, 1.0)
        # Dividing by the spread first keeps the squares from underflowing.
        sd = spread * ((values - values[:1]) / spread).std(axis=0)
        return cls(np.where(varies, values.mean(axis=0), values[0]), np.where(varies, sd, 1.0))

    def to_model(self, values: Float[np.ndarray, "*rows columns"]) -> Float[np.ndarray, "*rows columns"]:
        return (values - self.shift) / self.scale

    def to_user(self, values: Float[np.ndarray, "*rows columns"]) -> Float[np.ndarray, "*rows columns"]:
        return values * self.scale + self.shift


@dataclass(frozen=True)
class Truth:
    """What a teacher knows and its student does not."""

    kernel: "Kernel | None"
    """None if the teacher is a function, and not a draw from a known kernel."""
    noise: float
    """The sd of Gaussian noise, the scale of Student-t noise, or 0 for labels."""
    f_test: Float[np.ndarray, "test tasks"]
    """For labels, f holds the logits."""
    f_probes: Float[np.ndarray, "probes tasks"]
    noise_law: str = "gaussian"
    """How y comes from f: gaussian, student-t, outliers, bernoulli or categorical. The closed forms of the
    oracle and of learning curves hold only for the first."""
    layers: Float[np.ndarray, "depth probes probes"] | None = None
    """A teacher network's Gram of each hidden layer, at the probes."""


@dataclass(frozen=True)
class Dataset:
    """Training and test rows, in the model's units. `x_units` and `y_units` lead back to the user's.

    With several targets, a missing value is NaN in `y_train` and `y_test`.

    Examples
    --------
    >>> rows = fl.data.GPTeacher(n_train=20, dim=3).load(seed=0)
    >>> rows.x_train.shape, rows.y_train.shape, rows.truth.f_test.shape
    ((20, 3), (20, 1), (256, 1))
    """

    x_train: Float[np.ndarray, "train dim"]
    y_train: Float[np.ndarray, "train tasks"]
    x_test: Float[np.ndarray, "test dim"]
    y_test: Float[np.ndarray, "test tasks"]
    probes: Float[np.ndarray, "probes dim"]
    """Where Grams are logged: a grid for a one-dimensional teacher, else the first test rows, or for a
    classified table test rows that are sorted by class."""
    x_units: Units
    y_units: Units
    inputs: tuple[str, ...]
    targets: tuple[str, ...]
    truth: Truth | None = None
    notes: tuple[str, ...] = ()
    """Sentences for the user on how the rows were read or drawn."""
    source: dict[str, Any] = field(default_factory=dict)
    """Plain JSON: file hashes, and how a table's columns were encoded."""
    subspace: Float[np.ndarray, "dim indices"] | None = None
    """Orthonormal directions, fewer than `dim`, outside which a teacher's function ignores its input."""
    classes: tuple[str, ...] = ()
    """The labels' names; none for regression. y is then one-hot, or one column that is 1 for the second of
    two classes. `targets` still names each column of y, as in `species=Adelie`."""
    errors_train: Float[np.ndarray, "train tasks"] | None = None
    """The known sd of each value's noise, in the model's units. It is 1 where the value is missing."""
    errors_test: Float[np.ndarray, "test tasks"] | None = None
    image: tuple[int, ...] = ()
    """The height, the width and any channels, if each row is an image."""
    probe_rows: Int[np.ndarray, " probes"] | None = None
    """Which test rows the probes are, if they were chosen by class."""

    @classmethod
    def of_arrays(
        cls, x: np.ndarray, y: np.ndarray, x_test: np.ndarray, y_test: np.ndarray, probes: np.ndarray
    ) -> "Dataset":
        """Rows that are in the model's units already."""
        dim, tasks = x.shape[1], y.shape[1]
        names = tuple(f"x{axis}" for axis in range(dim)), tuple(f"y{task}" for task in range(tasks))
        return cls(x, y, x_test, y_test, probes, Units.identity(dim), Units.identity(tasks), *names)

    @property
    def true_kernel(self) -> "Kernel | None":
        """The teacher's kernel, if the rows were drawn from one."""
        return self.truth.kernel if self.truth else None

    @property
    def y_probes(self) -> Float[np.ndarray, "probes tasks"] | None:
        """The targets at the probes, if those are test rows."""
        rows = slice(len(self.probes)) if self.probe_rows is None else self.probe_rows
        return self.y_test[rows] if np.array_equal(self.x_test[rows], self.probes) else None

    @property
    def x_compared(self) -> np.ndarray:
        """Where predictions are compared: at the test rows, or at the probes if there are none."""
        return self.x_test if len(self.x_test) else self.probes

    def digest(self) -> str:
        """A hash that two data sets share only if their rows and units are the same."""
        sha = hashlib.sha256()
        units = (self.x_units.shift, self.x_units.scale, self.y_units.shift, self.y_units.scale)
        errors = (each for each in (self.errors_train, self.errors_test) if each is not None)
        sha.update(json.dumps(self.classes).encode() if self.classes else b"")
        for array in (self.x_train, self.y_train, self.x_test, self.y_test, *units, *errors):
            sha.update(repr(array.shape).encode() + np.ascontiguousarray(array, "<f8").tobytes())
        return sha.hexdigest()
