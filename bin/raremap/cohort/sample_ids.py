"""The sample IDs of a table, and the check of their join with the genotyped samples."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from raremap.analysis import AnalysisKey
from raremap.diagnostics import Diagnostics
from raremap.errors import InputFileError, format_values
from raremap.formats.tables import Table, validate_unique
from raremap.limits import check_limit
from raremap.losses import Loss, LossName, check_loss

ID_COLUMNS = ("IID", "sample_id", "sample", "sample.id", "eid", "f.eid", "participant.eid", "person_id")
"""The names of a sample ID column, in order of precedence."""

# IDs differ in format if a normalisation matches over these fractions of the smaller ID list and of its unmatched IDs.
_MAX_REFORMATTED_FRACTION = 0.01
_MAX_REFORMATTED_UNMATCHED_FRACTION = 0.5
# Unmatched cases, or controls, are genotyped under other IDs only if there are this many unmatched genotyped samples
# for each of them. Otherwise the table describes a larger cohort, from which samples were selected by their trait.
_MIN_UNMATCHED_GENOTYPE_RATIO = 0.5
# Each cause of a format mismatch between two files' IDs, with the normalisation that removes it.
_ID_NORMALISATIONS: dict[str, Callable[[pd.Index], pd.Index]] = {
    "One file has lost leading zeros, as happens in spreadsheets": lambda ids: ids.str.lstrip("0"),
    "The letter case differs": lambda ids: ids.str.lower(),
    "One file formats IDs as decimals": lambda ids: ids.str.replace(r"[.,]0+$", "", regex=True),
    "One file joins FID and IID with an underscore": lambda ids: ids.str.replace(r"^.*_", "", regex=True),
    "The punctuation differs": lambda ids: ids.str.replace(r"[\W_]", "", regex=True),
}


@dataclass(frozen=True, kw_only=True)
class IdScheme:
    """How the tables of a study identify a sample."""

    id_column: str | None = None
    """The user's name of the ID column, which takes precedence over `ID_COLUMNS`."""
    uses_family_ids: bool = False
    """Whether the ID is `FID_IID`. A table without `FID` then holds the joined IDs."""

    @property
    def column_names(self) -> tuple[str, ...]:
        """The names of an ID column, in order of precedence."""
        return (self.id_column, *ID_COLUMNS) if self.id_column else ID_COLUMNS

    def require_columns(self, table: Table) -> list[str]:
        """Return the columns of `table` whose values form the ID."""
        id_column = table.find_column(*self.column_names)
        if id_column is None:
            raise InputFileError(
                table.path,
                f"the header has no column '{self.column_names[0]}', or other sample ID column, among "
                f"{format_values(table.columns)}. Set the parameter 'id_column' to the name of the ID column.",
            )
        family_column = table.find_column("FID") if self.uses_family_ids else None
        return [family_column, id_column] if family_column else [id_column]


def join_id_columns(rows: pd.DataFrame, id_columns: list[str]) -> pd.Series:
    """Return the one column of `id_columns`, or the two joined as `FID_IID`."""
    if len(id_columns) == 1:
        return rows[id_columns[0]]
    return rows[id_columns[0]] + "_" + rows[id_columns[1]]


def read_sample_rows(table: Table, column_names: list[str], id_scheme: IdScheme) -> tuple[pd.Index, pd.DataFrame]:
    """Return the table's sorted, unique sample IDs, and the text of `column_names` in the same row order."""
    id_columns = id_scheme.require_columns(table)
    rows = table.read_columns([*id_columns, *column_names])
    check_limit("samples", len(rows), table.path)
    table.require_nonblank(rows[id_columns[-1]])
    sample_ids = join_id_columns(rows, id_columns).sort_values()
    validate_unique(table.path, "sample IDs", sample_ids.tolist())
    return pd.Index(sample_ids), rows.loc[sample_ids.index]


@dataclass(frozen=True, kw_only=True)
class SampleJoin:
    """The join of one file's samples with the genotyped samples."""

    path: Path
    label: str
    """The file's name in the summary."""
    file_ids: pd.Index
    genotyped_ids: pd.Index
    max_unmatched_fraction: float = 0.5
    """The largest plausible unmatched fraction of the shorter ID list."""
    binary_traits: Mapping[str, np.ndarray] = field(default_factory=dict)
    """The values of each binary trait, in the order of `file_ids`."""
    is_always_noted: bool = False


