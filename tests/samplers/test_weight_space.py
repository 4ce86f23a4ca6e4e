import jax
import numpy as np
import pytest
from scipy import stats

from fl.errors import InputError
from fl.inference.mcmc.warm_start import FISHER_PROBES, log_terms, preconditioner
from fl.inference.sgmcmc.sghmc import drag
from fl.inference.sgmcmc.step_rule import HEAT, cosine_decay, peak_mobility, survey
from fl.inference.weight_space import Weights, log_joint, log_joint_estimate, minibatch

MODEL = {"kind": "rff", "width": 6, "output_bias": True, "noise": 0.3}
DATA = {"n_train": 30, "tasks": 2, "noise": 0.3}


@pytest.fixture(scope="module")
def problem(build):
    return build(MODEL, DATA, method="nuts").problem


@pytest.fixture(scope="module")
def weights():
    return Weights({}, jax.device_put(np.random.default_rng(0).normal(size=(7, 2))))


def test_log_joint_is_a_product_of_normals(problem, weights):
    f = np.asarray(jax.jit(lambda p: p.model.design(p.x))(problem)) @ np.asarray(weights.readout)
    expected = stats.norm.logpdf(weights.readout).sum() + stats.norm.logpdf(problem.y, f, 0.3).sum()
    assert float(jax.jit(log_joint)(problem, weights)) == pytest.approx(expected, rel=1e-12)


def test_minibatches_are_unbiased_when_their_size_does_not_divide_the_rows(problem, weights):
    def one(key):
        batch = minibatch(problem, key, 7)
        return (batch[0] == problem.x.T).sum(0), log_joint_estimate(problem, weights, batch)

    count = 20_000
    visits, estimates = jax.device_get(jax.jit(jax.vmap(one))(jax.random.split(jax.random.key(0), count)))
    assert (abs(visits.mean(0) - 7 / 30) < 4.5 * visits.std(0) / count**0.5).all()
    assert abs(estimates.mean() - jax.jit(log_joint)(problem, weights)) < 4 * estimates.std() / count**0.5


def test_the_rows_terms_and_the_prior_add_up_to_the_log_joint(problem, weights):
    prior, rows = jax.jit(log_terms)(problem, weights, (problem.x, problem.y))
    assert float(prior) == pytest.approx(stats.norm.logpdf(weights.readout).sum())
    assert float(prior + rows.sum()) == pytest.approx(float(jax.jit(log_joint)(problem, weights)))


def test_the_preconditioner_slows_the_weights_whose_rows_have_the_largest_gradients(problem, weights):
    design = np.asarray(jax.jit(lambda p: p.model.design(p.x))(problem))
    fisher = design.T**2 @ np.asarray((problem.y - design @ weights.readout) / 0.3**2) ** 2
    precision = 1 + np.maximum(fisher, fisher.mean(0, keepdims=True)).ravel()
    expected = np.minimum(np.sqrt(np.median(precision) / precision), 1)
    found = jax.jit(lambda key: preconditioner(problem, weights, lambda _: (problem.x, problem.y), key))
    assert expected.min() < 0.7
    # A ratio of two sds, each from so many probes.
    assert abs(np.log(found(jax.random.key(0)) / expected)).max() < 2 / FISHER_PROBES**0.5


def test_the_drag_is_half_the_step_times_the_covariance_of_the_gradient():
    rng, step = np.random.default_rng(0), 0.01
    shares, momentum = 1 + rng.normal(size=(9, 4)), rng.normal(size=4)
    found = drag(jax.device_put(shares @ momentum), jax.numpy.asarray(step)) @ shares
    np.testing.assert_allclose(found, step / 2 * 9 * np.cov(shares.T) @ momentum)


def test_survey_finds_the_curvature_and_noise_of_a_quadratic():
    curvatures, sds = np.array([1.0, 30.0, 500.0]), np.array([20.0, 1.0, 1.0])

    def gradient(position, key):
        return -curvatures * position + sds * jax.random.normal(key, (3,))

    surveys = jax.jit(jax.vmap(lambda key: survey(gradient, jax.numpy.ones(3), key)))
    curvature, noise = jax.device_get(surveys(jax.random.split(jax.random.key(0), 400)))
    np.testing.assert_allclose(curvature, 500, rtol=1e-6)
    assert abs(noise.mean() - 400) < 4 * noise.std() / 20


@pytest.mark.parametrize("noise_ratio", [3, 30, 1000])
def test_the_peak_step_leaves_no_more_than_the_promised_heat(noise_ratio):
    """On a quadratic, the variance of Langevin dynamics obeys an exact recursion."""
    curvature, steps = 1e4, 2000
    noise = noise_ratio * curvature
    numbers = jax.device_put((1 / curvature, noise, steps))
    peak = jax.jit(lambda most, *rest: peak_mobility(most, lambda h: 2 * curvature * h, *rest))(*numbers)
    shares = jax.jit(jax.vmap(cosine_decay, (0, None)))(np.arange(steps), numbers[2])
    variance = 1 / curvature
    for h in np.tile(float(peak) * np.asarray(shares), 50):
        variance = (1 - h * curvature) ** 2 * variance + 2 * h + h**2 * noise
    assert 0.2 * HEAT < variance * curvature - 1 < 1.4 * HEAT


@pytest.mark.parametrize(
    ("method", "model", "message"),
    [
        ("nuts", {"kind": "gp"}, "something to learn"),
        ("smc", {"kind": "rff"}, "something to learn"),
        ("sgld", {"kind": "gp", "learn": ("noise",)}, "explicit readout"),
        ("mclmc", {"kind": "gp", "learn": ("noise",)}, "explicit readout"),
        ("sghmc", MODEL | {"noise": 0.0}, "--model.noise"),
    ],
)
def test_refusals_give_the_reason(build, method, model, message):
    with pytest.raises(InputError, match=message):
        build(model, DATA, method=method)
