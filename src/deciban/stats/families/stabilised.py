"""Least squares on counts whose noise has been made constant.

A likelihood trusts its tails: one wild count raises its group's mean, and with it the noise that is
expected there. Least squares is not fooled, because that count raises the residual variance as much
as the effect. So counts are tested by least squares, after two steps that never see their labels.

1. Each count is brought to one common depth, as thinning would do on average. Means of logs depend
   on depth, but after this step every sample has the same expectation, whatever the gene's tails.
2. The count y is stabilised by the T of `transform`.

The mean of T(y) is a function of exp(X b), so the coefficients are still the logs of rates. Below
one count no transform can make the noise constant. There the weights follow the fit, which makes
this a quasi-likelihood that ends in Poisson regression.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ..._numerics.genewise import weighted_sum
from ..._types import Bools, Floats
from ..design import Design
from ..regression import Solution
from . import transform
from .base import appended
from .newton import maximise, starting_point, towards_overall

_ONLY_ADDED = 1.5  # times the added count: a mean below it has no counts of its own
_SHALLOWEST = 1 / 30  # of the mean depth: a failed sample must not set the depth of all the others


def common_depth(depths: Floats) -> Floats:
    """Return the size factor that all rows are brought to. Missing rows have a depth of zero.

    Thinning is exact, and stretching is not. So it is a mean that leans to the shallow rows.
    """
    present = depths > 0
    count = present.sum(axis=0)
    floored = np.maximum(depths, _SHALLOWEST * depths.sum(axis=0) / count)
    return np.sqrt(count / np.sum(present / floored**2, axis=0))


@dataclass(frozen=True)
class StabilisedSolution(Solution):
    """`fitted` is the mean of T or, in a row of a penalty, the subject's offset."""

    precision: Floats
    """That of each row's value about `fitted`."""


@dataclass(frozen=True)
class Stabilised:
    """Stabilised counts. The last rows of a design with offsets are penalties, and hold zeros."""

    values: Floats
    """T of each count at the common depth, as rows by genes."""
    weights: Floats
    """Their precision, relative to a row of the common depth. It is 0 where they are missing."""
    penalties: Floats
    """The precision with which each subject's offset is drawn to zero, as subjects by genes."""
    dispersion: Floats
    log_depth: Floats
    """The log of the common depth, which takes a linear predictor to a level."""
    added: Floats
    """The small count that has been added to every row, which keeps the logs of rates finite."""

    @classmethod
    def of(
        cls,
        counts: Floats,
        depths: Floats,
        *,
        weights: Floats,
        dispersion: Floats,
        factor: float,
        added_rate: Floats,
    ) -> Self:
        """Stabilise counts with these size factors, of which zero means missing."""
        depth = common_depth(depths)
        share, added = np.where(depths > 0, depth / depths, 0), added_rate * depth
        mean = depth * counts.sum(axis=0) / depths.sum(axis=0)
        values, precision = transform.at_common_depth(
            counts, share, added, mean, dispersion, np.full(1, factor)
        )
        if (weights != 1).any():
            precision = precision * weights
        return cls(values, precision, np.zeros((0, 1)), dispersion, np.log(depth), added)

    def with_ridge(self, penalties: Floats) -> Self:
        """Append a row for each of these `penalties`."""
        values, weights = (
            appended(rows, 0, len(penalties)) for rows in (self.values, self.weights)
        )
        return replace(self, values=values, weights=weights, penalties=penalties)

    def solve(
        self,
        design: Design,
        tolerance: float,
        *,
        start: Floats | None = None,
        known: Floats | None = None,
    ) -> StabilisedSolution:
        """Find the best coefficients. Each row's linear predictor may have a `known` part."""
        rows, weight, total = design, self.weights, self._total
        if known is None and design.collapsed is not None:  # equal rows need only their sums
            rows, in_row = design.collapsed
            total, weight = in_row @ total, in_row @ weight
        shift = self.log_depth if known is None else self.log_depth + known

        def derivatives(
            coefficients: Floats, shift: Floats, penalties: Floats, *data: Floats
        ) -> tuple[Floats, Floats]:
            level = rows.forward.affine(coefficients, shift)
            slope, curvature = transform.slope_and_curvature(level, *data)
            of_penalties = -penalties * self._offsets(coefficients)
            return _ending_in(slope, of_penalties), _ending_in(curvature, penalties)

        if start is None:
            start = self._start(rows, total, weight, shift)
            if rows.is_saturated:
                return self.at(design, start, known)
        data = shift, self.penalties, total, weight, self.dispersion
        return self.at(design, maximise(rows, start, derivatives, data, tolerance), known)

    @cached_property
    def _total(self) -> Floats:
        return self.weights * self.values

    def _offsets(self, coefficients: Floats) -> Floats:
        """Return the last coefficients, which the penalties draw to zero."""
        return coefficients[len(coefficients) - len(self.penalties) :]

    def _start(self, design: Design, total: Floats, weight: Floats, shift: Floats) -> Floats:
        """Fit the level that each row would have on its own."""
        means: Floats = total / np.maximum(weight, 1e-300)
        if not design.is_saturated:
            overall = total.sum(axis=0) / weight.sum(axis=0)
            information = transform.starting_terms(overall, self.dispersion, self.added)[1]
            means = towards_overall(means, overall, weight * information)
        level, information = transform.starting_terms(means, self.dispersion, self.added)
        information *= weight
        logs = information * (level - shift)
        return starting_point(design, _ending_in(information, self.penalties), logs)

    def at(
        self, design: Design, coefficients: Floats, known: Floats | None = None
    ) -> StabilisedSolution:
        """Return the fitted values of T, with their precision and information."""
        repeats = known is None and design.collapsed is not None
        rows, place = design.distinct if repeats else (design.forward, slice(None))
        level = rows.affine(coefficients, self.log_depth + (0 if known is None else known))
        terms = transform.fitted_terms(level, self.dispersion)
        mean, precision, information = (term[place] for term in terms)
        precision *= self.weights
        information *= self.weights
        return StabilisedSolution(
            coefficients,
            fitted=_ending_in(mean, self._offsets(coefficients)),
            weights=_ending_in(information, self.penalties),
            precision=_ending_in(precision, self.penalties),
        )

    def residuals(self, solution: Solution) -> Floats:
        """Return the residuals in units of the noise. That of a penalty is minus its offset."""
        assert isinstance(solution, StabilisedSolution)
        return transform.standardised(self.values, solution.fitted, solution.precision)

    def explained(self, solution: Solution, smaller: Solution) -> Floats:
        """Return the squared distance of a fit from a smaller model's, in that one's noise."""
        assert isinstance(smaller, StabilisedSolution)
        return weighted_sum(smaller.precision, (solution.fitted - smaller.fitted) ** 2)

    def has_counts(self, solution: Solution) -> Bools:
        """Mark the samples that have any counts, or whose mean is more than the added count's."""
        least = transform.stabilise(_ONLY_ADDED * self.added, self.dispersion)
        samples = slice(len(self.values) - len(self.penalties))
        return (self.values[samples] > least) | (solution.fitted[samples] > least)


def _ending_in(rows: Floats, last: Floats) -> Floats:
    """Overwrite the last rows, which are those of the penalties, and return all."""
    rows[len(rows) - len(last) :] = last
    return rows
