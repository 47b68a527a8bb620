"""The reader of `polygenic_scores`: regenie's leave-one-chromosome-out (LOCO) predictions, or a table of scores."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from raremap.cohort.phenotype_files import PhenotypeFiles
from raremap.cohort.sample_ids import IdScheme, read_sample_rows
from raremap.errors import InputFileError, format_values
from raremap.formats.genome import AUTOSOMES, normalise_contig_name
from raremap.formats.loco import read_loco_list
from raremap.formats.missing_codes import mask_missing_text, validate_no_missing_codes
from raremap.formats.tables import Table
from raremap.formats.text_files import open_text, translate_read_errors

_LOCO_CHROMOSOMES = [*AUTOSOMES, "X"]
_SCORE_AFFIX = r"(?:pgs|prs|score)"
_GENERIC_SCORE_PATTERN = re.compile(rf"{_SCORE_AFFIX}\d*(_avg)?", re.IGNORECASE)


def read_polygenic_scores(
    path: Path,
    loco_paths: Sequence[Path],
    *,
    traits: Sequence[str],
    sample_ids: pd.Index,
    phenotype_paths: Sequence[Path],
    id_scheme: IdScheme,
    missing_values: Collection[str],
) -> dict[str, pd.DataFrame]:
    """Return each trait's `TraitPhenotypes.polygenic_scores`, with a row for each of the phenotypes' `sample_ids`.

    `loco_paths` holds the file of each line of `path`, if that is regenie's list.
    """
    if loco_paths:
        paths_by_trait = dict(zip((trait for trait, _ in read_loco_list(path)), loco_paths, strict=True))
        id_formats = _build_regenie_ids(sample_ids, PhenotypeFiles(phenotype_paths, id_scheme))
        scores = {}
        for trait in traits:
            if trait not in paths_by_trait:
                raise InputFileError(
                    path,
                    f"there is no line for the trait '{trait}', only for {format_values(paths_by_trait)}. Run "
                    "regenie's step 1 for it, or analyse it without 'polygenic_scores'.",
                )
            loco_path = paths_by_trait[trait]
            scores[trait] = _select_samples(_read_loco_file(loco_path), id_formats, loco_path)
        return scores
    table = Table(path)
    names = {trait: _find_score_column(table, trait, is_only_trait=len(traits) == 1) for trait in traits}
    file_ids, rows = read_sample_rows(table, list(names.values()), id_scheme)
    scores = {}
    for trait, name in names.items():
        values = table.parse_floats(mask_missing_text(rows[name], missing_values))
        validate_no_missing_codes(path, name, values)
        scores[trait] = _select_samples(pd.DataFrame({"score": values}, file_ids), [sample_ids], path)
    return scores


def _find_score_column(table: Table, trait: str, *, is_only_trait: bool) -> str:
    """Return the column that is named after `trait`. For a run's only trait, a column such as `SCORE1_AVG` serves."""
    name = re.escape(trait)
    patterns = [re.compile(rf"{name}[\W_]{_SCORE_AFFIX}|{_SCORE_AFFIX}[\W_]{name}", re.IGNORECASE)]
    patterns.append(re.compile(rf"{name}(_avg)?", re.IGNORECASE))
    for pattern in [*patterns, _GENERIC_SCORE_PATTERN] if is_only_trait else patterns:
        matches = list(filter(pattern.fullmatch, table.columns))
        if len(matches) == 1:
            return matches[0]
    raise InputFileError(
        table.path,
        f"no single column among {format_values(table.columns)} is the score of the trait '{trait}'. Name it "
        f"'{trait}' or '{trait}_score'.",
    )


def _build_regenie_ids(sample_ids: pd.Index, phenotypes: PhenotypeFiles) -> list[pd.Index]:
    """Return the IDs that regenie may have given the samples. It joins FID and IID, and either may contain `_`."""
    prefixes = ["", "0_", sample_ids + "_"]
    if family_column := phenotypes.find_column("FID"):
        family_ids = phenotypes.join_columns([family_column], ()).columns[family_column].values
        prefixes.insert(0, pd.Index(family_ids) + "_")
    return [prefix + sample_ids for prefix in prefixes]


def _read_loco_file(path: Path) -> pd.DataFrame:
    """Return a column for each chromosome, indexed by `FID_IID`. The file has a line for each chromosome."""
    remedy = "Use the file as regenie's step 1 wrote it."
    columns = {}
    with translate_read_errors(path), open_text(path) as file:
        file_ids = pd.Index(file.readline().split()[1:], dtype="str")
        for chrom, *fields in filter(None, map(str.split, file)):
            try:
                values = np.array(["nan" if field == "NA" else field for field in fields], np.float32)
            except ValueError as error:
                raise InputFileError(path, f"chromosome {chrom}: {error}. {remedy}") from None
            if len(values) != len(file_ids) or np.isinf(values).any():
                problem = (
                    f"chromosome {chrom} does not have a finite score or NA for each of {len(file_ids):,} samples."
                )
                raise InputFileError(path, f"{problem} {remedy}")
            columns[normalise_contig_name(chrom)] = values
    if absent_chromosomes := [chrom for chrom in _LOCO_CHROMOSOMES if chrom not in columns]:
        raise InputFileError(
            path, f"there is no line for the chromosomes {format_values(absent_chromosomes)}. {remedy}"
        )
    if file_ids.has_duplicates:
        raise InputFileError(path, f"the sample '{file_ids[file_ids.duplicated()][0]}' occurs twice. {remedy}")
    return pd.DataFrame(columns, file_ids)[_LOCO_CHROMOSOMES]


def _select_samples(scores: pd.DataFrame, id_formats: list[pd.Index], path: Path) -> pd.DataFrame:
    """Return the rows of `scores` for the one of `id_formats` that matches the most IDs."""
    sample_ids = max(id_formats, key=lambda candidate_ids: candidate_ids.isin(scores.index).sum())
    if not sample_ids.isin(scores.index).any():
        raise InputFileError(
            path,
            f"none of its sample IDs, such as {format_values(scores.index, max_count=3)}, is in 'phenotypes'. Use the "
            "same IDs in both. For regenie's files, give 'phenotypes' the columns FID and IID.",
        )
    return scores.reindex(sample_ids).reset_index(drop=True)
