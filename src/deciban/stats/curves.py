"""Each group's curve, and the gaps between them, from a model whose means are their heights."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from .._types import Floats
from .area import area_under, heights_at
from .codes import members
from .fitted import Fitted, Residuals, determined
from .gap import Gap, Repeated
from .genewise import shared_if_equal, sliced
from .layout import Layout
from .means import Difference, Means, difference
from .model import Model
from .observations import Abundances, Additive
from .variances import Variances, own_excess, unevenness


@dataclass(frozen=True)
class _Found:
    """With the knots of all curves, or of all gaps, by genes."""

    residuals: Residuals
    height: Floats
    se: Floats
    n: Floats
    gaps: Difference
    wald: Floats
    coefficients: Floats | None


@dataclass(frozen=True)
class Curves:
    """On the scale of the values or, for abundances, in log2."""

    model: Model
    layout: Layout
    variances: Variances
    mean: Floats
    """The knots of all curves by genes, as are `se` and `n`."""
    se: Floats
    n: Floats
    _found: _Found

    @classmethod
    def of(cls, model: Model, layout: Layout) -> Self:
        found = model.each(lambda fitted, genes: _examined(model, layout, fitted, genes))
        observations, mean, se = model.observations, found.height, found.se
        if layout.baseline is None and isinstance(observations, Additive):
            mean += observations.offset
        for knots, rows in zip(layout.all_knots, layout.curve_rows, strict=True):
            if layout.baseline is not None:
                mean[rows] -= heights_at(np.array([layout.baseline]), knots, mean[rows])
                weights = np.eye(len(knots)) - np.asarray(
                    layout.anchor(knots) if len(knots) > 1 else 1
                )
                se[rows] = np.sqrt(weights**2 @ np.nan_to_num(se[rows]) ** 2) + 0 * se[rows]
        return cls(model, layout, model.variances(found.residuals), mean, se, found.n, found)

    @cached_property
    def _typical(self) -> tuple[Fitted, Means, Floats]:
        """A typical gene's fit, its means, and the variances of its gaps."""
        n = self.model.observations.n.mean(axis=1, keepdims=True)
        blank = Additive(np.zeros(n.shape), n, self.model.typical[:, None], np.zeros(1))
        typical = Fitted.of(self.model.design, blank)
        means = _all_means(self.layout, typical)[0]
        return typical, means, _wald(*_sides(self.layout, means))

    def gap(self, comparison: int) -> Gap:
        model, layout, found, variances = self.model, self.layout, self._found, self.variances
        typical, means, typical_wald = self._typical
        knots, rows = layout.gap_knots[comparison], layout.gap_rows[comparison]
        maps = layout.gap_maps(comparison, means.n[: layout.n_means, 0])
        maps = np.pad(maps, ((0, 0), (0, model.design.plan.size - layout.n_means)))
        value, unscaled = found.gaps.value[rows], found.gaps.unscaled[rows]
        uneven, repeated = np.ones((len(knots), 1)), None
        variance: Any = variances.moderated
        if model.subjects is not None:
            repeated = Repeated(model, maps, found.coefficients)
            variance, covariance = variance * unscaled / found.wald[rows], repeated.typical
        else:
            covariance = maps @ typical.factored.solve(maps.T)
            if found.gaps.exposed is None and not model.assumed.equal_var:
                variance = 1  # cells have dispersions of their own, which are in `unscaled`
            elif not model.assumed.equal_var:
                noise = np.asarray(found.gaps.exposed)[rows], found.residuals, variances
                uneven = unevenness(*noise)
                variance = variance * np.fmax(own_excess(*noise) / np.fmax(uneven, 1), 1)
            variance = variance * unscaled / typical_wald[rows]
        scale = np.sqrt(variance)
        tested = ~np.isnan(value) & (scale > 0) & (scale < np.inf)
        if not tested.all():
            value = np.where(tested, value, 0)
            scale = np.where(tested, scale, np.fmax.reduce(np.where(tested, scale, np.nan)))
        return Gap(
            knots, self._shown(comparison), value, scale, shared_if_equal(tested), covariance,
            layout.anchor(knots), uneven, variances, repeated,
        )  # fmt: skip

    def _shown(self, comparison: int) -> Floats:
        layout, x = self.layout, self.layout.gap_knots[comparison]
        own, other = (
            heights_at(x, layout.all_knots[curve], self.mean[layout.curve_rows[curve]])
            for curve in layout.compared[comparison]
        )
        if not layout.is_flat:
            return own - other
        if layout.baseline is not None:
            return own
        return own - area_under(x, own).signed / area_under(x, own * 0 + 1).signed


