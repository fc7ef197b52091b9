"""The curves of all levels as knots by genes, and the tables that say what each knot is."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, cast

import numpy as np

from .._study.axis import Axis, value_at
from .._study.curve_model import CurveModel
from .._study.study import Study
from .._types import Floats
from ..stats.area import shared_knots
from ..stats.area_comparison import AreaTest
from .outcome import Placed, as_table, over_all_genes


def curve_tables(
    study: Study, axis: Axis, placed: list[Placed], n_comparisons: int
) -> tuple[dict[str, Floats], dict[str, Any]]:
    knots: list[tuple[Any, ...]] = []
    gap_knots: list[tuple[Any, ...]] = []
    ranges, scale = np.full((n_comparisons, 2), np.nan), study.arguments.x_scale
    parts: defaultdict[str, list[tuple[Any, Floats]]] = defaultdict(list)
    for own in placed:
        model, area = cast(CurveModel, own.outcome.model), cast(AreaTest, own.outcome.scores.area)
        first, first_gap = len(knots), len(gap_knots)
        for label, is_rest, positions in _curves(model):
            points = zip(value_at(positions, *model.known, scale), positions, strict=True)
            knots += [(label, is_rest, own.level, *point) for point in points]
        all_knots = model.layout.all_knots
        for comparison, (group, other) in zip(own.comparisons, model.layout.compared, strict=True):
            positions = shared_knots(all_knots[group], all_knots[other])
            x = value_at(positions, *model.known, scale)
            gap_knots += [(comparison, *point) for point in zip(x, positions, strict=True)]
            ranges[comparison] = x[0], x[-1]

        for name, values in area.curves.items():
            parts[f"curve_{name}"].append((np.arange(first, len(knots)), values))
        parts["gap"].append((np.arange(first_gap, len(gap_knots)), area.gaps["gap"]))
        parts["gap_se"].append((np.arange(first_gap, len(gap_knots)), area.gaps["se"]))
        parts["gap_df"].append((own.comparisons, area.gaps["df"]))

    n_rows = {"gap": len(gap_knots), "gap_se": len(gap_knots), "gap_df": n_comparisons}
    arrays = {
        name: over_all_genes(study, n_rows.get(name, len(knots)), rows)
        for name, rows in parts.items()
    }
    tables: dict[str, Any] = {
        "knots": as_table(("group", "rest", "level", "x", "position"), knots),
        "gap_knots": as_table(("comparison", "x", "position"), gap_knots),
        "x_range": ranges[0] if n_comparisons == 1 else ranges,
        "x_unit": axis.unit,
    }
    if axis.names:
        tables["x_names"] = list(axis.names)
    if axis.origin is not None:
        tables["x_origin"] = axis.origin.isoformat()
    return arrays, tables


def _curves(model: CurveModel) -> Iterator[tuple[str, bool, Floats]]:
    """Each curve's group, whether it is the curve of that group's rest, and its knots."""
    groups = model.groups
    labels = groups + [group for group, _ in model.labels]
    for index, positions in enumerate(model.layout.all_knots):
        yield labels[index], index >= len(groups), positions
