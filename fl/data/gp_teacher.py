"""Rows drawn from a known kernel. The kernel, the input range and the teacher's seed fix the function."""

import dataclasses
from functools import lru_cache, partial
from typing import Any

import numpy as np
from scipy.linalg import LinAlgError, cholesky

from fl.backend import on_all_cores, one_blas_thread
from fl.data.dataset import MAX_PROBES
from fl.data.function import JITTER, ROWS, Process
from fl.data.teacher import Drawn, Teacher, UniformTeacher, span
from fl.data.teacher_options import options_read
from fl.errors import InputError, NumericalError
from fl.expression import Slot, factors, parse
from fl.kernels import InfiniteNetwork, Kernel, from_expression, nodes
from fl.kernels.base import Scaled
from fl.kernels.expansion import DEEP_WIDTH, FREQUENCIES, Inputs, expand
from fl.kernels.function import label_of, require_covariance
from fl.kernels.named import KernelLike, text_or_kernel
from fl.kernels.network import FiniteNetwork
from fl.kernels.tracing import Traced
from fl.memory import require_memory
from fl.options import LARGEST, Activation, Count, NonNegative, Positive, usual_weight_scale
from fl.seeds import Streams

GOOD_ENOUGH = 1e-6
"""An expansion whose covariance is off by less than this share of the variance needs no anchors."""
LINE_ANCHORS, ANCHORS = 4 * ROWS, 16 * ROWS
OF_ROWS = ("n_train", "n_test", "noise", "gap", "shift")
"""Options that leave the function alone."""


