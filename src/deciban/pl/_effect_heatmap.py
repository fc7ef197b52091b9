from typing import Any

import numpy as np
from anndata import AnnData

from .._docs import documented
from .._store import Stored
from .._types import Floats, Ints
from ..get._derived import comparison_labels, effects
from ..get._genes import Genes, Labels, best_first, find_genes, gene_names
from ._canvas import Drawn
from ._content import discoveries
from ._heatmap import MOST_NAMES, USUAL_GENES, draw_heatmaps, genes_that_fit
from ._style import INK, LITERAL, shortened
from ._wording import effect_name


@documented
def effect_heatmap(
    adata: AnnData,
    genes: Genes = None,
    key: str | None = None,
    *,
    group: Labels = None,
    split: Labels = None,
    reference: Labels = None,
    gene_symbols: str | None = None,
    ax: Any = None,
    show: bool | None = None,
) -> Drawn:
    """Comparisons by genes, coloured by effect, for screens and cell types.

    A dot marks an adjusted p below 0.05, or over 20 decibans. Grey was not tested.

    Parameters
    ----------
    adata
        Holds the result.
    {genes}
        None shows each comparison's top discoveries, which against the rest are its markers.
    key
        The result's key. None takes "rvm", or else another result.
    {comparison}
    reference
        Where a group has several references, the one to use.
    {gene_symbols}
    {figure}

    Examples
    --------
    >>> adata = db.datasets.simulate_time_course()
    >>> db.tl.rvm_test(adata, "condition", split_by="time")
    >>> db.pl.effect_heatmap(adata, show=False).images[0].get_array().shape
    (6, 30)
    """
    stored = Stored.or_usual(adata, key, "rvm", "bayes", "area")
    comparisons = stored.choose(group, reference, split)
    values, (found, rule) = effects(stored, comparisons), discoveries(stored, comparisons)
    if genes is None:
        count = genes_that_fit(ax, "width", np.clip(len(comparisons), USUAL_GENES, MOST_NAMES))
        strength = stored.strength(comparisons)
        wanted = found & (values > 0) if stored.against_rest else found
        strength = np.where(wanted, strength, np.nan) if wanted.any() else strength
        positions = _top_of_each(strength, values, count)
    else:
        positions = find_genes(adata, genes, gene_symbols, unique=True)
    if not len(positions):
        raise ValueError("There are no genes to draw. Name some that were tested.")

    names = [shortened(name) for name in gene_names(adata, gene_symbols)[positions]]
    names = names if len(names) <= MOST_NAMES else []
    labels = np.take(comparison_labels(stored), comparisons).tolist()
    spans, width = [(-0.5, len(positions) - 0.5)], 3 + 1.05 * (len(names) or USUAL_GENES)
    canvas = draw_heatmaps([values[:, positions]], spans, labels, effect_name(stored), ax, width)
    (panel,) = canvas.axes
    panel.set_xticks(range(len(names)), names, rotation=90, fontsize="x-small", **LITERAL)
    panel.tick_params(length=0)
    panel.spines["bottom"].set_visible(False)
    canvas.grow(0.42 * max(map(len, names), default=0) - 3)
    dotted = bool(names) and len(labels) <= MOST_NAMES
    if dotted:
        rows, columns = np.nonzero(found[:, positions])
        style: dict[str, Any] = {
            "markersize": 3.4,
            "markeredgecolor": "white",
            "markeredgewidth": 0.5,
        }
        panel.plot(columns, rows, "o", color=INK, **style)
    references = stored.comparisons["reference"].unique()
    title = f"against {references[0]}" if len(references) == 1 and references[0] else ""
    canvas.title(panel, title, f"dots: {rule}" if dotted else "")
    return canvas.finish(show)


def _top_of_each(strength: Floats, values: Floats, count: int) -> Ints:
    """Every comparison's best gene, then their second best, and so on. Sorted by comparison."""
    best = best_first(strength)[:, :count]
    heights = np.take_along_axis(strength, best, 1)
    rows, ranks = np.nonzero(~np.isnan(heights))
    owners: dict[int, int] = {}
    for turn in np.lexsort((-heights[rows, ranks], ranks)):
        if len(owners) < count:
            owners.setdefault(best[rows[turn], ranks[turn]], rows[turn])
    return np.array(sorted(owners, key=lambda g: (owners[g], values[owners[g], g] < 0)), dtype=int)
