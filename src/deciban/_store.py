"""Results in an AnnData: the only code that knows stored names and the format version."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from ._messages import listed, not_found
from ._study.arguments import as_list
from ._study.columns import find_labels
from ._types import Floats, Ints
from .stats.tails import benjamini_hochberg

FORMAT = 1
DEFAULT_KEYS = {"bayes_factors": "bayes", "rvm_test": "rvm", "area_between_curves": "area"}
RANKED_BY = {
    "bayes_factors": "decibans",
    "rvm_test": "log10_pvalue",
    "area_between_curves": "log10_pvalue",
}
STATISTICS = {
    "bayes_factors": (
        "decibans", "log10", "effect", "decibans_mean", "decibans_variance", "probability",
    ),
    "rvm_test": (
        "statistic", "pvalue", "padj", "log10_pvalue", "variance", "residual_variance",
        "prior_variance", "df", "effect", "effect_low", "effect_high",
    ),
    "area_between_curves": ("total", "signed", "mean_gap", "pvalue", "padj", "log10_pvalue"),
}  # fmt: skip


@dataclass(frozen=True)
class Result:
    """What a tool found, ready to be written."""

    tool: str
    params: dict[str, Any]
    summary: dict[str, Any]
    """All that is not per gene."""
    statistics: dict[str, Floats]
    """As comparisons by genes, or as levels of `split_by` by genes."""
    arrays: dict[str, Floats]
    """Curves and gaps, as knots by genes."""


def claim(adata: Any, tool: str, key_added: Any, *, copy: bool) -> str:
    """The key to write under, once it is clear that writing will be possible."""
    if not isinstance(adata, AnnData):
        raise TypeError(
            f"The first argument must be an AnnData, not a {type(adata).__name__}. "
            "Build one with anndata.AnnData(table.T, obs=sample_sheet), or use deciban.stats."
        )
    if adata.isbacked and adata.is_view:
        raise ValueError(
            "A view of a backed AnnData cannot hold results. Pass the whole object, and select "
            "with mask_obs or mask_var."
        )
    if adata.isbacked and copy:
        raise ValueError(
            "A backed AnnData cannot be copied. Leave copy out: the file is not changed."
        )
    key = DEFAULT_KEYS[tool] if key_added is None else key_added
    if not isinstance(key, str) or not key.strip(". ") or "/" in key or "\\" in key:
        raise ValueError(f"key_added={key!r} cannot be saved to a file. Use text without slashes.")
    _refuse_taken(adata, key, [f"{key}_{RANKED_BY[tool]}"], [])
    return key


def write(adata: AnnData, key: str, result: Result) -> None:
    """Replace whatever was under `key`, wholly or not at all."""
    comparisons = result.summary["comparisons"]
    statistics = {
        name: result.statistics[name]
        for name in STATISTICS[result.tool]
        if name in result.statistics
    }
    matrices = dict(result.arrays)
    if len(comparisons["group"]) == 1:
        columns: dict[str, Any] = {name: values[0] for name, values in statistics.items()}
    else:
        columns = _strongest(result, statistics)
        matrices |= {name: values for name, values in statistics.items() if len(values) > 1}
    columns = {f"{key}_{name}": values for name, values in columns.items()}
    varm = {f"{key}_{name}": values.T for name, values in matrices.items()}
    owned = _refuse_taken(adata, key, list(columns), list(varm))
    entry = _saveable(
        {"format": FORMAT, "tool": result.tool, "params": result.params, **result.summary}
        | {"var_columns": list(columns), "varm_keys": list(varm), "obs_digest": obs_digest(adata)}
    )

    old = adata.var if isinstance(adata.var, pd.DataFrame) else adata.var.to_memory()
    kept = old.drop(columns=[name for name in owned["var_columns"] if name in old.columns])
    var = pd.concat([kept, pd.DataFrame(columns, index=old.index)], axis=1)
    before = adata.var, dict(adata.varm), adata.uns.get(key)
    try:
        adata.var = var  # also turns a view into an object of its own, so its parent is safe
        for name in owned["varm_keys"]:
            adata.varm.pop(name, None)
        adata.varm.update(varm)
        adata.uns[key] = entry
    except BaseException:
        adata.var, adata.varm = before[:2]
        adata.uns.pop(key, None) if before[2] is None else adata.uns.update({key: before[2]})
        raise


def obs_digest(adata: AnnData) -> str:
    """Changes when observations are dropped or reordered, which outdates what is stored for each."""
    names = adata.obs_names[:: adata.n_obs // 1000 + 1]
    return hashlib.sha256(
        "\n".join([str(adata.n_obs), *map(str, names.tolist())]).encode()
    ).hexdigest()[:16]


def _is_result(entry: Any) -> bool:
    return (
        isinstance(entry, Mapping) and "format" in entry and ("tool" in entry or "params" in entry)
    )


def _refuse_newer(key: str, entry: Mapping[str, Any]) -> None:
    if entry["format"] > FORMAT:
        raise ValueError(
            f"The result {key!r} has format {entry['format']}, and this version of deciban reads up "
            f"to format {FORMAT}. Upgrade deciban to use it."
        )


def _refuse_taken(
    adata: AnnData, key: str, columns: list[str], matrices: list[str]
) -> dict[str, list[str]]:
    """Raise if a name is in use by anything but an earlier result under `key`. Returns its names."""
    earlier = adata.uns.get(key)
    if ours := _is_result(earlier):
        _refuse_newer(key, earlier)
    owned = {part: list(earlier[part]) if ours else [] for part in ("var_columns", "varm_keys")}
    taken = {
        "uns": [key] if key in adata.uns and not ours else [],
        "var": [
            name
            for name in columns
            if name in adata.var.columns and name not in owned["var_columns"]
        ],
        "varm": [
            name for name in matrices if name in adata.varm and name not in owned["varm_keys"]
        ],
    }
    for place, names in taken.items():
        if names:
            raise ValueError(
                f"adata.{place} already has {listed(names)}, which is not part of a result under the "
                f"key {key!r} and will not be overwritten. Pass another key_added, or remove it."
            )
    return owned


def strength(tool: str, statistics: Mapping[str, Floats]) -> Floats:
    """What results are ranked by, as comparisons by genes. More is stronger."""
    values = statistics[RANKED_BY[tool]]
    if tool == "bayes_factors":
        return values
    if tool == "area_between_curves":
        return np.where(np.isnan(values).all(axis=1, keepdims=True), statistics["total"], -values)
    return -values


def _strongest(result: Result, statistics: dict[str, Floats]) -> dict[str, Any]:
    """The columns that show each gene's strongest comparison."""
    scores, comparisons = strength(result.tool, statistics), result.summary["comparisons"]
    if result.tool == "area_between_curves" and not np.isnan(statistics["pvalue"]).all():
        scores = -statistics["log10_pvalue"]  # an area is no match for a p-value
    direction = statistics.get("effect", statistics.get("signed"))
    top, genes = np.fmax.reduce(scores), np.arange(scores.shape[1])
    # Mirrored comparisons tie but for rounding. The first in which the gene is higher wins.
    rank = (scores >= top - 1e-9 * (1 + np.abs(top))).astype(np.uint8)
    rank <<= False if direction is None else direction > 0
    best = np.where(np.isnan(top), -1, rank.argmax(axis=0))
    tried = len(scores) - np.isnan(scores).sum(axis=0, dtype=np.int32)

    rows = np.maximum(best, 0)
    own, level = (
        row * len(genes) + genes for row in (rows, np.asarray(comparisons["level"])[rows])
    )
    columns: dict[str, Any] = {
        name: values.take(own if len(values) == len(scores) else level)
        for name, values in statistics.items()
    }
    if "padj" in columns:  # Bonferroni over a gene's comparisons, then over the genes as usual
        columns["padj"] = benjamini_hochberg(np.minimum(columns["pvalue"] * tried, 1))
    names = {"group": comparisons["group"]}
    if "splits" in result.summary:
        names["split"] = [result.summary["splits"][i] for i in comparisons["level"]]
    for name, labels in names.items():
        codes, categories = pd.factorize(np.array(labels, dtype=object))
        columns[name] = pd.Categorical.from_codes(np.append(codes, -1)[best], categories)
    return columns


