"""The sums of one block in memory."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from .._types import Floats, Ints
from .plan import Plan
from .sums import Sums, as_slice
from .tiles import SPARSE_TILE, Tile, cut, dense_values, is_csc

COMPILE_ABOVE = 3_000_000  # elements; NumPy sums fewer in less time than numba takes to load


def jobs(block: Any, plan: Plan, matrix_size: int) -> tuple[Callable[[Tile], Sums], list[Tile]]:
    """The function that suits a block, and the tiles to call it on."""
    if plan.careful or (not sparse.issparse(block) and matrix_size <= COMPILE_ABOVE):
        return partial(_with_numpy, block, plan), cut(block, plan)
    n_rows = block.shape[0]
    scale = np.ones(n_rows) if plan.scale is None else plan.scale
    features = np.empty((n_rows, 0)) if plan.features is None else plan.features
    work = _sparse if sparse.issparse(block) else _dense
    return partial(work, block, plan, scale, features), cut(
        block, plan, dense_tile=SPARSE_TILE // 2
    )


def frozen(array: Any) -> Any:
    """A read-only view, so that one compiled kernel serves writable input too."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def arrays(block: Any) -> tuple[Floats, Ints, Ints]:
    """A sparse block's arrays as the kernels take them."""
    unsigned = block.indices.view(f"u{block.indices.itemsize}")
    return frozen(block.data), frozen(unsigned), frozen(block.indptr)


@np.errstate(all="ignore")
def _with_numpy(block: Any, plan: Plan, tile: Tile) -> Sums:
    sums, level = tile.empty_sums(plan)
    raw = dense_values(block, tile.rows, plan.genes[tile.genes])
    deviation = raw.astype(np.float64)

    count = partial(np.sum, axis=0, dtype=np.min_scalar_type(len(raw)))
    for own, values in enumerate(np.split(raw, tile.level_bounds(level)[1:-1])):
        lowest = np.fmin.reduce(values, axis=0)
        sums.lowest[own] = np.fmin(lowest, np.inf)
        sums.ties[own] = count(values == lowest)
        sums.zeros[own] = count(values == 0)

    if plan.scale is not None:
        deviation *= plan.scale[tile.rows, None]
    if plan.centre is not None:
        centre = plan.centre[:, tile.genes]
        deviation -= centre if len(centre) == 1 else centre[plan.stratum[tile.rows]]

    def by_stratum(weights: Floats) -> Any:
        return sparse.csr_array((weights, np.arange(len(raw)), tile.bounds))

    members, missing = by_stratum(np.ones(len(raw))), np.isnan(raw)
    if missing.any():
        deviation[missing] = 0
        sums.missing = members @ missing
    power = deviation
    for k in range(plan.order):
        power = power * deviation if k else power
        sums.powers[k] = members @ power
    if plan.features is not None:
        for k, feature in enumerate(plan.features[tile.rows].T, plan.order):
            sums.powers[k] = by_stratum(feature) @ deviation
    return sums


def _dense(block: Any, plan: Plan, scale: Floats, features: Floats, tile: Tile) -> Sums:
    from .kernels import dense_sums

    sums, level = tile.empty_sums(plan)
    rows, columns = tile.rows, plan.genes[tile.genes]
    centre = np.zeros(len(columns)) if plan.centre is None else plan.centre[0, tile.genes].copy()
    first = int(columns[0])
    in_place = block.flags.c_contiguous and isinstance(as_slice(columns), slice)
    if not (in_place and block.dtype.isnative and block.dtype.char not in "eg"):
        block = dense_values(block, rows, columns).astype(np.float64)
        first, rows, scale, features = 0, np.arange(len(rows)), scale[rows], features[rows]
    # Counting in the matrix's own width packs more genes into each instruction.
    zeros, ties = np.zeros((2, *sums.zeros.shape), dtype=np.int32)
    lowest = block[rows[tile.level_bounds(level)[:-1]], first : first + len(columns)]
    dense_sums(
        frozen(block), first, rows, tile.bounds, level, scale, centre, features, plan.order,
        sums.powers, zeros, lowest, ties,
    )  # fmt: skip
    sums.zeros[:], sums.lowest[:], sums.ties[:] = zeros, lowest, ties
    return sums


def _sparse(block: Any, plan: Plan, scale: Floats, features: Floats, tile: Tile) -> Sums:
    from .kernels import SPARE, csc_sums, csr_sums

    sums, level = tile.empty_sums(plan)
    stored, columns = np.zeros(sums.zeros.shape), plan.genes[tile.genes]
    shape = (0,) * max(plan.order - 2, 0), (0,) * features.shape[1]
    out = features, plan.order, shape, sums.powers, stored, sums.lowest
    n_columns = block.shape[1]
    if is_csc(block):
        stratum = np.full(len(plan.level) + 1, len(tile.strata), dtype=np.uint32)
        stratum[tile.strata] = np.arange(len(tile.strata))
        done = csc_sums(*arrays(block), columns, stratum[plan.stratum], level, plan.scale, *out)
    else:
        position = None
        if len(columns) < n_columns:
            position = len(columns) + np.arange(n_columns, dtype=np.uint32) % SPARE
            position[columns] = np.arange(len(columns))
        place = n_columns, tile.rows, tile.bounds, level, position
        done = csr_sums(*arrays(block), *place, scale, *out)
    if not done:
        return _without_repeats(block, plan, scale, features, tile)

    sums.zeros = np.bincount(level, np.diff(tile.bounds))[:, None] - stored
    np.minimum(sums.lowest, 0, out=sums.lowest, where=sums.zeros > 0)
    sums.sparse = True
    return sums


def _without_repeats(block: Any, plan: Plan, scale: Floats, features: Floats, tile: Tile) -> Sums:
    """Sum a tile that stores some entries in several parts, from a copy that joins them."""
    if is_csc(block):
        columns = plan.genes[tile.genes]
        block, first = block[:, columns], plan.first_gene + tile.genes.start
        plan = replace(plan, genes=np.arange(len(columns)), first_gene=first)
        tile = replace(tile, genes=slice(0, len(columns)))
    else:
        block, scale, features = block[tile.rows], scale[tile.rows], features[tile.rows]
        tile = replace(tile, rows=np.arange(len(tile.rows)))
    block.has_canonical_format = block.has_sorted_indices = False
    block.sum_duplicates()
    return _sparse(block, plan, scale, features, tile)
