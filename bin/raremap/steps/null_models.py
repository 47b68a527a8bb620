"""The null models of single genes, which differ from the trait's by a polygenic score or by conditioning variants."""

from collections.abc import Iterable, Iterator

import pandas as pd

from raremap.association.null import NullModel
from raremap.cohort.cohort import Cohort
from raremap.steps.records import GeneShard


def iterate_null_models(
    shard: GeneShard, gene_indices: Iterable[int], cohort: Cohort, null: NullModel
) -> Iterator[tuple[list[int], Cohort, NullModel]]:
    """Partition `gene_indices` by null model, and yield each partition with its cohort and that model.

    `null` is the model of `cohort`. It is refitted once for each chromosome that has a cohort of its own.
    """
    chromosomes = shard.get_chromosomes()
    indices_by_chromosome: dict[str, list[int]] = {}
    for gene_index in gene_indices:
        indices_by_chromosome.setdefault(chromosomes[gene_index], []).append(gene_index)
    remaining_indices = []
    for chrom, indices in indices_by_chromosome.items():
        chromosome_cohort = cohort.select_chromosome(chrom)
        if chromosome_cohort is cohort:
            remaining_indices += indices
        else:
            yield indices, chromosome_cohort, chromosome_cohort.fit_null_model()
    if remaining_indices:
        yield sorted(remaining_indices), cohort, null


def fit_conditional_null(cohort: Cohort, dosages: pd.DataFrame) -> NullModel:
    """Fit the null model with each column of `dosages` as one more covariate, coded as for `condition`."""
    return cohort.add_covariates(dosages.sort_index(axis=1)).fit_null_model()
