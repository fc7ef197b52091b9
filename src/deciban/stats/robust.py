"""A variance prior that outlying genes do not distort (Phipson et al. 2016)."""

import numpy as np
from scipy import optimize, special

from .._types import Bools, Floats
from .tails import log_f_tail

_TAILS = (0.05, 0.9)  # the quantiles at which variances are winsorised, as in the paper
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(48)


def robust_prior(
    ratios: Floats, df: Floats, used: Bools, max_df: float
) -> tuple[float, float, Floats]:
    """Refit a prior from each gene's variance over its first prior variance.

    Returns the shape `a`, the factor by which the prior variance changes, and each gene's prior
    degrees of freedom, which are fewer for outliers.
    """
    own_df = np.broadcast_to(df, ratios.shape)[used]
    logs, common_df = np.log(ratios[used]), float(own_df.max())
    prior_df, factor = _match_winsorised_moments(logs, float(np.median(own_df)), max_df)
    if (own_df < common_df).any():
        # Give every gene the value at its own quantile under the common degrees of freedom.
        below = special.fdtr(own_df, prior_df, np.exp(logs) / factor).clip(1e-12, 1 - 1e-12)
        logs = np.log(special.fdtri(common_df, prior_df, below) * factor)
        prior_df, factor = _match_winsorised_moments(logs, common_df, max_df)

    order = np.argsort(-ratios[used])
    f, sorted_df = ratios[used][order] / factor, own_df[order]
    # A gene's chance of being ordinary: its tail probability over the one its rank predicts.
    expected = (np.arange(len(f)) + 0.5) / len(f)
    ordinary = np.minimum(np.exp(log_f_tail(f, sorted_df, prior_df)) / expected, 1)
    # Larger variances never get more prior weight than smaller ones.
    running = np.cumsum(ordinary) / np.arange(1, len(f) + 1)
    ordinary[: running.argmin() + 1] = running.min()
    ordinary = np.maximum.accumulate(ordinary)

    def median_gap(log_df: float) -> float:
        return special.fdtrc(sorted_df[0], np.exp(log_df), f[0]) - 0.5

    # Outliers get the degrees of freedom under which the largest variance would be the median.
    ends = np.log([1e-6, prior_df])
    straddles = median_gap(ends[0]) > 0 > median_gap(ends[1])
    outlier_df = np.exp(optimize.brentq(median_gap, *ends)) if straddles else prior_df
    per_gene = np.full(len(ratios), prior_df)
    per_gene[np.flatnonzero(used)[order]] = outlier_df + ordinary * (prior_df - outlier_df)
    return prior_df / 2, factor, per_gene


def _match_winsorised_moments(logs: Floats, df: float, max_df: float) -> tuple[float, float]:
    clipped = np.clip(logs, *np.quantile(logs, _TAILS))
    low, high = _TAILS
    quantiles = np.r_[low, low + (high - low) * (_NODES + 1) / 2, high]
    weights = np.r_[low, (high - low) * _WEIGHTS / 2, 1 - high]

    def expected(log_prior_df: float) -> tuple[float, float]:
        values = np.log(special.fdtri(df, np.exp(log_prior_df), quantiles))
        mean = weights @ values
        return mean, weights @ (values - mean) ** 2

    def excess(log_prior_df: float) -> float:
        return expected(log_prior_df)[1] - clipped.var(ddof=1)

    ends = np.log([0.05, max_df])  # `excess` falls from one to the other
    if excess(ends[0]) > 0 > excess(ends[1]):
        best = optimize.brentq(excess, *ends)
    else:
        best = ends[int(excess(ends[1]) >= 0)]
    return float(np.exp(best)), float(np.exp(clipped.mean() - expected(best)[0]))
