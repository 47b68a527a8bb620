"""The conversion of covariate terms into a design matrix."""

import functools
import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from raremap.cohort.phenotype_files import PhenotypeFiles, TextColumn
from raremap.errors import InputError, InputFileError
from raremap.formats.missing_codes import validate_no_missing_codes
from raremap.formats.tables import Table, is_missing, normalise_categories
from raremap.limits import check_limit

MAX_CATEGORY_COUNT = 200

_FACTOR_PATTERN = re.compile(r"\s*(?P<name>.*?)\s*(?:\^\s*(?P<power>[1-9]))?\s*")
# A comma or space between digits, or a trailing percent sign, marks a malformed number and not a category.
_NUMBER_FORMATTING_PATTERN = r"(?<=\d)[, ](?=\d)|%$"
# A column is collinear if at most this fraction of its squared norm is orthogonal to the preceding columns.
_COLLINEARITY_TOLERANCE = 1e-7


class Factor(NamedTuple):
    """A column of the phenotype table, raised to a power."""

    column_name: str
    power: int


def parse_term_factors(files: PhenotypeFiles, term: str) -> list[Factor]:
    """Return the factors of a term such as `age^2*sex`. A column named like the full term takes precedence."""
    if files.find_column(term):
        return [Factor(files.require_column(term), 1)]
    factors = []
    for factor_text in re.split("[*:]", term.replace("**", "^")):
        match = _FACTOR_PATTERN.fullmatch(factor_text)
        if match:
            factors.append(Factor(files.require_column(match["name"]), int(match["power"] or 1)))
    return factors


def build_term_columns(
    columns: Mapping[str, TextColumn], factors: list[Factor], categorical_names: Collection[str]
) -> pd.DataFrame:
    """Return the numeric columns of the product of `factors`. A row is NaN if any of its factors is missing."""
    factor_columns = []
    for name, power in factors:
        table, column = columns[name]
        parsed_columns = _parse_factor(table, column, power, is_categorical=name in categorical_names)
        factor_columns.append(parsed_columns.reset_index(drop=True))
    return functools.reduce(_multiply_columns, factor_columns)


def _multiply_columns(left: pd.DataFrame, right: pd.DataFrame) -> pd.DataFrame:
    """Return the product of every column of `left` with every column of `right`."""
    check_limit("covariates", left.shape[1] * right.shape[1], "parameter 'covariates'")
    products = {}
    for left_name in left:
        for right_name in right:
            products[f"{left_name}*{right_name}"] = left[left_name] * right[right_name]
    return pd.DataFrame(products)


def _parse_factor(table: Table, column: pd.Series, power: int, *, is_categorical: bool) -> pd.DataFrame:
    """Return a numeric column raised to `power`, or the indicator columns of a categorical one. Dates count as days."""
    name = str(column.name)
    is_absent = is_missing(column)
    if is_absent.all():
        problem = f"covariate '{name}' is missing for all samples. Fill it in, or remove it from 'covariates'."
        raise InputFileError(table.path, problem)
    if is_categorical:
        return _encode_categories(table, column.str.replace(r"^(-?\d+)\.0+$", r"\1", regex=True), is_absent)
    unformatted_values = column[~is_absent].str.replace(_NUMBER_FORMATTING_PATTERN, "", regex=True)
    if table.is_numeric(unformatted_values).mean() > 0.5:
        values = table.parse_floats(column)
        remedy = "If its values are category codes, add it to 'categorical_covariates'."
        validate_no_missing_codes(table.path, name, values, remedy=remedy)
    elif table.is_date(column[~is_absent]).mean() > 0.5:
        values = table.parse_dates(column)
    else:
        return _encode_categories(table, column, is_absent)
    label = name if power == 1 else f"{name}^{power}"
    return pd.DataFrame({label: values**power}, index=column.index)


