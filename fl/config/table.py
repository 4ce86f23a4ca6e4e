"""Data read from a user's table."""

from fl.config.fields import section


@section
class TableOptions:
    file: str | None = None
    """A table to fit, instead of a teacher."""
    test_file: str | None = None
    """A table of test rows. Without one, a seeded tenth of the file is held out."""
    target: tuple[str, ...] = ()
    """The column or columns to predict; the last unless named."""
    inputs: tuple[str, ...] = ()
    """The columns to predict from; all the others unless named."""
    standardize: bool = True
    """Give the table's columns mean 0 and sd 1 over the training rows."""
