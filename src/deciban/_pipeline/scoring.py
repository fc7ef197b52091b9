"""Each tool's statistics for one analysis: a model, its estimate, and a reading of that."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np

from .._study import limits
from .._study.analysis import Analysis
from .._study.arguments import Arguments
from .._study.axis import value_at
from .._study.groups import too_few_subjects
from .._study.limits import UntestableError
from .._threads import in_threads
from .._types import Floats
from ..stats.area import area_under
from ..stats.area_test import area_log_pvalues
from ..stats.comparison import (
    Statistics,
    bayes_statistics,
    f_statistics,
    flat_statistics,
    spread_of,
    variance_statistics,
)
from ..stats.curve_evidence import curve_evidence
from ..stats.curves import Curves
from ..stats.dispersion import weights_of_tests
from ..stats.estimate import Estimate, TooFewSubjectsError, estimate
from ..stats.evidence import reported
from ..stats.ftest import ftest
from ..stats.gap import Gap
from ..stats.hypotheses import Differences
from ..stats.model import Model
from ..stats.observations import Additive
from ..stats.prior import VariancePrior
from ..stats.tails import significance
from ..stats.variances import Assumptions
from .observed import Observed


@dataclass(frozen=True)
class Scores:
    """With the genes that vary last."""

    statistics: Statistics
    """As comparisons by genes, or by genes alone if the comparisons share them."""
    prior: VariancePrior | None = None
    weights: Floats | None = None
    """Of each gene in `padj`."""
    curves: dict[str, Floats] = field(default_factory=dict)
    """By their stored names."""
    shapes: list[Floats] = field(default_factory=list)
    """Of each comparison, shapes by knots."""


Scorer = Callable[[Arguments, Analysis, Observed], Scores]


def rvm(arguments: Arguments, analysis: Analysis, observed: Observed) -> Scores:
    if arguments.min_effect and any(own.rank > 1 for own in analysis.hypotheses):
        raise UntestableError(
            "min_effect needs an effect, and this hypothesis has several degrees of freedom. "
            "Name a reference, or test a single contrast."
        )
    model, weights = _model(arguments, analysis, observed), _weights(analysis, observed)
    if analysis.layout is not None:
        return _of_curves(
            model,
            analysis,
            observed,
            weights,
            lambda gap: ftest(gap.estimate(), 0, weights),
            tested=True,
        )
    estimates = _estimates(model, analysis)
    found = _joined(f_statistics(own, arguments.min_effect, weights) for own in estimates)
    variances = estimates[0].variances
    return Scores(
        found | variance_statistics(variances, _shared_df(estimates)), variances.prior, weights
    )


def bayes(arguments: Arguments, analysis: Analysis, observed: Observed) -> Scores:
    model, depths = _model(arguments, analysis, observed), observed.summary.depths
    if analysis.layout is not None:
        return _evidence_for_curves(model, arguments, analysis, observed)
    estimates, spread = _estimates(model, analysis), None
    plain = analysis.is_plain and model.design.matrix.shape[1] == analysis.n_means
    if plain and (depths is None or depths.kind == "samples"):
        spread = spread_of(model)
        if depths is not None or np.ptp(analysis.cohort.n_cells):
            spread = spread.levelled(estimates[0].variances)
    pairs = zip(estimates, analysis.hypotheses, strict=True)
    return Scores(
        _joined(bayes_statistics(*pair, spread) for pair in pairs), estimates[0].variances.prior
    )


def flat_bayes(arguments: Arguments, analysis: Analysis, observed: Observed) -> Scores:
    (hypothesis,), summary = analysis.hypotheses, observed.summary
    spread = spread_of(_model(arguments, analysis, observed))
    found = flat_statistics(spread, hypothesis)
    if (
        summary.depths is not None
        and summary.depths.kind == "cells"
        and isinstance(hypothesis, Differences)
    ):
        n, mean = spread.n[hypothesis.own], summary.mean[hypothesis.own][:, summary.varies]
        found["effect"] = np.log2((mean + 0.5 / n) / (mean - found["effect"] + 0.5 / n))
    return Scores(found)


def area(arguments: Arguments, analysis: Analysis, observed: Observed) -> Scores:
    model, weights = _model(arguments, analysis, observed), _weights(analysis, observed)

    def read(gap: Gap) -> Statistics:
        return significance(area_log_pvalues(gap, arguments.rng)[None], weights)

    return _of_curves(model, analysis, observed, weights, read, tested=False)


def _model(arguments: Arguments, analysis: Analysis, observed: Observed) -> Model:
    design, observations, prior = observed.design, observed.observations, arguments.given_prior
    if design.subject is not None:
        limits.check_design(
            len(design.cell), design.n_fixed, "groups, knots and covariates beside the subjects"
        )
    equal_var = prior is not None if arguments.equal_var is None else arguments.equal_var
    assumed = Assumptions(prior, has_trend(arguments, observed), arguments.robust, equal_var)
    if isinstance(observations, Additive) and not all(
        own.ignores_level(design) for own in analysis.hypotheses
    ):
        observations = observations.uncentred()
    return Model.of(design, observations, assumed, analysis.n_means)


def has_trend(arguments: Arguments, observed: Observed) -> bool:
    if arguments.trend is not None:
        return bool(arguments.trend)
    return observed.summary.depths is not None and arguments.given_prior is None


def _weights(analysis: Analysis, observed: Observed) -> Floats | None:
    """For abundances, from the counts that the smaller side of a comparison can expect."""
    depths, summary, cohort = observed.summary.depths, observed.summary, analysis.cohort
    if depths is None:
        return None
    sizes = cohort.table.group.sizes
    mean = np.nansum(summary.mean[:, summary.varies] * sizes[:, None], axis=0) / sizes.sum()
    side = (
        np.median(sizes)
        if len(sizes) > 2
        else 2 / np.sum(1 / sizes)
        if len(sizes) == 2
        else sizes[0] / 2
    )
    return weights_of_tests(mean / depths.count * side)


def _estimates(model: Model, analysis: Analysis) -> list[Estimate]:
    try:
        return [estimate(model, hypothesis) for hypothesis in analysis.hypotheses]
    except TooFewSubjectsError:
        raise too_few_subjects(analysis.cohort.table) from None


def _shared_df(estimates: list[Estimate]) -> Floats:
    """By genes, or by comparisons too where subjects make them differ."""
    if all(own.df.ndim == 1 for own in estimates):
        return estimates[0].df
    return np.concatenate(
        [np.broadcast_to(own.df, (len(own), own.df.shape[-1])) for own in estimates]
    )


def _joined(parts: Iterable[Statistics]) -> Statistics:
    """Comparison after comparison. One that lacks a statistic gets NaN."""
    found = list(parts)
    if len(found) == 1:
        return found[0]
    blank = [np.full(next(iter(own.values())).shape, np.nan) for own in found]
    return {
        name: np.concatenate([own.get(name, none) for own, none in zip(found, blank, strict=True)])
        for name in dict.fromkeys(name for own in found for name in own)
    }


def _of_curves(
    model: Model, analysis: Analysis, observed: Observed, weights: Floats | None,
    read: Callable[[Gap], Statistics], *, tested: bool,
) -> Scores:  # fmt: skip
    """`read` scores a gap, and may give its own version of it. If `tested`, it needs replicates."""
    assert analysis.layout is not None
    curves, depths = Curves.of(model, analysis.layout), observed.summary.depths

    def scored(comparison: int) -> Statistics:
        gap = curves.gap(comparison)
        (se, df), size = gap.band, vars(area_under(gap.knots, gap.shown))
        areas = {name: row[None] for name, row in size.items()}
        return {"gap": gap.shown, "gap_se": se, "gap_df": df[None], **areas, **read(gap)}

    parts = list(in_threads(scored, range(len(analysis.labels))))
    shapes = [part.pop("shapes") for part in parts if "shapes" in part]
    arrays = {
        name: np.concatenate([part.pop(name) for part in parts])
        for name in ("gap", "gap_se", "gap_df")
    }
    if tested and not (arrays["gap_df"] > 0).any():
        if model.subjects is not None:
            raise too_few_subjects(analysis.cohort.table)
        raise UntestableError(f"Replicates are needed. {REPLICATES}")
    mean = curves.mean
    if depths is not None and analysis.layout.baseline is None:
        mean += np.log2(1e6 / depths.library)
    arrays |= {"curve_mean": mean, "curve_se": curves.se, "curve_n": curves.n}
    statistics = _joined(parts) | variance_statistics(curves.variances, arrays["gap_df"])
    return Scores(statistics, curves.variances.prior, weights, arrays, shapes)


REPLICATES = (
    "Replicates are several observations, or samples, of a group at one value of x. Where the "
    "values of x all differ, n_bins makes neighbours serve."
)


def _evidence_for_curves(
    model: Model, arguments: Arguments, analysis: Analysis, observed: Observed
) -> Scores:
    def read(gap: Gap) -> Statistics:
        assert analysis.known is not None
        found = curve_evidence(gap, model.observations.level, model.independence)
        onset = value_at(found.onset, *analysis.known, arguments.x_scale)
        by_gene = reported(found.log_k) | {
            "probability": found.probability,
            "onset": onset,
            "shape": found.shape,
        }
        return {name: row[None] for name, row in by_gene.items()} | {
            "gap": found.gap,
            "gap_se": found.gap_sd,
            "shapes": found.shapes,
        }

    return _of_curves(model, analysis, observed, None, read, tested=True)
