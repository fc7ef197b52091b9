"""A fitted model's comparisons, scored by either test."""

from collections.abc import Callable
from threading import Lock

import numpy as np

from .._threads import in_threads, spans
from .._types import Floats
from .estimates import Fit, Moderated
from .evidence import empirical_evidence, variance_evidence
from .ftest import f_test
from .oneway import OneWay

_BATCH = 1 << 17  # comparisons times genes at once: few enough for the cache, enough for threads

Statistics = dict[str, Floats]


def each_comparison(score: Callable[[slice], Statistics], count: int, n_genes: int) -> Statistics:
    """Score the comparisons in batches, on all cores, as comparisons by genes."""
    if len(batches := spans(count, _BATCH / n_genes)) == 1:
        return score(batches[0])
    joined: Statistics = {}
    lock = Lock()

    def fill(batch: slice) -> None:
        found = score(batch)
        with lock:
            if not joined:  # one large block gets huge pages, which are far cheaper to touch
                joined.update(zip(found, np.empty((len(found), count, n_genes)), strict=True))
        for name, values in found.items():
            joined[name][batch] = values

    list(in_threads(fill, batches))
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
