"""Stored results as tables."""

from ._curves import curves, intervals
from ._results import results

__all__ = ["curves", "intervals", "results"]
