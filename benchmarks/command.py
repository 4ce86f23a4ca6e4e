"""What a whole `train.py` command costs, beside its imports and beside an earlier release.

    git worktree add /tmp/release 8d24268
    uv run python -m benchmarks.command /tmp/release [--seeds 3] [--parts closed-form headline]

Every figure is the CPU time, user and system, of a fresh process from its start to its exit. Each checkout
has its own store and compilation cache, which a first run with seed 0 fills. The commands then take turns.

The imports that count as unavoidable are those of `UNAVOIDABLE`: the libraries without which no tracked run
with figures can be written. fl's own modules count against fl, and so do Dask and all else that it imports.
They are timed twice: as a plain script pays for them, and with the garbage collector off and no clean-up at
exit, which is the least that they can cost.

The ESS is the smallest bulk ESS over a Gram row, f at the probes and the log evidence. It is computed here
from the stored draws, in the same way for both checkouts, and is not timed. A compiled program is one that
JAX looked for in its cache and did not find, however small.
"""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import mean, median
from typing import Literal, NamedTuple

import tyro

UNAVOIDABLE = (
    "jax",
    "flax.nnx",
    "scipy.linalg",
    "scipy.special",
    "mlflow",
    "mlflow.store.tracking.sqlalchemy_store",
    "matplotlib.figure",
    "matplotlib.backends.backend_agg",
    "pydantic",
    "tyro",
)
IMPORTS = f"import {', '.join(UNAVOIDABLE)}"
BAREST_IMPORTS = f"import gc, os; gc.disable(); {IMPORTS}; os._exit(0)"
CLOSED_FORM = ("--model.kind", "gp", "--data.teacher", "matern32")
HEADLINE = ("--model.width", "128", "--data.teacher", "matern32")
CHANGES = (("--model.lengthscale", "0.2"), ("--model.noise", "0.3"), ("--data.noise", "0.05"))
FEW_DRAWS = ("--inference.draws", "40")
"""A short run compiles the same programs as a long one."""
MISS = "PERSISTENT COMPILATION CACHE MISS"
LOGGING_MISSES = """
import logging, runpy, sys
logger = logging.getLogger("jax._src.compiler")
logger.setLevel(logging.DEBUG)
logger.addHandler(logging.StreamHandler())
logger.propagate = False
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""
SETTINGS = {"MLFLOW_DISABLE_TELEMETRY": "true"}
UNSET = ("PYTHONDONTWRITEBYTECODE", "MLFLOW_TRACKING_URI")


class Process(NamedTuple):
    seconds: float
    peak_gib: float
    compiled: int
    output: str


def python(*args: str, **settings: str) -> Process:
    inherited = {name: value for name, value in os.environ.items() if name not in UNSET}
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        child = subprocess.Popen(
            [sys.executable, *args], stdout=output, stderr=errors, env=inherited | SETTINGS | settings
        )
        _, child.returncode, usage = os.wait4(child.pid, 0)
        output.seek(0)
        errors.seek(0)
        if child.returncode:
            raise SystemExit(f"python {' '.join(args)} failed:\n{errors.read()[-2000:]}")
        gib = usage.ru_maxrss / 2 ** (30 if sys.platform == "darwin" else 20)
        compiled = sum(MISS in line for line in errors)
        return Process(usage.ru_utime + usage.ru_stime, gib, compiled, output.read())


@dataclass(frozen=True)
class Checkout:
    name: str
    root: Path
    store: Path

    def train(self, *flags: str, seed: int = 0) -> Process:
        self.store.mkdir(exist_ok=True)
        return python(
            *("-P", "-c", LOGGING_MISSES, str(self.root / "train.py")),
            *(*flags, "--seed", str(seed), "--store", str(self.store), "--json"),
            PYTHONPATH=str(self.root),
            JAX_COMPILATION_CACHE_DIR=str(self.store / "cache"),
        )

    def fill_cache(self, *flags: str) -> None:
        if not (run := self.train(*flags)).compiled:
            raise SystemExit(f"JAX no longer logs {MISS!r}, so compiled programs cannot be counted")
        print(f"A first run of {self.name} compiles {run.compiled} programs, and takes {run.seconds:.1f} s.")


def mixing_of(run: Process, store: Path) -> tuple[float, float]:
    """The ESS and R-hat of a run's stored draws."""
    import jax

    import fl
    from fl.inference.mcmc.diagnostics import diagnose, monitor

    result = fl.load(json.loads(run.output)["run_id"], store=store)
    values = result.posterior.each(monitor, jax.random.key(0), result.dataset.probes)
    chains = {
        name: each.reshape(result.posterior.chains, -1, *each.shape[1:]) for name, each in values.items()
    }
    diagnosis = diagnose(chains, tails=False)
    assert diagnosis is not None
    return diagnosis.ess_bulk, diagnosis.rhat


