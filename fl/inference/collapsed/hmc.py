"""The collapsed sampler: HMC on θ with the readout integrated out, between jumps that HMC cannot make."""

from dataclasses import replace
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, ScalarLike

from fl.inference.chains import Chains, advance_chains, init_chains
from fl.inference.collapsed import adaptation, schedule
from fl.inference.collapsed.moves import Target, hamiltonian, in_turn
from fl.inference.collapsed.moves.hamiltonian import uses_short_trajectory
from fl.inference.collapsed.moves.swaps import TOLERATED_DRIFT
from fl.inference.collapsed.schedule import Measurements, Schedule
from fl.inference.collapsed.tempering import exchange, ladder
from fl.inference.mcmc.diagnostics import diagnose
from fl.inference.mcmc.sampler import MONITOR, Sampler, near_centres, section_of, theta_records
from fl.inference.method import Plan, Problem, Progress, Records
from fl.inference.posterior import Posterior
from fl.models import Offer, Theta
from fl.options import Natural

FEWEST_TO_JUDGE = 100
CHECKED_DRAWS = 16


class Rung(NamedTuple):
    """One noise level of one chain. Exchanges move θ, and the rest stays."""

    theta: Theta
    adaptation: adaptation.Adaptation
    extra_variance: Array
    held: Array | None = None
    """The sweeps since each unit last changed, if the model may have the swap-only schedule."""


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
    held = jnp.zeros(width, int) if (width := schedule.swap_only_width(target)) else None
    return Rung(theta, adaptation.start(target, theta), jnp.zeros(()), held)


def _trajectory(shared: Shared, rung: Rung, key: PRNGKeyArray, done: Array) -> tuple[Rung, dict[str, Array]]:
    """A trajectory, from which warm-up learns."""
    target = Target(*shared.problem[:3], rung.extra_variance)
    tuning = rung.adaptation.tuning(done < shared.warmup)
    theta, statistics = hamiltonian(key, target, rung.theta, tuning=tuning, effort=shared.effort)
    if not statistics:
        return rung, {}
    gradient = statistics.pop("gradient")
    adapted = adaptation.adapt(
        rung.adaptation, target, theta, gradient, statistics["acceptance"], done, shared.warmup
    )
    statistics = {name: jnp.asarray(value, float) for name, value in statistics.items()}
    return rung._replace(theta=theta, adaptation=adapted), statistics | {"step_size": tuning.step_size}


def _iterate(shared: Shared, rung: Rung, key: PRNGKeyArray, step: Array) -> tuple[Rung, dict[str, Array]]:
    target, done = Target(*shared.problem[:3], rung.extra_variance), step - shared.warmup_start
    jump_key, trajectory_key = jax.random.split(key)
    trajectory = jax.jit(lambda rung: _trajectory(shared, rung, trajectory_key, done))
    if rung.held is None:
        theta, jumps = in_turn(schedule.gradient_free_moves(target, shared.effort))(
            jump_key, target, rung.theta
        )
        rung, statistics = trajectory(rung._replace(theta=theta))
    else:
        full = (done - shared.warmup) % shared.period == 0
        theta, jumps = in_turn(schedule.swap_only_schedule(shared.effort, full))(jump_key, target, rung.theta)
        held = jnp.where(jumps.pop("unchanged"), rung.held + 1, 0)
        jumps["sticky_units"] = (held >= schedule.STICKY_SWEEPS).sum()
        rung = rung._replace(theta=theta, held=held)
        untaken = jax.tree.map(lambda like: jnp.full_like(like, jnp.nan), jax.eval_shape(trajectory, rung)[1])
        rung, statistics = jax.lax.cond(full, trajectory, lambda rung: (rung, untaken), rung)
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


