"""Plots of stored results."""

from ._curves import curves
from ._difference_heatmap import difference_heatmap
from ._distributions import distributions
from ._evidence import evidence
from ._variance_prior import variance_prior
from ._volcano import volcano

__all__ = ["curves", "difference_heatmap", "distributions", "evidence", "variance_prior", "volcano"]
