"""One pass over the matrix for all models, and the decision whether it holds counts."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from .._messages import listed
from .._reduce import Plan, Reduction, reduce
from .._study import limits
from .._study.curve_model import CurveModel
from .._study.model import Model
from .._study.study import Study
from .._types import Floats, Ints
from ..stats.moments import Moments

Normalisation = Literal["none", "samples", "cells"]

MIN_COUNTED_GENES = 100  # fewer whole numbers are not taken for counts unasked
MANY = 50  # observations, from which shallow libraries are cells
SHALLOW = 10  # counts for each gene, on average
SURELY_CELLS = 5_000  # observations, however deep


class EmptyLibrariesError(Exception):
    """Some observations have no counts, and the models have to be planned without them."""

    def __init__(self, empty: Floats) -> None:
        self.empty = empty


@dataclass(frozen=True)
class Reading:
    moments: Moments
    """By the model's strata if the observations are analysed as they are, otherwise by unit."""
    normalisation: Normalisation
    size_factors: Floats | None = None
    """Of cells. Those of samples are found after the pass."""


def read(study: Study, models: list[Model], order: int) -> list[Reading]:
    """The first values suggest whether they are counts. A wrong guess costs a second pass."""
    asked, matrix = study.arguments.counts, study.source.matrix
    if asked or (
        asked is None and matrix.shape[1] >= MIN_COUNTED_GENES and matrix.looks_like_counts()
    ):
        kinds = [_normalisation(model, depth=0) for model in models]
        reduction = _pass(study, models, kinds, order)
        if asked and reduction.libraries.negative:
            raise ValueError(
                f"counts=True, but {study.source.name} has negative values. Pass the layer that "
                "holds raw counts, or leave counts out."
            )
        if asked or reduction.libraries.are_counts:
            return _counts(study, models, kinds, reduction)
    reduction = _pass(study, models, ["none"] * len(models), order)
    return [Reading(moments, "none") for moments in reduction.levels]


def _normalisation(model: Model, depth: float) -> Normalisation:
    if isinstance(model, CurveModel) and model.splines is not None:
        return "cells"
    count = len(model.cohort.rows) if model.cohort.unit is None else 0
    return "cells" if count > SURELY_CELLS or (count >= MANY and depth < SHALLOW) else "samples"


def _counts(
    study: Study, models: list[Model], guessed: list[Normalisation], reduction: Reduction
) -> list[Reading]:
    totals, n_columns = reduction.libraries.totals, study.source.matrix.shape[1]
    used = np.zeros(len(totals), dtype=bool)
    used[np.concatenate([model.cohort.rows for model in models])] = True
    if (empty := used & (totals == 0)).any():
        raise EmptyLibrariesError(empty)
    kinds = [_normalisation(m, np.median(totals[m.cohort.rows]) / n_columns) for m in models]
    if kinds != guessed:
        reduction = _pass(study, models, kinds, 2)
    readings = []
    for model, kind, moments in zip(models, kinds, reduction.levels, strict=True):
        if kind == "samples":
            readings.append(Reading(moments, kind))
            continue
        if len(moments.offset) > len(study.source.columns):
            moments = moments.select(study.source.columns)
        own = totals[model.cohort.rows]
        typical = np.exp(np.log(own).mean())
        # Every gene is guarded: a cell's variance depends on its depth, which groups may differ in.
        moments = replace(moments.scale(typical), mostly_zero=np.ones(len(moments.offset), bool))
        if model.cohort.unit is None:
            moments = _keep_constant(moments, typical / own)
        readings.append(Reading(moments, kind, own / typical))
    return readings


def _keep_constant(moments: Moments, scale: Floats) -> Moments:
    """Undo the normalising of genes with one count throughout, which then vary just as `scale`."""
    count = moments.level / scale.mean()
    expected = count**2 * scale.var() * len(scale)
    constant = (count > 0) & (np.abs(moments.between + moments.within - expected) < 1e-9 * expected)
    if not constant.any():
        return moments
    return replace(
        moments,
        mean=moments.mean * ~constant,
        m2=moments.m2 * ~constant,
        slopes=moments.slopes * ~constant,
        offset=np.where(constant, count, moments.offset),
    )


def _strata(model: Model, kind: Normalisation) -> tuple[Ints, Floats | None]:
    """The stratum and the features of each of the cohort's observations."""
    cohort = model.cohort
    if isinstance(model, CurveModel) and model.splines is not None:
        strata = np.empty(len(cohort.rows), int)
        features = np.zeros((len(cohort.rows), 1))
        start = 0
        for spline in model.splines:
            strata[spline.rows] = start + spline.design.stratum
            start += len(spline.design.sizes)
            if spline.design.features is not None:
                features[spline.rows] = spline.design.features[:, :1]
        return strata, features
    if cohort.unit is not None:
        return cohort.unit, None
    return (
        (np.arange(len(cohort.rows)), None) if kind == "samples" else (model.strata, model.features)
    )


def _pass(study: Study, models: list[Model], kinds: list[Normalisation], order: int) -> Reduction:
    source, (n_obs, n_columns) = study.source, study.source.matrix.shape
    parts = [_strata(model, kind) for model, kind in zip(models, kinds, strict=True)]
    counts = [strata.max() + 1 for strata, _ in parts]
    n_features = max(0 if features is None else features.shape[1] for _, features in parts)
    stratum, features = np.full(n_obs, -1), np.zeros((n_obs, n_features))
    normalise = np.zeros(n_obs, dtype=bool)
    for model, kind, (own, own_features), end in zip(
        models, kinds, parts, np.cumsum(counts), strict=True
    ):
        rows = model.cohort.rows
        stratum[rows], normalise[rows] = own + (end - own.max() - 1), kind == "cells"
        if own_features is not None:
            features[rows, : own_features.shape[1]] = own_features

    if "none" not in kinds:
        unpooled = (
            kind == "cells" and m.cohort.unit is None for m, kind in zip(models, kinds, strict=True)
        )
        order = 2 if any(unpooled) else 1
    plan = Plan(
        stratum=stratum,
        level=np.repeat(np.arange(len(models)), counts),
        genes=np.arange(n_columns) if "samples" in kinds else source.columns,  # for size factors
        order=order,
        features=features if n_features else None,
        libraries="none" not in kinds,
        normalise=normalise if normalise.any() else None,
    )
    size = sum(counts) * len(plan.genes) * max(plan.n_sums, 4 * (order == 1))
    what = f"sums, for {sum(counts):,} samples or distinct rows of the design"
    limits.check(what, size, limits.MAX_SUMS, limits.FEWER_GENES)
    reduction = reduce(source.matrix, plan)
    if reduction.infinite.any() or np.isinf(reduction.libraries.totals).any():
        columns = listed(plan.genes[reduction.infinite], 3).replace("'", "")
        raise ValueError(
            f"{source.name} has infinite values{f' (in columns {columns})' if columns else ''}, as "
            "the log of zero gives -inf. Use log1p, or set them to NaN, which counts as missing."
        )
    return reduction
