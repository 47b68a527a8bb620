"""The gruyere paper's transformation of raw columns into one annotation in [0, 1], fitted to all units of a group."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from raremap.annotations.joining import AnnotationColumn
from raremap.annotations.spec import Annotation
from raremap.errors import InputError

MAX_MISSING_FRACTION = 0.05
_MAX_NMF_ROW_COUNT = 200_000
_LOADING_DECIMALS = 6
_COMBINE_FUNCTIONS: dict[str, np.ufunc] = {
    "nmf": np.add,
    "max": np.maximum,
    "absolute_max": np.maximum,
    "absolute_min": np.minimum,
}


@dataclass(frozen=True)
class Scaling:
    """The fitted parameters of one annotation, which suffice to scale another cohort's variants identically.

    With missing values replaced by `fills[j]`, column `x[j]` is standardised to
    `z[j] = (x[j] - lows[j]) / (highs[j] - lows[j])`, and for NMF clipped to [0, 1]. The terms `loadings[j] * z[j]` are
    reduced to `c` by `Annotation.combine`. The annotation is `(c - low) / (high - low)`, clipped to [0, 1].

    The field names are columns of `annotation_weights.tsv`.
    """

    columns: tuple[str, ...]
    """The signed column names. A reversed column has the prefix `-`, and its values are negated."""
    fills: tuple[float, ...]
    lows: tuple[float, ...]
    highs: tuple[float, ...]
    loadings: tuple[float, ...]
    low: float = 0.0
    high: float = 1.0


class Scaler:
    """The fitting and application of the `Scaling` of one annotation.

    `get_column` returns the raw values for a column key. Columns are requested one after another and not cached,
    because an annotation can have thousands of them.
    """

    def __init__(self, annotation: Annotation, get_column: Callable[[str], AnnotationColumn]) -> None:
        self._annotation = annotation
        self._get_column = get_column

    def compute_missing_fraction(self, signed_column: str) -> float:
        """Return the fraction of units without a value, excluding units for which only the major allele has one."""
        return self._compute_nan_fraction(self._load_column(signed_column))

    def fit_scaling(self, background: pd.DataFrame | None) -> tuple[Scaling | None, dict[str, str]]:
        """Return the fitted scaling, or None if no column is usable, and the reason for every dropped column.

        A column is dropped if it is constant or its missing fraction exceeds `MAX_MISSING_FRACTION`. `background`
        has `mean sd` by assay. Without it, delta scores are z-normalised by their moments over these units.
        """
        columns = []
        fills = []
        lows = []
        highs = []
        drop_reasons = {}
        for name in self._annotation.signed_columns:
            column = self._load_column(name)
            values = _select_observed_values(column)
            missing_fraction = self._compute_nan_fraction(column)
            if missing_fraction > MAX_MISSING_FRACTION:
                drop_reasons[name] = f"missing for {missing_fraction:.0%} of variants"
            elif not len(values) or values.min() == values.max():
                drop_reasons[name] = "constant"
            else:
                fill = values.min() if self._annotation.absent == "zero" else np.median(values)
                low, high = self._compute_bounds(name, values, background)
                columns.append(name)
                fills.append(float(fill))
                lows.append(float(low))
                highs.append(float(high))
        if not columns:
            return None, drop_reasons

        scaling = Scaling(
            columns=tuple(columns),
            fills=tuple(fills),
            lows=tuple(lows),
            highs=tuple(highs),
            loadings=(1.0,) * len(columns),
        )
        if self._annotation.combine == "nmf" and len(columns) > 1:
            scaling = replace(scaling, loadings=self._fit_nmf_loadings(scaling))
        combined = self._combine_columns(scaling)
        combined_values = combined.values[~combined.is_major_only]
        if not len(combined_values) or combined_values.min() == combined_values.max():
            return None, drop_reasons | dict.fromkeys(columns, "constant")
        return replace(scaling, low=float(combined_values.min()), high=float(combined_values.max())), drop_reasons

    def apply_scaling(self, scaling: Scaling) -> np.ndarray:
        """Return every unit's annotation in [0, 1]. It is 0 if any column describes only the unit's major allele."""
        combined = self._combine_columns(scaling)
        scaled_values = (combined.values - scaling.low) / (scaling.high - scaling.low)
        return np.where(combined.is_major_only, 0, scaled_values.clip(0, 1))

    def _load_column(self, signed_column: str) -> AnnotationColumn:
        """Return a column after imputation of zeros and the negative logarithm, where the annotation requests them."""
        column = self._get_column(self._annotation.get_column_key(signed_column))
        values = column.values
        # In a reversed column 0 is the strongest value, so missing values later get the weakest value as their fill.
        if self._annotation.absent == "zero" and not signed_column.startswith("-"):
            values = np.where(np.isnan(values), 0, values)
        if self._annotation.frequency:
            with np.errstate(divide="ignore", invalid="ignore"):
                values = -np.log(values)
        return AnnotationColumn(values, column.is_major_only)

    def _compute_nan_fraction(self, column: AnnotationColumn) -> float:
        if self._annotation.absent == "zero":
            return 0.0
        values = column.values[~column.is_major_only]
        return np.isnan(values).sum() / max(len(values), 1)

    def _compute_bounds(
        self, signed_column: str, values: np.ndarray, background: pd.DataFrame | None
    ) -> tuple[float, float]:
        """Return the raw values that standardise to 0 and 1.

        Columns are min-max scaled for NMF, unchanged for a maximum, and converted to z-scores for delta scores.
        """
        if self._annotation.combine == "nmf":
            return values.min(), values.max()
        if self._annotation.combine == "max":
            return 0, 1
        if background is None:
            return values.mean(), values.mean() + values.std()
        assay = signed_column.lstrip("-")
        if assay not in background.index:
            raise InputError(f"parameter 'delta_background': the file has no assay '{assay}'. Add that assay.")
        mean, standard_deviation = background.loc[assay]
        if signed_column.startswith("-"):
            mean = -mean
        return mean, mean + standard_deviation

    def _standardise_column(self, scaling: Scaling, column_index: int) -> AnnotationColumn:
        """Return `z[column_index]`, as defined in `Scaling`."""
        low = scaling.lows[column_index]
        high = scaling.highs[column_index]
        column = self._load_column(scaling.columns[column_index])
        filled_values = np.where(np.isnan(column.values), scaling.fills[column_index], column.values)
        values = (filled_values - low) / (high - low)
        if self._annotation.combine == "nmf":
            values = values.clip(0, 1)
        return AnnotationColumn(values, column.is_major_only)

    def _fit_nmf_loadings(self, scaling: Scaling) -> tuple[float, ...]:
        """Return the unit-norm loadings of a rank-1 NMF of the standardised columns, on evenly spaced units."""
        from sklearn.decomposition import NMF

        subsamples = []
        for column_index in range(len(scaling.columns)):
            column = self._standardise_column(scaling, column_index)
            values = np.where(column.is_major_only, 0, column.values)
            stride = math.ceil(len(values) / _MAX_NMF_ROW_COUNT)
            # A view would keep the full column in memory.
            subsamples.append(values[::stride].copy())
        matrix = np.column_stack(subsamples)
        del subsamples
        model = NMF(n_components=1, init="nndsvda", solver="mu", random_state=0).fit(matrix)
        loadings = model.components_[0]
        unit_loadings = loadings / np.linalg.norm(loadings)
        return tuple(unit_loadings.round(_LOADING_DECIMALS).tolist())

    def _combine_columns(self, scaling: Scaling) -> AnnotationColumn:
        """Return `c`, as defined in `Scaling`."""
        combine_values = _COMBINE_FUNCTIONS[self._annotation.combine]
        column = self._standardise_column(scaling, 0)
        values = scaling.loadings[0] * column.values
        is_major_only = column.is_major_only
        for column_index in range(1, len(scaling.columns)):
            column = self._standardise_column(scaling, column_index)
            values = combine_values(values, scaling.loadings[column_index] * column.values)
            is_major_only = is_major_only | column.is_major_only
        if self._annotation.combine.startswith("absolute"):
            values = np.abs(values)
        return AnnotationColumn(values, is_major_only)


def _select_observed_values(column: AnnotationColumn) -> np.ndarray:
    """Return the values of minor alleles that are not NaN, with infinite values capped."""
    values = column.values[~column.is_major_only]
    finite_values = values[np.isfinite(values)]
    if len(finite_values) and np.isinf(values).any():
        # A variant that is absent from a reference panel has frequency 0, whose negative logarithm is infinite.
        # It is assigned half of the lowest non-zero frequency.
        return np.minimum(values[~np.isnan(values)], finite_values.max() + np.log(2))
    return finite_values
