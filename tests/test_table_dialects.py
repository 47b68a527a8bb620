"""Tables and settings files as spreadsheets, R and editors save them."""

import csv
import datetime
import gzip
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raremap.cli import main
from raremap.errors import InputError
from raremap.formats.quotes import QuoteCheckingReader
from raremap.formats.tables import Table
from raremap.formats.yaml_files import read_yaml
from raremap.params import Params, parse_options, read_params_file
from raremap.paths import expand_globs

HEADER = ["IID", "note", "count", "level", "visit"]
notes = st.sampled_from(["", "Zürich", "São Paulo", "a, b; c", 'said "no"', "5'10\"", "line\nbreak", "NA", "007"])
rows = st.lists(
    st.tuples(
        notes,
        st.integers(0, 3_000_000),
        st.integers(-(10**7), 10**7),
        st.dates(datetime.date(1900, 3, 1), datetime.date(2100, 1, 1)),
    ),
    min_size=1,
    max_size=8,
)


def format_number(text, decimal_mark, thousands_separator):
    return text.translate(str.maketrans({".": decimal_mark, ",": thousands_separator}))


def assert_table_equals(path, expected_rows):
    table = Table(path)
    actual = table.read_columns(HEADER)
    expected_notes, counts, hundredths, dates = zip(*expected_rows, strict=True)
    assert actual["IID"].tolist() == [f"00{index}" for index in range(len(expected_rows))]
    assert actual["note"].tolist() == list(expected_notes)
    assert table.parse_floats(actual["count"]).tolist() == list(counts)
    assert table.parse_floats(actual["level"]).tolist() == [value / 100 for value in hundredths]
    assert table.is_date(actual["visit"]).all()
    assert table.parse_dates(actual["visit"]).tolist() == [(date - datetime.date(1970, 1, 1)).days for date in dates]


@settings(max_examples=80)
@given(
    expected_rows=rows,
    notation=st.sampled_from(
        [
            ("\t", ".", ""),
            (",", ".", ""),
            (",", ".", ","),
            ("\t", ".", ","),
            (";", ",", ""),
            (";", ",", "."),
            (";", ".", "'"),
            ("\t", ",", " "),
        ]
    ),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    line_ending=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    titles=st.sampled_from(
        [[], [["Export 2026"]], [["Export, final", "", "", "", ""], [""] * 5], [["Saved", "today"], []]]
    ),
    date_format=st.sampled_from(["%Y-%m-%d", "%d.%m.%Y", "%Y-%m-%d 08:30:00", "%d%b%Y"]),
    is_compressed=st.booleans(),
)
def test_text_table_reads_back_equal(
    tmp_path_factory, expected_rows, notation, encoding, line_ending, quoting, titles, date_format, is_compressed
):
    delimiter, *marks = notation
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator=line_ending).writerows(titles)
    writer = csv.writer(text, delimiter=delimiter, lineterminator=line_ending, quoting=quoting)
    writer.writerow(HEADER)
    for index, (note, count, hundredths, date) in enumerate(expected_rows):
        numbers = [format_number(f"{count:,}", *marks), format_number(f"{hundredths / 100:,.2f}", *marks)]
        writer.writerow([f"00{index}", note, *numbers, date.strftime(date_format)])
    content = text.getvalue().encode(encoding)
    path = tmp_path_factory.getbasetemp() / "dialect.txt"
    path.write_bytes(gzip.compress(content) if is_compressed else content)
    assert_table_equals(path, expected_rows)


