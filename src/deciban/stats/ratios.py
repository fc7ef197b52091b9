"""The ratio of two counts as it is reported, with limits that follow the likelihood."""

from dataclasses import dataclass, field

import numpy as np

from .._numerics.elementwise import exp, formula, fused, log
from .._types import Floats

LOG2 = 1 / np.log(2)  # takes a natural log to log2
_HALF = 0.5  # of a count: it keeps the log of a zero finite, and removes the bias of other logs


@dataclass(frozen=True)
class Ratio:
    """What the two sides of some comparisons have seen. Arrays are comparisons by genes."""

    first: Floats
    """The counts of the first side."""
    second: Floats
    exposure: Floats
    """The log of the second side's depth over the first's."""
    extra: Floats
    """The unscaled variance of the log ratio that is not counting noise."""
    span: Floats = field(default_factory=lambda: np.ones(1))
    """The sum of a side's weights in the contrast. It is 1 for a difference of two means."""

    @property
    def effect(self) -> Floats:
        """The log2 ratio.

        Each side's count is set against what it would expect if nothing differed. Up to half a
        count is added to both of those, and less the more was seen. So a zero means little where
        few counts were expected, as in a small cluster.
        """
        return _log_ratio(self.first, self.second, self.exposure) * (self.span * LOG2)

    def limits(self, quantile: Floats, variance: Floats) -> tuple[Floats, Floats]:
        """Return the lower and upper limit of `effect`, given each gene's residual `variance`.

        Each side has likelihood limits of its own, which are not symmetric, and their distances
        add as squares (the method of variance estimates recovery). A side without counts has no
        finite lower limit.
        """
        counting = quantile * np.sqrt(np.maximum(variance, 1))  # counting noise never shrinks
        extra = self.extra * (variance * (quantile / self.span) ** 2)
        low = _lower_limit(self.first, self.second, counting, extra)
        high = -_lower_limit(self.second, self.first, counting, extra)
        unit = self.span * LOG2
        return (low + self.exposure) * unit, (high + self.exposure) * unit


def log2_ratio_of_rates(mean: Floats, difference: Floats, n: Floats) -> Floats:
    """Turn a group's `difference` from its reference into a ratio. It has `n` cells."""
    return np.log2((mean + _HALF / n) / (mean - difference + _HALF / n))


@fused
def _log_ratio(first: Floats, second: Floats, exposure: Floats) -> Floats:
    depth = exp(np.minimum(exposure, 700.0))
    expected = (first + second) / (1 + depth)
    return log(_over_expected(first, expected) / _over_expected(second, expected * depth))


@formula
def _over_expected(count: Floats, expected: Floats) -> Floats:
    added = _HALF / (1 + count)
    return (count + added) / (expected + added)


@fused
def _lower_limit(first: Floats, second: Floats, quantile: Floats, extra: Floats) -> Floats:
    """Return the lower limit of the log of the ratio of two Poisson means.

    The log of a mean lies within r of that of its count y, where 2 y (exp(r) - 1 - r) is the
    squared quantile. With u = quantile / sqrt(y), the forms below solve that to within 5%.
    """
    u, v = quantile / np.sqrt(first), quantile / np.sqrt(second + _HALF)
    down_squared, up = u * u * (1 + u / 3 + u * u / 6), log(1 + v + v * v / 3)
    return log(first / (second + _HALF)) - np.sqrt(down_squared + up * up + extra)
