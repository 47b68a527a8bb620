"""Liftover of intervals between genome builds, and validation of a group's declared build."""

from pathlib import Path

import numpy as np
import pandas as pd

from raremap.errors import InputFileError
from raremap.formats.gene_names import find_gene_indices
from raremap.formats.genome import Build
from raremap.variant_sets.intervals import find_variant_overlaps

_MAX_TSS_DISTANCE = 10_000
MIN_COMPARED_GENE_COUNT = 5
_MIN_CONCORDANT_FRACTION = 0.5


def lift_intervals(intervals: pd.DataFrame, chain: pd.DataFrame) -> pd.DataFrame:
    """Return the intervals whose first and last bases map through one chain with the length unchanged.

    `intervals` has the columns `gene chrom start end`, 0-based and half-open. A column `tss` is also lifted, and
    becomes NaN where it is unmapped. `chain` holds the blocks from `read_chain`. Where several chains qualify, the
    one with the highest score is used.
    """
    intervals = intervals.reset_index(drop=True)
    first_bases = _lift_positions(intervals["chrom"], intervals["start"], chain)
    last_bases = _lift_positions(intervals["chrom"], intervals["end"] - 1, chain)
    mappings = first_bases.merge(last_bases, on=["row", "chain", "chrom"], suffixes=("_first", "_last"))
    mappings = mappings.sort_values(["row", "chain"])
    source_lengths = (intervals["end"] - intervals["start"]).to_numpy()[mappings["row"]]
    target_lengths = (mappings["position_first"] - mappings["position_last"]).abs() + 1
    mappings = mappings[target_lengths == source_lengths].drop_duplicates("row").set_index("row")
    # A chain to the reverse strand swaps the first and last bases.
    endpoints = mappings[["position_first", "position_last"]]
    lifted = intervals.loc[mappings.index].assign(
        chrom=mappings["chrom"], start=endpoints.min(axis=1), end=endpoints.max(axis=1) + 1
    )
    if "tss" in intervals:
        # No block contains position -1, so a missing TSS remains missing.
        source_tss = intervals["tss"].fillna(-1).astype("int64")
        tss_mappings = _lift_positions(intervals["chrom"], source_tss, chain)
        lifted["tss"] = tss_mappings.sort_values("chain").groupby("row")["position"].first()
    return _select_majority_chromosome(lifted)


def validate_tss_positions(
    path: Path, links: pd.DataFrame, *, gene_names: pd.DataFrame, gene_model: pd.DataFrame, build: Build
) -> int:
    """Compare the TSS of every gene in `links` with `gene_model`, and return the count of genes in both.

    A TSS is concordant if it is within 10 kb of the gene's span. Raise `InputFileError` if five or more genes were
    compared and fewer than half are concordant. `gene_names` has the columns `gene gene_id symbol`, and `build` is
    the build that the samplesheet declares for `path`.
    """
    genes = links.dropna(subset="tss").drop_duplicates("gene")
    genes = genes.merge(gene_names, on="gene", suffixes=("_in_file", ""))
    model_indices = find_gene_indices(gene_model, gene_ids=genes["gene_id"], symbols=genes["symbol"])
    is_in_model = model_indices >= 0
    genes = genes[is_in_model].reset_index(drop=True)
    model_genes = gene_model.iloc[model_indices[is_in_model]].reset_index(drop=True)
    is_near = genes["tss"].between(model_genes["start"] - _MAX_TSS_DISTANCE, model_genes["end"] + _MAX_TSS_DISTANCE)
    is_concordant = is_near & (genes["chrom"] == model_genes["chrom"])
    if len(genes) >= MIN_COMPARED_GENE_COUNT and np.mean(is_concordant) < _MIN_CONCORDANT_FRACTION:
        raise InputFileError(
            path,
            f"only {is_concordant.sum():,} of {len(genes):,} genes have a TSS within {_MAX_TSS_DISTANCE:,} bases of "
            f"their span in 'gene_model'. Either this file is not on {build}, or the gene model is not on the "
            "genotypes' build. Correct the samplesheet column 'genome'.",
        )
    return len(genes)


def _lift_positions(chroms: pd.Series, positions: pd.Series, chain: pd.DataFrame) -> pd.DataFrame:
    """Return `row chain chrom position` for every mapping of the 0-based `positions`. `row` indexes the input."""
    block_indices, row_indices = find_variant_overlaps(chain, pd.DataFrame({"chrom": chroms, "pos": positions + 1}))
    blocks = chain.iloc[block_indices].reset_index(drop=True)
    target_positions = blocks["offset"] + blocks["sign"] * positions.to_numpy()[row_indices]
    return pd.DataFrame(
        {"row": row_indices, "chain": blocks["chain"], "chrom": blocks["to_chrom"], "position": target_positions}
    )


def _select_majority_chromosome(intervals: pd.DataFrame) -> pd.DataFrame:
    """Keep, for every gene, the intervals on the chromosome with its highest interval count. Ties go by name."""
    interval_counts = intervals.groupby(["gene", "chrom"])["start"].transform("size")
    ranked = intervals.assign(negative_count=-interval_counts).sort_values(["negative_count", "chrom"])
    majority_chroms = ranked.groupby("gene")["chrom"].transform("first").reindex(intervals.index)
    return intervals[intervals["chrom"] == majority_chroms].reset_index(drop=True)
