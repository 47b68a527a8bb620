"""Matching of genes between files by Ensembl ID and symbol."""

import numpy as np
import pandas as pd


def extract_ensembl_ids(names: pd.Series) -> pd.Series:
    """Return the unversioned Ensembl ID in each name, such as `OR4F5(ENSG00000186092.7)`, or an empty string."""
    codes, unique_names = pd.factorize(names.fillna(""))
    unique_ids = pd.Series(unique_names, dtype="str").str.extract(r"(ENSG\d+)")[0].fillna("")
    return unique_ids.iloc[codes].set_axis(names.index)


def find_gene_indices(genes: pd.DataFrame, *, gene_ids: pd.Series, symbols: pd.Series) -> np.ndarray:
    """Return the first row of `genes` that matches each pair of Ensembl ID and symbol, or -1.

    `genes` has the columns `gene_id` and `symbol`. A match by ID takes precedence, and blank names never match.
    """
    indices_by_symbol = _find_first_indices(genes["symbol"], symbols)
    indices_by_id = _find_first_indices(genes["gene_id"], gene_ids)
    return np.where(indices_by_id >= 0, indices_by_id, indices_by_symbol)


def match_gene_names(genes: pd.Series, requested_names: tuple[str, ...]) -> tuple[pd.Series, list[str]]:
    """Return whether each gene is in `requested_names`, ignoring case, and the requested names that match no gene."""
    lowercase_genes = genes.str.lower()
    is_requested = lowercase_genes.isin([name.lower() for name in requested_names])
    unmatched_names = [name for name in requested_names if not lowercase_genes.eq(name.lower()).any()]
    return is_requested, unmatched_names


def _find_first_indices(keys: pd.Series, queries: pd.Series) -> np.ndarray:
    """Return the index of the first non-blank key that equals each query, or -1."""
    key_indices = np.flatnonzero((keys != "") & ~keys.duplicated())
    matches = pd.Index(keys.iloc[key_indices]).get_indexer(queries)
    # `get_indexer` returns -1 for an unmatched query, which selects the appended element.
    return np.append(key_indices, -1)[matches]
