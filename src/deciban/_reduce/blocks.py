"""The sums of one block in memory."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from .._elementwise import can_compile
from .._types import Floats
from ..stats.codes import as_slice, members
from .containers import (
    DamagedError,
    RepeatedEntriesError,
    arrays,
    dense_values,
    frozen,
    is_csc,
    is_plain,
)
from .plan import Plan
from .sums import Sums
from .tiles import SPARSE_TILE, Tile, cut

COMPILE_ABOVE = 3_000_000  # elements; NumPy sums fewer in less time than numba takes to load


def jobs(block: Any, plan: Plan, matrix_size: int) -> tuple[Callable[[Tile], Sums], list[Tile]]:
    """The function that suits a block, and the tiles to call it on."""
    coefficients, packed = plan.coefficients(), sparse.issparse(block)
    if plan.careful or (not packed and matrix_size <= COMPILE_ABOVE) or not can_compile():
        return partial(_with_numpy, block, plan, coefficients), cut(
            block, replace(plan, careful=True)
        )
    features = np.empty((block.shape[0], 0)) if plan.features is None else plan.features
    work = partial(_sparse if packed else _dense, block, plan, coefficients, features)
    return work, cut(block, plan, dense_tile=SPARSE_TILE // 2)


@np.errstate(all="ignore")
def _with_numpy(block: Any, plan: Plan, coefficients: Floats, tile: Tile) -> Sums:
    sums, group = tile.empty_sums(plan)
    factor, weight, size, over_size = coefficients[tile.rows].T
    values = dense_values(block, tile.rows, plan.genes[tile.genes]).astype(np.float64, copy=False)
    sums.negative = plan.scale.abundances and bool((values < 0).any())
    values = plan.scale.undo(values)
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
    sums.by_group[0] = in_group @ (by_stratum(over_size) @ values)
    power = values
    for k in range(2 if plan.order == 3 else plan.order):
        power = power * values if k else power
        sums.powers[k] = by_stratum(weight) @ power
    if plan.order == 3:
        sums.powers[2] = by_stratum(size) @ values
    if plan.features is not None:
        for k, feature in enumerate(plan.features[tile.rows].T, plan.order):
            sums.powers[k] = by_stratum(feature) @ values
    return sums


def _dense(block: Any, plan: Plan, coefficients: Floats, features: Floats, tile: Tile) -> Sums:
    from .kernels import dense_sums

    sums, group = tile.empty_sums(plan)
    rows, columns = tile.rows, plan.genes[tile.genes]
    centre = np.zeros(len(columns)) if plan.centre is None else plan.centre[0, tile.genes].copy()
    first = int(columns[0])
    if not (is_plain(block) and isinstance(as_slice(columns), slice)):
        block = dense_values(block, rows, columns).astype(np.float64)
        coefficients, features = coefficients[rows], features[rows]
        first, rows = 0, np.arange(len(rows))
    sums.negative = dense_sums(
        frozen(block), first, rows, tile.bounds, group, plan.scale.log or None, coefficients,
        centre, features, plan.order, sums.powers, sums.by_group,
    )  # fmt: skip
    return sums


def _sparse(block: Any, plan: Plan, coefficients: Floats, features: Floats, tile: Tile) -> Sums:
    from .kernels import DAMAGED, NEGATIVE, REPEATS, SPARE, csc_sums, csr_sums

    sums, group = tile.empty_sums(plan)
    columns, n_columns = plan.genes[tile.genes], block.shape[1]
    shape = (0,) * (plan.order == 4), (0,) * features.shape[1]
    rest = group, plan.scale.log or None, coefficients, features, shape, sums.powers, sums.by_group
    if is_csc(block):
        stratum = np.full(len(plan.group) + 1, len(tile.strata), dtype=np.uint32)
        stratum[tile.strata] = np.arange(len(tile.strata))
        outcome = csc_sums(*arrays(block), columns, stratum[plan.stratum], *rest)
    else:
        position = None
        if len(columns) < n_columns:
            position = len(columns) + np.arange(n_columns, dtype=np.uint32) % SPARE
            position[columns] = np.arange(len(columns))
        outcome = csr_sums(*arrays(block), n_columns, tile.rows, tile.bounds, position, *rest)
    if outcome in (DAMAGED, REPEATS):
        raise DamagedError if outcome == DAMAGED else RepeatedEntriesError
    sums.negative = outcome == NEGATIVE
    return sums
