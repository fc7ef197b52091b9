"""Abundances as observations: samples with their size factors, or cells summed in strata."""

import numpy as np

from .._numerics.codes import firsts, members
from .._numerics.elementwise import fused
from .._numerics.genewise import column_sums, in_slabs, of_genes, shared_if_equal, slabs, sliced
from .._numerics.threads import each_thread
from .._reduce import Reduction
from .._study.study import Study
from .._study.values import Values
from .._types import Bools, Floats, Ints
from ..stats.design import Design
from ..stats.families import CellCounts, SampleCounts
from ..stats.preparing.count_unit import unit_of_cells, unit_of_samples
from ..stats.preparing.detection import with_undetected
from ..stats.preparing.size_factors import without_holes
from ..stats.preparing.strata import mean_rows
from . import sizing
from .additive import design_of, detected, given_weights, group_means, own_values, shares_above_zero
from .observed import Depths, Observed, Summary
from .reading import EmptyLibrariesError, NegativeValuesError, Rows, constant_counts, weights_of

# Values that differ by less than this share are equal but for rounding.
_ROUNDING = 1e-9


def samples(study: Study, values: Values, rows: Rows, sums: Reduction | None) -> Observed:
    """Prepare samples, or the pools whose `sums` were read, as counts with their size factors."""
    analysis, scale, tested = rows.analysis, values.scale, _tested(study, values)
    table = analysis.cohort.table
    raw, units = _read_samples(study, values, rows) if sums is None else _read_pools(rows, sums)
    if (empty := ~(np.fmax.reduce(raw, axis=1) > 0)).any():
        observations = analysis.cohort.rows[empty[rows.stratum]]
        raise EmptyLibrariesError(np.isin(np.arange(len(study.used)), observations))
    varies, totals = _variation_and_totals(raw, analysis.cohort.n_cells)

    # The unit and the size factors rest on all genes that were read, tested or not.
    counts = np.where(raw == 0, np.nan, raw) if scale.detection_limit else raw
    used = varies & sizing.of_the_assay(study, values, totals)
    count = 1.0
    if not scale.has_unit and used.any():
        count = unit_of_samples(of_genes(counts, used), analysis.alike)
        counts = counts / count
    filled, coverage = without_holes(counts)
    sizes = sizing.of_samples(study, values, rows, filled, coverage, genes=used, units=units)
    factors = sizes.factors
    library = float(np.sum(totals * used) / count / factors.sum())
    depths = Depths("samples", factors[rows.stratum], units, count, library)

    present: Floats = np.ones((len(counts), 1))
    if scale.detection_limit:
        counts, present = with_undetected(counts, raw == 0, factors, analysis.condition)
    counts, present, raw = (of_genes(array, tested) for array in (counts, present, raw))
    if coverage.shape[1] > 1 and (holes := np.isnan(counts)).any():
        counts, present = np.where(holes, 0, counts), present * ~holes
    family = _weighted(counts, present, factors, given_weights(study, rows))

    mean = group_means(table, raw, divisors=factors)
    seen = shares_above_zero(table, raw) if sums is None else of_genes(detected(rows, sums), tested)
    summary = _summary(mean, seen, varies[tested] & (family.total > 0), depths)
    return Observed(design_of(analysis), family, summary.with_caveat(sizes.caveat))


def _variation_and_totals(raw: Floats, n_observations: Ints) -> tuple[Bools, Floats]:
    """Mark the genes whose rows differ by more than their observations' number, and sum each."""

    def of_slab(genes: slice) -> tuple[Bools, Floats]:
        means = raw[:, genes] / n_observations[:, None]
        varies = np.fmax.reduce(means) > np.fmin.reduce(means) * (1 + _ROUNDING)
        return varies, np.nansum(raw[:, genes], axis=0)

    return in_slabs(of_slab, raw.shape[1], len(raw))


def _read_samples(study: Study, values: Values, rows: Rows) -> tuple[Floats, Floats]:
    """Read samples by genes, as counts if they hold any. Return each observation's unit too."""
    raw = own_values(study, rows, values.columns)
    if (raw < 0).any():
        raise NegativeValuesError
    raw = values.scale.undo(raw)
    if not values.scale.rescaled:
        return raw, np.ones(len(raw))
    units = np.nan_to_num(np.where(raw > 0, raw, np.inf).min(axis=1), posinf=1)
    return raw / units[:, None], units[rows.stratum]


