"""From draws to numbers. Nothing here knows which method made the draws."""

from fl.metrics.evaluation import Evaluation, evaluate

__all__ = ["Evaluation", "evaluate"]
