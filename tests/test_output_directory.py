"""Ownership of the files in `outdir`, and their replacement by a later run."""

import errno
import json
import shutil

import pandas as pd
import pytest
import yaml
from faults import QUICK_STUDY, list_files
from studies import ORACLE, ORACLE_DIRECTORY, read_oracle_table, run_study, write_table

from raremap.cli import main
from raremap.errors import InputError, RunError
from raremap.params import Params, parse_options
from raremap.workflow.output_directory import OUTPUT_PATTERNS, claim_output_directory

SMALL_SIMULATION_ARGUMENTS = ["--samples", "60", "--genes", "12", "--causal_genes", "1", "--markers", "0"]


def stage_files(output, contents):
    for name, text in contents.items():
        (output.staging_directory / name).parent.mkdir(exist_ok=True)
        (output.staging_directory / name).write_text(text)


def publish_files(directory, contents, input_paths=()):
    with claim_output_directory(directory, "study", ["tables", "report"], input_paths) as output:
        stage_files(output, contents)
        output.publish_outputs()


def read_files(directory):
    return {name: (directory / name).read_text() for name in list_files(directory)}


def test_declared_outputs_match_published_files(oracle_run):
    assert list_files(oracle_run.directory) == sorted(OUTPUT_PATTERNS["tables"])


def test_rerun_leaves_only_new_outputs_and_user_files(tmp_path):
    publish_files(tmp_path, {"genes.tsv": "old", "figures/trait2_qq.pdf": "old", "qc/pcs.tsv": "old"})
    (tmp_path / "qc" / "notes.txt").write_text("user")
    publish_files(tmp_path, {"genes.tsv": "new"})
    assert read_files(tmp_path) == {"genes.tsv": "new", "qc/notes.txt": "user"}
    assert not (tmp_path / "figures").exists()


@pytest.mark.parametrize("name", ["samples.tsv", "genes.tsv", "qc", "figures/trait7_qq.pdf"])
def test_foreign_or_edited_file_rejected(name, tmp_path):
    publish_files(tmp_path, {"genes.tsv": "old"})
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("user")
    expected = read_files(tmp_path)
    with pytest.raises(InputError, match=f"would overwrite '{name}'"):
        publish_files(tmp_path, {"genes.tsv": "new"})
    assert read_files(tmp_path) == expected


def test_previous_output_used_as_input_is_preserved(tmp_path):
    publish_files(tmp_path, {"annotation_weights.tsv": "old", "sites.vcf.gz": "old"})
    with pytest.raises(InputError, match="this input would be overwritten"):
        publish_files(tmp_path, {}, [tmp_path / "annotation_weights.tsv"])
    publish_files(tmp_path, {"genes.tsv": "new"}, [tmp_path / "sites.vcf.gz"])
    assert read_files(tmp_path) == {"genes.tsv": "new", "sites.vcf.gz": "old"}


@pytest.mark.parametrize("failing_move_index", range(4))
def test_failed_publication_preserves_both_runs(failing_move_index, tmp_path, monkeypatch):
    old_files = {"genes.tsv": "old", "qc/pcs.tsv": "old"}
    new_files = {"genes.tsv": "new", "fit/loss.tsv": "new"}
    publish_files(tmp_path, old_files)
    original_move = shutil.move
    contents_before_moves = []

    def move_or_fail(source, destination):
        paths = [tmp_path / name for name in old_files | new_files]
        contents_before_moves.append({path.read_text() for path in paths if path.exists()})
        if len(contents_before_moves) == failing_move_index + 1:
            raise OSError(errno.ENOSPC, "No space left on device")
        original_move(source, destination)

    with monkeypatch.context() as patch, pytest.raises(RunError, match=r"disk is full.*results are in"):
        patch.setattr(shutil, "move", move_or_fail)
        publish_files(tmp_path, new_files)
    # Files of the old and the new run never coexist.
    assert all(len(contents) <= 1 for contents in contents_before_moves)
    [rescue_directory] = tmp_path.glob("study-unpublished-*")
    assert read_files(rescue_directory) == new_files
    shutil.rmtree(rescue_directory)
    assert read_files(tmp_path) == old_files
    publish_files(tmp_path, new_files)
    assert read_files(tmp_path) == new_files


def test_file_created_during_run_is_not_overwritten(tmp_path):
    with claim_output_directory(tmp_path, "study", ["tables"]) as output:
        stage_files(output, {"genes.tsv": "new"})
        (tmp_path / "genes.tsv").write_text("user")
        with pytest.raises(RunError, match=r"would overwrite 'genes\.tsv'"):
            output.publish_outputs()
    assert sorted(read_files(tmp_path).values()) == ["new", "user"]
    assert (tmp_path / "genes.tsv").read_text() == "user"


