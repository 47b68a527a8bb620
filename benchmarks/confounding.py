"""Measure type I error in confounded cohorts, or with --power the cost of the adjustments, with default parameters.

Each setting runs the workflow of `raremap run`, without the report. It stops before fine-mapping, which changes no
gene's result, unless the setting measures that. The row `reported` is `p_conditional` where a gene has one, and
otherwise `p_omnibus`. The rows of the single tests, which are not conditional, omit genes in LD with a common signal.
"""

import argparse
import tempfile
import time
from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from confounded_studies import FAMILY_DESIGNS, SETTINGS, NullStudy, list_replicates, simulate_cohort
from harness import start_workflow
from real_null_studies import write_common_signal_study, write_stratified_study
from rejections import format_rejection_ratios

from raremap.analysis import FAMILY_WISE_ERROR_RATE
from raremap.errors import InputError

EARLIER_PARAMS: dict[str, Any] = {
    "n_pcs": 0,
    "skip_adjustments": "all",
    "min_missingness_p": 0,
    "correction": "group",
    "remove_relatives": True,
}
"""The parameters that restore the analysis without adjustments for confounding."""
SIGNIFICANCE_LEVELS = (1e-2, 1e-3)
CONFIDENT_PROBABILITY = 0.9
POWER_DESIGNS: dict[str, dict[str, Any]] = {"homogeneous": {"heritability": 0.45}} | FAMILY_DESIGNS
POWER_SIMULATION_OPTIONS: dict[str, Any] = {"genes": 300, "causal_genes": 30, "heritability": 0.6}
POWER_THRESHOLD = 1e-5


def run_analysis(param_values: Mapping[str, Any]) -> pd.DataFrame:
    """Return the tested genes' rows of `genes.tsv`, with `p_reported`.

    The genes of `finemap_genes` also get `max_probability`, the highest posterior inclusion probability of a variant.
    """
    with (
        tempfile.TemporaryDirectory() as directory_name,
        start_workflow({**param_values, "html_report": False}, Path(directory_name)) as workflow,
    ):
        finemap_genes = workflow.study.params.finemap_genes
        directory = workflow.results if finemap_genes else workflow.tables.get_path("tables")
        genes = pd.read_csv(directory / "genes.tsv", sep="\t", low_memory=False).query("status == 'ok'")
        if finemap_genes:
            variants = pd.read_csv(directory / "variants.tsv", sep="\t").query("gene in @finemap_genes")
            max_probabilities = variants.groupby(["trait", "group", "gene"])["probability"].max()
            genes = genes.join(max_probabilities.rename("max_probability"), on=["trait", "group", "gene"])
    return genes.assign(p_reported=genes.get("p_conditional", genes["p_omnibus"]).fillna(genes["p_omnibus"]))


def summarise_null_results(genes: pd.DataFrame, study: NullStudy) -> dict[str, str]:
    """Return the rejection ratios and the counts of false hits."""
    is_near_locus = genes["gene"].isin(study.locus_genes)
    summary = format_rejection_ratios(genes[~is_near_locus], SIGNIFICANCE_LEVELS)
    summary |= format_rejection_ratios(genes[["trait", "p_reported"]], SIGNIFICANCE_LEVELS)
    is_hit = genes["significant"].astype(bool)
    if "p_threshold" in study.param_values:
        # `p_threshold` only selects the genes to condition, so hits are still counted at Bonferroni's threshold.
        thresholds = FAMILY_WISE_ERROR_RATE / genes.groupby("trait")["gene"].transform("size")
        is_hit &= genes[["p_omnibus", "p_reported"]].max(axis=1) < thresholds
    has_hit = is_hit.groupby(genes["trait"]).any()
    summary |= {
        "gene tests": f"{len(genes):,}",
        "significant genes": f"{is_hit.sum():,}",
        "family-wise error": f"{has_hit.mean():.3f} ({has_hit.sum()} of {len(has_hit)} traits)",
    }
    if study.locus_genes:
        summary["significant near a common signal"] = f"{is_hit[is_near_locus].sum()} of {is_near_locus.sum():,}"
    if "max_probability" in genes:
        is_confident = genes["max_probability"].dropna() > CONFIDENT_PROBABILITY
        label = f"null genes with a probability over {CONFIDENT_PROBABILITY}"
        summary[label] = f"{is_confident.mean():.1%} of {len(is_confident)}"
    return summary


def measure_type_one_error(name: str, arguments: argparse.Namespace, directory: Path) -> dict[str, str]:
    """Write and analyse the null study of one setting, and return its summary."""
    rng = np.random.default_rng(arguments.seed)
    earlier_params = EARLIER_PARAMS
    if name == "real_ancestries":
        genotype_glob, sample_path = arguments.real_genome
        study = write_stratified_study(genotype_glob, Path(sample_path), directory, arguments.gene_tests, rng)
    elif name == "real_common_signal":
        pgen_path, sample_path = arguments.real_region
        study = write_common_signal_study(pgen_path, sample_path, directory, arguments.gene_tests, rng)
    else:
        study = SETTINGS[name].simulate_null_study(directory, arguments.gene_tests, arguments.seed)
        earlier_params = {**EARLIER_PARAMS, **SETTINGS[name].earlier_params}
    param_values = study.param_values | _select_run_options(arguments) | (earlier_params if arguments.earlier else {})
    return summarise_null_results(run_analysis(param_values), study)


