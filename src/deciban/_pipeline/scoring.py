"""Each tool's statistics for one model."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from .._study.arguments import Arguments
from .._study.curve_model import CurveModel
from .._study.group_model import GroupModel
from .._study.limits import UntestableError
from .._types import Floats
from ..stats.area_comparison import AreaTest, compare_curves
from ..stats.comparison import bayes_statistics, each_comparison, rvm_statistics
from ..stats.estimates import Fit, Moderated
from ..stats.evidence import flat_evidence
from ..stats.hypotheses import GeneralFit
from ..stats.oneway import OneWay
from ..stats.prior import VariancePrior
from .observing import Data

_SIMILAR_DEPTH = 1.5  # the ratio of two groups' depths, beyond which their variances must differ


@dataclass(frozen=True)
class Scores:
    statistics: dict[str, Floats] = field(default_factory=dict)
    """As comparisons by genes, or by genes alone if the comparisons share them."""
    prior: VariancePrior | None = None
    area: AreaTest | None = None


def rvm(prior: VariancePrior | None, arguments: Arguments, model: GroupModel, data: Data) -> Scores:
    if arguments.min_effect and model.hypothesis.rank > 1:
        raise UntestableError(
            "min_effect needs an effect, and this hypothesis has several degrees of freedom. "
            "Name a reference, or test a single contrast."
        )
    fit, moments, trend = _fit(model, data), data.observed.moments, data.trend(arguments.trend)
    moderated = Moderated.of(
        fit.ss, fit.df, moments, prior=prior, trend=trend, robust=arguments.robust
    )
    statistics = rvm_statistics(fit, len(model.labels), moderated, arguments.min_effect)
    return Scores(statistics, moderated.prior)


def empirical_bayes(arguments: Arguments, model: GroupModel, data: Data) -> Scores:
    fit = _fit(model, data)
    moderated = Moderated.of(
        fit.ss, fit.df, data.observed.moments, trend=data.trend(arguments.trend)
    )
    variances = not data.linear and _similar_depths(model, data)
    return Scores(
        bayes_statistics(fit, len(model.labels), moderated, variances=variances), moderated.prior
    )


def flat_bayes(_: Arguments, model: GroupModel, data: Data) -> Scores:
    fit = OneWay(data.observed.moments, model.hypothesis, ratios=data.linear)
    return Scores(each_comparison(partial(flat_evidence, fit), len(model.labels), len(fit.ss)))


def area(seed: int, arguments: Arguments, model: CurveModel, data: Data) -> Scores:
    found = compare_curves(
        model.design, model.layout, data.observed,
        repeats=model.repeats, log2=data.linear, trend=data.trend(arguments.trend), seed=seed,
    )  # fmt: skip
    return Scores(found.statistics, found.prior, found)


def _fit(model: GroupModel, data: Data) -> Fit:
    if model.design is None:
        return OneWay(data.observed.moments, model.hypothesis, ratios=data.linear)
    return GeneralFit(model.design, model.hypothesis, data.observed, ratios=data.linear)


def _similar_depths(model: GroupModel, data: Data) -> bool:
    """Whether the groups have similar sampling noise, so that their variances can be compared."""
    unit, group = model.cohort.unit, model.cohort.table.group
    depth = (
        data.size_factors if data.size_factors is not None or unit is None else np.bincount(unit)
    )
    if depth is None:
        return True
    noise = np.bincount(group.codes, 1 / depth) / group.sizes
    return bool(noise.max() <= _SIMILAR_DEPTH * noise.min())
