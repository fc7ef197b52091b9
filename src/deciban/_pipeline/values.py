"""The scale of the values in use, and the genes that size factors rest on."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from .._study.study import Study
from .._types import Floats, Ints
from ..stats.scale import Scale

_FIRST_ROWS = 32  # that the scale is recognised from
_OWN_CONTEXT = 1000  # genes in use, from which they normalise themselves whatever else there is


@dataclass(frozen=True)
class Values:
    scale: Scale
    columns: Ints
    """To read: those in use or, for a small set of genes, all that it is normalised among."""
    centre: Floats | None
    """A rough mean of the genes that lie far from zero, where plain sums would lose digits."""

    @classmethod
    def of(cls, study: Study) -> Self:
        arguments, source = study.arguments, study.source
        everything = np.arange(source.matrix.shape[1])
        first = source.matrix.dense(np.flatnonzero(study.used)[:_FIRST_ROWS], everything)
        declared = (
            True
            if arguments.size_factors is not None and arguments.counts is None
            else arguments.counts
        )
        seen = (first > 0).any(axis=0)
        n_used = np.count_nonzero(seen[source.columns])
        apart = len(source.columns) >= _OWN_CONTEXT or 2 * n_used > np.count_nonzero(seen)
        for columns in [source.columns, everything] if apart else [everything, source.columns]:
            scale = Scale.of(first[:, columns], declared, source.recorded_base)
            if scale.abundances and (columns is source.columns or not apart or scale.log):
                break
            scale = Scale()
            if len(source.columns) == len(everything):
                break
        if scale.log and arguments.is_flat:
            scale = Scale()
        if scale.abundances:
            return cls(scale, source.columns if apart else columns, None)
        low, high = (own.reduce(first[:, source.columns]) for own in (np.fmin, np.fmax))
        far = np.where(np.abs(low) > 2 * (high - low), low, 0.0)[None]
        return cls(scale, source.columns, far if source.matrix.is_dense else None)
