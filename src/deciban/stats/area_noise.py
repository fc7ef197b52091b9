"""Two models of the noise in a gap between curves, and the test of its area under each."""

import numpy as np

from .._types import Floats
from .area import knot_widths
from .area_null import exact_log_pvalues, matched_log_pvalues, mean_chi, noise_of, tail_coherence
from .clusters import Clusters, Repeats
from .curves import Curve
from .design import Design
from .estimates import Moderated, without_rounding
from .linear import LinearFit, apply
from .moments import Moments, weighted_sum
from .prior import VariancePrior, prior_of_genes, smoothed
from .tails import log_f_tail

Gaps = list[tuple[Curve, Floats]]
Examined = tuple[list[Floats], list[dict[str, Floats]]]
"""The variances of each curve's heights, and what `test` needs to know of each gap."""
Tested = tuple[VariancePrior, Floats, Floats, Floats]
"""The prior, then as comparisons by genes: the variance, the band's degrees of freedom, log p."""


class Independent:
    """Every observation has its own noise, whose variance may change along the axis."""

    def __init__(self, complete: Gaps, seed: int, *, linearised: bool) -> None:
        self._complete, self._seed, self._linearised = complete, seed, linearised

    def per_gene(self, knots: int, rows: int) -> int:
        return knots * max(rows, 4 * knots) if self._linearised else 0

    def examine(self, fit: LinearFit, curves: list[Curve], gaps: Gaps) -> Examined:
        return [self._variances(fit, c) for c in curves], [self._of_gap(fit, *gap) for gap in gaps]

    def _variances(self, fit: LinearFit, curve: Curve) -> Floats:
        variances = apply(fit.by_cell(curve.influence**2), fit.cell_variances)
        return variances if fit.df.all() else np.where(fit.df > 0, variances, np.nan)

    def _of_gap(self, fit: LinearFit, gap: Curve, widths: Floats) -> dict[str, Floats]:
        variances, weights = self._variances(fit, gap), knot_widths(widths) ** 2
        sandwich = weighted_sum(weights, variances) / np.sum(weights * gap.unscaled, axis=0)
        if fit.root_weights is None and not self._linearised:
            error = coherence = np.full(1, np.nan)  # these genes share an exact null
        else:
            error, coherence = noise_of(gap.influence @ gap.influence.mT, widths)
        found = {"sandwich": sandwich, "error": error, "coherence": coherence}
        by_knot = {"knot_variance": variances, "knot_unscaled": gap.unscaled}
        return by_knot | {name: row[None] for name, row in found.items()}

    def test(self, found: dict[str, Floats], moments: Moments, trend: Floats | None) -> Tested:
        ss = without_rounding(found["ss"], moments)
        moderated = Moderated.of(ss, found["residual_df"], moments, trend=trend)
        sandwich = found["sandwich"]
        variance = np.maximum(moderated.raised_like(sandwich), np.fmax(sandwich, 0))
        ratio = found["tested_area"] / np.sqrt(variance)
        df, error, coherence = (
            np.broadcast_to(values, ratio.shape)
            for values in (moderated.df, found["error"], found["coherence"])
        )
        log_p, own = np.full(ratio.shape, np.nan), error > 0
        log_p[own] = matched_log_pvalues(ratio[own] / error[own], coherence[own], df[own])
        for index, (gap, widths) in enumerate(self._complete):
            if (genes := np.isnan(error[index]) & ~np.isnan(ratio[index])).any():
                covariance, shared_df = gap.influence[0] @ gap.influence[0].T, df[index, genes][0]
                log_p[index, genes] = exact_log_pvalues(
                    ratio[index, genes], covariance, widths, shared_df, self._seed
                )
        return moderated.prior, moderated.variance * np.ones(ratio.shape), df, log_p


