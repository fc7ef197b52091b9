"""The regression of a slab of genes on the design, and what its residuals say."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from .._numerics.elimination import Factored
from .._types import Bools, Floats
from .design import Design

if TYPE_CHECKING:
    from .families import Family

NO_DF = 1e-6  # degrees of freedom that are only rounding


@dataclass(frozen=True)
class Solution:
    """The coefficients that fit some genes best."""

    coefficients: Floats
    """Coefficients by genes. For counts they are natural logs."""
    fitted: Floats
    """Each row's mean on the scale that the family fits, as rows by genes."""
    weights: Floats
    """The Fisher information in each row, as rows by genes."""


@dataclass(frozen=True)
class Residuals:
    """What the residuals say of each gene's noise. Every array has one value for each gene."""

    ss: Floats
    """The residual sum of squares."""
    df: Floats
    """Its degrees of freedom, without those of groups that have no counts at all."""
    mean_square: Floats
    """The sum of squares over the degrees of freedom of all rows."""
    kurtosis: Floats
    """It is 3 for normal residuals, and 0 where it is not measured."""


@dataclass(frozen=True)
class Regression:
    """A design, some genes' values, and the solution. All else is derived on first use."""

    design: Design
    values: Family
    solution: Solution

    @classmethod
    def of(cls, design: Design, values: Family) -> Self:
        """Solve for the coefficients."""
        return cls(design, values, values.solve(design))

    @cached_property
    def factored(self) -> Factored:
        """The factorisation of each gene's X'WX, whose inverse is the coefficients' covariance."""
        return Factored.of(self.design.plan, self.solution.weights)

    @cached_property
    def leverage(self) -> Floats:
        """The diagonal of the hat matrix, as rows by genes."""
        return self.factored.leverage(self.solution.weights)

    @cached_property
    def row_df(self) -> Floats:
        """Each row's share of the residual degrees of freedom, as rows by genes."""
        return self.values.n - self.leverage

    @cached_property
    def df(self) -> Floats:
        """Each gene's observations less its rank."""
        return np.maximum(np.round(self.values.n.sum(axis=0) - self.factored.rank), 0)

    @cached_property
    def squares(self) -> Floats:
        """Each row's part in the residual sum of squares, as rows by genes."""
        return self.values.squares(self.solution)

    @cached_property
    def residual_summary(self) -> Residuals:
        """Each gene's residual sum of squares, with its degrees of freedom."""
        return self.values.summarise_residuals(self)

    @cached_property
    def condition_variances(self) -> Floats:
        """Each condition's residual variance (HC2), as conditions by genes.

        A condition without residual degrees of freedom gets the pooled variance.
        """
        df = self.design.in_condition @ self.row_df
        variances, has_df = self.design.in_condition @ self.squares / df, df > NO_DF
        if has_df.all():
            return variances
        return np.where(has_df, variances, self.residual_summary.mean_square)

    def mean_covariates(self, n_means: int) -> Floats:
        """Return the mean of each column, but 0 for the first `n_means` and for the offsets."""
        n = self.values.n
        means = self.design.backward @ n / n.sum(axis=0)
        means[:n_means] = means[self.design.n_fixed :] = 0
        return means

    @cached_property
    def null_direction(self) -> Floats | None:
        """See `Design.null_direction`."""
        return self.design.null_direction(self.factored, self.solution.weights)


def is_estimable(change: Floats, null_direction: Floats) -> Bools:
    """Say whether contrasts are estimable, from their `change` along the null direction."""
    return np.abs(change) <= 1e-6 * np.maximum(np.abs(null_direction).max(axis=0), 1e-3)
