"""Detection of undeclared missing-value codes in scores and gene features, which are often sparse or heavy-tailed."""

from pathlib import Path

import numpy as np

from raremap.formats.missing_codes import find_missing_codes, validate_no_missing_codes

# No conventional code lies between these bounds.
_MAX_NEGATIVE_CODE = -1
_MIN_POSITIVE_CODE = 7
# A cap, such as 99 for a PHRED score or 999 for the B statistic, is less than this many times the other values.
_MIN_CODE_RATIO = 5
# The only non-zero value of a sparse score is a code if its magnitude is at least this.
_MIN_SOLE_CODE = 99
_MIN_NEGATIVE_CODE_COUNT = 3


def validate_score_codes(path: Path, column_name: str, values: np.ndarray) -> None:
    """Raise `InputFileError` if a score has a conventional code that is far outside its other values.

    A negative code also counts if it is repeated and below all other values, as -1 is for a score in [0, 1].
    """
    if not ((values <= _MAX_NEGATIVE_CODE) | (values >= _MIN_POSITIVE_CODE)).any():
        return
    codes = find_missing_codes(values)
    if not codes:
        return
    other_values = values[~np.isin(values, codes) & np.isfinite(values)]
    max_magnitude = np.abs(other_values).max(initial=0)
    min_magnitude = _MIN_CODE_RATIO * max_magnitude if max_magnitude else _MIN_SOLE_CODE
    for code in codes:
        is_lowest = code < other_values.min(initial=0)
        is_repeated = np.count_nonzero(values == code) >= _MIN_NEGATIVE_CODE_COUNT
        if abs(code) >= min_magnitude or (is_lowest and is_repeated and max_magnitude):
            validate_no_missing_codes(path, column_name, values, remedy="If it is a real value, rescale the column.")
