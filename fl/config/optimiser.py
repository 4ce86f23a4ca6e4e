"""Options of the methods that follow gradients with optax or on minibatches."""

from typing import Annotated, Literal

from pydantic import Field

from fl.options import Count, NonNegative, Positive, section


@section
class OptimiserOptions:
    steps: Count | None = None
    """Gradients per start or member of an optimiser. L-BFGS stops sooner if it converges."""
    learning_rate: Positive | None = None
    """Peak step size of `adam`, `sgd`, `sgld` and `sghmc`, or of the Adam in `vi` and minibatch `map`."""
    batch_size: Count | None = None
    """Rows in a minibatch. Unset, `adam`, `sgd`, `sgld` and `sghmc` take 128, `kernel-flow` 256, and
    the others all."""
    block_size: Annotated[int, Field(ge=8)] | None = None
    """On more rows than this, `empirical-bayes` and `kernel-search` maximise the summed evidence of blocks of
    at most so many neighbouring rows. Predictions still use all rows together."""
    starts: Count | None = None
    """Starting points of an optimiser, of which the best is kept. The first is at the given values."""
    members: Count | None = None
    """Networks in an `ensemble`, or in a deep ensemble that `adam` or `sgd` trains."""
    collapsed: bool = False
    """Make `vi` integrate the readout out, and approximate θ alone."""
    momentum: Annotated[float, Field(ge=0, lt=1)] | None = None
    """The momentum of `sgd`, or β₁ of `adam`; 0.9 unless given."""
    weight_decay: NonNegative | None = None
    """The weight of the log prior in the loss of `adam` and `sgd`. 1, the default, aims at the posterior
    mode, and 0 is no decay."""
    rate_schedule: Literal["cosine", "constant"] | None = None
    """How the learning rate of `adam` and `sgd` changes; cosine unless given."""
    validation: Annotated[float, Field(ge=0, lt=1)] | None = None
    """The share of the training rows that `adam` and `sgd` hold out for early stopping. Unset: 0.2 if the
    noise is learned, and else none."""
    patience: Count | None = None
    """Early stopping waits so many steps for a better loss on the held-out rows; unset, a fifth of all."""
