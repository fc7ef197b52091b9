"""Least squares for many genes at once, which may each have their own weights and holes.

Small matrices are stacked along a first axis: of length 1 when all genes share them, and
otherwise one for each gene. So one piece of code serves both cases.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from .._threads import in_threads, spans
from .._types import Bools, Floats, Ints
from .design import Design
from .moments import Moments, of_genes

SLAB = 1 << 19  # elements in the stacked matrices of one slab of genes
READ_SLAB = 1 << 24  # elements read from the matrix at a time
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
                within = np.maximum(within - np.einsum("fsg,fsg->sg", *[moments.slopes] * 2), 0)
        elif weights is not None or (moments.n != design.sizes[:, None]).any():
            share = moments.n / design.sizes[:, None]
            root_weights = np.sqrt(share if weights is None else share * weights)
            values *= root_weights
        return cls(design, values, root_weights, within, moments.n, offset)

    @classmethod
    def blank(cls, design: Design) -> Self:
        """The fit of one complete gene of zeros, for what depends on the design alone."""
        values, within = np.zeros((len(design.rows), 1)), np.zeros((len(design.sizes), 1))
        return cls(design, values, None, within, design.sizes[:, None], np.zeros(1))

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
        """Cells by genes: each cell's own residual variance (HC2), or the pooled one if it has none."""
        ss = self.design.rows_in_cell @ self.residuals**2 + self.design.in_cell @ self.within
        df = self.cell_sizes - self.design.rows_in_cell @ self.leverage
        if (df > 1e-6).all():
            return ss / df
        return np.where(df > 1e-6, ss / df, self.ss / np.maximum(self.df, 1))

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


@dataclass(frozen=True)
class Observed:
    """The genes of one analysis: their moments, and their values for the fits that need them."""

    moments: Moments
    read: Callable[[Ints], Floats]
    """Takes genes to observations by genes, less the moments' offset."""
    weights: Callable[[Ints], Floats] | None = None
    """Takes genes to their precision weights, as observations by genes."""


def for_each_gene(
    design: Design,
    observed: Observed,
    work: Callable[[LinearFit, Ints], dict[str, Floats]],
    *,
    per_gene: int = 0,
) -> dict[str, Floats]:
    """Fit every gene, call `work` with each fit and its genes, and join the results by gene.

    Genes with no holes or weights of their own share one fit, unless `work` makes matrices of
    `per_gene` elements for each.
    """
    n_genes = len(observed.moments.offset)
    joined: dict[str, Floats] = {}
    for genes, part in _parts(design, observed, work, per_gene):
        if len(genes) == n_genes:
            return part
        for name, values in part.items():
            if name not in joined:
                joined[name] = np.full((*values.shape[:-1], n_genes), np.nan)
            joined[name][..., genes] = values
    return joined


def _parts(
    design: Design,
    observed: Observed,
    work: Callable[[LinearFit, Ints], dict[str, Floats]],
    per_gene: int,
) -> Iterator[tuple[Ints, dict[str, Floats]]]:
    moments = observed.moments
    genes = np.arange(len(moments.offset))
    holed = np.broadcast_to((moments.n != design.sizes[:, None]).any(axis=0), genes.shape)
    own = holed | (observed.weights is not None)

    def fit_slab(
        design: Design, moments: Moments, weights: Floats | None, genes: Ints, slab: slice
    ) -> tuple[Ints, dict[str, Floats]]:
        chosen = np.arange(slab.start, slab.stop)
        moments = moments if len(chosen) == len(genes) else moments.select(chosen)
        fit = LinearFit.of(design, moments, None if weights is None else of_genes(weights, slab))
        return genes[slab], work(fit, genes[slab])

    def fit_all(
        design: Design, moments: Moments, weights: Floats | None, genes: Ints, shared: bool
    ) -> Iterator[tuple[Ints, dict[str, Floats]]]:
        size = max(per_gene, 0 if shared else design.basis.q.size)
        width = SLAB / size if size else len(genes)
        return in_threads(
            partial(fit_slab, design, moments, weights, genes), spans(len(genes), width)
        )

    if not own.all():
        complete = moments.select(genes[~own]) if own.any() else moments
        shared = replace(complete, n=design.sizes[:, None])
        yield from fit_all(design, shared, None, genes[~own], True)
    if not own.any():
        return
    if observed.weights is None and design.features is None:
        yield from fit_all(design, moments.select(genes[own]), None, genes[own], False)
        return
    for run in spans(np.count_nonzero(own), READ_SLAB / len(design.stratum)):
        chosen = genes[own][run]
        values = observed.read(chosen)
        weights = None if observed.weights is None else observed.weights(chosen)
        if weights is not None and not (weights > 0).all():  # no weight is the same as no value
            values, weights = np.where(weights > 0, values, np.nan), np.fmax(weights, 0)
        single = Moments.of_single(values, moments.offset[chosen])
        shared_weights = weights is not None and weights.shape[1] == 1 and single.n.all()
        yield from fit_all(design.uncompressed, single, weights, chosen, shared_weights)
