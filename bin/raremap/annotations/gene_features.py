"""Numeric gene-level features, such as constraint or expression."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import ndtri

from raremap.annotations.score_codes import validate_score_codes
from raremap.errors import InputFileError
from raremap.formats.gene_names import extract_ensembl_ids, find_gene_indices
from raremap.formats.missing_codes import mask_missing_text
from raremap.formats.tables import Table, validate_unique
from raremap.limits import check_limit

_BOOLEAN_CODES = {"true": "1", "false": "0", "yes": "1", "no": "0"}
# A column with values such as `1,234` counts as numeric, so that it causes a parse error and is not silently ignored.
_COMMA_NUMERAL_PATTERN = r"[+-]?[\d.]*,[\d.,]+"


def read_gene_features(path: Path, missing_values: Collection[str] = ()) -> pd.DataFrame:
    """Return the numeric and boolean columns as floats, indexed by `gene_id symbol`. Text columns are ignored."""
    table = Table(path)
    check_limit("annotations", len(table.columns), path)
    rows = table.read_columns()
    id_column = table.find_column("gene_id")
    name_column = table.require_column("gene", "symbol", "gene_id")
    id_column = id_column or name_column
    names = table.require_nonblank(rows[name_column])
    gene_ids = extract_ensembl_ids(rows[id_column])
    validate_unique(path, "genes", gene_ids.mask(gene_ids == "", names).tolist())
    features = {}
    for column, raw_values in rows.drop(columns=[name_column, id_column]).items():
        values = raw_values.str.lower().map(_BOOLEAN_CODES).fillna(mask_missing_text(raw_values, missing_values))
        is_numeric = table.is_numeric(values) | values.str.fullmatch(_COMMA_NUMERAL_PATTERN)
        if is_numeric.any():
            features[column] = table.parse_floats(values)
            validate_score_codes(path, str(column), features[column])
    if not features:
        raise InputFileError(path, "the table has no numeric column. Add one column per gene feature.")
    return pd.DataFrame(features, index=pd.MultiIndex.from_arrays([gene_ids, names], names=["gene_id", "symbol"]))


def compute_normal_scores(features: pd.DataFrame, genes: pd.DataFrame) -> pd.DataFrame:
    """Return `Phi^-1((rank - 0.5) / n)` for every feature, with the index of `genes` and NaN where a value is missing.

    `rank` is the gene's average rank among the `n` rows of `genes` that have a value. `genes` has the columns
    `gene_id symbol`.
    """
    feature_genes = features.index.to_frame(index=False)
    row_indices = find_gene_indices(feature_genes, gene_ids=genes["gene_id"], symbols=genes["symbol"])
    aligned_features = features.reset_index(drop=True).reindex(row_indices).set_axis(genes.index)
    return aligned_features.apply(_apply_inverse_normal_transform)


def _apply_inverse_normal_transform(values: pd.Series) -> pd.Series:
    quantiles = (values.rank() - 0.5) / np.maximum(values.count(), 1)
    return ndtri(quantiles)
