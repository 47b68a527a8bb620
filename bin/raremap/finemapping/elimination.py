"""Backward elimination on many small subsets of a gene's variants at once, from their scores and covariance.

A step removes the variant whose removal gives the smallest p-value of the set, until no removal reduces it. The
variants that remain are returned. Scores and covariances are already multiplied by the variants' weights.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from numbers import Integral

import numpy as np
from scipy.special import chdtrc, gammaln, log_ndtr

from raremap.numerics import log_p
from raremap.validation import ArgumentError

NO_VARIANT = -1
"""The removed variant at the start of an elimination path."""

MAX_RESAMPLE_COUNT = 100_000
MAX_SUBSET_SIZE = 50
# Log p-values that differ by less than this are tied. A tie removes the first variant in the subset's random order.
_TIE_TOLERANCE = 1e-9
# A variance below these fractions of the full subset's is rounding error, and its p-value counts as uninformative.
_MIN_BURDEN_VARIANCE_FRACTION = 1e-10
_MIN_SKAT_VARIANCE_FRACTION = 1e-14
_MIN_POSITIVE = 1e-300


class EliminationStatistic(StrEnum):
    """The test statistic of a set of variants. `DIRECTED_BURDEN` is one-sided, for a positive sum of scores."""

    BURDEN = "burden"
    DIRECTED_BURDEN = "directed_burden"
    SKAT = "skat"


@dataclass(frozen=True, kw_only=True)
class EliminationSettings:
    """The test statistic, the count of random subsets, and the count of variants in a subset."""

    statistic: EliminationStatistic | str = EliminationStatistic.BURDEN
    resample_count: int = 2000
    subset_size: int = 20

    def __post_init__(self) -> None:
        if self.statistic not in EliminationStatistic:
            raise ArgumentError(f"`statistic` is {self.statistic!r}. Pass one of {', '.join(EliminationStatistic)}.")
        _validate_count("resample_count", self.resample_count, minimum=1, maximum=MAX_RESAMPLE_COUNT)
        _validate_count("subset_size", self.subset_size, minimum=2, maximum=MAX_SUBSET_SIZE)


@dataclass(frozen=True)
class EliminationCounts:
    """For every variant, the count of subsets that contained it and the count that returned it."""

    draw_counts: np.ndarray
    return_counts: np.ndarray
    mean_signs: np.ndarray
    """The mean sign of the burden scores of the returned sets that contain the variant, or 0 if there is none."""


@dataclass(frozen=True)
class _EliminationStep:
    """The subsets whose p-value decreases, the column of the variant removed from them, and their new log p-values."""

    subset_indices: np.ndarray
    removed_columns: np.ndarray
    log_p_values: np.ndarray


def draw_subsets(variant_count: int, *, subset_size: int, resample_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return variant indices with shape (resample_count, min(subset_size, variant_count)).

    The subsets partition random permutations of all variants, so that every variant is drawn about equally often.
    """
    subset_size = min(subset_size, variant_count)
    subsets_per_permutation = variant_count // subset_size
    permutation_count = math.ceil(resample_count / subsets_per_permutation)
    permutations = rng.permuted(np.tile(np.arange(variant_count), (permutation_count, 1)), axis=1)
    subsets = permutations[:, : subsets_per_permutation * subset_size].reshape(-1, subset_size)
    return subsets[:resample_count]


def count_returns(
    score: np.ndarray, covariance: np.ndarray, subsets: np.ndarray, statistic: EliminationStatistic
) -> EliminationCounts:
    """Run backward elimination on every row of `subsets`, and count how often every variant is returned."""
    is_retained = np.ones(subsets.shape, bool)
    for step in _iterate_steps(score, covariance, subsets, statistic):
        is_retained[step.subset_indices, step.removed_columns] = False
    burden_signs = np.sign((score[subsets] * is_retained).sum(axis=1, keepdims=True))
    variant_indices = subsets.ravel()
    return_counts = np.bincount(variant_indices, weights=is_retained.ravel(), minlength=len(score))
    sign_sums = np.bincount(variant_indices, weights=(burden_signs * is_retained).ravel(), minlength=len(score))
    return EliminationCounts(
        draw_counts=np.bincount(variant_indices, minlength=len(score)),
        return_counts=return_counts.astype(np.int64),
        mean_signs=sign_sums / np.maximum(return_counts, 1),
    )


def compute_elimination_path(
    score: np.ndarray, covariance: np.ndarray, statistic: EliminationStatistic
) -> list[tuple[int, float]]:
    """Eliminate from all variants. Return every step's removed variant and log p-value, starting with `NO_VARIANT`."""
    initial_log_p = _compute_log_p(score[None], covariance[None], statistic)[0, 0]
    path = [(NO_VARIANT, initial_log_p.item())]
    all_variants = np.arange(len(score))[None]
    for step in _iterate_steps(score, covariance, all_variants, statistic):
        path.append((step.removed_columns.item(), step.log_p_values.item()))
    return path


def _validate_count(name: str, value: int, *, minimum: int, maximum: int) -> None:
    if not isinstance(value, Integral) or not minimum <= value <= maximum:
        raise ArgumentError(f"`{name}` is {value!r}. Pass an integer from {minimum} to {maximum}.")


