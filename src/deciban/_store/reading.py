"""Reading a result back."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._messages import listed, not_found
from .._study.arguments import as_list
from .._study.columns import find_labels
from .._types import Floats, Ints
from .layout import (
    DEFAULT_KEYS,
    RANKED_BY,
    STATISTICS,
    is_result,
    obs_digest,
    refuse_newer,
    strength,
)


class Stored:
    """A result as read back from an AnnData."""

    def __init__(self, adata: AnnData, key: str, *tools: str) -> None:
        known = [name for name, entry in adata.uns.items() if is_result(entry)]
        if key not in known:
            maker = next((tool for tool, default in DEFAULT_KEYS.items() if default == key), None)
            advice = (
                f"Run deciban.tl.{maker or '...'} first" + ", or pass a key" * bool(known) + "."
            )
            raise not_found("The result", key, "adata.uns", known, advice)
        self.adata, self.key, self.entry = adata, key, adata.uns[key]
        refuse_newer(key, self.entry)
        self.tool, self.params = self.entry["tool"], self.entry["params"]
        if tools and self.tool not in tools:
            raise ValueError(
                f"The result {key!r} is from {self.tool}, and this needs one from "
                f"{' or '.join(tools)}. Pass its key."
            )
        lost = [name for name in self.entry["var_columns"] if name not in adata.var.columns]
        if lost := lost + [name for name in self.entry["varm_keys"] if name not in adata.varm]:
            raise ValueError(
                f"Parts of the result {key!r} are gone from .var or .varm: {listed(lost)}. "
                f"Run deciban.tl.{self.tool} again."
            )

    @property
    def names(self) -> list[str]:
        """Of the statistics that this result has."""
        return [
            name
            for name in STATISTICS[self.tool]
            if f"{self.key}_{name}" in self.entry["var_columns"]
        ]

    def table(self, name: str) -> pd.DataFrame:
        """One of the tables in `.uns`, with the label of each row's level of `split_by`."""
        table = pd.DataFrame(
            {column: np.asarray(values) for column, values in self.entry[name].items()}
        )
        if "splits" in self.entry and "level" in table:
            table["split"] = np.asarray(self.entry["splits"])[table["level"]]
        return table

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        return self.table("comparisons")

    @property
    def levels(self) -> Ints:
        """Of each comparison."""
        return self.comparisons["level"].to_numpy()

    def choose(self, group: Any, split: Any) -> Ints:
        """The comparisons of some groups and levels of `split_by`. None means all."""
        chosen = np.ones(len(self.comparisons), dtype=bool)
        for name, wanted in (("group", group), ("split", split)):
            if wanted is not None:
                labels = list(dict.fromkeys(self.comparisons.get(name, [])))
                place = f"the {'compared groups' if name == 'group' else 'levels'} of {self.key!r}"
                if (
                    name == "group"
                    and isinstance(wanted, str)
                    and wanted not in labels
                    and wanted in self.entry.get("splits", [])
                ):
                    raise ValueError(f"{wanted!r} is a level of split_by: pass split={wanted!r}.")
                found = find_labels(as_list(wanted), labels, f"{name}: the label", place)
                chosen &= self.comparisons[name].isin([labels[i] for i in found]).to_numpy()
        if not chosen.any():
            raise ValueError(f"The result {self.key!r} does not compare {group!r} in {split!r}.")
        return np.flatnonzero(chosen)

    @property
    def against_rest(self) -> bool:
        return bool(self.params["reference"] == "rest" and "rest" not in self.entry["groups"])

    def normalisation(self, level: int) -> str:
        return str(np.atleast_1d(self.entry["normalisation"])[level])

    def gaps(self, comparison: int, genes: Ints, name: str = "gap") -> tuple[Floats, Floats]:
        """The positions of a comparison's knots, and a value there as genes by knots."""
        knots = self.entry["gap_knots"]
        own = np.flatnonzero(np.asarray(knots["comparison"]) == comparison)
        return np.asarray(knots["position"])[own], self.array(name)[np.ix_(genes, own)]

    def array(self, name: str) -> Floats:
        """From `.varm`, with genes first."""
        return np.asarray(self.adata.varm[f"{self.key}_{name}"])

    def column(self, name: str) -> Floats:
        """From `.var`: the gene's only comparison, or its strongest."""
        return np.asarray(self.adata.var[f"{self.key}_{name}"])

    def statistic(self, name: str, comparisons: Ints) -> Floats:
        """As comparisons by genes."""
        if f"{self.key}_{name}" not in self.entry["varm_keys"]:
            return np.broadcast_to(self.column(name), (len(comparisons), self.adata.n_vars))
        values = self.array(name).T
        by_level = len(values) != len(self.comparisons)
        return values[self.levels[comparisons] if by_level else comparisons]

    def of_comparison(self, name: str, comparison: int) -> Floats:
        """One comparison's statistic, by genes."""
        return self.statistic(name, np.array([comparison]))[0]

    def strength(self, comparisons: Ints) -> Floats:
        names = {RANKED_BY[self.tool], "total"} & {*self.names}
        return strength(self.tool, {name: self.statistic(name, comparisons) for name in names})

    def strongest(self) -> Ints:
        """For each gene, the comparison that `.var` shows. If it has none, one that was made."""
        if len(self.comparisons) == 1:
            return np.zeros(self.adata.n_vars, dtype=int)
        parts = [part for part in ("group", "split") if part in self.comparisons]
        shown = pd.MultiIndex.from_arrays([self.column(part) for part in parts])
        found = pd.MultiIndex.from_frame(self.comparisons[parts]).get_indexer(shown)
        analysed = [bool(self.normalisation(level)) for level in self.levels]
        return np.where(found < 0, np.argmax(analysed), found)

    @property
    def observations_unchanged(self) -> bool:
        return bool(self.entry["obs_digest"] == obs_digest(self.adata))
