"""Selection of candidate causal variants by their return counts from backward elimination."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

_MIN_MIXTURE_VARIANT_COUNT = 21
_TOP_FRACTION = 0.2
_MIN_SEPARATION_BANDWIDTHS = 2
_MAX_EM_ITERATIONS = 100
_EM_TOLERANCE = 1e-8
_MIN_COMPONENT_WEIGHT = 1e-300


class SelectionRule(StrEnum):
    """The values of the output column `selected_by`."""

    MIXTURE = "mixture"
    TOP_FIFTH = "top_fifth"
    RETURNED = "returned"


@dataclass(frozen=True)
class LocationMixture:
    """A mixture of two shifted copies of one symmetric density. The lower component is first."""

    proportions: np.ndarray
    means: np.ndarray
    bandwidth: float
    upper_probabilities: np.ndarray
    """For every fitted value, the posterior probability of the upper component."""

    def compute_densities(self, values: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Return both components' densities at `points`, times their proportions, with shape (point_count, 2).

        `values` are the values to which the mixture was fitted.
        """
        residuals = (values[:, None] - self.means).ravel()
        centred_points = (points[:, None] - self.means).ravel()
        weights = np.column_stack([1 - self.upper_probabilities, self.upper_probabilities]).ravel()
        kernel = _evaluate_symmetric_kernel(centred_points / self.bandwidth, residuals / self.bandwidth)
        normaliser = 2 * len(values) * self.bandwidth * np.sqrt(2 * np.pi)
        return (kernel @ weights).reshape(-1, 2) * self.proportions / normaliser


def select_variants(return_counts: np.ndarray, *, is_synonymous: bool) -> tuple[np.ndarray, SelectionRule]:
    """Return the mask of the selected variants of one class, and the rule that selected them.

    A small functional class keeps every variant that was returned. A larger one keeps the upper component of a mixture,
    if the components are separated. Otherwise, and in the synonymous class, the top fifth is kept.
    """
    if not is_synonymous:
        if len(return_counts) < _MIN_MIXTURE_VARIANT_COUNT:
            return return_counts > 0, SelectionRule.RETURNED
        is_upper = _find_upper_component(return_counts)
        if is_upper is not None:
            return is_upper, SelectionRule.MIXTURE
    top_count = int(np.ceil(_TOP_FRACTION * len(return_counts)))
    threshold = np.sort(return_counts)[-top_count]
    return (return_counts >= threshold) & (return_counts > 0), SelectionRule.TOP_FIFTH


def fit_location_mixture(values: np.ndarray) -> LocationMixture:
    """Fit the mixture by EM, with a kernel estimate of the symmetric density (Bordes et al. 2007).

    EM starts from the optimal two-means partition. Return counts have many ties, so it iterates over distinct values.
    """
    distinct_values, value_indices, multiplicities = np.unique(
        values.astype(float), return_inverse=True, return_counts=True
    )
    bandwidth = _compute_silverman_bandwidth(values)
    lower_counts = np.cumsum(multiplicities)[:-1]
    lower_sums = np.cumsum(multiplicities * (distinct_values - values.mean()))[:-1]
    between_group_variances = lower_sums**2 / (lower_counts * (len(values) - lower_counts))
    is_upper = np.arange(len(distinct_values)) > between_group_variances.argmax()

    posterior = np.column_stack([~is_upper, is_upper]).astype(float)
    previous_parameters = np.full(4, np.inf)
    for _ in range(_MAX_EM_ITERATIONS):
        weights = posterior * multiplicities[:, None]
        component_weights = weights.sum(axis=0)
        proportions = component_weights / len(values)
        means = distinct_values @ weights / np.maximum(component_weights, _MIN_COMPONENT_WEIGHT)
        residuals = (distinct_values[:, None] - means).ravel() / bandwidth
        densities = _evaluate_symmetric_kernel(residuals, residuals) @ weights.ravel()
        posterior = densities.reshape(-1, 2) * proportions
        posterior /= posterior.sum(axis=1, keepdims=True)
        parameters = np.concatenate([proportions, means])
        if np.abs(parameters - previous_parameters).max() < _EM_TOLERANCE:
            break
        previous_parameters = parameters
    return LocationMixture(proportions, means, bandwidth, posterior[value_indices, 1])


def _find_upper_component(return_counts: np.ndarray) -> np.ndarray | None:
    """Return the mask of the mixture's upper component, or None unless it is separated from the lower one."""
    if not np.ptp(return_counts):
        return None
    mixture = fit_location_mixture(return_counts)
    is_upper = mixture.upper_probabilities > 0.5
    if is_upper.all() or not is_upper.any():
        return None
    has_separated_means = mixture.means[1] - mixture.means[0] > _MIN_SEPARATION_BANDWIDTHS * mixture.bandwidth
    has_disjoint_ranges = return_counts[is_upper].min() > return_counts[~is_upper].max()
    return is_upper if has_separated_means and has_disjoint_ranges else None


def _compute_silverman_bandwidth(values: np.ndarray) -> float:
    """Return `0.9 min(SD, IQR / 1.34) n^(-1/5)`, with the SD alone if the interquartile range is 0."""
    sd = values.std(ddof=1)
    lower_quartile, upper_quartile = np.percentile(values, [25, 75])
    robust_sd = (upper_quartile - lower_quartile) / 1.34
    return 0.9 * (min(sd, robust_sd) or sd) * len(values) ** -0.2


def _evaluate_symmetric_kernel(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Return the sum of unnormalised Gaussian kernels at `centres` and `-centres`, with a row for every point."""
    return np.exp(-0.5 * (points[:, None] - centres) ** 2) + np.exp(-0.5 * (points[:, None] + centres) ** 2)
