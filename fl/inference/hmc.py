"""The collapsed sampler: HMC on θ with the readout integrated out, between jumps that HMC cannot make."""

from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, ScalarLike

from fl.inference import adaptation, light
from fl.inference.chains import Chains, advance_chains, init_chains
from fl.inference.diagnostics import diagnose
from fl.inference.effort import STUCK_RHAT, Spending, raised
from fl.inference.method import Plan, Problem, Progress, Records
from fl.inference.moves import Target, hamiltonian, jump
from fl.inference.moves.swaps import TOLERATED_DRIFT
from fl.inference.posterior import Posterior
from fl.inference.sampler import MONITOR, Sampler, near_centres, section_of, theta_records
from fl.inference.tempering import exchange, ladder
from fl.models import Offer, Theta

FEWEST_TO_JUDGE = 100
CHECKED_DRAWS = 16


class Rung(NamedTuple):
    """One noise level of one chain. Exchanges move θ, and the rest stays."""

    theta: Theta
    adaptation: adaptation.Adaptation
    extra_variance: Array
    held: Array | None = None
    """For the light schedule, if the model allows it."""


class Shared(NamedTuple):
    problem: Problem
    warmup_start: ScalarLike
    warmup: ScalarLike
    effort: ScalarLike = 1
    period: ScalarLike = 1
    """One iteration in this many is full."""


def _init(problem: Problem, key: PRNGKeyArray) -> Rung:
    model = problem.model
    theta = near_centres(model, model.draw_theta(key))
    if "noise" in theta and problem.y.size:
        # Too little noise at the start recruits wild units to fit it, and those are slow to leave.
        theta["noise"] += jnp.maximum(jnp.log(0.5 * problem.y.std() / model.noise()), 0)
    target = Target(*problem[:3])
    held = jnp.zeros(width, int) if (width := light.layer_width(target)) else None
    return Rung(theta, adaptation.start(target, theta), jnp.zeros(()), held)


def _travel(shared: Shared, rung: Rung, key: PRNGKeyArray, done: Array) -> tuple[Rung, dict[str, Array]]:
    """A trajectory, from which warm-up learns."""
    target = Target(*shared.problem[:3], rung.extra_variance)
    tuning = rung.adaptation.tuning(done < shared.warmup)
    theta, gradient, statistics = hamiltonian(key, target, rung.theta, tuning, shared.effort)
    if not statistics:
        return rung, {}
    adapted = adaptation.adapt(
        rung.adaptation, target, theta, gradient, statistics["acceptance"], done, shared.warmup
    )
    statistics = {name: jnp.asarray(value, float) for name, value in statistics.items()}
    return rung._replace(theta=theta, adaptation=adapted), statistics | {"step_size": tuning.step_size}


def _iterate(shared: Shared, rung: Rung, key: PRNGKeyArray, step: Array) -> tuple[Rung, dict[str, Array]]:
    target, done = Target(*shared.problem[:3], rung.extra_variance), step - shared.warmup_start
    jump_key, trajectory_key = jax.random.split(key)
    travel = jax.jit(lambda rung: _travel(shared, rung, trajectory_key, done))
    if rung.held is None:
        theta, jumps = jump(jump_key, target, rung.theta, shared.effort)
        rung, statistics = travel(rung._replace(theta=theta))
    else:
        full = (done - shared.warmup) % shared.period == 0
        theta, held, jumps = light.jump(jump_key, target, rung.theta, rung.held, shared.effort, full)
        rung = rung._replace(theta=theta, held=held)
        untaken = jax.tree.map(lambda like: jnp.full_like(like, jnp.nan), jax.eval_shape(travel, rung)[1])
        rung, statistics = jax.lax.cond(full, travel, lambda rung: (rung, untaken), rung)
    return rung, jumps | statistics


def step(shared: Shared, rungs: Rung, key: PRNGKeyArray, number: Array) -> tuple[Rung, dict[str, Array]]:
    """One iteration of one chain, whose state has a leading axis of rungs."""
    count = len(rungs.extra_variance)
    keys = jax.random.split(key, count + 1)
    rungs, statistics = jax.lax.map(
        lambda pair: _iterate(shared, pair[0], pair[1], number), (rungs, keys[1:])
    )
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


def _evidence(target: Target, theta: Theta, key: PRNGKeyArray, number: Array) -> tuple[Theta, dict]:
    return theta, {"log_evidence": target.log_evidence(theta)}


