"""The collapsed sampler: HMC on θ with the readout integrated out, between jumps that HMC cannot make."""

from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, ScalarLike

from fl.inference import adaptation
from fl.inference.chains import advance_chains, init_chains
from fl.inference.diagnostics import Diagnosis, diagnose
from fl.inference.method import Plan, Problem, Progress, Records
from fl.inference.moves import Target, hamiltonian, jump
from fl.inference.moves.hamiltonian import swaps_do_the_travelling
from fl.inference.posterior import Posterior
from fl.inference.sampler import MONITOR, Sampler, section_of, theta_records
from fl.inference.tempering import exchange, ladder, rungs_needed
from fl.models import Hyper, Offer, Theta

STUCK_RHAT = 1.1
"""Chains that disagree this much over the second half of warm-up warm up again."""
SLOW_ESS = 0.15
"""Below this ESS per draw, trajectories and redraws are multiplied by `MORE_EFFORT`."""
MORE_EFFORT = 5
FEWEST_TO_JUDGE = 100
MOST_TO_TEMPER = 1000
"""Beyond this many observations, a ladder of affordable length barely raises the noise."""


class Rung(NamedTuple):
    """One noise level of one chain. Exchanges move θ, and the rest stays."""

    theta: Theta
    adaptation: adaptation.Adaptation
    extra_variance: Array


class Shared(NamedTuple):
    problem: Problem
    warmup_start: ScalarLike
    warmup: ScalarLike
    effort: ScalarLike = 1


def _init(problem: Problem, key: PRNGKeyArray) -> Rung:
    """A prior draw, with hyperparameters kept within a factor e of their centres."""
    model = problem.model
    theta = model.draw_theta(key)
    theta |= {
        name: jnp.tanh(theta[name]) for name, latent in model.latents().items() if isinstance(latent, Hyper)
    }
    if "noise" in theta and problem.y.size:
        # Too little noise at the start recruits wild units to fit it, and those are slow to leave.
        theta["noise"] += jnp.maximum(jnp.log(0.5 * problem.y.std() / model.noise()), 0)
    return Rung(theta, adaptation.start(Target(*problem[:3]), theta), jnp.zeros(()))


def _iterate(shared: Shared, rung: Rung, key: PRNGKeyArray, step: Array) -> tuple[Rung, dict[str, Array]]:
    target, done = Target(*shared.problem[:3], rung.extra_variance), step - shared.warmup_start
    jump_key, trajectory_key = jax.random.split(key)
    theta, jumps = jump(jump_key, target, rung.theta, shared.effort)
    tuning = rung.adaptation.tuning(done < shared.warmup)
    theta, gradient, statistics = hamiltonian(trajectory_key, target, theta, tuning, shared.effort)
    if not statistics:
        return rung._replace(theta=theta), jumps
    adapted = adaptation.adapt(
        rung.adaptation, target, theta, gradient, statistics["acceptance"], done, shared.warmup
    )
    return Rung(theta, adapted, rung.extra_variance), jumps | statistics | {"step_size": tuning.step_size}


def step(shared: Shared, rungs: Rung, key: PRNGKeyArray, number: Array) -> tuple[Rung, dict[str, Array]]:
    """One iteration of one chain, whose state has a leading axis of rungs."""
    count = len(rungs.extra_variance)
    keys = jax.random.split(key, count + 1)
    rungs, statistics = jax.lax.map(lambda entry: _iterate(shared, *entry, number), (rungs, keys[1:]))
    record = {name: values[0] for name, values in statistics.items()}
    if count > 1:
        target = Target(*shared.problem[:3])
        theta, record["exchange_acceptance"] = exchange(
            keys[0], target, rungs.theta, rungs.extra_variance, number % 2
        )
        rungs = rungs._replace(theta=theta)
    return rungs, record | {"rungs": jnp.asarray(count)} | theta_records(
        {n: v[0] for n, v in rungs.theta.items()}
    )


