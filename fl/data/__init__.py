"""Where rows come from: teachers and tables."""

import importlib

from fl.config import Config
from fl.data.dataset import Dataset


def load_dataset(config: Config) -> Dataset:
    """The rows that a config reads or draws. Each loader is imported only when it is needed."""
    if config.data.file is not None:
        source = "table"
    else:
        source = "torus" if config.data.teacher == "torus" else "teacher"
    return getattr(importlib.import_module(f"fl.data.{source}"), f"load_{source}")(config)
