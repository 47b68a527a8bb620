"""The scale and the shape of a quantitative trait's residuals.

Score tests assume one residual distribution for all samples. A rare variant's carriers mostly share an ancestry, so
its test is inflated if that ancestry's variance is larger.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from raremap.cohort.covariates import build_design_matrix
from raremap.cohort.traits import compute_normal_scores

_MAX_VARIANCE_P = 0.01
# A PC that a few samples dominate must not give them extreme weights, so the scales are clipped at this rank.
_SCALE_CLIP_RANK = 10
_MAX_SCALE_RATIO = 10.0
_MAX_NORMALITY_P = 1e-4
_MAX_NORMAL_SKEWNESS = 0.3
_MAX_NORMAL_KURTOSIS = 0.6
# The residuals of tied trait values are ordered by the covariates alone, and their ranks are then a nonlinear function
# of ancestry, which no linear adjustment removes.
_MAX_TIED_FRACTION = 0.1


@dataclass(frozen=True)
class ResidualShape:
    """The standardised third and fourth cumulants of some residuals."""

    skewness: float
    kurtosis: float
    """The excess over the normal distribution's."""
    is_normal: bool
    """False if either cumulant is large, and Jarque and Bera's test rejects normality."""


@dataclass(frozen=True)
class ResidualScales:
    """Each sample's residual SD relative to the cohort's. All are 1 unless the variance differs by ancestry."""

    values: np.ndarray
    p_value: float

    @property
    def are_unequal(self) -> bool:
        """Whether the variance was modelled."""
        return self.p_value < _MAX_VARIANCE_P


def compute_residuals(design: pd.DataFrame, y: np.ndarray) -> np.ndarray:
    """Return the residuals of the least-squares regression of `y` on `design`."""
    matrix = design.to_numpy()
    return y - matrix @ np.linalg.lstsq(matrix, y)[0]


def has_frequent_ties(y: np.ndarray) -> bool:
    """Return whether one value of the trait is so frequent that its residuals cannot be ranked."""
    return int(np.unique_counts(y).counts.max()) > max(_MAX_TIED_FRACTION * len(y), 1)


def describe_shape(residuals: np.ndarray) -> ResidualShape:
    """Return the shape of `residuals`, which must vary."""
    standardised = (residuals - residuals.mean()) / residuals.std()
    skewness = float(np.mean(standardised**3))
    kurtosis = float(np.mean(standardised**4) - 3)
    p_value = chdtrc(2, len(residuals) * (skewness**2 / 6 + kurtosis**2 / 24))
    is_large = abs(skewness) > _MAX_NORMAL_SKEWNESS or kurtosis > _MAX_NORMAL_KURTOSIS
    return ResidualShape(skewness, kurtosis, is_normal=not (is_large and p_value < _MAX_NORMALITY_P))


def estimate_scales(residuals: np.ndarray, ancestry: pd.DataFrame, *, power: int) -> ResidualScales:
    """Test whether the size of `residuals` depends on the columns of `ancestry`, and if so, fit a log-linear model.

    The test is Koenker's, on the absolute residuals, so it does not assume normality. The model is for the mean of
    `abs(residuals) ** power`: 2 gives the variance, and 1 is less sensitive to a long tail.
    """
    predictors, _ = build_design_matrix(ancestry)
    magnitudes = np.abs(residuals) / residuals.std()
    p_value = 1.0
    if predictors.shape[1] > 1 and magnitudes.var():
        explained_fraction = 1 - compute_residuals(predictors, magnitudes).var() / magnitudes.var()
        p_value = max(chdtrc(predictors.shape[1] - 1, len(residuals) * explained_fraction), np.finfo(float).tiny)
    if not p_value < _MAX_VARIANCE_P:
        return ResidualScales(np.ones(len(residuals)), p_value)
    # statsmodels is slow to import.
    from statsmodels.genmod.families import Poisson
    from statsmodels.genmod.generalized_linear_model import GLM

    # The quasi-Poisson fit reproduces the mean of every label, and is concave.
    scales = GLM(magnitudes**power, predictors.to_numpy(), family=Poisson()).fit().mu ** (1 / power)
    scales = np.clip(scales, *np.sort(scales)[[_SCALE_CLIP_RANK - 1, -_SCALE_CLIP_RANK]])
    scales = np.maximum(scales, scales.max() / _MAX_SCALE_RATIO)
    return ResidualScales(scales / np.sqrt(np.mean(scales**2)), p_value)


def rank_residuals(y: np.ndarray, residuals: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Return `y` with `residuals / scales` replaced by normal scores of the same SD."""
    standardised = residuals / scales
    # Rounding keeps the ties of samples with the same trait value and covariates.
    normal_scores = compute_normal_scores((standardised / standardised.std()).round(10))
    return y - residuals + scales * standardised.std() * normal_scores