class Repeated:
    """A sample's observations are correlated, in a way that each gene has to estimate.

    As in a Box-type test of repeated measures, the area and its estimated error both spread
    like chi variables, on more dimensions the less coherent the noise is.
    """

    def __init__(self, complete: Gaps, design: Design, repeats: Repeats) -> None:
        self._clusters = Clusters(design, repeats)
        self._complete_df = LinearFit.blank(design).df.item()
        self._df = np.array(
            [[self._clusters.df(gap.influence[0], knot_widths(w)[:, 0])] for gap, w in complete]
        )

    def per_gene(self, knots: int, rows: int) -> int:
        return max(rows, knots * self._clusters.count, 4 * knots**2)

    def examine(self, fit: LinearFit, curves: list[Curve], gaps: Gaps) -> Examined:
        seen = self._clusters.seen(fit)
        residuals = self._clusters.residuals(fit) * seen
        variances = [self._variances(curve, residuals, seen) for curve in curves]
        return variances, [self._of_gap(*gap, residuals, seen) for gap in gaps]

    def _variances(self, curve: Curve, residuals: Floats, seen: Floats) -> Floats:
        scores = self._clusters.scores(curve.influence, residuals)
        known = (apply(curve.influence**2, seen) > 1e-12) | (curve.unscaled < 1e-12)
        return np.where(known, np.einsum("gks,gks->kg", scores, scores), np.nan)

    def _of_gap(
        self, gap: Curve, widths: Floats, residuals: Floats, seen: Floats
    ) -> dict[str, Floats]:
        # Covariances of the gaps: as estimated, if the noise were independent, and the part of
        # that which shows in the residuals.
        scores = self._clusters.scores(gap.influence, residuals)
        visible = gap.influence * seen.T[:, None]
        noisy = gap.influence * self._clusters.noisy
        estimated, plain, shown = (x @ x.mT for x in (scores, noisy, visible))
        in_use = np.einsum("gkr,gkr->rg", visible, visible) > 1e-12
        sd, coherence = noise_of(estimated, widths)
        shape = knot_widths(widths) * gap.mean
        shape = np.where(shape.any(axis=0), shape, knot_widths(widths))

        def along(covariance: Floats) -> Floats:
            return weighted_sum(shape, apply(covariance, shape))

        found = {
            "sd": sd / noise_of(shown, widths)[0],
            "samples": np.count_nonzero(self._clusters.in_sample @ in_use, axis=0),
            "error": noise_of(plain, widths)[0],
            "coherence": coherence,
            # All changes share the noise of their baseline, though its own row shows none.
            "least_coherence": noise_of(gap.influence @ gap.influence.mT, widths)[1],
            "shape_ss": weighted_sum(shape, gap.mean) ** 2 / along(plain),
            "shape_variance": along(estimated) / along(shown),
        }
        by_knot = {"knot_variance": estimated, "knot_unscaled": plain}
        diagonals = {name: np.einsum("gkk->kg", matrix) for name, matrix in by_knot.items()}
        return diagonals | {name: row[None] for name, row in found.items()}

    def test(self, found: dict[str, Floats], moments: Moments, trend: Floats | None) -> Tested:
        knot_df = self._df * found["residual_df"] / max(self._complete_df, 1)
        knot_df = np.minimum(knot_df, found["samples"] - 1)
        knot_df = np.where(knot_df > 0, knot_df, np.nan)
        # A correlation estimated on v degrees of freedom has a square of 1 / v even if it is 0.
        unbiased = (knot_df * found["coherence"] - 1) / (knot_df - 1)
        coherence = np.where(knot_df > 1.5, np.fmax(unbiased, found["least_coherence"]), 1)
        coherence = np.where(moments.varies & (knot_df > 0), coherence, np.nan)
        df = knot_df / coherence
        own = (found["sd"] * mean_chi(df) / mean_chi(knot_df)) ** 2
        prior, variance = _moderated(own, df, moments, trend)
        if prior.a:  # as far as genes are alike in variance, they are taken to be in coherence too
            typical = np.array([smoothed(row, trend) for row in coherence])
            coherence += np.maximum(typical - coherence, 0) * prior.df / (prior.df + knot_df)
        ratio = found["tested_area"] / (found["error"] * np.sqrt(variance))
        felt = tail_coherence(ratio, coherence, found["least_coherence"])
        log_p = matched_log_pvalues(ratio, felt, df + prior.df)

        # Samples may vary much more along the gap's own shape than these few happen to. That
        # sets the far tail, so the gap must also pass a t-test along that shape.
        shape_prior, shape_variance = _moderated(found["shape_variance"], knot_df, moments, trend)
        f = found["shape_ss"] / shape_variance
        log_p = np.maximum(log_p, log_f_tail(f, 1, knot_df + shape_prior.df))
        return prior, variance, df + prior.df, log_p


def _moderated(
    own: Floats, df: Floats, moments: Moments, trend: Floats | None
) -> tuple[VariancePrior, Floats]:
    """Variances of all comparisons, moderated by one prior.

    It may raise a variance but not lower it: large differences between samples are a property
    of some genes, not bad luck.
    """
    ss, df = without_rounding(own * df, moments), np.broadcast_to(df, own.shape)
    weak = np.tile(moments.mostly_zero, len(own))
    tiled = None if trend is None else np.tile(trend, len(own))
    prior = prior_of_genes((ss / df).ravel(), np.nan_to_num(df).ravel(), tiled, weak)
    moderated = prior.moderate(ss.ravel(), df.ravel()).reshape(own.shape)
    variance = np.maximum(np.maximum(moderated, ss / df), moments.least_variance)
    return prior, np.where(moments.varies, variance, np.nan)
