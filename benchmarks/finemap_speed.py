"""Time every fine-mapping method on genes of about 376 variants in 21,378 samples, on one core."""

import functools
import tempfile
from pathlib import Path

from harness import PAPER_SCALE, load_group, measure_seconds, simulate_study
from threadpoolctl import threadpool_limits

from raremap.finemapping.elimination import EliminationSettings
from raremap.finemapping.ranking import fine_map

TIMED_GENE_COUNT = 5


def main() -> None:
    """Print the range of times for each elimination statistic, over the genes closest to the paper's size."""
    with tempfile.TemporaryDirectory() as directory_name, threadpool_limits(1):
        directory = Path(directory_name)
        param_values = simulate_study(directory / "study", **PAPER_SCALE, genes=60, causal_genes=30, heritability=0.2)
        group = load_group(param_values, directory / "scratch")
        genes = sorted(group.genes, key=lambda gene: abs(len(gene.maf) - PAPER_SCALE["variants_per_gene"]))
        genes = genes[:TIMED_GENE_COUNT]
        print(f"variants: {[len(gene.maf) for gene in genes]}")
        for statistic in ("burden", "skat"):
            options = EliminationSettings(statistic=statistic)
            durations = [
                measure_seconds(functools.partial(fine_map, group.null, gene, options=options), repeat_count=2)
                for gene in genes
            ]
            print(f"{statistic}: {min(durations):.2f} to {max(durations):.2f} s per gene")


if __name__ == "__main__":
    main()
