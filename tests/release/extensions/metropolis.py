"""A subclass of the release's `Sampler`: Metropolis with proposals from the prior."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from fl.inference.sampler import Sampler, theta_records

from fl.inference.chains import advance_chains, init_chains
from fl.models import Offer


def start(problem, key):
    return problem.model.draw_theta(key)


def step(problem, theta, key, number):
    model, x, y, _ = problem
    proposal_key, acceptance_key = jax.random.split(key)
    proposal = model.draw_theta(proposal_key)
    gain = model.at(proposal).log_evidence(x, y) - model.at(theta).log_evidence(x, y)
    accepted = jnp.log(jax.random.uniform(acceptance_key)) < gain
    theta = jax.tree.map(lambda new, old: jnp.where(accepted, new, old), proposal, theta)
    return theta, theta_records(theta) | {"acceptance": accepted.astype(float)}


class Metropolis(Sampler):
    needs = frozenset({Offer.PARAMETERS, Offer.BAYESIAN})
    defaults: ClassVar = {"chains": 2, "warmup": 20, "draws": 500}

    def initial_state(self):
        return init_chains(start, self.problem, self.key, self.option("chains"))

    def sample(self, progress, count):
        return advance_chains(step, self.problem, progress.state, self.key, progress.step, count)


METHOD = Metropolis
