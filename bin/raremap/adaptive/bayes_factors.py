"""Bayes factors of one score, which are not inflated under the null however few carriers the score has.

Let z be a standardised score, and K its cumulant generating function (CGF) under the null. The likelihood ratio of
the standardised effect b is `exp(b z - K(b))`, whose null mean is 1. A Bayes factor is a weighted mean of these
ratios over `EFFECT_NODES`, with the weights of a normal prior, so its null mean is also 1. The normal approximation
`K(b) = b**2 / 2` lacks this property, and gives a few null alleles in low-risk cases a large Bayes factor.

K is matched to the score's first four cumulants. That is exact for carriers of equal risk and weight. Otherwise it
usually overstates the tails, and the null mean is below 1.

Kurtosis is excess kurtosis. A prior variance is that of b, so it is on the scale of a chi-square.
"""

import math

import numpy as np

from raremap.kernels import define_kernel

# The nodes extend to 12 on each side. Their spacing grows from 0.15, for the smallest prior variance, to 2.
_CENTRAL_NODE = 14
_NODE_INDICES = np.arange(-_CENTRAL_NODE, _CENTRAL_NODE + 1)
EFFECT_NODES = 0.15 * _NODE_INDICES + 0.0036 * _NODE_INDICES**3
_NODE_WIDTHS = 0.15 + 3 * 0.0036 * _NODE_INDICES**2

TABLE_VARIANCES = 4.0 ** np.arange(-3, 4)
"""The prior variances at which each variant's log Bayes factor is tabulated."""
_TABLE_PRIORS = _NODE_WIDTHS[:, None] * np.exp(-(EFFECT_NODES[:, None] ** 2) / (2 * TABLE_VARIANCES))
_TABLE_PRIORS /= _TABLE_PRIORS.sum(axis=0)
# A normal score's log Bayes factor is almost linear in `variance / (1 + variance)`, so interpolation uses that scale.
_TABLE_POSITIONS = np.r_[0, TABLE_VARIANCES / (1 + TABLE_VARIANCES)]
_INVERSE_TABLE_SPACINGS = 1 / np.diff(_TABLE_POSITIONS)

# The closed forms of the CGF are 0 / 0 for a Poisson or normal score, so parameters keep this distance from those.
_MIN_KURTOSIS_GAP = 1e-6
_MAX_EXPONENT = 200.0
_MIN_PRIOR_VARIANCE = 1e-6
_DIFFERENCE_STEP = 1e-4
# A node with a lower posterior probability is omitted from the derivatives with respect to skewness and kurtosis.
_MIN_POSTERIOR_FOR_DIFFERENCES = 1e-3


def tabulate_log_bayes_factors(log_likelihood_ratios: np.ndarray) -> np.ndarray:
    """Return one column for each of `TABLE_VARIANCES`, from one column for each of `EFFECT_NODES`."""
    return np.log(np.exp(np.minimum(log_likelihood_ratios, _MAX_EXPONENT)) @ _TABLE_PRIORS)


def compute_max_chi_square(log_likelihood_ratios: np.ndarray) -> float:
    """Return the largest likelihood-ratio statistic, from one column for each of `EFFECT_NODES`."""
    max_log_ratio = log_likelihood_ratios.max()
    max_effect = EFFECT_NODES[-1]
    if max_log_ratio <= max_effect**2 / 2:
        return 2 * max_log_ratio
    # The maximum is beyond the last node, and is extrapolated as for a normal score.
    return (max_log_ratio / max_effect + max_effect / 2) ** 2


# An unset `fastmath` would be inherited from whichever caller is compiled first.
@define_kernel(fastmath=False)
def fill_log_likelihood_ratios(z: float, skewness: float, kurtosis: float, log_ratios: np.ndarray) -> None:
    """Write the log likelihood ratio of each of `EFFECT_NODES` into `log_ratios`."""
    supported_z = _clip_to_support(z, skewness, kurtosis)
    for node, effect in enumerate(EFFECT_NODES):
        log_ratios[node] = effect * supported_z - _compute_cgf(effect, skewness, kurtosis)


