"""Markov moves on θ with the readout integrated out.

A move is `(key, target, theta) -> (theta, info)`, and leaves its `Target` exactly invariant. Its settings are
keywords, which `functools.partial` fixes.
"""

from fl.inference.collapsed.moves.combine import either, in_turn
from fl.inference.collapsed.moves.gibbs import gibbs_step
from fl.inference.collapsed.moves.hamiltonian import Tuning, hamiltonian
from fl.inference.collapsed.moves.lower_swaps import lower_layers, swap_lower
from fl.inference.collapsed.moves.mode_jumps import jump_modes
from fl.inference.collapsed.moves.redraws import redraw
from fl.inference.collapsed.moves.rescale import rescale
from fl.inference.collapsed.moves.swaps import sweep
from fl.inference.collapsed.moves.tail_swaps import swap_tail
from fl.inference.collapsed.moves.tail_trajectories import tail_trajectories
from fl.inference.collapsed.moves.target import Info, Move, Target

__all__ = [
    "Info",
    "Move",
    "Target",
    "Tuning",
    "either",
    "gibbs_step",
    "hamiltonian",
    "in_turn",
    "jump_modes",
    "lower_layers",
    "redraw",
    "rescale",
    "swap_lower",
    "swap_tail",
    "sweep",
    "tail_trajectories",
]
