"""The stretches of the axis on which two curves differ."""

import numpy as np

from .._types import Floats, Ints
from .tails import t_quantile


def stretches(
    x: Floats, gaps: Floats, errors: Floats, df: Floats, alpha: float
) -> tuple[Ints, Floats, Floats, Floats]:
    """Where a simultaneous band around the gap leaves out zero: gene, start, end and signed area.

    `gaps` and `errors` are genes by knots. Sidak's bound holds the error rate over all knots
    whatever their correlation, and a band that holds at the knots holds between them.
    """
    n_knots = np.maximum(np.count_nonzero(errors > 0, axis=1), 1)
    margins = np.empty(errors.shape)
    for count in np.unique(n_knots):
        own = n_knots == count
        margins[own] = errors[own] * t_quantile(1 - (1 - alpha) ** (1 / count), df[own])[:, None]

    pieces = []
    for sign in (1, -1):
        excess = sign * gaps - margins
        left, right = excess[:, :-1], excess[:, 1:]
        gene, segment = np.nonzero(((left > 0) | (right > 0)) & ~np.isnan(left + right))
        left, right = left[gene, segment], right[gene, segment]
        crossing = left / np.where(left != right, left - right, 1)
        enter, leave = np.where(left > 0, 0, crossing), np.where(right > 0, 1, crossing)
        width, rise = np.diff(x)[segment], np.diff(gaps)[gene, segment]
        area = width * (leave - enter) * (gaps[gene, segment] + rise * (enter + leave) / 2)
        # A piece goes on from the one before if both include the knot between them.
        follows = (
            (np.diff(gene, prepend=-1) == 0) & (np.diff(segment, prepend=-2) == 1) & (left > 0)
        )
        first, last = np.flatnonzero(~follows), np.flatnonzero(~np.roll(follows, -1))
        starts, ends = x[segment] + enter * width, x[segment + 1] - (1 - leave) * width
        signed = np.bincount(np.cumsum(~follows) - 1, area)
        pieces.append((gene[first], starts[first], ends[last], signed))
    gene, start, end, signed = (np.concatenate(column) for column in zip(*pieces, strict=True))
    order = np.lexsort((start, gene))
    return gene[order], start[order], end[order], signed[order]
