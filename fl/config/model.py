"""The student: `--model.*`."""

from dataclasses import field
from typing import Annotated, Any, Self, get_args

import pydantic
from pydantic import Field

from fl.config.kernel import KernelOptions
from fl.config.likelihood import LikelihoodOptions
from fl.config.members import MemberOptions
from fl.config.names import Hyperparameter, ModelKind
from fl.config.references import OwnObject, is_reference
from fl.config.unset import OrUnset, UsualCount, UsualNumber, UsualText, is_usual, usual_prior
from fl.errors import nearest
from fl.expression import with_period
from fl.options import Activation, Count, NonNegative, Positive, Prior, Scaling, section

PLAIN = ("width", "depth", "activation", "bias_scale", "output_bias", "kernel", "tau")
"""The options that have a value unless they are given. A model of the user's own has its own values."""


class UsualKind(UsualText):
    """The kind of a config that names none, which `features` may therefore replace."""


@section
class NetworkOptions:
    kind: ModelKind | OwnObject = UsualKind("bnn")
    """The prior over kernels, or your own as file.py:name."""
    table_defaults: bool | None = None
    """Give a bnn on a table of numbers the width, frequencies and priors that suit tables, wherever no other
    option says otherwise. Unset: on, unless another model option than the likelihood's is given."""
    module: OwnObject | None = None
    """A Flax module as the feature map, as file.py:name. The kind is then `module`."""
    width: OrUnset[Count] = UsualCount(128)
    """Units in each hidden layer, or random features; 64 under the defaults for a table."""
    widths: Annotated[tuple[Count, ...], Field(min_length=1)] | None = None
    """The units of each hidden layer, where they differ."""
    depth: OrUnset[Count] = UsualCount(1)
    """Hidden layers."""
    activation: OrUnset[Activation] = UsualText("cos")  # type: ignore[assignment]
    """The hidden units."""
    weight_scale: Positive | None = None
    """Prior sd of the hidden weights: √2 for relu, else 1."""
    bias_scale: OrUnset[NonNegative] = UsualNumber(1.0)
    """Prior sd of the hidden biases. Cosine units have a uniform phase instead."""
    scaling: Scaling | None = None
    """Of a bnn or an rff; standard unless given. Mean-field divides f by a further √width, and leaves the
    noise as it is."""
    output_bias: OrUnset[bool] = False
    """Add an N(0, 1) constant to f. The logged Gram leaves it out."""


@section
class HyperOptions:
    lengthscale: Positive | None = None
    """0.5 unless given; 1 in a cnn, a module or your own kernel; 2√inputs under the defaults for a table.
    It and the next three are in any standardised units."""
    variance: Positive | None = None
    """Prior variance of f; 1 unless given, or 2 under the defaults for a table."""
    noise: NonNegative | None = None
    """Noise sd. The teacher's unless given; learned on a file unless given."""
    smoothness: Positive | None = None
    """ν of the `matern` kernel, or t on the torus; 1.5 unless given."""
    period: Positive | None = None
    """Of a gp's `periodic` kernel, in the inputs' own units, such as 7 for a week in a column of days."""
    learn: tuple[str, ...] | None = None
    """What to infer, of lengthscale, variance, noise, smoothness, period, alpha, growth, tau, tail and your
    own kernel's keywords; bare, nothing. Unset: nothing with a teacher; on a file, those of the first three
    that have no value."""
    ard: bool | None = None
    """Learn one lengthscale per input. Unset: on for a file of numbers, and off for classes or a teacher."""
    lengthscale_prior: Prior = field(default_factory=usual_prior)
    variance_prior: Prior = field(default_factory=usual_prior)
    noise_prior: Prior = field(default_factory=usual_prior)
    smoothness_prior: Prior = field(default_factory=usual_prior)
    period_prior: Prior = field(default_factory=usual_prior)
    alpha_prior: Prior = field(default_factory=usual_prior)
    growth_prior: Prior = field(default_factory=usual_prior)


@section
class ModelConfig(MemberOptions, LikelihoodOptions, HyperOptions, KernelOptions, NetworkOptions):
    """The student, as the `--model.*` flags describe it.

    Examples
    --------
    >>> fl.ModelConfig(kind="rff", width=64).activation
    'cos'
    """

    @property
    def priors(self) -> dict[str, Prior]:
        """By hyperparameter. On the torus, τ takes the lengthscale's."""
        found = {name: getattr(self, f"{name}_prior") for name in get_args(Hyperparameter) if name != "tau"}
        return found | ({"tau": self.lengthscale_prior} if self.kernel == "torus" else {})

    @property
    def has_own_kernel(self) -> bool:
        return any(map(is_reference, (self.kernel, *(self.kernels or ()))))

    @pydantic.model_validator(mode="before")
    @classmethod
    def _defaults_follow_the_kind(cls, given: Any) -> Any:
        values = getattr(given, "kwargs", given)
        if not isinstance(values, dict):
            return given
        values = {name: value for name, value in values.items() if not isinstance(value, UsualKind)}
        if is_reference(values.get("kind")):
            values = dict.fromkeys(PLAIN) | values
        elif unset := [name for name in PLAIN if values.get(name, 0) is None]:
            raise ValueError(f"--model.{unset[0].replace('_', '-')} needs a value")
        else:
            # Validation would strip the marks, so the defaults themselves take their place.
            values = {name: value for name, value in values.items() if not is_usual(value)}
            values = ({"kind": "module"} if values.get("module") else {}) | values
        return values if isinstance(given, dict) else type(given)(given.args, values)

    @pydantic.model_validator(mode="after")
    def _model_options_apply(self) -> Self:
        if is_reference(self.kind):
            return self
        if self.module and self.kind != "module":
            raise ValueError(
                f"a {self.kind} model has features of its own; leave out --model.module or the kind"
            )
        if self.widths and (self.width != 128 or self.kind in ("gp", "cnn", "module")):
            raise ValueError("--model.widths lists a dense network's layers, in place of --model.width")
        if self.scaling == "mean-field" and self.kind not in ("bnn", "rff"):
            raise ValueError("--model.scaling mean-field needs --model.kind bnn or rff")
        if self.period and (
            self.kind != "gp"
            or self.has_own_kernel
            or self.kernel == "torus"
            or not with_period(self.kernel, 1.0)
        ):
            raise ValueError(
                "--model.period needs --model.kind gp, and a --model.kernel with a periodic term that has "
                "no period yet"
            )
        known, own = (*get_args(Hyperparameter), "tail"), self.has_own_kernel or is_reference(self.likelihood)
        for name in (name for name in self.learn or () if name not in known and not own):
            raise ValueError(
                f"--model.learn {name}: should be among {', '.join(known)}{nearest(name, known)}"
            )
        return self
