"""The variants and tracks that Enformer predicts, and the record that holds one shard of them."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from raremap.annotations.spec import DELTA_PREFIX, normalise_column_name
from raremap.errors import InputFileError
from raremap.formats.annotations.reader import CHROM_COLUMN_ALIASES, POS_COLUMN_ALIASES
from raremap.formats.genome import VARIANT_KEY, build_variant_keys, sort_by_contig
from raremap.formats.tables import Table, validate_unique

PREDICTED_SHARD_SUFFIX = ".deltas"
_BASES_PATTERN = "[ACGTN]+"
_NON_PRINTABLE_ASCII_PATTERN = r"[^ -~]"


@dataclass(frozen=True)
class DeltaShard:
    """Consecutive variants, which one task predicts."""

    shard_index: int
    build: str | None
    """The build of the reference genome, if its contig lengths identify one."""
    tracks: dict[str, int]
    """The index among the model's human tracks of each output column."""
    variants: pd.DataFrame
    """`chrom pos ref alt`, followed after prediction by the columns in `tracks`."""


def read_variants(path: Path) -> tuple[pd.DataFrame, int]:
    """Return the distinct `chrom pos ref alt` in genome order, and the count excluded for alleles that are not bases.

    A multiallelic row gives one variant for each ALT allele.
    """
    table = Table(path)
    chrom_column = table.require_column(*CHROM_COLUMN_ALIASES)
    pos_column = table.require_column(*POS_COLUMN_ALIASES)
    ref_column = table.require_column("ref")
    alt_column = table.require_column("alt")
    rows = table.read_columns([chrom_column, pos_column, ref_column, alt_column])
    rows[alt_column] = rows[alt_column].str.split(",")
    rows = rows.explode(alt_column, ignore_index=True).astype("str")
    positions = table.parse_positions(rows[pos_column])
    variants = build_variant_keys(rows[chrom_column], positions, rows[ref_column], rows[alt_column]).drop_duplicates()
    has_bases = variants["ref"].str.fullmatch(_BASES_PATTERN) & variants["alt"].str.fullmatch(_BASES_PATTERN)
    if not has_bases.any():
        raise InputFileError(path, "no variant has bases for both REF and ALT. Write the alleles as in a VCF file.")
    return sort_by_contig(variants[has_bases], VARIANT_KEY), int((~has_bases).sum())


def read_tracks(path: Path, model_track_count: int) -> dict[str, int]:
    """Return the track index of each output column, in ascending order. A column's name ends in its index."""
    table = Table(path)
    rows = table.read_columns()
    raw_indices = rows[table.require_column("index")]
    indices = table.parse_positions(raw_indices)
    is_out_of_range = indices >= model_track_count
    if is_out_of_range.any():
        problem = f"is not a track index. The model's human tracks are 0 to {model_track_count - 1}."
        raise table.create_value_error(raw_indices, is_out_of_range, problem)
    validate_unique(path, "tracks", indices.astype(str).tolist())
    description_column = table.find_column("description", "name")
    if description_column:
        descriptions = rows[description_column].str.replace(_NON_PRINTABLE_ASCII_PATTERN, "", regex=True).tolist()
    else:
        descriptions = [""] * len(indices)
    return {
        DELTA_PREFIX + normalise_column_name(f"{description} {index}"): index
        for index, description in sorted(zip(indices.tolist(), descriptions, strict=True))
    }
