"""What counts of samples and of cells share: a negative binomial regression with a log link."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from ..._numerics.elementwise import exponentials
from ..._numerics.genewise import column_sums
from ..._types import Bools, Floats
from ..design import Design
from ..estimate import Contrast
from ..prior import MIN_GENES
from ..ratios import LOG2, Ratio
from ..regression import Regression, Solution
from . import likelihood
from .additive import Additive
from .base import Family, NullFit, appended
from .means import ConditionSums, Means, Total
from .newton import TOLERANCE, maximise, starting_point, towards_overall

if TYPE_CHECKING:
    from ..hypotheses import Hypothesis

ADDED_COUNT = 0.5  # for each compared mean, shared in proportion to depth: ratios stay finite
ENOUGH_COUNTS = 29.5  # 30 in all rows, give or take rounding: fewer say nothing of the variance
_LEAST_SS = 1e-6  # below which a sum of squares is too near its rounding to give an error
_SIDE = 0.5  # of the greatest covariance with a contrast, from which a row is one of its sides


def informative(total: Floats) -> Bools:
    """Pick the genes with enough counts to show their variance. In shallow data, the strongest."""
    weaker = max(len(total) - 2 * MIN_GENES, 0)
    strongest = np.partition(total, weaker)[weaker]
    return total >= min(ENOUGH_COUNTS, strongest * (1 - 1e-5))


@dataclass(frozen=True)
class Counts(Family):
    """Counts with the mean m = size * exp(X b), and the variance m + dispersion * m^2.

    Arrays are rows by genes.
    """

    seen: Floats
    """The counts, as they were observed."""
    n: Floats
    sizes: Floats
    """The sum of the size factors of each row's observations. It is 0 where they are missing."""
    share: Floats
    """By how much summing them shrinks the dispersion: 1 / n if they are equally deep."""
    dispersion: Floats = field(default_factory=lambda: np.zeros(1), kw_only=True)
    """For each gene or for all, as `prepared` estimates it. Zero is the Poisson distribution."""
    added: Floats = field(default_factory=lambda: np.zeros(1), kw_only=True)
    """The small rate that `prepared` adds to each gene, in counts for a size factor of 1."""

    unit = LOG2
    leans = True
    largest_variance = 1 / ADDED_COUNT  # that of the log of a mean without any counts

    @cached_property
    def counts(self) -> Floats:
        """The counts that are fitted: those that were seen, and those that are added."""
        return self.seen + self.added * self.sizes

    @cached_property
    def total(self) -> Floats:
        """Each gene's counts, without the added ones."""
        return column_sums(self.seen)

    @cached_property
    def row_dispersion(self) -> Floats:
        """The dispersion of each row's sum."""
        return self.dispersion if (self.share == 1).all() else self.share * self.dispersion

    @property
    def n_genes(self) -> int:
        return self.seen.shape[1]

    @cached_property
    def average(self) -> Floats:
        return np.log(self.total / self.sizes.sum(axis=0))

    @property
    def origin(self) -> Floats:
        return np.zeros(1)

    @cached_property
    def informative(self) -> Bools:
        return informative(self.total)

    @property
    def variance_floor(self) -> Floats:
        """The share of a typical observation's variance that is counting noise."""
        return 1 / (1 + self.dispersion * self.total / self.n.sum(axis=0))

    @property
    def exposure(self) -> Floats:
        return self.sizes

    def as_additive(self, added: float | None = None) -> Additive:
        """By default add half a count on average, by depth so that all zeros are alike."""
        sizes = np.where(self.sizes > 0, self.sizes, np.nan)
        rate = np.nanmean(ADDED_COUNT / sizes) if added is None else added
        return replace(
            Additive.of(np.log2(self.seen / sizes + rate)),
            reliable=self.informative,
            were_counts=True,
        )

    def prepared(self, design: Design, hypotheses: Sequence[Hypothesis], n_means: int) -> Self:
        """Add half a count for each mean, and estimate the dispersions."""
        padded = replace(self, added=ADDED_COUNT * n_means / self.sizes.sum(axis=0))
        return padded.with_dispersion(design)

    @abstractmethod
    def with_dispersion(self, design: Design) -> Self:
        """Return the counts with their estimated dispersion."""

    def between_subjects_trend(self, information: Floats, within: Floats) -> Floats:
        return np.log(information)  # subjects' differences stand out more in stronger genes

    def maximum_likelihood(
        self, design: Design, start: Floats | None = None, tolerance: float = TOLERANCE
    ) -> Floats:
        """Return the coefficients by genes. Without a `start`, a fit to the logs gives one."""
        data = self.counts, self.sizes, self.row_dispersion
        if start is None:
            guess, sizes, dispersion = data
            if not design.is_saturated:
                rows = slice(design.n_rows - design.n_offsets)  # a penalty holds no counts
                overall = sizes * (guess[rows].sum(axis=0) / sizes[rows].sum(axis=0))
                guess = towards_overall(guess, overall, overall)
            start = starting_point(design, *likelihood.starting_terms(guess, sizes, dispersion))
            if design.is_saturated:
                return start
        if not self.dispersion.any() and design.collapsed is not None:  # Poisson counts add up
            design, in_row = design.collapsed
            data = in_row @ self.counts, in_row @ self.sizes, np.zeros(1)

        def derivatives(coefficients: Floats, *data: Floats) -> tuple[Floats, Floats]:
            return likelihood.slope_and_curvature(_rates(design, coefficients), *data)

        return maximise(design, start, derivatives, data, tolerance)

    def expected_counts(self, design: Design, coefficients: Floats) -> Solution:
        """Return the expected counts for these coefficients, and the Fisher information."""
        rates = _rates(design, coefficients)
        mean, information = likelihood.mean_and_information(rates, self.sizes, self.row_dispersion)
        return Solution(coefficients, mean, information)

    def with_ridge(self, precision: Floats, n_subjects: int) -> Self:
        """Append a Poisson count of `precision` where as many are expected: a gamma prior."""
        return replace(
            self,
            seen=appended(self.seen, precision * (1 - self.added), n_subjects),
            n=appended(self.n, 0, n_subjects),
            sizes=appended(self.sizes, precision, n_subjects),
            share=appended(self.share, 0, n_subjects),
        )

    def counts_of_conditions(self, sums: ConditionSums) -> tuple[Floats, Floats]:
        """Return the fields `seen` and `padded` of `CountMeans`."""
        seen, sizes = self.seen, self.sizes
        if sums.regression.design.n_offsets:  # the rows of penalties hold no counts
            seen, sizes = seen * (self.n > 0), sizes * (self.n > 0)
        return (seen := sums(seen)), seen + self.added * sums(sizes)

    def contrast_of(
        self,
        null: NullFit,
        ss: Floats,
        effect: Floats | None,
        wald: Floats | None,
        local_variance: Floats | None,
    ) -> Contrast:
        """Make a contrast from the sum of squares that it explains, with the error that agrees."""
        ss = np.where(null.is_estimable, ss, np.nan)
        if effect is None or wald is None:
            return Contrast(ss[None], None, None, local_variance)
        effect = np.where(np.isnan(ss), np.nan, effect)
        unscaled = np.where(ss > _LEAST_SS, effect**2 / ss, wald)
        return Contrast(None, effect, unscaled, local_variance, self._ratio_of(null, effect))

    def _ratio_of(self, null: NullFit, effect: Floats) -> Ratio:
        """Read a constraint of rank 1 as the ratio of the rows that raise it and that lower it."""
        regression, weights = null.regression, np.asarray(null.maps)
        change = self.coefficients_of_means(regression) - regression.solution.coefficients
        # A row's influence on the contrast is its information times its covariance with it.
        covariance = regression.design.forward @ regression.factored.solve(weights[:, None])
        covariance = covariance * (self.n > 0)
        influence = covariance * regression.solution.weights
        sides = [towards >= _SIDE * towards.max(axis=0) for towards in (covariance, -covariance)]
        span = np.maximum(*(np.abs(np.sum(influence * side, axis=0)) for side in sides))
        first, second = (np.sum(self.seen * side, axis=0)[None] for side in sides)
        padded = [np.sum(self.counts * side, axis=0) for side in sides]
        exposure = (effect / LOG2 + weights @ change) / span - np.log(padded[0] / padded[1])
        extra = np.sum(influence**2 * self.share, axis=0) * self.dispersion
        return Ratio(first, second, exposure, extra[None], span[None])


