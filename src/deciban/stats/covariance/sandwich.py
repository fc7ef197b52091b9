"""The cluster-robust (sandwich) covariance, which takes whole subjects as the unit of evidence.

The mixed model assumes that subjects differ by an offset. Each subject's part in an estimate shows
what the error really is. Residuals are smaller than the noise, so they are first inflated by
(I - H)^(-1/2) within each subject, which is CR2 (Bell and McCaffrey 2002).
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from ..._numerics.codes import members, rows_by_size
from ..._numerics.elimination import Factored
from ..._numerics.operator import Operator
from ..._numerics.products import Products, Sweep
from ..._types import Floats
from ..design import Basis, Design
from .forms import CovarianceStacks, Traces

_BLIND = 1e-8  # a direction this close to a leverage of 1 has no residual
_INVISIBLE = 1e-6  # the share of a variance that residuals show only by rounding


@dataclass(frozen=True)
class Support:
    """How well the subjects' residuals show the error of some estimates, as a column for all."""

    df: Floats
    """Bell and McCaffrey's degrees of freedom."""
    visible: Floats
    """The share of the variance that they show at all. A lone subject's does not show."""
    subjects: Floats
    """How many equal subjects they are worth."""
    best_df: float = 0
    """Those of the best-supported estimate. Uneven weights average out in products of two."""

    def together(self) -> Self:
        """Return the support of a form in all the estimates."""
        weights = self.visible / np.maximum(self.visible.sum(), 1e-300)
        df = 1 / np.sum(weights / self.df, keepdims=True)
        return type(self)(
            np.nan_to_num(df[0], posinf=1),
            self.visible.mean(axis=0),
            self.subjects.max(axis=0),
            float(self.df.max()),
        )


@dataclass(frozen=True)
class Equations:
    """What the sandwich needs of some genes' fit, whichever estimates it is for."""

    factored: Factored
    scores: Floats
    """Each subject's part in the normal equation of each column that it has any entry in. They
    are over the standard deviation within subjects."""
    roots: Floats
    """The square root of the penalty on each subject's offset, as subjects by genes."""


