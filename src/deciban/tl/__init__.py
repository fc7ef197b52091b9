"""Tools. Each stores its results in the AnnData."""

from ._area_between_curves import area_between_curves
from ._bayes_factors import bayes_factors
from ._rvm_test import rvm_test
from ._to_rank_genes_groups import to_rank_genes_groups

__all__ = ["area_between_curves", "bayes_factors", "rvm_test", "to_rank_genes_groups"]
