"""A continuous `x`: the range that the groups share, its knots, and whose curves are fitted."""

from dataclasses import replace

import numpy as np

from .._types import Floats
from ..stats.design import rows_by_code
from .cohort import OWN_CURVE, Cohort, Table
from .columns import Factor, codes_of
from .curve_layout import STRETCH
from .knots import choose_knots
from .limits import UntestableError
from .model import need_groups
from .sample_curves import SampleSpline, sample_splines
from .study import Study

_FEWEST = 8  # values of a continuous x, below which one group of many is set aside


def on_shared_knots(
    study: Study, cohort: Cohort, reference: str | None
) -> tuple[Cohort, Floats, list[SampleSpline] | None]:
    """Keep the observations in the shared range, and choose knots there."""
    group = cohort.table.group
    enough = np.array([len(np.unique(x)) >= _FEWEST for x in cohort.table.positions_by_group])
    if np.count_nonzero(enough) >= 2:
        cohort = cohort.keep(enough[group.codes], "of groups too small for a curve")
        need_groups(cohort.table.group.labels, reference)
    groups, x = cohort.table.positions_by_group, cohort.table.positions
    low, high = max(own.min() for own in groups), min(own.max() for own in groups)
    inside = (x >= low) & (x <= high)
    if low >= high or len(cohort.table.group.take(inside).labels) < len(groups):
        raise UntestableError(f"The groups share no range of {study.arguments.x!r}. {STRETCH}")
    cohort = cohort.keep(inside, "outside the shared range")
    x, n_bins = cohort.table.positions, study.arguments.n_bins
    if cohort.table.sample is None or cohort.table.points_per_owner < OWN_CURVE:
        cohort = cohort if cohort.table.sample is None else cohort.pooled(codes_of(x))
        return cohort, choose_knots(cohort.table.positions_by_group, None, n_bins), None

    pooled = cohort.pooled()
    x, unit = x[np.isin(cohort.rows, pooled.rows)], np.asarray(pooled.unit)
    group = pooled.table.group
    by_group = [x[rows] for rows in rows_by_code(group.codes[unit])]
    # Small samples make most of the noise, so the harmonic mean is the typical size.
    typical = group.sizes / np.bincount(group.codes, 1 / np.bincount(unit))
    knots = choose_knots(by_group, np.bincount(group.codes[unit]) / typical, n_bins)
    return pooled, knots, sample_splines(unit, x, knots)


def heights_table(
    study: Study, cohort: Cohort, splines: list[SampleSpline], knots: Floats
) -> Table:
    """A row for each sample and each knot that it supports, with the covariates' heights there."""
    rows = np.repeat(np.arange(len(splines)), [len(spline.knots) for spline in splines])
    if not len(rows):
        raise UntestableError(
            "No sample has enough observations for a curve of its own. Lower n_bins."
        )
    table = cohort.table.take(rows)
    terms = dict(table.terms)
    for name, term in study.table.terms.items():
        if not isinstance(term, Factor):
            terms[name] = np.concatenate([spline.heights(term[cohort.rows]) for spline in splines])
    x = knots[np.concatenate([spline.knots for spline in splines])]
    return replace(table, terms=terms, x=x)
