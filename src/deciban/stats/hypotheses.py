"""What is tested: differences between groups, or any linear constraints on the coefficients.

Each kind turns a regression into a `Contrast`. It does the linear algebra, and leaves the
likelihood to the family.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import linalg, sparse

from .._numerics.codes import as_slice
from .._numerics.genewise import in_slabs, of_genes
from .._types import Floats, Ints
from .design import Design
from .estimate import Contrast
from .families import Additive, NullFit
from .regression import Regression, is_estimable


@dataclass(frozen=True)
class Differences:
    """Differences between groups, whose means are the first coefficients.

    The groups are the conditions of the design. One fit serves any number of comparisons.
    """

    n_means: int
    group: Ints
    """The first group of each comparison."""
    reference: Ints | None
    """The group that it is compared with. None compares each with all the others."""
    rank = 1

    def __len__(self) -> int:
        return len(self.group)

    @cached_property
    def n_solves(self) -> int:
        """How many right-hand sides `contrast` solves the normal equations for."""
        return 1 if self.reference is None else len(np.unique(self.reference))

    @cached_property
    def as_constraint(self) -> Constraint:
        """The joint hypothesis that all groups are alike."""
        return Constraint.all_equal(self.n_means, self.n_means)

    def ignores_constant(self, design: Design) -> bool:
        """Say whether adding a constant to a gene's values changes nothing."""
        return True

    def maps(self, n_columns: int, sizes: Floats) -> Floats:
        """Return the weights as comparisons by coefficients, for groups of these sizes."""
        maps = np.zeros((len(self), n_columns))
        if self.reference is None:
            maps[:, : self.n_means] = -sizes / (sizes.sum() - sizes[self.group, None])
        else:
            maps[np.arange(len(self)), self.reference] = -1
        maps[np.arange(len(self)), self.group] = 1
        return maps

    def contrast(self, regression: Regression, *, pooled: bool) -> Contrast:
        """Measure every difference. With `pooled`, all groups are taken to share their noise."""
        means = regression.values.means(regression, self.n_means)
        first = means.take(self._groups)
        second = (
            means.pooled(self._rest) if self.reference is None else means.take(self._references)
        )
        wald: Floats = first.variance + second.variance
        if regression.design.plan.size > self.n_means:
            wald = self.variances(regression, means.mass)
        found = first.minus(second, wald, regression, pooled=pooled)
        if (direction := regression.null_direction) is not None:
            moved = direction[: self.n_means]
            if self.reference is None:
                change = moved[self.group] - self._rest(means.mass * moved) / self._rest(means.mass)
            else:
                change = moved[self.group] - moved[self.reference]
            known = is_estimable(change, direction) & (first.n > 0) & (second.n > 0)
            np.copyto(np.asarray(found.effect), np.nan, where=~known)
        return replace(found, ratio=first.ratio(second, wald, regression))

    def sample_size(self, design: Design, n: Floats) -> Floats:
        """Return the observations' worth of information in each comparison, by genes.

        That is nA nB / (nA + nB) for two plain groups. `n` counts the observations in each row.
        """

        def of_slab(genes: slice) -> Floats:
            counts = of_genes(n, genes)
            weights = counts + (n.max(axis=1) == 0)[:, None]  # a row of slopes has the weight 1
            blank = Regression.of(design, Additive.blank(counts, weights))
            return 1 / np.asarray(self.contrast(blank, pooled=True).unscaled)

        return in_slabs(of_slab, n.shape[1], len(n))

    @cached_property
    def _groups(self) -> Ints | slice:
        return as_slice(self.group)

    @cached_property
    def _references(self) -> Ints:
        """The references, or only one if all comparisons share it."""
        return np.asarray(self.reference)[: 1 if self.n_solves == 1 else None]

    def _rest(self, rows: Floats) -> Floats:
        """For each comparison, sum the rows of all the other groups."""
        return rows.sum(axis=0) - rows[self._groups]

    def variances(self, regression: Regression, mass: Floats) -> Floats:
        """Return c' (X'WX)^-1 c for each comparison c. A rest weighs its groups by `mass`."""
        factored, size = regression.factored, regression.design.plan.size
        of_group = factored.inverse[self._groups]
        if self.reference is not None:
            references, column = np.unique(self.reference, return_inverse=True)
            solved = factored.solve((np.arange(size)[:, None] == references)[..., None] * 1.0)
            return of_group + factored.inverse[self._references] - 2 * solved[self.group, column]
        # The rest is everyone less the group, so that one solution serves all groups.
        solved = factored.solve(np.pad(mass, ((0, size - len(mass)), (0, 0))))[: len(mass)]
        total, of_everyone = mass.sum(axis=0), np.sum(mass * solved, axis=0)
        variance = total**2 * of_group - 2 * total * solved[self.group] + of_everyone
        return variance / self._rest(mass) ** 2


