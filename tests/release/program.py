"""A researcher's program, written from the manual of the release (commit 8d24268), at small sizes.

    python program.py PART...

Each part works in the current folder. `extensions` needs a copy of fl to which the files of `extensions/`
have been added, as `test_program.py` does. The lines of `commands.txt` hold every flag of `fl train`.
"""

import contextlib
import io
import json
import re
import shlex
import signal
import subprocess
import sys
import warnings
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from flax import nnx

import fl
import fl.cli

ROWS = {"data.dim": 2, "data.n_train": 12, "data.n_test": 6, "data.noise": 0.3, "data.lengthscale": 1.0}
POINTS = [[-1.0, 0.0], [0.0, 0.5], [1.0, 1.0]]
SWEEP = """\
title = "Width"
question = "Do more features help?"
notes = "The sizes are tiny."
answer = "It is too early to say."
limits = "There are two replicates."
replicates = 2

[base]
data = { dim = 2, n_train = 12, n_test = 6, noise = 0.3, lengthscale = 1.0 }
model.kind = "rff"

[arms]
short = { model.lengthscale = 0.5 }
long = { model.lengthscale = 1.0 }

[grid]
"model.width" = [4, 8]

[profiles.quick]
replicates = 1

[[hypotheses]]
claim = "The right lengthscale has less error."
metric = "f/error"
log = true
contrast = { arm = ["long", "short"] }
each = "model.width"
expect = "below"

[[hypotheses]]
claim = "Width makes no difference."
metric = "f/error"
over = "oracle/f/error"
log = true
where = { arm = "long" }
slope = "model.width"
expect = "near"
margin = 0.1

[[rankings]]
when = "Few rows"
metric = "f/error"
log = true

[[figures]]
metric = "f/error"
log = true
x = "model.width"
lines = "arm"
"""


class Residual(nnx.Module):
    def __init__(self, dim, width, rngs):
        self.first = nnx.Linear(dim, width, rngs=rngs)
        self.second = nnx.Linear(width, width, rngs=rngs)

    def __call__(self, x):
        h = nnx.tanh(self.first(x))
        return h + nnx.tanh(self.second(h))


def residual(dim, width):
    return Residual(dim, width, nnx.Rngs(0))


