"""Symmetric matrices that are block diagonal up to a permutation, such as the kinship matrix of separate families."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components


@dataclass(frozen=True)
class BlockMatrix:
    """The dense blocks of a matrix, stacked by size so that one LAPACK call processes all blocks of a size."""

    indices: list[np.ndarray]
    """For each block size, the rows of its blocks, of shape (block_count, size)."""
    blocks: list[np.ndarray]
    """For each block size, the values, of shape (block_count, size, size)."""

    @classmethod
    def from_sparse(cls, matrix: sparse.csr_array) -> Self:
        """Split a symmetric `matrix` into its connected components."""
        _, labels = connected_components(matrix, directed=False)
        sizes = np.bincount(labels)[labels]
        order = np.lexsort((labels, sizes))
        indices = [order[sizes[order] == size].reshape(-1, size) for size in np.unique(sizes)]
        blocks = []
        for block_rows in indices:
            block_count, size = block_rows.shape
            entries = matrix[block_rows.ravel()][:, block_rows.ravel()].tocoo()
            values = np.zeros((block_count, size, size))
            values[entries.row // size, entries.row % size, entries.col % size] = entries.data
            blocks.append(values)
        return cls(indices, blocks)

    def scale_symmetrically(self, factors: np.ndarray) -> Self:
        """Return `diag(factors) @ self @ diag(factors)`."""
        blocks = [
            values * factors[rows][:, :, None] * factors[rows][:, None, :]
            for rows, values in zip(self.indices, self.blocks, strict=True)
        ]
        return replace(self, blocks=blocks)

    def add_identity(self) -> Self:
        """Return `self + I`."""
        return replace(self, blocks=[values + np.eye(values.shape[1]) for values in self.blocks])

    def invert(self) -> Self:
        """Return the inverse."""
        return replace(self, blocks=[np.linalg.inv(values) for values in self.blocks])

    def map_eigenvalues(self, function: Callable[[np.ndarray], np.ndarray]) -> Self:
        """Return the matrix with the same eigenvectors, and `function` applied to each eigenvalue."""
        blocks = []
        for values in self.blocks:
            eigenvalues, eigenvectors = np.linalg.eigh(values)
            blocks.append((eigenvectors * function(eigenvalues)[:, None, :]) @ eigenvectors.mT)
        return replace(self, blocks=blocks)

    def to_sparse(self) -> sparse.csc_array:
        """Return the matrix with 32-bit indices."""
        rows = [np.repeat(block_rows, block_rows.shape[1]) for block_rows in self.indices]
        columns = [np.tile(block_rows, block_rows.shape[1]).ravel() for block_rows in self.indices]
        coordinates = (np.concatenate(rows, dtype=np.int32), np.concatenate(columns, dtype=np.int32))
        return sparse.csc_array((np.concatenate([values.ravel() for values in self.blocks]), coordinates))
