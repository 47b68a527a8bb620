"""The hierarchical model of variant effects (Capanu and Begg 2011).

    link(E y) = X alpha + G beta
    beta = Z gamma + delta
    delta ~ Normal(0, tau^2)

`tau` is the median of its posterior, from Laplace's approximation on a grid. With `tau` fixed, pseudo-likelihood gives
the effects. The priors are in units of the likelihood's `effect_scale`: log odds, or the residual SD.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import cho_factor, cho_solve

from raremap.association.null import NullModel
from raremap.numerics.crossproducts import compute_gram_matrix, multiply_transposed

# The SD of the half-normal prior on tau.
_TAU_PRIOR_SD = 1.0
# The SD of the normal prior on gamma, which keeps the effect of a class that occurs only in cases finite.
_GAMMA_PRIOR_SD = 1.0
_TAU_GRID = np.array([0.01, 0.04, 0.08, 0.14, 0.22, 0.32, 0.45, 0.62, 0.85, 1.15, 1.55, 2.1, 3.0])
# The grid search stops when the log posterior density of tau is this far below its maximum.
_MAX_LOG_DENSITY_DECREASE = 8.0
_INTERPOLATION_POINT_COUNT = 2000
_MAX_NEWTON_STEPS = 50
# Both are on the squared Newton decrement.
_GRID_TOLERANCE = 0.02
_FINAL_TOLERANCE = 1e-8
_STEP_HALVING_TOLERANCE = 1e-9


@dataclass(frozen=True)
class VariantEffects:
    """The posterior mode and SD of every variant's effect, and `tau`, on the scale of the linear predictor."""

    beta: np.ndarray
    se: np.ndarray
    tau: float
    offset: np.ndarray
    """Every sample's linear predictor without the variants."""


@dataclass(frozen=True)
class _PosteriorMode:
    """The mode for one value of `tau`."""

    coefficients: np.ndarray
    """Those of the null model's covariate basis, followed by those of the variants."""
    hessian_factor: tuple[np.ndarray, bool]
    """The Cholesky factor of the negated Hessian, as `cho_factor` returns it."""
    log_evidence: float


class _HierarchicalModel:
    """The log posterior of one gene's coefficients, given `tau`."""

    def __init__(self, null: NullModel, genotypes: sparse.csc_array, annotations: np.ndarray) -> None:
        self._null = null
        self._genotypes = genotypes
        self._annotations = annotations
        self.covariate_count = null.basis.shape[1]
        self.coefficient_count = self.covariate_count + genotypes.shape[1]

    def compute_offset(self, coefficients: np.ndarray) -> np.ndarray:
        """Return every sample's linear predictor without the variants."""
        return self._null.linear_predictor + self._null.basis @ coefficients[: self.covariate_count]

    def find_mode(self, tau: float, *, start: np.ndarray, tolerance: float) -> _PosteriorMode:
        """Maximise the log posterior by Newton's method with step halving."""
        prior_precision, prior_log_determinant = self._compute_prior_precision(tau)
        coefficients = start
        log_posterior, sample_gradient, hessian_weights = self._evaluate_posterior(coefficients, prior_precision)
        for _ in range(_MAX_NEWTON_STEPS):
            hessian_factor = cho_factor(self._compute_hessian(hessian_weights, prior_precision), overwrite_a=True)
            beta_gradient = sample_gradient @ self._genotypes - prior_precision @ coefficients[self.covariate_count :]
            gradient = np.concatenate([sample_gradient @ self._null.basis, beta_gradient])
            step = cho_solve(hessian_factor, gradient)
            squared_decrement = step @ gradient
            min_log_posterior = log_posterior - _STEP_HALVING_TOLERANCE
            trial = self._evaluate_posterior(coefficients + step, prior_precision)
            while trial[0] < min_log_posterior:
                step /= 2
                trial = self._evaluate_posterior(coefficients + step, prior_precision)
            coefficients = coefficients + step
            log_posterior, sample_gradient, hessian_weights = trial
            if squared_decrement < tolerance or self._null.likelihood.is_quadratic:
                break
        half_log_determinant = np.log(hessian_factor[0].diagonal()).sum()
        log_evidence = log_posterior + prior_log_determinant / 2 - half_log_determinant
        return _PosteriorMode(coefficients, hessian_factor, log_evidence)

    def _compute_prior_precision(self, tau: float) -> tuple[np.ndarray, float]:
        """Return the precision of the prior on `beta`, with `gamma` integrated out, and its log determinant."""
        annotations = self._annotations
        variant_count, annotation_count = annotations.shape
        delta_variance = (tau * self._null.likelihood.effect_scale) ** 2
        # By the Woodbury identity, only this matrix of annotations has to be inverted.
        ridge_gram = annotations.T @ annotations + (tau / _GAMMA_PRIOR_SD) ** 2 * np.eye(annotation_count)
        precision = (np.eye(variant_count) - annotations @ np.linalg.solve(ridge_gram, annotations.T)) / delta_variance
        gamma_log_determinant = np.linalg.slogdet(ridge_gram * (_GAMMA_PRIOR_SD / tau) ** 2).logabsdet
        return precision, -(gamma_log_determinant + variant_count * np.log(delta_variance))

    def _evaluate_posterior(
        self, coefficients: np.ndarray, prior_precision: np.ndarray
    ) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the log posterior up to a constant, and the likelihood's gradient and Hessian weights by sample."""
        beta = coefficients[self.covariate_count :]
        predictor = self.compute_offset(coefficients) + self._genotypes @ beta
        log_likelihood, sample_gradient, hessian_weights = self._null.likelihood.compute_derivatives(predictor)
        return log_likelihood - 0.5 * beta @ prior_precision @ beta, sample_gradient, hessian_weights

    def _compute_hessian(self, hessian_weights: np.ndarray, prior_precision: np.ndarray) -> np.ndarray:
        """Return the negated Hessian of the log posterior in all coefficients."""
        weighted_basis = self._null.basis * hessian_weights[:, None]
        covariate_block = weighted_basis.T @ self._null.basis
        cross_block = multiply_transposed(self._genotypes, weighted_basis)
        variant_block = compute_gram_matrix(self._genotypes, hessian_weights) + prior_precision
        return np.block([[covariate_block, cross_block.T], [cross_block, variant_block]])


