"""A block in memory, cut into tiles that threads can sum independently."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from .._threads import spans
from .._types import Floats, Ints
from ..stats.codes import sorted_by
from .containers import is_csc
from .plan import Plan
from .sums import Sums

SPARSE_TILE = 1 << 22  # entries: a few milliseconds, so that threads share the work evenly
DENSE_TILE = 1 << 18  # elements: as float64, about a core's cache
TILE_SUMS = 1 << 19  # strata times genes in the result of one tile


@dataclass(frozen=True)
class Tile:
    rows: Ints
    """Rows of the block, sorted by stratum."""
    bounds: Ints
    """Where each stratum starts among `rows`, and where the last one ends."""
    strata: Ints
    genes: slice
    """A run of the plan's genes."""

    def part(self, run: slice) -> Self:
        """A run of the rows."""
        first, last = np.searchsorted(self.bounds, [run.start + 1, run.stop])
        bounds = np.clip(self.bounds[first - 1 : last + 1], run.start, run.stop) - run.start
        return type(self)(self.rows[run], bounds, self.strata[first - 1 : last], self.genes)

    def empty_sums(self, plan: Plan) -> tuple[Sums, Ints]:
        """Sums to fill in, and for each stratum its place among their groups."""
        groups, place = np.unique(plan.group[self.strata], return_inverse=True)
        genes = slice(plan.first_gene + self.genes.start, plan.first_gene + self.genes.stop)
        return Sums.empty(self.strata, groups, genes, plan.n_sums), place


def cut(block: Any, plan: Plan, *, dense_tile: int = DENSE_TILE) -> list[Tile]:
    """Tiles that cover the plan. They do not depend on the thread count, so neither do sums."""
    n_genes, used = len(plan.genes), np.flatnonzero(plan.stratum >= 0)
    if not n_genes or not len(used):
        return []
    rows, sizes = used[sorted_by(stratum := plan.stratum[used])], np.bincount(stratum)
    strata = np.flatnonzero(sizes)
    whole = Tile(rows, np.r_[0, np.cumsum(sizes[strata])], strata, slice(0, n_genes))
    n_strata = len(strata)

    if not sparse.issparse(block):
        runs = [whole.part(run) for run in spans(len(rows), 2048)]
        widths = spans(n_genes, max(dense_tile // len(runs[0].rows), 256))
        return [Tile(run.rows, run.bounds, run.strata, genes) for run in runs for genes in widths]

    if is_csc(block):
        cost = np.diff(block.indptr)[plan.genes] / SPARSE_TILE + n_strata / TILE_SUMS
        cost += plan.careful * len(rows) / dense_tile
        return [Tile(rows, whole.bounds, whole.strata, genes) for genes in _by_cost(cost)]

    cost = np.diff(block.indptr)[rows] / SPARSE_TILE + plan.careful * n_genes / dense_tile
    cost[whole.bounds[:-1]] += n_genes / TILE_SUMS
    return [whole.part(run) for run in _by_cost(cost)]


def _by_cost(cost: Floats) -> list[slice]:
    """Runs of items whose costs add up to about 1."""
    starts = np.flatnonzero(np.diff(np.floor(np.cumsum(cost) - cost), prepend=-1)).tolist()
    return [slice(*ends) for ends in zip(starts, [*starts[1:], len(cost)], strict=True)]
