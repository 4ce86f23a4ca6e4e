"""How the targets arise from f: `--model.likelihood` and its options."""

from typing import Any, Literal

import pydantic

from fl.config.references import OwnObject
from fl.options import LikelihoodName, Positive, section

OF_CLASSES = ("bernoulli", "categorical")


@section
class LikelihoodOptions:
    likelihood: LikelihoodName | OwnObject | None = None
    """Unset, a text target is classified and numbers have Gaussian noise. student-t withstands outliers.
    Your own is file.py:name."""
    tail: Positive | None = None
    """The degrees of freedom of student-t; 4 unless given, and learned on a file unless given."""
    noise_varies_with: tuple[Literal["input", "target"], ...] | None = None
    """Learn a noise that is a smooth function of the input, or one for each target, or both."""

    @pydantic.field_validator("noise_varies_with")
    @classmethod
    def _in_one_order(cls, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        return tuple(sorted(set(names or ()))) or None

    @pydantic.model_validator(mode="after")
    def _likelihood_options_apply(self: Any) -> Any:
        if self.tail is not None and self.likelihood != "student-t":
            raise ValueError("--model.tail belongs to --model.likelihood student-t; leave it out")
        if self.noise_varies_with and self.likelihood not in (None, "gaussian", "student-t"):
            raise ValueError("--model.noise-varies-with needs --model.likelihood gaussian or student-t")
        if self.noise is not None and self.likelihood in OF_CLASSES:
            raise ValueError(f"--model.likelihood {self.likelihood} has no --model.noise; leave it out")
        return self
