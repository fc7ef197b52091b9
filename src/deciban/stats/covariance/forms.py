"""Linear and quadratic forms in some estimates, whose covariance differs from gene to gene.

A test statistic is such a form. Its null distribution is matched to an F distribution by its
first two moments, which are traces of the covariance (Satterthwaite's approximation).
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ..._types import Bools, Floats

_RIDGE = 1e-11  # far below the precision of any covariance, and enough to keep its inverse finite


@dataclass(frozen=True)
class Calibration:
    """A form is `inflation` times as large as the model says, and spreads like F(dims, df)."""

    inflation: Floats
    dims: Floats
    df: Floats


@dataclass(frozen=True)
class Traces:
    """The expected size of some forms under each of the `CovarianceStacks`, with the genes last.

    A quadratic form with the matrix M has the size tr(M V), and the square tr(M V M V). A linear
    form has a variance for its size, and no squares.
    """

    model: Floats
    observed: Floats
    offsets: Floats
    model_square: Floats | None = None
    observed_square: Floats | None = None
    offsets_square: Floats | None = None
    subjects_square: Floats | None = None
    """The sum of the squares of each subject's part in `observed`."""


@dataclass(frozen=True)
class CovarianceStacks:
    """Stacks of genes by estimates by estimates, over the variance within subjects."""

    model: Floats
    """What the mixed model says."""
    observed: Floats
    """What the subjects' residuals show: the sandwich."""
    offsets: Floats
    """The part of `model` that the subjects' offsets make."""
    parts: Floats
    """Genes by estimates by subjects. Their outer products add up to `observed`."""

    @property
    def _stacks(self) -> tuple[Floats, Floats, Floats]:
        return self.model, self.observed, self.offsets

    def only(self, estimates: Bools) -> Self:
        """Put zeros in place of the other estimates. `estimates` has the genes last."""
        rows = estimates.T[..., None]
        model, observed, offsets = (np.where(rows & rows.mT, stack, 0) for stack in self._stacks)
        return type(self)(model, observed, offsets, np.where(rows, self.parts, 0))

    def traces(self, metric: Floats) -> Traces:
        """Measure a quadratic form. `metric` is each gene's matrix, or only its diagonal."""

        def weigh(stack: Floats) -> Floats:
            return metric @ stack if metric.ndim == 3 else metric[..., None] * stack

        forms = [weigh(stack) for stack in self._stacks]
        sizes = [np.einsum("gii->g", form) for form in forms]
        squares = [np.einsum("gij,gji->g", form, form) for form in forms]
        by_subject = np.einsum("gks,gks->gs", self.parts, weigh(self.parts))
        return Traces(*[*sizes, *squares, np.vecdot(by_subject, by_subject)])

    def along(self, directions: Floats) -> Traces:
        """Measure linear forms, which are given as genes by forms by estimates."""
        return Traces(*(np.sum(directions @ v * directions, axis=-1).T for v in self._stacks))

    def from_anchor(self, anchor: Floats | None) -> Traces:
        """Measure each estimate, less the sum of all with the weights `anchor`."""

        def variances(covariance: Floats) -> Floats:
            diagonal = np.einsum("gkk->kg", covariance)
            if anchor is None:
                return diagonal.copy()
            shared = covariance @ anchor
            return diagonal - 2 * shared.T + shared @ anchor

        return Traces(*map(variances, self._stacks))


def precision(covariance: Floats) -> Floats:
    """Invert a stack of covariances, of which those of genes with holes may be singular."""
    diagonal = np.nan_to_num(np.einsum("gii->gi", covariance))
    ridge = _RIDGE * np.abs(diagonal) + (diagonal <= 0)
    return np.linalg.inv(np.nan_to_num(covariance) + ridge[..., None] * np.eye(diagonal.shape[1]))
