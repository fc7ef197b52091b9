"""Standard errors that take whole samples as the unit of evidence (Bell and McCaffrey 2002)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from .._types import Bools, Floats, Ints
from .design import Design, members, within_codes
from .linear import LinearFit, times

_BLIND = 1e-8  # a row this close to a leverage of 1 has no residual


@dataclass(frozen=True)
class Repeats:
    """Of each observation in a design of repeated measures."""

    sample: Ints
    noisy: Bools
    """False for the baseline of changes, which is zero by construction."""
    replicated: Bools
    """Whether its group has another sample, without which its residual says nothing."""


class Clusters:
    """The samples of a design that has a row for each observation."""

    def __init__(self, design: Design, repeats: Repeats) -> None:
        self._q, self._sample = design.basis.q, repeats.sample[design.first]
        self.noisy = repeats.noisy[design.first]
        self._telling = (repeats.noisy & repeats.replicated)[design.first, None]
        self.in_sample = members(self._sample)

    @cached_property
    def _inflation(self) -> sparse.csr_array:
        """Undoes, sample by sample, the shrinking of residuals by the fit (CR2)."""

        def inverse_root(rows: Ints) -> Floats:
            values, vectors = np.linalg.eigh(np.eye(len(rows)) - self._q[rows] @ self._q[rows].T)
            block = (vectors / np.sqrt(np.where(values > _BLIND, values, np.inf))) @ vectors.T
            return block * (np.abs(block) > 1e-13)

        return within_codes(self._sample, inverse_root)

    def residuals(self, fit: LinearFit) -> Floats:
        """Rows by genes, at full size."""
        if fit.root_weights is None:
            return self._inflation @ fit.residuals
        complete = 1 - np.einsum("rp,rp->r", self._q, self._q)[:, None]
        holed = np.where(self.seen(fit), 1 - fit.leverage, np.inf)
        return self._inflation @ (fit.residuals * np.sqrt(np.maximum(complete, 0) / holed))

    def seen(self, fit: LinearFit) -> Bools:
        """Rows by genes: whether the row's noise shows in the residuals."""
        present = True if fit.root_weights is None else fit.root_weights > 0
        return (fit.leverage < 1 - _BLIND) & self._telling & present

    def scores(self, influence: Floats, residuals: Floats) -> Floats:
        """Genes by estimates by samples: each sample's part in each estimate's error."""
        if len(influence) > 1:
            return times(influence * residuals.T[:, None], self.in_sample.T)
        (own,) = influence
        estimate, row = np.nonzero(np.abs(own) > 1e-14 * np.abs(own).max())
        place = (estimate * self.count + self._sample[row], row)
        shape = (len(own) * self.count, len(residuals))
        by_sample = sparse.csr_array((own[estimate, row], place), shape) @ residuals
        return np.ascontiguousarray(by_sample.T).reshape(-1, len(own), self.count)

    @property
    def count(self) -> int:
        return self.in_sample.shape[0]

    def df(self, influence: Floats, weights: Floats) -> float:
        """Satterthwaite's degrees of freedom of the estimates' variances, as a weighted mean."""
        total = reciprocal = 0.0
        for row, weight in zip(influence, weights, strict=True):
            inflated = self._inflation @ row
            explained = self.in_sample @ (inflated[:, None] * self._q)
            gram = np.diag(self.in_sample @ inflated**2) - explained @ explained.T
            if (variance := np.trace(gram)) > _BLIND * (influence**2).sum(axis=1).max():
                total += weight * np.sqrt(variance)
                reciprocal += weight * np.sqrt(variance) * np.sum(gram**2) / variance**2
        return total / reciprocal if total else 0.0
