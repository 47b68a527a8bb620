"""The genomic inflation factor of gene tests, and the largest that chance and true associations explain."""

import numpy as np
from scipy import sparse
from scipy.special import betaincinv, chdtri

from raremap.association.weights import compute_maf_weights

FALSE_ALARM_RATE = 1e-3
"""The probability that the inflation factor of calibrated tests exceeds `compute_max_inflation`."""
MIN_INDEPENDENT_COUNT = 4
"""Among fewer independent tests, two true associations determine the median."""
_MAX_ASSOCIATED_FRACTION = 0.25
_MIN_P = 1e-300


def compute_overlap_scores(members: sparse.csr_array, maf: np.ndarray) -> np.ndarray:
    """Return each gene's overlap score: 1 if it shares no variant, and k for each of k identical genes.

    The score is the sum over all genes of `2 / pi * arcsin(r)`, where `r` is the correlation of two burdens that is due
    to their shared variants. That is the correlation of two normal statistics' signs, and approximates from above that
    of two p-values being below their median. `members` has shape (gene_count, variant_count) and no empty row.
    """
    loadings = members @ sparse.diags_array(compute_maf_weights(maf) * np.sqrt(maf * (1 - maf)))
    loadings = sparse.diags_array(loadings.power(2).sum(axis=1) ** -0.5) @ loadings
    correlations = loadings @ loadings.T
    # The arcsine is steep at 1, and would amplify rounding error.
    correlations.data = 2 / np.pi * np.arcsin(correlations.data.round(12).clip(max=1))
    return correlations.sum(axis=1)


def compute_inflation(log_p_values: np.ndarray, weights: np.ndarray) -> float:
    """Return the 1-df chi-square of the weighted median p-value, over its null value. It is NaN without a p-value."""
    if not len(log_p_values):
        return np.nan
    order = np.lexsort((weights, log_p_values))
    midpoints = np.cumsum(weights[order]) - weights[order] / 2
    median_p = np.interp(weights.sum() / 2, midpoints, np.exp(log_p_values[order]))
    return _convert_median_to_inflation(median_p)


def compute_max_inflation(*, independent_count: float, associated_count: float) -> float:
    """Return the inflation factor that calibrated tests exceed with a probability of `FALSE_ALARM_RATE`.

    Of `independent_count` tests, `associated_count` are significant. Those are accepted as true associations, up to a
    quarter of the tests. The median of all is then a lower order statistic of the null tests, which has a beta
    distribution. The result is NaN below `MIN_INDEPENDENT_COUNT`.
    """
    if independent_count < MIN_INDEPENDENT_COUNT:
        return np.nan
    median_rank = (independent_count + 1) / 2
    rank_among_nulls = median_rank - min(associated_count, _MAX_ASSOCIATED_FRACTION * independent_count)
    return _convert_median_to_inflation(betaincinv(rank_among_nulls, median_rank, FALSE_ALARM_RATE))


def _convert_median_to_inflation(median_p: float) -> float:
    return float(chdtri(1, np.clip(median_p, _MIN_P, 1)) / chdtri(1, 0.5))
