"""Files that link intervals to genes: ABC and rE2G predictions, BEDPE, and BED with a gene column."""

from pathlib import Path

import numpy as np
import pandas as pd

from raremap.analysis import AnalysisKey
from raremap.diagnostics import Code, Diagnostics
from raremap.errors import InputFileError, format_values
from raremap.formats import bed
from raremap.formats.tables import Table, normalise_categories
from raremap.params import SetOptions
from raremap.progress import log_progress
from raremap.variant_sets.samplesheet import Group, resolve_selection

ABC_THRESHOLD = 0.02
BEDPE_COLUMNS = [*bed.INTERVAL_COLUMNS, "tss_chrom", "TargetGeneTSS", "tss_end", "TargetGene_name", "ABC.Score"]
_ABC_SCORE_COLUMNS = ("ABC.Score", "ABC_Score", "powerlaw.Score", "powerlaw_Score")
_RE2G_SCORE_COLUMNS = ("ENCODE-rE2G.Score", "E2G.Score.qnorm")
# The lowest published thresholds are 0.012 for ABC and 0.177 for rE2G. A score below these bounds therefore shows
# that the file is not thresholded.
_MIN_THRESHOLDED_ABC_SCORE = 0.01
_MIN_THRESHOLDED_RE2G_SCORE = 0.1
# ABC's files for variant overlap trim this many bases from both ends of an element.
_ABC_TRIM_LENGTH = 150


def find_link_columns(table: Table) -> dict[str, str]:
    """Map the standard name of every link field in `table` to its column. Coordinates and the gene are required."""
    columns: dict[str, str | None] = {
        field: table.require_column(*aliases)
        for field, aliases in zip(bed.INTERVAL_COLUMNS, bed.INTERVAL_COLUMN_ALIASES, strict=True)
    }
    columns |= {
        "gene": table.require_column("TargetGene", "TargetGene_name", "gene"),
        "gene_id": table.find_column("TargetGeneEnsembl_ID", "TargetGeneEnsemblID", "gene_id"),
        "tss": table.find_column("TargetGeneTSS"),
        "expressed": table.find_column("TargetGeneIsExpressed"),
        # rE2G files include an ABC score as a feature, so the model's score takes precedence.
        "score": table.find_column(*_RE2G_SCORE_COLUMNS, "Score", *_ABC_SCORE_COLUMNS),
        "cell_type": table.find_column("CellType"),
        "name": table.find_column("name"),
    }
    return {field: column for field, column in columns.items() if column}


def validate_link_tables(tables: list[Table], group: Group, min_link_score: float | None) -> None:
    """Raise `InputFileError` unless all `tables` have the same score, and the columns that the settings require."""
    score_column = find_link_columns(tables[0]).get("score")
    min_score = min_link_score if group.min_score is None else group.min_score
    for table in tables:
        columns = find_link_columns(table)
        if columns.get("score") != score_column:
            raise InputFileError(
                table.path,
                f"the score column is {columns.get('score') or 'absent'}, but in {tables[0].path.name} it is "
                f"{score_column or 'absent'}. All files of group '{group.name}' must have the same score.",
            )
        if min_score and score_column is None:
            raise InputFileError(
                table.path,
                f"the threshold {min_score:g} cannot be applied, because the file has no score column. Name that "
                f"column 'Score' in a header, or set the samplesheet column 'min_score' of group '{group.name}' to 0.",
            )
        if group.select and "cell_type" not in columns:
            raise InputFileError(
                table.path,
                "the file has no column 'CellType'. "
                f"Leave the samplesheet column 'select' of group '{group.name}' blank.",
            )


def read_links(tables: list[Table], group: Group, options: SetOptions, diagnostics: Diagnostics) -> pd.DataFrame:
    """Return `chrom start end gene gene_id score tss` for the links of all `tables` that pass the group's filters.

    Links are filtered by cell type, score and expression of the target gene. Intervals are 0-based and half-open.
    """
    key = AnalysisKey(group=group.name)
    table = tables[0]
    columns = {field: column for table in tables for field, column in find_link_columns(table).items()}
    links = _select_cell_types(table.path, pd.concat(map(_read_link_table, tables)), group)
    diagnostics.add_count(Code.LINKS_READ, key, len(links))

    min_score = group.min_score
    if min_score is None:
        min_score = options.min_link_score
    if min_score is None:
        min_score = _infer_min_score(table, columns.get("score"), lowest_score=links["score"].min())
    if min_score is not None and "score" in columns:
        passes_threshold = links["score"] >= min_score
        diagnostics.add_count(Code.LINKS_BELOW_MIN_SCORE, key, (~passes_threshold).sum(), min_score=min_score)
        links = links[passes_threshold]

    if not options.keep_unexpressed and "expressed" in columns:
        diagnostics.add_count(Code.LINKS_UNEXPRESSED, key, links["is_unexpressed"].sum())
        links = links[~links["is_unexpressed"]]

    if links.empty:
        raise InputFileError(
            table.path,
            f"no link of group '{group.name}' passes the filters. Lower 'min_link_score' or the samplesheet column "
            "'min_score', or set 'keep_unexpressed'.",
        )
    return links.drop(columns=["cell_type", "is_unexpressed"]).reset_index(drop=True)


