"""Compiled loops over a tile of the matrix.

They take plain sums and leave the rare cases to others: a NaN spreads to its gene's sums, and a
repeated index makes a sparse kernel return False. Indices are unsigned, which spares numba's
test for negative ones.
"""

from typing import Any

import numpy as np
from numba import njit, uint64

from .._types import Floats, Ints
from .instructions import add_four, prefetch

kernel: Any = njit(nogil=True, cache=True, error_model="numpy")
inline: Any = njit(inline="always")

Shape = tuple[tuple[int, ...], tuple[int, ...]]
"""An item for each power above the second, and one for each feature. The length of a tuple is
known when compiling, so each layout of the slots gets its own loop, without branches."""

LINE = 16  # entries in a cache line
SPARE = 64  # slots for unwanted columns, which would queue for a single one
SAMPLED = 64  # the first rows of a level, in which positive minima are looked for


@inline
def _stride(shape: Shape) -> int:
    """A gene's slots are adjacent: four powers, or two and a count, and then features."""
    return max(4, (4 if len(shape[0]) else 3) + len(shape[1]))


@inline
def _new_slots(count: int, shape: Shape) -> Floats:
    spare = np.zeros(count * _stride(shape) + 8)
    start = (-np.int64(spare.ctypes.data) % 64) // 8  # so that no update straddles cache lines
    return spare[start : start + count * _stride(shape)]


@inline
def _add(
    slots: Floats, counts: Ints, index: int, value: float, shape: Shape, features: Floats, row: int
) -> None:
    at, square, n_features = uint64(index) * uint64(_stride(shape)), value * value, len(shape[1])
    if len(shape[0]):
        add_four(slots, at, (value, square, square * value, square * square))
        counts[index] += 1
        for feature in range(n_features):
            slots[at + uint64(4 + feature)] += value * features[row, feature]
    else:
        add_four(slots, at, (value, square, 1.0, value * features[row, 0] if n_features else 0.0))
        for feature in range(1, n_features):
            slots[at + uint64(3 + feature)] += value * features[row, feature]


@inline
def _move(
    slots: Floats, counts: Ints, index: int, shape: Shape, order: int,
    powers: Floats, stratum: int, gene: int,
) -> float:  # fmt: skip
    """Move one set of slots to the output, and return how many values it had taken."""
    at, count = index * _stride(shape), np.float64(counts[index])
    for power in range(order):
        powers[power, stratum, gene] += slots[at + power]
    for feature in range(len(shape[1])):
        powers[order + feature, stratum, gene] += slots[at + (4 if len(shape[0]) else 3) + feature]
    if not len(shape[0]):
        count = slots[at + 2]
    for slot in range(_stride(shape)):
        slots[at + slot] = 0.0
    counts[index] = 0
    return count


@kernel
def _repeats(indices: Ints, seen: Ints, mark: int) -> bool:
    """Whether an index comes twice. `seen` must not hold `mark` yet."""
    descents = 0
    for entry in range(len(indices) - 1):
        descents += indices[entry + 1] <= indices[entry]
    if descents:
        for index in indices:
            if seen[index] == mark:
                return True
            seen[index] = mark
    return False


@kernel
def csr_sums(
    data: Floats, indices: Ints, indptr: Ints, n_columns: int,
    rows: Ints, bounds: Ints, level: Ints, position: Ints | None,
    scale: Floats, features: Floats, order: int, shape: Shape,
    powers: Floats, stored: Floats, lowest: Floats,
) -> bool:  # fmt: skip
    """Sum `rows`, which `bounds` cuts into strata. `position` maps columns to output genes.

    `lowest` gets every negative value, but only a sample of the positive ones.
    """
    n_genes = powers.shape[2]
    slots, counts = _new_slots(n_genes + SPARE, shape), np.zeros(n_genes + SPARE, np.uint32)
    seen, level_start = np.full(n_columns, -1, np.int32), 0
    for stratum, own in enumerate(level):
        level_start = level_start if stratum and own == level[stratum - 1] else bounds[stratum]
        for i in range(bounds[stratum], bounds[stratum + 1]):
            row = rows[i]
            start, stop, factor = np.int64(indptr[row]), np.int64(indptr[row + 1]), scale[row]
            unusual = i - level_start < SAMPLED or (start < stop and data[start] <= 0)
            unsorted = False
            for entry in range(uint64(start + 1), uint64(stop)):
                unusual |= data[entry] <= 0
                unsorted |= indices[entry] <= indices[entry - uint64(1)]
            if unsorted and _repeats(indices[start:stop], seen, i):
                return False

            lines_end = start if unusual else stop - (stop - start) % LINE
            to_next = indptr[rows[min(i + 2, len(rows) - 1)]] - start
            for line in range(start, lines_end, LINE):
                prefetch(data, line + to_next)
                prefetch(indices, line + to_next)
                for step in range(LINE):
                    at = uint64(line + step)
                    gene = indices[at] if position is None else position[indices[at]]
                    value = np.float64(data[at]) * factor
                    _add(slots, counts, gene, value, shape, features, row)
            for entry in range(uint64(lines_end), uint64(stop)):
                gene = indices[entry] if position is None else position[indices[entry]]
                value = np.float64(data[entry]) * factor
                if value != 0 and gene < n_genes:
                    _add(slots, counts, gene, value, shape, features, row)
                    lowest[own, gene] = min(lowest[own, gene], value)
        for index in range(n_genes):
            stored[own, index] += _move(slots, counts, index, shape, order, powers, stratum, index)
    return True


