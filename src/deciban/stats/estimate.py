"""What a fit says about a hypothesis: first a contrast, and with its error an estimate."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import numpy as np

from .._numerics.elementwise import fused, where
from .._types import Floats
from .ratios import Ratio

BATCH = 1 << 17  # comparisons times genes at once: few enough for the cache, enough for threads
_CLEAR = 1.95  # standard errors: just short of what is significant at any degrees of freedom


@dataclass(frozen=True)
class Contrast:
    """What the regression shows before the variance is known. Arrays are comparisons by genes."""

    ss: Floats | None
    """The sum of squares that each explains. None stands for `effect ** 2 / unscaled`."""
    effect: Floats | None
    """The contrast's value, which for counts is a log2 ratio. None if its rank is over 1."""
    unscaled: Floats | None
    """The effect's variance, over the residual variance."""
    local_variance: Floats | None = None
    """The residual variance of the rows that each comparison rests on (HC2), if it is wanted."""
    ratio: Ratio | None = None
    """For counts, the ratio of means that is reported in place of the tested `effect`."""

    def __len__(self) -> int:
        return len(np.asarray(self.effect if self.ss is None else self.ss))

    @property
    def explained(self) -> Floats:
        """The sum of squares that each comparison explains."""
        if self.ss is not None:
            return self.ss
        return np.asarray(self.effect) ** 2 / np.asarray(self.unscaled)

    def part(self, batch: slice) -> Self:
        """Return a run of the comparisons."""
        ratio = None if self.ratio is None else _rows_of(self.ratio, batch)
        return replace(_rows_of(self, batch), ratio=ratio)


@dataclass(frozen=True)
class Estimate:
    """A contrast with its error: all that the F-test and the Bayes factors read.

    Arrays are comparisons by genes. An axis of length 1 is shared. Under the null hypothesis,
    `statistic / inflation` follows the F distribution on `dimensions` and `df`.
    """

    contrast: Contrast
    rank: Floats | int
    """The number of constraints in each comparison."""
    variance: Floats
    """What turns an unscaled variance into a true one: as a rule, the moderated variance."""
    inflation: Floats
    """By how much the error variance exceeds what equal, independent noise would give."""
    dimensions: Floats | int
    """The numerator's degrees of freedom: the rank, or fewer if subjects' noise is correlated."""
    df: Floats
    """The denominator's degrees of freedom."""

    def __len__(self) -> int:
        return len(self.contrast)

    @property
    def statistic(self) -> Floats:
        """The random variance model's F."""
        return self.contrast.explained / (self.rank * self.variance)

    @cached_property
    def error(self) -> Floats:
        """The standard error of `contrast.effect`, which is the effect that is tested."""
        return np.sqrt(np.asarray(self.contrast.unscaled) * (self.inflation * self.variance))

    @cached_property
    def effect(self) -> Floats:
        """The effect that is reported, if the rank is 1. For counts it is a ratio of means.

        A wild count can turn that ratio against all other samples. Where they differ clearly, the
        tested effect is reported, so that a significant result always has the right sign.
        """
        tested, ratio = np.asarray(self.contrast.effect), self.contrast.ratio
        if ratio is None:
            return tested
        effect = ratio.effect
        return np.where(
            (effect * tested <= 0) & (np.abs(tested) > _CLEAR * self.error), tested, effect
        )

    def limits(self, quantile: Floats) -> tuple[Floats, Floats]:
        """Return the limits of `effect`. They exclude 0 if, and only if, the test does."""
        ratio, reach = self.contrast.ratio, quantile * self.error
        if ratio is None:
            return self.effect - reach, self.effect + reach
        low, high = ratio.limits(quantile, self.inflation * self.variance)
        return _agreeing(self.effect, low, high, np.asarray(self.contrast.effect), reach)

    def part(self, batch: slice) -> Self:
        """Return a run of the comparisons."""
        return replace(_rows_of(self, batch), contrast=self.contrast.part(batch))


@fused
def _agreeing(
    effect: Floats, low: Floats, high: Floats, tested: Floats, reach: Floats
) -> tuple[Floats, Floats]:
    """Move the limits of a ratio until they agree with a test, whose own are `tested` +- `reach`.

    The limit that faces zero is no bolder than the test's. It stays within a factor of 2 of that,
    unless it is infinite.
    """
    sign, size = np.copysign(1.0, tested), np.abs(tested)
    effect, near, far = sign * effect, where(sign > 0, low, -high), where(sign > 0, high, -low)
    # A zero that means little has a vast error in the test. The ratio's own error then serves.
    bound = (size - reach) * where(
        size > reach, 1.0, np.minimum(np.abs(effect - near) / reach, 1.0)
    )
    lowest = where((size > reach) | (near > -np.inf), np.minimum(bound / 2, 2 * bound), near)
    near = np.minimum(np.maximum(near, lowest), bound)
    near = np.minimum(near, effect - np.abs(effect) * np.minimum(reach / size, 1.0) / 2)
    far = np.maximum(np.maximum(far, size + reach), effect)
    return where(sign > 0, near, -far), where(sign > 0, far, -near)


def _rows_of[Record: Contrast | Estimate | Ratio](record: Record, batch: slice) -> Record:
    """Cut each array that has a row for each comparison down to a run of them."""
    values = ((field.name, getattr(record, field.name)) for field in fields(record))
    arrays = {name: rows for name, rows in values if _has_comparisons(rows)}
    return replace(record, **{name: rows[batch] for name, rows in arrays.items()})


def _has_comparisons(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.ndim == 2 and len(value) > 1
