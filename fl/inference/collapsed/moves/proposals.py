"""Where to look for a new unit: a mixture of normals at several scales, wider than the prior."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fl.models.laws import LOG_2PI, UnitLaw

HEAVY_SCALES = np.array([0.6, 1, 1.7, *10 ** np.arange(0.5, 6.1, 0.5)])


class Proposal(NamedTuple):
    law: UnitLaw
    scales: Float[np.ndarray, " scales"]
    shares: Float[Array, " scales"]

    @classmethod
    def around(cls, law: UnitLaw, size: int, shares: tuple[float, float, float]) -> "Proposal":
        """`shares` go to the prior and to copies 3 and 10 times wider, for units of `size` numbers.

        The copies come closer in many dimensions, where the same factor is a far longer reach.
        """
        scales = np.array([1.0, 3.0, 10.0]) ** min(1, (6 / size) ** 0.5)
        if law.smoothness is None:
            return cls(law, scales, jnp.asarray(shares))
        # A Student-t is normal with sd g^−½, g ~ Gamma(ν, rate ν): quadrature in log g stands in for it.
        g = HEAVY_SCALES**-2.0
        heavy = jax.nn.softmax(law.smoothness * (np.log(g) - g) + np.log(np.gradient(-np.log(g))))
        return cls(
            law, np.append(HEAVY_SCALES, scales[1:]), jnp.append(shares[0] * heavy, np.array(shares[1:]))
        )

    def sample(
        self, white: Float[Array, "units size"], uniform: Float[Array, " units"]
    ) -> Float[Array, "units size"]:
        """Units, from standard normals and one uniform each."""
        component = (uniform[:, None] > jnp.cumsum(self.shares)[None, :-1]).sum(1)
        return self.law.from_white(white, jnp.asarray(self.scales)[component])

    def log_prob(self, units: Float[Array, "units size"]) -> Float[Array, " units"]:
        weights = self.law.radial(units)
        dim, square = weights.shape[1], (weights**2).sum(1)
        constants = (
            jnp.log(self.shares) - dim * (np.log(self.scales) + LOG_2PI / 2) - self.law.periodic * LOG_2PI
        )
        return jax.nn.logsumexp(constants[None, :] - square[:, None] / (2 * self.scales**2)[None, :], axis=1)

    def log_weight(self, units: Float[Array, "units size"]) -> Float[Array, " units"]:
        """log prior − log proposal: the Hastings term of an independent proposal."""
        return self.law.log_prob_each(units) - self.log_prob(units)
