"""The sums of one block in memory."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from .._elementwise import can_compile
from .._threads import in_threads
from .._types import Floats
from ..stats.codes import as_slice, members
from .containers import (
    COMPILE_ABOVE,
    DamagedError,
    RepeatedEntriesError,
    arrays,
    dense_values,
    frozen,
    is_awkward,
    is_csc,
    is_mostly_zero,
    is_plain,
    tidied,
)
from .libraries import libraries_of
from .plan import Plan
from .sums import Libraries, Sums
from .tiles import DENSE_TILE, Tile, cut, cut_rows


def block_sums(
    block: Any, plan: Plan, matrix_size: int, threads: int, total: Sums | None = None
) -> tuple[Iterator[Sums], int, Libraries | None]:
    """The sums of each tile, how many tiles there are, and the libraries if the plan asks for them.

    The libraries are complete once all tiles are. A tile may add to `total` what only it has.
    """
    block, libraries = tidied(block) if plan.tidy else block, None
    if not plan.careful and plan.centre is None and is_awkward(block):
        block = packed(block, matrix_size)
    elif not plan.careful and plan.centre is not None and sparse.issparse(block):
        block = block.toarray()  # it was packed to be kept, and zeros cannot be passed over now
    has_work, is_sparse = len(plan.genes) and (plan.stratum >= 0).any(), sparse.issparse(block)
    compiled = not plan.careful and (is_sparse or matrix_size > COMPILE_ABOVE) and can_compile()
    by_rows = has_work and compiled and _has_sparse_rows(block, plan)
    if plan.counted is not None and by_rows:
        libraries = Libraries.empty(slice(0, block.shape[0]))
    elif plan.counted is not None:
        plan = plan.knowing(libraries := libraries_of(block, plan, threads, compiled=compiled))
    if not has_work:
        return iter(()), 0, libraries

    coefficients = plan.coefficients().T.copy()
    work: Callable[[Tile], Sums]
    if by_rows:
        entries = np.diff(block.indptr) if is_sparse else np.full(len(block), block.shape[1] / 8)
        total = total if total and total.powers.shape[2] == len(plan.genes) else None
        work = partial(_sparse_rows, block, plan, coefficients, libraries, total)
        tiles = cut_rows(entries, plan, in_total=total is not None)
    elif compiled:
        work = partial(_sparse_columns if is_sparse else _dense, block, plan, coefficients)
        tiles = cut(block, plan, dense_tile=8 * DENSE_TILE)
    else:
        work = partial(_with_numpy, block, plan, coefficients)
        tiles = cut(block, replace(plan, careful=True))
    return in_threads(work, tiles, threads), len(tiles), libraries


def packed(block: Any, matrix_size: int) -> Any:
    """A block as CSR, if that is quick to make and much smaller."""
    if sparse.issparse(block) or matrix_size <= COMPILE_ABOVE or not can_compile():
        return block
    from .lines import packed_rows

    if np.isfortran(block):
        return packed(block.T, matrix_size).T
    block = np.ascontiguousarray(block)
    data, indices = (np.empty(block.size // 3, dtype) for dtype in (block.dtype, np.int32))
    indptr = np.zeros(len(block) + 1, np.int32 if block.size < 2**31 else np.int64)
    if not (is_plain(block) and packed_rows(frozen(block), data, indices, indptr)):
        return block
    used = slice(indptr[-1])
    return sparse.csr_array((data[used].copy(), indices[used].copy(), indptr), block.shape)


def _has_sparse_rows(block: Any, plan: Plan) -> bool:
    if sparse.issparse(block):
        return not is_csc(block)
    return plan.centre is None and is_plain(block) and is_mostly_zero(block)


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


def _dense(block: Any, plan: Plan, coefficients: Floats, tile: Tile) -> Sums:
    from .dense_kernels import dense_sums

    sums, group = tile.empty_sums(plan)
    rows, columns = tile.rows, plan.genes[tile.genes]
    centre = np.zeros(len(columns)) if plan.centre is None else plan.centre[0, tile.genes].copy()
    first, features = int(columns[0]), _features(plan)
    if not (is_plain(block) and isinstance(as_slice(columns), slice)):
        block = dense_values(block, rows, columns).astype(np.float64)
        coefficients, features = coefficients[rows], features[rows]
        first, rows = 0, np.arange(len(rows))
    sums.negative = dense_sums(
        frozen(block), first, rows, tile.bounds, group, plan.scale.log or None, coefficients,
        centre, features, plan.order, sums.powers, sums.by_group,
    )  # fmt: skip
    return sums


def _sparse_rows(
    block: Any, plan: Plan, coefficients: Floats, libraries: Libraries | None, total: Sums | None,
    tile: Tile,
) -> Sums:  # fmt: skip
    from .sparse_kernels import SPARE, csr_sums

    n_columns, position, counted = block.shape[1], None, plan.counted
    if len(plan.genes) < n_columns:
        position = len(plan.genes) + np.arange(n_columns, dtype=np.uint32) % SPARE
        position[plan.genes] = np.arange(len(plan.genes))
    libraries = libraries or Libraries.empty(slice(0, 0))
    sums, targets = tile.sums_beside(total, plan)
    outcome = csr_sums(
        *arrays(block), n_columns, None if sparse.issparse(block) else True,
        tile.rows, tile.bounds, position,
        (libraries.totals, libraries.least), None if np.all(counted) or counted is None else counted,
        plan.wants, *_terms(plan, coefficients), *targets,
    )  # fmt: skip
    return _checked(sums, outcome)


def _sparse_columns(block: Any, plan: Plan, coefficients: Floats, tile: Tile) -> Sums:
    from .sparse_kernels import csc_sums

    sums, group = tile.empty_sums(plan)
    stratum = np.full(len(plan.group) + 1, len(tile.strata), dtype=np.uint32)
    stratum[tile.strata] = np.arange(len(tile.strata))
    outcome = csc_sums(
        *arrays(block), plan.genes[tile.genes], stratum[plan.stratum], group,
        *_terms(plan, coefficients), sums.powers, sums.by_group,
    )  # fmt: skip
    return _checked(sums, outcome)


def _features(plan: Plan) -> Floats:
    return np.empty((len(plan.stratum), 0)) if plan.features is None else plan.features


def _terms(plan: Plan, coefficients: Floats) -> tuple[Any, ...]:
    """What the sparse kernels make their sums of."""
    features = _features(plan)
    shape = (0,) * (plan.order == 4), (0,) * features.shape[1]
    return plan.scale.log or None, coefficients, features, shape


def _checked(sums: Sums, outcome: int) -> Sums:
    from .lines import DAMAGED, NEGATIVE, REPEATS

    if outcome in (DAMAGED, REPEATS):
        raise DamagedError if outcome == DAMAGED else RepeatedEntriesError
    sums.negative = outcome == NEGATIVE
    return sums
