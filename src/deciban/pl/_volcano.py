from collections.abc import Hashable
from typing import Any

import numpy as np
from anndata import AnnData
from matplotlib.lines import Line2D

from .._docs import documented
from .._store import Stored
from ..get._genes import best_first, gene_names
from ._canvas import RASTER_ABOVE, Canvas, Drawn, name_points, name_width, scatter
from ._content import comparison_panels, group_colours, statistic_in, value_name

_UP, _DOWN, _NEITHER = "#c0392b", "#2c6fbb", "#c4c7cb"


@documented
def volcano(
    adata: AnnData,
    key: str,
    *,
    n_labels: int = 10,
    group: Hashable | None = None,
    split: Hashable | None = None,
    gene_symbols: str | None = None,
    ax: Any = None,
    show: bool | None = None,
) -> Drawn:
    """Effect against evidence, for any of the three tools.

    Genes with an adjusted p below 0.05, or over 20 decibans, take the higher group's colour.

    Parameters
    ----------
    adata
        Holds the result.
    key
        The result's key: "bayes", "rvm", "area" or a `key_added`.
    n_labels
        How many of the top genes to name.
    {comparison}
    {gene_symbols}
    {figure}

    Examples
    --------
    >>> adata = db.datasets.simulate_time_course()
    >>> db.tl.rvm_test(adata, "condition", covariates="time")
    >>> db.pl.volcano(adata, "rvm", show=False).get_xlabel()
    'difference in expression'
    """
    stored, names = Stored(adata, key), gene_names(adata, gene_symbols)
    bayes, area = stored.tool == "bayes_factors", stored.tool == "area_between_curves"
    if not area and "effect" not in stored.names:
        raise ValueError(
            f"The result {key!r} tests several degrees of freedom at once, so it has no effect to "
            "plot. Run the tool with a reference, or with a single contrast."
        )
    if area and np.isnan(stored.column("pvalue")).all():
        raise ValueError(
            f"The result {key!r} has no p-values, for lack of replicates. Use pl.curves."
        )
    panels = comparison_panels(stored, stored.choose(group, split), ax)
    sides = _sides(stored, np.unique([comparisons for _, comparisons in panels]))
    heights = [
        statistic_in(stored, "decibans", own)
        if bayes
        else -statistic_in(stored, "log10_pvalue", own)
        for _, own in panels
    ]
    room = max(name_width(names[best_first(y)[:n_labels]]) for y in heights)
    canvas = Canvas(len(panels), ax, most_columns=3, size=(20 + room, 21))
    for panel, (title, comparisons), y in zip(canvas.axes, panels, heights, strict=True):
        x = statistic_in(stored, "signed" if area else "effect", comparisons)
        found = y > 20 if bayes else statistic_in(stored, "padj", comparisons) < 0.05
        layers = ~found, found & (x >= 0), found & (x < 0)
        for genes, colour in zip(layers, (_NEITHER, sides[0][1], sides[1][1]), strict=True):
            scatter(
                panel,
                x[genes],
                y[genes],
                many=len(x) > RASTER_ABOVE,
                color=colour,
                markersize=3.2,
                alpha=0.75,
            )
        top = best_first(y)[:n_labels]
        top = top[~np.isnan(x[top] + y[top])]
        margins = []
        for side, own in (("left", x[top] < 0), ("right", x[top] >= 0)):
            named = top[own]
            name_points(panel, list(zip(names[named], x[named], y[named], strict=True)), side)
            margins.append(min(1.2 * name_width(names[named]) / canvas.ems, 0.42))
        reach = np.nanmax(np.abs(x), initial=0) or 1
        width = 2 * reach / (1 - sum(margins))
        panel.set_xlim(-reach - margins[0] * width, reach + margins[1] * width)
        panel.axvline(0, color="0.75", linewidth=0.6, zorder=0)
        counts = f"{np.count_nonzero(layers[2]):,} lower, {np.count_nonzero(layers[1]):,} higher"
        canvas.title(
            panel, title, f"{counts} at {'over 20 decibans' if bayes else 'adj. p < 0.05'}"
        )

    effect = (
        "log2 fold change" if stored.params["counts"] else f"difference in {value_name(stored)}"
    )
    signed = f"signed area ({value_name(stored)} \N{MULTIPLICATION SIGN} {stored.params.get('x')})"
    canvas.label_axes(
        signed if area else effect, "evidence (decibans)" if bayes else "\N{MINUS SIGN}log10 p"
    )
    if canvas.is_own:  # inside a panel it would cover names or points
        canvas.legend(
            [
                (label, Line2D([], [], color=c, marker="o", linestyle="none"))
                for label, c in sides[::-1]
            ]
        )
    return canvas.finish(show)


def _sides(stored: Stored, comparisons: Any) -> list[tuple[str, Any]]:
    """The legend's label and the colour for positive effects, then for negative ones."""
    pairs = stored.comparisons.iloc[comparisons][["group", "reference"]].drop_duplicates()
    if len(pairs) > 1 or stored.against_rest or not pairs["reference"].iloc[0]:
        return [("higher", _UP), ("lower", _DOWN)]
    colours = group_colours(stored)
    return [(f"higher in {label}", colours[label]) for label in pairs.iloc[0]]
