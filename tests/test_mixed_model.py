"""The mixed models, against GMMAT and against dense formulas."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from scipy import optimize, sparse
from scipy.special import expit
from studies import ROOT, run_study, seeds

import raremap
from raremap.association.calibration import SADDLEPOINT_MIN_Z
from raremap.association.mixed import build_relationship_matrix, fit_linear_mixed_model, fit_logistic_mixed_model
from raremap.association.null import NULL_MODEL_CLASSES, fit_null
from raremap.cohort.cohort import draw_training_mask
from raremap.finemapping.ranking import fine_map
from raremap.formats.archive import load_record, save_record
from raremap.gene_tests import Gene, compute_gene_scores, run_tests

DIRECTORY = ROOT / "tests" / "data" / "families"
FAMILIES = {
    "genotypes": str(DIRECTORY / "genotypes.vcf.gz"),
    "genome": "GRCh38",
    "phenotypes": str(DIRECTORY / "phenotypes.tsv"),
    "trait": "status,level",
    "covariates": "cov0,cov1",
    "input": str(DIRECTORY / "groups.csv"),
    "kinship": str(DIRECTORY / "kinship.kin0"),
    "calibration": "asymptotic",
    "tests": "gruyere,burden,skat",
}


@pytest.fixture(scope="module")
def family_run(tmp_path_factory):
    return run_study(FAMILIES, tmp_path_factory.mktemp("families"))


def join_expected(outputs, file_name):
    expected = pd.read_csv(DIRECTORY / file_name, sep="\t").replace("level_by_site", "level")
    return outputs["genes"].merge(expected, on=["trait", "gene"], suffixes=("", "_expected"))


def read_components(outputs):
    entries = json.loads(outputs.read_text("qc/diagnostics.json"))["entries"]
    notes = [entry for entry in entries if entry["code"] == "variance_components"]
    return {note["key"]["trait"]: note["values"]["components"] for note in notes}


def assert_p_values_match(genes):
    for column in ("p_burden", "p_skat"):
        assert genes[column].to_numpy() == pytest.approx(genes[f"{column}_expected"], rel=1e-4, abs=0)


def test_both_traits_match_gmmat(family_run):
    genes = join_expected(family_run, "expected.tsv")
    assert len(genes) == 24
    assert_p_values_match(genes)
    assert read_components(family_run) == {
        "status": pytest.approx({"kinship": 0.41297258}, rel=1e-4),
        "level": pytest.approx({"kinship": 0.74308102, "residual": 0.46641944}, rel=1e-4),
    }
    # GMMAT estimates the variance components again for each gene.
    assert ((genes["beta"] - genes["beta_expected"]).abs() < 0.05 * genes["se_expected"]).all()
    assert genes["se"].to_numpy() == pytest.approx(genes["se_expected"], rel=0.02)
    assert "906 relatives. Families: 230 (48 of size 2, " in family_run.read_text("summary.txt")


def test_variance_for_each_site_matches_gmmat(tmp_path):
    outputs = run_study(FAMILIES, tmp_path, trait="level", variance_column="site", tests="burden,skat")
    genes = join_expected(outputs, "expected_extra.tsv")
    assert len(genes) == 12
    assert_p_values_match(genes)
    expected = {"kinship": 0.72595973, "residual (A)": 0.24949394, "residual (B)": 0.71886562}
    assert read_components(outputs) == {"level": pytest.approx(expected, rel=1e-4)}


def test_loaded_gene_has_the_mixed_model_of_the_run(family_run):
    loaded = raremap.load_gene(family_run.directory, "GENE00001", trait="status")
    [actual] = run_tests(loaded.null, [loaded.gene], "burden", robust=False)
    assert np.exp(actual["log_p_burden"]) == pytest.approx(0.00011839962, rel=1e-4)


def draw_families(rng, sample_count=240):
    """Return R for shuffled sibships of one to five, as blocks and as a dense matrix."""
    families = rng.permutation(np.repeat(np.arange(sample_count), rng.integers(1, 6, sample_count))[:sample_count])
    pairs = np.argwhere(np.triu(families[:, None] == families, 1))
    kinship = rng.uniform(0.22, 0.28, len(pairs))
    dense = np.eye(sample_count)
    dense[pairs[:, 0], pairs[:, 1]] = dense[pairs[:, 1], pairs[:, 0]] = 2 * kinship
    return build_relationship_matrix(pairs, kinship, sample_count), dense


def draw_problem(seed, sample_count=240):
    rng = np.random.default_rng(seed)
    relationship, dense = draw_families(rng, sample_count)
    covariates = np.column_stack([np.ones(sample_count), rng.random(sample_count)])
    polygenic_effects = np.linalg.cholesky(dense) @ rng.normal(size=sample_count) * rng.uniform(0, 2)
    genotypes = rng.binomial(2, 0.05, (sample_count, 6)).astype(float)
    return rng, relationship, dense, covariates, polygenic_effects, genotypes


def compute_projection(covariance, covariates):
    precision = np.linalg.inv(covariance)
    weighted = precision @ covariates
    return precision - weighted @ np.linalg.solve(covariates.T @ weighted, weighted.T)


@settings(max_examples=8, deadline=None, derandomize=True)
@given(seeds)
def test_linear_model_maximises_restricted_likelihood(seed):
    rng, relationship, dense, covariates, polygenic_effects, genotypes = draw_problem(seed, 120)
    groups = rng.integers(0, 2, len(dense))
    scales = rng.uniform(0.5, 2, len(dense))
    y = scales * (polygenic_effects + (1 + groups) * rng.normal(size=len(dense)))
    null = fit_linear_mixed_model(covariates, y, relationship, group_indices=groups, scales=scales)

    def build_covariance(components):
        return (np.diag(components[groups]) + components[2] * dense) * np.outer(scales, scales)

    def compute_deviance(components):
        covariance = build_covariance(components)
        information = covariates.T @ np.linalg.solve(covariance, covariates)
        log_determinants = np.linalg.slogdet(covariance)[1] + np.linalg.slogdet(information)[1]
        return log_determinants + y @ compute_projection(covariance, covariates) @ y

    components = np.append(null.residual_variances, null.kinship_variance)
    optimum = optimize.minimize(compute_deviance, np.ones(3), bounds=[(0.01, None), (0.01, None), (0, None)])
    assert compute_deviance(components) < optimum.fun + 1e-5

    projection = compute_projection(build_covariance(components), covariates)
    gene = Gene.from_arrays(genotypes)
    statistics = compute_gene_scores(null, gene, robust=False)
    scale = null.variance[0]
    assert statistics.score / scale == pytest.approx(genotypes.T @ projection @ y, rel=2e-3, abs=1e-6)
    assert statistics.covariance / scale**2 == pytest.approx(genotypes.T @ projection @ genotypes, rel=2e-3, abs=1e-6)
    burden = genotypes @ gene.burden_weights
    [result] = run_tests(null, [gene], "gruyere", robust=False)
    assert result["beta"] == pytest.approx(burden @ projection @ y / (burden @ projection @ burden), rel=1e-5)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(seeds)
def test_logistic_model_solves_quasi_likelihood_equations(seed):
    rng, relationship, dense, covariates, polygenic_effects, genotypes = draw_problem(seed)
    y = (rng.random(len(dense)) < expit(polygenic_effects + rng.uniform(-2.5, 0))).astype(float)
    start = fit_null(covariates, y, binary=True).linear_predictor
    null = fit_logistic_mixed_model(covariates, y, relationship, linear_predictor=start)
    assert null.offset == pytest.approx(null.kinship_variance * dense @ null.residual, abs=1e-5)
    projection = compute_projection(np.diag(1 / null.variance) + null.kinship_variance * dense, covariates)
    gradient = null.residual @ dense @ null.residual - np.trace(projection @ dense)
    assert gradient == pytest.approx(0, abs=1e-3) or (null.kinship_variance == 0 and gradient < 0)
    statistics = compute_gene_scores(null, Gene.from_arrays(genotypes), robust=False)
    assert statistics.covariance == pytest.approx(genotypes.T @ projection @ genotypes, abs=1e-4)


def test_indefinite_kinship_estimates_give_a_valid_covariance():
    star_pairs = np.array([[0, relative] for relative in range(1, 9)])
    relationship = build_relationship_matrix(star_pairs, np.full(8, 0.25), 12).to_sparse().toarray()
    assert np.linalg.eigvalsh(relationship).min() > -1e-12


@pytest.mark.parametrize("is_binary", [False, True])
def test_saved_mixed_model_gives_identical_results(tmp_path, is_binary):
    rng, relationship, dense, covariates, polygenic_effects, genotypes = draw_problem(3)
    y = polygenic_effects + 2 * genotypes[:, 0] + rng.normal(size=len(dense))
    if is_binary:
        null = fit_logistic_mixed_model(covariates, 1.0 * (y > 0), relationship, linear_predictor=np.zeros(len(y)))
    else:
        null = fit_linear_mixed_model(
            covariates, y, relationship, group_indices=np.zeros(len(y), int), scales=np.ones(len(y))
        )
    loaded = load_record(NULL_MODEL_CLASSES, save_record(null, tmp_path / "null"))
    gene = Gene.from_arrays(genotypes)
    tests = "gruyere,skato,acato"
    assert run_tests(loaded, [gene], tests, robust=True) == run_tests(null, [gene], tests, robust=True)
    assert fine_map(loaded, gene).variants["rank"][0] == 1


@pytest.mark.parametrize("is_binary", [False, True])
def test_saddlepoint_without_relatives_equals_that_of_independent_samples(is_binary):
    rng, _, dense, covariates, _, genotypes = draw_problem(5)
    y = 2 * genotypes[:, 0] + rng.lognormal(size=len(dense))
    y = 1.0 * (y > 3) if is_binary else y
    identity = build_relationship_matrix(np.zeros((0, 2), int), np.zeros(0), len(y))
    expected_null = fit_null(covariates, y, binary=is_binary)
    if is_binary:
        null = fit_logistic_mixed_model(covariates, y, identity, linear_predictor=expected_null.linear_predictor)
    else:
        null = fit_linear_mixed_model(
            covariates, y, identity, group_indices=np.zeros(len(y), int), scales=np.ones(len(y))
        )
    columns = sparse.csc_array(genotypes)
    actual, expected = (
        next(model.compute_scores(columns, [np.arange(6)], robust=True)).compute_variant_z(np.arange(6))
        for model in (null, expected_null)
    )
    assert expected[0] > SADDLEPOINT_MIN_Z
    assert actual == pytest.approx(expected, rel=1e-2 if is_binary else 1e-4, abs=1e-2 if is_binary else 1e-6)


@given(seeds)
def test_split_holds_out_whole_families(seed):
    rng = np.random.default_rng(seed)
    families = pd.factorize(rng.integers(0, 300, 1000))[0]
    is_training = draw_training_mask(rng.integers(0, 2, 1000), 0.2, seed, families)
    assert (pd.Series(is_training).groupby(families).nunique() == 1).all()
    assert 0.7 < is_training.mean() < 0.9
