"""Options that only some kinds of model read: combinations of kernels, the deep kernel and modules."""

from typing import Annotated, Any, Literal

import pydantic
from pydantic import Field

from fl.config.references import is_reference
from fl.options import Count, Positive, Share, section

DEFAULTS: dict[str, dict[str, Any]] = {
    "average": {
        "member": "rff",
        "kernels": (),
        "lengthscale_ratios": (0.5, 1.0, 2.0),
        "copies": 1,
        "limit_weight": 0.0,
        "weighting": "evidence",
    },
    "mixture": {
        "member": "rff",
        "kernels": (),
        "lengthscale_ratios": (0.5, 1.0, 2.0),
        "copies": 1,
        "beta": "dirichlet",
        "concentration": 1.0,
    },
    "mkl": {
        "member": "gp",
        "kernels": (),
        "lengthscale_ratios": (0.25, 0.5, 1.0, 2.0, 4.0),
        "copies": 1,
        "concentration": 1.0,
    },
    "deep-kernel": {"embedding_dim": 4},
    # Inputs reach a module as they are, and a convolution treats all pixels alike.
    "cnn": {"image": (), "frozen": False, "lengthscale": 1.0, "ard": False},
    "module": {"frozen": False, "lengthscale": 1.0, "ard": False},
}
"""The options that each kind of model reads, with their values when unset."""


@section
class MemberOptions:
    member: Literal["rff", "bnn", "gp"] | None = None
    """The members of an average, mixture or mkl: rff unless given, but gp (exact kernels) for mkl."""
    kernels: tuple[str, ...] | None = None
    """The members' kernels, each taken at every lengthscale; `kernel` alone unless given."""
    lengthscale_ratios: Annotated[tuple[Positive, ...], Field(min_length=1)] | None = None
    """The members' lengthscales, as multiples of `lengthscale`: 0.5 1 2, or 0.25 0.5 1 2 4 for mkl."""
    copies: Count | None = None
    """Independent rff or bnn members for each kernel and lengthscale; 1 unless given."""
    limit_weight: Share | None = None
    """M_k: the prior weight that an average moves onto its first member; 0 unless given."""
    weighting: Literal["evidence", "uniform"] | None = None
    """An average weights its members by their evidence unless `uniform`, which keeps the prior's weights."""
    beta: Literal["dirichlet", "normal"] | None = None
    """The prior of a mixture's coefficients; dirichlet unless given."""
    concentration: Annotated[float, Field(ge=0.05, le=1000)] | None = None
    """Of the Dirichlet weights of a mixture or mkl; 1 unless given. Less favours few members."""
    embedding_dim: Annotated[int, Field(ge=1, le=64)] | None = None
    """Outputs of a deep kernel's network; 4 unless given. With fewer it folds, and chains mix slowly."""
    image: Annotated[tuple[Count, ...], Field(max_length=3)] | None = None
    """The height, width and any channels of the image that a cnn's inputs make; square unless given."""
    frozen: bool | None = None
    """Do not learn the parameters: a cnn keeps one prior draw, and a module its own values."""

    def member_defaults(self: Any) -> dict[str, Any]:
        """The values of the options that this kind of model reads and the user left unset."""
        unset = {name: v for name, v in DEFAULTS.get(self.kind, {}).items() if getattr(self, name) is None}
        if self.beta == "normal":
            unset.pop("concentration", None)
        return unset

    @pydantic.model_validator(mode="after")
    def _member_options_apply(self: Any) -> Any:
        if is_reference(self.kind):
            return self
        for name in MemberOptions.__annotations__:
            kinds = [kind for kind, options in DEFAULTS.items() if name in options]
            if getattr(self, name) is not None and self.kind not in kinds:
                raise ValueError(
                    f"--model.{name.replace('_', '-')} does nothing in a {self.kind} model; "
                    f"leave it out, or use --model.kind {' or '.join(kinds)}"
                )
        if len(self.image or ()) == 1:
            raise ValueError(f"--model.image needs a height and a width; a sequence is 1 {self.image[0]}")
        if self.beta == "normal" and self.concentration is not None:
            raise ValueError("--model.concentration belongs to --model.beta dirichlet; leave it out")
        return self
