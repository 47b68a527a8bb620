"""The background distribution against which delta scores are z-normalised."""

from pathlib import Path

import numpy as np
import pandas as pd

from raremap.annotations.spec import normalise_column_name
from raremap.errors import InputFileError
from raremap.formats.tables import Table, validate_unique
from raremap.progress import log_progress


def read_background(path: Path, assays: set[str]) -> pd.DataFrame:
    """Return `mean sd`, indexed by normalised assay name, for those of `assays` that the file has.

    The file has either the columns `assay mean sd`, or one column of background variants' delta scores per assay.
    """
    table = Table(path)
    if table.find_column("mean") and table.find_column("sd"):
        moments = _read_moments(table)
    else:
        moments = _compute_moments(table, assays)
    moments = moments[moments.index.isin(assays)]
    invalid_assays = moments.index[~(moments["sd"] > 0) | moments["mean"].isna()]
    if len(invalid_assays):
        raise InputFileError(
            path,
            f"assay '{invalid_assays[0]}' needs a mean and a positive standard deviation. "
            "Correct its values, or remove it from 'annotation_spec'.",
        )
    return moments


def _read_moments(table: Table) -> pd.DataFrame:
    assay_column = table.require_column("assay", "track")
    mean_column = table.require_column("mean")
    sd_column = table.require_column("sd")
    rows = table.read_columns([assay_column, mean_column, sd_column])
    assays = rows[assay_column].map(normalise_column_name)
    validate_unique(table.path, "assays", assays.tolist())
    means = table.parse_floats(rows[mean_column])
    standard_deviations = table.parse_floats(rows[sd_column])
    return pd.DataFrame({"mean": means, "sd": standard_deviations}, index=assays)


def _compute_moments(table: Table, assays: set[str]) -> pd.DataFrame:
    """Compute every assay's mean and population standard deviation in one pass, ignoring missing values."""
    columns = [column for column in table.columns if normalise_column_name(column) in assays]
    if not columns:
        raise InputFileError(
            table.path, "the file has neither the columns `assay mean sd` nor a column for any assay in the spec."
        )
    counts = np.zeros(len(columns))
    sums = np.zeros(len(columns))
    square_sums = np.zeros(len(columns))
    for rows in log_progress(table.iterate_batches(columns), f"Reading batches of {table.path.name}"):
        values = np.column_stack([table.parse_floats(rows[column]) for column in columns])
        counts += (~np.isnan(values)).sum(axis=0)
        sums += np.nansum(values, axis=0)
        square_sums += np.nansum(values**2, axis=0)
    denominators = np.maximum(counts, 1)
    means = sums / denominators
    variances = np.maximum(square_sums / denominators - means**2, 0)
    assay_names = [normalise_column_name(column) for column in columns]
    return pd.DataFrame({"mean": means, "sd": np.sqrt(variances)}, index=assay_names)
