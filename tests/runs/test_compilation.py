"""What a run compiles, counted at XLA's door, where programs too small for JAX's own count also pass."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
import json, sys
from fl.runs.interpreter import collect_seldom

collect_seldom()
import fl, fl.backend, fl.plots.saving
from jax._src import compiler

compiled, compile_and_load = [], compiler.backend_compile_and_load

def counted(backend, module, *args, **options):
    compiled[-1].append(str(module.operation.attributes["sym_name"]))
    return compile_and_load(backend, module, *args, **options)

compiler.backend_compile_and_load = counted
# The figures are still made, since that calls JAX, but they are not rendered.
fl.plots.saving.save_png = lambda figure, path: path.touch()
for settings in json.loads(sys.argv[2]):
    compiled.append([])
    fl.run(settings, store=sys.argv[1])
print(json.dumps(compiled))
"""
DATA = {"data.teacher": "matern32", "data.n_train": 24, "data.n_test": 12}
GP = DATA | {"model.kind": "gp"}
BNN = DATA | {"model.width": 4, "inference.chains": 2, "inference.warmup": 12, "inference.draws": 12}
CHANGES = (
    {"seed": 1, "model.lengthscale": 0.05, "data.lengthscale": 0.3},
    {"seed": 2, "model.lengthscale": 2, "model.noise": 1, "data.noise": 0.02},
)


@pytest.mark.parametrize("model", [GP, pytest.param(BNN, marks=pytest.mark.slow)], ids=["gp", "bnn"])
def test_a_second_run_with_another_seed_lengthscale_or_noise_compiles_nothing(model, store, tmp_path):
    def compiled_by(runs, hash_seed):
        """In a process of their own, whose sets have another order."""
        settings = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache"), "PYTHONHASHSEED": hash_seed}
        settings["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "True"
        done = subprocess.run(
            [sys.executable, "-c", PROGRAM, store, json.dumps(runs)],
            cwd=Path(__file__).parents[2],
            env=os.environ | settings,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    assert len(compiled_by([model], "1")[0]) > 10
    assert compiled_by([model | change for change in CHANGES], "2") == [[], []]
