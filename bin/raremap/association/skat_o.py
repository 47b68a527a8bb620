"""SKAT-O (Lee et al. 2012): the minimum p-value of `Q_rho = (1 - rho) SKAT + rho burden` over a grid of rho.

A is the covariance of the weighted scores, in a tridiagonalising basis whose first vector is constant over the
variables, so that the first coordinate is the burden.
"""

import numpy as np
from scipy.special import chdtri

from raremap.association.components import (
    HIGH_PRECISION_LOG_P,
    HIGH_PRECISION_STEP_COUNT,
    LOW_PRECISION_STEP_COUNT,
    QuadraticForms,
    build_quadratic_forms,
)
from raremap.association.scores import ScoreStatistics
from raremap.association.weights import VariantWeights, compute_maf_weights
from raremap.numerics import log_p
from raremap.numerics.lanczos import Tridiagonal, tridiagonalise_covariance
from raremap.numerics.noncentral import compute_noncentral_log_tails

RHO_GRID = np.array([0, 0.01, 0.04, 0.09, 0.25, 0.5, 0.999])
_QUADRATURE_NODES, _QUADRATURE_WEIGHTS = np.polynomial.legendre.leggauss(32)
# The quantiles need the minimum p-value itself, which underflows below this.
_MIN_INTEGRABLE_LOG_P = -700
# Below these relative variances, the burden or the component orthogonal to it is rounding error.
_MIN_BURDEN_VARIANCE_FRACTION = 1e-9
_MIN_ORTHOGONAL_VARIANCE_FRACTION = 1e-14
_MIN_QUADRATURE_WEIGHT = 1e-300


def run_skat_o(statistics: ScoreStatistics, weights: VariantWeights) -> dict[str, float]:
    """Run SKAT-O under the Beta(1, 25) weights."""
    forms = build_quadratic_forms(statistics, compute_maf_weights(statistics.maf)[None])
    return {"skato": compute_skat_o_log_p(forms, robust=statistics.calibration.is_robust)}


def compute_skat_o_log_p(forms: QuadraticForms, *, robust: bool) -> float:
    """Return the log p-value for `forms` of one weighting. Unless `robust`, use Lee et al.'s approximations."""
    approximate_log_p = _compute_log_p(forms, step_count=2 * LOW_PRECISION_STEP_COUNT, robust=robust)
    if approximate_log_p < HIGH_PRECISION_LOG_P:
        return _compute_log_p(forms, step_count=HIGH_PRECISION_STEP_COUNT, robust=robust)
    return approximate_log_p


def _compute_log_p(forms: QuadraticForms, *, step_count: int, robust: bool) -> float:
    """Return the log p-value from `step_count` Lanczos steps."""
    scores = forms.weighted_scores[0]
    variable_count = int(np.count_nonzero(forms.weights))
    matrix = tridiagonalise_covariance(forms.covariance, forms.weights, step_count)
    mixtures = _apply_rho_grid(matrix, variable_count).build_mixture()
    q_statistics = (1 - RHO_GRID) * (scores @ scores) + RHO_GRID * scores.sum() ** 2
    min_log_p = mixtures.compute_log_tail(q_statistics).min()
    bonferroni_log_p = min(min_log_p + np.log(len(RHO_GRID)), 0)
    q_means = mixtures.compute_power_sum(1)
    has_burden_variance = matrix.diagonal[0, 0] > _MIN_BURDEN_VARIANCE_FRACTION * q_means[0]
    if variable_count == 1 or not has_burden_variance:
        return min_log_p
    if min_log_p < _MIN_INTEGRABLE_LOG_P:
        return bonferroni_log_p
    # The quantile of each Q_rho at the minimum p-value, from the chi-square with the same mean, variance and kurtosis.
    square_sums = mixtures.compute_power_sum(2)
    degrees_of_freedom = square_sums**2 / mixtures.compute_power_sum(4)
    centred_quantiles = chdtri(degrees_of_freedom, np.exp(min_log_p)) - degrees_of_freedom
    quantiles = q_means + centred_quantiles * np.sqrt(square_sums / degrees_of_freedom)
    if robust:
        quantiles = mixtures.compute_quantiles(min_log_p, start=quantiles)
    log_tail = _integrate_skat_o_tail(matrix, variable_count, quantiles, robust=robust)
    return float(np.clip(log_tail, min_log_p, bonferroni_log_p))


