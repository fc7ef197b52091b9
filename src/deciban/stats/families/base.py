"""What a family has to provide."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from ..._numerics.elimination import Factored
from ..._numerics.genewise import weighted_sum
from ..._types import Bools, Floats
from ..design import Design
from ..estimate import Contrast
from ..prior import VariancePrior
from ..regression import Regression, Residuals, Solution
from .means import Means

if TYPE_CHECKING:
    from ..hypotheses import Hypothesis
    from .additive import Additive
    from .spread import Spread


class Family(ABC):
    """The values of some genes, with the likelihood that suits them.

    A family is a frozen dataclass of arrays with the genes last, so `genewise.sliced` cuts out a
    slab of genes. An axis of length 1 is shared. A row is one observation, or the sums of a
    stratum of many.
    """

    name: ClassVar[str]
    """For the log and the stored result."""
    unit: ClassVar[float]
    """Takes a coefficient to the unit in which effects are reported."""
    leans: ClassVar[bool] = False
    """Whether it penalises a design's `steps`, so that knots lean on their neighbours."""
    largest_variance: ClassVar[float] = np.inf
    """The most that is drawn as the variance of a mean, on the scale of the coefficients."""
    default_covariance: ClassVar[str]
    """The name of the covariance that allows for unequal noise among independent rows."""

    n: Floats
    """The number of observations in each row, as rows by genes."""

    # What the values say of each gene, before any fit

    @property
    def n_genes(self) -> int:
        return len(self.average)

    @property
    @abstractmethod
    def average(self) -> Floats:
        """Each gene's average expression, on the scale of the coefficients."""

    @property
    def has_trend(self) -> bool:
        """Whether the variance prior follows the genes' average expression by default."""
        return True

    @property
    @abstractmethod
    def origin(self) -> Floats:
        """What has been subtracted from each gene, and must be added to a fitted mean."""

    @property
    @abstractmethod
    def informative(self) -> Bools:
        """The genes that have a say in what all genes share, such as the prior."""

    @property
    @abstractmethod
    def variance_floor(self) -> Floats:
        """The least that each gene's residual variance can be."""

    @property
    @abstractmethod
    def typical_weights(self) -> Floats:
        """The information in each row, for a typical gene."""

    @property
    @abstractmethod
    def exposure(self) -> Floats:
        """What each row's mean is in proportion to: for counts its size, as rows by genes."""

    @abstractmethod
    def as_additive(self, added: float | None = None) -> Additive:
        """Return values for least squares: counts as the log2 of their rate plus `added`."""

    @abstractmethod
    def prepared(self, design: Design, hypotheses: Sequence[Hypothesis], n_means: int) -> Self:
        """Return the values with whatever the likelihood has to learn from all genes first."""

    def discounted(self, prior: VariancePrior, df: Floats) -> VariancePrior:
        """Return a fitted prior with the degrees of freedom that it deserves in each gene."""
        return prior

    @abstractmethod
    def between_subjects_trend(self, information: Floats, within: Floats) -> Floats:
        """Return what the variance between subjects follows over the genes.

        Its arguments are each gene's information in a subject, and its variance within subjects.
        """

    # The regression

    @abstractmethod
    def solve(
        self, design: Design, *, start: Floats | None = None, tolerance: float | None = None
    ) -> Solution:
        """Find the best coefficients. A family that iterates may `start` from some."""

    @abstractmethod
    def solve_beside(self, known: Floats, design: Design) -> Solution:
        """Find the best coefficients when each row's linear predictor has a `known` part."""

    @abstractmethod
    def at(self, design: Design, coefficients: Floats) -> Solution:
        """Return the fitted values and weights for these coefficients."""

    def coefficients_of_means(self, regression: Regression) -> Floats:
        """Return the coefficients that are reported. As a rule they are those that are tested."""
        return regression.solution.coefficients

    @abstractmethod
    def with_ridge(self, precision: Floats, n_subjects: int) -> Self:
        """Append a row for each subject, which draws its offset to zero with this `precision`."""

    # Its residuals

    @abstractmethod
    def residuals(self, solution: Solution) -> Floats:
        """Return each row's residual in units of the noise, as rows by genes."""

    @abstractmethod
    def squares(self, solution: Solution) -> Floats:
        """Return each row's part in the residual sum of squares, as rows by genes."""

    @abstractmethod
    def summarise_residuals(self, regression: Regression) -> Residuals:
        """Return each gene's residual sum of squares, with its degrees of freedom."""

    @abstractmethod
    def spread(self, regression: Regression) -> Spread | None:
        """Return the spread within each of some plain groups, or None if it cannot be tested."""

    # Its contrasts

    @abstractmethod
    def deviance_difference(self, solution: Solution, smaller: Solution) -> Floats:
        """Return by how much each gene's fit is better than that of a smaller model."""

    @abstractmethod
    def means(self, regression: Regression, count: int) -> Means:
        """Return the means of the conditions, which are the first `count` coefficients."""

    @abstractmethod
    def against_null(
        self, null: NullFit, effect: Floats | None, wald: Floats | None, *, pooled: bool
    ) -> Contrast:
        """Compare a regression with its null model.

        A constraint of rank 1 has an `effect`, and a `wald` variance from the curvature at the
        fit. With `pooled`, all conditions are taken to share their noise.
        """


@dataclass(frozen=True)
class NullFit:
    """A regression beside that of its null model."""

    regression: Regression
    design: Design
    """The null model's design."""
    known: Floats
    """The part of each row's linear predictor that the hypothesis fixes. As a rule it is zero."""
    rank: int
    """The number of constraints."""
    maps: Floats | None
    """If that is 1, its weights on the coefficients."""

    def solve(self, values: Family) -> Solution:
        """Fit the null model to some values."""
        if self.known.any():
            return values.solve_beside(self.known, self.design)
        return values.solve(self.design)

    @cached_property
    def solution(self) -> Solution:
        return self.solve(self.regression.values)

    @cached_property
    def _factored(self) -> Factored:
        return Factored.of(self.design.plan, self.regression.solution.weights)

    @cached_property
    def is_estimable(self) -> Bools:
        """The genes whose missing values have cost the hypothesis none of its rank."""
        return self.regression.factored.rank - self._factored.rank == self.rank

    @cached_property
    def shares(self) -> Floats:
        """How far the hypothesis rests on each condition, as conditions by genes. They sum to 1."""
        full = self.regression
        lost = full.leverage - self._factored.leverage(full.solution.weights)
        return full.design.in_condition @ lost / self.rank

    def local_variance(self, *, pooled: bool) -> Floats | None:
        """Return the residual variance of the rows that the hypothesis rests on, if it is used."""
        if pooled or self.design.n_offsets:
            return None
        return weighted_sum(self.shares, self.regression.condition_variances)[None]


def appended(rows: Floats, value: Floats | float, count: int) -> Floats:
    """Return rows by genes with `count` more rows, all of this value."""
    longer = np.empty((len(rows) + count, max(rows.shape[1], np.size(value))))
    longer[: len(rows)], longer[len(rows) :] = rows, value
    return longer
