"""Compiled loops over a tile of the matrix.

They take plain sums and leave the rare cases to others: a NaN spreads to its gene's sums. Every
index is checked before it is used. Indices are unsigned, which spares numba's test for negative
ones. An argument that may be None is settled when compiling, and costs nothing in the loop.
"""

from math import factorial
from typing import Any

import numpy as np
from numba import uint64

from .._compiled import inline, kernel, vectorised
from .._types import Bools, Floats, Ints
from .._compiled.instructions import add_four, prefetch

Shape = tuple[tuple[int, ...], tuple[int, ...]]
"""An item if four powers are summed, and one for each feature. The length of a tuple is known when
compiling, so each layout of the slots gets its own loop, without branches."""

SOUND, NEGATIVE, REPEATS, DAMAGED = range(4)
LINE = 16  # entries in a cache line
SPARE = 64  # slots for unwanted columns, which would queue for a single one
_SERIES = tuple(1 / factorial(k) for k in range(11, 0, -1))


@vectorised
def _expm1(x: float) -> float:
    """To 13 digits up to 30. Unlike the library's, it is only arithmetic, and so vectorises."""
    x, value = x / 64, 0.0
    for coefficient in _SERIES:
        value = (value + coefficient) * x
    for _ in range(6):
        value *= value + 2
    return value


@vectorised
def _undo_log(line: Floats, log: float, out: Floats) -> Floats:
    for entry in range(len(line)):
        out[entry] = _expm1(line[entry] * log)
    return out[: len(line)]


@kernel
def _checked(line: Floats, indices: Ints, seen: Ints, mark: int) -> int:
    """Whether a line's indices are in range and distinct. `seen` must not hold `mark` yet."""
    negative, unsorted = len(line) > 0 and line[0] < 0, False
    for entry in range(uint64(1), uint64(len(line))):
        negative |= line[entry] < 0
        unsorted |= indices[entry] <= indices[entry - uint64(1)]
    if len(line) and indices[-1] >= len(seen):
        return DAMAGED
    for index in indices[: len(indices) * unsorted]:
        if index >= len(seen) or seen[index] == mark:
            return DAMAGED if index >= len(seen) else REPEATS
        seen[index] = mark
    return NEGATIVE if negative else SOUND


@inline
def _stride(shape: Shape) -> int:
    return 4 + len(shape[1])


@inline
def _new_slots(count: int, shape: Shape) -> Floats:
    spare = np.zeros(count * _stride(shape) + 8)
    start = (-np.int64(spare.ctypes.data) % 64) // 8  # so that no update straddles cache lines
    return spare[start : start + count * _stride(shape)]


@inline
def _add(
    slots: Floats, counts: Ints, index: int, value: float, weights: tuple[float, float, float],
    shape: Shape, features: Floats, row: int,
) -> None:  # fmt: skip
    """A gene's slots are adjacent, so that one instruction updates four of them."""
    at = uint64(index) * uint64(_stride(shape))
    counts[index] += value > 0
    if len(shape[0]):
        square, weight = value * value, weights[0]
        add_four(
            slots,
            at,
            value,
            (weight, 0.0, weight * square, 0.0),
            (0.0, weight, 0.0, weight * square),
        )
        for feature in range(len(shape[1])):
            slots[at + uint64(4 + feature)] += value * features[row, feature]
    else:
        add_four(slots, at, value, (1.0, 0.0, weights[1], weights[2]), (0.0, 1.0, 0.0, 0.0))


@inline
def _move(
    slots: Floats, counts: Ints, index: int, shape: Shape,
    powers: Floats, stratum: int, by_group: Floats, group: int, gene: int,
) -> None:  # fmt: skip
    """Move one set of slots to the output."""
    at = index * _stride(shape)
    for power in range(len(powers)):
        powers[power, stratum, gene] += slots[at + power]
    by_group[0, group, gene] += 0.0 if len(shape[0]) else slots[at + 3]
    by_group[1, group, gene] += counts[index]
    for slot in range(_stride(shape)):
        slots[at + slot] = 0.0
    counts[index] = 0


