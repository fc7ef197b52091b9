from typing import Any

import numpy as np
from anndata import AnnData

from .._docs import documented
from .._messages import counted
from .._store import Stored
from ..get._genes import Labels, best_first, gene_names
from ._canvas import Canvas, Drawn
from ._content import MOST_COMPARISONS
from ._style import DOWN, GREY, INK, UP, shortened, stroke
from ._wording import comparison_title, mark_x, x_name

_MOST_LINES = 20


@documented
def shapes(
    adata: AnnData,
    key: str = "bayes",
    *,
    n_labels: int = 4,
    group: Labels = None,
    split: Labels = None,
    reference: Labels = None,
    gene_symbols: str | None = None,
    ax: Any = None,
    show: bool | None = None,
) -> Drawn:
    """The shapes that the experiment's genes follow, each with its number of genes and best ones.

    Thin lines are the best genes' denoised gaps, scaled to the shape and turned over if they follow
    it downwards. Of more than twelve shapes, those with the most genes are shown.

    Parameters
    ----------
    adata
        Holds the result of :func:`~deciban.tl.bayes_factors` with `x`.
    key
        The result's key.
    n_labels
        How many of each shape's best genes to name.
    {comparison}
    reference
        Where a group has several references, the one to use.
    {gene_symbols}
    {figure}

    Examples
    --------
    >>> adata = db.datasets.simulate_time_course()
    >>> db.tl.bayes_factors(adata, "condition", x="time")
    >>> np.ravel(db.pl.shapes(adata, show=False))[0].get_title()
    'shape 1'
    """
    stored, names = Stored(adata, key, "bayes_factors"), gene_names(adata, gene_symbols)
    chosen, panels = stored.choose(group, reference, split), []
    learnt = (
        stored.table("shapes").groupby(["comparison", "shape"]) if "shapes" in stored.entry else []
    )
    for (comparison, number), shape in learnt:
        genes = np.flatnonzero(stored.of_comparison("shape", comparison) == number)
        if comparison in chosen and len(genes):
            best = genes[best_first(stored.of_comparison("decibans", comparison)[genes])]
            panels.append((comparison, number, shape, best))
    if not panels:
        why = "too few genes change" if stored.has_curves else "bayes_factors was run without x"
        raise ValueError(f"The result {key!r} has no shapes here, because {why}.")
    sizes = np.array([len(genes) for *_, genes in panels], dtype=float)
    largest = np.sort(best_first(sizes)[: MOST_COMPARISONS if ax is None else np.size(ax)])

    canvas = Canvas(len(largest), ax, size=(20, 17))
    for panel, index in zip(canvas.axes, largest, strict=True):
        comparison, number, shape, genes = panels[index]
        x, gaps = stored.gaps(comparison, genes)
        sizes = np.nan_to_num(gaps) @ np.interp(x, shape["position"], shape["height"])
        for gap, size in zip(gaps[:_MOST_LINES], sizes, strict=False):
            scaled = gap / np.copysign(np.nanmax(np.abs(gap)), size)
            panel.plot(x, scaled, color=UP if size >= 0 else DOWN, linewidth=0.7, alpha=0.4)
        panel.axhline(0, color=GREY, linewidth=0.6, zorder=0)
        panel.plot(shape["position"], shape["height"], color=INK, linewidth=2.2, gid="shape")
        mark_x(panel, stored, shape)
        lines = [comparison_title(stored, comparison)] * (len(stored.comparisons) > 1)
        up = np.count_nonzero(sizes >= 0)
        lines.append(f"{counted(len(genes), 'gene')}: {up:,} up, {len(genes) - up:,} down")
        lines.append(", ".join(map(shortened, names[genes[:n_labels]])))
        canvas.title(panel, f"shape {number:.0f}", "\n".join(lines))
    canvas.label_axes(x_name(stored), "gap, scaled")
    followers = [("followed upwards", stroke(UP, 0.8)), ("downwards", stroke(DOWN, 0.8))]
    canvas.legend([("shape", stroke(INK)), *followers])
    return canvas.finish(show)
