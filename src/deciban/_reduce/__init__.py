"""Matrix to moments: the only code that knows dense, sparse, backed and dask containers."""

from .matrix import Matrix
from .moments import Reduction, reduce
from .plan import Plan

__all__ = ["Matrix", "Plan", "Reduction", "reduce"]
