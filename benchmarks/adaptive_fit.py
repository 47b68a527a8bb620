"""Check the adaptive fit in two small cohorts, in which it can stop at a local optimum or mistake noise for signal.

In the first, a few genes act through one rare binary annotation. In the second, no gene has an effect, and a covariate
splits the cohort into halves with 5% and 95% cases.
"""

import argparse
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from threadpoolctl import threadpool_limits

from raremap.adaptive.cross_fit import cross_fit_weights
from raremap.adaptive.sparse_scores import SparseScoreStatistics, compute_sparse_scores
from raremap.association.null import fit_null

SAMPLE_COUNT = 1500
VARIANTS_PER_GENE = 100
MAX_MAC = 30
FOLD_COUNT = 5
CONTINUOUS_ANNOTATION_COUNT = 11
MAX_ANNOTATED_MAC = 2
ANNOTATED_FRACTION = 0.1
"""The fraction of the variants up to `MAX_ANNOTATED_MAC` that have the binary annotation."""
CAUSAL_GENE_COUNT = 40
EFFECT_SIZE = 4.0
"""The absolute effect of an annotated allele in a causal gene, in residual standard deviations."""
CASE_FRACTION = 0.37


def draw_variants(gene_count: int, rng: np.random.Generator) -> tuple[sparse.csc_array, np.ndarray]:
    """Return genotypes, 62% of them singletons, and annotations: the intercept, the binary one, and continuous ones."""
    variant_count = gene_count * VARIANTS_PER_GENE
    variant_indices = np.repeat(np.arange(variant_count), np.minimum(rng.zipf(2, variant_count), MAX_MAC))
    sample_indices = rng.integers(SAMPLE_COUNT, size=len(variant_indices))
    genotypes = sparse.csc_array(
        (np.ones(len(variant_indices)), (sample_indices, variant_indices)), shape=(SAMPLE_COUNT, variant_count)
    )
    is_annotated = (genotypes.sum(axis=0) <= MAX_ANNOTATED_MAC) & (rng.random(variant_count) < ANNOTATED_FRACTION)
    continuous = rng.random((variant_count, CONTINUOUS_ANNOTATION_COUNT))
    return genotypes, np.column_stack([np.ones(variant_count), is_annotated, continuous])


def fit_study(
    genotypes: sparse.csc_array, annotations: np.ndarray, covariate: np.ndarray, y: np.ndarray
) -> dict[str, Any]:
    """Return the fit's count of associated genes, and the weights of the binary annotation and of the adaptive test."""
    null = fit_null(np.column_stack([np.ones(SAMPLE_COUNT), covariate]), y.astype(float), binary=True)
    rows = np.arange(len(annotations))
    genes = list(compute_sparse_scores(null, genotypes, list(rows.reshape(-1, VARIANTS_PER_GENE))))
    statistics = SparseScoreStatistics.from_genes(
        genes, folds=np.arange(len(genes)) % FOLD_COUNT, annotation_rows=rows, annotations=annotations
    )
    fold_weights, summary = cross_fit_weights(statistics, fold_count=FOLD_COUNT)
    learned_weights = [weights for weights in fold_weights if weights]
    return {
        "associated_genes": summary.effect_model_counts.sum(),
        "annotation_weight": summary.weights[1],
        "folds_with_annotation_first": sum(weights.theta.argmax() == 1 for weights in learned_weights),
        "mean_omnibus_weight": sum(weights.omnibus_weights.sum() for weights in learned_weights) / FOLD_COUNT,
    }


def run_binary_annotation_study(rng: np.random.Generator) -> dict[str, Any]:
    """Fit 500 genes to a binary trait, which the annotated variants of `CAUSAL_GENE_COUNT` genes affect."""
    gene_count = 500
    genotypes, annotations = draw_variants(gene_count, rng)
    gene_effects = EFFECT_SIZE * rng.choice([-1, 1], gene_count) * (np.arange(gene_count) < CAUSAL_GENE_COUNT)
    genetic_values = genotypes @ (annotations[:, 1] * np.repeat(gene_effects, VARIANTS_PER_GENE))
    liabilities = genetic_values + rng.normal(size=SAMPLE_COUNT)
    y = liabilities > np.quantile(liabilities, 1 - CASE_FRACTION)
    return fit_study(genotypes, annotations, rng.normal(size=SAMPLE_COUNT), y)


def run_split_cohort_study(rng: np.random.Generator) -> dict[str, Any]:
    """Fit 1,000 null genes to a binary trait with 5% cases in one centre and 95% in the other."""
    genotypes, annotations = draw_variants(1000, rng)
    centre = np.arange(SAMPLE_COUNT) % 2
    y = rng.random(SAMPLE_COUNT) < np.where(centre, 0.95, 0.05)
    return fit_study(genotypes, annotations, centre, y)


def main() -> None:
    """Print one table for each study, with one row for each seed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5, 6], help="tune only on seeds from 100")
    arguments = parser.parse_args()
    studies = {"Binary annotation": run_binary_annotation_study, "Split cohort": run_split_cohort_study}
    for name, run_study in studies.items():
        with threadpool_limits(1):
            rows = [{"seed": seed} | run_study(np.random.default_rng(seed)) for seed in arguments.seeds]
        print(name, pd.DataFrame(rows).to_markdown(index=False, floatfmt=".3g"), sep="\n\n", end="\n\n")


if __name__ == "__main__":
    main()
