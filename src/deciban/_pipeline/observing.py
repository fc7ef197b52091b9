"""From what the pass read to the observations that a model is fitted to."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from .._reduce import Matrix, Plan, reduce
from .._study.curve_model import CurveModel
from .._study.group_model import GroupModel
from .._study.model import Model
from .._study.sample_curves import SampleSpline
from .._study.samples import SampleMeans
from .._study.source import read_columns
from .._study.study import Study
from .._types import Bools, Floats, Ints
from ..stats import counts
from ..stats.design import Design, members
from ..stats.linear import LinearFit
from ..stats.moments import Moments, mostly_zero
from ..stats.slabs import Observed, for_each_gene
from .reading import Normalisation, Reading

Weights = Callable[[Ints], Floats] | None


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
        moments = self.observed.moments
        mean = moments.grand_mean + moments.offset
        return np.log(mean) if self.linear else mean


def observe(study: Study, model: Model, reading: Reading, order: int) -> Data:
    cohort, moments, factors = model.cohort, reading.moments, reading.size_factors
    kind, weights = reading.normalisation, _given_weights(study, model)
    voom = study.arguments.weights == "voom"
    if voom and kind != "samples":
        raise ValueError(
            f"weights='voom' needs raw counts, and {study.source.name} does not hold any. "
            "Pass their layer, or counts=True for estimated counts."
            if kind == "none"
            else "weights='voom' is for samples, not for many shallow cells. Pass sample_key, "
            "to pool each donor's cells, or leave weights out."
        )

    def read(genes: Ints, rows: Ints | slice = slice(None)) -> Floats:
        values = study.source.matrix.dense(cohort.rows[rows], study.source.columns[genes])
        return (values if factors is None else values / factors[rows, None]) - moments.offset[genes]

    offset, flags = moments.offset, None
    if isinstance(model, CurveModel) and model.splines is not None:
        values = _heights(model.splines, moments, read)
        if kind == "cells":
            values, offset = np.log2(1 + np.maximum(values + offset, 0)), np.zeros(len(offset))
        flags = np.ones(len(offset), dtype=bool)
    elif kind == "samples":
        raw = _means(moments) * (1 if cohort.unit is None else np.bincount(cohort.unit)[:, None])
        factors = counts.size_factors(raw, _replicates(model))
        raw = raw if raw.shape[1] == len(study.source.columns) else raw[:, study.source.columns]
        offset, flags = np.zeros(raw.shape[1]), mostly_zero(raw)
        values = counts.voom_values(raw, factors) if voom else counts.log_counts(raw, factors)
        constant = ~(np.fmax.reduce(raw) > np.fmin.reduce(raw))  # which size factors must not undo
        values[:, constant] = np.log2(1 + raw[:, constant])
        weights = _voom(model, values, factors) if voom else weights
    elif cohort.unit is not None:
        values = _means(moments)
    else:
        return Data(Observed(moments, read, weights), kind, factors, linear=kind == "cells")

    if isinstance(model, CurveModel) and model.changes is not None:
        values, offset = model.changes @ values, np.zeros(len(offset))
    if isinstance(model, GroupModel) and model.sample_means is not None:
        values, weights = _sample_means(model.sample_means, values, weights)
    flags = mostly_zero(values, offset) if flags is None else flags
    observed = _in_memory(values, offset, flags, model.strata, model.features, order)
    return Data(replace(observed, weights=weights), kind, factors)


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


def _replicates(model: Model) -> Ints:
    """The cells of the design if they hold replicates, and otherwise the groups."""
    return (
        model.cells if model.cells.max() + 1 < len(model.cells) else model.cohort.table.group.codes
    )


def _given_weights(study: Study, model: Model) -> Weights:
    cohort, layer = model.cohort, study.weight_layer
    if (by_row := cohort.table.weights) is not None:
        return lambda _: by_row[:, None]
    if layer is None:
        return None
    if len(cohort.table) < len(cohort.rows):
        raise ValueError(
            "A layer of weights is for single observations, and sample_key pools several. "
            "Pass an .obs column of weights, or weights='voom'."
        )
    rows = cohort.rows if cohort.unit is None else cohort.rows[np.argsort(cohort.unit)]

    def read(genes: Ints) -> Floats:
        weights = read_columns(layer, rows, study.source.positions[genes])
        if (weights < 0).any() or np.isinf(weights).any():
            name = study.arguments.weights
            raise ValueError(
                f"weights: the layer {name!r} has negative or infinite values. Set them to 0."
            )
        return weights

    return read


def _fit(
    design: Design, values: Floats, work: Callable[[LinearFit], dict[str, Floats]]
) -> dict[str, Floats]:
    """Fit a design that has a stratum for each observation, in their order."""
    moments = Moments.of_single(values, np.zeros(values.shape[1]))
    return for_each_gene(
        design, Observed(moments, lambda g: values[:, g]), lambda fit, _: work(fit)
    )


def _voom(model: Model, values: Floats, factors: Floats) -> Weights:
    assert isinstance(model, GroupModel) and model.design is not None  # noqa: PT018
    design = model.design.uncompressed if model.sample_means is None else model.sample_means.design
    found = _fit(design, values, lambda fit: {"fitted": fit.fitted, "variance": fit.ss / fit.df})
    varies = np.fmax.reduce(values) > np.fmin.reduce(values)
    weights = counts.voom_weights(values, found["fitted"], found["variance"] * varies, factors)
    return lambda genes: weights[:, genes]


def _sample_means(stage: SampleMeans, values: Floats, weights: Weights) -> tuple[Floats, Weights]:
    in_sample = members(stage.sample)
    maps = np.eye(in_sample.shape[0], stage.design.matrix.shape[1])[None]
    means = _fit(stage.design, values, lambda fit: {"mean": fit.estimate(maps)})["mean"]
    means[in_sample @ ~np.isnan(values) == 0] = np.nan
    if weights is None:
        return means, None
    return means, lambda genes: (in_sample @ weights(genes)) / in_sample.sum(axis=1)[:, None]


def _heights(
    splines: list[SampleSpline], moments: Moments, read: Callable[[Ints, Ints], Floats]
) -> Floats:
    """Each sample's curve at the knots that it supports, as rows by genes."""
    parts, start = [], 0
    for spline in splines:
        strata = slice(start, start := start + len(spline.design.sizes))
        maps = np.eye(spline.design.matrix.shape[1])[None, spline.knots]

        def heights(fit: LinearFit, _: Ints, maps: Floats = maps) -> dict[str, Floats]:
            return {"height": np.where(fit.estimable(maps), fit.estimate(maps), np.nan)}

        if len(spline.knots):
            own = Observed(moments.of_strata(strata), lambda g, rows=spline.rows: read(g, rows))  # type: ignore[misc]
            parts.append(for_each_gene(spline.design, own, heights)["height"])
    return np.concatenate(parts)
