"""Missing-value codes: the masking of declared ones, and the detection of undeclared ones."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from raremap.errors import InputFileError

# Repeated digits such as 99 and 8888, with the answer codes of surveys such as 997 and 998.
_LARGE_CODES = [
    *(float(digit * length) for digit in "789" for length in range(2, 10)),
    *(10.0**length - offset for length in range(2, 7) for offset in (2, 3)),
    *(float(f"{'9' * length}.{decimals}") for length in range(2, 6) for decimals in ("9", "99")),
]
# UK Biobank's answer codes are -1 to -7 and the values that follow the range.
_NEGATIVE_CODES = [*range(-9, 0), -10, -11, -13, -17, -21, -23, -27, -121, -313, -818]
_CODES = np.array([*_LARGE_CODES, *(-code for code in _LARGE_CODES), *_NEGATIVE_CODES])
# These are codes only in a column of a few small integers.
_SINGLE_DIGIT_CODES = (7, 8, 9)
_MAX_SCALE_LEVEL = 5
# The largest value of an integer scale that starts at -1.
_MAX_SIGNED_SCALE_LEVEL = 3
# The spacing of this many extreme values measures how heavy a tail is.
_TAIL_VALUE_COUNT = 5
_MIN_GAP_TO_TAIL_RATIO = 5
_MAX_TAIL_FRACTION = 0.1
_MIN_SPIKE_COUNT = 10
_MIN_SPIKE_RATIO = 3


def _parse_numeric_codes(missing_values: Collection[str]) -> list[float]:
    codes = []
    for text in missing_values:
        with suppress(ValueError):
            codes.append(float(text))
    return codes


def mask_missing_text(column: pd.Series, missing_values: Collection[str]) -> pd.Series:
    """Return a text column with the `missing_values` blank. Case is ignored, and `999` also matches `999.0`."""
    if not missing_values:
        return column
    value_indices, levels = pd.factorize(column)
    numbers = pd.to_numeric(levels.str.replace(r",0{1,2}$", "", regex=True), errors="coerce")
    is_declared = levels.str.lower().isin([text.lower() for text in missing_values])
    is_declared |= np.isin(np.asarray(numbers, float), _parse_numeric_codes(missing_values))
    return column.mask(is_declared[value_indices], "")


def mask_missing_numbers(values: np.ndarray, missing_values: Collection[str]) -> np.ndarray:
    """Return float `values`, of any shape, with NaN for the numeric `missing_values`."""
    codes = np.array(_parse_numeric_codes(missing_values), values.dtype)
    return np.where(np.isin(values, codes), np.nan, values) if len(codes) else values


def find_missing_codes(values: np.ndarray) -> list[float]:
    """Return the conventional missing-value codes that lie outside the distribution of a float column, ascending."""
    levels, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    is_candidate = np.isin(levels, _CODES.astype(levels.dtype))
    if is_candidate.all():
        return []
    is_code = _find_single_digit_codes(levels, counts, is_candidate)
    if is_candidate.any():
        is_code |= _find_negative_codes(levels, counts, is_candidate)
        is_code |= _find_upper_codes(levels, counts, is_candidate)
        is_code |= _find_upper_codes(-levels[::-1], counts[::-1], is_candidate[::-1])[::-1]
    return levels[is_code].tolist()


def validate_no_missing_codes(path: Path, column_name: str, values: np.ndarray, *, remedy: str = "") -> None:
    """Raise `InputFileError` if a float column has an undeclared missing-value code. `remedy` ends the message."""
    codes = find_missing_codes(values)
    if not codes:
        return
    is_code = np.isin(values, codes)
    other_values = values[~is_code & np.isfinite(values)]
    code_list = ",".join(np.format_float_positional(values.dtype.type(code), trim="-") for code in codes)
    raise InputFileError(
        path,
        f"column '{column_name}' has {code_list} in {is_code.sum():,} of its rows, which is probably a missing-value "
        f"code: its other values are from {other_values.min():g} to {other_values.max():g}. Add {code_list} to the "
        f"parameter 'missing_values', or write NA for missing values. {remedy}".rstrip(),
    )


def _find_single_digit_codes(levels: np.ndarray, counts: np.ndarray, is_candidate: np.ndarray) -> np.ndarray:
    """Flag 7, 8 and 9 in a two-level column, and a frequent 9 in a short integer scale."""
    is_digit_code = np.isin(levels, _SINGLE_DIGIT_CODES)
    scale_levels = levels[~is_candidate & ~is_digit_code].tolist() if len(levels) < 20 else []
    if scale_levels in ([0, 1], [1, 2]):
        return is_digit_code
    is_short_scale = len(scale_levels) > 2 and set(scale_levels) <= set(range(_MAX_SCALE_LEVEL + 1))
    has_frequent_nine = counts[levels == 9].sum() >= _MIN_SPIKE_COUNT
    return is_digit_code & (is_short_scale and has_frequent_nine)


def _find_negative_codes(levels: np.ndarray, counts: np.ndarray, is_candidate: np.ndarray) -> np.ndarray:
    """Flag the negative levels if all of them are candidates, unless they continue an integer scale below zero."""
    is_negative = levels < 0
    no_codes = np.zeros(len(levels), bool)
    if not is_negative.any() or not is_candidate[is_negative].all() or levels.tolist() == [-1, 1]:
        return no_codes
    if (levels != np.round(levels)).any():
        return is_negative
    # The consecutive integers that end at zero, such as -2, -1 and 0.
    is_consecutive = levels == np.arange(len(levels)) - is_negative.sum()
    consecutive_count = (is_consecutive & is_negative).sum() if 0 in levels else 0
    if consecutive_count > 1 or (consecutive_count == is_negative.sum() and levels[-1] <= _MAX_SIGNED_SCALE_LEVEL):
        return no_codes
    # A thin lower tail can cross zero with gaps, whereas a count or an answer scale is frequent near zero.
    near_zero_count = counts[~is_negative & (levels <= 2 - max(levels[0], -9))].sum()
    is_thin_tail = counts[is_negative].sum() <= 2 * near_zero_count <= 2 * _MAX_TAIL_FRACTION * counts.sum()
    return no_codes if is_thin_tail else is_negative


def _find_upper_codes(levels: np.ndarray, counts: np.ndarray, is_candidate: np.ndarray) -> np.ndarray:
    """Flag the candidates that a gap separates from all lower values, or that outnumber the tail in which they lie."""
    is_code = np.zeros(len(levels), bool)
    first_regular_index, last_regular_index = np.flatnonzero(~is_candidate)[[0, -1]]
    for index in np.flatnonzero(is_candidate):
        level = levels[index]
        # Codes in the opposite tail must not inflate the spread.
        span = slice(first_regular_index, index + 1)
        if index > last_regular_index and _is_separated(levels[span], counts[span]):
            is_code[index:] = True
            break
        if level >= min(_LARGE_CODES) and counts[index] >= _MIN_SPIKE_COUNT:
            tail_count = counts[~is_candidate & (levels > 0.75 * level)].sum()
            is_interior = 0 < index < last_regular_index
            is_code[index] = is_interior and counts[index] > _MIN_SPIKE_RATIO * tail_count
    return is_code


def _is_separated(levels: np.ndarray, counts: np.ndarray) -> bool:
    """Return whether the gap below the last of the ascending `levels` is too wide for the tail of the others."""
    lower_levels = levels[:-1].astype(float)
    lower_counts = counts[:-1]
    gap = levels[-1] - lower_levels[-1]
    if len(lower_levels) == 1:
        return abs(levels[-1]) >= max(_SINGLE_DIGIT_CODES) and gap > abs(levels[-1]) / 2
    mean = np.average(lower_levels, weights=lower_counts)
    standard_deviation = np.sqrt(np.average((lower_levels - mean) ** 2, weights=lower_counts))
    tail_width = np.ptp(lower_levels[-_TAIL_VALUE_COUNT:])
    min_gap = max(standard_deviation, 2 * np.diff(lower_levels).min(), _MIN_GAP_TO_TAIL_RATIO * tail_width / counts[-1])
    if counts[-1] == 1:
        min_gap = max(min_gap, np.ptp(lower_levels) / 2)
    return bool(gap > min_gap)
