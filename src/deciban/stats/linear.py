"""Least squares for many genes at once, which may each have their own weights and holes.

Small matrices are stacked along a first axis: of length 1 when all genes share them, and
otherwise one for each gene. So one piece of code serves both cases.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from .._types import Bools, Floats, Ints
from .design import Design
from .moments import Moments

_SINGULAR = 1e-10


def apply(matrices: Floats, vectors: Floats) -> Floats:
    """Each gene's matrix times its vector, with genes last in `vectors` and in the result."""
    if len(matrices) == 1:
        return matrices[0] @ vectors
    return np.einsum(
        "gab,bg->ag", matrices, np.broadcast_to(vectors, (len(vectors), len(matrices)))
    )


def times(stack: Floats, matrix: Any) -> Floats:
    """A stack of matrices times one matrix, as a single product."""
    product = stack.reshape(-1, stack.shape[-1]) @ matrix
    return product.reshape(*stack.shape[:-1], matrix.shape[1])


@dataclass(frozen=True)
class LinearFit:
    design: Design
    values: Floats
    """Rows of the design by genes, times `root_weights`."""
    root_weights: Floats | None
    """Rows by genes, relative to the design's own."""
    within: Floats
    """Strata by genes: the sum of squares that the rows do not carry."""
    n: Floats
    """Strata by genes."""
    offset: Floats
    """What was subtracted from each gene's values."""
    mostly_zero: Bools

    @classmethod
    def of(cls, design: Design, moments: Moments, weights: Floats | None = None) -> Self:
        """Fit the moments of the design's strata. Holes need a design without features."""
        mean, offset, within = moments.mean, moments.offset, moments.m2
        if design.constant is None:
            mean, offset = mean + offset, np.zeros(len(offset))
        values, root_weights = mean * np.sqrt(design.sizes)[:, None], None
        if design.features is not None:
            values = np.vstack([values, moments.slopes[design.slopes]])
            if within.any():
                within = within - np.einsum("fsg,fsg->sg", moments.slopes, moments.slopes)
                within *= within > 1e-14 * moments.m2  # or else it is the difference's rounding
        elif weights is not None or (moments.n != design.sizes[:, None]).any():
            share = moments.n / design.sizes[:, None]
            root_weights = np.sqrt(share if weights is None else share * weights)
            values *= root_weights
        return cls(design, values, root_weights, within, moments.n, offset, moments.mostly_zero)

    @classmethod
    def blank(cls, design: Design) -> Self:
        """The fit of one complete gene of zeros, for what depends on the design alone."""
        values, within = np.zeros((len(design.rows), 1)), np.zeros((len(design.sizes), 1))
        return cls(
            design, values, None, within, design.sizes[:, None], np.zeros(1), np.zeros(1, bool)
        )

    @cached_property
    def _solution(self) -> tuple[Floats, Ints, Floats | None]:
        """The matrices from values to coordinates, their ranks, and what they cannot see."""
        q = self.design.basis.q
        if self.root_weights is None:
            return q.T[None], np.array([q.shape[1]]), None
        weighted = q.T * self.root_weights.T[:, None, :]
        if (np.count_nonzero(q, axis=1) <= 1).all():  # the normal equations are diagonal
            diagonal = self.root_weights.T**2 @ q**2
            weighted /= np.where(diagonal > 0, diagonal, 1)[..., None]
            unseen = None if diagonal.all() else np.eye(q.shape[1]) * (diagonal == 0)[:, None]
            return weighted, np.count_nonzero(diagonal, axis=1), unseen
        inverse, rank, unseen = _pseudo_inverse(weighted @ weighted.mT)
        return inverse @ weighted, rank, unseen

    @cached_property
    def _coordinates(self) -> Floats:
        return apply(self._solution[0], self.values)

    @cached_property
    def fitted(self) -> Floats:
        """Rows by genes, without the genes' weights."""
        return self.design.basis.q @ self._coordinates

    @cached_property
    def residuals(self) -> Floats:
        weights = self.root_weights
        return self.values - (self.fitted if weights is None else self.fitted * weights)

    @cached_property
    def ss(self) -> Floats:
        return self.within.sum(axis=0) + np.einsum("rg,rg->g", self.residuals, self.residuals)

    @cached_property
    def df(self) -> Floats:
        return self.n.sum(axis=0) - self._solution[1]

    @cached_property
    def leverage(self) -> Floats:
        """Rows by genes."""
        leverage = np.einsum("gpr,rp->rg", self._solution[0], self.design.basis.q)
        return leverage if self.root_weights is None else leverage * self.root_weights

    @cached_property
    def cell_sizes(self) -> Floats:
        return self.design.in_cell @ self.n

    @cached_property
    def cell_variances(self) -> Floats:
        """Cells by genes: each one's residual variance (HC2), or else the pooled one."""
        ss = self.design.rows_in_cell @ self.residuals**2 + self.design.in_cell @ self.within
        df = self.cell_sizes - self.design.rows_in_cell @ self.leverage
        if (df > 1e-6).all():
            return ss / df
        lone = self.ss / np.maximum(self.df, 1)
        if self.mostly_zero.any():  # one stray count must not pass for a precise, large mean
            means = self.fitted[: len(self.n)] / np.sqrt(self.design.sizes)[:, None]
            means = self.design.in_cell @ (self.n * means) / self.cell_sizes
            replicated = np.where(df > 1e-6, means, np.nan)
            nearest = np.clip(means, np.fmin.reduce(replicated), np.fmax.reduce(replicated))
            lone = np.fmax(lone, (means - nearest) ** 2 * self.mostly_zero)
        return np.where(df > 1e-6, ss / df, lone)

    def estimate(self, maps: Floats) -> Floats:
        """Linear maps of the coefficients, by genes, less their share of `offset`."""
        return apply(times(maps, self.design.basis.to_coefficients), self._coordinates)

    def estimable(self, maps: Floats) -> Bools:
        """Maps by genes: whether the gene's holes leave the map determined."""
        if (unseen := self._solution[2]) is None:
            return np.ones((maps.shape[1], 1), dtype=bool)
        in_basis = times(maps, self.design.basis.to_coefficients)
        return (np.sum((in_basis @ unseen) ** 2, -1) <= 1e-12 * np.sum(in_basis**2, -1)).T

    def influence(self, maps: Floats) -> Floats:
        """Stacked maps by rows: what each value, of variance 1, adds to each estimate."""
        return times(maps, self.design.basis.to_coefficients) @ self._solution[0]

    def by_cell(self, by_row: Floats) -> Floats:
        """Sum the last axis, of rows, within cells."""
        return times(by_row, self.design.rows_in_cell.T)


def _pseudo_inverse(gram: Floats) -> tuple[Floats, Ints, Floats | None]:
    """Stacked inverses, their ranks, and projections on their null spaces if any has one."""
    size = gram.shape[1]
    scale = np.fmax(np.einsum("gii->g", gram) / size, 1e-200)
    # A ridge below the precision of the result reveals the few that need an eigendecomposition.
    inverse = np.linalg.inv(gram + 1e-14 * scale[:, None, None] * np.eye(size))
    rank, doubtful = np.full(len(gram), size), np.abs(np.einsum("gii->g", inverse)) * scale > 1e5
    if not doubtful.any():
        return inverse, rank, None
    values, vectors = np.linalg.eigh(gram[doubtful])
    kept = values > _SINGULAR * scale[doubtful, None]
    inverse[doubtful] = (vectors / np.where(kept, values, np.inf)[:, None]) @ vectors.mT
    rank[doubtful] = kept.sum(axis=1)
    unseen = np.zeros(gram.shape)
    unseen[doubtful] = (vectors * ~kept[:, None]) @ vectors.mT
    return inverse, rank, unseen
