"""Kinship that is adjusted for ancestry: half the correlation of two samples' genotype residuals.

As in PC-Relate, a residual is a genotype minus its expectation given the sample's ancestry PCs. Dividing by the
residuals' own norms gives each sample the kinship 1/2 with itself, as the mixed model assumes.
"""

import math

import numpy as np
import pandas as pd
from numba import float32, float64, int64

from raremap.cohort.kinship import PairSearchResult, screen_residual_pairs
from raremap.cohort.markers import Markers, select_spaced_indices
from raremap.cohort.pca import PrincipalAxes, iterate_genotype_blocks
from raremap.kernels import define_kernel

ADJUSTED_NOISE_MARGIN = 3.0
"""A threshold must be at least this over sqrt(marker_count), which is 5.5 SDs of an unrelated pair's estimate."""

# The screen's threshold is this fraction of the final one. Its markers put the difference at 2.5 SDs, if they suffice.
_SCREEN_THRESHOLD_FRACTION = 0.7
_SCREEN_NOISE_MARGIN = 4.5
_MIN_SCREEN_MARKER_COUNT = 4_096


def screen_candidate_pairs(
    markers: Markers,
    axes: PrincipalAxes,
    sample_indices: np.ndarray,
    max_kinship: float,
    *,
    thread_count: int,
    max_pair_count: int,
) -> PairSearchResult:
    """Return the pairs that may exceed `max_kinship`, estimated from some of the markers."""
    max_marker_count = max(math.ceil((_SCREEN_NOISE_MARGIN / max_kinship) ** 2), _MIN_SCREEN_MARKER_COUNT)
    axis_rows = select_spaced_indices(len(axes.marker_indices), max_marker_count)
    selected = markers.select_markers(axes.marker_indices[axis_rows]).select_samples(sample_indices)
    basis = _build_ancestry_basis(axes, axis_rows)
    variances, coordinates = _project_samples(selected, len(sample_indices), axes.means[axis_rows], basis)
    pairs, threshold = screen_residual_pairs(
        selected,
        np.arange(len(sample_indices)),
        _SCREEN_THRESHOLD_FRACTION * max_kinship,
        thread_count,
        variances=variances,
        coordinates=coordinates / np.sqrt(len(axis_rows)),
        max_pair_count=max_pair_count,
    )
    pairs = pairs.assign(first=sample_indices[pairs["first"]], second=sample_indices[pairs["second"]])
    return PairSearchResult(pairs, threshold)


def compute_adjusted_kinship(markers: Markers, axes: PrincipalAxes, pairs: pd.DataFrame) -> np.ndarray:
    """Return the kinship of each row `first second` of store indices, over the pruned markers that both have called."""
    if pairs.empty:
        return np.zeros(0)
    sample_indices, edges = np.unique(pairs[["first", "second"]].to_numpy(np.int64), return_inverse=True)
    selected = markers.select_samples(sample_indices).select_markers(axes.marker_indices)
    means = _avoid_integers(axes.means)
    basis = _build_ancestry_basis(axes, np.arange(len(means)))
    coordinates = _project_samples(selected, len(sample_indices), means, basis)[1].astype(np.float32)
    sums = np.zeros((len(pairs), 3))
    for block, genotypes in iterate_genotype_blocks(selected, len(sample_indices), means, np.ones_like(means)):
        residuals = coordinates @ basis[block].T
        np.subtract(genotypes.T, residuals, out=residuals)
        residuals *= genotypes.T != 0
        _accumulate_products(residuals, np.ascontiguousarray(edges), sums)
    products, first_squares, second_squares = sums.T
    return products / np.maximum(2 * np.sqrt(first_squares * second_squares), np.finfo(float).tiny)


def _avoid_integers(means: np.ndarray) -> np.ndarray:
    """Shift the means that equal a genotype by a negligible amount, so that only a missing call is centred to 0."""
    return np.where(means == np.rint(means), means + np.float32(1e-6), means)


def _build_ancestry_basis(axes: PrincipalAxes, axis_rows: np.ndarray) -> np.ndarray:
    """Return orthonormal columns that span the axes of ancestry in units of ALT counts, at some of their markers."""
    return np.linalg.qr((axes.sds[:, None] * axes.loadings[:, axes.is_ancestry_axis])[axis_rows]).Q


def _project_samples(
    markers: Markers, sample_count: int, means: np.ndarray, basis: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each sample's mean squared centred genotype and its coordinates in `basis`, allowing for missing calls."""
    sums_of_squares = np.zeros(sample_count)
    call_counts = np.zeros(sample_count, np.int64)
    coordinates = np.zeros((sample_count, basis.shape[1]))
    for block, genotypes in iterate_genotype_blocks(markers, sample_count, _avoid_integers(means), np.ones_like(means)):
        sums_of_squares += np.einsum("ij,ij->j", genotypes, genotypes)
        call_counts += (genotypes != 0).sum(axis=0, dtype=np.int32)
        coordinates += genotypes.T @ basis[block]
    call_counts = np.maximum(call_counts, 1)
    return sums_of_squares / call_counts, coordinates * (len(means) / call_counts[:, None])


@define_kernel((float32[:, ::1], int64[:, ::1], float64[:, ::1]), fastmath=True)
def _accumulate_products(residuals: np.ndarray, edges: np.ndarray, sums: np.ndarray) -> None:
    """Add each pair's product and two sums of squares to `sums`, over the markers at which neither residual is 0.

    `residuals` has shape (sample_count, marker_count), and `edges` has two of its row indices for each pair.
    """
    zero = np.float32(0)
    for pair_index in range(len(edges)):
        first_row = residuals[edges[pair_index, 0]]
        second_row = residuals[edges[pair_index, 1]]
        product = first_square = second_square = zero
        for marker_index in range(len(first_row)):
            first = first_row[marker_index]
            second = second_row[marker_index]
            product += first * second
            first_square += first * first if second != zero else zero
            second_square += second * second if first != zero else zero
        sums[pair_index, 0] += product
        sums[pair_index, 1] += first_square
        sums[pair_index, 2] += second_square