def _read_pools(rows: Rows, sums: Reduction) -> tuple[Floats, Floats]:
    """Return pools by genes, and each observation's unit. Missing cells count as average ones."""
    cohort, raw = rows.analysis.cohort, sums.powers[0]
    if sums.tallies.shape[2] > 1:
        raw = raw * (cohort.n_cells[:, None] / sums.tallies[0])
    return raw, _units(sums, cohort.rows)


def _weighted(
    counts: Floats, present: Floats, factors: Floats, weights: Floats | None
) -> SampleCounts:
    """Build the samples' counts, in which a weighted sample counts as a deeper one.

    `present` says how many observations each entry counts as. One column of it serves all genes.
    """
    exposure = factors[:, None] * (present > 0)
    share: Floats = np.ones((len(counts), 1))
    if weights is not None:
        weights = weights / weights.mean(axis=0)
        counts, exposure, present = counts * weights, exposure * weights, present * (weights > 0)
        share = 1 / np.where(weights > 0, weights, 1)
    return SampleCounts(counts, shared_if_equal(present), shared_if_equal(exposure), share)


def cells(study: Study, values: Values, rows: Rows, sums: Reduction) -> Observed:
    """Prepare the `sums` of strata of cells, with their size factors corrected for composition."""
    analysis, cells_used, tested = rows.analysis, rows.analysis.cohort.rows, _tested(study, values)
    counts, squares, products = sums.powers
    n, exposure, squared_sizes = map(shared_if_equal, sums.tallies)
    total, units = column_sums(counts), _units(sums, cells_used)
    varies = (total > 0) & ~constant_counts(sums)
    used = varies & sizing.of_the_assay(study, values, total)
    positive = np.maximum(exposure, 1e-300)
    share = squared_sizes / positive / positive  # which is 0 where a gene is missing

    def about_own_rate(run: slice) -> None:  # in place: these are the largest arrays of a call
        arrays = counts, squares, products, positive, share
        squares[run], products[run] = _about_own_rate(*(array[run] for array in arrays))

    each_thread(about_own_rate, slabs(*counts.shape))
    count = 1.0
    if not values.scale.has_unit:
        count = unit_of_cells(counts, squares, share, len(cells_used), used)
        counts, squares, products = counts / count, squares / count**2, products / count

    # The pass knew only each cell's total. The correction is one multiple for each stratum, which
    # leaves the squares about the stratum's own rate as they are.
    factors = np.asarray(sums.plan.sizes)[cells_used]
    noise = CellCounts(counts, n, exposure, share, (squares, products)).dispersion_within_strata()
    sizes = sizing.of_strata(
        study, values, rows, counts, exposure, factors, genes=used, units=units, dispersion=noise
    )
    multiples = sizes.factors
    family = CellCounts(counts, n, exposure * multiples[:, None], share, (squares, products))
    factors = factors * multiples[rows.stratum]
    library = float(total[used].sum() / count / family.sizes.max(axis=1).sum())
    depths = Depths("cells", factors, units, count, library)

    group = analysis.cohort.table.group.codes[firsts(rows.stratum)]
    mean = of_genes(members(group, weights=1 / multiples) @ sums.by_group[0], tested)
    mean /= of_genes(members(group) @ n, tested)
    summary = _summary(mean, of_genes(detected(rows, sums), tested), varies[tested], depths)
    matrix = mean_rows(analysis.matrix, rows.stratum, factors * weights_of(analysis))
    design = Design(matrix, rows.group)
    return Observed(design, sliced(family, tested), summary.with_caveat(sizes.caveat))


@fused
def _about_own_rate(
    count: Floats, squares: Floats, products: Floats, size: Floats, share: Floats
) -> tuple[Floats, Floats]:
    """Turn a stratum's plain sums into sums about its own rate, as in `CellCounts.within`."""
    products, expected = products / size, count * share
    return squares + count * (expected - 2 * products), products - expected


def _summary(mean: Floats, seen: Floats, varies: Bools, depths: Depths) -> Summary:
    """Build the summary, in which a gene without any values does not count as constant."""
    constant = ~varies
    constant[~varies] = ~np.isnan(mean[:, ~varies]).all(axis=0)
    return Summary(mean, seen, varies, constant, depths)


def _tested(study: Study, values: Values) -> Ints | slice:
    """Find the tested genes among those that were read."""
    columns = study.source.columns
    return (
        slice(None)
        if len(columns) == len(values.columns)
        else np.searchsorted(values.columns, columns)
    )


def _units(sums: Reduction, rows: Ints) -> Floats:
    """Return what one count is worth in each of these observations."""
    return np.ones(len(rows)) if sums.plan.units is None else sums.plan.units[rows]
