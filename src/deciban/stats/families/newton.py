"""Newton's method for coefficients that are the logs of rates, for many genes at once."""

from collections.abc import Callable

import numpy as np

from ..._numerics.elementwise import fused
from ..._numerics.elimination import Factored
from ..._numerics.genewise import of_genes
from ..._types import Floats, Ints
from ..design import Design

TOLERANCE = 5e-3  # of the last step, in the log of a mean. Its square is the error.
ROUGH = 0.1  # a last step that is short enough if only the residuals of a fit are wanted
_LONGEST_STEP = 1.5  # Newton's method on a logistic curve overshoots only from further away
_GAIN = 0.2  # of the tolerance: a step that lowers the deviance by less is the last
_MOST_STEPS = 60  # only a mean that runs off to zero takes as many


def maximise(
    design: Design,
    start: Floats,
    derivatives: Callable[..., tuple[Floats, Floats]],
    data: tuple[Floats, ...],
    tolerance: float,
) -> Floats:
    """Return the best coefficients by genes, from those at the `start`.

    `derivatives(coefficients, *data)` gives the first derivative of each row's log likelihood
    along its linear predictor, and minus the second. The arrays of `data` have the genes last.
    """
    coefficients, moving = np.empty(start.shape), start
    genes: Ints | slice = slice(None)
    for _ in range(_MOST_STEPS):
        slope, curvature = derivatives(moving, *data)
        score = design.backward @ slope
        step = newton_step(design, curvature, score, moving)
        change = design.distinct[0] @ step
        length = np.maximum(change.max(axis=0), -change.min(axis=0))
        # A mean that has next to no counts can move far and gain nothing (Newton's decrement).
        gain = np.einsum("cg,cg->g", score, step)
        unsettled = (length > tolerance) & (np.abs(gain) > tolerance * _GAIN)
        if (length > _LONGEST_STEP).any():
            step *= _LONGEST_STEP / np.maximum(length, _LONGEST_STEP)
        moving = np.add(step, moving, out=step)
        if unsettled.all():
            continue
        coefficients[:, genes] = moving
        if not unsettled.any():
            return coefficients
        # Go on with only the genes that still move.
        genes, moving = np.arange(start.shape[1])[genes][unsettled], of_genes(moving, unsettled)
        data = tuple(of_genes(array, unsettled) for array in data)
    coefficients[:, genes] = moving
    return coefficients


def newton_step(
    design: Design, curvature: Floats, score: Floats, start: Floats | None = None
) -> Floats:
    """Return the step from `start`, or from zero.

    `score` is the log likelihood's slope along each coefficient, and `curvature` that of each row.

    Between knots, a log-linear mean extrapolates: a few counts beside some zeros send a knot far
    up or down. A normal prior on the steps between knots lets such a knot lean on its neighbours.
    """
    if design.steps is None:
        return Factored.of(design.plan, curvature).solve(score)
    equations = design.penalised
    entries = equations.pairs.affine(curvature, equations.penalty)
    score = score if start is None else equations.gradient.affine(start, score)
    return Factored.of_entries(equations.plan, entries).solve(score)


@fused
def towards_overall(values: Floats, overall: Floats, information: Floats) -> Floats:
    """Move each row to the gene's overall value, as far as it has little information.

    The log of a row with one count or none is far from any fit, and a start from it takes long.
    """
    return values + (overall - values) / (1 + information) ** 2


def starting_point(design: Design, weights: Floats, weighted_logs: Floats) -> Floats:
    """Return the weighted least squares fit to the logs of each row's rate."""
    return newton_step(design, weights, design.backward @ weighted_logs)
