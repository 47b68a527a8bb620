"""`raremap finemap`: fine-maps genes of a finished run."""

import pandas as pd
from threadpoolctl import threadpool_limits

from raremap.commands.restore import restore_genes, select_tested_genes
from raremap.errors import InputError
from raremap.limits import MAX_FINEMAP_VARIANTS
from raremap.params import FinemapOptions, FinemapRequest
from raremap.report.results import load_results
from raremap.steps.finemap_genes import finemap_gene


def finemap_finished_genes(request: FinemapRequest) -> pd.DataFrame:
    """Return the rows that `variants.tsv` would have, for every trait and group in which the genes were tested.

    An option that the request does not set has the value that it had in the run.
    """
    results = load_results(request.outdir)
    rows = select_tested_genes(results, request.gene)
    for row in rows[rows["n_variants"] > MAX_FINEMAP_VARIANTS].itertuples():
        raise InputError(
            f"gene '{row.gene}' has {row.n_variants:,} variants. Fine-mapping takes at most {MAX_FINEMAP_VARIANTS:,}."
        )
    changes = request.model_dump(include=set(FinemapOptions.model_fields), exclude_unset=True)
    tables = []
    with restore_genes(results, rows, changes) as (params, genes), threadpool_limits(1):
        for gene in genes:
            variants, _ = finemap_gene(
                params,
                gene.shard,
                gene.cohort,
                gene.conditional_null,
                stores=gene.stores,
                tau=gene.tau,
                links=gene.links,
            )
            tables.append(variants)
    return pd.concat(tables)
