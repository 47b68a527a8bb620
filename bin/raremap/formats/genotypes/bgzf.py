"""Random access to BGZF files through a TBI or CSI index. htslib's reader decompresses several times more slowly.

A virtual offset is `block_offset << 16 | offset_in_block`, where `block_offset` is the position of a block in the
compressed file and `offset_in_block` is a position in its decompressed data.
"""

import io
import os
import struct
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from xopen import xopen

from raremap.errors import InputFileError
from raremap.formats.text_files import READ_ERRORS, translate_read_errors

_EOF_BLOCK = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")
_MAX_BLOCK_BYTES = 1 << 16
_TBI_MAGIC = b"TBI\1"
_CSI_MAGIC = b"CSI\1"
# TBI's smallest bins span 2**14 bases, and are 5 levels below the root bin. A CSI index states both values.
_TBI_MIN_SHIFT = 14
_TBI_DEPTH = 5
# Positions are 64-bit integers, and each level of bins takes 3 of their bits.
_MAX_POSITION_BITS = 62
# The tabix settings that precede the contig names in the auxiliary data of a CSI index.
_TABIX_SETTINGS_BYTES = 28


class IndexCoverageError(InputFileError):
    """An index whose records end before or after those of its file."""

    def __init__(self, path: Path, index_path: Path) -> None:
        super().__init__(
            path,
            f"the index {index_path.name} does not end at the file's last record. The index is out of date, or the "
            "file is truncated or corrupt. Rebuild the index with `bcftools index -f` or `tabix -f`.",
        )


@dataclass(frozen=True)
class LinearIndex:
    """Ascending 0-based positions of one contig, each with a virtual offset that precedes all overlapping records."""

    positions: np.ndarray
    virtual_offsets: np.ndarray
    end_offset: int
    """The virtual offset after the contig's last record."""

    def find_virtual_offset(self, position: int) -> int:
        """Return the virtual offset from which to scan for the records that overlap or follow `position`."""
        entry_index = self.positions.searchsorted(position, "right") - 1
        return int(self.virtual_offsets[entry_index])


def read_index(path: Path) -> dict[str | int, LinearIndex]:
    """Read a TBI or CSI index. The keys identify the contigs that have records: by name, or for BCF by header index."""
    with translate_read_errors(path), xopen(path, "rb", threads=0) as file:
        stream = io.BytesIO(file.read())
    try:
        return _parse_index(stream)
    except struct.error, ValueError, IndexError, OverflowError:
        raise InputFileError(
            path, "this is not a complete TBI or CSI index. Rebuild the index with `bcftools index`."
        ) from None


def validate_index_coverage(path: Path, index_path: Path) -> None:
    """Raise `InputFileError` unless the last record in the index `index_path` is the last record of `path`."""
    validate_end_offset(path, index_path, read_index(index_path).values())


def validate_end_offset(path: Path, index_path: Path, linear_indexes: Collection[LinearIndex]) -> None:
    """Apply `validate_index_coverage` to an index that is already parsed. An index without records passes."""
    if not linear_indexes:
        return
    end_offset = max(linear_index.end_offset for linear_index in linear_indexes)
    if not _is_end_of_data(path, end_offset):
        raise IndexCoverageError(path, index_path)


def _is_end_of_data(path: Path, virtual_offset: int) -> bool:
    """Return whether `virtual_offset` exists in `path`, and only whitespace follows it."""
    block_offset, offset_in_block = divmod(virtual_offset, _MAX_BLOCK_BYTES)
    with translate_read_errors(path), path.open("rb") as file:
        if block_offset > file.seek(0, os.SEEK_END):
            return False
        file.seek(block_offset)
        try:
            with xopen(file, "rb", threads=0, format="gz") as stream:
                data = stream.read(offset_in_block + _MAX_BLOCK_BYTES)
        except READ_ERRORS:
            return False
    return len(data) >= offset_in_block and not data[offset_in_block:].strip()


def _read_values(stream: io.BytesIO, struct_format: str) -> tuple:
    """Read little-endian values in a format of the module `struct`."""
    layout = struct.Struct(f"<{struct_format}")
    return layout.unpack(stream.read(layout.size))


