"""Complete runs with each format of variant sets and annotations."""

import numpy as np
import pandas as pd
import pysam
import pytest
import yaml
from studies import (
    ORACLE,
    ORACLE_DIRECTORY,
    create_minimal_study,
    create_mixed_format_study,
    format_calls,
    read_oracle_table,
    run_study,
    write_table,
)

from raremap.cli import main
from raremap.errors import InputError
from raremap.simulation.writers import write_genotypes

COMPARED_COLUMNS = [
    "gene",
    "n_variants",
    "mac",
    "beta",
    "p_gruyere",
    "p_staaro",
    "p_fst",
    "p_omnibus",
    "significant",
    "locus",
]
SAMPLE_IDS = [f"s{index:03}" for index in range(300)]


@pytest.fixture
def two_gene_study(tmp_path):
    """Return the parameters, ALT allele counts and trait of a study whose two genes both have all eight variants."""
    rng = np.random.default_rng(0)
    alt_counts = rng.binomial(1, 0.04, (8, len(SAMPLE_IDS)))
    y = rng.normal(size=len(SAMPLE_IDS))
    records = [("1", 100 + index, "A", "C", format_calls(counts)) for index, counts in enumerate(alt_counts)]
    links = [("1", 0, 1000, "A"), ("1", 0, 1000, "B"), ("1", 103, 1000, "B")]
    study = create_minimal_study(tmp_path, SAMPLE_IDS, records, links, {"y": y})
    return study | {"calibration": "asymptotic", "tests": "gruyere"}, alt_counts, y


def fit_burden_effect(alt_counts, y, variant_weights):
    """Return the OLS coefficient of the burden with weights Beta(maf; 1, 25) * `variant_weights`."""
    maf = alt_counts.mean(axis=1) / 2
    burden = (25 * (1 - maf) ** 24 * variant_weights) @ alt_counts
    return np.polyfit(burden, y, 1)[0]


def test_results_invariant_to_group_and_annotation_formats(oracle_run, tmp_path):
    outputs = run_study(create_mixed_format_study(tmp_path), tmp_path / "out", correction="group")
    expected = oracle_run["genes"].query("trait == 'status'")[COMPARED_COLUMNS]
    for _, genes in outputs["genes"].groupby("group"):
        pd.testing.assert_frame_equal(genes[COMPARED_COLUMNS].reset_index(drop=True), expected)
    variant_count = expected["n_variants"].sum()
    assert outputs["groups"][["genes_tested", "variants"]].to_numpy().tolist() == [[12, variant_count]] * 4
    overlaps = outputs["group_overlaps"].iloc[:, 1:].to_numpy().tolist()
    assert overlaps == [["lifted&regenie&saige&vep", 0, variant_count], ["lifted", 12, 0]]


def test_annotations_and_link_scores_are_gene_specific(two_gene_study, tmp_path):
    study, alt_counts, y = two_gene_study
    scores = pd.DataFrame({"chrom": 1, "pos": [100, 101], "ref": "A", "alt": "C", "gene": ["A", "B"], "lof": "HC"})
    score_path = write_table(scores, tmp_path / "scores.tsv")
    links = pd.read_csv(tmp_path / "links.tsv", sep="\t")
    links["ABC.Score"] = [0.2, 0.1, 0.5]
    write_table(links, tmp_path / "links.tsv")
    genes = run_study(study, tmp_path / "out", annotations=score_path, use_link_score=True)["genes"]
    # The mean of the intercept, the loss-of-function indicator and the scaled link score.
    variant_indices = np.arange(8)
    gene_a_weights = (1 + (variant_indices == 0) + 0.25) / 3
    gene_b_weights = (1 + (variant_indices == 1) + (variant_indices >= 4)) / 3
    expected = [fit_burden_effect(alt_counts, y, gene_a_weights), fit_burden_effect(alt_counts, y, gene_b_weights)]
    assert genes.sort_values("gene")["beta"].tolist() == pytest.approx(expected, rel=1e-5)


def test_saved_weights_apply_their_scaling_to_new_annotations(two_gene_study, tmp_path):
    study, alt_counts, y = two_gene_study
    scores = pd.DataFrame({"chrom": 1, "pos": range(100, 108), "ref": "A", "alt": "C", "x": np.arange(8.0) - 1})
    first_run = run_study(study, tmp_path / "first", annotations=write_table(scores, tmp_path / "first.tsv"))
    new_scores = scores.assign(x=scores["x"] / 2 + 4)
    second_run = run_study(
        study,
        tmp_path / "second",
        annotations=write_table(new_scores, tmp_path / "second.tsv"),
        annotation_weights=first_run.directory / "annotation_weights.tsv",
    )
    # The first run's scores range from -1 to 6.
    scaled_scores = np.minimum((new_scores["x"].to_numpy() + 1) / 7, 1)
    expected = fit_burden_effect(alt_counts, y, 0.5 + 0.5 * scaled_scores)
    assert second_run["genes"]["beta"][0] == pytest.approx(expected, rel=1e-5)


