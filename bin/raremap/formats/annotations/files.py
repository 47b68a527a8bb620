"""Selection of the reader for an annotation file."""

from collections.abc import Collection
from pathlib import Path

from raremap.formats.annotations.databases import CaddReader, DbNsfpReader, FavorReader, WgsaReader
from raremap.formats.annotations.reader import AnnotationReader
from raremap.formats.annotations.vep import AnnotatedVcfReader, VepTableReader
from raremap.formats.genome import Build
from raremap.formats.tables import Table

# The columns that identify each format. The first match applies, since WGSA's output can include dbNSFP's columns.
_READERS_BY_COLUMNS: dict[tuple[str, ...], type[AnnotationReader]] = {
    ("QUAL", "INFO"): AnnotatedVcfReader,
    ("Uploaded_variation",): VepTableReader,
    ("Location", "Allele"): VepTableReader,
    ("VEP_ensembl_Consequence",): WgsaReader,
    ("SnpEff_ensembl_Effect",): WgsaReader,
    ("pos(1-based)",): DbNsfpReader,
    ("variant_vcf",): FavorReader,
    ("VarInfo",): FavorReader,
    ("RawScore", "PHRED"): CaddReader,
}


def detect_reader_class(table: Table) -> type[AnnotationReader]:
    """Return the reader class that the columns of `table` identify, or `AnnotationReader` for a plain table."""
    for identifying_columns, reader_class in _READERS_BY_COLUMNS.items():
        if set(identifying_columns) <= set(table.columns):
            return reader_class
    return AnnotationReader


def open_annotation_reader(
    path: Path, index_path: Path | None, build: Build, missing_values: Collection[str] = ()
) -> AnnotationReader:
    """Open an annotation file of any supported format, and validate its columns and its build."""
    table = Table(path)
    reader_class = detect_reader_class(table)
    return reader_class(table, index_path, build, missing_values)
