"""Fine-mapping during a run, and afterwards with `raremap finemap`."""

import io

import numpy as np
import pandas as pd
import pytest
from studies import (
    ORACLE,
    create_minimal_study,
    format_calls,
    format_vep_vcf,
    read_oracle_table,
    run_study,
    write_table,
)

from raremap.cli import main


def run_finemap_command(capsys, output_directory, gene, *arguments):
    main(["finemap", "--outdir", str(output_directory), "--gene", gene, *arguments])
    return pd.read_csv(io.StringIO(capsys.readouterr().out), sep="\t", dtype={"chrom": str})


def test_variants_of_significant_genes_ranked_by_probability(oracle_run):
    significant_genes = oracle_run["genes"].query("significant")
    variants = oracle_run["variants"]
    variants_by_gene = variants.groupby(["trait", "gene"], sort=False)
    actual_counts = variants_by_gene["mac"].agg(["size", "sum"]).to_numpy().tolist()
    assert actual_counts == significant_genes[["n_variants", "mac"]].to_numpy().tolist()
    assert (variants_by_gene.cumcount() + 1 == variants["rank"]).all()
    assert (variants_by_gene["probability"].diff().dropna() <= 0).all()


def test_binary_trait_variants_have_carrier_counts_and_odds_ratios(oracle_run):
    variants = oracle_run["variants"].query("trait == 'status'")
    assert (variants["carriers_cases"] + variants["carriers_controls"] == variants["carriers"]).all()
    assert variants["odds_ratio"].to_numpy() == pytest.approx(np.exp(variants["beta"]), rel=1e-4)


def test_variants_have_elements_and_scaled_annotations(oracle_run):
    variants = oracle_run["variants"]
    assert variants["element"].notna().all()
    assert variants["annotation_score0"].between(0, 1).all()


def test_elimination_p_values_never_increase(oracle_run):
    p_values_by_gene = oracle_run["elimination"].groupby(["trait", "gene"], sort=False)["p_set"]
    assert len(p_values_by_gene) == oracle_run["genes"]["significant"].sum()
    assert (p_values_by_gene.diff().dropna() <= 0).all()


def test_finemap_command_matches_gene_requested_in_run(tmp_path, capsys):
    phenotypes = read_oracle_table("phenotypes.tsv")
    phenotypes.loc[:99, "level"] = np.nan
    (tmp_path / "kin0").write_text("IID1\tIID2\tKINSHIP\nS000300\tS000400\t0.3\n")
    outputs = run_study(
        ORACLE,
        tmp_path / "out",
        phenotypes=write_table(phenotypes, tmp_path / "phenotypes.tsv"),
        kinship=tmp_path / "kin0",
        tests="burden",
        finemap_genes="gene00004,GENE0004x",
        finemap_weight="score1",
    )
    assert "'GENE0004x' is not among the genes tested" in outputs.read_text("summary.txt")
    expected = outputs["variants"].query("gene == 'GENE00004'").reset_index(drop=True)
    assert set(expected["trait"]) == {"status", "level"}

    actual = run_finemap_command(capsys, outputs.directory, "GENE00004")
    pd.testing.assert_frame_equal(actual, expected)

    skat_variants = run_finemap_command(capsys, outputs.directory, "GENE00004", "--finemap_statistic", "skat")
    assert skat_variants["return_count"].sum() != expected["return_count"].sum()

    with pytest.raises(SystemExit):
        run_finemap_command(capsys, outputs.directory, "GENE0004")
    assert "Did you mean 'GENE00004'" in capsys.readouterr().err


def test_coding_group_eliminated_within_consequence_classes(tmp_path):
    rng = np.random.default_rng(0)
    alt_counts = rng.binomial(1, 0.04, (8, 300))
    y = 3 * alt_counts[1] + rng.normal(size=300)
    sample_ids = [f"s{index:03}" for index in range(300)]
    records = [("1", 100 + index, "A", "C", format_calls(counts)) for index, counts in enumerate(alt_counts)]
    study = create_minimal_study(tmp_path, sample_ids, records, [], {"y": y})
    consequences = ["missense_variant"] * 5 + ["synonymous_variant"] * 3
    vep_records = [(100 + index, "A", "C", f"C|{consequence}|G") for index, consequence in enumerate(consequences)]
    (tmp_path / "vep.vcf").write_text(format_vep_vcf("Allele|Consequence|SYMBOL", *vep_records))
    (tmp_path / "groups.csv").write_text("group,file,genome\ncoding,vep.vcf,GRCh38\n")
    variants = run_study(study, tmp_path / "out", tests="burden")["variants"]
    assert variants.loc[0, ["pos", "selected"]].tolist() == [101, True]
    assert variants["probability"][0] > 0.99
    assert variants.sort_values("pos")["class"].tolist() == ["functional"] * 5 + ["synonymous"] * 3
