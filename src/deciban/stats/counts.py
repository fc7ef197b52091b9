"""Raw counts of samples: size factors, their logarithm and voom's weights."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from .._types import Floats, Ints
from .design import members
from .moments import varying
from .prior import MIN_GENES, smoothed, usable

_MOST_GENES = 4000  # more would not make the medians any more precise
_USUAL_FACTORS = (2 / 3, 3 / 2)
_LOG_MEANS = np.linspace(-10, 10, 81)
_MEDIAN_GAP = 1 / 6  # by which a Poisson count's median falls short of its mean


def size_factors(counts: ArrayLike, groups: ArrayLike | None = None) -> Floats:
    """Size factors by the median of ratios, with a geometric mean of 1.

    Parameters
    ----------
    counts
        Samples by genes.
    groups
        A label for each sample. Genes that differ between the groups are then left out, so that
        even many changes in one direction do not shift the factors.

    Examples
    --------
    >>> counts = np.random.default_rng(0).poisson([[500] * 200, [2000] * 200])
    >>> db.stats.size_factors(counts).round(1)
    array([0.5, 2. ])
    """
    counts = np.asarray(counts, dtype=float)
    holes = np.isnan(counts)
    filled = np.where(holes, 0, counts) if holes.any() else counts
    varies = varying(counts)
    if not varies.any():
        return np.ones(len(counts))
    totals = np.maximum(filled @ varies, 1)
    # Medians say little of genes that the shallowest sample hardly sees.
    abundance = np.einsum("s,sg->g", 1 / totals, filled) / len(counts) * varies
    ranked = np.sort(abundance[varies])[::-1]
    enough = np.clip(np.count_nonzero(ranked * totals.min() >= 5), MIN_GENES, _MOST_GENES)
    logs = np.log(counts[:, abundance >= ranked[:enough][-1] * (1 - 1e-12)] + _MEDIAN_GAP)
    logs -= np.nanmean(logs, axis=0)

    def median(logs: Floats) -> Floats:
        """Of each sample. One with none of these genes is taken to be of typical depth."""
        if not holes.any():
            return np.median(logs, axis=1)
        return np.nanmedian(np.where(np.isnan(logs).all(axis=1)[:, None], 0, logs), axis=1)

    log_factors = median(logs)
    codes = None if groups is None else np.unique(groups, return_inverse=True)[1]
    if codes is not None and 1 < codes.max() + 1 < len(codes):
        for _ in range(3):  # each round sees the changed genes more clearly
            log_factors = median(logs[:, _unchanged(logs - log_factors[:, None], codes)])
    return np.exp(log_factors - log_factors.mean())


def _unchanged(logs: Floats, codes: Ints) -> Floats:
    """The genes with p > 0.05 in an analysis of variance, and at least half of all."""
    in_group = members(codes)
    logs = np.nan_to_num(logs - np.nanmean(logs, axis=0))
    between = np.sum((in_group @ logs) ** 2 / in_group.sum(axis=1)[:, None], axis=0)
    explained = between / np.maximum(np.einsum("sg,sg->g", logs, logs), 1e-300)
    rank, df = in_group.shape[0] - 1, len(codes) - in_group.shape[0]
    return explained <= max(special.betaincinv(rank / 2, df / 2, 0.95), np.median(explained))


def log_counts(counts: Floats, factors: Floats) -> Floats:
    """log2(1 + count / size factor), less the bias of an unusually shallow or deep library.

    The mean of a log falls with depth, for weak genes. Were one group ten times as deep, twice as
    many of them as expected would be rejected. So each such sample is moved by the difference that
    Poisson noise makes between its own depth and the nearest usual one.
    """
    values, usual = np.log1p(counts / factors[:, None]), np.clip(factors, *_USUAL_FACTORS)
    if len(unusual := np.flatnonzero(factors != usual)):
        seen = factors @ ~np.isnan(counts) if np.isnan(counts).any() else factors.sum()
        log_mean = np.log(np.maximum(np.nansum(counts, axis=0), 1e-300) / np.maximum(seen, 1e-300))
        bias = _mean_log(factors[unusual]) - _mean_log(usual[unusual])
        for sample, own in zip(unusual, _on_grid(bias, _LOG_MEANS, log_mean), strict=True):
            values[sample] -= own
    return np.divide(values, np.log(2), out=values)


def _mean_log(factors: Floats) -> Floats:
    """E log(1 + Poisson(mean * factor) / factor) by Frullani's integral, as factors by means."""
    step = 0.5
    t = np.exp(np.arange(-28, 4, step))[:, None]
    rates = [factor * np.expm1(-t / factor) for factor in factors]
    return np.array(
        [-step * np.exp(-t[:, 0]) @ np.expm1(rate * np.exp(_LOG_MEANS)) for rate in rates]
    )


def _on_grid(table: Floats, grid: Floats, x: Floats) -> Floats:
    """Interpolate the last axis of a table. On an even grid that is arithmetic, not a search."""
    place = np.clip(np.nan_to_num((x - grid[0]) / (grid[1] - grid[0])), 0, len(grid) - 1)
    below = np.minimum(place.astype(np.intp), len(grid) - 2)
    return table.take(below, axis=-1) + (place - below) * np.diff(table).take(below, axis=-1)


def voom_values(counts: Floats, factors: Floats) -> Floats:
    """voom's logarithm, on the scale of a library of typical size."""
    return np.log2((counts + 0.5) / factors[:, None])


def voom_weights(values: Floats, fitted: Floats, fit_variance: Floats, factors: Floats) -> Floats:
    """The precision of each value, from the trend of the variance (Law et al. 2014).

    `fitted` holds the unweighted model's values, and `fit_variance` its residual variances.
    """
    used = usable(fit_variance, np.ones(1))
    if np.count_nonzero(used) < MIN_GENES:
        return np.ones(values.shape)
    mean = np.nanmean(values[:, used], axis=0)
    root_sd = fit_variance[used] ** 0.25
    trend = smoothed(root_sd, mean)
    order, grid = np.argsort(mean), np.linspace(mean.min(), mean.max(), 4096)
    precision = np.interp(grid, mean[order], np.maximum(trend[order], root_sd.mean() / 10)) ** -4
    return _on_grid(precision, grid, fitted + np.log2(factors)[:, None])
