"""The model of a bare `--data.file` on varied tables, beside a tuned ARD Matérn GP.

    python -m benchmarks.table_defaults [--folder FOLDER] [--tables NAME ...] [--short] [--results FILE]

Each table's result is appended to the results file, so the command can be stopped and continued. Seeds from
1000 up served to choose the defaults.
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
from benchmarks.tables import errors, standardised
from fl.config.files import Settings, build_config, settings_of
from fl.data import TableFile
from fl.experiment import prepare
from fl.inference import fit
from fl.metrics.predictive import scores

WORST_RATIO, COVERAGE = 1.05, (0.90, 0.98)
SHORT = {"inference": {"chains": 2, "warmup": 150, "draws": 100, "effort": 1, "rungs": 1}}
TRAITS = ("signal", "rows", "inputs", "relevant", "law", "noise")
MADE_UP = {
    "smooth": ("smooth", 300, 10, 3, "normal", 0.1),
    "additive": ("additive", 300, 10, 5, "uniform", 0.3),
    "product": ("product", 300, 10, 2, "skewed", 0.2),
    "steps": ("steps", 300, 10, 3, "mixed", 0.2),
    "linear": ("linear", 300, 10, 10, "collinear", 0.5),
    "growing": ("growing", 100, 3, 2, "uniform", 0.1),
    "periodic": ("periodic", 100, 3, 1, "uniform", 0.2),
    "sparse": ("smooth", 100, 30, 2, "normal", 0.3),
    "noise": ("none", 100, 30, 1, "normal", 1.0),
}
REAL: dict[str, tuple[int, dict[str, Any]]] = {
    "diabetes": (300, {}),
    "mcycle": (90, {}),
    "penguins": (200, {"target": ("body_mass_g",)}),
    "winequality-red": (300, {}),
    "concrete": (300, {}),
    "energy": (300, {}),
    "power-plant": (300, {}),
    "yacht": (200, {}),
}
"""How many rows to train on, and how to read the file. Up to 1,000 of the others are the test rows."""


def table(name: str, seed: int, folder: Path | None) -> made_up.Table | None:
    """None if its file is not in the folder."""
    if name == "friedman":
        return made_up.friedman(seed)
    if name in MADE_UP:
        traits = dict(zip(TRAITS, MADE_UP[name], strict=True))
        own_seed = seed * len(MADE_UP) + list(MADE_UP).index(name)
        return made_up.table(own_seed, target="real", sampling="fresh", **traits)
    files = ["sklearn:diabetes"] if name == "diabetes" else folder.rglob(f"{name}.csv") if folder else []
    if (file := min(files, default=None)) is None:
        return None
    count, options = REAL[name]
    rows = TableFile(str(file), standardize=False, **options).load(seed=0)
    both = np.block([[rows.x_train, rows.y_train], [rows.x_test, rows.y_test]])
    train, test = np.split(
        np.random.default_rng(seed).permutation(both)[: count + made_up.TEST_ROWS], [count]
    )
    return made_up.Table(train[:, :-1], train[:, -1], test[:, :-1], test[:, -1], test[:, -1], {})


def of_gp(table: made_up.Table) -> dict[str, Any]:
    rows = standardised(table)
    return {"gp": errors(table, rivals.matern_gp(rows.x_train, rows.y_train[:, 0], rows.x_test))[0]}


def of_fl(settings: Settings, table: made_up.Table) -> dict[str, Any]:
    began, rows = time.process_time(), standardised(table)
    posterior = fit(prepare(build_config(settings | {"data.file": "table.csv"}), rows).method)
    prediction = posterior.predict(rows.x_test)
    return {
        "rmse": errors(table, prediction.mean)[0],
        "coverage": scores(prediction, rows)["y/coverage95"],
        "rhat_predictions": posterior.metrics.get("mcmc/rhat/predictions"),
        "rhat": posterior.metrics.get("mcmc/rhat_max"),
        "converged": bool(posterior.converged),
        "cpu_seconds": time.process_time() - began,
    }


def summary(fits: pd.DataFrame) -> str:
    fits.insert(fits.columns.get_loc("rmse") + 1, "ratio", fits["rmse"] / fits["gp"])
    near, covering = (fits["ratio"] <= WORST_RATIO).sum(), fits["coverage"].between(*COVERAGE).sum()
    return (
        f"{fits.to_string(index=False, float_format='{:.4g}'.format)}\n"
        f"Of {len(fits)} tables, {near} are within {WORST_RATIO} times the GP's RMSE, {covering} cover "
        f"{COVERAGE[0]:.0%} to {COVERAGE[1]:.0%}, and {fits['converged'].sum()} converged.\n"
        f"RMSE over the GP's: geometric mean {np.exp(np.log(fits['ratio']).mean()):.3f}, "
        f"largest {fits['ratio'].max():.3f}."
    )


def main(
    folder: Path | None = None,
    tables: tuple[str, ...] = ("friedman", *MADE_UP, *REAL),
    seed: int = 0,
    short: bool = False,
    config: str | None = None,
    results: Path = Path("table-default-results.jsonl"),
) -> None:
    """Fit the default model and the GP to each table.

    Args:
        folder: Where to look for the real tables, as NAME.csv. Those that it lacks are left out.
        tables: Which to fit.
        seed: It draws the made-up tables, and splits the real ones.
        short: Run 2 chains of 150 + 100 iterations at effort 1 on one rung, in place of the default sampler.
        config: A TOML file of options to use in place of the defaults.
        results: The file of finished fits, one JSON object a line.
    """
    if unknown := set(tables) - {"friedman", *MADE_UP, *REAL}:
        raise SystemExit(f"There is no table {', '.join(sorted(unknown))}.")
    settings = settings_of(SHORT if short else {}) | settings_of(config or {})
    stored = map(json.loads, results.read_text().splitlines() if results.exists() else [])
    done, fits = {tuple(line["fit"]): line["found"] for line in stored}, []
    for name in tables:
        if (rows := table(name, seed, folder)) is None:
            print(f"{name}.csv was not found, and is left out.")
            continue
        fits.append({"table": name, "rows": len(rows.x), "inputs": rows.x.shape[1], "test": len(rows.x_test)})
        for who in ("gp", json.dumps(settings, sort_keys=True)):
            if (key := (who, name, seed)) not in done:
                done[key] = of_gp(rows) if who == "gp" else of_fl(settings, rows)
                with results.open("a") as file:
                    print(json.dumps({"fit": key, "found": done[key]}), file=file)
            fits[-1] |= done[key]
    if fits:
        print(summary(pd.DataFrame(fits)))


if __name__ == "__main__":
    with threadpool_limits(1):
        tyro.cli(main)
