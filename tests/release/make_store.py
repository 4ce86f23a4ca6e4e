"""Record what the release, commit 8d24268, stores and computes. The tests beside this file read the result.

Run it only against that release, since its output is the evidence that later versions still agree with it:

    PYTHONPATH=RELEASE python tests/release/make_store.py

It writes `format-1.tar.xz`, which holds a store with `expected.json` and `expected.npz`, and `hashes.json`.
Teachers have two inputs and few test rows, since the 128 probes of one input would make every run large.
"""

import contextlib
import dataclasses
import io
import json
import os
import runpy
import shutil
import sqlite3
import tarfile
from pathlib import Path
from unittest import mock

import numpy as np

import fl
import fl.cli
from fl.config.files import build_config, config_hash, settings_of
from fl.experiment import prepare
from fl.inference import loop, run_method
from fl.runs import training

HERE = Path(__file__).resolve().parent
FOLDER = Path("/tmp/fl-format-1")
"""A store records its own path, so it is built where the path says nothing of the machine."""
POINTS = [[-1.5, 0.4], [-0.2, -0.7], [0.3, 0.1], [1.1, 1.6]]
ROWS = {"data.dim": 2, "data.n_train": 12, "data.n_test": 6, "data.noise": 0.3, "data.lengthscale": 1.0}
SHORT = {"chains": 2, "warmup": 20, "draws": 12}
SEARCH = {"starts": 2, "steps": 60}


def settings(model, inference, teacher="matern32", **more):
    return ROWS | {"model": model, "inference": inference, "data.teacher": teacher} | more


WIDE = settings({"width": 32, "lengthscale": 1.0}, {"chains": 2, "warmup": 200, "draws": 20})
NARROW = settings(
    {"width": 4, "learn": ["lengthscale", "noise", "variance"]},
    {"chains": 2, "warmup": 40, "draws": 20, "rungs": 3},
)
GP = {"kind": "gp", "kernel": "matern52", "learn": ["lengthscale", "variance"]}
FEATURES = {"kind": "rff", "width": 8, "learn": "lengthscale"}

FINISHED = {
    "wide": WIDE,
    "narrow": NARROW,
    "rff": settings({"kind": "rff", "width": 8, "output_bias": True}, {}, downstream={"shots": [2]}),
    "gp": settings(
        {"kind": "gp", "kernel": "rbf([0.5, 2]) * periodic(period=3) + 0.1 * linear", "learn": "lengthscale"},
        {"method": "empirical-bayes", **SEARCH},
        "rq * envelope(1.2) + 0.1 * matern12",
    ),
    "gp-network": settings({"kind": "gp", "kernel": "network", "activation": "relu", "depth": 2}, {}, "bnn"),
    "gp-nonstationary": settings({"kind": "gp", "kernel": "nonstationary(blend=0.3)"}, {}, "nonstationary"),
    "torus": {
        "data": {"teacher": "torus", "dim": 2, "smoothness": 2.5, "n_train": 16, "n_test": 6, "noise": 0.01},
        "model": {"kind": "gp", "kernel": "torus", "smoothness": 2.5},
    },
    "average": settings({"kind": "average", "width": 4, "copies": 2, "limit_weight": 0.5}, {}, "rbf"),
    "mixture": settings(
        {"kind": "mixture", "member": "bnn", "width": 3}, {"method": "map", **SEARCH}, "periodic"
    ),
    "mkl": settings(
        {"kind": "mkl", "kernels": ["rbf", "linear"], "lengthscale_ratios": [1, 2]},
        {"method": "laplace", "draws": 12, **SEARCH},
        "matern",
    ),
    "deep-kernel": settings(
        {"kind": "deep-kernel", "width": 3, "embedding_dim": 2},
        {"method": "ensemble", "members": 2, "steps": 40},
        "network",
    ),
    "cnn": settings(
        {"kind": "cnn", "width": 2, "activation": "relu", "image": [1, 2]},
        {"method": "vi", "steps": 40, "draws": 8},
        **{"data.tasks": 2},
    ),
    "module": settings({"kind": "module"}, {"method": "map", **SEARCH}),
    "table": {
        "data": {"file": "plants.csv", "target": "height", "test_fraction": 0.25},
        "model": {"kind": "gp"},
        "inference": {"method": "empirical-bayes", **SEARCH},
    },
}

