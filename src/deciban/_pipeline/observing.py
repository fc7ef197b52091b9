"""From what the pass read to the observations that a model is fitted to."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np

from .._reduce import Matrix, Plan, reduce
from .._study.curve_model import CurveModel
from .._study.group_model import GroupModel
from .._study.model import Model
from .._study.sample_curves import SampleSpline
from .._study.samples import SampleMeans
from .._study.study import Study
from .._types import Bools, Floats, Ints
from ..stats import counts
from ..stats.design import members
from ..stats.linear import LinearFit
from ..stats.moments import Moments, mostly_zero, varying
from ..stats.slabs import Observed, for_each_column, for_each_gene
from .reading import Normalisation, Reading
from .weights import Weights, check_voom, given_weights, voom


@dataclass(frozen=True)
class Data:
    observed: Observed
    normalisation: Normalisation
    size_factors: Floats | None
    """Of each unit if the normalisation is of samples, and otherwise of each observation."""
    linear: bool = False
    """Whether the values are normalised counts without a log, which is taken of their means."""

    def trend(self, asked: bool | None) -> Floats | None:
        """What the prior variance varies with, if it does."""
        if not (self.normalisation != "none" if asked is None else asked):
            return None
        mean = self.observed.moments.level
        return np.log(mean) if self.linear else mean


def observe(study: Study, model: Model, reading: Reading, order: int) -> Data:
    cohort, moments, kind = model.cohort, reading.moments, reading.normalisation
    factors, weights = reading.size_factors, given_weights(study, model)
    if with_voom := study.arguments.weights == "voom":
        check_voom(study, kind)

    def read(rows: Ints | slice, genes: Ints) -> Floats:
        values = study.source.matrix.dense(cohort.rows[rows], study.source.columns[genes])
        return (values if factors is None else values / factors[rows, None]) - moments.offset[genes]

    if cohort.unit is None and kind != "samples":  # the pass has summed the model's own strata
        observed = Observed(moments, partial(read, slice(None)), weights)
        return Data(observed, kind, factors, linear=kind == "cells")

    offset = moments.offset
    if isinstance(model, CurveModel) and model.splines is not None:
        values, flags = _heights(model.splines, moments, read), np.ones(len(offset), dtype=bool)
        if kind == "cells":
            values, offset = np.log2(1 + np.maximum(values + offset, 0)), np.zeros(len(offset))
    elif kind == "samples":
        values, flags, factors = _logged(study, model, moments, with_voom)
        offset = np.zeros(len(flags))
        weights = voom(cast(GroupModel, model), values, factors) if with_voom else weights
    else:
        values = _means(moments)
        flags = mostly_zero(values, offset)

    if isinstance(model, CurveModel) and model.changes is not None:
        # Changes need no offset, but the trend still goes by the gene's level.
        values, offset = model.changed(values), offset + np.nan_to_num(np.fmax.reduce(values))
    if isinstance(model, GroupModel) and model.sample_means is not None:
        values, weights = _sample_means(model.sample_means, values, weights)
    observed = _in_memory(values, offset, flags, model.strata, model.features, order)
    return Data(replace(observed, weights=weights), kind, factors)


def _logged(
    study: Study, model: Model, moments: Moments, with_voom: bool
) -> tuple[Floats, Bools, Floats]:
    """The samples' normalised log counts, the genes that are mostly zero, and the size factors."""
    unit, columns = model.cohort.unit, study.source.columns
    raw = _means(moments) * (1 if unit is None else np.bincount(unit)[:, None])
    has_replicates = model.cells.max() + 1 < len(model.cells)
    alike = model.cells if has_replicates else model.cohort.table.group.codes
    factors = counts.size_factors(raw, alike)
    raw = raw if raw.shape[1] == len(columns) else raw[:, columns]
    values = (counts.voom_values if with_voom else counts.log_counts)(raw, factors)
    constant = ~varying(raw)  # which size factors must not undo
    values[:, constant] = np.log2(1 + raw[:, constant])
    return values, mostly_zero(raw), factors


def _in_memory(
    values: Floats, offset: Floats, flags: Bools, strata: Ints, features: Floats | None, order: int
) -> Observed:
    if (strata == np.arange(len(strata))).all():
        centre = np.nan_to_num(values[0])
        moments = Moments.of_single(values - centre, centre)
    else:
        level = np.zeros(strata.max() + 1, dtype=int)
        plan = Plan(strata, level, np.arange(values.shape[1]), order, features)
        (moments,) = reduce(Matrix(values), plan).levels
    own = moments.offset
    moments = replace(moments, offset=own + offset, mostly_zero=flags)
    return Observed(moments, lambda genes: values[:, genes] - own[genes])


def _means(moments: Moments) -> Floats:
    return moments.mean if moments.n.all() else np.where(moments.n > 0, moments.mean, np.nan)


def _sample_means(stage: SampleMeans, values: Floats, weights: Weights) -> tuple[Floats, Weights]:
    in_sample = members(stage.sample)
    maps = np.eye(in_sample.shape[0], stage.design.matrix.shape[1])[None]

    def adjusted(fit: LinearFit, _: Ints) -> dict[str, Floats]:
        # Holes may leave the samples' common level open, but must not their differences.
        present = in_sample @ fit.n > 0
        comparable = fit.estimable(maps - maps[0, present.argmax(axis=0), None]) | ~present
        return {"mean": np.where(present & comparable.all(axis=0), fit.estimate(maps), np.nan)}

    means = for_each_column(stage.design, values, adjusted)["mean"]
    if weights is None:
        return means, None
    return means, lambda genes: (in_sample @ weights(genes)) / in_sample.sum(axis=1)[:, None]


def _heights(
    splines: list[SampleSpline], moments: Moments, read: Callable[[Ints, Ints], Floats]
) -> Floats:
    """Each sample's curve at the knots that it supports, as rows by genes."""

    def heights(maps: Floats, fit: LinearFit, _: Ints) -> dict[str, Floats]:
        return {"height": np.where(fit.estimable(maps), fit.estimate(maps), np.nan)}

    parts, start = [], 0
    for spline in splines:
        strata = slice(start, start := start + len(spline.design.sizes))
        maps = np.eye(spline.design.matrix.shape[1])[None, spline.knots]
        if len(spline.knots):
            own = Observed(moments.of_strata(strata), partial(read, spline.rows))
            parts.append(for_each_gene(spline.design, own, partial(heights, maps))["height"])
    return np.concatenate(parts)
