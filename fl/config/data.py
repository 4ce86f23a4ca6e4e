"""The data: `--data.*`."""

import pydantic

from fl.config.teacher import TeacherOptions
from fl.config.wording import in_flags
from fl.data.labels import Labels
from fl.data.table.options import TableOptions
from fl.options import section


@section
class DataConfig(TableOptions, TeacherOptions):
    """A teacher or a table, as the `--data.*` flags describe it.

    Examples
    --------
    >>> fl.DataConfig(teacher="matern32", n_train=40).noise
    0.1
    """

    planted: bool | None = None
    """Keep the inputs, and draw the targets from the model's own prior. `fl calibrate` fits many such."""
    labels: Labels | None = None
    """Make the target classes, as one column of zeros and ones or as one-hot columns. A bernoulli or
    categorical --model.likelihood does so too; with this flag, any likelihood can be fitted to them."""

    @pydantic.field_validator("planted")
    @classmethod
    def _off_is_unset(cls, planted: bool | None) -> bool | None:
        """So that turning it off does not make another cell."""
        return planted or None

    def check(self) -> None:
        try:
            TableOptions.check(self)
        except ValueError as error:
            raise ValueError(in_flags(str(error))) from None
