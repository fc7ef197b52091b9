"""Each group's curve, and the gaps between them, from a fit whose means are their heights."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ..._numerics.codes import members
from ..._numerics.genewise import of_genes, shared_if_equal, widened
from ..._types import Bools, Floats
from ..covariance import Covariance, JointContrast
from ..design import Design
from ..estimate import Contrast
from ..families import Additive, Family, Means
from ..fitting import Fit, fit_model
from ..method import Method
from ..regression import Regression, is_estimable
from .area import area_under, heights_at
from .gap import Gap
from .layout import Layout

_LEANING = 1.0  # the precision of the log ratio of neighbouring knots: each is worth one count
_LEANING_IN_TESTS = 0.02  # hardly moves a knot with counts, yet keeps an empty one finite


@dataclass(frozen=True)
class _Compared:
    """What is kept of each gene's regression. The knots of all gaps come one after another."""

    known: Bools
    """Whether each height of the groups is estimable."""
    gaps: Contrast
    wald: Floats | None
    weights: Floats | None
    """These two are kept only with subjects, whose covariances are computed later."""
    residuals: Floats | None = None
    """Rows by genes, if they were asked for or there are subjects, whose offsets come last."""


@dataclass(frozen=True)
class Curves:
    """Fitted curves, on the scale of the values or, for abundances, in log2."""

    fit: Fit
    layout: Layout
    mean: Floats
    """The knots of all curves by all genes, as is `se`. Only genes that vary have values."""
    se: Floats
    varies: Bools

    @classmethod
    def of(
        cls,
        values: Family,
        design: Design,
        method: Method,
        layout: Layout,
        varies: Bools,
        *,
        keep_residuals: bool = False,
    ) -> Self:
        """Fit the `values` of the genes that vary."""
        design = _leaning(design, layout, _LEANING)
        mean, se = (np.empty((layout.curve_rows[-1].stop, len(varies))) for _ in range(2))
        starts = np.r_[0, np.flatnonzero(varies)[1:], len(varies)]

        def describe(covariance: Covariance, regression: Regression, genes: slice) -> _Compared:
            heights, wide = _heights(layout, regression), slice(*starts[[genes.start, genes.stop]])
            places = slice(layout.n_means), slice(layout.n_means, None)
            drawn = _drawn(covariance, layout, regression, heights)
            for rows, curves in zip(places, drawn, strict=False):
                for whole, part in zip((mean, se), curves, strict=True):
                    widened(part, varies[wide], out=whole[rows, wide])
            compared = _compared(covariance, layout, regression, heights)
            if not (keep_residuals or regression.design.n_offsets):
                return compared
            return replace(compared, residuals=regression.values.residuals(regression.solution))

        fit = fit_model(values, design, method, n_means=layout.n_means, describe=describe)
        if layout.baseline is None and values.origin.any():
            mean += widened(values.origin, varies)
        for knots, rows in zip(layout.all_knots, layout.curve_rows, strict=True):
            if layout.baseline is not None:
                mean[rows] -= heights_at(np.array([layout.baseline]), knots, mean[rows])
                anchor = np.asarray(layout.anchor(knots) if len(knots) > 1 else 1)
                weights = np.eye(len(knots)) - anchor
                se[rows] = np.sqrt(weights**2 @ np.nan_to_num(se[rows]) ** 2) + 0 * se[rows]
        return cls(fit, layout, mean, se, varies)

    def for_pvalues(self, values: Family) -> Self:
        """Return the curves with the fit that p-values read, given the `values` of these.

        Leaning smooths a gap but not its errors, which makes p-values too large. So independent
        rows are fitted again with little of it. Small pools of subjects' cells need it all.
        """
        design = self.fit.covariance.design
        if design.steps is None or not values.leans or design.subject is not None:
            return self
        layout, method = self.layout, self.fit.method

        def describe(covariance: Covariance, regression: Regression, genes: slice) -> _Compared:
            return _compared(covariance, layout, regression, _heights(layout, regression))

        design = _leaning(design, layout, _LEANING_IN_TESTS)
        fit = fit_model(values, design, method, n_means=layout.n_means, describe=describe)
        return replace(self, fit=fit)

    @property
    def n(self) -> Floats:
        """The number of observations behind each height, in the same form as `mean`."""
        layout, model = self.layout, self.fit.covariance
        n = members(model.design.condition, layout.n_means) @ model.values.n
        if not (known := self.fit.described.known).all():
            n = n * known
        return widened(np.vstack([n, layout.rests(n)]) if layout.has_rests else n, self.varies)

    @cached_property
    def _typical(self) -> tuple[Regression, Means, Floats]:
        """A typical gene's regression, its groups' means, and the variances of its gaps."""
        values, design = self.fit.covariance.values, self.fit.covariance.design
        blank = Additive.blank(
            values.n.mean(axis=1, keepdims=True), values.typical_weights[:, None]
        )
        typical = Regression.of(design, blank)
        heights = _heights(self.layout, typical)
        return typical, heights[0].means, _sides(self.layout, heights)[2]

    def gap(self, comparison: int) -> Gap:
        """Return the gap of one comparison, with its errors."""
        fit, layout, found = self.fit, self.layout, self.fit.described
        typical, means, typical_wald = self._typical
        knots, rows = layout.gap_knots[comparison], layout.gap_rows[comparison]
        maps = layout.gap_maps(comparison, means.n[:, 0])
        maps = np.pad(maps, ((0, 0), (0, typical.design.plan.size - layout.n_means)))
        contrast, wald = found.gaps.part(rows), None if found.wald is None else found.wald[rows]
        joint = JointContrast(
            maps, contrast, typical, typical_wald[rows], wald, found.weights, found.residuals
        )
        errors = fit.covariance.joint_errors(joint, fit.residuals, fit.variances)
        value, scale = contrast.effect, errors.scale
        tested = ~np.isnan(value) & (scale > 0) & (scale < np.inf)
        if not tested.all():
            value = np.where(tested, value, 0)
            scale = np.where(tested, scale, np.fmax.reduce(np.where(tested, scale, np.nan)))
        return Gap(
            knots=knots,
            shown=self._shown(comparison),
            value=value,
            tested=shared_if_equal(tested),
            anchor=layout.anchor(knots),
            errors=replace(errors, scale=scale),
            variances=fit.variances,
            residuals=fit.residuals,
        )

    def _shown(self, comparison: int) -> Floats:
        layout, x = self.layout, self.layout.gap_knots[comparison]
        first, second = (
            heights_at(
                x,
                layout.all_knots[curve],
                of_genes(self.mean[layout.curve_rows[curve]], self.varies),
            )
            for curve in layout.compared[comparison]
        )
        if not layout.is_flat:
            return first - second
        if layout.baseline is not None:
            return first
        if not layout.about_mean:  # from the first knot at which each gene has a value
            return first - first[np.isnan(first).argmin(axis=0), np.arange(first.shape[1])]
        return first - area_under(x, first).signed / area_under(x, first * 0 + 1).signed


