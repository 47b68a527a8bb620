"""Null distributions of a score: the asymptotic ones, and the saddlepoint approximation.

A calibrated z is the standard normal deviate with the same sign and two-sided p-value as the score.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, Protocol, Self

import numpy as np
from scipy import sparse
from scipy.special import stdtr

from raremap.numerics import crossproducts, log_p
from raremap.numerics.saddlepoint import ResidualDistribution

# Up to this absolute z, the normal approximation is used in place of the saddlepoint.
SADDLEPOINT_MIN_Z = 2.0
# Limits the dense (burden_count, sample_count) matrix of one saddlepoint batch.
_MAX_BATCH_ELEMENTS = 1 << 20
_MIN_STUDENT_P = 1e-300
_MIN_RESIDUAL_CHI_SQUARE = 1e-9


class Calibration(Protocol):
    """The null distribution of the scores of one variant set."""

    is_robust: ClassVar[bool]
    """Whether scores may be far from normal, so that tests which assume normality must correct for it."""

    def calibrate_burden_z(self, z: np.ndarray, *, weights: np.ndarray, score: np.ndarray) -> np.ndarray:
        """Calibrate `z`, the standardised `weights @ score`. `weights` has shape (burden_count, variant_count)."""

    def calibrate_variant_z(self, z: np.ndarray, *, indices: np.ndarray, score: np.ndarray) -> np.ndarray:
        """Calibrate `z`, the standardised `score[indices]`."""

    def compute_variant_log_p(self, z: np.ndarray) -> np.ndarray:
        """Return the two-sided log p-values of single variants from their calibrated `z`."""

    def select_variants(self, indices: np.ndarray) -> Self:
        """Return the calibration of a subset of the variants."""


@dataclass(frozen=True)
class NormalCalibration:
    """The asymptotic normal distribution of the scores."""

    is_robust: ClassVar[bool] = False

    def calibrate_burden_z(self, z: np.ndarray, *, weights: np.ndarray, score: np.ndarray) -> np.ndarray:
        """Return `z` unchanged."""
        return z

    def calibrate_variant_z(self, z: np.ndarray, *, indices: np.ndarray, score: np.ndarray) -> np.ndarray:
        """Return `z` unchanged."""
        return z

    def compute_variant_log_p(self, z: np.ndarray) -> np.ndarray:
        """Return two-sided normal log p-values."""
        return log_p.from_z(z)

    def select_variants(self, indices: np.ndarray) -> Self:
        """Return this calibration, which does not depend on the variants."""
        return self


@dataclass(frozen=True)
class StudentCalibration(NormalCalibration):
    """The normal calibration of a linear model, with the exact t test for single variants."""

    degrees_of_freedom: int
    """The residual degrees of freedom, df, of the null model."""

    def compute_variant_log_p(self, z: np.ndarray) -> np.ndarray:
        """Return log p-values of `t^2 = z^2 (df - 1) / (df - z^2)`, or the normal ones where those underflow."""
        chi_square = z**2
        residual_chi_square = np.maximum(self.degrees_of_freedom - chi_square, _MIN_RESIDUAL_CHI_SQUARE)
        t = np.sqrt(chi_square * (self.degrees_of_freedom - 1) / residual_chi_square)
        student_p = 2 * stdtr(self.degrees_of_freedom - 1, -t)
        return np.log(student_p, out=log_p.from_z(z), where=student_p > _MIN_STUDENT_P)


@dataclass(frozen=True)
class SaddlepointCalibration:
    """The saddlepoint approximation, from the genotypes and the null distribution of each sample's residual."""

    is_robust: ClassVar[bool] = True

    genotypes: sparse.csc_array
    """Shape (sample_count, variant_count)."""
    projection: np.ndarray
    """The regression of each variant on the null model's basis, of shape (variant_count, covariate_count)."""
    transposed_basis: np.ndarray
    """That basis in float32, of shape (covariate_count, sample_count)."""
    get_residual_distribution: Callable[[], ResidualDistribution]
    """Called only for a score in the tail, since the distribution of a quantitative trait is slow to tabulate."""

    def calibrate_burden_z(self, z: np.ndarray, *, weights: np.ndarray, score: np.ndarray) -> np.ndarray:
        """Return `z` with its values beyond `SADDLEPOINT_MIN_Z` replaced by the saddlepoint's."""
        calibrated_z = z.copy()
        for batch in self._batch_saddlepoint_indices(z):
            calibrated_z[batch] = self._compute_saddlepoint_z(weights[batch], score, z[batch])
        return calibrated_z

    def calibrate_variant_z(self, z: np.ndarray, *, indices: np.ndarray, score: np.ndarray) -> np.ndarray:
        """Return `z` with its values beyond `SADDLEPOINT_MIN_Z` replaced by the saddlepoint's."""
        calibrated_z = z.copy()
        for batch in self._batch_saddlepoint_indices(z):
            one_hot_weights = (indices[batch, None] == np.arange(len(score))).astype(float)
            calibrated_z[batch] = self._compute_saddlepoint_z(one_hot_weights, score, z[batch])
        return calibrated_z

    def compute_variant_log_p(self, z: np.ndarray) -> np.ndarray:
        """Return two-sided normal log p-values, which are the saddlepoint's because `z` is calibrated."""
        return log_p.from_z(z)

    def select_variants(self, indices: np.ndarray) -> Self:
        """Return the calibration of a subset of the variants."""
        return replace(self, genotypes=self.genotypes[:, indices], projection=self.projection[indices])

    def _batch_saddlepoint_indices(self, z: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the indices of the values of `z` beyond `SADDLEPOINT_MIN_Z`, in batches."""
        tail_indices = np.flatnonzero(np.abs(z) > SADDLEPOINT_MIN_Z)
        batch_size = max(_MAX_BATCH_ELEMENTS // self.genotypes.shape[0], 1)
        for start in range(0, len(tail_indices), batch_size):
            yield tail_indices[start : start + batch_size]

    def _compute_saddlepoint_z(self, weights: np.ndarray, score: np.ndarray, z: np.ndarray) -> np.ndarray:
        adjusted_burdens, burden_scores = self._adjust_burdens(weights, score, z)
        log_p_values = self.get_residual_distribution().compute_log_p(adjusted_burdens, burden_scores)
        return np.sign(burden_scores) * log_p.to_z(log_p_values)

    def _adjust_burdens(self, weights: np.ndarray, score: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each sample's burden minus its regression on the covariates, and the burdens' scores."""
        adjusted_burdens = (weights @ -self.projection).astype(np.float32) @ self.transposed_basis
        crossproducts.add_combinations(adjusted_burdens, weights, self.genotypes)
        return adjusted_burdens, weights @ score


@dataclass(frozen=True)
class RescaledSaddlepointCalibration(SaddlepointCalibration):
    """The saddlepoint approximation of a mixed model.

    Whitened residuals, and binary ones given the random effects, are treated as independent. Their tail probability is
    taken at the score that has the same z as the exact one.
    """

    whiten_samples: Callable[[np.ndarray], np.ndarray]

    def _adjust_burdens(self, weights: np.ndarray, score: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        variance = self.get_residual_distribution().variance
        burdens = np.zeros((len(weights), len(variance)), np.float32)
        crossproducts.add_combinations(burdens, weights, self.genotypes)
        burdens = np.ascontiguousarray(self.whiten_samples(burdens.T).T, np.float32)
        projection = np.multiply(burdens, variance, dtype=np.float32) @ self.transposed_basis.T
        burdens -= projection @ self.transposed_basis
        return burdens, z * np.sqrt(burdens**2 @ variance)
