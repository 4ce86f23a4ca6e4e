"""A recipe on 200 made-up tables, beside a constant, ridge regression and an ARD Matérn GP.

    python -m benchmarks.tables [--recipe table-gp] [--first 0] [--count 200] [--results FILE]

The checks are run without the test rows, and with them. Each table's result is appended to the results file,
so the command can be stopped and continued. Seeds from 1000 up served to design the recipe and the checks.
"""

import json
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tyro
from threadpoolctl import threadpool_limits

from benchmarks import made_up, rivals
from fl.checks import check_fit
from fl.config.files import build_config, settings_of
from fl.data.dataset import MAX_PROBES, Dataset, Units
from fl.experiment import prepare
from fl.inference import fit
from fl.metrics.predictive import scores

WORST_RATIO, LEAST_COVERAGE = 1.5, 0.8


def standardised(table: made_up.Table) -> Dataset:
    x_units, y_units = Units.standard(table.x), Units.standard(table.y[:, None])
    x, at = x_units.to_model(table.x), x_units.to_model(table.x_test)
    y, y_test = (y_units.to_model(values[:, None]) for values in (table.y, table.y_test))
    return Dataset.of_arrays(x, y, at, y_test, at[:MAX_PROBES])


def errors(table: made_up.Table, mean: np.ndarray) -> list[float]:
    """The RMSE of a standardised prediction, from the test targets and from their true means."""
    predicted = Units.standard(table.y[:, None]).to_user(mean.reshape(-1, 1))[:, 0]
    return [float(np.sqrt(np.mean((predicted - each) ** 2))) for each in (table.y_test, table.mean_test)]


def of_recipe(recipe: str, table: made_up.Table) -> dict[str, Any]:
    began, rows = time.process_time(), standardised(table)
    posterior = fit(prepare(build_config(settings_of(recipe) | {"data.file": "made-up.csv"}), rows).method)
    warnings = [*posterior.warnings, *check_fit(posterior).warnings]
    prediction, seconds = posterior.predict(rows.x_test), time.process_time() - began
    found = dict(zip(("rmse", "rmse_f"), errors(table, prediction.mean), strict=True))
    found["coverage"] = scores(prediction, rows).get("y/coverage95", 0.0)
    tested = [*posterior.warnings, *check_fit(posterior, rows.x_test, rows.y_test).warnings]
    return found | {"warnings": warnings, "tested_warnings": tested, "cpu_seconds": seconds}


def of_rivals(table: made_up.Table) -> dict[str, float]:
    """The least of their errors. They are spared a table's copied rows."""
    rows, kept = standardised(table), np.arange(len(table.x))
    if table.traits["sampling"] == "repeated rows":
        kept = np.unique(table.x, axis=0, return_index=True)[1]
    means = rivals.predictions(rows.x_train[kept], rows.y_train[kept, 0], rows.x_test)
    least = np.min([errors(table, mean) for mean in means.values()], axis=0)
    return dict(zip(("best", "best_f"), least.tolist(), strict=True))


def summary(fits: pd.DataFrame) -> str:
    fits = fits.assign(ratio=fits["rmse"] / fits["best"], ratio_f=fits["rmse_f"] / fits["best_f"])
    sound = (fits["ratio"] <= WORST_RATIO) & (fits["coverage"] >= LEAST_COVERAGE)
    copied = fits["sampling"] == "repeated rows"

    def alarms(column: str) -> pd.Series:
        """That a table repeats rows, where it does, is no false alarm, and is no warning of a bad fit
        either."""
        repeats = fits[column].map(lambda texts: sum("repeat another" in text for text in texts))
        return fits[column].map(len) > repeats * copied

    lines = [f"{len(fits)} tables: {sound.sum()} are within {WORST_RATIO} times the best RMSE and cover 80%."]
    for title, column in (("Without test rows", "warnings"), ("With test rows", "tested_warnings")):
        warned = alarms(column)
        lines.append(
            f"{title}: {(~sound & warned).sum()} of the others warn, and {(sound & warned).sum()} sound ones."
        )
    told = copied & fits["warnings"].map(lambda texts: any("repeat another" in text for text in texts))
    lines.append(f"Repeated rows are reported in {told.sum()} of {copied.sum()}.")
    for title, ratio in (("the targets", fits["ratio"]), ("their true means", fits["ratio_f"])):
        lines.append(
            f"RMSE from {title}, over the best rival's: geometric mean {np.exp(np.log(ratio).mean()):.2f}, "
            f"largest {ratio.max():.2f}, over {WORST_RATIO} on {(ratio > WORST_RATIO).sum()}."
        )
    lines.append(f"Coverage: median {fits['coverage'].median():.3f}, least {fits['coverage'].min():.3f}.")
    lines.append(
        f"CPU s: median {fits['cpu_seconds'].median():.1f}, largest {fits['cpu_seconds'].max():.0f}."
    )
    shown = ["seed", "rows", "inputs", "signal", "target", "sampling", "ratio", "coverage", "tested_warnings"]
    notable = fits.loc[~sound | alarms("tested_warnings"), shown]
    return "\n".join([*lines, notable.round(2).to_string(index=False, max_colwidth=70)])


def main(
    recipe: str = "table-gp", first: int = 0, count: int = 200, results: Path = Path("table-results.jsonl")
) -> None:
    """Fit the recipe and its rivals to each table.

    Args:
        recipe: A built-in config, or a TOML file.
        first: The first table's seed.
        count: How many tables.
        results: The file of finished fits, one JSON object a line.
    """
    stored = map(json.loads, results.read_text().splitlines() if results.exists() else [])
    done, fits = {(line["who"], line["seed"]): line for line in stored}, []
    for seed in range(first, first + count):
        table = made_up.table(seed)
        for who in ("rivals", recipe):
            if (who, seed) not in done:
                found = of_rivals(table) if who == "rivals" else of_recipe(recipe, table)
                done[who, seed] = {"who": who, "seed": seed} | found
                with results.open("a") as file:
                    print(json.dumps(done[who, seed]), file=file)
        fits.append(table.traits | done["rivals", seed] | done[recipe, seed])
    print(summary(pd.DataFrame(fits)))


if __name__ == "__main__":
    with threadpool_limits(1):
        tyro.cli(main)
