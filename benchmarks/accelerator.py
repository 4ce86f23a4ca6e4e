"""The checks and the benchmark for a GPU. They need only JAX, Flax, optax, BlackJAX and Orbax.

    python -m benchmarks.accelerator

It exits 1 if a check fails. With JAX_NUM_CPU_DEVICES=2 the same programs run, sharded, on a CPU.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import benchmarks.bare  # noqa: F401

# isort: split
import jax
import numpy as np

from benchmarks import batched
from benchmarks.references import LIMIT, largest_z, method_for
from fl import accelerator
from fl.inference import fit, run_method
from fl.inference.chains import advance_together
from fl.inference.collapsed.batch import fit_together
from fl.inference.collapsed.iteration import step
from fl.runs import checkpoints

SHORT = {"warmup": 10, "draws": 10}


def verdict(passed: bool, what: str) -> bool:
    print("pass" if passed else "FAIL", what, flush=True)
    return passed


def matches_reference(case: str, precision: str) -> bool:
    with batched.lowering_for_cuda() as programs:
        posterior = fit(method_for(case, precision=precision, warmup=150, draws=500, rungs=1))
    faults = [fault for program in programs for fault in batched.cuda_faults(program)]
    z, spoilt = largest_z(posterior.monitors, case), any("rounding" in text for text in posterior.warnings)
    rounding = f", rounding {posterior.metrics['mcmc/rounding']:.1g} nats" if precision == "float32" else ""
    found = f"{case} in {precision}: largest z {z:.1f}{rounding}"
    return verdict(z < LIMIT and not spoilt and not faults, ", but it ".join([found, *faults]))


def follows_the_cpu(name: str, case: batched.Case) -> bool:
    gap, faults = batched.check(case)
    return verdict(
        not faults, ", but it ".join([f"{name} in a batch is within {gap:.0e} of the CPU", *faults])
    )


def resumes(case: str) -> bool:
    longer = method_for(case, warmup=10, draws=25)
    straight = fit(longer)
    with tempfile.TemporaryDirectory() as folder:
        checkpoints.save(Path(folder), run_method(method_for(case, **SHORT)), checkpoints.Cost())
        jax.clear_caches()  # A new process has only the programs that are on disk.
        resumed = fit(longer, checkpoints.restore(Path(folder), longer)[0])
    same = jax.tree.all(jax.tree.map(np.array_equal, resumed.theta, straight.theta))
    return verdict(same, f"{case} resumed from Orbax gives the same bits")


def batches_data_sets(case: str) -> bool:
    methods = [method_for(case, seed, **SHORT) for seed in range(3)]
    for seed, method in enumerate(methods):
        method.problem = method.problem._replace(y=method.problem.y + 0.1 * seed)
    pairs = zip(fit_together(methods), map(fit, methods), strict=True)
    gap = max(np.abs(a.monitors["log_evidence"] - b.monitors["log_evidence"]).max() for a, b in pairs)
    return verdict(gap < 1e-4, f"three data sets together follow each alone, within {gap:.0e} nats")


def iterations_per_second(data_sets: int, chains: int, precision: str, steps: int = 50) -> float:
    methods = [method_for("wide-short", seed, chains=chains) for seed in range(data_sets)]
    problems = [method.chains_of(method.init()) for method in methods]
    for count in (1, steps):
        began = time.perf_counter()
        advance_together(step, problems, 0, count, precision == "float32")
    return data_sets * chains * steps / (time.perf_counter() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    programs = batched.cases()
    parser.add_argument("--programs", nargs="*", choices=programs, default=[*programs], metavar="NAME")
    parser.add_argument("--cases", nargs="*", default=["tiny", "narrow", "wide-long", "wide-short"])
    parser.add_argument("--precisions", nargs="+", default=["float64", "float32"])
    parser.add_argument("--chains", nargs="*", type=int, default=[4, 64, 1024], help="totals to time")
    options = parser.parse_args()
    print(f"JAX {jax.__version__} on {jax.local_device_count()} × {jax.devices()[0].device_kind}")
    if not accelerator.batched():
        parser.error("there is no accelerator; set JAX_NUM_CPU_DEVICES=2 to run its programs on this CPU")
    if limit := accelerator.device_memory():
        print(f"Each gives this process {limit / 2**30:.1f} GiB.")
    passed = [follows_the_cpu(name, programs[name]) for name in options.programs]
    passed += [
        matches_reference(case, precision) for case in options.cases for precision in options.precisions
    ]
    passed += [check(case) for case in options.cases[:1] for check in (batches_data_sets, resumes)]
    shapes = [(1, total) for total in options.chains] + [(n // 4, 4) for n in options.chains[1:2]]
    first = None
    for shape in ((*shape, precision) for shape in shapes for precision in options.precisions):
        rate = iterations_per_second(*shape)
        first = first or rate
        print(
            "{} data sets × {} chains in {}:".format(*shape), f"{rate:.0f} iterations/s, {rate / first:.2f}×"
        )
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
