"""How far `sgld`, `sghmc` and `mclmc` are from posteriors whose answers are known.

    python -m benchmarks.bias

The first table is for random features, whose readout has a normal posterior. Along its axes, and in its sds,
exact draws have mean 0 and variance 1. The second is for the networks in tests/reference, where z is the
largest distance of a posterior mean from the reference's, in standard errors.
"""

import time

import jax
import numpy as np
import tyro
from threadpoolctl import threadpool_limits

from benchmarks.references import expected, largest_z, means, method_for
from fl.fitting import problem_of
from fl.inference import MCLMC, SGHMC, SGLD, Method, fit
from fl.models import RFF

ROWS, INPUTS, WIDTH, NOISE = 2000, 5, 16, 0.3
ON_FEATURES = (
    SGLD(cycle_steps=200, draws=500),
    SGHMC(cycle_steps=200, draws=500),
    SGHMC(cycle_steps=200, draws=500, batch_size=8),
    MCLMC(cycle_steps=10, draws=500),
)
ON_NETWORKS = (
    SGLD(cycle_steps=400, draws=60, batch_size=32),
    SGHMC(cycle_steps=400, draws=60, batch_size=32),
    MCLMC(warmup=100, draws=500, precision="float32"),
)


def on_features(method: Method) -> str:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(ROWS, INPUTS))
    y = np.sin(x[:, 0]) + 0.5 * x[:, 1] + NOISE * rng.normal(size=ROWS)
    problem = problem_of(RFF(width=WIDTH, lengthscale=2.0, noise=NOISE), x, y)
    posterior, design = (
        fit(method.bind(problem, jax.random.key(0))),
        np.asarray(problem.model.basis(problem.x)),
    )
    precision = np.eye(design.shape[1]) + design.T @ design / NOISE**2
    values, axes = np.linalg.eigh(precision)
    errors = posterior.readout[:, :, 0] - np.linalg.solve(precision, design.T @ y / NOISE**2)
    white = (errors @ axes * np.sqrt(values)).reshape(posterior.chains, -1, len(values))
    shifts, variances, overall = means(white), means(white**2), means((white**2).mean(-1))
    picks = (shifts, abs(shifts[0]).argmax()), (overall, 0), (variances, abs(variances[0] - 1).argmax())
    return " | ".join(f"{mean[axis]:.3f} ± {error[axis]:.3f}" for (mean, error), axis in picks)


def on_network(method: Method, case: str) -> str:
    exact, began = method_for(case), time.process_time()
    posterior, reference = fit(method.bind(exact.problem, exact.key)), expected(case)
    seconds, f = time.process_time() - began, posterior.monitors["f"].reshape(len(posterior), -1)
    shift = abs(f.mean(0) - reference["conditional_mean"]["mean"]) / reference["f_sd"]
    found, gap = posterior.metrics, posterior.metrics["mcmc/log_evidence"] - reference["log_evidence"]["mean"]
    return (
        f"{seconds:.0f} | {found['mcmc/rhat_max']:.3f} | {found['mcmc/ess_min']:.0f} | "
        f"{largest_z(posterior.monitors, case):.1f} | {shift.max():.2f} | "
        f"{np.median(f.std(0) / reference['f_sd']):.2f} | {gap:.1f}"
    )


def main(cases: tuple[str, ...] = ("wide-short", "wide-long")) -> None:
    """Print both tables."""
    print("| method | mean, worst axis | variance, all axes | variance, worst axis |\n" + "|---" * 4 + "|")
    for method in ON_FEATURES:
        print(f"| {method} | {on_features(method)} |", flush=True)
    print("\n| posterior | method | CPU s | R-hat | ESS | z | error of f | ratio of sds | log evidence |")
    print("|---" * 9 + "|")
    for case in cases:
        for method in ON_NETWORKS:
            print(f"| `{case}` | `{method.name}` | {on_network(method, case)} |", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        tyro.cli(main)
