"""The two tests on plain arrays, one for each group."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from .._types import Floats
from .comparison import Statistics, bayes_statistics, rvm_statistics
from .estimates import Comparisons, Moderated
from .evidence import flat_evidence
from .moments import Moments
from .oneway import OneWay
from .prior import VariancePrior


@dataclass(frozen=True)
class RvmTest:
    """The statistics of :func:`deciban.tl.rvm_test`. Over two groups have no effect."""

    prior: VariancePrior
    statistic: Floats
    pvalue: Floats
    padj: Floats
    log10_pvalue: Floats
    variance: Floats
    residual_variance: Floats
    prior_variance: Floats
    df: Floats
    effect: Floats | None = None
    effect_low: Floats | None = None
    effect_high: Floats | None = None


@dataclass(frozen=True)
class BayesFactors:
    """The statistics of :func:`deciban.tl.bayes_factors`. The flat prior has the first three."""

    decibans: Floats
    log10: Floats
    effect: Floats | None = None
    decibans_mean: Floats | None = None
    decibans_variance: Floats | None = None
    probability: Floats | None = None


@np.errstate(all="ignore")
def rvm_test(*groups: ArrayLike, prior: tuple[float, float] | None = None) -> RvmTest:
    """The random variance model's F-test of equal means.

    Parameters
    ----------
    groups
        Two or more vectors, or arrays of observations by genes. NaN is missing.
    prior
        `(a, b)`. None fits them, if there are 50 or more genes.

    Examples
    --------
    >>> test = db.stats.rvm_test([5.1, 4.8, 5.6], [6.9, 7.7, 6.1], prior=(3, 2))
    >>> round(float(test.pvalue), 4)
    0.002
    """
    fit = _fitted(groups)
    given = None if prior is None else VariancePrior.checked(prior)
    moderated = Moderated.of(fit.ss, fit.df, fit.moments, prior=given)
    return RvmTest(moderated.prior, **_shaped(rvm_statistics(fit, 1, moderated, 0), groups))


@np.errstate(all="ignore")
def bayes_factors(
    *groups: ArrayLike, prior: Literal["empirical", "flat"] = "empirical"
) -> BayesFactors:
    """The evidence that groups come from different normal distributions, and not from one.

    Parameters
    ----------
    groups
        Two or more vectors, or arrays of observations by genes. NaN is missing.
    prior
        "empirical" is fitted to the genes, if there are 50 or more. "flat" depends on the units.

    Examples
    --------
    >>> a, b = [5.1, 4.8, 5.6, 5.0], [6.9, 7.7, 6.1, 7.2, 8.0]
    >>> round(float(db.stats.bayes_factors(a, b, prior="flat").decibans), 4)
    27.6555
    """
    if prior not in ("empirical", "flat"):
        raise ValueError(f"prior={prior!r} is unknown. Use 'empirical' or 'flat'.")
    fit = _fitted(groups)
    if prior == "flat":
        return BayesFactors(**_shaped(flat_evidence(fit, slice(None)), groups))
    moderated = Moderated.of(fit.ss, fit.df, fit.moments)
    return BayesFactors(**_shaped(bayes_statistics(fit, 1, moderated, variances=True), groups))


def _fitted(groups: Sequence[ArrayLike]) -> OneWay:
    arrays = [np.asarray(group, dtype=float) for group in groups]
    shapes = [array.shape for array in arrays]
    alike = len({shape[1:] for shape in shapes}) == 1 and all(len(s) in (1, 2) for s in shapes)
    if len(arrays) < 2 or not alike or not all(array.size for array in arrays):
        raise ValueError(
            "Give two or more groups, each as observations by the same genes. "
            f"The shapes were {shapes}."
        )
    if any(np.isinf(array).any() for array in arrays):
        raise ValueError("Some values are infinite, as the log of zero is. Use log1p, or NaN.")
    moments = Moments.of([array.reshape(len(array), -1) for array in arrays])
    return OneWay(moments, Comparisons.of_all(len(arrays)))


def _shaped(statistics: Statistics, groups: Sequence[ArrayLike]) -> Statistics:
    return {name: values.reshape(np.shape(groups[0])[1:]) for name, values in statistics.items()}
