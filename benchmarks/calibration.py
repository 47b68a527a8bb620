"""Measure each test's type I error rate on null traits, through the complete workflow of `raremap run`.

Genotypes are simulated unless --params-file names a study, whose genotypes, sets and covariates are then used.
Under null traits the adaptive tests learn almost no weights, so --random-weights runs those tests alone, with random
weights of the form that they learn.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from harness import load_group, simulate_study
from rejections import format_rejection_ratios
from threadpoolctl import threadpool_limits

from raremap.association.adaptive import compute_adaptive_components, compute_importance
from raremap.association.null import fit_null
from raremap.association.registry import ADAPTIVE_COMPONENTS
from raremap.cohort.covariates import scale_min_max
from raremap.cohort.phenotypes import parse_phenotype_table
from raremap.commands.run import run_workflow
from raremap.gene_tests import Gene, compute_gene_scores
from raremap.numerics.log_p import combine_cauchy
from raremap.params import Params, parse_options, read_params_file
from raremap.paths import expand_globs
from raremap.simulation.traits import draw_traits

CASE_FRACTIONS = {"37% cases": 0.37, "5% cases": 0.05, "1% cases": 0.01, "skewed": None}
"""The case fraction of each setting, or None for a quantitative trait. A setting's index is part of its seed."""
SIGNIFICANCE_LEVELS = (1e-3, 1e-4)
SIMULATION_OPTIONS: dict[str, Any] = {"samples": 2000, "genes": 2700, "variants_per_gene": 60, "causal_genes": 0}
# A Dirichlet concentration below 1 gives sparse weights.
WEIGHT_CONCENTRATION = 0.3
MAX_EXCLUDED_VARIANT_FRACTION = 0.9


def draw_null_phenotypes(
    params: Params, case_fraction: float | None, trait_count: int, rng: np.random.Generator
) -> pd.DataFrame:
    """Return the numeric columns `covariateN`, and traits `nullN` that depend only on those, indexed by `IID`.

    If `case_fraction` is None, the traits are quantitative with log-normal noise.
    """
    phenotypes = parse_phenotype_table(expand_globs(params.phenotypes), params)
    complete_rows = phenotypes.covariates.set_axis(phenotypes.sample_ids).dropna()
    covariates = pd.DataFrame(scale_min_max(complete_rows.to_numpy()), complete_rows.index).add_prefix("covariate")
    sample_count, covariate_count = covariates.shape
    traits = {}
    for trait_index in range(trait_count):
        if case_fraction is None:
            covariate_effects = rng.normal(size=covariate_count)
            y = covariates.to_numpy() @ covariate_effects + rng.lognormal(size=sample_count)
        else:
            y = draw_traits(np.zeros(sample_count), covariates, case_fraction, rng)["status"].to_numpy()
        traits[f"null{trait_index}"] = y
    return covariates.join(pd.DataFrame(traits, covariates.index)).rename_axis("IID")


def run_null_study(param_values: dict[str, Any], phenotypes: pd.DataFrame, directory: Path) -> pd.DataFrame:
    """Run the study on `phenotypes` from `draw_null_phenotypes`, and return the tested genes' rows of `genes.tsv`."""
    phenotype_path = directory / "null.tsv"
    output_directory = directory / "results"
    phenotypes.to_csv(phenotype_path, sep="\t")
    overrides = {
        "phenotypes": phenotype_path,
        "trait": list(phenotypes.filter(like="null")),
        "covariates": list(phenotypes.filter(like="covariate")),
        "ancestry_column": None,
        "html_report": False,
        "outdir": output_directory,
    }
    run_workflow(parse_options(Params, param_values | overrides))
    return pd.read_csv(output_directory / "genes.tsv", sep="\t", low_memory=False).query("status == 'ok'")


