"""Posteriors under each likelihood, against importance sampling, SciPy and scikit-learn."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, optimize, stats
from scipy.special import expit, softmax
from sklearn.gaussian_process import GaussianProcessClassifier, GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel

import fl
from fl.fitting import problem_of
from fl.inference import HMC, MAP, MCLMC, NUTS, SGHMC, VI, ClassPrediction, Laplace
from fl.inference.collapsed.latent_variables import PRECISIONS, augmented
from fl.inference.collapsed.moves import Target
from fl.inference.collapsed.moves.polya_gamma import polya_gamma
from fl.inference.collapsed.moves.precisions import redraw_precisions
from fl.inference.optimise.gauss_newton import gauss_newton
from fl.inference.optimise.readout_mode import Joint
from fl.inference.predictives import StudentPrediction
from fl.likelihoods import Bernoulli, Gaussian, Likelihood
from tests.likelihoods.answers import AT, LENGTHSCALE, NOISE, TARGETS, VARIANCE, WIDTH, X, answer, misses

pytestmark = pytest.mark.filterwarnings("ignore::fl.FitWarning")
slow = pytest.mark.slow
ERRORS = np.array([0.1, 1.5, 0.0, 0.4, 2.0, 0.2])[:, None]
GAPS = np.array([[0.6, np.nan], [0.9, 1.0], [np.nan, 0.3], [2.0, -0.5], [-0.3, np.nan], [0.8, 0.1]])
MOST = 4.5
"""Standard errors, for the largest of a dozen misses."""


def model_of(kind, likelihood, learn=(), **more):
    options = {"variance": VARIANCE, "lengthscale": LENGTHSCALE, "noise": NOISE, "learn": learn} | more
    if kind == "gp":
        return fl.models.GP(likelihood=likelihood, **options)
    return fl.models.BNN(width=WIDTH, activation="tanh", likelihood=likelihood, **options)


@pytest.mark.parametrize(
    ("kind", "likelihood", "learn", "method"),
    [
        ("bnn", "bernoulli", ("variance",), HMC(effort=1, rungs=1)),
        ("gp", "categorical", ("variance",), HMC(effort=1, rungs=1)),
        ("gp", "student-t", ("noise", "tail"), HMC(effort=1, rungs=1)),
        pytest.param("gp", "bernoulli", ("variance",), HMC(draws=4000), marks=slow),
        pytest.param("bnn", "bernoulli", (), HMC(rungs=3, draws=4000), marks=slow),
        pytest.param("bnn", "categorical", ("variance",), HMC(rungs=3, draws=4000), marks=slow),
        pytest.param("bnn", "student-t", ("noise", "tail"), HMC(rungs=3, draws=4000), marks=slow),
        pytest.param("gp", "student-t", ("variance",), NUTS(draws=3000), marks=slow),
        pytest.param("bnn", "bernoulli", ("variance",), NUTS(draws=3000), marks=slow),
        pytest.param("gp", "categorical", (), SGHMC(cycle_steps=200, draws=500), marks=slow),
        pytest.param("bnn", "student-t", ("noise", "tail"), MCLMC(cycle_steps=20), marks=slow),
    ],
    ids=str,
)
def test_predictions_grams_and_hyperparameters_match_importance_sampling(kind, likelihood, learn, method):
    posterior = fl.fit(model_of(kind, likelihood, learn), X, TARGETS[likelihood], method)
    assert posterior.metrics["mcmc/ess_min"] > 200
    assert max(misses(posterior, answer(kind, likelihood, learn), likelihood).values()) < MOST


@slow
@pytest.mark.parametrize(
    ("likelihood", "y", "errors"),
    [
        ("gaussian", GAPS[:, :1] * 0 + 1, ERRORS),
        ("gaussian", GAPS, None),
        ("student-t", GAPS, ERRORS),
        ("bernoulli", np.where(np.isnan(GAPS), np.nan, GAPS > 0.5), None),
    ],
)
def test_a_network_with_known_errors_or_missing_targets_matches_importance_sampling(likelihood, y, errors):
    y = np.nan_to_num(y, nan=-1.0) if y.shape[1] == 1 else y
    posterior = fl.fit(model_of("bnn", likelihood), X, y, HMC(draws=3000), errors=errors)
    wanted = answer("bnn", likelihood, y=y, errors=0.0 if errors is None else errors)
    assert max(misses(posterior, wanted, likelihood).values()) < MOST


@pytest.mark.parametrize(
    "model",
    [
        fl.models.Average(member="gp", learn="lengthscale", likelihood="bernoulli"),
        pytest.param(
            fl.models.BNN(width=16, kernel="matern", learn="smoothness", likelihood="bernoulli"), marks=slow
        ),
    ],
    ids=["average", "matern"],
)
def test_redrawing_precisions_keeps_the_prior_when_one_entrys_law_depends_on_another(model):
    """Geweke's test: θ, y and ω are drawn from the model, so the move must leave θ with its prior."""
    sampled, x, _, _ = augmented(problem_of(model, X[:3], np.ones(3)))
    ((name, _),) = sampled.learned_hypers().items()

    def change(key):
        theta_key, f_key, y_key, precision_key, key = jax.random.split(key, 5)
        theta = sampled.draw_theta(theta_key)
        basis = sampled.at(theta).basis(x)
        f = basis @ jax.random.normal(f_key, (basis.shape[1], 1))
        y, theta[PRECISIONS] = Bernoulli().sample(y_key, f).astype(float), polya_gamma(precision_key, f)
        moved = redraw_precisions(key, Target(sampled, x, y), theta)[0]
        return jnp.array(
            [
                moved[name] ** 2 - theta[name] ** 2,
                sampled.at(moved).log_prior() - sampled.at(theta).log_prior(),
            ]
        )

    changes = np.asarray(jax.lax.map(change, jax.random.split(jax.random.key(0), 3000)))
    assert (np.abs(changes.mean(0)) < 4 * changes.std(0) / 3000**0.5).all()


