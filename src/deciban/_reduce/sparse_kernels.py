"""Compiled loops over a tile of mostly zeros.

They take plain sums and leave the rare cases to others: a NaN spreads to its gene's sums. Every
index is checked before it is used.
"""

import numpy as np
from numba import uint64

from .._compiled import formulas, inline, kernel  # noqa: F401 (for unit_and_size)
from .._compiled.instructions import add_four, prefetch
from .._types import Bools, Floats, Ints
from .lines import AT_ONCE, NEGATIVE, SOUND, checked, library, unlogged, without_zeros
from .plan import unit_and_size

Shape = tuple[tuple[int, ...], tuple[int, ...]]
"""An item if four powers are summed, and one for each feature. The length of a tuple is known when
compiling, so each layout of the slots gets its own loop, without branches."""

_FEW = 6  # genes for each entry of a stratum, from which only the slots in use are moved
LINE = 16  # entries in a cache line
SPARE = 64  # slots for unwanted columns, which would queue for a single one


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
    slots: Floats, counts: Ints, index: int, value: float, factor: float,
    weights: tuple[float, float, float], shape: Shape, features: Floats, row: int,
) -> None:  # fmt: skip
    """A gene's slots are adjacent, so that one instruction updates four of them."""
    at, (weight, size, over_size) = uint64(index) * uint64(_stride(shape)), weights
    counts[index] += 1
    if len(shape[0]):
        value *= factor
        higher = weight * value * value
        add_four(slots, at, value, (weight, 0.0, higher, 0.0), (0.0, weight, 0.0, higher))
        for feature in range(len(shape[1])):
            slots[at + uint64(4 + feature)] += value * features[row, feature]
    else:
        linear = factor, 0.0, factor * size, factor * over_size
        add_four(slots, at, value, linear, (0.0, factor * factor, 0.0, 0.0))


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
    data: Floats, indices: Ints, indptr: Ints, n_columns: int, is_dense: bool | None,
    rows: Ints, bounds: Ints, position: Ints | None,
    libraries: tuple[Floats, Floats], counted: Bools | None, wants: tuple[bool, bool, bool],
    log: float | None, coefficients: Floats, features: Floats, shape: Shape,
    powers: Floats, strata: Ints, by_group: Floats, groups: Ints,
) -> int:  # fmt: skip
    """Sum `rows`, which `bounds` cuts into strata. `position` maps columns to output genes.

    Unless `libraries` is empty, each row's is found on the way, and scales the row.
    """
    n_genes, outcome = powers.shape[2], SOUND
    slots, counts = _new_slots(n_genes + SPARE, shape), np.zeros(n_genes + SPARE, np.uint32)
    seen, values = np.full(n_columns, -1, np.int32), np.empty(n_columns)
    packed, places = np.empty(n_columns, data.dtype), np.empty(n_columns + AT_ONCE, indices.dtype)
    totals, least = libraries
    for stratum in range(len(strata)):
        n_entries = 0
        for i in range(bounds[stratum], bounds[stratum + 1]):
            row, to_next = rows[i], np.int64(indptr[rows[min(i + 1, len(rows) - 1)]])
            start, stop = np.int64(indptr[row]), np.int64(indptr[row + 1])
            line, columns = data[start:stop], indices[start:stop]
            if is_dense is not None:
                count = without_zeros(line, packed, places)
                line, columns = packed[:count], places[:count]
            else:
                found = checked(columns, seen, i)
                if found != SOUND:
                    return found
            negative, positive = unlogged(line, log, values)
            outcome |= NEGATIVE * negative
            for entry in range(0 if positive else len(line)):  # `_add` will count them all
                gene = columns[entry] if position is None else position[columns[entry]]
                counts[gene] -= not line[entry] > 0
            factor, weight, size, _ = coefficients[row]
            if len(totals):
                totals[row], least[row] = library(
                    values[: len(line)], columns, counted, wants[0], wants[2]
                )
                unit, own_size = unit_and_size(totals[row], least[row], *wants)
                factor, size = factor / unit, size * own_size
            weights, n_entries = (weight, size, 1 / size), n_entries + len(line)
            whole_lines = len(line) - len(line) % LINE
            for first in range(0, whole_lines, LINE):
                if is_dense is None:
                    prefetch(data, first + to_next)
                    prefetch(indices, first + to_next)
                for step in range(LINE):
                    at = uint64(first + step)
                    gene = columns[at] if position is None else position[columns[at]]
                    _add(slots, counts, gene, values[at], factor, weights, shape, features, row)
            for entry in range(uint64(whole_lines), uint64(len(line))):
                gene = columns[entry] if position is None else position[columns[entry]]
                _add(slots, counts, gene, values[entry], factor, weights, shape, features, row)
        own, members = (
            (strata[stratum], groups[stratum]),
            rows[bounds[stratum] : bounds[stratum + 1]],
        )
        if is_dense is not None or _FEW * n_entries > n_genes:
            _move_all(slots, counts, shape, powers, own[0], by_group, own[1])
            continue
        for row in members:
            for column in indices[indptr[row] : indptr[row + 1]]:
                gene = column if position is None else position[column]
                if gene < n_genes:
                    _move(slots, counts, gene, shape, powers, own[0], by_group, own[1], gene)
    return outcome


@kernel
def _move_all(
    slots: Floats, counts: Ints, shape: Shape,
    powers: Floats, stratum: int, by_group: Floats, group: int,
) -> None:  # fmt: skip
    genes, stride = range(uint64(powers.shape[2])), uint64(_stride(shape))
    for power in range(uint64(len(powers))):
        for gene in genes:
            powers[power, stratum, gene] += slots[gene * stride + power]
    if not len(shape[0]):
        for gene in genes:
            by_group[0, group, gene] += slots[gene * stride + uint64(3)]
    for gene in genes:
        by_group[1, group, gene] += counts[gene]
    slots[:], counts[:] = 0.0, 0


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
    seen, values = np.full(len(stratum_of), -1, np.int32), np.empty(len(stratum_of))
    for gene, column in enumerate(columns):
        line, rows = (
            data[indptr[column] : indptr[column + 1]],
            indices[indptr[column] : indptr[column + 1]],
        )
        found = checked(rows, seen, gene)
        if found != SOUND:
            return found
        if unlogged(line, log, values)[0] and (stratum_of[rows[line < 0]] < len(group)).any():
            outcome = NEGATIVE
        last = uint64(len(line) - 1)
        for entry in range(uint64(len(line))):
            row, later = rows[entry], uint64(rows[min(entry + uint64(LINE), last)])
            prefetch(coefficients, uint64(4) * later)
            prefetch(stratum_of, later)
            weights = coefficients[row, 1], coefficients[row, 2], coefficients[row, 3]
            index = stratum_of[row] * uint64(copies) + (entry & uint64(copies - 1))
            value, factor = values[entry], coefficients[row, 0]
            _add(slots, counts, index, value, factor, weights, shape, features, row)
            if not value > 0:
                counts[index] -= 1
        for stratum, own in enumerate(group):
            for copy in range(stratum * copies, (stratum + 1) * copies):
                _move(slots, counts, copy, shape, powers, stratum, by_group, own, gene)
    return outcome
