from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from fl.config import Config, DataConfig, ModelConfig, Seeds
from fl.data import GPTeacher, load_dataset
from fl.data.teacher import teacher_process
from fl.errors import InputError
from fl.seeds import Streams


def draw(seeds=None, **options):
    return load_dataset(Config(data=DataConfig(**options), seeds=seeds or Seeds()))


@pytest.mark.parametrize(
    "options", [{"teacher": "matern12"}, {"teacher": "matern32", "dim": 2}, {"teacher": "bnn"}]
)
def test_more_rows_and_tasks_leave_the_earlier_ones_alone(options):
    small, large = draw(n_train=7, n_test=5, **options), draw(n_train=300, n_test=70, tasks=11, **options)
    np.testing.assert_array_equal(small.x_train, large.x_train[:7])
    np.testing.assert_array_equal(small.y_train, large.y_train[:7, :1])
    np.testing.assert_array_equal(small.x_test, large.x_test[:5])
    np.testing.assert_array_equal(small.y_test, large.y_test[:5, :1])
    empty = draw(n_train=0, n_test=5, **options)
    assert empty.y_train.shape == (0, 1)
    np.testing.assert_array_equal(empty.y_test, small.y_test)


def test_only_the_teachers_seed_changes_the_function():
    base = draw(teacher="matern12")
    for other in (
        draw(Seeds(inputs=1, noise=2), teacher="matern12"),
        draw(teacher="matern12", gap=1, noise=0.5),
    ):
        np.testing.assert_array_equal(other.truth.f_probes, base.truth.f_probes)
        assert not np.array_equal(other.y_train, base.y_train)
    np.testing.assert_array_equal(draw(teacher="matern12", shift=50).y_train, base.y_train)
    other = draw(Seeds(teacher=1), teacher="matern12")
    np.testing.assert_array_equal(other.x_train, base.x_train)
    np.testing.assert_allclose(other.y_test - other.truth.f_test, base.y_test - base.truth.f_test, atol=1e-14)
    assert not np.allclose(other.truth.f_probes, base.truth.f_probes)


def test_no_model_flag_changes_the_data():
    config = Config(data=DataConfig(teacher="bnn"))
    model = ModelConfig(width=3, depth=2, activation="relu", lengthscale=9, variance=4, noise=2)
    assert load_dataset(replace(config, model=model)).digest() == load_dataset(config).digest()


def test_training_rows_test_rows_and_probes_see_one_function():
    rows = draw(noise=0, n_train=2000)
    order = np.argsort(rows.x_train[:, 0])
    for x, f in ((rows.x_test, rows.truth.f_test), (rows.probes[1:-1], rows.truth.f_probes[1:-1])):
        np.testing.assert_allclose(
            np.interp(x[:, 0], rows.x_train[order, 0], rows.y_train[order, 0]), f[:, 0], atol=5e-3
        )


def test_inputs_follow_the_range_the_gap_and_the_shift():
    rows = draw(input_range=(1, 5), gap=2, shift=3, n_train=1000, teacher="linear")
    x = rows.x_train[:, 0]
    assert not ((x > 2) & (x < 4)).any()
    assert stats.kstest(np.where(x < 3, x, x - 2), stats.uniform(1, 2).cdf).pvalue > 1e-3
    assert stats.kstest(rows.x_test[:, 0], stats.uniform(4, 4).cdf).pvalue > 1e-3
    np.testing.assert_allclose(rows.probes[:, 0], np.linspace(1, 8, 128))
    plane = draw(dim=2, teacher="matern32")
    np.testing.assert_array_equal(plane.probes, plane.x_test[:128])


