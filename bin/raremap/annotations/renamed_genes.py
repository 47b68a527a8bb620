"""SpliceAI's scores for genes that have been renamed since GENCODE 24, whose symbols it uses."""

from collections.abc import Collection

import pandas as pd


def reassign_unknown_symbols(
    table: pd.DataFrame, *, genes: pd.DataFrame, pairs: pd.DataFrame, known_symbols: Collection[str]
) -> pd.DataFrame:
    """Return SpliceAI's rows of `table` whose symbol is unknown, under the names of the genes of their variants.

    `table` is `AnnotationValues.by_gene`, and `pairs` has `allele gene_index` for the variants within `genes`. A gene
    that has scores under its own symbol was not renamed, and gets no row. Any other gene gets the rows of the unknown
    symbol that scores the most of its variants, since an overlapping gene covers only a part of it.
    """
    score_keys = [key for key in table.columns if key.startswith("spliceai")]
    if not score_keys:
        return table.iloc[:0]
    is_by_symbol = (table["gene_id"] == "") & table[score_keys].notna().any(axis=1)
    rows = table.loc[is_by_symbol, ["allele", "symbol", *score_keys]].merge(pairs, on="allele")
    gene_symbols = genes["symbol"].array.take(rows["gene_index"].to_numpy())
    excluded_genes = rows["gene_index"][(rows["symbol"] == gene_symbols) | (gene_symbols == "")]
    rows = rows[~rows["gene_index"].isin(excluded_genes) & ~rows["symbol"].isin(known_symbols)]
    row_counts = rows.groupby(["gene_index", "symbol"])["allele"].transform("size")
    rows = rows[row_counts == row_counts.groupby(rows["gene_index"]).transform("max")]
    names = genes.iloc[rows["gene_index"]]
    return rows.drop(columns="gene_index").assign(gene_id=names["gene_id"].array, symbol=names["symbol"].array)
