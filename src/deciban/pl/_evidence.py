from collections.abc import Hashable
from typing import Any

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator, StrMethodFormatter

from .._docs import documented
from .._store import Stored
from .._types import Floats
from ..get._genes import best_first, gene_names, top_genes
from ._canvas import INK, RASTER_ABOVE, Canvas, Drawn, name_points, name_width, scatter
from ._content import comparison_panels, statistic_in

JEFFREYS = {"substantial": 5, "strong": 10, "very strong": 15, "decisive": 20}


@documented
def evidence(
    adata: AnnData,
    *,
    key: str = "bayes",
    n_labels: int = 8,
    group: Hashable | None = None,
    split: Hashable | None = None,
    gene_symbols: str | None = None,
    ax: Any = None,
    show: bool | None = None,
) -> Drawn:
    """Genes ranked by decibans, against Jeffreys' scale. Beyond 20 the axis is logarithmic.

    Parameters
    ----------
    adata
        Holds the result of :func:`~deciban.tl.bayes_factors`.
    key
        The result's key.
    n_labels
        How many of the top genes to name.
    {comparison}
    {gene_symbols}
    {figure}

    Examples
    --------
    >>> adata = db.datasets.simulate_time_course()
    >>> db.tl.bayes_factors(adata, "condition", covariates="time")
    >>> db.pl.evidence(adata, show=False).get_ylabel()
    'evidence (decibans)'
    """
    stored, names = Stored(adata, key, "bayes_factors"), gene_names(adata, gene_symbols)
    comparisons = stored.choose(group, split)
    panels = comparison_panels(stored, comparisons, ax)
    room = name_width(names[top_genes(stored, n_labels, comparisons)])
    canvas = Canvas(len(panels), ax, most_columns=3, size=(23 + room, 22))
    for panel, (title, own) in zip(canvas.axes, panels, strict=True):
        decibans = statistic_in(stored, "decibans", own)
        order = best_first(decibans)[: np.count_nonzero(~np.isnan(decibans))]
        ranks, values = np.arange(1, len(order) + 1), decibans[order]
        scatter(panel, ranks, values, many=len(order) > RASTER_ABOVE, color=INK, markersize=3)
        _scale(panel, values, share=max(1 - room / (canvas.ems - 6), 0.4))
        name_points(
            panel,
            [(names[g], r, v) for g, r, v in zip(order[:n_labels], ranks, values, strict=False)],
            "right",
        )
        canvas.title(
            panel, title, f"{np.count_nonzero(values > 20):,} of {len(values):,} genes decisive"
        )
    canvas.label_axes("rank", "evidence (decibans)")
    return canvas.finish(show)


def _scale(ax: Axes, values: Floats, share: float) -> None:
    """The points take `share` of the width, which leaves the rest to the names."""
    # The linear part grows with the range, so that the grades stay legible.
    top, bottom = max(values.max(initial=0) * 1.4, 60), min(values.min(initial=0) - 2, -5)
    decades = np.log10(top / 20) + np.log10(max(-bottom / 20, 1))
    ax.set_xscale("log")
    ax.set_yscale("symlog", linthresh=20, linscale=0.62 * decades)
    ax.set(xlim=(0.75, max(len(values), 10) ** (1 / share)), ylim=(bottom, top))
    ax.set_xticks(10 ** np.arange(int(np.log10(max(len(values), 1))) + 1))
    powers = 10 ** np.arange(2, 9)
    far = np.r_[50, 100, 200, 500] if top < 700 else powers
    ticks = np.r_[-powers, -20, -10, 0, 10, 20, far]
    ax.set_yticks(ticks[(ticks >= bottom) & (ticks <= top)])
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        axis.set_minor_locator(NullLocator())
    ax.axhline(0, color="0.6", linewidth=0.6, zorder=0)
    for step, (grade, start) in enumerate(JEFFREYS.items()):
        end = top if grade == "decisive" else start + 5
        ax.axhspan(start, end, color="#3b7dd8", alpha=0.04 + 0.04 * step, linewidth=0, zorder=0)
        height = start + 2.5 if end < top else 20 * 10 ** (0.1 * decades)
        ax.text(
            1.01,
            height,
            grade,
            transform=ax.get_yaxis_transform(),
            va="center",
            size="x-small",
            color="0.35",
        )