class GPTeacher(UniformTeacher):
    """Rows y = f(x) + noise at random inputs, with f ~ GP(0, k). It also takes the options of `Teacher`.

    Parameters
    ----------
    kernel
        k: a name, an expression, an `fl.kernels.Kernel`, or a function of two points. The name `bnn` is one
        network drawn from its prior, and `network` is its infinite-width limit.
    lengthscale, smoothness, variance
        The values that a name or an expression leaves out.
    tasks
        Independent functions from the one kernel.
    input_law, input_range
        Each input is `uniform` between these two numbers, or standard `normal`.
    gap
        The width of a stretch, in the middle of the first input's range, that has test rows only.
    shift
        It is added to the first input of the test rows.
    tail
        The degrees of freedom of Student-t noise, whose scale is `noise`.
    outliers, outlier_noise
        The chance that a training value is an outlier, and the sd of its noise then.
    labels
        Draw classes in place of y: `bernoulli` with the logit f, or `categorical` with the softmax of the
        `tasks` functions.
    width, depth, activation, weight_scale, bias_scale
        The layers of `bnn` and `network`, as in `fl.models.BNN`.

    Examples
    --------
    >>> rows = fl.data.GPTeacher("rbf(2) * periodic(period=0.5)", n_train=40, tasks=2).load(seed=1)
    >>> rows.y_train.shape
    (40, 2)
    """

    kernel: KernelLike = dataclasses.field(default="rbf", kw_only=False)
    lengthscale: Positive = 0.5
    smoothness: Positive = 1.5
    variance: Positive = 1.0
    tasks: Count = 1
    width: Count = 16
    depth: Count = 1
    activation: Activation = "cos"
    weight_scale: Positive | None = None
    bias_scale: NonNegative = 1.0

    def check(self) -> None:
        super().check()
        vars(self)["kernel"] = text_or_kernel(self.kernel, "data.kernel")
        if self.kernel == "torus":
            raise InputError("the torus has inputs of its own; use `data=TorusTeacher()`")
        if self.variance > LARGEST:
            raise InputError(f"a teacher's variance would overflow above {LARGEST}")
        read = {"kernel", "tasks", *UniformTeacher.option_names()}
        if isinstance(self.kernel, str):
            read |= options_read(self.kernel, self)
        for name in (name for name in self.given() if name not in read):
            raise InputError(f"`data.{name}` does nothing with this `data.kernel`; leave it out")

    def true_kernel(self, seed: int | Streams = 0) -> Kernel:
        if isinstance(self.kernel, Kernel):
            return Traced.of(self.kernel, self.dim)
        rng = np.random.default_rng(Streams.of(seed)("teacher").spawn(1)[0])
        weight_scale = self.weight_scale or usual_weight_scale(self.activation)
        layers: dict[str, Any] = {"activation": self.activation, "depth": self.depth}
        network = partial(InfiniteNetwork, weight_scale=weight_scale, bias_scale=self.bias_scale, **layers)

        def bnn(**values: Any) -> Kernel:
            floats = self.width * (self.dim + (self.depth - 1) * self.width + 4 * MAX_PROBES)
            require_memory(4 * floats, "the teacher's network", "lower `data.width` or `data.depth`")
            return network(**values).draw(rng, self.width, self.dim)

        def value(slot: Slot) -> Any:
            filled = slot.filled(self)
            return np.array(filled) if isinstance(filled, tuple) else filled

        return from_expression(parse(self.kernel), value, {"network": network, "bnn": bnn})

    def require_rows(self, tasks: int = 1) -> None:
        super().require_rows(self.tasks)
        if isinstance(self.kernel, str):
            anchors = LINE_ANCHORS if self.dim == 1 else ANCHORS
            each = FREQUENCIES * (self.dim + 2 * anchors) + (self.depth - 1) * DEEP_WIDTH**2 / 2
            floats = 4 * len(factors(parse(self.kernel))) * each
            require_memory(floats, "the teacher's expansion", "lower `data.dim` or `data.depth`")
        else:
            floats = (4 + self.dim) * (self.n_train + self.n_test + MAX_PROBES) ** 2
            require_memory(floats, "an exact draw from this kernel", "lower `data.n_train` or `data.n_test`")

    def shifted(self, shift: float) -> Teacher:
        if isinstance(self.kernel, Kernel):
            raise InputError(
                "a draw from a kernel of your own exists only at the run's rows; leave out "
                "`downstream.shifts`, and set `data.shift`"
            )
        return super().shifted(shift)

    def notes(self, covariance_error: float) -> tuple[str, ...]:
        note = (
            "The teacher is a spectral or random-feature draw, "
            f"whose covariance is off by up to {covariance_error:.0e} of the variance."
        )
        return (note,) if covariance_error > 1e-12 and isinstance(self.kernel, str) else ()

    def draw(self, streams: Streams, train: Inputs, test: Inputs, probes: Inputs) -> Drawn:
        tasks = streams("teacher").spawn(3)[2].spawn(self.tasks)
        # In a worker BLAS has one thread, so the rows do not depend on the number of cores.
        if isinstance(self.kernel, Kernel):
            return on_all_cores(partial(_dense_draw, self.kernel, train, test, probes), [tasks])[0]
        process, error = self.process(streams)
        f_train, f_test, f_probes = process.draw(tasks, train, test, probes)
        return Drawn(f_train, f_test, f_probes, error, *_structure(process.kernel, probes))

    def process(self, streams: Streams) -> tuple[Process, float]:
        """What the functions are drawn from, and its covariance error at typical training and test rows."""
        with one_blas_thread():  # A shared process's rounding must not depend on who asked for it first.
            if type(self) is GPTeacher and isinstance(self.kernel, str):
                options = {name: value for name, value in self.options().items() if name not in OF_ROWS}
                process, unit = _latest_process(streams("teacher").entropy, **options)
            else:
                process, unit = self._process(streams)
            typical = np.vstack([self.law.training(unit[: ROWS // 2]), self.law.test(unit[ROWS // 2 :])])
            return process, _covariance_error(process, typical)

    def _process(self, streams: Streams) -> tuple[Process, Inputs]:
        """With the points of the unit cube at which it is checked."""
        kernel, rng = self.true_kernel(streams), np.random.default_rng(streams("teacher").spawn(2)[1])
        process = Process(kernel, expand(kernel, rng, self.dim), np.empty((0, self.dim)))
        unit = rng.random((ROWS, self.dim))
        low, high = self.input_range
        if _covariance_error(process, low + (high - low) * unit) > GOOD_ENOUGH:
            process = dataclasses.replace(process, anchors=_anchors(self, rng))
        return process, unit


@lru_cache(maxsize=1)
def _latest_process(seed: int, **options: Any) -> tuple[Process, Inputs]:
    """A run's shifted test sets, and a sweep's neighbouring cells, draw other rows from the same process."""
    return GPTeacher(**options)._process(Streams(seed))


def _structure(kernel: Kernel, probes: Inputs) -> tuple[np.ndarray | None, np.ndarray | None]:
    """If the teacher is one network, the directions that its first layer reads, and each layer's Gram."""
    if not (isinstance(kernel, Scaled) and isinstance(network := kernel.kernel, FiniteNetwork)):
        return None, None
    weights = np.asarray(network.layers[0])[:, :-1] / np.asarray(network.lengthscale).reshape(1, -1)
    lower = (
        FiniteNetwork(network.lengthscale, network.layers[:depth], network.activation)
        for depth in range(1, len(network.layers))
    )
    return span(weights.T), np.stack([np.asarray(each(probes, probes)) for each in (*lower, kernel)])


def _dense_draw(
    kernel: Kernel, train: Inputs, test: Inputs, probes: Inputs, tasks: list[np.random.SeedSequence]
) -> Drawn:
    """f = Lξ, where LLᵀ = K. The training rows come last, so more of them leave the earlier values alone."""
    grid = probes if probes.shape[1] == 1 else probes[:0]
    rows, fixed = np.vstack([grid, test, train]), len(grid) + len(test)
    gram = np.array(Traced.of(kernel, rows.shape[1])(rows, rows))
    require_covariance(gram[: 4 * MAX_PROBES, : 4 * MAX_PROBES], label_of(kernel))
    gram[np.diag_indices_from(gram)] += JITTER * gram.diagonal()[:fixed].mean()
    try:
        lower = cholesky(gram, lower=True)
    except (LinAlgError, ValueError):
        raise InputError(f"the kernel {label_of(kernel)} is not a covariance at the teacher's rows") from None
    white = np.stack([np.random.default_rng(task).standard_normal(len(rows)) for task in tasks], axis=1)
    f_grid, f_test, f_train = np.split(lower @ white, [len(grid), fixed])
    return Drawn(f_train, f_test, f_grid if len(grid) else f_test[: len(probes)], JITTER)


def _anchors(data: GPTeacher, rng: np.random.Generator) -> Inputs:
    """Evenly spread over the input range; on a line, over half as far again on each side."""
    low, high = data.input_range
    if data.dim == 1:
        return low + (high - low) * np.linspace(-0.5, 1.5, LINE_ANCHORS)[:, None]
    spread = np.linspace(0, 1, ANCHORS), nodes.rotation(rng, ANCHORS), rng.random((ANCHORS, data.dim - 2))
    return low + (high - low) * np.column_stack(spread)


def _covariance_error(process: Process, x: Inputs) -> float:
    """The largest error of the draws' covariance among these points, as a share of the mean variance."""
    wanted = np.asarray(process.kernel(x, x))
    if not (np.isfinite(wanted).all() and wanted.any()):
        raise NumericalError(
            "the teacher's kernel overflows or vanishes at these inputs; choose milder scales"
        )
    return float(np.abs(process.covariance(x) - wanted).max() / wanted.diagonal().mean())
