"""The mixture and mkl against dense algebra and quadrature."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from sklearn.gaussian_process.kernels import RBF, DotProduct, Matern

from fl.config import Config, DataConfig, InferenceConfig, ModelConfig
from fl.errors import InputError
from fl.experiment import prepare
from fl.inference import Posterior, fit, prior
from fl.inference.collapsed.moves import Target
from fl.inference.collapsed.moves.mode_jumps import jump_modes
from fl.metrics.members import member_metrics, true_entry
from fl.plots.members import member_figures

DATA = DataConfig(n_train=7, n_test=4, noise=0.3, tasks=2)
X = np.random.default_rng(0).normal(size=(7, 1))


def experiment(inference=None, **options):
    return prepare(Config(model=ModelConfig(**options), data=DATA, inference=inference or InferenceConfig()))


def model_of(**options):
    return experiment(**options).method.problem.model


@jax.jit
def gram_and_variances(model, x):
    return model.gram(x, x), model.variances(x)


def test_mkl_sums_its_dictionary_and_lists_a_linear_kernel_once():
    options = {"kernels": ("matern52", "linear", "rbf(2)"), "lengthscale_ratios": (1, 3), "variance": 1.7}
    a = np.array([0.1, 0.2, 0.3, 0.15, 0.25])
    model = model_of(kind="mkl", **options, learn=("lengthscale",))
    model = model.at({"weights": jnp.asarray(np.log(9 * a)), "lengthscale": jnp.asarray(np.log(0.8))})
    kernels = Matern(0.4, nu=2.5), Matern(1.2, nu=2.5), DotProduct(0), RBF(1.6), RBF(4.8)
    expected = 1.7 * np.tensordot(a, [kernel(X) for kernel in kernels], 1)
    gram, variances = gram_and_variances(model, X)
    np.testing.assert_allclose(gram, expected, atol=1e-12)
    np.testing.assert_allclose(variances, np.diag(expected))
    assert sorted(model.hyperparameters()) == ["lengthscale", "noise", "variance", "weights"]


def test_a_mixture_sums_its_members_kernels_with_beta_squared():
    beta, model = np.array([0.3, 1.4, 0.8]), model_of(kind="mixture", beta="normal", width=5, variance=1.7)
    units = np.array([network.layers[0].value for network in model.networks])
    phis = [np.cos(X * u[:, 0] / scale + u[:, 1]) for u, scale in zip(units, (0.25, 0.5, 1), strict=True)]
    expected = 1.7 * 2 / 5 * np.tensordot(beta**2, [phi @ phi.T for phi in phis], 1)
    gram, _ = gram_and_variances(model.at({"weights": jnp.asarray(np.log(beta))}), X)
    np.testing.assert_allclose(gram, expected, atol=1e-12)
    assert len(np.unique(units)) == units.size


def test_a_mixture_of_one_member_is_that_member():
    alone = experiment(kind="mixture", width=5, lengthscale_ratios=(2,))
    assert alone.config.inference.method == "exact"
    lone = model_of(kind="rff", width=5, lengthscale=1)
    np.testing.assert_allclose(*(gram_and_variances(m, X)[0] for m in (alone.method.problem.model, lone)))


def _variance(draw):
    return draw.model.variances(jnp.zeros((1, 1)))[0]


@pytest.mark.parametrize(
    ("options", "variance"),
    [
        ({"beta": "normal"}, 3),
        ({"beta": "dirichlet"}, 2 / (3 + 1)),
        pytest.param({"concentration": 0.2}, (0.2 + 1) / (3 * 0.2 + 1), marks=pytest.mark.slow),
    ],
)
def test_the_prior_variance_of_a_mixture(options, variance):
    draws = prior(experiment(kind="mixture", member="gp", **options).method.problem, jax.random.key(0), 4000)
    variances = draws.each(_variance)
    assert abs(variances.mean() - variance) < 4 * variances.std() / len(variances) ** 0.5


def test_network_members_offer_their_units_and_rescale_together():
    options = {"member": "bnn", "width": 5, "depth": 2, "activation": "tanh", "learn": ("lengthscale",)}
    model, x = model_of(kind="mixture", lengthscale_ratios=(1, 3), **options), jnp.asarray(X)
    new = jnp.asarray(np.random.default_rng(1).normal(size=(5, 6)))

    @jax.jit
    def pairs(model):
        model, found = model.at({"weights": jnp.array([0.4, -0.3])}), []
        for layer, start, features in model.units(x):
            found.append(
                (features(new), model.at({model.name_of(layer): new}).features(x)[:, start : start + 5])
            )
        moved = {model.name_of(layer): layer.value.at[:, :-1].multiply(3) for _, layer in model.rescalings()}
        return [*found, (model.features(x), model.at(moved | {"lengthscale": jnp.log(3.0)}).features(x))]

    first, second, rescaled = pairs(model)
    for found, expected in first, second, rescaled:
        np.testing.assert_allclose(found, expected, atol=1e-12)


def test_leaps_leave_the_prior_invariant():
    model = model_of(kind="mixture", member="gp", beta="normal", learn=("lengthscale",))
    target = Target(model, jnp.zeros((0, 1)), jnp.zeros((0, 1)))
    rng, draws = np.random.default_rng(0), 20_000
    before = {"lengthscale": rng.normal(size=draws), "weights": np.log(np.abs(rng.normal(size=(draws, 3))))}
    keys = jax.random.split(jax.random.key(0), draws)
    after = jax.device_get(
        jax.jit(jax.vmap(lambda key, theta: jump_modes(key, target, theta)[0]))(keys, before)
    )
    assert (after["lengthscale"] != before["lengthscale"]).mean() > 0.5
    assert stats.kstest(after["lengthscale"], "norm").pvalue > 1e-4
    for column in after["weights"].T:
        assert stats.kstest(np.exp(column), "halfnorm").pvalue > 1e-4
        assert stats.spearmanr(column, after["lengthscale"]).pvalue > 1e-4


def two_member_quadrature(kind, beta, data):
    """The posterior mean and sd of the first member's share, for RBF members at 0.5 and 1.5."""
    grid = (np.arange(400) + 0.5) / 400
    if beta == "normal":
        axis = stats.norm.ppf(grid[1::2] - 0.5 / 400)
        coefficients = np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2) ** 2
    else:
        coefficients = np.stack([grid, 1 - grid], -1) ** (2 if kind == "mixture" else 1)
    covariances = np.tensordot(
        coefficients, [RBF(0.5)(data.x_train), RBF(1.5)(data.x_train)], 1
    ) + 0.09 * np.eye(7)
    quadratic = (data.y_train * np.linalg.solve(covariances, data.y_train)).sum((1, 2))
    weights, share = (
        np.exp(-quadratic / 2) / np.linalg.det(covariances),
        coefficients[:, 0] / coefficients.sum(1),
    )
    mean = np.average(share, weights=weights)
    return mean, np.average((share - mean) ** 2, weights=weights) ** 0.5


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "beta"), [("mixture", "dirichlet"), ("mixture", "normal"), ("mkl", None)])
def test_hmc_on_two_members_matches_quadrature(kind, beta):
    inference = InferenceConfig(chains=2, warmup=200, draws=2000, rungs=1)
    run = experiment(inference, kind=kind, beta=beta, member="gp", lengthscale_ratios=(1, 3))
    posterior = fit(run.method)
    mean, sd = two_member_quadrature(kind, beta, run.dataset)
    powers = posterior.monitors["weights"].reshape(-1, 2) ** (2 if kind == "mixture" else 1)
    error = sd / posterior.metrics["mcmc/ess_min"] ** 0.5
    assert posterior.converged
    assert abs((powers[:, 0] / powers.sum(1)).mean() - mean) < 4 * error < abs(mean - 0.5)


