"""The eigenvalues of W C W, for a covariance matrix C and many diagonal weight matrices W, as chi-square mixtures.

Lanczos iteration finds the large eigenvalues, which determine the tail. The remainder is approximated by one scaled
chi-square variable with the exact mean and variance. With as many steps as variables, there is no remainder.
"""

import math
from dataclasses import dataclass

import numpy as np
from numba import float64, int64
from scipy.linalg import eigh_tridiagonal
from scipy.linalg.lapack import dsterf

from raremap.kernels import define_kernel
from raremap.numerics.chi_square_mixture import ChiSquareMixture

_BLOCK_ROW_COUNT = 256
# A Lanczos vector is numerically zero if its norm is below this fraction of the matrix's Frobenius norm.
_BREAKDOWN_TOLERANCE = 1e-7
# A remainder below these fractions of the maximum eigenvalue and of its square is rounding error.
_MIN_REMAINDER_FRACTION = 1e-7
_MIN_REMAINDER_SQUARE_FRACTION = 1e-14


@dataclass(frozen=True)
class Tridiagonal:
    """One symmetric tridiagonal matrix for each weighting: the projection of W C W on its Lanczos basis.

    The first basis vector is constant over the variables with nonzero weight.
    """

    diagonal: np.ndarray
    """Shape (weighting_count, step_count)."""
    off_diagonal: np.ndarray
    """Shape (weighting_count, step_count - 1)."""
    remainder_sum: np.ndarray
    """The sum of the eigenvalues of W C W, minus that of the tridiagonal matrix."""
    remainder_square_sum: np.ndarray
    """The same difference for the squared eigenvalues."""

    def build_mixture(self) -> ChiSquareMixture:
        """Return the mixture whose weights are each matrix's eigenvalues, in ascending order."""
        eigenvalues = self.diagonal.copy()
        if eigenvalues.shape[1] > 1:
            for row, off_diagonal in zip(eigenvalues, self.off_diagonal, strict=True):
                row[:] = dsterf(row, off_diagonal)[0]
        max_eigenvalue = eigenvalues.max(axis=1)
        has_remainder = self.remainder_sum > _MIN_REMAINDER_FRACTION * max_eigenvalue
        has_remainder &= self.remainder_square_sum > _MIN_REMAINDER_SQUARE_FRACTION * max_eigenvalue**2
        with np.errstate(invalid="ignore", divide="ignore"):
            remainder_scale = np.where(has_remainder, self.remainder_square_sum / self.remainder_sum, 0)
            remainder_df = np.where(has_remainder, self.remainder_sum / remainder_scale, 0)
        return ChiSquareMixture(np.maximum(eigenvalues, 0), remainder_scale, remainder_df)

    def compute_first_vector_fractions(self) -> np.ndarray:
        """Return the squared projection of the first basis vector on each eigenvector of the first matrix.

        The fractions sum to 1, and have the order of the weights in `build_mixture`.
        """
        _, eigenvectors = eigh_tridiagonal(self.diagonal[0], self.off_diagonal[0], check_finite=False)
        return eigenvectors[0] ** 2


def tridiagonalise_covariance(covariance: np.ndarray, weights: np.ndarray, max_steps: int) -> Tridiagonal:
    """Run at most `max_steps` Lanczos steps on W C W, where C is `covariance`, for each row of `weights` as diag(W).

    `weights` has shape (weighting_count, variable_count).
    """
    max_rank = int((weights != 0).sum(axis=1).max())
    step_count = min(max(max_rank, 1), max_steps)
    return Tridiagonal(*_run_lanczos(covariance, np.ascontiguousarray(weights), step_count))


@define_kernel(fastmath=True)
def _orthogonalise_vector(vector: np.ndarray, basis: np.ndarray, row_count: int) -> float:
    """Project the first `row_count` rows of `basis` out of `vector`, last row first, and return the residual norm."""
    for row in range(row_count - 1, -1, -1):
        projection = 0.0
        for index in range(len(vector)):
            projection += basis[row, index] * vector[index]
        for index in range(len(vector)):
            vector[index] -= projection * basis[row, index]
    squared_norm = 0.0
    for value in vector:
        squared_norm += value * value
    return np.sqrt(squared_norm)