def command(line):
    """Run `fl LINE --json` in this process, and return the object that it prints."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        fl.cli.main([*shlex.split(line), "--json"])
    return json.loads(output.getvalue())


def training_commands():
    text = Path(__file__).with_name("commands.txt").read_text("utf-8").replace("\\\n", " ")
    return [line for line in text.splitlines() if line and not line.startswith("#")]


def finite(*arrays):
    return all(np.isfinite(np.asarray(array, float)).all() for array in arrays)


def write_tables():
    rng = np.random.default_rng(0)
    water = rng.uniform(1, 9, 24).round(2)
    table = pd.DataFrame({"water": water, "soil": ["clay", "loam", "sand"] * 8, "bed": np.arange(24) // 4})
    table["weight"] = (water + rng.normal(size=24)).round(1)
    table["height"] = (30 + 8 * np.sin(water / 2) + rng.normal(size=24)).round(1)
    table.to_csv("plants.csv", index=False)
    table[:4].to_csv("new.csv", index=False)
    table.to_excel("plants.xlsx", sheet_name="spring", index=False)
    dated = table[["water", "height"]].assign(sown=[f"{day + 1:02}/04/2020" for day in range(24)])
    dated.loc[3, "water"] = -999
    header, *lines = dated.to_csv(sep=";", decimal=",", index=False).splitlines()
    Path("dated.txt").write_text("\n".join([header, "l;cm;day", *lines]) + "\n")


def runs():
    """The pages on runs, downstream tasks, metrics and comparing."""
    from fl.data import load_dataset
    from fl.metrics import evaluate
    from fl.plots import run_figures

    config = fl.Config(
        model=fl.ModelConfig(
            kind="rff", width=8, lengthscale_prior=fl.Prior(family="gamma", width=0.2, on="square")
        ),
        data=fl.DataConfig(dim=2, n_train=12, n_test=6, noise=0.3, lengthscale=1.0),
        inference=fl.InferenceConfig(method="exact"),
        downstream=fl.DownstreamConfig(shots=(2,)),
        seed=1,
    )
    first = fl.run(config, name="features", store="store", progress=False)
    assert isinstance(first, fl.Result) and first.name == "features" and first.config.model.width == 8
    assert finite(first.metrics["y/log_lik"], first.metrics["kernel/kl"]) and not first.warnings
    assert first.dataset.source["covariance_error"] < 0.1
    np.testing.assert_array_equal(load_dataset(config).y_train, first.dataset.y_train)
    files = "config.toml result.json gram.npz predictions.csv recovery.npz posterior.npz dataset.npz"
    assert {*files.split(), "figures"} <= {path.name for path in first.artifacts.iterdir()}
    assert fl.run(first.artifacts / "config.toml", resume="features", store="store").run_id == first.run_id

    run = fl.load("latest", store="store")
    prediction = run.predict(POINTS)
    np.testing.assert_allclose(prediction.mean, first.predict(POINTS).mean)
    np.testing.assert_allclose(prediction.sd_y**2, prediction.sd_f**2 + 0.09)
    np.testing.assert_allclose(prediction.quantile(0.975), prediction.mean + 1.959964 * prediction.sd_y, 1e-4)
    np.testing.assert_allclose(run.gram(POINTS, POINTS[:2]), run.gram(POINTS)[:, :2])

    scores = run.downstream(shifts=[0, 1], shots=[2])
    assert finite(scores["shift/1/f/error"], scores["prior_kernel/transfer/2/f/error"])
    transferred = run.transfer(x=POINTS, y=[0.3, -0.5, 0.8], at=[[0.5, 0.5]])
    assert transferred.mean.shape == (1, 1) and finite(transferred.mean, transferred.sd_y)

    evaluation = evaluate(run.posterior, run.dataset, jax.random.key(0))
    run_figures(run.posterior, run.dataset, evaluation)["gram"].savefig("gram.pdf")

    comparison = fl.compare(first, "features", name="same", store="store")
    assert comparison.rows[0]["gram_distance"] < 1e-9 and comparison.rows[0]["same_model"]

    try:
        fl.run({"model.width": 0}, store="store")
    except fl.InputError as error:
        assert isinstance(error, ValueError)
    else:
        raise AssertionError("a width of 0 was accepted")


def tables():
    """The tutorial and the page on tables, from the command line."""
    write_tables()
    trained = command(
        "train --data.file plants.csv --data.target height --data.ignore weight bed "
        "--data.test-fraction 0.25 --model.kind gp --model.learn --name gp --store store"
    )
    assert {"run_id", "artifacts", "metrics", "warnings"} <= trained.keys()
    assert command("train --resume gp --store store")["run_id"] == trained["run_id"]
    predicted = command("predict gp new.csv --output predictions.csv --level 0.9 --store store")
    assert {"run_id", "output", "level", "lines", "predictions", "warnings"} <= predicted.keys()
    written = pd.read_csv("predictions.csv")
    np.testing.assert_allclose(written["upper"], written["mean"] + 1.644854 * written["sd_y"], 1e-5)
    result = fl.load("gp", store="store")
    assert len(result.dataset.source["test_lines"]) == 6
    assert finite(result.downstream(shots=[2], target="weight")["transfer/2/y/rmse"])


def sweeps():
    """The pages on sweeps and hypotheses."""
    Path("width.toml").write_text(SWEEP)
    assert command("sweep width.toml --dry-run --seed 5 --replicates 3 --store store")["pending"] == 12
    study = fl.sweep(
        "width.toml", store="store", profile="quick", workers=0, run_figures=False, progress=False
    )
    assert isinstance(study, fl.Study) and study.counts["ran"] == 4
    assert study.run_id and (study.artifacts / "cells.csv").exists()
    again = command("sweep width.toml --workers 0 --store store")
    assert (again["ran"], again["skipped"], again["failures"]) == (4, 4, [])

    study = fl.load_sweep("width.toml", store="store", seed=0, replicates=2)
    assert {"arm", "seed", "status", "run_id", "converged", "seconds", "failure"} <= {*study.frame}
    assert finite(study.frame.groupby("model.width")["f/error"].mean()) and len(study.verdicts) == 3
    assert study.rankings[0].best in ("short", "long") and len(study.rankings[0].others) == 1
    study.measure("trace", lambda result: np.trace(result.gram(result.dataset.probes)))
    study.figure("user/trace", x="model.width").savefig("trace.pdf")

    report = command("report width --profile full --output page.md --ui http://127.0.0.1:5001 --store store")
    assert [each["name"] for each in report["studies"]] == ["width"]
    assert "Do more features help?" in Path(report["report"]).read_text("utf-8")
    assert command("sweep kernel-recovery --profile quick --dry-run --store store")["pending"]


def regressor():
    """scikit-learn's interface, ArviZ, and a Flax module as the feature map."""
    from fl.sklearn import Regressor

    x = np.linspace(0, 6, 18)[:, None]
    y = np.sin(x[:, 0]) + np.random.default_rng(0).normal(0, 0.1, 18)
    model = Regressor("gp", kernel="matern32", lengthscale=1.0, noise=0.15, learn=()).fit(x, y)
    mean, sd = model.predict([[2.5], [7.0]], return_std=True)
    assert abs(mean[0] - np.sin(2.5)) < 2 * sd[0] < 2 * sd[1] and model.gram(x, x[:2]).shape == (18, 2)
    assert model.config_.inference.method == "exact" and len(model.posterior_) == 1
    assert finite(model.metrics_["log_marginal_likelihood"])

    frozen = Regressor(features=residual(1, 3), learn=(), options={"model.frozen": True}).fit(x, y)
    assert finite(frozen.predict(x))


