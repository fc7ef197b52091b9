"""Stored results as tables."""

from ._curves import curves, intervals
from ._matrix import matrix
from ._results import results
from ._samples import samples

__all__ = ["curves", "intervals", "matrix", "results", "samples"]