def _iterate_steps(
    score: np.ndarray, covariance: np.ndarray, subsets: np.ndarray, statistic: EliminationStatistic
) -> Iterator[_EliminationStep]:
    """Eliminate from all subsets in parallel. A removed variant's score and covariances are set to 0."""
    subset_indices = np.arange(len(subsets))
    is_retained = np.ones(subsets.shape, bool)
    scores = score[subsets]
    covariances = covariance[subsets[:, :, None], subsets[:, None, :]]
    for _ in range(subsets.shape[1] - 1):
        log_p_values = _compute_log_p(scores, covariances, statistic)
        current_log_p = log_p_values[:, 0]
        removal_log_p = log_p_values[:, 1:]
        removal_log_p[~is_retained] = np.inf
        min_log_p = removal_log_p.min(axis=1)
        removed_columns = (removal_log_p <= min_log_p[:, None] + _TIE_TOLERANCE).argmax(axis=1)
        is_improved = min_log_p < current_log_p - _TIE_TOLERANCE
        if not is_improved.any():
            return
        if not is_improved.all():
            subset_indices = subset_indices[is_improved]
            removed_columns = removed_columns[is_improved]
            min_log_p = min_log_p[is_improved]
            scores = scores[is_improved]
            covariances = covariances[is_improved]
            is_retained = is_retained[is_improved]
        yield _EliminationStep(subset_indices, removed_columns, min_log_p)
        rows = np.arange(len(subset_indices))
        scores[rows, removed_columns] = 0
        covariances[rows, removed_columns] = 0
        covariances[rows, :, removed_columns] = 0
        is_retained[rows, removed_columns] = False


def _compute_log_p(scores: np.ndarray, covariances: np.ndarray, statistic: EliminationStatistic) -> np.ndarray:
    """Return log p-values with shape (subset_count, 1 + subset_size).

    Column 0 is that of the subset, and column `1 + j` that of the subset without its variant j.
    """
    if statistic == EliminationStatistic.SKAT:
        return _compute_skat_log_p(scores, covariances)
    z = _compute_burden_z(scores, covariances)
    return log_ndtr(-z) if statistic == EliminationStatistic.DIRECTED_BURDEN else log_p.from_z(z)


def _compute_burden_z(scores: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """Return the burden z-scores, in the layout of `_compute_log_p`."""
    variant_variances = np.einsum("sii->si", covariances)
    row_sums = covariances.sum(axis=2)
    full_variance = row_sums.sum(axis=1, keepdims=True)
    full_score = scores.sum(axis=1, keepdims=True)
    burden_scores = np.hstack([full_score, full_score - scores])
    variances = np.hstack([full_variance, full_variance - 2 * row_sums + variant_variances])
    has_variance = variances > _MIN_BURDEN_VARIANCE_FRACTION * full_variance
    return burden_scores / np.sqrt(np.where(has_variance, variances, np.inf))


def _compute_skat_log_p(scores: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """Return SKAT's log p-values from the chi-square with the statistic's mean, variance and kurtosis.

    Those moments need the traces of A, A^2 and A^4, where A is the covariance. The contribution of variant j to a trace
    follows from the j-th diagonal entries of the powers of A, because det(I - zA) without row and column j equals
    det(I - zA) times the j-th diagonal entry of the inverse of I - zA.
    """
    squared_covariances = covariances @ covariances
    # `diagonal_k` and `trace_k` are those of A^k.
    diagonal_1 = np.einsum("sii->si", covariances)
    diagonal_2 = np.einsum("sij,sij->si", covariances, covariances)
    diagonal_3 = np.einsum("sij,sij->si", squared_covariances, covariances)
    diagonal_4 = np.einsum("sij,sij->si", squared_covariances, squared_covariances)
    contributions_2 = 2 * diagonal_2 - diagonal_1**2
    contributions_4 = (
        4 * diagonal_4
        - 4 * diagonal_1 * diagonal_3
        - 2 * diagonal_2**2
        + 4 * diagonal_1**2 * diagonal_2
        - diagonal_1**4
    )
    skat_statistics = _sum_leaving_one_out(scores**2, contributions=scores**2)
    trace_1 = _sum_leaving_one_out(diagonal_1, contributions=diagonal_1)
    trace_2 = _sum_leaving_one_out(diagonal_2, contributions=contributions_2)
    trace_4 = _sum_leaving_one_out(diagonal_4, contributions=contributions_4)
    trace_2 = np.where(trace_2 > _MIN_SKAT_VARIANCE_FRACTION * trace_2[:, :1], trace_2, np.nan)

    degrees_of_freedom = np.clip(trace_2**2 / np.maximum(trace_4, _MIN_POSITIVE), 1, scores.shape[1])
    chi_square = (skat_statistics - trace_1) * np.sqrt(degrees_of_freedom / trace_2) + degrees_of_freedom
    chi_square = np.maximum(chi_square, _MIN_POSITIVE)
    p_values = chdtrc(degrees_of_freedom, chi_square)
    # The leading term of the asymptotic expansion replaces a p-value that underflows.
    gamma_shape = degrees_of_freedom / 2
    log_p_values = (gamma_shape - 1) * np.log(chi_square / 2) - chi_square / 2 - gammaln(gamma_shape)
    np.log(p_values, out=log_p_values, where=p_values > _MIN_POSITIVE)
    return np.nan_to_num(log_p_values)


def _sum_leaving_one_out(terms: np.ndarray, *, contributions: np.ndarray) -> np.ndarray:
    """Return every row's sum of `terms`, followed by that sum minus every variant's contribution."""
    return terms.sum(axis=1, keepdims=True) - np.hstack([np.zeros((len(terms), 1)), contributions])