def check_sample_join(join: SampleJoin, *, accepted: Collection[str], diagnostics: Diagnostics) -> None:
    """Raise `InputError` if both sides have unmatched IDs that are many, differ in format, or depend on a trait.

    One side may be a subset of the other, of any size and any case fraction.
    """
    is_ungenotyped = join.genotyped_ids.get_indexer(join.file_ids) < 0
    is_unlisted = join.file_ids.get_indexer(join.genotyped_ids) < 0
    unmatched_file_ids = join.file_ids[is_ungenotyped]
    unmatched_genotype_ids = join.genotyped_ids[is_unlisted]
    matched_count = len(join.file_ids) - len(unmatched_file_ids)
    format_mismatch = _describe_format_mismatch(unmatched_file_ids, unmatched_genotype_ids, matched_count)
    likely_cause = (
        f"Of the unmatched IDs, {join.path} has {format_values(unmatched_file_ids, max_count=3) or 'none'}; the "
        f"genotypes have {format_values(unmatched_genotype_ids, max_count=3) or 'none'}. "
        f"{format_mismatch or 'They may be from another cohort, or of another ID type'}. Use the same IDs in both "
        "files, or set 'id_column' to the column that has them."
    )
    if not matched_count or (format_mismatch and LossName.SAMPLE_IDS not in accepted):
        raise InputFileError(
            join.path,
            f"only {matched_count:,} of its {len(join.file_ids):,} sample IDs are among the "
            f"{len(join.genotyped_ids):,} genotyped. {likely_cause}",
        )

    is_file_shorter = len(join.file_ids) <= len(join.genotyped_ids)
    file_loss = Loss(
        name=LossName.SAMPLE_IDS,
        is_lost=is_ungenotyped,
        unit=f"sample IDs of {join.label}",
        description="are not genotyped",
        likely_cause=likely_cause,
        max_fraction=join.max_unmatched_fraction if is_file_shorter else 1,
        is_always_noted=join.is_always_noted,
    )
    genotype_loss = replace(
        file_loss,
        is_lost=is_unlisted,
        unit="genotyped samples",
        description=f"are not in {join.label}",
        max_fraction=1 if is_file_shorter else join.max_unmatched_fraction,
    )
    for trait_name, is_case in join.binary_traits.items():
        if _has_unmatched_class(is_case, is_ungenotyped, len(unmatched_genotype_ids)):
            # An accepted loss is noted once, below, and not for each trait.
            class_loss = replace(file_loss, is_case=is_case)
            check_loss(class_loss, accepted=accepted, key=AnalysisKey(trait_name), diagnostics=Diagnostics())
    for loss in (file_loss, genotype_loss):
        check_loss(loss, accepted=accepted, key=AnalysisKey(), diagnostics=diagnostics)


def _has_unmatched_class(is_case: np.ndarray, is_ungenotyped: np.ndarray, unmatched_genotype_count: int) -> bool:
    """Return whether the unmatched genotyped samples could be the cases, or the controls, that match less often."""
    class_flags = [is_ungenotyped[is_case == status] for status in (0, 1)]
    if not all(map(len, class_flags)):
        return False
    return bool(unmatched_genotype_count >= _MIN_UNMATCHED_GENOTYPE_RATIO * max(class_flags, key=np.mean).sum())


def _describe_format_mismatch(file_ids: pd.Index, genotype_ids: pd.Index, matched_count: int) -> str | None:
    """Return the difference in format that explains many of the unmatched `file_ids` and `genotype_ids`, or None."""
    max_pair_count = min(len(file_ids), len(genotype_ids))
    if not max_pair_count:
        return None
    match_counts = {
        cause: normalise_ids(file_ids).isin(normalise_ids(genotype_ids)).sum()
        for cause, normalise_ids in _ID_NORMALISATIONS.items()
    }
    likeliest_cause = max(match_counts, key=lambda cause: match_counts[cause])
    max_reformatted_count = max(
        _MAX_REFORMATTED_FRACTION * (matched_count + max_pair_count),
        _MAX_REFORMATTED_UNMATCHED_FRACTION * max_pair_count,
    )
    return likeliest_cause if match_counts[likeliest_cause] > max_reformatted_count else None