def kernels():
    from fl.kernels import RBF, Matern, Periodic

    kernel = 2.0 * RBF(3.0) * Periodic(1.0, period=0.5) + Matern(0.5, smoothness=0.8)
    x = np.linspace(-1, 1, 5)[:, None]
    gram, variances = kernel(x, x), kernel.diagonal(x)
    np.testing.assert_allclose([np.diag(gram), variances], 3.0, 1e-8)
    np.testing.assert_allclose(jax.jit(lambda k: k(x, x))(kernel), gram)
    assert RBF(1.0).spectral_density(np.array([0.0, 1.0]), axis=0).shape == (2,)
    assert RBF(1.0).spectrum(np.random.default_rng(0), count=8, dim=1) is not None
    assert (RBF(1.0) * Periodic(1.0, 0.5)).spectral_density(np.array([0.0]), 0) is None


def theory():
    from fl.studies.crossed import crossed

    from fl.config import Config, DataConfig, ModelConfig
    from fl.theory import misspecified, rates
    from fl.theory.aliasing import Spectrum
    from fl.theory.decompositions import sequential_variance
    from fl.theory.learning_curves import Spectra
    from fl.theory.torus import draw, losses
    from fl.theory.torus_error import interpolation_error

    rng = np.random.default_rng(0)
    y = draw(Spectrum(2.5), side=32, rng=rng, draws=3)
    bayes, flow, variance = losses(y, Spectrum(1.0))
    assert len(bayes) == 3 and finite(bayes, flow, variance)
    assert interpolation_error(t=1.0, s=2.5, q=9) > interpolation_error(t=2.5, s=2.5, q=9) > 0

    mesh = misspecified.Mesh(64, 16)
    assert finite(
        *misspecified.variable_coefficient(rng, 2, known=True, mesh=mesh).estimates(),
        *misspecified.jump_position(rng, 2, mesh=mesh).estimates(),
        *misspecified.deterministic_truth(mesh=mesh).estimates(),
    )

    powers = np.arange(1, 200) ** -4.0
    assert Spectra(powers, powers).error(100, 0.1) < Spectra(powers, powers).error(10, 0.1)
    student, teacher = rates.Matern(1.5, 0.5), rates.Matern(2.5, 0.5)
    assert finite(rates.asymptotic_terms(student, teacher, 100, 0.1))
    assert finite(rates.decay_rate(student, teacher), rates.contraction_rate(1.5, 2.0))

    model = ModelConfig(kind="average", width=4, lengthscale=1.0, limit_weight=0.9)
    config = Config(model=model, data=DataConfig(lengthscale=2.0, n_train=8, n_test=6))
    design = crossed(config, inputs=2, noise=2, features=2)
    components = design.variance_components()
    np.testing.assert_allclose(sum(sequential_variance(components).values()), sum(components.values()))
    assert finite(design.kernel_bias(), design.squared_kernel_bias(), design.bias_split())


