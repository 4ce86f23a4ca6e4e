"""Options of the methods that follow gradients with optax or on minibatches."""

from fl.config.fields import Count, Positive, section


@section
class OptimiserOptions:
    steps: Count | None = None
    """Gradients per start of an optimiser. L-BFGS stops sooner if it converges."""
    learning_rate: Positive | None = None
    """Peak step size of Adam (for `vi` and minibatches), or of `sgld` and `sghmc`."""
    batch_size: Count | None = None
    """Rows in a minibatch. Unset, `sgld` and `sghmc` take 128, and `map`, `ensemble` and `vi` all."""
    starts: Count | None = None
    """Starting points of an optimiser, of which the best is kept. The first is at the given values."""
    members: Count | None = None
    """Networks in an `ensemble`."""
    collapsed: bool = False
    """Make `vi` integrate the readout out, and approximate θ alone."""