def _leaning(design: Design, layout: Layout, precision: float) -> Design:
    """Return the design with a prior of this precision on the steps between its knots."""
    steps = layout.steps(design.matrix.shape[1])
    return replace(design, steps=None if steps is None else steps * np.sqrt(precision))


@dataclass(frozen=True)
class _Heights:
    """The heights of some curves at the mean of the covariates, as knots by genes."""

    means: Means
    wald: Floats
    """Their variance in the whole model, over the residual variance."""
    known: Bools
    """Whether each is estimable."""


def _heights(layout: Layout, regression: Regression) -> list[_Heights]:
    """Return the heights of the groups and then, if each is compared with its rest, of those."""
    count, factored = layout.n_means, regression.factored
    means = regression.values.means(regression, count)
    height, wald, direction = means.height, factored.inverse[:count], regression.null_direction
    typical = regression.mean_covariates(count)
    if typical.any():
        solved = factored.solve(typical)
        height = height + np.sum(typical * regression.solution.coefficients, axis=0)
        wald = wald + 2 * solved[:count] + np.sum(typical * solved, axis=0)
    known = np.ones((count, 1), bool)
    if direction is not None:
        known = is_estimable(direction[:count] + np.sum(typical * direction, axis=0), direction)
    groups = _Heights(replace(means, height=height, n=means.n * known), wald, known)
    if not layout.has_rests:
        return [groups]
    rests = groups.means.pooled(layout.rests)
    return [
        groups,
        _Heights(rests, groups.means.pooled_variance(layout.rests, wald), rests.n > 1e-6),
    ]