def together():
    """Several data sets sampled as one program, from the page on performance."""
    from fl.inference.together import fit_together

    from fl.experiment import prepare

    sections = {
        "model": fl.ModelConfig(kind="gp", learn=("lengthscale",)),
        "data": fl.DataConfig(dim=2, n_train=12, n_test=6, noise=0.3, lengthscale=1.0),
        "inference": fl.InferenceConfig(chains=2, warmup=4, draws=6),
    }
    posteriors = fit_together([prepare(fl.Config(seed=seed, **sections)).method for seed in range(2)])
    assert [len(posterior) for posterior in posteriors] == [12, 12]


def extensions():
    """Two new models and three new methods, each against the exact answer by quadrature."""
    from scipy.special import logsumexp, softmax

    x, y = np.array([-1.0, 0.2, 0.9]), np.array([0.3, -0.4, 0.1])
    np.savetxt("rows.csv", np.c_[x, y], delimiter=",", header="x,y", comments="")
    data = {"file": "rows.csv", "test_file": "rows.csv", "standardize": False}
    grid, spacing = np.linspace(-7, 7, 2001, retstep=True)
    log_prior = -0.5 * grid**2 + np.log(spacing / np.sqrt(2 * np.pi))

    def log_evidence(grams):
        covariance = grams + 0.09 * np.eye(3)
        return -0.5 * (np.linalg.inv(covariance) @ y @ y + np.linalg.slogdet(2 * np.pi * covariance)[1])

    metrics = command(
        "train --model.kind bumps --model.width 1 --model.noise 0.3 --model.learn --store store "
        "--inference.method importance --data.file rows.csv --data.test-file rows.csv --data.no-standardize"
    )["metrics"]
    phi = np.exp(-((x - grid[:, None]) ** 2) / 0.25)
    bumps = log_evidence(phi[:, :, None] * phi[:, None])
    exact = logsumexp(bumps + log_prior)
    error = np.sqrt(np.expm1(logsumexp(2 * bumps + log_prior) - 2 * exact) / 10_000)
    assert abs(metrics["log_marginal_likelihood"] - exact) < 4 * error

    model = {"kind": "exponential", "noise": 0.3, "learn": []}
    chains = {"method": "metropolis", "draws": 1000}
    arms = {"sampled": {"inference": chains}, "optimised": {"inference.method": "posterior-mode"}}
    study = fl.sweep({"base": {"data": data, "model": model}, "arms": arms}, store="store", progress=False)
    assert study.counts["ran"] == 2, study.frame["failure"].tolist()
    sampled, optimised = (fl.load(run_id, store="store") for run_id in study.frame["run_id"])
    density = log_evidence(np.exp(-np.exp(grid)[:, None, None] * abs(x - x[:, None]))) + log_prior
    assert abs(optimised.posterior.theta["log_rate"][0] - grid[density.argmax()]) < spacing
    assert finite(optimised.metrics["optimiser/loss"]) and optimised.posterior.converged

    longer = fl.run({"inference.draws": 3000}, resume=sampled.run_id, store="store", progress=False)
    draws = longer.posterior.theta["log_rate"].reshape(2, 3000)
    np.testing.assert_array_equal(draws[:, :1000].ravel(), sampled.posterior.theta["log_rate"])
    assert (
        abs(draws.mean() - softmax(density) @ grid) < 5 * draws.std() / longer.metrics["mcmc/ess_min"] ** 0.5
    )
    assert 0 < longer.metrics["mcmc/acceptance"] < 1


