"""The functional score test, FST (He et al. 2017): the minimum p-value of a burden test and SKAT per annotation."""

import functools

import numpy as np
from scipy.linalg import cholesky
from scipy.special import ndtri

from raremap.association.components import QuadraticForms, build_quadratic_forms, compute_skat_log_p
from raremap.association.scores import ScoreStatistics
from raremap.association.weights import VariantWeights, compute_maf_weights
from raremap.numerics import log_p
from raremap.numerics.max_normal import compute_max_normal_log_tail

_DRAW_COUNT = 1024
_NORMAL_SCORES = ndtri((np.arange(_DRAW_COUNT) + 0.5) / _DRAW_COUNT)
# A variable whose SD is below this fraction of the largest is treated as uncorrelated with the others.
_MIN_SD_FRACTION = 1e-5
# Keeps the correlation matrix of variants in perfect LD positive definite.
_CORRELATION_RIDGE = 1e-4


def run_fst(statistics: ScoreStatistics, weights: VariantWeights) -> dict[str, float]:
    """Run FST on the gene's annotations."""
    return {"fst": compute_fst_log_p(statistics, weights.annotations)}


def compute_fst_log_p(statistics: ScoreStatistics, annotations: np.ndarray, *, max_p: float = 1.0) -> float:
    """Return the log p-value of the minimum p-value, under a Gaussian copula of the tests.

    `annotations` has shape (variant_count, annotation_count), intercept first. If the minimum p-value exceeds `max_p`,
    it is returned uncorrected as a lower bound, which saves most of the work of a screen.
    """
    # A constant annotation would repeat the intercept's tests.
    is_informative = np.ptp(annotations, axis=0) > 0
    is_informative[0] = True
    weights = annotations.T[is_informative] * compute_maf_weights(statistics.maf)
    forms = build_quadratic_forms(statistics, weights)
    log_p_values = np.concatenate([log_p.from_z(statistics.compute_burden_z(weights)), compute_skat_log_p(forms)])
    min_log_p = np.fmin.reduce(log_p_values)
    if np.isnan(min_log_p) or min_log_p > np.log(max_p):
        return min_log_p
    correlation = _estimate_test_correlation(forms, is_testable=~np.isnan(log_p_values))
    return compute_max_normal_log_tail(correlation, min_log_p)


def _estimate_test_correlation(forms: QuadraticForms, *, is_testable: np.ndarray) -> np.ndarray:
    """Return the correlation of the tests' normal scores, over fixed draws of the score vector under the null.

    `is_testable` selects from the burden tests of all weightings, followed by their SKAT tests.
    """
    sd = np.sqrt(np.maximum(forms.covariance.diagonal(), 0))
    z_draws = _draw_correlated_z(forms.covariance, sd)
    weights = (forms.weights * sd / sd.max()).astype(np.float32)
    burden_statistics = (weights @ z_draws) ** 2
    skat_statistics = weights**2 @ z_draws**2
    test_statistics = np.concatenate([burden_statistics, skat_statistics])[is_testable]
    normal_scores = np.empty(test_statistics.shape)
    np.put_along_axis(normal_scores, test_statistics.argsort(axis=1), _NORMAL_SCORES, axis=1)
    return normal_scores @ normal_scores.T / (_NORMAL_SCORES @ _NORMAL_SCORES)


def _draw_correlated_z(covariance: np.ndarray, sd: np.ndarray) -> np.ndarray:
    """Return standardised null scores of shape (variable_count, `_DRAW_COUNT`), in float32."""
    variable_count = len(sd)
    scale = np.where(sd > _MIN_SD_FRACTION * sd.max(), sd, np.inf)
    correlation = covariance / scale
    correlation /= scale[:, None]
    np.fill_diagonal(correlation, 1 + _CORRELATION_RIDGE)
    factor = cholesky(correlation.T, lower=True, overwrite_a=True, check_finite=False).astype(np.float32)
    # Rounding the row count up to a power of two keeps the cache small.
    return factor @ _draw_standard_normals(1 << variable_count.bit_length())[:variable_count]


@functools.cache
def _draw_standard_normals(row_count: int) -> np.ndarray:
    """Return the same draws on every call, so that the p-value is deterministic."""
    return np.random.default_rng(0).standard_normal((row_count, _DRAW_COUNT), np.float32)
