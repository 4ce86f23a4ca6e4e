"""The collapsed sampler: HMC on θ with the readout integrated out, between jumps that HMC cannot make."""

from dataclasses import replace
from functools import cached_property
from typing import Any, Literal

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from fl.errors import InputError
from fl.inference.chains import Chains, advance_chains, init_chains
from fl.inference.collapsed import lifting, schedule
from fl.inference.collapsed.iteration import INNER, Rung, Shared, first_rung, step
from fl.inference.collapsed.latent_variables import augmented
from fl.inference.collapsed.moves import Target
from fl.inference.collapsed.moves.hamiltonian import Reach, uses_short_trajectory
from fl.inference.collapsed.moves.swaps import ROUNDED, TOLERATED_DRIFT
from fl.inference.collapsed.schedule import TRAJECTORIES, Measurements, Schedule, Trajectory
from fl.inference.collapsed.tempering import EXCHANGES, TOP_EVIDENCE, Barrier, ladder, noise_gives_way
from fl.inference.mcmc.diagnostics import diagnose
from fl.inference.mcmc.sampler import MONITOR, Sampler, section_of
from fl.inference.method import Plan, Problem, Progress, Records
from fl.inference.optimise.objective import weight_names
from fl.inference.posterior import Posterior
from fl.likelihoods import Bernoulli
from fl.models import Offer, Theta
from fl.options import Natural

FEWEST_TO_JUDGE = 100
CHECKED_DRAWS = 16
MOST_RUNGS = 500
"""Each rung multiplies the noise variance by up to 3, and a longer ladder could overflow."""
MARKED = ("effort", "period", "tiers", "thinning", "tail", "stretch")
"""The parts of a schedule that are kept among the marks as they are."""


def _evidence(target: Target, theta: Theta, key: PRNGKeyArray, number: Array) -> tuple[Theta, dict]:
    return theta, {"log_evidence": target.log_evidence(theta)}


def _on_ladder(state: Rung, extras: np.ndarray) -> Rung:
    """Each rung starts from the old one whose extra variance is nearest."""
    nearest = np.abs(extras[:, None] - np.asarray(state.extra_variance[:1])).argmin(1)
    state = jax.tree.map(lambda values: np.asarray(values)[:, nearest], state)
    return state._replace(extra_variance=np.tile(extras, (len(state.extra_variance), 1)))


