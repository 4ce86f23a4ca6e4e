"""Where rows come from: teachers and tables. Each source is imported only when it is needed."""

from typing import TYPE_CHECKING

from fl.config import Config
from fl.data.dataset import Dataset

if TYPE_CHECKING:
    from fl.kernels import Kernel


def load_dataset(config: Config) -> Dataset:
    """The rows that a config reads or draws."""
    if config.data.file is not None:
        from fl.data.table import load_table

        return load_table(config)
    if config.data.teacher == "torus":
        from fl.data.torus import load_torus

        return load_torus(config)
    from fl.data.teacher import load_teacher

    return load_teacher(config)


def teacher_kernel(config: Config) -> "Kernel":
    """The teacher's kernel, with no function drawn."""
    if config.data.teacher == "torus":
        from fl.data.torus import torus_kernel

        return torus_kernel(config)
    from fl.data.teacher import named_teacher

    return named_teacher(config)