def _sides(layout: Layout, heights: list[_Heights]) -> tuple[Means, Means, Floats]:
    """Return the two sides of every gap at its knots, and the variance of their difference."""
    groups, references = heights[0], heights[-1]
    first, wald = groups.means.mixed(layout.sides[0]), layout.sides[0].squared @ groups.wald
    if layout.is_flat:
        everyone = groups.means.pooled(lambda rows: rows.sum(axis=0, keepdims=True))
        return first, everyone.exact(), wald
    second = references.means.mixed(layout.sides[1])
    return first, second, wald + layout.sides[1].squared @ references.wald


def _compared(
    covariance: Covariance, layout: Layout, regression: Regression, heights: list[_Heights]
) -> _Compared:
    first, second, wald = _sides(layout, heights)
    if layout.is_anchored:  # the likelihood is judged from where the curves would be if parallel
        comparison = np.repeat(np.arange(len(layout.pairs)), [len(x) for x in layout.gap_knots])
        weights, gap = (
            np.nan_to_num(1 / wald, posinf=0),
            np.nan_to_num(first.height - second.height),
        )
        shift = (members(comparison) @ (weights * gap)) / (members(comparison) @ weights)
        second = replace(second, height=second.height + shift[comparison])
    has_offsets = regression.design.n_offsets > 0
    gaps = first.minus(second, wald, regression, pooled=covariance.pooled)
    sides = layout.sides[: 2 - layout.is_flat]
    for side, curves in zip(sides, (heights[0], heights[-1]), strict=False):
        if not curves.known.all():
            unknown = side @ (~curves.known).astype(float) > 0
            gaps = replace(gaps, effect=np.where(unknown, np.nan, np.asarray(gaps.effect)))
    if not has_offsets:
        return _Compared(heights[0].known, gaps, None, None)
    return _Compared(heights[0].known, gaps, wald, regression.solution.weights)


def _drawn(
    covariance: Covariance, layout: Layout, regression: Regression, heights: list[_Heights]
) -> Iterator[tuple[Floats, Floats]]:
    """Yield the heights and their standard errors: of the groups, and then of any rests."""
    errors = heights
    if regression.design.n_offsets and layout.baseline is None:  # offsets add to a mean's error
        errors = _heights(layout, _marginal(regression, covariance.design))
    elif regression.design.n_offsets:
        errors = [replace(curves, wald=curves.means.variance) for curves in heights]
    for curves, error in zip(heights, errors, strict=True):
        unit = np.where(curves.known, regression.values.unit, np.nan)
        variance = error.means.observed_variance / error.means.variance * error.wald
        variance = np.minimum(variance, regression.values.largest_variance)
        yield curves.means.height * unit, np.sqrt(variance) * unit


def _marginal(regression: Regression, design: Design) -> Regression:
    """Return a fit with offsets as one of the `design` without, which leaves them in the noise."""
    values, rows = regression.values, slice(design.n_rows)
    coefficients = regression.solution.coefficients.copy()
    coefficients[design.plan.size :] = 0
    solution = values.at(regression.design, coefficients)
    residuals, weights = values.residuals(solution)[rows], shared_if_equal(solution.weights[rows])
    return Additive.linearised(design, residuals, weights, values.n[rows])
