"""Calls accessible peaks with MACS."""

from pathlib import Path

from raremap.prediction.elements import read_genes
from raremap.prediction.options import AbcParams
from raremap.prediction.reads import open_bam, pair_bam_indexes, run_macs
from raremap.steps.outputs import Output


def call_peaks(
    options: AbcParams, *, genes: Path, atac: list[Path], h3k27ac: list[Path], output_directory: Path
) -> list[Output]:
    """Write the `peaks` of the pooled `atac` reads. In `atac` and `h3k27ac`, an index follows its BAM file.

    Peak calling takes hours, so `genes` and `h3k27ac`, which only the next step uses, are validated first.
    """
    read_genes(genes, options.genome)
    for bam_file in pair_bam_indexes([*atac, *h3k27ac]):
        open_bam(bam_file, options.genome).close()
    peaks_path = output_directory / "abc_peaks.narrowPeak"
    run_macs(pair_bam_indexes(atac), peaks_path)
    return [Output("peaks", peaks_path)]
