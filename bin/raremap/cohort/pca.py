"""Ancestry principal components of the LD-pruned markers.

The principal axes are estimated from unrelated reference samples, and all samples are projected onto them.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numba import float32, uint8
from scipy import linalg, sparse

from raremap.cohort.markers import Markers, select_spaced_indices
from raremap.cohort.relatives import THIRD_DEGREE_KINSHIP
from raremap.formats.genotypes.store import MISSING
from raremap.kernels import define_kernel
from raremap.progress import log_progress

DEFAULT_PC_COUNT = 10
MIN_PCA_MARKER_COUNT = 500

_MAX_R2 = 0.1
# Markers are on average at least `MARKER_WINDOW_SIZE` apart, so this many of them span the long-range LD of the MHC.
_LD_WINDOW_MARKER_COUNT = 128
_LD_BLOCK_MARKER_COUNT = 2 * _LD_WINDOW_MARKER_COUNT
_MAX_LD_SAMPLE_COUNT = 2_000
# The expected r^2 of independent markers is 1 / sample_count. This multiple of it is added to `_MAX_R2`.
_NULL_R2_MULTIPLE = 10
_MAX_BLOCK_ELEMENTS = 1 << 21
_MIN_BLOCK_MARKER_COUNT = 64
_KRYLOV_BLOCK_COUNT = 6
_OVERSAMPLING_COUNT = 6
# An axis reflects ancestry if its variance is this multiple of the highest that sampling noise produces.
_MIN_SIGNAL_RATIO = 1.1
# An axis along which fewer samples vary would absorb their own genotypes, and with them their kinship.
_MIN_AXIS_SAMPLE_COUNT = 10
# These floors prevent a division by zero for a marker that is monomorphic in the selected samples.
_MIN_VARIANCE = 1e-3
_MIN_NORM = 1e-6


@dataclass(frozen=True)
class PrincipalAxes:
    """The principal axes of the reference samples' standardised genotypes, by decreasing variance."""

    marker_indices: np.ndarray
    """The markers that remain after LD pruning."""
    means: np.ndarray
    """Their mean ALT counts."""
    loadings: np.ndarray
    """Orthonormal columns, of shape (marker_count, axis_count)."""
    reference_indices: np.ndarray
    shrinkage_factors: np.ndarray
    """For each axis, the expected score of a new sample over that of a reference sample of the same ancestry."""
    is_ancestry_axis: np.ndarray
    """Whether each axis reflects the ancestry of a group of samples, rather than noise or a few outliers."""

    @property
    def sds(self) -> np.ndarray:
        """The binomial SD of each marker."""
        return _compute_binomial_sds(self.means)


def estimate_principal_axes(markers: Markers, reference_indices: np.ndarray, axis_count: int) -> PrincipalAxes:
    """Estimate at most `axis_count` axes from the unrelated samples with the store indices `reference_indices`."""
    sample_count = len(reference_indices)
    reference = markers.select_samples(reference_indices)
    ld_indices = select_spaced_indices(sample_count, _MAX_LD_SAMPLE_COUNT)
    marker_indices = _prune_markers(reference.select_samples(ld_indices), len(ld_indices))
    reference = reference.select_markers(marker_indices)
    marker_count = len(marker_indices)
    means = _compute_mean_dosages(reference.bit_planes, sample_count)
    scales = 1 / _compute_binomial_sds(means)
    axis_count = min(axis_count, sample_count - 1, marker_count)

    basis, products = _build_krylov_basis(reference, sample_count, means, scales, axis_count + _OVERSAMPLING_COUNT)
    loadings, singular_values, rotation = np.linalg.svd(products, full_matrices=False)
    sample_vectors = basis @ rotation[:axis_count].T
    eigenvalues = singular_values[:axis_count].astype(np.float64) ** 2

    blocks = iterate_genotype_blocks(reference, sample_count, means, scales)
    total_sum_of_squares = sum(float(np.einsum("ij,ij->i", genotypes, genotypes).sum()) for _, genotypes in blocks)
    degrees_of_freedom = max((sample_count - 1 - axis_count) * (marker_count - axis_count), 1)
    noise_variance = max((total_sum_of_squares - eigenvalues.sum()) / degrees_of_freedom, _MIN_VARIANCE)
    variances = eigenvalues / (sample_count * noise_variance)
    aspect_ratio = marker_count / sample_count
    # The upper edge of the Marchenko-Pastur distribution.
    max_noise_variance = (1 + np.sqrt(aspect_ratio)) ** 2
    effective_sample_counts = 1 / (sample_vectors**4).sum(axis=0)
    return PrincipalAxes(
        marker_indices=marker_indices,
        means=means,
        loadings=loadings[:, :axis_count],
        reference_indices=reference_indices,
        shrinkage_factors=_compute_shrinkage_factors(np.maximum(variances, max_noise_variance), aspect_ratio),
        is_ancestry_axis=(variances > _MIN_SIGNAL_RATIO * max_noise_variance)
        & (effective_sample_counts >= _MIN_AXIS_SAMPLE_COUNT),
    )


