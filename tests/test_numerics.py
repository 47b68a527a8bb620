"""Tail probabilities, sparse products and logistic regression, against closed forms, SciPy and statsmodels."""

import itertools

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from random_data import draw_cohort
from scipy import integrate, sparse, stats
from scipy.special import logsumexp
from statsmodels.stats.multitest import multipletests
from studies import seeds

from raremap.numerics import crossproducts, log_p
from raremap.numerics.chi_square_mixture import ChiSquareMixture
from raremap.numerics.lanczos import tridiagonalise_covariance
from raremap.numerics.logistic import fit_logistic
from raremap.numerics.max_normal import compute_max_normal_log_tail
from raremap.numerics.saddlepoint import ResidualDistribution


def compute_mixture_log_tail(weights, q, *, remainder_scale=0.0, remainder_df=0.0):
    mixture = ChiSquareMixture(np.array([weights], float), np.array([remainder_scale]), np.array([remainder_df]))
    return mixture.compute_log_tail(np.array([q]))[0]


@given(st.integers(1, 300), st.floats(0, 500), st.floats(1e-3, 4))
def test_mixture_with_equal_weights_matches_chi_square(term_count, remainder_df, mean_multiple):
    df = term_count + remainder_df
    q = mean_multiple * df

    actual = compute_mixture_log_tail([2.5] * term_count, 2.5 * q, remainder_scale=2.5, remainder_df=remainder_df)

    assert actual == pytest.approx(stats.chi2.logsf(q, df), abs=1e-5)


@given(seeds, st.floats(0.05, 400))
def test_mixture_with_paired_weights_matches_hypoexponential_beyond_underflow(seed, mean_multiple):
    weights = np.cumprod(np.random.default_rng(seed).uniform(0.2, 0.7, 6))
    q = mean_multiple * 2 * weights.sum()
    coefficients = [np.prod(weight / (weight - weights[weights != weight])) for weight in weights]
    expected = logsumexp(-q / (2 * weights), b=coefficients)

    actual = compute_mixture_log_tail(np.repeat(weights, 2), q)

    assert actual == pytest.approx(expected, abs=1e-5)


@given(seeds, st.integers(1, 24))
def test_lanczos_with_all_steps_matches_eigenvalues(seed, variable_count):
    rng = np.random.default_rng(seed)
    rank = rng.integers(1, variable_count + 1)
    factors = rng.normal(size=(variable_count, rank))
    # Zero weights, repeated eigenvalues and low rank all terminate a Krylov sequence early.
    for covariance in (factors @ factors.T, np.eye(variable_count)):
        weightings = np.vstack([rng.random(variable_count), np.ones(variable_count), rng.random(variable_count) < 0.5])

        mixture = tridiagonalise_covariance(covariance, weightings, variable_count).build_mixture()

        for weights, actual in zip(weightings, mixture.weights, strict=True):
            expected = np.linalg.eigvalsh(weights[:, None] * covariance * weights)
            assert np.sort(actual) == pytest.approx(expected, abs=1e-6 * expected.max() + 1e-12)


@pytest.mark.parametrize("decay", [0.0, 0.5, 1.0, 2.0])
@pytest.mark.parametrize(("z", "max_steps"), [(0, 32), (3, 32), (6, 32), (15, 256)])
def test_lanczos_with_few_steps_preserves_tail(decay, z, max_steps):
    rng = np.random.default_rng(1)
    eigenvalues = rng.uniform(0.5, 1, 400) / np.arange(1, 401) ** decay
    rotation, _ = np.linalg.qr(rng.normal(size=(400, 400)))
    covariance = rotation * eigenvalues @ rotation.T
    q = eigenvalues.sum() + z * np.sqrt(2 * eigenvalues @ eigenvalues)

    mixture = tridiagonalise_covariance(covariance, np.ones((1, 400)), max_steps).build_mixture()
    actual = mixture.compute_log_tail(np.array([q]))[0]

    assert actual == pytest.approx(compute_mixture_log_tail(eigenvalues, q), rel=0.01)


@given(seeds, st.integers(1, 40), st.integers(1, 12), st.floats(0, 1))
def test_sparse_products_match_dense_products(seed, sample_count, variant_count, density):
    rng = np.random.default_rng(seed)
    shape = (sample_count, variant_count)
    genotypes = rng.normal(size=shape) * (rng.random(shape) < density)
    sparse_genotypes = sparse.csc_array(genotypes)
    sample_weights = rng.random(sample_count)
    dense = rng.normal(size=(sample_count, 3))
    variant_weights = rng.integers(-1, 2, (3, variant_count)).astype(float)
    totals = dense.T.copy()

    gram_matrix = crossproducts.compute_gram_matrix(sparse_genotypes, sample_weights)
    product = crossproducts.multiply_transposed(sparse_genotypes, dense)
    crossproducts.add_combinations(totals, variant_weights, sparse_genotypes)

    assert gram_matrix == pytest.approx(genotypes.T * sample_weights @ genotypes)
    assert product == pytest.approx(genotypes.T @ dense)
    assert totals == pytest.approx(dense.T + variant_weights @ genotypes.T)


