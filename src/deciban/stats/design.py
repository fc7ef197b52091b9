"""A design matrix, with a row for each sample or for each stratum of many observations."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from .._numerics.codes import firsts, indicators, members
from .._numerics.elimination import Elimination, Factored
from .._numerics.operator import Operator
from .._types import Floats, Ints

RANK_TOLERANCE = 1e-11  # of singular values, after scaling each column to length 1
_FEW_COLUMNS = 50  # with more, a design seldom repeats its rows, so repeats are not looked for


@dataclass(frozen=True)
class Basis:
    """An orthonormal basis of the columns of a matrix, which need not have full rank."""

    q: Floats
    """The basis, as rows by rank."""
    to_coefficients: Floats
    """Takes coordinates in the basis to coefficients. It is columns by rank."""
    null: Floats
    """The null space: the changes of coefficients that change nothing, as columns by nullity."""
    norms: Floats
    """The length of each column of the matrix."""

    @classmethod
    def of(cls, matrix: Floats) -> Self:
        """Find the basis by a singular value decomposition."""
        norms = np.linalg.norm(matrix, axis=0)
        norms = np.where(norms > 0, norms, 1)
        u, lengths, vt = np.linalg.svd(matrix / norms, full_matrices=len(matrix) < len(norms))
        rank = np.count_nonzero(lengths > RANK_TOLERANCE * lengths.max(initial=0))
        to_coefficients = vt[:rank].T / lengths[:rank] / norms[:, None]
        return cls(u[:, :rank], to_coefficients, vt[rank:].T / norms[:, None], norms)

    @property
    def rank(self) -> int:
        return self.q.shape[1]

    def lost(self, constraints: Floats) -> int:
        """Count how many of these independent constraints on the coefficients are not estimable."""
        if not self.null.size or not constraints.size:
            return 0
        unit = np.linalg.qr((constraints / self.norms).T)[0]
        return int(np.linalg.matrix_rank(unit.T @ (self.null * self.norms[:, None]), tol=1e-6))


@dataclass(frozen=True)
class Penalised:
    """The normal equations X'WX + S'S, for a design X and a penalty on the squares of S b."""

    plan: Elimination
    pairs: Operator
    """Takes the weights of the design's rows to the entries of X'WX."""
    penalty: Floats
    """The entries of S'S, as one column."""
    gradient: Operator
    """Minus S'S, which takes coefficients to the slope that the penalty adds."""

    @classmethod
    def of(cls, matrix: Any, steps: Any) -> Self:
        """Plan them as if each of the `steps` were one more row of the design, of weight 1."""
        plan, n_rows = Elimination(sparse.vstack([matrix, steps], format="csr")), matrix.shape[0]
        of_rows, of_steps = plan.pairs.matrix[:, :n_rows], plan.pairs.matrix[:, n_rows:]
        penalty = of_steps.sum(axis=1)[:, None]
        return cls(plan, Operator(of_rows), penalty, Operator(-steps.T @ steps))


