"""Each method and likelihood as a batched program, against the same chains run one by one on the CPU."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any, NamedTuple
from unittest import mock

import jax
import numpy as np

from fl.fitting import problem_of
from fl.inference import Method, Progress, chains, method_class
from fl.inference.binding import HOMES, bound, ready
from fl.inference.loop import absorbed
from fl.likelihoods import Gaussian
from fl.models import BNN, GP, ModelSpec

STEPS, STAGED_WARMUP = 3, 4
"""A warm-up in stages, which begins with Adam, is taken whole before the steps."""
TOLERANCE = 1e-5
"""So few steps amplify rounding to far less than this, and a wrong step errs by far more."""
WITHOUT_CHAINS = ("exact", "kernel-search")
SMALL = {"chains": 4, "starts": 4, "members": 4, "particles": 8, "batch_size": 8}
SMALL |= {"tree_depth": 3, "cycle_steps": 8}
"""Options for the methods that have them. Long trajectories are chaotic, so no two machines agree on one."""

RNG = np.random.default_rng(0)
X, NOISE = np.sort(RNG.uniform(-2, 2, 16)), RNG.normal(size=(16, 2))
Y = np.sin(2 * X) + 0.3 * NOISE[:, 0]
WITH_GAPS = np.where(np.eye(16, 2, dtype=bool), np.nan, Y[:, None] + 0.3 * NOISE)
NETWORK, PROCESS = BNN(width=4, noise=0.3), GP(noise=0.3, learn=("lengthscale",))


class Case(NamedTuple):
    method: str
    model: ModelSpec
    options: tuple[tuple[str, Any], ...] = ()
    y: np.ndarray = Y
    errors: float | None = None
    marks: tuple[tuple[str, int], ...] = ()
    """Choices that a warm-up would have made."""

    def bound(self) -> Method:
        cls = method_class(self.method)
        options = {name: value for name, value in SMALL.items() if name in cls.option_names()}
        options |= {"warmup": STAGED_WARMUP} if "cycle_steps" in options else {}
        problem = problem_of(self.model, X, self.y, errors=self.errors)
        problem = problem._replace(probes=jax.device_put(X[::4, None]))
        return ready(bound(cls(**options | dict(self.options)), problem, jax.random.key(0)))


def _usual(name: str) -> Case:
    """On a network, unless the method fits only hyperparameters."""
    fits_network = method_class(name).refusal(problem_of(NETWORK, X, Y).model) is None
    return Case(name, NETWORK if fits_network else PROCESS)


def cases() -> dict[str, Case]:
    """Every method in fl's registry, and then each other program of the exact sampler."""
    smooth, lifted = NETWORK.replace(activation="tanh"), (("trajectory", "lifted"),)
    uneven = BNN(width=4, noise=0.3, likelihood=Gaussian(noise_varies_with=("input", "target")))
    return {name: _usual(name) for name in HOMES if name not in WITHOUT_CHAINS} | {
        "wide": Case("hmc", NETWORK.replace(width=32)),
        "outlying": Case("hmc", NETWORK.replace(width=4096), marks=(("period", 2), ("tail", 1))),
        "deep": Case("hmc", NETWORK.replace(depth=2)),
        "long": Case("hmc", smooth, (("trajectory", "long"),)),
        "lifted": Case("hmc", smooth, lifted),
        "lifted-student-t": Case("hmc", smooth.replace(likelihood="student-t"), lifted),
        "tempered": Case("hmc", PROCESS, (("rungs", 2),)),
        "bernoulli": Case("hmc", BNN(width=4, likelihood="bernoulli"), y=Y > 0),
        "categorical": Case("hmc", BNN(width=4, likelihood="categorical"), y=np.digitize(X, [-0.7, 0.7])),
        "student-t": Case("hmc", NETWORK.replace(likelihood="student-t")),
        "uneven": Case("hmc", uneven, y=WITH_GAPS, errors=0.1),
        "early-stopping": Case("adam", NETWORK, (("validation", 0.25), ("steps", STEPS))),
    }


@contextlib.contextmanager
def one_by_one() -> Iterator[None]:
    """Compute as a machine with one CPU device does, in every thread."""
    before = jax.config.values["jax_default_device"]
    jax.config.update("jax_default_device", jax.local_devices(backend="cpu")[0])
    try:
        yield
    finally:
        jax.config.update("jax_default_device", before)


def advanced(method: Method, progress: Progress, pace: int) -> list[np.ndarray]:
    """The arrays of the state and the records after `STEPS` steps, taken so many at a time."""
    end = STEPS + STAGED_WARMUP * ("cycle_steps" in method.option_names())
    while progress.step < min(end, (plan := method.plan(progress)).total):
        count = min(pace, min(plan.stop, end) - progress.step)
        progress = absorbed(method, progress, *method.advance(progress, count), count)
    return [np.asarray(leaf, float) for leaf in jax.tree.leaves((progress.state, progress.records))]


def largest_gap(found: list[np.ndarray], wanted: list[np.ndarray]) -> float:
    """Relative to 1 + |wanted|. A NaN or an infinity must be matched exactly."""
    a, b = (np.concatenate([array.ravel() for array in arrays]) for arrays in (found, wanted))
    differ = (a != b) & ~(np.isnan(a) & np.isnan(b))
    with np.errstate(invalid="ignore"):
        gaps = np.abs(a[differ] - b[differ]) / (1 + np.abs(b[differ]))
    return float(np.nan_to_num(gaps, nan=np.inf, posinf=np.inf).max(initial=0))


def cuda_faults(program: str) -> list[str]:
    """What a program, lowered for CUDA, would do on the host or with too few digits."""
    calls = set(re.findall(r"custom_call @([\w.$]+)", program))
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).*f32>$", program, re.M)
    faults = [f"calls {name}" for name in sorted(calls) if "callback" in name or "lapack" in name]
    return faults + ["rounds a float32 product"] * any("HIGHEST" not in line for line in products)


@contextlib.contextmanager
def lowering_for_cuda() -> Iterator[list[str]]:
    """Collect the text of each batched program that is run, as a GPU would get it. That needs no GPU."""
    run, seen, programs = chains._batched_steps, set(), []

    def lower_and_run(step: Any, *arguments: Any) -> Any:
        if step not in seen:
            seen.add(step)
            programs.append(run.trace(step, *arguments).lower(lowering_platforms=("cuda",)).as_text())
        return run(step, *arguments)

    with mock.patch.object(chains, "_batched_steps", lower_and_run):
        yield programs


def check(case: Case) -> tuple[float, list[str]]:
    """How far the batch ends from the chains run one by one, and what is wrong with it."""
    method = case.bound()
    with one_by_one():
        start = method.init()
        start.marks |= dict(case.marks)
        alone = advanced(method, start, STEPS)
    with lowering_for_cuda() as programs:
        together = advanced(method, start, STEPS)
    faults = [fault for program in programs for fault in cuda_faults(program)]
    faults += ["runs no batched program"] * (not programs)
    faults += ["depends on how its steps are cut"] * (largest_gap(advanced(method, start, 1), together) > 0)
    gap = largest_gap(together, alone)
    return gap, faults + ["strays from the CPU"] * (gap > TOLERANCE)
