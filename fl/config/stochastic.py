"""Options of `nuts`, the stochastic-gradient samplers, `mclmc` and `smc`."""

from typing import Annotated

from pydantic import Field

from fl.options import Positive, section


@section
class StochasticOptions:
    tree_depth: Annotated[int, Field(ge=1, le=20)] | None = None
    """The most times that `nuts` doubles a trajectory."""
    cycle_steps: Annotated[int, Field(ge=2, lt=2**31)] | None = None
    """Steps in a cycle of `sgld`, `sghmc` or `mclmc`. Each cycle is one warm-up iteration or one draw."""
    particles: Annotated[int, Field(ge=8)] | None = None
    """Particles in each of `smc`'s independent replicates, of which there are `chains`."""
    energy_variance: Positive | None = None
    """The variance per weight of the energy's error in a step of `mclmc`. Less gives less bias."""
