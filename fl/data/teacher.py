"""Rows drawn from a known kernel. The kernel, the input range and the teacher's seed fix the function."""

import dataclasses
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Float

from fl.backend import on_all_cores
from fl.config import Config, DataConfig
from fl.config.expression import Slot, factors, parse
from fl.config.model import usual_weight_scale
from fl.data.dataset import MAX_PROBES, Dataset, Truth, Units
from fl.data.function import ROWS, Process
from fl.errors import NumericalError
from fl.kernels import InfiniteNetwork, Kernel, from_expression, nodes
from fl.kernels.expansion import DEEP_WIDTH, FREQUENCIES, Inputs, expand
from fl.memory import require_memory

GOOD_ENOUGH = 1e-6
"""An expansion whose covariance is off by less than this share of the variance needs no anchors."""
LINE_ANCHORS, ANCHORS = 4 * ROWS, 16 * ROWS


def named_teacher(config: Config) -> Kernel:
    data = config.data
    rng = np.random.default_rng(config.stream("teacher").spawn(1)[0])
    weight_scale = data.weight_scale or usual_weight_scale(data.activation)
    layers: dict[str, Any] = {"activation": data.activation, "depth": data.depth}
    network = partial(InfiniteNetwork, weight_scale=weight_scale, bias_scale=data.bias_scale, **layers)

    def bnn(**values: Any) -> Kernel:
        floats = data.width * (data.dim + (data.depth - 1) * data.width + 4 * MAX_PROBES)
        require_memory(4 * floats, "the teacher's network", "lower --data.width or --data.depth")
        return network(**values).draw(rng, data.width, data.dim)

    def value(slot: Slot) -> Any:
        filled = slot.filled(data)
        return np.array(filled) if isinstance(filled, tuple) else filled

    return from_expression(parse(data.teacher), value, {"network": network, "bnn": bnn})


def inputs_at(data: DataConfig, unit: Inputs) -> Inputs:
    """The training inputs at these quantiles of their law."""
    low, high = data.input_range
    x = low + (high - low) * unit
    x[:, 0] += data.gap * ((unit[:, 0] >= 0.5) - unit[:, 0])
    return x


def _test_inputs_at(data: DataConfig, unit: Inputs) -> Inputs:
    low, high = data.input_range
    x = low + (high - low) * unit
    x[:, 0] += data.shift
    return x


def _anchors(data: DataConfig, rng: np.random.Generator) -> Inputs:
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


def teacher_process(config: Config) -> tuple[Process, float]:
    """What the functions are drawn from, and its covariance error at typical training and test rows."""
    data, kernel = config.data, named_teacher(config)
    rng = np.random.default_rng(config.stream("teacher").spawn(2)[1])
    process = Process(kernel, expand(kernel, rng, data.dim), np.empty((0, data.dim)))
    unit = rng.random((ROWS, data.dim))
    low, high = data.input_range
    if _covariance_error(process, low + (high - low) * unit) > GOOD_ENOUGH:
        process = dataclasses.replace(process, anchors=_anchors(data, rng))
    typical = np.vstack([inputs_at(data, unit[: ROWS // 2]), _test_inputs_at(data, unit[ROWS // 2 :])])
    return process, _covariance_error(process, typical)


def _noise(data: DataConfig, stream: np.random.SeedSequence, rows: int) -> Float[np.ndarray, "rows tasks"]:
    white = [np.random.default_rng(task).standard_normal(rows) for task in stream.spawn(data.tasks)]
    return data.noise * np.stack(white, axis=1)


def _require_memory(data: DataConfig) -> None:
    rows = (data.n_train + data.n_test + MAX_PROBES) * (data.dim + data.tasks)
    require_memory(
        4 * rows, "the teacher's rows", "lower --data.n-train, --data.n-test, --data.dim or --data.tasks"
    )
    each = FREQUENCIES * (data.dim + 2 * ANCHORS) + (data.depth - 1) * DEEP_WIDTH**2 / 2
    floats = 4 * len(factors(parse(data.teacher))) * each
    require_memory(floats, "the teacher's expansion", "lower --data.dim or --data.depth")


def load_teacher(config: Config) -> Dataset:
    data = config.data
    _require_memory(data)
    train_rng, test_rng = map(np.random.default_rng, config.stream("inputs").spawn(2))
    x_train = inputs_at(data, train_rng.random((data.n_train, data.dim)))
    x_test = _test_inputs_at(data, test_rng.random((data.n_test, data.dim)))
    low, high = data.input_range
    grid = np.linspace(low + min(data.shift, 0), high + max(data.shift, 0), MAX_PROBES)[:, None]
    probes = grid if data.dim == 1 else x_test[:MAX_PROBES]

    # In a worker BLAS has one thread, so the rows do not depend on the number of cores.
    [(process, error)] = on_all_cores(teacher_process, [config])
    tasks = config.stream("teacher").spawn(3)[2].spawn(data.tasks)
    f_train, f_test, f_probes = process.draw(tasks, x_train, x_test, probes)
    train_noise, test_noise = config.stream("noise").spawn(2)
    y_train = f_train + _noise(data, train_noise, data.n_train)
    y_test = f_test + _noise(data, test_noise, data.n_test)
    if not all(np.isfinite(values).all() for values in (y_train, y_test, f_probes, error)):
        raise NumericalError("the teacher's values overflow; choose milder scales")
    note = (
        "The teacher is a spectral or random-feature draw, "
        f"whose covariance is off by up to {error:.0e} of the variance."
    )
    return Dataset(
        x_train,
        y_train,
        x_test,
        y_test,
        probes,
        Units.identity(data.dim),
        Units.identity(data.tasks),
        tuple(f"x{axis}" for axis in range(data.dim)),
        tuple(f"y{task}" for task in range(data.tasks)),
        Truth(process.kernel, data.noise, f_test, f_probes),
        notes=(note,) if error > 1e-12 else (),
        source={"data": dataclasses.asdict(data), "covariance_error": error},
    )