@define_kernel(fastmath=True, inline="always")
def interpolate_log_bayes_factor(table: np.ndarray, prior_variance: float) -> tuple[float, float]:
    """Return a log Bayes factor and its derivative by `prior_variance`, from a row of `tabulate_log_bayes_factors`.

    Linear interpolation of the Bayes factors would keep their null mean at exactly 1, but is almost a step function
    for a strong association. This interpolates their logarithms, and adds a lower bound on the difference between the
    two, so the null mean is slightly below 1. Beyond the last of `TABLE_VARIANCES`, the result is constant.
    """
    if prior_variance >= TABLE_VARIANCES[-1]:
        return float(table[-1]), 0.0
    column = 0
    for variance in TABLE_VARIANCES:
        column += prior_variance > variance
    lower = table[column - 1] if column else 0.0
    difference = table[column] - lower
    shrinkage = 1 / (1 + prior_variance)
    fraction = (prior_variance * shrinkage - _TABLE_POSITIONS[column]) * _INVERSE_TABLE_SPACINGS[column]
    jensen_gap = min(difference**2 / (2 + abs(difference)), 1.0)
    derivative = (difference + (1 - 2 * fraction) * jensen_gap) * _INVERSE_TABLE_SPACINGS[column] * shrinkage**2
    return lower + fraction * (difference + (1 - fraction) * jensen_gap), derivative


@define_kernel(fastmath=False)
def integrate_log_bayes_factor(
    z: float, skewness: float, kurtosis: float, prior_variance: float, posteriors: np.ndarray
) -> tuple[float, float, float]:
    """Return the log Bayes factor of `z`, and its derivatives by `z` and by the logarithm of `prior_variance`.

    The posterior probability of each of `EFFECT_NODES` is written into `posteriors`.
    """
    precision = 1 / max(prior_variance, _MIN_PRIOR_VARIANCE)
    fill_log_likelihood_ratios(z, skewness, kurtosis, posteriors)
    max_exponent = 0.0
    for node, effect in enumerate(EFFECT_NODES):
        posteriors[node] -= precision * effect**2 / 2
        max_exponent = max(max_exponent, posteriors[node])
    posterior_sum = 0.0
    for node in range(len(EFFECT_NODES)):
        posteriors[node] = _NODE_WIDTHS[node] * math.exp(max(posteriors[node] - max_exponent, -_MAX_EXPONENT))
        posterior_sum += posteriors[node]
    posterior_mean = 0.0
    posterior_moment = 0.0
    for node, effect in enumerate(EFFECT_NODES):
        posteriors[node] /= posterior_sum
        posterior_mean += posteriors[node] * effect
        posterior_moment += posteriors[node] * effect**2

    # The prior is symmetric about the central node, whose effect is 0.
    prior_sum = _NODE_WIDTHS[_CENTRAL_NODE]
    prior_moment = 0.0
    for node in range(_CENTRAL_NODE):
        prior = 2 * _NODE_WIDTHS[node] * math.exp(max(-precision * EFFECT_NODES[node] ** 2 / 2, -_MAX_EXPONENT))
        prior_sum += prior
        prior_moment += prior * EFFECT_NODES[node] ** 2
    log_variance_derivative = precision * (posterior_moment - prior_moment / prior_sum) / 2
    z_derivative = posterior_mean if _clip_to_support(z, skewness, kurtosis) == z else 0.0
    return max_exponent + math.log(posterior_sum / prior_sum), z_derivative, log_variance_derivative


