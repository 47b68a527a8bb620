"""Delimited tables, result tables, archives, and contig and variant names."""

import functools
import gzip
import subprocess
import sys
import time
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import raremap
from raremap.errors import InputError
from raremap.formats import archive
from raremap.formats.archive import load_record, save_record
from raremap.formats.bed import open_bed, parse_interval_columns
from raremap.formats.genome import normalise_contig_name, parse_variant, trim_alleles
from raremap.formats.results import unescape_formulas, write_table
from raremap.formats.tables import Table

TSV = b"IID\tage\n007\t61.5\nNA\tNA\n1e5\t70\n"
CONTENT_BY_DIALECT = {
    "tsv": TSV,
    "byte order mark and CRLF": b"\xef\xbb\xbf" + TSV.replace(b"\n", b"\r\n"),
    "CR": TSV.replace(b"\n", b"\r"),
    "gzip": gzip.compress(TSV),
    "csv": TSV.replace(b"\t", b","),
    "decimal comma": TSV.replace(b"\t", b";").replace(b".", b","),
    "space-aligned": b"  IID    age\n  007   61.5\n   NA     NA \n  1e5     70\n",
    "plink": b"#" + TSV,
    "different case": TSV.replace(b"IID\tage", b"iid\tAge"),
    "write.csv": b'"","IID","age"\n"1","007",61.5\n"2","NA",NA\n"3","1e5",70\n',
    "write.table": b'"IID" "age"\n"1" "007" 61.5\n"2" "NA" NA\n"3" "1e5" 70\n',
    "excel": b"IID,age,,\n007,61.5,,\n,,,\nNA,#N/A,,\n1e5 , 70,,\n,,,\n",
    "excel delimiter hint": b"sep=;\n" + TSV.replace(b"\t", b";"),
    "comments": b"## made today\n\n" + TSV + b"\n\n",
    "no final newline": TSV.strip(),
}


class Strand(StrEnum):
    FORWARD = "+"
    REVERSE = "-"


@dataclass(frozen=True)
class Locus:
    name: str
    strand: Strand
    bounds: tuple[int, int]


@dataclass(frozen=True)
class ExampleRecord:
    matrix: np.ndarray
    table: pd.DataFrame
    optional_array: np.ndarray | None
    strand: Strand
    names: tuple[str, ...]
    weights: list[float]
    row_count: int
    lead_locus: Locus
    loci: list[Locus]

    @functools.cached_property
    def matrix_sum(self):
        return self.matrix.sum()


def create_example_record():
    return ExampleRecord(
        matrix=np.asfortranarray(np.arange(6, dtype=np.float32).reshape(2, 3)),
        table=pd.DataFrame({"gene": ["A", "B"], "log_p": [-1.5, np.nan]}),
        optional_array=None,
        strand=Strand.REVERSE,
        names=("a", "b"),
        weights=[0.1 + 0.2, 5e-324, -np.inf, np.nan],
        row_count=np.int64(2),
        lead_locus=Locus("A", Strand.FORWARD, (1, 5)),
        loci=[Locus("B", Strand.REVERSE, (7, 9))],
    )


@pytest.mark.parametrize("dialect", CONTENT_BY_DIALECT)
def test_table_has_same_values_in_every_dialect(dialect, tmp_path):
    path = tmp_path / "table.txt"
    path.write_bytes(CONTENT_BY_DIALECT[dialect])
    table = Table(path)
    sample_ids, ages = (column for _, column in table.read_columns(["IID", "age"]).items())
    assert sample_ids.tolist() == ["007", "NA", "1e5"]
    np.testing.assert_array_equal(table.parse_floats(ages), [61.5, np.nan, 70])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"IID\tage\n", "empty"),
        (b"PK\x03\x04\x14\x00\x06\x00\xff\xfe\n\x00", "not UTF-8"),
        (gzip.compress(TSV * 50, mtime=0)[:-12], "truncated"),
        (TSV + b"x\n", "has 1 fields where the first has 2"),
        (TSV.replace(b"age", b"agee"), "no column 'age'. Did you mean 'agee'"),
        (b"IID\tage\tage\na\t1\t2\n", "2 columns are named 'age'"),
        (TSV.replace(b"70", b"7O"), "column 'age', row 3: '7O' is not a number"),
        (TSV.replace(b"70", b"inf"), "row 3: 'inf' is not a number"),
        (TSV.replace(b"70", b"1,234").replace(b".5", b""), "row 3: '1,234' is not a number"),
    ],
)
def test_invalid_table_raises_error_with_path_and_cause(content, message, tmp_path):
    path = tmp_path / "table.txt"
    path.write_bytes(content)
    with pytest.raises(InputError, match=f"table.txt: .*{message}"):
        table = Table(path)
        table.parse_floats(table.read_columns(["IID", "age"])["age"])


def test_parse_floats_rejects_full_width_digits(tmp_path):
    path = tmp_path / "table.tsv"
    path.write_text("a\tb\n\uff11\uff12\t1\n", encoding="utf-8")
    table = Table(path)
    with pytest.raises(InputError, match="is not a number"):
        table.parse_floats(table.read_columns()["a"])