def measure_power(name: str, arguments: argparse.Namespace, directory: Path) -> dict[str, str]:
    """Return the fraction of causal genes that the defaults and each alternative find, and the defaults' ratio to it.

    The ratio's standard error treats the pairs of results for each causal gene and trait as independent.
    """
    options = POWER_SIMULATION_OPTIONS | POWER_DESIGNS[name]
    options |= {"replicates": arguments.replicates, "seed": arguments.seed}
    param_values = simulate_cohort(directory, ("coding",), options) | _select_run_options(arguments)
    traits_by_type = {
        "binary": list_replicates("status", arguments.replicates),
        "quantitative": list_replicates("level", arguments.replicates),
    }
    param_values |= {"trait": list(chain(*traits_by_type.values())), "p_threshold": POWER_THRESHOLD}
    alternatives: dict[str, dict[str, Any]] = {"earlier": EARLIER_PARAMS}
    if name in FAMILY_DESIGNS:
        alternatives = {
            "true kinship": {"kinship": directory / "truth" / "kinship.kin0"},
            "relatives removed": {"remove_relatives": True},
        }
    causal_genes = pd.read_csv(directory / "truth" / "genes.tsv", sep="\t")["gene"]
    hit_tables = {
        analysis: run_analysis(param_values | overrides).set_index(["trait", "gene"])["significant"].astype(bool)
        for analysis, overrides in ({"defaults": {}} | alternatives).items()
    }
    summary = {}
    for trait_type, traits in traits_by_type.items():
        causal_tests = pd.MultiIndex.from_product([traits, causal_genes])
        hits = {analysis: table.reindex(causal_tests, fill_value=False) for analysis, table in hit_tables.items()}
        summary[f"{trait_type}: defaults"] = f"{hits['defaults'].mean():.3f} of {len(causal_tests)}"
        for analysis in alternatives:
            power = hits[analysis].mean()
            summary[f"{trait_type}: {analysis}"] = f"{power:.3f}"
            if power:
                ratio = hits["defaults"].mean() / power
                standard_error = (hits["defaults"] - ratio * hits[analysis]).sem() / power
                summary[f"{trait_type}: defaults / {analysis}"] = f"{ratio:.3f} ({standard_error:.3f})"
    return summary


def _select_run_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return {"tests": arguments.tests, "max_cpus": arguments.max_cpus}


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--earlier", action="store_true", help=f"analyse the null studies with {EARLIER_PARAMS}")
    mode.add_argument("--power", action="store_true", help=f"measure power at p < {POWER_THRESHOLD}")
    parser.add_argument(
        "--settings",
        nargs="+",
        metavar="NAME",
        help=f"by default, all of: {', '.join(SETTINGS)}; real_ancestries and real_common_signal if their inputs are "
        f"given; or with --power: {', '.join(POWER_DESIGNS)}",
    )
    parser.add_argument("--gene-tests", type=int, default=50_000, help="the number of gene tests in a null setting")
    parser.add_argument("--replicates", type=int, default=6, help="the number of traits of each type, with --power")
    parser.add_argument(
        "--real-genome",
        nargs=2,
        metavar=("GLOB", "SAMPLES"),
        help="genome-wide 1000 Genomes genotypes on GRCh37, and a table with the columns `sample.id` and `Population`",
    )
    parser.add_argument(
        "--real-region",
        nargs=2,
        type=Path,
        metavar=("PGEN", "SAMPLES"),
        help="the sequenced genotypes of about one megabase on GRCh37, and a table with `IID` and `PC1 PC2 ...`",
    )
    parser.add_argument("--tests", default="", help="comma-separated test names; by default, all")
    parser.add_argument("--max-cpus", type=int)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    real_inputs = {"real_ancestries": arguments.real_genome, "real_common_signal": arguments.real_region}
    null_names = [*SETTINGS, *(name for name, paths in real_inputs.items() if paths)]
    available_names = list(POWER_DESIGNS) if arguments.power else null_names
    arguments.settings = arguments.settings or available_names
    for name in arguments.settings:
        if name not in available_names:
            parser.error(f"--settings: with these options, '{name}' is not among {', '.join(available_names)}")
    return arguments


def main() -> None:
    """Print each requested setting's summary when it finishes, and then a table of all."""
    arguments = _parse_arguments()
    measure_setting = measure_power if arguments.power else measure_type_one_error
    if not arguments.power:
        print(f"Observed over expected rejections (standard error) at {' / '.join(map(str, SIGNIFICANCE_LEVELS))}")
    summaries = {}
    for name in arguments.settings:
        start_time = time.perf_counter()
        with tempfile.TemporaryDirectory() as directory_name:
            try:
                summary = measure_setting(name, arguments, Path(directory_name) / "study")
            except InputError as error:
                summary = {"refused": str(error)}
        summaries[name] = summary | {"seconds": f"{time.perf_counter() - start_time:.0f}"}
        print(f"{name}: {summaries[name]}", flush=True)
    print(pd.DataFrame(summaries).fillna("").to_markdown(disable_numparse=True))


if __name__ == "__main__":
    main()
