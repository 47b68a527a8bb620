"""Conversion and validation of the array arguments of the public Python functions."""

import numbers
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from raremap.errors import InputError


class ArgumentError(InputError, ValueError):
    """An invalid argument. The message names the argument, the value and the remedy."""


def convert_matrix(name: str, argument: Any) -> np.ndarray:
    """Return `argument` as a finite float matrix. A vector becomes one column."""
    values = _convert_array(name, argument)
    if values.ndim not in (1, 2):
        raise ArgumentError(f"`{name}` has shape {values.shape}. Pass a matrix, or a vector for a single column.")
    matrix = values[:, None] if values.ndim == 1 else values
    validate_values(name, matrix, np.isfinite(matrix), "Impute or remove missing and infinite values.")
    return matrix


def convert_vector(name: str, argument: Any) -> np.ndarray:
    """Return `argument` as a finite float vector that shares no memory with it. A single column is flattened."""
    values = _convert_array(name, argument)
    if values.ndim == 0 or values.shape[1:] not in ((), (1,)):
        raise ArgumentError(f"`{name}` has shape {values.shape}. Pass a vector or a single column.")
    vector = values.flatten()
    validate_values(name, vector, np.isfinite(vector), "Impute or remove missing and infinite values.")
    return vector


def convert_sparse_matrix(name: str, argument: Any) -> sparse.csc_array:
    """Return a finite float copy of `argument` with sorted indices and no duplicate entries or explicit zeros."""
    if not sparse.issparse(argument) or argument.ndim != 2 or argument.dtype.kind not in "biuf":
        return sparse.csc_array(convert_matrix(name, argument))
    matrix = sparse.csc_array(argument, dtype=float, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    validate_values(name, matrix, np.isfinite(matrix.data), "Impute or remove missing and infinite values.")
    return matrix


def validate_values(name: str, values: np.ndarray | sparse.csc_array, is_valid: np.ndarray, remedy: str) -> None:
    """Report the first invalid element. For a sparse matrix, `is_valid` corresponds to `values.data`."""
    if is_valid.all():
        return
    offset = int(is_valid.argmin())
    if isinstance(values, np.ndarray):
        position = np.unravel_index(offset, values.shape)
    else:
        position = (values.indices[offset], np.searchsorted(values.indptr, offset, side="right") - 1)
    raise ArgumentError(
        f"`{name}` has the value {values[position]} at position [{', '.join(map(str, position))}] "
        f"(invalid values: {np.count_nonzero(~is_valid):,}). {remedy}"
    )


def validate_flag(name: str, argument: object) -> None:
    """Reject non-booleans, since any non-empty string is truthy."""
    if not isinstance(argument, bool | np.bool_):
        raise ArgumentError(f"`{name}` is {argument!r}. Pass True or False.")


def validate_type(name: str, argument: object, expected_type: type | tuple[type, ...], constructor: str) -> None:
    """Require an instance of `expected_type`, which the function named `constructor` returns."""
    if not isinstance(argument, expected_type):
        raise ArgumentError(f"`{name}` has type {type(argument).__name__}. Pass the result of `{constructor}`.")


def get_row_labels(argument: object) -> pd.Index | None:
    """Return the index of a pandas object, or None for any other type."""
    return argument.index if isinstance(argument, pd.DataFrame | pd.Series) else None


def get_column_labels(argument: object) -> pd.Index | None:
    """Return the columns of a DataFrame, or None for any other type."""
    return argument.columns if isinstance(argument, pd.DataFrame) else None


def match_labels(labels_by_source: dict[str, pd.Index | None]) -> pd.Index | None:
    """Return the labels that all labelled sources share, or None if no source is labelled. Lengths must be equal."""
    labelled = [(source, labels) for source, labels in labels_by_source.items() if labels is not None]
    if not labelled:
        return None
    expected_source, expected = labelled[0]
    for source, labels in labelled[1:]:
        # `equals` also compares dtypes for extension arrays, so a difference is confirmed label by label.
        if labels.equals(expected):
            continue
        for position, (label, expected_label) in enumerate(zip(labels, expected, strict=True)):
            if not pd.Index([label]).equals(pd.Index([expected_label])):
                raise ArgumentError(
                    f"{source} has the label {label!r} at position {position}, but {expected_source} has "
                    f"{expected_label!r}. Select the same labels in the same order with `.loc`, or pass "
                    "`.to_numpy()` to match by position."
                )
    return expected


def _convert_array(name: str, argument: Any) -> np.ndarray:
    """Return a float array with NaN for each missing or masked element. A float array is not copied."""
    if isinstance(argument, pd.DataFrame | pd.Series):
        _validate_no_categories(name, pd.DataFrame(argument))
    try:
        values = argument.toarray() if sparse.issparse(argument) else np.asarray(argument)
    except ValueError as error:
        raise ArgumentError(f"`{name}` has rows of different lengths. Pass a rectangular array.") from error
    if values.dtype.kind not in "biuf":
        values = _convert_objects(name, values)
    values = values.astype(float, copy=False)
    return np.where(np.ma.getmaskarray(argument), np.nan, values) if np.ma.isMaskedArray(argument) else values


def _validate_no_categories(name: str, table: pd.DataFrame) -> None:
    """Reject categorical columns, since numeric categories such as batch IDs would be used as measurements."""
    for column, dtype in table.dtypes.items():
        if isinstance(dtype, pd.CategoricalDtype):
            raise ArgumentError(
                f"`{name}` has the categorical column {column!r}. Encode it with `pandas.get_dummies`, "
                "or convert it with `.astype(float)` if its values are measurements."
            )


def _convert_objects(name: str, values: np.ndarray) -> np.ndarray:
    """Convert the object array that pandas returns for nullable or mixed dtypes."""
    values = np.where(pd.isna(values), np.nan, values) if values.dtype == object else values
    element_types = set(map(type, values.flat))
    numeric_types = {
        element_type for element_type in element_types if issubclass(element_type, numbers.Real | np.bool_)
    }
    if element_types != numeric_types:
        value = next(value for value in values.flat if type(value) not in numeric_types)
        raise ArgumentError(
            f"`{name}` has the non-numeric value {value!r:.60}. Pass real numbers or booleans: move identifiers to "
            "the index, and encode categories with `pandas.get_dummies`."
        )
    return values
