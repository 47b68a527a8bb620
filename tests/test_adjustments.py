"""The adjustments for ancestry, unequal variance, skewed traits, batches and polygenic scores."""

import gzip
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from scipy import sparse, stats
from statsmodels.stats.diagnostic import het_breuschpagan
from studies import create_minimal_study, format_calls, run_study, seeds, write_table

import raremap
from raremap.analysis import AnalysisKey, TraitType
from raremap.cohort.cohort import Cohort
from raremap.cohort.covariates import build_design_matrix
from raremap.cohort.labels import encode_labels, validate_variance_labels
from raremap.cohort.polygenic_scores import read_polygenic_scores
from raremap.cohort.residuals import estimate_scales
from raremap.cohort.sample_ids import IdScheme
from raremap.cohort.singletons import find_private_variants, find_singleton_covariate
from raremap.cohort.trait_transform import transform_trait
from raremap.cohort.variants import compute_missingness_p
from raremap.diagnostics import Code, Diagnostics
from raremap.errors import InputError
from raremap.gene_tests import run_tests
from raremap.params import CohortOptions

SAMPLE_COUNT = 1500


def build_cohort(y, covariates=None, trait_type=TraitType.QUANTITATIVE):
    covariates = pd.DataFrame(index=range(len(y))) if covariates is None else covariates
    return Cohort(
        trait="y",
        trait_type=trait_type,
        sample_indices=np.arange(len(y)),
        y=y,
        covariates=build_design_matrix(covariates)[0],
        is_training=np.ones(len(y), bool),
        is_male=np.zeros(len(y), np.int8),
        status_codes=np.zeros(len(y), np.int8),
        related_pairs=pd.DataFrame({"first": [], "second": [], "kinship": []}).astype({"first": int, "second": int}),
        variance_labels=np.full(len(y), ""),
        residual_scales=np.ones(len(y)),
        loco_scores=pd.DataFrame(),
    )


def apply_transform(y, groups, site_count=1, **options):
    """Return the transformed cohort, whose only covariate is a PC that equals `groups`, and the codes of its notes."""
    diagnostics = Diagnostics()
    cohort = transform_trait(
        replace(build_cohort(y, pd.DataFrame({"PC1": 1.0 * groups})), variance_labels=np.arange(len(y)) % site_count),
        CohortOptions(**options),
        ancestry=np.full(len(y), ""),
        pc_names=[],
        key=AnalysisKey("y"),
        diagnostics=diagnostics,
    )
    return cohort, [entry.code for entry in diagnostics.entries]


@settings(max_examples=15, deadline=None, derandomize=True)
@given(seeds)
def test_scales_are_the_sds_of_the_labels(seed):
    rng = np.random.default_rng(seed)
    labels = rng.choice(["a", "b", "c"], SAMPLE_COUNT)
    residuals = rng.normal(size=SAMPLE_COUNT) * np.where(labels == "b", rng.uniform(1.5, 3), 1)
    indicators = encode_labels(labels, np.ones(SAMPLE_COUNT, bool), prefix="ancestry")
    scales = estimate_scales(residuals, indicators, power=2)
    variances = pd.Series(residuals**2).groupby(labels).transform("mean")
    assert scales.values == pytest.approx(np.sqrt(variances / variances.mean()), rel=1e-6)
    expected_p = het_breuschpagan(np.sqrt(np.abs(residuals)), sm.add_constant(indicators))[1]
    assert scales.p_value == pytest.approx(expected_p, rel=1e-6, abs=0)


def test_scale_of_a_small_ancestry_is_not_clipped():
    is_minority = np.arange(20_000) < 60
    residuals = np.random.default_rng(0).normal(size=20_000) * (1 + is_minority)
    scales = estimate_scales(residuals, pd.DataFrame({"minority": 1.0 * is_minority}), power=2).values
    assert scales[0] == pytest.approx(residuals[is_minority].std(), rel=0.03)


def test_normal_trait_with_equal_variances_is_unchanged():
    rng = np.random.default_rng(1)
    groups = rng.random(SAMPLE_COUNT) < 0.3
    y = 5 * groups + rng.normal(size=SAMPLE_COUNT)
    cohort, codes = apply_transform(y, groups)
    assert codes == []
    assert (cohort.y == y).all()
    assert (cohort.residual_scales == 1).all()


