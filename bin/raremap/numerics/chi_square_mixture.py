"""The upper tail of a weighted sum Q of chi-square variables, to about six digits at any distance from the mean.

With K the cumulant generating function (CGF) of Q, P(Q > q) is the integral of exp(K(t) - t q) / (2 pi i t) along any
upward contour that crosses the real axis between 0 and K's first singularity. The contour used here is a hyperbola
through the integrand's saddlepoint that opens to the right. On it the integrand decays quickly without oscillating,
so a trapezoid rule with few nodes is sufficient.
"""

import cmath
import math
from dataclasses import dataclass

import numpy as np
from numba import float64
from scipy.special import ndtri_exp

from raremap.kernels import define_kernel

_NODE_SPACING = 0.16
# The ratio of the real part to the imaginary part along the contour's asymptotes.
_CONTOUR_ASPECT_RATIO = 0.45
# NumPy's vectorised functions round differently on some processors, which would change the kernel's cache key.
_NODE_COSH = np.array([math.cosh(_NODE_SPACING * node) for node in range(1, 200)])
_NODE_SINH = np.array([math.sinh(_NODE_SPACING * node) for node in range(1, 200)])
_INTEGRATION_TOLERANCE = 1e-8
_MAX_NEWTON_ITERATIONS = 100
# The integral is the same on every contour, so an approximate saddlepoint is sufficient.
_SADDLEPOINT_TOLERANCE = 1e-3
_MAX_SECANT_ITERATIONS = 20
_QUANTILE_Z_TOLERANCE = 0.02


@dataclass(frozen=True)
class ChiSquareMixture:
    """One distribution for each row: `sum_j weights[row, j] * chi2(1) + remainder_scale * chi2(remainder_df)`."""

    weights: np.ndarray
    """Non-negative, of shape (row_count, term_count)."""
    remainder_scale: np.ndarray
    """Shape (row_count,)."""
    remainder_df: np.ndarray
    """The remainder's degrees of freedom, of shape (row_count,)."""

    def compute_power_sum(self, power: int) -> np.ndarray:
        """Return each row's sum of `weight**power`, in which the remainder counts as `remainder_df` terms."""
        return (self.weights**power).sum(axis=1) + self.remainder_df * self.remainder_scale**power

    def compute_log_tail(self, q: np.ndarray) -> np.ndarray:
        """Return log P(Q > q), or NaN for a row with no positive weight.

        `q` has one value for each row. If there is a single row, `q` may have any length.
        """
        return _compute_log_tails(self.weights, self.remainder_scale, self.remainder_df, q)

    def compute_quantiles(self, log_tail: float, start: np.ndarray) -> np.ndarray:
        """Return each row's q for which log P(Q > q) equals `log_tail`, from the initial estimates `start`.

        The secant method is applied to the tail's normal quantile as a function of sqrt(q), which is nearly linear.
        """
        # The upper limits on log tails keep the normal quantiles finite.
        target_z = ndtri_exp(min(log_tail, -1e-9))

        def compute_z_error(sqrt_q: np.ndarray) -> np.ndarray:
            return ndtri_exp(np.minimum(self.compute_log_tail(sqrt_q**2), -1e-12)) - target_z

        previous_sqrt_q = np.sqrt(np.maximum(start, 1e-6 * self.compute_power_sum(1)))
        previous_error = compute_z_error(previous_sqrt_q)
        sqrt_q = 1.02 * previous_sqrt_q
        for _ in range(_MAX_SECANT_ITERATIONS):
            error = compute_z_error(sqrt_q)
            step = np.divide(
                error * (sqrt_q - previous_sqrt_q),
                error - previous_error,
                out=np.zeros(len(sqrt_q)),
                where=error != previous_error,
            )
            previous_sqrt_q = sqrt_q
            previous_error = error
            sqrt_q = np.clip(sqrt_q - step, sqrt_q / 2, sqrt_q * 2)
            if np.abs(error).max() < _QUANTILE_Z_TOLERANCE:
                break
        return sqrt_q**2


