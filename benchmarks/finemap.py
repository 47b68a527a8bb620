"""Repeat the causal-variant paper's simulation study, and run additional settings."""

import argparse
import functools
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from finemap_study import Replicate, Setting, draw_significant_replicate, simulate_haplotypes
from threadpoolctl import threadpool_limits

from raremap.finemapping.elimination import EliminationSettings
from raremap.finemapping.ranking import fine_map
from raremap.gene_tests import compute_gene_scores


class SettingLabels(NamedTuple):
    """The values that identify a setting in the result tables."""

    model: str
    causal_fraction: str
    predictors: str


NONSYNONYMOUS_RATIOS = (0.6, 1.0, 1.4)
PAPER_EFFECT_SCALES = {"M1-like": 0.2, "M2-like": 0.4}
PAPER_CAUSAL_FRACTIONS = (0.1, 0.2)
PAPER_PREDICTORS = {
    "none": (),
    "B1": ("B1",),
    "B2": ("B2",),
    "2 B1 + B2": ("B1", "B1", "B2"),
    "4 B1": ("B1",) * 4,
    "B1 + noise": ("B1", "noise"),
}
PAPER_SETTINGS = {
    SettingLabels(model, f"{causal_fraction:.0%}", name): Setting(effect_scale, causal_fraction, predictors)
    for model, effect_scale in PAPER_EFFECT_SCALES.items()
    for causal_fraction in PAPER_CAUSAL_FRACTIONS
    for name, predictors in PAPER_PREDICTORS.items()
}
# These are held out: do not tune the model or its priors on them.
OTHER_SETTINGS = {
    "30% protective": Setting(0.4, 0.2, ("B1",), protective_fraction=0.3),
    "3% causal, OR 4": Setting(0, 0.03, ("B1",), constant_effect=np.log(4)),
    "40% causal, OR 1.5": Setting(0, 0.4, ("B1",), constant_effect=np.log(1.5)),
    "quantitative": Setting(0.2, 0.1, ("B2",), is_quantitative=True),
    "10,000 samples, 20 kb": Setting(0.3, 0.1, ("B1", "noise"), sample_count=10_000, window_length=20_000),
    "graded predictors": Setting(0.3, 0.15, ("B1", "B2", "noise"), has_graded_predictors=True),
    "noise alone": Setting(0.3, 0.15, ("noise",)),
}
SETTINGS = PAPER_SETTINGS | {SettingLabels("other", "", name): setting for name, setting in OTHER_SETTINGS.items()}
"""A setting's index is part of its seed."""
METHODS = ["association", "annotation", "elimination", "hierarchical", "combined", "default"]
GENE_KEY = [*SettingLabels._fields, "ratio", "gene"]
TOP_RANK_COUNT = 10
PROBABILITY_BIN_EDGES = [0, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1]
NORMAL_95_QUANTILE = 1.96
# Values that differ only by floating-point error are rounded into ties.
TIE_DECIMAL_COUNT = 9

get_haplotypes = functools.cache(simulate_haplotypes)


def run_replicate(labels: SettingLabels, gene_index: int, *, seed: int) -> pd.DataFrame:
    """Simulate and fine-map one gene. Return its variants with their true effects and each method's rank."""
    setting = SETTINGS[labels]
    nonsynonymous_ratio = NONSYNONYMOUS_RATIOS[gene_index % len(NONSYNONYMOUS_RATIOS)]
    rng = np.random.default_rng([seed, list(SETTINGS).index(labels), gene_index])
    is_two_sided = setting.protective_fraction > 0
    options = EliminationSettings(statistic="skat" if is_two_sided else "burden")
    with threadpool_limits(1):
        replicate = draw_significant_replicate(get_haplotypes(seed), setting, nonsynonymous_ratio, rng)
        result = fine_map(replicate.null, replicate.gene, replicate.is_synonymous, options=options, seed=gene_index)
    ranks = rank_variants(replicate, result.variants, is_two_sided=is_two_sided, seed=gene_index)
    variants = result.variants[["class", "selected", "beta", "se", "probability"]].join(ranks)
    return variants.assign(
        true_beta=replicate.true_beta, **labels._asdict(), ratio=nonsynonymous_ratio, gene=gene_index
    )


def rank_variants(replicate: Replicate, variants: pd.DataFrame, *, is_two_sided: bool, seed: int) -> pd.DataFrame:
    """Return each variant's rank within its class by each of `METHODS`. Ties are broken at random."""
    statistics = compute_gene_scores(replicate.null, replicate.gene, robust=False)
    z = statistics.score / np.sqrt(statistics.covariance.diagonal())
    beta = variants["beta"].to_numpy()
    if is_two_sided:
        z = np.abs(z)
        beta = np.abs(beta)
    priorities = pd.DataFrame(
        {
            "association": z.round(TIE_DECIMAL_COUNT),
            "annotation": replicate.gene.annotations.sum(axis=1),
            "elimination": variants["return_count"],
            "hierarchical": beta.round(TIE_DECIMAL_COUNT),
            "combined": -variants["rank_paper"],
            "default": -variants["rank"],
        }
    )
    shuffled_priorities = priorities.sample(frac=1, random_state=seed)
    return shuffled_priorities.groupby(variants["class"]).rank(method="first", ascending=False)


