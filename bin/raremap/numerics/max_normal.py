"""The upper tail of the maximum of correlated standard normal variables."""

import functools
import math

import numpy as np
from scipy.special import ndtri_exp

_TOTAL_DRAW_COUNT = 2048
# The jitter permits the Cholesky factorisation of a singular correlation matrix.
_CHOLESKY_JITTER = 1e-8
# A p-value of 1 would make the threshold infinite.
_MAX_LOG_P = -1e-12


def compute_max_normal_log_tail(correlation: np.ndarray, log_p: float) -> float:
    """Return the log probability that any variable exceeds the threshold whose marginal tail is `exp(log_p)`.

    The method is importance sampling (Owen, Maximov and Chertkov 2019): condition each variable in turn on exceeding
    the threshold, and average the reciprocal of the count of variables that exceed it. The relative error is about 2%,
    and does not grow in the tail.
    """
    variable_count = len(correlation)
    standard_normals, log_uniforms = _generate_fixed_draws(variable_count)
    cholesky_factor = np.linalg.cholesky(correlation + _CHOLESKY_JITTER * np.eye(variable_count)).astype(np.float32)
    # The axes are the conditioned variable, the variable and the draw.
    draws = cholesky_factor @ standard_normals
    log_p = min(log_p, _MAX_LOG_P)
    threshold = np.float32(-ndtri_exp(log_p))

    variable_indices = np.arange(variable_count)
    conditioned_values = -ndtri_exp(log_p + log_uniforms)
    shifts = conditioned_values - draws[variable_indices, variable_indices]
    draws += correlation.astype(np.float32)[:, :, None] * shifts.astype(np.float32)[:, None, :]

    exceedance_counts = (draws > threshold).sum(axis=1, dtype=np.int16)
    effective_test_count = variable_count * np.mean(1 / np.maximum(exceedance_counts, 1))
    return float(np.clip(log_p + np.log(effective_test_count), log_p, 0))


@functools.lru_cache(maxsize=64)
def _generate_fixed_draws(variable_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return standard normal draws, and the logs of a uniform grid. The constant seed makes the tail deterministic."""
    draw_count = math.ceil(_TOTAL_DRAW_COUNT / variable_count)
    rng = np.random.default_rng(0)
    standard_normals = rng.standard_normal((variable_count, variable_count, draw_count), np.float32)
    log_uniforms = np.log((np.arange(draw_count) + 0.5) / draw_count)
    return standard_normals, log_uniforms
