"""The fine-mapping methods against direct implementations, R's mixtools and Monte Carlo references."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from random_data import draw_cohort, draw_gene
from scipy import sparse, stats
from scipy.special import expit, log_expit
from studies import seeds

from raremap.analysis import TraitType
from raremap.association.null import fit_null
from raremap.finemapping import sampler
from raremap.finemapping.elimination import (
    EliminationSettings,
    EliminationStatistic,
    compute_elimination_path,
    count_returns,
    draw_subsets,
)
from raremap.finemapping.hierarchical import fit_hierarchical_model
from raremap.finemapping.ranking import fine_map
from raremap.finemapping.selection import fit_location_mixture, select_variants
from raremap.finemapping.spike_slab import compute_inclusion_probabilities, compute_rarity
from raremap.gene_tests import Gene, compute_gene_scores

BIMODAL_COUNTS = np.array(
    [0, 0, 0, 1, 1, 2, 2, 2, 3, 4, 4, 5, 6, 6, 7, 9, 10, 12, 15, 21, 30, 44, 52, 55, 58, 60, 61, 63, 66, 70]
)
UNIMODAL_COUNTS = np.array([3, 8, 9, 12, 14, 15, 17, 18, 20, 21, 23, 24, 27, 29, 33, 36, 38, 41, 42, 45, 47, 50, 58])
ALL_SAMPLES = slice(None)


def compute_reference_log_p(score, covariance, statistic):
    if statistic == "skat":
        eigenvalues = np.linalg.eigvalsh(covariance)
        square_sum = (eigenvalues**2).sum()
        degrees_of_freedom = square_sum**2 / (eigenvalues**4).sum()
        chi_square = (score @ score - eigenvalues.sum()) * np.sqrt(degrees_of_freedom / square_sum) + degrees_of_freedom
        return stats.chi2.logsf(chi_square, degrees_of_freedom)
    z = score.sum() / np.sqrt(covariance.sum())
    return stats.norm.logsf(z) if statistic == "directed_burden" else stats.chi2.logsf(z**2, 1)


def run_reference_elimination(score, covariance, subset, statistic):
    def compute_log_p(variants):
        return compute_reference_log_p(score[variants], covariance[np.ix_(variants, variants)], statistic)

    retained = list(subset)
    current_log_p = compute_log_p(retained)
    path = [(-1, current_log_p)]
    while len(retained) > 1:
        candidates = []
        for candidate in retained:
            remainder = [variant for variant in retained if variant != candidate]
            candidates.append((compute_log_p(remainder), candidate))
        min_log_p, removed = min(candidates)
        if not min_log_p < current_log_p - 1e-9:
            break
        retained.remove(removed)
        current_log_p = min_log_p
        path.append((removed, min_log_p))
    return retained, path


@pytest.mark.parametrize("statistic", EliminationStatistic)
@settings(max_examples=8)
@given(seed=seeds)
def test_elimination_matches_reference_implementation(statistic, seed):
    rng = np.random.default_rng(seed)
    variant_count = 14
    gene = draw_gene(rng, variant_count=variant_count)
    statistics = compute_gene_scores(fit_null(*draw_cohort(rng), binary=True), gene, robust=False)
    score = statistics.score
    covariance = statistics.covariance
    subsets = draw_subsets(variant_count, subset_size=7, resample_count=10, rng=rng)

    returned_sets = [run_reference_elimination(score, covariance, subset, statistic)[0] for subset in subsets]
    expected_counts = np.bincount(np.concatenate(returned_sets), minlength=variant_count)
    actual = count_returns(score, covariance, subsets, statistic)
    assert actual.return_counts.tolist() == expected_counts.tolist()
    assert (actual.draw_counts == 5).all()

    _, expected_path = run_reference_elimination(score, covariance, range(variant_count), statistic)
    np.testing.assert_allclose(compute_elimination_path(score, covariance, statistic), expected_path, rtol=1e-6)


def test_elimination_removes_tied_variants_equally_often():
    score = np.array([3.0] + [0.9] * 6)
    covariance = np.diag([4.0] + [1] * 6) + 0.2
    subsets = draw_subsets(7, subset_size=7, resample_count=3000, rng=np.random.default_rng(0))
    return_counts = count_returns(score, covariance, subsets, EliminationStatistic.BURDEN).return_counts
    tied_counts = return_counts[1:]
    assert return_counts[0] == 3000
    assert tied_counts.min() > 0
    assert tied_counts.min() > 0.9 * tied_counts.max()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"statistic": "acat"}, "`statistic` is 'acat'. Pass one of burden, directed_burden, skat"),
        ({"resample_count": 0}, "`resample_count` is 0"),
        ({"resample_count": 2.5}, "`resample_count` is 2.5"),
        ({"subset_size": 1}, "`subset_size` is 1"),
        ({"subset_size": 51}, "`subset_size` is 51"),
    ],
)
def test_elimination_settings_with_invalid_value_raise_value_error(arguments, message):
    with pytest.raises(ValueError, match=message):
        EliminationSettings(**arguments)


def test_location_mixture_matches_mixtools():
    # The expected values are those of spEMsymloc in R's mixtools 2.0.0.1.
    actual = fit_location_mixture(BIMODAL_COUNTS)
    assert actual.proportions == pytest.approx([0.6988978, 0.3011022], rel=1e-6)
    assert actual.means == pytest.approx([6.916216, 58.00779], rel=1e-6)
    assert actual.bandwidth == pytest.approx(11.59045, rel=1e-6)
    expected_probabilities = [0.00162, 0.024322, 0.185117, 0.883363, 0.992714]
    assert actual.upper_probabilities[[0, 19, 20, 21, 29]] == pytest.approx(expected_probabilities, abs=1e-6)
    assert fit_location_mixture(UNIMODAL_COUNTS).means == pytest.approx([27.3913, 27.3913], rel=1e-5)


@pytest.mark.parametrize(
    ("return_counts", "is_synonymous", "expected_threshold", "expected_rule"),
    [
        (BIMODAL_COUNTS, False, 44, "mixture"),
        (BIMODAL_COUNTS, True, 58, "top_fifth"),
        (UNIMODAL_COUNTS, False, 42, "top_fifth"),
        (BIMODAL_COUNTS[:20], False, 1, "returned"),
    ],
)
def test_selection_rule_depends_on_class_and_counts(return_counts, is_synonymous, expected_threshold, expected_rule):
    is_selected, actual_rule = select_variants(return_counts, is_synonymous=is_synonymous)
    assert actual_rule == expected_rule
    assert (is_selected == (return_counts >= expected_threshold)).all()


def simulate_gene(rng, carrier_counts, effects, *, sample_count=800, binary=True):
    genotypes = np.array([rng.permutation(sample_count) < count for count in carrier_counts], float).T
    covariates = np.column_stack([np.ones(sample_count), rng.normal(size=sample_count)])
    predictor = covariates @ [-0.3, 0.5] + genotypes @ effects
    if binary:
        y = (rng.random(sample_count) < expit(predictor)).astype(float)
    else:
        y = predictor + rng.normal(size=sample_count)
    return genotypes, covariates, y


def compute_reference_log_likelihood(null, predictors, samples):
    y = null.y[samples]
    if null.trait_type == TraitType.BINARY:
        return log_expit((2 * y - 1) * predictors).sum(axis=-1)
    return -((y - predictors) ** 2).sum(axis=-1) / (2 * null.variance[0])


def sample_hierarchical_posterior(rng, null, *, genotypes, covariates, annotations):
    """Return draws of tau and beta: Gibbs steps for gamma and tau, and Metropolis steps for alpha and beta."""
    chain_count = 60
    variant_count, annotation_count = annotations.shape
    is_binary = null.trait_type == TraitType.BINARY
    effect_scale = 1 if is_binary else np.sqrt(null.variance[0])
    alpha_step = 0.1 if is_binary else 0.05
    tau_grid = np.arange(0.01, 3, 0.02)
    alpha = np.tile(null.coefficients, (chain_count, 1))
    beta = np.zeros((chain_count, variant_count))
    tau = np.full(chain_count, 0.5)

    def draw_acceptance(samples, predictor_change):
        predictors = alpha @ covariates[samples].T + effect_scale * beta @ genotypes[samples].T
        current = compute_reference_log_likelihood(null, predictors, samples)
        proposed = compute_reference_log_likelihood(null, predictors + predictor_change, samples)
        return np.log(rng.random(chain_count)) < proposed - current

    tau_draws = []
    beta_draws = []
    for sweep in range(1500):
        precision = annotations.T @ annotations / tau[:, None, None] ** 2 + np.eye(annotation_count)
        noise = np.linalg.cholesky(precision) @ rng.normal(size=(chain_count, annotation_count, 1))
        gamma = np.linalg.solve(precision, (beta @ annotations / tau[:, None] ** 2)[..., None] + noise)[..., 0]
        prior_mean = gamma @ annotations.T
        # The proposal for an effect is its prior.
        for variant_index, is_carrier in enumerate(genotypes.T > 0):
            change = rng.normal(prior_mean[:, variant_index], tau) - beta[:, variant_index]
            beta[:, variant_index] += change * draw_acceptance(is_carrier, effect_scale * change[:, None])
        change = rng.normal(0, alpha_step, alpha.shape)
        alpha += change * draw_acceptance(ALL_SAMPLES, change @ covariates.T)[:, None]
        square_sums = ((beta - prior_mean) ** 2).sum(axis=1, keepdims=True)
        log_density = -variant_count * np.log(tau_grid) - square_sums / (2 * tau_grid**2) - tau_grid**2 / 2
        tau = tau_grid[(log_density + rng.gumbel(size=log_density.shape)).argmax(axis=1)]
        if sweep > 300:
            tau_draws.append(effect_scale * tau)
            beta_draws.append(effect_scale * beta)
    return np.concatenate(tau_draws), np.concatenate(beta_draws)


@pytest.mark.parametrize("binary", [True, False])
def test_hierarchical_model_matches_mcmc(binary):
    rng = np.random.default_rng(3)
    effects = np.array([1.5, 0, 1, 0, -0.5, 1.2, 0, 0.8]) / (1 if binary else 2)
    genotypes, covariates, y = simulate_gene(rng, [60, 50, 30, 20, 12, 8, 3, 1], effects, binary=binary)
    annotations = np.column_stack([np.ones(len(effects)), effects > 0])
    null = fit_null(covariates, y, binary)
    tau_draws, beta_draws = sample_hierarchical_posterior(
        rng, null, genotypes=genotypes, covariates=covariates, annotations=annotations
    )
    expected_sd = beta_draws.std(axis=0)

    actual = fit_hierarchical_model(null, sparse.csc_array(genotypes), annotations)

    assert actual.tau == pytest.approx(np.median(tau_draws), rel=0.15)
    assert (np.abs(actual.beta - beta_draws.mean(axis=0)) < 0.25 * expected_sd).all()
    assert actual.se == pytest.approx(expected_sd, rel=0.25)


def draw_prior_effects(rng, *, maf, annotations, prior_enrichment, draw_count):
    """Return draws of beta from the spike-and-slab prior, in log odds."""
    relative_odds = np.exp(rng.exponential(prior_enrichment, (draw_count, 1)) @ annotations.T)
    mean_odds = np.exp(rng.logistic(sampler.LOG_ODDS_LOCATION, sampler.LOG_ODDS_SCALE, (draw_count, 1)))
    odds = mean_odds * relative_odds / relative_odds.mean(axis=1, keepdims=True)
    is_causal = rng.random(odds.shape) < odds / (1 + odds)
    prior_means = [sampler.SIZE_PRIOR_MEAN, sampler.GROWTH_PRIOR_MEAN]
    prior_sds = [sampler.SIZE_PRIOR_SD, sampler.GROWTH_PRIOR_SD]
    size, growth = rng.normal(prior_means, prior_sds, (draw_count, 2)).T
    is_positive = rng.random(odds.shape) < rng.beta(sampler.SIGN_PRIOR_SHAPE, sampler.SIGN_PRIOR_SHAPE, (draw_count, 1))
    log_effects = rng.normal(size[:, None] + growth[:, None] * compute_rarity(maf), sampler.LOG_EFFECT_SD)
    return is_causal * np.exp(log_effects) * np.where(is_positive, 1, -1)


def compute_importance_weights(null, genotypes, beta_draws):
    """Return every draw's likelihood ratio to the null model, summed over a grid of intercepts."""
    effect_scale = 1 if null.trait_type == TraitType.BINARY else np.sqrt(3 * null.variance[0]) / np.pi
    is_carrier = genotypes.any(axis=1)
    null_log_likelihood = compute_reference_log_likelihood(null, null.linear_predictor, ALL_SAMPLES)
    weights = np.zeros(len(beta_draws))
    batches = np.array_split(np.arange(len(beta_draws)), 30)
    for intercept_shift, batch in itertools.product(np.linspace(-0.6, 0.4, 9), batches):
        offset = null.linear_predictor + intercept_shift
        carrier_predictors = offset[is_carrier] + beta_draws[batch] @ genotypes[is_carrier].T * effect_scale
        log_likelihoods = compute_reference_log_likelihood(null, carrier_predictors, is_carrier)
        log_likelihoods += compute_reference_log_likelihood(null, offset[~is_carrier], ~is_carrier)
        weights[batch] += np.exp(log_likelihoods - null_log_likelihood)
    return weights


