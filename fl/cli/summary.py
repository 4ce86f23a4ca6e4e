"""The few lines that end a training run."""

import re
import shlex
import shutil
import textwrap
from typing import TYPE_CHECKING

from fl.cli.output import table

if TYPE_CHECKING:
    from fl.runs.result import Result

HEADLINES = {
    "kernel/kl": "KL from the true kernel",
    "y/log_lik": "held-out log-likelihood",
    "y/rmse": "held-out RMSE",
    "y/coverage95": "95% interval coverage",
    "f/error": "squared error of f",
    "kernel/frobenius": "Frobenius error of K",
}
COLUMNS = {"posterior": "", "prior": "prior/", "oracle": "oracle/"}
MOST_INPUTS = 12
KERNELS = {"learned kernel": "", "prior kernel": "prior_kernel/", "true kernel": "oracle/"}
TASKS = {"shift": "at a shift of {}", "transfer": "on a new task, {}-shot"}


def summary(result: "Result", notes: tuple[str, ...], store: str | None) -> str:
    paragraphs = [
        [f"{result.name} (run {result.run_id})", *map(_wrapped, notes)],
        [textwrap.indent(_scores(result.metrics), "  ")],
        _downstream(result.metrics),
        [f"  {key} {_number(value)}" for key, value in result.metrics.items() if key.startswith("user/")],
        _details(result.metrics, result.config.model.learn or (), result.dataset.inputs),
        [_wrapped(f"warning: {warning}") for warning in result.warnings],
        [
            f"Figures and arrays: {result.artifacts}",
            "Browse the runs:    " + shlex.join(["fl", "ui", *(["--store", store] if store else [])]),
        ],
    ]
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)


def _scores(metrics: dict[str, float]) -> str:
    columns = {
        title: prefix
        for title, prefix in COLUMNS.items()
        if any(prefix + key in metrics for key in HEADLINES)
    }
    rows = [
        [label, *(_number(metrics.get(prefix + key)) for prefix in columns.values())]
        for key, label in HEADLINES.items()
        if key in metrics
    ]
    return table([["", *columns], *rows])


def _downstream(metrics: dict[str, float]) -> list[str]:
    found = (re.fullmatch(r"(shift|transfer)/([^/]+)/y/log_lik", key) for key in metrics)
    matches = sorted(filter(None, found), key=lambda match: (match[1], float(match[2])))
    if not matches:
        return []
    columns = {title: who for title, who in KERNELS.items() if who + matches[0][0] in metrics}
    rows = [
        [
            TASKS[match[1]].format(match[2]),
            *(_number(metrics.get(who + match[0])) for who in columns.values()),
        ]
        for match in matches
    ]
    return [textwrap.indent(table([["held-out log-likelihood", *columns], *rows]), "  ")]


def _learned(metrics: dict[str, float], learned: tuple[str, ...], inputs: tuple[str, ...]) -> list[str]:
    """An expression's hyperparameters are named like `term_2.variance`."""
    hypers = {key.removeprefix("hyper/"): value for key, value in metrics.items() if key.startswith("hyper/")}
    values = [f"{key} {_number(value)}" for key, value in hypers.items() if key.split(".")[-1] in learned]
    lines = [_wrapped(f"Learned, in the model's units: {', '.join(values)}.")] * bool(values)
    for owner in (key.removesuffix("lengthscale_0") for key in hypers if key.endswith("lengthscale_0")):
        keys = [f"{owner}lengthscale_{number}" for number in range(len(inputs))]
        if {*keys} != {key for key in hypers if re.fullmatch(rf"{owner}lengthscale_\d+", key)}:
            continue  # A deep kernel's belong to its embedding.
        ranked = sorted(zip(map(hypers.__getitem__, keys), inputs, strict=True))
        shown = ", ".join(f"{name} {_number(value)}" for value, name in ranked[:MOST_INPUTS])
        title = f"Lengthscales of {owner[:-1]}" if owner else "Lengthscales"
        lines.append(_wrapped(f"{title}, shortest first: {shown}{', …' if ranked[MOST_INPUTS:] else '.'}"))
    return lines


def _schedule(metrics: dict[str, float]) -> str:
    """What the collapsed sampler did, in one sentence."""
    effort, rungs = metrics["mcmc/effort"], metrics.get("mcmc/rungs", 1)
    steps = metrics.get("mcmc/lifted_steps", metrics.get("mcmc/leapfrog_steps", 0))
    kind = (
        "lifted"
        if "mcmc/lifted_steps" in metrics
        else "long"
        if "mcmc/trajectory_length" in metrics
        else "short"
    )
    what = f"a {kind} trajectory of about {steps:.0f} steps"
    if effort < 1:
        what = f"swaps of units, and one in {1 / effort:.0f} also took {what}"
    elif effort > 1 and kind != "short":
        what = f"{effort:.0f} {kind} trajectories of about {steps:.0f} steps"
    return f"Each draw took {what}{f', at each of {rungs:.0f} levels of noise' * (rungs > 1)}."


def _details(metrics: dict[str, float], learned: tuple[str, ...], inputs: tuple[str, ...]) -> list[str]:
    lines = _learned(metrics, learned, inputs)
    if "mcmc/rhat_max" in metrics and "mcmc/ess_min" in metrics:
        lines.append(
            f"R-hat {metrics['mcmc/rhat_max']:.3f}, ESS {metrics['mcmc/ess_min']:.0f} "
            f"of {metrics['mcmc/draws']:.0f} draws, {metrics['mcmc/divergences']:.0f} divergences."
        )
    if parts := [key.removeprefix("mcmc/rhat/") for key in metrics if key.startswith("mcmc/rhat/")]:
        each = (
            f"{part} {metrics[f'mcmc/rhat/{part}']:.3f}, {metrics.get(f'mcmc/ess/{part}', 0):.0f}"
            for part in parts
        )
        lines.append(_wrapped(f"R-hat and ESS of each part: {'; '.join(each)}."))
    if "mcmc/effort" in metrics and "mcmc/step_size" in metrics:
        lines.append(_wrapped(_schedule(metrics)))
    if "log_marginal_likelihood" in metrics:
        lines.append(f"Log marginal likelihood {metrics['log_marginal_likelihood']:.2f}.")
    lines.append(
        f"Inference took {metrics['cost/wall_seconds']:.1f} s ({metrics['cost/cpu_seconds']:.1f} s of CPU)."
    )
    return lines


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if 100 <= abs(value) < 1e9 else f"{value:#.3g}"


def _wrapped(text: str) -> str:
    width = min(shutil.get_terminal_size((110, 24)).columns, 110)
    return textwrap.fill(text, width, subsequent_indent="  ", break_on_hyphens=False, break_long_words=False)
