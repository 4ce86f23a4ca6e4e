"""The error that theory predicts for a GP on a teacher, to stand beside the measured `f/error`.

Both predictions are means over the teacher's functions and the noise, for the kernel that was fitted.
"""

from functools import partial

import jax
import numpy as np
from jaxtyping import Array

from fl.circulant import Circulant
from fl.data.dataset import Dataset, Truth
from fl.data.teacher import InputLaw
from fl.inference import Posterior
from fl.inference.guards import DOUBTFUL_CONDITION
from fl.kernels.torus import Torus
from fl.models import Model
from fl.theory.lattice import require_side
from fl.theory.learning_curves import Covariance, Spectra, expected_error, quadrature
from fl.theory.torus_error import interpolation_error

Findings = tuple[dict[str, float], dict[str, np.ndarray]]

NODES = (256, 512, 1024)
SETTLED, RESOLVED = 0.02, 0.3
"""Bounds on the change in the error when the nodes double: to stop refining, and to extrapolate at all."""
MOST_ROWS, MOST_TEST_ROWS = 2048, 256
"""For the exact expectation, which is dense."""
SAFE_GAMMA, TRUSTED_RATIO = 0.1, 2.0
"""The spectral prediction ignores gaps between the inputs. Above this γ it is kept only if it is within
this ratio of a small simulation."""


@jax.jit
def _gram(model: Model, x: Array, z: Array) -> Array:
    return model.gram(x, z) + model.output_bias


@jax.jit
def _hyperparameters(model: Model) -> dict[str, Array]:
    return model.hyperparameters()


def _on_torus(values: dict[str, float], dataset: Dataset, truth: Truth) -> Findings:
    teacher, (rows, dim) = truth.kernel, dataset.x_train.shape
    if not isinstance(teacher, Torus) or values["tau"] != teacher.tau:
        return {}, {}
    level = require_side(rows, dim).bit_length() - 1
    levels = np.arange(1, max(min(level + 2, 16 // dim), level) + 1)
    powers = values["smoothness"], float(np.asarray(teacher.smoothness))
    amplitude = float(np.asarray(teacher.variance))
    noises = {
        "noise": truth.noise / amplitude**0.5,
        "student_noise": values["noise"] / values["variance"] ** 0.5,
    }
    errors = amplitude * np.array(
        [interpolation_error(*powers, int(q), dim, values["tau"], **noises) for q in levels]
    )
    return {"f/error_predicted": float(errors[level - 1])}, {"rows": 2.0 ** (dim * levels), "error": errors}


def _in_blocks(kernel: Covariance, nodes: np.ndarray) -> np.ndarray:
    """The Gram matrix from one compiled program, however many nodes this lengthscale needs."""
    parts = np.split(nodes, len(nodes) // NODES[0])
    return np.block([[np.asarray(kernel(rows, columns)) for columns in parts] for rows in parts])


def _from_spectra(model: Model, noise: float, dataset: Dataset, truth: Truth) -> Findings:
    assert truth.kernel is not None
    law, rows = InputLaw.among(dataset.source["data"]), len(dataset.x_train)
    sizes = np.unique(np.rint([rows, *np.geomspace(max(rows / 30, 1), 10 * rows, 40)]))
    here, curves = int(np.searchsorted(sizes, rows)), []
    for count in NODES:
        x = law.training(quadrature(count, law.dim))
        spectra = Spectra.of_grams(_in_blocks(partial(_gram, model), x), _in_blocks(truth.kernel, x))
        curves.append(np.array([spectra.error(size, truth.noise, noise) for size in sizes]))
        if len(curves) > 1 and abs(curves[-2][here] / curves[-1][here] - 1) < SETTLED:
            break
    # Finitely many nodes lower the error by about rows/nodes, which this extrapolation removes.
    coarse, fine = curves[-2:]
    errors, resolved = 2 * fine - coarse, np.logical_and.accumulate(np.abs(coarse / fine - 1) < RESOLVED)
    if not resolved[here]:
        return {}, {}
    gamma = np.array([spectra.threshold(size, noise)[1] for size in sizes])
    curve = {"rows": sizes, "error": errors, "gamma": gamma}
    return {"f/error_predicted": float(errors[here])}, {
        name: values[resolved] for name, values in curve.items()
    }


def _off_torus(model: Model, noise: float, dataset: Dataset, truth: Truth) -> Findings:
    x, test = dataset.x_train, dataset.x_test[:MOST_TEST_ROWS]
    variance = float(np.diagonal(_gram(model, dataset.probes, dataset.probes)).max())
    if not len(x) * variance < DOUBTFUL_CONDITION * noise**2:
        return {}, {}

    def exact(x: np.ndarray) -> float:
        assert truth.kernel is not None
        return expected_error(lambda a, b: _gram(model, a, b), truth.kernel, x, test, truth.noise, noise)

    def agrees(predicted: float) -> bool:
        """With fresh inputs from a fixed seed, so that the verdict does not hang on this run's own gaps."""
        law, rng = InputLaw.among(dataset.source["data"]), np.random.default_rng(0)
        draws = [exact(law.training(rng.random(x.shape))) for _ in range(min(MOST_ROWS // len(x), 16))]
        return bool(draws) and 1 / TRUSTED_RATIO < predicted / float(np.mean(draws)) < TRUSTED_RATIO

    metrics, curve = _from_spectra(model, noise, dataset, truth) if _drawn_alike(dataset) else ({}, {})
    if (
        metrics
        and curve["gamma"][curve["rows"] == len(x)] > SAFE_GAMMA
        and not agrees(metrics["f/error_predicted"])
    ):
        metrics, curve = {}, {}
    return metrics | ({"f/error_expected": exact(x)} if len(x) <= MOST_ROWS else {}), curve


def _drawn_alike(dataset: Dataset) -> bool:
    """Whether the training and test inputs are independent draws from one known distribution."""
    data = dataset.source.get("data")
    return data is not None and data.get("teacher") != "torus" and data["gap"] == data["shift"] == 0


def predicted_error(posterior: Posterior, dataset: Dataset) -> Findings:
    """`f/error_predicted` for any inputs of this number, `f/error_expected` for these very inputs, and the
    predicted curve under `learning_curve/`. Each is left out where its theory does not apply."""
    truth = dataset.truth
    if (
        truth is None
        or truth.kernel is None
        or truth.noise_law != "gaussian"
        or posterior.model.likelihood is not None
        or not len(dataset.x_train)
        or not posterior.model.has_learning_curve
    ):
        return {}, {}
    model = posterior.model.at(
        jax.device_put(
            {name: np.tensordot(posterior.weights, each, 1) for name, each in posterior.theta.items()}
        )
    )
    values = {
        name: float(each) for name, each in jax.device_get(_hyperparameters(model)).items() if each.size == 1
    }
    if isinstance(jax.eval_shape(lambda each, x: each.covariance(x), model, dataset.x_train), Circulant):
        metrics, curve = _on_torus(values, dataset, truth)
    else:
        metrics, curve = _off_torus(model, values["noise"], dataset, truth)
    return metrics, {f"learning_curve/{name}": each for name, each in curve.items()}
