"""Teachers whose function depends on a few hidden directions of its input."""

import math
from collections.abc import Callable
from dataclasses import field

import numpy as np
from jaxtyping import Float

from fl.data.function_teacher import checked_values
from fl.data.links import named_link
from fl.data.teacher import Drawn, UniformTeacher, Values, orthonormal, span
from fl.data.teacher_options import InputLawName
from fl.errors import InputError
from fl.kernels.expansion import Inputs
from fl.kernels.function import described
from fl.memory import require_memory
from fl.options import LARGEST, Count, Positive
from fl.seeds import Streams


class MultiIndexTeacher(UniformTeacher):
    """Rows y = g(Uᵀx) + noise, where the columns of U are a few random orthonormal directions.

    The data set keeps them as its `subspace`. The inputs are standard normal unless `input_law` is `uniform`.
    It also takes the options of `Teacher`, and those of `GPTeacher` for the inputs, the noise and labels.

    Parameters
    ----------
    link
        g. `relu`, `tanh`, `sin`, `cos`, `abs`, `sign` and `hermite2` to `hermite20` give Σᵢ g(zᵢ)/√k for the
        k indices z = Uᵀx. `product` is z₁z₂…, and `staircase` is (z₁ + z₁z₂ + …)/√k. A function of your own
        maps (rows, k) to (rows,), or to (rows, k), which is added up in the same way.
    indices
        k, which is at most `dim`.
    variance
        f is multiplied by its square root.
    tasks
        Functions with the one link, each with directions of its own.

    Examples
    --------
    >>> rows = fl.data.MultiIndexTeacher("product", indices=2, dim=10, noise=0.0).load()
    >>> np.allclose(rows.y_train[:, 0], (rows.x_train @ rows.subspace).prod(axis=1))
    True
    """

    link: str | Callable = field(default="relu", kw_only=False)
    indices: Count = 2
    variance: Positive = 1.0
    tasks: Count = 1
    input_law: InputLawName = "normal"

    def check(self) -> None:
        super().check()
        if self.indices > self.dim:
            raise InputError(
                f"the teacher's {self.indices} hidden directions need as many inputs; raise `data.dim`, "
                f"which is {self.dim}"
            )
        if self.variance > LARGEST:
            raise InputError(f"a teacher's variance would overflow above {LARGEST}")
        if isinstance(self.link, str):
            named_link(self.link, self.indices)

    def require_rows(self, tasks: int = 1) -> None:
        super().require_rows(self.tasks + self.indices)
        floats = 4 * self.tasks * self.indices * self.dim
        require_memory(floats, "the teacher's directions", "lower `data.tasks` or `data.indices`")

    def draw(self, streams: Streams, train: Inputs, test: Inputs, probes: Inputs) -> Drawn:
        frames = [self._directions(task) for task in streams("teacher").spawn(self.tasks)]
        rows = np.vstack([probes, test, train])
        f = math.sqrt(self.variance) * np.hstack([self._values(rows, frame) for frame in frames])
        f_probes, f_test, f_train = np.split(f, np.cumsum([len(probes), len(test)]))
        return Drawn(f_train, f_test, f_probes, subspace=span(np.hstack(frames)))

    def _directions(self, stream: np.random.SeedSequence) -> Float[np.ndarray, "dim indices"]:
        """Uniform among orthonormal frames. More indices leave the earlier ones alone."""
        return orthonormal(np.random.default_rng(stream).standard_normal((self.indices, self.dim)).T)

    def _values(self, x: Inputs, directions: Float[np.ndarray, "dim indices"]) -> Values:
        link = named_link(self.link, self.indices) if isinstance(self.link, str) else self.link
        # The rounding of a matrix product would depend on the number of rows.
        z = np.stack([(x * direction).sum(axis=1) for direction in directions.T], axis=1)
        name = f"the link {self.link if isinstance(self.link, str) else described(self.link)}"
        values = checked_values(link, z, name, "(rows,) or (rows, indices)")
        if values.shape[1] not in (1, self.indices):
            raise InputError(
                f"{name} returns the shape {values.shape} for indices of shape {z.shape}; "
                "it must return (rows,) or (rows, indices)"
            )
        return values.sum(axis=1, keepdims=True) / math.sqrt(values.shape[1])


class SingleIndexTeacher(MultiIndexTeacher):
    """Rows y = g(u·x) + noise for one random unit vector u: a `MultiIndexTeacher` with one index.

    Parameters
    ----------
    link
        g: `linear`, `relu`, `tanh`, `sin`, `cos`, `abs`, `sign`, `hermite1` to `hermite20`, or a function of
        an array of shape (rows, 1).

    Examples
    --------
    >>> rows = fl.data.SingleIndexTeacher("tanh", dim=16, noise=0.0).load()
    >>> np.allclose(rows.y_train, np.tanh(rows.x_train @ rows.subspace))
    True
    """

    indices: Count = 1

    def check(self) -> None:
        if self.indices != 1:
            raise InputError("for more than one index, use `data=MultiIndexTeacher()`")
        super().check()
