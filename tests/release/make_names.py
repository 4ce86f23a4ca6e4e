"""Record the modules, public names and flags of the release, commit 8d24268, in `names.json`.

Run it only against that release: `PYTHONPATH=RELEASE python tests/release/make_names.py`.
"""

import enum
import importlib
import inspect
import json
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

from flax import nnx

import fl
import fl.cli

MENTIONED = {
    "fl.cli": "main",
    "fl.config.names": "ModelKind MethodName",
    "fl.data": "load_dataset",
    "fl.experiment": "prepare",
    "fl.inference.chains": "advance_chains",
    "fl.inference.objective": "Objective",
    "fl.inference.optimiser": "Optimiser",
    "fl.inference.sampler": "Sampler",
    "fl.inference.together": "fit_together",
    "fl.models.base": "Offer",
    "fl.models.latent": "Latent hyper",
    "fl.studies.crossed": "crossed",
    "fl.theory.aliasing": "Spectrum",
    "fl.theory.decompositions": "sequential_variance",
    "fl.theory.learning_curves": "Spectra",
    "fl.theory.misspecified": "variable_coefficient jump_position deterministic_truth",
    "fl.theory.rates": "asymptotic_terms decay_rate contraction_rate",
    "fl.theory.torus": "draw losses",
    "fl.theory.torus_error": "interpolation_error",
}
"""What the manual names beside the entries of `__all__`. `main` is the `fl` command."""
METHODS = {
    "fl:Result": "predict gram transfer downstream to_arviz",
    "fl:Study": "measure figure",
    "fl.inference:Method": "init plan advance finish",
    "fl.inference:Prediction": "quantile",
    "fl.inference.optimiser:Optimiser": "objectives",
    "fl.inference.sampler:Sampler": "initial_state sample",
    "fl.kernels:Kernel": "diagonal spectral_density spectrum",
    "fl.models:FeatureModel": "features width",
    "fl.models:Model": "gram theta at draw_theta log_evidence",
    "fl.models.latent:Latent": "law",
    "fl.sklearn:Regressor": "fit predict gram to_arviz",
}
"""Those that the manual calls or overrides."""


def parameters(value):
    """In order. `*` comes before those that must be named, and `=` after one that has a default."""
    if not (inspect.isfunction(value) or inspect.isclass(value)) or isinstance(value, enum.EnumType):
        return None
    try:
        found = inspect.signature(value.__init__ if is_module(value) else value).parameters.values()
    except ValueError:
        return None
    words = []
    for each in found:
        if each.name == "self" or each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            continue
        words += ["*"] * (each.kind == each.KEYWORD_ONLY and "*" not in words)
        words.append(each.name + "=" * (each.default is not each.empty))
    return " ".join(words)


def is_module(value):
    """Flax's metaclass hides the parameters of a module's constructor."""
    return inspect.isclass(value) and issubclass(value, nnx.Module)


def flags_of(command):
    """Those at the start of a line of its help, where each stands with any opposite."""
    words = [sys.executable, "-c", "from fl.cli import main; main()", command, "--help"]
    text = subprocess.run(words, capture_output=True, check=True, encoding="utf-8").stdout
    entries = re.findall(r"^│ (--[\w.-]+)(?:, (--[\w.-]+))?", text, re.M)
    assert entries, text
    return sorted({flag for entry in entries for flag in entry if flag})


def main():
    modules = ["fl", *sorted(module.name for module in pkgutil.walk_packages(fl.__path__, "fl."))]
    names = []
    for module in modules:
        listed = getattr(importlib.import_module(module), "__all__", [])
        names += [f"{module}:{name}" for name in (*listed, *MENTIONED.get(module, "").split())]
    names += [f"{owner}.{name}" for owner, methods in METHODS.items() for name in methods.split()]
    record = {
        "modules": modules,
        "names": {name: parameters(pkgutil.resolve_name(name)) for name in sorted(names)},
        "flags": {command: flags_of(command) for command in fl.cli.COMMANDS},
    }
    Path(__file__).with_name("names.json").write_text(json.dumps(record, indent=1) + "\n")


if __name__ == "__main__":
    main()