@pytest.mark.parametrize("f", [0.0, 0.03, 2.0, 60.0])
def test_polya_gamma_draws_have_its_laplace_transform(f):
    draws = np.asarray(polya_gamma(jax.random.key(0), jnp.full(40_000, f)))
    for t in np.array([0.3, 1.0, 5.0]) / draws.mean():
        values = np.exp(-t * draws)
        wanted = np.cosh(f / 2) / np.cosh(np.sqrt(f**2 / 4 + t / 2))
        assert abs(values.mean() - wanted) < 4 * values.std() / 200


def test_known_errors_and_missing_targets_match_scikit_learns_gp_on_the_values_present():
    posterior = fl.fit(model_of("gp", None), X, GAPS, errors=ERRORS)
    prediction, covariance, evidence = posterior.predict(AT), posterior.covariance(AT), 0
    for task, y in enumerate(GAPS.T):
        seen, kernel = ~np.isnan(y), VARIANCE * RBF(LENGTHSCALE)
        theirs = GaussianProcessRegressor(kernel, alpha=NOISE**2 + ERRORS[seen, 0] ** 2, optimizer=None)
        mean, joint = theirs.fit(X[seen, None], y[seen]).predict(AT[:, None], return_cov=True)
        np.testing.assert_allclose(prediction.mean[:, task], mean, atol=1e-10)
        np.testing.assert_allclose(prediction.sd_y[:, task] ** 2, np.diagonal(joint) + NOISE**2)
        np.testing.assert_allclose(covariance[task], joint, atol=1e-10)
        evidence += theirs.log_marginal_likelihood_value_
    assert posterior.metrics["log_marginal_likelihood"] == pytest.approx(evidence)


@pytest.mark.parametrize("width", [3, 20])
def test_features_with_uneven_noise_match_the_gp_of_their_gram(width):
    features = fl.fit(fl.models.RFF(width=width, noise=0.3), X, GAPS, errors=ERRORS)
    gram, covariance = features.gram(np.concatenate([X, AT])), features.covariance(AT)
    for task, y in enumerate(GAPS.T):
        seen = np.flatnonzero(~np.isnan(y))
        gain = np.linalg.solve(
            gram[np.ix_(seen, seen)] + np.diag(0.09 + ERRORS[seen, 0] ** 2), gram[seen, 6:]
        ).T
        np.testing.assert_allclose(features.predict(AT).mean[:, task], gain @ y[seen])
        np.testing.assert_allclose(covariance[task], gram[6:, 6:] - gain @ gram[seen, 6:], atol=1e-12)


