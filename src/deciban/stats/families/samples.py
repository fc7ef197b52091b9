"""Counts of samples: few rows, each deep enough to show its own noise.

All genes share one dispersion. How far a gene departs from it is its residual variance, which the
prior moderates. Tests come from least squares on `stabilised` counts, which heavy tails
cannot fool. Effects come from the negative binomial likelihood, and so are ratios of means.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from ..._numerics.elementwise import exponentials
from ..._numerics.genewise import column_sums, shared_if_equal
from ..._types import Floats
from ..design import Design
from ..estimate import Contrast
from ..prior import VariancePrior
from ..ratios import LOG2
from ..regression import Regression, Residuals, Solution
from .base import NullFit
from .counts import CountMeans, Counts
from .dispersion import common_dispersion
from .means import ConditionSums, Total
from .newton import TOLERANCE
from .spread import Spread
from .stabilised import Stabilised, common_depth
from .transform import null_variances

_HALF_SEEN = 1.0  # counts, at which a sample shows half as much of a gene's noise as it can
_ROUNDING = 1e-9  # a sum of squared residuals below this is that of equal counts


@dataclass(frozen=True)
class SampleCounts(Counts):
    """Counts or other abundances, with a row for each sample or pool of cells."""

    factor: float = field(default=1.0, kw_only=True)
    """How many times as much as counting alone a typical gene with few counts varies."""
    without_ridge: SampleCounts | None = field(default=None, kw_only=True)
    """The samples alone, if `with_ridge` has appended rows to them."""

    name = "counts of samples"
    default_covariance = "unequal"

    @property
    def typical_weights(self) -> Floats:
        """The information in each row, for the median gene of the stronger half."""
        strong = self.total >= np.median(self.total) * (1 - 1e-5)
        mean = self.sizes.max(axis=1) * np.exp(np.median(self.average[strong]))
        dispersion = self.share.max(axis=1) * self.dispersion
        return np.maximum(mean / (1 + dispersion * mean), 1e-300)

    def with_dispersion(self, design: Design) -> Self:
        design = design.with_offsets if design.has_df_within_subjects else design
        dispersion, factor = common_dispersion(design, self, common_depth(self.sizes * self.share))
        return replace(self, dispersion=np.full(1, dispersion), factor=factor)

    def discounted(self, prior: VariancePrior, df: Floats) -> VariancePrior:
        # A gene that is off in some samples is less like the others than its mean suggests.
        visible = column_sums(self.seen, lambda counts: counts / (counts + _HALF_SEEN))
        # Nor can few residuals show that all variances are alike: 1 / prior.df has this error.
        error = (np.sum(df * self.informative) + 1) ** -0.5
        return replace(prior, df=visible / self.n.sum(axis=0) * prior.df / (1 + error * prior.df))

    @cached_property
    def stabilised(self) -> Stabilised:
        """The counts as the tests see them."""
        if (samples := self.without_ridge) is not None:
            return samples.stabilised.with_ridge(self.sizes[len(samples.seen) :])
        # A sample's given weight has multiplied its counts and its size, and `share` undoes that.
        return Stabilised.of(
            self.seen if (self.share == 1).all() else self.seen * self.share,
            shared_if_equal(self.sizes) * self.share,
            weights=1 / self.share,
            dispersion=self.dispersion,
            factor=self.factor,
            added_rate=self.added,
        )

    def with_ridge(self, precision: Floats, n_subjects: int) -> Self:
        return replace(super().with_ridge(precision, n_subjects), without_ridge=self)

    def solve(
        self, design: Design, *, start: Floats | None = None, tolerance: float | None = None
    ) -> Solution:
        return self.stabilised.solve(design, tolerance or TOLERANCE, start=start)

    def solve_beside(self, known: Floats, design: Design) -> Solution:
        return self.stabilised.solve(design, TOLERANCE, known=known)

    def at(self, design: Design, coefficients: Floats) -> Solution:
        return self.stabilised.at(design, coefficients)

    def coefficients_of_means(self, regression: Regression) -> Floats:
        """Maximise the likelihood, from the least squares solution."""
        return self.maximum_likelihood(regression.design, regression.solution.coefficients)

    def residuals(self, solution: Solution) -> Floats:
        return self.stabilised.residuals(solution)

    def squares(self, solution: Solution) -> Floats:
        return self.residuals(solution) ** 2

    def summarise_residuals(self, regression: Regression) -> Residuals:
        squares, all_df = regression.squares, regression.df
        ss = squares.sum(axis=0)
        # A group of zeros is fitted exactly whatever the noise is, so it says nothing about that.
        has_counts = self.stabilised.has_counts(regression.solution)
        df = np.sum(regression.row_df[: len(has_counts)] * has_counts, axis=0)
        kurtosis = self.n.sum(axis=0) * np.einsum("rg,rg->g", squares, squares) / ss**2
        df = np.clip(np.round(df, 1), 0, all_df)
        return Residuals(ss, df, np.where(all_df > 0, ss / all_df, np.nan), kurtosis)

    def spread(self, regression: Regression) -> Spread:
        return Spread.of(regression, regression.squares**2, _ROUNDING)

    def deviance_difference(self, solution: Solution, smaller: Solution) -> Floats:
        """Return the extra sum of squares."""
        return self.stabilised.explained(solution, smaller)

    def means(self, regression: Regression, count: int) -> SampleMeans:
        sums, design = ConditionSums(regression, count), regression.design
        tested, n, variance = sums.basics
        # The two fits have slightly different slopes, and are compared at the mean covariates.
        change = self.coefficients_of_means(regression) - regression.solution.coefficients
        covariates = regression.mean_covariates(count)
        change = change[:count] + np.sum(covariates * change, axis=0)
        level = tested
        if design.plan.size > count:
            predictor = design.forward @ regression.solution.coefficients
            level = sums(sums.weights * predictor) * variance
        counts = self.counts_of_conditions(sums)
        return SampleMeans(tested + change, n, variance, *counts, sums.sandwich, -change, level)

    def against_null(
        self, null: NullFit, effect: Floats | None, wald: Floats | None, *, pooled: bool
    ) -> Contrast:
        ss = self.deviance_difference(null.regression.solution, null.solution)
        local_variance = null.local_variance(pooled=pooled)
        return self.contrast_of(null, ss, effect, wald, local_variance)


@dataclass(frozen=True)
class SampleMeans(CountMeans):
    """`height` is the log of the mean rate, and `variance` that of `height + departure`."""

    sandwich: Floats
    """The same variance, from the residuals of the mean's own rows."""
    departure: Floats
    """How much higher least squares puts the mean. A wild count makes it negative."""
    level: Floats
    """The log rate of the rows that say most about the mean, whatever their covariates."""

    variances = ("variance", "sandwich")

    @cached_property
    def _tested_mass(self) -> Floats:
        return self.n * exponentials(self.height + self.departure)

    @property
    def mass(self) -> Floats:
        return self._tested_mass

    def pooled(self, total: Total) -> Self:
        pools = super().pooled(total)
        tested = np.log(total(self.mass) / pools.n)
        level = np.log(total(self.n * exponentials(self.level)) / pools.n)
        return replace(pools, departure=tested - pools.height, level=level)

    @property
    def observed_variance(self) -> Floats:
        return self.sandwich

    def variance_of_dispersion(self, dispersion: Floats) -> Floats:
        return dispersion / self.n

    def minus(self, other: Self, wald: Floats, regression: Regression, *, pooled: bool) -> Contrast:
        values = regression.values
        assert isinstance(values, SampleCounts)
        effect = self.height + self.departure - (other.height + other.departure)
        level_a, level_b = (side.level + values.stabilised.log_depth for side in (self, other))
        plain = self.variance + other.variance
        first, second = null_variances(
            effect, level_a, level_b, self.variance, other.variance, values.dispersion
        )
        # What covariates and subjects add to the error does not depend on where the means are.
        unscaled = (first + second) * np.minimum(wald / plain, 1) + np.maximum(wald - plain, 0)
        local_variance = None
        if not pooled:
            observed = (
                first * self.sandwich / self.variance + second * other.sandwich / other.variance
            )
            local_variance = observed / (first + second)
        return Contrast(None, effect * LOG2, unscaled * LOG2**2, local_variance)
