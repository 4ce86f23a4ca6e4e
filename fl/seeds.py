"""Independent streams of randomness, one for each source."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, get_args

import numpy as np

from fl.errors import InputError

Stream = Literal["teacher", "inputs", "noise", "features", "sampler", "split"]


@dataclass(frozen=True)
class Streams:
    """Call it with a stream's name for that stream's entropy. Streams are independent even at equal seeds."""

    seed: int = 0
    own: Mapping[str, int | None] = field(default_factory=dict)
    """The streams that do not follow `seed`."""

    @classmethod
    def of(cls, seed: "int | Streams") -> "Streams":
        if isinstance(seed, Streams):
            return seed
        if not isinstance(seed, numbers.Integral) or seed < 0:
            raise InputError(f"the seed is {seed!r}; give a whole number, 0 or more")
        return cls(int(seed))

    def __call__(self, name: Stream) -> np.random.SeedSequence:
        own = self.own.get(name)
        position = get_args(Stream).index(name)
        return np.random.SeedSequence(self.seed if own is None else own, spawn_key=(position,))
