"""The likelihood of all genes' scores under a mixture in which the majority of genes have no effect.

Variant j has the importance m_j, a function of its annotations and their weights theta: see `compute_importance`.
Only theta's intercept may be negative, and it is then a threshold. With w_j the Beta(1, 25) weight, the effects of an
associated gene follow one of three effect models:

    one_way    beta_j = b w_j m_j      with one normal b for the gene
    mixed      beta_j = b_j w_j m_j    with an independent normal b_j for each variant
    sparse     one variant has an effect, and it is variant j with a probability proportional to m_j

Every model uses the Bayes factors of `bayes_factors`, which allow for non-normal scores. The mixed model treats
variants as independent, and weights each variant's log Bayes factor by the inverse of its LD score.
"""

import math
from dataclasses import dataclass

import numpy as np
from numba import float32, float64, int32, int64, uint16

from raremap.adaptive.bayes_factors import (
    EFFECT_NODES,
    compute_shape_gradient,
    integrate_log_bayes_factor,
    interpolate_log_bayes_factor,
)
from raremap.adaptive.sparse_scores import (
    FOURTH_CUMULANT,
    INVERSE_LD_SCORE,
    LOG_BAYES_FACTORS,
    SCORE,
    THIRD_CUMULANT,
    VARIANCE,
    SparseScoreStatistics,
)
from raremap.association.adaptive import RAMP_SLOPE, THRESHOLD_OFFSET_FRACTION, compute_importance
from raremap.kernels import define_kernel

EFFECT_MODELS = ("one_way", "mixed", "sparse")
_ONE_WAY, _MIXED, _SPARSE, _NULL = range(4)

# The parameter vector is the concatenation of these three slices.
THETA = slice(-5)
"""The annotation weights, intercept first."""
LOG_SCALES = slice(-5, -3)
"""The log prior variances of the one_way and mixed models, on the scale of a gene's chi-square."""
MODEL_LOG_ODDS = slice(-3, None)
"""The prior log odds of each of `EFFECT_MODELS` against no effect."""

# Prior variances are on the scale of a chi-square, which implies implausibly large effects where there is little
# information. These fractions of a typical gene's information are therefore added to that of a gene and of a variant.
_GENE_INFORMATION_OFFSET_FRACTION = 0.03
_VARIANT_INFORMATION_OFFSET_FRACTION = 0.05
_SPARSE_PRIOR_CHI_SQUARE = 30.0
# Omitting the small covariances could make a burden's variance negative. It is clipped to this fraction of the
# variance without LD.
_MIN_VARIANCE_FRACTION = 0.5
# This is added to a gene's information, which is a divisor, and is 0 if no variant exceeds the threshold.
_MIN_INFORMATION = 1e-40
# The gradient of a gene with a lower posterior probability of association is negligible, and is not computed.
_MIN_POSTERIOR_FOR_GRADIENT = 1e-6


@dataclass(frozen=True)
class GeneLikelihoods:
    """The mixture's results for several genes, at one parameter vector."""

    log_likelihoods: np.ndarray
    """The log likelihood ratios against no effect, of shape (gene_count,)."""
    gradients: np.ndarray
    """Shape (gene_count, parameter_count)."""
    model_posteriors: np.ndarray
    """The posterior probabilities of `EFFECT_MODELS`, of shape (gene_count, 3)."""


