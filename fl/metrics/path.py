"""The path of a trained network against its teacher, whom the method itself never sees."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fl.backend import one_blas_thread
from fl.data.dataset import Dataset
from fl.inference import Posterior
from fl.inference.training import PATH
from fl.metrics.distances import centred_alignment, frobenius


def teacher_curves(curves: Mapping[str, np.ndarray], dataset: Dataset) -> dict[str, np.ndarray]:
    """The errors of the mean function and of the mean Gram at each point of a path, at the probes."""
    if PATH + "gram" not in curves or (truth := dataset.truth) is None:
        return {}
    found = {}
    with one_blas_thread(), np.errstate(all="ignore"):
        if not dataset.classes:  # Logits are not compared, since a softmax ignores their mean.
            found["f/error"] = np.mean((curves[PATH + "f"] - truth.f_probes) ** 2, axis=(1, 2))
        if truth.kernel is not None:
            true, grams = np.asarray(truth.kernel(dataset.probes, dataset.probes)), curves[PATH + "gram"]
            for name, measure in ("frobenius", frobenius), ("centred_alignment", centred_alignment):
                found[f"kernel/{name}"] = np.array([measure(gram.astype(float), true) for gram in grams])
    return {PATH + name: values for name, values in found.items()}


def with_teacher_curves(posterior: Posterior, dataset: Dataset) -> Posterior:
    return replace(posterior, curves=posterior.curves | teacher_curves(posterior.curves, dataset))