@settings(max_examples=10)
@given(expected_rows=rows, has_title=st.booleans())
def test_workbook_reads_back_equal(tmp_path_factory, expected_rows, has_title):
    cells = [
        [f"00{index}", note, count, value / 100, date] for index, (note, count, value, date) in enumerate(expected_rows)
    ]
    path = tmp_path_factory.mktemp("workbook") / "table.xlsx"
    pd.DataFrame([["Export", *[None] * 4], [None] * 5] * has_title + [HEADER, *cells]).to_excel(
        path, header=False, index=False
    )
    assert_table_equals(path, expected_rows)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("IID;x\na;1.086\nb;2.500\n", "decimal mark"),
        ("IID;x;y\na;1.5;0,5\nb;2,5;0,5\n", "decimal mark"),
        ("IID\tx\ty\na\t1.086\t0,5\nb\t773\t0,25\n", "thousands separator"),
        ('IID,x,note\na,1,"lost\nb,2,ok\nc,3,ok\n', "quotation mark"),
        ('IID,note,x\na,"lost,1\nb,ok,2\nc,said "no",3\n', "quotation mark"),
        ('IID\tx\tnote\ra\t1\t"lost\rb\t2\tok', "quotation mark"),
    ],
)
def test_ambiguous_table_refused(text, message, tmp_path):
    (tmp_path / "table").write_bytes(text.encode())
    with pytest.raises(InputError, match=message):
        table = Table(tmp_path / "table")
        table.parse_floats(table.read_columns(["x"])["x"])


@given(block_size=st.integers(1, 40))
def test_unclosed_quote_detected_across_block_boundaries(block_size):
    reader = QuoteCheckingReader(
        io.BytesIO(b'a,1,ok\r\nb,2,"lost\r\nc,3,ok\r\n'), "table", delimiter=",", field_count=3
    )
    with pytest.raises(InputError, match="quotation mark"):
        while reader.read(block_size):
            pass


def test_day_and_month_order_settled_by_column_or_refused(tmp_path):
    (tmp_path / "table").write_text("a,b,c\n01/02/1970,01/02/1970,01/02/1970\n13/01/1970,01/13/1970,NA\n")
    table = Table(tmp_path / "table")
    columns = table.read_columns()
    np.testing.assert_array_equal(table.parse_dates(columns["a"]), [31, 12])
    np.testing.assert_array_equal(table.parse_dates(columns["b"]), [1, 12])
    with pytest.raises(InputError, match="may start with the day or with the month"):
        table.parse_dates(columns["c"])


def test_corrupt_workbook_refused(tmp_path):
    (tmp_path / "table.xlsx").write_text("IID,x\n")
    with pytest.raises(InputError, match="not a readable workbook"):
        Table(tmp_path / "table.xlsx")


def test_yaml_scalars_stay_text_until_validation(tmp_path):
    (tmp_path / "params.yaml").write_text(
        "genotypes: g\nphenotypes: p\ninput: i\noutdir: 010\ngenome: hg38\ntrait: [20002_1065, 1.10, no]\n"
        "seed: 010\nmax_maf: 1e-3\npass_only: no\nkeep: null\npcs:\n"
    )
    params = parse_options(Params, read_params_file(tmp_path / "params.yaml"))
    assert (params.trait, params.outdir.name) == (("20002_1065", "1.10", "no"), "010")
    assert (params.seed, params.max_maf, params.pass_only, params.keep, params.pcs) == (10, 0.001, False, None, None)


@pytest.mark.parametrize("text", ["a: 1\nb: 2\na: 3\n", '{"a": 1,\n"b": 2,\n"a": 3}', "x:\n  a: 1\n  a: 3\n"])
def test_repeated_yaml_key_refused(text, tmp_path):
    (tmp_path / "params.yaml").write_text(text)
    with pytest.raises(InputError, match=r"the key 'a' is on both lines \d and 3"):
        read_yaml(tmp_path / "params.yaml")


def test_repeated_option_refused(capsys):
    with pytest.raises(SystemExit):
        main(["check", "--max_maf", "0.01", "--max-maf=0.05"])
    assert "--max-maf is repeated" in capsys.readouterr().err


def test_unmatched_brace_alternative_returned_for_reporting(tmp_path):
    (tmp_path / "chr2.vcf").touch()
    assert expand_globs(f"{tmp_path}/chr{{1,2}}.vcf") == [tmp_path / "chr1.vcf", tmp_path / "chr2.vcf"]