def compute_pc_scores(
    markers: Markers, axes: PrincipalAxes, related_pairs: pd.DataFrame, is_included: np.ndarray
) -> np.ndarray:
    """Return the PC scores, of shape (stored_sample_count, axis_count), with NaN for the samples that are not included.

    The axes overfit the reference samples, so the projection of any other sample is shrunk towards 0, except for the
    part that it shares with its relatives among them. The remainder is rescaled, which puts all samples on one scale.
    Each component's sign makes its third moment positive.
    """
    sample_count = len(is_included)
    projections = np.zeros((sample_count, axes.loadings.shape[1]), np.float32)
    for block, genotypes in iterate_genotype_blocks(
        markers, sample_count, axes.means, 1 / axes.sds, axes.marker_indices
    ):
        projections += genotypes.T @ axes.loadings[block]
    scores = projections.astype(np.float64) / np.sqrt(len(axes.marker_indices))

    reference_scores = scores[axes.reference_indices]
    pairs = related_pairs[related_pairs["kinship"] > THIRD_DEGREE_KINSHIP]
    upper = sparse.csr_array((2 * pairs["kinship"], (pairs["first"], pairs["second"])), (sample_count, sample_count))
    shared_fractions = (upper + upper.T)[:, axes.reference_indices]
    # Unrelated samples share disjoint parts of a genome, so a total above 1 is an error of the kinship estimates.
    shared_scores = shared_fractions @ reference_scores / np.maximum(shared_fractions.sum(axis=1), 1)[:, None]
    scores = shared_scores + (scores - shared_scores) / axes.shrinkage_factors
    scores[axes.reference_indices] = reference_scores
    scores[~is_included] = np.nan
    return scores * np.where((scores[is_included] ** 3).sum(axis=0) < 0, -1, 1)


def iterate_genotype_blocks(
    markers: Markers, sample_count: int, means: np.ndarray, scales: np.ndarray, marker_indices: np.ndarray | None = None
) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield consecutive slices of the markers, each with `(alt_count - means) * scales`, or 0 for a missing call.

    The genotypes have shape (block_size, sample_count). With `marker_indices`, only those markers are read.
    """
    block_size = max(_MAX_BLOCK_ELEMENTS // sample_count, _MIN_BLOCK_MARKER_COUNT)
    for block_start in range(0, len(means), block_size):
        block = slice(block_start, block_start + block_size)
        bit_planes = markers.bit_planes[block if marker_indices is None else marker_indices[block]]
        yield block, _decode_genotypes(bit_planes, means[block], scales[block])[:, :sample_count]


@define_kernel((uint8[:, :, ::1], float32[::1], float32[::1]))
def _decode_genotypes(bit_planes: np.ndarray, means: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Return the genotypes of `iterate_genotype_blocks`, with a column for each bit, including those of the padding."""
    marker_count, _, byte_count = bit_planes.shape
    genotypes = np.empty((marker_count, 8 * byte_count), np.float32)
    # The values of four samples, for each combination of their low and high bits.
    table = np.empty((256, 4), np.float32)
    for marker_index in range(marker_count):
        for key in range(256):
            for offset in range(4):
                code = (key >> (3 - offset) & 1) + 2 * (key >> (7 - offset) & 1)
                table[key, offset] = 0 if code == MISSING else (code - means[marker_index]) * scales[marker_index]
        row = genotypes[marker_index]
        for byte_index in range(byte_count):
            low_bits = bit_planes[marker_index, 0, byte_index]
            high_bits = bit_planes[marker_index, 1, byte_index]
            first_key = np.uint8(high_bits & 0xF0 | low_bits >> 4)
            second_key = np.uint8(high_bits << 4 | low_bits & 0x0F)
            for offset in range(4):
                row[np.uint64(8 * byte_index + offset)] = table[first_key, offset]
                row[np.uint64(8 * byte_index + 4 + offset)] = table[second_key, offset]
    return genotypes


