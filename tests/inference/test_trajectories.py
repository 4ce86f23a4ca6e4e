"""Long and lifted trajectories: Geweke's test, an explicit Jacobian, a reference posterior, and resuming."""

import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fl
from benchmarks.planted import planted
from benchmarks.references import LIMIT, largest_z, method_for
from fl.fitting import problem_of
from fl.gaussian import Dense
from fl.inference import HMC, fit, run_method
from fl.inference.collapsed import lifting
from fl.inference.collapsed.latent_variables import PRECISIONS, augmented
from fl.inference.collapsed.moves import Target, Tuning, hamiltonian, kinks, manifold
from fl.inference.collapsed.moves.hamiltonian import Reach, continuous
from fl.inference.collapsed.moves.lifted import LiftedTuning, lifted_trajectory
from fl.likelihoods import StudentT
from fl.metrics.planted import RANK, planted_metrics
from fl.models import BNN
from fl.runs import checkpoints

ROWS, REPLICATES, MOVES = 5, 3000, 4
X = np.random.default_rng(0).normal(size=(ROWS, 2))
SCALES = ("lengthscale", "noise", "variance")
CASES = {
    "tanh": ({"activation": "tanh", "learn": SCALES, "ard": True, "output_bias": True}, 0.01),
    "deep erf": ({"activation": "erf", "width": (6, 4, 5), "noise": 0.005}, 0.0),
    "heavy-tailed cosines": (
        {"kernel": "matern", "smoothness": 2.5, "learn": (*SCALES, "smoothness")},
        0.002,
    ),
    "uneven noise": (
        {"activation": "tanh", "learn": ("noise", "tail"), "likelihood": StudentT(noise_varies_with="input")},
        0.001,
    ),
}


def blank(name):
    options, extra = CASES[name]
    model = BNN(**{"width": 3, "noise": 0.05, "lengthscale": 1.0} | options)
    return Target(*augmented(problem_of(model, X, X[:, 0]))[:3], extra)


def simulate(key, target):
    theta_key, y_key = jax.random.split(key)
    theta = target.model.draw_theta(theta_key)
    # No trajectory moves the precisions, so any values will do.
    theta |= {PRECISIONS: jnp.geomspace(0.2, 5, ROWS)[:, None]} if PRECISIONS in theta else {}
    return target._replace(y=covariance_of(target, theta).sample(y_key, 1)), theta


def covariance_of(target, theta):
    model, (_, x, y, extra) = target.model.at(theta), target
    if model.likelihood is None:
        return model.covariance(x, extra)
    return Dense(model.gram(x, x) + jnp.diag(1 / model.weighted(x, y, extra)[1][:, 0]))


def statistics(target, theta):
    """Through the collapsed formulas, which share nothing with the lifted move."""
    model, covariance = target.model.at(theta), covariance_of(target, theta)
    found = [model.log_prior(), covariance.logdet(), (target.y * covariance.solve(target.y)).sum()]
    for value in continuous(model, theta).values():
        found += [jnp.arcsinh(value).mean(), jnp.log1p(value**2).mean()]
    return jnp.stack(found)


def geweke(move, empty):
    """θ is an exact draw given its own y, so a correct move leaves every statistic's mean alone."""

    def replicate(key):
        key, move_key = jax.random.split(key)
        target, theta = simulate(key, empty)
        end, info = jax.lax.scan(
            lambda now, key: move(key, target, now), theta, jax.random.split(move_key, MOVES)
        )
        return statistics(target, end) - statistics(target, theta), info["acceptance"]

    changes, acceptance = jax.device_get(
        jax.lax.map(replicate, jax.random.split(jax.random.key(1), REPLICATES))
    )
    assert np.mean(acceptance) > 0.2, "a move that never moves would pass"
    return np.abs(changes.mean(0) / changes.std(0)).max() * REPLICATES**0.5


def lifted_on(target):
    tuning = LiftedTuning(jnp.asarray(0.25), jnp.asarray(1.0), lifting.scales(target))
    return partial(lifted_trajectory, tuning=tuning), target


@pytest.mark.optimised
@pytest.mark.parametrize(
    "name", [name if name == "tanh" else pytest.param(name, marks=pytest.mark.slow) for name in CASES]
)
def test_a_lifted_trajectory_is_exact(name):
    assert geweke(*lifted_on(blank(name))) < LIMIT


@pytest.mark.slow
def test_the_test_fails_without_the_log_determinant(monkeypatch):
    factor = manifold.Jacobian.factor

    def broken(self):
        half, inverse, slope = factor(self)
        return 0 * half, inverse, jax.tree.map(jnp.zeros_like, slope)

    monkeypatch.setattr(manifold.Jacobian, "factor", broken)
    assert geweke(*lifted_on(blank("tanh"))) > 2 * LIMIT


@pytest.mark.optimised
def test_a_long_trajectory_is_exact():
    target = blank("tanh")
    tuning = Tuning(jnp.asarray(0.1), jax.tree.map(jnp.ones_like, target.model.theta()))
    assert geweke(partial(hamiltonian, tuning=tuning, reach=Reach(1.5, 100)), target) < LIMIT


@pytest.fixture
def through_kinks(monkeypatch):
    """They are rounded far more widely than in any real run, so that an error would show."""
    monkeypatch.setattr(kinks, "ROUNDING", 15.0)
    model = BNN(activation="relu", width=(3, 3), noise=0.3, lengthscale=1.0, learn="lengthscale")
    target = Target(*problem_of(model, X, X[:, 0])[:3])
    tuning = Tuning(jnp.asarray(0.15), jax.tree.map(jnp.ones_like, target.model.theta()))
    return partial(hamiltonian, tuning=tuning, reach=Reach(1.5, 100)), target