@pytest.mark.parametrize("site_count", [1, 2])
def test_unequal_variances_are_modelled_without_ranking(site_count):
    rng = np.random.default_rng(2)
    groups = rng.random(SAMPLE_COUNT) < 0.3
    cohort, codes = apply_transform(rng.normal(size=SAMPLE_COUNT) * (1 + groups), groups, site_count)
    assert codes == [Code.VARIANCE_MODELLED]
    # Each singleton of the group with the larger variance has a standard normal z.
    singletons = sparse.eye_array(SAMPLE_COUNT, format="csc")[:, np.flatnonzero(groups)]
    [statistics] = cohort.fit_null_model().compute_scores(singletons, [np.arange(groups.sum())], robust=False)
    assert statistics.compute_variant_z(np.arange(groups.sum())).std() == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("inverse_normal", [None, True])
def test_ranked_residuals_are_normal_within_each_ancestry(inverse_normal):
    rng = np.random.default_rng(3)
    groups = rng.random(SAMPLE_COUNT) < 0.3
    y = 30 * groups + 10 * rng.lognormal(size=SAMPLE_COUNT)
    cohort, codes = apply_transform(y, groups, inverse_normal=inverse_normal)
    assert Code.TRAIT_RANKED in codes
    assert cohort.y.std() == pytest.approx(1 if inverse_normal else y.std(), rel=0.05)
    residuals = cohort.fit_null_model().residual
    for mask in (groups, ~groups):
        assert residuals[mask].std() == pytest.approx(residuals.std(), rel=0.1)
        assert abs(stats.skew(residuals[mask])) < 0.6


@pytest.mark.parametrize(
    "options", [{"inverse_normal": False}, {"calibration": "asymptotic"}, {"skip_adjustments": "ranked_residuals"}]
)
def test_skewed_trait_is_not_ranked_on_request(options):
    y = np.random.default_rng(4).lognormal(size=SAMPLE_COUNT)
    assert (apply_transform(y, np.arange(SAMPLE_COUNT) % 2, **options)[0].y == y).all()


def test_residuals_of_tied_values_are_never_ranked():
    rng = np.random.default_rng(5)
    y = rng.lognormal(size=SAMPLE_COUNT) * (rng.random(SAMPLE_COUNT) < 0.3)
    pc = rng.random(SAMPLE_COUNT)
    assert (apply_transform(y, pc)[0].y == y).all()
    assert np.ptp(apply_transform(y, pc, inverse_normal=True)[0].y[y == 0]) == 0


def test_rare_labels_are_pooled():
    labels = np.array(["big"] * 30 + ["small"] * 10 + list("abcdefghij"))
    indicators = encode_labels(labels, np.ones(50, bool), prefix="x")
    assert indicators.sum().to_dict() == {"x=(rare labels)": 10, "x=small": 10}
    assert list(encode_labels(labels, np.arange(50) < 45, prefix="x")) == ["x=small"]
    with pytest.raises(InputError, match="only 1 samples have the label 'a' in 'variance_column'"):
        validate_variance_labels(labels, "y")


@given(seeds)
def test_missingness_bound_makes_the_same_decisions_as_the_exact_test(seed):
    missing_counts = np.random.default_rng(seed).integers(0, 40, (30, 2))
    exact_p, bounded_p = (compute_missingness_p(missing_counts, np.array([300, 200]), max_p) for max_p in (1, 1e-5))
    assert np.minimum(bounded_p, 1e-5) == pytest.approx(np.minimum(exact_p, 1e-5), abs=0)


def test_default_missingness_filter_ignores_unknown_sex_and_a_small_overall_difference(tmp_path):
    rng = np.random.default_rng(9)
    sample_count = 8000
    y = np.arange(sample_count) % 2
    alt_counts = 1 * (rng.random((40, sample_count)) < 0.01)
    missing_rates = np.tile(0.006 * y, (40, 1))
    missing_rates[0] = 0.05 * y
    missing_rates[30:] = 0
    calls = np.where(rng.random(alt_counts.shape) < missing_rates, -1, alt_counts)
    positions = [("1", 100 + index) for index in range(30)] + [("X", 5_000_000 + index) for index in range(10)]
    records = [(*position, "A", "C", format_calls(row)) for position, row in zip(positions, calls, strict=True)]
    sexes = np.where((y == 1) & (np.arange(sample_count) < 300), "NA", "female")
    links = [("1", 0, 200, "A"), ("X", 4_999_000, 5_001_000, "B")]
    samples = [f"s{index}" for index in range(sample_count)]
    study = create_minimal_study(tmp_path, samples, records, links, {"y": y, "sex": sexes})
    genes = run_study(study, tmp_path / "out", tests="burden")["genes"].set_index("gene")
    assert genes["n_variants"].to_dict() == {"A": 29, "B": 10}


