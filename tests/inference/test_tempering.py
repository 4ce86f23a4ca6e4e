"""Tempering a posterior whose noise is learned, against quadrature over a GP's noise and lengthscale."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from blackjax.diagnostics import effective_sample_size

import fl
from fl.fitting import problem_of
from fl.inference import HMC, fit, run_method
from fl.inference.collapsed.moves import Target
from fl.inference.collapsed.tempering import Barrier, exchange, ladder
from fl.runs import checkpoints

pytestmark = pytest.mark.optimised

REPLICATES, LIMIT = 20_000, 4.0
X = np.linspace(-2, 2, 30)[:, None]
Y = np.sin(2 * X[:, 0]) + 0.4 * np.random.default_rng(0).normal(size=len(X))
GRID = np.stack(np.meshgrid(*[np.linspace(-4, 4, 81)] * 2), -1).reshape(-1, 2)


@pytest.fixture(scope="module")
def problem():
    return problem_of(fl.models.GP(noise=0.1, learn=("lengthscale", "noise")), X, Y)


def theta_at(problem, points):
    """The first coordinate is the noise's."""
    names = sorted(problem.model.theta(), key=lambda name: name != "noise")
    return {name: points[..., index] for index, name in enumerate(names)}


def on_grid(problem, extra_variance):
    target = Target(*problem[:3], extra_variance)
    return np.asarray(jax.nn.softmax(jax.jit(jax.vmap(target.log_density))(theta_at(problem, GRID))))


def test_exchanges_leave_each_rung_its_noise_and_its_posterior(problem):
    extras, rng = jnp.array([0.0, 0.15, 0.5]), np.random.default_rng(0)
    before = np.stack([rng.choice(GRID, REPLICATES, p=on_grid(problem, v)) for v in extras], axis=1)

    def trade(key, points, parity):
        thetas = theta_at(problem, points)
        traded = exchange(key, Target(*problem[:3]), thetas, extras, parity)[0]
        return jnp.stack([traded[name] for name in thetas], -1)

    keys = jax.random.split(jax.random.key(0), REPLICATES)
    after = np.asarray(jax.jit(jax.vmap(trade))(keys, before, np.arange(REPLICATES) % 2))
    np.testing.assert_array_equal(after[..., 0], before[..., 0])
    assert (after[..., 1] != before[..., 1]).mean(0).min() > 0.2
    for statistic in (lambda p: p[..., 1], lambda p: p[..., 1] ** 2, lambda p: p.prod(-1)):
        change = statistic(after) - statistic(before)
        assert np.abs(change.mean(0) / change.std(0)).max() * np.sqrt(REPLICATES) < LIMIT


def test_every_rung_is_above_a_learned_noise_also_after_spacing():
    extras = ladder(0.15, 900, 5, gives_way=True)
    np.testing.assert_allclose(extras**0.5, [0, *0.15 * np.exp(np.arange(1, 5) * 1.7 / 30)])
    even = np.full(4, 0.4)
    np.testing.assert_allclose(Barrier.of(0.15, extras, even, gives_way=True).ladder(5), extras)
    for found in (0.1, 0.15, 0.17, 0.5):
        barrier = Barrier.of(found, extras, np.array([0.9, 0.1, 0.3, 0.2]), gives_way=True)
        spaced = barrier.ladder(5)
        assert spaced[0] == 0 and (np.diff(spaced) > 0).all() and spaced[-1] == pytest.approx(extras[-1])
        assert barrier.hotter().ladder(5)[-1] == pytest.approx(9 * extras[-1])


def test_given_rungs_stand_on_the_noise_that_warm_up_found_and_resume_bit_for_bit(problem, tmp_path):
    method, ladders = HMC(chains=2, warmup=100, draws=2000, rungs=3).bind(problem, jax.random.key(0)), []

    def keep(chunk):
        ladders.append(np.asarray(chunk.progress.state.extra_variance[0]))

    def stop_on_the_ladder(chunk):
        if chunk.progress.step > 100:
            checkpoints.save(tmp_path, chunk.progress, checkpoints.Cost())
            raise KeyboardInterrupt

    posterior, exact = fit(method, callbacks=[keep]), on_grid(problem, 0.0)
    typical = 0.1 * np.exp(exact @ GRID[:, 0])
    assert typical > 0.2 and len(ladders[-1]) == 3 and ladders[-1][1] ** 0.5 > typical
    for name, values in theta_at(problem, GRID).items():
        chains = np.reshape(posterior.theta[name], (2, -1))
        error = chains.std() / np.sqrt(effective_sample_size(chains))
        assert abs(chains.mean() - exact @ values) < LIMIT * error

    with pytest.raises(KeyboardInterrupt):
        run_method(method, callbacks=[stop_on_the_ladder])
    resumed = fit(method, checkpoints.restore(tmp_path, method)[0])
    jax.tree.map(np.testing.assert_array_equal, resumed.theta, posterior.theta)
