"""The model in which each group has its own mean, and nothing else.

It needs no design matrix, so thousands of groups and missing values cost nothing extra.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._types import Floats, Ints
from .estimates import Comparisons, Contrast, Sides, without_rounding
from .moments import Moments, weighted_sum


@dataclass(frozen=True)
class Spread:
    """The residuals on one side of a comparison."""

    n: Floats
    df: Floats
    m2: Floats
    m4: Floats


class OneWay:
    def __init__(self, moments: Moments, comparisons: Comparisons, *, ratios: bool = False) -> None:
        self.moments, self.comparisons, self._ratios = moments, comparisons, ratios
        self._own_df = np.maximum(moments.n - 1, 0)
        self.ss = without_rounding(moments.within, moments)
        self.df = self._own_df.sum(axis=0)
        self._guarded = bool(moments.mostly_zero.any())

    def contrast(self, comparisons: slice) -> Contrast:
        reference, groups = self.comparisons.reference, self.comparisons.groups[comparisons]
        if reference == "together":
            return self._together()
        moments = self.moments
        n, mean = moments.n[groups], moments.mean[groups]
        if reference == "rest":
            other_n = moments.n_total - n
            effect = (mean - moments.grand_mean) * (moments.n_total / other_n)
        else:
            other_n = moments.n[[reference]]
            effect = mean - moments.mean[reference]
        size = n * other_n / (n + other_n)
        if not (size > 0).all():
            size = np.where(size > 0, size, np.nan)
            effect = np.where(size > 0, effect, np.nan)

        guard = sides = None
        if self._guarded:
            own = self._variances(groups)
            if reference == "rest":
                other = (self._weighted_variance - n * own) / other_n**2
            else:
                other = self._variances(np.array([reference])) / other_n
            own /= n
            guard = (own + other) * size
            if self._ratios:
                mean = mean + moments.offset
                sides = Sides((mean, mean - effect), (own, other))
        return Contrast(1, effect * effect * size, size, guard, effect, 1 / size, sides)

    def spreads(self, groups: Ints, reference: int | str) -> tuple[Spread, Spread]:
        """The residuals of each of `groups`, and those of the reference or of all the others."""
        parts = self._spread_parts
        own = [part[groups] for part in parts]
        if isinstance(reference, str):
            other = [
                np.maximum(all_ - mine, 0) for all_, mine in zip(self._totals, own, strict=True)
            ]
            # What is left of a sum after taking nearly all of it away is rounding.
            other[2] *= other[2] > 1e-14 * self._totals[2]
        else:
            other = [part[[reference]] for part in parts]
        return Spread(*own), Spread(*other)

    @cached_property
    def _spread_parts(self) -> list[Floats]:
        moments = self.moments
        m4 = np.zeros((len(moments.n), 1)) if moments.m4 is None else moments.m4
        return [moments.n, self._own_df, without_rounding(moments.m2, moments), m4]

    @cached_property
    def _totals(self) -> list[Floats]:
        return [part.sum(axis=0) for part in self._spread_parts]

    def _variances(self, groups: Ints | slice) -> Floats:
        """Each group's own variance. A lone observation's is its distance from the others."""
        moments, df = self.moments, self._own_df[groups]
        variances = moments.m2[groups] / np.maximum(df, 1)
        if df.all():
            return variances
        return np.where(df > 0, variances, (moments.mean[groups] - moments.grand_mean) ** 2)

    @cached_property
    def _weighted_variance(self) -> Floats:
        return weighted_sum(self.moments.n, self._variances(slice(None)))

    def _together(self) -> Contrast:
        moments = self.moments
        n, rank = moments.n, len(moments.n) - 1
        ss = np.where((n > 0).all(axis=0), moments.between, np.nan)
        size = (moments.n_total - (n * n).sum(axis=0) / moments.n_total) / (2 * rank)
        guard = None
        if self._guarded:
            pooled = self.ss / self.df
            weights = n / np.where(pooled > 0, np.fmax(self._variances(slice(None)) / pooled, 1), 1)
            centre = weighted_sum(weights, moments.mean) / weights.sum(axis=0)
            guard = (pooled * ss / weighted_sum(weights, (moments.mean - centre) ** 2))[None]
        return Contrast(rank, ss[None], size[None], guard)
