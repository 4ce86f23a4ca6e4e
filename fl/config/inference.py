"""How the posterior is computed: `--inference.*`."""

from typing import Literal

from fl.config.names import MethodName
from fl.config.optimiser import OptimiserOptions
from fl.config.references import OwnObject
from fl.config.stochastic import StochasticOptions
from fl.options import Count, Natural, section


@section
class SamplerOptions:
    method: MethodName | OwnObject = "auto"
    """`auto` is the model's exact posterior: `exact` where there is a closed form, else `hmc`. Your own
    is file.py:name."""
    chains: Count | None = None
    """Independent chains."""
    warmup: Natural | None = None
    """Iterations that tune each chain and are then discarded."""
    draws: Count | None = None
    """Draws kept per chain. Resume with more to extend a finished run."""
    target_ess: Count | None = None
    """Go on past `draws` until every monitor has this ESS and R-hat ≤ 1.01, or `max-draws` is reached."""
    max_draws: Count | None = None
    """The most draws per chain that `target-ess` may spend."""
    rungs: Natural | None = None
    """Noise levels that `hmc` tempers over: 1 is no tempering, and 0 lets warm-up decide."""
    effort: Natural | None = None
    """What multiplies the trajectories and redraws in an iteration of `hmc`; 0 lets warm-up decide."""
    trajectory: Literal["short", "long", "lifted"] | None = None
    """The trajectories of `hmc`; warm-up decides unless it is given."""
    precision: Literal["float64", "float32"] | None = None
    """The arithmetic of the chains of `hmc` and `mclmc`. All else is float64."""


@section
class InferenceConfig(StochasticOptions, OptimiserOptions, SamplerOptions):
    """The method, as the `--inference.*` flags describe it. Options left unset take the method's defaults.

    Examples
    --------
    >>> fl.InferenceConfig(method="hmc", draws=500).chains is None
    True
    """
