"""Each group's curve, read off a linear model whose coefficients are its heights at the knots."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from .._types import Bools, Floats
from .area import interpolation, segment_widths, shared_knots
from .linear import LinearFit, apply


@dataclass(frozen=True)
class Curve:
    """Heights as knots by genes, with what each row of the design adds to them."""

    knots: Floats
    mean: Floats
    """On the scale that is modelled."""
    shown: Floats
    """On the scale that is reported, which differs for counts of cells."""
    influence: Floats
    n: Floats
    known: Bools

    def at(self, x: Floats) -> Self:
        """The curve at other points within its range. It passes over knots that a gene lacks."""
        if self.known.all() and np.array_equal(x, self.knots):
            return self
        weights, inside = interpolation(self.knots, self.known, x)
        mean = apply(weights, self.mean)
        shown = mean if self.shown is self.mean else apply(weights, self.shown)
        return type(self)(x, mean, shown, weights @ self.influence, apply(weights, self.n), inside)

    def __sub__(self, other: Self) -> Self:
        mean = self.mean - other.mean
        same = self.shown is self.mean
        return replace(
            self,
            mean=mean,
            shown=mean if same else self.shown - other.shown,
            influence=self.influence - other.influence,
            known=self.known & other.known,
        )

    @property
    def unscaled(self) -> Floats:
        """The heights' variances over the residual variance."""
        return np.einsum("gkr,gkr->kg", self.influence, self.influence)

    def shown_in_log2(self) -> Self:
        return replace(self, shown=np.log2(1 + np.maximum(self.mean, 0)))

    @property
    def stretch(self) -> Floats | float:
        """The slope of the reported scale against the modelled one."""
        return 1.0 if self.shown is self.mean else 2**-self.shown / np.log(2)

    def change_from(self, x: float) -> Self:
        """Changes are taken on the reported scale, so the model is linearised there."""
        curve = self
        if self.shown is not self.mean:
            influence = self.influence * np.transpose(self.stretch)[..., None]
            curve = replace(self, mean=self.shown, influence=influence)
        return curve - curve.at(np.array([x]))


@dataclass(frozen=True)
class Layout:
    """Where the curves are among the coefficients, and which to compare."""

    knots: list[Floats]
    """Of each group. Its coefficients follow those of the groups before it."""
    support: Floats
    """Knots of all groups by cells: the share of the cell's observations nearest to the knot."""
    covariates: Floats
    """Cells by the remaining coefficients: their mean values."""
    pairs: list[tuple[int, int | Literal["rest"]]]
    baseline: float | None

    @property
    def all_knots(self) -> list[Floats]:
        """Of every curve: the groups', then each group's rest if it is compared with that."""
        rests = [
            np.unique(np.concatenate(self.knots[:group] + self.knots[group + 1 :]))
            for group, reference in self.pairs
            if reference == "rest"
        ]
        return self.knots + rests

    @property
    def compared(self) -> list[tuple[int, int]]:
        """The pairs, as positions among all curves."""
        return [
            (group, len(self.knots) + i if reference == "rest" else reference)
            for i, (group, reference) in enumerate(self.pairs)
        ]

    def curves(self, fit: LinearFit, *, log2: bool) -> list[Curve]:
        """Every curve, at the mean of the covariates. It lacks `fit.offset`, unless `log2`."""
        n, count = self.support @ fit.cell_sizes, len(self.support)
        maps = np.eye(count, count + self.covariates.shape[1])[None]
        if self.covariates.size:
            typical = fit.cell_sizes.T @ self.covariates / fit.cell_sizes.sum(axis=0)[:, None]
            maps = maps + np.pad(np.nan_to_num(typical), ((0, 0), (count, 0)))[:, None]
        mean, influence, known = fit.estimate(maps), fit.influence(maps), fit.estimable(maps)
        mean = mean + fit.offset if log2 else mean
        ends = np.cumsum([len(knots) for knots in self.knots])
        curves = []
        for knots, end in zip(self.knots, ends, strict=True):
            own = slice(end - len(knots), end)
            heights = mean[own]
            curves.append(Curve(knots, heights, heights, influence[:, own], n[own], known[own]))
        curves += self._rests(curves)
        if log2:
            curves = [curve.shown_in_log2() for curve in curves]
        return curves if self.baseline is None else [c.change_from(self.baseline) for c in curves]

    def gaps(self, curves: list[Curve]) -> list[tuple[Curve, Floats]]:
        """Each compared curve minus its reference, with the widths of the segments they share."""
        gaps = []
        for own, other in self.compared:
            x = shared_knots(curves[own].knots, curves[other].knots)
            gap = curves[own].at(x) - curves[other].at(x)
            gaps.append((gap, segment_widths(x, gap.known)))
        return gaps

    def _rests(self, curves: list[Curve]) -> list[Curve]:
        """At each knot, the mean of the other groups' observations there."""
        if len(all_knots := self.all_knots) == len(curves):
            return []
        grid = np.unique(np.concatenate(self.knots))

        def weighted(curve: Curve) -> list[Floats]:
            onto, n = (grid[:, None] == curve.knots).astype(float), curve.n * curve.known
            return [onto @ n, onto @ (n * curve.mean), onto @ (n.T[..., None] * curve.influence)]

        totals = weighted(curves[0])
        for curve in curves[1:]:
            totals = [total + part for total, part in zip(totals, weighted(curve), strict=True)]
        rests = []
        for (group, _), knots in zip(self.pairs, all_knots[len(curves) :], strict=True):
            own = np.searchsorted(grid, knots)
            n, sums, influence = (
                (total - part)[..., own, :]
                for total, part in zip(totals, weighted(curves[group]), strict=True)
            )
            known = n > 1e-6
            mean = sums / (divisor := np.where(known, n, np.inf))
            rests.append(Curve(knots, mean, mean, influence / divisor.T[..., None], n, known))
        return rests