class Clusters:
    """The subjects of a design, as they are in a typical gene.

    `weights` are that gene's, and `ratio` is its variance between subjects over that within.
    Below, `maps` are the weights of some estimates, as estimates by coefficients.
    """

    def __init__(self, design: Design, weights: Floats, ratio: float) -> None:
        subject, root = np.asarray(design.subject), np.sqrt(weights)
        self._in_subject, self._design = members(subject), design
        # Whitening a random intercept takes the share `shrink` of each subject's mean away.
        information = self._in_subject @ weights
        shrink, unit = 1 - (1 + ratio * information) ** -0.5, root / np.sqrt(information)[subject]
        rows = design.matrix.toarray() * root[:, None]
        along = self._in_subject @ (rows * unit[:, None])
        self._basis = Basis.of(rows - (shrink[subject] * unit)[:, None] * along[subject])

        inflation, rotated, places = [], [], []
        for visits in rows_by_size(subject):
            q, identity = self._basis.q[visits], np.eye(visits.shape[1])
            values, vectors = np.linalg.eigh(identity - q @ q.mT)
            roots = np.sqrt(np.where(values > _BLIND, values, np.inf))
            block = (vectors / roots[:, None]) @ vectors.mT
            outer = unit[visits][..., None] * unit[visits][:, None]
            by = shrink[subject[visits[:, :1, None]]]
            inflation.append(block.ravel())
            rotated.append(
                ((identity - by * outer) @ block @ (identity + by / (1 - by) * outer)).ravel()
            )
            pairs = np.broadcast_arrays(visits[..., None], visits[:, None])
            places.append(np.reshape(pairs, (2, -1)))
        place = tuple(np.concatenate(places, axis=1))
        # The first inflates whitened residuals, and the second those of the mixed model.
        self._inflation = sparse.csr_array((np.concatenate(inflation), place))
        self._rotated = Operator(sparse.csr_array((np.concatenate(rotated), place)))
        # A subject has a score for each column in which any of its rows has an entry.
        entries, n_columns = design.matrix.tocoo(), design.matrix.shape[1]
        keys = subject[entries.row] * n_columns + entries.col
        scored, score = np.unique(keys, return_inverse=True)
        where, shape = (score, entries.row), (len(scored), len(subject))
        self._to_scores = Operator(sparse.csr_array((entries.data, where), shape), over_nan=True)
        self._subjects, self._columns = np.divmod(scored, n_columns)
        self._to_parts = Sweep([Products(self._subjects, np.arange(len(scored)), self._columns)])

    def covariance(self, maps: Floats) -> Floats:
        """Return the estimates' covariance in the typical gene."""
        influence = maps @ self._basis.to_coefficients
        return influence @ influence.T

    def support(self, maps: Floats) -> Support:
        """Return Satterthwaite's degrees of freedom for each estimate's sandwich."""
        found, q = [], self._basis.q
        for influence in maps @ self._basis.to_coefficients @ q.T:
            inflated = self._inflation @ influence
            squares = self._in_subject @ inflated**2
            explained = (self._in_subject * inflated) @ q
            lengths = np.sum(explained**2, axis=1)
            shown = squares - lengths
            mean = shown.sum()
            square = squares @ (squares - 2 * lengths) + _square_of_gram(explained)
            visible = mean / max(influence @ influence, 1e-300)
            found.append(
                (mean**2 / square, min(visible, 1), mean**2 / (shown @ shown))
                if visible > _INVISIBLE
                else (1, 0, 1)
            )
        return Support(*np.array(found, dtype=float).T[..., None])

    def equations(self, factored: Factored, weights: Floats, residuals: Floats) -> Equations:
        """Read a fit with offsets. Its `residuals` are in standard deviations within subjects."""
        n_rows, roots = self._design.n_rows, np.sqrt(weights)
        scores = self._to_scores @ (roots[:n_rows] * (self._rotated @ residuals[:n_rows]))
        return Equations(factored, scores, roots[n_rows:].copy())

    def _parts(self, equations: Equations, maps: Floats) -> tuple[Floats, Floats, Floats]:
        """Return how the estimates move with each equation, subject and offset.

        The estimates are the middle axis and the genes the last. The signs are arbitrary.
        """
        size, plan = maps.shape[1], equations.factored.plan
        right = np.zeros((plan.size, len(maps), 1))
        right[:size, :, 0] = maps.T
        solved = equations.factored.solve(right)
        parts = np.zeros(solved[size:].shape)
        self._to_parts.subtract(parts, equations.scores, solved, compiled=plan.compiled)
        solved[size:] *= equations.roots[:, None]
        return solved[:size], parts, solved[size:]

    def covariances(self, equations: Equations, maps: Floats) -> CovarianceStacks:
        """Return each gene's covariances of the estimates, over its variance within subjects."""
        moved, parts, offsets = self._parts(equations, maps)
        model, parts, offsets = (
            np.ascontiguousarray(each.T) for each in (np.tensordot(maps, moved, 1), parts, offsets)
        )
        return CovarianceStacks(model, parts @ parts.mT, offsets @ offsets.mT, parts)

    def variances(self, equations: Equations, maps: Floats) -> Traces:
        """Return only the diagonals of those, as estimates by genes."""
        moved, *parts = self._parts(equations, maps)
        observed, offsets = (np.einsum("skg,skg->kg", each, each) for each in parts)
        return Traces(np.einsum("pkg,kp->kg", moved, maps), observed, offsets)

    # The methods above solve the normal equations once for each estimate. Those below give the
    # same numbers by solving them twice for each subject, which is less work with many estimates.

    def _sides_of_subjects(self, equations: Equations) -> Floats:
        """Return each subject's scores, and then its offset's, as columns by sides by genes."""
        count, n_genes = len(equations.roots), equations.scores.shape[1]
        right = np.zeros((equations.factored.plan.size, 2 * count, n_genes))
        subjects = np.arange(count)
        right[self._columns, self._subjects] = equations.scores
        right[self._design.n_fixed + subjects, count + subjects] = equations.roots
        return right

    def variances_by_subject(self, equations: Equations, maps: Operator, model: Floats) -> Traces:
        """Return `variances`, given the `model`'s."""
        solved = equations.factored.solve(self._sides_of_subjects(equations))
        n_fixed, n_genes = self._design.n_fixed, solved.shape[-1]
        parts = (maps @ solved[:n_fixed].reshape(n_fixed, -1)).reshape(len(model), 2, -1, n_genes)
        return Traces(model, *np.einsum("khsg,khsg->hkg", parts, parts))

    def traces_by_subject(self, equations: Equations, null: Factored, embedding: Any) -> Traces:
        """Measure the Wald form of a hypothesis, whose `null` model `embedding` takes to the full.

        With the covariances V and V0 of the two models, that form's matrix in the scores is V - V0.
        """
        right, count = self._sides_of_subjects(equations), len(equations.roots)
        fewer = (embedding.T @ right.reshape(len(right), -1)).reshape(-1, *right.shape[1:])

        def gram(factored: Factored, sides: Floats) -> Floats:
            left, solved = (
                np.ascontiguousarray(each.T).reshape(sides.shape[-1], 2, count, -1)
                for each in (sides, factored.solve(sides))
            )
            return left @ solved.mT

        observed, offsets = np.moveaxis(gram(equations.factored, right) - gram(null, fewer), 1, 0)
        by_subject = np.einsum("gss->sg", observed)
        rank = np.full(len(observed), float(len(right) - len(fewer)))
        return Traces(
            model=rank,
            observed=by_subject.sum(axis=0),
            offsets=np.einsum("gss->g", offsets),
            model_square=rank,
            observed_square=np.einsum("gst,gst->g", observed, observed),
            offsets_square=np.einsum("gst,gst->g", offsets, offsets),
            subjects_square=np.sum(by_subject**2, axis=0),
        )


def _square_of_gram(matrix: Floats) -> float:
    """Return the sum of the squared entries of M'M. That of MM' is the same, and may be smaller."""
    narrow = matrix if len(matrix) > matrix.shape[1] else matrix.T
    return float(np.sum((narrow.T @ narrow) ** 2))
