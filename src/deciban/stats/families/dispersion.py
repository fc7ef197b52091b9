"""The dispersion of samples: how much their counts vary beyond counting noise."""

import numpy as np
from scipy import optimize

from ..._numerics.elementwise import fused
from ..._numerics.genewise import in_slabs, of_genes, sliced, weighted_sum
from ..._types import Floats, Ints
from ..design import Design
from ..prior import smoothed
from ..regression import NO_DF, Regression
from .counts import Counts
from .newton import ROUGH

_LEAST_DISPERSION = 1e-4  # about that of technical replicates
_LEAST_SHARE = 1 / 20  # of the typical dispersion: a curve may dip lower than any real trend does
_RIDGE = 0.05  # on b: genes whose means agree to a fifth or so cannot tell it from a


def common_dispersion(design: Design, samples: Counts, depth: Floats) -> tuple[float, float]:
    """Return the d and the k for which a typical gene has the variance k (mean + d mean^2).

    That holds for samples whose size factor is `depth`.

    Real dispersions fall with the mean, about as a + b / mean, because even weak genes vary more
    than counting does. So k is 1 + b, which the residual variance takes up, and d is a / k.
    """
    strong = np.flatnonzero(samples.informative)
    by_gene, average = _by_moments(design, samples, strong), samples.average[strong]
    if np.isnan(by_gene).all():
        return _LEAST_DISPERSION, 1.0
    # Dispersions are skewed, and a few wild genes would set their mean. Their roots are not.
    roots = np.sqrt(np.maximum(by_gene, 0))
    least = max(float(np.nanmean(roots)) ** 2 * _LEAST_SHARE, _LEAST_DISPERSION)
    trend = np.maximum(np.maximum(smoothed(roots, average), 0) ** 2, least)
    if np.ptp(trend) == 0:  # too few genes to show any trend
        return float(trend[0]), 1.0

    mean = np.exp(average) * of_genes(depth, strong)
    relative_variance = 1 / mean + trend  # by which each gene's misfit is weighed
    terms = np.c_[np.ones(len(mean)), 1 / mean] / relative_variance[:, None]
    ridge = [0, np.sqrt(_RIDGE) * np.linalg.norm(terms[:, 1])]
    a, b = optimize.nnls(np.vstack([terms, ridge]), np.r_[trend / relative_variance, 0])[0]
    return max(a, _LEAST_SHARE * trend.min()) / (1 + b), 1 + b


def _by_moments(design: Design, samples: Counts, genes: Ints) -> Floats:
    """Return some genes' dispersions from a Poisson fit, or NaN where there are no residuals.

    A squared residual has the expectation (1 - leverage) (mean + dispersion * mean^2).
    """

    def of_slab(run: slice) -> Floats:
        some = genes[run]  # NumPy picks genes faster from their span than from all
        slab = sliced(sliced(samples, slice(some[0], some[-1] + 1)), some - some[0])
        if design.n_offsets:
            slab = slab.with_ridge(np.zeros(1), design.n_offsets)
        coefficients = slab.maximum_likelihood(design, tolerance=ROUGH)
        regression = Regression(design, slab, slab.expected_counts(design, coefficients))
        mean = regression.solution.fitted
        parts = _parts_of_moments(slab.counts, mean, regression.row_df, slab.n, slab.share)
        excess, square = (rows.sum(axis=0) for rows in parts)
        return np.where(square > NO_DF * weighted_sum(mean, mean), excess / square, np.nan)

    return in_slabs(of_slab, len(genes), design.n_rows)


@fused
def _parts_of_moments(
    count: Floats, mean: Floats, df: Floats, n: Floats, share: Floats
) -> tuple[Floats, Floats]:
    """Return a squared residual less its counting noise, and what a dispersion of 1 would add."""
    counting = mean * np.maximum(df, 0.0)
    return (count - mean) ** 2 * (n == 1) - counting, counting * mean * share
