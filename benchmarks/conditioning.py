"""Measure both errors of conditioning on common variants, with traits that are simulated on a study's own genotypes.

Usage: `python benchmarks/conditioning.py PARAMS_FILE`. The study must have one trait, whose type, samples and
covariates are kept, and few enough genes to hold in memory.

Each locus is one simulated trait:

- `common`: one common variant has an odds ratio of 3.5, so every hit is false.
- `burden`, `mixed_signs`, `single_variant`: only one gene's rare variants are causal, so that gene's hit is true.
- `both`: `burden`, with a common variant near the gene as in `common`.
"""

import argparse
import tempfile
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from harness import decode_genes, start_workflow
from scipy.special import expit
from threadpoolctl import threadpool_limits

from raremap.analysis import FAMILY_WISE_ERROR_RATE, TraitType
from raremap.cohort.cohort import Cohort
from raremap.cohort.common_variants import CommonVariants, index_common_stores
from raremap.formats.archive import load_record
from raremap.gene_tests import Gene, run_tests
from raremap.params import Params, read_params_file
from raremap.steps.condition_genes import select_conditioning_variants
from raremap.steps.records import GeneShard

SCENARIOS = ("common", "burden", "mixed_signs", "single_variant", "both")
_COMMON_LOG_ODDS_RATIO = np.log(3.5)
_CAUSAL_FRACTION = 0.3
_NONCENTRALITY_RANGE = (40, 160)
# A balanced binary trait has this information about a log odds ratio. A quantitative trait is given the same.
_SAMPLE_INFORMATION = 0.25


@dataclass(frozen=True)
class StudyData:
    """A study's genes, each with the common variants near it."""

    params: Params
    cohort: Cohort
    genes: list[Gene]
    candidates: list[CommonVariants]


def load_study(params_path: Path, directory: Path) -> StudyData:
    """Run the study with a threshold that makes every gene a hit, so that all common variants near them are read."""
    values = read_params_file(params_path) | {"outdir": directory / "out", "p_threshold": 1 - 1e-9}
    with start_workflow(values, directory) as workflow:
        store_paths = [task.outputs[0].path for task in workflow.common_variants]
    params = workflow.study.params
    [cohort_task] = workflow.cohorts.values()
    study = StudyData(params, load_record(Cohort, cohort_task.get_path("cohort")), [], [])
    stored_variants = index_common_stores(store_paths, params.genome)
    for shard in workflow.shards:
        gene_shard = load_record(GeneShard, shard.path)
        study.genes.extend(decode_genes(gene_shard, shard.stores, study.cohort))
        study.candidates.extend(
            CommonVariants.from_sites(
                gene_shard.variants.iloc[rows],
                stored_variants,
                store_paths,
                study.cohort,
                max_maf=params.max_maf,
                min_call_rate=params.min_variant_call_rate,
            )
            for rows in gene_shard.split_members()
        )
    return study


def draw_trait(study: StudyData, gene_index: int, scenario: str, rng: np.random.Generator) -> np.ndarray:
    """Return a trait whose causal variants are in or near one gene."""
    gene = study.genes[gene_index]
    predictor = np.zeros(len(study.cohort.y))
    if scenario != "common":
        effects = -np.log10(gene.maf) * (rng.random(len(gene.maf)) < _CAUSAL_FRACTION)
        if scenario == "mixed_signs":
            effects *= rng.choice([-1, 1], len(effects))
        if scenario == "single_variant" or not effects.any():
            # The most frequent variant is the one that common variants tag best.
            effects = (np.arange(len(effects)) == gene.maf.argmax()).astype(float)
        burden = gene.genotypes @ effects
        variance = rng.uniform(*_NONCENTRALITY_RANGE) / (_SAMPLE_INFORMATION * len(burden))
        predictor += burden * np.sqrt(variance) / burden.std()
    if scenario in ("common", "both"):
        candidates = study.candidates[gene_index]
        dosages = candidates.read_dosages(rng.integers(len(candidates.table), size=1))
        predictor += _COMMON_LOG_ODDS_RATIO * dosages.toarray()[:, 0]
    predictor -= predictor.mean()
    if study.cohort.trait_type is TraitType.BINARY:
        return (rng.random(len(predictor)) < expit(predictor)).astype(float)
    return predictor + rng.normal(scale=_SAMPLE_INFORMATION**-0.5, size=len(predictor))


def count_hits(study: StudyData, scenario: str, locus_count: int) -> Counter[str]:
    """Return the counts of hits before and after conditioning. Except in `common`, only the causal gene is tested."""
    rng = np.random.default_rng([study.params.seed, SCENARIOS.index(scenario)])
    max_log_p = np.log(FAMILY_WISE_ERROR_RATE / len(study.genes))
    counts: Counter[str] = Counter()
    for gene_index in np.resize(rng.permutation(len(study.genes)), locus_count):
        cohort = replace(study.cohort, y=draw_trait(study, gene_index, scenario, rng))
        null = cohort.fit_null_model()
        locus_counts: Counter[str] = Counter()
        for index in range(len(study.genes)) if scenario == "common" else [gene_index]:
            gene = study.genes[index]
            if not run_tests(null, [gene], study.params.tests, robust=True)[0]["log_p_omnibus"] < max_log_p:
                continue
            dosages, gene_null = select_conditioning_variants(cohort, null, gene, study.candidates[index])
            [result] = run_tests(gene_null, [gene], study.params.tests, robust=True)
            locus_counts.update(
                hits=1, conditioned=int(not dosages.empty), hits_after=int(result["log_p_omnibus"] < max_log_p)
            )
        counts.update(locus_counts)
        counts.update(loci_with_hit=min(locus_counts["hits"], 1), loci_after=min(locus_counts["hits_after"], 1))
    return counts


def main() -> None:
    """Print a row of counts for each scenario."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("params_file", type=Path)
    parser.add_argument("--loci", type=int, default=30)
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=SCENARIOS)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, threadpool_limits(1):
        study = load_study(arguments.params_file, Path(directory))
        rows = {scenario: count_hits(study, scenario, arguments.loci) for scenario in arguments.scenarios}
    print(pd.DataFrame(rows).T.to_string())


if __name__ == "__main__":
    main()
