"""STAAR-O (Li et al. 2020): ACAT-O's tests, repeated with each annotation's percentile ranks as weights."""

import numpy as np

from raremap.association.components import get_component_table
from raremap.association.scores import ScoreStatistics
from raremap.association.weights import VariantWeights
from raremap.numerics import log_p


def run_staar_o(statistics: ScoreStatistics, weights: VariantWeights) -> dict[str, float]:
    """Combine every test of the component table by the Cauchy method."""
    return {"staaro": float(log_p.combine_cauchy(get_component_table(statistics, weights).ravel()))}


def compute_percentile_ranks(annotations: np.ndarray) -> np.ndarray:
    """Return for each annotation value the fraction of variants with a strictly smaller one, and 1 for the intercept.

    `annotations` has shape (variant_count, annotation_count), intercept first.
    """
    ranks = np.ones_like(annotations)
    for column in range(1, annotations.shape[1]):
        _, value_indices, value_counts = np.unique(annotations[:, column], return_inverse=True, return_counts=True)
        smaller_counts = np.cumsum(value_counts) - value_counts
        ranks[:, column] = (smaller_counts / len(annotations))[value_indices]
    return ranks
