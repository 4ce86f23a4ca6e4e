import os
import subprocess
import sys
from pathlib import Path

ABSENT = "jaxtyping matplotlib mlflow pandas platformdirs pydantic sklearn threadpoolctl tomli_w tqdm tyro"
PROGRAM = f"""
import runpy, sys
sys.modules.update(dict.fromkeys({ABSENT.split()}))
runpy.run_module("benchmarks.accelerator", run_name="__main__")
"""


def test_the_accelerator_checks_pass_on_three_virtual_devices_without_the_other_packages():
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM, "--cases", "tiny", "--precisions", "float64", "--chains"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "3"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "on 3 ×" in done.stdout
    assert done.stdout.count("pass ") == 3
