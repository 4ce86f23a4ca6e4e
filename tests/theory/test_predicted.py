import numpy as np
import pytest
from sklearn.gaussian_process.kernels import Matern

from fl.config import Config, DataConfig, ModelConfig
from fl.data import load_dataset
from fl.experiment import prepare
from fl.inference import Posterior
from fl.metrics.predicted import predicted_error
from fl.metrics.torus import torus_oracle
from fl.theory.learning_curves import expected_error
from fl.theory.torus_error import interpolation_error


def findings(kind="gp", **options):
    data = DataConfig(**{"teacher": "matern32", "n_train": 200, "noise": 0.3} | options)
    experiment = prepare(Config(model=ModelConfig(kind=kind, kernel="matern32", lengthscale=0.8), data=data))
    model, x, y, _ = experiment.method.problem
    return *predicted_error(Posterior(model, x, y, {}, np.ones(1)), experiment.dataset), experiment.dataset


def test_a_runs_prediction_follows_its_input_range():
    metrics, arrays, dataset = findings(input_range=(0.0, 8.0))
    rng, kernels = np.random.default_rng(0), (Matern(0.8, nu=1.5), Matern(0.5, nu=1.5))
    inputs = (np.split(rng.uniform(0, 8, (328, 1)), [200]) for _ in range(20))
    simulated = np.mean([expected_error(*kernels, x, test, 0.3) for x, test in inputs])
    assert metrics["f/error_predicted"] == pytest.approx(simulated, rel=0.1)
    assert metrics["f/error_expected"] == pytest.approx(
        expected_error(*kernels, dataset.x_train, dataset.x_test, 0.3)
    )
    assert (
        arrays["learning_curve/error"][arrays["learning_curve/rows"] == 200] == metrics["f/error_predicted"]
    )


@pytest.mark.slow
def test_what_theory_does_not_cover_is_left_out():
    metrics, arrays, _ = findings(shift=1.0)
    assert metrics.keys() == {"f/error_expected"} and not arrays
    assert findings(kind="rff")[:2] == ({}, {})


def test_the_torus_teachers_test_values_are_calibrated():
    """At s = 4 on 512 points, where a dense factor fails."""
    data = DataConfig(teacher="torus", smoothness=4.0, variance=9.0, n_train=512, noise=0.0, tasks=12)
    dataset = load_dataset(Config(data=data))
    oracle = torus_oracle(dataset, dataset.truth)
    squares = (((oracle.mean - dataset.truth.f_test) / oracle.sd_f) ** 2).mean(0)
    assert squares.mean() == pytest.approx(1, abs=4 * squares.std() / np.sqrt(12))
    assert np.mean(oracle.sd_f**2) == pytest.approx(9 * interpolation_error(4.0, 4.0, 9), rel=0.2, abs=0)


def test_the_prediction_does_not_hang_on_one_runs_gaps():
    def predicted(seed, noise):
        data = DataConfig(teacher="matern32", noise=noise)
        experiment = prepare(Config(model=ModelConfig(kind="gp", kernel="matern32"), data=data, seed=seed))
        model, x, y, _ = experiment.method.problem
        return predicted_error(Posterior(model, x, y, {}, np.ones(1)), experiment.dataset)[0].get(
            "f/error_predicted"
        )

    assert predicted(0, 0.1) == predicted(1, 0.1) > 0
    # With so little noise the gaps make most of the error, and the formula is several times too low.
    assert predicted(0, 0.001) is None