def fit_hierarchical_model(null: NullModel, genotypes: sparse.csc_array, annotations: np.ndarray) -> VariantEffects:
    """Estimate the variants' effects from their whitened `genotypes`.

    `annotations` has shape (variant_count, annotation_count), with an intercept.
    """
    model = _HierarchicalModel(null, genotypes, annotations)
    grid_coefficients, log_densities = _search_tau_grid(model)
    grid = _TAU_GRID[: len(log_densities)]
    tau = _compute_posterior_median(grid, log_densities)
    nearest_index = np.abs(grid - tau).argmin()
    mode = model.find_mode(tau, start=grid_coefficients[nearest_index], tolerance=_FINAL_TOLERANCE)
    variances = cho_solve(mode.hessian_factor, np.eye(model.coefficient_count)).diagonal()
    return VariantEffects(
        beta=mode.coefficients[model.covariate_count :],
        se=np.sqrt(variances[model.covariate_count :]),
        tau=tau * null.likelihood.effect_scale,
        offset=model.compute_offset(mode.coefficients),
    )


def _search_tau_grid(model: _HierarchicalModel) -> tuple[list[np.ndarray], list[float]]:
    """Return the mode and the log posterior density of `tau` along `_TAU_GRID`, until the density is negligible."""
    coefficients = np.zeros(model.coefficient_count)
    grid_coefficients = []
    log_densities = []
    for tau in _TAU_GRID:
        mode = model.find_mode(tau, start=coefficients, tolerance=_GRID_TOLERANCE)
        coefficients = mode.coefficients
        grid_coefficients.append(coefficients)
        log_densities.append(mode.log_evidence - (tau / _TAU_PRIOR_SD) ** 2 / 2)
        if log_densities[-1] < max(log_densities) - _MAX_LOG_DENSITY_DECREASE:
            break
    return grid_coefficients, log_densities


def _compute_posterior_median(grid: np.ndarray, log_densities: list[float]) -> float:
    """Return the median of the log-linearly interpolated density, but at least the first point of `grid`."""
    points = np.linspace(0, grid[-1], _INTERPOLATION_POINT_COUNT)
    cumulative_mass = np.exp(np.interp(points, grid, log_densities) - max(log_densities)).cumsum()
    median = float(np.interp(cumulative_mass[-1] / 2, cumulative_mass, points))
    return max(median, grid[0])