@define_kernel(fastmath=False)
def compute_shape_gradient(
    z: float, skewness: float, kurtosis: float, posteriors: np.ndarray, weight: float
) -> tuple[float, float]:
    """Return `weight` times the derivatives of `integrate_log_bayes_factor` by `skewness` and by `kurtosis`.

    They are finite differences, averaged over the `posteriors` that it wrote.
    """
    next_skewness = skewness + _DIFFERENCE_STEP
    next_kurtosis = kurtosis + _DIFFERENCE_STEP
    skewness_difference = 0.0
    kurtosis_difference = 0.0
    for node, effect in enumerate(EFFECT_NODES):
        posterior = weight * posteriors[node]
        if posterior > _MIN_POSTERIOR_FOR_DIFFERENCES:
            log_ratio = _compute_log_ratio(effect, z, skewness, kurtosis)
            skewness_difference += posterior * (_compute_log_ratio(effect, z, next_skewness, kurtosis) - log_ratio)
            kurtosis_difference += posterior * (_compute_log_ratio(effect, z, skewness, next_kurtosis) - log_ratio)
    return skewness_difference / _DIFFERENCE_STEP, kurtosis_difference / _DIFFERENCE_STEP


@define_kernel(fastmath=False)
def _compute_log_ratio(effect: float, z: float, skewness: float, kurtosis: float) -> float:
    return effect * _clip_to_support(z, skewness, kurtosis) - _compute_cgf(effect, skewness, kurtosis)


@define_kernel(fastmath=False)
def _compute_cgf(effect: float, skewness: float, kurtosis: float) -> float:
    """Return K(`effect`) of a scaled, centred count with variance 1, `skewness` and `kurtosis`.

    A Poisson count has `kurtosis == skewness**2`. Below that the count is binomial, which is exact for carriers of
    equal risk, and so for every singleton. Above it the count is the difference of two Poisson counts, as when some
    carriers are probably cases and others probably controls. Both tend to the normal distribution.
    """
    if skewness < 0:
        skewness = -skewness
        effect = -effect
    kurtosis_gap = skewness**2 - kurtosis
    if kurtosis_gap > _MIN_KURTOSIS_GAP:
        jump_size = math.sqrt(skewness**2 + 2 * kurtosis_gap)
        probability = kurtosis_gap / (jump_size * (jump_size + skewness))
        tilt = jump_size * effect
        log_mean = math.log(1 + probability * (math.exp(min(tilt, _MAX_EXPONENT)) - 1)) + max(tilt - _MAX_EXPONENT, 0.0)
        return 2 / kurtosis_gap * (log_mean - probability * tilt)
    jump_size = math.sqrt(max(kurtosis, skewness**2, _MIN_KURTOSIS_GAP))
    upward_fraction = (1 + skewness / jump_size) / 2
    tilt = jump_size * effect
    growth = math.exp(max(min(tilt, _MAX_EXPONENT), -_MAX_EXPONENT))
    return (upward_fraction * (growth - 1 - tilt) + (1 - upward_fraction) * (1 / growth - 1 + tilt)) / jump_size**2


@define_kernel(fastmath=False)
def _clip_to_support(z: float, skewness: float, kurtosis: float) -> float:
    """Return the nearest value to `z` in the range of the count that `_compute_cgf` describes.

    A score can be outside it if its carriers differ in risk or weight, or if covariates or relatives lower its
    variance. Its likelihood ratio would then grow without bound.
    """
    sign = -1.0 if skewness < 0 else 1.0
    skewness = abs(skewness)
    kurtosis_gap = skewness**2 - kurtosis
    if kurtosis_gap > _MIN_KURTOSIS_GAP:
        scale = math.sqrt(skewness**2 + 2 * kurtosis_gap) + skewness
        return sign * min(max(sign * z, -2 / scale), scale / kurtosis_gap)
    # This bound is that of the binomial count at the Poisson limit, and recedes as downward jumps become probable.
    return sign * max(sign * z, -max(kurtosis, skewness**2, _MIN_KURTOSIS_GAP) / max(skewness**3, 1e-30))
