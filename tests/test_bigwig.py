"""Values and input errors of bigWig tracks."""

import struct
import sys

import numpy as np
import pandas as pd
import pyBigWig
import pytest

from raremap.annotations.tracks import TrackReader
from raremap.errors import InputError

CHR1_LENGTH_GRCH38 = 248_956_422
# The header field `fullDataOffset`. It points to an 8-byte block count, which the first data block follows.
DATA_OFFSET_FIELD_POSITION = 16


def write_bigwig(path, *entry_arguments, contig_length=CHR1_LENGTH_GRCH38, **entry_options):
    with pyBigWig.open(str(path), "w") as writer:
        writer.addHeader([("chr1", contig_length)])
        writer.addEntries(*entry_arguments, **entry_options)
    return path


def read_values(path, positions, chrom="1"):
    return TrackReader(path, "GRCh38").read_values(pd.DataFrame({"chrom": chrom, "pos": positions}))


@pytest.fixture
def bigwig_path(tmp_path):
    return write_bigwig(tmp_path / "signal.bw", "chr1", 0, values=[1.0, 2.0, 3.0], span=1, step=1)


@pytest.mark.parametrize(
    ("entry_arguments", "entry_options"),
    [
        pytest.param((["chr1"] * 3, [10, 15, 20]), {"ends": [12, 17, 22]}, id="bedGraph"),
        pytest.param(("chr1", [10, 15, 20]), {"span": 2}, id="variableStep"),
        pytest.param(("chr1", 10), {"span": 2, "step": 5}, id="fixedStep"),
    ],
)
def test_bigwig_values_by_section_type(tmp_path, entry_arguments, entry_options):
    path = write_bigwig(tmp_path / "signal.bw", *entry_arguments, values=[0.5, 0.0, -2.0], **entry_options)
    values_by_position = {11: 0.5, 12: 0.5, 16: 0.0, 17: 0.0, 21: -2.0, 22: -2.0}
    expected = [values_by_position.get(position, np.nan) for position in range(1, 30)]
    np.testing.assert_array_equal(read_values(path, range(1, 30)), expected)


def test_bigwig_values_for_unsorted_variants_across_queries(tmp_path):
    rng = np.random.default_rng(0)
    interval_values = rng.normal(size=30_000).astype(np.float32)
    path = write_bigwig(tmp_path / "signal.bw", "chr1", 0, values=interval_values.tolist(), span=60, step=100)
    offsets = rng.integers(3_000_000, size=2000)
    expected = np.where(offsets % 100 < 60, interval_values[offsets // 100], np.nan)
    np.testing.assert_array_equal(read_values(path, offsets + 1), expected)


def test_bigwig_values_are_nan_outside_its_contigs(tmp_path):
    path = write_bigwig(tmp_path / "signal.bw", "chr1", 0, values=[4.0], span=100, step=100, contig_length=100)
    actual = read_values(path, [0, 1, 100, 101, 50], chrom=["1", "1", "1", "1", "2"])
    np.testing.assert_array_equal(actual, [np.nan, 4, 4, np.nan, np.nan])


def test_bigwig_on_other_build(bigwig_path):
    with pytest.raises(InputError, match="GRCh38, not GRCh37"):
        TrackReader(bigwig_path, "GRCh37")


def test_missing_bigwig(tmp_path):
    with pytest.raises(InputError, match="no such file"):
        TrackReader(tmp_path / "missing.bw", "GRCh38")


def test_truncated_bigwig(bigwig_path):
    content = bigwig_path.read_bytes()
    (data_offset,) = struct.unpack_from("<Q", content, DATA_OFFSET_FIELD_POSITION)
    bigwig_path.write_bytes(content[: data_offset + 16])
    with pytest.raises(InputError, match="truncated"):
        TrackReader(bigwig_path, "GRCh38")


def test_bigwig_with_corrupt_data_block(bigwig_path):
    content = bytearray(bigwig_path.read_bytes())
    (data_offset,) = struct.unpack_from("<Q", content, DATA_OFFSET_FIELD_POSITION)
    content[data_offset + 8 : data_offset + 16] = bytes(8)
    bigwig_path.write_bytes(content)
    with pytest.raises(InputError, match="chr1:1-3 is corrupt"):
        read_values(bigwig_path, [1, 3])


def test_bigwig_without_optional_dependency(bigwig_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyBigWig", None)
    with pytest.raises(InputError, match=r"signal\.bw: .*pip install pybigwig"):
        TrackReader(bigwig_path, "GRCh38")
