"""From your own teacher, kernel and Flax module to a sweep with a verdict.

Run it as `python own_objects.py`, in a folder that may hold the runs. Run it again, and it refits nothing.
"""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

import fl


def chirp(x: np.ndarray) -> np.ndarray:
    """The teacher: a wave whose frequency grows along the input. It maps (rows, dim) to (rows,)."""
    return np.sin(3 * np.exp(0.9 * x[:, 0]))


def warped(a: jax.Array, b: jax.Array, rate: float = 0.5) -> jax.Array:
    """The kernel: an RBF of inputs that are stretched exponentially. A model can learn its keyword."""
    return jnp.exp(-jnp.sum((jnp.exp(rate * a) - jnp.exp(rate * b)) ** 2) / (2 * rate**2))


class Bumps(nnx.Module):
    """The module: a layer of Gaussian bumps. fl gives it `dim` and `rngs`."""

    def __init__(self, dim: int, rngs: nnx.Rngs, width: int = 256) -> None:
        normal = nnx.initializers.normal
        self.layer = nnx.Linear(dim, width, kernel_init=normal(4.0), bias_init=normal(6.0), rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        return jnp.exp(-(self.layer(x) ** 2))


SCALES = ["lengthscale", "variance"]
SWEEP = {
    "title": "chirp",
    "replicates": 10,
    "base": {"data.teacher": chirp, "data.n_train": 60, "inference.method": "empirical-bayes"},
    "arms": {
        "stationary": {"model.kind": "gp", "model.kernel": "rbf", "model.learn": SCALES},
        "warped": {"model.kind": "gp", "model.kernel": warped, "model.learn": [*SCALES, "rate"]},
        "bumps": {"model.module": Bumps, "model.frozen": True, "model.learn": SCALES},
    },
    "hypotheses": [
        {
            "claim": f"On a chirp, the {arm} model has less error than a stationary GP.",
            "metric": "f/error",
            "log": True,
            "contrast": {"arm": [arm, "stationary"]},
            "expect": "below",
        }
        for arm in ("warped", "bumps")
    ],
}


def main() -> None:
    # One fit, in memory.
    rows = fl.data.FunctionTeacher(chirp, n_train=60).load(seed=0)
    model = fl.models.GP(warped, learn=[*SCALES, "rate"])
    posterior = fl.fit(model, rows.x_train, rows.y_train, fl.inference.EmpiricalBayes())
    print("Predictions:", posterior.predict([-1.0, 0.0, 1.0]).mean.ravel().round(2))

    # The same objects, tracked in MLflow with metrics and figures.
    teacher = fl.data.FunctionTeacher(chirp, n_train=60)
    result = fl.run(model=model, data=teacher, method=fl.inference.EmpiricalBayes())
    print("Held-out log-likelihood:", round(result.metrics["y/log_lik"], 2))

    # Three models on ten data sets each.
    study = fl.sweep(SWEEP)
    for verdict in study.verdicts:
        interval = f"{verdict.effect:.2f} [{verdict.low:.2f}, {verdict.high:.2f}]"
        print(f"{verdict.verdict}: {verdict.claim} The ratio of errors is {interval}.")


# fl imports this file to find the sweep's objects, so the runs must stay under this guard.
if __name__ == "__main__":
    main()