def test_laplaces_evidence_and_its_gradient_match_scikit_learns_classifier():
    model, x, y, _ = problem_of(
        model_of("gp", "bernoulli", ("lengthscale", "variance")), X, TARGETS["bernoulli"]
    )
    theirs = GaussianProcessClassifier(ConstantKernel(VARIANCE) * RBF(LENGTHSCALE), optimizer=None)
    theirs.fit(X[:, None], np.asarray(y)[:, 0])
    wanted = theirs.log_marginal_likelihood(theirs.kernel_.theta, eval_gradient=True)
    evidence = jax.jit(jax.value_and_grad(lambda theta: Joint.of(model.at(theta), x, y).log_evidence()))
    value, gradient = evidence(model.theta())
    assert value == pytest.approx(wanted[0], abs=1e-6)
    np.testing.assert_allclose(sorted(map(float, gradient.values())), sorted(wanted[1]), atol=1e-5)


@pytest.mark.parametrize("likelihood", ["categorical", "student-t"])
@pytest.mark.slow
def test_the_mode_of_the_readout_is_a_maximum_and_the_evidence_has_its_gradient(likelihood):
    model, x, y, _ = problem_of(model_of("gp", likelihood, ("variance",), noise=0.2), X, TARGETS[likelihood])
    (name,), joint = model.theta(), Joint.of(model, x, y)
    evidence = jax.jit(jax.value_and_grad(lambda u: Joint.of(model.at({name: u}), x, y).log_evidence()))
    assert np.abs(jax.jit(lambda: jax.grad(joint.value)(joint.mode()))()).max() < 1e-4
    (before, _), (_, slope), (after, _) = (evidence(jnp.asarray(u)) for u in (-1e-4, 0.0, 1e-4))
    np.testing.assert_allclose(slope, (after - before) / 2e-4, atol=1e-4)


@pytest.mark.slow
def test_the_curvature_of_hidden_weights_is_the_schur_complement_of_gauss_newton():
    problem = problem_of(model_of("bnn", "categorical"), X, TARGETS["categorical"])
    (model, x, y, _), theta = problem, problem.model.theta()
    ((name, weights),), readout = theta.items(), Joint.of(model, x, y).mode()
    parts = jax.jacobian(lambda w, v: model.at({name: w}).basis(x) @ v, (0, 1))(weights, readout)
    jacobian = np.concatenate([np.reshape(part, (6, 3, -1)) for part in parts], axis=2)
    chances = softmax(model.basis(x) @ readout, axis=1)
    joint = np.eye(15) + sum(
        j.T @ (np.diag(p) - np.outer(p, p)) @ j for j, p in zip(jacobian, chances, strict=True)
    )
    wanted = np.linalg.inv(np.linalg.inv(joint)[:6, :6])
    found = gauss_newton(problem, theta, (name,), False, jax.random.key(0))
    np.testing.assert_allclose(found.vectors * found.values @ found.vectors.T, wanted, atol=1e-8)
    diagonal = gauss_newton(problem, theta, (name,), True, jax.random.key(0)).values
    np.testing.assert_allclose(diagonal - 1, np.diagonal(wanted) - 1, rtol=4 * (2 / 256) ** 0.5)


@slow
@pytest.mark.parametrize("likelihood", TARGETS)
def test_map_and_laplace_find_scipys_mode_and_vi_is_near_the_answer(likelihood):
    y, model, gram = TARGETS[likelihood], model_of("gp", likelihood), VARIANCE * RBF(LENGTHSCALE)(X[:, None])
    log_prob = {
        "bernoulli": lambda f: stats.bernoulli.logpmf(y, expit(f)),
        "categorical": lambda f: y * np.log(softmax(f, axis=1)),
        "student-t": lambda f: stats.t.logpdf(y, 4, f, NOISE),
    }[likelihood]

    def loss(flat):
        f = flat.reshape(y.shape)
        return 0.5 * (f * np.linalg.solve(gram, f)).sum() - log_prob(f).sum()

    mode = optimize.minimize(loss, np.zeros(y.size)).x.reshape(y.shape)
    np.testing.assert_allclose(fl.fit(model, X, y, MAP()).predict(X).mean, mode, atol=1e-4)
    normal = fl.fit(model, X, y, Laplace()).predict(X)
    assert np.abs((normal.mean - mode) / normal.sd_f).max() < MOST / 1000**0.5
    wanted = answer("gp", likelihood).values["mean_y"]
    np.testing.assert_allclose(fl.fit(model, X, y, VI()).predict(AT).mean_y, wanted, atol=0.15)


