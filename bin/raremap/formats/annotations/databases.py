"""Readers of the score databases CADD, FAVOR, dbNSFP and WGSA."""

from collections.abc import Iterator

import pandas as pd

from raremap.formats.annotations.list_fields import split_by_transcript
from raremap.formats.annotations.reader import AnnotationReader, KeyColumns, QuerySites
from raremap.formats.genome import Build, parse_variants, validate_build

_UCSC_BUILD_NAMES = {"GRCh37": "hg19", "GRCh38": "hg38"}


class CaddReader(AnnotationReader):
    """A reader for CADD's score tables, with or without their annotation columns."""

    format_name = "cadd"
    has_missing_codes = False

    def _find_gene_columns(self) -> list[str]:
        return self._find_optional_columns(["GeneID"], ["GeneName"])


class FavorReader(AnnotationReader):
    """A reader for FAVOR's tables, which are on GRCh38 and have the entire variant key in one column."""

    format_name = "favor"
    has_missing_codes = False

    def _validate_build(self, build: Build) -> None:
        validate_build(self.path, actual="GRCh38", expected=build)

    def _find_key_columns(self, build: Build) -> KeyColumns:
        column = self.table.require_column("variant_vcf", "VarInfo")
        return KeyColumns(chrom=column, pos=column, ref=column, alt=column)

    def _is_index_usable(self, build: Build) -> bool:
        return False

    def _is_candidate(self, rows: pd.DataFrame, sites: QuerySites) -> pd.Series:
        keys = parse_variants(rows[self._key_columns.chrom])
        return pd.Series(sites.has_positions(keys), keys.index)

    def _parse_rows(self, rows: pd.DataFrame, columns: list[str]) -> Iterator[pd.DataFrame]:
        yield parse_variants(rows[self._key_columns.chrom]).join(rows[columns])


class DbNsfpReader(AnnotationReader):
    """A reader for dbNSFP, whose scores are lists parallel to the list of the transcripts' genes.

    A file with coordinates on two builds is sorted by its primary build, and has the name of the other build in that
    build's column names, such as `hg19_chr`.
    """

    format_name = "dbnsfp"
    has_missing_codes = False
    _TRANSCRIPT_SEPARATOR_PATTERN = "[;|]"

    def _find_lifted_column(self, build: Build, key_part: str) -> str | None:
        """Return the column of `chr`, `pos`, `ref` or `alt` on `build`, if that is not the file's primary build."""
        ucsc_name = _UCSC_BUILD_NAMES[build]
        return self.table.find_column(
            f"{ucsc_name}_{key_part}", f"{ucsc_name}_{key_part}(1-based)", f"{key_part}_{ucsc_name}"
        )

    def _find_key_columns(self, build: Build) -> KeyColumns:
        primary_columns = super()._find_key_columns(build)
        lifted_pos_column = self._find_lifted_column(build, "pos")
        if lifted_pos_column is None:
            return primary_columns
        return KeyColumns(
            chrom=self._find_lifted_column(build, "chr") or primary_columns.chrom,
            pos=lifted_pos_column,
            ref=self._find_lifted_column(build, "ref") or primary_columns.ref,
            alt=self._find_lifted_column(build, "alt") or primary_columns.alt,
        )

    def _is_index_usable(self, build: Build) -> bool:
        return self._find_lifted_column(build, "pos") is None

    def _find_gene_columns(self) -> list[str]:
        return self._find_optional_columns(["Ensembl_geneid"], ["genename"])

    def split_by_gene(self, rows: pd.DataFrame, columns: list[str]) -> Iterator[pd.DataFrame]:
        """Yield one row for each transcript, or rows that apply to every gene if the file has no gene column."""
        if self._gene_columns:
            yield split_by_transcript(
                rows,
                gene_columns=self._gene_columns,
                score_columns=columns,
                separator_pattern=self._TRANSCRIPT_SEPARATOR_PATTERN,
            )
        else:
            yield rows.assign(gene_id="", symbol="")


class WgsaReader(DbNsfpReader):
    """A reader for WGSA's output, in which only the columns from VEP are specific to a gene."""

    format_name = "wgsa"
    consequence_column = "VEP_ensembl_Consequence"
    lof_column = "VEP_ensembl_LoF"
    _TRANSCRIPT_SEPARATOR_PATTERN = r"\|"

    def _find_gene_columns(self) -> list[str]:
        return self._find_optional_columns(["VEP_ensembl_Gene_ID"], ["VEP_ensembl_Gene_Name"])

    def split_by_gene(self, rows: pd.DataFrame, columns: list[str]) -> Iterator[pd.DataFrame]:
        """Yield VEP's columns by transcript, and then the other columns as rows that apply to every gene."""
        vep_columns = [name for name in columns if name.startswith("VEP_ensembl")]
        other_columns = [name for name in columns if name not in vep_columns]
        if vep_columns:
            yield from super().split_by_gene(rows.drop(columns=other_columns), vep_columns)
        if other_columns:
            yield rows.drop(columns=vep_columns).assign(gene_id="", symbol="")
