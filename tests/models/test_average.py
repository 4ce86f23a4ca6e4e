"""The model average against an enumeration in dense NumPy."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp, softmax
from sklearn.gaussian_process.kernels import RBF, DotProduct, Matern

from fl.config import Config, DataConfig, InferenceConfig, ModelConfig
from fl.errors import InputError
from fl.experiment import prepare
from fl.inference import fit, prior
from fl.inference.collapsed.moves import Target
from fl.inference.collapsed.moves.mode_jumps import jump_modes
from fl.metrics.members import member_metrics
from fl.plots.members import member_figures

DATA = DataConfig(n_train=7, n_test=4, noise=0.3, tasks=2)
BASES = {"kind": "average", "width": 5, "copies": 2, "variance": 1.7}
EXACT = {"kind": "average", "member": "gp", "kernels": ("rbf", "matern32", "linear"), "variance": 1.7}


def experiment(inference=None, **options):
    return prepare(Config(model=ModelConfig(**options), data=DATA, inference=inference or InferenceConfig()))


def model_of(**options):
    return experiment(**options).method.problem.model


def basis_grams(model, x):
    units = np.asarray(model.stacks[0].get_value())
    lengthscales = np.resize([0.25, 0.5, 1], len(units))
    phis = [np.cos(x * u[:, 0] / scale + u[:, 1]) for u, scale in zip(units, lengthscales, strict=True)]
    return [1.7 * 2 / 5 * phi @ phi.T for phi in phis]


def exact_grams(model, x):
    kernels = [kernel(scale) for kernel in (RBF, Matern) for scale in (0.25, 0.5, 1)]
    return [1.7 * kernel(x) for kernel in (*kernels, DotProduct(0))]


@pytest.mark.parametrize(
    ("options", "grams_of"),
    [(BASES, basis_grams), (BASES | {"weighting": "uniform"}, basis_grams), (EXACT, exact_grams)],
)
def test_the_average_matches_a_dense_enumeration(options, grams_of):
    run = experiment(**options, limit_weight=0.3)
    posterior, data = fit(run.method), run.dataset
    grams = np.array(grams_of(posterior.model, np.vstack([data.x_train, data.x_test])))
    covariances, crosses = grams[:, :7, :7] + 0.09 * np.eye(7), grams[:, :7, 7:]
    pi = 0.7 / len(grams) + 0.3 * np.eye(len(grams))[0]
    joint = np.log(pi) + [stats.multivariate_normal(cov=c).logpdf(data.y_train.T).sum() for c in covariances]
    weights = pi if "weighting" in options else softmax(joint)
    gains = np.linalg.solve(covariances, crosses).mT
    means = gains @ data.y_train
    variances = np.diagonal(grams[:, 7:, 7:] - gains @ crosses, axis1=1, axis2=2)[:, :, None]
    mean = np.tensordot(weights, means, 1)

    prediction = posterior.predict(data.x_test)
    np.testing.assert_allclose(posterior.weights, weights, atol=1e-10)
    np.testing.assert_allclose(prediction.mean, mean, atol=1e-9)
    np.testing.assert_allclose(prediction.sd_f**2, np.tensordot(weights, variances + (means - mean) ** 2, 1))
    assert posterior.metrics["log_marginal_likelihood"] == pytest.approx(logsumexp(joint))


def test_the_limit_weight_shifts_the_first_members_log_odds():
    flat, leaning = (np.log(fit(experiment(**BASES, limit_weight=m).method).weights) for m in (0, 0.99))
    np.testing.assert_allclose((leaning[0] - leaning[1:]) - (flat[0] - flat[1:]), np.log(1 + 6 * 0.99 / 0.01))
    assert fit(experiment(**BASES, limit_weight=1).method).theta["choice"].tolist() == [0]


def test_bases_are_distinct_nested_and_start_with_the_lone_rff():
    few, many = (np.asarray(model_of(**BASES | {"copies": n}).stacks[0].get_value()) for n in (2, 400))
    np.testing.assert_array_equal(few, many[:6])
    np.testing.assert_allclose(few[0], model_of(kind="rff", width=5).network.layers[0].value)
    assert len(np.unique(many)) == many.size
    assert stats.kstest(many[:, :, 0].ravel(), "norm").pvalue > 1e-4


@pytest.mark.slow
def test_each_basis_draws_frequencies_from_its_own_kernel_at_any_depth():
    model = model_of(kind="average", kernels=("rbf", "matern12"), width=40, depth=2, copies=20)
    first, second = (
        np.asarray(stack.get_value()).reshape(20, 2, -1, stack.shape[-1]) for stack in model.stacks
    )
    assert stats.kstest(first[:, 0, :, 0].ravel(), "norm").pvalue > 1e-4
    assert stats.kstest(first[:, 1, :, 0].ravel(), "cauchy").pvalue > 1e-4
    assert stats.kstest(second[:, 1, :, :-1].ravel(), "norm").pvalue > 1e-4


def test_storing_the_chosen_lengthscale_leaves_the_prior_as_stated():
    model = model_of(**BASES, limit_weight=0.4, learn=("lengthscale",))
    pi, shifts = 0.1 + 0.4 * np.eye(6)[0], np.log(np.resize([0.5, 1, 2], 6))

    @jax.jit
    @jax.vmap
    def drawn(key):
        theta = model.draw_theta(key)
        return (
            theta["choice"],
            jnp.log(model.at(theta).chosen_lengthscale() / 0.5),
            model.at(theta).log_prior(),
        )

    member, own, log_prior = jax.device_get(drawn(jax.random.split(jax.random.key(0), 10_000)))
    shared = own - shifts[member]
    np.testing.assert_allclose(log_prior, np.log(pi[member]) + stats.norm.logpdf(shared), rtol=1e-10)
    assert stats.chisquare(np.bincount(member), 10_000 * pi).pvalue > 1e-4
    assert min(stats.kstest(shared[member == j], "norm").pvalue for j in range(6)) > 1e-4


@pytest.mark.slow
def test_gibbs_steps_with_a_learned_lengthscale_match_quadrature():
    options = EXACT | {"kernels": ("rbf", "matern32"), "lengthscale_ratios": (0.5, 2.0), "limit_weight": 0.2}
    run = experiment(InferenceConfig(chains=2, draws=3000, rungs=1), **options, learn=("lengthscale",))
    posterior, data, u = fit(run.method), run.dataset, np.linspace(-6, 6, 241)

    def evidence(kernel):
        return stats.multivariate_normal(cov=1.7 * kernel(data.x_train) + 0.09 * np.eye(7)).pdf(
            data.y_train.T
        )

    members = [(kernel, ratio) for kernel in (RBF, Matern) for ratio in (0.5, 2)]
    joint = np.array([[evidence(k(0.5 * r * np.exp(v))).prod() for v in u] for k, r in members])
    joint *= np.outer([0.4, 0.2, 0.2, 0.2], stats.norm.pdf(u))
    expected = joint.sum(1) / joint.sum()
    error = np.sqrt(expected * (1 - expected) / posterior.metrics["mcmc/ess_min"])
    assert (np.abs(np.bincount(posterior.theta["choice"]) / len(posterior) - expected) < 4 * error).all()


def test_leaps_cross_between_families_that_want_different_lengthscales():
    """The data leave both families likely, at lengthscales that are too far apart for a Gibbs step."""
    x, u, tasks = np.linspace(0, 1, 5)[:, None], np.linspace(-2, 2, 201), 100
    covariances = np.array(
        [[k(0.5 * np.exp(v))(x) + 0.09 * np.eye(5) for v in u] for k in (RBF, partial(Matern, nu=0.5))]
    )
    # Targets whose sample covariance lies between the two families' fits.
    between = 0.75 * covariances[0, 100] + 0.25 * covariances[1, 100]
    y = np.linalg.cholesky(tasks * between) @ np.eye(5, tasks)
    log_joint = [[stats.multivariate_normal(cov=c).logpdf(y.T).sum() for c in row] for row in covariances]
    joint = softmax(log_joint + stats.norm.logpdf(u))
    assert joint.sum(1).min() > 0.1 and np.minimum(*joint).sum() < 1e-6

    options = {"kernels": ("rbf", "matern12"), "lengthscale_ratios": (1,), "learn": ("lengthscale",)}
    target, chains = Target(model_of(kind="average", member="gp", **options), *jax.device_put((x, y))), 500

    def chain(key):
        start = {"choice": np.int64(0), "choice/lengthscale": u[joint[0].argmax()]}
        return jax.lax.fori_loop(
            0, 60, lambda i, theta: jump_modes(jax.random.fold_in(key, i), target, theta)[0], start
        )

    ends = jax.device_get(jax.jit(jax.vmap(chain))(jax.random.split(jax.random.key(0), chains)))
    assert stats.binomtest(int(ends["choice"].sum()), chains, joint[1].sum()).pvalue > 1e-4
    cdf = np.cumsum(joint.sum(0)) - joint.sum(0) / 2
    assert stats.kstest(ends["choice/lengthscale"], lambda v: np.interp(v, u, cdf)).pvalue > 1e-4


def test_metrics_sum_over_copies_and_find_the_teacher():
    run = experiment(**BASES)
    posterior = fit(run.method)
    metrics, arrays = member_metrics(posterior, prior(run.method.problem, jax.random.key(0)), run.dataset)
    shares = posterior.weights[:3] + posterior.weights[3:]
    assert [metrics[f"members/share_{entry}"] for entry in range(3)] == pytest.approx(shares)
    assert metrics["members/effective"] == pytest.approx(1 / (posterior.weights**2).sum())
    assert metrics["members/share_error"] == pytest.approx(np.mean((shares - [0, 1, 0]) ** 2))
    assert metrics["members/share_risk"] == pytest.approx(2 * (1 - shares[1]) / 3)
    assert (metrics["prior/members/effective"], metrics["prior/members/true_share"]) == pytest.approx(
        (6, 1 / 3)
    )
    bars = member_figures(posterior, arrays)["members"].axes[0].patches
    assert [bar.get_height() for bar in bars] == pytest.approx([1 / 3] * 3 + list(shares))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"member": "bnn"}, "bases are fixed"),
        ({"member": "gp", "copies": 2}, "all alike"),
        ({"copies": 10**12}, "lower --model.copies"),
        ({"lengthscale_ratios": (1, 1)}, "twice"),
        ({"kernel": "matern12", "kernels": ("rbf", "matern32")}, "replaces --model.kernel"),
        ({"member": "gp", "depth": 2}, "no layers"),
        ({"member": "gp", "kernel": "linear", "learn": ("lengthscale",)}, "lengthscale"),
        ({"weighting": "uniform", "learn": ("noise",)}, "bare --model.learn"),
    ],
)
def test_meaningless_averages_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        experiment(kind="average", width=5, **options)


def test_a_uniform_average_has_no_posterior_to_sample():
    with pytest.raises(InputError, match="weighted by their evidence"):
        experiment(InferenceConfig(method="hmc"), **BASES, weighting="uniform")


@pytest.mark.parametrize(
    "options",
    [
        {"kind": "bnn", "copies": 2},
        {"kind": "mkl", "beta": "normal"},
        {"kind": "mixture", "limit_weight": 0.5},
        {"kind": "mixture", "beta": "normal", "concentration": 2},
        {"kind": "average", "embedding_dim": 3},
    ],
)
def test_options_that_a_model_would_ignore_are_refused(options):
    with pytest.raises(ValueError, match="leave it out"):
        ModelConfig(**options)
