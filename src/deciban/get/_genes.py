"""Genes by name and by rank."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._messages import listed, not_found
from .._store import Stored
from .._study.arguments import as_list
from .._study.columns import column
from .._types import Ints
from ._marker_scores import group_markers
from ._ranking import best_first, best_in_turns

type Genes = str | Sequence[str] | None
type Labels = Hashable | Sequence[Hashable] | None


def gene_names(adata: AnnData, gene_symbols: str | None) -> pd.Index:
    """A name for each gene: its symbol or, where it has none, its entry in `.var_names`."""
    if gene_symbols is None:
        return adata.var_names
    symbols = column(adata, gene_symbols, "gene_symbols", "var").astype(object)
    missing = (symbols.isna() | (symbols == "")).to_numpy()
    return pd.Index(np.where(missing, adata.var_names, symbols.astype(str)))


def find_genes(adata: AnnData, genes: Any, gene_symbols: str | None, *, unique: bool) -> Ints:
    """The positions of named genes. Unless `unique`, a name gives every gene that has it."""
    if genes is None:
        return np.arange(adata.n_vars)
    wanted, names = as_list(genes), gene_names(adata, gene_symbols)
    positions, missing = names.get_indexer_non_unique(pd.Index(wanted, dtype=object))
    if len(missing):
        name = wanted[missing[0]]
        place = f"adata.var[{gene_symbols!r}]" if gene_symbols else "adata.var_names"
        raise not_found("The gene", name, place, names, _advice(adata, name))
    if unique and len(positions) > len(wanted):
        repeated = names[names.duplicated() & names.isin(wanted)].unique()
        fix = "their names in adata.var_names" if gene_symbols else "adata.var_names_make_unique()"
        raise ValueError(
            f"The name {listed(repeated)} is ambiguous: several genes have it. Use {fix}."
        )
    return positions


def _advice(adata: AnnData, name: Any) -> str:
    """What the user may have meant by a name that no gene has."""
    if not isinstance(name, str):
        return "Genes go by name, as in the column 'gene' of deciban.get.results."
    if name in adata.uns:
        return f"For the result of that name, pass key={name!r}."
    for key in adata.var.columns:
        if (column(adata, key, "", "var").astype(object) == name).any():
            return f"It is in adata.var[{key!r}]: pass gene_symbols={key!r}."
    return ""


def with_var_columns(
    table: pd.DataFrame, adata: AnnData, genes: Ints, var_keys: str | Sequence[str]
) -> pd.DataFrame:
    """Add columns of `.var` after a table's `gene`. `genes` is each row's position in `.var`.

    A column whose name the table already has, such as scanpy's `mean`, gets the prefix `var_`.
    """
    for place, key in enumerate(dict.fromkeys(as_list(var_keys)), 1):
        values = column(adata, key, "var_keys", "var").array.take(genes)
        table.insert(place, f"var_{key}" if key in table else key, values)
    return table


def top_genes(stored: Stored, count: int, comparisons: Ints) -> Ints:
    """The positions of the genes that a plot shows by default, best first.

    Against the rest, the groups take turns to give their best markers. Otherwise, and if the
    markers run out, they are the genes with the strongest evidence in any of the comparisons.
    """
    strength = np.fmax.reduce(stored.strength(comparisons))
    if np.isnan(strength).all():
        raise ValueError(
            f"No gene has a value in the result {stored.key!r}. Check the subset, or run it again."
        )
    genes = best_first(strength)[: min(count, np.count_nonzero(~np.isnan(strength)))].tolist()
    if stored.against_rest:
        genes = [*best_in_turns(group_markers(stored, comparisons).scores, count), *genes]
    return np.array(list(dict.fromkeys(genes))[:count], dtype=np.intp)
