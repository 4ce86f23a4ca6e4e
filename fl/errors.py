"""The failures that fl explains to its user instead of showing a traceback."""


class InputError(ValueError):
    """The request cannot be met. The message is one line: the cause, then the remedy."""


class NumericalError(InputError):
    """The problem as posed has no finite answer in floating point."""
