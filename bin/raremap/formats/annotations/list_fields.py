"""Fields that contain a list of values, usually one for each transcript."""

from collections.abc import Collection
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from raremap.errors import InputError
from raremap.formats.missing_codes import mask_missing_numbers, mask_missing_text
from raremap.formats.tables import Table, is_missing

# The separators between transcripts, and the transcript counts in WGSA's `0.3{2}0.5{1}`.
_ITEM_SEPARATOR_PATTERN = r"[;|&]|\{\d+\}"
# The score in a label such as SIFT's `tolerated(0.3)` or RegulomeDB's `2a`.
_LABELLED_SCORE_PATTERN = r"^[a-z_]+\((.*)\)$|^(\d)[a-f]$"
# LOFTEE's classes, of which only high confidence counts as loss of function; yes/no flags; and VEP's missing value.
_SCORES_BY_LABEL = {"HC": "1", "LC": "0", "OS": "0", "Y": "1", "N": "0", "-": ""}
# Numbers in any notation, such as `1,234`, `<0.01` and `12%`. They make a column numeric even if they cannot be parsed.
_NUMERAL_PATTERN = r"(?i)[<>=~\s]*[+\x{2212}-]?([.,]?\d[\d.,\s]*(e[+-]?\d+)?%?|inf(inity)?)"


def split_lists(values: pd.Series, separator_pattern: str) -> tuple[np.ndarray, pd.Series]:
    """Split every value at a regular expression, and return each item's 0-based index in `values` and the items.

    The items keep the name of `values` and the index labels of their rows, so that errors can refer to both.
    """
    text = pa.chunked_array(pa.array(values.fillna(""))).combine_chunks()
    lists = pc.split_pattern_regex(text, separator_pattern)
    row_indices = pc.list_parent_indices(lists).to_numpy()
    items = lists.flatten().to_pandas().set_axis(values.index[row_indices]).rename(values.name)
    return row_indices, items


def parse_list_maxima(
    table: Table, values: pd.Series, sign: int, *, split_commas: bool, missing_values: Collection[str] = ()
) -> np.ndarray:
    """Return the maximum of `sign * item` over the items of each value, or NaN if all its items are missing.

    Without `split_commas`, a value such as `1,234` raises `InputFileError`.
    """
    # Columns of single numbers need no splitting.
    with suppress(InputError):
        return sign * mask_missing_numbers(table.parse_floats(values), missing_values)
    separator_pattern = f"{_ITEM_SEPARATOR_PATTERN}|," if split_commas else _ITEM_SEPARATOR_PATTERN
    row_indices, items = split_lists(values, separator_pattern)
    if values.name == "SpliceAI_pred":
        # Only the four scores have decimals. The other items are gene names and offsets.
        items = items.where(items.str.fullmatch(r"[01]\.\d+"), "")
    items = _replace_labels(mask_missing_text(items, missing_values))
    maxima = np.full(len(values), np.nan)
    np.fmax.at(maxima, row_indices, sign * table.parse_floats(items))
    return maxima


def _replace_labels(items: pd.Series) -> pd.Series:
    return items.str.replace(_LABELLED_SCORE_PATTERN, r"\1\2", regex=True).replace(_SCORES_BY_LABEL)


def is_score_list(table: Table, values: pd.Series, missing_values: Collection[str]) -> np.ndarray:
    """Return whether every item of each value is a number, a known label or missing."""
    row_indices, items = split_lists(values, _ITEM_SEPARATOR_PATTERN)
    items = _replace_labels(mask_missing_text(items, missing_values))
    is_invalid = ~(table.is_numeric(items) | is_missing(items))
    return np.bincount(row_indices[is_invalid], minlength=len(values)) == 0


def is_text_column(values: pd.Series, missing_values: Collection[str] = ()) -> bool:
    """Return whether a column holds text, as opposed to nothing, or to scores of which a few may be invalid.

    Scores are the majority of the distinct items of a column of scores, or numbers are at least half of all its items.
    """
    _, items = split_lists(values, _ITEM_SEPARATOR_PATTERN)
    items = mask_missing_text(items, missing_values)
    counts = items[~is_missing(items) & (items != "-")].value_counts()
    if counts.empty:
        return False
    levels = pd.Series(counts.index)
    is_numeral = levels.str.fullmatch(_NUMERAL_PATTERN).to_numpy()
    is_score = _replace_labels(levels).str.fullmatch(_NUMERAL_PATTERN).to_numpy()
    return bool(is_score.mean() <= 0.5 and counts[is_numeral].sum() < counts.sum() / 2)


def split_by_transcript(
    rows: pd.DataFrame, *, gene_columns: list[str], score_columns: list[str], separator_pattern: str
) -> pd.DataFrame:
    """Return one row for each item of `gene_columns[0]`, with the parallel item of each other column.

    A value with a different count of items is not parallel, and is copied unsplit to each row. The result also has the
    columns `gene_id` and `symbol`, from the first and last of `gene_columns`.
    """
    transcript_row_indices, _ = split_lists(rows[gene_columns[0]], separator_pattern)
    transcript_counts = np.bincount(transcript_row_indices)
    transcripts = rows.iloc[transcript_row_indices].copy()
    for name in dict.fromkeys([*gene_columns, *score_columns]):
        item_row_indices, items = split_lists(rows[name], separator_pattern)
        is_parallel = np.bincount(item_row_indices) == transcript_counts
        transcripts.loc[is_parallel[transcript_row_indices], name] = items[is_parallel[item_row_indices]].to_numpy()
    return transcripts.assign(gene_id=transcripts[gene_columns[0]], symbol=transcripts[gene_columns[-1]])
