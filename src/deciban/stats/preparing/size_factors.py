"""Size factors, by one rule for samples, for pools of cells and for strata of cells.

The rule has three steps. Within a group, a row's size is its total, with each gene weighted by how
steady it is among replicates. Then each group is shifted so that its typical gene is unchanged.
If the design has covariates or a slope, that shift is repeated given the design. All steps work on
sums of counts, so none is biased by zeros or by a low depth.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._numerics.codes import codes_of, members
from ..._numerics.genewise import of_genes, slabs
from ..._numerics.threads import in_threads
from ..._types import Bools, Floats, Ints
from .composition import NullModel, two_sides, typical_log_ratios

# Only the strongest genes are used. More would make the factors no more precise, only slower.
_MOST_GENES = 4000
# Totals and the genes' dispersions depend on each other, and have settled after this many turns.
_TURNS = 3
# A gene with fewer counts than this has little say in its own dispersion. One count in a shallow
# row would raise that estimate and so lose its weight, which would make the row seem shallower.
_COUNTS_FOR_DISPERSION = 100
# The noise that a shift allows for rests on the sizes before it. So it is repeated, up to this many
# times, until the groups move apart by less than this natural log. The next would be negligible.
_MOST_SHIFTS, _SMALL_SHIFT = 4, 0.25


def size_factors(counts: ArrayLike, groups: ArrayLike | None = None) -> Floats:
    """Size factors that resist composition, with a geometric mean of 1.

    They are totals in which each gene counts by how steady it is among replicates. Each group is
    then shifted so that its typical gene is unchanged, even if many genes change in one direction.

    Parameters
    ----------
    counts
        Samples by genes. NaN marks a missing value.
    groups
        A label for each sample, which its replicates share. None shifts each sample on its own.

    Examples
    --------
    >>> counts = np.random.default_rng(0).poisson([[500] * 200, [2000] * 200])
    >>> db.stats.size_factors(counts).round(1)
    array([0.5, 2. ])
    """
    values = np.asarray(counts, dtype=float)
    group = np.arange(len(values)) if groups is None else codes_of(np.asarray(groups))
    varies = np.fmax.reduce(values) > np.fmin.reduce(values)
    return resistant_factors(*without_holes(values), varies, group)


@dataclass(frozen=True)
class Cells:
    """What is known of the cells, if each row is the sum of a stratum of them."""

    sizes: Floats
    """For each row, the sum of its cells' size factors, which are plain totals."""
    squared_sizes: Floats
    """For each row, the sum of their squares."""
    dispersion: Floats
    """For each gene, its squared coefficient of variation among cells, beyond counting noise."""

    def concentration(self, in_sum: Any) -> Floats:
        """Return 1 over the effective number of cells in each weighted sum of rows, as a column."""
        return (in_sum.power(2) @ self.squared_sizes / (in_sum @ self.sizes) ** 2)[:, None]


@dataclass(frozen=True)
class Terms:
    """A design matrix, and which part of it is tested."""

    matrix: Any
    """The sparse design, rows by coefficients."""
    null: Any
    """The matrix that takes the coefficients of the null hypothesis to those of the design."""

    @property
    def n_tested(self) -> int:
        """How many coefficients the null hypothesis sets to zero."""
        return int(self.null.shape[0] - self.null.shape[1])


def without_holes(values: Floats) -> tuple[Floats, Floats]:
    """Return the counts with 0 for NaN, and their coverage as `resistant_factors` takes it."""
    holes = np.isnan(values)
    if not holes.any():
        return values, np.ones((len(values), 1))
    return np.where(holes, 0, values), 1.0 - holes


