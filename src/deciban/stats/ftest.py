"""The random variance model's F-test."""

import numpy as np

from .._types import Bools, Floats
from .estimates import Contrast, Moderated, Sides
from .tails import log_f_pvalues, significance, t_quantile


def f_test(contrast: Contrast, moderated: Moderated, min_effect: float = 0) -> dict[str, Floats]:
    """Each comparison's statistics, as comparisons by genes."""
    rank, df, variance = contrast.rank, moderated.df, moderated.guarding(contrast)
    statistic = contrast.ss / (rank * moderated.variance)
    guarded = statistic if contrast.guard is None else contrast.ss / (rank * variance)
    log_p = log_f_pvalues(guarded, rank, df)
    if contrast.effect is None:
        return {"statistic": statistic, **significance(log_p)}

    effect, sides = reported_effect(contrast, moderated.tested), contrast.sides
    error = (
        np.sqrt(variance * contrast.unscaled) if sides is None else _ratio_error(contrast, sides)
    )
    if min_effect:
        # McCarthy and Smyth (2009): the worst case is a true effect right at the threshold.
        near, far = (np.abs(effect) - min_effect) / error, (np.abs(effect) + min_effect) / error
        log_near, log_far = (log_f_pvalues(t * t, 1, df) - np.log(2) for t in (near, far))
        log_near = np.where(near > 0, log_near, np.log1p(-np.exp(log_near)))
        log_p = np.clip(np.logaddexp(log_near, log_far), log_p, 0)
        statistic *= np.where(near > 0, (1 - min_effect / np.abs(effect)) ** 2, 0)
    margin = t_quantile(0.05, df) * error
    return {
        "statistic": statistic,
        **significance(log_p),
        "effect": effect,
        "effect_low": effect - margin,
        "effect_high": effect + margin,
    }


def reported_effect(contrast: Contrast, tested: Bools) -> Floats:
    """The difference, or for counts of cells the log2 ratio. NaN for genes that have no test."""
    effect = np.asarray(contrast.effect)
    if contrast.sides is not None:
        upper, lower, _ = _padded(contrast, contrast.sides)
        effect = contrast.sides.span * np.log2(upper / lower)
    return effect if tested.all() else np.where(tested, effect, np.nan)


def _padded(contrast: Contrast, sides: Sides) -> tuple[Floats, Floats, Floats]:
    """The two means with about half a count added to each group, which keeps their ratio finite."""
    extra = np.asarray(contrast.unscaled) / (4 * sides.span**2)
    return np.maximum(sides.means[0], 0) + extra, np.maximum(sides.means[1], 0) + extra, extra


def _ratio_error(contrast: Contrast, sides: Sides) -> Floats:
    """The log2 ratio's standard error, by the delta method. The added half count is Poisson."""
    upper, lower, extra = _padded(contrast, sides)
    relative = (sides.variances[0] + 2 * extra**2) / upper**2
    relative += (np.maximum(sides.variances[1], 0) + 2 * extra**2) / lower**2
    return sides.span * np.sqrt(relative) / np.log(2)
