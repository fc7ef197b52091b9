from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import PathPatch
from matplotlib.path import Path

from .._docs import documented
from .._pipeline.recall import OutdatedError, recall
from .._store import Stored
from .._types import Floats, Ints
from ..get._curves import stretches_of
from ..get._genes import gene_names
from ._canvas import GREY, INK, Canvas, Drawn, scatter
from ._content import (
    chosen_genes,
    gene_detail,
    group_colours,
    mark_x,
    p_text,
    strongest_of,
    value_name,
    x_name,
)

MOST_CURVES = 8  # in a panel; beyond that, only the two that are compared
MOST_POINTS = 600  # more observations would hide the curves

Points = dict[str, tuple[Floats, Floats]]


@documented
def curves(
    adata: AnnData,
    genes: str | Sequence[str] | None = None,
    *,
    key: str = "area",
    rank_by: str | None = None,
    group: Hashable | None = None,
    split: Hashable | None = None,
    observations: bool = True,
    gene_symbols: str | None = None,
    ax: Any = None,
    show: bool | None = None,
) -> Drawn:
    """Each group's curve, with the area between them shaded in the upper group's colour.

    Outlined bands are one standard error, and a bar along the bottom marks where the curves
    differ at 5%. Of several comparisons, each gene's strongest is shaded.

    Parameters
    ----------
    adata
        Holds the result of :func:`~deciban.tl.area_between_curves`.
    {genes}
        None shows the top six.
    key
        The result's key.
    rank_by
        The key of another result, from which to take the top genes.
    {comparison}
    observations
        Whether to draw the samples of bulk or pooled data, if adata still holds them.
    {gene_symbols}
    {figure}

    Examples
    --------
    >>> adata = db.datasets.simulate_time_course()
    >>> db.tl.area_between_curves(adata, "condition", x="time")
    >>> db.pl.curves(adata, show=False).shape
    (6,)
    """
    stored = Stored(adata, key, "area_between_curves")
    comparisons, ranking = stored.choose(group, split), Stored(adata, rank_by or key)
    ranked = comparisons if rank_by is None else ranking.choose(None, None)
    positions = chosen_genes(ranking, genes, gene_symbols, ranked, ax, default=6)
    shaded = strongest_of(stored, comparisons, positions)
    colours, names = group_colours(stored), gene_names(adata, gene_symbols)
    points = _observations(stored, positions, shaded) if observations else {}
    canvas = Canvas(len(positions), ax, size=(19, 16 if len(stored.comparisons) == 1 else 19))

    drawn, marked = dict[str, Any](), False
    for panel, gene, comparison in zip(canvas.axes, positions, shaded, strict=True):
        drawn |= _draw_curves(
            panel, stored, gene, comparison, colours, points.get(gene, {}), group is None
        )
        marked |= _mark_stretches(panel, stored, gene, comparison)
        total, padj = (stored.of_comparison(name, comparison)[gene] for name in ("total", "padj"))
        size = f"{total:,.0f}" if total >= 1000 else f"{total:.3g}"
        detail = "not analysed" if np.isnan(total) else f"area {size}, {p_text(padj)}".strip(", ")
        canvas.title(panel, names[gene], gene_detail(stored, comparison, detail))

    change = stored.params.get("baseline") is not None
    canvas.label_axes(x_name(stored), ("change in " if change else "") + value_name(stored))
    order = [label for label in [*colours, "rest"] if label in drawn]
    entries = [
        (label, Line2D([], [], color=drawn[label], linewidth=2)) for label in dict.fromkeys(order)
    ]
    bar = Line2D([], [], color=INK, linewidth=3, solid_capstyle="butt")
    canvas.legend(entries + [("curves differ (5%)", bar)] * marked)
    return canvas.finish(show)


