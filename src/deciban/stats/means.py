"""The fitted means of groups or knots, and the difference between two of them."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from .._elementwise import exp, exponentials, formula, fused, log, where
from .._threads import lazy
from .._types import Floats, Ints
from .fitted import NO_DF, Fitted
from .likelihood import deviance
from .observations import Abundances
from .operator import Operator

_LEAST_EFFECT = 1e-4  # at which the likelihood's curvature is judged
_SQUARED = ("variance", "wald", "noise", "counting", "spread")


@dataclass(frozen=True)
class Means:
    """Means by genes. Each variance is over the residual variance, and of the mean's own rows."""

    height: Floats
    """For abundances, the natural log."""
    n: Floats
    variance: Floats
    wald: Floats | None = None
    """The variance in the whole model, where that is needed."""
    noise: Floats | None = None
    """The variance that the mean's own residuals give, not over anything."""
    counting: Floats | None = None
    """For abundances, `variance` is `counting + dispersion * spread`."""
    spread: Floats | None = None
    excess: Floats | None = None
    """For cells, the squared residuals beyond counting noise. Over `square`, a dispersion."""
    square: Floats | None = None
    slope: Floats | None = None
    """How `excess` grows as the mean is lowered."""

    @classmethod
    def of(cls, fitted: Fitted, count: int) -> Self:
        """Of a design whose first `count` coefficients are the means of its cells."""
        observations, fit = fitted.observations, fitted.fit
        own = observations.n > 0  # not a row of slopes, or a subject's pull

        def total(rows: Floats) -> Floats:
            sums = fitted.design.in_cell @ rows
            return sums if len(sums) == count else np.pad(sums, ((0, count - len(sums)), (0, 0)))

        weights = fit.weights if own.all() else fit.weights * own
        variance = _inverted(total(weights))
        means = cls(fit.coefficients[:count], total(observations.n), variance)
        if not fitted.of_cells:
            noise = np.zeros(means.height.shape)
            noise[: len(fitted.cell_variances)] = fitted.cell_variances
            means = replace(means, noise=noise * variance)
        if not isinstance(observations, Abundances):
            return means
        counting, spread = map(total, _parts_of_variance(weights, fit.fitted, observations.share))
        counting, spread = _over_squared_information(counting, spread, variance)
        means = replace(means, counting=counting, spread=spread)
        if observations.within is None:
            return means
        rows = observations.counts, fit.fitted, fitted.leverage, observations.share
        excess, square, slope = map(total, _parts_of_dispersion(*rows, *observations.within))
        return replace(means, excess=excess, square=square, slope=slope)

    def mapped(self, function: Callable[[str, Floats], Floats]) -> Self:
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        changed: Any = {k: v if v is None else function(k, v) for k, v in arrays.items()}
        return type(self)(**changed)

    def take(self, means: Ints | slice) -> Self:
        return self.mapped(lambda _, rows: rows[means])

    def mixed(self, weights: Operator) -> Self:
        """Weighted sums of the means."""
        squares = weights.squared
        return self.mapped(lambda name, rows: (squares if name in _SQUARED else weights) @ rows)

    @lazy
    def mass(self) -> Floats:
        """Each mean's weight in a pool. Abundances pool as they are, not as logs."""
        return self.n if self.counting is None else self.n * exponentials(self.height)

    def pooled(self, total: Callable[[Floats], Floats]) -> Self:
        """The means of pools, whose members `total` adds up."""
        mass = self.mass
        pool, squares = total(mass), mass**2
        rescale = 1 / pool**2

        def of_pools(name: str, rows: Floats) -> Floats:
            if name == "height":
                linear = self.counting is None
                return total(mass * rows) / pool if linear else _log_ratio(pool, total(self.n))
            return total(squares * rows) * rescale if name in _SQUARED else total(rows)

        return self.mapped(of_pools)

    def exact(self) -> Self:
        """As if known without error."""
        return self.mapped(lambda name, rows: rows * 1e-9 if name in _SQUARED else rows)


@fused
def _inverted(information: Floats) -> Floats:
    return 1 / where(information > 0, information, np.inf)


@fused
def _log_ratio(a: Floats, b: Floats) -> Floats:
    return log(a / b)


@fused
def _parts_of_variance(weight: Floats, mean: Floats, share: Floats) -> tuple[Floats, Floats]:
    squared = weight**2
    return squared / np.maximum(mean, 1e-300), squared * share


@fused
def _over_squared_information(a: Floats, b: Floats, variance: Floats) -> tuple[Floats, Floats]:
    return a * variance**2, b * variance**2


