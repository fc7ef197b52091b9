"""The sums of a part of the matrix, and how parts merge."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from .._types import Floats, Ints


def as_slice(index: Ints) -> slice | Ints:
    """An ascending index as a slice where it has no gaps, so that indexing makes no copy."""
    if len(index) and index[-1] - index[0] == len(index) - 1:
        return slice(int(index[0]), int(index[-1]) + 1)
    return index


@dataclass
class Sums:
    """Sums of some strata and a run of genes. All parts share one centre, so they simply add."""

    strata: Ints
    levels: Ints
    genes: slice
    powers: Floats
    """Powers and then products with features, by strata, by genes."""
    zeros: Floats
    """Levels by genes: how many values are zero."""
    lowest: Floats
    """Levels by genes: the minimum."""
    ties: Floats
    """Levels by genes: how many values equal the minimum."""
    missing: Floats | None = None
    """Strata by genes: how many values are NaN."""
    sparse: bool = False
    """Sparse kernels count no ties, and a positive `lowest` of theirs may not be the minimum."""

    @classmethod
    def empty(cls, strata: Ints, levels: Ints, genes: slice, n_sums: int) -> Self:
        width = genes.stop - genes.start
        by_level = (len(levels), width)
        powers = np.zeros((n_sums, len(strata), width))
        lowest = np.full(by_level, np.inf)
        return cls(strata, levels, genes, powers, np.zeros(by_level), lowest, np.zeros(by_level))

    @classmethod
    def merged(cls, parts: Sequence[Self]) -> Self:
        total = cls.empty(
            np.unique(np.concatenate([part.strata for part in parts])),
            np.unique(np.concatenate([part.levels for part in parts])),
            slice(min(p.genes.start for p in parts), max(p.genes.stop for p in parts)),
            len(parts[0].powers),
        )
        for part in parts:
            total.add(part)
        return total

    def add(self, part: Self) -> None:
        genes = slice(part.genes.start - self.genes.start, part.genes.stop - self.genes.start)
        strata = as_slice(np.searchsorted(self.strata, part.strata))
        self.powers[:, strata, genes] += part.powers
        if part.missing is not None:
            if self.missing is None:
                self.missing = np.zeros(self.powers.shape[1:])
            self.missing[strata, genes] += part.missing

        at = as_slice(np.searchsorted(self.levels, part.levels)), genes
        mine, theirs = self.lowest[at], part.lowest
        if not part.sparse:
            self.ties[at] = self.ties[at] * (mine <= theirs) + part.ties * (theirs <= mine)
        self.lowest[at] = np.minimum(mine, theirs)
        self.zeros[at] += part.zeros
        self.sparse |= part.sparse


@dataclass
class Libraries:
    """The total of each of a run of observations, and what kind of values they hold."""

    rows: slice
    totals: Floats
    fractional: bool = False
    negative: bool = False

    @classmethod
    def empty(cls, rows: slice) -> Self:
        return cls(rows, np.zeros(rows.stop - rows.start))

    @classmethod
    def merged(cls, parts: Sequence[Self]) -> Self:
        total = cls.empty(slice(min(p.rows.start for p in parts), max(p.rows.stop for p in parts)))
        for part in parts:
            total.add(part)
        return total

    @property
    def are_counts(self) -> bool:
        return not (self.fractional or self.negative)

    def add(self, part: Self) -> None:
        start = part.rows.start - self.rows.start
        self.totals[start : start + len(part.totals)] += part.totals
        self.fractional |= part.fractional
        self.negative |= part.negative
