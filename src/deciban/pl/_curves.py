from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.patches import Patch, PathPatch
from matplotlib.path import Path
from matplotlib.ticker import MaxNLocator

from .._docs import documented
from .._pipeline.recall import OutdatedError
from .._store import Stored
from .._types import Floats, Ints
from ..get._curves import stretches_of
from ..get._genes import Genes, Labels, gene_names
from ._canvas import Canvas, Drawn
from ._content import (
    ALPHA,
    analysed_name,
    chosen_genes,
    gene_detail,
    group_colours,
    mark_x,
    recall_each,
    sides_of,
    strongest_of,
    x_name,
)
from ._style import GREY, INK, scatter, stroke

MOST_CURVES = 8  # in a panel; beyond that, only the two that are compared
MOST_POINTS = 600  # more observations would hide the curves
STRIP = 0.24  # of a panel's height, for the denoised gap
BAR: dict[str, Any] = {"color": INK, "linewidth": 3, "solid_capstyle": "butt"}

Points = dict[str, tuple[Floats, Floats]]


@documented
def curves(
    adata: AnnData,
    genes: Genes = None,
    key: str | None = None,
    *,
    rank_by: str | None = None,
    group: Labels = None,
    split: Labels = None,
    reference: Labels = None,
    observations: bool = True,
    gene_symbols: str | None = None,
    ax: Any = None,
    show: bool | None = None,
) -> Drawn:
    """Each group's curve, with the area between them shaded in the upper group's colour.

    Outlined bands are one standard error, and a bar along the bottom marks where the curves
    differ at 5%. Of several comparisons, each gene's strongest is shaded. A single curve is shaded
    against a flat line. For a Bayes factor, a strip below has the denoised gap and its 95% band.

    Parameters
    ----------
    adata
        Holds the result of a tool that was run with `x`.
    {genes}
        None shows the top six.
    key
        The result's key. None takes "area", or else another result that has curves.
    rank_by
        The key of another result, from which to take the top genes.
    {comparison}
    reference
        Where a group has several references, the one to use.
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
    stored = Stored.with_curves(adata, key)
    comparisons, ranking = (
        stored.choose(group, reference, split),
        Stored(adata, rank_by or stored.key),
    )
    ranked = comparisons if rank_by is None else ranking.choose()
    positions = chosen_genes(ranking, genes, gene_symbols, ranked, ax, default=6)
    shaded, denoised = strongest_of(stored, comparisons, positions), stored.tool == "bayes_factors"
    colours, names = group_colours(stored), gene_names(adata, gene_symbols)
    points = _observations(stored, positions, shaded) if observations else {}
    height = 16 + 3 * (len(stored.comparisons) > 1) + 3 * denoised
    canvas = Canvas(len(positions), ax, size=(19 + denoised, height))

    drawn, marked = set[str](), False
    for panel, gene, comparison in zip(canvas.axes, positions, shaded, strict=True):
        own = points.get(gene, {})
        drawn |= _draw_curves(panel, stored, gene, comparison, colours, own, group is None)
        if denoised:
            _draw_denoised(panel, stored, gene, comparison)
        stretches = stretches_of(stored, comparison, np.array([gene]), ALPHA)
        for ends in stretches[["start", "end"]].to_numpy():
            marked, place = True, panel.get_xaxis_transform()
            panel.plot(ends, [0.02, 0.02], transform=place, gid="interval", **BAR)
        canvas.title(panel, names[gene], gene_detail(stored, comparison, gene))

    canvas.label_axes(x_name(stored), analysed_name(stored))
    entries: list[Any] = [(name, stroke(c)) for name, c in colours.items() if name in drawn]
    if single := stored.params["groupby"] is None:
        flat = "mean" if stored.params.get("baseline") is None else "baseline"
        entries = [(flat, stroke(GREY, 1, linestyle="--"))]
    entries += [("denoised gap", Patch(facecolor=(INK, 0.15), edgecolor=INK))] * denoised
    differ = f"{'differs' if single else 'curves differ'} ({ALPHA:.0%})"
    canvas.legend(entries + [(differ, stroke(INK, 3, solid_capstyle="butt"))] * marked)
    return canvas.finish(show)


def _draw_curves(
    ax: Axes,
    stored: Stored,
    gene: int,
    comparison: int,
    colours: dict[str, Any],
    points: Points,
    context: bool,
) -> set[str]:
    """Returns the labels of the curves that it drew. `context` adds the groups not compared."""
    row, knots = stored.comparisons.iloc[comparison], stored.table("knots")
    own, reference = row["group"], row["reference"]
    knots = knots.assign(mean=stored.array("curve_mean")[gene], se=stored.array("curve_se")[gene])
    knots = knots[(knots["level"] == row["level"]) & (~knots["rest"] | (knots["group"] == own))]
    knots = knots.assign(group=knots["group"].where(~knots["rest"], "rest")).dropna(subset="mean")
    if stored.against_rest or not context or len(colours) > MOST_CURVES:
        knots = knots[knots["group"].isin([own, reference])]

    by_label = dict(iter(knots.groupby("group", sort=False)))
    for label, curve in by_label.items():
        x, y, se = (curve[name].to_numpy() for name in ("position", "mean", "se"))
        colour, compared = colours[label], label in (own, reference)
        width, layer = (1.8, 4) if compared else (1, 2)
        ax.plot(x, y, color=colour, linewidth=width, zorder=layer, solid_joinstyle="round")
        if compared:
            _band(ax, x, y, se, colour)
        if label in points:
            scatter(ax, *points[label], color=colour, markersize=2.6, alpha=0.55, zorder=layer - 1)
    if own in by_label and (not reference or reference in by_label):
        x, gap = _raw_gap(stored, gene, comparison, by_label[own], by_label.get(reference))
        _shade(ax, x, _height(by_label[own], x), gap, (colours[own], colours.get(reference, GREY)))
        if not reference:
            ax.plot(x, _height(by_label[own], x) - gap, color=GREY, linewidth=1, linestyle="--")
    if len(knots):
        mark_x(ax, stored, knots)
    ax.margins(x=0.03, y=0.09)
    return {*by_label}


def _height(curve: pd.DataFrame, x: Floats) -> Floats:
    return np.interp(x, curve["position"], curve["mean"])


def _raw_gap(
    stored: Stored, gene: int, comparison: int, curve: pd.DataFrame, other: pd.DataFrame | None
) -> tuple[Floats, Floats]:
    """The knots, and the gap between the drawn curves. A Bayes factor stores a denoised one."""
    x, (gap,) = stored.gaps(comparison, np.array([gene]))
    x, gap = x[~np.isnan(gap)], gap[~np.isnan(gap)]
    if stored.tool != "bayes_factors" or len(x) < 2:
        return x, gap
    own = _height(curve, x)
    if other is not None:
        return x, own - _height(other, x)
    from_baseline = stored.params.get("baseline") is not None
    return x, own if from_baseline else own - np.trapezoid(own, x) / np.ptp(x)


def _band(ax: Axes, x: Floats, y: Floats, se: Floats, colour: Any) -> None:
    se = np.nan_to_num(se)
    outline = Path(
        np.c_[np.r_[x, x[::-1], x[0]], np.r_[y + se, (y - se)[::-1], y[0] + se[0]]], closed=True
    )
    style = {"facecolor": (colour, 0.13), "edgecolor": (colour, 0.45), "linewidth": 0.4}
    ax.add_patch(PathPatch(outline, zorder=1.5, gid="standard error", **style))


def _shade(ax: Axes, x: Floats, own: Floats, gap: Floats, colours: tuple[Any, Any]) -> None:
    """Fill between the curves, cut where they cross, so that the polygons are the stored area."""
    before = np.flatnonzero(gap[:-1] * gap[1:] < 0)
    share = gap[before] / (gap[before] - gap[before + 1])
    x, own = (np.insert(y, before + 1, y[before] + np.diff(y)[before] * share) for y in (x, own))
    gap = np.insert(gap, before + 1, 0)
    for side, colour in zip((gap, -gap), colours, strict=True):
        if (side > 0).any():
            style = {"color": colour, "alpha": 0.24, "linewidth": 0, "gid": "area"}
            ax.fill_between(x, own, own - gap, where=side >= 0, **style)


def _draw_denoised(ax: Axes, stored: Stored, gene: int, comparison: int) -> None:
    """In a strip below the curves, with a scale of its own at the right."""
    (low, high), ticks = ax.get_ylim(), ax.get_yticks()
    ax.set_yticks(ticks[(ticks >= low) & (ticks <= high)])
    ax.set_ylim(high - (high - low) / (0.97 - STRIP), high)
    strip = ax.inset_axes((0, 0.05, 1, STRIP), sharex=ax, frameon=False)
    x, (gap,) = stored.gaps(comparison, np.array([gene]))
    margin = 1.96 * stored.gaps(comparison, np.array([gene]), "gap_se")[1][0]
    strip.axhline(0, color=GREY, linewidth=0.6)
    strip.fill_between(x, gap - margin, gap + margin, color=INK, alpha=0.15, linewidth=0)
    strip.plot(x, gap, color=INK, linewidth=1.1, gid="denoised gap")
    strip.margins(x=0.03)
    strip.xaxis.set_visible(False)
    strip.yaxis.set(ticks_position="right", major_locator=MaxNLocator(3))
    strip.tick_params(labelsize="x-small", length=2, colors="0.35")
    strip.grid(False)


def _observations(stored: Stored, genes: Ints, comparisons: Ints) -> dict[int, Points]:
    """For each gene, each group's points. None for cells, or if they have changed since."""
    few = [
        0 < stored.n_rows(level) <= MOST_POINTS and stored.normalisation(level) != "cells"
        for level in stored.levels[comparisons]
    ]
    genes, comparisons = genes[few], comparisons[few]
    try:
        recalled = recall_each(stored, genes, comparisons)
    except OutdatedError:
        return {}
    points = {}
    for gene, comparison, (own, values) in zip(genes, comparisons, recalled, strict=True):
        x, labels = own.table.positions, sides_of(own, stored, comparison)
        points[gene] = {label: (x[labels == label], values[labels == label]) for label in {*labels}}
    return points
