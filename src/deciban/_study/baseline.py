"""Curves as changes from a baseline."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from .._messages import counted
from .._types import Bools, Floats, Ints
from ..stats.area import interpolation
from ..stats.design import within_codes
from .axis import between, value_at
from .cohort import DISCRETE, Cohort, Table
from .limits import UntestableError
from .sample_curves import SampleSpline
from .study import Study

_NEAR_END = 0.1  # of the range


def baseline_position(
    study: Study, known: tuple[Floats, Floats], points: Floats, starts: list[float]
) -> float | None:
    arguments = study.arguments
    if arguments.baseline is None or study.axis is None:
        return None
    value, values = study.axis.number(arguments.baseline), known[0]
    if arguments.x_scale == "unit" and np.isclose(starts, value).all():
        value = 0.0
    nearest = values[np.abs(values - value).argmin()]
    value = nearest if abs(nearest - value) <= 1e-6 * abs(value) else value  # float32's 0.1
    position = float(between(value, *known, arguments.x_scale))
    low, high = points.min(), points.max()
    if len(values) > DISCRETE:  # 0 means the start, though no cell of some group sits right on it
        position = value if np.isnan(position) and arguments.x_scale == "linear" else position
        if max(low - position, position - high) <= _NEAR_END * (high - low):
            position = min(max(position, low), high)
    if not low <= position <= high:
        ends = value_at(np.array([low, high]), *known, arguments.x_scale)
        raise UntestableError(
            f"baseline={arguments.baseline!r} lies outside the curves, which run from "
            f"{ends[0]:g} to {ends[1]:g}. Choose a value within them."
        )
    return float(position)


def with_baseline(
    cohort: Cohort, splines: list[SampleSpline] | None, table: Table, baseline: float
) -> tuple[Cohort, list[SampleSpline] | None, Table]:
    """Leave out the samples that were not seen at the baseline."""
    kept = _covers(table.owners, table.positions, baseline)
    if not kept.any():
        raise UntestableError(
            "No sample was observed at the baseline, or on both sides of it. Choose another."
        )
    if splines is None:
        cohort = cohort.keep(kept, "whose subject has no baseline")
        return cohort, None, cohort.table
    parts = np.split(kept, np.cumsum([len(spline.knots) for spline in splines])[:-1])
    splines = [replace(s, knots=s.knots[own]) for s, own in zip(splines, parts, strict=True)]
    if lost := sum(not len(spline.knots) for spline in splines):
        note = f"{counted(lost, 'sample')} without a baseline"
        cohort = replace(cohort, left_out=(*cohort.left_out, note))
    return cohort, splines, table.take(kept)


def _covers(owner: Ints, x: Floats, baseline: float) -> Bools:
    """For each row, whether its owner has a value at the baseline, or one on either side."""
    before, after = np.bincount(owner, x <= baseline), np.bincount(owner, x >= baseline)
    return ((before > 0) & (after > 0))[owner]


def changes(owner: Ints, x: Floats, baseline: float) -> Any:
    """The sparse matrix that takes from each row its owner's value at the baseline."""

    def less_baseline(rows: Ints) -> Floats:
        points, point, repeats = np.unique(x[rows], return_inverse=True, return_counts=True)
        weights, _ = interpolation(points, np.ones((len(points), 1), bool), np.array([baseline]))
        return np.eye(len(rows)) - (weights[0, 0] / repeats)[point]

    return within_codes(owner, less_baseline)


def is_noisy(rebase: Any) -> Bools:
    """The rows that are not their own baseline."""
    return abs(rebase).sum(axis=1) > 0


def covariates_of_changes(matrix: Any, rebase: Any) -> Any:
    """What varies within samples acts through its changes. What does not may shift all of them."""
    plain, noisy = matrix.toarray(), is_noisy(rebase)
    changed = rebase @ plain
    varies = np.abs(changed).max(axis=0, initial=0) > 1e-9 * np.abs(plain).max(axis=0, initial=0)
    shifts = (plain - plain[noisy].mean(axis=0)) * noisy[:, None]
    return sparse.csr_array(np.where(varies, changed, shifts))