def _apply_rho_grid(matrix: Tridiagonal, variable_count: int) -> Tridiagonal:
    """Return `R^1/2 A R^1/2` for each rho, where `R = (1 - rho) I + rho 11'` is diagonal in the basis of A."""
    r_diagonal = np.outer(1 - RHO_GRID, np.ones(matrix.diagonal.shape[1]))
    r_diagonal[:, 0] += RHO_GRID * variable_count
    return Tridiagonal(
        matrix.diagonal * r_diagonal,
        matrix.off_diagonal * np.sqrt(r_diagonal[:, :-1] * r_diagonal[:, 1:]),
        matrix.remainder_sum * (1 - RHO_GRID),
        matrix.remainder_square_sum * (1 - RHO_GRID) ** 2,
    )


def _integrate_skat_o_tail(matrix: Tridiagonal, variable_count: int, quantiles: np.ndarray, *, robust: bool) -> float:
    """Return log P(some Q_rho exceeds its quantile), by integrating over the burden's z.

    Given z, SKAT is `A[0, 0] z^2` plus the squared norm of a normal vector, whose covariance is A with the burden
    regressed out and whose mean is proportional to z. If `robust`, that norm has its exact non-central distribution.
    Lee et al. instead scale the central one by the variance that the mean adds at z = 1, which makes the p-value too
    small in the far tail.
    """
    burden_variance = matrix.diagonal[0, 0]
    explained_variance = matrix.off_diagonal[0, 0] ** 2 / burden_variance
    diagonal = matrix.diagonal[:, 1:].copy()
    diagonal[0, 0] -= explained_variance
    conditional_matrix = Tridiagonal(
        diagonal, matrix.off_diagonal[:, 1:], matrix.remainder_sum, matrix.remainder_square_sum
    )
    central = conditional_matrix.build_mixture()
    central_mean = central.compute_power_sum(1)[0]
    central_variance = 2 * central.compute_power_sum(2)[0]
    if not central_variance > _MIN_ORTHOGONAL_VARIANCE_FRACTION * burden_variance**2:
        return -np.inf

    # The coefficient of z^2 in each Q_rho. Beyond `max_z`, that term alone exceeds a quantile.
    skat_coefficient = burden_variance if robust else burden_variance + explained_variance
    z_coefficients = RHO_GRID * variable_count * burden_variance + (1 - RHO_GRID) * skat_coefficient
    max_z = np.sqrt(max((quantiles / z_coefficients).min(), 0))
    z = (_QUADRATURE_NODES + 1) / 2 * max_z
    skat_threshold = ((quantiles[:, None] - z_coefficients[:, None] * z**2) / (1 - RHO_GRID[:, None])).min(axis=0)

    if robust:
        eigenvalues = np.r_[central.weights[0], central.remainder_scale]
        degrees_of_freedom = np.r_[np.ones(diagonal.size), central.remainder_df]
        mean_fractions = np.r_[conditional_matrix.compute_first_vector_fractions(), 0]
        squared_means = np.outer(explained_variance * z**2, mean_fractions)
        conditional_log_tails = compute_noncentral_log_tails(
            eigenvalues, degrees_of_freedom, squared_means, skat_threshold
        )
    else:
        added_variance = 4 * explained_variance * max(diagonal[0, 0], 0)
        sd_ratio = np.sqrt(central_variance / (central_variance + added_variance))
        conditional_log_tails = central.compute_log_tail((skat_threshold - central_mean) * sd_ratio + central_mean)
    log_weights = np.log(_QUADRATURE_WEIGHTS * max_z / np.sqrt(2 * np.pi) + _MIN_QUADRATURE_WEIGHT)
    log_integral = np.logaddexp.reduce(conditional_log_tails - z**2 / 2 + log_weights)
    return np.logaddexp(log_integral, log_p.from_z(max_z))