STOPPED = {
    "sampling": (WIDE | {"seeds.sampler": 1}, 207),
    "warm-up": (NARROW | {"seeds.sampler": 1}, 15),
    "empirical-bayes": (settings(GP, {"method": "empirical-bayes", **SEARCH}), 4),
    "map": (settings({"width": 4, "learn": "noise"}, {"method": "map", **SEARCH}), 40),
    "ensemble": (settings({"width": 4}, {"method": "ensemble", "members": 2, "steps": 60}), 10),
    "vi": (settings({"width": 4}, {"method": "vi", "steps": 60, "draws": 12}), 30),
    "laplace": (settings(GP, {"method": "laplace", "draws": 40, **SEARCH}), 4),
    "kernel-flow": (settings(GP, {"method": "kernel-flow", **SEARCH}), 30),
    "nuts": (settings(FEATURES, {"method": "nuts", **SHORT}), 26),
    "sgld": (settings(FEATURES, {"method": "sgld", "cycle_steps": 50, **SHORT}), 26),
    "sghmc": (settings(FEATURES, {"method": "sghmc", "cycle_steps": 50, **SHORT}), 26),
    "smc": (settings(GP, {"method": "smc", "chains": 2, "particles": 16}), 2),
}
"""Each run's options, and the step after which it is interrupted."""
EXTENDED = {"wide": 36, "narrow": 36}
"""The draws to which the tests extend these finished runs."""

SWEEP = """\
title = "Widths"
replicates = 2

[base]
data = { dim = 2, n_train = 8, n_test = 4, noise = 0.3 }
model.kind = "rff"

[factors.job]
exact = {}
sampled = { model.kind = "bnn", inference = { chains = 2, warmup = 10, draws = 8 } }
prior = { model.kind = "bnn", cell = { kind = "prior", draws = 20 } }
crossed = { cell = { kind = "crossed", seeds = 2 } }
misspecified = { cell = { kind = "misspecified", draws = 2, nodes = 64 } }

[factors.job.torus]
cell = { kind = "torus", draws = 3 }
data = { teacher = "torus", dim = 1, smoothness = 2.5, n_train = 16, noise = 0.0 }

[slices]
fits = { job = "exact", "model.width" = [4, 8] }
others = { job = ["sampled", "prior", "crossed", "misspecified", "torus"], "model.width" = 4 }

[[hypotheses]]
claim = "More features have less error."
metric = "f/error"
log = true
where = { slice = "fits" }
contrast = { "model.width" = [8, 4] }
expect = "below"

[[figures]]
metric = "f/error"
where = { slice = "fits" }
x = "model.width"
"""

