"""Compare finished runs with a reference run, and log the comparison as a run of its own."""

import json
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from flax import nnx
from threadpoolctl import threadpool_limits

from fl.config.files import flag, settings_of
from fl.config.references import short
from fl.config.user_code import Code, placeless
from fl.data.table.spreadsheet import as_text
from fl.errors import InputError
from fl.experiment import prior_key
from fl.metrics.comparison import Summary, distances, monte_carlo_distances
from fl.metrics.evaluation import noise_variance, prior_of
from fl.metrics.layers import by_layer, cka_table, mean_grams
from fl.metrics.limit import prior_mean_kernel
from fl.metrics.montecarlo import Batched
from fl.metrics.unbiased import merged
from fl.models.hidden import entry_costs
from fl.models.latent import Frozen
from fl.plots.comparison import Column, comparison_figure
from fl.runs import descriptions
from fl.runs.comparison import FIGURE, LAYER_CKA, TABLE, Comparison, Row, default_name
from fl.runs.datasets import log_dataset
from fl.runs.request import DIGEST
from fl.runs.result import Result, result_of
from fl.runs.signature import Signature, is_own
from fl.runs.store import Folder, Store, check_name
from fl.runs.summary import EXACT_METHODS
from fl.runs.tracker import Tracker
from fl.runs.trees import leaves_of

COPIED = {
    "log_lik": "y/log_lik",
    "rmse": "y/rmse",
    "cpu_seconds": "cost/cpu_seconds",
    "wall_seconds": "cost/wall_seconds",
    "true_kernel_kl": "kernel/kl",
}
"""The keys of a row that repeat the run's own metrics."""


def _changes(run: Result, reference: Result, sections: tuple[str, ...]) -> str:
    ours, theirs = (placeless(settings_of(each.config)) for each in (run, reference))
    names = (name for name in ours if name.startswith(sections) and ours[name] != theirs[name])
    return ", ".join(
        f"{flag(name)} {json.dumps(ours[name])} against {json.dumps(theirs[name])}" for name in names
    )


def _require_same_data(run: Result, reference: Result) -> None:
    if run.dataset.digest() != reference.dataset.digest():
        cause = _changes(run, reference, ("data.", "seed")) or "the same options gave other rows"
        raise InputError(
            f"runs {run.name!r} and {reference.name!r} were fitted to different data ({cause}); "
            "compare runs with the same --data options and --seed, and vary --seeds.sampler for a second run"
        )


def _model_difference(run: Result, reference: Result) -> str:
    if changes := _changes(run, reference, ("model.",)):
        return changes
    if is_own(run.config.model):
        own, other = (Signature.of(r.posterior.model, reference.dataset.probes) for r in (run, reference))
        kind = "module" if run.config.model.kind == "module" else "model"
        return f"another {kind}, {own.name}" if other.difference(own) else ""
    ours, theirs = (leaves_of(nnx.state(r.posterior.model, Frozen)).values() for r in (run, reference))
    return "" if all(map(np.array_equal, ours, theirs)) else "other frozen features, from --seeds.features"


def _caveats(reference: Result, runs: Sequence[Result]) -> Iterator[str]:
    if (method := reference.config.inference.method) not in EXACT_METHODS:
        exact = next((run for run in runs if run.config.inference.method in EXACT_METHODS), None)
        yield f"The reference {reference.name!r} is not exact, as it used {short(method)}. " + (
            f"Name an exact run, such as {exact.name!r}, first."
            if exact
            else "Nor is another run, so the distances say how the runs differ, and not which is right."
        )
    if not reference.posterior.converged:
        yield f"The reference {reference.name!r} has not converged, so its error may be larger than shown."
    for run in runs:
        if difference := _model_difference(run, reference):
            yield (
                f"The model of {run.name!r} differs from the reference's ({difference}), "
                "so its distances measure the models as well as the methods."
            )
        if not run.posterior.converged:
            yield f"{run.name!r} has not converged, so a longer run may come closer."


def _defined(numbers: dict[str, float]) -> Row:
    return {name: float(value) if np.isfinite(value) else None for name, value in numbers.items()}


def _row(run: Result, summary: Summary, reference: Result, target: Summary, variance: float) -> Row:
    return {
        "run_id": run.run_id,
        "name": run.name,
        "method": short(run.config.inference.method),
        **({} if summary is target else _defined(distances(summary, target, variance))),
        **_defined({"gram_mc_error": monte_carlo_distances(summary, variance)["gram_distance"]}),
        **{key: run.metrics.get(metric) for key, metric in COPIED.items()},
        "converged": run.posterior.converged,
        "same_model": not _model_difference(run, reference),
    }


def _prior_column(reference: Result, target: Summary, variance: float) -> Column:
    dataset = reference.dataset
    before = prior_of(reference.posterior, dataset, prior_key(reference.config))
    summary = Summary.of(before, dataset)
    if (kernel := prior_mean_kernel(before.model)) is not None:
        summary = summary._replace(gram=Batched.exact(np.asarray(kernel(dataset.probes, dataset.probes))))
    scores = {
        key: reference.metrics.get(f"prior/{COPIED[key]}") for key in ("log_lik", "rmse", "true_kernel_kl")
    }
    return Column("the prior", before, summary, _defined(distances(summary, target, variance)) | scores)


