"""How the collapsed sampler is driven: chunks, batches, stopping, and the verdict."""

import jax
import numpy as np
import pytest

from fl.config import Config, DataConfig, InferenceConfig, ModelConfig
from fl.errors import InputError, NumericalError
from fl.experiment import prepare
from fl.inference import chains, fit, loop, run_method
from fl.inference.collapsed.batch import fit_together
from fl.inference.mcmc.diagnostics import diagnose, diagnose_parts


def method(model=None, rows=9, **inference):
    options = {"chains": 2, "warmup": 12, "draws": 12} | inference
    data = DataConfig(n_train=rows, n_test=5)
    return prepare(
        Config(model=ModelConfig(**model or {"width": 4}), data=data, inference=InferenceConfig(**options))
    ).method


def assert_same_draws(first, second):
    jax.tree.map(
        np.testing.assert_array_equal, (first.theta, first.monitors), (second.theta, second.monitors)
    )


def test_draws_do_not_depend_on_chunks_extension_or_cores(monkeypatch):
    straight = fit(method(draws=60))
    monkeypatch.setattr(loop, "CHUNK_SECONDS", 0)
    monkeypatch.setattr("fl.backend.cores", lambda: 1)
    assert_same_draws(fit(method(draws=60), run_method(method())), straight)


@pytest.mark.slow
def test_trajectories_of_outlying_units_resume_to_the_same_bits(monkeypatch):
    def progress_of(draws):
        sampler = method({"width": 32}, draws=draws)
        start = sampler.init()
        start.marks |= {"period": 4, "tail": 1}
        return sampler, run_method(sampler, start)

    monkeypatch.setattr("fl.inference.collapsed.schedule.LEAST_WORK_FOR_TAIL", 0)
    sampler, whole = progress_of(30)
    straight = sampler.finish(whole)
    assert (straight.metrics["mcmc/effort"], straight.metrics["mcmc/trajectory_period"]) == (1, 4)
    monkeypatch.setattr(loop, "CHUNK_SECONDS", 0)
    assert_same_draws(fit(sampler, progress_of(10)[1]), straight)


def test_other_values_and_budgets_reuse_the_compiled_sampler():
    fit(method())
    compiled = chains._steps._cache_size()
    fit(method({"width": 4, "lengthscale": 2.0, "noise": 0.3, "variance": 2.0}, warmup=20, draws=9, chains=3))
    assert chains._steps._cache_size() == compiled


def test_a_short_run_says_that_it_has_not_converged():
    posterior = fit(method())
    assert not posterior.converged
    assert "`method.draws`" in posterior.warnings[0]


@pytest.mark.parametrize(("budget", "met"), [(10_000, True), (30, False)])
def test_target_ess_samples_until_it_is_met_or_the_budget_is_spent(budget, met):
    posterior = fit(method({"width": 4, "noise": 0.5}, warmup=50, draws=20, target_ess=100, max_draws=budget))
    assert (posterior.metrics["mcmc/ess_min"] >= 100 and posterior.metrics["mcmc/rhat_max"] <= 1.01) == met
    assert posterior.converged == met
    assert (len(posterior) == 2 * budget) != met


def _walk(scale, state, key, step):
    state = state + scale * jax.random.normal(key)
    return state, {"position": state, "step": step}


def test_batched_chains_equal_threaded_ones(monkeypatch):
    arguments = _walk, 0.5, np.zeros(3), jax.random.key(0), 7, chains.MOST_STEPS + 5
    threaded = chains.advance_chains(*arguments)
    monkeypatch.setattr(chains, "batched", lambda: True)
    batched = chains.advance_chains(*arguments)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-12), threaded, batched)
    np.testing.assert_array_equal(threaded[1]["step"][2], 7 + np.arange(chains.MOST_STEPS + 5))
    assert len(set(threaded[0])) == 3


def test_data_sets_fitted_together_give_the_draws_that_each_gives_alone():
    methods = [method({"width": 4, "noise": 0.3}), method(draws=20), method(warmup=15)]
    for together, alone in zip(fit_together(methods), map(fit, methods), strict=True):
        assert_same_draws(together, alone)


def test_float32_says_when_the_noise_is_too_small_for_it():
    fine, spoilt = (fit(method({"width": 4, "noise": noise}, precision="float32")) for noise in (0.3, 1e-4))
    assert 0 < fine.metrics["mcmc/rounding"] < 1e-3
    assert not any("rounding" in warning for warning in fine.warnings)
    assert "precision='float64'" in spoilt.warnings[-1]


def test_diagnostics_find_the_slowest_monitor_and_skip_constants():
    noise = np.random.default_rng(0).normal(size=(2, 4, 2000))
    slow = np.zeros_like(noise[0])
    for step in range(1, 2000):
        slow[:, step] = 0.8 * slow[:, step - 1] + noise[1, :, step]
    diagnosis = diagnose({"quick": noise[0], "slow": slow, "constant": np.ones((4, 2000, 3))})
    assert diagnosis.slowest == "slow"
    assert diagnosis.ess_bulk == pytest.approx(8000 * (1 - 0.8) / (1 + 0.8), rel=0.25)
    assert diagnose({"apart": noise[0] + np.arange(4)[:, None]}).rhat > 1.3
    assert not diagnose({"quick": noise[0], "spoilt": np.where(noise[1] > 3, np.nan, noise[1])}).meets()


def test_hmc_on_a_conjugate_model_gives_the_closed_form():
    exact, sampled = (
        fit(method({"kind": "rff", "width": 4}, method=name, draws=1000)) for name in ("exact", "hmc")
    )
    expected = exact.predict(method().problem.probes)
    white = (sampled.monitors["f"].reshape(2000, -1) - expected.mean.T) / expected.sd_f.T
    assert np.abs(white.mean(0)).max() < 4 / 2000**0.5
    assert np.abs(white.var(0) - 1).max() < 4 * (2 / 2000) ** 0.5


@pytest.mark.parametrize(
    "model", [{"kind": "gp", "noise": 1e-9, "lengthscale": 50}, {"width": 4, "noise": 0}]
)
def test_a_singular_covariance_is_refused_with_its_cause(model):
    with pytest.raises(NumericalError, match=r"model\.noise"):
        method(model)


def test_a_nearly_singular_covariance_gives_a_warning():
    posterior = fit(method({"kind": "gp", "noise": 3e-7, "lengthscale": 50}))
    assert "condition number" in posterior.warnings[0]


@pytest.mark.parametrize(
    ("model", "rows", "draws"),
    [({"kind": "gp"}, 200_000, 1), ({"width": 10**6, "depth": 2}, 9, 1), ({"width": 4}, 9, 10**11)],
)
def test_what_memory_cannot_hold_is_refused_at_once(model, rows, draws):
    with pytest.raises(InputError, match="GiB"):
        method(model, rows, draws=draws)


def test_each_part_is_judged_apart_and_the_verdict_needs_them_all():
    rng = np.random.default_rng(0)
    monitors = {
        "f": rng.normal(size=(4, 500, 3)),
        "lengthscale": rng.normal(size=(4, 500)) + np.arange(4)[:, None],
    }
    parts = diagnose_parts(monitors)
    assert {part: each.meets() for part, each in parts.items()} == {
        "predictions": True,
        "hyperparameters": False,
    }
    assert diagnose(monitors)[:2] == parts["hyperparameters"][:2]
