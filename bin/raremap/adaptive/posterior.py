"""Each gene's probability of association, from its p-value and a prior that may depend on the gene's features."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logsumexp

from raremap.numerics import log_p

# The log odds that a gene is associated have a normal prior.
LOG_ODDS_PRIOR_MEAN = np.log(0.002)
LOG_ODDS_PRIOR_SD = 2.0
_FEATURE_PRIOR_SD = 1.0
# An associated gene's z is normal, with a variance of 1 plus one of these equally probable values. A smaller effect is
# indistinguishable from none.
_EFFECT_VARIANCES = np.array([10.0, 20.0, 40.0, 300.0])


def compute_log_bayes_factors(log_p_values: np.ndarray) -> np.ndarray:
    """Return each gene's log Bayes factor for association, from its two-sided log p-value."""
    chi_squares = log_p.to_z(log_p_values)[:, None] ** 2
    exponents = chi_squares / 2 * _EFFECT_VARIANCES / (1 + _EFFECT_VARIANCES)
    factors = (1 + _EFFECT_VARIANCES) ** -0.5 / len(_EFFECT_VARIANCES)
    return logsumexp(exponents, b=factors, axis=1)


def compute_association_probabilities(
    log_bayes_factors: np.ndarray, features: np.ndarray, folds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each gene's prior and posterior probability. The prior is fitted to the genes of the other folds.

    `features` has shape (gene_count, feature_count).
    """
    log_odds = np.empty(len(log_bayes_factors))
    for fold in np.unique(folds):
        is_held_out = folds == fold
        coefficients, _ = fit_prior(log_bayes_factors[~is_held_out], features[~is_held_out])
        log_odds[is_held_out] = coefficients[0] + features[is_held_out] @ coefficients[1:]
    return expit(log_odds), expit(log_odds + log_bayes_factors)


def fit_prior(log_bayes_factors: np.ndarray, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the coefficients of the prior log odds, intercept first, and their standard errors.

    The coefficients are the posterior mode. A gene's likelihood is `prior * bayes_factor + 1 - prior`.
    """
    gene_count, feature_count = features.shape
    design = np.column_stack([np.ones(gene_count), features])
    prior_means = np.r_[LOG_ODDS_PRIOR_MEAN, np.zeros(feature_count)]
    prior_precisions = np.r_[LOG_ODDS_PRIOR_SD, np.full(feature_count, _FEATURE_PRIOR_SD)] ** -2

    def compute_loss(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        log_odds = design @ coefficients
        deviations = coefficients - prior_means
        # This form omits the sum of the log Bayes factors, which is constant and can be large.
        log_likelihood = np.logaddexp(-log_bayes_factors, log_odds).sum() - np.logaddexp(0, log_odds).sum()
        gradient = (expit(log_odds + log_bayes_factors) - expit(log_odds)) @ design
        return prior_precisions @ deviations**2 / 2 - log_likelihood, prior_precisions * deviations - gradient

    mode = minimize(compute_loss, prior_means, jac=True, method="L-BFGS-B", options={"ftol": 1e-14}).x
    prior = expit(design @ mode)
    posterior = expit(design @ mode + log_bayes_factors)
    hessian_weights = prior * (1 - prior) - posterior * (1 - posterior)
    hessian = design.T * hessian_weights @ design + np.diag(prior_precisions)
    return mode, np.sqrt(np.linalg.inv(hessian).diagonal())
