"""The observations behind a stored result, read again for a few genes."""

from dataclasses import replace

import numpy as np
import pandas as pd

from .._store import Stored
from .._study.arguments import Arguments
from .._study.cohort import Table
from .._study.curve_model import CurveModel, plan_curves
from .._study.group_model import plan_groups
from .._study.model import Model
from .._study.source import Source, read_columns
from .._study.study import Study
from .._types import Floats, Ints
from ..stats.counts import log_counts
from ..stats.design import firsts, members


class OutdatedError(ValueError):
    """The AnnData no longer holds the observations that a result was computed from."""


def recall(stored: Stored, genes: Ints, level: int) -> tuple[Table, Floats]:
    """The design and the values of one level, as they were analysed: pooled and normalised."""
    adata, again = stored.adata, f"Run deciban.tl.{stored.tool} again."
    if not stored.observations_unchanged:
        raise OutdatedError(
            f"Observations were dropped or reordered since {stored.key!r} was computed. {again}"
        )
    arguments = replace(
        Arguments.of(stored.params), mask_var=np.isin(np.arange(adata.n_vars), genes)
    )
    factors = stored.entry.get("size_factors")
    split = stored.entry["splits"][level] if "splits" in stored.entry else None
    try:
        study = Study(adata, arguments)
        if factors is not None:
            study.leave_out(np.isnan(factors), "without any counts")
        (cohort,) = (cohort for cohort in study.cohorts() if cohort.split == split)
        model = (plan_groups if study.axis is None else plan_curves)(study, cohort)
    except ValueError as error:
        raise OutdatedError(
            f"adata has changed since {stored.key!r} was computed: {error} {again}"
        ) from error

    cohort, source = model.cohort, study.source
    values = read_columns(source.matrix, cohort.rows, _columns_of(source, genes))
    changed = OutdatedError(f"{source.name} has changed since {stored.key!r} was computed. {again}")
    whole = "counts_declared" in stored.entry or not (values % 1 > 0).any()
    if factors is not None and ((values < 0).any() or not whole):
        raise changed
    own = None if factors is None else np.asarray(factors)[cohort.rows]
    if cohort.unit is not None:
        in_unit = members(cohort.unit)
        with np.errstate(invalid="ignore"):
            values = in_unit @ np.nan_to_num(values) / (in_unit @ ~np.isnan(values))
        if own is not None:
            values, own = values * np.bincount(cohort.unit)[:, None], own[firsts(cohort.unit)]
    if own is not None:
        of_cells = stored.normalisation(level) == "cells"
        values = values / own[:, None] if of_cells else log_counts(values, own)
    if isinstance(model, CurveModel) and model.changes is not None and model.splines is None:
        values = model.changed(values)
    if factors is None and not _gives_stored_effects(stored, genes, level, model, values):
        raise changed
    return cohort.table, values


def _gives_stored_effects(
    stored: Stored, genes: Ints, level: int, model: Model, values: Floats
) -> bool:
    """Where effects are plain differences of means, they show whether the values were rescaled."""
    if model.design is not None or "effect" not in stored.names or not model.labels[0][1]:
        return True
    (group, reference), labels = model.labels[0], model.cohort.table.group.text()
    other = labels != group if stored.against_rest else labels == reference
    means = [pd.DataFrame(values[rows]).mean().to_numpy() for rows in (labels == group, other)]
    made = stored.comparisons
    comparison = np.flatnonzero((made["level"] == level) & (made["group"] == group))
    effects = stored.statistic("effect", comparison)[0, genes]
    return not (np.abs(means[0] - means[1] - effects) > 1e-3 * np.abs(effects) + 1e-6).any()


def _columns_of(source: Source, genes: Ints) -> Ints:
    order = np.argsort(source.positions)
    return source.columns[order][np.searchsorted(source.positions[order], genes)]