class Collapsed(Sampler):
    needs = frozenset({Offer.BAYESIAN})
    advice = (
        "resume with more --inference.draws or with --inference.target-ess 400; if R-hat stays high, "
        "start again with more --inference.rungs"
    )
    defaults: ClassVar[dict[str, Any]] = {"chains": 4, "warmup": 300, "draws": 1000, "rungs": 0}

    def initial_state(self) -> Rung:
        chains = init_chains(_init, self.problem, self.key, self.option("chains"))
        single = jax.tree.map(lambda values: values[:, None], chains)
        return self._tempered(single, max(self.option("rungs"), 1), float(self.problem.model.noise()))

    def sample(self, progress: Progress, count: int) -> tuple[Rung, Records]:
        warmup = self.option("warmup")
        numbers = progress.marks["warmup_end"] - warmup, warmup, progress.marks.get("effort", 1)
        shared = Shared(self.problem, *np.array(numbers, np.int64))
        return advance_chains(step, shared, progress.state, self.key, progress.step, count)

    def review(self, progress: Progress) -> Progress:
        """Spend more on chains that warm-up shows to be slow: first longer iterations, then tempering."""
        diagnosis = self._warm_up_diagnosis(progress)
        if diagnosis is None:
            return super().review(progress)
        state, marks, warmup = progress.state, progress.marks, self.option("warmup")
        again = {"warmup_end": progress.step + warmup}
        stuck = diagnosis.rhat > STUCK_RHAT
        if "effort" not in marks:
            if diagnosis.ess_bulk < SLOW_ESS * self.option("chains") * warmup / 2 or stuck:
                marks = marks | {"effort": MORE_EFFORT} | (again if stuck else {})
        elif stuck and self._may_temper(state):
            monitors = section_of(progress.records, MONITOR)
            noise = float(np.median(monitors.get("noise", self.problem.model.noise())))
            state, marks = self._tempered(state, rungs_needed(self.problem.y.size), noise), marks | again
        return Progress(state, progress.step, marks)

    def plan(self, progress: Progress) -> Plan:
        plan, rungs = super().plan(progress), progress.state.extra_variance.shape[1]
        return plan._replace(phase=f"{plan.phase}, {rungs} rungs") if rungs > 1 else plan

    def finish(self, progress: Progress) -> Posterior:
        posterior = super().finish(progress)
        if failures := posterior.metrics.get("mcmc/swap_failures"):
            doubt = (
                f"Not converged: rounding spoilt {100 * failures:.2g}% of the unit swaps, so the draws may be "
                "biased. Raise --model.noise."
            )
            return replace(posterior, converged=False, warnings=(*posterior.warnings, doubt))
        return posterior

    def _warm_up_diagnosis(self, progress: Progress) -> Diagnosis | None:
        """Of the second half of a warm-up that has just ended, if more effort could help."""
        warmup = self.option("warmup")
        ended = progress.step == progress.marks["warmup_end"] and warmup >= FEWEST_TO_JUDGE
        if not (ended and swaps_do_the_travelling(Target(*self.problem[:3]))):
            return None
        monitors = section_of(progress.records, MONITOR)
        return diagnose({name: values[:, warmup // 2 :] for name, values in monitors.items()})

    def _may_temper(self, state: Rung) -> bool:
        undecided = self.option("rungs") == 0 and state.extra_variance.shape[1] == 1
        return undecided and 0 < self.problem.y.size <= MOST_TO_TEMPER

    def _tempered(self, state: Rung, rungs: int, noise: float) -> Rung:
        """Each chain's lowest rung, copied up a ladder."""
        state = jax.tree.map(lambda values: np.repeat(values[:, :1], rungs, axis=1), state)
        extras = ladder(noise, self.problem.y.size, rungs)
        return state._replace(extra_variance=np.tile(extras, (self.option("chains"), 1)))


METHOD = Collapsed