def test_variants_of_one_family_count_as_singletons():
    carriers = [[0], [0, 1], [1, 2], [3], [3, 3], [0, 1, 1]]
    dosages = sparse.csc_array(np.array([np.bincount(indices, minlength=4) for indices in carriers]).T)
    is_private = find_private_variants(dosages, dosages.sum(axis=0), np.array([0, 0, 1, 2]))
    assert is_private.tolist() == [True, True, False, True, False, False]


def draw_singletons(rng, rates_by_gene):
    """Return singletons whose carriers are drawn in proportion to each gene's rates, and the genes' members."""
    carriers = [np.repeat(np.arange(len(rates)), rng.poisson(rates)) for rates in rates_by_gene]
    genes = np.repeat(np.arange(len(carriers)), [len(indices) for indices in carriers])
    columns = np.arange(len(genes))
    singletons = sparse.csc_array(
        (np.ones(len(genes)), (np.concatenate(carriers), columns)), (SAMPLE_COUNT, len(genes))
    )
    return singletons, sparse.csr_array((np.ones(len(genes), bool), (genes, columns)))


def compute_gene_z(null, singletons, members):
    burdens = (singletons @ members.T).toarray()
    adjusted = burdens - null.basis @ (null.weighted_basis.T @ burdens)
    return null.residual @ adjusted / np.sqrt(null.variance @ adjusted**2)


def test_singleton_count_removes_a_batch_effect_and_keeps_a_true_gene():
    rng = np.random.default_rng(6)
    is_second_centre = np.arange(SAMPLE_COUNT) % 2
    y = 1.0 * (rng.random(SAMPLE_COUNT) < 0.05 + 0.9 * is_second_centre)
    rates = [0.03 + 0.25 * y] + [0.1 * (1 + 0.2 * is_second_centre)] * 300
    singletons, members = draw_singletons(rng, rates)
    cohort = build_cohort(y, trait_type=TraitType.BINARY)
    null = cohort.fit_null_model()
    covariate = find_singleton_covariate(cohort, null, singletons, members)
    assert compute_gene_z(null, singletons, members)[1:].mean() > 0.8
    z = compute_gene_z(cohort.add_covariates(covariate.counts).fit_null_model(), singletons, members)
    assert abs(z[1:].mean()) < 0.05
    assert z[0] > 8
    assert covariate.excluded_gene_count == 1
    assert covariate.explained_fraction == pytest.approx(
        np.corrcoef(y, covariate.counts.iloc[:, 0])[0, 1] ** 2, abs=0.01
    )
    assert (covariate.counts.iloc[:, 0] == (singletons @ members[1:].T).sum(axis=1)).all()


@pytest.mark.parametrize(("null_gene_count", "causal_gene_count"), [(0, 1), (5, 5), (30, 1), (30, 3)])
def test_singletons_of_causal_genes_are_not_a_covariate(null_gene_count, causal_gene_count):
    rng = np.random.default_rng(7)
    y = 1.0 * (rng.random(SAMPLE_COUNT) < 0.4)
    rates = [0.05 + 0.3 * y] * causal_gene_count + [np.full(SAMPLE_COUNT, 0.03)] * null_gene_count
    cohort = build_cohort(y, trait_type=TraitType.BINARY)
    assert find_singleton_covariate(cohort, cohort.fit_null_model(), *draw_singletons(rng, rates)) is None


def write_loco(path, ids, scores):
    lines = [" ".join(["FID_IID", *ids, ""])]
    lines += [
        " ".join([str(chrom), *map(str, values), ""]).replace("nan", "NA") for chrom, values in enumerate(scores, 1)
    ]
    text = "\n".join(lines).encode() + b"\n"
    path.write_bytes(gzip.compress(text) if path.suffix == ".gz" else text)
    return path