class Collapsed(Sampler):
    needs = frozenset({Offer.BAYESIAN})
    advice = (
        "resume with more --inference.draws or with --inference.target-ess 400; if R-hat stays high, "
        "start again with more --inference.rungs"
    )
    defaults: ClassVar[dict[str, Any]] = {
        "chains": 4,
        "warmup": 300,
        "draws": 1000,
        "rungs": 0,
        "effort": 0,
        "precision": "float64",
    }

    @property
    def single(self) -> bool:
        return self.option("precision") == "float32"

    def initial_state(self) -> Rung:
        chains = init_chains(_init, self.problem, self.key, self.option("chains"))
        single = jax.tree.map(lambda values: values[:, None], chains)
        return self._tempered(single, max(self.option("rungs"), 1), float(self.problem.model.noise()))

    def chains(self, progress: Progress) -> Chains:
        warmup = self.option("warmup")
        effort, period = self._spending(progress).effort, progress.marks.get("period", 1)
        numbers = progress.marks["warmup_end"] - warmup, warmup, effort, period
        return Chains(Shared(self.problem, *np.array(numbers, np.int64)), progress.state, self.key)

    def sample(self, progress: Progress, count: int) -> tuple[Rung, Records]:
        return advance_chains(step, *self.chains(progress), progress.step, count, self.single)

    def review(self, progress: Progress) -> Progress:
        """The second half of a warm-up decides what to spend, and whether to warm up again."""
        warmup, monitors = self.option("warmup"), section_of(progress.records, MONITOR)
        ended = progress.step == progress.marks["warmup_end"] and warmup >= FEWEST_TO_JUDGE
        late = {name: values[:, warmup // 2 :] for name, values in monitors.items()}
        diagnosis = diagnose(late, tails=False) if ended else None
        if diagnosis is None:
            return super().review(progress)
        now, asked = self._spending(progress), Spending(self.option("effort"), self.option("rungs"))
        new = raised(Target(*self.problem[:3]), now, asked, diagnosis, self.option("chains") * warmup // 2)
        state, marks = progress.state, progress.marks | {"effort": new.effort}
        if new.rungs != now.rungs or (new != now and diagnosis.rhat > STUCK_RHAT):
            marks["warmup_end"] = progress.step + warmup
        easy = new == Spending(1, 1) and not asked.effort and diagnosis.rhat <= STUCK_RHAT
        if easy and state.held is not None:
            sticky = progress.records["sticky_units"][:, warmup // 2 :].mean()
            marks["period"] = light.PERIOD if sticky <= light.MOST_STICKY else 1
        if new.rungs != now.rungs:
            noise = np.median(monitors.get("noise", self.problem.model.noise()))
            state = self._tempered(state, new.rungs, float(noise))
        return Progress(state, progress.step, marks)

    def plan(self, progress: Progress) -> Plan:
        plan, rungs = super().plan(progress), self._spending(progress).rungs
        return plan._replace(phase=f"{plan.phase}, {rungs} rungs") if rungs > 1 else plan

    def finish(self, progress: Progress) -> Posterior:
        posterior = super().finish(progress)
        effort = self._spending(progress).effort / progress.marks.get("period", 1)
        metrics = posterior.metrics | {"mcmc/effort": float(effort)}
        if self.single:
            metrics["mcmc/rounding"] = self._rounding(posterior.thin(CHECKED_DRAWS))
        posterior = replace(posterior, metrics=metrics)
        if metrics.get("mcmc/swap_failures") or metrics.get("mcmc/rounding", 0) > TOLERATED_DRIFT:
            remedy = "Use --inference.precision float64" if self.single else "Raise --model.noise"
            doubt = (
                f"Not converged: rounding changed the log evidence by more than {TOLERATED_DRIFT}, so the "
                f"draws may be biased. {remedy}."
            )
            return replace(posterior, converged=False, warnings=(*posterior.warnings, doubt))
        return posterior

    def _spending(self, progress: Progress) -> Spending:
        effort = progress.marks.get("effort", self.option("effort") or 1)
        return Spending(int(effort), progress.state.extra_variance.shape[1])

    def _rounding(self, posterior: Posterior) -> float:
        """How far float32 misses the log evidence of these draws, at most."""
        arguments = _evidence, Target(*self.problem[:3]), posterior.theta, self.key, 0, 1
        rough, fine = (advance_chains(*arguments, single)[1]["log_evidence"] for single in (True, False))
        return float(np.nan_to_num(np.abs(rough - fine), nan=np.inf).max())

    def _tempered(self, state: Rung, rungs: int, noise: float) -> Rung:
        """Each chain's lowest rung, copied up a ladder."""
        state = jax.tree.map(lambda values: np.repeat(values[:, :1], rungs, axis=1), state)
        extras = ladder(noise, self.problem.y.size, rungs)
        return state._replace(extra_variance=np.tile(extras, (self.option("chains"), 1)))


METHOD = Collapsed
