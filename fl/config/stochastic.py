"""Options of the stochastic-gradient and sequential samplers."""

from fl.config.fields import section


@section
class StochasticOptions:
    pass
