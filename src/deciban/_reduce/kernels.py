"""Compiled loops over a tile of the matrix.

They take plain sums and leave the rare cases to others: a NaN spreads to its gene's sums, and a
repeated index makes a sparse kernel return False. Indices are unsigned, which spares numba's
test for negative ones.
"""

import numpy as np
from numba import njit, uint64

from .._types import Floats, Ints
from .instructions import prefetch, tally

kernel = njit(nogil=True, cache=True, error_model="numpy")
inline = njit(inline="always")

# A gene's slots are adjacent: the four that `tally` keeps, then higher powers, then features.
COUNT, LOWEST, EXTRA = 2, 3, 4
LINE = 16  # entries in a cache line


@inline
def _new_slots(count: int, stride: int) -> Floats:
    spare = np.zeros(count * stride + 8)
    start = (-np.int64(spare.ctypes.data) % 64) // 8  # so that no update straddles cache lines
    slots = spare[start : start + count * stride]
    slots[LOWEST::stride] = np.inf
    return slots


@inline
def _add(slots: Floats, at: int, value: float, order: int, features: Floats, row: int) -> None:
    tally(slots, at, value)
    at += uint64(EXTRA)
    if order == 4:
        slots[at] += value**3
        slots[at + uint64(1)] += value**4
        at += uint64(2)
    for feature in range(features.shape[1]):
        slots[at + uint64(feature)] += value * features[row, feature]


@inline
def _slot_of(position: int, order: int) -> int:
    plain = min(order, 2)
    return position if position < plain else EXTRA + position - plain


@kernel
def _repeats(indices: Ints, seen: Ints, mark: int) -> bool:
    for index in indices:
        if seen[index] == mark:
            return True
        seen[index] = mark
    return False


@kernel
def csr_sums(
    data: Floats, indices: Ints, indptr: Ints, n_columns: int,
    rows: Ints, bounds: Ints, level: Ints, position: Ints | None,
    scale: Floats, features: Floats, order: int,
    powers: Floats, stored: Floats, lowest: Floats,
) -> bool:  # fmt: skip
    """Sum `rows`, which `bounds` cuts into strata. `position` maps columns to output genes."""
    n_sums, _, n_genes = powers.shape
    stride = EXTRA + n_sums - min(order, 2)
    slots = _new_slots(n_genes + 1, stride)  # the last takes the columns that are not wanted
    seen = np.full(n_columns, -1, np.int32)
    for stratum in range(len(bounds) - 1):
        for i in range(bounds[stratum], bounds[stratum + 1]):
            row = rows[i]
            start, stop, factor = indptr[row], indptr[row + 1], scale[row]
            to_next = indptr[rows[min(i + 1, len(rows) - 1)]] - start
            previous, unsorted = -1, False
            for line in range(start, stop, LINE):
                prefetch(data, line + to_next)
                prefetch(indices, line + to_next)
                for entry in range(uint64(line), uint64(min(line + LINE, stop))):
                    column, value = indices[entry], np.float64(data[entry])
                    unsorted |= np.int64(column) <= previous
                    previous = np.int64(column)
                    gene = column if position is None else position[column]
                    if value != 0:
                        at = uint64(gene) * uint64(stride)
                        _add(slots, at, value * factor, order, features, row)
            if unsorted and _repeats(indices[start:stop], seen, i):
                return False
        for k in range(n_sums):
            source, target = slots[_slot_of(k, order) :: stride], powers[k, stratum]
            for gene in range(n_genes):
                target[gene], source[gene] = source[gene], 0.0
        if stratum + 1 == len(level) or level[stratum + 1] != level[stratum]:
            for gene in range(n_genes):
                at = gene * stride
                stored[level[stratum], gene] = slots[at + COUNT]
                lowest[level[stratum], gene] = slots[at + LOWEST]
                slots[at + COUNT], slots[at + LOWEST] = 0.0, np.inf
    return True