@pytest.mark.parametrize(
    ("options", "bound"),
    [
        ({"teacher": "rbf", "variance": 3.0}, 1e-11),
        ({"teacher": "matern12"}, 2e-3),
        ({"teacher": "matern32", "dim": 2}, 2e-3),
        ({"teacher": "rbf([0.5, 1, 2, 4, 8])", "dim": 5}, 0.05),
        ({"teacher": "rq(2) * periodic(1, 0.7) + 0.2 * linear * envelope(1.5)", "shift": 1.0}, 1e-4),
        ({"teacher": "nonstationary(1, 0.3, 0.7, 2.5)"}, 5e-3),
        ({"teacher": "nonstationary(blend=0.3)"}, 5e-3),
        ({"teacher": "network", "activation": "relu", "depth": 2}, 1e-5),
        ({"teacher": "bnn", "activation": "tanh", "depth": 2}, 1e-12),
    ],
)
def test_draws_have_the_true_kernels_covariance(options, bound):
    rows = draw(n_train=0, n_test=64, tasks=160, **options)
    assert rows.source["covariance_error"] < bound
    # Whitened by the true covariance, y is white: a check in every direction, the roughest included.
    covariance = np.asarray(rows.truth.kernel(rows.x_test, rows.x_test)) + 0.01 * np.eye(64)
    values, vectors = np.linalg.eigh(covariance)
    white = vectors.T @ rows.y_test / np.sqrt(values)[:, None]
    for band in np.split(white, 8):
        assert abs((band**2).mean() - 1) < 4.5 * np.sqrt(2 / band.size)
    assert abs(np.triu(white @ white.T / 160, 1)).max() < 5.5 / np.sqrt(160)


@pytest.mark.parametrize("teacher", ["matern12", "nonstationary(1, 0.3, 0.7, 2.5)"])
def test_draws_are_as_rough_as_the_kernel_at_small_lags(teacher):
    process, _ = teacher_process(Config(data=DataConfig(teacher=teacher)))
    x = -1 + np.r_[0, np.geomspace(1e-6, 0.1, 63)][:, None]

    def variogram(gram):
        return gram[0, 0] + gram.diagonal()[1:] - 2 * gram[0, 1:]

    wanted = variogram(np.asarray(process.kernel(x, x)))
    np.testing.assert_allclose(variogram(process.covariance(x)), wanted, rtol=0.3)


def test_the_note_states_the_computed_error():
    rows = draw(teacher="matern12")
    assert f"{rows.source['covariance_error']:.0e}" in rows.notes[0]
    assert draw(teacher="linear").notes == ()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"teacher": "matern99"}, "unknown kernel 'matern99'.*matern52.*bnn.*torus"),
        ({"teacher": "matern32", "smoothness": 2.5}, "--data.smoothness does nothing"),
        ({"teacher": "rbf(1)", "lengthscale": 2}, "--data.lengthscale does nothing"),
        ({"teacher": "network", "width": 4}, "--data.width does nothing"),
        ({"teacher": "torus", "shift": 1}, "--data.shift does nothing"),
        ({"teacher": "matern", "smoothness": 0.01}, "at least 0.1"),
        ({"teacher": "rbf([1, 2])"}, "lists 2 values"),
        ({"file": "rows.csv", "n_train": 5}, "--data.n-train describes a teacher"),
        ({"input_range": (2, -2)}, "low to high"),
        ({"gap": 4}, "covers the whole"),
    ],
)
def test_bad_teachers_are_refused_with_the_cause(options, cause):
    with pytest.raises(ValueError, match=cause):
        DataConfig(**options)


@pytest.mark.parametrize(
    "options",
    [{"n_train": 10**13}, {"tasks": 10**12}, {"dim": 10**10}, {"teacher": "bnn", "width": 10**7, "depth": 2}],
)
def test_absurd_sizes_are_refused(options):
    with pytest.raises(InputError, match="GiB"):
        draw(**options)


@pytest.mark.parametrize("options", [{"lengthscale": 1e-300}, {"noise": 1e308}, {"shift": 1e308}])
def test_scales_beyond_floating_point_are_refused(options):
    with pytest.raises(ValueError, match="overflow"):
        draw(**options)


@pytest.mark.slow
def test_a_hundred_thousand_rows_extend_a_hundred():
    large = draw(teacher="matern32", n_train=100_000)
    np.testing.assert_array_equal(large.y_train[:100], draw(teacher="matern32").y_train)


def test_shifts_share_one_process_and_have_the_rows_of_a_teacher_that_shares_nothing():
    class Apart(GPTeacher):
        pass

    teacher = GPTeacher("matern32", n_train=3, n_test=5)
    first = teacher.process(Streams(4))[0]
    assert teacher.shifted(1.5).process(Streams(4))[0] is first
    for other, streams in (
        (teacher.shifted(1.5), Streams(4)),
        (teacher, Streams(4, {"teacher": 5})),
        (teacher.replace(lengthscale=0.2), Streams(5)),
    ):
        shared, own = other.load(streams), Apart(**other.options()).load(streams)
        assert (shared.digest(), shared.source) == (own.digest(), own.source)
