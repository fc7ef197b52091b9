"""The sums of one tile, by NumPy or by the kernel that suits its block."""

from typing import Any

import numpy as np
from scipy import sparse

from .._numerics.codes import as_slice, members
from .._types import Floats
from .containers import DamagedError, RepeatedEntriesError, arrays, dense_values, frozen, is_plain
from .plan import Plan
from .sums import Libraries, Sums
from .tiles import Tile

_SPARE_SLOTS = 64  # for unwanted columns, whose updates would queue for a single slot
_LIGHT = 1 / 6  # entries for each gene, below which a stratum's slots are quicker found than swept
# In a column of few strata, each update would wait for the last one. So rows take turns at copies.
_FEW_STRATA, _COPIES = 16, 4


@np.errstate(all="ignore")
def with_numpy(block: Any, plan: Plan, coefficients: Floats, tile: Tile) -> Sums:
    """Sum a tile of any block. If the plan is `careful`, NaN is left out and tallied."""
    sums, group = tile.empty_sums(plan)
    factor, weight, size, over_size = coefficients[tile.rows].T
    stored = dense_values(block, tile.rows, plan.genes[tile.genes]).astype(np.float64, copy=False)
    sums.negative = plan.scale.abundances and bool((stored < 0).any())
    values = plan.scale.undo(stored)
    values *= factor[:, None]

    def by_stratum(weights: Floats) -> Any:
        return sparse.csr_array((weights, np.arange(len(values)), tile.bounds))

    in_group, ones = members(group), np.ones(len(values))
    sums.by_group[1] = in_group @ (by_stratum(ones) @ (values > 0))
    if plan.centre is not None:
        centre = plan.centre[:, tile.genes]
        values -= centre if len(centre) == 1 else centre[plan.stratum[tile.rows]]
    if (missing := np.isnan(values)).any() and plan.careful:
        values[missing] = 0
        tallies = ones, weight * size, weight * size**2
        sums.missing = np.array([by_stratum(tally) @ missing for tally in tallies])
    power = values
    for k in range(2 if plan.order == 3 else plan.order):
        power = power * values if k else power
        sums.powers[k] = by_stratum(weight) @ power
    if plan.order == 3:
        sums.powers[2] = by_stratum(size) @ values
        sums.by_group[0] = in_group @ (by_stratum(over_size) @ values)
    if plan.features is not None:
        for k, feature in enumerate(plan.features[tile.rows].T, plan.order):
            sums.powers[k] = by_stratum(feature) @ values
    return sums


def dense(block: Any, plan: Plan, coefficients: Floats, tile: Tile) -> Sums:
    """Sum a tile of a dense block, where it lies if the loop can read it there."""
    from .kernels.dense import AT_ONCE, dense_sums

    sums, groups = tile.empty_sums(plan)
    rows, columns = tile.rows, plan.genes[tile.genes]
    centre = np.zeros(len(columns)) if plan.centre is None else plan.centre[0, tile.genes].copy()
    first, features = int(columns[0]), plan.features
    if not (is_plain(block) and isinstance(as_slice(columns), slice)):
        block = dense_values(block, rows, columns).astype(np.float64, order="C", copy=False)
        coefficients, features = coefficients[rows], None if features is None else features[rows]
        first, rows = 0, np.arange(len(rows))
    sums.negative = dense_sums(
        frozen(block), first, rows, tile.bounds, groups, centre,
        plan.scale.log or None, coefficients, features, (0,) * plan.order,
        np.empty((AT_ONCE, len(columns))), sums.powers, sums.by_group,
    )  # fmt: skip
    return sums


def sparse_rows(
    block: Any, plan: Plan, coefficients: Floats, libraries: Libraries | None, total: Sums | None,
    tile: Tile,
) -> Sums:  # fmt: skip
    """Sum a tile of whole rows, of a CSR block or of a dense one that is mostly zero.

    The rows' `libraries` are filled in on the way, if they are given. What no other tile has a
    part in goes straight into the `total`, if that is given.
    """
    from .kernels.slots import Slots
    from .kernels.sparse import Scratch, csr_sums

    n_genes, n_columns, position = len(plan.genes), block.shape[1], np.empty(0, np.uint32)
    if n_genes < n_columns:
        position = n_genes + np.arange(n_columns, dtype=np.uint32) % _SPARE_SLOTS
        position[plan.genes] = np.arange(n_genes)
    data, indices, indptr = arrays(block)
    n_entries = np.add.reduceat(indptr[tile.rows + 1] - indptr[tile.rows], tile.bounds[:-1])
    is_dense = not sparse.issparse(block)
    packed = (np.empty(n_columns, data.dtype), np.empty(n_columns, np.uint32)) if is_dense else None
    is_light = n_entries < _LIGHT * n_genes
    counted = np.empty(0, bool) if plan.counted is None or plan.counted.all() else plan.counted
    libraries = libraries or Libraries.empty(slice(0, 0))
    sums, targets = tile.sums_beside(total, plan)
    outcome = csr_sums(
        data, indices, indptr, packed, tile.rows, tile.bounds, is_light, position,
        (libraries.totals, libraries.least), counted, plan.wants,
        float(plan.scale.log), coefficients, plan.features, plan.order,
        Slots.zeros(n_genes + _SPARE_SLOTS, plan.n_features), Scratch.of(n_columns, indices),
        *targets,
    )  # fmt: skip
    return _checked(sums, outcome)


def sparse_columns(block: Any, plan: Plan, coefficients: Floats, tile: Tile) -> Sums:
    """Sum a tile of whole columns of a CSC block."""
    from .kernels.slots import Slots
    from .kernels.sparse import Scratch, csc_sums

    sums, groups = tile.empty_sums(plan)
    n_rows, n_strata = block.shape[0], len(tile.strata)
    n_copies = _COPIES if n_strata <= _FEW_STRATA else 1
    place = np.full(len(plan.group) + 1, n_strata, dtype=np.uint32)  # the last is for stratum -1
    place[tile.strata] = np.arange(n_strata)
    slot_of = place[plan.stratum] * n_copies + (np.arange(n_rows, dtype=np.uint32) & n_copies - 1)
    data, indices, indptr = arrays(block)
    outcome = csc_sums(
        data, indices, indptr, plan.genes[tile.genes], slot_of, n_copies,
        float(plan.scale.log), coefficients, plan.features, plan.order,
        Slots.zeros((n_strata + 1) * n_copies, plan.n_features), Scratch.of(n_rows, indices),
        sums.powers, sums.by_group, groups,
    )  # fmt: skip
    return _checked(sums, outcome)


def _checked(sums: Sums, outcome: int) -> Sums:
    from .kernels.lines import DAMAGED, NEGATIVE, REPEATS

    if outcome in (DAMAGED, REPEATS):
        raise DamagedError if outcome == DAMAGED else RepeatedEntriesError
    sums.negative = outcome == NEGATIVE
    return sums
