"""A block in memory, cut into tiles that threads can sum independently."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
from scipy import sparse

from .._numerics.codes import sorted_by
from .._numerics.threads import spans
from .._types import Floats, Ints
from .containers import is_csc
from .plan import Plan
from .sums import Sums

SPARSE_TILE = 1 << 22  # entries: a few milliseconds, so that threads share the work evenly
DENSE_TILE = 1 << 18  # elements: as float64, about a core's cache
KERNEL_TILE = 1 << 21  # elements for the dense kernel, which makes no temporary arrays
TILE_SUMS = 1 << 19  # strata times genes in the result of one tile
DENSE_ROWS = 1024  # in a dense tile, so that even a matrix of few genes has tiles for each thread
NARROWEST = 256  # genes in a dense tile: shorter pieces of rows are slow to fetch from memory

Targets = tuple[Floats, Ints, Floats, Ints]
"""The powers to add to, each stratum's place among them, and the same two for the sums by group."""


@dataclass(frozen=True)
class Tile:
    """Some rows and a run of genes of a block."""

    rows: Ints
    """Rows of the block, sorted by stratum."""
    bounds: Ints
    """Where each stratum starts among `rows`, and where the last one ends."""
    strata: Ints
    genes: slice
    """A run of the plan's genes."""
    is_alone: tuple[bool, bool] = (False, False)
    """Whether no other tile of the block has a part in its strata, and in its groups."""

    def part(self, run: slice) -> Self:
        """Return the tile of a run of these rows."""
        first, last = np.searchsorted(self.bounds, [run.start + 1, run.stop])
        bounds = np.clip(self.bounds[first - 1 : last + 1], run.start, run.stop) - run.start
        return type(self)(self.rows[run], bounds, self.strata[first - 1 : last], self.genes)

    def empty_sums(self, plan: Plan) -> tuple[Sums, Ints]:
        """Return sums to fill in, and for each stratum the place of its group among theirs."""
        groups, place = np.unique(plan.group[self.strata], return_inverse=True)
        genes = slice(plan.first_gene + self.genes.start, plan.first_gene + self.genes.stop)
        return Sums.empty(self.strata, groups, genes, plan.n_sums), place

    def sums_beside(self, total: Sums | None, plan: Plan) -> tuple[Sums, Targets]:
        """Return sums for what this tile shares with others, and where a kernel should add.

        What only this tile has a part in goes straight into the total, which spares a copy.
        """
        if total is None or not self.is_alone[0]:
            sums, place = self.empty_sums(plan)
            return sums, (sums.powers, np.arange(len(place)), sums.by_group, place)
        group = plan.group[self.strata]
        shared, place = np.unique(group[:0] if self.is_alone[1] else group, return_inverse=True)
        sums = Sums.empty(self.strata[:0], shared, self.genes, plan.n_sums)
        if self.is_alone[1]:
            return sums, (total.powers, self.strata, total.by_group, group)
        return sums, (total.powers, self.strata, sums.by_group, place)


def _whole(plan: Plan) -> Tile:
    """Return the tile of all rows and genes in the plan."""
    used = np.flatnonzero(plan.stratum >= 0)
    rows, sizes = used[sorted_by(stratum := plan.stratum[used])], np.bincount(stratum)
    strata = np.flatnonzero(sizes)
    return Tile(rows, np.r_[0, np.cumsum(sizes[strata])], strata, slice(0, len(plan.genes)))


def cut(block: Any, plan: Plan, *, dense_tile: int = DENSE_TILE) -> list[Tile]:
    """Cover the plan with tiles. They do not depend on the thread count, so neither do sums."""
    whole = _whole(plan)
    if not sparse.issparse(block):
        runs = [whole.part(run) for run in spans(len(whole.rows), DENSE_ROWS)]
        widths = spans(len(plan.genes), max(dense_tile // len(runs[0].rows), NARROWEST))
        return [replace(run, genes=genes) for run in runs for genes in widths]
    if is_csc(block):
        cost = np.diff(block.indptr)[plan.genes] / SPARSE_TILE + len(whole.strata) / TILE_SUMS
        cost += plan.careful * len(whole.rows) / dense_tile
        return [replace(whole, genes=genes) for genes in _runs(_starts(cost), len(cost))]
    return cut_rows(np.diff(block.indptr) + len(plan.genes) * SPARSE_TILE / dense_tile, plan)


def cut_rows(entries: Floats, plan: Plan, *, in_total: bool = False) -> list[Tile]:
    """Cover the plan with tiles of whole rows, each row costing as much as so many `entries`.

    Small groups and strata are not divided. Unless its sums go `in_total`, a tile has few strata.
    """
    whole = _whole(plan)
    cost, group = entries[whole.rows] / SPARSE_TILE, plan.group[whole.strata]
    cost[whole.bounds[:-1]] += 0 if in_total else len(plan.genes) / TILE_SUMS
    starts, in_order = _starts(cost), bool((np.diff(group) >= 0).all())
    group_bounds = whole.bounds[np.diff(group, prepend=-1, append=-1) != 0]
    starts = _respecting(whole.bounds, starts, cost)
    starts = _respecting(group_bounds, starts, cost) if in_order else starts
    tiles = []
    for run in _runs(starts, len(cost)):
        strata, groups = (
            run.start in ends and run.stop in ends for ends in (whole.bounds, group_bounds)
        )
        tiles.append(replace(whole.part(run), is_alone=(strata, groups and in_order)))
    return tiles


def _respecting(bounds: Ints, starts: Ints, cost: Floats) -> Ints:
    """Move starts so as to divide no small part between `bounds`, and to set large ones apart."""
    large = np.add.reduceat(cost, bounds[:-1]) >= 1
    part = np.searchsorted(bounds, starts, side="right") - 1
    starts = np.r_[
        np.where(large[part], starts, bounds[part]), bounds[:-1][large], bounds[1:][large]
    ]
    return np.unique(starts[starts < len(cost)])


def _starts(cost: Floats) -> Ints:
    """Return the starts of runs of items whose costs add up to about 1."""
    ends = np.cumsum(cost)
    return np.unique(np.r_[0, np.searchsorted(ends, np.arange(1, ends[-1]), side="right")])


def _runs(starts: Ints, length: int) -> list[slice]:
    return [slice(*ends) for ends in pairwise([*starts.tolist(), length])]
