"""The areas between the groups' curves, and their significance."""

from dataclasses import dataclass

import numpy as np

from .._types import Floats, Ints
from .area import absolute_area, area_of
from .area_noise import Independent, Repeated
from .clusters import Repeats
from .curves import Curve, Layout
from .design import Design
from .linear import LinearFit
from .prior import VariancePrior
from .slabs import Observed, for_each_gene
from .tails import significance


@dataclass(frozen=True)
class AreaTest:
    statistics: dict[str, Floats]
    """As comparisons by genes."""
    curves: dict[str, Floats]
    """`mean`, `se` and `n`, as the knots of all curves by genes."""
    gaps: dict[str, Floats]
    """`gap` and `se`, as the knots of all comparisons by genes, and `df` by comparison."""
    prior: VariancePrior


def compare_curves(
    design: Design,
    layout: Layout,
    observed: Observed,
    *,
    repeats: Repeats | None,
    log2: bool,
    trend: Floats | None,
    seed: int,
) -> AreaTest:
    """Compare curves. `repeats` describes the samples, if they are measured repeatedly."""
    complete = layout.gaps(layout.curves(LinearFit.blank(design), log2=False))
    linearised = log2 and layout.baseline is not None
    noise = (
        Independent(complete, seed, linearised=linearised)
        if repeats is None
        else Repeated(complete, design, repeats)
    )

    def examine(fit: LinearFit, genes: Ints) -> dict[str, Floats]:
        curves, varies = layout.curves(fit, log2=log2), observed.moments.varies[genes]
        offset = fit.offset if layout.baseline is None and not log2 else 0
        variances, noises = noise.examine(fit, curves, gaps := layout.gaps(curves))
        described = [_described(c, offset, own) for c, own in zip(curves, variances, strict=True)]
        compared = [_measured(*gap, varies) | own for gap, own in zip(gaps, noises, strict=True)]
        found = _joined(described, len(genes)) | _joined(compared, len(genes))
        return found | {"ss": fit.ss, "residual_df": fit.df}

    per_gene = noise.per_gene(max(map(len, layout.all_knots)), len(design.rows))
    found = for_each_gene(design, observed, examine, per_gene=per_gene)
    prior, variance, df, log_p = noise.test(found, observed.moments, trend)

    # At each knot, the band is at least as wide as the gene's variance over the whole axis says.
    by_knot = np.repeat(variance, [len(gap.knots) for gap, _ in complete], axis=0)
    se = np.sqrt(np.fmax(found["knot_variance"], found["knot_unscaled"] * by_knot))
    se = np.where(np.isnan(by_knot), np.nan, se * found["knot_stretch"])
    areas = {name: found[name] for name in ("total", "signed", "mean_gap")}
    return AreaTest(
        areas | significance(np.where(np.isnan(areas["total"]), np.nan, log_p)),
        {name: found[name] for name in ("mean", "se", "n")},
        {"gap": found["gap"], "se": se, "df": np.broadcast_to(df, variance.shape)},
        prior,
    )


def _described(curve: Curve, offset: Floats | float, variances: Floats) -> dict[str, Floats]:
    known = np.where(curve.known, 1, np.nan)
    se = np.sqrt(variances) * (curve.stretch * known)
    return {"mean": (curve.shown + offset) * known, "se": se, "n": curve.n}


def _measured(gap: Curve, widths: Floats, varies: Floats) -> dict[str, Floats]:
    shown = gap.shown if varies.all() else gap.shown * varies  # constant genes have no rounding
    area, same = area_of(shown, widths), gap.shown is gap.mean
    return {
        "total": area.total[None],
        "signed": area.signed[None],
        "mean_gap": area.mean_gap[None],
        "tested_area": (area.total if same else absolute_area(gap.mean, widths))[None],
        "gap": shown if gap.known.all() else np.where(gap.known, shown, np.nan),
        # Stretching the error like the gap keeps their ratio as it was tested.
        "knot_stretch": np.ones((len(shown), 1)) if same else np.nan_to_num(abs(shown / gap.mean)),
    }


def _joined(parts: list[dict[str, Floats]], n_genes: int) -> dict[str, Floats]:
    """Stack each name's arrays. They stay shared by the genes if all of them are."""
    joined = {}
    for name in parts[0]:
        width = n_genes if any(part[name].shape[1] > 1 for part in parts) else 1
        arrays = [np.broadcast_to(part[name], (len(part[name]), width)) for part in parts]
        joined[name] = np.concatenate(arrays) if len(arrays) > 1 else arrays[0]
    return joined
