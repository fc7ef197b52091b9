"""What a pass over the matrix is asked to add up."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from .._types import Bools, Floats, Ints
from ..stats.scale import Scale
from .sums import Libraries

_BY_ROW = ("stratum", "weights", "features", "units", "sizes")


@dataclass(frozen=True)
class Plan:
    """Sums of each gene within strata of the observations, and two more within wider groups."""

    stratum: Ints
    """Of each observation, or -1 to leave it out. Every stratum has observations."""
    group: Ints
    """Of each stratum. Groups sum the values over their sizes, and count those above zero."""
    genes: Ints
    """The columns to sum, ascending."""
    order: int
    """1 for sums, 3 to add squares and products with the sizes, or 4 for four powers."""
    scale: Scale = field(default_factory=Scale)
    weights: Floats | None = None
    features: Floats | None = None
    """Observations by features. With order 4, each gives a sum of the feature times the gene."""
    units: Floats | None = None
    """Of each observation: what its values are divided by, once any log is undone."""
    sizes: Floats | None = None
    counted: Bools | None = None
    """The columns from which `units` and `sizes` are still to be found, if they are."""
    centre: Floats | None = None
    """Subtracted before taking powers: one row for all strata, or a row for each."""
    careful: bool = False
    """Whether to go through NumPy, which handles missing values, in place of a kernel."""
    tidy: bool = False
    """Whether sparse blocks store some entries in several parts, which must be joined first."""
    first_gene: int = 0
    """In the plan of one block, how many of the summed genes lie before the block."""

    @property
    def n_sums(self) -> int:
        return self.order + (0 if self.features is None else self.features.shape[1])

    @property
    def needs_totals(self) -> bool:
        return self.order == 3 and self.sizes is None and not self.scale.normalised

    def within(self, rows: slice, columns: slice) -> Self:
        """The plan of one block of the matrix."""
        first, last = np.searchsorted(self.genes, [columns.start, columns.stop])
        return replace(
            self,
            genes=self.genes[first:last] - columns.start,
            counted=None if self.counted is None else self.counted[columns],
            centre=None if self.centre is None else self.centre[:, first:last],
            first_gene=int(first),
            **{name: own[rows] for name in _BY_ROW if (own := getattr(self, name)) is not None},
        )

    def knowing(self, libraries: Libraries) -> Self:
        """The plan with `units` and `sizes` filled in."""
        if self.counted is None:
            return self
        units, sizes = self.scale.units(libraries.least), self.sizes
        if self.order == 3 and sizes is None:
            sizes = (libraries.totals if self.needs_totals else 1) / units
            sizes = np.where(sizes > 0, sizes, 1)
        return replace(self, units=units, sizes=sizes, counted=None)

    def coefficients(self) -> Floats:
        """By observations: the factor of the value, its weight, its size and the size's inverse."""
        rows = np.ones((len(self.stratum), 4))
        rows[:, 0] /= 1 if self.units is None else self.units
        rows[:, 2] *= 1 if self.sizes is None else self.sizes
        if self.weights is not None:  # a weighted count is a count from a deeper cell
            rows[:, [0, 2] if self.order == 3 else [1]] *= self.weights[:, None]
        rows[:, 3] /= rows[:, 2]
        return rows