@kernel
def csr_sums(
    data: Floats, indices: Ints, indptr: Ints, n_columns: int, rows: Ints, bounds: Ints,
    position: Ints | None, group: Ints, log: float | None, coefficients: Floats, features: Floats,
    shape: Shape, powers: Floats, by_group: Floats,
) -> int:  # fmt: skip
    """Sum `rows`, which `bounds` cuts into strata. `position` maps columns to output genes."""
    n_genes, outcome = powers.shape[2], SOUND
    slots, counts = _new_slots(n_genes + SPARE, shape), np.zeros(n_genes + SPARE, np.uint32)
    seen, undone = np.full(n_columns, -1, np.int32), np.empty(n_columns)
    for stratum, own in enumerate(group):
        for i in range(bounds[stratum], bounds[stratum + 1]):
            row = rows[i]
            start, stop = np.int64(indptr[row]), np.int64(indptr[row + 1])
            line, columns = data[start:stop], indices[start:stop]
            outcome = max(outcome, _checked(line, columns, seen, i))
            if outcome > NEGATIVE:
                return outcome
            if log is not None:
                _undo_log(line, log, undone)
            factor, to_next = coefficients[row, 0], indptr[rows[min(i + 2, len(rows) - 1)]]
            weights = coefficients[row, 1], coefficients[row, 2], coefficients[row, 3]
            whole_lines = len(line) - len(line) % LINE
            for first in range(0, whole_lines, LINE):
                prefetch(data, first + to_next)
                prefetch(indices, first + to_next)
                for step in range(LINE):
                    at = uint64(first + step)
                    gene = columns[at] if position is None else position[columns[at]]
                    value = (np.float64(line[at]) if log is None else undone[at]) * factor
                    _add(slots, counts, gene, value, weights, shape, features, row)
            for entry in range(uint64(whole_lines), uint64(len(line))):
                gene = columns[entry] if position is None else position[columns[entry]]
                value = (np.float64(line[entry]) if log is None else undone[entry]) * factor
                _add(slots, counts, gene, value, weights, shape, features, row)
        for gene in range(n_genes):
            _move(slots, counts, gene, shape, powers, stratum, by_group, own, gene)
    return outcome


@kernel
def csc_sums(
    data: Floats, indices: Ints, indptr: Ints, columns: Ints, stratum_of: Ints, group: Ints,
    log: float | None, coefficients: Floats, features: Floats, shape: Shape,
    powers: Floats, by_group: Floats,
) -> int:  # fmt: skip
    """Sum `columns`. Rows that are left out belong to one stratum past the last."""
    # With few strata, each sum would wait for its last update. So entries take turns at copies.
    copies, outcome = 4 if len(group) <= 16 else 1, SOUND
    size = (len(group) + 1) * copies
    slots, counts = _new_slots(size, shape), np.zeros(size, np.uint32)
    seen, undone = np.full(len(stratum_of), -1, np.int32), np.empty(len(stratum_of))
    for gene, column in enumerate(columns):
        line, rows = (
            data[indptr[column] : indptr[column + 1]],
            indices[indptr[column] : indptr[column + 1]],
        )
        found = _checked(line, rows, seen, gene)
        if found > NEGATIVE:
            return found
        if found == NEGATIVE and (stratum_of[rows[line < 0]] < len(group)).any():
            outcome = NEGATIVE
        if log is not None:
            _undo_log(line, log, undone)
        for entry in range(uint64(len(line))):
            row = rows[entry]
            value = (np.float64(line[entry]) if log is None else undone[entry]) * coefficients[
                row, 0
            ]
            weights = coefficients[row, 1], coefficients[row, 2], coefficients[row, 3]
            index = stratum_of[row] * uint64(copies) + (entry & uint64(copies - 1))
            _add(slots, counts, index, value, weights, shape, features, row)
        for stratum, own in enumerate(group):
            for copy in range(stratum * copies, (stratum + 1) * copies):
                _move(slots, counts, copy, shape, powers, stratum, by_group, own, gene)
    return outcome


