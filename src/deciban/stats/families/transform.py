"""The scale on which counts of samples are tested. Each function works element by element.

A count y becomes T(y) = 2 asinh(sqrt(d (y + 3/8))) / sqrt(d), for the dispersion d. That is a
square root for few counts and a log for many (Anscombe 1948), and its variance is 1 from about one
count upwards. A `level` is the log of an expected count.
"""

import numpy as np

from ..._numerics.elementwise import exp, formula, fused, log, where
from ..._types import Floats

_SHIFT = 3 / 8  # Anscombe's, which keeps the variance of T(y) nearly 1 down to about one count
# Counting noise lowers the mean of T(y) as if the expected count m were lower by m / (4 (m + k)).
# That is the Taylor term for large m, and this k makes it exact as m goes to zero. The same k makes
# the variance of T(y) exact there, which is m / k.
_KNEE = 0.8
_MOST_STRETCH = 4.0  # of a shallow sample's counts, beyond which T would no longer rise with them
_LEAST_EFFECT = 1e-4  # below which a secant is mostly rounding, and the tangent serves


@formula
def stabilise(count: Floats, dispersion: Floats) -> Floats:
    """Return T(count). It takes 2 asinh(sqrt(x)) as log(1 + 2 x + 2 sqrt(x + x^2))."""
    x = dispersion * (count + _SHIFT)
    return log(1 + 2 * (x + np.sqrt(x + x * x))) / np.sqrt(dispersion)


@formula
def thinned(count: Floats, share: Floats, dispersion: Floats) -> Floats:
    """Return the count whose T is the mean T of `count`, thinned binomially to this `share`.

    The thinned count has the variance mean (1 - share), and T bends by -T' / (2 y) for few counts
    and by -T' / y for many. A share over 1 continues the formula, for rows that are shallower.
    """
    mean = count * share
    knee = np.maximum(mean - share, 0.0) + _KNEE  # which makes a count of one exact
    x = dispersion * (knee - _KNEE + _SHIFT)
    return mean * (1 - (1 - np.minimum(share, _MOST_STRETCH)) * (1 + x / (1 + x)) / (4 * knee))


@fused
def at_common_depth(
    count: Floats, share: Floats, added: Floats, mean: Floats, dispersion: Floats, factor: Floats
) -> tuple[Floats, Floats]:
    """Return T of a count that is brought to `share` of its depth, and its relative precision.

    At the common depth a gene of this `mean` has the variance factor (mean + dispersion mean^2).
    Only one `mean` of that is counting noise, of which a deeper row has less.
    """
    value = stabilise(thinned(count, share, dispersion) + added, dispersion)
    variance = factor * (1 + dispersion * mean)
    return value, where(share > 0, variance / (variance - 1 + share), 0.0)


@formula
def link(level: Floats, dispersion: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the mean of T(y), its slope along the level, and the precision of T(y)."""
    mean = exp(np.maximum(level, -200.0))
    loss = 1 / (4 * (mean + _KNEE))
    count = mean * (1 - loss)
    shifted, least = count + _SHIFT, np.sqrt(mean * mean + _KNEE * _KNEE)
    slope = (count + 4 * (mean * loss) ** 2) / np.sqrt(shifted * (1 + dispersion * shifted))
    precision = least * (1 + dispersion * least) / (mean * (1 + dispersion * mean))
    return stabilise(count, dispersion), slope, precision


@formula
def level_of(mean: Floats, dispersion: Floats, least: Floats) -> Floats:
    """Return the level at which T has this mean, but not that of under `least` counts."""
    growth = exp(mean * np.sqrt(dispersion))
    count = np.maximum((growth - 1) ** 2 / (4 * growth * dispersion) - _SHIFT, least)
    half = (count - (_KNEE - 0.25)) / 2
    return log(half + np.sqrt(half * half + _KNEE * count))


@fused
def fitted_terms(level: Floats, dispersion: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the mean of T(y), its precision, and the information that it has about the level."""
    mean, slope, precision = link(level, dispersion)
    return mean, precision, precision * slope * slope


@fused
def starting_terms(mean: Floats, dispersion: Floats, added: Floats) -> tuple[Floats, Floats]:
    """Return the level at which T has this mean, and the information of one row there."""
    level = level_of(mean, dispersion, added / 2)
    _, slope, precision = link(level, dispersion)
    return level, precision * slope * slope


@fused
def slope_and_curvature(
    level: Floats, total: Floats, weight: Floats, dispersion: Floats
) -> tuple[Floats, Floats]:
    """Return the quasi-likelihood's slope along the level, and its expected curvature.

    `weight` is the relative precision of some equal rows, and `total` the weighted sum of their T.
    """
    mean, slope, precision = link(level, dispersion)
    score = precision * slope
    return (total - weight * mean) * score, weight * (score * slope)


@fused
def standardised(value: Floats, fitted: Floats, precision: Floats) -> Floats:
    """Return the residual of a value of T, in units of its noise."""
    return (value - fitted) * np.sqrt(precision)


@fused
def null_variances(
    effect: Floats, level_a: Floats, level_b: Floats,
    variance_a: Floats, variance_b: Floats, dispersion: Floats,
) -> tuple[Floats, Floats]:  # fmt: skip
    """Return two parts of the variance that makes `effect ** 2` over it a score statistic.

    Two means lie `effect` apart, and their logs have these variances. On the stabilised scale their
    distance is a secant of `link`, and their noise is that of their common mean, whichever side the
    counts are on. Without covariates the levels differ by `effect`, and this is exact. With them,
    the distance is taken at the level of the higher side, which has the counts.
    """
    size, is_up = np.abs(effect), effect > 0
    high = where(is_up, level_a, level_b)
    mean_high, slope_high, precision_high = link(high, dispersion)
    mean_low, slope_low, _ = link(high - size, dispersion)
    # Each side's variance in rows at the common depth: 1 over the rows that it is worth.
    apart = (where(is_up, level_b, level_a) - (high - size)) * (size**2 / (1 + size**2))
    _, slope, precision = link(high - size + apart, dispersion)
    of_high = where(is_up, variance_a, variance_b) * precision_high * slope_high**2
    of_low = where(is_up, variance_b, variance_a) * precision * slope**2

    common = (mean_high * of_low + mean_low * of_high) / (of_high + of_low)
    precision = link(level_of(common, dispersion, exp(high - size) / 2), dispersion)[2]
    secant = where(
        size > _LEAST_EFFECT, (mean_high - mean_low) / size, (slope_high + slope_low) / 2
    )
    scale = 1 / (precision * secant**2)
    return where(is_up, of_high, of_low) * scale, where(is_up, of_low, of_high) * scale
