"""The labels of `ancestry_column` and `variance_column`."""

import numpy as np
import pandas as pd

from raremap.cohort.covariates import MAX_CATEGORY_COUNT
from raremap.cohort.phenotype_files import TextColumn
from raremap.errors import InputError, InputFileError
from raremap.formats.tables import is_missing, normalise_categories

ANCESTRY_PREFIX = "(ancestry)"
"""The prefix of the names of the covariates from `ancestry_column`."""
MIN_LABEL_SAMPLE_COUNT = 10
_POOLED_LABEL = "(rare labels)"


def parse_labels(column: TextColumn, parameter: str) -> np.ndarray:
    """Return each sample's label in its first normalised form. A missing label is the empty string."""
    values = column.values.mask(is_missing(column.values), "")
    labels = values.groupby(normalise_categories(values)).transform("min")
    if labels.nunique() > MAX_CATEGORY_COUNT:
        raise InputFileError(
            column.table.path,
            f"column '{values.name}' has {labels.nunique():,} distinct values, but '{parameter}' takes at most "
            f"{MAX_CATEGORY_COUNT} labels. Set it to a column of categories.",
        )
    return np.array(labels.tolist(), dtype=str)


def encode_labels(labels: np.ndarray, is_analysed: np.ndarray, *, prefix: str) -> pd.DataFrame:
    """Return an indicator column for each label of the analysed samples, except the commonest, which is the reference.

    Labels with fewer than `MIN_LABEL_SAMPLE_COUNT` samples are pooled. A pool that is still that small joins the
    reference.
    """
    series = pd.Series(labels, dtype="str")
    is_rare = series.map(series[is_analysed].value_counts()).fillna(0) < MIN_LABEL_SAMPLE_COUNT
    series = series.mask(is_rare, _POOLED_LABEL)
    counts = series[is_analysed].value_counts().sort_index().sort_values(ascending=False, kind="stable")
    levels = sorted(counts[counts >= MIN_LABEL_SAMPLE_COUNT].index[1:])
    return pd.DataFrame({f"{prefix}={level}": (series == level).astype(float) for level in levels}, series.index)


def validate_variance_labels(labels: np.ndarray, trait: str) -> None:
    """Raise `InputError` if a label of the analysed samples has too few of them to estimate its variance."""
    levels, counts = np.unique_counts(labels)
    if len(levels) > 1 and counts.min() < MIN_LABEL_SAMPLE_COUNT:
        level = levels[counts.argmin()]
        description = f"the label '{level}'" if level else "no label"
        raise InputError(
            f"trait '{trait}': only {counts.min()} samples have {description} in 'variance_column', and a variance "
            f"needs {MIN_LABEL_SAMPLE_COUNT}. Merge them with another label."
        )
