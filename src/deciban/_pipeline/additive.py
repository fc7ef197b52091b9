"""Additive values as observations: each on its own, pooled by sample, or summed in strata."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from .._numerics.codes import firsts, members
from .._numerics.genewise import shared_if_equal
from .._reduce import Reduction
from .._study.analysis import Analysis
from .._study.cohort import Table
from .._study.source import read_columns
from .._study.study import Study
from .._types import Floats, Ints
from ..stats.design import Design
from ..stats.families import Additive
from ..stats.preparing.strata import mean_rows
from . import sizing
from .observed import Observed, Summary
from .reading import Rows, refuse_infinite, weights_of


def own_values(study: Study, rows: Rows, columns: Ints) -> Floats:
    """Read unpooled observations by `columns`, in the order of the table."""
    values = study.source.matrix.dense(in_table_order(rows.analysis), columns)
    refuse_infinite(study, columns[np.isinf(values).any(axis=0)])
    return values


def in_table_order(analysis: Analysis) -> Ints:
    """Return the matrix's row for each row of the table, if nothing is pooled."""
    cohort = analysis.cohort
    return cohort.rows if cohort.unit is None else cohort.rows[np.argsort(cohort.unit)]


def design_of(analysis: Analysis) -> Design:
    """Build the design that has a row for each row of the table."""
    table = analysis.cohort.table
    subject = table.sample.codes if table.sample is not None and table.is_repeated else None
    return Design(analysis.matrix, analysis.condition, subject)


def given_weights(study: Study, rows: Rows) -> Floats | None:
    """Read the user's weights, rows by genes. Those from `.obs` have one column for all genes."""
    table, layer = rows.analysis.cohort.table, study.weight_layer
    if layer is None:
        return None if table.weights is None else table.weights[:, None]
    if rows.kind == "pools":
        raise ValueError(
            "A layer of weights is for single observations, and sample_key pools several. "
            "Pass an .obs column of weights, or weights='voom'."
        )
    weights = read_columns(layer, in_table_order(rows.analysis), study.source.positions)
    if (weights < 0).any() or np.isinf(weights).any():
        raise ValueError(
            f"weights: the layer {study.arguments.weights!r} has negative or infinite values. "
            "Set them to 0."
        )
    return np.nan_to_num(weights)


def group_means(
    table: Table, values: Floats, weights: Floats | None = None, divisors: Floats | float = 1.0
) -> Floats:
    """Average the table's rows of `values`, over their `divisors`, in each group. Skip NaN."""
    weights = np.ones(len(values)) if weights is None else weights
    in_group = members(table.group.codes, weights=weights / divisors)
    if not np.isnan(sums := in_group @ values).any():
        return sums / np.bincount(table.group.codes, weights)[:, None]
    holes = np.isnan(values)
    totals = members(table.group.codes, weights=weights) @ ~holes
    return in_group @ np.where(holes, 0, values) / totals


def shares_above_zero(table: Table, values: Floats) -> Floats:
    """Return the share of each group's rows that are above zero, among those that are not NaN."""
    return group_means(table, np.ceil(np.clip(values, 0, 1)))


def detected(rows: Rows, sums: Reduction) -> Floats:
    """Return the share of each group's observations above zero. This may overwrite `sums`."""
    group, above_zero = rows.analysis.cohort.table.group.codes, sums.by_group[1]
    if rows.kind == "pools":
        return np.divide(above_zero, members(group) @ sums.tallies[0], out=above_zero)
    group = group[firsts(rows.stratum)]
    of_sums = group[firsts(rows.summed_by)]
    if not np.array_equal(of_sums, np.arange(len(of_sums))):
        above_zero = members(of_sums) @ above_zero
    return np.divide(above_zero, members(group) @ sums.tallies[0], out=above_zero)


def additive(study: Study, rows: Rows, sums: Reduction | None) -> Observed:
    """Prepare additive values: single observations, or the pools or strata in `sums`."""
    analysis, cohort = rows.analysis, rows.analysis.cohort
    if sums is not None and rows.kind == "strata":
        return _of_strata(rows, sums)
    offset: Floats
    if sums is None:
        values, offset = own_values(study, rows, study.source.columns), np.zeros(1)
        seen = shares_above_zero(cohort.table, values)
    else:
        values, offset = np.where(sums.tallies[0] > 0, sums.powers[0], np.nan), sums.offset
        seen = detected(rows, sums)
    levels = sizing.of_additive(study, rows) if study.centres else None
    if levels is not None:
        values = values - levels[:, None]
    weights = given_weights(study, rows)
    if cohort.uneven:  # a larger pool is more precise, until its sample's own noise takes over
        by_size = 2 / (1 + np.median(cohort.n_cells) / cohort.n_cells[:, None])
        weights = by_size if weights is None else weights * by_size
    observations = Additive.of(values, weights)
    observations = replace(observations, centre=observations.centre + offset)
    mean = group_means(cohort.table, values, cohort.table.weights) + offset
    summary = _summary(observations, mean, seen)
    if levels is not None:
        summary = replace(summary, levels=levels[rows.stratum])
    return Observed(design_of(analysis), observations, summary)


def _of_strata(rows: Rows, sums: Reduction) -> Observed:
    """Prepare strata. Each gives a row for its mean, and one for each slope within it."""
    analysis, slopes = rows.analysis, rows.slopes
    (values, m2, m3, m4), (n, weights) = sums.powers[:4], map(shared_if_equal, sums.tallies[:2])
    matrix, condition = mean_rows(analysis.matrix, rows.stratum, weights_of(analysis)), rows.group
    in_group = members(analysis.cohort.table.group.codes[firsts(rows.stratum)])
    mean = in_group @ (values * weights) / (in_group @ weights) + sums.offset
    explained = np.zeros((1, 1))
    if slopes is not None:
        along = sums.powers[4 + slopes.feature, slopes.stratum]
        explained = members(slopes.stratum, len(condition)) @ along**2
        left = m2 - explained
        m2 = left * (left > 1e-14 * m2)  # or else it is the difference's rounding
        more = (0, len(along)), (0, 0)
        m2, m3, m4, n, explained = (np.pad(sums, more) for sums in (m2, m3, m4, n, explained))
        values, weights = np.vstack([values, along]), np.pad(weights, more, constant_values=1)
        matrix, condition = (
            sparse.vstack([matrix, slopes.rows], "csr"),
            np.r_[condition, condition[slopes.stratum]],
        )
    observations = Additive(values, n, weights, sums.offset, (m2, m3, m4), explained)
    return Observed(
        Design(matrix, condition), observations, _summary(observations, mean, detected(rows, sums))
    )


def _summary(observations: Additive, mean: Floats, seen: Floats) -> Summary:
    """Build the summary, in which a gene needs two values to count as constant."""
    varies = observations.varies
    return Summary(mean, seen, varies, ~varies & (observations.n.sum(axis=0) > 1))
