"""Measure the time and memory of complete runs with every test, by step and through both interfaces."""

import argparse
import re
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from harness import DEFAULT_GROUP, PAPER_SCALE, CommandResult, run_command, simulate_study, write_vcf_with_depths

from raremap.simulation.layout import CELL_TYPES

PIPELINE_DIRECTORY = Path(__file__).resolve().parent.parent
# `raremap run --verbose` logs this line after each step.
STEP_LOG_PATTERN = re.compile(r"step (\w+): ran (\d+) of \d+ tasks in ([\d.]+) s")


@dataclass(frozen=True)
class StudyDefinition:
    """The options with which a study is simulated and run."""

    simulation_options: dict[str, Any]
    groups: tuple[str, ...] = (DEFAULT_GROUP,)
    run_arguments: tuple[str, ...] = ()


ALL_GROUPS = (*CELL_TYPES, "coding")
BASE_OPTIONS = PAPER_SCALE | {"genes": 1000, "causal_genes": 0}
STUDIES = {
    "demo": StudyDefinition({"markers": 4000}, ALL_GROUPS),
    "deep_vcf": StudyDefinition(
        BASE_OPTIONS | {"genes": 30, "format": "vcf"}, run_arguments=("--min_dp", "10", "--min_gq", "20")
    ),
    "large_gene": StudyDefinition(BASE_OPTIONS | {"genes": 6, "variants_per_gene": 7500, "causal_genes": 1}),
    "base": StudyDefinition(BASE_OPTIONS),
    "tenfold_samples": StudyDefinition(BASE_OPTIONS | {"samples": 213_780}),
    "tenfold_genes": StudyDefinition(BASE_OPTIONS | {"genes": 10_000}),
    # This measures the memory of one task. Every gene enters the joint fit, which is then as large as a whole genome's.
    "biobank": StudyDefinition(
        BASE_OPTIONS | {"samples": 500_000, "genes": 300},
        run_arguments=("--max_cpus", "1", "--screen_p", "1", "--max_epochs", "5"),
    ),
    "paper": StudyDefinition(
        BASE_OPTIONS | {"genes": 16_000, "causal_genes": 40, "heritability": 0.1, "markers": 40_000}, ALL_GROUPS
    ),
}


def write_inputs(study_directory: Path, definition: StudyDefinition) -> None:
    """Simulate the study. If its genotypes are a VCF, add AD, DP and GQ to them."""
    param_values = simulate_study(study_directory, definition.groups, **definition.simulation_options)
    if definition.simulation_options.get("format") == "vcf":
        genotype_path = Path(param_values["genotypes"])
        calls_only_path = genotype_path.rename(study_directory / "calls_only.vcf.gz")
        write_vcf_with_depths(source_path=calls_only_path, target_path=genotype_path)


def print_run(label: str, result: CommandResult, genes_path: Path, first_run: CommandResult | None = None) -> None:
    """Print a run's resources, its size, and the seconds of each step that ran a task.

    With `first_run`, also print the ratio of the two wall times.
    """
    genes = pd.read_csv(genes_path, sep="\t", low_memory=False)
    ratio_text = f" ({result.wall_seconds / first_run.wall_seconds:.3f} of the first run)" if first_run else ""
    print(
        f"{label}: {result.wall_seconds:.0f} s{ratio_text}, {result.peak_gigabytes:.1f} GB; "
        f"{len(genes):,} genes of up to {genes['n_variants'].max():,} variants, "
        f"{genes['significant'].sum()} significant",
        flush=True,
    )
    step_logs = STEP_LOG_PATTERN.findall(result.output)
    step_times = [f"{step} {seconds}" for step, executed_task_count, seconds in step_logs if int(executed_task_count)]
    if step_times:
        print(f"  {', '.join(step_times)}", flush=True)


def print_gene_table_comparison(genes_path: Path, expected_bytes: bytes) -> None:
    """Print whether `genes_path` has the bytes of the first run's table."""
    comparison = "is identical to" if genes_path.read_bytes() == expected_bytes else "DIFFERS FROM"
    print(f"  genes.tsv {comparison} the first run's", flush=True)


def measure_study(
    name: str, *, study_directory: Path, scratch_directory: Path, nextflow_path: Path | None, measures_reruns: bool
) -> None:
    """Run one of `STUDIES` with `raremap run`, and then as `nextflow_path` and `measures_reruns` request."""
    params_path = study_directory / "params.yaml"
    genes_path = study_directory / "results" / "genes.tsv"
    if not params_path.exists():
        write_inputs(study_directory, STUDIES[name])
    study_arguments = ["-params-file", params_path, *STUDIES[name].run_arguments]
    local_command = [sys.executable, "-m", "raremap", "run", "--verbose", *study_arguments]
    if measures_reruns:
        local_command += ["--work_dir", scratch_directory / "work_dir"]

    first_run = run_command(*local_command, working_directory=scratch_directory)
    print_run(f"{name}, raremap run", first_run, genes_path)
    expected_bytes = genes_path.read_bytes()
    if measures_reruns:
        unchanged_run = run_command(*local_command, working_directory=scratch_directory)
        print_run(f"{name}, unchanged rerun", unchanged_run, genes_path, first_run)
        print_gene_table_comparison(genes_path, expected_bytes)
        two_trait_run = run_command(*local_command, "--trait", "status,level", working_directory=scratch_directory)
        print_run(f"{name}, rerun with one more trait", two_trait_run, genes_path, first_run)
    if nextflow_path:
        nextflow_run = run_command(
            nextflow_path, "run", PIPELINE_DIRECTORY, *study_arguments, working_directory=scratch_directory
        )
        print_run(f"{name}, nextflow run", nextflow_run, genes_path)
        print_gene_table_comparison(genes_path, expected_bytes)


def find_executable(name: str) -> Path:
    """Return the absolute path of an executable, which stays valid in another working directory."""
    path = shutil.which(name)
    if path is None:
        raise argparse.ArgumentTypeError(f"{name!r} is neither an executable file nor on PATH")
    return Path(path).resolve()


def main() -> None:
    """Measure the requested studies."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", nargs="+", choices=STUDIES, default=list(STUDIES))
    parser.add_argument("--nextflow", type=find_executable, help="the nextflow executable")
    parser.add_argument("--keep", type=Path, help="a directory in which simulated studies are stored and reused")
    parser.add_argument(
        "--reruns",
        action="store_true",
        help="set work_dir, and also time an unchanged rerun and a rerun with one more trait",
    )
    arguments = parser.parse_args()
    for name in arguments.studies:
        with tempfile.TemporaryDirectory() as directory_name:
            scratch_directory = Path(directory_name)
            measure_study(
                name,
                study_directory=(arguments.keep or scratch_directory).absolute() / name,
                scratch_directory=scratch_directory,
                nextflow_path=arguments.nextflow,
                measures_reruns=arguments.reruns,
            )


if __name__ == "__main__":
    main()