@define_kernel((float64[:, ::1], float64[::1], float64[::1], float64[::1]))
def _compute_log_tails(
    weights: np.ndarray, remainder_scale: np.ndarray, remainder_df: np.ndarray, q: np.ndarray
) -> np.ndarray:
    log_tails = np.empty(len(q))
    scaled_weights = np.empty(weights.shape[1])
    for index in range(len(q)):
        row = index % len(weights)
        max_weight = remainder_scale[row]
        for weight in weights[row]:
            if weight > max_weight or math.isnan(weight):
                max_weight = weight
        log_tails[index] = np.nan
        if max_weight > 0:
            for column in range(len(scaled_weights)):
                scaled_weights[column] = weights[row, column] / max_weight
            log_tails[index] = _integrate_log_tail(
                scaled_weights, remainder_scale[row] / max_weight, remainder_df[row], q[index] / max_weight
            )
    return log_tails


@define_kernel()
def _integrate_log_tail(weights: np.ndarray, remainder_scale: float, remainder_df: float, q: float) -> float:
    """Return log P(Q > q) for a maximum weight of 1. If q is below the mean, the lower tail is integrated."""
    if q < 1e-20:
        return 0.0
    weight_sum = 0.0
    for weight in weights:
        weight_sum += weight
    is_upper_tail = q > weight_sum + remainder_scale * remainder_df
    saddlepoint, second_derivative = _find_saddlepoint(weights, remainder_scale, remainder_df, q, is_upper_tail)
    width = 1 / math.sqrt(second_derivative)
    log_peak = _compute_cgf(weights, remainder_scale, remainder_df, saddlepoint + 0j).real - saddlepoint * q
    # The contour is symmetric about the real axis, so the sum covers its upper half and half of the central node.
    total = 0.5 / saddlepoint
    for node in range(len(_NODE_COSH)):
        cosh = _NODE_COSH[node]
        sinh = _NODE_SINH[node]
        t = saddlepoint + width * complex(_CONTOUR_ASPECT_RATIO * (cosh - 1), sinh)
        exponent = _compute_cgf(weights, remainder_scale, remainder_df, t) - t * q - log_peak
        term = cmath.exp(exponent) * complex(cosh, -_CONTOUR_ASPECT_RATIO * sinh) / t
        total += term.real
        if abs(term.real) + abs(term.imag) < _INTEGRATION_TOLERANCE * abs(total):
            break
    log_integral = log_peak + math.log(abs(total) * width * _NODE_SPACING / math.pi)
    return log_integral if is_upper_tail else math.log1p(-math.exp(log_integral))


@define_kernel(fastmath=True)
def _find_saddlepoint(
    weights: np.ndarray, remainder_scale: float, remainder_df: float, q: float, is_upper_tail: bool
) -> tuple[float, float]:
    """Return the t that minimises K(t) - t q - log|t|, and the second derivative at t. The upper tail has t > 0."""
    if is_upper_tail:
        lower = 0.0
        upper = 0.5
    else:
        lower = -(len(weights) + remainder_df + 2) / q
        upper = 0.0
    t = (lower + upper) / 2
    second_derivative = 1.0
    for _ in range(_MAX_NEWTON_ITERATIONS):
        term = remainder_scale / (1 - 2 * t * remainder_scale)
        derivative = remainder_df * term - q - 1 / t
        second_derivative = 2 * remainder_df * term**2 + 1 / t**2
        for weight in weights:
            term = weight / (1 - 2 * t * weight)
            derivative += term
            second_derivative += 2 * term**2
        if derivative**2 < _SADDLEPOINT_TOLERANCE * second_derivative:
            break
        if derivative > 0:
            upper = t
        else:
            lower = t
        t -= derivative / second_derivative
        if not lower < t < upper:
            t = (lower + upper) / 2
    return t, second_derivative


@define_kernel()
def _compute_cgf(weights: np.ndarray, remainder_scale: float, remainder_df: float, t: complex) -> complex:
    """Return K(t) for Im t >= 0.

    The sum of logarithms is computed as one logarithm of a product. The product's winding count about 0 selects the
    branch.
    """
    product = 1 + 0j
    winding_count = 0
    log_scale = 0.0
    for weight in weights:
        was_below_axis = product.imag < 0
        product *= 1 - 2 * weight * t
        winding_count += was_below_axis and product.imag >= 0
        magnitude = abs(product.real) + abs(product.imag)
        if not 1e-100 < magnitude < 1e100:
            product /= magnitude
            log_scale += math.log(magnitude)
    remainder_term = remainder_df * cmath.log(1 - 2 * remainder_scale * t) if remainder_df else 0j
    return -0.5 * (cmath.log(product) + log_scale - 2j * math.pi * winding_count + remainder_term)
