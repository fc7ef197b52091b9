"""What the plots share: which comparisons to show, what is a discovery, and the colours."""

from collections.abc import Callable
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
import scanpy as sc

from .._store import Stored
from .._store.reading import in_memory
from .._study.columns import as_factor, column
from .._types import Bools, Floats, Ints
from ._style import GREY
from ._wording import comparison_title

MOST_COMPARISONS = 12  # comparisons get a panel each; more are folded into one
DECISIVE = 20  # decibans, or odds of 100 to 1, which Jeffreys called decisive
ALPHA = 0.05  # the customary false discovery rate


def strongest_of(stored: Stored, comparisons: Ints, genes: Ints) -> Ints:
    """Find each gene's strongest comparison, among the given ones."""
    if len(comparisons) == len(stored.comparisons):
        return stored.strongest()[genes]
    strength = np.nan_to_num(stored.strength(comparisons)[:, genes], nan=-np.inf)
    return comparisons[strength.argmax(axis=0)]


def comparison_panels(stored: Stored, comparisons: Ints, ax: Any) -> list[tuple[str, Ints]]:
    """Each panel's title and each gene's comparison in it. Too many fold into the strongest."""
    genes = np.arange(stored.adata.n_vars)
    if len(comparisons) > (MOST_COMPARISONS if ax is None else np.size(ax)):
        return [("each gene's strongest comparison", strongest_of(stored, comparisons, genes))]
    return [
        (comparison_title(stored, comparison), np.full(len(genes), comparison))
        for comparison in comparisons
    ]


def gather[Array: (Floats, Bools)](
    values_in: Callable[[Ints], Array], comparison_of_gene: Ints
) -> Array:
    """Pick each gene's value from the comparison that `comparison_of_gene` names for it.

    `values_in` gives a statistic of some comparisons, as comparisons by genes.
    """
    distinct, row = np.unique(comparison_of_gene, return_inverse=True)
    return values_in(distinct)[row, np.arange(len(row))]


def discoveries(stored: Stored, comparisons: Ints) -> tuple[Bools, str]:
    """Mark the discoveries, as comparisons by genes, and give the rule in words."""
    if stored.tool == "bayes_factors":
        return stored.statistic("decibans", comparisons) > DECISIVE, f"over {DECISIVE} decibans"
    return stored.statistic("padj", comparisons) < ALPHA, f"adj. p < {ALPHA}"


def group_colours(stored: Stored) -> dict[str, Any]:
    """Colour the groups as scanpy would, without writing to `.uns`."""
    adata, groupby, labels = stored.adata, stored.params["groupby"], list(stored.entry["groups"])
    palette, everyone = in_memory(adata.uns.get(f"{groupby}_colors")), labels
    if groupby is not None and groupby in adata.obs.columns:
        held = column(adata, groupby, "groupby")
        is_categorical = isinstance(held.dtype, pd.CategoricalDtype)
        everyone = [*map(str, held.cat.categories)] if is_categorical else as_factor(held).labels
    if isinstance(palette, dict):
        palette = [palette.get(label, GREY) for label in everyone]
    if palette is None or len(palette) < len(everyone):
        usual, more = mpl.rcParams["axes.prop_cycle"].by_key().get("color", []), sc.pl.palettes
        options = usual, more.default_20, more.default_28
        palette = next(
            (option for option in options if len(option) >= len(everyone)), more.default_102
        )
    place = {label: i for i, label in enumerate(dict.fromkeys([*everyone, *labels]))}
    colours = {label: palette[place[label] % len(palette)] for label in labels}
    return colours | {"rest": GREY} if stored.against_rest else colours
