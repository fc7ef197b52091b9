"""The summaries of each gene that every statistic starts from.

Genes are the last axis of every array. An axis of length 1 there means that all genes share
the value, as they do wherever nothing is missing.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from .._types import Bools, Floats, Ints

ROUNDING = 5e-15  # a standard deviation below this share of the values is rounding noise
FIT_ROUNDING = 1e-12  # and so is a residual one below this share of the gene's spread


def of_genes(array: Floats, genes: slice | Ints | Bools) -> Floats:
    """Select genes from an array that may be shared by all of them."""
    return array if array.shape[-1] == 1 else array[..., genes]


def varying(values: Floats) -> Bools:
    """The columns that hold two different values, NaN aside."""
    return np.fmax.reduce(values) > np.fmin.reduce(values)


def mostly_zero(values: Floats, offset: Floats | float = 0) -> Bools:
    """The columns of `values + offset` with over half at zero, or tied at their minimum."""
    lowest, half = np.fmin.reduce(values), np.sum(~np.isnan(values), axis=0) / 2
    slack = 1e-11 * (np.fmax.reduce(values) - lowest)  # means of equal values differ by rounding
    tied, zero = values <= lowest + slack, np.abs(values + offset) <= slack
    return np.maximum(tied.sum(axis=0), zero.sum(axis=0)) > half


@dataclass(frozen=True)
class Moments:
    """Each gene's moments within strata of the observations, as strata by genes."""

    n: Floats
    mean: Floats
    """Less `offset`, which keeps its digits when values lie far from zero."""
    m2: Floats
    """The sum of squared deviations from the stratum's mean."""
    offset: Floats
    mostly_zero: Bools
    m4: Floats | None = None
    slopes: Floats = field(default_factory=lambda: np.empty((0, 0, 0)))
    """Features by strata by genes: the coefficients of features that vary within strata."""

    @classmethod
    def of(cls, groups: Sequence[Floats]) -> Self:
        """The moments of arrays of observations by genes, one for each group."""
        everything = np.concatenate(groups)
        offset = np.nan_to_num(np.fmin.reduce(everything))
        n = np.array([np.sum(~np.isnan(group), axis=0) for group in groups], dtype=float)
        mean = np.array([np.nansum(group - offset, axis=0) for group in groups]) / np.maximum(n, 1)
        deviations = [group - offset - own for group, own in zip(groups, mean, strict=True)]
        m2, m4 = (np.array([np.nansum(d**power, axis=0) for d in deviations]) for power in (2, 4))
        shared = (n == n[:, :1]).all()
        return cls(n[:, :1] if shared else n, mean, m2, offset, mostly_zero(everything), m4)

    @classmethod
    def of_single(cls, values: Floats, offset: Floats) -> Self:
        """Observations by genes, less `offset`, each as a stratum of its own."""
        present, none = ~np.isnan(values), np.zeros((len(values), 1))
        flags = np.zeros(len(offset), dtype=bool)
        if present.all():
            return cls(none + 1, values, none, offset, flags)
        return cls(present.astype(float), np.where(present, values, 0), none, offset, flags)

    def scale(self, factor: float) -> Self:
        """The moments of the values times `factor`. The large arrays are reused, not copied."""
        for array, power in ((self.mean, 1), (self.slopes, 1), (self.m2, 2), (self.m4, 4)):
            if array is not None:
                array *= factor**power
        return replace(self, offset=self.offset * factor)

    def of_strata(self, strata: slice) -> Self:
        return replace(
            self,
            n=self.n[strata],
            mean=self.mean[strata],
            m2=self.m2[strata],
            m4=None if self.m4 is None else self.m4[strata],
            slopes=self.slopes[:, strata],
        )

    def select(self, genes: Ints) -> Self:
        return replace(
            self,
            n=of_genes(self.n, genes),
            mean=self.mean[:, genes],
            m2=of_genes(self.m2, genes),
            offset=self.offset[genes],
            mostly_zero=self.mostly_zero[genes],
            m4=None if self.m4 is None else self.m4[:, genes],
            slopes=self.slopes[..., genes] if len(self.slopes) else self.slopes,
        )

    @cached_property
    def n_total(self) -> Floats:
        return self.n.sum(axis=0)

    @cached_property
    def grand_mean(self) -> Floats:
        """Less `offset`, like `mean`."""
        return weighted_sum(self.n, self.mean) / np.maximum(self.n_total, 1)

    @property
    def level(self) -> Floats:
        """Each gene's mean over all observations."""
        return self.grand_mean + self.offset

    @cached_property
    def within(self) -> Floats:
        return self.m2.sum(axis=0)

    @cached_property
    def between(self) -> Floats:
        deviation = self.mean - self.grand_mean
        return weighted_sum(self.n, np.square(deviation, out=deviation))

    @cached_property
    def rounding(self) -> Floats:
        """The largest sum of squares that rounding alone explains."""
        of_values = self.n_total * (ROUNDING * self.level) ** 2
        return of_values + FIT_ROUNDING**2 * (self.between + self.within)

    @cached_property
    def least_variance(self) -> Floats:
        """With no prior, a gene that varies only between groups still needs a finite score."""
        return np.finfo(float).eps * (self.between + self.within) / self.n_total

    @cached_property
    def varies(self) -> Bools:
        return self.between + self.within > self.rounding


def weighted_sum(weights: Floats, values: Floats) -> Floats:
    """The sum over the first axis of `weights * values`."""
    if weights.shape[1] == 1:
        return np.einsum("s,sg->g", weights[:, 0], values)
    return np.einsum("sg,sg->g", weights, values)
