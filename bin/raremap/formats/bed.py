"""BED files, and intervals in the columns of other tables. Intervals are 0-based and half-open."""

from pathlib import Path

import pandas as pd

from raremap.formats.genome import normalise_contig_names
from raremap.formats.tables import Table, open_table

INTERVAL_COLUMNS = ["chrom", "start", "end"]
INTERVAL_COLUMN_ALIASES = ("chr", "chrom", "chromosome"), ("start", "chromStart"), ("end", "chromEnd")
# A line that starts with `#` and has no tab is a comment, even if it contains these column names.
_HEADER_PATTERN = r"^(?!#[^\t]*$).*(\b(chrom)?start\b.*\b(chrom)?end\b|\bend\b.*\bstart\b)"


def open_bed(path: Path, *extra_columns: str) -> Table:
    """Open a BED file. Without a header, its columns are `INTERVAL_COLUMNS` followed by `extra_columns`."""
    return open_table(path, [*INTERVAL_COLUMNS, *extra_columns], _HEADER_PATTERN)


def parse_intervals(table: Table, chrom: pd.Series, start: pd.Series, end: pd.Series) -> pd.DataFrame:
    """Return `chrom start end` from three text columns of `table`. Raise `InputFileError` for an empty interval."""
    intervals = pd.DataFrame(
        {
            "chrom": normalise_contig_names(table.require_nonblank(chrom)),
            "start": table.parse_positions(start),
            "end": table.parse_positions(end),
        }
    )
    is_empty = (intervals["end"] <= intervals["start"]).to_numpy()
    if is_empty.any():
        raise table.create_value_error(end, is_empty, "is not past the start. Intervals are 0-based and half-open.")
    return intervals


def parse_interval_columns(table: Table, rows: pd.DataFrame) -> pd.DataFrame:
    """Apply `parse_intervals` to the columns of `rows` that match `INTERVAL_COLUMN_ALIASES`."""
    chrom, start, end = (rows[table.require_column(*aliases)] for aliases in INTERVAL_COLUMN_ALIASES)
    return parse_intervals(table, chrom, start, end)
