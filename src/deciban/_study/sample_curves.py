"""A spline for each sample."""

from dataclasses import dataclass

import numpy as np

from .._types import Floats, Ints
from ..stats.design import Design, rows_by_code
from ..stats.linear import LinearFit
from .columns import combine
from .knots import hat_functions

_MOST_VARIANCE = 0.5  # a knot must be known at least as well as from two cells


@dataclass(frozen=True)
class SampleSpline:
    rows: Ints
    """The sample's observations, among those of the cohort."""
    design: Design
    knots: Ints
    """Those that its observations support."""

    def heights(self, values: Floats) -> Floats:
        """At `knots`, of the spline through one value for each of the cohort's observations."""
        own = values[self.rows]
        return own[0] + np.linalg.lstsq(self.design.matrix.toarray(), own - own[0])[0][self.knots]


def sample_splines(unit: Ints, x: Floats, knots: Floats) -> list[SampleSpline]:
    splines = []
    for rows in rows_by_code(unit):
        hats, segment = hat_functions(x[rows], knots)
        design = Design(hats, stratum := combine(segment), stratum)
        identity, null = np.eye(len(knots))[None], design.basis.null * design.basis.norms[:, None]
        variance = np.sum(LinearFit.blank(design).influence(identity)[0] ** 2, axis=1)
        supported = (variance <= _MOST_VARIANCE) & (np.abs(null) < 1e-7).all(axis=1)
        splines.append(SampleSpline(rows, design, np.flatnonzero(supported)))
    return splines