def test_variant_ids_matched_anywhere_on_chromosome(two_gene_study, tmp_path):
    study, alt_counts, y = two_gene_study
    sites = pd.DataFrame({"chrom": "1", "pos": np.arange(1, 9) * 29_000_000, "ref": "d", "alt": "D"})
    genotype_path = write_genotypes(tmp_path / "genotypes", "bed", SAMPLE_IDS, sites, alt_counts.astype(np.int8))
    (tmp_path / "links.tsv").write_text("A 1 1 v0,v3,v7,absent\n")
    genes = run_study(study, tmp_path / "out", genotypes=str(genotype_path), shard_megabytes=0.0002)["genes"]
    is_listed = np.isin(range(8), [0, 3, 7])
    assert genes.loc[0, ["start", "end", "mac"]].tolist() == [28_999_999, 232_000_000, alt_counts[is_listed].sum()]
    assert genes["beta"][0] == pytest.approx(fit_burden_effect(alt_counts, y, is_listed), rel=1e-5)

    # SKAT's SetID file gives no chromosome.
    (tmp_path / "links.tsv").write_text("A v0\nA v3\nA v7\n")
    assert run_study(study, tmp_path / "out", genotypes=str(genotype_path))["genes"]["beta"][0] == genes["beta"][0]
    with pytest.raises(InputError, match="no group has links"):
        run_study(study, tmp_path / "out", genotypes=str(genotype_path), min_link_score=0.02)

    absent_ids = ",".join(f"rs{index}" for index in range(40))
    (tmp_path / "links.tsv").write_text(f"A 1 1 v0,{absent_ids}\n")
    with pytest.raises(InputError, match="40 of 41 listed variants"):
        run_study(study, tmp_path / "out", genotypes=str(genotype_path))


def test_low_annotation_coverage_rejected_unless_absent_is_zero(tmp_path):
    sparse_scores = read_oracle_table("annotations.tsv").iloc[::5, :5]
    study = ORACLE | {"tests": "burden", "annotations": write_table(sparse_scores, tmp_path / "sparse.tsv")}
    with pytest.raises(InputError, match=r"status, microglia: \d+ of \d+ tested variants have no row in"):
        run_study(study, tmp_path / "out")
    # The built-in spec treats an absent SpliceAI score as zero.
    write_table(sparse_scores.rename(columns={"score0": "SpliceAI"}), tmp_path / "sparse.tsv")
    outputs = run_study(study, tmp_path / "out")
    assert "SpliceAI" in set(outputs["annotation_weights"]["annotation"])


def test_group_without_genotyped_variants_reported_without_error(tmp_path):
    (tmp_path / "far.bed").write_text("chr9\t5\t900\tFAR\n")
    (tmp_path / "far.txt").write_text("FAR var 9:1:A:C\n")
    rows = f"near,{ORACLE_DIRECTORY}/links.tsv,hg38\nfar,far.bed,hg38\nlisted,far.txt,hg38\n"
    (tmp_path / "groups.csv").write_text(f"group,file,genome\n{rows}")
    outputs = run_study(ORACLE, tmp_path / "out", input=tmp_path / "groups.csv", trait="level", html_report=True)
    assert outputs["genes"].query("gene == 'FAR'")["status"].tolist() == ["no_variants"] * 2
    assert "level, far: no gene can be tested" in outputs.read_text("report.html")


def test_sites_file_has_tested_variants_and_no_samples(oracle_run, tmp_path):
    run_study(ORACLE, tmp_path, sites_only=True)
    with pysam.VariantFile(str(tmp_path / "sites.vcf.gz")) as vcf:
        assert not vcf.header.samples
        assert len(list(vcf)) == oracle_run["groups"]["variants"][0]
    assert not (tmp_path / "genes.tsv").exists()


def test_printed_spec_round_trips(tmp_path, capsys):
    (tmp_path / "params.yaml").write_text(yaml.safe_dump(ORACLE))
    command = ["spec", "--params-file", str(tmp_path / "params.yaml")]
    main([*command, "--use_link_score"])
    spec_text = capsys.readouterr().out
    assert set(yaml.safe_load(spec_text)) == {"link_score", *read_oracle_table("annotations.tsv").columns[4:]}
    (tmp_path / "spec.yaml").write_text(spec_text)
    main([*command, "--annotation_spec", str(tmp_path / "spec.yaml")])
    assert capsys.readouterr().out == spec_text
