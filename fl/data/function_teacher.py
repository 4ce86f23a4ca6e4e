"""A teacher that is the user's own function."""

from collections.abc import Callable
from dataclasses import field

import numpy as np

from fl.data.teacher import Drawn, UniformTeacher, Values
from fl.errors import InputError
from fl.kernels.expansion import Inputs
from fl.kernels.function import described
from fl.seeds import Streams


class FunctionTeacher(UniformTeacher):
    """Rows y = f(x) + noise for a given function f, at uniform or normal inputs.

    It has no true kernel, so a run logs the errors of f but none of the kernel. It also takes the options of
    `Teacher`, and those of `GPTeacher` for the inputs, the noise and labels.

    Parameters
    ----------
    function
        It maps a NumPy array of shape (rows, dim) to (rows,), or to (rows, tasks).

    Examples
    --------
    >>> rows = fl.data.FunctionTeacher(lambda x: np.sign(x[:, 0]), noise=0.0, n_train=5).load()
    >>> np.array_equal(rows.y_train, np.sign(rows.x_train))
    True
    """

    function: Callable = field(kw_only=False)

    def draw(self, streams: Streams, train: Inputs, test: Inputs, probes: Inputs) -> Drawn:
        # In one call, so that a function which draws its own coefficients is the same at every row.
        rows = np.vstack([probes, test, train])
        name = f"the teacher {described(self.function)}"
        values = checked_values(self.function, rows, name, "(rows,) or (rows, tasks)")
        f_probes, f_test, f_train = np.split(values, np.cumsum([len(probes), len(test)]))
        return Drawn(f_train, f_test, f_probes)


def checked_values(function: Callable, x: Inputs, name: str, shapes: str) -> Values:
    """The values of a user's function, which messages call `name`, as a matrix of finite numbers."""
    returned = function(x.copy())
    values = np.asarray(returned)
    if values.dtype.kind not in "biuf":
        found = "nothing" if returned is None else f"values of the type {values.dtype}"
        raise InputError(f"{name} returns {found}; it must return real numbers")
    if values.ndim not in (1, 2) or len(values) != len(x) or not values.size:
        raise InputError(
            f"{name} returns the shape {values.shape} for inputs of shape {x.shape}; it must return {shapes}"
        )
    values = values.astype(float).reshape(len(x), -1)
    if len(bad := np.flatnonzero(~np.isfinite(values).all(1))):
        at = np.array2string(x[bad[0]], precision=3, threshold=6, max_line_width=1000)
        raise InputError(f"{name} is not finite at {at}; mend it, or change `data.input_range`")
    return values
