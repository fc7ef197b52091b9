"""The linear model whose coefficients are the heights of each group's curve."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from scipy import sparse

from .._messages import counted, listed
from .._types import Floats, Ints
from ..stats.area import shared_knots
from ..stats.curves import Layout
from ..stats.design import Design, firsts, members, rows_by_code
from . import limits
from .axis import between, positions, value_at
from .cohort import Cohort, Table
from .columns import codes_of, combine
from .group_model import DISCRETE, need_groups
from .knots import choose_knots, hat_functions
from .limits import UntestableError
from .matrices import Columns
from .model import Model
from .sample_curves import SampleSpline, changes, covers, sample_splines
from .study import Study

OWN_CURVE = 20  # values of a continuous x, from which a typical sample gets a spline of its own
_FEWEST = 8  # values of a continuous x, below which one group of many is set aside
_STRETCH = "For lineages of different length, x_scale='unit' stretches each group to 0..1."


@dataclass(frozen=True, kw_only=True)
class CurveModel(Model):
    design: Design
    layout: Layout
    known: tuple[Floats, Floats]
    """Ascending values of `x`, and their positions on the scaled axis."""
    sample: Ints | None
    """Of each observation of the design, if they are repeated measures."""
    splines: list[SampleSpline] | None
    """If each sample gets a curve: the design's observations are then their heights."""
    changes: Any
    """Takes the design's observations to changes from their sample's baseline."""
    caveat: str | None

    def values_at(self, knots: Floats, scale: str) -> Floats:
        return value_at(knots, *self.known, scale)


def plan_curves(study: Study, cohort: Cohort) -> CurveModel:
    arguments, name = study.arguments, str(study.arguments.x)
    reference = None if study.against_rest else study.reference or study.labels[0]
    need_groups(cohort.table.group.labels, reference)
    given = _x(cohort.table)
    x = positions(given, cohort.table.group.codes, arguments.x_scale, name)
    values = np.unique(x if arguments.x_scale == "unit" else given)
    known = values, np.unique(x)
    cohort = replace(cohort, table=replace(cohort.table, x=x))
    everyone = dict(zip(cohort.table.group.labels, _by_group(cohort.table), strict=True))

    knots, splines = None, None
    if arguments.n_bins is None and len(values) <= DISCRETE:
        cohort = cohort.pooled(codes_of(x))
        table = cohort.table
    else:
        limits.check("segments", arguments.n_bins or 0, limits.MAX_BINS, "Lower n_bins.")
        cohort, knots, splines = _continuous(study, cohort, reference)
        table = cohort.table if splines is None else _heights(cohort.table, splines, knots)

    baseline, rebase = _baseline(study, known, _x(table) if knots is None else knots), None
    if baseline is not None and table.sample is not None:
        owner = combine(table.sample.codes, table.group.codes)
        if combine(owner, codes_of(_x(table))).max() > owner.max():  # samples are followed along x
            cohort, splines, table = _with_baseline(cohort, splines, table, owner, baseline)
            rebase = changes(_owners(table), _x(table), baseline)
    need_groups(table.group.labels, reference)

    repeated = table.sample is not None and len(table.sample.labels) < len(table)
    design, layout = _design(study, table, None if splines else knots, repeated)
    layout = _with_pairs(replace(layout, baseline=baseline), study, table, reference)
    labels = [(table.group.labels[group], reference or "rest") for group, _ in layout.pairs]
    count = len(np.unique(np.concatenate(layout.knots)))
    kind = f"repeated measures of {arguments.sample_key!r}" if repeated else "unpaired"
    return CurveModel(
        cohort=cohort,
        design=design,
        labels=labels,
        cells=design.cell if not repeated else _cells(cohort.table, knots),
        description=f"{counted(count, 'knot')} along {name!r}, {kind}",
        layout=layout,
        known=known,
        sample=table.sample.codes if table.sample is not None and repeated else None,
        splines=splines,
        changes=rebase,
        caveat=_range_caveat(everyone, layout, table.group.labels),
    )


def _x(table: Table) -> Floats:
    return np.asarray(table.x)


def _by_group(table: Table) -> list[Floats]:
    return [_x(table)[rows] for rows in rows_by_code(table.group.codes)]