@pytest.mark.parametrize("tail", [1.0, 4.0, 300.0])
@pytest.mark.parametrize("variance", [0.0, 2.0])
def test_students_prediction_is_the_convolution(tail, variance):
    one, y = np.ones((1, 4, 1)), np.array([0.1, -1.5, 4.0, 8.0 if tail > 100 else 300.0])
    prediction = StudentPrediction(
        np.ones(1), 0 * one, variance * one, np.full((1, 1), 0.5), np.array([tail])
    )
    law = stats.t(tail, scale=0.5)

    def smoothed(function):
        return integrate.quad_vec(
            lambda z: stats.norm.pdf(z) * function(y - variance**0.5 * z), -12, 12, epsabs=0
        )[0]

    np.testing.assert_allclose(prediction.log_density(y[:, None])[:, 0], np.log(smoothed(law.pdf)), atol=1e-3)
    np.testing.assert_allclose(prediction.cdf(y[:, None])[:, 0], smoothed(law.cdf), atol=1e-6)
    np.testing.assert_allclose(prediction.cdf(prediction.quantile(0.025)), 0.025, atol=1e-5)
    np.testing.assert_allclose(prediction.sd_y**2, variance + (law.var() if tail > 2 else np.inf))


def test_class_probabilities_integrate_over_f():
    means, variances = np.array([0.5, -3.0, 20.0]), np.array([0.2, 80.0, 4.0])
    wanted = integrate.quad_vec(lambda z: stats.norm.pdf(z) * expit(means + variances**0.5 * z), -9, 9)[0]
    parts = np.ones(1), means[None, :, None], variances[None, :, None], np.ones((1, 1))
    np.testing.assert_allclose(ClassPrediction(*parts, (0, 1), False).probabilities[:, 1], wanted, atol=1e-6)
    halves = np.ones(1), parts[1] * np.array([-0.5, 0.5]), parts[2] * np.array([0.5, 0.5]), np.ones((1, 2))
    np.testing.assert_allclose(ClassPrediction(*halves, (0, 1), True).probabilities[:, 1], wanted, atol=1e-3)


class Normal(Likelihood):
    """The Gaussian, written as a user would, with its own option in place of the noise."""

    width: float = NOISE

    def log_prob(self, y, f):
        return jax.scipy.stats.norm.logpdf(y, f, self.width)

    def sample(self, key, f):
        return f + self.width * jax.random.normal(key, f.shape)


def test_a_users_gaussian_under_laplace_is_the_closed_form():
    y, exact = GAPS, fl.fit(model_of("gp", Gaussian()), X, GAPS)
    own = fl.fit(model_of("gp", Normal()), X, y, Laplace(draws=4000))
    assert own.metrics["log_marginal_likelihood"] == pytest.approx(exact.metrics["log_marginal_likelihood"])
    found, wanted, new = own.predict(AT), exact.predict(AT), np.full((3, 2), 0.4)
    for read in (lambda p: p.mean_y, lambda p: p.sd_y, lambda p: p.log_density(new), lambda p: p.cdf(new)):
        np.testing.assert_allclose(read(found), read(wanted), atol=0.08)


@slow
def test_a_users_likelihood_learns_its_own_option():
    y = TARGETS["student-t"]
    posterior = fl.fit(model_of("gp", Normal(), ("width",)), X, y, HMC(draws=3000))
    wanted = answer("gp", "gaussian", ("noise",), y=y)
    wanted.values["width"], wanted.errors["width"] = wanted.values.pop("noise"), wanted.errors["noise"]
    assert max(misses(posterior, wanted, "gaussian").values()) < MOST