def _encode_categories(table: Table, column: pd.Series, is_absent: np.ndarray) -> pd.DataFrame:
    """Return an indicator column for each category except the commonest, which is the reference."""
    categories = normalise_categories(column)
    category_counts = categories[~is_absent].value_counts().sort_index().sort_values(ascending=False, kind="stable")
    if len(category_counts) > min(MAX_CATEGORY_COUNT, len(column) / 2):
        raise InputFileError(
            table.path,
            f"covariate '{column.name}' is categorical with {len(category_counts):,} distinct values, such as "
            f"{column[~is_absent].iloc[0]!r}. Format numbers like 1234.5, or use at most {MAX_CATEGORY_COUNT} "
            "categories.",
        )
    labels = column.groupby(categories).min()
    # A single category keeps its indicator, which is later reported as a constant covariate.
    levels = sorted(category_counts.index[1:]) or list(category_counts.index)
    indicators = {}
    for level in levels:
        indicators[f"{column.name}={labels[level]}"] = (categories == level).astype(float).mask(is_absent)
    return pd.DataFrame(indicators)


def encode_integer_covariate(covariates: pd.DataFrame, name: str, is_analysed: np.ndarray) -> pd.DataFrame:
    """Replace the column `name` by an indicator for each level of the analysed samples, except the commonest.

    A sample with another level was excluded by an earlier filter, and has the reference level.
    """
    column = covariates[name]
    levels, counts = np.unique(column[is_analysed], return_counts=True)
    indicators = {}
    for level in np.delete(levels, counts.argmax()):
        indicators[f"{name}={level:.0f}"] = (column == level).astype(float).mask(column.isna())
    check_limit("covariates", covariates.shape[1] + len(indicators) - 1, f"the levels of covariate '{name}'")
    index = list(covariates.columns).index(name)
    return pd.concat([covariates.iloc[:, :index], pd.DataFrame(indicators), covariates.iloc[:, index + 1 :]], axis=1)


def concatenate_covariates(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """Join covariate tables by row position, and reject a column name that occurs twice."""
    covariates = pd.concat([table.reset_index(drop=True) for table in tables], axis=1)
    if covariates.columns.has_duplicates:
        name = covariates.columns[covariates.columns.duplicated()][0]
        raise InputError(f"'{name}' is both in 'covariates' and in the 'pcs' file. Remove it from one of them.")
    return covariates


def scale_min_max(values: np.ndarray) -> np.ndarray:
    """Scale each column of `values` to [0, 1]. A constant column becomes 0."""
    ranges = np.ptp(values, axis=0)
    return (values - values.min(axis=0)) / np.where(ranges > 0, ranges, 1)


def build_design_matrix(covariates: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Return a design matrix of full column rank, and the names of the covariates that were dropped.

    The matrix holds an intercept and the covariates scaled to [0, 1]. A covariate is dropped if it is a linear
    combination of the preceding columns.
    """
    sample_count = len(covariates)
    columns = np.column_stack([np.ones(sample_count), scale_min_max(covariates.to_numpy(float))])
    names = ["intercept", *covariates.columns]
    orthonormal_rows = np.empty((len(names), sample_count))
    kept_indices: list[int] = []
    dropped_names = []
    for column_index, column in enumerate(columns.T):
        basis = orthonormal_rows[: len(kept_indices)]
        residual = column - (basis @ column) @ basis
        # A second Gram-Schmidt pass removes the rounding error of the first.
        residual -= (basis @ residual) @ basis
        if residual @ residual > _COLLINEARITY_TOLERANCE * (column @ column):
            orthonormal_rows[len(kept_indices)] = residual / np.linalg.norm(residual)
            kept_indices.append(column_index)
        else:
            dropped_names.append(names[column_index])
    kept_names = [names[column_index] for column_index in kept_indices]
    return pd.DataFrame(columns[:, kept_indices], columns=kept_names), dropped_names


def find_one_sided_categories(covariates: pd.DataFrame, is_case: np.ndarray) -> dict[str, np.ndarray]:
    """Map each two-valued covariate with a category of only cases, or only controls, to that category's sample mask.

    Logistic regression fits those samples exactly (quasi-complete separation), so they are uninformative for any gene.
    """
    category_masks = {}
    for name, column in covariates.items():
        values = column.to_numpy()
        is_min = values == values.min()
        is_max = values == values.max()
        is_two_valued = (is_min ^ is_max).all()
        if not is_two_valued:
            continue
        for is_in_category in (is_min, is_max):
            if is_case[is_in_category].all() or not is_case[is_in_category].any():
                category_masks[str(name)] = is_in_category
    return category_masks
