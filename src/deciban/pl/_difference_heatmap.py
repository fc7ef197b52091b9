from collections.abc import Hashable, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from anndata import AnnData

from .._docs import documented
from .._store import Stored
from .._types import Floats, Ints
from ..get._curves import stretches_of
from ..get._genes import gene_names
from ..stats.area import interpolation
from ._canvas import LITERAL, Canvas, Drawn, wrapped
from ._content import MOST_COMPARISONS, chosen_genes, comparison_title, mark_x, value_name, x_name

MOST_NAMES = 80
_PIXELS = 400


@documented
def difference_heatmap(
    adata: AnnData,
    genes: str | Sequence[str] | None = None,
    *,
    key: str = "area",
    group: Hashable | None = None,
    split: Hashable | None = None,
    gene_symbols: str | None = None,
    ax: Any = None,
    show: bool | None = None,
) -> Drawn:
    """Genes by `x`, coloured by the gap between their curves, in the order in which they part.

    Parameters
    ----------
    adata
        Holds the result of :func:`~deciban.tl.area_between_curves`.
    {genes}
        None shows the top thirty.
    key
        The result's key.
    {comparison}
    {gene_symbols}
    {figure}

    Examples
    --------
    >>> adata = db.datasets.simulate_time_course()
    >>> db.tl.area_between_curves(adata, "condition", x="time")
    >>> db.pl.difference_heatmap(adata, show=False).get_xlabel()
    'time'
    """
    stored = Stored(adata, key, "area_between_curves")
    knots = stored.table("gap_knots")
    comparisons = np.intersect1d(stored.choose(group, split), knots["comparison"])
    if not 0 < len(comparisons) <= MOST_COMPARISONS:
        raise ValueError(
            f"A heatmap shows 1 to {MOST_COMPARISONS} comparisons that have curves, and this would "
            f"be {len(comparisons):,}. Choose with group or split."
        )
    positions = chosen_genes(stored, genes, gene_symbols, comparisons, None, default=30)
    if not len(positions):
        raise ValueError("genes is empty. Name some, or leave it out for the top ones.")
    images, onsets = zip(*(_image(stored, own, positions) for own in comparisons), strict=True)
    order = np.argsort(np.min(onsets, axis=0), kind="stable")
    names = gene_names(adata, gene_symbols)[positions[order]] if len(order) <= MOST_NAMES else []
    sizes = np.abs(np.array(images))
    limit = np.quantile(sizes[sizes > 0], 0.99) if (sizes > 0).any() else 1.0

    margin = max(map(len, names), default=0) * 0.5 + 6
    canvas = Canvas(len(comparisons), ax, size=(16, 6 + (len(names) or 30) * 0.95), margin=margin)
    if canvas.is_own and len(comparisons) == 1:  # a few genes need no full-size figure
        enough = (13 + 1.2 * len(order)) * mpl.rcParams["font.size"] / 72
        canvas.figure.set_figheight(min(canvas.figure.get_figheight(), enough))
    for index, (panel, comparison, image) in enumerate(
        zip(canvas.axes, comparisons, images, strict=True)
    ):
        own = knots[knots["comparison"] == comparison]
        extent = own["position"].min(), own["position"].max(), len(order) - 0.5, -0.5
        style = {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit, "interpolation": "none"}
        mesh = panel.imshow(image[order], extent=extent, aspect="auto", **style)
        shown = names if index % canvas.columns == 0 else []
        panel.set_yticks(range(len(shown)), shown, fontsize="x-small", **LITERAL)
        panel.tick_params(axis="y", length=0)
        panel.spines["left"].set_visible(False)
        mark_x(panel, stored, own)
        canvas.title(panel, comparison_title(stored, comparison))
    canvas.label_axes(x_name(stored), "" if len(names) else f"{len(order):,} genes")
    bar = canvas.figure.colorbar(mesh, ax=canvas.axes, shrink=0.6, aspect=22, extend="both")
    bar.set_label(wrapped(f"difference in {value_name(stored)}", 18), **LITERAL)
    bar.outline.set_visible(False)
    bar.ax.grid(False)
    return canvas.finish(show)


def _image(stored: Stored, comparison: int, genes: Ints) -> tuple[Floats, Floats]:
    """The gaps as genes by pixels, and where each gene's curves part."""
    x, gaps = stored.gaps(comparison, genes)
    pixels = x[0] + (x[-1] - x[0]) * (np.arange(_PIXELS) + 0.5) / _PIXELS
    (weights,), _ = interpolation(x, np.ones((len(x), 1), dtype=bool), pixels)
    image = np.where(np.isnan(gaps) @ weights.T > 0, np.nan, np.nan_to_num(gaps) @ weights.T)
    # A gene without a significant stretch goes last, by where its gap is half its largest.
    sizes = np.nan_to_num(np.abs(image))
    onsets = pixels[np.argmax(sizes >= sizes.max(axis=1, keepdims=True) / 2, axis=1)] + (
        x[-1] - x[0]
    )
    stretches = stretches_of(stored, comparison, genes, alpha=0.05)
    np.minimum.at(onsets, stretches["gene"].to_numpy(), stretches["start"].to_numpy())
    return image, onsets
