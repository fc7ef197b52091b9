"""Precision weights, as a function from genes to their weights, observations by genes."""

from collections.abc import Callable

import numpy as np

from .._study.group_model import GroupModel
from .._study.model import Model
from .._study.source import read_columns
from .._study.study import Study
from .._types import Floats, Ints
from ..stats.counts import voom_weights
from ..stats.moments import varying
from ..stats.slabs import for_each_column
from .reading import Normalisation

Weights = Callable[[Ints], Floats] | None


def given_weights(study: Study, model: Model) -> Weights:
    """From a column of `.obs` or from a layer."""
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
            raise ValueError(
                f"weights: the layer {study.arguments.weights!r} has negative or infinite values. "
                "Set them to 0."
            )
        return weights

    return read


def check_voom(study: Study, normalisation: Normalisation) -> None:
    if normalisation == "none":
        raise ValueError(
            f"weights='voom' needs raw counts, and {study.source.name} does not hold any. "
            "Pass their layer, or counts=True for estimated counts."
        )
    if normalisation == "cells":
        raise ValueError(
            "weights='voom' is for samples, not for many shallow cells. Pass sample_key, "
            "to pool each donor's cells, or leave weights out."
        )


def voom(model: GroupModel, values: Floats, factors: Floats) -> Weights:
    design = model.design if model.sample_means is None else model.sample_means.design
    assert design is not None  # weights always get a design
    found = for_each_column(
        design, values, lambda fit, _: {"fitted": fit.fitted, "variance": fit.ss / fit.df}
    )
    weights = voom_weights(values, found["fitted"], found["variance"] * varying(values), factors)
    return lambda genes: weights[:, genes]