class HMC(Sampler):
    """The exact sampler: Markov chains on θ under p(θ)·N(y; 0, K_θ + σ²I), with the readout integrated out.

    Hamiltonian trajectories alternate with moves that cross between modes, such as swaps of hidden units.
    Warm-up decides how much work the posterior needs. Student's and the logistic likelihood are made Gaussian
    by a precision for each target, and under any other the readout is sampled too. It also takes the options
    of `Sampler`.

    Parameters
    ----------
    rungs
        Noise levels to temper over. 1 is no tempering, and 0 lets warm-up decide.
    effort
        What multiplies the trajectories and redraws of an iteration. 0 lets warm-up decide.
    trajectory
        `short` is a few leapfrog steps, and `long` crosses the prior. `lifted` does that at any small noise,
        by moving on the surface of the weights and noises that fit y. Warm-up decides unless it is given.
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
    trajectory: Trajectory | None = None
    precision: Literal["float64", "float32"] = "float64"

    name = "hmc"
    uses_gradients = True
    likelihoods = "any"
    needs = frozenset({Offer.BAYESIAN})
    advice = (
        "resume with more `method.draws` or with `method.target_ess=400`; if R-hat stays high, "
        "start again with more `method.rungs`"
    )

    @property
    def float32(self) -> bool:
        return self.precision == "float32"

    def check(self) -> None:
        super().check()
        if self.rungs > MOST_RUNGS:
            raise InputError(
                f"`method.rungs` {self.rungs:,} is more than {MOST_RUNGS}, beyond which the noise of the "
                "last rung could overflow; ten are usually enough"
            )

    def derived(self) -> dict[str, Any]:
        if self.trajectory == "lifted" and (reason := self._against_lifting()):
            raise InputError(f"`method.trajectory='lifted'` cannot fit this model: {reason}; leave it out")
        explicit = self._sampled.model.has_explicit_readout()
        if self.trajectory == "long" and not (explicit or weight_names(self.problem.model)):
            raise InputError("`method.trajectory='long'` needs a model with learned weights; leave it out")
        if self.float32 and self.problem.model.likelihood is not None:
            raise InputError("`method.precision='float32'` needs one Gaussian noise; leave it out")
        return super().derived() | ({"trajectory": self.trajectory or "long"} if explicit else {})

    def keeps_readout(self) -> bool:
        return self.problem.model.has_explicit_readout()

    def initial_state(self) -> Rung:
        chains = init_chains(first_rung, self._sampled, self.key, self.chains)
        one_rung = self._retuned(jax.tree.map(lambda values: values[:, None], chains), self.trajectory)
        # A ladder is built on the noise, so a first warm-up finds one that is learned.
        later = self._noise_gives_way and self.warmup >= FEWEST_TO_JUDGE
        rungs = 1 if later else max(self.rungs, 1)
        return _on_ladder(one_rung, self._ladder(float(self.problem.model.noise()), rungs))

    def chains_of(self, progress: Progress) -> Chains:
        now, start = self._schedule(progress), progress.marks["warmup_end"] - self.warmup
        annealed = self.warmup // 2 * (start == progress.marks.get("annealing_start", 0))
        counts = np.array([start, self.warmup, now.effort, now.period, now.rounds], np.int64)
        shared = Shared(self._sampled, *counts)
        if now.trajectory == "long":
            most = schedule.most_leapfrogs(schedule.gradient_work(self._target), now)
            shared = shared._replace(
                long=Reach(np.float64(now.length), np.int64(most)), annealed=np.int64(annealed)
            )
        elif now.trajectory == "lifted":
            shared = shared._replace(lifted=np.float64(now.length), annealed=np.int64(annealed))
        elif schedule.may_take_tail(self._target):
            shared = shared._replace(tail=np.int64(now.tail))
        return Chains(shared, progress.state, self.key)

    def sample(self, progress: Progress, count: int) -> tuple[Rung, Records]:
        return advance_chains(step, *self.chains_of(progress), progress.step, count, float32=self.float32)

    def review(self, progress: Progress) -> Progress:
        """The second half of a warm-up decides the schedule, and whether to warm up again."""
        ended = progress.step == progress.marks["warmup_end"] and self.warmup >= FEWEST_TO_JUDGE
        if not ended or (measured := self._measurements(progress)) is None:
            return super().review(progress)
        now, state = self._schedule(progress), progress.state
        new = schedule.choose_schedule(measured, now, Schedule(self.effort, self.rungs, 1, self.trajectory))
        marks = progress.marks | {name: getattr(new, name) for name in MARKED}
        if schedule.needs_warmup(now, new):
            marks["warmup_end"] = progress.step + self.warmup
        if new.trajectory != now.trajectory:
            state, marks["trajectory"] = (
                self._retuned(state, new.trajectory),
                TRAJECTORIES.index(new.trajectory),
            )
            # Short trajectories may have stalled in a poor fit, which more noise lets the chains leave.
            marks |= {"annealing_start": progress.step} if now.trajectory == "short" else {}
        if barrier := self._barrier(progress):
            state = _on_ladder(
                state, (barrier.hotter() if new.tiers > now.tiers else barrier).ladder(new.rungs)
            )
        elif new.rungs != now.rungs:
            state = _on_ladder(state, self._ladder(self._noise(progress), new.rungs))
        return Progress(state, progress.step, marks)

    def plan(self, progress: Progress) -> Plan:
        plan, now = super().plan(progress), self._schedule(progress)
        words = [f"{now.trajectory} trajectories"] * (now.trajectory != "short")
        words += [f"{now.rungs} rungs"] * (now.rungs > 1)
        words += [f"thinned by {now.thinning}"] * (now.thinning > 1)
        return plan._replace(phase=", ".join([plan.phase, *words]))

    def finish(self, progress: Progress) -> Posterior:
        posterior = super().finish(progress)
        now = self._schedule(progress)
        metrics = posterior.metrics | {"mcmc/effort": now.effort / (1 if now.tail else now.period)}
        metrics |= {"mcmc/trajectory_period": float(now.period)} if now.tail else {}
        metrics |= {} if now.trajectory == "short" else {"mcmc/trajectory_length": now.length}
        metrics |= {"mcmc/thinning": float(now.thinning)} if now.thinning > 1 else {}
        # An iteration records the mean of its rounds.
        metrics["mcmc/divergences"] = float(round(metrics["mcmc/divergences"] * now.rounds))
        if self.float32:
            metrics["mcmc/rounding"] = self._rounding(posterior.thin(CHECKED_DRAWS))
        posterior = replace(posterior, metrics=metrics)
        if metrics.get("mcmc/swap_failures") or metrics.get("mcmc/rounding", 0) > TOLERATED_DRIFT:
            remedy = "Use `method.precision='float64'`" if self.float32 else "Raise `model.noise`"
            return replace(posterior, converged=False, warnings=(*posterior.warnings, f"{ROUNDED} {remedy}."))
        return posterior

    def _schedule(self, progress: Progress) -> Schedule:
        marks, rungs = progress.marks, progress.state.extra_variance.shape[1]
        trajectory = self.trajectory or TRAJECTORIES[int(marks.get("trajectory", 0))]
        chosen: dict[str, Any] = {name: int(marks[name]) for name in MARKED if name in marks}
        return Schedule(self.effort or 1, rungs, trajectory=trajectory)._replace(**chosen)

    @cached_property
    def _sampled(self) -> Problem:
        return augmented(self.problem)

    @property
    def _target(self) -> Target:
        return Target(*self._sampled[:3])

    @property
    def _noise_gives_way(self) -> bool:
        return noise_gives_way(self._sampled.model)

    def _ladder(self, noise: float, rungs: int) -> np.ndarray:
        return ladder(noise, self.problem.y.size, rungs, self._noise_gives_way)

    def _against_lifting(self) -> str | None:
        return "it needs float64" if self.float32 else lifting.refusal(self._target, self.chains)

    def _retuned(self, state: Rung, trajectory: Trajectory | None) -> Rung:
        """A lifted step is measured in other units than a leapfrog step, so its tuning starts afresh."""
        if trajectory != "lifted":
            return state
        fresh = jax.tree.map(lambda value: np.full(state.extra_variance.shape, value), lifting.start())
        return state._replace(adaptation=state.adaptation._replace(averaging=fresh))

    def _stride(self, state: Rung) -> float | None:
        """The chains' median leapfrog step, in prior sds; None unless θ holds a dense network."""
        model = self.problem.model
        if not (model.depth() and weight_names(model)):
            return None
        hypers, tuned = model.learned_hypers(), state.adaptation
        masses = [
            v[:, 0].reshape(self.chains, -1) for name, v in tuned.inverse_mass.items() if name not in hypers
        ]
        return float(
            np.median(np.exp(tuned.averaging.log_step_size_avg[:, 0]) * np.hstack(masses).mean(1) ** 0.5)
        )

    def _measurements(self, progress: Progress) -> Measurements | None:
        """None if nothing varies."""
        late = {name: values[:, self.warmup // 2 :] for name, values in progress.records.items()}
        if (diagnosis := diagnose(section_of(late, MONITOR), tails=False)) is None:
            return None
        target, barrier = self._target, self._barrier(progress)
        draws, top = self.chains * self.warmup // 2, barrier and diagnose({"top": late[TOP_EVIDENCE]}, False)
        return Measurements(
            rhat=diagnosis.rhat,
            ess_per_draw=diagnosis.ess_bulk / draws,
            sticky_units=float(late["sticky_units"].mean()) if "sticky_units" in late else None,
            short_trajectory=uses_short_trajectory(target),
            gradient_work=schedule.gradient_work(target),
            observations=target.y.size,
            stride=self._stride(progress.state),
            lifted_work=None if self._against_lifting() else lifting.step_work(target),
            labels=target.model.likelihood is not None and target.model.likelihood.kind is Bernoulli,
            top_ess_per_draw=top.ess_bulk / draws if top else None,
            hotter_rungs=barrier.hotter().rungs_needed() if barrier else 0,
            inner_sticky_units=float(late[INNER].mean()) if INNER in late else None,
        )

    def _noise(self, progress: Progress) -> float:
        return float(np.median(progress.records.get(MONITOR + "noise", self.problem.model.noise())))

    def _barrier(self, progress: Progress) -> Barrier | None:
        """Of the second half of a warm-up, if that was tempered."""
        if EXCHANGES not in progress.records:
            return None
        rejections = 1 - progress.records[EXCHANGES][:, self.warmup // 2 :].mean((0, 1))
        extras = np.asarray(progress.state.extra_variance[0])
        return Barrier.of(self._noise(progress), extras, rejections, self._noise_gives_way)

    def _rounding(self, posterior: Posterior) -> float:
        """How far float32 misses the log evidence of these draws, at most."""
        arguments = _evidence, self._target, posterior.theta, self.key, 0, 1
        rough, fine = (advance_chains(*arguments, float32=f)[1]["log_evidence"] for f in (True, False))
        return float(np.nan_to_num(np.abs(rough - fine), nan=np.inf).max())