@pytest.mark.parametrize("law", ["dirichlet", "normal"])
def test_error_and_risk_of_beta_and_of_its_shares(law):
    run = experiment(kind="mixture", member="gp", beta=law)
    beta, weights = np.array([[0.2, 0.7, 0.1], [0.3, 0.3, 0.4]]), np.array([0.25, 0.75])
    draws = Posterior(*run.method.problem[:3], {"weights": np.log(beta)}, weights)
    metrics, arrays = member_metrics(draws, draws, run.dataset)
    shares, true = beta**2 / (beta**2).sum(1, keepdims=True), np.array([0, 1, 0])
    expected = {
        "true_share": weights @ shares[:, 1],
        "share_error": np.mean((weights @ shares - true) ** 2),
        "share_risk": np.mean(weights @ (shares - true) ** 2),
        # Under a normal prior the posterior mean of β is 0.
        "beta_error": 1 / 3 if law == "normal" else np.mean((weights @ beta - true) ** 2),
        "beta_risk": np.mean(weights @ (beta**2 + true if law == "normal" else (beta - true) ** 2)),
    }
    assert {name: metrics[f"members/{name}"] for name in expected} == pytest.approx(expected)
    ticks = member_figures(draws, arrays)["members"].axes[0].get_xticklabels()
    assert [tick.get_text() for tick in ticks] == ["0.25", "0.5", "1"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"member": "bnn", "variance": 3}, [0, 1, 0]),
        ({"weight_scale": 2}, [0, 0, 1]),
        ({"lengthscale": 0.51}, None),
        ({"kernel": "matern52"}, None),
        ({"activation": "tanh"}, None),
        ({"learn": ("lengthscale",)}, None),
    ],
)
def test_the_teacher_is_a_member_only_if_a_limit_kernel_is_its_own(options, expected):
    run = experiment(kind="mixture", width=5, **options)
    np.testing.assert_array_equal(true_entry(run.method.problem.model, run.dataset), expected)


def test_too_many_networks_are_refused():
    with pytest.raises(InputError, match="at most 32 networks"):
        experiment(kind="mixture", copies=10**9)
