"""Typed diagnostics: recording, formatting and storage."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from raremap.analysis import AnalysisKey, GeneStatus
from raremap.diagnostics import (
    FORMAT_VERSION,
    TEMPLATES,
    Code,
    Diagnostics,
    read_diagnostics,
    write_diagnostics,
)
from raremap.errors import InputError, InputFileError, StaleIndexError
from raremap.formats.archive import load_record, save_record

NO_KEY = AnalysisKey()
TRAIT_KEY = AnalysisKey(trait="status")
ANALYSIS_KEY = AnalysisKey(trait="status", group="microglia")


@pytest.fixture
def diagnostics():
    diagnostics = Diagnostics()
    diagnostics.add_count(Code.ALLELES_STORED, NO_KEY, np.int64(5))
    diagnostics.add_warning(Code.COVARIATES_DROPPED, TRAIT_KEY, covariates=pd.Index(["age", "batch"]))
    diagnostics.add_count(Code.GENES_BY_STATUS, ANALYSIS_KEY, 3, status=GeneStatus.OK)
    diagnostics.add_note(Code.BINARY_TRAIT, TRAIT_KEY, case_count=np.float64(1200), control_count=80, case_label="AD")
    diagnostics.add_count(Code.ALLELES_STORED, NO_KEY, 7)
    diagnostics.add_warning(Code.COVARIATES_DROPPED, TRAIT_KEY, covariates=("age", "batch"))
    return diagnostics


def test_every_code_has_template():
    assert TEMPLATES.keys() == set(Code)


def test_summary_prefixes_warnings_and_omits_counts_and_repeats(diagnostics):
    warning = "status: dropped the covariates age, batch, which are constant or collinear with other covariates."
    assert diagnostics.format_summary() == f"warning: {warning}\nstatus: 1,200 cases (coded 'AD') and 80 controls.\n"
    assert diagnostics.format_warnings() == [warning]


def test_funnel_sums_counts_in_order_of_first_occurrence(diagnostics):
    expected = {"scope": ["genotypes", "status, microglia"], "item": ["alleles stored", "genes: ok"], "count": [12, 3]}
    assert diagnostics.build_funnel_table().to_dict("list") == expected


def test_empty_diagnostics_give_empty_summary_and_funnel():
    assert Diagnostics().format_summary() == ""
    assert Diagnostics().build_funnel_table().to_dict("list") == {"scope": [], "item": [], "count": []}


@pytest.mark.parametrize(
    ("loci", "expected_suffix"),
    [
        ("", "."),
        ("AB", ". Loci: A, B."),
        ("ABCDEFGHIJ", ". Loci: A, B, C, D, E, F, G, H, I, J."),
        ("ABCDEFGHIJK", ". Loci: A, B, C, D, E, F, G, H, I, J and more."),
    ],
)
def test_headline_lists_at_most_ten_loci(loci, expected_suffix):
    diagnostics = Diagnostics()
    diagnostics.add_note(Code.TRAIT_SUMMARY, TRAIT_KEY, test_count=18000, significant_count=12, loci=list(loci))
    assert diagnostics.format_summary() == f"status: 18,000 gene tests, 12 significant{expected_suffix}\n"


@pytest.mark.parametrize(
    ("code", "values", "expected"),
    [
        (Code.TOO_FEW_SCREENED_GENES, {"gene_count": 4, "all_folds": np.True_}, "equal in every fold."),
        (Code.TOO_FEW_SCREENED_GENES, {"gene_count": 11, "all_folds": False}, "equal in some folds."),
        (Code.ANNOTATIONS_DROPPED, {"reasons": {"a": "constant", "b": "missing"}}, "a (constant), b (missing)."),
        (Code.FINEMAP_FAILED, {"genes": list("ABCDEFG"), "cause": "killed"}, "'E' and 2 more (killed)"),
        (Code.REPORT_FAILED, {"cause": "KeyError: {key}"}, "(KeyError: {key})"),
    ],
)
def test_warning_formats_structured_values(code, values, expected):
    diagnostics = Diagnostics()
    diagnostics.add_warning(code, ANALYSIS_KEY, **values)
    assert expected in diagnostics.format_summary()


def test_entry_with_wrong_value_names_or_category_is_rejected():
    with pytest.raises(ValueError, match=r"takes the values \['cause'\], not \['reason'\]"):
        Diagnostics().add_warning(Code.REPORT_FAILED, NO_KEY, reason="killed")
    with pytest.raises(ValueError, match="is a warning, not a note"):
        Diagnostics().add_note(Code.REPORT_FAILED, NO_KEY, cause="killed")


def test_merge_keeps_order_and_does_not_modify_parts(diagnostics):
    first = Diagnostics(diagnostics.entries[:2])
    second = Diagnostics(diagnostics.entries[2:])
    assert Diagnostics.merge([first, second]) == diagnostics
    assert len(first.entries) == 2


def test_archive_round_trip_restores_codes_and_keys(diagnostics, tmp_path):
    actual = load_record(Diagnostics, save_record(diagnostics, tmp_path / "diagnostics"))
    assert actual == diagnostics
    assert actual.entries[0].code is Code.ALLELES_STORED


def test_json_round_trip_keeps_summary_and_funnel(diagnostics, tmp_path):
    path = tmp_path / "qc" / "diagnostics.json"
    write_diagnostics(diagnostics, path)
    actual = read_diagnostics(path)
    assert actual.format_summary() == diagnostics.format_summary()
    pd.testing.assert_frame_equal(actual.build_funnel_table(), diagnostics.build_funnel_table())
    assert [entry.key for entry in actual.select_entries(Code.GENES_BY_STATUS)] == [ANALYSIS_KEY]


def test_json_does_not_depend_on_shard_count(tmp_path):
    for name, counts in (("one_shard", [12]), ("two_shards", [5, 7])):
        diagnostics = Diagnostics()
        for count in counts:
            diagnostics.add_count(Code.ALLELES_STORED, NO_KEY, count)
            diagnostics.add_warning(Code.SEX_UNKNOWN, NO_KEY)
        write_diagnostics(diagnostics, tmp_path / name)
    assert (tmp_path / "one_shard").read_text() == (tmp_path / "two_shards").read_text()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps({"format_version": FORMAT_VERSION + 1}), "Upgrade raremap"),
        ('{"format_version": 1, "entr', "cannot be read"),
        ('{"format_version": 1, "entries": [{"code": "unknown", "key": {}, "values": {}}]}', "cannot be read"),
    ],
    ids=["newer", "truncated", "unknown_code"],
)
def test_unreadable_json_is_input_error(tmp_path, text, message):
    (tmp_path / "diagnostics.json").write_text(text)
    with pytest.raises(InputError, match=message):
        read_diagnostics(tmp_path / "diagnostics.json")


@pytest.mark.parametrize(
    "error", [InputFileError(Path("a.tsv"), "it is empty."), StaleIndexError(Path("a.bcf"), contig="1")]
)
def test_file_error_survives_transfer_from_worker_process(error):
    actual = pickle.loads(pickle.dumps(error))
    assert isinstance(actual, InputFileError)
    assert str(actual) == str(error)