@kernel
def csc_sums(
    data: Floats, indices: Ints, indptr: Ints, columns: Ints, stratum_of: Ints, level: Ints,
    scale: Floats | None, features: Floats, order: int, shape: Shape,
    powers: Floats, stored: Floats, lowest: Floats,
) -> bool:  # fmt: skip
    """Sum `columns`. Rows that are left out belong to one stratum past the last."""
    # With few strata, each sum would wait for its last update. So entries take turns at copies.
    copies = 4 if len(level) <= 16 else 1
    size = (len(level) + 1) * copies
    slots, counts, least = _new_slots(size, shape), np.zeros(size, np.uint32), np.empty(size)
    seen = np.full(len(stratum_of), -1, np.int32)
    for gene, column in enumerate(columns):
        start, stop = indptr[column], indptr[column + 1]
        if _repeats(indices[start:stop], seen, gene):
            return False
        least[:] = np.inf
        for entry in range(uint64(start), uint64(stop)):
            row, value = indices[entry], np.float64(data[entry])
            if value != 0:
                value = value if scale is None else value * scale[row]
                index = stratum_of[row] * uint64(copies) + (entry & uint64(copies - 1))
                _add(slots, counts, index, value, shape, features, row)
                if value < least[index]:
                    least[index] = value
        for stratum, own in enumerate(level):
            for copy in range(stratum * copies, (stratum + 1) * copies):
                stored[own, gene] += _move(slots, counts, copy, shape, order, powers, stratum, gene)
                lowest[own, gene] = min(lowest[own, gene], least[copy])
    return True


@kernel
def _note_lowest(lines: tuple[Floats, ...], zeros: Ints, lowest: Floats, ties: Ints) -> None:
    for gene in range(len(lowest)):
        least, n_zero, n_least = lowest[gene], 0, 0
        for line in lines:
            least = line[gene] if line[gene] < least else least
            n_zero += line[gene] == 0
        for line in lines:
            n_least += line[gene] == least
        ties[gene] = n_least + (ties[gene] if least == lowest[gene] else 0)
        zeros[gene] += n_zero
        lowest[gene] = least


@kernel
def _add_powers(
    lines: tuple[Floats, ...], factors: tuple[float, ...], centre: Floats, higher: bool,
    odd: Floats, even: Floats,
) -> None:  # fmt: skip
    """Add the first and second powers of some rows or, if `higher`, the third and fourth."""
    for gene in range(len(centre)):
        odd_sum = even_sum = 0.0
        for i in range(len(lines)):
            deviation = lines[i][gene] * factors[i] - centre[gene]
            power = deviation**3 if higher else deviation
            odd_sum, even_sum = odd_sum + power, even_sum + power * deviation
        odd[gene] += odd_sum
        even[gene] += even_sum


@inline
def _add_rows(
    lines: tuple[Floats, ...], factors: tuple[float, ...], centre: Floats, order: int,
    powers: Floats, stratum: int, spare: Floats, floor: tuple[Ints, Floats, Ints],
) -> None:  # fmt: skip
    _note_lowest(lines, floor[0], floor[1], floor[2])
    squares = powers[1, stratum] if order > 1 else spare
    _add_powers(lines, factors, centre, False, powers[0, stratum], squares)
    if order == 4:
        _add_powers(lines, factors, centre, True, powers[2, stratum], powers[3, stratum])


@kernel
def dense_sums(
    matrix: Floats, first: int, rows: Ints, bounds: Ints, level: Ints,
    scale: Floats, centre: Floats, features: Floats, order: int,
    powers: Floats, zeros: Ints, lowest: Floats, ties: Ints,
) -> None:  # fmt: skip
    """Sum `rows` over the columns from `first`. Four rows at a time spare most memory traffic."""
    genes, spare = slice(first, first + len(centre)), np.zeros(len(centre))
    for stratum, own in enumerate(level):
        i, end = bounds[stratum], bounds[stratum + 1]
        floor = zeros[own], lowest[own], ties[own]
        while i < end:
            a = rows[i]
            if end - i >= 4:
                b, c, d = rows[i + 1], rows[i + 2], rows[i + 3]
                four = matrix[a, genes], matrix[b, genes], matrix[c, genes], matrix[d, genes]
                factors = scale[a], scale[b], scale[c], scale[d]
                _add_rows(four, factors, centre, order, powers, stratum, spare, floor)
            else:
                _add_rows(
                    (matrix[a, genes],), (scale[a],), centre, order, powers, stratum, spare, floor
                )
            for row in rows[i : i + (4 if end - i >= 4 else 1)]:
                for feature in range(features.shape[1]):
                    product, values = powers[order + feature, stratum], matrix[row, genes]
                    weight, factor = features[row, feature], scale[row]
                    for gene in range(len(centre)):
                        product[gene] += weight * (values[gene] * factor - centre[gene])
                i += 1


@njit(nogil=True, cache=True, fastmath={"reassoc", "nsz"})
def sparse_totals(
    data: Floats, indices: Ints, indptr: Ints, by_row: bool, used: Ints, totals: Floats
) -> tuple[bool, bool]:
    """Total the used rows, skipping NaN. Returns whether any value is fractional, or negative."""
    fractional = negative = False
    for major in range(len(indptr) - 1):
        entries = range(uint64(indptr[major]), uint64(indptr[major + 1]))
        if not by_row:
            for entry in entries:
                row, value = indices[entry], np.float64(data[entry])
                if used[row] and value == value:
                    totals[row] += value
                    fractional |= bool(value > np.floor(value))
                    negative |= bool(value < 0)
        elif used[major]:
            total = 0.0
            for entry in entries:
                value = np.float64(data[entry])
                total += value if value == value else 0.0
                fractional |= bool(value > np.floor(value))
                negative |= bool(value < 0)
            totals[major] = total
    return fractional, negative
