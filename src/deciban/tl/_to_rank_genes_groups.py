from typing import Any

import numpy as np
from anndata import AnnData
from scipy import special

from .._store import Stored
from .._types import Floats, Ints
from ..get._genes import best_first
from ..stats.tails import LN10, benjamini_hochberg


def to_rank_genes_groups(
    adata: AnnData,
    key: str,
    *,
    key_added: str = "rank_genes_groups",
    n_genes: int | None = None,
    log_base: float | None = None,
    split: str | None = None,
) -> None:
    """Write a result in the layout of :func:`scanpy.tl.rank_genes_groups`, for scanpy's plots.

    Scores are signed, and genes that are higher in the group come first. They are z-scores
    for `rvm_test`, decibans above zero for `bayes_factors`, and -log10 p for areas. The p-value
    of a Bayes factor K is min(1, 1 / K).

    Parameters
    ----------
    adata
        Holds the result.
    key
        The result's key.
    key_added
        The key in `.uns` to write.
    n_genes
        How many genes to keep for each group. None keeps all.
    log_base
        The base of the data's logarithm, by which effects become log2 fold changes. None takes it
        from `.uns["log1p"]`, or else as natural. Effects of counts are in log2 already.
    split
        With `split_by`, the level to write.

    Examples
    --------
    >>> import scanpy as sc
    >>> adata = db.datasets.simulate_time_course()
    >>> db.tl.rvm_test(adata, "condition", covariates="time")
    >>> db.tl.to_rank_genes_groups(adata, "rvm", log_base=2)
    >>> sc.get.rank_genes_groups_df(adata, "treated").columns.tolist()
    ['names', 'scores', 'logfoldchanges', 'pvals', 'pvals_adj']
    """
    stored = Stored(adata, key)
    chosen = _comparisons(stored, split)
    if key_added == key or "format" in adata.uns.get(key_added, {}):
        raise ValueError(
            f"key_added={key_added!r} would overwrite a result of deciban. Choose another."
        )
    if n_genes is not None and n_genes < 1:
        raise ValueError(f"n_genes must be 1 or more, not {n_genes}.")
    scores, effect, pvalues = _scored(stored, chosen)
    effect = effect * _to_log2(stored, log_base)
    padj = (
        benjamini_hochberg(pvalues)
        if "padj" not in stored.names
        else stored.statistic("padj", chosen)
    )

    # scanpy cannot take NaN, so genes without a test sit in the middle, with no evidence.
    tested = ~np.isnan(scores)
    scores, effect = np.where(tested, scores, 0), np.where(tested, effect, 0)
    order = best_first(np.where(scores == 0, 1e-30 * effect, scores))[:, :n_genes]
    fields = {
        "names": np.broadcast_to(adata.var_names.to_numpy(dtype=object), scores.shape),
        "scores": scores.astype(np.float32),
        "logfoldchanges": effect.astype(np.float32),
        "pvals": np.fmin(pvalues, 1),
        "pvals_adj": np.fmin(padj, 1),
    }
    comparisons, params = stored.comparisons.iloc[chosen], stored.params
    entry: dict[str, Any] = {
        name: np.rec.fromarrays(
            [row.take(genes) for row, genes in zip(values, order, strict=True)],
            dtype=[(group, values.dtype) for group in comparisons["group"]],
        )
        for name, values in fields.items()
    }
    entry["params"] = {
        "groupby": params["groupby"],
        "reference": comparisons["reference"].iloc[0],
        "method": stored.tool,
        "use_raw": bool(params["use_raw"]),
        "layer": params.get("layer"),
        "corr_method": "benjamini-hochberg",
    }
    adata.uns = {**adata.uns, key_added: entry}


def _comparisons(stored: Stored, split: str | None) -> Ints:
    chosen = stored.choose(None, split)
    comparisons = stored.comparisons.iloc[chosen]
    if comparisons["level"].nunique() > 1:
        raise ValueError(
            "scanpy's layout has one list for each group, and this result has one for each level "
            f"of {stored.params['split_by']!r} too. Pass split=, and a key_added for each level."
        )
    if (comparisons["reference"] == "").any():
        raise ValueError(
            "scanpy's layout needs each group compared with a reference, but this result tests "
            "several groups at once, or a term of a design. Run the tool with reference='rest' "
            "or a label."
        )
    if len(chosen) > 500:  # HDF5 limits the size of a structured type
        raise ValueError(
            f"scanpy's layout cannot be saved with {len(chosen):,} groups. Run the tool with up to "
            "500 `groups`, or use deciban.get.results."
        )
    return chosen


def _scored(stored: Stored, chosen: Ints) -> tuple[Floats, Floats, Floats]:
    """Signed scores, effects and p-values, as comparisons by genes."""

    def get(name: str) -> Floats:
        return stored.statistic(name, chosen)

    if stored.tool == "area_between_curves":
        effect = get("signed") / np.where(get("total") > 0, get("total"), np.inf) * get("mean_gap")
        return np.sign(effect) * stored.strength(chosen), effect, get("pvalue")
    effect = get("effect")
    if stored.tool == "bayes_factors":
        evidence = np.maximum(get("decibans"), 0)
        return np.sign(effect) * evidence, effect, 10 ** (-evidence / 10)
    # The z-score of the p-value: F itself would put mostly-zero genes too high.
    z = -special.ndtri_exp(get("log10_pvalue") * LN10 - np.log(2))
    return np.sign(effect) * z, effect, get("pvalue")


def _to_log2(stored: Stored, log_base: float | None) -> float:
    if stored.params["counts"]:
        return 1.0
    base = stored.adata.uns.get("log1p", {}).get("base") if log_base is None else log_base
    if base is not None and not base > 1:
        raise ValueError(f"log_base must be above 1, such as 2, 10 or math.e, not {base!r}.")
    return float(np.log2(np.e if base is None else base))