@define_kernel((float64[:, ::1], float64[:, ::1], int64), fastmath=True)
def _run_lanczos(
    covariance: np.ndarray, weights: np.ndarray, step_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the fields of `Tridiagonal`. The weightings advance in lockstep, with one matrix product a step."""
    weighting_count, variable_count = weights.shape
    remainder_sums, remainder_square_sums = _compute_traces(covariance, weights)
    diagonal = np.zeros((weighting_count, step_count))
    off_diagonal = np.zeros((weighting_count, step_count - 1))
    weighted_vectors = np.zeros((weighting_count, variable_count))
    basis = np.empty((weighting_count, step_count, variable_count))
    vectors = np.empty((weighting_count, variable_count))
    products = np.empty((weighting_count, variable_count))
    ranks = np.empty(weighting_count)
    for row in range(weighting_count):
        rank = 0.0
        for index in range(variable_count):
            vectors[row, index] = weights[row, index] != 0
            rank += vectors[row, index]
        ranks[row] = rank
    for step in range(step_count):
        for row in range(weighting_count):
            if step >= ranks[row]:
                continue
            vector = vectors[row]
            norm = _orthogonalise_vector(vector, basis[row], step)
            if step and norm < _BREAKDOWN_TOLERANCE * math.sqrt(remainder_square_sums[row]) + 1e-300:
                # The basis spans an invariant subspace. Restart from an arbitrary vector outside it.
                for index in range(variable_count):
                    vector[index] = math.sin((index + 1.0) ** 2 * step) * (weights[row, index] != 0)
                _orthogonalise_vector(vector, basis[row], step)
                norm = _orthogonalise_vector(vector, basis[row], step)
            elif step:
                off_diagonal[row, step - 1] = norm
            for index in range(variable_count):
                basis[row, step, index] = vector[index] / norm
                weighted_vectors[row, index] = basis[row, step, index] * weights[row, index]
        np.dot(weighted_vectors, covariance, products)
        for row in range(weighting_count):
            if step >= ranks[row]:
                continue
            rayleigh_quotient = 0.0
            for index in range(variable_count):
                rayleigh_quotient += products[row, index] * weighted_vectors[row, index]
            diagonal[row, step] = rayleigh_quotient
            for index in range(variable_count):
                product = products[row, index] * weights[row, index]
                vectors[row, index] = product - rayleigh_quotient * basis[row, step, index]
                vectors[row, index] -= off_diagonal[row, step - 1] * basis[row, step - 1, index] if step else 0.0
    for row in range(weighting_count):
        eigenvalue_sum = 0.0
        square_sum = 0.0
        for step in range(step_count):
            eigenvalue_sum += diagonal[row, step]
            square_sum += diagonal[row, step] ** 2 + (2 * off_diagonal[row, step - 1] ** 2 if step else 0.0)
        remainder_sums[row] -= eigenvalue_sum
        remainder_square_sums[row] -= square_sum
    return diagonal, off_diagonal, remainder_sums, remainder_square_sums


@define_kernel(fastmath=True, inline="always")
def _compute_traces(covariance: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the traces of W C W and of its square, for each row of `weights` as the diagonal of W."""
    weighting_count, variable_count = weights.shape
    traces = np.empty(weighting_count)
    square_traces = np.empty(weighting_count)
    squared_weights = np.empty((variable_count, weighting_count))
    for row in range(weighting_count):
        trace = 0.0
        for index in range(variable_count):
            squared_weights[index, row] = weights[row, index] ** 2
            trace += squared_weights[index, row] * covariance[index, index]
        traces[row] = trace
        square_traces[row] = 0.0
    for start in range(0, variable_count, _BLOCK_ROW_COUNT):
        block = covariance[start : start + _BLOCK_ROW_COUNT]
        squared_block = np.empty((len(block), variable_count))
        products = np.empty((len(block), weighting_count))
        for offset in range(len(block)):
            for index in range(variable_count):
                squared_block[offset, index] = block[offset, index] ** 2
        np.dot(squared_block, squared_weights, products)
        for offset in range(len(block)):
            for row in range(weighting_count):
                square_traces[row] += products[offset, row] * squared_weights[start + offset, row]
    return traces, square_traces