def _owners(table: Table) -> Ints:
    """Each sample has one curve in each of its groups."""
    return combine(*([] if table.sample is None else [table.sample.codes]), table.group.codes)


def _cells(table: Table, knots: Floats | None) -> Ints:
    place = (
        codes_of(_x(table)) if knots is None else np.searchsorted(knots[1:-1], _x(table), "right")
    )
    return combine(*table.factors, place)


def _continuous(
    study: Study, cohort: Cohort, reference: str | None
) -> tuple[Cohort, Floats, list[SampleSpline] | None]:
    """Keep the observations in the shared range, and choose knots there."""
    group = cohort.table.group
    enough = np.array([len(np.unique(x)) >= _FEWEST for x in _by_group(cohort.table)])
    if np.count_nonzero(enough) >= 2:
        cohort = cohort.keep(enough[group.codes], "of groups too small for a curve")
        need_groups(cohort.table.group.labels, reference)
    groups, x = _by_group(cohort.table), _x(cohort.table)
    low, high = max(own.min() for own in groups), min(own.max() for own in groups)
    inside = (x >= low) & (x <= high)
    if low >= high or len(cohort.table.group.take(inside).labels) < len(groups):
        raise UntestableError(f"The groups share no range of {study.arguments.x!r}. {_STRETCH}")
    cohort = cohort.keep(inside, "outside the shared range")
    x, n_bins = _x(cohort.table), study.arguments.n_bins
    if cohort.table.sample is not None:
        owner, place = _owners(cohort.table), codes_of(x)
        if np.bincount(owner[firsts(combine(owner, place))]).mean() >= OWN_CURVE:
            pooled = cohort.pooled()
            x = x[np.isin(cohort.rows, pooled.rows)]
            unit, group = np.asarray(pooled.unit), pooled.table.group
            by_group = [x[rows] for rows in rows_by_code(group.codes[unit])]
            # Small samples make most of the noise, so the harmonic mean is the typical size.
            typical = group.sizes / np.bincount(group.codes, 1 / np.bincount(unit))
            knots = choose_knots(
                by_group, np.array([len(own) for own in by_group]) / typical, n_bins
            )
            return pooled, knots, sample_splines(unit, x, knots)
        cohort = cohort.pooled(place)
    return cohort, choose_knots(_by_group(cohort.table), None, n_bins), None


def _heights(table: Table, splines: list[SampleSpline], knots: Floats) -> Table:
    """A row for each sample and each knot that it supports."""
    rows = np.repeat(np.arange(len(splines)), [len(spline.knots) for spline in splines])
    if not len(rows):
        raise UntestableError(
            "No sample has enough observations for a curve of its own. Lower n_bins."
        )
    return replace(table.take(rows), x=knots[np.concatenate([spline.knots for spline in splines])])


def _baseline(study: Study, known: tuple[Floats, Floats], points: Floats) -> float | None:
    arguments = study.arguments
    if arguments.baseline is None or study.axis is None:
        return None
    value, values = study.axis.number(arguments.baseline), known[0]
    nearest = values[np.abs(values - value).argmin()]
    value = nearest if abs(nearest - value) <= 1e-6 * abs(value) else value  # float32's 0.1
    position = float(between(value, *known, arguments.x_scale))
    low, high = points.min(), points.max()
    if len(values) > DISCRETE:  # 0 means the start, though no cell of some group sits right on it
        if not low <= position <= high:
            position = position if np.isfinite(position) else value
        position = (
            np.clip(position, low, high)
            if abs(position - (low + high) / 2) <= 0.55 * (high - low)
            else np.nan
        )
    if not low <= position <= high:
        ends = value_at(np.array([low, high]), *known, arguments.x_scale)
        raise UntestableError(
            f"baseline={arguments.baseline!r} lies outside the curves, which run from "
            f"{ends[0]:g} to {ends[1]:g}. Choose a value within them."
        )
    return float(position)


def _with_baseline(
    cohort: Cohort, splines: list[SampleSpline] | None, table: Table, owner: Ints, baseline: float
) -> tuple[Cohort, list[SampleSpline] | None, Table]:
    """Leave out the samples that were not seen at the baseline."""
    kept = covers(owner, _x(table), baseline)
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


