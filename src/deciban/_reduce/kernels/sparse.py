"""Loops that sum a tile of mostly zeros. They return SOUND, NEGATIVE, REPEATS or DAMAGED.

`coefficients` has a row for each observation: its factor, weight, size and inverse size.
"""

from typing import NamedTuple

import numpy as np

from ..._numerics.compiled import helper, kernel, uint64
from ..._numerics.compiled.formulas import make_callable
from ..._types import Bools, Floats, Ints
from ..containers import frozen
from ..plan import unit_and_size
from .lines import NEGATIVE, SOUND, check_indices, library, pack, unlog_and_check
from .slots import Slots, add, add_products, move

make_callable(unit_and_size)


class Scratch(NamedTuple):
    """Room for one line: for the indices seen in it, its unlogged values, and its genes."""

    seen: Ints
    values: Floats
    genes: Ints
    all_genes: Ints

    @classmethod
    def of(cls, length: int, indices: Ints) -> Scratch:
        genes = np.empty(length, indices.dtype), frozen(np.arange(length, dtype=indices.dtype))
        return cls(np.full(length, -1, np.int32), np.empty(length), *genes)


@kernel
def csr_sums(
    data: Floats, indices: Ints, indptr: Ints, packed: tuple[Floats, Ints] | None,
    rows: Ints, bounds: Ints, is_light: Bools, position: Ints,
    libraries: tuple[Floats, Floats], counted: Bools, wants: tuple[bool, bool, bool],
    log: float, coefficients: Floats, features: Floats | None, order: int,
    slots: Slots, scratch: Scratch, powers: Floats, strata: Ints, by_group: Floats, groups: Ints,
) -> int:  # fmt: skip
    """Sum `rows`, which `bounds` cuts into strata, into those strata's `strata` and `groups`.

    A dense block has no `indices`, but room for a row's `packed` values and columns. `position`
    maps columns to slots, or is empty if all columns are summed. A stratum `is_light` if it has so
    few entries that emptying each row's slots is quicker than visiting all slots. Unless
    `libraries` is empty, each row's total and least value are found on the way, and scale the row.
    """
    n_genes, outcome, values = powers.shape[2], SOUND, scratch.values
    totals, least = libraries
    for k in range(len(strata)):
        for i in range(bounds[k], bounds[k + 1]):
            row = rows[i]
            line = data[indptr[row] : indptr[row + 1]]
            columns = indices[indptr[row] : indptr[row + 1]]
            if packed is not None:
                count = pack(line, packed[0], packed[1])
                line, columns = packed[0][:count], packed[1][:count]
            all_positive, is_sorted = unlog_and_check(line, columns, log, values)
            found = check_indices(columns, is_sorted, scratch.seen, i)
            if found != SOUND:
                return found

            factor, weight, size = coefficients[row, 0], coefficients[row, 1], coefficients[row, 2]
            if len(totals):
                total, lowest = library(values[: len(line)], columns, counted)
                totals[row], least[row] = total, lowest
                unit, library_size = unit_and_size(total, lowest, wants[0], wants[1], wants[2])
                factor, size = factor / unit, size * library_size
            genes = columns
            if len(position):
                for entry in range(uint64(len(line))):
                    scratch.genes[entry] = position[columns[entry]]
                genes = scratch.genes[: len(line)]
            _add_row(slots, values, genes, factor, weight, size, order)
            if features is not None:
                for entry in range(uint64(len(line))):
                    add_products(slots, genes[entry], values[entry] * factor, features, row)
            if not all_positive:  # stored zeros, negative values or NaN, which are rare
                for entry in range(len(line)):
                    slots.counts[genes[entry]] -= not line[entry] > 0
                    if line[entry] < 0 and genes[entry] < n_genes:
                        outcome = NEGATIVE

            if is_light[k] or i == bounds[k + 1] - 1:
                filled = genes if is_light[k] else scratch.all_genes[:n_genes]
                _move_genes(slots, filled, order, powers, strata[k], by_group, groups[k])
    return outcome


@helper
def _move_genes(
    slots: Slots, genes: Ints, order: int,
    powers: Floats, stratum: int, by_group: Floats, group: int,
) -> None:  # fmt: skip
    """Move some genes' slots to the output. The spare slots of unwanted columns stay behind."""
    for gene in genes:
        if gene < powers.shape[2]:
            move(slots, gene, order, powers, uint64(stratum), by_group, uint64(group), gene)


@helper
def _add_row(
    slots: Slots, values: Floats, genes: Ints,
    factor: float, weight: float, size: float, order: int,
) -> None:  # fmt: skip
    """Add a row's values to their genes' slots.

    Four genes are looked up before any is updated, so that the processor can overlap the updates.
    """
    over_size, n_fours = 1 / size, uint64(len(genes) // 4)
    for step in range(n_fours):
        at = uint64(4) * step
        four = genes[at], genes[at + uint64(1)], genes[at + uint64(2)], genes[at + uint64(3)]
        for k in range(uint64(4)):
            add(slots, four[k], values[at + k] * factor, weight, size, over_size, order)
    for entry in range(uint64(4) * n_fours, uint64(len(genes))):
        add(slots, genes[entry], values[entry] * factor, weight, size, over_size, order)


@kernel
def csc_sums(
    data: Floats, indices: Ints, indptr: Ints, columns: Ints, slot_of: Ints, n_copies: int,
    log: float, coefficients: Floats, features: Floats | None, order: int,
    slots: Slots, scratch: Scratch, powers: Floats, by_group: Floats, groups: Ints,
) -> int:  # fmt: skip
    """Sum `columns`. `slot_of` maps rows to slots, of which each stratum has `n_copies` sets.

    Rows that are left out have slots past those of the last stratum.
    """
    outcome, values, n_slots = SOUND, scratch.values, len(groups) * n_copies
    for gene in range(len(columns)):
        start, stop = indptr[columns[gene]], indptr[columns[gene] + 1]
        line, rows = data[start:stop], indices[start:stop]
        all_positive, is_sorted = unlog_and_check(line, rows, log, values)
        found = check_indices(rows, is_sorted, scratch.seen, gene)
        if found != SOUND:
            return found
        for entry in range(uint64(len(line))):
            row = rows[entry]
            x, weight = values[entry] * coefficients[row, 0], coefficients[row, 1]
            add(slots, slot_of[row], x, weight, coefficients[row, 2], coefficients[row, 3], order)
        if features is not None:
            for entry in range(uint64(len(line))):
                row = rows[entry]
                add_products(
                    slots, slot_of[row], values[entry] * coefficients[row, 0], features, row
                )
        if not all_positive:
            for entry in range(len(line)):
                slots.counts[slot_of[rows[entry]]] -= not line[entry] > 0
                if line[entry] < 0 and slot_of[rows[entry]] < n_slots:
                    outcome = NEGATIVE
        for stratum in range(len(groups)):
            group = uint64(groups[stratum])
            for at in range(stratum * n_copies, (stratum + 1) * n_copies):
                move(
                    slots, uint64(at), order, powers, uint64(stratum), by_group, group, uint64(gene)
                )
    return outcome
