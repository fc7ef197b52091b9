"""Knots for a continuous `x`, and the linear splines on them."""

from typing import Any

import numpy as np
from scipy import sparse

from .._types import Floats, Ints
from .limits import UntestableError

MOST_BINS = 24  # that are chosen automatically
SUPPORT = 15  # distinct values of each group in every segment, where the groups are large enough
SAMPLE_SUPPORT = 12  # the same for each sample, on average, when samples get curves of their own


def choose_knots(groups: list[Floats], samples: Floats | None, n_bins: int | None) -> Floats:
    """Knots between which every group has observations.

    `groups` holds each group's positions within the shared range, and `samples` how many samples
    of typical size they would fill. Segments are even on a scale halfway between `x` and its
    ranks, which gives more to crowded stretches, where even a slight misfit would be significant.
    """
    distinct = [np.unique(x) for x in groups]
    fewest, pooled = min(map(len, distinct)), np.concatenate(groups)
    quantiles = np.unique(np.quantile(pooled, np.linspace(0, 1, 201)))
    low, high = quantiles[0], quantiles[-1]
    if fewest < 2:
        raise UntestableError(
            "A group has under two values of x in the range that all groups share."
        )
    scale = (np.linspace(0, 1, len(quantiles)) + (quantiles - low) / (high - low)) / 2
    wanted = n_bins or int(np.clip(round(1.6 * fewest ** (1 / 3)), 1, MOST_BINS))
    least = np.full(len(groups), np.clip(fewest // (2 * wanted), 2 if n_bins else 4, SUPPORT))
    if samples is not None and n_bins is None:
        wanted = min(wanted, MOST_BINS // 2)  # differences between samples hide any finer detail
        least = np.maximum(least, SAMPLE_SUPPORT * samples).astype(int)
    last = min(x[-min(count, len(x))] for x, count in zip(distinct, least, strict=True))

    def place(step: float) -> Floats:
        knots = [low]
        while (ahead := np.interp(knots[-1], quantiles, scale) + step) < 1 - step / 2:
            supported = (
                x[min(np.searchsorted(x, knots[-1]) + count - 1, len(x) - 1)]
                for x, count in zip(distinct, least, strict=True)
            )
            if (knot := max(np.interp(ahead, scale, quantiles), *supported)) > last or knot >= high:
                break
            knots.append(knot)
        return np.array([*knots, high])

    knots, short, long = place(1 / wanted), 0.0, 1 / wanted
    for _ in range(40 if n_bins else 0):  # thin stretches took more than their share: step shorter
        if len(knots) - 1 == n_bins:
            break
        step = (short + long) / 2
        knots = place(step)
        short, long = (step, long) if len(knots) - 1 > wanted else (short, step)
    if n_bins and len(knots) - 1 != n_bins:
        raise UntestableError(
            f"n_bins={n_bins} is more than every group can support, which is about "
            f"{len(knots) - 1}. Lower it, or leave it out."
        )
    return knots


def hat_functions(x: Floats, knots: Floats) -> tuple[Any, Ints]:
    """The weights of a linear spline's knots at `x`, as a sparse matrix, and the segments."""
    segment = np.clip(np.searchsorted(knots, x, side="right") - 1, 0, len(knots) - 2)
    along = (x - knots[segment]) / np.diff(knots)[segment]
    weights, columns = np.c_[1 - along, along].ravel(), np.c_[segment, segment + 1].ravel()
    starts = np.arange(0, 2 * len(x) + 1, 2)
    return sparse.csr_array((weights, columns, starts), shape=(len(x), len(knots))), segment
