"""What a fitted model hands to the tests, whichever model it was."""

from dataclasses import dataclass
from typing import Literal, Protocol, Self

import numpy as np

from .._types import Bools, Floats, Ints
from .moments import Moments
from .prior import VariancePrior, prior_of_genes, smoothed


@dataclass(frozen=True)
class Comparisons:
    """Which groups to compare, by their positions."""

    reference: int | Literal["rest", "together"]
    groups: Ints
    """One for each comparison or, for "together", all those of the one comparison."""

    @classmethod
    def of_all(cls, n_groups: int) -> Self:
        """All groups at once. Two groups are second minus first."""
        return cls(0, np.array([1])) if n_groups == 2 else cls("together", np.arange(n_groups))

    @property
    def rank(self) -> int:
        return len(self.groups) - 1 if self.reference == "together" else 1


@dataclass(frozen=True)
class Sides:
    """The two non-negative means whose difference is an effect, for a ratio of them."""

    means: tuple[Floats, Floats]
    variances: tuple[Floats, Floats]
    span: Floats | float = 1.0
    """The effect is `span` times their difference: 1 for two groups."""


@dataclass(frozen=True)
class Contrast:
    """Hypotheses of one rank, as comparisons by genes."""

    rank: int
    ss: Floats
    """The sum of squares that the hypothesis explains."""
    size: Floats
    """Observations' worth of information per degree of freedom: nA nB / N for two groups."""
    guard: Floats | None = None
    """The variance to divide by if the groups' own variances are believed, not the pooled one."""
    effect: Floats | None = None
    unscaled: Floats | None = None
    """The effect's variance over the residual variance."""
    sides: Sides | None = None


class Fit(Protocol):
    """A model fitted to every gene."""

    ss: Floats
    df: Floats

    def contrast(self, comparisons: slice) -> Contrast: ...


@dataclass(frozen=True)
class Moderated:
    """Each gene's residual variance, shrunk towards the prior. NaN for genes that do not vary."""

    prior: VariancePrior
    residual: Floats
    variance: Floats
    df: Floats
    guarded: Bools
    """The genes whose p-values cannot rest on one pooled variance."""
    uneven: bool = False
    """Whether a small group's samples are noisier than the rest, for all genes alike."""
    trend: Floats | None = None

    @classmethod
    def of(
        cls,
        ss: Floats,
        df: Floats,
        moments: Moments,
        *,
        prior: VariancePrior | None = None,
        trend: Floats | None = None,
        robust: bool = False,
        uneven: bool = False,
    ) -> Self:
        """Moderate by the given prior, or by one fitted to these genes."""
        residual = np.where(df > 0, ss / df, np.nan)
        prior = prior or prior_of_genes(residual, df, trend, moments.mostly_zero, robust=robust)
        variance = np.maximum(prior.moderate(ss, df), moments.least_variance)
        variance = np.where(moments.varies & (df + prior.df > 0), variance, np.nan)
        return cls(
            prior, residual, variance, df + prior.df, moments.mostly_zero | uneven, uneven, trend
        )

    @property
    def tested(self) -> Bools:
        return ~np.isnan(self.variance)

    def guarding(self, contrast: Contrast) -> Floats:
        """The variance behind each p-value."""
        if contrast.guard is None:
            return self.variance
        variance = self.raised_like(contrast.guard) if self.uneven else self.variance
        return np.maximum(variance, np.fmax(contrast.guard, 0) * self.guarded)

    def raised_like(self, sandwich: Floats) -> Floats:
        """The variance, times the factor by which `sandwich` typically exceeds the pooled one.

        If most genes are noisier where it matters, one gene that seems not to be was lucky.
        """
        weights = np.where((self.residual > 0) & self.tested, 1 / self.variance, np.nan)
        pooled = smoothed(self.residual * weights, self.trend)
        typical = np.array([smoothed(row * weights, self.trend) for row in sandwich])
        return self.variance * np.fmax(typical / np.fmax(pooled, 0.1), 1)


def without_rounding(ss: Floats, moments: Moments) -> Floats:
    return ss * (ss > moments.rounding)