TEACHERS = (
    *("matern12", "matern32", "matern52", "matern", "rq", "periodic", "linear", "network"),
    *("nonstationary(0.1, 0.5, blend=0.2)", "bnn(smoothness=0.5)", "rbf(2) * periodic + 0.1 * matern12"),
)
METHODS = ("hmc", "nuts", "sgld", "sghmc", "smc", "map", "ensemble", "vi", "laplace")
DIABETES = {"data.file": "sklearn:diabetes"}
HASHED = {
    "defaults": {},
    **{kind: {"model.kind": kind} for kind in ("rff", "gp", "average", "mixture", "mkl", "deep-kernel")},
    "cnn": {"model.kind": "cnn", "model.width": 4, "model.activation": "relu", "data.dim": 4},
    "module": {"model.kind": "module", "data.dim": 2},
    **{method: {"inference.method": method, "model.width": 8} for method in METHODS},
    "exact": {"inference.method": "exact", "model.kind": "gp", "model.noise": 1, "model.lengthscale": 2},
    "empirical-bayes": {"model": GP, "inference.method": "empirical-bayes", "inference.block_size": 50},
    "kernel-flow": {"model": FEATURES, "inference.method": "kernel-flow"},
    "collapsed vi": {"inference.method": "vi", "inference.collapsed": True},
    "vi of a gp": {"model": GP, "inference.method": "vi"},
    "minibatch map": {"inference.method": "map", "inference.batch_size": 16, "model.depth": 2},
    "options of other methods": {"model.kind": "gp", "inference": {"chains": 3, "steps": 7, "particles": 9}},
    "target ess": {"inference": {"target_ess": 400, "rungs": 4, "effort": 2, "precision": "float32"}},
    **{f"teacher {teacher}": {"data.teacher": teacher, "model.kind": "gp"} for teacher in TEACHERS},
    "teacher torus": FINISHED["torus"] | {"seed": 1},
    "noiseless": {"model.kind": "gp", "model.learn": ["noise", "lengthscale"], "data.noise": 0},
    "priors": {"model": FEATURES | {"lengthscale_prior": {"family": "gamma", "width": 0.2, "on": "square"}}},
    "members": {"model": {"kind": "mixture", "member": "bnn", "beta": "normal", "kernels": ["matern32"]}},
    "seeds": {"seed": 3, "seeds": {"teacher": 1, "sampler": 2}, "data": {"gap": 1, "input_range": [-1, 3]}},
    "downstream": {"model.kind": "rff", "downstream": {"shifts": [0, 1], "shots": [2, 8]}},
    "table": DIABETES,
    "table with given values": DIABETES | {"model.kind": "gp", "model.noise": 0.5, "data.folds": 5},
    "table-gp": DIABETES | {"preset": "table-gp"},
    "table-bnn": DIABETES | {"preset": "table-bnn"},
}


def features_for(name):
    return runpy.run_path(HERE / "program.py")["residual"](2, 3) if name == "module" else None


def write_tables():
    rng = np.random.default_rng(0)
    lines = ["water,soil,sown,height"]
    for row in range(24):
        water, soil = rng.uniform(1, 9), row % 3
        height = 30 + 8 * np.sin(water / 2) + 4 * soil + rng.normal()
        lines.append(f"{water:.2f},{('clay', 'loam', 'sand')[soil]},2020-04-{row + 1:02},{height:.1f}")
    Path("plants.csv").write_text("\n".join(lines) + "\n")
    Path("new.csv").write_text("soil,sown,water\nloam,2020-04-10,3.5\nsand,2020-04-20,7\n")


def command(*words):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        fl.cli.main([*words, "--json"])
    return json.loads(output.getvalue())


def numbers(result):
    """Predictions and Grams at points in the user's units."""
    x = np.array(POINTS)
    if result.config.data.file:
        x = result.dataset.x_units.to_user(result.dataset.x_test)
    prediction = result.predict(x)
    found = {name: getattr(prediction, name) for name in ("mean", "sd_f", "sd_y")}
    return found | {"x": x, "upper": prediction.quantile(0.975), "gram": result.gram(x)}


def under(prefix, arrays):
    return {f"{prefix}/{name}": np.asarray(array) for name, array in arrays.items()}


def stopped_run(name, options, step):
    """Interrupt a run as Ctrl-C does, and return the progress that its checkpoint holds."""
    reached = []

    def stop(chunk):
        if chunk.progress.step == step:
            reached.append(chunk.progress)
            raise KeyboardInterrupt

    def stopping(method, progress, callbacks):
        return run_method(method, progress, [*callbacks, stop])

    with (
        mock.patch.object(training, "run_method", stopping),
        mock.patch.object(loop, "CHUNK_SECONDS", 0),
        contextlib.suppress(KeyboardInterrupt),
    ):
        fl.run(options, name=name, progress=False)
    assert reached, f"{name} ended before step {step}"
    return reached[0]


def make_runs(expected, arrays):
    for name, options in FINISHED.items():
        result = fl.run(options, name=name, features=features_for(name), progress=False)
        config = json.loads(json.dumps(dataclasses.asdict(result.config)))
        own = {"run_id": result.run_id, "metrics": result.metrics, "warnings": result.warnings}
        expected["finished"][name] = own | {"config": config}
        arrays |= under(name, numbers(result)) | under(f"{name}/theta", result.posterior.theta)
    assert expected["finished"]["wide"]["metrics"]["mcmc/effort"] == 1 / 16
    for name, (options, step) in STOPPED.items():
        progress = stopped_run(name, options, step)
        assert name != "sampling" or (progress.marks["period"] == 16 and progress.state.held is not None)
        draws = max(step - progress.marks.get("warmup_end", step), 0)
        expected["stopped"][name] = {"step": step, "draws": draws}
        if draws:
            arrays |= under(name, {k: v for k, v in progress.records.items() if k.startswith("theta/")})


