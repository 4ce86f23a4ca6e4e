"""The failures that fl explains to its user instead of showing a traceback.

A message names an argument in backticks, as in `model.noise`. `fl.config.wording` turns those into flags.
"""

import difflib
import re
from collections.abc import Iterable


class InputError(ValueError):
    """The request cannot be met. The message is one line: the cause, then the remedy.

    Examples
    --------
    >>> try:
    ...     fl.models.BNN(depth=0)
    ... except fl.InputError as error:
    ...     print(error)
    `model.depth` 0: should be greater than or equal to 1
    """


class NumericalError(InputError):
    """The problem as posed has no finite answer in floating point."""


class CodeError(InputError):
    """The user's own code has failed. The message names its file and line."""

    placed = False
    """Whether the message has been given the line from a traceback."""


class FitWarning(UserWarning):
    """`fl.fit` cannot vouch for its result: for instance, the chains have not converged.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", fl.FitWarning)  # Now such a fit raises.
    ...     posterior = fl.fit(fl.models.GP(), [0.0], [1.0])
    """


def without_resuming(warning: str) -> str:
    """The warning for a fit that is not stored, and so can only be made again."""
    return re.sub(r"\b([Rr])esume with", r"\1efit with", warning)


def nearest(word: str, known: Iterable[str]) -> str:
    """The end of a message about a misspelling: a guess, or nothing."""
    known = list(known)
    same_end = [name for name in known if name.endswith("." + word.lstrip("-").split(".")[-1])]
    depth = min((name.count(".") for name in same_end), default=0)
    guesses = [name for name in same_end if name.count(".") == depth]
    guesses = guesses or difflib.get_close_matches(word, known, n=1, cutoff=0.7)
    return f"; did you mean {' or '.join(guesses)}?" if guesses else ""