def _rates(design: Design, coefficients: Floats) -> Floats:
    """Return exp(X b), as rows by genes."""
    distinct_rows, place = design.distinct
    return exponentials(distinct_rows @ coefficients)[place]


@dataclass(frozen=True)
class CountMeans(Means):
    """The natural logs of rates."""

    seen: Floats
    """The counts of the mean's rows."""
    padded: Floats
    """The same with the added counts."""

    @cached_property
    def _abundance(self) -> Floats:
        return self.n * exponentials(self.height)

    @property
    def mass(self) -> Floats:
        """Abundances are pooled as they are, not as logs."""
        return self._abundance

    def pooled_height(self, total: Total) -> Floats:
        return np.log(total(self._abundance) / total(self.n))

    @abstractmethod
    def variance_of_dispersion(self, dispersion: Floats) -> Floats:
        """Return what the genes' dispersion adds to the variance of each mean."""

    def ratio(self, other: Self, wald: Floats, regression: Regression) -> Ratio:
        assert isinstance(regression.values, Counts)
        dispersion = regression.values.dispersion
        extra = self.variance_of_dispersion(dispersion) + other.variance_of_dispersion(dispersion)
        extra = extra + np.maximum(wald - self.variance - other.variance, 0)
        exposure = self.height - other.height - np.log(self.padded / other.padded)
        return Ratio(np.maximum(self.seen, 0), np.maximum(other.seen, 0), exposure, extra)
