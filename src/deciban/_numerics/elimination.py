"""Normal equations, solved for many genes at once though each has its own weights.

All genes share the places of the zeros, so the order of elimination is planned once. Columns that
share no row, as groups and subjects do not, go in one step. That keeps the work linear in them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from .._types import Bools, Floats, Ints
from .codes import as_slice, rows_by_size
from .elementwise import formula, fused, where
from .operator import Operator
from .products import Products, Sweep, suits_kernels

MOST_PRODUCTS = 20_000_000  # in one factorisation: about 490 columns that all share rows
_DEPENDENT = 1e-11  # of a column's square, left after the earlier columns
_COMPILE_ABOVE = 2_000  # products a gene in a factorisation, from which loading numba pays
_MOST_PAIRS = 5 * MOST_PRODUCTS  # of entries within rows, beyond which planning alone takes long


class TooDenseError(ValueError):
    """A design whose factorisation would need over `MOST_PRODUCTS`."""

    def __str__(self) -> str:
        return (
            "Too many design columns share observations: the limit is about 490 that all do, as "
            "slopes or two crossed factors of many levels do. Use fewer terms, or split_by."
        )


@dataclass(frozen=True)
class _Step:
    """Pivots that share no row, and the entries that join them to later columns."""

    pivots: Ints | slice
    scale: Products
    update: Products
    forward: Products
    backward: Products
    invert: Products
    invert_diagonal: Products


class Elimination:
    """The plan for one design. Its entries are the diagonal, then those that are not zero above."""

    def __init__(self, matrix: Any) -> None:
        matrix = sparse.csr_array(matrix)
        self.size = size = matrix.shape[1]
        rounds = list(_rounds(matrix))
        blocks = [block for in_round in rounds for block in in_round]
        keys = [self._key(pivots[:, None], later).ravel() for pivots, later in blocks]
        self._keys = np.sort(np.concatenate([np.arange(size), *keys]))
        self.steps = [self._step(in_round) for in_round in rounds]
        self.forward = Sweep([step.forward for step in self.steps])
        self.backward = Sweep([step.backward for step in reversed(self.steps)])
        self.inversion = Sweep(
            [part for step in reversed(self.steps) for part in (step.invert, step.invert_diagonal)]
        )
        self.n_entries = len(self._keys)
        self.compiled = sum(len(step.update.target) for step in self.steps) > _COMPILE_ABOVE
        self.pairs = Operator(self._pairs(matrix))
        """Entries by rows. It takes the rows' weights to the normal equations."""

    @cached_property
    def to_variances(self) -> Operator:
        """The operator from the entries of the coefficients' covariance to each row's variance."""
        twice = np.where(np.arange(self.n_entries) < self.size, 1, 2)
        return Operator(self.pairs.matrix.T * twice)

    @cached_property
    def listed(self) -> tuple[Ints, Ints, Ints, Ints]:
        """The pivots, scalings and updates of all steps, and where each step starts in those."""
        columns = np.arange(self.size, dtype=np.uint32)
        parts = [(columns[s.pivots], s.scale.listed, s.update.listed) for s in self.steps]
        pivots, scales, updates = map(np.concatenate, zip(*parts, strict=True))
        starts = np.cumsum([(0, 0, 0), *(tuple(map(len, part)) for part in parts)], axis=0)
        return pivots, scales, updates, starts

    def _key(self, a: Ints, b: Ints) -> Ints:
        """Number pairs of columns so that the diagonal sorts first."""
        return np.where(a == b, a, (np.minimum(a, b) + 1) * self.size + np.maximum(a, b))

    def _entry(self, a: Ints, b: Ints) -> Ints:
        """Return the entries in which pairs of columns are stored."""
        return np.searchsorted(self._keys, self._key(a, b))

    def _pairs(self, matrix: Any) -> Any:
        """Return each row's products of two columns, as a sparse matrix of entries by rows."""
        lengths = np.diff(matrix.indptr)
        row_of, columns = np.repeat(np.arange(len(lengths)), lengths), matrix.indices.astype(int)
        parts = [(np.zeros(0), np.zeros(0, int), np.zeros(0, int))]
        for places in rows_by_size(row_of) if matrix.nnz else ():
            a, b = (places[:, side].ravel() for side in np.triu_indices(places.shape[1]))
            entries = self._entry(columns[a], columns[b])
            parts.append((matrix.data[a] * matrix.data[b], entries, row_of[a]))
        values, entries, rows = map(np.concatenate, zip(*parts, strict=True))
        return sparse.csr_array((values, (entries, rows)), (self.n_entries, len(lengths)))

    def _step(self, blocks: list[tuple[Ints, Ints]]) -> _Step:
        """List the products of one round of `_rounds`."""
        parts = []
        for pivots, later in blocks:
            edges, count = self._entry(pivots[:, None], later), later.shape[1]
            a, b = np.indices((count, count)).reshape(2, -1)
            joint, upper = self._entry(later[:, a], later[:, b]), np.tile(a <= b, (len(pivots), 1))
            parts.append(
                (pivots, edges, pivots.repeat(count), later, joint, edges[:, a], edges[:, b], upper)
            )
        pivots, entries, pivot, later, joint, first, second, upper = (
            np.concatenate([array.ravel() for array in arrays])
            for arrays in zip(*parts, strict=True)
        )
        return _Step(
            as_slice(pivots),
            scale=Products(entries, entries, pivot),
            update=Products(joint[upper], first[upper], second[upper]),
            forward=Products(later, entries, pivot),
            backward=Products(pivot, entries, later),
            invert=Products(first, second, joint),
            invert_diagonal=Products(pivot, entries, entries),
        )  # fmt: skip


