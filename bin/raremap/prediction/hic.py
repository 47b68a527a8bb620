"""Reading of average Hi-C at 5 kb, as ABC distributes it. Only the contacts of the genes' TSS bins are kept."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from raremap.errors import InputFileError, format_values
from raremap.formats.bed import INTERVAL_COLUMN_ALIASES
from raremap.formats.genome import normalise_contig_name, normalise_contig_names
from raremap.formats.tables import Table, open_table
from raremap.prediction.links import HIC_BIN_SIZE, MAX_DISTANCE
from raremap.progress import log_progress

_MAX_BIN_OFFSET = MAX_DISTANCE // HIC_BIN_SIZE + 1
_CONTACT_COLUMN_ALIASES = [("x1",), ("x2",), ("hic_contact", "contact")]
_HEADER_PATTERN = r"\bx1\b"


def read_contacts(path: Path, genes: pd.DataFrame) -> np.ndarray:
    """Return the contacts of each gene's TSS bin, with shape (gene_count, bin_count) and that bin in the centre.

    A pair of bins that the file does not list has contact 0.
    """
    gene_bins = pd.MultiIndex.from_arrays([genes["chrom"], genes["tss"] // HIC_BIN_SIZE])
    distinct_bins = gene_bins.unique()
    contacts = np.zeros((len(distinct_bins), 2 * _MAX_BIN_OFFSET + 1), np.float32)
    gene_chromosomes = set(genes["chrom"])
    hic_chromosomes = set()
    for table, chrom, rows in log_progress(_iterate_batches(path, gene_chromosomes), "Hi-C batches"):
        first_bins = _parse_bins(table, rows.iloc[:, 0])
        second_bins = _parse_bins(table, rows.iloc[:, 1])
        values = _parse_contacts(table, rows.iloc[:, 2])
        chrom_indices = np.flatnonzero(distinct_bins.get_level_values(0) == chrom)
        tss_bins = distinct_bins.get_level_values(1)[chrom_indices]
        # The matrix is symmetric, so a TSS may be in either bin of a listed pair.
        for source_bins, target_bins in ((first_bins, second_bins), (second_bins, first_bins)):
            tss_indices = tss_bins.get_indexer(source_bins)
            offsets = target_bins - source_bins
            is_used = (tss_indices >= 0) & (np.abs(offsets) <= _MAX_BIN_OFFSET)
            contacts[chrom_indices[tss_indices[is_used]], offsets[is_used] + _MAX_BIN_OFFSET] = values[is_used]
        hic_chromosomes.add(chrom)
    missing_chromosomes = sorted(gene_chromosomes - hic_chromosomes)
    if missing_chromosomes:
        raise InputFileError(
            path,
            f"there is no contact on chromosomes {format_values(missing_chromosomes)}. "
            "Add their contacts, or remove their genes from 'genes'.",
        )
    return contacts[distinct_bins.get_indexer(gene_bins)]


def _parse_bins(table: Table, raw_starts: pd.Series) -> np.ndarray:
    """Return the bin indices of a column of 0-based bin starts."""
    starts = table.parse_positions(raw_starts)
    is_misaligned = starts % HIC_BIN_SIZE > 0
    if is_misaligned.any():
        problem = f"is not the start of a bin of {HIC_BIN_SIZE:,} bases."
        raise table.create_value_error(raw_starts, is_misaligned, problem)
    return starts // HIC_BIN_SIZE


def _parse_contacts(table: Table, raw_values: pd.Series) -> np.ndarray:
    values = np.nan_to_num(table.parse_floats(raw_values))
    is_invalid = (values < 0) | (values > 1)
    if is_invalid.any():
        problem = "is not between 0 and 1. Normalise each bin's contacts to sum to 1."
        raise table.create_value_error(raw_values, is_invalid, problem)
    return values


def _iterate_batches(path: Path, chromosomes: set[str]) -> Iterator[tuple[Table, str, pd.DataFrame]]:
    """Yield the table, the chromosome and the text columns `x1 x2 contact` of each batch of rows.

    A directory has `chr1/chr1.bed.gz` and so on, of which only `chromosomes` are read. A single table has the
    chromosome as its first column.
    """
    if path.is_dir():
        for file_path in sorted([*path.glob("*/*.bed.gz"), *path.glob("*/*.avg.gz")]):
            chrom = normalise_contig_name(file_path.name.split(".")[0])
            if chrom in chromosomes:
                table, columns = _open_contact_table(file_path, _CONTACT_COLUMN_ALIASES)
                for rows in table.iterate_batches(columns):
                    yield table, chrom, rows[columns]
    else:
        table, columns = _open_contact_table(path, [INTERVAL_COLUMN_ALIASES[0], *_CONTACT_COLUMN_ALIASES])
        chrom_column, *contact_columns = columns
        for rows in table.iterate_batches(columns):
            for chrom, chrom_rows in rows[contact_columns].groupby(normalise_contig_names(rows[chrom_column])):
                yield table, chrom, chrom_rows


def _open_contact_table(path: Path, column_aliases: Sequence[tuple[str, ...]]) -> tuple[Table, list[str]]:
    """Return the table, whose header is optional, and its name for each of `column_aliases`."""
    table = open_table(path, [aliases[0] for aliases in column_aliases], _HEADER_PATTERN)
    return table, [table.require_column(*aliases) for aliases in column_aliases]
