"""Numbers and dates in the notations that spreadsheets write in different locales."""

from collections.abc import Iterable
from enum import StrEnum

import numpy as np
import pandas as pd

FLOAT_PATTERN = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?"
# Separators that are never a decimal mark: spaces of three widths, and the Swiss apostrophe in two forms.
_GROUP_SEPARATORS = " \u00a0\u202f'\u2019"
_TIME_PATTERN = r"[T ][0-9]{1,2}:[0-9]{2}(:[0-9]{2}(\.[0-9]+)?)?Z?$"
_UNAMBIGUOUS_DATE_FORMATS = ("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d-%b-%Y", "%d%b%Y", "%d %b %Y")
_DAY_FIRST_FORMAT = "%d/%m/%Y"
_MONTH_FIRST_FORMAT = "%m/%d/%Y"
DATE_PATTERN = (
    r"([0-9]{4}[-/][0-9]{1,2}[-/][0-9]{1,2}|[0-9]{1,2}[./][0-9]{1,2}[./][0-9]{4}"
    r"|[0-9]{1,2}[- ]?[A-Za-z]{3}[- ]?[0-9]{4})"
    rf"({_TIME_PATTERN.removesuffix('$')})?"
)


class DecimalMark(StrEnum):
    """The character between a number's integer and fractional parts."""

    POINT = "."
    COMMA = ","

    @property
    def thousands_separator(self) -> str:
        """The other character, which then groups thousands."""
        return "," if self is DecimalMark.POINT else "."


def has_digit_groups(values: pd.Series, separators: str, decimal_marks: str = "") -> pd.Series:
    """Return whether each value is like `1,234,567`, with any of `separators`, and optionally a fractional part."""
    fraction = rf"([{decimal_marks}][0-9]+)?" if decimal_marks else ""
    return values.str.fullmatch(rf"[+-]?[1-9][0-9]{{0,2}}([{separators}][0-9]{{3}})+{fraction}")


def infer_decimal_mark(values: Iterable[str]) -> DecimalMark | None:
    """Return the mark of the values that can be read in only one way, or None if they show neither mark or both."""
    texts = remove_group_spaces(pd.Series(list(values), dtype="str"))
    marks = []
    for mark in DecimalMark:
        is_decimal = texts.str.fullmatch(rf"[+-]?[0-9]+[{mark}][0-9]+([eE][+-]?[0-9]+)?") & ~has_digit_groups(
            texts, mark
        )
        is_grouped = has_digit_groups(texts, mark.thousands_separator, mark) & texts.str.contains(mark, regex=False)
        if (is_decimal | is_grouped).any():
            marks.append(mark)
    return marks[0] if len(marks) == 1 else None


def remove_group_spaces(values: pd.Series) -> pd.Series:
    """Remove the spaces or apostrophes that group thousands."""
    is_grouped = has_digit_groups(values, _GROUP_SEPARATORS, ".,")
    return values.mask(is_grouped, values.str.replace(f"[{_GROUP_SEPARATORS}]", "", regex=True))


def convert_to_decimal_points(values: pd.Series, mark: DecimalMark) -> pd.Series:
    """Rewrite the numbers of a file with this decimal mark as `1234.5`. Invalid numbers stay invalid."""
    separator = mark.thousands_separator
    values = values.mask(has_digit_groups(values, separator, mark), values.str.replace(separator, "", regex=False))
    if mark is DecimalMark.POINT:
        return values
    # A remaining point contradicts the file's decimal comma, so the value must not parse.
    return values.str.replace(".", "?", regex=False).str.replace(",", ".", regex=False)


def parse_day_counts(values: pd.Series) -> list[np.ndarray]:
    """Return the days since 1970-01-01 under each date format that reads the most values, with NaN for the others.

    More than one array means that the order of day and month is ambiguous. Any time of day is ignored.
    """
    texts = values.str.replace(_TIME_PATTERN, "", regex=True)
    readings = []
    for date_format in (*_UNAMBIGUOUS_DATE_FORMATS, _DAY_FIRST_FORMAT, _MONTH_FIRST_FORMAT):
        dates = pd.to_datetime(texts, format=date_format, errors="coerce")
        readings.append((dates - pd.Timestamp(0, unit="s")).dt.days.to_numpy(float))
    min_failure_count = min(np.isnan(days).sum() for days in readings)
    distinct_readings = {days.tobytes(): days for days in readings if np.isnan(days).sum() == min_failure_count}
    return list(distinct_readings.values())