@np.errstate(all="ignore")
def resistant_factors(
    counts: Floats,
    coverage: Floats,
    genes: Bools,
    group: Ints,
    terms: Terms | None = None,
    cells: Cells | None = None,
) -> Floats:
    """Estimate the size factor of each row. The factors have a geometric mean of 1.

    Parameters
    ----------
    counts
        Rows by genes, with 0 where a value is missing. A row may be the sum of many cells.
    coverage
        The share of each row in which each gene was measured. One column serves all genes.
    genes
        The genes that the factors may rest on.
    group
        A code for each row. The rows of a group are replicates as far as the hypothesis goes.
    terms
        The design of the rows. None stands for plain groups.
    cells
        Given if the rows are strata, whose noise shows among their cells.
    """
    totals = counts @ genes.astype(float)
    if not totals.any():
        return np.ones(len(counts)) if cells is None else with_unit_mean(cells.sizes)
    group = codes_of(group)
    if cells is None:
        sizes = np.where(totals > 0, totals, totals.mean())
    else:  # a small stratum may have no counts of these genes, so its whole group sets the start
        sizes = (
            cells.sizes
            * ((np.bincount(group, totals) + 1) / np.bincount(group, cells.sizes))[group]
        )
    sizes = sizes / sizes.mean()
    strong = _strongest(counts.sum(axis=0) / (sizes @ coverage), genes)
    cells = None if cells is None else replace(cells, dispersion=cells.dispersion[strong])
    table = _Table(counts.compress(strong, axis=1), of_genes(coverage, strong), group, cells)

    dispersion: Floats = np.zeros(1)
    for _ in range(_TURNS if table.has_replicates else 0):
        dispersion = table.dispersion(sizes)
        sizes = table.weighted_totals(sizes, dispersion)
    if group.max() == 0:
        return with_unit_mean(sizes)

    for _ in range(_MOST_SHIFTS):
        expected = table.rates(sizes) * (table.in_group @ table.exposures(sizes))
        shifts = table.shifts(table.in_group, sizes, dispersion, expected)
        sizes = sizes * np.exp(shifts)[group]
        if np.ptp(shifts) < _SMALL_SHIFT:
            break
    if terms is not None:
        sizes = _given_the_design(table, terms, sizes, dispersion)
    return with_unit_mean(sizes)


def _given_the_design(table: _Table, terms: Terms, sizes: Floats, dispersion: Floats) -> Floats:
    """Correct the sizes again, now against the counts that the null hypothesis predicts."""
    has_covariates = terms.null.shape[1] > 1
    has_slope = terms.n_tested == 1 and table.group.max() > 1
    if not (has_covariates or has_slope) or not terms.null.shape[1]:
        return sizes
    model = NullModel(terms.matrix @ terms.null, sizes)
    if has_covariates:
        # Genes that differ between batches blur the first shift, but cancel in this one.
        expected = table.in_group @ model.expected(table.counts, table.exposures(sizes))
        visible = table.shifts(table.in_group, sizes, dispersion, expected)
        sizes = sizes * np.exp(model.whole_shifts(visible, table.group))[table.group]
    if has_slope:
        # A slope or an interaction spans many small groups. A changed gene that is hidden by the
        # noise of each of them stands out when all rows are compared along that one direction.
        direction = model.direction_beyond(terms.matrix)
        in_side = two_sides(direction, sizes)
        if in_side is not None:
            expected = in_side @ model.expected(table.counts, table.exposures(sizes))
            shifts = table.shifts(in_side, sizes, dispersion, expected)
            positions = in_side @ (sizes * direction) / (in_side @ sizes)
            sizes = sizes * np.exp(direction * np.diff(shifts) / np.diff(positions))
    return sizes


def with_unit_mean(factors: Floats) -> Floats:
    """Divide the factors by their geometric mean."""
    return factors / np.exp(np.log(factors).mean())


def _strongest(rates: Floats, genes: Bools) -> Bools:
    """Mark the most abundant of `genes`. Ties are all taken, so their order does not matter."""
    rates = np.where(genes & (rates > 0), rates, 0)
    return (rates > 0) & (rates >= np.sort(rates)[-_MOST_GENES:][0] * (1 - 1e-5))