@dataclass(frozen=True)
class Design:
    """The design matrix that all genes share, and how its rows belong together."""

    matrix: Any
    """A sparse matrix of rows by coefficients."""
    condition: Ints
    """A code for each row. The rows of a condition are replicates as far as the hypothesis goes:
    a group, or a group at one knot. Their noise may differ from that of other conditions."""
    subject: Ints | None = None
    """A code for each row, if some subject has several rows."""
    n_offsets: int = 0
    """How many of the last columns are the offsets (random intercepts) of subjects."""
    steps: Any = None
    """For knots that observations lie between: a sparse matrix that takes the coefficients to the
    difference of each two neighbouring knots, over its prior standard deviation. A family may
    penalise the squares of those."""

    @property
    def n_rows(self) -> int:
        return len(self.condition)

    @property
    def n_fixed(self) -> int:
        """The number of columns that are not offsets."""
        return self.matrix.shape[1] - self.n_offsets

    @cached_property
    def plan(self) -> Elimination:
        """The order in which the solver eliminates the columns."""
        return Elimination(self.matrix)

    @cached_property
    def forward(self) -> Operator:
        """The matrix X, which takes coefficients by genes to rows by genes."""
        return Operator(self.matrix)

    @cached_property
    def backward(self) -> Operator:
        """The transpose of X."""
        return Operator(self.matrix.T)

    @cached_property
    def distinct(self) -> tuple[Operator, Ints | slice]:
        """The distinct rows of X, and the place of each row among those."""
        if self.matrix.shape[1] <= _FEW_COLUMNS:
            rows, place = np.unique(self.matrix.toarray(), axis=0, return_inverse=True)
            if 3 * len(rows) <= 2 * len(place):
                return Operator(rows), place.ravel()
        return self.forward, slice(None)

    @cached_property
    def collapsed(self) -> tuple[Self, Operator] | None:
        """The design of the distinct rows and the operator that sums into them, if rows repeat."""
        rows, place = self.distinct
        if isinstance(place, slice) or self.n_offsets:
            return None
        design = type(self)(rows.matrix, self.condition[firsts(place)], steps=self.steps)
        return design, Operator(members(place))

    @cached_property
    def in_condition(self) -> Operator:
        """Sums rows by genes to conditions by genes."""
        return Operator(members(self.condition))

    @cached_property
    def unweighted(self) -> Factored:
        """The factorisation of X'X."""
        return Factored.of(self.plan, np.ones((self.n_rows, 1)))

    @property
    def rank(self) -> int:
        return int(self.unweighted.rank[0])

    @property
    def is_saturated(self) -> bool:
        """Whether each row can have a mean of its own, so that a fit needs no iteration."""
        return self.steps is None and self.rank == self.n_rows

    @cached_property
    def constant(self) -> Floats:
        """The coefficients that come nearest to adding 1 to every row, as one column."""
        return self.unweighted.solve(self.backward @ np.ones((self.n_rows, 1)))

    @cached_property
    def spans_constant(self) -> bool:
        """Whether the columns can add the same amount to every row."""
        return bool(np.abs(self.forward @ self.constant - 1).max() < 1e-7)

    @cached_property
    def with_offsets(self) -> Self:
        """The design of Henderson's mixed model equations.

        Each subject gets a column for its offset, and a last row whose weight is a ridge penalty
        on that offset.
        """
        offsets = indicators(np.asarray(self.subject))
        penalty = sparse.eye_array(offsets.shape[1])
        matrix = sparse.block_array([[self.matrix, offsets], [None, penalty]], format="csr")
        condition = np.r_[self.condition, np.zeros(offsets.shape[1], dtype=int)]
        steps = self.steps
        if steps is not None:
            steps = steps @ sparse.eye_array(steps.shape[1], matrix.shape[1])
        return type(self)(matrix, condition, n_offsets=offsets.shape[1], steps=steps)

    @cached_property
    def penalised(self) -> Penalised:
        """The normal equations with the penalty on `steps`."""
        return Penalised.of(self.matrix, self.steps)

    @cached_property
    def rank_without_penalty(self) -> int:
        """The rank of a design with offsets, if these are free as blocks are."""
        weights = np.arange(self.n_rows) < self.n_rows - self.n_offsets
        return int(Factored.of(self.plan, weights[:, None].astype(float)).rank[0])

    @property
    def has_df_within_subjects(self) -> bool:
        """Whether any residuals are left once each subject has a free offset."""
        return self.subject is not None and self.n_rows > self.with_offsets.rank_without_penalty

    def embedding(self, kept: Any) -> Any:
        """Extend a matrix that takes fewer coefficients to the first of these, to all of them.

        Any later columns, such as hidden factors and offsets, stay as they are.
        """
        others = self.matrix.shape[1] - kept.shape[0]
        return sparse.block_diag([kept, sparse.eye_array(others)], format="csr") if others else kept

    def restricted(self, kept: Any) -> Self:
        """Return the design on fewer coefficients, which `kept` takes to the first of these."""
        kept = self.embedding(kept)
        steps = None if self.steps is None else self.steps @ kept
        return replace(self, matrix=sparse.csr_array(self.matrix @ kept), steps=steps)

    def null_direction(self, factored: Factored, weights: Floats) -> Floats | None:
        """Return a vector in each gene's null space, as coefficients by genes, if there is any.

        Missing values can leave a gene's design without full rank. The vector is in general
        position, so a contrast is estimable exactly if it gives 0 for it.
        """
        if factored.kept.all():
            return None
        arbitrary = np.random.default_rng(0).uniform(1, 2, (self.plan.size, 1))
        arbitrary /= np.maximum(abs(self.matrix).max(axis=0).toarray().reshape(-1, 1), 1e-3)
        return arbitrary - factored.solve(self.backward @ (weights * (self.forward @ arbitrary)))