def test_run_with_batches_ancestry_and_loco_scores_matches_statsmodels(tmp_path):
    rng = np.random.default_rng(8)
    sample_count = 400
    samples = [f"s_{index:03}" for index in range(sample_count)]
    is_second_centre = np.arange(sample_count) % 2
    ancestry = rng.choice(["east", "west"], sample_count)
    scores = rng.normal(size=(23, sample_count)).round(3)
    y = 2 * is_second_centre + (ancestry == "east") + scores[0] + rng.normal(size=sample_count)
    carriers = rng.choice(sample_count, (24, 20), p=(1 + is_second_centre) / (1.5 * sample_count))
    genotypes = 1 * (carriers[:, :, None] == np.arange(sample_count))
    records = [
        (str(1 + gene // 12), 1000 * gene + offset + 1, "A", "C", format_calls(genotypes[gene, offset]))
        for gene in range(24)
        for offset in range(20)
    ]
    is_missing = (y > np.quantile(y, 0.92)).astype(int)
    records.insert(20, ("1", 50, "A", "C", format_calls(np.where(is_missing, -1, np.arange(sample_count) < 9))))
    links = [(str(1 + gene // 12), 1000 * gene, 1000 * gene + 100, f"G{gene:02}") for gene in range(24)]
    phenotypes = {"FID": [f"f{index // 2}" for index in range(sample_count)], "y": y, "ancestry": ancestry}
    study = create_minimal_study(tmp_path, samples, records, links, phenotypes)
    write_loco(tmp_path / "fit_1.loco.gz", map("_".join, zip(phenotypes["FID"], samples, strict=True)), scores)
    (tmp_path / "fit_pred.list").write_text("y /moved/fit_1.loco.gz\n")
    study |= {"polygenic_scores": tmp_path / "fit_pred.list", "ancestry_column": "ancestry", "n_pcs": 0}
    outputs = run_study(study, tmp_path / "out", tests="burden")

    summary = outputs.read_text("summary.txt")
    for text in ("2 ancestry labels", "singleton count", "leave-one-chromosome-out", "(p < 1e-05): 1."):
        assert text in summary
    genes = outputs["genes"].set_index("gene")
    counts = genotypes.sum(axis=(0, 1))
    spline = [np.maximum(counts - knot, 0) for knot in np.unique(np.append(np.sort(counts)[79:399:80], 0))]
    for gene in (0, 23):
        burden = genotypes[gene].sum(axis=0) * 25 * (1 - 0.5 / sample_count) ** 24
        design = np.column_stack([burden, ancestry == "east", *spline, scores[gene // 12]])
        fit = sm.OLS(y, sm.add_constant(design)).fit()
        assert genes.loc[f"G{gene:02}", ["beta", "se"]].tolist() == pytest.approx([fit.params[1], fit.bse[1]], rel=1e-4)
    loaded = raremap.load_gene(outputs.directory, "G23")
    assert run_tests(loaded.null, [loaded.gene], "burden", robust=True)[0]["beta"] == pytest.approx(fit.params[1])


def read_scores(tmp_path, path, loco_paths=(), traits=("y",)):
    write_table(pd.DataFrame({"IID": ["a", "b", "c"]}), tmp_path / "phenotypes.tsv")
    return read_polygenic_scores(
        path,
        loco_paths,
        traits=traits,
        sample_ids=pd.Index(["a", "b", "c"]),
        phenotype_paths=[tmp_path / "phenotypes.tsv"],
        id_scheme=IdScheme(),
        missing_values=(),
    )


@pytest.mark.parametrize("column", ["y", "Y_PGS", "prs.y", "SCORE1_AVG"])
def test_score_table_is_matched_by_sample_and_trait(tmp_path, column):
    path = tmp_path / "scores.sscore"
    path.write_text(f"#FID\tIID\tALLELE_CT\t{column}\n0\tc\t9\t0.5\n0\ta\t9\t-1.5\n")
    assert read_scores(tmp_path, path)["y"]["score"].tolist() == pytest.approx([-1.5, np.nan, 0.5], nan_ok=True)
    with pytest.raises(InputError, match="is the score of the trait"):
        read_scores(tmp_path, path, traits=("y", "z"))


@pytest.mark.parametrize(
    ("ids", "scores", "trait", "message"),
    [
        (["a_a", "c_c"], np.ones((22, 2)), "y", "no line for the chromosomes 'X'"),
        (["a_a", "c_c"], np.ones((23, 3)), "y", "for each of 2 samples"),
        (["a_a", "c_c"], [["1", "one"]] * 23, "y", "chromosome 1: .*'one'"),
        (["a_a", "a_a"], np.ones((23, 2)), "y", "'a_a' occurs twice"),
        (["f_a", "f_c"], np.ones((23, 2)), "y", "give 'phenotypes' the columns FID and IID"),
        (["a_a", "c_c"], np.ones((23, 2)), "z", "no line for the trait 'z'"),
    ],
)
def test_invalid_loco_file_is_refused(tmp_path, ids, scores, trait, message):
    (tmp_path / "fit_pred.list").write_text("y fit_1.loco\n")
    with pytest.raises(InputError, match=message):
        read_scores(tmp_path, tmp_path / "fit_pred.list", [write_loco(tmp_path / "fit_1.loco", ids, scores)], [trait])
