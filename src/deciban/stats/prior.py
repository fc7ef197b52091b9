"""The random variance model's prior (Wright and Simon 2003), and variances moderated by it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from .._numerics.genewise import of_genes, shared_if_equal
from .._types import Bools, Floats

MIN_GENES = 50  # with fewer, a fitted prior is too uncertain to be worth more than none
MAX_SHAPE = 1e6  # stands for a = infinity, and keeps `b` and every statistic finite

_TIED = 1e-10  # of the typical sum of squares: a smaller one is the rounding of equal values

# The spline of a trend
_GENES_FOR_EACH_KNOT = 150  # so that the spline's own error stays small beside a gene's
_MOST_KNOTS = 8  # real trends have a few bends at most
_GENES_FOR_EACH_OUTSIDE = 1000  # the outer knots lie so far in that no extreme gene sets its prior
_FEWEST_OUTSIDE = 3
_QUANTILES = 200  # from which the knots' places are interpolated
_CLOSEST_KNOTS = 1e-3  # of the range: closer knots, as ties make them, count as one
_CONSTANT = 1e-9  # a relative range that is only rounding
_REDUNDANT = 1e-12  # of the largest eigenvalue: a term with less repeats the others

# Newton's method, whose steps are in natural logs
_TOLERANCE = 1e-6
_LONGEST_STEP = 4.0  # the quadratic approximation says nothing about points further away
_MOST_STEPS = 200  # ten are usual
_MOST_HALVINGS = 30
_ROUNDING_A_GENE = 1e-8  # in the log likelihood, which a step may lose
_LEAST_EXCESS = 0.01  # of the chance spread of log variances, so that the first `a` is finite
_SERIES_FROM = 30  # the `a` above which a difference of digammas loses more than its series does


@dataclass(frozen=True)
class VariancePrior:
    """The precision of each gene is gamma-distributed, with shape `a` and scale `b`."""

    a: float
    b: float
    df: Floats
    """Its degrees of freedom: `2 a`, or fewer for some genes if it is robust or of counts."""
    variance: Floats
    """The prior variance, `1 / (a b)`: one value, or one for each gene with a trend."""

    @classmethod
    def given(cls, a: float, b: float) -> Self:
        """Return the prior with these parameters. `a = 0` is no prior."""
        if a == 0:
            return cls(0.0, np.inf, np.zeros(1), np.full(1, np.nan))
        return cls(a, b, np.full(1, 2.0 * a), np.full(1, 1 / (a * b)))

    @classmethod
    def checked(cls, pair: Any) -> Self:
        """Return the prior for a user's `(a, b)`, or for the dict in which results store them."""
        try:
            a, b = map(float, (pair["a"], pair["b"]) if isinstance(pair, Mapping) else pair)
        except KeyError, TypeError, ValueError:
            a = b = np.nan
        if not (a == 0 or (0 < a < np.inf and 0 < b < np.inf)):
            raise ValueError(
                f"prior={pair!r} is not a pair (a, b) of positive, finite numbers. From limma's "
                "prior, a = df.prior / 2 and b = 1 / (a * s2.prior). a = 0 means no prior."
            )
        return cls.given(a, b)

    def replaced(self, genes: Bools, other: Self) -> Self:
        """Return a prior in which some genes have another one, unless that is no prior at all."""
        if not other.a:
            return self
        df = np.where(genes, other.df, self.df)
        return type(self)(
            other.a, other.b, shared_if_equal(df), np.where(genes, other.variance, self.variance)
        )

    def moderate(self, ss: Floats, df: Floats) -> Floats:
        """Return the posterior variance of genes with these residual sums of squares."""
        if self.a:
            return (ss + self.df * self.variance) / (df + self.df)
        # Replicates that happen to tie are no proof of no noise: they borrow the least seen.
        variance = ss / df
        positive = variance[variance > 0]
        return np.where(variance == 0, positive.min() if positive.size else 0, variance)


