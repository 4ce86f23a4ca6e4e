"""A GP's hyperparameter posterior against Stan's reference draws for posteriordb's `gp_regr`.

    python benchmarks/posteriordb.py FOLDER

The folder holds data.csv (x, y) and gp_regr_summary.csv (parameter, mean, sd, mcse_mean).
"""

from pathlib import Path

import numpy as np
import pandas as pd
import tyro
from blackjax.diagnostics import effective_sample_size

from fl import Config, DataConfig, InferenceConfig, ModelConfig, Prior
from fl.experiment import prepare
from fl.inference import fit

MODEL = ModelConfig(
    kind="gp",
    learn=("lengthscale", "variance", "noise"),
    lengthscale=25 / 4,
    lengthscale_prior=Prior(family="gamma", width=25**-0.5),
    variance=2.0**2,
    variance_prior=Prior(family="half-normal", on="root"),
    noise=1.0,
    noise_prior=Prior(family="half-normal", on="square"),
)


def main(folder: Path, /) -> None:
    file = str(folder / "data.csv")
    data = DataConfig(file=file, test_file=file, inputs=("x",), target=("y",), standardize=False)
    draws = fit(
        prepare(Config(model=MODEL, data=data, inference=InferenceConfig(draws=5000))).method
    ).monitors
    ours = {"rho": draws["lengthscale"], "alpha": np.sqrt(draws["variance"]), "sigma": draws["noise"] ** 2}
    for name, theirs in pd.read_csv(folder / "gp_regr_summary.csv", index_col=0).iterrows():
        mean, sd = ours[name].mean(), ours[name].std()
        error = np.hypot(sd / np.sqrt(effective_sample_size(ours[name])), theirs["mcse_mean"])
        z = (mean - theirs["mean"]) / error
        print(
            f"{name}: {mean:.3f} (sd {sd:.3f}); Stan {theirs['mean']:.3f} (sd {theirs['sd']:.3f}); z {z:+.1f}"
        )


if __name__ == "__main__":
    tyro.cli(main)