def _read_link_table(table: Table) -> pd.DataFrame:
    columns = find_link_columns(table)
    batches = log_progress(table.iterate_batches(list(columns.values())), f"Reading batches of {table.path.name}")
    return pd.concat(_parse_links(table, columns, rows) for rows in batches)


def _infer_min_score(table: Table, score_column: str | None, *, lowest_score: float) -> float | None:
    """Return `ABC_THRESHOLD` for an unthresholded ABC file, and None for a file that needs no threshold."""
    is_re2g = score_column in _RE2G_SCORE_COLUMNS or any(name.endswith(".Feature") for name in table.columns)
    if is_re2g and lowest_score < _MIN_THRESHOLDED_RE2G_SCORE:
        raise InputFileError(
            table.path,
            f"the lowest score is {lowest_score:g}, so no threshold was applied, and rE2G thresholds depend on the "
            "model. Set 'min_link_score'.",
        )
    if score_column in _ABC_SCORE_COLUMNS and lowest_score < _MIN_THRESHOLDED_ABC_SCORE:
        return ABC_THRESHOLD
    return None


def _parse_links(table: Table, columns: dict[str, str], rows: pd.DataFrame) -> pd.DataFrame:
    """Convert a batch of text to `chrom start end gene gene_id score tss cell_type is_unexpressed`."""
    fields = {field: rows[column] for field, column in columns.items()}
    links = bed.parse_intervals(table, fields["chrom"], fields["start"], fields["end"])
    if "name" in fields:
        links = _restore_trimmed_elements(links, fields["name"])
    genes = fields["gene"]
    if columns["gene"] == "TargetGene_name":
        # ABC's BEDPE files append the element to the gene, as in `GENE_genic|chr1:1000-1500`.
        genes = genes.str.replace(r"_[a-z]+\|.*$", "", regex=True)
    return links.assign(
        gene=genes,
        gene_id=fields.get("gene_id", ""),
        score=table.parse_floats(fields["score"]) if "score" in fields else np.nan,
        tss=table.parse_floats(fields["tss"]) if "tss" in fields else np.nan,
        cell_type=normalise_categories(fields["cell_type"]) if "cell_type" in fields else "",
        is_unexpressed=fields["expressed"].str.lower().isin(["false", "0"]) if "expressed" in fields else False,
    )


def _restore_trimmed_elements(links: pd.DataFrame, element_names: pd.Series) -> pd.DataFrame:
    """Undo ABC's trimming where the element's name, such as `genic|chr1:1000-1500`, holds the untrimmed span."""
    untrimmed_starts = links["start"] - _ABC_TRIM_LENGTH
    untrimmed_ends = links["end"] + _ABC_TRIM_LENGTH
    untrimmed_spans = untrimmed_starts.astype("str") + "-" + untrimmed_ends.astype("str")
    is_trimmed = element_names.str.replace(r"^.*:", "", regex=True) == untrimmed_spans
    padding = _ABC_TRIM_LENGTH * is_trimmed
    return links.assign(start=links["start"] - padding, end=links["end"] + padding)


def _select_cell_types(path: Path, links: pd.DataFrame, group: Group) -> pd.DataFrame:
    cell_types = sorted(links["cell_type"].unique())
    selected_cell_types = resolve_selection(path, group, description="cell type", choices=cell_types)
    if not selected_cell_types and len(cell_types) > 1:
        raise InputFileError(
            path,
            f"the file has several cell types: {format_values(cell_types)}. "
            f"Name one in the samplesheet column 'select' of group '{group.name}'.",
        )
    return links[links["cell_type"].isin(selected_cell_types or cell_types)]