def _rounds(matrix: Any) -> Iterator[list[tuple[Ints, Ints]]]:
    """Order the columns by minimum degree, in rounds of pivots that are not neighbours.

    Columns are neighbours if they share a row. A round is a list of blocks, each of which has the
    pivots with equally many neighbours, and those neighbours as a matrix of pivots by neighbours.
    """
    pattern = sparse.csr_array((np.ones(matrix.nnz), matrix.indices, matrix.indptr), matrix.shape)
    if np.sum(np.diff(pattern.indptr) ** 2) > _MOST_PAIRS:
        raise TooDenseError
    joined = (pattern.T @ pattern).tocsr()
    lists = np.split(joined.indices, joined.indptr[1:-1])[: matrix.shape[1]]
    neighbours = {column: set(row.tolist()) - {column} for column, row in enumerate(lists)}
    products = 0
    while neighbours:
        order = sorted(neighbours, key=lambda column: len(neighbours[column]))
        # Taking a little more than the least degree makes far fewer rounds, for little more fill.
        most, blocked = 1.25 * len(neighbours[order[0]]) + 1, set[int]()
        by_degree: dict[int, list[list[int]]] = {}
        for column in order:
            if column in blocked or len(near := neighbours[column]) > most:
                continue
            # Its neighbours become a clique, whose elimination is still to be paid for.
            if (products := products + len(near) ** 2 // 2) + len(near) ** 3 // 6 > MOST_PRODUCTS:
                raise TooDenseError
            blocked |= neighbours.pop(column)
            by_degree.setdefault(len(near), []).append([column, *sorted(near)])
            for other in near:
                neighbours[other] |= near
                neighbours[other] -= {other, column}
        yield [(block[:, 0], block[:, 1:]) for block in map(np.array, by_degree.values())]


@formula
def reciprocal(pivot: Floats, diagonal: Floats) -> Floats:
    """Return 1 / pivot, or 0 for a pivot that has nothing left of its column's diagonal."""
    return 1 / where(pivot > _DEPENDENT * diagonal, pivot, np.inf)


@fused
def inverted(information: Floats) -> Floats:
    """Return 1 / information, or 0 where there is none."""
    return reciprocal(information, information)


@dataclass(frozen=True)
class Factored:
    """L D L' of each gene's normal equations. A column that earlier ones explain is dropped."""

    plan: Elimination
    lower: Floats
    """Entries by genes. The diagonal's hold 1 / D, which is 0 for a dropped column."""

    @classmethod
    def of(cls, plan: Elimination, weights: Floats) -> Self:
        """Factor X'WX, for weights that are rows by genes."""
        return cls.of_entries(plan, plan.pairs @ weights)

    @classmethod
    def of_entries(cls, plan: Elimination, gram: Floats) -> Self:
        """Factor normal equations, which are entries by genes, and may overwrite them."""
        if plan.n_entries == plan.size:
            return cls(plan, inverted(gram))
        lower = np.empty(gram.shape)
        lower[: plan.size] = gram[: plan.size]  # each pivot is judged by its first value
        if suits_kernels(gram, plan.compiled):
            from .compiled.products import factorise

            factorise(gram[:, None], lower, *plan.listed)
            return cls(plan, lower)
        for step in plan.steps:
            lower[step.pivots] = reciprocal(gram[step.pivots], lower[step.pivots])
            lower[step.scale.target] = step.scale.of(gram, lower)
            step.update.subtract(gram, lower, gram)
        return cls(plan, lower)

    @cached_property
    def kept(self) -> Bools:
        """Columns by genes: whether the column was kept."""
        return self.lower[: self.plan.size] > 0

    @property
    def rank(self) -> Ints:
        return self.kept.sum(axis=0)

    def solve(self, right: Floats) -> Floats:
        """Solve for right-hand sides that are columns by genes, or columns by sides by genes."""
        plan, lower = self.plan, self.lower
        shape = (*right.shape[:-1], max(right.shape[-1], lower.shape[1]))
        out = np.array(np.broadcast_to(right, shape), dtype=float, order="C")
        plan.forward.subtract(out, lower, out, compiled=plan.compiled)
        out *= lower[: plan.size] if out.ndim == 2 else lower[: plan.size, None]
        plan.backward.subtract(out, lower, out, compiled=plan.compiled)
        return out

    @cached_property
    def inverse(self) -> Floats:
        """The inverse, at the plan's entries only (Takahashi's recurrence)."""
        if self.plan.n_entries == self.plan.size:
            return self.lower
        inverse = np.zeros(self.lower.shape)
        inverse[: self.plan.size] = self.lower[: self.plan.size]
        self.plan.inversion.subtract(inverse, self.lower, inverse, compiled=self.plan.compiled)
        return inverse

    def leverage(self, weights: Floats) -> Floats:
        """Return the diagonal of the hat matrix, as rows by genes."""
        return weights * (self.plan.to_variances @ self.inverse)
