"""Matching of the gene names in a parameter to a group's genes."""

from collections.abc import Sequence

import pandas as pd

from raremap.formats.gene_names import extract_ensembl_ids


def match_requested_genes(genes: pd.DataFrame, requested_names: Sequence[str]) -> tuple[pd.Series, list[str]]:
    """Return whether each gene is requested, and the requested names that match no gene.

    `genes` has the columns `gene gene_id symbol`. A name matches any of them, ignoring case and an ID's version.
    """
    names = pd.Series(requested_names, dtype="str")
    queries = {"gene": names, "symbol": names, "gene_id": extract_ensembl_ids(names.str.upper())}
    is_requested = pd.Series(False, genes.index)
    is_matched = pd.Series(False, names.index)
    for column, query in queries.items():
        gene_keys = genes[column].str.lower()
        name_keys = query.str.lower()
        is_requested |= gene_keys.isin(name_keys) & (gene_keys != "")
        is_matched |= name_keys.isin(gene_keys) & (name_keys != "")
    return is_requested, names[~is_matched].tolist()


def flag_genes_to_test(genes: pd.DataFrame, requested_names: Sequence[str]) -> pd.Series:
    """Return whether the parameter `genes`, which is `requested_names`, admits each gene. Empty, it admits all."""
    return match_requested_genes(genes, requested_names)[0] if requested_names else pd.Series(True, genes.index)
