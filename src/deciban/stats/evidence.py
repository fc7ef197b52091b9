"""Bayes factors for a difference between groups. All logarithms are natural."""

from functools import partial

import numpy as np
from scipy import special

from .._threads import spans
from .._types import Floats
from ._table import tabulated
from .estimates import Contrast, Moderated
from .ftest import reported_effect
from .oneway import OneWay
from .tails import LN10
from .variance_evidence import log_variance_factor

DECIBANS = 10 / LN10


def empirical_evidence(
    contrast: Contrast, moderated: Moderated, log_variance: Floats | None
) -> dict[str, Floats]:
    """The default Bayes factor. Without evidence on the variances, it is that on the means."""
    f = contrast.ss / (contrast.rank * moderated.guarding(contrast))
    log_k = log_mean = log_mean_factor(f, contrast.rank, moderated.df, contrast.size)
    if log_variance is None:
        log_variance = np.full(f.shape, np.nan)
    else:
        # The normals differ in mean, in variance or in both: K = (Km + Kv + Km Kv) / 3.
        log_variance = np.where(np.isnan(f), np.nan, log_variance)
        top = np.maximum(np.maximum(log_mean, log_variance), both := log_mean + log_variance)
        terms = np.exp(log_mean - top) + np.exp(log_variance - top) + np.exp(both - top)
        log_k = top + np.log(terms / 3)
    found = _reported(log_k)
    if contrast.effect is not None:
        found["effect"] = reported_effect(contrast, moderated.tested)
    return found | {
        "decibans_mean": DECIBANS * log_mean,
        "decibans_variance": DECIBANS * log_variance,
        "probability": np.array([posterior_probability(row) for row in log_k]),
    }


def variance_evidence(fit: OneWay, comparisons: slice, moderated: Moderated) -> Floats:
    """log Kv. For several groups at once, the mean of each one's factor against the others."""
    reference, groups = fit.comparisons.reference, fit.comparisons.groups[comparisons]
    if reference != "together":
        return log_variance_factor(*fit.spreads(groups, reference), moderated)
    each = [
        log_variance_factor(*fit.spreads(np.array([group]), reference), moderated)
        for group in range(len(fit.moments.n))
    ]
    return special.logsumexp(each, axis=0) - np.log(len(each))


def flat_evidence(fit: OneWay, comparisons: slice) -> dict[str, Floats]:
    """The Bayes factor with flat priors on each normal's mean and standard deviation."""
    reference, groups = fit.comparisons.reference, fit.comparisons.groups[comparisons]
    moments, contrast = fit.moments, fit.contrast(comparisons)
    everything = moments.n_total, moments.within + moments.between
    if reference == "together":
        own, _ = fit.spreads(np.arange(len(moments.n)), 0)
        log_k = _log_marginal(own.n, own.m2).sum(axis=0, keepdims=True) - _log_marginal(*everything)
        return _reported(log_k)
    own, other = fit.spreads(groups, reference)
    other_ss = other.m2
    if reference == "rest" and len(moments.n) > 2:  # one normal, so its groups' means add spread
        among = moments.between - contrast.ss
        other_ss = other_ss + among * (among > 1e-13 * moments.between + moments.rounding)
    pooled = _log_marginal(own.n + other.n, own.m2 + other_ss + contrast.ss)
    log_k = _log_marginal(own.n, own.m2) + _log_marginal(other.n, other_ss) - pooled
    return _reported(log_k) | {"effect": reported_effect(contrast, moments.varies)}


def _log_marginal(n: Floats, ss: Floats) -> Floats:
    """The likelihood of n values, integrated over flat priors. NaN where that diverges."""
    n, ss = np.where(n > 2, n, np.nan), np.where(ss > 0, ss, np.nan)
    constant = (
        special.gammaln(n / 2 - 1) - np.log(2) - np.log(n) / 2 - (n - 1) / 2 * np.log(2 * np.pi)
    )
    return constant + (n - 2) / 2 * np.log(2 / ss)


def _reported(log_k: Floats) -> dict[str, Floats]:
    return {"decibans": DECIBANS * log_k, "log10": log_k / LN10}


def log_mean_factor(f: Floats, rank: int, df: Floats, size: Floats) -> Floats:
    """log Km, the Zellner-Siow factor of F statistics, as comparisons by genes."""
    log_k = np.full(f.shape, np.nan)
    for out, row, own in zip(log_k, f, np.broadcast_to(size, (len(f), size.shape[1])), strict=True):
        if not (known := ~np.isnan(row)).any():
            continue
        if df.size == own.size == 1:
            integral = partial(_zellner_siow, rank=rank, df=df, size=own)
            out[:] = tabulated(integral, row, step=rank**-0.5 / 8)
            continue
        genes = np.flatnonzero(known)
        df_of, size_of = np.broadcast_to(df, row.shape), np.broadcast_to(own, row.shape)
        for run in spans(len(genes), 512):
            some = genes[run]
            out[some] = _zellner_siow(row[some], rank, df_of[some], size_of[some])
    return log_k


def _zellner_siow(f: Floats, rank: int, df: Floats, size: Floats) -> Floats:
    """The integral over g, by the trapezoid rule in log g, which converges geometrically."""
    step = min(0.35, 0.8 / np.sqrt(rank + 1))
    # The integrand peaks by size * g = F, and then falls as g ** (-(rank + 1) / 2).
    top = np.log(max(f.max() / size.min(), 1)) + 48 / (rank + 1) + 3
    log_g = np.arange(np.floor((-5.5 - np.log(rank)) / step), top / step)[:, None] * step
    spread, odds = 1 + size * np.exp(log_g), rank * f / df
    terms = np.log1p(odds / spread) * (-(df + rank) / 2)
    terms -= rank / 2 * np.log(spread) + log_g / 2 + np.exp(-log_g) / 4
    peak = terms.max(axis=0)
    terms -= peak
    integral = np.exp(terms, out=terms).sum(axis=0) * step / (2 * np.sqrt(np.pi))
    return np.log(integral) + peak + (df + rank) / 2 * np.log1p(odds)


def posterior_probability(log_k: Floats) -> Floats:
    """Each gene's probability of a change, the share of changed genes being estimated.

    One imagined changed gene keeps the share above zero. It is capped at a half, because where
    most genes give weak evidence either way the likelihood lets it run to 1.
    """
    k = np.exp(np.clip(log_k, -300, 300))
    excess = k[~np.isnan(k)] - 1
    low, high, share = 0.0, 0.5, 0.5
    for _ in range(100):  # Newton's method on a concave likelihood, kept inside a bracket
        ratios = excess / (1 + share * excess)
        slope, bend = ratios.sum() + 1 / share, np.einsum("g,g", ratios, ratios) + share**-2
        low, high = (share, high) if slope > 0 else (low, share)
        guess = share + slope / bend
        if low == high or abs(guess - share) < 1e-11 * share:
            break
        share = guess if low < guess < high else (low + high / 8 if low == 0 else (low + high) / 2)
    return share * k / (share * k + (1 - share))