@vectorised
def dense_sums(
    matrix: Floats, first: int, rows: Ints, bounds: Ints, group: Ints, log: float | None,
    coefficients: Floats, centre: Floats, features: Floats, order: int,
    powers: Floats, by_group: Floats,
) -> bool:  # fmt: skip
    """Sum `rows` over the columns from `first`, and return whether any value is negative."""
    negative, values, spare = False, np.empty(len(centre)), np.zeros(len(centre))
    for stratum, own in enumerate(group):
        sums, squares = powers[0, stratum], powers[1, stratum] if order > 1 else spare
        for row in rows[bounds[stratum] : bounds[stratum + 1]]:
            line, positives = matrix[row, first : first + len(centre)], by_group[1, own]
            factor, weight, size, over_size = coefficients[row]
            for gene in range(len(centre)):
                value = np.float64(line[gene]) if log is None else _expm1(line[gene] * log)
                negative |= bool(value < 0)
                positives[gene] += value > 0
                values[gene] = value = value * factor - centre[gene]
                sums[gene] += value * weight
                squares[gene] += value * value * weight
            if order == 4:
                cubes, fourths = powers[2, stratum], powers[3, stratum]
                for gene in range(len(centre)):
                    cube = values[gene] * values[gene] * values[gene] * weight
                    cubes[gene] += cube
                    fourths[gene] += cube * values[gene]
            else:
                products, normalised = powers[2, stratum] if order == 3 else spare, by_group[0, own]
                for gene in range(len(centre)):
                    products[gene] += values[gene] * size
                    normalised[gene] += values[gene] * over_size
            for feature in range(features.shape[1]):
                products, by = powers[order + feature, stratum], features[row, feature]
                for gene in range(len(centre)):
                    products[gene] += values[gene] * by
    return negative


@kernel
def _bits(value: float) -> Any:
    return np.float64(value).view(np.int64)


@kernel
def _from_bits(bits: int) -> float:
    return np.int64(bits).view(np.float64)


@vectorised
def row_libraries(
    data: Floats, indices: Ints, indptr: Ints, used: Bools, counted: Bools | None,
    log: float | None, wants_totals: bool, wants_least: bool, totals: Floats, least: Floats,
) -> bool:  # fmt: skip
    """Of a CSR block. Returns whether its indices are in range."""
    for row in np.flatnonzero(used):
        line, columns = data[indptr[row] : indptr[row + 1]], indices[indptr[row] : indptr[row + 1]]
        if counted is not None and len(line) and columns.max() >= len(counted):
            return False
        if wants_totals:
            total = 0.0
            for entry in range(uint64(len(line))):
                value = np.float64(line[entry])
                wanted = value > 0 if counted is None else (value > 0) & counted[columns[entry]]
                total += (value if log is None else _expm1(value * log)) if wanted else 0.0
            totals[row], least[row] = total, 1.0 if total > 0 else np.inf
        if wants_least:
            # The bits of positive floats are in their order, and a minimum of integers vectorises.
            lowest = _bits(np.inf)
            for entry in range(uint64(len(line))):
                value = np.float64(line[entry])
                wanted = value > 0 if counted is None else (value > 0) & counted[columns[entry]]
                lowest = min(lowest, _bits(value if wanted else np.inf))
            least[row] = _from_bits(lowest)
    return True


@kernel
def column_libraries(
    data: Floats, indices: Ints, indptr: Ints, counted: Bools, log: float | None,
    totals: Floats, least: Floats,
) -> bool:  # fmt: skip
    """Of a CSC block. Returns whether its indices are in range."""
    for column in np.flatnonzero(counted):
        for entry in range(uint64(indptr[column]), uint64(indptr[column + 1])):
            row, value = indices[entry], np.float64(data[entry])
            if row >= len(totals):
                return False
            if value > 0:
                totals[row] += value if log is None else _expm1(value * log)
                least[row] = min(least[row], value)
    return True
