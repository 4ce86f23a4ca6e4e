"""From draws to numbers. Nothing here knows which method made the draws."""

from fl.metrics.evaluation import Evaluation, evaluate
from fl.metrics.layers import layer_cka
from fl.metrics.tangent import ntk, ntk_limit

__all__ = ["Evaluation", "evaluate", "layer_cka", "ntk", "ntk_limit"]
