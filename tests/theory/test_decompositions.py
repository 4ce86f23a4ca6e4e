import itertools

import numpy as np
import pytest
from sklearn.gaussian_process.kernels import RBF

from fl.errors import InputError
from fl.theory.decompositions import bias_split, kernel_bias, sequential_variance, variance_components

KNOWN = {
    "inputs": 1.0,
    "noise": 0.5,
    "features": 2.0,
    "inputs+noise": 0.3,
    "inputs+features": 0.0,
    "noise+features": 0.7,
    "inputs+noise+features": 0.2,
}


def known_errors(rng, sizes, points):
    """A bias of 0.5, plus an independent normal effect for each set of sources."""
    errors = np.full((*sizes, points), 0.5)
    for name, variance in KNOWN.items():
        shape = [
            n if source in name else 1
            for n, source in zip(sizes, ["inputs", "noise", "features"], strict=True)
        ]
        errors += np.sqrt(variance) * rng.normal(size=(*shape, points))
    return errors


def test_components_are_unbiased_with_two_or_three_seeds():
    rng = np.random.default_rng(0)
    found = [variance_components(known_errors(rng, (2, 3, 2), 2000)) for _ in range(40)]
    for name, value in (KNOWN | {"bias": 0.25}).items():
        estimates = np.array([each[name] for each in found])
        assert estimates.std() < 0.15
        assert estimates.mean() == pytest.approx(value, abs=4 * estimates.std() / np.sqrt(40))


def test_components_sum_to_the_mean_squared_error():
    errors = known_errors(np.random.default_rng(1), (3, 2, 4), 5)
    components = variance_components(errors)
    grouped = sequential_variance(components)
    assert sum(components.values()) == pytest.approx(np.mean(errors**2), rel=1e-12)
    assert sum(grouped.values()) == pytest.approx(np.mean(errors**2), rel=1e-12)
    assert grouped["sampling"] == components["inputs"]
    assert grouped["initialisation"] == components["features"] + components["inputs+features"]


def test_bias_is_the_mean_product_of_cells_that_share_no_seed():
    errors = known_errors(np.random.default_rng(2), (3, 2, 4), 5)
    pairs = itertools.product(np.ndindex(3, 2, 4), repeat=2)
    products = [errors[a] @ errors[b] / 5 for a, b in pairs if np.not_equal(a, b).all()]
    assert variance_components(errors)["bias"] == pytest.approx(np.mean(products))


def test_the_split_of_the_bias_is_exact():
    rng = np.random.default_rng(3)
    truth, (oracle, limit) = rng.normal(size=6), rng.normal(size=(2, 3, 2, 1, 6))
    model = rng.normal(size=(3, 2, 4, 6))
    assert sum(bias_split(truth, oracle, limit, model)) == pytest.approx(
        variance_components(model - truth)["bias"]
    )
    assert bias_split(*np.array([[0.0], [1.0], [3.0], [2.0]]), factors=0) == (1, 4, 1, -2)


def test_the_diagonal_cannot_see_a_wrong_lengthscale():
    x = np.linspace(-2, 2, 20)[:, None]
    wrong, true = RBF(0.5)(x), RBF(2.0)(x)
    assert kernel_bias(wrong, true).diagonal == 0
    assert kernel_bias(wrong, true).whole > 0.6
    assert kernel_bias(true / 2, true) == (0.5, 0.5)


def test_one_seed_is_refused():
    with pytest.raises(InputError, match="two seeds"):
        variance_components(np.ones((2, 1, 2, 4)))
