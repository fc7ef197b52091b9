"""The fitted means of groups or knots, which can be picked, mixed, pooled and compared."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from ..._numerics.elimination import inverted
from ..._numerics.operator import Operator
from ..._types import Floats, Ints
from ..estimate import Contrast
from ..ratios import Ratio
from ..regression import Regression

Total = Callable[[Floats], Floats]
"""Takes means by genes to pools by genes, by adding up the members of each pool."""

_NO_ERROR = 1e-9  # the share of its variance that is left of a mean that is taken as known


@dataclass(frozen=True)
class Means(ABC):
    """Arrays of means by genes. Each family adds what its comparisons need."""

    height: Floats
    """The mean, on the scale of the coefficients."""
    n: Floats
    """The number of observations behind it."""
    variance: Floats
    """Its variance over the residual variance, if only its own rows are uncertain."""

    variances: ClassVar[tuple[str, ...]]
    """The fields that combine as variances do, with squared weights. The others add up."""

    @property
    @abstractmethod
    def mass(self) -> Floats:
        """Each mean's weight in a pool."""

    @abstractmethod
    def pooled_height(self, total: Total) -> Floats:
        """Return the height of each pool."""

    @property
    @abstractmethod
    def observed_variance(self) -> Floats:
        """The variance of each mean that its own residuals give. It is not over anything."""

    @abstractmethod
    def minus(self, other: Self, wald: Floats, regression: Regression, *, pooled: bool) -> Contrast:
        """Compare these means with as many others, or with one.

        `wald` is the variance of the difference in the whole model, covariates included. With
        `pooled`, the two sides are taken to share their noise.
        """

    def ratio(self, other: Self, wald: Floats, regression: Regression) -> Ratio | None:
        """Return the same comparison as it is reported, if it is one of counts."""
        return None

    def _mapped(self, function: Callable[[str, Floats], Floats]) -> Self:
        names = (field.name for field in fields(self))
        return type(self)(*(function(name, getattr(self, name)) for name in names))

    def take(self, means: Ints | slice) -> Self:
        """Return some of the means."""
        return self._mapped(lambda _, rows: rows[means])

    def mixed(self, weights: Operator) -> Self:
        """Return weighted sums of the means, as interpolation between knots makes them."""
        squares = weights.squared
        return self._mapped(
            lambda name, rows: (squares if name in self.variances else weights) @ rows
        )

    def pooled(self, total: Total) -> Self:
        """Return the means of pools, such as the rest of each group."""
        rescale = 1 / total(self.mass) ** 2

        def of_pools(name: str, rows: Floats) -> Floats:
            if name == "height":
                return self.pooled_height(total)
            return (
                total(self._squared_mass * rows) * rescale
                if name in self.variances
                else total(rows)
            )

        return self._mapped(of_pools)

    def pooled_variance(self, total: Total, variance: Floats) -> Floats:
        """Return the variance of each pool's mean, given some variance of its members' means."""
        return total(self._squared_mass * variance) / total(self.mass) ** 2

    @cached_property
    def _squared_mass(self) -> Floats:
        return self.mass**2

    def exact(self) -> Self:
        """Return the means as if they were known without error."""
        return self._mapped(lambda name, rows: rows * _NO_ERROR if name in self.variances else rows)


@dataclass(frozen=True)
class ConditionSums:
    """Sums over the rows of each condition, from which a family builds its `Means`."""

    regression: Regression
    count: int
    """The number of means. The last ones may have no rows."""

    def __call__(self, rows: Floats) -> Floats:
        return self._padded(self.regression.design.in_condition @ rows)

    def _padded(self, sums: Floats) -> Floats:
        lacking = self.count - len(sums)
        return np.pad(sums, ((0, lacking), (0, 0))) if lacking else sums

    @cached_property
    def weights(self) -> Floats:
        """The rows' information, but for rows of slopes and of penalties, which are no mean's."""
        weights, is_observed = self.regression.solution.weights, self.regression.values.n > 0
        return weights if is_observed.all() else weights * is_observed

    @cached_property
    def variance(self) -> Floats:
        return inverted(self(self.weights))

    @property
    def basics(self) -> tuple[Floats, Floats, Floats]:
        """The fields of `Means`."""
        heights = self.regression.solution.coefficients[: self.count]
        return heights, self(self.regression.values.n), self.variance

    @property
    def sandwich(self) -> Floats:
        """Each mean's variance, from the residuals of its own rows (HC2)."""
        return self._padded(self.regression.condition_variances) * self.variance
