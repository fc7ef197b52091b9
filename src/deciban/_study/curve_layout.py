"""The design whose coefficients are the heights of the curves, and which curves to compare."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
from scipy import sparse

from .._messages import counted, listed
from .._types import Floats, Ints
from ..stats.area import shared_knots
from ..stats.curves import Layout
from ..stats.design import Design, members
from . import limits
from .baseline import covariates_of_changes
from .cohort import Table
from .columns import codes_of, combine
from .knots import hat_functions
from .limits import UntestableError
from .matrices import Columns
from .study import Study

STRETCH = "For lineages of different length, x_scale='unit' stretches each group to 0..1."


def cells_along(table: Table, knots: Floats | None) -> Ints:
    x = table.positions
    place = codes_of(x) if knots is None else np.searchsorted(knots[1:-1], x, "right")
    return combine(*table.factors, place)


def curve_design(
    study: Study, table: Table, knots: Floats | None, repeated: bool, rebase: Any
) -> tuple[Design, Layout]:
    """Splines on shared knots or, without any, a mean at each group's own values of `x`."""
    group, x, count = table.group.codes, table.positions, len(table.group.labels)
    own_knots = [np.unique(own) if knots is None else knots for own in table.positions_by_group]
    n_knots, term = sum(map(len, own_knots)), table.group.name
    covariates, cell = Columns.covariates(table, study.covariates), cells_along(table, knots)
    if rebase is not None:
        covariates = replace(covariates, matrix=covariates_of_changes(covariates.matrix, rebase))
    stratum = np.arange(len(table)) if repeated else cell
    described = f"{counted(n_knots, 'knot')} in {count:,} groups"
    if covariates.terms:
        described += f", and {covariates.described}"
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


def with_pairs(layout: Layout, study: Study, table: Table, reference: str | None) -> Layout:
    """Compare the groups whose curves overlap their reference's, and reach the baseline."""
    labels, compared = table.group.labels, set(study.compared) - {reference}
    against: int | Literal["rest"] = "rest" if reference is None else labels.index(reference)
    wanted = [(group, against) for group, label in enumerate(labels) if label in compared]
    layout = replace(layout, pairs=wanted)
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
            + (f"A curve needs two values of it, and {listed(lone)} has one." if lone else STRETCH)
        )
    return replace(layout, pairs=pairs)


def range_caveat(everyone: dict[str, Floats], layout: Layout, labels: list[str]) -> str | None:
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
    return (
        "Curves are compared on the range that they share, which leaves out "
        f"{', '.join(lost[:6])}. {STRETCH}"
    )
