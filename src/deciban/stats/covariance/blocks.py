"""The parts of a design that share neither a coefficient nor a subject.

Groups of different subjects are such blocks, unless a covariate joins them. The errors of a
comparison then need only the rows of its own groups, however many others there are.
"""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
from scipy.sparse import csgraph

from ..._numerics.codes import as_slice, codes_of
from ..._numerics.elimination import Factored
from ..._numerics.genewise import of_genes
from ..._types import Bools, Floats, Ints
from ..design import Design
from .sandwich import Clusters, Equations

_FEW_ARRAYS = 4  # a fit holds this many times as many large arrays, so slabs here can be wider


def block_of_columns(design: Design) -> Ints:
    """Return a code for each column of the design with offsets, by the block that it is in."""
    pattern = abs(design.with_offsets.matrix)
    return csgraph.connected_components(pattern.T @ pattern, directed=False)[1]


@dataclass
class Blocks:
    """Some blocks of a design with subjects, as a design of their own."""

    design: Design
    rows: Ints
    """The places of the rows of `design.with_offsets` among those of the whole design's."""
    columns: Ints
    """The places of the fixed coefficients."""
    clusters: Clusters
    is_reused: bool = False
    """Whether several comparisons rest on these same blocks. Their `equations` are then kept."""
    _kept: dict[tuple[int, int], Equations] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, whole: Design, is_kept: Bools, weights: Floats, ratio: float) -> Self:
        """Take the blocks whose columns, in the whole design with offsets, are marked `is_kept`.

        The other arguments are those of `Clusters`, for the whole design.
        """
        rows = np.flatnonzero(abs(whole.with_offsets.matrix) @ is_kept)
        observed, columns = rows[rows < whole.n_rows], np.flatnonzero(is_kept[: whole.n_fixed])
        condition, subject = whole.condition[observed], np.asarray(whole.subject)[observed]
        design = Design(whole.matrix[observed][:, columns], codes_of(condition), codes_of(subject))
        return cls(design, rows, columns, Clusters(design, weights[observed], ratio))

    def slab_size(self, n_estimates: int) -> float:
        """Return how many numbers a gene takes in an array of a slab, for so many estimates.

        Their number is rounded up, so that most comparisons have the same slabs and can share them.
        """
        plan, n_sides = self.design.with_offsets.plan, 1 << (n_estimates - 1).bit_length()
        return max(plan.size * n_sides, plan.n_entries, len(self.rows)) / _FEW_ARRAYS

    def equations(
        self, residuals: Floats, weights: Floats, variance: Floats, genes: slice
    ) -> Equations:
        """Return the equations of some genes in these blocks.

        The arrays are those of the whole fit. `variance` is that within subjects.
        """
        if (found := self._kept.get((genes.start, genes.stop))) is None:
            rows, plan = as_slice(self.rows), self.design.with_offsets.plan
            weights, residuals = of_genes(weights, genes)[rows], residuals[rows, genes]
            factored, sd = Factored.of(plan, weights), np.sqrt(variance[genes])
            found = self.clusters.equations(factored, weights, residuals / sd)
            if self.is_reused:
                self._kept[genes.start, genes.stop] = found
        return found
