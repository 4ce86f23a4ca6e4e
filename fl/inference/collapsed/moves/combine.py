"""Moves that are made of other moves."""

from collections import defaultdict
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from fl.inference.collapsed.moves.target import Info, Move, Target
from fl.models import Theta


def in_turn(moves: Sequence[Move]) -> Move:
    """Each move once. What several of them report under one name is averaged."""

    def move(key: PRNGKeyArray, target: Target, theta: Theta) -> tuple[Theta, Info]:
        reports = defaultdict(list)
        for own_key, each in zip(jax.random.split(key, len(moves)), moves, strict=True):
            theta, info = each(own_key, target, theta)
            for name, value in info.items():
                reports[name].append(value)
        return theta, {name: jnp.stack(v).mean(0) if v[1:] else v[0] for name, v in reports.items()}

    return move


def either(condition: Array, first: Move, second: Move) -> Move:
    """The first move if the condition holds, and else the second. The condition must not depend on θ."""

    def move(key: PRNGKeyArray, target: Target, theta: Theta) -> tuple[Theta, Info]:
        return jax.lax.cond(condition, lambda: first(key, target, theta), lambda: second(key, target, theta))

    return move
