"""Time KING-robust kinship of 10,000 samples on 20,000 markers, against PLINK 2 on the same cores.

Also time what a default run computes in its place: the ancestry-adjusted kinship and the PCs.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from harness import CommandResult, run_command
from threadpoolctl import threadpool_limits

from raremap.cohort.kinship import find_related_pairs
from raremap.cohort.markers import MARKER_WINDOW_SIZE, Markers, pack_bit_planes
from raremap.cohort.pca import compute_pc_scores
from raremap.cohort.structure import StructureEstimator
from raremap.formats.archive import load_record, save_record
from raremap.formats.genotypes.store import MISSING
from raremap.simulation.writers import write_genotypes
from raremap.workflow.pool import count_available_cpus

MARKER_COUNT = 20_000
MARKERS_PER_CHROMOSOME = 1000
RELATED_PAIR_COUNT = 300
MISSING_FRACTION = 0.01
MAX_KINSHIP = 0.0884


def write_cohort(directory: Path, sample_count: int) -> None:
    """Write the same genotypes as `cohort.pgen` and as a `Markers` record.

    Each of the first `RELATED_PAIR_COUNT` samples copies between 1/8 and all of its genotypes from one of the last.
    """
    rng = np.random.default_rng(1)
    copy_probabilities = rng.uniform(0.125, 1, RELATED_PAIR_COUNT)
    codes = np.empty((MARKER_COUNT, sample_count), np.uint8)
    for marker_codes in codes:
        allele_frequency = rng.uniform(0.1, 0.5)
        marker_codes[:] = rng.binomial(2, allele_frequency, sample_count)
        copied_indices = np.flatnonzero(rng.random(RELATED_PAIR_COUNT) < copy_probabilities)
        marker_codes[copied_indices] = marker_codes[copied_indices - RELATED_PAIR_COUNT]
        marker_codes[rng.random(sample_count) < MISSING_FRACTION] = MISSING
    chromosome_indices, window_indices = np.divmod(np.arange(MARKER_COUNT), MARKERS_PER_CHROMOSOME)
    sites = pd.DataFrame(
        {
            "chrom": (chromosome_indices + 1).astype(str),
            "pos": window_indices * MARKER_WINDOW_SIZE + 1,
            "ref": "A",
            "alt": "C",
        }
    )
    sample_ids = [f"s{sample_index}" for sample_index in range(sample_count)]
    write_genotypes(directory / "cohort", "pgen", sample_ids, sites, iter(codes.view(np.int8)))
    save_record(Markers(sites, pack_bit_planes(codes)), directory / "markers")


def write_related_pairs(directory: Path, sample_count: int) -> None:
    """Estimate kinship from the directory's `markers`, and write `pairs.csv`."""
    markers = load_record(Markers, directory / "markers")
    pairs, _ = find_related_pairs(markers, np.arange(sample_count), MAX_KINSHIP, count_available_cpus())
    pairs.to_csv(directory / "pairs.csv", index=False)


def write_adjusted_pairs(directory: Path, sample_count: int) -> None:
    """Estimate the adjusted kinship and the PCs from the directory's `markers`, and write `adjusted_pairs.csv`."""
    markers = load_record(Markers, directory / "markers")
    is_included = np.ones(sample_count, bool)
    estimator = StructureEstimator(markers=markers, is_included=is_included, thread_count=count_available_cpus())
    with threadpool_limits(1):
        pairs = estimator.estimate_pairs_to_model(max_kinship=None).pairs
        compute_pc_scores(markers, estimator.axes, pairs, is_included)
    pairs.to_csv(directory / "adjusted_pairs.csv", index=False)


def compare_with_plink(plink2: str, directory: Path, raremap_result: CommandResult, actual: pd.Series) -> None:
    """Time PLINK 2, and compare its kinships with `actual`, which is indexed by both sample indices."""
    king_arguments = ["--make-king-table", "--king-table-filter", MAX_KINSHIP, "--threads", count_available_cpus()]
    peer_result = run_command(plink2, "--pfile", directory / "cohort", *king_arguments, "--out", directory / "king")
    table = pd.read_csv(directory / "king.kin0", sep="\t")
    # PLINK lists the later sample of a pair first.
    sample_indices = [table[column].str.removeprefix("s").astype(int) for column in ("IID2", "#IID1")]
    expected = table["KINSHIP"].set_axis(pd.MultiIndex.from_arrays(sample_indices)).sort_index()
    print(
        f"plink2: {peer_result.wall_seconds:.1f} s, {peer_result.peak_gigabytes:.2f} GB, {len(expected)} pairs; "
        f"ratio {peer_result.wall_seconds / raremap_result.wall_seconds:.1f}"
    )
    print(f"same pairs: {list(actual.index) == list(expected.index)}")
    print(f"maximum difference: {np.abs(actual.to_numpy() - expected.to_numpy()).max():.0e}")


def main() -> None:
    """Time raremap in the subprocess that `--time` selects, so that both programs' times include their startup."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plink2", help="the plink2 executable")
    parser.add_argument("--samples", type=int, default=10_000)
    parser.add_argument("--time", type=Path, dest="input_directory", help=argparse.SUPPRESS)
    parser.add_argument("--adjusted", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.input_directory:
        write_pairs = write_adjusted_pairs if arguments.adjusted else write_related_pairs
        write_pairs(arguments.input_directory, arguments.samples)
        return
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        write_cohort(directory, arguments.samples)
        result = run_command(sys.executable, __file__, "--time", directory, "--samples", arguments.samples)
        kinships = pd.read_csv(directory / "pairs.csv", index_col=["first", "second"])["kinship"]
        print(f"raremap: {result.wall_seconds:.1f} s, {result.peak_gigabytes:.2f} GB, {len(kinships)} pairs")
        if arguments.plink2:
            compare_with_plink(arguments.plink2, directory, result, kinships)
        result = run_command(
            sys.executable, __file__, "--time", directory, "--samples", arguments.samples, "--adjusted"
        )
        pair_count = len(pd.read_csv(directory / "adjusted_pairs.csv"))
        print(f"adjusted, with PCs: {result.wall_seconds:.1f} s, {result.peak_gigabytes:.2f} GB, {pair_count} pairs")


if __name__ == "__main__":
    main()
