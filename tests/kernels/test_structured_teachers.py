"""Index teachers, teacher networks, normal inputs, heavy tails and labels."""

import math

import numpy as np
import pytest
from scipy import special, stats

from fl.config import Config, DataConfig
from fl.config.adapters.data import data_settings
from fl.config.files import build_config, config_hash
from fl.data import FunctionTeacher, GPTeacher, MultiIndexTeacher, SingleIndexTeacher, load_dataset
from fl.data.labels import class_of
from fl.data.links import named_link
from fl.data.teacher import InputLaw
from fl.errors import InputError
from fl.runs.stored import read_dataset, write_dataset


def draw(**options):
    return load_dataset(Config(data=DataConfig(**options)))


def first(x):
    return x[:, 0]


@pytest.mark.parametrize(
    ("link", "g"),
    [
        ("relu", lambda a, b: (a.clip(0) + b.clip(0)) / 2**0.5),
        (
            "hermite3",
            lambda a, b: (special.eval_hermitenorm(3, a) + special.eval_hermitenorm(3, b)) / 12**0.5,
        ),
        ("product", lambda a, b: a * b),
        ("staircase", lambda a, b: (a + a * b) / 2**0.5),
    ],
)
def test_f_is_the_link_of_the_stored_directions(link, g):
    rows = draw(teacher="multi-index", link=link, dim=7, variance=4.0)
    np.testing.assert_allclose(rows.subspace.T @ rows.subspace, np.eye(2), atol=1e-14)
    np.testing.assert_allclose(rows.truth.f_test[:, 0], 2 * g(*(rows.x_test @ rows.subspace).T), atol=1e-12)


def test_the_hermite_links_are_orthonormal_for_a_normal_index():
    z, weights = special.roots_hermitenorm(30)
    values = np.stack([named_link(f"hermite{degree}", 1)(z) for degree in range(1, 21)])
    np.testing.assert_allclose(values * weights @ values.T / math.sqrt(2 * math.pi), np.eye(20), atol=1e-9)


def test_the_direction_is_uniform_on_the_sphere():
    teacher = SingleIndexTeacher(dim=3, n_train=0, n_test=1)
    heights = [teacher.load(seed).subspace[0, 0] for seed in range(300)]
    assert stats.kstest(heights, stats.uniform(-1, 2).cdf).pvalue > 1e-3


def test_every_task_lies_in_the_subspace():
    rows = SingleIndexTeacher("linear", dim=6, tasks=3, noise=0.0).load()
    weights = np.linalg.lstsq(rows.x_train, rows.y_train)[0]
    assert rows.subspace.shape == (6, 3) and np.linalg.matrix_rank(weights) == 3
    np.testing.assert_allclose(rows.subspace @ rows.subspace.T @ weights, weights, atol=1e-12)
    assert MultiIndexTeacher(dim=2).load().subspace is None


@pytest.mark.parametrize(
    "options",
    [
        {"teacher": "single-index", "link": "tanh"},
        {"teacher": "multi-index", "link": "sin", "indices": 3, "input_law": "uniform", "tail": 3.0},
        {"teacher": "multi-index", "outliers": 0.3},
        {"teacher": "single-index", "labels": "bernoulli"},
        {"teacher": "multi-index", "labels": "categorical", "tasks": 3},
    ],
)
def test_more_rows_leave_the_earlier_ones_alone(options):
    small, large = (draw(dim=33, n_train=n, n_test=m, **options) for n, m in ((21, 5), (500, 200)))
    for name in ("x_train", "y_train", "x_test", "y_test", "subspace"):
        np.testing.assert_array_equal(own := getattr(small, name), getattr(large, name)[: len(own)])


def test_a_teacher_network_offers_its_layers_and_the_directions_that_it_reads():
    teacher = GPTeacher("bnn([1, 2, 3, 4, 5])", dim=5, width=2, depth=2, activation="tanh", variance=3.0)
    rows, network = teacher.load(), teacher.true_kernel().kernel
    h, grams = rows.probes / np.arange(1, 6), []
    for units in network.layers:
        h = np.tanh(h @ units[:, :-1].T + units[:, -1]) / 2**0.5
        grams.append(h @ h.T)
    np.testing.assert_allclose(rows.truth.layers, [grams[0], 3 * grams[1]], atol=1e-12)
    projected = rows.probes @ rows.subspace @ rows.subspace.T
    np.testing.assert_allclose(rows.true_kernel(projected, projected), rows.truth.layers[-1], atol=1e-12)
    assert rows.subspace.shape == (5, 2) and draw(teacher="bnn").subspace is None


def test_normal_inputs_keep_their_law_outside_the_gap():
    rows = FunctionTeacher(first, input_law="normal", dim=2, gap=1, shift=2, n_train=3000).load()
    for values, law in [
        (np.abs(rows.x_train[:, 0]), stats.truncnorm(0.5, np.inf)),
        (rows.x_train[:, 1], stats.norm()),
        (rows.x_test[:, 0], stats.norm(2)),
    ]:
        assert stats.kstest(values, law.cdf).pvalue > 1e-3
    assert stats.binomtest(int((rows.x_train[:, 0] > 0).sum()), 3000).pvalue > 1e-3


def test_a_kernels_teacher_takes_normal_inputs_and_tells_the_theory():
    rows = draw(teacher="linear", input_law="normal", n_train=2000)
    assert stats.kstest(rows.x_train[:, 0], "norm").pvalue > 1e-3
    assert InputLaw.among(rows.source["data"]).training(np.array([[0.975]])) == pytest.approx(1.96, abs=1e-3)