def _build_krylov_basis(
    markers: Markers, sample_count: int, means: np.ndarray, scales: np.ndarray, block_width: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return an orthonormal basis of a randomised block Krylov subspace of the samples, and the genotypes times it."""
    basis = np.zeros((sample_count, 0), np.float32)
    directions = np.random.default_rng(0).standard_normal((sample_count, block_width), np.float32)
    products = []
    for iteration in log_progress(range(_KRYLOV_BLOCK_COUNT), "PCA iterations"):
        orthonormal, _ = linalg.qr(np.hstack([basis, directions]), mode="economic", check_finite=False)
        new_basis = np.ascontiguousarray(orthonormal[:, basis.shape[1] :])
        basis = np.hstack([basis, new_basis])
        product = np.empty((len(means), new_basis.shape[1]), np.float32)
        directions = np.zeros_like(new_basis)
        for block, genotypes in iterate_genotype_blocks(markers, sample_count, means, scales):
            product[block] = genotypes @ new_basis
            if iteration + 1 < _KRYLOV_BLOCK_COUNT:
                directions += genotypes.T @ product[block]
        products.append(product)
    return basis, np.hstack(products)


def _compute_shrinkage_factors(variances: np.ndarray, aspect_ratio: float) -> np.ndarray:
    """Return each axis's true variance over its sample variance, which is its shrinkage in the spiked model.

    In units of the noise, the true variance `t` gives the sample variance `t * (1 + aspect_ratio / (t - 1))`.
    """
    linear_coefficients = variances + 1 - aspect_ratio
    discriminants = np.maximum(linear_coefficients**2 - 4 * variances, 0)
    return (linear_coefficients + np.sqrt(discriminants)) / (2 * variances)


def _compute_mean_dosages(bit_planes: np.ndarray, sample_count: int) -> np.ndarray:
    """Return each marker's mean ALT count over its called samples."""
    low_counts, high_counts = np.bitwise_count(bit_planes).sum(axis=2, dtype=np.int64).T
    missing_counts = np.bitwise_count(bit_planes[:, 0] & bit_planes[:, 1]).sum(axis=1, dtype=np.int64)
    alt_counts = low_counts + 2 * high_counts - MISSING * missing_counts
    return (alt_counts / np.maximum(sample_count - missing_counts, 1)).astype(np.float32)


def _compute_binomial_sds(means: np.ndarray) -> np.ndarray:
    return np.sqrt(np.maximum(means * (1 - means / 2), _MIN_VARIANCE))


def _prune_markers(markers: Markers, sample_count: int) -> np.ndarray:
    """Return the indices of the markers that are not in LD with a kept marker in the preceding LD window."""
    marker_count = len(markers.sites)
    chroms = markers.sites["chrom"].to_numpy()
    is_kept = np.ones(marker_count, bool)
    # In a small cohort, sampling noise alone reaches `_MAX_R2`.
    max_r2 = _MAX_R2 + _NULL_R2_MULTIPLE / sample_count
    for block_start in range(0, marker_count, _LD_BLOCK_MARKER_COUNT):
        overlap_start = max(block_start - _LD_WINDOW_MARKER_COUNT, 0)
        block_end = min(block_start + _LD_BLOCK_MARKER_COUNT, marker_count)
        marker_indices = np.arange(overlap_start, block_end)
        bit_planes = markers.bit_planes[overlap_start:block_end]
        means = _compute_mean_dosages(bit_planes, sample_count)
        genotypes = _decode_genotypes(bit_planes, means, np.ones_like(means))[:, :sample_count]
        genotypes /= np.maximum(np.linalg.norm(genotypes, axis=1, keepdims=True), _MIN_NORM)
        is_same_chrom = chroms[marker_indices, None] == chroms[marker_indices]
        is_in_ld = ((genotypes @ genotypes.T) ** 2 > max_r2) & is_same_chrom
        for offset in range(block_start - overlap_start, len(marker_indices)):
            window = slice(max(offset - _LD_WINDOW_MARKER_COUNT, 0), offset)
            is_in_ld_with_kept = is_in_ld[offset, window] & is_kept[marker_indices[window]]
            is_kept[marker_indices[offset]] = not is_in_ld_with_kept.any()
    return np.flatnonzero(is_kept)