@pytest.mark.parametrize(
    "first_line", ["", "#start and end are 0-based\n", "#chrom\tstart\tend\n", "Chr\tStart\tEnd\n"]
)
def test_open_bed_distinguishes_header_from_comment(first_line, tmp_path):
    path = tmp_path / "a.bed"
    path.write_text(f"{first_line}chr1\t10\t20\n")
    table = open_bed(path)
    actual = parse_interval_columns(table, table.read_columns())
    assert actual.to_numpy().tolist() == [["1", 10, 20]]


def test_write_table_formats_missing_values_booleans_and_underflowing_p_values(tmp_path):
    path = tmp_path / "out.tsv"
    table = pd.DataFrame({"hit": [True, False], "log_p_x": [np.log(2.5) - 1000 * np.log(10), np.nan]})
    write_table(table, path)
    assert path.read_text() == "hit\tp_x\ntrue\t2.5e-1000\nfalse\tNA\n"


def test_write_table_escapes_spreadsheet_formulas(tmp_path):
    path = tmp_path / "out.tsv"
    names = ["=1+1", "@SUM(A1)", "-log10", "-12", "HLA-A", 'a"b']
    write_table(pd.DataFrame({"gene": names, "n": 1}), path)
    actual = Table(path).read_columns()["gene"]
    assert actual.tolist() == ["'=1+1", "'@SUM(A1)", "'-log10", "-12", "HLA-A", 'a"b']
    assert unescape_formulas(actual).tolist() == names


def test_archive_round_trip_preserves_values_and_types(tmp_path):
    expected = create_example_record()
    actual = load_record(ExampleRecord, save_record(expected, tmp_path / "record"))
    np.testing.assert_array_equal(actual.matrix, expected.matrix, strict=True)
    assert actual.matrix.flags.f_contiguous
    pd.testing.assert_frame_equal(actual.table, expected.table)
    np.testing.assert_array_equal(actual.weights, expected.weights)
    assert actual.optional_array is None
    assert actual.strand is Strand.REVERSE
    assert actual.names == ("a", "b")
    assert actual.row_count == 2
    assert actual.lead_locus == expected.lead_locus
    assert actual.loci == expected.loci
    assert actual.loci[0].strand is Strand.REVERSE


def test_archive_bytes_do_not_depend_on_time_path_or_cached_properties(tmp_path, monkeypatch):
    record = create_example_record()
    expected = save_record(record, tmp_path / "first").read_bytes()
    assert record.matrix_sum == 15
    next_day = time.time() + 24 * 3600
    monkeypatch.setattr(time, "time", lambda: next_day)
    assert save_record(record, tmp_path / "second").read_bytes() == expected
    loaded_record = load_record(ExampleRecord, tmp_path / "first")
    assert save_record(loaded_record, tmp_path / "third").read_bytes() == expected


def test_load_record_selects_class_by_saved_name(tmp_path):
    expected = Locus("A", Strand.FORWARD, (1, 5))
    path = save_record(expected, tmp_path / "record")
    assert load_record((ExampleRecord, Locus), path) == expected
    with pytest.raises(InputError, match="type Locus, not ExampleRecord"):
        load_record(ExampleRecord, path)


def test_load_record_rejects_other_format_version(tmp_path, monkeypatch):
    path = save_record(create_example_record(), tmp_path / "record")
    monkeypatch.setattr(archive, "FORMAT_VERSION", 99)
    with pytest.raises(InputError, match="version 99 is required"):
        load_record(ExampleRecord, path)


def test_save_record_rejects_nested_array(tmp_path):
    record = replace(create_example_record(), weights=[np.zeros(2)])
    with pytest.raises(ValueError, match="ndarray cannot be saved"):
        save_record(record, tmp_path / "record")
    assert not (tmp_path / "record").exists()


@pytest.mark.parametrize(
    "names", [("22", "chr22", "Chr22", "22.0"), ("X", "chrX", "23", "PAR1", "XY"), ("MT", "M", "chrM", "26")]
)
def test_contig_aliases_have_one_normalised_name(names):
    assert {normalise_contig_name(name) for name in names} == {names[0]}


@given(st.text("ACGT", max_size=5), st.text("ACGT", max_size=5))
def test_trim_alleles_recovers_snv_from_any_padding(prefix, suffix):
    assert trim_alleles(100, f"{prefix}A{suffix}", f"{prefix}G{suffix}") == (100 + len(prefix), "A", "G")


def test_trim_alleles_removes_suffix_before_prefix():
    assert trim_alleles(5, "CATAT", "CAT") == (5, "CAT", "C")


@pytest.mark.parametrize("name", ["chr19:44:T:C", "19-44-t-c", "19:44_T/C"])
def test_parse_variant_accepts_common_separators(name):
    assert parse_variant(name) == ("19", 44, "T", "C")


@pytest.mark.parametrize(
    ("module", "excluded_libraries"),
    [
        ("filesets", {"numba", "pgenlib", "pysam", "pandas"}),
        ("genome", {"numba", "pgenlib", "pysam"}),
        ("tables", {"numba", "pgenlib", "pysam"}),
    ],
)
def test_start_up_modules_do_not_import_reader_libraries(module, excluded_libraries):
    command = [sys.executable, "-c", f"import sys, raremap.formats.{module}; print(*sys.modules)"]
    package_root = Path(raremap.__file__).parents[1]
    imported_modules = subprocess.check_output(command, cwd=package_root, text=True).split()
    assert f"raremap.formats.{module}" in imported_modules
    assert excluded_libraries.isdisjoint(imported_modules)
