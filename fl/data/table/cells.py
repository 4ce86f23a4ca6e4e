"""What one cell says: nothing, a number, a date or a label."""

import re
import unicodedata
from collections.abc import Iterable
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

Cell = str | int | float | datetime | timedelta
"""An empty cell is ""."""

SPREADSHEET_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!")
MISSING = frozenset({"na", "n/a", "nan", "<na>", "nat", "null", "?", *map(str.lower, SPREADSHEET_ERRORS)})
NO_NUMBER = MISSING | {"none", "-", "--", "–", "—", "."}
"""Missing among numbers and dates. Among labels, "none" and "-" are labels."""

_PLAIN = {
    mark: re.compile(rf"[+-]?(\d+([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?", re.ASCII) for mark in (".", ",")
}
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}([{other} '’]\d{{3}})+([{mark}]\d*)?", re.ASCII)
    for mark, other in (".,", ",.")
}
_DRESSED = re.compile(r"\W{0,3}\d[\d.,' /:]*([eEdD][+-]?\d+)? ?\D{0,5}|[+-]?inf(inity)?", re.IGNORECASE)
_DATE_LIKE = re.compile(r"(\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|\d\d?[- ][A-Za-z]{3,9}\.?[- ]\d{2,4})([ T].*)?")

_DAYS = (
    *(order.replace("/", mark) for order in ("%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y") for mark in "/-."),
    *(order.format(month) for order in ("%d {} %Y", "%d-{}-%Y", "{} %d, %Y") for month in ("%b", "%B")),
)
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_PARTS = ("%Y-%m", "%Y/%m", "%m/%Y", "%b %Y", "%B %Y", "%H:%M", "%H:%M:%S")
DATE_FORMATS = ("iso", *(day + clock for day in _DAYS for clock in _CLOCKS), *_PARTS)
DIGIT_FORMATS = ("%Y%m", "%Y%m%d", "%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S")
"""Dates that could pass for numbers. The first fits too many of them to be assumed."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SECONDS_PER_YEAR = 365.2425 * 86400


def tidy(value: object) -> Cell:
    """Whatever a reader gave, as a cell."""
    if isinstance(value, str):
        return " ".join(unicodedata.normalize("NFC", value).split())
    if value is None or value != value:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float | datetime | timedelta):
        return value
    if isinstance(value, date):
        return datetime(value.year, value.month, value.day)
    return float(value) if isinstance(value, Decimal) else tidy(str(value))


def label(cell: Cell) -> str:
    """The cell as a name, the same for 12, 12.0 and "12.0"."""
    text = cell.isoformat().removesuffix("T00:00:00") if isinstance(cell, datetime) else str(cell)
    return text.partition(".")[0] if re.fullmatch(r"-?\d+\.0+", text) else text


def number(cell: Cell, decimal: str = ".", grouped: bool = False) -> float | None:
    """A duration is in seconds."""
    if isinstance(cell, timedelta):
        return cell.total_seconds()
    if not isinstance(cell, str):
        return None if isinstance(cell, datetime) else float(cell)
    text = cell.replace("−", "-")
    if grouped and _GROUPED[decimal].fullmatch(text):
        text = re.sub(rf"[^-\d{decimal}]", "", text)
    return float(text.replace(",", ".")) if _PLAIN[decimal].fullmatch(text) else None


def is_number(cell: Cell) -> bool:
    """Whether some choice of decimal mark makes the cell a number."""
    return any(number(cell, mark, grouped=True) is not None for mark in ".,")


def resembles_number(cell: Cell) -> bool:
    """True of 12, and also of $12, 12 kg, (12) and <12."""
    return is_number(cell) or (isinstance(cell, str) and bool(_DRESSED.fullmatch(cell)))


def resembles_date(cell: Cell) -> bool:
    if not isinstance(cell, str):
        return isinstance(cell, datetime)
    if is_number(cell) or not re.search(r"\d{4}|\d[-/.: ]\w+[-/. ]\d|\d:\d", cell):
        return False
    # Trying a format is slow, and one can match only if the cell has its punctuation.
    forms = (form for form in DATE_FORMATS if all(mark in cell for mark in "/-.:," if mark in form))
    return bool(_DATE_LIKE.fullmatch(cell)) or any(year(cell, form) is not None for form in forms)


def decimal_mark(cells: Iterable[Cell]) -> str:
    """A comma if some cell can be read in no other way and none has a decimal point."""
    texts = [cell for cell in cells if isinstance(cell, str)]
    commas = (text for text in texts if "," in text and number(text, ",") is not None)
    if all(number(text, ".", grouped=True) is not None for text in commas):
        return "."
    return "." if any("." in text and number(text) is not None for text in texts) else ","


def year(cell: Cell, form: str) -> float | None:
    """A date as 1970 plus the mean Gregorian years since then. Without a zone it is taken as UTC."""
    if not isinstance(cell, datetime):
        text = label(cell)
        if form == "iso" and not re.match(r"\d{4}-\d\d-\d\d", text):
            return None
        try:
            cell = datetime.fromisoformat(text) if form == "iso" else datetime.strptime(text, form)
        except (ValueError, re.error):
            return None
        if form in DIGIT_FORMATS and not (1800 <= cell.year < 2200 and cell.strftime(form) == text):
            return None
    moment = cell if cell.tzinfo else cell.replace(tzinfo=UTC)
    return 1970 + (moment - _EPOCH).total_seconds() / _SECONDS_PER_YEAR
