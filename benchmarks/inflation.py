"""False-alarm rates of the inflation diagnostic, on null p-values of overlapping genes and of ultra-rare genes.

Usage: python benchmarks/inflation.py [PARAMS_FILE]. A study's parameter file adds its first shard's genotypes.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse, stats

from raremap.analysis import AnalysisKey
from raremap.association.inflation import compute_overlap_scores
from raremap.association.weights import compute_maf_weights
from raremap.cohort.cohort import Cohort
from raremap.diagnostics import Code, Diagnostics
from raremap.formats.archive import load_record
from raremap.params import Params, parse_options, read_params_file
from raremap.steps.inflation_table import build_inflation_table, select_grossly_inflated_tests
from raremap.steps.records import GeneShard
from raremap.workflow.executor import start_executor
from raremap.workflow.local import LocalWorkflow, Study
from raremap.workflow.scratch import create_scratch_directory

REPLICATE_COUNT = 5000
ELEMENT_VARIANT_COUNT = 5


def report_alarm_rates(name: str, log_p_by_test: dict[str, np.ndarray], case_fraction: float = 0.5, **columns) -> None:
    """Print the fractions of replicates with a warning and with a stop. Arrays have shape (gene, replicate)."""
    gene_count = len(log_p_by_test["burden"])
    traits = np.arange(REPLICATE_COUNT).astype(str)
    diagnostics = Diagnostics()
    for trait in traits:
        counts = {"case_count": case_fraction, "control_count": 1 - case_fraction, "case_label": "1"}
        diagnostics.add_note(Code.BINARY_TRAIT, AnalysisKey(trait), **counts)
    genes = pd.DataFrame({f"log_p_{test}": values.T.ravel() for test, values in log_p_by_test.items()})
    genes = genes.assign(trait=traits.repeat(gene_count), group="", log_p_omnibus=genes["log_p_burden"])
    for column, values in columns.items():
        genes[column] = np.tile(np.broadcast_to(values, gene_count), REPLICATE_COUNT)
    table = build_inflation_table(
        genes, tests=list(log_p_by_test), are_genes_preselected=False, diagnostics=diagnostics
    )
    warning_count = table["trait"][table["lambda"] > table["max_lambda"]].nunique()
    stop_count = select_grossly_inflated_tests(table)["trait"].nunique()
    print(
        f"{name}: {gene_count} genes, {table['n_independent'].mean():.1f} independent; {warning_count} warnings and "
        f"{stop_count} stops in {REPLICATE_COUNT:,} replicates"
    )


def measure_null_scores(name: str, members: sparse.csr_array, maf: np.ndarray, scores: np.ndarray) -> None:
    """Rank each gene's burden and SKAT statistics over the replicates, which makes their p-values exactly uniform."""
    weighted_scores = compute_maf_weights(maf)[:, None] * scores
    statistics = {"burden": (members @ weighted_scores) ** 2, "skat": members @ weighted_scores**2}
    log_p_by_test = {
        test: np.log((stats.rankdata(-values, axis=1) - 0.5) / REPLICATE_COUNT) for test, values in statistics.items()
    }
    report_alarm_rates(name, log_p_by_test, mac=1000, overlap_score=compute_overlap_scores(members, maf))


def measure_linked_genes(gene_count: int, element_count: int, rng: np.random.Generator) -> None:
    """Link each gene to 1 to 4 consecutive elements, which have independent variants."""
    starts = rng.integers(0, element_count, (gene_count, 1))
    offsets = (np.arange(element_count) - starts) % element_count
    members = (offsets < rng.integers(1, 5, (gene_count, 1))).repeat(ELEMENT_VARIANT_COUNT, axis=1)
    maf = 10 ** rng.uniform(-3.5, -1.3, members.shape[1])
    scores = np.sqrt(maf * (1 - maf))[:, None] * rng.normal(size=(len(maf), REPLICATE_COUNT))
    measure_null_scores(f"{element_count} elements", sparse.csr_array(members), maf, scores)


def measure_ultra_rare_genes(case_fraction: float, rng: np.random.Generator) -> None:
    """Test 1,000 genes of singletons by the normal approximation, with minor allele counts that fall off as 1 / mac."""
    mac = (5 * 100 ** rng.random((1000, 1))).astype(int)
    case_counts = rng.binomial(mac, case_fraction, (len(mac), REPLICATE_COUNT))
    z = (case_counts - mac * case_fraction) / np.sqrt(mac * case_fraction * (1 - case_fraction))
    log_p_by_test = {"burden": np.log(2) + stats.norm.logsf(np.abs(z))}
    report_alarm_rates(f"{case_fraction:.0%} cases", log_p_by_test, case_fraction, mac=mac[:, 0], overlap_score=1.0)


def measure_study(params_file: Path, rng: np.random.Generator) -> None:
    """Use the study's genotypes, with their linkage disequilibrium, and normal traits that have no genetic effect."""
    with create_scratch_directory() as directory, start_executor(directory, max_cpus=1) as executor:
        params = parse_options(Params, read_params_file(params_file) | {"outdir": directory})
        task = LocalWorkflow(Study.from_params(params), executor).shards[0]
        shard = load_record(GeneShard, task.path)
        cohort = load_record(Cohort, task.cohort.get_path("cohort"))
        variants = shard.load_genotypes(task.stores, cohort)
    basis, _ = np.linalg.qr(cohort.covariates.to_numpy())
    traits = rng.normal(size=(len(basis), REPLICATE_COUNT))
    scores = variants.genotypes.T @ (traits - basis @ (basis.T @ traits))
    offsets = np.r_[0, shard.genes["n_variants"].cumsum()]
    members = sparse.csr_array((np.ones(len(shard.members), bool), shard.members, offsets))
    measure_null_scores(params_file.name, members, variants.maf, scores)


def main() -> None:
    """Print one line for each setting."""
    rng = np.random.default_rng(1)
    for gene_count, element_count in ((12, 400), (30, 12), (100, 60), (1000, 600)):
        measure_linked_genes(gene_count, element_count, rng)
    for case_fraction in (0.5, 0.02):
        measure_ultra_rare_genes(case_fraction, rng)
    for argument in sys.argv[1:]:
        measure_study(Path(argument), rng)


if __name__ == "__main__":
    main()
