from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from .._docs import documented
from .._pipeline.recall import recall
from .._store import Stored
from .._types import Floats
from ..get._genes import gene_names
from ._canvas import GREY, INK, Canvas, Drawn, scatter
from ._content import (
    chosen_genes,
    gene_detail,
    group_colours,
    p_text,
    strongest_of,
    value_name,
)

MOST_DOTS = 150  # in a group; more are drawn as a histogram


@documented
def distributions(
    adata: AnnData,
    genes: str | Sequence[str] | None = None,
    *,
    key: str = "bayes",
    group: Hashable | None = None,
    split: Hashable | None = None,
    gene_symbols: str | None = None,
    ax: Any = None,
    show: bool | None = None,
) -> Drawn:
    """The observations, under one normal distribution for all and one for each group.

    They are pooled and normalised as in the analysis, but not adjusted for covariates or pairs.

    Parameters
    ----------
    adata
        Holds the result of either test, and the matrix that it was computed from.
    {genes}
        None shows the top six.
    key
        The result's key.
    {comparison}
    {gene_symbols}
    {figure}

    Examples
    --------
    >>> adata = db.datasets.simulate_time_course()
    >>> db.tl.bayes_factors(adata, "condition", mask_obs=adata.obs["time"] == 24)
    >>> db.pl.distributions(adata, "gene_0001", show=False).get_title()
    'gene_0001'
    """
    stored = Stored(adata, key, "bayes_factors", "rvm_test")
    comparisons = stored.choose(group, split)
    positions = chosen_genes(stored, genes, gene_symbols, comparisons, ax, default=6)
    shown = strongest_of(stored, comparisons, positions)
    levels = stored.levels[shown]
    recalled = {level: recall(stored, positions, level) for level in np.unique(levels)}
    colours, names = group_colours(stored), gene_names(adata, gene_symbols)
    colours |= {"rest": GREY} if stored.against_rest else {}
    canvas, drawn = Canvas(len(positions), ax), set[str]()

    for index, (panel, gene, comparison) in enumerate(
        zip(canvas.axes, positions, shown, strict=True)
    ):
        (table, values), row = recalled[levels[index]], stored.comparisons.iloc[comparison]
        labels, column = table.group.text(), values[:, index]
        if stored.against_rest:
            labels = np.where(labels == row["group"], labels, "rest")
        compared = [row["reference"], row["group"]] if row["reference"] else table.group.labels
        samples = {label: column[(labels == label) & ~np.isnan(column)] for label in compared}
        _draw(panel, {label: own for label, own in samples.items() if len(own)}, colours)
        drawn |= {*samples}
        name = "decibans" if stored.tool == "bayes_factors" else "padj"
        value = stored.of_comparison(name, comparison)[gene]
        detail = (
            "not tested"
            if np.isnan(value)
            else p_text(value)
            if name == "padj"
            else f"{value:,.0f} decibans"
        )
        canvas.title(panel, names[gene], gene_detail(stored, comparison, detail))

    linear = stored.normalisation(levels[0]) == "cells"
    canvas.label_axes("normalised counts" if linear else value_name(stored), "density")
    entries = [
        (label, Line2D([], [], color=c, linewidth=2))
        for label, c in colours.items()
        if label in drawn
    ]
    canvas.legend(
        [*entries, ("one normal for all", Line2D([], [], color=INK, linewidth=1, linestyle="--"))]
    )
    return canvas.finish(show)


def _draw(ax: Axes, samples: dict[str, Floats], colours: dict[str, Any]) -> None:
    ax.set_yticks([])
    if not samples or not (spread := np.std(everything := np.concatenate([*samples.values()]))):
        return
    low, high = (
        np.quantile(everything, [0.001, 0.995])
        if len(everything) > 1000
        else (everything.min(), everything.max())
    )
    x = np.linspace(low - spread, high + spread, 400)

    def normal(values: Floats) -> Floats:
        sd = max(np.std(values, ddof=int(len(values) > 1)), spread / 100)
        return np.exp(-(((x - values.mean()) / sd) ** 2) / 2) / (sd * np.sqrt(2 * np.pi))

    pooled, fits = normal(everything), {label: normal(values) for label, values in samples.items()}
    # A group that hardly varies has a spike, which must not flatten all the rest.
    top = min(max(fit.max() for fit in (pooled, *fits.values())), 5 * pooled.max()) * 1.08
    ax.plot(x, pooled, color=INK, linewidth=1, linestyle="--")
    rows = 0
    for label, values in samples.items():
        ax.plot(x, fits[label], color=colours[label], linewidth=1.8)
        if len(values) > MOST_DOTS:
            counts, edges = np.histogram(values, 32, (low, max(high, low + spread)))
            ax.stairs(
                counts / len(values) / np.diff(edges),
                edges,
                fill=True,
                color=colours[label],
                alpha=0.25,
            )
        else:
            rows += 1
            ax.fill_between(x, fits[label], color=colours[label], alpha=0.12, linewidth=0)
            height = np.full(len(values), -0.06 * top * rows)
            scatter(ax, values, height, many=False, color=colours[label], markersize=4, alpha=0.65)
    ax.set(xlim=(x[0], x[-1]), ylim=(-0.06 * top * (rows + 0.8) if rows else 0, top))