class MixtureLikelihood:
    """The mixture's likelihood for `statistics`.

    `typical_information` is the sum of a typical gene's score variances. It defaults to the median over the genes.
    """

    def __init__(self, statistics: SparseScoreStatistics, typical_information: float | None = None) -> None:
        self.statistics = statistics
        self._gene_starts = np.vstack([[0, 0], np.cumsum(statistics.sizes, axis=0)])
        variances = statistics.variants[:, VARIANCE]
        if typical_information is None:
            gene_information = np.add.reduceat(variances, self._gene_starts[:-1, 0])
            # The result is positive because it is a divisor.
            typical_information = float(np.median(gene_information)) + 1e-30
        self.typical_information = typical_information

        information_offset = _VARIANT_INFORMATION_OFFSET_FRACTION * typical_information
        self._variant_bayes_factors = _compute_sparse_bayes_factors(statistics.variants, information_offset)

    def evaluate_genes(self, parameters: np.ndarray, gene_indices: np.ndarray) -> GeneLikelihoods:
        """Evaluate the genes with `gene_indices`. `parameters` consists of `THETA`, `LOG_SCALES`, `MODEL_LOG_ODDS`."""
        statistics = self.statistics
        theta = parameters[THETA]
        log_odds = np.r_[parameters[MODEL_LOG_ODDS], 0]
        log_priors = log_odds - np.logaddexp.reduce(log_odds)
        importance = compute_importance(statistics.annotations, theta.astype(np.float32))
        # The two linear segments of `compute_importance` intersect at this importance.
        ramp_end = RAMP_SLOPE / (RAMP_SLOPE - 1) * THRESHOLD_OFFSET_FRACTION * max(-theta[0], 0)
        scales = np.exp(parameters[LOG_SCALES])
        theta_and_scale_gradients = np.zeros((len(gene_indices), len(theta) + len(scales)))
        log_likelihoods, model_posteriors = _compute_gene_log_likelihoods(
            gene_indices,
            self._gene_starts,
            statistics.variants,
            self._variant_bayes_factors,
            statistics.pairs,
            statistics.covariances,
            statistics.annotation_rows,
            statistics.annotations,
            importance,
            ramp_end,
            scales,
            log_priors,
            _GENE_INFORMATION_OFFSET_FRACTION * self.typical_information,
            theta_and_scale_gradients,
        )
        log_odds_gradients = model_posteriors - np.exp(log_priors[:_NULL])
        gradients = np.hstack([theta_and_scale_gradients, log_odds_gradients])
        return GeneLikelihoods(log_likelihoods, gradients, model_posteriors)


@define_kernel((float32[:, ::1], float64))
def _compute_sparse_bayes_factors(variants: np.ndarray, information_offset: float) -> np.ndarray:
    """Return each variant's Bayes factor as the only causal variant of its gene."""
    bayes_factors = np.empty(len(variants))
    for j in range(len(variants)):
        prior_variance = _SPARSE_PRIOR_CHI_SQUARE * variants[j, VARIANCE] / (variants[j, VARIANCE] + information_offset)
        log_bayes_factor, _ = interpolate_log_bayes_factor(variants[j, LOG_BAYES_FACTORS:], prior_variance)
        bayes_factors[j] = math.exp(log_bayes_factor)
    return bayes_factors


