"""The commands `check`, `demo` and `simulate`, and the files that are generated from the parameter models."""

import json
import re

import numpy as np
import pandas as pd
import pgenlib
import pytest
import yaml
from studies import ORACLE, ROOT, run_study

from raremap.cli import main
from raremap.params import read_params_file
from raremap.schema import build_nextflow_schema, render_generated_files


@pytest.fixture
def run_failing_check(tmp_path, capsys):
    """Return a function that runs `raremap check` on a modified oracle study, and returns its standard error."""

    def run_check(*arguments, **changes):
        (tmp_path / "params.yaml").write_text(yaml.safe_dump(ORACLE | changes))
        with pytest.raises(SystemExit) as exit_info:
            main(["check", "--params-file", str(tmp_path / "params.yaml"), *arguments])
        assert exit_info.value.code == 2
        return capsys.readouterr().err

    return run_check


def test_misspelt_name_gets_suggestion(run_failing_check):
    assert "no parameter 'covariate'. Did you mean 'covariates'?" in run_failing_check(covariate="age")
    assert "Did you mean 'max_maf'?" in run_failing_check("--maxmaf", "0.01")
    assert "'skatt' is not a test. Did you mean 'skat'?" in run_failing_check("--tests", "skatt")


def test_invalid_or_missing_value_rejected(run_failing_check):
    assert "'max_maf' cannot be '5'" in run_failing_check("--max-maf", "5")
    assert "'genome' is required" in run_failing_check(genome=None)


def test_check_reports_errors_of_all_files(run_failing_check, tmp_path):
    (tmp_path / "groups.csv").write_text("group,file,genome\nneurons,absent.tsv,hg38\n")
    error_lines = run_failing_check(
        genotypes="nowhere/*.vcf.gz",
        trait="staus",
        input=str(tmp_path / "groups.csv"),
        annotations=ORACLE["phenotypes"],
    ).splitlines()
    expected_fragments = [
        "nowhere/*.vcf.gz: there is no such file",
        "Did you mean 'status'",
        "absent.tsv: there is no",
        "'chrom'",
    ]
    assert len(error_lines) == len(expected_fragments)
    for fragment, line in zip(expected_fragments, error_lines, strict=True):
        assert fragment in line


def test_build_mismatch_rejected(run_failing_check, tmp_path):
    assert "group 'microglia' is on GRCh38 but the genotypes are on GRCh37" in run_failing_check(genome="hg19")
    header = "##contig=<ID=chr22,length=51304566>\n#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\ta\n"
    (tmp_path / "grch37.vcf").write_text(header)
    assert "contig lengths are those of GRCh37" in run_failing_check(genotypes=str(tmp_path / "grch37.vcf"))


def test_institutional_params_ignored_but_misspellings_rejected(run_failing_check):
    errors = run_failing_check(config_profile_description="A site", partition="short", project="p1", covariate="age")
    assert errors == "error: there is no parameter 'covariate'. Did you mean 'covariates'?\n"


def test_min_dp_requires_dp_field(run_failing_check):
    assert "no DP field" in run_failing_check(min_dp=10)


def test_demo_detects_causal_genes(tmp_path, capsys):
    main(["demo", "--outdir", str(tmp_path), "--genes", "36", "--causal-genes", "3", "--samples", "1500"])
    loci = re.search(r"Loci: (.*)\.", capsys.readouterr().out)[1].split(", ")
    causal_genes = pd.read_csv(tmp_path / "truth" / "genes.tsv", sep="\t")["gene"]
    assert set(loci[:3]) == set(causal_genes)
    assert json.loads((tmp_path / "results" / "run.json").read_text())["format_version"] == 1


def test_simulated_genotypes_are_half_singletons_and_in_ld(tmp_path):
    main(["simulate", "--outdir", str(tmp_path), "--markers", "0", "--missing_rate", "0", "--samples", "2000"])
    with pgenlib.PgenReader(bytes(tmp_path / "genotypes.pgen")) as reader:
        genotypes = np.empty((reader.get_variant_ct(), 2000), np.int8)
        reader.read_range(0, len(genotypes), genotypes)
    allele_counts = genotypes.sum(axis=1)
    assert (allele_counts == 1).mean() == pytest.approx(0.5, abs=0.04)
    r_squared = np.corrcoef(genotypes[allele_counts > 40]) ** 2
    assert r_squared.diagonal(1).mean() > 20 * r_squared.diagonal(50).mean()


def test_effects_simulated_on_user_genotypes_are_recovered(tmp_path):
    study_path = tmp_path / "study.yaml"
    study_path.write_text(yaml.safe_dump(ORACLE))
    simulation_directory = tmp_path / "simulation"
    main(
        [
            "simulate",
            f"--study={study_path}",
            f"--outdir={simulation_directory}",
            "--causal_genes=2",
            "--heritability=0.2",
        ]
    )
    truth_directory = simulation_directory / "truth"
    outputs = run_study(
        read_params_file(simulation_directory / "params.yaml"),
        tmp_path / "out",
        trait="level",
        tests="gruyere",
        annotation_weights=truth_directory / "annotation_weights.tsv",
    )
    genes = outputs["genes"]
    causal_genes = genes.merge(pd.read_csv(truth_directory / "genes.tsv", sep="\t"), on="gene")
    assert len(causal_genes) == 2
    assert set(genes.query("significant")["gene"]) == set(causal_genes["gene"])
    assert ((causal_genes["beta"] - causal_genes["effect"]).abs() < 3 * causal_genes["se"]).all()


def test_simulation_does_not_overwrite_user_study(tmp_path):
    (tmp_path / "truth").mkdir()
    (tmp_path / "phenotypes.tsv").write_text("user")
    with pytest.raises(SystemExit):
        main(["simulate", "--outdir", str(tmp_path)])
    assert (tmp_path / "phenotypes.tsv").read_text() == "user"


@pytest.mark.parametrize("name", render_generated_files())
def test_generated_files_are_current(name):
    assert (ROOT / name).read_text() == render_generated_files()[name], "run `make generate`"


def test_nextflow_config_defaults_match_schema():
    params_block = re.search(r"params \{(.*?)\n\}", (ROOT / "nextflow.config").read_text(), re.DOTALL)[1]
    assignments = re.findall(r"(\w+) = (.*)", params_block)
    actual = {name: json.loads(value.replace("'", '"')) for name, value in assignments}
    expected = {
        name: definition.get("default")
        for section in build_nextflow_schema()["$defs"].values()
        for name, definition in section["properties"].items()
    }
    assert actual == expected