@fused
def _parts_of_dispersion(
    count: Floats, mean: Floats, leverage: Floats, share: Floats, squares: Floats, tilt: Floats
) -> tuple[Floats, Floats, Floats]:
    """A stratum's parts in `excess`, `square` and `slope`."""
    residual, free = count - mean, 1 - leverage * share
    tilted, expected = tilt + residual * share, mean * free
    excess = squares + residual * (tilt + tilted) - expected
    telling = free > NO_DF  # a lone cell that is fitted exactly leaves only rounding
    return (
        excess * telling,
        expected * mean * share * telling,
        (expected + 2 * mean * tilted) * telling,
    )


@dataclass(frozen=True)
class Difference:
    """Differences by genes."""

    value: Floats
    unscaled: Floats
    """Its variance over the residual variance. For abundances, the likelihood ratio's."""
    exposed: Floats | None
    """The residual variance of the rows that it rests on."""


def difference(
    own: Means, other: Means, wald: Floats, fitted: Fitted, *, equal_var: bool
) -> Difference:
    """`wald` is the variance of `own` minus `other` in the whole model."""
    value, plain = own.height - other.height, own.variance + other.variance
    exposed = None if own.noise is None else (own.noise + other.noise) / plain
    if not isinstance(fitted.observations, Abundances):
        return Difference(value, wald, exposed)

    # The error of a log ratio depends on where the means truly are, which the likelihood ratio of
    # two counts allows for. So it is taken for the two counts that are worth these means.
    dispersions: Any = [fitted.observations.dispersion] * 2
    between: Any = 0
    if fitted.design.n_offsets:
        between = np.maximum(wald - plain, 0) / (np.asarray(own.spread) + other.spread)
        plain = np.maximum(wald, plain)
    ratio, scaled_square = _judged_at(value, plain, wald)
    if own.excess is not None and not equal_var:
        dispersions = _dispersions_of_cells(ratio, *_residuals(own), *_residuals(other))
    if fitted.design.n_offsets:
        dispersions = [dispersion + between for dispersion in dispersions]
    first: Any = own.counting, own.spread, dispersions[0]
    second: Any = other.counting, other.spread, dispersions[1]
    return Difference(value, _over_likelihood_ratio(scaled_square, ratio, *first, *second), exposed)


@fused
def _judged_at(value: Floats, plain: Floats, wald: Floats) -> tuple[Floats, Floats]:
    """The ratio that is as far out under the plain variance, and the square of its value."""
    precision = plain / wald
    size = np.minimum(np.maximum(np.abs(value * np.sqrt(precision)), _LEAST_EFFECT), 50.0)
    return exp(np.copysign(size, value)), size**2 / precision


def _residuals(means: Any) -> tuple[Floats, ...]:
    return means.n, means.excess, means.square, means.slope


@fused
def _dispersions_of_cells(
    ratio: Floats, n_a: Floats, excess_a: Floats, square_a: Floats, slope_a: Floats,
    n_b: Floats, excess_b: Floats, square_b: Floats, slope_b: Floats,
) -> tuple[Floats, Floats]:  # fmt: skip
    """Each side's own, or that of both about one mean if it is larger.

    A few cells with many counts would otherwise pass for a precise, high mean. A lone cell shows
    no dispersion, and nothing is tested on it.
    """
    change_b = (n_a * ratio + n_b) / (n_a + n_b)  # the common mean over the second
    change_a = change_b / ratio
    excess = _moved(change_a, excess_a, square_a, slope_a)
    excess = excess + _moved(change_b, excess_b, square_b, slope_b)
    null = np.fmax(excess / (change_a**2 * square_a + change_b**2 * square_b), 0.0)
    own_a, own_b = np.fmax(excess_a / square_a, null), np.fmax(excess_b / square_b, null)
    return where(square_a > 0, own_a, np.nan), where(square_b > 0, own_b, np.nan)


@formula
def _moved(change: Floats, excess: Floats, square: Floats, slope: Floats) -> Floats:
    """The excess about `change` times the mean."""
    return excess + (1 - change) * ((1 - change) * square + slope)


@fused
def _over_likelihood_ratio(
    square: Floats, ratio: Floats, counting_a: Floats, spread_a: Floats, dispersion_a: Floats,
    counting_b: Floats, spread_b: Floats, dispersion_b: Floats,
) -> Floats:  # fmt: skip
    """`square` over the deviance of two counts from one rate, if their rates have this ratio."""
    extra_a, extra_b = spread_a * dispersion_a, spread_b * dispersion_b
    # The common rate over the first is the positive root of a quadratic.
    a, c = ratio * (extra_a + extra_b), counting_a + counting_b
    b = ratio * (extra_b - counting_a) + (extra_a - counting_b)
    root = np.sqrt(b * b + 4 * a * c) + np.abs(b)
    change = where(b > 0, root, 2 * c) / where(b > 0, 2 * a, root)
    first = deviance(1 / counting_a, change, extra_a)
    return square / (first + deviance(1 / counting_b, change * ratio, extra_b))
