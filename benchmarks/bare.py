"""Let fl's samplers import on a machine that has only JAX, Flax, optax, BlackJAX and Orbax.

The other packages that they import annotate shapes, validate users' settings, find the cache folder, read a
job's limits and limit CPU threads. The accelerator checks need none of that, so any that is missing gets an
idle stand-in.
"""

import contextlib
import dataclasses
import importlib.util
import os
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import psutil  # Orbax needs it too.


class _Annotation:
    def __class_getitem__(cls, _: Any) -> type:
        return cls


_SHAPED = (
    "Array",
    "ArrayLike",
    "Bool",
    "Complex",
    "Float",
    "Int",
    "Key",
    "PRNGKeyArray",
    "ScalarLike",
    "Shaped",
)
STAND_INS = {
    "dask.system": SimpleNamespace(cpu_count=os.cpu_count),
    "distributed": SimpleNamespace(
        system=SimpleNamespace(memory_limit=lambda: psutil.virtual_memory().total)
    ),
    "jaxtyping": SimpleNamespace(**dict.fromkeys(_SHAPED, _Annotation)),
    "platformdirs": SimpleNamespace(user_cache_path=lambda name: Path(tempfile.gettempdir(), name)),
    "pydantic": SimpleNamespace(
        ConfigDict=dict,
        TypeAdapter=lambda *_, **__: SimpleNamespace(validate_python=lambda value: value),
        Field=lambda **_: None,
        model_validator=lambda **_: lambda check: check,
        dataclasses=SimpleNamespace(
            dataclass=lambda cls, config, **kinds: dataclasses.dataclass(cls, **kinds)
        ),
    ),
    "threadpoolctl": SimpleNamespace(
        ThreadpoolController=lambda: SimpleNamespace(limit=lambda limits: contextlib.nullcontext()),
        threadpool_limits=lambda limits: contextlib.nullcontext(),
    ),
}

sys.modules.update(
    {name: fake for name, fake in STAND_INS.items() if not importlib.util.find_spec(name.partition(".")[0])}
)
