"""UCSC chain files, which map the coordinates of one genome build to another."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from xopen import xopen

from raremap.errors import InputFileError
from raremap.formats.genome import CONTIG_LENGTHS, Build, infer_build_from_lengths, normalise_contig_name
from raremap.formats.text_files import translate_read_errors


class _ChainHeader(NamedTuple):
    """The fields of a `chain` line. The target's start is counted from the contig's end if `is_reversed`."""

    score: float
    source_chrom: str
    source_length: int
    source_start: int
    target_chrom: str
    target_length: int
    is_reversed: bool
    target_start: int

    @classmethod
    def from_fields(cls, fields: list[str]) -> _ChainHeader:
        return cls(
            score=float(fields[1]),
            source_chrom=normalise_contig_name(fields[2]),
            source_length=int(fields[3]),
            source_start=int(fields[5]),
            target_chrom=normalise_contig_name(fields[7]),
            target_length=int(fields[8]),
            is_reversed=fields[9] == "-",
            target_start=int(fields[10]),
        )


def read_chain(path: Path, *, source_build: Build, target_build: Build) -> pd.DataFrame:
    """Return the ungapped blocks as `chain chrom start end to_chrom offset sign`.

    `chain` is the rank of the block's chain by descending score, and the rows are sorted by it. Blocks are 0-based and
    half-open. The base at position `p` of a block maps to position `offset + sign * p` of `to_chrom`.
    """
    with translate_read_errors(path), xopen(path, "rt", encoding="utf-8-sig", threads=0) as lines:
        try:
            blocks, source_lengths, target_lengths = _parse_blocks(lines)
        except ValueError, IndexError:
            raise InputFileError(
                path, "this is not a chain file. Provide a UCSC chain file, such as hg38ToHg19.over.chain.gz."
            ) from None
    if infer_build_from_lengths(source_lengths) != source_build:
        raise InputFileError(
            path,
            f"the chain does not start from {source_build}. Provide the chain from {source_build} to {target_build}.",
        )
    if _is_other_genome(target_lengths, target_build):
        raise InputFileError(
            path, f"the chain does not end in {target_build}. Provide the chain from {source_build} to {target_build}."
        )
    table = pd.DataFrame(sorted(blocks), columns=["chain", "chrom", "start", "end", "to_chrom", "offset", "sign"])
    chain_ranks, _ = pd.factorize(table["chain"])
    return table.assign(chain=chain_ranks)


def _is_other_genome(contig_lengths: dict[str, int], build: Build) -> bool:
    """Return whether there are contigs of the size of a chromosome, and they are not those of `build`."""
    has_chromosomes = max(contig_lengths.values()) >= min(CONTIG_LENGTHS[build].values())
    return has_chromosomes and infer_build_from_lengths(contig_lengths) != build


def _parse_blocks(lines: Iterable[str]) -> tuple[list[tuple], dict[str, int], dict[str, int]]:
    """Return the rows of `read_chain`, with a sort key in place of each rank, and each build's contig lengths."""
    blocks = []
    source_lengths = {}
    target_lengths = {}
    header = None
    for line_index, line in enumerate(lines):
        fields = line.split()
        if not fields or fields[0].startswith("#"):
            continue
        if fields[0] == "chain":
            header = _ChainHeader.from_fields(fields)
            sort_key = (-header.score, line_index)
            source_lengths[header.source_chrom] = header.source_length
            target_lengths[header.target_chrom] = header.target_length
            source_start = header.source_start
            target_start = header.target_start
            continue
        if header is None:
            raise ValueError(f"line {line_index + 1} precedes the first chain header")
        # The last block of a chain has no gap fields.
        padded_fields = [*fields, "0", "0"]
        block_length, source_gap, target_gap = map(int, padded_fields[:3])
        if header.is_reversed:
            offset = header.target_length - 1 - target_start + source_start
            sign = -1
        else:
            offset = target_start - source_start
            sign = 1
        source_end = source_start + block_length
        blocks.append((sort_key, header.source_chrom, source_start, source_end, header.target_chrom, offset, sign))
        source_start = source_end + source_gap
        target_start += block_length + target_gap
    return blocks, source_lengths, target_lengths
