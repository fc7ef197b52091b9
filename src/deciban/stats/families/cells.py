"""Counts of cells: many shallow observations, which are fitted from the sums of their strata.

So many cells show each gene's own dispersion, and that of each side of a comparison.

The null rule: each condition has its own dispersion, or that of all compared conditions about the
null model's fit if it is larger. A few cells with many counts would otherwise pass for a precise,
high mean.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..._numerics.elementwise import formula, fused, where
from ..._numerics.genewise import in_slabs, sliced, weighted_sum
from ..._types import Floats
from ..design import Design
from ..estimate import Contrast
from ..ratios import LOG2
from ..regression import NO_DF, Regression, Residuals, Solution
from . import likelihood
from .base import NullFit
from .counts import CountMeans, Counts
from .likelihood import common_rate
from .means import ConditionSums

_TOLERANCE = 0.05  # of Newton's last step: sums of many cells start close, and its square is plenty
_INVOLVED = 1e-3  # a condition's share in a hypothesis, below which it only adjusts covariates


@dataclass(frozen=True)
class CellCounts(Counts):
    """Each row is a stratum: cells that share their row of the design."""

    within: tuple[Floats, Floats]
    """Two sums over the cells of each stratum, of their residuals about the stratum's own rate:
    the squares, and the products with each cell's share of the stratum's size."""

    name = "counts of cells"
    default_covariance = "separate"

    @property
    def typical_weights(self) -> Floats:
        return self.n.max(axis=1)

    def with_dispersion(self, design: Design) -> Self:
        return replace(self, dispersion=self.dispersion_within_strata())

    def dispersion_within_strata(self) -> Floats:
        """Return each gene's own dispersion, from the spread within strata, by moments."""

        def of_slab(genes: slice) -> Floats:
            slab = sliced(self, genes)
            free = np.maximum(1 - slab.share, 0)  # fitting the stratum's rate takes the rest
            excess = slab.within[0].sum(axis=0) - weighted_sum(free, slab.counts)
            return np.fmax(excess / (weighted_sum(free * slab.share, slab.counts**2) + 1e-9), 0)

        return in_slabs(of_slab, self.n_genes, len(self.seen))

    def solve(
        self, design: Design, *, start: Floats | None = None, tolerance: float | None = None
    ) -> Solution:
        return self.at(design, self.maximum_likelihood(design, start, tolerance or _TOLERANCE))

    def solve_beside(self, known: Floats, design: Design) -> Solution:
        sizes = self.sizes * np.exp(known)
        return replace(self, seen=self.counts, added=np.zeros(1), sizes=sizes).solve(design)

    def at(self, design: Design, coefficients: Floats) -> Solution:
        return self.expected_counts(design, coefficients)

    def residuals(self, solution: Solution) -> Floats:
        """Return the Pearson residual of each stratum's sum."""
        relative = self.counts / np.maximum(solution.fitted, 1e-300) - 1
        return relative * np.sqrt(solution.weights) * (self.sizes > 0)

    def deviance_difference(self, solution: Solution, smaller: Solution) -> Floats:
        """Return twice the log of the likelihood ratio."""
        by_row = likelihood.deviance_difference(
            self.counts, solution.fitted, smaller.fitted, self.row_dispersion
        )
        return np.maximum(by_row.sum(axis=0), 0)

    def squares(self, solution: Solution) -> Floats:
        return _pearson_squares(
            self.counts, solution.fitted, solution.weights, self.n, self.share, *self.within
        )

    def summarise_residuals(self, regression: Regression) -> Residuals:
        ss, df = regression.squares.sum(axis=0), regression.df
        return Residuals(ss, df, np.where(df > 0, ss / df, np.nan), np.zeros(1))

    def spread(self, regression: Regression) -> None:
        """Return None: the sums hold no fourth powers, which the evidence on variances needs."""

    def means(self, regression: Regression, count: int) -> CellMeans:
        sums, fitted = ConditionSums(regression, count), regression.solution.fitted
        squared_weights, squared_variance = sums.weights**2, sums.variance**2
        counting = sums(squared_weights / np.maximum(fitted, 1e-300)) * squared_variance
        scatter = sums(squared_weights * self.share) * squared_variance
        parts = map(sums, self._parts_of_dispersion(fitted, regression))
        return CellMeans(*sums.basics, *self.counts_of_conditions(sums), counting, scatter, *parts)

    def _parts_of_dispersion(self, mean: Floats, regression: Regression) -> tuple[Floats, ...]:
        return _parts_of_dispersion(
            self.counts, mean, regression.leverage, self.share, *self.within
        )

    def against_null(
        self, null: NullFit, effect: Floats | None, wald: Floats | None, *, pooled: bool
    ) -> Contrast:
        """Return the likelihood ratio, with each condition's dispersion by the null rule."""
        regression, design = null.regression, null.regression.design
        full, smaller, cells = regression.solution, null.solution, self
        if not pooled:
            (excess, square, _), (null_excess, null_square, _) = (
                [design.in_condition @ part for part in self._parts_of_dispersion(mean, regression)]
                for mean in (full.fitted, smaller.fitted)
            )
            involved = (null.shares > _INVOLVED).astype(float)
            about_null = weighted_sum(involved, null_excess) / weighted_sum(involved, null_square)
            dispersion = np.fmax(excess / square, np.fmax(about_null, 0))
            share = self.share * dispersion[design.condition]
            cells = replace(self, share=share, dispersion=np.ones(1))
            full, smaller = cells.solve(design), null.solve(cells)
        return self.contrast_of(null, cells.deviance_difference(full, smaller), effect, wald, None)


