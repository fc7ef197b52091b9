"""Values whose effects add up, and whose noise does not depend on their mean: least squares."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from ..._numerics.elimination import Factored
from ..._numerics.genewise import shared_if_equal, weighted_sum
from ..._types import Bools, Floats
from ..design import Design
from ..estimate import Contrast
from ..regression import Regression, Residuals, Solution
from .base import Family, NullFit, appended
from .means import ConditionSums, Means, Total
from .spread import Spread

if TYPE_CHECKING:
    from ..hypotheses import Hypothesis

_ROUNDING = 5e-15  # a standard deviation below this share of the values is rounding noise
_FIT_ROUNDING = 1e-12  # and so is a residual one below this share of the gene's spread


def _no_moments() -> tuple[Floats, Floats, Floats]:
    return np.zeros((1, 1)), np.zeros((1, 1)), np.zeros((1, 1))


@dataclass(frozen=True)
class Additive(Family):
    """Normal values, such as log ratios, arrays and scores. Arrays are rows by genes."""

    values: Floats
    """Each row's mean less `centre`, which keeps the digits of values that lie far from zero."""
    n: Floats
    weights: Floats
    """The total weight of each row's observations. It is 0 where they are missing."""
    centre: Floats
    """What has been subtracted from each gene."""
    moments: tuple[Floats, Floats, Floats] = field(default_factory=_no_moments)
    """The sums of the second, third and fourth powers of deviations from each row's mean."""
    along_slopes: Floats = field(default_factory=lambda: np.zeros((1, 1)))
    """The part of each row's second power that has been moved to rows of slopes."""
    known_variance: Floats = field(default_factory=lambda: np.zeros(1))
    """A part of each gene's variance that is certain, such as the counting noise of logs."""
    reliable: Bools = field(default_factory=lambda: np.ones(1, dtype=bool))
    """The genes whose variance says something of the others'."""
    were_counts: bool = False
    """Whether these are logged counts, whose variance depends on their average."""

    name = "additive values"
    unit = 1.0
    default_covariance = "unequal"

    @classmethod
    def of(cls, values: Floats, weights: Floats | None = None) -> Self:
        """Make a row of each observation. NaN, or a weight of zero, is missing."""
        present = ~np.isnan(values) if weights is None else ~np.isnan(values) & (weights > 0)
        n = shared_if_equal(present).astype(float)
        centre = values[present.argmax(axis=0), np.arange(values.shape[1])]
        centred = values - centre if n.all() else np.where(present, values - centre, 0)
        return cls(centred, n, n.copy() if weights is None else n * np.fmax(weights, 0), centre)

    @classmethod
    def blank(cls, n: Floats, weights: Floats) -> Self:
        """Make values of zero, whose regression shows what the design and weights alone give."""
        return cls(np.zeros((len(n), 1)), n, weights, np.zeros(1))

    @classmethod
    def linearised(
        cls, design: Design, residuals: Floats, weights: Floats, n: Floats
    ) -> Regression:
        """Return any family's fit as least squares on its working residuals, with its errors."""
        working = residuals / np.sqrt(np.where(weights > 0, weights, np.inf))
        values = cls(working, n, weights, np.zeros(1))
        return Regression(design, values, values.at(design, np.zeros((design.plan.size, 1))))

    @cached_property
    def _mean(self) -> Floats:
        counted = self.weights * (self.n > 0)  # a row of slopes has no observations of its own
        return weighted_sum(counted, self.values) / counted.sum(axis=0)

    @cached_property
    def _total_ss(self) -> Floats:
        """The sum of squares about each gene's mean."""
        between = weighted_sum(self.weights, (self.values - self._mean * (self.n > 0)) ** 2)
        return between + self.moments[0].sum(axis=0)

    @cached_property
    def _rounding(self) -> Floats:
        """The largest sum of squares that rounding alone explains."""
        of_values = self.weights.sum(axis=0) * (_ROUNDING * self.average) ** 2
        return of_values + _FIT_ROUNDING**2 * self._total_ss

    @property
    def varies(self) -> Bools:
        """The genes that are not constant."""
        return self._total_ss > self._rounding

    @property
    def n_genes(self) -> int:
        return self.values.shape[1]

    @property
    def average(self) -> Floats:
        return self._mean + self.centre

    @property
    def has_trend(self) -> bool:
        return self.were_counts

    @property
    def origin(self) -> Floats:
        return self.centre

    @property
    def informative(self) -> Bools:
        return np.ones(self.n_genes, dtype=bool) & self.reliable

    @property
    def variance_floor(self) -> Floats:
        # With no prior, a gene that varies only between groups still needs a finite score.
        tiny = np.finfo(float).eps * self._total_ss / self.weights.sum(axis=0)
        return np.maximum(self.known_variance, tiny)

    @property
    def typical_weights(self) -> Floats:
        return np.maximum(self.weights.mean(axis=1), 1e-300)

    @property
    def exposure(self) -> Floats:
        return np.ones((len(self.n), 1))

    def as_additive(self, added: float | None = None) -> Self:
        return self

    def prepared(self, design: Design, hypotheses: Sequence[Hypothesis], n_means: int) -> Self:
        """Put the centres back if a hypothesis is about the values' own height."""
        if all(hypothesis.ignores_constant(design) for hypothesis in hypotheses):
            return self
        return self.uncentred()

    def uncentred(self) -> Self:
        """Return the values with their centres added."""
        values = self.values + self.centre * (self.n > 0)
        return replace(self, values=values, centre=np.zeros(self.n_genes))

    def between_subjects_trend(self, information: Floats, within: Floats) -> Floats:
        return np.log(within)  # subjects differ more in noisier genes

    def solve(
        self, design: Design, *, start: Floats | None = None, tolerance: float | None = None
    ) -> Solution:
        factored = Factored.of(design.plan, self.weights)
        coefficients = factored.solve(design.backward @ (self.weights * self.values))
        if design.plan.n_entries > design.plan.size:
            # Normal equations lose digits, and one step of iterative refinement restores them.
            residuals = self.values - design.forward @ coefficients
            coefficients += factored.solve(design.backward @ (self.weights * residuals))
        return self.at(design, coefficients)

    def solve_beside(self, known: Floats, design: Design) -> Solution:
        solution = replace(self, values=self.values - known).solve(design)
        return replace(solution, fitted=solution.fitted + known)

    def at(self, design: Design, coefficients: Floats) -> Solution:
        return Solution(coefficients, design.forward @ coefficients, self.weights)

    def with_ridge(self, precision: Floats, n_subjects: int) -> Self:
        return type(self)(
            appended(self.values, 0, n_subjects),
            appended(self.n, 0, n_subjects),
            appended(self.weights, precision, n_subjects),
            self.centre,
        )

    def residuals(self, solution: Solution) -> Floats:
        return (self.values - solution.fitted) * np.sqrt(self.weights)

    def squares(self, solution: Solution) -> Floats:
        return self.weights * (self.values - solution.fitted) ** 2 + self.moments[0]

    def _powers_in_conditions(self, design: Design) -> tuple[Floats, Floats]:
        """Return each row's sums of squares and of fourth powers, about its condition's mean.

        Sums of strata give these exactly, by the binomial theorem, which they could not do for
        the residuals of a slope. So tails are judged alike however the values were read.
        """
        weights = self.weights * (self.n > 0)  # a row of slopes has no observations of its own
        in_condition, condition = design.in_condition, design.condition
        total = np.maximum(in_condition @ weights, 1e-300)
        shift = self.values - (in_condition @ (weights * self.values) / total)[condition]
        (m2, m3, m4), square = self.moments, shift * shift
        m2, between = m2 + self.along_slopes, weights * square
        fourth_powers = square * between
        if m2.any():
            fourth_powers += m4 + 4 * shift * m3 + 6 * m2 * square
            between += m2
        fourth_powers *= (total / np.maximum(in_condition @ self.n, 1))[condition]
        return between, fourth_powers

    def summarise_residuals(self, regression: Regression) -> Residuals:
        ss, df = regression.squares.sum(axis=0), regression.df
        ss = ss * (ss > self._rounding)
        kurtosis = np.zeros(1)
        if not regression.design.n_offsets:
            second, fourth = (
                rows.sum(axis=0) for rows in self._powers_in_conditions(regression.design)
            )
            kurtosis = self.n.sum(axis=0) * fourth / second**2
        return Residuals(ss, df, np.where(df > 0, ss / df, np.nan), kurtosis)

    def spread(self, regression: Regression) -> Spread:
        fourth_powers = self._powers_in_conditions(regression.design)[1]
        return Spread.of(regression, fourth_powers, self._rounding)

    def deviance_difference(self, solution: Solution, smaller: Solution) -> Floats:
        return weighted_sum(self.weights, (solution.fitted - smaller.fitted) ** 2)

    def means(self, regression: Regression, count: int) -> AdditiveMeans:
        sums = ConditionSums(regression, count)
        return AdditiveMeans(*sums.basics, sums.sandwich)

    def against_null(
        self, null: NullFit, effect: Floats | None, wald: Floats | None, *, pooled: bool
    ) -> Contrast:
        local_variance = null.local_variance(pooled=pooled)
        if effect is not None:
            return Contrast(None, np.where(null.is_estimable, effect, np.nan), wald, local_variance)
        ss = self.deviance_difference(null.regression.solution, null.solution)
        return Contrast(np.where(null.is_estimable, ss, np.nan)[None], None, None, local_variance)


@dataclass(frozen=True)
class AdditiveMeans(Means):
    sandwich: Floats
    """The mean's variance, from the residuals of its own rows."""

    variances = ("variance", "sandwich")

    @property
    def mass(self) -> Floats:
        return self.n

    def pooled_height(self, total: Total) -> Floats:
        return total(self.n * self.height) / total(self.n)

    @property
    def observed_variance(self) -> Floats:
        return self.sandwich

    def minus(self, other: Self, wald: Floats, regression: Regression, *, pooled: bool) -> Contrast:
        local_variance = None
        if not pooled:
            local_variance = (self.sandwich + other.sandwich) / (self.variance + other.variance)
        return Contrast(None, self.height - other.height, wald, local_variance)