def make_continuations(expected, arrays):
    """Where the release takes each checkpoint, in a copy of the store."""
    copy = shutil.copytree(FOLDER, FOLDER.with_name(FOLDER.name + "-copy"))
    try:
        for name in (*STOPPED, *EXTENDED):
            more = {"inference.draws": EXTENDED[name]} if name in EXTENDED else {}
            result = fl.run(more, resume=name, store=copy, progress=False)
            expected["continued"][name] = {"given": more, "metrics": result.metrics}
            arrays |= under(f"continued/{name}", numbers(result))
    finally:
        shutil.rmtree(copy)


def make_sweep(expected):
    Path("widths.toml").write_text(SWEEP)
    study = fl.sweep("widths.toml", progress=False)
    assert study.counts["ran"] == study.counts["total"], study.frame["failure"].dropna().tolist()
    study.measure("trace", lambda result: np.trace(result.gram(result.dataset.probes)))
    cells = study.frame.drop(columns="seconds").to_dict("records")
    expected["sweep"] = {
        "run_id": study.run_id,
        "cells": [{key: value for key, value in cell.items() if value == value} for cell in cells],
        "verdicts": [dataclasses.asdict(verdict) for verdict in study.verdicts],
    }


def make_hashes():
    """A preset's options are written out, and its name is kept so that the test can read the preset too."""
    hashes = {}
    for name, options in HASHED.items():
        given = settings_of({key: value for key, value in options.items() if key != "preset"})
        preset = settings_of(options["preset"]) if "preset" in options else {}
        experiment = prepare(build_config(preset | given), features=features_for(name))
        hashes[name] = {"options": given, "hash": config_hash(experiment.config)}
        hashes[name] |= {"preset": options["preset"]} if preset else {}
    lines = (f"  {json.dumps(name)}: {json.dumps(entry)}" for name, entry in hashes.items())
    (HERE / "hashes.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def pack():
    with contextlib.closing(sqlite3.connect("mlflow.db")) as database:
        # Of a sampler's dozen curves, one is enough to show where a resume began.
        sampled = "SELECT run_uuid FROM latest_metrics WHERE key = 'trace/log_evidence'"
        spare = f"key LIKE 'trace/%' AND key != 'trace/log_evidence' AND run_uuid IN ({sampled})"
        for table in ("metrics", "latest_metrics"):
            database.execute(f"DELETE FROM {table} WHERE {spare}")
        database.commit()
        database.execute("VACUUM")
    shutil.rmtree("mlruns/fl/locks", ignore_errors=True)
    # These are most of the store's size, and fl never reads them back.
    for path in [*Path().rglob("comparison.png"), *Path().rglob("recovery.npz")]:
        path.unlink()
    with tarfile.open(HERE / "format-1.tar.xz", "w:xz", preset=9) as archive:
        archive.add(FOLDER, ".", filter=anonymous)


def main():
    os.environ["LOGNAME"] = "researcher"
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    FOLDER.mkdir()
    os.chdir(FOLDER)
    expected, arrays = {"finished": {}, "stopped": {}, "continued": {}}, {}
    write_tables()
    with mock.patch("fl.runs.artifacts.write_figures"):
        make_sweep(expected)
        make_runs(expected, arrays)
        make_continuations(expected, arrays)
    expected["predictions"] = command("predict", "table", "new.csv")["predictions"]
    expected["comparison"] = command("compare", "wide", "narrow", "rff", "--name", "comparison")
    Path("expected.json").write_text(json.dumps(expected))
    np.savez("expected.npz", allow_pickle=False, **arrays)
    pack()
    make_hashes()
    shutil.rmtree(FOLDER)


if __name__ == "__main__":
    main()
