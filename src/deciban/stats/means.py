"""The fitted means of groups or knots, and the difference between two of them."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from .._types import Floats, Ints
from .fitted import Fitted
from .observations import Abundances, deviance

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
        information = total(weights)
        variance = 1 / np.where(information > 0, information, np.inf)
        means = cls(fit.coefficients[:count], total(observations.n), variance)
        if not fitted.of_cells:
            noise = np.zeros(means.height.shape)
            noise[: len(fitted.cell_variances)] = fitted.cell_variances
            means = replace(means, noise=noise * variance)
        if not isinstance(observations, Abundances):
            return means
        squared, rescale = weights**2, variance**2
        counting = total(squared / np.maximum(fit.fitted, 1e-300)) * rescale
        means = replace(
            means, counting=counting, spread=total(squared * observations.share) * rescale
        )
        if observations.within is None:
            return means
        (squares, tilt), residual = observations.within, observations.counts - fit.fitted
        tilted = tilt + residual * observations.share
        expected = fit.fitted * (1 - fitted.leverage * observations.share)
        return replace(
            means,
            excess=total(squares + residual * (tilt + tilted) - expected),
            square=total(expected * fit.fitted * observations.share),
            slope=total(expected + 2 * fit.fitted * tilted),
        )

    def mapped(self, function: Callable[[str, Floats], Floats]) -> Self:
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        changed: Any = {k: v if v is None else function(k, v) for k, v in arrays.items()}
        return type(self)(**changed)

    def take(self, means: Ints) -> Self:
        return self.mapped(lambda _, rows: rows[means])

    def mixed(self, weights: Any) -> Self:
        """Weighted sums of the means, by a sparse matrix."""
        squares = weights.power(2)
        return self.mapped(lambda name, rows: (squares if name in _SQUARED else weights) @ rows)

    @property
    def mass(self) -> Floats:
        """Each mean's weight in a pool. Abundances pool as they are, not as logs."""
        return self.n if self.counting is None else self.n * np.exp(self.height)

    def pooled(self, total: Callable[[Floats], Floats]) -> Self:
        """The means of pools, whose members `total` adds up."""
        mass = self.mass
        pool, squares = total(mass), mass**2
        rescale = 1 / pool**2

        def of_pools(name: str, rows: Floats) -> Floats:
            if name == "height":
                linear = self.counting is None
                return total(mass * rows) / pool if linear else np.log(pool / total(self.n))
            return total(squares * rows) * rescale if name in _SQUARED else total(rows)

        return self.mapped(of_pools)

    def exact(self) -> Self:
        """As if known without error."""
        return self.mapped(lambda name, rows: rows * 1e-9 if name in _SQUARED else rows)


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
    effect = value * np.sqrt(plain / wald)
    effect = np.copysign(np.clip(np.abs(effect), _LEAST_EFFECT, 50), effect)
    if own.excess is not None and not equal_var:
        dispersions = _dispersions_of_cells(own, other, effect)
    sides = [
        (means.counting, means.spread * (dispersion + between))
        for means, dispersion in zip((own, other), dispersions, strict=True)
    ]
    gain = _likelihood_ratio(effect, *sides[0], *sides[1])
    return Difference(value, wald / plain * effect**2 / gain, exposed)


def _dispersions_of_cells(own: Any, other: Any, effect: Floats) -> list[Floats]:
    """Each side's own, or that of both about one mean if it is larger.

    A few cells with many counts would otherwise pass for a precise, high mean.
    """
    ratio = np.exp(effect)
    common = (own.n * ratio + other.n) / (own.n + other.n)  # over the other's mean
    excess = square = 0
    for means, change in ((own, common / ratio), (other, common)):
        rest = 1 - change
        excess = excess + means.excess + rest * (rest * means.square + means.slope)
        square = square + change**2 * means.square
    null = np.fmax(excess / square, 0)
    return [np.fmax(side.excess / (side.square + 1e-300), null) for side in (own, other)]


def _likelihood_ratio(
    effect: Floats, counting_a: Any, dispersion_a: Any, counting_b: Any, dispersion_b: Any
) -> Floats:
    """The deviance of two counts from one rate, if their own rates differ by `effect`."""
    ratio = np.exp(effect)
    # The common rate over the first is the positive root of a quadratic.
    a, c = ratio * (dispersion_a + dispersion_b), counting_a + counting_b
    b = ratio * (dispersion_b - counting_a) + (dispersion_a - counting_b)
    root = np.sqrt(b * b + 4 * a * c) + np.abs(b)
    change = np.where(b > 0, root / (2 * a), 2 * c / root)
    first = deviance(change, counting_a, dispersion_a)
    return first + deviance(change * ratio, counting_b, dispersion_b)