def compute_gene_metrics(variants: pd.DataFrame) -> pd.Series:
    """Return the accuracy of the rankings and effects of one gene's non-synonymous variants, by (table, column)."""
    causal_variants = variants[variants["true_beta"] != 0]
    absolute_errors = (variants["beta"] - variants["true_beta"]).abs()
    metrics = {("top ten", method): (causal_variants[method] <= TOP_RANK_COUNT).sum() for method in METHODS}
    metrics |= {("median rank", method): causal_variants[method].median() for method in METHODS}
    metrics["effects", "absolute error"] = absolute_errors.mean()
    metrics["effects", "coverage"] = (absolute_errors < NORMAL_95_QUANTILE * variants["se"]).mean()
    metrics["effects", "causal variants"] = len(causal_variants)
    return pd.Series(metrics)


def compute_probability_calibration(variants: pd.DataFrame) -> pd.DataFrame:
    """Return the variant count, mean posterior probability and causal fraction in each probability bin."""
    bins = pd.cut(variants["probability"], PROBABILITY_BIN_EDGES, include_lowest=True).rename("range")
    variants_by_bin = variants.assign(is_causal=variants["true_beta"] != 0).groupby(bins, observed=True)
    return variants_by_bin.agg(
        variants=("is_causal", "size"), probability=("probability", "mean"), causal=("is_causal", "mean")
    )


def summarise_genes(variants: pd.DataFrame) -> pd.DataFrame:
    """Return `compute_gene_metrics` of every gene, indexed by `GENE_KEY`."""
    nonsynonymous_variants = variants[variants["class"] == "functional"]
    return nonsynonymous_variants.groupby(GENE_KEY, sort=False).apply(compute_gene_metrics)


def print_table(title: str, table: pd.DataFrame) -> None:
    """Print `table` and its index as Markdown."""
    print(f"\n{title}\n{table.reset_index().to_markdown(index=False, floatfmt='.2f')}")


def print_summaries(title: str, variants: pd.DataFrame, groupings: list[list[str]]) -> None:
    """Print the metrics for each list of columns in `groupings`, and then those over all of `variants`."""
    genes = summarise_genes(variants)
    for group_columns in groupings:
        grouped_genes = genes.groupby(group_columns, sort=False)
        print_table(f"{title}: top ten", grouped_genes.mean()["top ten"])
        print_table(f"{title}: median rank", grouped_genes.median()["median rank"])
        print_table(f"{title}: effects", grouped_genes.mean()["effects"])
    noncausal_counts = TOP_RANK_COUNT - genes["top ten"]
    print_table(
        f"{title}: non-causal variants in the top ten of {len(genes)} genes", noncausal_counts.agg(["mean", "sem"])
    )
    max_causal_counts = genes["effects", "causal variants"].clip(upper=TOP_RANK_COUNT)
    excess_counts = genes["top ten"].rsub(max_causal_counts, axis=0)
    print_table(f"{title}: their excess over a perfect ranking", excess_counts.agg(["mean", "sem"]))
    print_table(f"{title}: calibration", compute_probability_calibration(variants))


def print_report(variants: pd.DataFrame) -> None:
    """Print the results of the paper's settings, of the other settings, and of the paper's worked example."""
    is_paper_setting = variants["model"].isin(PAPER_EFFECT_SCALES)
    print_summaries("paper", variants[is_paper_setting], [["model", "causal_fraction"], ["predictors"], ["ratio"]])
    if not is_paper_setting.all():
        print_summaries("other", variants[~is_paper_setting], [["predictors"]])
    example_genes = summarise_genes(variants).query("model == 'M1-like' and causal_fraction == '20%' and ratio == 1.4")
    example_medians = example_genes["top ten"].groupby("predictors", sort=False).median()
    print_table("M1-like, 20%, ratio 1.4: median in the top ten", example_medians)


def main() -> None:
    """Run the replicates on every core, and print the report."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--genes", type=int, default=45, help="the number of genes for each setting")
    parser.add_argument("--seed", type=int, default=2)
    parser.add_argument("--paper-only", action="store_true", help="run only the paper's settings")
    parser.add_argument("--save", type=Path, help="a Parquet file for every variant's results")
    arguments = parser.parse_args()
    settings = PAPER_SETTINGS if arguments.paper_only else SETTINGS
    setting_labels, gene_indices = zip(*product(settings, range(arguments.genes)), strict=True)
    run_seeded_replicate = functools.partial(run_replicate, seed=arguments.seed)
    with ProcessPoolExecutor() as pool:
        tables = pool.map(run_seeded_replicate, setting_labels, gene_indices, chunksize=4)
        variants = pd.concat(tables, ignore_index=True)
    if arguments.save:
        variants.to_parquet(arguments.save)
    print_report(variants)


if __name__ == "__main__":
    main()
