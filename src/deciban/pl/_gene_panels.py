"""The plots with a panel for each gene: which genes, in which comparisons, and their samples."""

from typing import Any, NamedTuple

import numpy as np

from .._pipeline.recall import recall
from .._store import Stored
from .._study.cohort import Table
from .._types import Floats, Ints
from ..get._genes import Genes, find_genes, gene_names, top_genes
from ._content import strongest_of
from ._wording import gene_detail


class Shown(NamedTuple):
    gene: int
    comparison: int
    title: tuple[str, str]


class Observed(NamedTuple):
    table: Table
    values: Floats
    sides: Any
    """Each sample's group, or "rest" if that is how the comparison sees it."""


def shown_genes(
    stored: Stored,
    genes: Genes,
    gene_symbols: str | None,
    comparisons: Ints,
    ax: Any,
    rank_by: str | None = None,
) -> list[Shown]:
    """The named genes, or else the top ones: as many as there are Axes, if any are given."""
    if genes is None:
        ranking = stored if rank_by is None else Stored(stored.adata, rank_by)
        ranked = comparisons if rank_by is None else ranking.choose()
        positions = top_genes(ranking, 6 if ax is None else np.size(ax), ranked)
    else:
        positions = find_genes(stored.adata, genes, gene_symbols, unique=True)
    names = gene_names(stored.adata, gene_symbols)
    pairs = zip(positions, strongest_of(stored, comparisons, positions), strict=True)
    return [Shown(gene, own, (names[gene], gene_detail(stored, own, gene))) for gene, own in pairs]


def observed(stored: Stored, shown: list[Shown]) -> dict[Shown, Observed]:
    """The samples in the level of each gene's comparison."""
    found = {}
    for level in {stored.levels[own.comparison] for own in shown}:
        here = sorted({own for own in shown if stored.levels[own.comparison] == level})
        recalled = recall(stored, np.array([own.gene for own in here]), level)
        for own, values in zip(here, recalled.values.T, strict=True):
            row, sides = stored.comparisons.iloc[own.comparison], recalled.table.group.text()
            if stored.against_rest and row["reference"] == "rest":
                sides = np.where(sides == row["group"], sides, "rest")
            found[own] = Observed(recalled.table, values, sides)
    return found