def _add_layers(columns: Sequence[Column], probes: np.ndarray) -> None:
    """To the numbers of each column but the reference's, the CKA of its layers with the reference's."""
    depths = [len(entry_costs(column.posterior.model, probes.shape[1])) for column in columns]
    if not any(depths):
        return
    reference, *others = (
        mean_grams(column.posterior, probes) if depth > 1 else [merged(column.summary.gram)]
        for column, depth in zip(columns, depths, strict=True)
    )
    for column, layers in zip(columns[1:], others, strict=True):
        table = cka_table(layers, reference)
        # Layers of the same number correspond only between networks of one depth.
        same = by_layer([{"cka": value} for value in np.diagonal(table)]) if len({*table.shape}) == 1 else {}
        column.numbers.update(_defined(same | {"last_layer/cka": table[-1, -1]}))
        column.numbers[LAYER_CKA] = [[None if np.isnan(v) else v for v in row] for row in table.tolist()]


def _log(tracker: Tracker, comparison: Comparison) -> None:
    runs = {f"run_{number}": row for number, row in enumerate(comparison.rows, 1)}
    rows = {"reference": comparison.reference, "monte_carlo_error": comparison.monte_carlo_error}
    rows |= runs | {"prior": comparison.prior}
    keys = dict.fromkeys(
        key for row in (*comparison.rows, comparison.prior) for key in row if key != LAYER_CKA
    )
    table = pd.DataFrame(rows.values(), index=list(rows), columns=list(keys))
    table["name"] = table["name"].map(as_text, na_action="ignore")
    # The metrics keep every digit.
    table.to_csv(tracker.artifacts / TABLE, index_label="row", float_format="%.4g")
    tracker.log(
        params={
            role + suffix: row[key]
            for role, row in rows.items()
            for suffix, key in {"": "run_id", ".name": "name"}.items()
            if key in row
        },
        metrics={
            f"{role}/{k}": v for role, row in rows.items() for k, v in row.items() if isinstance(v, float)
        },
        tags={"warnings": " ".join(comparison.warnings)} if comparison.warnings else {},
    )


def compare(
    reference: str | Result,
    *runs: str | Result,
    name: str | None = None,
    store: Folder = None,
    import_code: bool = False,
) -> Comparison:
    """How far each run is from `reference`.

    If the reference is exact, the distances are errors. If not, they say only how the runs differ.
    The table and a figure are logged as a run of their own.

    Parameters
    ----------
    reference, runs
        Each is an id, a name, "latest", or a `Result`, which is how to give a run whose model was handed over
        by a program.
    name
        A name for the comparison's own run. The default names the runs.
    store
        The folder of mlflow.db and mlruns/; the working folder unless given.
    import_code
        Import the files and modules that the runs name. That runs them.

    Examples
    --------
    >>> exact = fl.run({"model.kind": "gp", "data.n_train": 20}, progress=False)
    >>> features = fl.run({"model.kind": "rff", "model.width": 1000, "data.n_train": 20}, progress=False)
    >>> fl.compare(exact, features).rows[0]["gram_distance"] < 0.2
    True
    """
    if not runs:
        raise InputError("a comparison needs a reference run and at least one other")
    check_name(name)
    logs = Store(store)
    first, *others = results = [
        run
        if isinstance(run, Result)
        else result_of(Tracker(logs, logs.find(run)), Code(may_import=import_code))
        for run in (reference, *runs)
    ]
    for run in others:
        _require_same_data(run, first)
    with threadpool_limits(1):
        summaries = [Summary.of(run.posterior, first.dataset) for run in results]
        target = summaries[0]
        variance = noise_variance(first.posterior, first.dataset, target.gram.mean)
        columns = [
            Column(run.name, run.posterior, summary, _row(run, summary, first, target, variance))
            for run, summary in zip(results, summaries, strict=True)
        ]
        columns.append(_prior_column(first, target, variance))
        _add_layers(columns, first.dataset.probes)
        errors = _defined(monte_carlo_distances(target, variance))
        figure = comparison_figure(columns, errors, first.dataset, variance)
    own, *rows, before = (column.numbers for column in columns)
    tracker = logs.start(
        "compare", name or default_name([run.name for run in results]), {DIGEST: first.dataset.digest()}
    )
    comparison = Comparison(
        tracker.run_id,
        tracker.artifacts,
        own,
        errors,
        before,
        rows,
        tuple(dict.fromkeys(_caveats(first, others))),
    )
    with tracker.running():
        _log(tracker, comparison)
        figure.savefig(tracker.artifacts / FIGURE)
        log_dataset(tracker, first.config, first.dataset)
        tracker.describe(descriptions.comparison(tracker, comparison))
    return comparison
