"""A fitted model's comparisons, scored by either test."""

from collections.abc import Callable

import numpy as np

from .._threads import in_threads, spans
from .._types import Floats
from .estimates import Fit, Moderated
from .evidence import empirical_evidence, variance_evidence
from .ftest import f_test
from .oneway import OneWay

_BATCH = 1 << 16  # comparisons times genes scored at once, to stay in a core's cache

Statistics = dict[str, Floats]


def each_comparison(score: Callable[[slice], Statistics], count: int, n_genes: int) -> Statistics:
    """Score the comparisons in batches, on all cores, as comparisons by genes."""
    first, *others = spans(count, _BATCH / n_genes)
    if not others:
        return score(first)
    joined: Statistics = {}

    def fill(batch: slice) -> None:
        for name, values in score(batch).items():
            if name not in joined:  # the first batch, before any thread starts
                joined[name] = np.empty((count, n_genes))
            joined[name][batch] = values

    fill(first)
    list(in_threads(fill, others))
    return joined


def rvm_statistics(fit: Fit, count: int, moderated: Moderated, min_effect: float) -> Statistics:
    def score(batch: slice) -> Statistics:
        return f_test(fit.contrast(batch), moderated, min_effect)

    shared = {
        "variance": moderated.variance,
        "residual_variance": moderated.residual,
        "prior_variance": moderated.prior.variance,
        "df": moderated.df,
    }
    found = each_comparison(score, count, len(fit.ss))
    return found | {name: np.where(moderated.tested, row, np.nan) for name, row in shared.items()}


def bayes_statistics(fit: Fit, count: int, moderated: Moderated, *, variances: bool) -> Statistics:
    """`variances` says whether a change of variance counts, which only plain groups can show."""

    def score(batch: slice) -> Statistics:
        log_variance = None
        if variances and isinstance(fit, OneWay):
            log_variance = variance_evidence(fit, batch, moderated)
        return empirical_evidence(fit.contrast(batch), moderated, log_variance)

    return each_comparison(score, count, len(fit.ss))
