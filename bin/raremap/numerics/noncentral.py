"""The upper tail of a weighted sum Q of non-central chi-square variables, by the saddlepoint approximation.

The relative error is about 10% at any distance from the mean. K(t) is the cumulant generating function (CGF) of Q.
"""

import math

import numpy as np
from numba import float64
from scipy.special import log_ndtr

from raremap.kernels import define_kernel

_MAX_ITERATIONS = 100
_CONVERGENCE_TOLERANCE = 1e-10
_MIN_BRACKET_WIDTH = 1e-9
_MAX_ABS_U = 30.0
# The formula for r* is 0 / 0 at the mean. Below this |r|, its limit is used.
_MIN_ABS_R = 0.02
# This value keeps divisors and the arguments of logarithms positive.
_MIN_POSITIVE = 1e-300


def compute_noncentral_log_tails(weights: np.ndarray, df: np.ndarray, shifts: np.ndarray, q: np.ndarray) -> np.ndarray:
    """Return log P(Q > q[row]) for each row of `shifts`, which has shape (row_count, term_count).

    Term k of Q is `weights[k] * chi2(df[k])`, with a non-centrality that adds `shifts[row, k]` to the term's mean.
    """
    max_weight = weights.max()
    return log_ndtr(-_compute_r_star(weights / max_weight, df, shifts / max_weight, q / max_weight))


@define_kernel((float64[::1], float64[::1], float64[:, ::1], float64[::1]), fastmath=True)
def _compute_r_star(weights: np.ndarray, df: np.ndarray, shifts: np.ndarray, q: np.ndarray) -> np.ndarray:
    """Return Barndorff-Nielsen's r* for each row. The maximum weight must be 1.

    Newton's method solves K'(t) = q for u = log(1 - 2 t), starting at the previous row's solution.
    """
    r_star = np.empty(len(q))
    u = 0.0
    for row in range(len(q)):
        lower = -_MAX_ABS_U
        upper = _MAX_ABS_U
        for _ in range(_MAX_ITERATIONS):
            t = -math.expm1(u) / 2
            derivative = _MIN_POSITIVE
            second_derivative = _MIN_POSITIVE
            for term in range(len(weights)):
                tilt_factor = 1 / (1 - 2 * t * weights[term])
                central_mean = df[term] * weights[term] * tilt_factor
                tilted_shift = shifts[row, term] * tilt_factor * tilt_factor
                derivative = derivative + central_mean + tilted_shift
                second_derivative += weights[term] * tilt_factor * (2 * central_mean + 4 * tilted_shift)
            squared_error = (derivative - q[row]) ** 2
            if squared_error < _CONVERGENCE_TOLERANCE * second_derivative or upper - lower < _MIN_BRACKET_WIDTH:
                break
            if derivative > q[row]:
                lower = u
            else:
                upper = u
            log_ratio = math.log(derivative / max(q[row], _MIN_POSITIVE))
            u += 2 * log_ratio * derivative / (second_derivative * (1 - 2 * t))
            if not lower < u < upper:
                u = (lower + upper) / 2
        cgf = 0.0
        third_cumulant = 0.0
        for term in range(len(weights)):
            noncentral_cgf = shifts[row, term] * t / (1 - 2 * t * weights[term])
            cgf += noncentral_cgf - df[term] * math.log1p(-2 * t * weights[term]) / 2
            third_cumulant += weights[term] ** 2 * (8 * df[term] * weights[term] + 24 * shifts[row, term])
        r = math.copysign(math.sqrt(max(2 * (t * q[row] - cgf), 0)), t)
        if abs(r) < _MIN_ABS_R:
            r_star[row] = r + third_cumulant / second_derivative**1.5 / 6
        else:
            r_star[row] = r + math.log(max(t * math.sqrt(second_derivative) / r, 1e-3)) / r
    return r_star
