"""The student: `--model.*`."""

from dataclasses import field
from typing import Literal

from fl.config.fields import Count, NonNegative, Positive, section
from fl.config.kernel import KernelOptions
from fl.config.members import MemberOptions
from fl.config.names import Activation, Hyperparameter, ModelKind


@section
class Prior:
    """The prior of a learned hyperparameter. The hyperparameter's value is its centre."""

    family: Literal["lognormal", "gamma", "inverse-gamma", "half-normal"] = "lognormal"
    """The centre is the median, the mean, the harmonic mean and the scale of these, in that order."""
    width: Positive = 1.0
    """The sd of the logarithm; for the two gamma families, 1/√shape. The half-normal has no width."""
    on: Literal["value", "square", "root"] = "value"
    """Which power of the hyperparameter follows the family."""


@section
class NetworkOptions:
    kind: ModelKind = "bnn"
    """The prior over kernels."""
    width: Count = 128
    """Units in each hidden layer, or random features."""
    depth: Count = 1
    """Hidden layers."""
    activation: Activation = "cos"
    """The hidden units."""
    weight_scale: Positive | None = None
    """Prior sd of the hidden weights: √2 for relu, else 1."""
    bias_scale: NonNegative = 1.0
    """Prior sd of the hidden biases. Cosine units have a uniform phase instead."""
    output_bias: bool = False
    """Add an N(0, 1) constant to f. The logged Gram leaves it out."""


@section
class HyperOptions:
    lengthscale: Positive | None = None
    """0.5 unless given, or 1 in a cnn or module. It and the next three are in any standardised units."""
    variance: Positive | None = None
    """Prior variance of f; 1 unless given."""
    noise: NonNegative | None = None
    """Noise sd. The teacher's unless given; learned on a file unless given."""
    smoothness: Positive | None = None
    """ν of the `matern` kernel, or t on the torus; 1.5 unless given."""
    learn: tuple[Hyperparameter, ...] | None = None
    """What to infer; bare, nothing. Unset: nothing with a teacher; on a file, those of lengthscale,
    variance and noise that have no value."""
    ard: bool | None = None
    """Learn one lengthscale per input. Unset: on for a file, and off with a teacher."""
    lengthscale_prior: Prior = field(default_factory=Prior)
    variance_prior: Prior = field(default_factory=Prior)
    noise_prior: Prior = field(default_factory=Prior)
    smoothness_prior: Prior = field(default_factory=Prior)
    period_prior: Prior = field(default_factory=Prior)
    alpha_prior: Prior = field(default_factory=Prior)
    growth_prior: Prior = field(default_factory=Prior)


@section
class ModelConfig(MemberOptions, HyperOptions, KernelOptions, NetworkOptions):
    """The student."""


def usual_weight_scale(activation: Activation) -> float:
    """For a student's layers and a teacher's alike."""
    return 2**0.5 if activation == "relu" else 1.0
