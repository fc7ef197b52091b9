"""What the plots share: which genes and comparisons to show, their colours and their wording."""

from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
import scanpy as sc
from matplotlib.axes import Axes

from .._store import Stored
from .._study.columns import column
from .._types import Floats, Ints
from ..get._genes import find_genes, top_genes
from ._canvas import GREY, LITERAL, wrapped

MOST_COMPARISONS = 12  # that get a panel each


def chosen_genes(
    ranking: Stored, genes: Any, gene_symbols: str | None, comparisons: Ints, ax: Any, default: int
) -> Ints:
    """The named genes, or else the top ones: as many as there are Axes, if any are given."""
    if genes is not None:
        return find_genes(ranking.adata, genes, gene_symbols, unique=True)
    return top_genes(ranking, default if ax is None else np.size(ax), comparisons)


def strongest_of(stored: Stored, comparisons: Ints, genes: Ints) -> Ints:
    """For each gene, its strongest among some comparisons."""
    if len(comparisons) == len(stored.comparisons):
        return stored.strongest()[genes]
    return comparisons[
        np.nan_to_num(stored.strength(comparisons)[:, genes], nan=-np.inf).argmax(axis=0)
    ]


def comparison_panels(stored: Stored, comparisons: Ints, ax: Any) -> list[tuple[str, Ints]]:
    """Each panel's title and each gene's comparison in it. Too many fold into the strongest."""
    genes = np.arange(stored.adata.n_vars)
    if len(comparisons) > (MOST_COMPARISONS if ax is None else np.size(ax)):
        return [("each gene's strongest comparison", strongest_of(stored, comparisons, genes))]
    return [(comparison_title(stored, own), np.full(len(genes), own)) for own in comparisons]


def statistic_in(stored: Stored, name: str, comparison_of_gene: Ints) -> Floats:
    distinct, row = np.unique(comparison_of_gene, return_inverse=True)
    return stored.statistic(name, distinct)[row, np.arange(len(row))]


def comparison_title(stored: Stored, comparison: int) -> str:
    row = stored.comparisons.iloc[comparison]
    what = f"{row['group']} vs {row['reference']}" if row["reference"] else row["group"]
    what = f"all groups of {stored.params['groupby']}" if what == "all" else what
    return f"{what} in {row['split']}" if "split" in row else what


def gene_detail(stored: Stored, comparison: int, detail: str) -> str:
    """The lines under a gene's name, which say the comparison if there are several."""
    several = len(stored.comparisons) > 1
    return f"{comparison_title(stored, comparison)}\n{detail}" if several else detail


def group_colours(stored: Stored) -> dict[str, Any]:
    """As scanpy would colour the groups, without writing to `.uns`."""
    adata, groupby, labels = stored.adata, stored.params["groupby"], list(stored.entry["groups"])
    palette, everyone = adata.uns.get(f"{groupby}_colors"), labels
    if groupby in adata.obs.columns:
        everyone = [
            str(label) for label in pd.Categorical(column(adata, groupby, "groupby")).categories
        ]
    if isinstance(palette, dict):
        palette = [palette.get(label, GREY) for label in everyone]
    if palette is None or len(palette) < len(everyone):
        palettes = sc.pl.palettes
        options = [
            mpl.rcParams["axes.prop_cycle"].by_key().get("color", []),
            palettes.default_20,
            palettes.default_28,
        ]
        palette = next(
            (colours for colours in options if len(colours) >= len(everyone)), palettes.default_102
        )
    place = {label: i for i, label in enumerate(dict.fromkeys([*everyone, *labels]))}
    return {label: palette[place[label] % len(palette)] for label in labels}


def value_name(stored: Stored) -> str:
    if stored.params["counts"]:
        return "log2 normalised counts"
    return "log expression" if "log1p" in stored.adata.uns else "expression"


def x_name(stored: Stored) -> str:
    name, unit, scale = str(stored.params["x"]), stored.entry["x_unit"], stored.params["x_scale"]
    if "x_origin" in stored.entry:
        unit += f" since {stored.entry['x_origin'][:10]}"
    notes = {"unit": ["stretched to 0-1"], "log": [unit, "log scale"]}.get(scale, [unit])
    notes = [note for note in notes if note and note.casefold() != name.casefold()]
    return f"{name} ({', '.join(notes)})" if notes else name


def mark_x(ax: Axes, stored: Stored, knots: pd.DataFrame) -> None:
    """Where the axis is not `x` itself, label the knots with their values."""
    if stored.params["x_scale"] not in ("log", "rank"):
        return
    knots = knots.drop_duplicates("position").sort_values("position")
    knots = knots.iloc[:: -(-len(knots) // 7)]
    names = stored.entry.get("x_names")
    labels = [f"{x:.3g}" if names is None else wrapped(names[round(x)], 16) for x in knots["x"]]
    crowded = sum(map(len, labels)) > 22
    slant: dict[str, Any] = (
        {"rotation": 35, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    )
    ax.set_xticks(knots["position"], labels, **slant, **LITERAL)


def p_text(padj: float) -> str:
    if np.isnan(padj):
        return ""
    return "adj. p < 1e-300" if padj < 1e-300 else f"adj. p = {padj:.2g}"