@dataclass(frozen=True)
class _Table:
    """The strongest genes, with the fields that `resistant_factors` describes."""

    counts: Floats
    coverage: Floats
    group: Ints
    cells: Cells | None

    @cached_property
    def in_group(self) -> Any:
        return members(self.group)

    @cached_property
    def sums(self) -> Floats:
        """The counts of each group, groups by genes."""
        return self.in_group @ self.counts

    @cached_property
    def squares(self) -> Floats:
        return self.counts**2 / np.where(self.coverage > 0, self.coverage, 1)

    @property
    def has_replicates(self) -> bool:
        return len(self.sums) < len(self.counts)

    def exposures(self, sizes: Floats) -> Floats:
        """The size of each row as far as each gene was measured in it."""
        return sizes[:, None] * self.coverage

    def rates(self, sizes: Floats) -> Floats:
        """Each gene's counts at a size of 1."""
        return self.sums.sum(axis=0) / (sizes @ self.coverage)

    def _summed_exposures(self, in_sum: Any, sizes: Floats) -> tuple[Floats, Floats]:
        """The exposure of each weighted sum of rows, and 1 over its effective number of rows."""
        exposures = self.exposures(sizes)
        total = in_sum @ exposures
        total = np.where(total > 0, total, np.inf)
        return total, in_sum.power(2) @ exposures**2 / total**2

    def dispersion(self, sizes: Floats) -> Floats:
        """Each gene's squared coefficient of variation among replicates, beyond counting noise.

        This is the estimate by moments, taken at least half way to that of the median gene.
        Otherwise a gene that is steady by chance would take over the totals.
        """
        exposure, concentration = self._summed_exposures(self.in_group, sizes)
        rates, df = self.sums / exposure, self.in_group @ np.sign(self.coverage) - 1
        fitted_squares = rates * self.sums
        excess = (1 / sizes) @ self.squares - np.sum(fitted_squares + rates * df, axis=0)
        scale = np.sum(fitted_squares * (1 - concentration) * (df > 0), axis=0)
        if not (known := scale > 0).any():
            return np.zeros(len(scale))
        estimates = np.maximum(excess[known] / scale[known], 0)
        total = self.sums.sum(axis=0)[known]
        dispersion = np.full(len(scale), np.median(estimates))
        dispersion[known] += (
            total / (total + _COUNTS_FOR_DISPERSION) * (estimates - dispersion[known]) / 2
        )
        return dispersion

    def weighted_totals(self, sizes: Floats, dispersion: Floats) -> Floats:
        """Return new sizes, in which each gene counts by its negative binomial precision."""
        rates = self.rates(sizes)
        weights = 1 / (1 + dispersion * rates)
        expected = sizes * (np.broadcast_to(self.coverage, self.counts.shape) @ (weights * rates))
        # One added count keeps a nearly empty row close to the size that it had.
        return sizes * (self.counts @ weights + 1) / (expected + 1)

    def shifts(self, in_sum: Any, sizes: Floats, dispersion: Floats, expected: Floats) -> Floats:
        """For each sum of rows, the natural log of its typical ratio to the `expected` counts.

        `in_sum` holds the rows' weights, sums by rows, and `expected` is sums by genes.
        """
        observed = self.sums if in_sum is self.in_group else in_sum @ self.counts
        excess = dispersion * self._summed_exposures(in_sum, sizes)[1]
        if self.cells is not None:  # a few strata show little of the noise, and one shows none
            excess = np.maximum(excess, self.cells.dispersion * self.cells.concentration(in_sum))
        precision = expected / (1 + expected * excess)
        # The groups are compared with their mean by precision. Any other mean would be correlated
        # with some groups more than with others, and that biases ratios.
        total = precision.sum(axis=0)
        reference = np.nansum(precision * observed / expected, axis=0) / total

        def of_groups(run: slice) -> Floats:
            variance = 1 / precision[run] - 1 / total  # a group is part of that mean
            compared = precision[run] < total * (1 - 1e-9)
            return typical_log_ratios(observed[run], expected[run] * reference * compared, variance)

        return np.concatenate(list(in_threads(of_groups, slabs(len(expected), 4 * len(total)))))