def _design(
    study: Study, table: Table, knots: Floats | None, repeated: bool
) -> tuple[Design, Layout]:
    """Splines on shared knots or, without any, a mean at each group's own values of `x`."""
    group, x, count = table.group.codes, _x(table), len(table.group.labels)
    own_knots = [np.unique(own) if knots is None else knots for own in _by_group(table)]
    n_knots, term = sum(map(len, own_knots)), table.group.name
    covariates, cell = Columns.covariates(table, study.covariates), _cells(table, knots)
    stratum = np.arange(len(table)) if repeated else cell
    described = f"{counted(n_knots, 'knot')} in {count:,} groups" + (
        f", and {covariates.described}" if covariates.terms else ""
    )
    limits.check_design(stratum.max() + 1, n_knots + len(covariates.terms), described)
    stored = n_knots * study.n_vars * (2 if study.against_rest else 1)
    limits.check("knots times genes", stored, limits.MAX_PAIRS, limits.FEWER_GENES)

    if knots is None:
        nearest = combine(group, codes_of(x))
        heights = members(nearest).T
    else:
        hats, segment = hat_functions(x, knots)
        nearest = group * len(knots) + segment + (hats.data[1::2] > 0.5)
        columns = hats.indices + np.repeat(group * len(knots), 2)
        heights = sparse.csr_array((hats.data, columns, hats.indptr), shape=(len(x), n_knots))
    everything = Columns(heights, [term] * n_knots) + covariates
    design = Design(everything.matrix, stratum, cell)
    levels = np.eye(n_knots, len(everything.terms))
    advice = f"A covariate must vary within the groups at the same {study.arguments.x!r}."
    everything.refuse_confounding(design.basis, levels[1:] - levels[0], advice)
    in_cell = members(cell) / np.bincount(cell)[:, None]
    support = (members(nearest, n_knots) @ in_cell.T).toarray()
    return design, Layout(own_knots, support, (in_cell @ covariates.matrix).toarray(), [], None)


def _with_pairs(layout: Layout, study: Study, table: Table, reference: str | None) -> Layout:
    """Compare the groups whose curves overlap their reference's, and reach the baseline."""
    labels, compared = table.group.labels, set(study.compared) - {reference}
    against: int | Literal["rest"] = "rest" if reference is None else labels.index(reference)
    layout = replace(
        layout, pairs=[(i, against) for i, label in enumerate(labels) if label in compared]
    )
    knots, baseline = layout.all_knots, layout.baseline
    shared = [shared_knots(knots[own], knots[other]) for own, other in layout.compared]
    pairs = [
        pair
        for pair, x in zip(layout.pairs, shared, strict=True)
        if len(x) > 1 and (baseline is None or x[0] <= baseline <= x[-1])
    ]
    if not pairs:
        if any(len(x) > 1 for x in shared):
            raise UntestableError(
                "baseline lies outside the range that the groups share. Choose a value within it."
            )
        lone = [label for label, x in zip(labels, layout.knots, strict=True) if len(x) < 2]
        raise UntestableError(
            f"The groups share no range of {study.arguments.x!r}. "
            + (f"A curve needs two values of it, and {listed(lone)} has one." if lone else _STRETCH)
        )
    return replace(layout, pairs=pairs)


def _range_caveat(everyone: dict[str, Floats], layout: Layout, labels: list[str]) -> str | None:
    """Says so if the shared range leaves out over a tenth of some group."""
    knots, outside = layout.all_knots, dict[str, float]()
    for own, other in layout.compared:
        x = shared_knots(knots[own], knots[other])
        for label in (labels[group] for group in (own, other) if group < len(labels)):
            share = np.mean((everyone[label] < x[0]) | (everyone[label] > x[-1]))
            outside[label] = max(outside.get(label, 0), share)
    lost = [f"{share:.0%} of {label!r}" for label, share in outside.items() if share > 0.1]
    if not lost:
        return None
    return f"Curves are compared on the range that they share, which leaves out {', '.join(lost[:6])}. {_STRETCH}"
