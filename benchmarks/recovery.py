"""Measure how well a complete run recovers the true annotation weights, with 36 causal genes among 360."""

import argparse
import tempfile
from pathlib import Path

import pandas as pd
from harness import PAPER_SCALE, simulate_study

from raremap.commands.run import run_workflow
from raremap.params import Params, parse_options

GENE_COUNT = 360
CAUSAL_GENE_COUNT = 36


def read_annotation_weights(directory: Path) -> pd.DataFrame:
    """Return the directory's `annotation_weights.tsv`, indexed and sorted by annotation."""
    return pd.read_csv(directory / "annotation_weights.tsv", sep="\t", index_col="annotation").sort_index()


def measure_recovery(directory: Path, *, seed: int, sample_count: int, heritability: float) -> dict[str, float]:
    """Simulate and run one study, and compare its learned weights with the true ones."""
    simulation_options = PAPER_SCALE | {
        "samples": sample_count,
        "genes": GENE_COUNT,
        "causal_genes": CAUSAL_GENE_COUNT,
        "heritability": heritability,
        "seed": seed,
    }
    param_values = simulate_study(directory, **simulation_options)
    run_workflow(parse_options(Params, param_values | {"tests": "gruyere", "html_report": False}))
    estimates = read_annotation_weights(directory / "results")
    true_weights = read_annotation_weights(directory / "truth")["weight"]
    return {
        "seed": seed,
        "correlation": estimates["weight"].corr(true_weights),
        "maximum error": (estimates["weight"] - true_weights).abs().max(),
        "coverage": true_weights.between(estimates["lower"], estimates["upper"]).mean(),
    }


def main() -> None:
    """Print one row for each seed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5, 6])
    parser.add_argument("--samples", type=int, default=PAPER_SCALE["samples"])
    parser.add_argument("--heritability", type=float, default=0.3)
    arguments = parser.parse_args()
    rows = []
    for seed in arguments.seeds:
        with tempfile.TemporaryDirectory() as directory_name:
            row = measure_recovery(
                Path(directory_name), seed=seed, sample_count=arguments.samples, heritability=arguments.heritability
            )
        rows.append(row)
    print(pd.DataFrame(rows).to_markdown(index=False, floatfmt=".3g"))


if __name__ == "__main__":
    main()
