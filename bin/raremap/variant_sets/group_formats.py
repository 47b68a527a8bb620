"""Detection of the format of a group's files."""

import re
from enum import StrEnum
from pathlib import Path

import pandas as pd

from raremap.errors import InputFileError
from raremap.formats import bed
from raremap.formats.annotations.files import detect_reader_class
from raremap.formats.annotations.reader import AnnotationReader
from raremap.formats.genome import is_chromosome, parse_variants
from raremap.formats.tables import Table, read_first_lines
from raremap.variant_sets.links import BEDPE_COLUMNS, find_link_columns
from raremap.variant_sets.set_lists import SAIGE_LINE_TYPES


class GroupFormat(StrEnum):
    """The format of a group's main file. `LINKS` is a table of links with a header, such as ABC's or rE2G's."""

    LINKS = "links"
    BED = "bed"
    BEDPE = "bedpe"
    GTF = "gtf"
    VEP = "vep"
    REGENIE = "regenie"
    SAIGE = "saige"
    SKAT = "skat"


_SUPPORTED_LAYOUTS = (
    "A group's file must be ABC or rE2G predictions, a table with the columns chr, start, end and gene, BED with the "
    "gene in column 4, BEDPE, GTF, VEP, SnpEff or WGSA output, a regenie set list, a SAIGE group file, or a SKAT "
    "SetID file."
)
_BED_COLUMNS = [*bed.INTERVAL_COLUMNS, "gene"]
_GTF_FIELD_COUNT = 9
# One line cannot distinguish a SetID file from a SAIGE file whose first gene has one variant.
_INSPECTED_LINE_COUNT = 100
_SET_ID_LINE_PATTERN = re.compile(r"\s*[^\s,]+\s+[^\s,]+\s*")
_MARKER_PATTERN = re.compile(r"rs\d+|\w+:\d+[:_].*[:/]\*")


def detect_group_format(path: Path) -> GroupFormat:
    """Infer the format from the first lines after the comments or, in a file with a header, from the column names.

    Raise `InputFileError`, naming the supported layouts, for any other file.
    """
    comments, numbered_lines = read_first_lines(path, _INSPECTED_LINE_COUNT, has_header=False)
    has_commented_header = re.search(r"(?im)^#(chr|uploaded)", comments)
    if numbered_lines and not has_commented_header:
        group_format = _detect_headerless_format(path, [line for _, line in numbered_lines])
        if group_format:
            return group_format
    try:
        table = Table(path)
        if detect_reader_class(table) is not AnnotationReader:
            return GroupFormat.VEP
        find_link_columns(table)
    except InputFileError as error:
        raise InputFileError(path, f"{error.problem} {_SUPPORTED_LAYOUTS}") from None
    return GroupFormat.LINKS


def open_link_table(path: Path, group_format: GroupFormat) -> Table:
    """Open a file of the format `LINKS`, `BED` or `BEDPE`."""
    if group_format == GroupFormat.LINKS:
        return Table(path)
    table = Table(path, column_names=BEDPE_COLUMNS if group_format == GroupFormat.BEDPE else _BED_COLUMNS)
    if len(table.columns) < len(_BED_COLUMNS):
        raise InputFileError(
            path,
            "the BED file has no gene in a fourth column. Add that column, or pass a file of peaks without genes to "
            "the parameter 'annotations'.",
        )
    return table


def _detect_headerless_format(path: Path, lines: list[str]) -> GroupFormat | None:
    # Padding lets the conditions below index the fields of a shorter line.
    fields = lines[0].split(maxsplit=_GTF_FIELD_COUNT) + [""] * _GTF_FIELD_COUNT
    if fields[3].isdigit() and fields[8] == "gene_id":
        return GroupFormat.GTF
    if fields[3].isdigit() and not fields[2].isdigit() and "=" in fields[8]:
        raise InputFileError(path, f"GFF3 is not supported. Use the GTF file of that release. {_SUPPORTED_LAYOUTS}")
    if _is_variant_name(fields[0]):
        raise InputFileError(path, f"the first column holds variants, such as '{fields[0]}'. {_SUPPORTED_LAYOUTS}")
    has_weight = re.search(r";[\d.]+$", fields[1])
    if not has_weight and all(map(_SET_ID_LINE_PATTERN.fullmatch, lines)):
        return GroupFormat.SKAT
    if fields[1] in SAIGE_LINE_TYPES or _is_variant_name(fields[1]):
        return GroupFormat.SAIGE
    if fields[1].isdigit() and fields[2].isdigit() and is_chromosome(fields[0]):
        has_second_interval = is_chromosome(fields[3]) and fields[4].isdigit()
        return GroupFormat.BEDPE if has_second_interval else GroupFormat.BED
    if fields[2].isdigit() and is_chromosome(fields[1]):
        return GroupFormat.REGENIE
    return None


def _is_variant_name(field: str) -> bool:
    """Return whether `field` is a variant or an rsID, followed by any `;weight` as before SAIGE 1.0."""
    name, _, _ = field.partition(";")
    return bool(_MARKER_PATTERN.fullmatch(name)) or len(parse_variants(pd.Series([name], dtype="str"))) > 0
