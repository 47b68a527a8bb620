"""The adaptive test: a burden test, SKAT and ACAT-V under learned variant weights, one for each effect model."""

import numpy as np

from raremap.association.components import compute_components
from raremap.association.registry import ADAPTIVE_COMPONENTS
from raremap.association.scores import ScoreStatistics
from raremap.association.weights import VariantWeights, compute_maf_weights
from raremap.numerics import log_p

RAMP_SLOPE = 3.0
THRESHOLD_OFFSET_FRACTION = 0.6


def run_adaptive_test(statistics: ScoreStatistics, weights: VariantWeights) -> dict[str, float]:
    """Run the three components, and combine them with their omnibus weights, or equally if those are all 0."""
    importance = compute_importance(weights.annotations, weights.adaptive_weights.theta)
    component_log_p = compute_adaptive_components(statistics, importance)
    omnibus_weights = weights.adaptive_weights.omnibus_weights
    combined_log_p = log_p.combine_cauchy(component_log_p, omnibus_weights if omnibus_weights.any() else 1.0)
    return {"adaptive": float(combined_log_p), **dict(zip(ADAPTIVE_COMPONENTS, component_log_p, strict=True))}


def compute_importance(annotations: np.ndarray, theta: np.ndarray) -> np.ndarray:
    """Return each variant's weight, `min(RAMP_SLOPE * e, e + THRESHOLD_OFFSET_FRACTION * t)`.

    Here `e = max(annotations @ theta, 0)` is the excess over the threshold `t = max(-theta[0], 0)`. `annotations` has
    shape (variant_count, annotation_count), intercept first.
    """
    # BLAS rounds a row's product according to its index, which depends on the shards, and learning can magnify that.
    excess = np.maximum(np.einsum("va,a->v", annotations, theta), 0)
    threshold = max(-theta[0], 0)
    return np.minimum(RAMP_SLOPE * excess, excess + THRESHOLD_OFFSET_FRACTION * threshold)


def compute_adaptive_components(statistics: ScoreStatistics, importance: np.ndarray) -> np.ndarray:
    """Return the log p-values of `ADAPTIVE_COMPONENTS`, or NaN if no testable variant has a positive `importance`."""
    if not (importance * statistics.covariance.diagonal()).any():
        return np.full(len(ADAPTIVE_COMPONENTS), np.nan)
    maf_weights = compute_maf_weights(statistics.maf)[None]
    return compute_components(statistics, maf_weights, linear_weights=importance, skat_weights=importance)[:, 0]
