"""A block in memory: dense, CSR or CSC, and safe to index."""

from typing import Any

import numpy as np
from scipy import sparse

from .._numerics.codes import as_slice
from .._numerics.elementwise import worth_compiling
from .._numerics.threads import each_thread, spans, thread_count
from .._types import Floats, Ints

_FEW_ROWS = 1 / 8  # the share of a CSC block's rows up to which picking them first is quicker


class DamagedError(ValueError):
    """A sparse block would lead a loop outside its arrays."""

    def __str__(self) -> str:
        return (
            "The sparse matrix is damaged: its indptr decreases, or its indices are out of range. "
            "If it comes from a file, part of that is missing or overwritten. Copy it again."
        )


class RepeatedEntriesError(Exception):
    """A sparse block stores some entry in several parts."""


def is_csc(block: Any) -> bool:
    return getattr(block, "format", None) == "csc"


def in_memory(block: Any) -> Any:
    """Return a block as a plain ndarray, CSR or CSC, whose `indptr` stays within its arrays."""
    if isinstance(block, np.ma.MaskedArray):
        return np.ma.filled(block.astype(np.float64), np.nan)
    if not sparse.issparse(block):
        return np.asarray(block)
    if block.format not in ("csr", "csc"):
        return block.tocsr()
    check_pointers(
        block.indptr, block.shape[is_csc(block)], min(len(block.data), len(block.indices))
    )
    return block


def check_pointers(indptr: Ints, n_lines: int, n_entries: int) -> None:
    """Raise unless `indptr` cuts so many entries into so many rows or columns."""
    ordered = len(indptr) == n_lines + 1 and (indptr[1:] >= indptr[:-1]).all()
    if not (ordered and indptr[0] >= 0 and indptr[-1] <= n_entries):
        raise DamagedError


def with_checked_indices(block: Any) -> Any:
    """Return a sparse block once its indices are known to be in range, as SciPy trusts them."""
    indices = block.indices[: block.indptr[-1]]
    if len(indices) and not 0 <= indices.min() <= indices.max() < block.shape[not is_csc(block)]:
        raise DamagedError
    return block


def tidied(block: Any) -> Any:
    """Return a copy in which each entry is stored once."""
    if not sparse.issparse(block):
        return block
    block = with_checked_indices(block.copy())
    block.has_canonical_format = block.has_sorted_indices = False
    block.sum_duplicates()
    return block


def dense_values(block: Any, rows: Ints, columns: Ints) -> Floats:
    """Return a fresh dense copy of some rows and ascending columns of a block."""
    if is_csc(block) and len(columns) == block.shape[1] and worth_compiling(block.nnz):
        return _rows_of_large_csc(block, rows)
    if is_csc(block):
        lines = with_checked_indices(block if len(columns) == block.shape[1] else block[:, columns])
        are_few = len(rows) < _FEW_ROWS * block.shape[0]
        return lines[rows].toarray() if are_few else lines.toarray()[rows]
    if sparse.issparse(block):
        if 2 * len(rows) > block.shape[0]:  # picking those first would copy most of the block
            return with_checked_indices(block)[:, columns][rows].toarray()
        return with_checked_indices(block[rows])[:, columns].toarray()
    run = as_slice(columns)
    return block[rows, run] if isinstance(run, slice) else block[np.ix_(rows, columns)]


def _rows_of_large_csc(block: Any, rows: Ints) -> Floats:
    """Return whole rows, which SciPy would take longer to cut out than a pass takes to sum."""
    from .kernels.conversions import pick_rows

    distinct, order = np.unique(rows, return_inverse=True)
    place = np.full(block.shape[0], -1, np.int32)
    place[distinct] = np.arange(len(distinct))
    (data, indices, indptr), picked = arrays(block), np.zeros((block.shape[1], len(distinct)))

    def pick(run: slice) -> None:
        if not pick_rows(data, indices, indptr[run.start : run.stop + 1], place, picked[run]):
            raise DamagedError

    each_thread(pick, spans(len(picked), len(picked) / thread_count()))
    return picked.T[order]


def is_plain(block: Floats) -> bool:
    """Return whether a kernel can read a dense block where it lies."""
    return block.flags.c_contiguous and block.dtype.isnative and block.dtype.char not in "eg"


def frozen(array: Any) -> Any:
    """Return a read-only view, so that one compiled kernel serves writable input too."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def arrays(block: Any) -> tuple[Floats, Ints, Ints]:
    """Return a block's data, indices and indptr. A dense one has full rows, and no indices."""
    if not sparse.issparse(block):
        indptr = np.arange(len(block) + 1) * block.shape[1]
        return frozen(block.reshape(-1)), frozen(np.zeros(0, np.uint32)), frozen(indptr)
    unsigned = block.indices.view(f"u{block.indices.itemsize}")
    return frozen(block.data), frozen(unsigned), frozen(block.indptr)