@define_kernel(
    (
        int64[::1],
        int64[:, ::1],
        float32[:, ::1],
        float64[::1],
        uint16[:, ::1],
        float32[::1],
        int32[::1],
        float32[:, ::1],
        float32[::1],
        float64,
        float64[::1],
        float64[::1],
        float64,
        float64[:, ::1],
    ),
    fastmath=True,
    nogil=True,
)
def _compute_gene_log_likelihoods(
    gene_indices: np.ndarray,
    gene_starts: np.ndarray,
    all_variants: np.ndarray,
    all_bayes_factors: np.ndarray,
    all_pairs: np.ndarray,
    all_covariances: np.ndarray,
    all_annotation_rows: np.ndarray,
    annotations: np.ndarray,
    importance: np.ndarray,
    ramp_end: float,
    scales: np.ndarray,
    log_priors: np.ndarray,
    information_offset: float,
    gradients: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each gene's log likelihood and model posteriors, and write its gradient into `gradients`, initially 0.

    `gradients` has the columns of `THETA` and `LOG_SCALES`. Let variant j have the importance m_j, score variance v_j,
    LD score l_j, and Bayes factor B_j(y) at the prior variance y. The log Bayes factors of the effect models are

        one_way    log B(a V)
        mixed      sum_j log B_j(b m_j^2 v_j) / l_j
        sparse     log((1 + sum_j m_j B_j) / (1 + sum_j m_j))

    where V and B are the variance and the Bayes factor of the burden score with weights m. The prior variances a and b
    are `scales` divided by `D + information_offset`, with `D = sum_j m_j^2 v_j`. LD multiplies the burden's cumulant of
    order k by `(V / D)**(k - 1)`, which is exact if every variant has the same count of duplicates.
    """
    log_likelihoods = np.empty(len(gene_indices))
    model_posteriors = np.empty((len(gene_indices), _NULL))
    log_joints = np.empty(_NULL + 1)
    node_posteriors = np.empty(len(EFFECT_NODES))
    for output_row, gene_index in enumerate(gene_indices):
        variant_slice = slice(gene_starts[gene_index, 0], gene_starts[gene_index + 1, 0])
        pair_slice = slice(gene_starts[gene_index, 1], gene_starts[gene_index + 1, 1])
        variants = all_variants[variant_slice]
        bayes_factors = all_bayes_factors[variant_slice]
        annotation_rows = all_annotation_rows[variant_slice]
        pairs = all_pairs[pair_slice]
        covariances = all_covariances[pair_slice]

        # Sum over variants and pairs.
        m = np.empty(len(annotation_rows))
        burden_score = 0.0
        diagonal_sum = _MIN_INFORMATION
        third_cumulant = 0.0
        fourth_cumulant = 0.0
        off_diagonal_sum = 0.0
        sparse_numerator = 1.0
        sparse_denominator = 1.0
        for j in range(len(m)):
            m[j] = importance[annotation_rows[j]]
            burden_score += m[j] * variants[j, SCORE]
            diagonal_sum += m[j] ** 2 * variants[j, VARIANCE]
            sparse_numerator += m[j] * bayes_factors[j]
            sparse_denominator += m[j]
            third_cumulant += m[j] ** 3 * variants[j, THIRD_CUMULANT]
            fourth_cumulant += m[j] ** 4 * variants[j, FOURTH_CUMULANT]
        for pair in range(len(pairs)):
            off_diagonal_sum += 2 * m[pairs[pair, 0]] * m[pairs[pair, 1]] * covariances[pair]
        is_clipped = off_diagonal_sum < (_MIN_VARIANCE_FRACTION - 1) * diagonal_sum
        burden_variance = _MIN_VARIANCE_FRACTION * diagonal_sum if is_clipped else diagonal_sum + off_diagonal_sum

        # Compute each effect model's log Bayes factor.
        one_way_variance = scales[_ONE_WAY] * burden_variance / (diagonal_sum + information_offset)
        burden_sd = math.sqrt(burden_variance)
        z = burden_score / burden_sd
        skewness_factor = burden_sd / diagonal_sum**2
        kurtosis_factor = burden_variance / diagonal_sum**3
        skewness = third_cumulant * skewness_factor
        kurtosis = fourth_cumulant * kurtosis_factor
        one_way_log_bayes_factor, z_derivative, log_variance_derivative = integrate_log_bayes_factor(
            z, skewness, kurtosis, one_way_variance, node_posteriors
        )
        mixed_variance = scales[_MIXED] / (diagonal_sum + information_offset)
        mixed_log_bayes_factor = 0.0
        m_gradient = np.empty(len(m))
        for j in range(len(m)):
            y_over_m = mixed_variance * m[j] * variants[j, VARIANCE]
            log_bayes_factor, derivative = interpolate_log_bayes_factor(
                variants[j, LOG_BAYES_FACTORS:], y_over_m * m[j]
            )
            mixed_log_bayes_factor += variants[j, INVERSE_LD_SCORE] * log_bayes_factor
            m_gradient[j] = 2 * variants[j, INVERSE_LD_SCORE] * derivative * y_over_m

        # Combine the models.
        log_joints[_ONE_WAY] = log_priors[_ONE_WAY] + one_way_log_bayes_factor
        log_joints[_MIXED] = log_priors[_MIXED] + mixed_log_bayes_factor
        log_joints[_SPARSE] = log_priors[_SPARSE] + math.log(sparse_numerator / sparse_denominator)
        log_joints[_NULL] = log_priors[_NULL]
        max_log_joint = max(max(log_joints[_ONE_WAY], log_joints[_MIXED]), max(log_joints[_SPARSE], log_joints[_NULL]))
        scaled_likelihood = 0.0
        for log_joint in log_joints:
            scaled_likelihood += math.exp(log_joint - max_log_joint)
        log_likelihoods[output_row] = max_log_joint + math.log(scaled_likelihood)
        posteriors = model_posteriors[output_row]
        for model_index in range(_NULL):
            posteriors[model_index] = math.exp(log_joints[model_index] - log_likelihoods[output_row])
        if posteriors[_ONE_WAY] + posteriors[_MIXED] + posteriors[_SPARSE] < _MIN_POSTERIOR_FOR_GRADIENT:
            continue

        # Differentiate in reverse mode. `x_gradient` is the derivative of the log likelihood with respect to x.
        z_gradient = posteriors[_ONE_WAY] * z_derivative
        one_way_log_scale_gradient = posteriors[_ONE_WAY] * log_variance_derivative
        skewness_gradient, kurtosis_gradient = compute_shape_gradient(
            z, skewness, kurtosis, node_posteriors, posteriors[_ONE_WAY]
        )
        score_gradient = z_gradient / burden_sd
        third_cumulant_gradient = skewness_gradient * skewness_factor
        fourth_cumulant_gradient = kurtosis_gradient * kurtosis_factor
        log_sd_gradient = skewness_gradient * skewness + 2 * kurtosis_gradient * kurtosis - z_gradient * z
        variance_gradient = (log_sd_gradient / 2 + one_way_log_scale_gradient) / burden_variance
        mixed_log_scale_gradient = 0.0
        for j in range(len(m)):
            m_gradient[j] *= posteriors[_MIXED]
            mixed_log_scale_gradient += m_gradient[j] * m[j] / 2
        for pair in range(0 if is_clipped else len(pairs)):
            m_gradient[pairs[pair, 0]] += 2 * variance_gradient * covariances[pair] * m[pairs[pair, 1]]
            m_gradient[pairs[pair, 1]] += 2 * variance_gradient * covariances[pair] * m[pairs[pair, 0]]
        diagonal_gradient = variance_gradient * (_MIN_VARIANCE_FRACTION if is_clipped else 1.0)
        diagonal_gradient -= (2 * skewness_gradient * skewness + 3 * kurtosis_gradient * kurtosis) / diagonal_sum
        diagonal_gradient -= (one_way_log_scale_gradient + mixed_log_scale_gradient) / (
            diagonal_sum + information_offset
        )

        # Propagate the gradient from m, through `compute_importance`, to theta.
        gene_gradient = gradients[output_row]
        gene_gradient[-2] = one_way_log_scale_gradient
        gene_gradient[-1] = mixed_log_scale_gradient
        for j in range(len(m)):
            if m[j] > 0:
                variant_gradient = m_gradient[j] + score_gradient * variants[j, SCORE]
                variant_gradient += 2 * diagonal_gradient * m[j] * variants[j, VARIANCE]
                variant_gradient += 3 * third_cumulant_gradient * m[j] ** 2 * variants[j, THIRD_CUMULANT]
                variant_gradient += 4 * fourth_cumulant_gradient * m[j] ** 3 * variants[j, FOURTH_CUMULANT]
                variant_gradient += posteriors[_SPARSE] * (bayes_factors[j] / sparse_numerator - 1 / sparse_denominator)
                if m[j] < ramp_end:
                    variant_gradient *= RAMP_SLOPE
                elif ramp_end:
                    gene_gradient[0] -= THRESHOLD_OFFSET_FRACTION * variant_gradient
                for column in range(annotations.shape[1]):
                    gene_gradient[column] += variant_gradient * annotations[annotation_rows[j], column]
    return log_likelihoods, model_posteriors