def test_noise_has_the_tail_and_the_outliers_that_are_asked_for():
    teacher = FunctionTeacher(first, n_train=4000, noise=0.5)
    clean, heavy, wild = (teacher.replace(**each).load() for each in ({}, {"tail": 2}, {"outliers": 0.1}))
    assert stats.kstest((heavy.y_train - heavy.x_train)[:, 0], stats.t(2, scale=0.5).cdf).pvalue > 1e-3
    changed = np.flatnonzero(wild.y_train != clean.y_train)
    assert [[row, 0] for row in changed] == wild.source["outliers"]
    assert stats.binomtest(len(changed), 4000, 0.1).pvalue > 1e-3
    assert stats.kstest((wild.y_train - wild.x_train)[changed, 0], stats.norm(0, 5).cdf).pvalue > 1e-3
    np.testing.assert_array_equal(wild.y_test, clean.y_test)
    assert [each.truth.noise_law for each in (clean, heavy, wild)] == ["gaussian", "student-t", "outliers"]


@pytest.mark.parametrize(("labels", "logits"), [("bernoulli", [1.2]), ("categorical", [1.0, -1.0, 0.3])])
def test_labels_follow_the_link(labels, logits):
    rows = FunctionTeacher(lambda x: np.tile(logits, (len(x), 1)), labels=labels, n_train=20_000).load()
    chances = special.softmax(logits) if logits[1:] else special.expit([-logits[0], logits[0]])
    assert stats.chisquare(np.bincount(class_of(rows.y_train)), 20_000 * chances).pvalue > 1e-3
    assert rows.y_train.shape[1] == len(logits) == len(rows.targets) and len(rows.classes) == len(chances)
    np.testing.assert_array_equal(rows.truth.f_test[0], logits)


def test_what_a_teacher_knows_is_stored_with_the_run(tmp_path):
    config = Config(data=DataConfig(teacher="bnn", dim=4, width=2, depth=2, labels="bernoulli"))
    write_dataset(tmp_path, rows := load_dataset(config))
    back = read_dataset(tmp_path, config)
    assert (back.digest(), back.classes, back.truth.noise_law) == (rows.digest(), ("0", "1"), "bernoulli")
    np.testing.assert_array_equal(back.subspace, rows.subspace)
    np.testing.assert_array_equal(back.truth.layers, rows.truth.layers)


@pytest.mark.parametrize(
    ("teacher", "flags"),
    [
        (GPTeacher("matern32"), {"teacher": "matern32"}),
        (GPTeacher(labels="bernoulli", input_law="normal"), {"labels": "bernoulli", "input_law": "normal"}),
        (SingleIndexTeacher("sin", dim=3), {"teacher": "single-index", "link": "sin", "dim": 3}),
        (MultiIndexTeacher(dim=3, tail=4), {"teacher": "multi-index", "dim": 3, "tail": 4}),
    ],
)
def test_an_object_and_its_flags_are_one_config(teacher, flags):
    settings, objects = data_settings(teacher)
    assert not objects and config_hash(build_config(settings)) == config_hash(
        Config(data=DataConfig(**flags))
    )


def test_a_link_of_ones_own_is_needed_only_to_draw_the_rows(tmp_path):
    (file := tmp_path / "own.py").write_text(
        "def ratio(z, power=1):\n    return (z[:, 0] / z[:, 1]) ** power\n"
    )
    config = Config(data=DataConfig(teacher="multi-index", link=f"{file}:ratio(power=2)", dim=4))
    write_dataset(tmp_path, load_dataset(config))
    file.unlink()
    rows = read_dataset(tmp_path, config)
    z = rows.x_test @ rows.subspace
    np.testing.assert_allclose(rows.truth.f_test[:, 0], (z[:, 0] / z[:, 1]) ** 2)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"teacher": "multi-index"}, "raise --data.dim"),
        ({"teacher": "multi-index", "dim": 3, "link": "linear"}, "single one.*--data.teacher single-index"),
        ({"teacher": "single-index", "link": "rleu"}, "no --data.link 'rleu'.*relu"),
        ({"teacher": "single-index", "link": "hermite99"}, "no --data.link"),
        ({"teacher": "single-index", "indices": 2}, "--data.indices does nothing"),
        ({"teacher": "single-index", "input_range": (0, 1)}, "no range.*--data.input-law uniform"),
        ({"teacher": "multi-index", "dim": 10**6, "indices": 10**6, "n_test": 1, "n_train": 0}, "GiB"),
        ({"link": "relu"}, "--data.link does nothing"),
        ({"teacher": "torus", "input_law": "normal"}, "--data.input-law does nothing"),
        ({"teacher": "torus", "labels": "bernoulli"}, "draws no labels"),
        ({"outlier_noise": 2}, "needs a share of --data.outliers"),
        ({"labels": "bernoulli", "noise": 0.5}, "--data.noise does nothing when the teacher draws labels"),
        ({"teacher": "single-index", "labels": "categorical"}, "set --data.tasks"),
        ({"teacher": "single-index", "labels": "bernoulli", "tasks": 2}, "need one function"),
    ],
)
def test_bad_teachers_are_refused_with_the_cause(options, cause):
    with pytest.raises((ValueError, InputError), match=cause):
        draw(**options)


def test_a_link_of_the_wrong_shape_is_refused():
    with pytest.raises(InputError, match=r"must return \(rows,\) or \(rows, indices\)"):
        MultiIndexTeacher(lambda z: np.tile(z, 2), dim=3).load()
