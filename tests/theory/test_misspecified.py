import numpy as np
import pytest

from fl.theory.misspecified import Mesh, deterministic_truth, jump_position, loss_curves, variable_coefficient

MESH = Mesh(256, 64)


def test_losses_equal_dense_algebra():
    mesh = Mesh(16, 8)
    a = np.where((np.arange(17) + 0.5) / 17 < 0.4, 1.0, 2.0)
    difference = 17 * (np.eye(17, 16) - np.eye(17, 16, -1))
    green = np.linalg.inv(difference.T @ np.diag(a) @ difference)
    gram = (green @ np.linalg.inv(difference.T @ difference) @ green)[::2, ::2]
    np.testing.assert_allclose(mesh.fractional(1.0, 0.4) @ mesh.fractional(1.0, 0.4).T, green[::2, ::2])
    y = np.random.default_rng(0).normal(size=8) / 1000
    found = loss_curves(lambda jump: mesh.forced(jump, 1.0), [0.4], y[:, None])
    whole, half = y @ np.linalg.solve(gram, y), y[::2] @ np.linalg.solve(gram[::2, ::2], y[::2])
    assert found.empirical_bayes.item() == pytest.approx(whole + np.linalg.slogdet(gram)[1])
    assert found.kernel_flow.item() == pytest.approx(1 - half / whole)


@pytest.mark.slow
def test_a_wrong_coefficient_spreads_empirical_bayes_but_not_kernel_flow():
    (bayes, flow), (wrong_bayes, wrong_flow) = (
        variable_coefficient(np.random.default_rng(0), 100, known=known, mesh=MESH).estimates()
        for known in (True, False)
    )
    assert bayes.mean() == pytest.approx(2.5, abs=4 * bayes.std() / 10)
    assert wrong_bayes.std() > 2 * bayes.std()
    assert wrong_flow.std() < 2 * flow.std()
    assert np.median(wrong_flow) == pytest.approx(np.median(flow), abs=0.05)


@pytest.mark.slow
def test_only_kernel_flow_finds_the_jump_under_a_wrong_source():
    def medians(smoothness):
        curves = jump_position(np.random.default_rng(0), 20, source_smoothness=smoothness, mesh=MESH)
        return np.median(curves.estimates(), axis=1)

    np.testing.assert_allclose(medians(1.0), 0.5, atol=0.006)
    np.testing.assert_allclose(medians(5.0), [0.3, 0.5], atol=0.02)


def test_a_candidate_on_a_cells_middle_is_not_moved_by_rounding():
    np.testing.assert_array_equal(MESH.operator(np.nextafter(0.5, 1)), MESH.operator(0.5))


def test_a_greens_function_gives_twice_its_power_and_about_its_power():
    bayes, flow = deterministic_truth(grid=[1.1, 1.14, 1.16, 1.18, 2.38, 2.4, 2.42]).estimates()
    assert (bayes.item(), flow.item()) == (2.4, 1.16)
