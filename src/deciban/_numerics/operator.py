"""A sparse matrix that multiplies rows of genes, in whichever way is fastest."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from .._types import Floats
from .codes import as_slice
from .elementwise import is_compiling

# The share of entries from which BLAS is faster, zeros and all, than SciPy and than our loop.
_DENSE, _DENSE_IF_COMPILING = 1 / 16, 1 / 4


class Operator:
    """A sparse matrix to put on the left of `@`, with rows by genes on the right.

    The product may be a view of those rows, so it must not be overwritten.
    """

    def __init__(self, matrix: Any, *, over_nan: bool = False) -> None:
        """Pass `over_nan` if rows may be NaN, so that the matrix's zeros do not spread it."""
        self.matrix = matrix = sparse.csr_array(matrix, dtype=float, copy=True)
        matrix.sum_duplicates()  # or SciPy would sort it in place later, under our loop
        self._over_nan = over_nan
        self._run = _run_picked_by(matrix)
        self._share = 0 if over_nan else matrix.nnz / max(np.prod(matrix.shape), 1)

    @cached_property
    def _dense(self) -> Floats:
        return self.matrix.toarray()

    @cached_property
    def _arrays(self) -> tuple[Floats, ...]:
        matrix = self.matrix
        return matrix.data, matrix.indices.astype(np.uintp), matrix.indptr.astype(np.intp)

    @cached_property
    def squared(self) -> Operator:
        """The operator whose entries are the squares of these."""
        return Operator(self.matrix.power(2), over_nan=self._over_nan)

    def __matmul__(self, rows: Floats) -> Floats:
        if self._run is not None:
            return rows[self._run]
        if self._suits_kernel(rows):
            return self.affine(rows, np.zeros((1, 1)))
        return (self._dense if self._is_dense else self.matrix) @ rows

    def affine(self, rows: Floats, added: Floats) -> Floats:
        """Return `self @ rows + added` as a new array. `added` broadcasts to the product."""
        if not self._suits_kernel(rows):
            return self @ rows + added
        from .compiled.products import multiply

        product = np.empty((self.matrix.shape[0], rows.shape[1]))
        rows, added = (np.require(each, float, ["C", "W"]) for each in (rows, np.atleast_2d(added)))
        multiply(*self._arrays, rows, added, product)
        return product

    @property
    def _is_dense(self) -> bool:
        return self._share > (_DENSE_IF_COMPILING if is_compiling() else _DENSE)

    def _suits_kernel(self, rows: Floats) -> bool:
        return is_compiling() and rows.ndim == 2 and not self._is_dense


def _run_picked_by(matrix: Any) -> slice | None:
    """Return the adjacent rows that a matrix merely picks, as the identity does, if it does."""
    picks = matrix.nnz and (np.diff(matrix.indptr) == 1).all() and (matrix.data == 1).all()
    run = as_slice(matrix.indices) if picks else None
    return run if isinstance(run, slice) else None
