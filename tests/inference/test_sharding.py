import os
import subprocess
import sys
from pathlib import Path

import pytest

ABSENT = """dask distributed jaxtyping matplotlib mlflow pandas platformdirs pydantic sklearn threadpoolctl
tomli_w tqdm tyro"""
BENCHMARK = f"""
import runpy, sys
sys.modules.update(dict.fromkeys({ABSENT.split()}))
runpy.run_module("benchmarks.accelerator", run_name="__main__")
"""
CLUSTER = """
from fl.studies.execution.cards import OwnCard
from fl.studies.execution.cluster import connected

def where():
    import jax.numpy as jnp
    from fl.accelerator import devices
    return [device.id for device in devices()], jnp.ones(2).device.id

with connected(None, 2) as client:
    client.register_plugin(OwnCard(2, ["0", "1", "2"]))
    print(sorted(client.run(where).values()))
"""


def on_three_devices(program, *arguments, **settings):
    done = subprocess.run(
        [sys.executable, "-c", program, *arguments],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "3"} | settings,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_accelerator_checks_pass_on_three_virtual_devices_without_the_other_packages():
    arguments = "--cases tiny --precisions float64 --programs early-stopping --chains"
    printed = on_three_devices(BENCHMARK, *arguments.split())
    assert "on 3 ×" in printed and printed.count("pass ") == 4


@pytest.mark.slow
def test_sharded_samplers_follow_the_cpu_and_lower_for_cuda():
    """One program of each family. The benchmark itself runs them all, which takes minutes."""
    programs = ["lifted", "outlying", "bernoulli", "sghmc", "mclmc"]
    arguments = ["--cases", "--chains", "--programs", *programs]
    printed = on_three_devices(BENCHMARK, *arguments, JAX_DISABLE_MOST_OPTIMIZATIONS="1")
    assert printed.count("pass ") == len(programs)


@pytest.mark.slow
def test_each_local_worker_computes_on_a_device_of_its_own():
    assert on_three_devices(CLUSTER).strip() == "[([0], 0), ([1], 1)]"
