"""The reader of plain annotation tables, which is also the base class of the other annotation readers."""

import functools
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pysam

from raremap.errors import InputError, StaleIndexError
from raremap.formats.annotations.list_fields import is_score_list, is_text_column, parse_list_maxima
from raremap.formats.genome import (
    Build,
    build_variant_keys,
    infer_build_from_header,
    normalise_contig_name,
    normalise_contig_names,
    validate_build,
)
from raremap.formats.genotypes.bgzf import validate_index_coverage
from raremap.formats.tables import RowFilter, Table, is_missing
from raremap.progress import log_progress

CHROM_COLUMN_ALIASES = ("chrom", "chr", "chromosome")
POS_COLUMN_ALIASES = ("pos", "position", "pos(1-based)")
_IDENTIFIER_COLUMNS = {"id", "rsid", "variant", "variant_id", "gene", "gene_id", "gene_name", "symbol"}
_MAX_BATCH_CHARACTERS = 1 << 24
_HEAD_ROW_COUNT = 20_000


class KeyColumns(NamedTuple):
    """The names of the columns that hold the parts of the variant key. One column can hold several parts."""

    chrom: str
    pos: str
    ref: str
    alt: str


class QuerySites:
    """The positions of `variants`, and 0-based, half-open `intervals` that cover them for index queries."""

    def __init__(self, variants: pd.DataFrame, intervals: list[tuple[str, int, int]]) -> None:
        self.intervals = intervals
        self._chroms = pd.Index(variants["chrom"].unique())
        indels = variants[variants["ref"].str.len() != variants["alt"].str.len()]
        # An indel that is written without its anchor base starts one position later.
        unanchored_codes = self._encode_positions(indels) + 1
        # The sentinel keeps every result of `searchsorted` in bounds.
        sentinel = [np.iinfo(np.int64).max]
        self._sorted_codes = np.unique(np.concatenate([self._encode_positions(variants), unanchored_codes, sentinel]))

    def _encode_positions(self, rows: pd.DataFrame) -> np.ndarray:
        """Return `chrom_index << 32 | pos` for each row, which is negative for an unknown chromosome."""
        chrom_indices = self._chroms.get_indexer(rows["chrom"]).astype(np.int64)
        return (chrom_indices << 32) | rows["pos"].to_numpy()

    def has_positions(self, rows: pd.DataFrame) -> np.ndarray:
        """Return whether the `chrom pos` of each row is one of the sites."""
        codes = self._encode_positions(rows)
        return self._sorted_codes[self._sorted_codes.searchsorted(codes)] == codes