@dataclass(frozen=True)
class CellMeans(CountMeans):
    """`variance` is `counting + dispersion * scatter`. The cells' own dispersion is
    `excess / square`."""

    counting: Floats
    """The variance that counting noise makes: about 1 over the mean's counts."""
    scatter: Floats
    """The variance that a dispersion of 1 adds: about 1 over its cells."""
    excess: Floats
    """The sum of the cells' squared residuals, less what counting noise explains."""
    square: Floats
    """What a dispersion of 1 would add to that."""
    slope: Floats
    """How `excess` grows as the mean is lowered. See `_excess_about`."""

    variances = ("variance", "counting", "scatter")

    @property
    def observed_variance(self) -> Floats:
        return self.counting + self.scatter * np.fmax(self.excess / self.square, 0.0)

    def variance_of_dispersion(self, dispersion: Floats) -> Floats:
        return self.scatter * np.fmax(self.excess / self.square, dispersion)

    def minus(self, other: Self, wald: Floats, regression: Regression, *, pooled: bool) -> Contrast:
        """Give the log ratio the variance that its likelihood ratio implies.

        The error of a log ratio depends on where the means truly are. The likelihood ratio of two
        counts allows for that, so it is taken for the two counts that are worth these means.
        """
        assert isinstance(regression.values, CellCounts)
        effect, dispersion = self.height - other.height, regression.values.dispersion
        ratio, square = likelihood.equivalent_ratio(effect, self.variance + other.variance, wald)
        dispersions = dispersion, dispersion
        if not pooled:
            dispersions = _dispersions_of_sides(
                ratio, self.counting, self.scatter, other.counting, other.scatter, dispersion,
                self.excess, self.square, self.slope,
                other.excess, other.square, other.slope,
            )  # fmt: skip
        if regression.design.steps is not None:
            # A knot leans on its neighbours as far as the gene's dispersion says, so its height is
            # no surer than that, however quiet its own cells are.
            dispersions = (
                np.maximum(dispersions[0], dispersion),
                np.maximum(dispersions[1], dispersion),
            )
        extra_a, extra_b = self.scatter * dispersions[0], other.scatter * dispersions[1]
        deviance = likelihood.deviance_of_two(
            ratio, self.counting, extra_a, other.counting, extra_b
        )
        return Contrast(None, effect * LOG2, square / deviance * LOG2**2)


@fused
def _pearson_squares(
    count: Floats, mean: Floats, information: Floats,
    n: Floats, share: Floats, squares: Floats, products: Floats,
) -> Floats:  # fmt: skip
    """Return the sum of the squared Pearson residuals of each stratum's cells."""
    within = squares * ((n - 1) / np.maximum(1 - share, 1e-9)) + (count - mean) * products * (2 * n)
    total = (count - mean) ** 2 + np.maximum(within, 0.0)
    return total * information / np.maximum(mean**2, 1e-300)


@fused
def _parts_of_dispersion(
    count: Floats, mean: Floats, leverage: Floats, share: Floats, squares: Floats, products: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return each stratum's parts in the fields `excess`, `square` and `slope` of `CellMeans`."""
    residual, free = count - mean, 1 - leverage * share
    about_fit, expected = products + residual * share, mean * free
    excess = squares + residual * (products + about_fit) - expected
    has_df = free > NO_DF  # a lone cell that is fitted exactly leaves only rounding
    square, slope = expected * mean * share, expected + 2 * mean * about_fit
    return excess * has_df, square * has_df, slope * has_df


@formula
def _excess_about(change: Floats, excess: Floats, square: Floats, slope: Floats) -> Floats:
    """Return the excess of squared residuals about `change` times the fitted mean."""
    return excess + (1 - change) * ((1 - change) * square + slope)


@fused
def _dispersions_of_sides(
    ratio: Floats, counting_a: Floats, scatter_a: Floats, counting_b: Floats, scatter_b: Floats,
    dispersion: Floats, excess_a: Floats, square_a: Floats, slope_a: Floats,
    excess_b: Floats, square_b: Floats, slope_b: Floats,
) -> tuple[Floats, Floats]:  # fmt: skip
    """Apply the null rule to two sides, whose rates have this `ratio`.

    A lone cell shows no dispersion, so nothing is tested on it.
    """
    extra_a, extra_b = scatter_a * dispersion, scatter_b * dispersion
    change_a = common_rate(ratio, counting_a, extra_a, counting_b, extra_b)
    change_b = change_a * ratio
    excess = _excess_about(change_a, excess_a, square_a, slope_a)
    excess = excess + _excess_about(change_b, excess_b, square_b, slope_b)
    null = np.fmax(excess / (change_a**2 * square_a + change_b**2 * square_b), 0.0)
    own_a, own_b = np.fmax(excess_a / square_a, null), np.fmax(excess_b / square_b, null)
    return where(square_a > 0, own_a, np.nan), where(square_b > 0, own_b, np.nan)