class HMC(Sampler):
    """The exact sampler: Markov chains on θ under p(θ)·N(y; 0, K_θ + σ²I), with the readout integrated out.

    Hamiltonian trajectories alternate with moves that cross between modes, such as swaps of hidden units.
    Warm-up decides how much work the posterior needs. It also takes the options of `Sampler`.

    Parameters
    ----------
    rungs
        Noise levels to temper over. 1 is no tempering, and 0 lets warm-up decide.
    effort
        What multiplies the trajectories and redraws of an iteration. 0 lets warm-up decide.
    precision
        The arithmetic of the chains. All else is float64, and `float32` is checked against it.

    Examples
    --------
    >>> x = np.linspace(-2, 2, 12)
    >>> posterior = fl.fit(fl.models.BNN(width=16, noise=0.5), x, np.sin(x), fl.inference.HMC(draws=500))
    >>> len(posterior), posterior.converged
    (2000, True)
    """

    rungs: Natural = 0
    effort: Natural = 0
    precision: Literal["float64", "float32"] = "float64"

    name = "hmc"
    uses_gradients = True
    needs = frozenset({Offer.BAYESIAN})
    advice = (
        "resume with more `method.draws` or with `method.target_ess=400`; if R-hat stays high, "
        "start again with more `method.rungs`"
    )

    @property
    def float32(self) -> bool:
        return self.precision == "float32"

    def initial_state(self) -> Rung:
        chains = init_chains(_init, self.problem, self.key, self.chains)
        one_rung = jax.tree.map(lambda values: values[:, None], chains)
        return self._tempered(one_rung, max(self.rungs, 1), float(self.problem.model.noise()))

    def chains_of(self, progress: Progress) -> Chains:
        warmup = self.warmup
        effort, _, period = self._schedule(progress)
        numbers = progress.marks["warmup_end"] - warmup, warmup, effort, period
        return Chains(Shared(self.problem, *np.array(numbers, np.int64)), progress.state, self.key)

    def sample(self, progress: Progress, count: int) -> tuple[Rung, Records]:
        return advance_chains(step, *self.chains_of(progress), progress.step, count, float32=self.float32)

    def review(self, progress: Progress) -> Progress:
        """The second half of a warm-up decides the schedule, and whether to warm up again."""
        ended = progress.step == progress.marks["warmup_end"] and self.warmup >= FEWEST_TO_JUDGE
        if not ended or (measured := self._measurements(progress.records)) is None:
            return super().review(progress)
        now, state = self._schedule(progress), progress.state
        new = schedule.choose_schedule(measured, now, Schedule(self.effort, self.rungs))
        marks = progress.marks | {"effort": new.effort, "period": new.period}
        if schedule.needs_warmup(now, new):
            marks["warmup_end"] = progress.step + self.warmup
        if new.rungs != now.rungs:
            noise = np.median(progress.records.get(MONITOR + "noise", self.problem.model.noise()))
            state = self._tempered(state, new.rungs, float(noise))
        return Progress(state, progress.step, marks)

    def plan(self, progress: Progress) -> Plan:
        plan, rungs = super().plan(progress), self._schedule(progress).rungs
        return plan._replace(phase=f"{plan.phase}, {rungs} rungs") if rungs > 1 else plan

    def finish(self, progress: Progress) -> Posterior:
        posterior = super().finish(progress)
        effort, _, period = self._schedule(progress)
        metrics = posterior.metrics | {"mcmc/effort": effort / period}
        if self.float32:
            metrics["mcmc/rounding"] = self._rounding(posterior.thin(CHECKED_DRAWS))
        posterior = replace(posterior, metrics=metrics)
        if metrics.get("mcmc/swap_failures") or metrics.get("mcmc/rounding", 0) > TOLERATED_DRIFT:
            remedy = "Use `method.precision='float64'`" if self.float32 else "Raise `model.noise`"
            warning = (
                f"Not converged: rounding changed the log evidence by more than {TOLERATED_DRIFT}, so the "
                f"draws may be biased. {remedy}."
            )
            return replace(posterior, converged=False, warnings=(*posterior.warnings, warning))
        return posterior

    def _schedule(self, progress: Progress) -> Schedule:
        effort, period = progress.marks.get("effort", self.effort or 1), progress.marks.get("period", 1)
        return Schedule(int(effort), progress.state.extra_variance.shape[1], int(period))

    def _measurements(self, records: Records) -> Measurements | None:
        """None if nothing varies."""
        late = {name: values[:, self.warmup // 2 :] for name, values in records.items()}
        if (diagnosis := diagnose(section_of(late, MONITOR), tails=False)) is None:
            return None
        target = Target(*self.problem[:3])
        return Measurements(
            rhat=diagnosis.rhat,
            ess_per_draw=diagnosis.ess_bulk / (self.chains * self.warmup // 2),
            sticky_units=float(late["sticky_units"].mean()) if "sticky_units" in late else None,
            short_trajectory=uses_short_trajectory(target),
            gradient_work=schedule.gradient_work(target),
            observations=target.y.size,
        )

    def _rounding(self, posterior: Posterior) -> float:
        """How far float32 misses the log evidence of these draws, at most."""
        arguments = _evidence, Target(*self.problem[:3]), posterior.theta, self.key, 0, 1
        rough, fine = (advance_chains(*arguments, float32=f)[1]["log_evidence"] for f in (True, False))
        return float(np.nan_to_num(np.abs(rough - fine), nan=np.inf).max())

    def _tempered(self, state: Rung, rungs: int, noise: float) -> Rung:
        """Each chain's lowest rung, copied up a ladder."""
        state = jax.tree.map(lambda values: np.repeat(values[:, :1], rungs, axis=1), state)
        extras = ladder(noise, self.problem.y.size, rungs)
        return state._replace(extra_variance=np.tile(extras, (self.chains, 1)))
