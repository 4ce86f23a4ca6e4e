"""`--data.*` flags as a teacher or a table, and back."""

import inspect
from dataclasses import asdict, fields, replace
from typing import Any, cast, get_args

import numpy as np

from fl import data
from fl.arrays import as_pairs, by_name, column_names
from fl.config import Config, DataConfig
from fl.config.adapters.shared import label, own_class, own_function
from fl.config.files import Settings, flag
from fl.config.references import ARRAYS, IN_MEMORY, Reference, is_reference
from fl.config.teacher import LAWS, SIZES, TeacherOptions
from fl.config.user_code import Code
from fl.config.wording import in_flags
from fl.data.array_labels import are_labels
from fl.data.dataset import MAX_PROBES, Dataset
from fl.data.downstream import Downstream, downstream_tasks
from fl.data.labelled_arrays import as_asked, as_classes, with_text_labels
from fl.data.labels import Labels
from fl.data.table.options import TableOptions
from fl.data.teacher import Teacher, UniformTeacher
from fl.data.teacher_options import INDEX_TEACHERS
from fl.errors import CodeError, InputError
from fl.fitting import probes_among
from fl.kernels import Kernel

SHARED = tuple(sorted(SIZES - {"teacher"} | {"input_range", "gap", "shift"}))
"""The flags that a teacher of the user's own may have."""
UNLESS_GIVEN = tuple(sorted(LAWS | {"labels"}))
"""Those that are unset unless they are given, and so leave a teacher's own values alone."""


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
    for name in (name for name in UNLESS_GIVEN if getattr(config, name) is not None):
        if issubclass(cls, UniformTeacher):
            flags[name] = getattr(config, name)
        elif name != "labels":
            raise InputError(f"{flag('data.' + name)} does nothing with {reference.name}; leave it out")
    return cls(**options | flags)


def source_of(config: DataConfig, code: Code) -> "Teacher | data.TableFile":
    """The teacher or the table that the flags describe."""
    if config.file is not None:
        return data.TableFile(**{entry.name: getattr(config, entry.name) for entry in fields(data.TableFile)})
    if is_reference(config.teacher):
        return _own_teacher(config, code)
    if config.teacher == "torus" and config.labels:
        raise InputError("the torus teacher draws no labels; choose another --data.teacher")
    cls = _named_teachers().get(config.teacher, data.GPTeacher)
    values: dict[str, Any] = vars(config) | {"kernel": config.teacher}
    if is_reference(config.link):
        values["link"] = own_function(code, "data.link", values["link"])
    return cls(**{name: values[name] for name in cls.option_names() if values[name] is not None})


def _named_teachers() -> dict[str, type[Teacher]]:
    """Any other name is that of a kernel."""
    return {
        "torus": data.TorusTeacher,
        "single-index": data.SingleIndexTeacher,
        "multi-index": data.MultiIndexTeacher,
    }


def labels_of(config: Config) -> Labels | None:
    """The form of y that the flags ask for. A likelihood of classes asks for its own."""
    likelihood, labels = config.model.likelihood, config.data.labels
    if likelihood not in get_args(Labels):
        return labels
    if labels not in (None, likelihood):
        raise InputError(f"--data.labels {labels} does not fit --model.likelihood {likelihood}; leave it out")
    return cast(Labels, likelihood)


def _for_the_likelihood(dataset: Dataset, config: Config) -> Dataset:
    """A likelihood of numbers is fitted to classes only if they were asked for, and then as 0 and 1."""
    likelihood = config.model.likelihood
    if not dataset.classes or likelihood not in ("gaussian", "student-t"):
        return dataset
    form = "bernoulli" if len(dataset.targets) == 1 else "categorical"
    if not (config.data.labels or config.data.classes):
        raise InputError(
            f"the target holds classes, which --model.likelihood {likelihood} does not describe; use "
            f"--model.likelihood {form}, or regress on their zeros and ones by adding --data.labels {form}"
        )
    notes = [note for note in dataset.notes if not note.startswith("Classifying")]
    notes.append(f"The likelihood is {likelihood}, so the classes are fitted as numbers, 0 and 1.")
    # A teacher's f holds logits, which such a fit does not estimate.
    return replace(dataset, classes=(), truth=None, notes=tuple(notes))


def dataset_of(config: Config, code: Code, raw_targets: bool = False) -> Dataset:
    """The rows that a config reads or draws. With `raw_targets`, a table's targets keep their units."""
    labels = labels_of(config)
    if config.data.file == ARRAYS:
        if "data.file" not in code.objects:
            raise InputError(
                "this config's rows were arrays; give them again, as fl.run(config, data=(x, y))"
            )
        return _for_the_likelihood(as_asked(code.objects["data.file"], labels), config)
    source = source_of(replace(config.data, labels=labels), code)
    dataset = (
        source.load(config.streams)
        if isinstance(source, Teacher)
        else source.load(config.streams, raw_targets)
    )
    if labels and not dataset.classes:
        dataset = as_classes(dataset, labels)  # A teacher of the user's own has drawn them as numbers.
    dataset = _for_the_likelihood(dataset, config)
    drawn = {"data": asdict(config.data)} if "data" in dataset.source else {}
    return replace(dataset, notes=tuple(map(in_flags, dataset.notes)), source=dataset.source | drawn)


def true_kernel_of(config: Config, code: Code) -> Kernel | None:
    if config.data.teacher in INDEX_TEACHERS:
        return None  # Its link may be code, which is not needed here.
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
    if are_labels(given[1], asked=True):
        blank = [np.zeros(len(each)) if place % 2 else each for place, each in enumerate(given)]
        return with_text_labels(_arrays(blank), given[1], given[3] if given[2:] else ())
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
        return {f"data.{entry.name}": getattr(source, entry.name) for entry in fields(TableOptions)} | {
            "data.labels": getattr(source, "labels", None)
        }, {}
    if callable(source):
        source = data.GPTeacher(source) if _takes_two_points(source) else data.FunctionTeacher(source)
    if not isinstance(source, Teacher):
        raise InputError(f"the data are a {type(source).__name__}; give (x, y), a teacher or a TableFile")
    # An option that is unset as a flag stays so, unless the teacher was given it.
    unset = {*UNLESS_GIVEN, "link", "indices"} - (
        source.given().keys() if isinstance(source, UniformTeacher) else set()
    )
    values = {name: value for name, value in source.options().items() if name not in unset}
    named = {cls: name for name, cls in _named_teachers().items()} | {data.GPTeacher: values.get("kernel")}
    if isinstance(name := named.get(type(source)), str) and isinstance(values.get("link", ""), str):
        names = (
            each for each in (*(entry.name for entry in fields(TeacherOptions)), "labels") if each in values
        )
        return {f"data.{each}": values[each] for each in names} | {"data.teacher": name}, {}
    shared = {f"data.{name}": values[name] for name in (*SHARED, *UNLESS_GIVEN) if name in values}
    return shared | {"data.teacher": label(values.get("function", source))}, {"data.teacher": source}
