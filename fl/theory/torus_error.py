"""The exact expected L² error of a torus student on a torus teacher, and its rate."""

import numpy as np

from fl.errors import InputError
from fl.theory.aliasing import Spectrum
from fl.theory.lattice import mirrored, require_smoothness


def interpolation_error(
    t: float,
    s: float,
    q: int,
    dim: int = 1,
    tau: float = 0.0,
    *,
    noise: float = 0.0,
    student_noise: float = 0.0,
    zero_mean: bool = False,
) -> float:
    """E‖f − f̂‖² over the torus, when f has smoothness s and a GP of smoothness t fits 2^q points a side.

    Without noise each mode adds M_s − 2M_{s+t}/M_t + M_s·M_{2t}/M_t². Those terms cancel, so they are
    expanded in M = λ + T, after which each holds a sum T over aliases. Both kernels have unit amplitude:
    divide each noise sd by the root of its own kernel's.
    """
    require_smoothness(min(t, s), dim)
    if q < 1:
        raise InputError(f"q must be at least 1, not {q}")
    side, origin = 2**q, (0,) * dim
    unit = float(np.hypot(2 * np.pi * side, tau))
    # In this unit the aliases are of order 1. The lowest modes of a high power may overflow, harmlessly.
    with np.errstate(over="ignore", invalid="ignore"):
        (own_t, tail_t), (_, tail_s), (_, tail_st), (_, tail_tt) = (
            Spectrum(power, tau, dim, unit).parts(side) for power in (t, s, s + t, 2 * t)
        )
    own_s, scale = Spectrum(s, tau, dim).eigenvalues(*[np.arange(side // 2 + 1.0)] * dim), unit ** (-2 * s)
    others = tail_t + (np.exp(2 * t * np.log(unit)) * student_noise**2 / side**dim if student_noise else 0)
    inverse = 1 / (own_t + others)
    missed, aliased = others * inverse, scale * tail_s + noise**2 / side**dim
    errors = (
        own_s * missed**2
        + aliased * (1 - missed) ** 2
        + scale * (tail_s - 2 * tail_st * inverse)
        + (own_s + aliased) * tail_tt * inverse**2
    )
    if not zero_mean:
        # The aliases of k = 0 are missed, and then mistaken, with the noise, for a constant.
        errors[origin] = scale * tail_s[origin] + aliased[origin]
    return float(mirrored(errors).sum())


def error_exponent(t: float, s: float, dim: int = 1) -> float:
    """The p for which the noiseless error falls as n^−p, times log n at t = `kernel_flow_limit`."""
    return min(4 * t, 2 * s - dim)


def kernel_flow_limit(s: float, dim: int = 1) -> float:
    """Where Kernel Flow's estimate tends: the least t with the best rate. It is admissible if s > 3d/2."""
    return (s - dim / 2) / 2