def _draw_curves(
    ax: Axes,
    stored: Stored,
    gene: int,
    comparison: int,
    colours: dict[str, Any],
    points: Points,
    context: bool,
) -> dict[str, Any]:
    """Returns the colour of each curve that it drew. `context` adds the groups not compared."""
    row, knots = stored.comparisons.iloc[comparison], stored.table("knots")
    own, reference, against_rest = row["group"], row["reference"], stored.against_rest
    knots = knots.assign(mean=stored.array("curve_mean")[gene], se=stored.array("curve_se")[gene])
    knots = knots[(knots["level"] == row["level"]) & (~knots["rest"] | (knots["group"] == own))]
    knots = knots.assign(group=knots["group"].where(~knots["rest"], "rest")).dropna(subset="mean")
    colours = colours | {"rest": GREY} if against_rest else colours
    if against_rest or not context or len(colours) > MOST_CURVES:
        knots = knots[knots["group"].isin([own, reference])]

    drawn = {}
    for label, curve in knots.groupby("group", sort=False):
        x, y, se = (curve[name].to_numpy() for name in ("position", "mean", "se"))
        colour = drawn[label] = colours[label]
        if label not in (own, reference):
            ax.plot(x, y, color=colour, linewidth=1, zorder=2)
            continue
        ax.plot(x, y, color=colour, linewidth=1.8, zorder=4, solid_joinstyle="round")
        _band(ax, x, y, se, colour)
        if label in points:
            scatter(
                ax, *points[label], many=False, color=colour, markersize=2.6, alpha=0.55, zorder=3
            )
        if label == own:
            _shade(ax, stored, gene, comparison, curve, (colour, colours[reference]))
    if len(knots):
        mark_x(ax, stored, knots)
    ax.margins(x=0.03, y=0.09)
    return drawn


def _band(ax: Axes, x: Floats, y: Floats, se: Floats, colour: Any) -> None:
    se = np.nan_to_num(se)
    outline = Path(
        np.c_[np.r_[x, x[::-1], x[0]], np.r_[y + se, (y - se)[::-1], y[0] + se[0]]], closed=True
    )
    style = {"facecolor": (colour, 0.13), "edgecolor": (colour, 0.45), "linewidth": 0.4}
    ax.add_patch(PathPatch(outline, zorder=1.5, gid="standard error", **style))


def _shade(
    ax: Axes,
    stored: Stored,
    gene: int,
    comparison: int,
    curve: pd.DataFrame,
    colours: tuple[Any, Any],
) -> None:
    """Fill between the curves, cut where they cross, so that the polygons are the stored area."""
    x, gaps = stored.gaps(comparison, np.array([gene]))
    x, gap = x[~np.isnan(gaps[0])], gaps[0][~np.isnan(gaps[0])]
    before = np.flatnonzero(gap[:-1] * gap[1:] < 0)
    crossings = x[before] + np.diff(x)[before] * gap[before] / (gap[before] - gap[before + 1])
    x, gap = np.insert(x, before + 1, crossings), np.insert(gap, before + 1, 0)
    own = np.interp(x, curve["position"], curve["mean"])
    for side, colour in zip((gap, -gap), colours, strict=True):
        if (side > 0).any():
            ax.fill_between(
                x,
                own,
                own - gap,
                where=side >= 0,
                color=colour,
                alpha=0.24,
                linewidth=0,
                gid="area",
            )


def _mark_stretches(ax: Axes, stored: Stored, gene: int, comparison: int) -> bool:
    stretches = stretches_of(stored, comparison, np.array([gene]), alpha=0.05)
    for ends in stretches[["start", "end"]].to_numpy():
        style: dict[str, Any] = {
            "color": INK,
            "linewidth": 3,
            "solid_capstyle": "butt",
            "gid": "interval",
        }
        ax.plot(ends, [0.025, 0.025], transform=ax.get_xaxis_transform(), **style)
    return len(stretches) > 0


def _observations(stored: Stored, genes: Ints, comparisons: Ints) -> dict[int, Points]:
    """For each gene, each group's points. None for cells, or if they no longer match the curves."""
    points: dict[int, Points] = {}
    levels, knots = stored.levels[comparisons], stored.table("knots")
    for level in np.unique(levels):
        own, rows = genes[levels == level], knots.index[(knots["level"] == level) & ~knots["rest"]]
        n, means = (stored.array(name)[np.ix_(own, rows)] for name in ("curve_n", "curve_mean"))
        if (
            not 0 < np.nansum(n, axis=1).max() <= MOST_POINTS
            or stored.normalisation(level) == "cells"
        ):
            continue
        try:
            table, values = recall(stored, own, level)
        except OutdatedError:
            continue
        x, codes, ends = table.positions, table.group.codes, knots["position"][rows]
        if not np.allclose([x.min(), x.max()], [ends.min(), ends.max()], atol=np.ptp(ends) / 20):
            continue
        for gene, column, weights, heights in zip(own, values.T, n, means, strict=True):
            # The matrix may have been transformed since, or be pooled otherwise than the curves.
            seen = column[~np.isnan(column)]
            if not len(seen) or len(seen) != round(np.nansum(weights)):
                continue
            if abs(seen.mean() - np.nansum(weights * heights) / len(seen)) <= seen.std() / 20:
                labels = enumerate(table.group.labels)
                points[gene] = {label: (x[codes == i], column[codes == i]) for i, label in labels}
    return points
