"""Every public name has a docstring with an example, the examples run, and the reference lists them."""

import doctest
import importlib
import inspect
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fl
from fl.metrics import layer_cka, ntk, ntk_limit

ROOT = Path(__file__).parents[2]
PACKAGES = [
    importlib.import_module(f"fl{name}")
    for name in (
        "",
        ".data",
        ".finite_width",
        ".inference",
        ".kernels",
        ".likelihoods",
        ".models",
        ".sklearn",
    )
]
PUBLIC = {
    f"{package.__name__}.{name}": found
    for package in PACKAGES
    for name in package.__all__
    if inspect.isfunction(found := getattr(package, name))
    or (inspect.isclass(found) and found.__module__.startswith("fl."))
} | {f"fl.metrics.{function.__name__}": function for function in (layer_cka, ntk, ntk_limit)}
WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts)
    for path in sorted((ROOT / "fl").rglob("*.py"))
    if ">>> " in path.read_text("utf-8")
]


def test_every_public_name_has_an_example_and_is_in_the_reference():
    assert [name for name, found in PUBLIC.items() if ">>> " not in (found.__doc__ or "")] == []
    listed = re.findall(r"^::: (\S+)", (ROOT / "docs" / "reference.md").read_text("utf-8"), re.M)
    assert sorted(listed) == sorted(PUBLIC)


@pytest.mark.usefixtures("no_figures")
@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_the_examples_in_docstrings_run(module):
    known = {"fl": fl, "np": np, "jax": jax, "jnp": jnp}
    outcome = doctest.testmod(importlib.import_module(module), globs=known, verbose=False)
    assert outcome.attempted and not outcome.failed