def test_results_without_manifest_are_replaced(oracle_run, tmp_path):
    shutil.copytree(oracle_run.directory, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".raremap"))
    (tmp_path / "notes.txt").write_text("user")
    publish_files(tmp_path, {"genes.tsv": "new"})
    assert read_files(tmp_path) == {"genes.tsv": "new", "notes.txt": "user"}


def test_manifest_cannot_name_file_outside_outdir(tmp_path):
    publish_files(tmp_path / "out", {"genes.tsv": "old"})
    (tmp_path / "notes.txt").write_text("user")
    manifest = {"format_version": 1, "files": {"../notes.txt": [], "genes.tsv": []}}
    (tmp_path / "out/.raremap/study.json").write_text(json.dumps(manifest))
    publish_files(tmp_path / "out", {"genes.tsv": "new"})
    assert (tmp_path / "notes.txt").exists()


def test_inputs_named_like_outputs_rejected(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(ORACLE["phenotypes"], "samples.tsv")
    with pytest.raises(InputError, match=r"samples\.tsv: this input would be overwritten"):
        run_study(QUICK_STUDY, ".", phenotypes="samples.tsv")
    assert read_files(tmp_path) == {"samples.tsv": (ORACLE_DIRECTORY / "phenotypes.tsv").read_text()}


def test_tilde_is_home_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ORACLE_DIRECTORY, tmp_path / "home")
    (tmp_path / "groups.csv").write_text("group,file,genome\nneurons,~/links.tsv,GRCh38\n")
    changes = {"genotypes": "~/geno*.gz", "phenotypes": "~/phenotypes.tsv", "input": "groups.csv", "outdir": "~/out"}
    (tmp_path / "home" / "params.yaml").write_text(yaml.safe_dump(QUICK_STUDY | changes))
    main(["run", "--params-file=~/params.yaml"])
    assert (tmp_path / "home" / "out" / "genes.tsv").exists()
    assert not (tmp_path / "~").exists()


def test_bucket_uris_recorded_unchanged():
    uris = {"phenotypes": "s3://bucket/phenotypes.tsv", "outdir": "gs://bucket/out", "genotypes": "s3://bucket/*.bcf"}
    recorded_values = parse_options(Params, ORACLE | uris).model_dump(mode="json")
    assert {name: recorded_values[name] for name in uris} == uris


def test_trait_order_preserved_beyond_ten_traits(tmp_path):
    traits = [f"trait_{letter}" for letter in "lkjihgfedcba"]
    phenotypes = read_oracle_table("phenotypes.tsv")
    phenotypes = phenotypes.assign(**dict.fromkeys(traits, phenotypes["cov2"]))
    phenotype_path = write_table(phenotypes, tmp_path / "phenotypes.tsv")
    outputs = run_study(QUICK_STUDY, tmp_path / "out", phenotypes=phenotype_path, trait=traits, covariates=None)
    for table_name in ("genes", "groups", "annotation_weights", "fit/gene_priors"):
        assert list(pd.unique(outputs[table_name]["trait"])) == traits, table_name
    scopes = outputs["qc/funnel"]["scope"].drop_duplicates()
    assert [scope for scope in scopes if scope.endswith(", microglia")] == [f"{trait}, microglia" for trait in traits]


@pytest.mark.parametrize("genotype_format", ["pgen", "bed", "vcf", "bcf"])
def test_simulation_writes_declared_files(genotype_format, tmp_path):
    main(["simulate", "--outdir", str(tmp_path), "--format", genotype_format, *SMALL_SIMULATION_ARGUMENTS])
    output_sets = ("simulated_traits", "simulated_genotypes", genotype_format)
    assert list_files(tmp_path) == sorted(name for output_set in output_sets for name in OUTPUT_PATTERNS[output_set])


def test_simulation_replaces_only_its_unmodified_files(tmp_path, capsys):
    main(["simulate", "--outdir", str(tmp_path), "--format", "bed", *SMALL_SIMULATION_ARGUMENTS])
    main(["simulate", "--outdir", str(tmp_path), *SMALL_SIMULATION_ARGUMENTS])
    assert not (tmp_path / "genotypes.bed").exists()
    (tmp_path / "params.yaml").write_text("user")
    with pytest.raises(SystemExit):
        main(["simulate", "--outdir", str(tmp_path), *SMALL_SIMULATION_ARGUMENTS])
    assert "would overwrite 'params.yaml'" in capsys.readouterr().err
    assert (tmp_path / "params.yaml").read_text() == "user"
