"""What all Markov chain methods share: warm-up then draws, monitors, stopping, and the verdict."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from fl.errors import InputError
from fl.inference.guards import require_whole
from fl.inference.mcmc.diagnostics import (
    GOOD_ESS,
    GOOD_RHAT,
    Diagnosis,
    diagnose,
    diagnose_parts,
    monitor,
    worst_of,
)
from fl.inference.method import Method, Plan, Progress, Records
from fl.inference.posterior import Draw, Posterior, equal_weights
from fl.inference.weight_space import readout_shape
from fl.models import Model, Theta
from fl.options import Count, Natural

THETA, MONITOR = "theta/", "monitor/"
GROWTH = 1.5
"""Under `target_ess`, the factor by which the draws grow between checks."""
WORRYING_DIVERGENCES = 0.01


def section_of(records: dict[str, Any], prefix: str) -> dict[str, Any]:
    return {name.removeprefix(prefix): value for name, value in records.items() if name.startswith(prefix)}


def theta_records(theta: dict[str, Array]) -> dict[str, Array]:
    return {THETA + name: value for name, value in theta.items()}


def near_centres(model: Model, theta: Theta) -> Theta:
    """θ with its hyperparameters kept within a factor e of their centres, for a chain to start from."""
    return theta | {name: jnp.tanh(theta[name]) for name in model.learned_hypers()}


def _monitor(draw: Draw, key: PRNGKeyArray, probes: Array, start: Array, count: Array) -> dict[str, Array]:
    chain, offset = draw.number // count, draw.number % count
    return monitor(draw, jax.random.fold_in(jax.random.fold_in(key, chain), start + offset), probes)


def _mixed(parts: dict[str, Diagnosis], ess: int) -> str:
    """Predictions may mix long before the hyperparameters do."""
    good = [f"the {part}" for part, each in parts.items() if each.meets(ess)]
    return f"Taken alone, {' and '.join(good)} would pass. " if good else ""


class Sampler(Method):
    """A Markov chain method: warm-up and then draws, with monitors, stopping and a verdict on convergence.

    A subclass defines `initial_state` and `sample`. A step is one warm-up iteration or one kept draw.

    Parameters
    ----------
    chains
        Independent chains.
    warmup
        Iterations that tune each chain and are then discarded.
    draws
        Draws kept per chain.
    target_ess
        Go on past `draws` until every monitor has this effective sample size and R-hat ≤ 1.01.
    max_draws
        The most draws per chain that `target_ess` may spend; ten times `draws` unless given.

    Examples
    --------
    >>> fl.inference.HMC(target_ess=400).chains
    4
    """

    chains: Count = 4
    warmup: Natural = 300
    draws: Count = 1000
    target_ess: Count | None = None
    max_draws: Count | None = None

    advice: ClassVar[str] = "resume with more `method.draws`, or set `method.target_ess`"
    """What to try when the chains have not converged."""

    @abstractmethod
    def initial_state(self) -> Any:
        """A pytree of arrays, each with a leading axis of chains."""

    @abstractmethod
    def sample(self, progress: Progress, count: int) -> tuple[Any, Records]:
        """Like `advance`. The records hold each entry of θ as `theta/NAME`; `readout`, if the method
        samples it; and any of `acceptance`, `divergent`, `step_size` and other scalars, whose means are
        reported. One is NaN in a step that did not take the move that it describes."""

    def derived(self) -> dict[str, Any]:
        return {"max_draws": max(self.max_draws or 10 * self.draws, self.draws)} if self.target_ess else {}

    def keeps_readout(self) -> bool:
        """Whether each draw holds a readout, if the model has one."""
        return False

    def kept_floats(self) -> int:
        model, _, y, probes = self.problem
        each = sum(value.size for value in model.theta().values()) + len(probes) * (1 + y.shape[1])
        readouts, tasks = (self.keeps_readout() and readout_shape(self.problem)) or (0, 0)
        each += readouts * tasks
        return self.chains * max(self.max_draws or 0, self.draws) * each

    def init(self) -> Progress:
        state = self.initial_state()
        if not any(np.shape(leaf)[:1] == (self.chains,) for leaf in jax.tree.leaves(state)):
            raise InputError(f"{self.name}'s initial state needs a leading axis of {self.chains} chains")
        return Progress(state, marks={"warmup_end": self.warmup, "draws": 0})

    def plan(self, progress: Progress) -> Plan:
        warm = int(progress.marks["warmup_end"])
        end = warm + max(self.draws, int(progress.marks["draws"]))
        if progress.step > end:
            raise InputError(f"this run already has {progress.step - warm} draws; it cannot be shortened")
        return Plan("warm-up", warm, end) if progress.step < warm else Plan("sampling", end, end)

    def advance(self, progress: Progress, count: int) -> tuple[Any, Records]:
        state, records = self.sample(progress, count)
        return state, self.monitored(records, progress.step, count)

    def monitored(self, records: Records, start: int, count: int) -> Records:
        """The records of these steps, with their monitors."""
        key, span = jax.random.fold_in(self.key, 2**32 - 1), (np.int64(start), np.int64(count))
        monitors = self._draws(records).each(_monitor, key, self.problem.probes, *span)
        shaped = {MONITOR + name: v.reshape(-1, count, *v.shape[1:]) for name, v in monitors.items()}
        return records | shaped

    def review(self, progress: Progress) -> Progress:
        draws = progress.step - int(progress.marks["warmup_end"])
        if draws == 0:
            return replace(progress, chunks=[])
        if self.target_ess and self.max_draws and draws < self.max_draws:
            diagnosis = diagnose(section_of(progress.records, MONITOR), tails=False)
            if diagnosis is None or not diagnosis.meets(self.target_ess):
                wanted = min(int(GROWTH * draws) + 1, self.max_draws)
                return replace(progress, marks=progress.marks | {"draws": wanted})
        return progress

    def finish(self, progress: Progress) -> Posterior:
        records = progress.records
        monitors = section_of(records, MONITOR)
        scalars = {name: v[~np.isnan(v)] for name, v in records.items() if "/" not in name and v.ndim == 2}
        metrics = {f"mcmc/{name}": float(v.mean()) for name, v in scalars.items() if name != "divergent"}
        metrics["mcmc/log_evidence"] = float(monitors["log_evidence"].mean())
        metrics["mcmc/draws"] = float(monitors["log_evidence"].size)
        divergent = scalars.get("divergent", np.zeros(1))
        metrics["mcmc/divergences"] = float(divergent.sum())
        parts = diagnose_parts(monitors)
        if diagnosis := worst_of(parts.values()):
            worst = {
                "rhat_max": diagnosis.rhat,
                "ess_min": diagnosis.ess_bulk,
                "ess_tail_min": diagnosis.ess_tail,
            }
            worst |= {f"rhat/{part}": each.rhat for part, each in parts.items()}
            worst |= {f"ess/{part}": each.ess_bulk for part, each in parts.items()}
            metrics |= {f"mcmc/{name}": value for name, value in worst.items() if np.isfinite(value)}
        warnings = self._warnings(parts, float(divergent.mean())) or self._frozen(records)
        return replace(
            self._draws(records),
            monitors=monitors,
            metrics=metrics,
            converged=not warnings,
            warnings=tuple(warnings),
        )

    def _warnings(self, parts: dict[str, Diagnosis], divergent: float) -> list[str]:
        warnings, ess = [], self.target_ess or GOOD_ESS
        if (diagnosis := worst_of(parts.values())) is None:
            warnings.append("Not converged: too few draws to judge. Resume with more `method.draws`.")
        elif not diagnosis.meets(ess):
            warnings.append(
                f"Not converged: R-hat is {diagnosis.rhat:.3f} (at most {GOOD_RHAT} is wanted) and the "
                f"smallest ESS is {diagnosis.ess_bulk:.0f} (at least {ess}), in {diagnosis.slowest}. "
                f"{_mixed(parts, ess)}To mend it, {self.advice}."
            )
        if divergent > WORRYING_DIVERGENCES:
            warnings.append(
                f"Not converged: {divergent:.1%} of trajectories diverged, so part of the posterior may be "
                "missing. Try a longer `method.warmup`, a larger `model.noise` or narrower priors."
            )
        return warnings

    def _frozen(self, records: Records) -> list[str]:
        """R-hat cannot see an entry that never moves, if the chains began at one point."""
        discrete = self.problem.model.choices()
        theta = {name: values for name, values in section_of(records, THETA).items() if name not in discrete}
        still = [name for name, values in theta.items() if values.size and (values == values[:, :1]).all()]
        return [f"Not converged: the chains never moved {', '.join(still)}."] * bool(still)

    def _draws(self, records: Records) -> Posterior:
        chains, count = next(iter(records.values())).shape[:2]
        theta, readout = jax.tree.map(
            lambda values: values.reshape(chains * count, *values.shape[2:]),
            (section_of(records, THETA), records.get("readout")),
        )
        model, x, y, _ = self.problem
        require_whole(model, theta, chains * count)
        return Posterior(model, x, y, theta, equal_weights(chains * count), readout, chains)
