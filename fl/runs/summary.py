"""What is said of a fit, as plain sentences and tables. The terminal and MLflow both show these."""

import re
import textwrap
from collections.abc import Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING, Literal, NamedTuple

from fl.config import Config
from fl.config.likelihood import OF_CLASSES
from fl.config.references import ARRAYS, short

if TYPE_CHECKING:
    from fl.data.dataset import Dataset
    from fl.runs.result import Result

EXACT_METHODS = ("exact", "hmc", "nuts", "smc")
LINE = 80
"""About as many characters as a line of a description holds in a narrow window."""
HEADLINES = {
    "kernel/kl": "KL from the true kernel",
    "y/log_loss": "held-out log-loss",
    "y/log_lik": "held-out log-likelihood",
    "y/accuracy": "held-out accuracy",
    "y/brier": "Brier score",
    "y/calibration_error": "calibration error",
    "y/rmse": "held-out RMSE",
    "y/coverage95": "95% interval coverage",
    "f/error": "squared error of f",
    "kernel/frobenius": "Frobenius error of K",
}
LEADING = ("y/log_lik", "kernel/kl", "y/rmse")
LEADING_FOR_CLASSES = ("y/log_loss", "y/accuracy")
COLUMNS = {"posterior": "", "prior": "prior/", "oracle": "oracle/"}
OWN_UNITS = "own_units/"
MOST_INPUTS = 12
KERNELS = {"learned kernel": "", "prior kernel": "prior_kernel/", "true kernel": "oracle/"}
TASKS = {"shift": "at a shift of {}", "transfer": "on a new task, {}-shot"}
Table = list[list[str]]
"""Rows of cells, under a row of headings."""


class Facts(NamedTuple):
    """What a summary is made from. A stored run has these without its model's code."""

    config: Config
    dataset: "Dataset"
    metrics: dict[str, float]
    warnings: tuple[str, ...]
    converged: bool

    @classmethod
    def of(cls, result: "Result") -> "Facts":
        return cls(result.config, result.dataset, result.metrics, result.warnings, result.posterior.converged)


def data_name(config: Config) -> str:
    data = config.data
    name = f"{short(data.teacher)} teacher" if data.file is None else PurePath(data.file).name
    name = "arrays" if data.file == ARRAYS else "".join(filter(str.isprintable, name))
    return f"planted targets ({name})" if data.planted else name


def subject(config: Config, dataset: "Dataset | None") -> str:
    """What the run is."""
    model, traits = config.model, []
    if model.module:
        traits.append(short(model.module))
    elif model.kind == "gp" or model.member == "gp":
        traits += map(short, model.kernels or (model.kernel,))
    elif model.kind != "module" and model.width and model.depth:
        widths = "-".join(map(str, model.widths or (model.width,)))
        traits += [f"width {widths}", *[f"depth {model.depth}"] * (model.depth > 1), model.activation or ""]
    what = short(model.kind) + (f" ({', '.join(filter(None, traits))})" if traits else "")
    rows = f"{len(dataset.x_train):,} rows of " if dataset else ""
    source = "the " * (config.data.file is None and not config.data.planted) + data_name(config)
    classes = len(dataset.classes) if dataset else 0
    if model.likelihood not in (None, "gaussian", *OF_CLASSES):
        what += f", likelihood {short(model.likelihood)}"
    task = f"classifying {rows}{source} into {classes} classes" if classes else f"on {rows}{source}"
    return f"Model {what}, method {short(config.inference.method)}, {task}."


def counted_warnings(warnings: Sequence[str], room: int = LINE) -> str:
    """How many there are, and the start of the first."""
    if not warnings:
        return ""
    count = f"{len(warnings)} warnings: " if warnings[1:] else "Warning: "
    return count + textwrap.shorten(warnings[0], room - len(count), placeholder="…")


def trust(facts: Facts) -> str:
    """Whether to trust the run."""
    metrics, method = facts.metrics, facts.config.inference.method
    chains = ""
    if "mcmc/rhat_max" in metrics and "mcmc/ess_min" in metrics:
        chains = f" (R-hat {metrics['mcmc/rhat_max']:.3f}, ESS {metrics['mcmc/ess_min']:.0f})"
    if not facts.converged:
        return f"Not converged{chains}, so do not trust its numbers."
    if facts.warnings:
        return counted_warnings(facts.warnings)
    if method == "exact":
        return "The exact posterior, in closed form, with no warnings."
    approximate = method not in EXACT_METHODS and short(method) == method
    return f"Converged{chains}, with no warnings." + " The method is approximate." * approximate


def finding(metrics: dict[str, float]) -> str:
    """What the run found."""
    leading = LEADING_FOR_CLASSES if "y/log_loss" in metrics else LEADING
    scores = [f"{HEADLINES[key]} {_number(metrics[key])}" for key in leading if key in metrics]
    text = ", ".join(scores[:2])
    return text and f"{text[0].upper()}{text[1:]}."


