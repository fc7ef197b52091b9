"""Plots of stored results."""

from ._curves import curves
from ._diagnostics import diagnostics
from ._difference_heatmap import difference_heatmap
from ._distributions import distributions
from ._effect_heatmap import effect_heatmap
from ._evidence import evidence
from ._samples import samples
from ._shapes import shapes
from ._variance_prior import variance_prior
from ._volcano import ma, volcano

__all__ = [
    "curves", "diagnostics", "difference_heatmap", "distributions", "effect_heatmap", "evidence",
    "ma", "samples", "shapes", "variance_prior", "volcano",
]  # fmt: skip
