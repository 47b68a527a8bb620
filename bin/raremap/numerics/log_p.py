"""Operations on p-values that are stored as natural logarithms, which prevents underflow."""

import math

import numpy as np
from numba import float64
from numpy.typing import ArrayLike
from scipy.special import log_ndtr, ndtri_exp

from raremap.kernels import define_kernel

_LOG_2 = np.log(2)
# One p-value of exactly 1 would cancel any signal in a Cauchy combination.
_MAX_COMBINED_LOG_P = math.log(0.999)
# Below this value, p * cot(pi * p) equals its limit of 1 / pi in double precision.
_MIN_COTANGENT_LOG_P = -40
# Below this value, p is close to underflow, and the Cauchy tail equals its asymptote 1 / (pi * statistic).
_ASYMPTOTIC_LOG_P = -600


def from_z(z: ArrayLike) -> np.ndarray:
    """Return the two-sided log p-value of a standard normal statistic."""
    return log_ndtr(-np.abs(z)) + _LOG_2


def to_z(log_p: ArrayLike) -> np.ndarray:
    """Return the non-negative standard normal statistic whose two-sided log p-value is `log_p`."""
    return -ndtri_exp(np.subtract(log_p, _LOG_2))


def combine_cauchy(log_p: ArrayLike, weights: ArrayLike = 1.0) -> np.ndarray:
    """Return the log p-value of the Cauchy combination (Liu and Xie 2020) along the last axis.

    The statistic is the weighted mean of `cot(pi * p)`, and its null distribution is standard Cauchy. `weights` is
    broadcast to the shape of `log_p`. NaNs and values with zero weight are excluded; if none remains, return NaN.
    """
    values = np.asarray(log_p, float)
    matrix_shape = (-1, values.shape[-1])
    value_matrix = np.ascontiguousarray(values).reshape(matrix_shape)
    weight_matrix = np.full(values.shape, weights, float).reshape(matrix_shape)
    return _combine_cauchy(value_matrix, weight_matrix).reshape(values.shape[:-1])


def adjust_benjamini_hochberg(log_p: np.ndarray) -> np.ndarray:
    """Return the Benjamini-Hochberg log q-values. A NaN is preserved, and does not count as a test.

    SciPy's `false_discovery_control` takes p-values, which underflow.
    """
    test_count = np.count_nonzero(~np.isnan(log_p))
    order = np.argsort(log_p)[:test_count]
    ranks = np.arange(1, test_count + 1)
    adjusted = log_p[order] + np.log(test_count / ranks)
    log_q = np.full(len(log_p), np.nan)
    log_q[order] = np.minimum.accumulate(adjusted[::-1])[::-1]
    return log_q


@define_kernel((float64[:, ::1], float64[:, ::1]), error_model="numpy")
def _combine_cauchy(log_p: np.ndarray, weights: np.ndarray) -> np.ndarray:
    combined = np.empty(len(log_p))
    for row in range(len(combined)):
        min_log_p = _MAX_COMBINED_LOG_P
        for column in range(log_p.shape[1]):
            if weights[row, column] > 0 and log_p[row, column] < min_log_p:
                min_log_p = log_p[row, column]
        # The sum of cotangents is scaled by the minimum p-value, which prevents overflow.
        scaled_sum = 0.0
        weight_sum = 0.0
        for column in range(log_p.shape[1]):
            if not weights[row, column] > 0 or math.isnan(log_p[row, column]):
                continue
            capped_log_p = min(log_p[row, column], _MAX_COMBINED_LOG_P)
            p_value = math.exp(max(capped_log_p, _MIN_COTANGENT_LOG_P))
            scaled_weight = weights[row, column] * math.exp(min_log_p - capped_log_p)
            scaled_sum += scaled_weight * p_value / math.tan(math.pi * p_value)
            weight_sum += weights[row, column]
        if min_log_p < _ASYMPTOTIC_LOG_P:
            combined[row] = min_log_p - math.log(math.pi * scaled_sum / weight_sum)
        else:
            combined[row] = math.log(math.atan2(math.exp(min_log_p), scaled_sum / weight_sum) / math.pi)
    return combined
