"""Options of the methods that follow gradients with optax or on minibatches."""

from fl.config.fields import Count, Positive, section


@section
class OptimiserOptions:
    steps: Count | None = None
    """Gradient steps of an optimiser."""
    learning_rate: Positive | None = None
    """Peak step size of an optimiser."""
    batch_size: Count | None = None
    """Rows in a minibatch."""
