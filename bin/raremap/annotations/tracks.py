"""BED, bedGraph and bigWig tracks, which have one value per genomic position."""

import re
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from raremap.errors import InputFileError
from raremap.formats import bed
from raremap.formats.genome import (
    Build,
    infer_build_from_lengths,
    normalise_contig_name,
    validate_build,
    validate_interval_bounds,
)
from raremap.formats.text_files import translate_read_errors
from raremap.progress import log_progress
from raremap.variant_sets.intervals import find_variant_overlaps

_SUFFIX_PATTERN = re.compile(r"\.(bed|narrowPeak|broadPeak|bedGraph|bg|bigWig|bw)(\.b?gz)?$", re.IGNORECASE)
# One bigWig query covers neighbouring variants. These limits, in bases, bound the decoding of unused values.
_MAX_QUERY_GAP = 1 << 12
_MAX_QUERY_LENGTH = 1 << 20


class _BigWigReader:
    """A reader of bigWig files that uses pyBigWig, the optional dependency of the `bigwig` extra.

    bx-python has wheels but is no substitute: 0.16 returns wrong positions for fixedStep data where step != span.
    """

    def __init__(self, path: Path) -> None:
        try:
            import pyBigWig
        except ModuleNotFoundError:
            raise InputFileError(
                path,
                "reading a bigWig file requires pyBigWig, which is not installed. "
                "Run `pip install pybigwig` (raremap's `bigwig` extra), or convert the file to bedGraph.",
            ) from None
        # pyBigWig raises the same RuntimeError for a missing, an unreadable and a corrupt file.
        with translate_read_errors(path):
            path.open("rb").close()
        self._path = path
        try:
            self._file = pyBigWig.open(str(path))
        except RuntimeError:
            raise InputFileError(path, "this is not a bigWig file, or it is truncated. Download it again.") from None
        if not self._file.isBigWig():
            raise InputFileError(
                path, "this is a bigBed file, not a bigWig file. Convert it to BED with `bigBedToBed`."
            )
        self._contig_names = {normalise_contig_name(name): name for name in self._file.chroms()}
        self.contig_lengths = {normalise_contig_name(name): length for name, length in self._file.chroms().items()}

    def read_values(self, variants: pd.DataFrame) -> np.ndarray:
        """Return the float32 value at each variant's `chrom` and 1-based `pos`, or NaN where the file has none."""
        values = np.full(len(variants), np.nan, np.float32)
        offsets = variants["pos"].to_numpy() - 1
        in_bounds = (offsets >= 0) & (offsets < variants["chrom"].map(self.contig_lengths).to_numpy(float))
        rows_by_chrom = variants.groupby("chrom").indices
        description = f"Reading contigs of {self._path.name}"
        for chrom, contig_rows in log_progress(rows_by_chrom.items(), description, total=len(rows_by_chrom)):
            for rows in _partition_queries(contig_rows[in_bounds[contig_rows]], offsets=offsets):
                start = int(offsets[rows[0]])
                end = int(offsets[rows[-1]]) + 1
                interval_values = self._read_interval(chrom, start=start, end=end)
                values[rows] = interval_values[offsets[rows] - start]
        return values

    def _read_interval(self, chrom: str, *, start: int, end: int) -> np.ndarray:
        """Return one value for each base of the 0-based, half-open interval."""
        name = self._contig_names[chrom]
        try:
            return self._file.values(name, start, end, numpy=True)
        except RuntimeError:
            problem = f"the data block for {name}:{start + 1}-{end} is corrupt. Download the file again."
            raise InputFileError(self._path, problem) from None


def _partition_queries(rows: np.ndarray, *, offsets: np.ndarray) -> list[np.ndarray]:
    """Sort `rows` by `offsets[rows]` and split them into non-empty groups, one for each bigWig query."""
    if not len(rows):
        return []
    sorted_rows = rows[np.argsort(offsets[rows])]
    sorted_offsets = offsets[sorted_rows]
    is_boundary = (np.diff(sorted_offsets) > _MAX_QUERY_GAP) | (np.diff(sorted_offsets // _MAX_QUERY_LENGTH) > 0)
    return np.split(sorted_rows, np.flatnonzero(is_boundary) + 1)


def is_track(path: Path) -> bool:
    """Return whether `path` has the suffix of a BED, peak, bedGraph or bigWig file."""
    return _SUFFIX_PATTERN.search(path.name) is not None


class TrackReader:
    """A reader of one track. Its only column has the name of the file without the suffix."""

    format_name = "track"
    has_missing_codes = True

    def __init__(self, path: Path, build: Build, missing_values: Collection[str] = ()) -> None:
        self.missing_values = missing_values
        stem, suffix = _SUFFIX_PATTERN.split(path.name)[:2]
        self.path = path
        self.columns = [stem]
        self.is_bigwig = suffix.lower() in ("bigwig", "bw")
        self._is_bedgraph = suffix.lower() in ("bedgraph", "bg")
        self._build = build
        if self.is_bigwig:
            self._bigwig = _BigWigReader(path)
            validate_build(path, actual=infer_build_from_lengths(self._bigwig.contig_lengths), expected=build)
        else:
            self._table = bed.open_bed(path, "value")
            fields = [*bed.INTERVAL_COLUMNS, "value"] if self._is_bedgraph else list(bed.INTERVAL_COLUMNS)
            if len(self._table.columns) < len(fields):
                raise InputFileError(
                    path, f"the track has {len(self._table.columns)} columns, but needs `{' '.join(fields)}`."
                )
            self._table_columns = self._table.columns[: len(fields)]

    def read_values(self, variants: pd.DataFrame) -> np.ndarray:
        """Return a float32 value for every variant's `chrom` and 1-based `pos`, or NaN outside all intervals.

        The value is 1 inside the intervals of a BED or peak file. Where bedGraph intervals overlap, it is the maximum.
        """
        if self.is_bigwig:
            return self._bigwig.read_values(variants)
        values = np.full(len(variants), np.nan, np.float32)
        batches = self._table.iterate_batches(self._table_columns)
        for rows in log_progress(batches, f"Reading batches of {self.path.name}"):
            intervals = bed.parse_intervals(self._table, rows.iloc[:, 0], rows.iloc[:, 1], rows.iloc[:, 2])
            validate_interval_bounds(self.path, intervals, self._build)
            interval_indices, variant_indices = find_variant_overlaps(intervals, variants)
            if self._is_bedgraph:
                interval_values = self._table.parse_floats(rows.iloc[:, 3])
                np.fmax.at(values, variant_indices, interval_values[interval_indices])
            else:
                values[variant_indices] = 1
        return values
