"""`--data.*` flags as a teacher or a table, and back."""

import inspect
from dataclasses import asdict, fields, replace
from typing import Any

import numpy as np

from fl import data
from fl.arrays import as_pairs, by_name, column_names
from fl.config import Config, DataConfig
from fl.config.adapters.shared import label, own_class, own_function
from fl.config.files import Settings, flag
from fl.config.references import ARRAYS, IN_MEMORY, Reference, is_reference
from fl.config.teacher import SIZES, TeacherOptions
from fl.config.user_code import Code
from fl.config.wording import in_flags
from fl.data.dataset import MAX_PROBES, Dataset
from fl.data.downstream import Downstream, downstream_tasks
from fl.data.table.options import TableOptions
from fl.data.teacher import Teacher
from fl.errors import CodeError, InputError
from fl.fitting import probes_among
from fl.kernels import Kernel

SHARED = tuple(sorted(SIZES - {"teacher"} | {"input_range", "gap", "shift"}))
"""The flags that a teacher of the user's own may have."""


def _takes_two_points(function: Any) -> bool:
    parameters = inspect.signature(function).parameters.values()
    needed = [
        each for each in parameters if each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD
    ]
    return isinstance(function, Kernel) or len(needed) == 2


def _own_teacher(config: DataConfig, code: Code) -> Teacher:
    found, reference = code.find("data.teacher", config.teacher), Reference.of(config.teacher)
    flags = {name: getattr(config, name) for name in SHARED}
    cls: type[Teacher]
    if reference.where == IN_MEMORY:
        cls, options = own_class(found, Teacher, reference)
    elif isinstance(found, Teacher) or (isinstance(found, type) and issubclass(found, Teacher)):
        cls, options = own_class(found, Teacher, reference)
        # A flag at its default cannot be told from one that was left out, so the flags decide all of these.
        for name, value in cls(**options).options().items():
            if name in SHARED and value not in (flags[name], getattr(DataConfig(), name)):
                raise CodeError(f"{reference} sets {name}; give that as {flag('data.' + name)}")
    elif _takes_two_points(function := own_function(code, "data.teacher", config.teacher)):
        cls, options = data.GPTeacher, {"kernel": function}
    else:
        cls, options = data.FunctionTeacher, {"function": function}
    for name in (name for name in SHARED if name not in cls.option_names()):
        if flags.pop(name) != getattr(DataConfig(), name):
            raise InputError(f"{flag('data.' + name)} does nothing with {reference.name}; leave it out")
    return cls(**options | flags)


def source_of(config: DataConfig, code: Code) -> "Teacher | data.TableFile":
    """The teacher or the table that the flags describe."""
    if config.file is not None:
        return data.TableFile(**{entry.name: getattr(config, entry.name) for entry in fields(TableOptions)})
    if is_reference(config.teacher):
        return _own_teacher(config, code)
    cls = data.TorusTeacher if config.teacher == "torus" else data.GPTeacher
    values: dict[str, Any] = vars(config) | {"kernel": config.teacher}
    return cls(**{name: values[name] for name in cls.option_names()})


def dataset_of(config: Config, code: Code) -> Dataset:
    """The rows that a config reads or draws."""
    if config.data.file == ARRAYS:
        if "data.file" not in code.objects:
            raise InputError(
                "this config's rows were arrays; give them again, as fl.run(config, data=(x, y))"
            )
        return code.objects["data.file"]
    dataset = source_of(config.data, code).load(config.streams)
    drawn = {"data": asdict(config.data)} if "data" in dataset.source else {}
    return replace(dataset, notes=tuple(map(in_flags, dataset.notes)), source=dataset.source | drawn)


def true_kernel_of(config: Config, code: Code) -> Kernel | None:
    source = source_of(config.data, code)
    return source.true_kernel(config.streams) if isinstance(source, Teacher) else None


def downstream_of(config: Config, dataset: Dataset, code: Code) -> Downstream:
    options = {name: value for name, value in vars(config.downstream).items() if value}
    if not options:
        return Downstream({}, None)
    if config.data.planted:
        raise InputError("planted targets have no downstream tasks; leave out the --downstream options")
    if config.data.file == ARRAYS:
        raise InputError("downstream tasks need a teacher or a table; with arrays, use Result.transfer")
    return downstream_tasks(source_of(config.data, code), dataset, config.streams, **options)


def _arrays(given: tuple | list) -> Dataset:
    if len(given) not in (2, 4):
        raise InputError(f"the data are {len(given)} arrays; give (x, y) or (x, y, x_test, y_test)")
    (x, y), names = as_pairs(*given[:2]), column_names(given[0])
    x_test, y_test = as_pairs(by_name(given[2], names), given[3], "the test") if given[2:] else (x[:0], y[:0])
    if (x_test.shape[1], y_test.shape[1]) != (x.shape[1], y.shape[1]):
        raise InputError(
            f"the test rows have {x_test.shape[1]} inputs and {y_test.shape[1]} targets, but the training "
            f"rows have {x.shape[1]} and {y.shape[1]}"
        )
    if not len(x):
        raise InputError("the data have no rows")
    probes = x_test[:MAX_PROBES] if len(x_test) and x.shape[1] > 1 else probes_among(np.vstack([x, x_test]))
    dataset = Dataset.of_arrays(*(np.array(each) for each in (x, y, x_test, y_test, probes)))
    return replace(dataset, inputs=names or dataset.inputs)


def data_settings(source: Any) -> tuple[Settings, dict[str, Any]]:
    """The flags that describe these data, and the object itself if they cannot."""
    if isinstance(source, tuple | list):
        return {"data.file": ARRAYS, "data.standardize": False}, {"data.file": _arrays(source)}
    if isinstance(source, TableOptions):
        return {f"data.{entry.name}": getattr(source, entry.name) for entry in fields(TableOptions)}, {}
    if callable(source):
        source = data.GPTeacher(source) if _takes_two_points(source) else data.FunctionTeacher(source)
    if not isinstance(source, Teacher):
        raise InputError(f"the data are a {type(source).__name__}; give (x, y), a teacher or a TableFile")
    values = source.options()
    name = "torus" if type(source) is data.TorusTeacher else values.get("kernel")
    if type(source) in (data.GPTeacher, data.TorusTeacher) and isinstance(name, str):
        names = (entry.name for entry in fields(TeacherOptions) if entry.name in values)
        return {f"data.{each}": values[each] for each in names} | {"data.teacher": name}, {}
    shared = {f"data.{name}": values[name] for name in SHARED if name in values}
    return shared | {"data.teacher": label(values.get("function", source))}, {"data.teacher": source}