def closed_form(now: Checkout, release: Checkout, repeats: int) -> None:
    """Each repeat has a new seed, and another lengthscale or noise."""
    for checkout in now, release:
        checkout.fill_cache(*CLOSED_FORM)
    rounds = [
        {
            **{
                each.name: each.train(*CLOSED_FORM, *CHANGES[turn % len(CHANGES)], seed=turn + 1)
                for each in (now, release)
            },
            "imports": python("-c", IMPORTS),
            "barest imports": python("-c", BAREST_IMPORTS),
        }
        for turn in range(repeats)
    ]
    print(f"\ntrain.py {' '.join(CLOSED_FORM)}: medians of {repeats}")
    print(f"{'':16}{'CPU s':>7}{'peak GiB':>10}{'compiled':>10}{'this / that':>13}   range")
    for name in rounds[0]:
        seconds, gib, *_ = zip(*(each[name] for each in rounds), strict=True)
        compiled = max(each[name].compiled for each in rounds)
        ratios = [each[now.name].seconds / each[name].seconds for each in rounds]
        print(
            f"{name:16}{median(seconds):7.1f}{median(gib):10.2f}{compiled:10}{median(ratios):13.2f}"
            f"   {min(ratios):.2f} to {max(ratios):.2f}"
        )


def headline(now: Checkout, release: Checkout, seeds: int) -> None:
    for checkout in now, release:
        checkout.fill_cache(*HEADLINE, *FEW_DRAWS)
    print(f"\ntrain.py {' '.join(HEADLINE)}")
    print(f"{'':16} seed  CPU s  inference  peak GiB  compiled    ESS  R-hat  ESS/s")
    rates: dict[Checkout, list[float]] = {now: [], release: []}
    for seed in range(1, seeds + 1):
        for checkout in now, release:
            run = checkout.train(*HEADLINE, seed=seed)
            ess, rhat = mixing_of(run, checkout.store)
            inference = json.loads(run.output)["metrics"]["cost/cpu_seconds"]
            rates[checkout].append(ess / run.seconds)
            print(
                f"{checkout.name:16}{seed:5}{run.seconds:7.1f}{inference:11.1f}{run.peak_gib:10.2f}"
                f"{run.compiled:10}{ess:7.0f}{rhat:7.3f}{ess / run.seconds:7.1f}"
            )
    ratio = mean(rates[now]) / mean(rates[release])
    print(f"Effective samples per CPU second: {ratio:.2f} times the release's.")


def main(
    release: tyro.conf.Positional[Path],
    parts: tuple[Literal["closed-form", "headline"], ...] = ("closed-form", "headline"),
    repeats: int = 3,
    seeds: int = 3,
) -> None:
    """`release` is a checkout to compare with. The closed form has `repeats`, and the headline `seeds`."""
    if not (release / "train.py").is_file():
        raise SystemExit(
            f"{release} is not a checkout of fl; make one with git worktree add {release} COMMIT"
        )
    with tempfile.TemporaryDirectory() as folder:
        now = Checkout("this checkout", Path(__file__).resolve().parents[1], Path(folder, "now"))
        earlier = Checkout("the release", release.resolve(), Path(folder, "release"))
        if "closed-form" in parts:
            closed_form(now, earlier, repeats)
        if "headline" in parts:
            headline(now, earlier, seeds)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
