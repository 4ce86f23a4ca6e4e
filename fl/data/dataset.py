"""Training and test rows, with what is known about where they came from."""

import hashlib
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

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
        """Each column's mean and sd. One that is constant, to rounding, is only shifted."""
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

    kernel: "Kernel"
    noise: float
    f_test: Float[np.ndarray, "test tasks"]
    f_probes: Float[np.ndarray, "probes tasks"]


@dataclass(frozen=True)
class Dataset:
    """Every array is in the model's units; `x_units` and `y_units` lead back to the user's."""

    x_train: Float[np.ndarray, "train dim"]
    y_train: Float[np.ndarray, "train tasks"]
    x_test: Float[np.ndarray, "test dim"]
    y_test: Float[np.ndarray, "test tasks"]
    probes: Float[np.ndarray, "probes dim"]
    """Where Grams are logged: a grid for a one-dimensional teacher, else the first test rows."""
    x_units: Units
    y_units: Units
    inputs: tuple[str, ...]
    targets: tuple[str, ...]
    truth: Truth | None = None
    notes: tuple[str, ...] = ()
    """Sentences for the user on how the rows were read or drawn."""
    source: dict[str, Any] = field(default_factory=dict)
    """Plain JSON: file hashes, and how a table's columns were encoded."""

    def digest(self) -> str:
        """A hash that two data sets share only if their rows and units are the same."""
        sha = hashlib.sha256()
        units = (self.x_units.shift, self.x_units.scale, self.y_units.shift, self.y_units.scale)
        for array in (self.x_train, self.y_train, self.x_test, self.y_test, *units):
            sha.update(repr(array.shape).encode() + np.ascontiguousarray(array, "<f8").tobytes())
        return sha.hexdigest()