def _saveable(value: Any) -> Any:
    """A copy made of what h5ad and zarr give back unchanged: dicts, arrays and scalars."""
    if isinstance(value, Mapping):
        if any(not isinstance(name, str) or "/" in name for name in value):
            return str(dict(value))
        return {name: _saveable(item) for name, item in value.items()}
    if value is None or np.isscalar(value):
        return value.item() if isinstance(value, np.generic) else value
    array = np.array(value)
    if not array.ndim:
        return _saveable(array.item()) if array.dtype != object else str(value)
    return np.array(value, dtype=object) if array.dtype.kind == "U" else array


class Stored:
    """A result as read back from an AnnData."""

    def __init__(self, adata: AnnData, key: str, *tools: str) -> None:
        known = [name for name, entry in adata.uns.items() if _is_result(entry)]
        if key not in known:
            maker = next((tool for tool, default in DEFAULT_KEYS.items() if default == key), None)
            advice = (
                f"Run deciban.tl.{maker} first." if maker else "" if known else "Run a tool first."
            )
            raise not_found("The result", key, "adata.uns", known, advice)
        self.adata, self.key, self.entry = adata, key, adata.uns[key]
        _refuse_newer(key, self.entry)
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

    def choose(self, group: Any, split: Any) -> Ints:
        """The comparisons of some groups and levels of `split_by`. None means all."""
        chosen = np.ones(len(self.comparisons), dtype=bool)
        for name, wanted in (("group", group), ("split", split)):
            if wanted is not None:
                labels = list(dict.fromkeys(self.comparisons.get(name, [])))
                place = f"the {'compared groups' if name == 'group' else 'levels'} of {self.key!r}"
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
        return values[
            self.comparisons["level"].to_numpy()[comparisons] if by_level else comparisons
        ]

    def strength(self, comparisons: Ints) -> Floats:
        names = {RANKED_BY[self.tool], "total"} & {*self.names}
        return strength(self.tool, {name: self.statistic(name, comparisons) for name in names})

    def strongest(self) -> Ints:
        """For each gene, the comparison that `.var` shows, or 0 if it has none."""
        if len(self.comparisons) == 1:
            return np.zeros(self.adata.n_vars, dtype=int)
        parts = [part for part in ("group", "split") if part in self.comparisons]
        index = pd.MultiIndex.from_frame(self.comparisons[parts])
        return np.maximum(
            index.get_indexer(pd.MultiIndex.from_arrays([self.column(p) for p in parts])), 0
        )

    @property
    def observations_unchanged(self) -> bool:
        return bool(self.entry["obs_digest"] == obs_digest(self.adata))
