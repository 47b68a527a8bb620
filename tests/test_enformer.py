"""Enformer deltas of a small random model, compared with single-variant predictions through enformer_pytorch."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pysam
import pytest
from enformer_pytorch import EnformerConfig
from predictors import compute_expected_deltas, write_enformer_inputs
from studies import ORACLE, ROOT, read_oracle_table, run_nextflow, run_study, write_params_file, write_table

from raremap.commands.predict import publish_enformer_deltas
from raremap.errors import InputError
from raremap.params import parse_options
from raremap.prediction.enformer import read_config
from raremap.prediction.options import EnformerParams
from raremap.prediction.sequences import ReferenceGenome
from raremap.workflow.task import Task, run_task

DELTA_COLUMNS = ["enformer_delta_dnase_cd14_monocyte_1", "enformer_delta_chip_spi1_4"]
TRACK_INDICES = [1, 4]


def run_enformer(params, **changes):
    return pd.read_csv(publish_enformer_deltas(parse_options(EnformerParams, params | changes)), sep="\t")


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    return write_enformer_inputs(tmp_path_factory.mktemp("enformer_inputs"))


@pytest.fixture(scope="module")
def params(inputs, tmp_path_factory):
    return inputs.params | {"outdir": str(tmp_path_factory.mktemp("deltas")), "variants_per_shard": 3, "batch_size": 3}


@pytest.fixture(scope="module")
def deltas(params):
    return run_enformer(params)


@pytest.fixture
def mock_hub(params, tmp_path, monkeypatch):
    """Replace the download by a copy of the random model, and return the directory that acts as the Hub's cache."""
    cache_directory = tmp_path / "hub_cache"

    def copy_model(_name, local_dir):
        return shutil.copytree(params["model"], local_dir or cache_directory)

    monkeypatch.setattr("raremap.prediction.enformer.snapshot_download", copy_model)
    return cache_directory


def test_deltas_match_single_variant_predictions(inputs, deltas):
    assert deltas["pos"].tolist() == [1, 115_000, 115_000, 229_990, 230_000]
    for pos, ref, alt, *actual in deltas[["pos", "ref", "alt", *DELTA_COLUMNS]].itertuples(index=False):
        expected = compute_expected_deltas(inputs, pos=pos, ref=ref, alt=alt, track_indices=TRACK_INDICES)
        assert np.abs(expected).max() > 3e-4
        assert actual == pytest.approx(expected, rel=1e-3, abs=1e-5)


def test_rerun_predicts_only_missing_or_changed_shards(params, deltas, tmp_path, capsys):
    output_directory = shutil.copytree(params["outdir"], tmp_path / "out")
    sorted((output_directory / "enformer_shards").glob("*.deltas"))[1].unlink()
    assert run_enformer(params, outdir=output_directory).equals(deltas)
    output = capsys.readouterr().out
    assert "already done: 1." in output
    assert "Passes of the model: 9. Expect" in output

    (tmp_path / "tracks").write_text("index\n0\n")
    run_enformer(params, outdir=output_directory, tracks=tmp_path / "tracks")
    assert "already done: 0." in capsys.readouterr().out


def test_local_run_downloads_model_to_hub_cache(params, deltas, mock_hub, tmp_path):
    actual = run_enformer(params, model="example/enformer", outdir=tmp_path / "out")
    assert actual.equals(deltas)
    assert (mock_hub / "config.json").is_file()


def test_plan_task_downloads_model_to_output_directory(params, mock_hub, tmp_path):
    files = {name: Path(params[name]) for name in ("variants", "fasta", "tracks")}
    task = Task("plan_enformer", params | {"model": "example/enformer"}, files | {"model": None})
    model_directory = run_task(task, tmp_path / "outputs").get_path("model")
    assert model_directory.resolve().parent == (tmp_path / "outputs").resolve()
    assert (model_directory / "config.json").is_file()
    assert not mock_hub.exists()


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("variants", "chrom,pos,ref,alt\n1,1,NNA,T", "REF differs from this reference in 1 of 1 variants: '1:1:NNA:T'"),
        ("variants", "chrom,pos,ref,alt\n1,999999,A,T", "REF differs"),
        ("variants", "chrom,pos,ref,alt\n2,1,A,T", "no chromosome '2'"),
        ("tracks", "index\n6", "0 to 5"),
        ("fasta", "not a genome", "cannot be read as FASTA"),
    ],
)
def test_invalid_input_is_rejected_before_prediction(name, text, message, params, tmp_path):
    (tmp_path / "invalid").write_text(text)
    with pytest.raises(InputError, match=message):
        run_enformer(params | {name: tmp_path / "invalid"}, outdir=tmp_path / "out")
    assert [path.name for path in (tmp_path / "out").iterdir()] == [".raremap"]


def test_model_with_missing_weights_is_rejected(params, tmp_path):
    model_directory = shutil.copytree(params["model"], tmp_path / "model")
    EnformerConfig.from_pretrained(model_directory, depth=2).save_pretrained(model_directory)
    with pytest.raises(InputError, match="the weights lack"):
        run_enformer(params, model=str(model_directory), outdir=tmp_path)


def test_model_of_published_shape_uses_tensorflow_positional_features(tmp_path):
    EnformerConfig().save_pretrained(tmp_path)
    assert read_config(tmp_path).use_tf_gamma


@pytest.mark.parametrize("index_formats", [(), ("fai",), ("gzi",), ("fai", "gzi")])
def test_bgzipped_reference_builds_indexes_unless_both_are_passed(index_formats, inputs, tmp_path):
    indexed_path = tmp_path / "genome.fa.gz"
    pysam.tabix_compress(inputs.params["fasta"], str(indexed_path))
    pysam.faidx(str(indexed_path))
    staged_path = tmp_path / "staged" / indexed_path.name
    staged_path.parent.mkdir()
    staged_path.symlink_to(indexed_path)
    index_paths = {f"{index_format}_path": Path(f"{indexed_path}.{index_format}") for index_format in index_formats}
    reference = ReferenceGenome(staged_path, **index_paths)
    assert reference.fetch_bases("1", 200_000, 200_050) == inputs.chromosome[200_000:200_050]
    assert Path(f"{staged_path}.fai").exists() == (len(index_formats) < 2)


def test_delta_columns_give_two_annotations_without_spec(deltas, tmp_path):
    sites = read_oracle_table("annotations.tsv").iloc[:, :4]
    sites[list(deltas.columns[4:])] = np.random.default_rng(0).normal(size=(len(sites), 2))
    study = ORACLE | {"annotations": write_table(sites, tmp_path / "deltas.tsv"), "trait": "status", "tests": "staaro"}
    weights = run_study(study, tmp_path / "out")["annotation_weights"]
    assert weights["annotation"].tolist() == ["intercept", "enformer_max", "enformer_min"]


def test_nextflow_deltas_match_local_deltas(params, deltas, tmp_path):
    output, task_counts = run_nextflow(tmp_path, *write_params_file(tmp_path, params), pipeline=ROOT / "enformer.nf")
    assert task_counts["PREDICT_DELTAS"] == 2
    assert "Passes of the model: 9. Expect" in output
    actual = pd.read_csv(tmp_path / "out" / "enformer_deltas.tsv.gz", sep="\t")
    pd.testing.assert_frame_equal(actual, deltas, rtol=1e-3, atol=5e-5)
