"""Interval arithmetic on tables of `chrom start end`, 0-based and half-open.

This is the only module that uses pyranges. It is imported on first use, so that input validation does not load it.
"""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from pyranges import PyRanges

_PYRANGES_COLUMNS = {"chrom": "Chromosome", "start": "Start", "end": "End"}
_INTERVAL_COLUMNS = list(_PYRANGES_COLUMNS)


def merge_intervals(intervals: pd.DataFrame, *, merge_adjacent: bool = True) -> pd.DataFrame:
    """Return the union of `intervals` as sorted, disjoint rows of `chrom start end`.

    Intervals that share a boundary but no base are merged only if `merge_adjacent` is true.
    """
    slack = 0 if merge_adjacent else -1
    merged = _convert_to_pyranges(intervals[_INTERVAL_COLUMNS]).merge(slack=slack).df
    merged = merged.set_axis(_INTERVAL_COLUMNS, axis=1).astype({"chrom": "str", "start": "int64", "end": "int64"})
    return merged.sort_values(_INTERVAL_COLUMNS, ignore_index=True)


def find_variant_overlaps(intervals: pd.DataFrame, variants: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return the interval indices and variant indices of all pairs with `start < pos <= end`.

    `variants` has the columns `chrom` and `pos`, which is 1-based. Indices are row positions, not index labels.
    """
    variant_intervals = variants[["chrom"]].assign(start=variants["pos"] - 1, end=variants["pos"])
    return find_interval_overlaps(intervals, variant_intervals)


def find_interval_overlaps(left: pd.DataFrame, right: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return the row positions in `left` and in `right` of all pairs of intervals that have a base in common."""
    left_ranges = _convert_to_pyranges(left[_INTERVAL_COLUMNS].assign(left_index=np.arange(len(left))))
    right_ranges = _convert_to_pyranges(right[_INTERVAL_COLUMNS].assign(right_index=np.arange(len(right))))
    # pyranges treats an empty table as stranded, and then prints a warning unless `apply_strand_suffix` is set.
    pairs = left_ranges.join(right_ranges, apply_strand_suffix=False).df
    if pairs.empty:
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    return pairs["left_index"].to_numpy(np.int64), pairs["right_index"].to_numpy(np.int64)


def _convert_to_pyranges(intervals: pd.DataFrame) -> PyRanges:
    import pyranges

    return pyranges.PyRanges(intervals.rename(columns=_PYRANGES_COLUMNS))
