"""The model behind the area between curves."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._messages import counted
from .._types import Floats
from ..stats.clusters import Repeats
from ..stats.curves import Layout
from ..stats.design import Design, firsts
from . import limits
from .axis import positions
from .baseline import baseline_position, changes, is_noisy, with_baseline
from .cohort import DISCRETE, Cohort, Table
from .columns import codes_of
from .continuous import heights_table, on_shared_knots
from .curve_layout import cells_along, curve_design, range_caveat, with_pairs
from .model import Model, need_groups
from .sample_curves import SampleSpline
from .study import Study


@dataclass(frozen=True, kw_only=True)
class CurveModel(Model):
    design: Design
    layout: Layout
    groups: list[str]
    """Those that have a curve, in the layout's order."""
    known: tuple[Floats, Floats]
    """Ascending values of `x`, and their positions on the scaled axis."""
    repeats: Repeats | None
    splines: list[SampleSpline] | None
    """If each sample gets a curve: the design's observations are then their heights."""
    changes: Any
    """Takes the design's observations to changes from their sample's baseline."""
    caveat: str | None

    def changed(self, values: Floats) -> Floats:
        """Changes from each sample's baseline. A missing baseline stays missing, not zero."""
        return np.where(np.isnan(values), np.nan, self.changes @ values)


def plan_curves(study: Study, cohort: Cohort) -> CurveModel:
    arguments, name = study.arguments, str(study.arguments.x)
    reference = study.curve_reference
    need_groups(cohort.table.group.labels, reference)
    given = cohort.table.positions
    starts = [own.min() for own in cohort.table.positions_by_group]
    x = positions(given, cohort.table.group.codes, arguments.x_scale, name)
    values = np.unique(x if arguments.x_scale == "unit" else given)
    known = values, np.unique(x)
    cohort = replace(cohort, table=replace(cohort.table, x=x))
    everyone = dict(zip(cohort.table.group.labels, cohort.table.positions_by_group, strict=True))

    knots, splines = None, None
    if arguments.n_bins is None and len(values) <= DISCRETE:
        cohort = cohort.pooled(codes_of(x))
        table = cohort.table
    else:
        limits.check("segments", arguments.n_bins or 0, limits.MAX_BINS, "Lower n_bins.")
        cohort, knots, splines = on_shared_knots(study, cohort, reference)
        table = cohort.table if splines is None else heights_table(study, cohort, splines, knots)

    baseline = baseline_position(study, known, table.positions if knots is None else knots, starts)
    rebase = None
    if baseline is not None and table.sample is not None and table.points_per_owner > 1:
        cohort, splines, table = with_baseline(cohort, splines, table, baseline)
        rebase = changes(table.owners, table.positions, baseline)
    need_groups(table.group.labels, reference)

    repeated = table.is_repeated
    design, layout = curve_design(study, table, None if splines else knots, repeated, rebase)
    layout = with_pairs(replace(layout, baseline=baseline), study, table, reference)
    labels = [(table.group.labels[group], reference or "rest") for group, _ in layout.pairs]
    count = len(np.unique(np.concatenate(layout.knots)))
    kind = f"repeated measures of {arguments.sample_key!r}" if repeated else "unpaired"
    return CurveModel(
        cohort=cohort,
        design=design,
        labels=labels,
        cells=design.cell if not repeated else cells_along(cohort.table, knots),
        description=f"{counted(count, 'knot')} along {name!r}, {kind}",
        layout=layout,
        groups=table.group.labels,
        known=known,
        repeats=_repeats(table, rebase) if repeated else None,
        splines=splines,
        changes=rebase,
        caveat=range_caveat(everyone, layout, table.group.labels),
    )


def _repeats(table: Table, rebase: Any) -> Repeats:
    assert table.sample is not None
    group = table.group.codes
    noisy = np.ones(len(table), dtype=bool) if rebase is None else is_noisy(rebase)
    return Repeats(table.sample.codes, noisy, np.bincount(group[firsts(table.owners)])[group] > 1)