@kernel
def csc_sums(
    data: Floats, indices: Ints, indptr: Ints, columns: Ints, stratum_of: Ints, level: Ints,
    scale: Floats | None, features: Floats, order: int,
    powers: Floats, stored: Floats, lowest: Floats,
) -> bool:  # fmt: skip
    """Sum `columns`. Rows that are left out belong to one stratum past the last."""
    n_sums, n_strata, _ = powers.shape
    stride = EXTRA + n_sums - min(order, 2)
    slots = _new_slots(n_strata + 1, stride)
    seen = np.full(len(stratum_of), -1, np.int32)
    for gene, column in enumerate(columns):
        start, stop = indptr[column], indptr[column + 1]
        previous, unsorted = -1, False
        for entry in range(uint64(start), uint64(stop)):
            row, value = indices[entry], np.float64(data[entry])
            unsorted |= np.int64(row) <= previous
            previous = np.int64(row)
            if value != 0:
                at = uint64(stratum_of[row]) * uint64(stride)
                _add(
                    slots, at, value if scale is None else value * scale[row], order, features, row
                )
        if unsorted and _repeats(indices[start:stop], seen, gene):
            return False
        for stratum in range(n_strata):
            at, own = stratum * stride, level[stratum]
            for k in range(n_sums):
                powers[k, stratum, gene] = slots[at + _slot_of(k, order)]
            stored[own, gene] += slots[at + COUNT]
            lowest[own, gene] = min(lowest[own, gene], slots[at + LOWEST])
            for slot in range(at, at + stride):
                slots[slot] = 0.0
            slots[at + LOWEST] = np.inf
    return True


@kernel
def dense_sums(
    matrix: Floats, first: int, rows: Ints, bounds: Ints, level: Ints,
    scale: Floats, centre: Floats, features: Floats, order: int,
    powers: Floats, zeros: Floats, lowest: Floats, ties: Floats,
) -> None:  # fmt: skip
    """Sum `rows` over the columns from `first`, in short loops that each vectorise."""
    n_genes = powers.shape[2]
    deviation = np.empty(n_genes)
    for stratum in range(len(bounds) - 1):
        own = level[stratum]
        n_zero, least, n_least = zeros[own], lowest[own], ties[own]
        linear, square = powers[0, stratum], powers[min(order, 2) - 1, stratum]
        for i in range(bounds[stratum], bounds[stratum + 1]):
            row = rows[i]
            values, factor = matrix[row, first : first + n_genes], scale[row]
            upcoming = matrix[rows[min(i + 1, len(rows) - 1)]]
            for gene in range(first, first + n_genes, LINE):
                prefetch(upcoming, gene)
            for gene in range(n_genes):
                value, low = np.float64(values[gene]), least[gene]
                n_zero[gene] += 1.0 if value == 0 else 0.0
                tied = n_least[gene] + (1.0 if value == low else 0.0)
                n_least[gene] = 1.0 if value < low else tied
                least[gene] = value if value < low else low
                deviation[gene] = value * factor - centre[gene]
            if order == 1:
                for gene in range(n_genes):
                    linear[gene] += deviation[gene]
            else:
                for gene in range(n_genes):
                    linear[gene] += deviation[gene]
                    square[gene] += deviation[gene] ** 2
            if order == 4:
                cube, fourth = powers[2, stratum], powers[3, stratum]
                for gene in range(n_genes):
                    cube[gene] += deviation[gene] ** 3
                    fourth[gene] += deviation[gene] ** 4
            for feature in range(features.shape[1]):
                product, weight = powers[order + feature, stratum], features[row, feature]
                for gene in range(n_genes):
                    product[gene] += weight * deviation[gene]


@njit(nogil=True, cache=True, fastmath={"reassoc", "nsz"})
def sparse_totals(
    data: Floats, indices: Ints, indptr: Ints, by_row: bool, used: Ints, totals: Floats
) -> tuple[bool, bool]:
    """Total the used rows, skipping NaN. Returns whether any value is fractional, or negative."""
    fractional = negative = 0
    for major in range(len(indptr) - 1):
        entries = range(uint64(indptr[major]), uint64(indptr[major + 1]))
        if not by_row:
            for entry in entries:
                row, value = indices[entry], np.float64(data[entry])
                if used[row] and value == value:
                    totals[row] += value
                    fractional |= value > np.floor(value)
                    negative |= value < 0
        elif used[major]:
            total = 0.0
            for entry in entries:
                value = np.float64(data[entry])
                total += value if value == value else 0.0
                fractional |= value > np.floor(value)
                negative |= value < 0
            totals[major] = total
    return fractional != 0, negative != 0
