"""The table of annotation weights and their scalings, which one run writes and another can read."""

from dataclasses import asdict, dataclass, fields
from pathlib import Path

import pandas as pd

from raremap.annotations.scaling import Scaling
from raremap.annotations.spec import INTERCEPT, Spec
from raremap.errors import InputFileError, format_values, suggest_name
from raremap.formats.results import unescape_formulas
from raremap.formats.tables import Table, is_missing, validate_unique

SCALING_COLUMNS = [field.name for field in fields(Scaling)]
_LIST_SEPARATOR = ";"


@dataclass(frozen=True)
class UserWeights:
    """The contents of the file in the parameter `annotation_weights`, for one trait and group."""

    weights: pd.Series
    """The weights, indexed by annotation and normalised to a sum of 1."""
    scalings: dict[str, Scaling]
    """The scalings with which the weights were fitted. It is empty if the file has none."""


def build_scaling_table(scalings: dict[str, Scaling]) -> pd.DataFrame:
    """Return `annotation` and `SCALING_COLUMNS` as text, with the intercept in the first row.

    Floats are written with full precision, and tuples are joined with `;`.
    """
    rows = [{"annotation": INTERCEPT}]
    for name, scaling in scalings.items():
        row = {"annotation": name}
        for field, value in asdict(scaling).items():
            items = value if isinstance(value, tuple) else (value,)
            row[field] = _LIST_SEPARATOR.join(map(str, items))
        rows.append(row)
    return pd.DataFrame(rows, columns=["annotation", *SCALING_COLUMNS], dtype="str")


def read_weights(path: Path, spec: Spec, *, trait: str, group: str) -> UserWeights:
    """Read a table with the columns `annotation weight`, such as the `annotation_weights.tsv` of a run.

    If the table has several traits or groups, only the rows of `trait` and `group` are read.
    """
    table = Table(path)
    rows = table.read_columns()
    rows = _select_rows(table, rows, column_name="trait", value=trait)
    rows = _select_rows(table, rows, column_name="group", value=group)
    names = unescape_formulas(rows[table.require_column("annotation")])
    raw_weights = rows[table.require_column("weight")]
    validate_unique(path, "annotations", names.tolist())
    weights = table.parse_floats(raw_weights)
    # The negated comparison also detects NaN.
    is_invalid = ~(weights >= 0)
    if is_invalid.any():
        raise table.create_value_error(raw_weights, is_invalid, "is not a weight. Use a non-negative number.")
    valid_names = [INTERCEPT, *spec]
    for name in names:
        if name not in valid_names:
            raise InputFileError(path, f"this run has no annotation '{name}'. {suggest_name(name, valid_names)}")
    if INTERCEPT not in names.to_numpy() or not weights.any():
        raise InputFileError(
            path, f"the table needs a row '{INTERCEPT}', whose weight can be 0, and at least one positive weight."
        )
    scalings = {}
    if set(SCALING_COLUMNS) <= set(rows.columns):
        has_scaling = ~is_missing(rows["columns"]) & (names != INTERCEPT)
        scaling_rows = rows[SCALING_COLUMNS].apply(unescape_formulas)[has_scaling]
        for row_index, row in scaling_rows.iterrows():
            name = names[row_index]
            scalings[name] = _parse_scaling(path, name, row, spec)
    return UserWeights(pd.Series(weights / weights.sum(), index=names.to_numpy()), scalings)


def _select_rows(table: Table, rows: pd.DataFrame, *, column_name: str, value: str) -> pd.DataFrame:
    """Return the rows in which the column equals `value`, or all rows if the column is absent or constant."""
    column = table.find_column(column_name)
    if not column or rows[column].nunique() <= 1:
        return rows
    values = unescape_formulas(rows[column])
    if value not in values.to_numpy():
        raise InputFileError(
            table.path, f"column '{column}' has {format_values(values.unique())} but not '{value}'. Add rows for it."
        )
    return rows[values == value]


def _parse_scaling(path: Path, name: str, row: pd.Series, spec: Spec) -> Scaling:
    """Parse the text of `SCALING_COLUMNS` for the annotation `name`, and validate it against `spec`."""
    columns = tuple(row["columns"].split(_LIST_SEPARATOR))
    missing_columns = sorted(set(columns) - set(spec[name].signed_columns))
    if missing_columns:
        raise InputFileError(
            path,
            f"annotation '{name}' was learned from {format_values(missing_columns)}, which it does not include in this "
            "run. Use the same 'annotations' and 'annotation_spec'.",
        )
    corrupt_error = InputFileError(
        path, f"the scaling of annotation '{name}' is corrupt. Use the unmodified file that the run wrote."
    )
    try:
        scaling = Scaling(
            columns=columns,
            fills=_parse_float_list(row["fills"]),
            lows=_parse_float_list(row["lows"]),
            highs=_parse_float_list(row["highs"]),
            loadings=_parse_float_list(row["loadings"]),
            low=float(row["low"]),
            high=float(row["high"]),
        )
    except ValueError:
        raise corrupt_error from None
    list_lengths = {len(values) for values in (scaling.fills, scaling.lows, scaling.highs, scaling.loadings)}
    if list_lengths != {len(columns)} or not scaling.low < scaling.high:
        raise corrupt_error
    return scaling


def _parse_float_list(text: str) -> tuple[float, ...]:
    return tuple(float(item) for item in text.split(_LIST_SEPARATOR))
