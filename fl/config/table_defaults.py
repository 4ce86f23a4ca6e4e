"""The BNN of a table whose config describes no model. benchmarks/table_defaults.py measures it."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from fl.config.model import ModelConfig
from fl.config.unset import is_usual
from fl.config.wording import flag
from fl.data.idx import image_shape
from fl.options import Prior

WIDTH = 64
FREQUENCIES = "matern52"
"""Their heavy tails let a few units fit steps and waves that are far shorter than the lengthscale."""
CENTRES = {"variance": 2.0, "noise": 0.3}
"""The lengthscales' is 2√inputs, so that the prior's functions are as smooth with any number of inputs."""
PRIOR_WIDTHS = {"lengthscale": 3.0, "variance": 3.0, "noise": 1.5}
"""An irrelevant input needs a very long lengthscale, and a trend needs that and a large variance too."""
NEUTRAL = ("kind", "table_defaults", "likelihood", "tail", "noise_varies_with")
"""Giving these leaves the defaults on. Any other keeps the model that it has always described."""


def _is_given(model: ModelConfig, name: str) -> bool:
    value = getattr(model, name)
    return bool(value) if name in ("output_bias", "tau") else value is not None and not is_usual(value)


def _given(model: ModelConfig) -> list[str]:
    return [name for name in vars(model) if name not in NEUTRAL and _is_given(model, name)]


def _may_have_them(model: ModelConfig, file: str | None) -> bool:
    """The text of a target must have become a likelihood by now, or else it is taken for numbers."""
    of_numbers = model.likelihood in (None, "gaussian", "student-t")
    return model.kind == "bnn" and of_numbers and file is not None and not image_shape(file)


def has_table_defaults(model: ModelConfig, file: str | None) -> bool:
    """Whether these unresolved options, on this data file, take the defaults for a table."""
    wanted = not _given(model) if model.table_defaults is None else model.table_defaults
    return wanted and _may_have_them(model, file)


def with_table_defaults(model: ModelConfig, dim: int, learn: Collection[str]) -> ModelConfig:
    """The options, with those that are not given filled in for a table of `dim` inputs."""
    values: dict[str, Any] = CENTRES | {"lengthscale": round(2 * dim**0.5, 2)}
    values |= {f"{name}_prior": Prior(width=width) for name, width in PRIOR_WIDTHS.items() if name in learn}
    values |= {} if model.widths else {"width": WIDTH}
    values |= {"kernel": FREQUENCIES} if model.activation == "cos" else {}
    return replace(model, **{name: value for name, value in values.items() if not _is_given(model, name)})


def notes_on_defaults(asked: ModelConfig, file: str | None) -> tuple[str, ...]:
    """A sentence on whether the defaults for a table hold, unless the user has left no doubt."""
    if not _may_have_them(asked, file):
        idle = "--model.table-defaults does nothing here, since they are for a BNN on a table of numbers."
        return (idle,) if asked.table_defaults else ()
    if asked.table_defaults is not None:
        return ()
    if not (given := _given(asked)):
        return (
            f"The BNN has the defaults for a table ({WIDTH} cosine units with Matérn frequencies, and a "
            "learned lengthscale for each input), which most --model flags turn off unless you add "
            "--model.table-defaults.",
        )
    if asked.learn is not None and asked.lengthscale is not None:
        return ()  # It sets its own scales, as a stored config does.
    return (
        f"Since {flag('model.' + given[0])} is given, the BNN has the general defaults, which often predict "
        "a table worse; add --model.table-defaults to keep those for a table.",
    )
