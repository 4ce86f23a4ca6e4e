"""`fl calibrate` under each likelihood."""

import pytest

import fl

BASE = {
    "model.width": 4,
    "model.activation": "tanh",
    "model.variance": 4.0,
    "model.learn": ("variance",),
    "data.n_train": 12,
    "data.n_test": 4,
    "inference.chains": 2,
    "inference.effort": 1,
    "inference.rungs": 1,
    "inference.warmup": 150,
    "inference.target_ess": 200,
    "inference.draws": 600,
}
CASES = {
    "bernoulli": {},
    "categorical": {"data.tasks": 3},
    "student-t": {"model.learn": ("noise", "tail"), "model.noise": 0.5},
    "gaussian": {"model.noise_varies_with": "input", "model.noise": 0.5},
}


@pytest.mark.slow
@pytest.mark.parametrize("likelihood", CASES)
def test_planted_problems_calibrate(likelihood, store):
    settings = BASE | CASES[likelihood] | {"model.likelihood": likelihood}
    found = fl.calibrate(settings, problems=30, store=store, progress=False)
    assert found.verdict == "passed", found.summary
