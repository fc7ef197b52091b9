"""What a pass over the matrix is asked to add up."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .._types import Bools, Floats, Ints


@dataclass(frozen=True)
class Plan:
    """Sums of powers of each gene, within each stratum of the observations."""

    stratum: Ints
    """Of each observation, or -1 to leave it out. Every stratum has observations."""
    level: Ints
    """Of each stratum, ascending. Zeros and ties are counted by level."""
    genes: Ints
    """The columns to sum, ascending."""
    order: int = 2
    """The highest power: 1, 2 or 4."""
    features: Floats | None = None
    """Observations by features. Each gives one more sum, of the feature times the gene."""
    libraries: bool = False
    """Whether to total each observation as well, and see if the values are counts."""
    normalise: Bools | None = None
    """The observations to divide by their totals."""
    scale: Floats | None = None
    """The factor for each observation, once the totals are known."""
    centre: Floats | None = None
    """Subtracted before taking powers: one row for all strata, or a row for each."""
    careful: bool = False
    """Whether to go through NumPy, which handles missing values, in place of a kernel."""
    first_gene: int = 0
    """In the plan of one block, how many of the summed genes lie before the block."""

    @property
    def n_sums(self) -> int:
        return self.order + (0 if self.features is None else self.features.shape[1])

    def within(self, rows: slice, columns: slice) -> Self:
        """The plan of one block of the matrix."""
        first, last = np.searchsorted(self.genes, [columns.start, columns.stop])
        return replace(
            self,
            stratum=self.stratum[rows],
            genes=self.genes[first:last] - columns.start,
            features=None if self.features is None else self.features[rows],
            normalise=None if self.normalise is None else self.normalise[rows],
            scale=None if self.scale is None else self.scale[rows],
            centre=None if self.centre is None else self.centre[:, first:last],
            first_gene=int(first),
        )

    def scaled_by(self, totals: Floats) -> Self:
        """The plan with `scale` filled in."""
        if self.normalise is None:
            return self
        scale = np.divide(1, totals, out=np.ones(len(totals)), where=self.normalise & (totals > 0))
        return replace(self, scale=scale, normalise=None)