def modules():
    """A tracked run of a Flax module, and a sampled regressor in ArviZ."""
    import arviz
    from sklearn.exceptions import ConvergenceWarning

    from fl.sklearn import Regressor

    module, method = residual(2, 3), {"method": "ensemble", "members": 2, "steps": 40}
    config = ROWS | {"model.weight_scale": 2, "inference": method}
    result = fl.run(config, features=module, name="residual", store="store")
    loaded = fl.load("residual", features=module, store="store")
    np.testing.assert_allclose(loaded.gram(POINTS), result.gram(POINTS))
    assert fl.run(resume="residual", features=module, store="store").run_id == result.run_id
    assert loaded.to_arviz(weights=True).posterior.data_vars

    network = {"kind": "bnn", "width": 3, "depth": 1, "activation": "tanh", "variance": 1.0, "ard": False}
    chains = {"method": "hmc", "chains": 2, "warmup": 10, "draws": 10}
    model = Regressor(**network, **chains, learn=("noise",), standardize=True, random_state=1)
    with warnings.catch_warnings(record=True, action="always") as caught:
        model.fit(result.dataset.x_train, result.dataset.y_train[:, 0])
    assert any(issubclass(warning.category, ConvergenceWarning) for warning in caught)
    assert len(arviz.summary(model.to_arviz(), var_names=["noise", "log_evidence"])) == 2


def flags():
    """Every flag of `fl train`, in a fit."""
    write_tables()
    for line in training_commands():
        assert finite(command(f"train {line} --store store")["metrics"]["y/rmse"]), line
    compared = command("compare hmc vi --name both --store store")
    assert {"rows", "reference", "monte_carlo_error", "prior", "warnings", "artifacts"} <= compared.keys()
    assert command("train --resume hmc --inference.draws 30 --store store")["metrics"]["mcmc/draws"] == 60
    reading = "--data.separator ';' --data.header names --data.skip-lines 2 --data.decimal , "
    reading += "--data.date-format %d/%m/%Y --data.missing -999"
    assert len(command(f"predict dated dated.txt {reading} --store store")["lines"]) == 24
    assert len(command("predict sheet plants.xlsx --data.sheet spring --store store")["lines"]) == 24


def servers():
    """Sweeps on a Dask cluster, and `fl ui`. This part starts both on the loopback interface."""
    from distributed import LocalCluster

    Path("width.toml").write_text(SWEEP)
    mapping = {"base": ROWS | {"model.kind": "rff"}, "grid": {"model.width": [4]}}
    with LocalCluster(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        assert fl.sweep(mapping, scheduler=cluster, store="store").counts["ran"] == 1
        line = f"sweep width.toml --profile quick --run-figures --scheduler {cluster.scheduler_address}"
        assert command(f"{line} --store store")["failed"] == 0

    ui = [sys.executable, "-c", "from fl.cli import main; main()", "ui", "--port", "0", "--store", "store"]
    with subprocess.Popen(ui, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert re.search(r"http://127\.0\.0\.1:\d+/", server.stdout.readline())
        finally:
            server.send_signal(signal.SIGTERM)


PARTS = (runs, tables, sweeps, regressor, kernels, theory, together, extensions, modules, flags, servers)

if __name__ == "__main__":
    print(f"Using {fl.__file__}")
    for name in sys.argv[1:]:
        {part.__name__: part for part in PARTS}[name]()