@pytest.mark.optimised
def test_a_trajectory_through_rounded_kinks_is_exact(through_kinks):
    assert geweke(*through_kinks) < LIMIT


@pytest.mark.slow
def test_the_test_fails_if_the_rounded_network_judges_the_end(through_kinks, monkeypatch):
    def broken(key, position, log_density, guide, *rest):
        return kinks.guided_trajectory(key, position, guide, guide, *rest)

    monkeypatch.setattr(sys.modules[hamiltonian.__module__], "guided_trajectory", broken)
    assert geweke(*through_kinks) > 2 * LIMIT


def test_rounding_changes_only_a_copy_and_only_near_its_kinks():
    x = jnp.linspace(-3, 3, 601)[:, None]
    model = problem_of(BNN(activation="relu", width=1, lengthscale=1.0, variance=1.0), x, x[:, 0]).model
    model = model.at({"network/layers/0": jnp.array([[1.0, 0.0]])})
    soft, sharp = (
        kinks.rounded(model, jnp.asarray(0.1 / kinks.ROUNDING)).features(x)[:, 0],
        model.features(x)[:, 0],
    )
    np.testing.assert_allclose(sharp, np.maximum(x[:, 0], 0) * sharp[-1] / 3, atol=1e-12)
    np.testing.assert_array_equal(soft[abs(x[:, 0]) > 0.11], sharp[abs(x[:, 0]) > 0.11])
    assert np.abs(np.diff(soft, 2)).max() < 0.1 * np.abs(np.diff(sharp, 2)).max()


@pytest.mark.parametrize("name", CASES)
def test_the_potential_and_the_tangent_match_an_explicit_jacobian(name):
    target, theta = jax.jit(simulate)(jax.random.key(2), blank(name))

    @jax.jit
    def both():
        surface, q = manifold.lift(jax.random.key(3), target, theta, lifting.scales(target))

        def potential(q):
            jacobian, point = jax.jacfwd(surface.constraint)(q), surface.unravel(q)
            normal = point.readout @ point.readout + point.eta @ point.eta
            logdet = jnp.linalg.slogdet(jacobian @ jacobian.T)[1]
            return 0.5 * (normal + logdet) - surface.model(point).log_prior(), jacobian

        (value, jacobian), gradient = jax.value_and_grad(potential, has_aux=True)(q)
        frame, tangent = surface.frame(q), q - jnp.linalg.pinv(jacobian) @ jacobian @ q
        found = frame.potential, frame.gradient, surface.tangent(frame, q), surface.constraint(q)
        return found, (value, gradient, tangent, jnp.zeros(ROWS))

    for found, expected in zip(*both(), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("trajectory", ["long", "lifted"])
def test_a_whole_run_matches_a_reference_posterior(trajectory):
    posterior = fit(method_for("tiny", trajectory=trajectory, effort=2, rungs=1))
    assert posterior.converged and largest_z(posterior.monitors, "tiny") < LIMIT


@pytest.mark.parametrize("trajectory", ["lifted", pytest.param("long", marks=pytest.mark.slow)])
def test_a_run_that_changes_its_trajectory_resumes_bit_for_bit(trajectory, tmp_path, monkeypatch):
    monkeypatch.setattr("fl.inference.collapsed.hmc.FEWEST_TO_JUDGE", 16)
    monkeypatch.setattr(
        "fl.inference.collapsed.schedule.choose_schedule",
        lambda _, now, asked: now._replace(trajectory=trajectory, effort=2, stretch=2),
    )
    problem = problem_of(BNN(width=3, activation="tanh", learn="noise"), X, X[:, 0])
    method = HMC(chains=2, warmup=16, draws=8).bind(problem, jax.random.key(0))

    def stop_while_annealing(chunk):
        if chunk.progress.step > 16:
            checkpoints.save(tmp_path, chunk.progress, checkpoints.Cost())
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("fl.inference.loop.CHUNK_SECONDS", 0)
        run_method(method, callbacks=[stop_while_annealing])
    resumed, straight = fit(method, checkpoints.restore(tmp_path, method)[0]), fit(method)
    jax.tree.map(np.testing.assert_array_equal, resumed.theta, straight.theta)
    assert ("mcmc/lifted_steps" in straight.metrics) == (trajectory == "lifted")
    assert straight.metrics["mcmc/acceptance"] > 0.2 and resumed.metrics["mcmc/trajectory_length"] == 3


@pytest.mark.slow
def test_a_deep_network_on_few_rows_with_little_noise_converges_without_tempering():
    problem, dataset = planted(37)
    posterior = fit(HMC().bind(problem, jax.random.key(0)))
    assert posterior.converged and posterior.metrics["mcmc/rungs"] == 1
    assert 0.001 < planted_metrics(posterior, dataset, jax.random.key(1))[RANK + "log_evidence"] < 0.999


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (BNN(activation="relu"), {"trajectory": "lifted"}, "kinks"),
        (BNN(), {"trajectory": "lifted", "precision": "float32"}, "float64"),
        (BNN(likelihood="bernoulli"), {"trajectory": "lifted"}, "Gaussian or Student's"),
        (fl.models.RFF(learn="noise"), {"trajectory": "lifted"}, "needs a BNN"),
        (fl.models.GP(learn="noise"), {"trajectory": "long"}, "learned weights"),
    ],
)
def test_a_trajectory_that_cannot_work_is_refused(model, options, message):
    with pytest.raises(fl.InputError, match=message):
        fl.fit(model, X, 1.0 * (X[:, 0] > 0), HMC(**options))