@dataclass(frozen=True)
class Constraint:
    """The hypothesis that `matrix @ coefficients` equals `values`. The rows are independent."""

    matrix: Any
    values: Floats | float = 0.0
    """In the unit of the effects: log2 for counts."""
    free: Any = None
    """A sparse matrix that takes the null model's coefficients to the design's. None derives it."""
    n_solves = 1
    _null_designs: dict[int, Design] = field(default_factory=dict, init=False, compare=False)

    @classmethod
    def all_equal(cls, n_means: int, n_columns: int) -> Self:
        """Return the hypothesis that the first `n_means` coefficients are equal."""
        first = sparse.csr_array(np.ones((n_means - 1, 1))) @ sparse.eye_array(1, n_columns)
        matrix = sparse.eye_array(n_means - 1, n_columns, k=1) - first
        return cls(matrix, free=one_mean(n_means, n_columns))

    def __len__(self) -> int:
        return 1

    @property
    def rank(self) -> int:
        return self.matrix.shape[0]

    @property
    def as_constraint(self) -> Self:
        return self

    def maps(self, n_columns: int, sizes: Floats | None = None) -> Floats:
        """Return the weights as constraints by coefficients."""
        weights = sparse.csr_array(self.matrix).toarray()
        return np.pad(weights, ((0, 0), (0, n_columns - weights.shape[1])))

    def ignores_constant(self, design: Design) -> bool:
        """Say whether adding a constant to a gene's values changes nothing."""
        return self.smaller(design).spans_constant

    @cached_property
    def kept(self) -> Any:
        """A sparse matrix that takes the null model's coefficients to the design's."""
        if self.free is not None:
            return self.free
        # Solving for a few coefficients, in terms of the others, keeps the design sparse.
        order = linalg.qr(self.matrix, pivoting=True, mode="r")[-1]
        solved, left = np.split(order, [len(self.matrix)])
        kept = np.eye(len(order))[:, left]
        kept[solved] = -np.linalg.solve(self.matrix[:, solved], self.matrix[:, left])
        return sparse.csr_array(kept * (np.abs(kept) > 1e-13))

    def smaller(self, design: Design) -> Design:
        """Return the design of the null model."""
        if design.n_offsets not in self._null_designs:
            self._null_designs[design.n_offsets] = design.restricted(self.kept)
        return self._null_designs[design.n_offsets]

    def contrast(self, regression: Regression, *, pooled: bool) -> Contrast:
        """Fit the null model and compare. With `pooled`, all conditions share their noise."""
        design, values, solution = regression.design, regression.values, regression.solution
        smaller = self.smaller(design)
        target = np.reshape(self.values, (-1, 1))
        known = np.zeros((1, 1))
        if target.any():
            columns = design.matrix[:, : self.matrix.shape[1]]
            known = columns @ np.linalg.pinv(self.matrix) @ (target / values.unit)

        row = effect = wald = None
        if self.rank == 1:
            (row,) = self.maps(design.plan.size)
            effect = (row @ solution.coefficients * values.unit - target[0])[None]
            wald = (row @ regression.factored.solve(row[:, None]) * values.unit**2)[None]
        null = NullFit(regression, smaller, known, self.rank, row)
        return values.against_null(null, effect, wald, pooled=pooled)

    def sample_size(self, design: Design, n: Floats) -> Floats:
        """Return the observations' worth of information for each degree of freedom, by genes.

        `n` counts the observations in each row. Two groups get nA nB / (nA + nB) either way.
        """
        total = n.sum(axis=0, keepdims=True)
        if self.free is None:
            return total / (2 * (self.rank + 1))
        sizes = design.in_condition @ n
        return (total - np.sum(sizes**2, axis=0) / total) / (2 * self.rank)


def one_mean(n_means: int, n_columns: int) -> Any:
    """Return the sparse matrix that takes one mean and the covariates to `n_means` and those."""
    column = np.maximum(np.arange(n_columns) - n_means + 1, 0)
    return sparse.csr_array((np.ones(n_columns), column, np.arange(n_columns + 1)))


Hypothesis = Differences | Constraint


def among(n_means: int, n_columns: int) -> Hypothesis:
    """Return the hypothesis that all groups are alike. Two groups are second minus first."""
    if n_means == 2:
        return Differences(2, np.array([1]), np.array([0]))
    return Constraint.all_equal(n_means, n_columns)
