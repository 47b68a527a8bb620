"""Readers of the `keep`, `pcs` and `kinship` files."""

import re
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from raremap.cohort.sample_ids import ID_COLUMNS, IdScheme, join_id_columns, read_sample_rows
from raremap.errors import InputFileError
from raremap.formats.missing_codes import mask_missing_text, validate_no_missing_codes
from raremap.formats.tables import Table, open_table
from raremap.limits import check_limit

ESTIMATED_PC_PREFIX = "ancestry_PC"
"""The prefix of the names of the PCs that a run estimates."""

_DEFAULT_ID_SCHEME = IdScheme()
# The columns other than PCs that PLINK writes to .eigenvec, .sscore, .mds and .psam files.
_NON_PC_PATTERN = re.compile(
    r"FID|SID|SOL|PAT|MAT|PHENO\d*|(NMISS_)?ALLELE_CT|DENOM|(NAMED_ALLELE_)?DOSAGE_SUM", re.IGNORECASE
)
_PC_PATTERN = re.compile(r"(.*[\W_])?(PCA?|EV|SCORE)[ _.]?\d+(_AVG|_SUM)?", re.IGNORECASE)
# A line whose last field has a letter that no number has.
_TEXT_FIELD_PATTERN = r"[a-df-z][^\s,;]*[\s,;]*$"
# A fraction, which no IID resembles.
_EIGENVECTOR_VALUE_PATTERN = re.compile(r"-?0\.\d+|-\d+\.\d+|-?[\d.]+e-\d+")
_MAX_UNNAMED_PC_COUNT = 10_000
# The kinship of duplicates is 0.5, and an estimate of it can be slightly higher.
_MAX_PLAUSIBLE_KINSHIP = 0.6


def _build_header_pattern(id_scheme: IdScheme) -> str:
    """Return a pattern for a line in which a field is the name of an ID column."""
    names = "|".join(map(re.escape, id_scheme.column_names))
    return rf"(^|[\s,;\"#])({names})($|[\s,;\"])"


def read_pcs(
    path: Path, id_scheme: IdScheme = _DEFAULT_ID_SCHEME, missing_values: Collection[str] = ()
) -> pd.DataFrame:
    """Read the user's PCs, indexed by sample ID. A file without a header has `FID IID`, or `IID`, and then the PCs."""
    header_pattern = f"{_build_header_pattern(id_scheme)}|{_TEXT_FIELD_PATTERN}"
    default_names = [f"PC{index + 1}" for index in range(_MAX_UNNAMED_PC_COUNT)]
    table = open_table(path, ["FID", "IID", *default_names], header_pattern)
    if len(table.first_row) > 1 and _EIGENVECTOR_VALUE_PATTERN.fullmatch(table.first_row[1]):
        table = open_table(path, ["IID", *default_names], header_pattern)
    pc_names = _select_pc_columns(table, id_scheme)
    check_limit("covariates", len(pc_names), path)
    sample_ids, rows = read_sample_rows(table, pc_names, id_scheme)
    pcs = {name: table.parse_floats(mask_missing_text(rows[name], missing_values)) for name in pc_names}
    for name, values in pcs.items():
        validate_no_missing_codes(path, name, values)
    return pd.DataFrame(pcs, index=sample_ids)


def _select_pc_columns(table: Table, id_scheme: IdScheme) -> list[str]:
    """Return the columns that are named like PCs or, if there are none, all except the IDs and PLINK's counts."""
    id_names = {name.lower() for name in (*id_scheme.require_columns(table), *ID_COLUMNS)}
    names = [name for name in table.columns if name.lower() not in id_names and not _NON_PC_PATTERN.fullmatch(name)]
    # PLINK 2 can write both the sum and the average of a score.
    names = [name for name in names if not (name.endswith("_SUM") and f"{name.removesuffix('_SUM')}_AVG" in names)]
    pc_names = [name for name in names if _PC_PATTERN.fullmatch(name)]
    if not names:
        raise InputFileError(table.path, "the table has no column of principal components, such as 'PC1'. Check 'pcs'.")
    # A table that restores a run has the estimated PCs next to the user's, which may have any names.
    return names if all(name.startswith(ESTIMATED_PC_PREFIX) for name in pc_names) else pc_names


def read_keep_list(path: Path, id_scheme: IdScheme = _DEFAULT_ID_SCHEME) -> pd.Index:
    """Read the distinct sample IDs of a table with an ID column, or of lines that start with `FID IID` or with an ID.

    A header that names no ID column is read as an ID, which matches no sample.
    """
    table = open_table(path, ["first", "second"], _build_header_pattern(id_scheme))
    if table.find_column(*id_scheme.column_names):
        id_columns = id_scheme.require_columns(table)
        rows = table.read_columns(id_columns)
    else:
        id_columns = table.columns[:2]
        rows = table.read_columns(id_columns)
        if not id_scheme.uses_family_ids:
            # There are at least as many IIDs as FIDs, whereas a batch or a status has fewer values than the IDs.
            id_columns = [max(reversed(id_columns), key=lambda name: rows[name].nunique())]
    return pd.Index(join_id_columns(rows, id_columns), dtype="str").unique()


def read_kinship(path: Path, *, uses_family_ids: bool = False) -> pd.DataFrame:
    """Read a PLINK 2 or KING kinship table, and return `first second kinship`, where the first two are sample IDs."""
    table = Table(path, allow_empty=True)
    id_columns = {}
    for name, suffix in (("first", 1), ("second", 2)):
        family_column = table.find_column(f"FID{suffix}", "FID") if uses_family_ids else None
        id_columns[name] = [*filter(None, [family_column]), table.require_column(f"IID{suffix}", f"ID{suffix}")]
    kinship_column = table.require_column("KINSHIP")
    rows = table.read_columns(list(dict.fromkeys([*id_columns["first"], *id_columns["second"], kinship_column])))
    pairs = pd.DataFrame({name: join_id_columns(rows, columns) for name, columns in id_columns.items()})
    pairs["kinship"] = table.parse_floats(rows[kinship_column])
    if len(pairs) and pairs["kinship"].isna().all():
        raise InputFileError(path, f"column '{kinship_column}' is empty. Fill in the kinship of each pair.")
    highest_kinship = pairs["kinship"][pairs["first"] != pairs["second"]].max()
    if highest_kinship > _MAX_PLAUSIBLE_KINSHIP:
        raise InputFileError(
            path,
            f"column '{kinship_column}' has the value {highest_kinship:g}, but the kinship coefficient of duplicates "
            "is 0.5. If the values are coefficients of relationship, such as PI_HAT, halve them in 'kinship'.",
        )
    return pairs


def index_genotyped_pairs(pairs: pd.DataFrame, genotyped_ids: pd.Index) -> pd.DataFrame:
    """Return the `pairs` of two genotyped samples, with indices into `genotyped_ids` in place of the IDs.

    The result is sorted, and `first` is below `second`. A pair that is listed repeatedly has its highest kinship.
    """
    indices = np.sort([genotyped_ids.get_indexer(pairs["first"]), genotyped_ids.get_indexer(pairs["second"])], axis=0)
    indexed = pd.DataFrame({"first": indices[0], "second": indices[1], "kinship": pairs["kinship"].to_numpy()})
    indexed = indexed[(indices[0] >= 0) & (indices[0] != indices[1])]
    return indexed.groupby(["first", "second"], as_index=False).max()
