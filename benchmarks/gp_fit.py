"""Empirical Bayes for an ARD RBF Gaussian process: fl, scikit-learn and tinygp, in CPU seconds.

    uv run --group bench python benchmarks/gp_fit.py [--rows 1000] [--dim 8] [--starts 4]

All learn the lengthscales, the variance and the noise, from the same starting points, with one BLAS thread.
fl is timed twice: on its first run ever, which compiles, and as on any later run of the same shape, which
traces its program again and reads the compiled one from disk. tinygp's gradient is compiled once, and
follows SciPy's L-BFGS-B within the bounds that scikit-learn uses.
"""

import tempfile
import time
import warnings
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import tinygp
import tyro
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from threadpoolctl import threadpool_limits

from fl.config import Config, DataConfig, InferenceConfig, ModelConfig
from fl.data import load_dataset
from fl.experiment import prepare
from fl.inference import fit
from fl.inference.optimise.optimiser import Optimiser

BOUNDS = np.log([1e-5, 1e5])


def with_scikit_learn(x: np.ndarray, y: np.ndarray, start: dict[str, np.ndarray]) -> float:
    signal = ConstantKernel(float(start["variance"])) * RBF(start["lengthscale"])
    peer = GaussianProcessRegressor(signal + WhiteKernel(float(start["noise"]) ** 2), alpha=0)
    return peer.fit(x, y).log_marginal_likelihood_value_


@jax.jit
@jax.value_and_grad
def _tinygp_loss(logs: jax.Array, x: jax.Array, y: jax.Array) -> jax.Array:
    values = jnp.exp(logs)
    kernel = values[0] * tinygp.kernels.ExpSquared()
    return -tinygp.GaussianProcess(kernel, x / values[2:], diag=values[1]).log_probability(y)


def with_tinygp(x: np.ndarray, y: np.ndarray, start: dict[str, np.ndarray]) -> float:
    logs = np.log(np.hstack([start["variance"], start["noise"] ** 2, start["lengthscale"]]))
    return -minimize(_tinygp_loss, logs, (x, y), "L-BFGS-B", jac=True, bounds=[BOUNDS] * len(logs)).fun


def main(rows: int = 1000, dim: int = 8, starts: int = 4, seed: int = 0) -> None:
    config = Config(
        model=ModelConfig(kind="gp", lengthscale=1, ard=True, learn=("lengthscale", "variance", "noise")),
        data=DataConfig(n_train=rows, dim=dim, lengthscale=2),
        inference=InferenceConfig(method="empirical-bayes", starts=starts),
        seed=seed,
    )
    dataset = load_dataset(config)
    # Stretched inputs give every one its own lengthscale, from 1 to 4.
    dataset = replace(dataset, x_train=dataset.x_train * np.geomspace(0.5, 2, dim))
    x, y = dataset.x_train, dataset.y_train[:, 0]

    ours = {}
    for label in ("fl, first run", "fl, later runs"):
        jax.clear_caches()
        began = time.process_time()
        method = prepare(config, dataset).method
        ours[label] = fit(method).metrics["log_marginal_likelihood"], time.process_time() - began

    assert isinstance(method, Optimiser)
    points = method.initial_points()
    values = [
        jax.device_get(method.problem.model.at({k: v[start] for k, v in points.items()}).hyperparameters())
        for start in range(starts)
    ]
    peers = {}
    for label, peer in {"scikit-learn": with_scikit_learn, "tinygp": with_tinygp}.items():
        began = time.process_time()
        peers[label] = max(peer(x, y, start) for start in values), time.process_time() - began
    theirs = peers["scikit-learn"][1]

    print(f"{'':16}{'log evidence':>14}{'CPU s':>8}{'speed':>8}")
    for label, (evidence, seconds) in (peers | ours).items():
        print(f"{label:16}{evidence:14.6f}{seconds:8.1f}{theirs / seconds:7.1f}×")


if __name__ == "__main__":
    warnings.simplefilter("ignore", ConvergenceWarning)
    with tempfile.TemporaryDirectory() as cache, threadpool_limits(1):
        jax.config.update("jax_compilation_cache_dir", cache)
        tyro.cli(main)
