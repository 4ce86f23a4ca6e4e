"""Class probabilities against a teacher's, or against another fit's."""

import numpy as np
from jaxtyping import Float
from scipy.special import expit, rel_entr, softmax

from fl.data.dataset import Dataset
from fl.inference.classified import LEAST_CHANCE, Chances


def teacher_chances(dataset: Dataset, f: Float[np.ndarray, "points tasks"]) -> Chances | None:
    """The probabilities that a teacher of labels gives at these logits, laid out as by `chances_of`."""
    law = dataset.truth and dataset.truth.noise_law
    if law == "bernoulli":
        return expit(np.outer(f, [-1, 1]))
    return softmax(f, axis=1) if law == "categorical" else None


def class_kl(reference: Chances, other: Chances) -> float:
    """The mean over cases of KL(reference ‖ other)."""
    return max(float(rel_entr(reference, np.maximum(other, LEAST_CHANCE)).sum(1).mean()), 0.0)
