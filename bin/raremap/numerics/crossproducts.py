"""Products of a sparse matrix G, of shape (sample_count, variant_count), with itself and with dense matrices.

The kernels take G's compressed sparse column arrays. They cast indices to unsigned integers, which removes Numba's
check for a negative index from every array access.
"""

import numpy as np
from numba import float32, float64, int32
from scipy import sparse

from raremap.kernels import define_kernel


def prepare_matrix(matrix: sparse.csc_array) -> sparse.csc_array:
    """Return a copy with the sorted 32-bit indices that the kernels take, which SciPy's products do not guarantee."""
    matrix = matrix.sorted_indices()
    matrix.indices, matrix.indptr = sparse.safely_cast_index_arrays(matrix)
    return matrix


def multiply_transposed(matrix: sparse.csc_array, dense: np.ndarray) -> np.ndarray:
    """Return `matrix.T @ dense`. `dense` has shape (sample_count, column_count)."""
    return _multiply_transposed(matrix.indptr, matrix.indices, matrix.data, dense)


def compute_gram_matrix(matrix: sparse.csc_array, weights: np.ndarray) -> np.ndarray:
    """Return `matrix.T @ diag(weights) @ matrix` as a dense array. `weights` has shape (sample_count,)."""
    return _compute_gram_matrix(matrix.indptr, matrix.indices, matrix.data, weights)


def add_off_diagonal_products(gram_matrix: np.ndarray, matrix: sparse.csc_array, triangle: sparse.csc_array) -> None:
    """Add `matrix.T @ (triangle + triangle.T) @ matrix` to `gram_matrix` in place.

    `triangle` has shape (sample_count, sample_count).
    """
    if triangle.nnz:
        rows = matrix.tocsr()
        _add_off_diagonal_products(
            gram_matrix, rows.indptr, rows.indices, rows.data, triangle.indptr, triangle.indices, triangle.data
        )


def add_combinations(totals: np.ndarray, weights: np.ndarray, matrix: sparse.csc_array) -> None:
    """Add `weights @ matrix.T` to `totals` in place. Variants with zero weight are skipped.

    `totals` has shape (row_count, sample_count), and `weights` has shape (row_count, variant_count).
    """
    _add_combinations(totals, weights, matrix.indptr, matrix.indices, matrix.data)


@define_kernel((int32[::1], int32[::1], float64[::1], float64[:, ::1]), fastmath=True)
def _multiply_transposed(
    column_starts: np.ndarray, sample_indices: np.ndarray, values: np.ndarray, dense: np.ndarray
) -> np.ndarray:
    product = np.zeros((len(column_starts) - 1, dense.shape[1]))
    for variant in range(len(product)):
        for entry in range(np.uint32(column_starts[variant]), np.uint32(column_starts[variant + 1])):
            sample = np.uint32(sample_indices[entry])
            value = values[entry]
            for column in range(dense.shape[1]):
                product[variant, column] += value * dense[sample, column]
    return product


@define_kernel((int32[::1], int32[::1], float64[::1], float64[::1]), fastmath=True)
def _compute_gram_matrix(
    column_starts: np.ndarray, sample_indices: np.ndarray, values: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Accumulate each variant's products with the preceding variants that have a carrier in common with it.

    The entries of one sample form a linked list, newest first. A link is an entry's index plus 1, and 0 terminates the
    list. The lists of a variant's carriers are traversed in lockstep, because a separate loop for each list would end
    with a branch misprediction.
    """
    variant_count = len(column_starts) - 1
    link_offset = np.uint32(1)
    gram_matrix = np.zeros((variant_count, variant_count))
    head_links = np.zeros(len(weights), np.uint32)
    next_links = np.empty(len(values), np.uint32)
    entry_variants = np.empty(len(values), np.uint32)
    active_links = np.empty(len(weights) + 1, np.uint32)
    active_factors = np.empty(len(weights) + 1)
    for variant in range(variant_count):
        diagonal = 0.0
        active_count = np.uint64(0)
        for entry in range(np.uint32(column_starts[variant]), np.uint32(column_starts[variant + 1])):
            sample = np.uint32(sample_indices[entry])
            link = head_links[sample]
            factor = values[entry] * weights[sample]
            next_links[entry] = link
            entry_variants[entry] = variant
            head_links[sample] = entry + link_offset
            active_links[active_count] = link
            active_factors[active_count] = factor
            diagonal += factor * values[entry]
            active_count += np.uint64(link != 0)
        while active_count:
            list_count = active_count
            active_count = np.uint64(0)
            for list_index in range(list_count):
                entry = active_links[list_index] - link_offset
                factor = active_factors[list_index]
                gram_matrix[variant, entry_variants[entry]] += factor * values[entry]
                active_links[active_count] = next_links[entry]
                active_factors[active_count] = factor
                active_count += np.uint64(next_links[entry] != 0)
        gram_matrix[variant, variant] = diagonal
        for other_variant in range(variant):
            gram_matrix[other_variant, variant] = gram_matrix[variant, other_variant]
    return gram_matrix


@define_kernel(
    (float64[:, ::1], int32[::1], int32[::1], float64[::1], int32[::1], int32[::1], float64[::1]), fastmath=True
)
def _add_off_diagonal_products(
    gram_matrix: np.ndarray,
    row_starts: np.ndarray,
    variant_indices: np.ndarray,
    values: np.ndarray,
    pair_starts: np.ndarray,
    partner_indices: np.ndarray,
    pair_weights: np.ndarray,
) -> None:
    """Add the products of every two entries of each pair of samples. G is in compressed sparse row form here."""
    for sample in range(len(row_starts) - 1):
        for pair in range(np.uint32(pair_starts[sample]), np.uint32(pair_starts[sample + 1])):
            partner = partner_indices[pair]
            for entry in range(np.uint32(row_starts[sample]), np.uint32(row_starts[sample + 1])):
                variant = np.uint32(variant_indices[entry])
                factor = pair_weights[pair] * values[entry]
                for partner_entry in range(np.uint32(row_starts[partner]), np.uint32(row_starts[partner + 1])):
                    partner_variant = np.uint32(variant_indices[partner_entry])
                    product = factor * values[partner_entry]
                    gram_matrix[variant, partner_variant] += product
                    gram_matrix[partner_variant, variant] += product


@define_kernel((float32[:, ::1], float64[:, ::1], int32[::1], int32[::1], float64[::1]))
def _add_combinations(
    totals: np.ndarray, weights: np.ndarray, column_starts: np.ndarray, sample_indices: np.ndarray, values: np.ndarray
) -> None:
    for row in range(len(weights)):
        for variant in range(weights.shape[1]):
            if weights[row, variant] == 0:
                continue
            for entry in range(np.uint32(column_starts[variant]), np.uint32(column_starts[variant + 1])):
                totals[row, np.uint32(sample_indices[entry])] += weights[row, variant] * values[entry]