class AnnotationReader:
    """A reader for a table of `chrom pos ref alt`, optional gene columns, and scores.

    `columns` lists the names of the scores. Subclasses override the methods in which their format differs.
    """

    format_name = "table"
    consequence_column: str | None = None
    """The column of VEP's consequence terms, if the format has one."""
    lof_column: str | None = None
    """The column of LOFTEE's classification, if the format has one."""
    has_missing_codes = True
    """Whether numbers can stand for missing values. In a database, a value such as 99 or -1 is always a score."""

    def __init__(
        self, table: Table, index_path: Path | None, build: Build, missing_values: Collection[str] = ()
    ) -> None:
        self.table = table
        self.missing_values = missing_values if self.has_missing_codes else ()
        self.path = table.path
        self._validate_build(build)
        self._key_columns = self._find_key_columns(build)
        self._index_path = index_path if self._is_index_usable(build) else None
        if self._index_path:
            validate_index_coverage(self.path, self._index_path)
        self._gene_columns = self._find_gene_columns()
        self.columns = self._find_score_columns()

    def _validate_build(self, build: Build) -> None:
        validate_build(self.path, actual=infer_build_from_header(self.table.comments), expected=build)

    def _find_key_columns(self, build: Build) -> KeyColumns:
        return KeyColumns(
            chrom=self.table.require_column(*CHROM_COLUMN_ALIASES),
            pos=self.table.require_column(*POS_COLUMN_ALIASES),
            ref=self.table.require_column("ref"),
            alt=self.table.require_column("alt"),
        )

    def _is_index_usable(self, build: Build) -> bool:
        """Return whether a tabix index of the file is on the coordinates of the key columns."""
        return True

    def _find_gene_columns(self) -> list[str]:
        """Return the columns of the gene ID and the gene symbol, in that order, omitting any that is absent."""
        return self._find_optional_columns(["gene_id"], ["gene", "gene_name", "symbol"])

    def _find_optional_columns(self, *alias_lists: list[str]) -> list[str]:
        """Return the column that matches each list of aliases, omitting the lists that match none."""
        columns = [self.table.find_column(*aliases) for aliases in alias_lists]
        return [column for column in columns if column is not None]

    def _find_score_columns(self) -> list[str]:
        columns = self.table.columns
        return [name for name in columns if name not in self._key_columns and name.lower() not in _IDENTIFIER_COLUMNS]

    @property
    def has_genes(self) -> bool:
        """Whether the file has a column of gene IDs or symbols."""
        return bool(self._gene_columns)

    @functools.cached_property
    def head(self) -> pd.DataFrame:
        """The text of `columns` in the first rows of a plain table. For other formats it has no columns."""
        if self.format_name != "table" or not self.columns:
            return pd.DataFrame()
        columns = [name for name in self.columns if self.columns.count(name) == 1]
        batches = self.table.iterate_batches([self._key_columns.pos, *columns])
        return next(batches)[columns].head(_HEAD_ROW_COUNT)

    @functools.cached_property
    def text_columns(self) -> list[str]:
        """The columns that hold text instead of scores in `head`."""
        text_columns = []
        for name in self.head:
            with suppress(InputError):
                self.table.parse_floats(self.head[name])
                continue
            if is_text_column(self.head[name], self.missing_values):
                text_columns.append(name)
        return text_columns

    def iterate_rows(self, columns: list[str], sites: QuerySites | None = None) -> Iterator[pd.DataFrame]:
        """Yield batches of `chrom pos ref alt` with the text of `columns`.

        With `sites`, the batches include all rows at those sites and may include others. Rows without a position are
        omitted.
        """
        row_filter = None
        # None makes the table read the entire file.
        text_batches: Iterable[bytes | None] = [None]
        if sites is not None:
            filter_columns = list(dict.fromkeys(self._key_columns))
            row_filter = RowFilter(filter_columns, lambda rows: self._is_candidate(rows, sites))
            if self._index_path:
                text_batches = self._fetch_text_batches(sites)
        file_columns = [*self._key_columns, *self._list_file_columns(columns)]
        for text in text_batches:
            for batch in self.table.iterate_batches(file_columns, row_filter=row_filter, text=text):
                rows = batch[~is_missing(batch[self._key_columns.pos])]
                if len(rows):
                    yield from self._parse_rows(rows, columns)

    def _list_file_columns(self, columns: list[str]) -> list[str]:
        """Return the file's columns, other than the key columns, that `_parse_rows` requires to produce `columns`."""
        return [*self._gene_columns, *columns]

    def _is_candidate(self, rows: pd.DataFrame, sites: QuerySites) -> pd.Series:
        """Return whether each unparsed row may describe a variant at one of `sites`."""
        chrom, pos, ref, alt = (rows[name] for name in self._key_columns)
        positions = self.table.parse_positions(pos.mask(is_missing(pos), "0"))
        coordinates = pd.DataFrame({"chrom": normalise_contig_names(chrom), "pos": positions})
        # Trimming can change the position of a variant whose alleles are both longer than one base.
        needs_trimming = (ref.str.len() > 1) & (alt.str.len() > 1)
        return needs_trimming | sites.has_positions(coordinates)

    def _parse_rows(self, rows: pd.DataFrame, columns: list[str]) -> Iterator[pd.DataFrame]:
        """Convert a batch of the file's rows to the data frames of `iterate_rows`."""
        chrom, pos, ref, alt = (rows[name] for name in self._key_columns)
        keys = build_variant_keys(chrom, self.table.parse_positions(pos), ref, alt)
        value_columns = list(dict.fromkeys(self._list_file_columns(columns)))
        yield keys.join(rows[value_columns])

    def _fetch_text_batches(self, sites: QuerySites) -> Iterator[bytes]:
        """Yield the lines that the tabix index returns for the intervals of `sites`, in batches of bounded size."""
        pysam.set_verbosity(0)
        lines: list[str] = []
        character_count = 0
        try:
            with pysam.TabixFile(str(self.path), index=str(self._index_path), encoding="utf-8") as file:
                contig_names = {normalise_contig_name(name): name for name in file.contigs}
                for chrom, start, end in log_progress(sites.intervals, f"Reading intervals of {self.path.name}"):
                    if chrom not in contig_names:
                        continue
                    for line in file.fetch(contig_names[chrom], start, end):
                        lines.append(line)
                        character_count += len(line)
                        if character_count > _MAX_BATCH_CHARACTERS:
                            yield "\n".join(lines).encode()
                            lines = []
                            character_count = 0
        except ValueError, OSError:
            raise StaleIndexError(self.path, index_path=self._index_path) from None
        if lines:
            yield "\n".join(lines).encode()

    def split_by_gene(self, rows: pd.DataFrame, columns: list[str]) -> Iterator[pd.DataFrame]:
        """Split a batch of `iterate_rows` into rows with `gene_id symbol` whose values apply to that gene alone.

        A row with a blank ID and symbol applies to every gene. A data frame may have only some of `columns`.
        """
        if not self._gene_columns:
            yield rows.assign(gene_id="", symbol="")
            return
        gene_names = [rows[name].mask(is_missing(rows[name]), "") for name in self._gene_columns]
        yield rows.assign(gene_id=gene_names[0], symbol=gene_names[-1])

    def parse_max_scores(self, values: pd.Series, sign: int) -> np.ndarray:
        """Return `sign * score` for each text value, or the maximum of that product if the value is a list."""
        # In a plain table, a comma may be a decimal mark or a thousands separator.
        split_commas = self.format_name != "table"
        return parse_list_maxima(
            self.table, values, sign, split_commas=split_commas, missing_values=self.missing_values
        )

    def is_score(self, values: pd.Series) -> np.ndarray:
        """Return whether `parse_max_scores` accepts each text value of a plain table."""
        return is_score_list(self.table, values, self.missing_values)
