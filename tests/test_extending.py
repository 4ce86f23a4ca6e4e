"""The manual's new model and new method, added to a copy of the package exactly as it says."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from scipy.special import logsumexp

ROOT = Path(__file__).parents[1]


def test_a_model_and_a_method_each_take_one_file_and_a_name(tmp_path):
    shutil.copytree(ROOT / "fl", tmp_path / "fl")
    shutil.copy(ROOT / "train.py", tmp_path)
    names = tmp_path / "fl" / "config" / "names.py"
    recipe = r'Add `(".+?")` to `(\w+)`, and write `(.+?)`:\n\n```python\n(.+?)```'
    for name, table, path, source in re.findall(recipe, (ROOT / "docs" / "extending.md").read_text(), re.S):
        names.write_text(names.read_text().replace(f"{table} = Literal[", f"{table} = Literal[{name}, "))
        (tmp_path / path).write_text(source)
    x, y = np.array([-1.0, 0.2, 0.9]), np.array([0.3, -0.4, 0.1])
    np.savetxt(tmp_path / "rows.csv", np.c_[x, y], delimiter=",", header="x,y", comments="")

    flags = (
        "--model.kind bumps --model.width 1 --model.noise 0.3 --model.learn --inference.method importance "
        "--data.file rows.csv --data.test-file rows.csv --data.no-standardize --json"
    )
    done = subprocess.run(
        [sys.executable, "train.py", *flags.split()], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr

    centres, step = np.linspace(-7, 7, 2001, retstep=True)
    phi = np.exp(-((x - centres[:, None]) ** 2) / 0.25)
    g = 0.09 + (phi**2).sum(1)
    log_evidence = -0.5 * ((y @ y - (phi @ y) ** 2 / g) / 0.09 + np.log(g * 0.09**2 * (2 * np.pi) ** 3))
    log_prior = -0.5 * centres**2 + np.log(step / np.sqrt(2 * np.pi))
    exact = logsumexp(log_evidence + log_prior)
    error = np.sqrt(np.expm1(logsumexp(2 * log_evidence + log_prior) - 2 * exact) / 10_000)
    assert abs(json.loads(done.stdout)["metrics"]["log_marginal_likelihood"] - exact) < 4 * error
