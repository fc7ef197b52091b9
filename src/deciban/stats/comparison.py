"""A model's comparisons of groups, scored by either test."""

from collections.abc import Callable
from threading import Lock

import numpy as np
from scipy import special

from .._threads import in_threads, spans
from .._types import Floats
from .estimate import BATCH, Estimate
from .evidence import evidence, flat_evidence, reported
from .ftest import ftest
from .hypotheses import Differences, Hypothesis
from .model import Model
from .variance_evidence import Spread, log_variance_factor
from .variances import Variances

Statistics = dict[str, Floats]


def in_batches(score: Callable[[slice], Statistics], count: int, n_genes: int) -> Statistics:
    """Score the comparisons in batches, on all cores, as comparisons by genes."""
    if len(batches := spans(count, BATCH / n_genes)) == 1:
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


def f_statistics(
    estimate: Estimate, min_effect: float = 0, weights: Floats | None = None
) -> Statistics:
    def score(batch: slice) -> Statistics:
        return ftest(estimate.part(batch), min_effect, weights)

    return in_batches(score, len(estimate), len(estimate.variances.moderated))


def variance_statistics(variances: Variances, df: Floats) -> Statistics:
    """By genes: what all comparisons of one fit share."""
    shared = {
        "variance": variances.moderated,
        "residual_variance": variances.residual,
        "prior_variance": variances.prior.variance,
        "df": df,
    }
    return {
        name: np.where(np.isnan(variances.moderated), np.nan, row) for name, row in shared.items()
    }


def spread_of(model: Model) -> Spread:
    return model.each(lambda fitted, _: Spread.of(fitted))


def bayes_statistics(
    estimate: Estimate, hypothesis: Hypothesis, spread: Spread | None
) -> Statistics:
    """With the `spread` of plain groups, a change of variance counts too."""

    def score(batch: slice) -> Statistics:
        if spread is None:
            return evidence(estimate.part(batch))
        log_k = log_variance_factor(*_sides(spread, hypothesis, batch), estimate.variances)
        if not isinstance(hypothesis, Differences):  # the mean of each against the others
            log_k = special.logsumexp(log_k, axis=0, keepdims=True) - np.log(len(log_k))
        return evidence(estimate.part(batch), log_k)

    return in_batches(score, len(estimate), len(estimate.variances.moderated))


def flat_statistics(spread: Spread, hypothesis: Hypothesis) -> Statistics:
    if not isinstance(hypothesis, Differences):
        return reported(flat_evidence(*(spread.take(np.array([g])) for g in range(len(spread.n)))))

    def score(batch: slice) -> Statistics:
        own, other = _sides(spread, hypothesis, batch, as_one=True)
        effect = np.where(own.n * other.n > 0, own.mean - other.mean, np.nan)
        return reported(flat_evidence(own, other)) | {"effect": effect}

    return in_batches(score, len(hypothesis), spread.m2.shape[1])


def _sides(
    spread: Spread, hypothesis: Hypothesis, batch: slice, *, as_one: bool = False
) -> tuple[Spread, Spread]:
    if not isinstance(hypothesis, Differences):
        return spread, spread.others(np.arange(len(spread.n)))
    own = hypothesis.own[batch]
    if hypothesis.other is None:
        return spread.take(own), spread.others(own, as_one=as_one)
    return spread.take(own), spread.take(hypothesis.other[batch])
