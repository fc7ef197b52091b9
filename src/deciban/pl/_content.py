"""What the plots share: which genes and comparisons to show, their colours and their wording."""

from collections.abc import Callable
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
import scanpy as sc
from matplotlib.axes import Axes

from .._pipeline.recall import Recalled, recall
from .._store import Stored
from .._store.reading import in_memory
from .._study.columns import as_factor, column
from .._types import Bools, Floats, Ints
from ..get._derived import comparison_labels
from ..get._genes import find_genes, top_genes
from ._style import GREY, label_ticks, wrapped

MOST_COMPARISONS = 12  # that get a panel each
DECISIVE = 20  # decibans
ALPHA = 0.05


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


def in_own(values_in: Callable[[Ints], Floats], comparison_of_gene: Ints) -> Floats:
    """Each gene's value in its own comparison."""
    distinct, row = np.unique(comparison_of_gene, return_inverse=True)
    return values_in(distinct)[row, np.arange(len(row))]


def comparison_title(stored: Stored, comparison: int) -> str:
    row, params = stored.comparisons.iloc[comparison], stored.params
    label = comparison_labels(stored, in_full=True)[comparison]
    if row["reference"] or row["group"] != "all":
        return label
    what = f"all groups of {params['groupby']}" if params["groupby"] else f"along {params.get('x')}"
    return what + label.removeprefix("all")


def gene_detail(stored: Stored, comparison: int, gene: int) -> str:
    """The lines under a gene's name: its evidence, and for what, unless the panel shows that."""

    def value(name: str) -> float:
        return stored.of_comparison(name, comparison)[gene] if name in stored.names else np.nan

    total, padj = value("total"), value("padj")
    notes = [
        (total, f"area {total:,.0f}" if total >= 1000 else f"area {total:.3g}"),
        (value("decibans"), f"{value('decibans'):,.0f} decibans"),
        (padj, "adj. p < 1e-300" if padj < 1e-300 else f"adj. p = {padj:.2g}"),
    ]
    detail = ", ".join(text for number, text in notes if not np.isnan(number)) or "not tested"
    row = stored.comparisons.iloc[comparison]
    plain = len(stored.comparisons) == 1 and (row["reference"] or row["group"] == "all")
    return detail if plain else f"{comparison_title(stored, comparison)}\n{detail}"


def discoveries(stored: Stored, comparisons: Ints) -> tuple[Bools, str]:
    """As comparisons by genes, and the rule in words."""
    if stored.tool == "bayes_factors":
        return stored.statistic("decibans", comparisons) > DECISIVE, f"over {DECISIVE} decibans"
    return stored.statistic("padj", comparisons) < ALPHA, f"adj. p < {ALPHA}"


def recall_each(stored: Stored, genes: Ints, comparisons: Ints) -> list[tuple[Recalled, Floats]]:
    """For each gene, the samples in the level of its comparison, and its values in them."""
    found, levels = {}, stored.levels[comparisons]
    for level in np.unique(levels):
        own = np.unique(genes[levels == level])
        recalled = recall(stored, own, level)
        found |= {(level, g): (recalled, v) for g, v in zip(own, recalled.values.T, strict=True)}
    return [found[pair] for pair in zip(levels, genes, strict=True)]


def sides_of(recalled: Recalled, stored: Stored, comparison: int) -> Any:
    """Each sample's group, or "rest" if that is how the comparison sees it."""
    row, labels = stored.comparisons.iloc[comparison], recalled.table.group.text()
    against_rest = stored.against_rest and row["reference"] == "rest"
    return np.where(labels == row["group"], labels, "rest") if against_rest else labels


def group_colours(stored: Stored) -> dict[str, Any]:
    """As scanpy would colour the groups, without writing to `.uns`."""
    adata, groupby, labels = stored.adata, stored.params["groupby"], list(stored.entry["groups"])
    palette, everyone = in_memory(adata.uns.get(f"{groupby}_colors")), labels
    if groupby is not None and groupby in adata.obs.columns:
        held = column(adata, groupby, "groupby")
        is_categorical = isinstance(held.dtype, pd.CategoricalDtype)
        everyone = [*map(str, held.cat.categories)] if is_categorical else as_factor(held).labels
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
    colours = {label: palette[place[label] % len(palette)] for label in labels}
    return colours | {"rest": GREY} if stored.against_rest else colours


def value_name(stored: Stored) -> str:
    if stored.params["counts"]:
        return "log2 counts per million" if "scale" in stored.entry else "log2 normalised counts"
    return "log expression" if "log1p" in stored.adata.uns else "expression"


def effect_name(stored: Stored) -> str:
    name = "log2 fold change" if stored.params["counts"] else f"difference in {value_name(stored)}"
    return f"mean {name}" if stored.has_curves else name


def analysed_name(stored: Stored) -> str:
    change = stored.params.get("baseline") is not None
    return "change in " * change + value_name(stored)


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
    label_ticks(ax, knots["position"], labels, slanted=sum(map(len, labels)) > 22)