def usable(ss: Floats, df: Floats) -> Bools:
    """Mark the genes that say something about the prior: those with any residual variance."""
    positive = (ss > 0) & (df > 0)
    if not positive.any():
        return positive
    log_ss = np.log(ss if positive.all() else ss[positive])
    return positive & (ss > _TIED * np.exp(log_ss.mean()))


def fit_prior(
    variances: ArrayLike, df: ArrayLike, *, trend: ArrayLike | None = None, robust: bool = False
) -> VariancePrior:
    """Fit the prior to the genes' residual variances, by maximum likelihood.

    Genes of zero variance stay out of the fit. Fewer than 50 others give no prior, `a = 0`.

    Parameters
    ----------
    variances
        Each gene's residual variance.
    df
        Its degrees of freedom: one number, or one for each gene.
    trend
        A number for each gene, usually its mean, of which the prior variance is a smooth function.
    robust
        Whether to keep genes with outlying variances from distorting the prior.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> variances = rng.chisquare(4, 20_000) / 4 / rng.gamma(3, 2, 20_000)
    >>> prior = db.stats.fit_prior(variances, df=4)
    >>> round(prior.a), round(prior.b)
    (3, 2)
    """
    trends = [] if trend is None else [np.asarray(trend, dtype=float)]
    df = np.atleast_1d(np.asarray(df, dtype=float))
    return fit_with_terms(np.asarray(variances, dtype=float), df, trends, robust=robust)


def fit_with_terms(
    variances: Floats,
    df: Floats,
    trends: Sequence[Floats],
    linear: Sequence[Floats] = (),
    *,
    robust: bool = False,
    max_shape: float = MAX_SHAPE,
) -> VariancePrior:
    """Fit a prior whose log variance is a sum of terms, and whose `a` is at most `max_shape`.

    There is a spline in each of the `trends`, and a slope on each of the `linear` terms. All have
    a number for each gene. NaN variances stay out of the fit.
    """
    ss = variances * df
    used = usable(ss, df)
    if np.count_nonzero(used) < MIN_GENES:
        return VariancePrior.given(0, np.inf)
    parts = [spline_basis(trend, used) for trend in trends] or [np.ones((1, 1))]
    parts += linear
    basis = parts[0]
    if len(parts) > 1:
        basis = _orthonormal(np.vstack([part * np.ones(len(ss)) for part in parts]), used)
    genes = slice(None) if used.all() else used
    likelihood = _Likelihood.of(ss[genes], of_genes(df, genes) / 2, of_genes(basis, genes))
    a, coefficients = likelihood.maximum(max_shape)
    variance, prior_df = np.exp(coefficients @ basis), np.full(1, 2 * a)
    if robust:
        from .robust import robust_prior

        a, factor, prior_df = robust_prior(ss / df / variance, df, used, (2 * a, 2 * max_shape))
        variance = variance * factor
    typical = np.median(of_genes(variance, genes))
    return VariancePrior(float(a), float(1 / (a * typical)), prior_df, variance)


