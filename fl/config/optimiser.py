"""Options of the methods that follow gradients with optax or on minibatches."""

from typing import Annotated

from pydantic import Field

from fl.options import Count, Positive, section


@section
class OptimiserOptions:
    steps: Count | None = None
    """Gradients per start of an optimiser. L-BFGS stops sooner if it converges."""
    learning_rate: Positive | None = None
    """Peak step size of Adam (for `vi` and minibatches), or of `sgld` and `sghmc`."""
    batch_size: Count | None = None
    """Rows in a minibatch. Unset, `sgld` and `sghmc` take 128, `kernel-flow` 256, and the others all."""
    block_size: Annotated[int, Field(ge=8)] | None = None
    """On more rows than this, `empirical-bayes` and `kernel-search` maximise the summed evidence of blocks of
    at most so many neighbouring rows. Predictions still use all rows together."""
    starts: Count | None = None
    """Starting points of an optimiser, of which the best is kept. The first is at the given values."""
    members: Count | None = None
    """Networks in an `ensemble`."""
    collapsed: bool = False
    """Make `vi` integrate the readout out, and approximate θ alone."""