def _examined(model: Model, layout: Layout, fitted: Fitted, genes: slice) -> _Found:
    means, known = _all_means(layout, fitted)
    own, other = _sides(layout, means)
    wald = _wald(own, other)
    if layout.is_anchored:  # the likelihood is judged from where the curves would be if parallel
        comparison = np.repeat(np.arange(len(layout.pairs)), [len(x) for x in layout.gap_knots])
        weights, gap = np.nan_to_num(1 / wald, posinf=0), np.nan_to_num(own.height - other.height)
        shift = (members(comparison) @ (weights * gap)) / (members(comparison) @ weights)
        other = replace(other, height=other.height + shift[comparison])
    gaps = difference(own, other, wald, fitted, equal_var=model.assumed.equal_var)
    if not known.all():
        holes = layout.sides[0] @ ~known + (0 if layout.is_flat else layout.sides[1] @ ~known)
        gaps = replace(gaps, value=np.where(holes > 0, np.nan, gaps.value))

    drawn = means
    if model.subjects is not None and layout.baseline is None:  # offsets are part of a mean's error
        plain = sliced(model.observations, genes)
        fit = plain.at(model.design, fitted.fit.coefficients[: model.design.plan.size])
        drawn = _all_means(layout, Fitted(model.design, plain, fit))[0]
    elif model.subjects is not None:
        drawn = replace(means, wald=means.variance)
    if drawn.noise is None:
        own_dispersion = np.fmax(drawn.excess / drawn.square, 0)  # type: ignore[operator]
        drawn = replace(drawn, noise=drawn.counting + drawn.spread * own_dispersion)
    se = np.sqrt(drawn.noise / drawn.variance * drawn.wald)  # type: ignore[operator]
    unit = np.where(
        known, 1 / np.log(2) if isinstance(model.observations, Abundances) else 1, np.nan
    )
    if isinstance(model.observations, Abundances):
        gaps = replace(gaps, value=gaps.value / np.log(2), unscaled=gaps.unscaled / np.log(2) ** 2)
    coefficients = None if model.subjects is None else fitted.fit.coefficients
    return _Found(
        fitted.residuals, means.height * unit, se * unit, means.n, gaps, wald, coefficients
    )


def _all_means(layout: Layout, fitted: Fitted) -> tuple[Means, Floats]:
    """The heights of all curves at the mean of the covariates, and whether each is determined."""
    count, design, factored = layout.n_means, fitted.design, fitted.factored
    means, n = Means.of(fitted, count), fitted.observations.n
    height, wald, unseen = means.height, factored.inverse[:count], fitted.unseen
    change = None if unseen is None else unseen[:count]
    typical = design.backward @ n / n.sum(axis=0)
    typical[:count] = typical[design.n_fixed :] = 0
    if typical.any():
        solved = factored.solve(typical)
        height = height + np.sum(typical * fitted.fit.coefficients, axis=0)
        wald = wald + 2 * solved[:count] + np.sum(typical * solved, axis=0)
        change = None if unseen is None else change + np.sum(typical * unseen, axis=0)
    known = (
        np.ones((count, 1), dtype=bool)
        if unseen is None
        else determined(np.asarray(change), unseen)
    )
    means = replace(means, height=height, wald=wald, n=means.n * known)
    if len(layout.all_knots) == len(layout.knots):
        return means, known
    rests = means.pooled(layout.rests)
    joined = means.mapped(lambda name, rows: _stacked(rows, getattr(rests, name)))
    return joined, _stacked(known, rests.n > 1e-6)


def _stacked(first: Floats, second: Floats) -> Floats:
    width = max(first.shape[1], second.shape[1])
    return np.concatenate([np.broadcast_to(own, (len(own), width)) for own in (first, second)])


def _sides(layout: Layout, means: Means) -> tuple[Means, Means]:
    own = means.mixed(layout.sides[0])
    if layout.is_flat:
        return own, means.pooled(lambda rows: rows.sum(axis=0, keepdims=True)).exact()
    return own, means.mixed(layout.sides[1])


def _wald(own: Any, other: Any) -> Floats:
    return own.wald + other.wald