def spline_basis(x: Floats, used: Bools) -> Floats:
    """Return natural cubic splines in `x`, as functions by genes, with knots among the used ones.

    Beyond the outer knots they are constant. If `x` does not vary, there is only the constant.
    """
    ordered = np.sort(x[used])
    count = int(np.clip(len(ordered) // _GENES_FOR_EACH_KNOT, 2, _MOST_KNOTS))
    margin = max(len(ordered) // _GENES_FOR_EACH_OUTSIDE, _FEWEST_OUTSIDE)
    low, high = ordered[margin], ordered[-1 - margin]
    if not high - low > _CONSTANT * abs(high):
        return np.ones((1, 1))
    # Knots are spread half by rank and half by value: the long tail of strong genes needs some too.
    by_rank = ordered[np.linspace(margin, len(ordered) - 1 - margin, _QUANTILES).astype(int)]
    measure = np.linspace(0, 1, _QUANTILES) + (by_rank - low) / (high - low)
    knots = np.interp(np.linspace(0, 2, count), measure, by_rank)
    knots = knots[np.diff(knots, prepend=-np.inf) > _CLOSEST_KNOTS * (high - low)]
    along = (np.clip(np.nan_to_num(x, nan=low), low, high) - low) / (high - low)
    knots = (knots - low) / (high - low)
    cubes = np.maximum(along - knots[:, None], 0)
    cubes *= cubes * cubes
    bends = (cubes[:-1] - cubes[-1]) / (knots[-1] - knots[:-1, None])
    return _orthonormal(np.vstack([np.ones(len(x)), along, bends[:-1] - bends[-1]]), used)


def _orthonormal(basis: Floats, used: Bools) -> Floats:
    """Make functions orthonormal over the used genes, which conditions Newton's equations well.

    Functions that repeat others are dropped.
    """
    values, vectors = np.linalg.eigh((basis * used) @ basis.T / np.count_nonzero(used))
    kept = values > _REDUNDANT * values[-1]
    return (vectors[:, kept] / np.sqrt(values[kept])).T @ basis


def smoothed(values: Floats, x: Floats | None) -> Floats:
    """Return the least-squares spline on `x` of each row, or without `x` the row's mean.

    `values` is rows by genes, or one such row. NaN is skipped.
    """
    known = np.isfinite(values)
    total = np.sum(values, axis=-1, where=known, keepdims=True)
    mean = total / np.maximum(known.sum(axis=-1, keepdims=True), 1)
    used = known.reshape(-1, values.shape[-1]).any(axis=0)
    if x is None or np.count_nonzero(used) < MIN_GENES:
        return mean * np.ones(values.shape[-1])
    basis = spline_basis(x, used) * np.ones(len(x))
    of_used = basis * used
    coefficients = np.where(known, values - mean, 0) @ of_used.T @ np.linalg.pinv(of_used @ basis.T)
    return mean + coefficients @ basis


@dataclass(frozen=True)
class _Point:
    """The likelihood at some parameters. `odds` and `log1p_odds` have a value for each gene."""

    log_a: float
    coefficients: Floats
    value: float
    odds: Floats
    """The sum of squares over the prior's, which has a beta prime distribution."""
    log1p_odds: Floats


@dataclass(frozen=True)
class _Likelihood:
    """The likelihood of log a and of the coefficients of the log prior variance."""

    ss: Floats
    half_df: Floats
    """Half the residual degrees of freedom of each gene, or one value for all."""
    basis: Floats
    """Orthonormal terms by genes, or a single 1 for a constant prior variance."""
    distinct_half_df: Floats
    repeats: Floats
    """How many genes have each of those, so that the gamma functions are evaluated only once."""

    @classmethod
    def of(cls, ss: Floats, half_df: Floats, basis: Floats) -> Self:
        distinct, repeats = np.unique(half_df, return_counts=True)
        return cls(ss, half_df, basis, distinct, repeats * (len(ss) / len(half_df)))

    def maximum(self, max_shape: float) -> tuple[float, Floats]:
        """Return the best `a`, up to `max_shape`, and the best coefficients, by Newton's method.

        For a fixed `a` the likelihood is concave in the coefficients. Where it is not in log a,
        that step just goes uphill, and every step is halved until it gains, so the loop converges.
        """
        point = self._start(max_shape)
        for _ in range(_MOST_STEPS):
            step_a, step = self._newton_step(point, np.log(max_shape) - point.log_a)
            if (size := max(abs(step_a), np.abs(step).max())) < _TOLERANCE:
                return min(np.exp(point.log_a + step_a), max_shape), point.coefficients + step
            for length in min(1, _LONGEST_STEP / size) * 0.5 ** np.arange(_MOST_HALVINGS):
                trial = self._at(point.log_a + length * step_a, point.coefficients + length * step)
                if trial.value >= point.value - _ROUNDING_A_GENE * len(self.ss):
                    break
            point = trial
        return np.exp(point.log_a), point.coefficients

    def _project(self, values: Floats) -> Floats:
        return self.basis @ values if self.basis.size > 1 else np.atleast_1d(values.sum())

    def _gram(self, weights: Floats) -> Floats:
        basis = self.basis
        return (basis * weights) @ basis.T if basis.size > 1 else np.atleast_2d(weights.sum())

    def _at(self, log_a: float, coefficients: Floats) -> _Point:
        a, log_scale = np.exp(log_a), coefficients @ self.basis + log_a + np.log(2)
        odds = self.ss * np.exp(-log_scale)
        logs = np.log1p(odds)
        value = -self.repeats @ special.betaln(a, self.distinct_half_df)
        value -= np.sum((a + self.half_df) * logs) + np.mean(self.half_df * log_scale) * len(odds)
        return _Point(log_a, coefficients, value, odds, logs)

    def _start(self, max_shape: float) -> _Point:
        """Match the mean and the variance of the log variances, roughly."""
        n_genes = len(self.ss)
        logs = np.log(self.ss / 2) - special.digamma(self.half_df)
        coefficients = self._project(logs) / n_genes
        chance = self.repeats @ _trigamma(self.distinct_half_df) / n_genes
        excess = max(np.var(logs - coefficients @ self.basis) - chance, chance * _LEAST_EXCESS)
        # The excess is trigamma(a), which is about 1 / a + 1 / (2 a^2).
        a = min((1 + np.sqrt(1 + 2 * excess)) / (2 * excess), max_shape)
        constant = self._project(np.ones(n_genes)) / n_genes
        return self._at(np.log(a), coefficients + (special.digamma(a) - np.log(a)) * constant)

    def _newton_step(self, point: _Point, room: float) -> tuple[float, Floats]:
        """Return the step in log a, which is at most `room`, and that in the coefficients."""
        a, share = np.exp(point.log_a), point.odds / (1 + point.odds)
        halves, weighted_share = self.distinct_half_df, (a + self.half_df) * share
        # Each gene's first derivative by its log prior variance, and minus its second.
        score, information = weighted_share - self.half_df, weighted_share * (1 - share)
        by_shape = a * (self.repeats @ _digamma_gap(a, halves) - point.log1p_odds.sum())
        gradient_a = by_shape + score.sum()
        of_beta = a * a * (self.repeats @ (_trigamma(a + halves) - _trigamma(a)))
        hessian_a = by_shape + of_beta + 2 * a * share.sum() - information.sum()

        # Eliminate the coefficients, which leaves one equation in log a.
        gradient, cross = self._project(score), self._project(a * share - information)
        step, step_with_a = np.linalg.lstsq(self._gram(information), np.c_[gradient, cross])[0].T
        gradient_a, hessian_a = gradient_a + cross @ step, hessian_a + cross @ step_with_a
        step_a = -gradient_a / hessian_a if hessian_a < 0 else np.sign(gradient_a)
        step_a = min(np.clip(step_a, -_LONGEST_STEP / 2, _LONGEST_STEP / 2), room)
        return step_a, step + step_with_a * step_a


def _digamma_gap(a: float, h: Floats) -> Floats:
    """Return digamma(a + h) - digamma(a), by its series where the difference would lose digits."""
    if a < _SERIES_FROM:
        return special.digamma(a + h) - special.digamma(a)
    gap = np.log1p(h / a) + h / (2 * a * (a + h))
    for power, coefficient in ((2, 1 / 12), (4, -1 / 120), (6, 1 / 252), (8, -1 / 240)):
        gap += coefficient * (a**-power - (a + h) ** -power)
    return gap


def _trigamma(x: Floats | float) -> Floats:
    """Return trigamma to seven digits: plenty for a Newton step, and far faster than SciPy's."""
    y = 1 / (np.asarray(x) + 4)
    series = y * (1 + y * (1 / 2 + y * (1 / 6 - y * y * (1 / 30 - y * y / 42))))
    return series + sum(1 / (x + k) ** 2 for k in range(4))
