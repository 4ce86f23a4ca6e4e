"""The log marginal likelihood of the usual kernel for monthly Mauna Loa CO₂, beside scikit-learn's.

    python benchmarks/mauna_loa.py FILE

The file has the columns year and co2.
"""

import tempfile
from pathlib import Path

import pandas as pd
import tyro
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ExpSineSquared, RationalQuadratic

from fl import Config, DataConfig, ModelConfig
from fl.experiment import prepare
from fl.inference import fit

NOISE_VARIANCE = 0.0336
OURS = (
    "34.4^2*rbf(41.8) + 3.27^2*rbf(180)*periodic(1.44, period=1)"
    " + 0.446^2*rq(0.957, alpha=17.7) + 0.197^2*rbf(0.138)"
)
THEIRS = (
    34.4**2 * RBF(41.8)
    + 3.27**2 * RBF(180) * ExpSineSquared(1.44, 1)
    + 0.446**2 * RationalQuadratic(0.957, 17.7)
    + 0.197**2 * RBF(0.138)
)


def main(file: Path, /) -> None:
    table = pd.read_csv(file)
    table["co2"] -= table["co2"].mean()
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(centred := f"{folder}/centred.csv", index=False)
        data = DataConfig(file=centred, test_file=centred, standardize=False)
        model = ModelConfig(kind="gp", kernel=OURS, noise=NOISE_VARIANCE**0.5)
        ours = fit(prepare(Config(model=model, data=data)).method).metrics["log_marginal_likelihood"]
    other = GaussianProcessRegressor(THEIRS, alpha=NOISE_VARIANCE, optimizer=None)
    theirs = other.fit(table[["year"]], table["co2"]).log_marginal_likelihood()
    print(f"{len(table)} rows: fl {ours:.5f}, scikit-learn {theirs:.5f}")


if __name__ == "__main__":
    tyro.cli(main)
