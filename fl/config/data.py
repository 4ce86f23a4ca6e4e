"""The data: `--data.*`."""

from fl.config.fields import section
from fl.config.table import TableOptions
from fl.config.teacher import TeacherOptions


@section
class DataConfig(TableOptions, TeacherOptions):
    """A teacher, or a table."""
