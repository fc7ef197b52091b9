"""The total of each observation in one block in memory, and whether it holds counts."""

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from .._threads import in_threads, spans
from .._types import Bools
from .blocks import arrays
from .sums import Libraries
from .tiles import DENSE_TILE, SPARSE_TILE, is_csc


def libraries_of(block: Any, used: Bools, rows: slice, threads: int | None = None) -> Libraries:
    """The libraries of a block that holds `rows` of the matrix, looking only at the used ones."""
    if sparse.issparse(block):
        n_major = len(block.indptr) - 1
        work, runs = _sparse, spans(n_major, SPARSE_TILE * n_major / max(block.nnz, 1))
    else:
        work, runs = _dense, spans(len(block), DENSE_TILE / block.shape[1])
    total = Libraries.empty(slice(0, len(used)))
    for part in in_threads(partial(work, block, used), runs, threads):
        total.add(part)
    total.rows = rows
    return total


@np.errstate(all="ignore")
def _dense(block: Any, used: Bools, run: slice) -> Libraries:
    part, keep = Libraries.empty(run), used[run]
    values = block[run] if keep.all() else block[run][keep]
    totals = values.sum(axis=1, dtype=np.float64)
    if np.isnan(totals).any():
        totals = np.nansum(values, axis=1, dtype=np.float64)
    part.totals[keep] = totals
    part.fractional = values.dtype.kind == "f" and bool((values > np.floor(values)).any())
    part.negative = bool((values < 0).any())
    return part


def _sparse(block: Any, used: Bools, run: slice) -> Libraries:
    from .kernels import sparse_totals

    rows = slice(0, len(used)) if is_csc(block) else run

    def totalled(source: Any, majors: slice) -> Libraries:
        data, indices, indptr = arrays(source)
        part = Libraries.empty(rows)
        part.fractional, part.negative = sparse_totals(
            data, indices, indptr[majors], not is_csc(block), used[rows], part.totals
        )
        return part

    part = totalled(block, slice(run.start, run.stop + 1))
    if part.are_counts:
        return part
    joined = block[:, run] if is_csc(block) else block[run]  # a count may be stored in parts
    if joined.has_canonical_format:
        return part
    joined = joined.copy()
    joined.sum_duplicates()
    return totalled(joined, slice(None))