def score_tables(metrics: dict[str, float]) -> list[Table]:
    own = [[key, _number(value)] for key, value in metrics.items() if key.startswith("user/")]
    tables = [_scores(metrics), _downstream(metrics), [["your metric", "value"], *own]]
    return [rows for rows in tables if rows[1:]]


def _scores(metrics: dict[str, float]) -> Table:
    columns = {
        title: prefix
        for title, prefix in COLUMNS.items()
        if any(prefix + key in metrics for key in HEADLINES)
    }
    rows = [
        [label, *(_number(metrics.get(prefix + key)) for prefix in columns.values())]
        for key, label in HEADLINES.items()
        if key in metrics and not (key == "y/log_lik" and "y/log_loss" in metrics)
    ]
    return [["", *columns], *rows]


def _downstream(metrics: dict[str, float]) -> Table:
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
    return [["held-out log-likelihood", *columns], *rows]


def _learned(metrics: dict[str, float], learned: tuple[str, ...], inputs: tuple[str, ...]) -> list[str]:
    """An expression's hyperparameters are named like `term_2.variance`."""
    hypers = {key.removeprefix("hyper/"): value for key, value in metrics.items() if key.startswith("hyper/")}
    values = [f"{key} {_number(value)}" for key, value in hypers.items() if key.split(".")[-1] in learned]
    lines = [f"Learned, in the model's units: {', '.join(values)}."] * bool(values)
    own = [
        (key.removeprefix(OWN_UNITS), value) for key, value in metrics.items() if key.startswith(OWN_UNITS)
    ]
    if own and "period" in learned:
        lines.append(f"In the inputs' own units: {', '.join(f'{key} {_number(v)}' for key, v in own)}.")
    for owner in (key.removesuffix("lengthscale_0") for key in hypers if key.endswith("lengthscale_0")):
        keys = [f"{owner}lengthscale_{number}" for number in range(len(inputs))]
        if {*keys} != {key for key in hypers if re.fullmatch(rf"{owner}lengthscale_\d+", key)}:
            continue  # A deep kernel's belong to its embedding.
        ranked = sorted(zip(map(hypers.__getitem__, keys), inputs, strict=True))
        shown = ", ".join(f"{name} {_number(value)}" for value, name in ranked[:MOST_INPUTS])
        title = f"Lengthscales of {owner[:-1]}" if owner else "Lengthscales"
        lines.append(f"{title}, shortest first: {shown}{', …' if ranked[MOST_INPUTS:] else '.'}")
    return lines


def _noise(metrics: dict[str, float], targets: tuple[str, ...]) -> list[str]:
    """How a noise varies."""
    lines = []
    if "hyper/noise_0" in metrics:
        named = enumerate(targets[:MOST_INPUTS])
        each = ", ".join(f"{name} {_number(metrics.get(f'hyper/noise_{task}'))}" for task, name in named)
        lines.append(
            f"Each target's noise, in the model's units: {each}{', …' if targets[MOST_INPUTS:] else '.'}"
        )
    if "noise/min" in metrics:
        least, most = (_number(metrics[f"noise/{end}"]) for end in ("min", "max"))
        lines.append(
            f"Over the training inputs, the noise runs from {least} to {most}, in the model's units."
        )
    return lines


def trajectory_of(metrics: dict[str, float]) -> Literal["short", "long", "lifted"]:
    """The kind that a run of the collapsed sampler took."""
    if "mcmc/lifted_steps" in metrics:
        return "lifted"
    return "long" if "mcmc/trajectory_length" in metrics else "short"


def _schedule(metrics: dict[str, float]) -> str:
    """What the collapsed sampler did, in one sentence."""
    effort, rungs = metrics["mcmc/effort"], metrics.get("mcmc/rungs", 1)
    steps = metrics.get("mcmc/lifted_steps", metrics.get("mcmc/leapfrog_steps", 0))
    kind = trajectory_of(metrics)
    what = f"a {kind} trajectory of about {steps:.0f} steps"
    if effort < 1:
        what = f"swaps of units, and one in {1 / effort:.0f} also took {what}"
    elif period := metrics.get("mcmc/trajectory_period"):
        what = f"trajectories of a few outlying units, and one in {period:.0f} took instead {what}"
    elif effort > 1 and kind != "short":
        what = f"{effort:.0f} {kind} trajectories of about {steps:.0f} steps"
    what += f", at each of {rungs:.0f} levels of noise" * (rungs > 1)
    if thinning := metrics.get("mcmc/thinning"):
        return f"Each draw took {thinning:.0f} iterations, and each of those {what}."
    return f"Each draw took {what}."


def details(facts: Facts) -> list[str]:
    metrics = facts.metrics
    lines = _learned(metrics, facts.config.model.learn or (), facts.dataset.inputs)
    lines += _noise(metrics, facts.dataset.targets)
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
        lines.append(f"R-hat and ESS of each part: {'; '.join(each)}.")
    if "mcmc/effort" in metrics and "mcmc/step_size" in metrics:
        lines.append(_schedule(metrics))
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
