"""Rows that share an integer code. Codes count from 0, and there is one for each row."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from .._types import Floats, Ints

_COUNTABLE = 8  # possible codes for each row, up to which counting them is quicker than sorting


def indicators(codes: Ints, count: int | None = None, weights: Floats | None = None) -> Any:
    """Return the sparse matrix, rows by codes, that has 1 or a weight at each row's code."""
    shape = (len(codes), codes.max() + 1 if count is None else count)
    weights = np.ones(len(codes)) if weights is None else weights
    return sparse.csr_array((weights, codes, np.arange(len(codes) + 1)), shape, copy=True)


def members(codes: Ints, count: int | None = None, weights: Floats | None = None) -> Any:
    """Return the sparse matrix, codes by rows, that sums rows by their code."""
    order, sizes = sorted_by(codes), np.bincount(codes, minlength=count or 0)
    weights = np.ones(len(codes)) if weights is None else weights[order]
    starts = np.cumulative_sum(sizes, include_initial=True)
    return sparse.csr_array((weights, order, starts), (len(sizes), len(codes)))


def sorted_by(codes: Ints) -> Ints:
    """Return the stable order of the codes. Narrow integers get NumPy's radix sort."""
    return np.argsort(codes.astype(np.min_scalar_type(codes.max(initial=0))), kind="stable")


def rows_by_code(codes: Ints) -> list[Ints]:
    """Return the rows of each code."""
    return np.split(sorted_by(codes), np.cumsum(np.bincount(codes))[:-1])


def rows_by_size(codes: Ints) -> Iterator[Ints]:
    """Yield the rows of all codes that have equally many, as a matrix of codes by rows."""
    order, sizes = sorted_by(codes), np.bincount(codes)
    starts = np.cumsum(sizes) - sizes
    for size in np.unique(sizes[sizes > 0]):
        yield order[starts[sizes == size, None] + np.arange(size)]


def firsts(codes: Ints) -> Ints:
    """Return the row in which each code first appears."""
    first = np.empty(codes.max() + 1, dtype=np.intp)
    first[codes[::-1]] = np.arange(len(codes))[::-1]
    return first


def combine(*codes: Ints) -> Ints:
    """Give each combination of codes that occurs a new code, in sorted order."""
    combined: Ints = np.zeros(len(codes[0]), dtype=np.intp)
    for column in codes:
        combined = combined * (column.max() + 1) + column
        if combined.max() < _COUNTABLE * len(combined):
            combined = (np.cumsum(np.bincount(combined) > 0) - 1)[combined]
        else:
            combined = codes_of(combined)
    return combined


def codes_of(values: Floats | Ints) -> Ints:
    """Give each distinct value a code, in sorted order."""
    return np.unique(values, return_inverse=True)[1]


def as_slice(index: Ints) -> slice | Ints:
    """Return an index as a slice if it counts upwards by one, so that indexing makes no copy."""
    if len(index) and index[-1] - index[0] == len(index) - 1 and (np.diff(index) == 1).all():
        return slice(int(index[0]), int(index[-1]) + 1)
    return index