@given(st.lists(st.floats(1e-8, 0.99), min_size=1, max_size=8))
def test_cauchy_combination_matches_formula(p_values):
    statistic = np.mean(np.tan((0.5 - np.array(p_values)) * np.pi))

    actual = np.exp(log_p.combine_cauchy(np.log(p_values)))

    assert actual == pytest.approx(stats.cauchy.sf(statistic), rel=1e-6)


def test_cauchy_combination_handles_underflow_nan_and_p_of_one():
    assert log_p.combine_cauchy([-5000, 0, np.nan]) == pytest.approx(-5000 + np.log(2))
    assert np.exp(log_p.combine_cauchy(np.log([1e-9, 1]))) == pytest.approx(2e-9, rel=1e-3)
    assert np.isnan(log_p.combine_cauchy([np.nan, np.nan]))


@given(st.lists(st.floats(1e-30, 1), min_size=1, max_size=30))
def test_benjamini_hochberg_matches_statsmodels(p_values):
    expected = multipletests(p_values, method="fdr_bh")[1]

    actual = np.exp(log_p.adjust_benjamini_hochberg(np.log([np.nan, *p_values])))

    assert np.isnan(actual[0])
    assert actual[1:] == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("rho", [0, 0.5, 0.95])
@pytest.mark.parametrize("p_value", [0.05, 1e-4, 1e-12])
def test_max_normal_tail_with_equal_correlations_matches_quadrature(rho, p_value):
    # The variables are independent conditional on a common factor.
    common_factor = np.linspace(-10, 14, 20_001)
    conditional_log_cdf = stats.norm.logcdf((stats.norm.isf(p_value) - rho**0.5 * common_factor) / (1 - rho) ** 0.5)
    conditional_tail = -np.expm1(10 * conditional_log_cdf)
    expected = integrate.trapezoid(stats.norm.pdf(common_factor) * conditional_tail, common_factor)

    actual = np.exp(compute_max_normal_log_tail(rho + (1 - rho) * np.eye(10), np.log(p_value)))

    assert actual == pytest.approx(expected, rel=0.06)


def test_bernoulli_saddlepoint_matches_exact_tail_where_normal_approximation_fails():
    rng = np.random.default_rng(2)
    mean = rng.uniform(0.02, 0.08, 16)
    coefficients = rng.uniform(0.3, 1.5, 16)
    outcomes = np.array(list(itertools.product([0, 1], repeat=16)))
    outcome_probabilities = np.prod(np.where(outcomes, mean, 1 - mean), axis=1)
    outcome_scores = (outcomes - mean) @ coefficients
    distribution = ResidualDistribution.from_bernoulli(mean)

    for score in (3.0, 4.5, 6.0):
        expected = outcome_probabilities[np.abs(outcome_scores) >= score].sum()
        actual = np.exp(distribution.compute_log_p(coefficients[None], np.array([score]))[0])
        assert actual == pytest.approx(expected, rel=0.15)

    normal_p_value = 2 * stats.norm.sf(6 / np.sqrt(coefficients**2 @ (mean * (1 - mean))))
    assert normal_p_value < expected / 1000


@pytest.mark.parametrize("carrier_count", [10, 100, 3000])
def test_empirical_saddlepoint_with_exponential_residuals_matches_gamma_tail(carrier_count):
    residuals = stats.expon.ppf((np.arange(50_000) + 0.5) / 50_000)
    coefficients = (np.arange(50_000) < carrier_count).astype(float)
    score = 3.5 * carrier_count**0.5
    carrier_sum = stats.gamma(carrier_count)
    expected = carrier_sum.sf(carrier_count + score) + carrier_sum.cdf(carrier_count - score)

    distribution = ResidualDistribution.from_residuals(residuals - residuals.mean(), 1.0)
    actual = np.exp(distribution.compute_log_p(coefficients[None], np.array([score]))[0])

    assert actual == pytest.approx(expected, rel=0.05)


@given(seeds)
def test_logistic_regression_matches_statsmodels(seed):
    covariates, y = draw_cohort(np.random.default_rng(seed))
    expected = sm.Logit(y, covariates).fit(disp=0)

    actual = fit_logistic(covariates, y)

    assert actual.coefficients == pytest.approx(expected.params, abs=1e-7)
    assert actual.log_likelihood == pytest.approx(expected.llf)


def test_firth_regression_on_two_by_two_table_matches_haldane_correction():
    counts = [6, 40, 60]
    is_carrier = np.repeat([1, 0, 0], counts)
    y = np.repeat([1, 1, 0], counts)

    fit = fit_logistic(np.column_stack([np.ones(len(y)), is_carrier]), y, firth=True)

    assert fit.coefficients[1] == pytest.approx(np.log(6.5 / 0.5 / (40.5 / 60.5)), abs=1e-4)
