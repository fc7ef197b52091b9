"""A costly smooth function of one variable, evaluated for many genes through a table."""

from collections.abc import Callable

import numpy as np

from .._types import Floats, Ints
from .elementwise import fused, is_compiling, log, where
from .genewise import in_slabs

_DEGREE = 5  # of each piece. Callers choose a step for which that gives the digits that they need.
_SHORT_TABLE = 64  # steps, up to which filling all is quicker than finding those in use
_MOSTLY_UNUSUAL = 0.7  # the share of unusual parameters, from which a table saves nothing
_SAMPLED = 256  # parameters that are looked at to find the usual one
_SLOW_COST = 8  # elements of a plain formula that one value of a costly function is worth
_NODES = (1 - np.cos(np.pi * (np.arange(_DEGREE + 1) + 0.5) / (_DEGREE + 1))) / 2  # Chebyshev's
_TO_COEFFICIENTS = np.linalg.inv(np.vander(_NODES))


def tabulated(function: Callable[[Floats], Floats], x: Floats, step: float) -> Floats:
    """Return `function(x)` for x >= 0 or NaN, from a polynomial on each `step` of log(1 + x).

    The steps start at zero, so a gene's value does not depend on the other genes.
    """
    position = _position(x, step)
    needed = np.arange(int(np.fmax.reduce(position, axis=None, initial=0)) + 1)
    if len(needed) > _SHORT_TABLE:  # a few outliers must not cost a long table
        needed = np.flatnonzero(np.bincount(_steps(position).ravel()))
    nodes = np.expm1((needed + _NODES[:, None]) * step)
    coefficients = np.empty((_DEGREE + 1, needed[-1] + 1))
    coefficients[:, needed] = _TO_COEFFICIENTS @ function(nodes.ravel()).reshape(nodes.shape)
    if is_compiling():
        from .compiled.products import piecewise

        piecewise(coefficients.T.copy(), flat := position.ravel())
        return flat.reshape(x.shape)
    steps = _steps(position)
    position -= steps
    value, term = coefficients[0].take(steps, mode="clip"), np.empty(x.shape)
    for row in coefficients[1:]:
        value *= position
        value += row.take(steps, mode="clip", out=term)
    return value


@fused
def _position(x: Floats, step: float) -> Floats:
    return log(where(x < np.inf, 1 + x, np.nan)) / step


def _steps(position: Floats) -> Ints:
    return np.fmax(position, 0).astype(np.intp)


def mostly_shared(
    fast: Callable[..., Floats], slow: Callable[..., Floats], x: Floats, *parameters: Floats
) -> Floats:
    """Evaluate a function of `x` whose parameters are the same for most genes.

    `fast(x, *numbers)` serves where the parameters have their usual values, and `slow(x, *arrays)`
    elsewhere. The parameters broadcast to the shape of `x`.
    """
    usual = [_most_common(parameter) for parameter in parameters]
    is_unusual = np.zeros(1, dtype=bool)
    for parameter, value in zip(parameters, usual, strict=True):
        is_unusual = is_unusual | (parameter != value)
    if is_unusual.mean() < _MOSTLY_UNUSUAL:
        found = fast(x, *usual)
    else:
        found, is_unusual = np.full(x.shape, np.nan), np.ones(1, dtype=bool)
    if is_unusual.any() and (wanted := is_unusual & ~np.isnan(x)).any():
        arrays = [np.broadcast_to(array, x.shape)[wanted] for array in (x, *parameters)]
        found[wanted] = in_slabs(
            lambda run: slow(*(array[run] for array in arrays)), len(arrays[0]), _SLOW_COST
        )
    return found


def _most_common(values: Floats) -> float:
    distinct, counts = np.unique(values.ravel()[:: values.size // _SAMPLED + 1], return_counts=True)
    return float(distinct[counts.argmax()])
