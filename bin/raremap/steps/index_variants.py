"""The step that sorts and de-duplicates the variants of all genotype stores, once for all traits."""

from dataclasses import replace
from pathlib import Path

from raremap.analysis import AnalysisKey
from raremap.cohort.cohort import StoredSites
from raremap.cohort.duplicates import collect_duplicate_evidence
from raremap.cohort.variant_qc import build_variant_index
from raremap.diagnostics import Code, Diagnostics
from raremap.params import IndexOptions
from raremap.steps.outputs import Output, save_output


def index_variants(options: IndexOptions, *, stores: list[Path], output_directory: Path) -> list[Output]:
    """Write the outputs `variant_index`, `sites` and `diagnostics`.

    Later steps must receive `stores` in the same order, because variant tables refer to a store by its index.
    """
    diagnostics = Diagnostics()
    index = build_variant_index(
        stores,
        options.genome,
        min_variant_call_rate=options.min_variant_call_rate,
        accepted=options.accept_losses,
        diagnostics=diagnostics,
    )
    distinct_variants = index.variants[["chrom", "pos", "store", "row", "entries"]].iloc[index.distinct_indices]
    index = replace(
        index, duplicate_evidence=collect_duplicate_evidence(stores, distinct_variants, len(index.sample_ids))
    )
    repeated_count = len(index.variants) - len(index.distinct_indices)
    diagnostics.add_count(Code.ALLELES_EXCLUDED_REPEATED, AnalysisKey(), repeated_count)
    return [
        save_output(index, output_directory, "variant_index"),
        save_output(StoredSites(index.sites), output_directory, "sites"),
        save_output(diagnostics, output_directory, "diagnostics"),
    ]
