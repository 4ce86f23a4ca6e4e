"""What a fit is tried on afterwards: `--downstream.*`."""

from typing import Annotated, Self

import pydantic
from pydantic import Field

from fl.options import LARGEST, MOST_SHOTS, section

MOST_SHIFTS = 32


@section
class DownstreamConfig:
    """Tasks to try the fit on. None changes the fit, so a finished run can be resumed with others.

    Examples
    --------
    >>> fl.DownstreamConfig(shots=[4, 16]).shots
    (4, 16)
    """

    shifts: Annotated[tuple[float, ...], Field(max_length=MOST_SHIFTS)] | None = None
    """With a teacher, also test with each of these as `data.shift`."""
    shots: tuple[Annotated[int, Field(ge=1, le=MOST_SHOTS)], ...] | None = None
    """Freeze the learned kernel, and fit a new task from each of these numbers of rows."""
    target: tuple[str, ...] | None = None
    """On a table, the columns that are the new tasks. A teacher supplies its own."""

    @pydantic.model_validator(mode="after")
    def _options_take_effect(self) -> Self:
        if self.target and not self.shots:
            raise ValueError("--downstream.target needs the numbers of rows in --downstream.shots")
        if any(abs(shift) > LARGEST for shift in self.shifts or ()):
            raise ValueError(f"--downstream.shifts would overflow above {LARGEST}")
        return self
