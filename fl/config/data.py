"""The data: `--data.*`."""

from fl.config.teacher import TeacherOptions
from fl.config.wording import in_flags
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

    def check(self) -> None:
        try:
            TableOptions.check(self)
        except ValueError as error:
            raise ValueError(in_flags(str(error))) from None