def run_random_weight_tests(genes: list[Gene], phenotypes: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Return the adaptive tests' p-values for every trait and gene, with the column names of `genes.tsv`.

    Annotation weights, a threshold and the components' Cauchy weights are drawn for each trait.
    """
    design = np.column_stack([np.ones(len(phenotypes)), phenotypes.filter(like="covariate")])
    annotations = np.concatenate([gene.annotations for gene in genes])
    tables = []
    for trait, y in phenotypes.filter(like="null").items():
        null = fit_null(design, y.to_numpy(float), binary=y.nunique() == 2)
        component_weights = rng.dirichlet(np.ones(len(ADAPTIVE_COMPONENTS)))
        theta = np.zeros(annotations.shape[1])
        theta[1:] = rng.dirichlet(np.full(len(theta) - 1, WEIGHT_CONCENTRATION))
        # The intercept's weight is the negative of the threshold.
        theta[0] = -np.quantile(annotations @ theta, rng.uniform(0, MAX_EXCLUDED_VARIANT_FRACTION))
        component_log_p = []
        for gene in genes:
            statistics = compute_gene_scores(null, gene, robust=True)
            component_log_p.append(compute_adaptive_components(statistics, compute_importance(gene.annotations, theta)))
        log_p_values = pd.DataFrame(component_log_p, columns=ADAPTIVE_COMPONENTS)
        log_p_values["adaptive"] = combine_cauchy(component_log_p, component_weights)
        tables.append(np.exp(log_p_values).add_prefix("p_").assign(trait=trait, weights="learned"))
    return pd.concat(tables, ignore_index=True)


def summarise_results(results: pd.DataFrame) -> dict[str, str]:
    """Return the rejection ratios, the number of gene tests, and the fraction of them with learned weights."""
    summary = format_rejection_ratios(results, SIGNIFICANCE_LEVELS)
    learned_fraction = (results["weights"] == "learned").mean()
    return summary | {"gene tests": f"{len(results):,}", "with learned weights": f"{learned_fraction:.0%}"}


def main() -> None:
    """Print the rejection ratios of the requested settings."""
    parser = argparse.ArgumentParser(description=__doc__)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--params-file", type=Path, help="the parameter file of an existing study")
    mode.add_argument("--random-weights", action="store_true", help="run only the adaptive tests, with random weights")
    parser.add_argument("--traits", type=int, default=42, help="the number of null traits for each setting")
    parser.add_argument("--settings", nargs="+", choices=CASE_FRACTIONS, default=list(CASE_FRACTIONS))
    parser.add_argument("--calibration", default="robust")
    parser.add_argument("--tests", default="", help="comma-separated test names; by default, all")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    summaries = {}
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        if arguments.params_file:
            param_values = read_params_file(arguments.params_file) | {"outdir": directory / "results"}
        else:
            groups = ("microglia", "coding")
            param_values = simulate_study(directory / "study", groups, seed=arguments.seed, **SIMULATION_OPTIONS)
        params = parse_options(Params, param_values)
        genes = load_group(param_values, directory / "scratch").genes if arguments.random_weights else []
        for setting in arguments.settings:
            rng = np.random.default_rng([arguments.seed, list(CASE_FRACTIONS).index(setting)])
            phenotypes = draw_null_phenotypes(params, CASE_FRACTIONS[setting], arguments.traits, rng)
            if arguments.random_weights:
                with threadpool_limits(1):
                    results = run_random_weight_tests(genes, phenotypes, rng)
            else:
                test_options = {"calibration": arguments.calibration, "tests": arguments.tests}
                results = run_null_study(param_values | test_options, phenotypes, directory)
            summaries[setting] = summarise_results(results)
            print(f"{setting}: {summaries[setting]}", file=sys.stderr, flush=True)
    print(f"Observed over expected rejections (standard error) at {' / '.join(map(str, SIGNIFICANCE_LEVELS))}")
    print(pd.DataFrame(summaries).to_markdown())


if __name__ == "__main__":
    main()