def _parse_index(stream: io.BytesIO) -> dict[str | int, LinearIndex]:
    magic = stream.read(len(_TBI_MAGIC))
    if magic == _CSI_MAGIC:
        min_shift, depth, auxiliary_length = _read_values(stream, "3i")
        if min(min_shift, depth) < 0 or min_shift + 3 * depth > _MAX_POSITION_BITS:
            raise ValueError(f"min_shift is {min_shift} and depth is {depth}")
        names = stream.read(auxiliary_length)[_TABIX_SETTINGS_BYTES:]
        (contig_count,) = _read_values(stream, "i")
    elif magic == _TBI_MAGIC:
        min_shift = _TBI_MIN_SHIFT
        depth = _TBI_DEPTH
        contig_count, *_, names_length = _read_values(stream, "8i")
        names = stream.read(names_length)
    else:
        raise ValueError(f"unknown magic number {magic!r}")
    contig_keys = names.decode("latin-1").split("\0") if names else range(contig_count)
    linear_indexes = {}
    for contig_index in range(contig_count):
        linear_index = _parse_contig_index(stream, is_csi=magic == _CSI_MAGIC, min_shift=min_shift, depth=depth)
        if linear_index is not None:
            linear_indexes[contig_keys[contig_index]] = linear_index
    return linear_indexes


def _parse_contig_index(stream: io.BytesIO, *, is_csi: bool, min_shift: int, depth: int) -> LinearIndex | None:
    """Parse the next contig's part of an index. Return None if the contig has no records."""
    # Bins are numbered level by level, and each level divides every bin of the previous level into 8.
    first_bin_ids = [(8**level - 1) // 7 for level in range(depth + 2)]
    # Each entry is a position and a virtual offset. CSI has one for each bin, and TBI one for each window.
    entries: list[tuple[int, int]] = []
    chunk_starts: list[int] = []
    chunk_ends: list[int] = []
    (bin_count,) = _read_values(stream, "i")
    for _ in range(bin_count):
        if is_csi:
            bin_id, bin_offset, chunk_count = _read_values(stream, "IQi")
        else:
            bin_id, chunk_count = _read_values(stream, "Ii")
        chunk_bounds = _read_values(stream, f"{2 * chunk_count}Q")
        level = sum(bin_id >= first_bin_id for first_bin_id in first_bin_ids) - 1
        # The pseudo-bin after the last level holds record counts, not chunks.
        if level > depth:
            continue
        chunk_starts += chunk_bounds[::2]
        chunk_ends += chunk_bounds[1::2]
        if is_csi:
            bin_start = (bin_id - first_bin_ids[level]) << (min_shift + 3 * (depth - level))
            entries.append((bin_start, bin_offset))
    if not is_csi:
        (window_count,) = _read_values(stream, "i")
        for window_index, window_offset in enumerate(_read_values(stream, f"{window_count}Q")):
            entries.append((window_index << min_shift, window_offset))
    if not chunk_starts:
        return None
    # A position before all other entries maps to the contig's first record.
    entries.append((-1, min(chunk_starts)))
    positions, virtual_offsets = np.array(sorted(entries), np.int64).T
    return LinearIndex(positions.copy(), np.maximum.accumulate(virtual_offsets), max(chunk_ends))


@contextmanager
def open_from_offset(path: Path, virtual_offset: int) -> Iterator[BinaryIO]:
    """Open the decompressed stream that starts at `virtual_offset`."""
    block_offset, offset_in_block = divmod(virtual_offset, _MAX_BLOCK_BYTES)
    with path.open("rb") as file:
        file.seek(block_offset)
        with xopen(file, "rb", threads=0, format="gz") as stream:
            stream.read(offset_in_block)
            yield stream
            # A block's checksum is at its end, so reading past the current block verifies the data that were used.
            stream.read(_MAX_BLOCK_BYTES + 1)


def validate_eof_block(path: Path) -> None:
    """Raise `InputFileError` if `path` is a BGZF file without the end-of-file block.

    A BGZF file that is truncated between two blocks decompresses without an error.
    """
    with path.open("rb") as file:
        first_bytes = file.read(len(_EOF_BLOCK))
        # BGZF is gzip with an extra field whose ID is `BC`.
        is_bgzf = first_bytes[:4] == _EOF_BLOCK[:4] and first_bytes[12:14] == b"BC"
        if not is_bgzf:
            return
        file.seek(-len(first_bytes), os.SEEK_END)
        if file.read() != _EOF_BLOCK:
            raise InputFileError(path, "the file is truncated: its BGZF end-of-file block is missing. Copy it again.")
