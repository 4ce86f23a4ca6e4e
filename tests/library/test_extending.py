"""The manual's model, method and metric, in a file outside fl, and the guide's script."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp, softmax

import fl
from fl.cli import main

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.+?)```", (ROOT / "docs" / page).read_text("utf-8"), re.S)


def test_a_model_a_method_and_a_metric_run_from_one_file(capsys):
    Path("mine.py").write_text("\n".join(blocks("extending.md", "python")))
    (command,) = blocks("extending.md", "sh")
    main([*shlex.split(command.replace("\\\n", " "))[1:], "--model.width", "1", "--json"])
    metrics = json.loads(capsys.readouterr().out)["metrics"]
    rows = fl.load("latest", import_code=True).dataset
    x, y = rows.x_train[:, 0], rows.y_train[:, 0]

    centres, step = np.linspace(-7, 7, 2001, retstep=True)
    phi = np.exp(-((x - centres[:, None]) ** 2) / 0.25)
    g = 0.25 + (phi**2).sum(1)
    log_evidence = -0.5 * ((y @ y - (phi @ y) ** 2 / g) / 0.25 + np.log(g * 0.25**4 * (2 * np.pi) ** 5))
    log_prior = -0.5 * centres**2 + np.log(step / np.sqrt(2 * np.pi))
    exact = logsumexp(log_evidence + log_prior)
    error = np.sqrt(np.expm1(logsumexp(2 * log_evidence + log_prior) - 2 * exact) / 10_000)
    assert abs(metrics["log_marginal_likelihood"] - exact) < 4 * error

    bumps = np.exp(-((rows.probes[:, 0] - centres[:, None]) ** 2) / 0.25)
    gram = (bumps.T * np.exp(log_evidence + log_prior - exact)) @ bumps
    assert metrics["user/effective_rank"] == pytest.approx(np.trace(gram) ** 2 / (gram**2).sum(), rel=0.1)


@pytest.mark.slow
def test_the_guides_script_prints_the_verdicts_that_the_guide_shows():
    shutil.copy(ROOT / "examples" / "own_objects.py", ".")
    done = subprocess.run([sys.executable, "own_objects.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    shown = blocks("guide.md", "text")[0].splitlines()
    assert [line.partition(" The ratio")[0] for line in done.stdout.splitlines()[-2:]] == [
        line.partition(" The ratio")[0] for line in shown
    ]


def test_the_manuals_sampler_agrees_with_quadrature():
    mine = {}
    exec("\n".join(blocks("extending.md", "python")), mine)
    model, x = fl.models.GP(learn="variance", noise=0.5), np.linspace(-1, 1, 5)
    walked = fl.fit(model, x, 2 * x, mine["Metropolis"](scale=2.0, draws=2000))
    grid = np.linspace(-6, 6, 601)
    gram = np.exp(-2 * (x[:, None] - x) ** 2)
    log_density = [
        stats.multivariate_normal(cov=np.exp(u) * gram + np.eye(5) / 4).logpdf(2 * x) - u**2 / 2 for u in grid
    ]
    (drawn,) = walked.theta.values()
    assert (
        abs(drawn.mean() - softmax(log_density) @ grid)
        < 4 * drawn.std() / walked.metrics["mcmc/ess_min"] ** 0.5
    )
