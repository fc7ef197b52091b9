"""What follows from a stored result, as comparisons by genes, and the comparisons' labels."""

import numpy as np
from scipy import special

from .._store import Stored
from .._types import Floats, Ints
from ..stats.tails import LN10, benjamini_hochberg
from ._genes import best_first

OF_GROUPS = ("mean", "mean_reference", "detected", "detected_reference")
_LEAST_SCORE = 1e-12  # so that even a p-value of 1 has a sign


def available(stored: Stored) -> list[str]:
    """The stored statistics, and those that follow from them."""
    directed = "effect" in stored.names or "signed" in stored.names
    grouped = stored.has_group_means and (stored.comparisons["reference"] != "").any()
    return [*stored.names, *["score"] * directed, *(OF_GROUPS if grouped else ())]


def derived(stored: Stored, name: str, comparisons: Ints) -> Floats:
    """Any that is `available`, or a p-value of a Bayes factor K, which is min(1, 1 / K)."""
    if name in stored.names:
        return stored.statistic(name, comparisons)
    if name == "score":
        return scores(stored, comparisons, best_first(stored.strength(comparisons)))
    if name == "pvalue":
        return 10 ** (-np.maximum(stored.statistic("decibans", comparisons), 0) / 10)
    if name == "padj":
        return benjamini_hochberg(derived(stored, "pvalue", comparisons))
    rows, levels = stored.comparisons.iloc[comparisons], stored.levels[comparisons]
    groups = rows["group"].where(rows["reference"] != "", "")  # a contrast's name is no group
    if not name.endswith("_reference"):
        return stored.of_groups(name, groups, levels)
    name = name.removesuffix("_reference")
    values = stored.of_groups(name, rows["reference"], levels)
    if stored.against_rest:
        rest = (rows["reference"] == "rest").to_numpy()
        values[rest] = stored.of_all(name, levels[rest], but=groups[rest])
    return values


def require_direction(stored: Stored) -> None:
    if "score" not in available(stored):
        raise ValueError(
            f"The result {stored.key!r} tests several degrees of freedom at once, so it has no "
            "effect to plot or to sign by. Run the tool with a reference, or a single contrast."
        )


def effects(stored: Stored, comparisons: Ints) -> Floats:
    """For curves, the mean of the signed gap. For a curve about its own mean, its trend."""
    require_direction(stored)
    if "effect" in stored.names:
        return stored.statistic("effect", comparisons)
    if stored.is_centred:
        return np.array(
            [_trend(*stored.gaps(own, np.arange(stored.adata.n_vars))) for own in comparisons]
        )
    signed, total, mean_gap = (
        stored.statistic(name, comparisons) for name in ("signed", "total", "mean_gap")
    )
    return signed / np.where(total > 0, total, np.inf) * mean_gap


def _trend(x: Floats, gaps: Floats) -> Floats:
    """How far a straight line through each gene's knots rises over the axis."""
    if len(x) < 2:
        return np.full(len(gaps), np.nan)
    along = (x - x.mean()) / np.ptp(x)
    rise = np.nan_to_num(gaps) @ along / (along @ along)
    return np.where(np.isnan(gaps).all(axis=1), np.nan, rise)


def scores(stored: Stored, comparisons: Ints, order: Ints) -> Floats:
    """The signed z of the p-value, or of 1 / (1 + K). Ties are parted in the `order` of ranks."""
    if stored.tool == "bayes_factors":
        log_p = special.log_expit(-stored.statistic("log10", comparisons) * LN10)
    else:
        log_p = stored.statistic("log10_pvalue", comparisons) * LN10
    sizes = np.maximum(-special.ndtri_exp(log_p - np.log(2)), _LEAST_SCORE)
    # Positive floats are ordered as their bits are, so a tie moves to the next float up.
    rising, steps = order[:, ::-1], np.arange(order.shape[1])
    bits = np.take_along_axis(np.nan_to_num(sizes), rising, 1).view(np.int64)
    bits = np.maximum.accumulate(bits - steps, axis=1) + steps
    np.put_along_axis(sizes, rising, bits.view(float), 1)
    signs = np.where(effects(stored, comparisons) < 0, -1, 1)
    return np.where(np.isnan(log_p), np.nan, signs * sizes)


def references_differ(stored: Stored) -> bool:
    return bool(stored.comparisons["reference"].nunique() > 1)


def comparison_labels(stored: Stored, *, in_full: bool = False) -> list[str]:
    """Such as "b vs a in T cells". Unless `in_full`, a reference that all share is left out."""
    rows = stored.comparisons
    labels = rows["group"]
    if in_full or references_differ(stored):
        labels = labels.where(rows["reference"] == "", labels + " vs " + rows["reference"])
    return (labels + " in " + rows["split"] if "split" in rows else labels).tolist()
