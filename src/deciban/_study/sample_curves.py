"""Curves of single samples: their own splines, and their changes from a baseline."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._types import Bools, Floats, Ints
from ..stats.area import interpolation
from ..stats.design import Design, rows_by_code, within_codes
from ..stats.linear import LinearFit
from .columns import combine
from .knots import hat_functions

_MOST_VARIANCE = 0.5  # a knot must be known at least as well as from two cells


@dataclass(frozen=True)
class SampleSpline:
    rows: Ints
    """The sample's observations, among those of the cohort."""
    design: Design
    knots: Ints
    """Those that its observations support."""


def sample_splines(unit: Ints, x: Floats, knots: Floats) -> list[SampleSpline]:
    splines = []
    for rows in rows_by_code(unit):
        hats, segment = hat_functions(x[rows], knots)
        design = Design(hats, stratum := combine(segment), stratum)
        identity, null = np.eye(len(knots))[None], design.basis.null * design.basis.norms[:, None]
        variance = np.sum(LinearFit.blank(design).influence(identity)[0] ** 2, axis=1)
        supported = (variance <= _MOST_VARIANCE) & (np.abs(null) < 1e-7).all(axis=1)
        splines.append(SampleSpline(rows, design, np.flatnonzero(supported)))
    return splines


def covers(owner: Ints, x: Floats, baseline: float) -> Bools:
    """For each row, whether its owner has a value at the baseline, or one on either side."""
    return ((np.bincount(owner, x <= baseline) > 0) & (np.bincount(owner, x >= baseline) > 0))[
        owner
    ]


def changes(owner: Ints, x: Floats, baseline: float) -> Any:
    """The sparse matrix that takes from each row its owner's value at the baseline."""

    def less_baseline(rows: Ints) -> Floats:
        points, point, repeats = np.unique(x[rows], return_inverse=True, return_counts=True)
        weights, _ = interpolation(points, np.ones((len(points), 1), bool), np.array([baseline]))
        return np.eye(len(rows)) - (weights[0, 0] / repeats)[point]

    return within_codes(owner, less_baseline)
