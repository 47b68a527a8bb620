"""Tests of sample and variant QC, mostly through complete runs."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from studies import ORACLE, create_minimal_study, format_calls, read_oracle_table, run_study, seeds, write_table

from raremap.cohort.cohort import draw_training_mask
from raremap.cohort.variants import compute_missingness_p
from raremap.errors import InputError

SAMPLE_COUNT = 200
SAMPLE_IDS = ["007", "1e5", "NA", "a_b", *(f"s{index:03}" for index in range(SAMPLE_COUNT - 4))]
SAMPLE_INDICES = np.arange(SAMPLE_COUNT)
SINGLE_GENE_LINKS = [("1", 0, 1000, "G")]
FAST_TESTS = {"tests": "burden,skat"}


def draw_rare_counts(rng, variant_count=6):
    return np.array([rng.permutation(4 + index > SAMPLE_INDICES) for index in range(variant_count)], int)


def create_records(alt_counts, chrom="1", start=100, step=1):
    return [(chrom, start + index * step, "A", "C", format_calls(row)) for index, row in enumerate(alt_counts)]


def create_single_gene_study(directory, records, y):
    return create_minimal_study(directory, SAMPLE_IDS, records, SINGLE_GENE_LINKS, {"y": y}) | FAST_TESTS


def test_markers_identify_duplicates_relatives_and_populations(tmp_path):
    rng = np.random.default_rng(0)
    populations = (SAMPLE_INDICES >= 120).astype(int)
    frequencies = np.clip(rng.uniform(0.2, 0.5, (3000, 1)) + rng.normal(0, 0.08, (3000, 2)), 0.1, 0.9)
    haplotypes = rng.random((2, 3000, SAMPLE_COUNT)) < frequencies[:, populations]
    haplotypes[:, :, 11] = haplotypes[:, :, 10]
    for child, mother, father in ((20, 21, 22), (30, 31, 32)):
        haplotypes[0, :, child] = haplotypes[0, :, mother]
        haplotypes[1, :, child] = haplotypes[0, :, father]
    y = SAMPLE_INDICES % 2
    y[[20, 21, 22, 30, 31, 32]] = [1, 0, 0, 0, 0, 0]
    rare_counts = draw_rare_counts(rng, 12)
    rare_counts[0, 10] = -1
    marker_alt_counts = haplotypes.sum(axis=0)
    marker_alt_counts[::8, 40] = -1
    records = create_records(rare_counts)
    for chrom, marker_counts in enumerate(marker_alt_counts.reshape(10, 300, SAMPLE_COUNT), 1):
        records += create_records(marker_counts, str(chrom), start=10**6, step=10**5)

    outputs = run_study(create_single_gene_study(tmp_path, records, y), tmp_path / "out", remove_relatives=True)

    samples = pd.read_csv(outputs.directory / "samples.tsv", sep="\t", keep_default_na=False)
    exclusions = {10: "duplicate", 21: "related", 22: "related", 30: "related", 40: "low_call_rate"}
    expected = {sample_id: exclusions.get(index, "ok") for index, sample_id in enumerate(SAMPLE_IDS)}
    assert samples.set_index("IID")["status"].to_dict() == expected
    assert sorted(outputs["qc/related_pairs"]["kinship"]) == pytest.approx([0.25] * 4 + [0.5], abs=0.03)
    assert abs(np.corrcoef(outputs["qc/pcs"]["ancestry_PC1"], np.delete(populations, 40))[0, 1]) > 0.99


def test_kinship_and_pcs_are_skipped_for_markers_in_one_region(tmp_path):
    common_counts = np.random.default_rng(0).binomial(2, 0.3, (3000, 1)).repeat(SAMPLE_COUNT, axis=1)
    common_counts[:, :100] = 1
    alt_counts = np.vstack([draw_rare_counts(np.random.default_rng(0)), common_counts])
    study = create_single_gene_study(tmp_path, create_records(alt_counts), SAMPLE_INDICES % 2)
    outputs = run_study(study, tmp_path / "out")
    assert set(outputs["samples"]["status"]) == {"ok"}
    assert "Kinship was not estimated" in outputs.read_text("summary.txt")
    assert "PCs were not computed" in outputs.read_text("summary.txt")


def test_duplicates_without_markers_are_rejected(tmp_path):
    rng = np.random.default_rng(0)
    records = []
    for chrom in range(1, 15):
        alt_counts = np.array([rng.permutation(SAMPLE_INDICES < 1) for _ in range(3)], int)
        alt_counts[0, [10, 20]] = 1
        alt_counts[:, 20] = alt_counts[:, 10]
        records += create_records(alt_counts, str(chrom))
    links = [(str(chrom), 0, 1000, f"G{chrom}") for chrom in range(1, 15)]
    study = create_minimal_study(tmp_path, SAMPLE_IDS, records, links, {"y": SAMPLE_INDICES % 2}) | FAST_TESTS
    with pytest.raises(InputError, match=f"duplicate samples.*'{SAMPLE_IDS[10]}' and '{SAMPLE_IDS[20]}'.*'kinship'"):
        run_study(study, tmp_path / "out")


def test_user_kinship_keep_list_and_pcs_match_filtered_phenotypes(tmp_path):
    phenotypes = read_oracle_table("phenotypes.tsv")
    keep_path = tmp_path / "keep"
    keep_path.write_text("\n".join(phenotypes["IID"][:2000]))
    kinship_path = tmp_path / "kin0"
    kinship_path.write_text("#IID1\tIID2\tKINSHIP\nS000003\tS000004\t0.49\nS000005\tS000006\t0.05\n")
    pcs_path = write_table(phenotypes[["IID", "cov1", "cov2"]].rename(columns={"IID": "#IID"}), tmp_path / "eigenvec")
    filtered_path = write_table(phenotypes[:2000].drop(4), tmp_path / "filtered.tsv")
    study = ORACLE | FAST_TESTS

    actual = run_study(
        study,
        tmp_path / "actual",
        keep=keep_path,
        kinship=kinship_path,
        max_kinship=0.1,
        pcs=pcs_path,
        covariates="cov0",
    )
    expected = run_study(study, tmp_path / "expected", phenotypes=filtered_path)

    assert actual.read_text() == expected.read_text()
    status_counts = actual["samples"]["status"].value_counts().to_dict()
    assert status_counts == {"ok": 1999, "not_in_keep_list": 400, "duplicate": 1}


def test_allele_frequencies_use_only_analysed_samples(tmp_path):
    alt_counts = draw_rare_counts(np.random.default_rng(1))
    # This variant is common only among the samples without phenotypes.
    alt_counts[0, 100:] = 2
    alt_counts[1] = 2 - alt_counts[1]
    alt_counts[2, :20] = -1
    records = create_records(np.vstack([alt_counts, np.zeros((20, SAMPLE_COUNT), int)]))
    study = create_single_gene_study(tmp_path, records, SAMPLE_INDICES % 2)
    phenotypes = pd.DataFrame({"IID": [*SAMPLE_IDS[:100], "ungenotyped"], "y": np.arange(101) % 2})

    outputs = run_study(study, tmp_path / "out", phenotypes=write_table(phenotypes, tmp_path / "half.tsv"))

    alt_allele_counts = np.delete(alt_counts[:, :100].sum(axis=1), 2)
    expected_macs = np.minimum(alt_allele_counts, 200 - alt_allele_counts)
    assert outputs["genes"].loc[0, ["n_variants", "mac"]].tolist() == [(expected_macs > 0).sum(), expected_macs.sum()]
    assert outputs.sum_funnel_counts("variants kept whose minor allele is REF") == 1
    assert outputs.sum_funnel_counts("variants left out: low call rate") == 1
    status_counts = outputs["samples"]["status"].value_counts().to_dict()
    assert status_counts == {"ok": 100, "no_phenotypes": 100, "not_genotyped": 1}


def test_funnel_counts_optional_filters_half_calls_and_repeated_variants(tmp_path):
    alt_counts = draw_rare_counts(np.random.default_rng(2), 12)
    alt_counts[0] = 2 * (SAMPLE_INDICES >= 194)
    alt_counts[1, :12] = -1
    records = create_records(alt_counts)
    *_, calls = records[2]
    calls[60] = "./1"
    study = create_single_gene_study(tmp_path, [*records, records[3]], (SAMPLE_INDICES < 50).astype(int))

    outputs = run_study(study, tmp_path / "out", min_hwe_p=1e-6, min_missingness_p=1e-5)

    assert outputs["genes"].loc[0, "n_variants"] == 10
    assert outputs.sum_funnel_counts("variants left out: Hardy-Weinberg") == 1
    assert outputs.sum_funnel_counts("variants left out: missingness differs by status") == 1
    assert outputs.sum_funnel_counts("half calls taken as missing") == 1
    assert outputs.sum_funnel_counts("alleles left out: repeated") == 1


@given(seeds, st.integers(5, 3000), st.integers(5, 3000))
def test_missingness_p_matches_scipy_fisher_test(seed, control_count, case_count):
    rng = np.random.default_rng(seed)
    sample_counts = np.array([control_count, case_count])
    missing_counts = rng.binomial(sample_counts, rng.uniform(0, 0.1, (5, 2)))
    expected = [stats.fisher_exact([row, sample_counts - row]).pvalue for row in missing_counts]
    assert compute_missingness_p(missing_counts, sample_counts) == pytest.approx(expected, rel=1e-8, abs=0)


def test_male_x_genotype_codings_give_identical_results(tmp_path):
    rng = np.random.default_rng(3)
    is_male = SAMPLE_INDICES % 2 == 0
    alt_counts = draw_rare_counts(rng)
    phenotypes = {"y": rng.normal(size=SAMPLE_COUNT), "sex": np.where(is_male, "M", "F")}
    links = [("X", 0, 10**6, "PAR"), ("X", 10**7, 10**8, "SPECIFIC")]
    gene_tables = set()
    for coding_index, male_coding in enumerate(("{0}", "{0}/{0}", "{0}/.")):
        x_specific_records = create_records(alt_counts, "chrX", 5 * 10**7)
        for (*_, calls), row in zip(x_specific_records, alt_counts, strict=True):
            calls[::2] = [male_coding.format(alt_count) for alt_count in row[is_male]]
        records = create_records(alt_counts, "chrX", 20_000) + x_specific_records
        study = create_minimal_study(tmp_path / str(coding_index), SAMPLE_IDS, records, links, phenotypes)
        outputs = run_study(study | FAST_TESTS, tmp_path / f"out{coding_index}")
        gene_tables.add(outputs.read_text())
    assert len(gene_tables) == 1

    genes = outputs["genes"].set_index("gene")
    assert genes["mac"].tolist() == [alt_counts.sum()] * 2
    maf = alt_counts.sum(axis=1) / 300
    burden = 25 * (1 - maf) ** 24 @ (alt_counts * (1 + is_male))
    assert genes.loc["SPECIFIC", "beta"] == pytest.approx(np.polyfit(burden, phenotypes["y"], 1)[0], rel=1e-4)


def test_case_only_batch_is_excluded_and_reported(tmp_path):
    phenotypes = read_oracle_table("phenotypes.tsv")
    phenotypes["batch"] = np.where((phenotypes["status"] == 1) & (phenotypes.index < 100), "late", "main")
    full_path = write_table(phenotypes, tmp_path / "all.tsv")
    filtered_path = write_table(phenotypes.query("batch == 'main'"), tmp_path / "main.tsv")
    study = ORACLE | FAST_TESTS | {"trait": "status"}

    actual = run_study(study, tmp_path / "actual", phenotypes=full_path, covariates="cov0,batch")
    expected = run_study(study, tmp_path / "expected", phenotypes=filtered_path, covariates="cov0")

    assert actual.read_text() == expected.read_text()
    assert "batch=late = 1 are all cases" in actual.read_text("summary.txt")


@pytest.mark.parametrize(
    ("trait", "message"), [("status", "separates cases from controls"), ("level", "collinear with the trait")]
)
def test_covariate_equal_to_trait_is_rejected(trait, message, tmp_path):
    phenotypes = read_oracle_table("phenotypes.tsv")
    path = write_table(phenotypes.assign(cov1=phenotypes[trait]), tmp_path / "phenotypes.tsv")
    with pytest.raises(InputError, match=message):
        run_study(ORACLE, tmp_path, trait=trait, phenotypes=path)


def test_constant_training_trait_is_rejected_only_if_weights_are_learned(tmp_path):
    is_training = draw_training_mask(np.zeros(SAMPLE_COUNT, int), 0.2, seed=1)
    y = np.where(is_training, 0, SAMPLE_INDICES + 0.5)
    records = create_records(draw_rare_counts(np.random.default_rng(4)))
    study = create_single_gene_study(tmp_path, records, y) | {"test_fraction": 0.2, "seed": 1}
    assert run_study(study, tmp_path / "scores")["genes"]["status"].tolist() == ["ok"]
    with pytest.raises(InputError, match=r"cannot be fitted to the .*training samples"):
        run_study(study, tmp_path / "gruyere", tests="gruyere")


def test_failed_run_leaves_previous_outputs_unchanged(tmp_path):
    output_directory = tmp_path / "out"
    expected_genes = run_study(ORACLE | FAST_TESTS, output_directory).read_text()
    expected_paths = set(output_directory.rglob("*"))
    annotations = read_oracle_table("annotations.tsv")
    annotations["pos"] -= 1
    with pytest.raises(InputError, match=r"no variant of the study is in 'shifted.tsv'"):
        run_study(ORACLE, output_directory, annotations=write_table(annotations, tmp_path / "shifted.tsv"))
    assert set(output_directory.rglob("*")) == expected_paths
    assert (output_directory / "genes.tsv").read_text() == expected_genes
