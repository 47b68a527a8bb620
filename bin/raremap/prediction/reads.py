"""Peak calling and read counting in BAM files."""

import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pysam

from raremap.errors import InputError, InputFileError, StaleIndexError
from raremap.formats.bed import INTERVAL_COLUMNS
from raremap.formats.genome import Build, infer_build_from_lengths, normalise_contig_name, validate_build

BAM_INDEX_SUFFIXES = (".bai", ".csi")
# ABC's settings, which replace each read by the 150 bases centred on its cut site.
_MACS_OPTIONS = (
    "-f BAM -g hs -p 0.1 --shift -75 --extsize 150 --nomodel --keep-dup all --call-summits -n atac --verbose 1"
)
_MACS_PEAKS_FILE = "atac_peaks.narrowPeak"


@dataclass(frozen=True)
class BamFile:
    """The paths of a BAM file and of its index."""

    path: Path
    index_path: Path | None = None
    """If None, htslib searches the directory of `path`."""


def pair_bam_indexes(paths: Iterable[Path]) -> list[BamFile]:
    """Pair each BAM path with the index path that follows it, if one does.

    Only the order associates the two, since Nextflow stages them in different directories.
    """
    bam_files: list[BamFile] = []
    for path in paths:
        if path.suffix in BAM_INDEX_SUFFIXES:
            bam_files[-1] = BamFile(bam_files[-1].path, path)
        else:
            bam_files.append(BamFile(path))
    return bam_files


def open_bam(bam_file: BamFile, build: Build) -> pysam.AlignmentFile:
    """Open a BAM file, after validating that it is indexed, is on `build` and has mapped reads."""
    path = bam_file.path
    index_name = str(bam_file.index_path) if bam_file.index_path else None
    pysam.set_verbosity(0)
    try:
        bam = pysam.AlignmentFile(str(path), "rb", index_filename=index_name)
    except (OSError, ValueError) as error:
        problem = f"the file cannot be read as a BAM file ({error}). Check the path and the file."
        raise InputFileError(path, problem) from None
    if not bam.is_bam or not bam.has_index():
        problem = "this is not a BAM file with an index in the same directory. Run samtools sort and samtools index."
        raise InputFileError(path, problem)
    contig_lengths = dict(zip(map(normalise_contig_name, bam.references), bam.lengths, strict=True))
    validate_build(path, actual=infer_build_from_lengths(contig_lengths), expected=build)
    if not bam.mapped:
        raise InputFileError(path, "the file has no mapped read. Use the aligned BAM file.")
    return bam


def run_macs(bam_files: Sequence[BamFile], peaks_path: Path) -> None:
    """Call peaks and summits on the pooled reads, and write them to `peaks_path` in narrowPeak format."""
    if not shutil.which("macs3"):
        raise InputError("peak calling needs macs3 on PATH. Install raremap's extra 'abc', or set 'peaks'.")
    bam_paths = [str(bam_file.path.absolute()) for bam_file in bam_files]
    with tempfile.TemporaryDirectory(dir=peaks_path.parent) as directory:
        directory_options = ["--outdir", directory, "--tempdir", directory]
        subprocess.run(["macs3", "callpeak", *_MACS_OPTIONS.split(), *directory_options, "-t", *bam_paths], check=True)
        Path(directory, _MACS_PEAKS_FILE).replace(peaks_path)


def compute_reads_per_million(bam_files: Sequence[BamFile], intervals: pd.DataFrame, build: Build) -> np.ndarray:
    """Return the count of reads that overlap each interval, per million mapped reads, averaged over `bam_files`.

    Intervals are 0-based and half-open. Secondary alignments, duplicates and reads that failed QC are not counted.
    """
    total = np.zeros(len(intervals))
    for bam_file in bam_files:
        with open_bam(bam_file, build) as bam:
            try:
                read_counts = _count_reads(bam, intervals)
            except OSError:
                raise StaleIndexError(bam_file.path, index_path=bam_file.index_path) from None
            if not read_counts.any():
                problem = "no read overlaps a peak or promoter. Check the file's chromosomes and build."
                raise InputFileError(bam_file.path, problem)
            total += read_counts * 1e6 / bam.mapped
    return total / len(bam_files)


def _count_reads(bam: pysam.AlignmentFile, intervals: pd.DataFrame) -> np.ndarray:
    bam_contigs = {normalise_contig_name(name): name for name in bam.references}
    read_counts = np.zeros(len(intervals), np.int64)
    for index, (chrom, start, end) in enumerate(intervals[INTERVAL_COLUMNS].itertuples(index=False)):
        if chrom in bam_contigs:
            read_counts[index] = bam.count(bam_contigs[chrom], start, end, read_callback="all")
    return read_counts
