"""Each tool's statistics for one model."""

from dataclasses import dataclass, replace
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
_UNDERSTATED = 1.25  # the ratio of a true to an assumed variance, from which all genes are guarded


@dataclass(frozen=True)
class Scores:
    statistics: dict[str, Floats]
    """As comparisons by genes, or by genes alone if the comparisons share them."""
    prior: VariancePrior | None = None
    area: AreaTest | None = None


def rvm(prior: VariancePrior | None, arguments: Arguments, model: GroupModel, data: Data) -> Scores:
    if arguments.min_effect and model.hypothesis.rank > 1:
        raise UntestableError(
            "min_effect needs an effect, and this hypothesis has several degrees of freedom. "
            "Name a reference, or test a single contrast."
        )
    fit, moderated = _moderated_fit(arguments, model, data, prior)
    statistics = rvm_statistics(fit, len(model.labels), moderated, arguments.min_effect)
    return Scores(statistics, moderated.prior)


def empirical_bayes(arguments: Arguments, model: GroupModel, data: Data) -> Scores:
    fit, moderated = _moderated_fit(arguments, model, data, None)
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


def _moderated_fit(
    arguments: Arguments, model: GroupModel, data: Data, prior: VariancePrior | None
) -> tuple[Fit, Moderated]:
    observed, moments = data.observed, data.observed.moments
    if uneven := arguments.weights in (None, "voom") and _small_group_is_noisier(model, data):
        every_gene = np.ones(len(moments.offset), dtype=bool)
        observed = replace(observed, moments=replace(moments, mostly_zero=every_gene))
    fit: Fit
    if model.design is None:
        fit = OneWay(observed.moments, model.hypothesis, ratios=data.linear)
    else:
        fit = GeneralFit(model.design, model.hypothesis, observed, ratios=data.linear)
    return fit, Moderated.of(
        fit.ss, fit.df, moments,
        prior=prior, trend=data.trend(arguments.trend), robust=arguments.robust, uneven=uneven,
    )  # fmt: skip


def _sampling_noise(model: GroupModel, data: Data) -> Floats:
    """Of each group's typical sample, relatively: from its depth, or its number of cells."""
    unit, group = model.cohort.unit, model.cohort.table.group
    if data.linear or (data.size_factors is None and unit is None):
        return np.ones(len(group.labels))
    depth = np.bincount(np.asarray(unit)) if data.size_factors is None else data.size_factors
    return np.bincount(group.codes, 1 / depth) / group.sizes


def _similar_depths(model: GroupModel, data: Data) -> bool:
    """Whether the groups' variances can be compared."""
    noise = _sampling_noise(model, data)
    return bool(noise.max() <= _SIMILAR_DEPTH * noise.min())


def _small_group_is_noisier(model: GroupModel, data: Data) -> bool:
    """Whether a pooled variance would understate some group's error, as it does for a rare type."""
    noise, n = _sampling_noise(model, data), model.cohort.table.group.sizes
    others = n.sum() - n
    actual = noise / n + (n @ noise - n * noise) / others**2
    assumed = (n @ noise / n.sum()) * (1 / n + 1 / others)
    return bool((actual > _UNDERSTATED * assumed).any())
