"""Genes by name and by rank."""

from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData

from .._messages import listed, not_found
from .._store import Stored
from .._study.arguments import as_list
from .._study.columns import column
from .._types import Floats, Ints

Genes: TypeAlias = str | Sequence[str] | None
Labels: TypeAlias = Hashable | Sequence[Hashable] | None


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
    if not isinstance(name, str):
        return "Genes go by name, as in the column 'gene' of deciban.get.results."
    if name in adata.uns:
        return f"For the result of that name, pass key={name!r}."
    for key in adata.var.columns:
        if (column(adata, key, "", "var").astype(object) == name).any():
            return f"It is in adata.var[{key!r}]: pass gene_symbols={key!r}."
    return ""


def best_first(strength: Floats) -> Ints:
    """The order of the last axis, with ties in their own order and NaN last."""
    keys = np.fmin(-strength, np.finfo(float).max)
    order = np.argsort(keys)
    ranks = np.cumsum(np.diff(np.take_along_axis(keys, order, -1), prepend=-np.inf) > 0, axis=-1)
    # Much faster than a stable sort.
    return np.sort(ranks * keys.shape[-1] + order) % keys.shape[-1]


def top_genes(stored: Stored, count: int, comparisons: Ints) -> Ints:
    """The strongest genes in any of the comparisons."""
    strength = np.fmax.reduce(stored.strength(comparisons))
    if np.isnan(strength).all():
        raise ValueError(
            f"No gene has a value in the result {stored.key!r}. Check the subset, or run it again."
        )
    return best_first(strength)[: min(count, np.count_nonzero(~np.isnan(strength)))]