@pytest.mark.parametrize(("binary", "effect"), [(True, 1.3), (False, 0.7), (True, 0)])
def test_inclusion_probabilities_match_importance_sampling(binary, effect):
    rng = np.random.default_rng(5)
    sample_count = 300
    draw_count = 300_000
    prior_enrichment = 1.5
    effects = np.array([effect, 0, 0, effect, 0, 0])
    genotypes, covariates, y = simulate_gene(
        rng, [30, 30, 12, 4, 2, 1], effects, sample_count=sample_count, binary=binary
    )
    genotypes[:, 1] = genotypes[:, 0] * (rng.random(sample_count) < 0.9)
    null = fit_null(covariates, y, binary)
    maf = genotypes.mean(axis=0) / 2
    annotations = np.array([0.0, 1, 0, 1, 0, 0.5])[:, None]

    beta_draws = draw_prior_effects(
        rng, maf=maf, annotations=annotations, prior_enrichment=prior_enrichment, draw_count=draw_count
    )
    weights = compute_importance_weights(null, genotypes, beta_draws)
    is_causal = beta_draws != 0
    null_weight = weights[~is_causal.any(axis=1)][0]
    expected = (weights @ is_causal) / (weights.sum() + draw_count * null_weight)

    chain_probabilities = [
        compute_inclusion_probabilities(
            null,
            sparse.csc_array(genotypes),
            offset=null.linear_predictor,
            maf=maf,
            annotations=annotations,
            prior_enrichments=np.array([prior_enrichment]),
            rng=rng,
        )
        for _ in range(4)
    ]
    assert np.mean(chain_probabilities, axis=0) == pytest.approx(expected, abs=0.03)


def test_fine_map_ranks_causal_variant_and_its_duplicate_first():
    rng = np.random.default_rng(1)
    variant_count = 34
    effects = np.zeros(variant_count)
    effects[0] = -2
    genotypes, covariates, y = simulate_gene(rng, [60] * 4 + [3] * 30, effects, sample_count=2000)
    genotypes[:, 1] = genotypes[:, 0]
    null = fit_null(covariates, y, binary=True)

    variants = fine_map(null, Gene.from_arrays(genotypes), synonymous=np.arange(variant_count) >= 24).variants

    duplicates = variants.iloc[:2]
    all_ranks = list(range(1, variant_count + 1))
    assert set(duplicates["rank"]) == {1, 2}
    assert sorted(variants["rank"]) == all_ranks
    assert sorted(variants["rank_paper"]) == all_ranks
    assert duplicates["probability"][0] == pytest.approx(duplicates["probability"][1], abs=0.05)
    assert duplicates["probability"].sum() > 1
    assert (duplicates["direction"] == "down").all()
    assert (duplicates["upper"] < 1.5).all()
    assert variants.groupby("class")["draws"].sum().to_dict() == {"functional": 40_000, "synonymous": 20_000}
