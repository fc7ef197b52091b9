"""A design matrix, compressed so that a model can be fitted from sums.

Observations fall into strata within which the design is constant, or varies along a few features.
A stratum's mean and its slopes along orthonormal features say all that it can about the
coefficients. So least squares on those few rows is least squares on all observations.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from .._types import Floats, Ints

RANK_TOLERANCE = 1e-11  # of singular values, after scaling each column to length 1


def members(codes: Ints, count: int | None = None) -> Any:
    """The sparse matrix that sums rows by their code."""
    shape = (codes.max() + 1 if count is None else count, len(codes))
    return sparse.csc_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)), shape).tocsr()


def sorted_by(codes: Ints) -> Ints:
    """A stable order of codes from 0 upwards. Narrow ones get NumPy's radix sort."""
    return np.argsort(codes.astype(np.min_scalar_type(codes.max())), kind="stable")


def rows_by_code(codes: Ints) -> list[Ints]:
    return np.split(sorted_by(codes), np.cumsum(np.bincount(codes))[:-1])


def within_codes(codes: Ints, block: Callable[[Ints], Floats]) -> Any:
    """The sparse square matrix that acts on the rows of each code by `block(rows)`."""
    by_code = rows_by_code(codes)
    back = np.argsort(np.concatenate(by_code))
    return sparse.block_diag([sparse.csr_array(block(rows)) for rows in by_code], "csr")[back][
        :, back
    ]


def firsts(codes: Ints) -> Ints:
    """Where each code from 0 upwards first appears."""
    first = np.empty(codes.max() + 1, dtype=np.intp)
    first[codes[::-1]] = np.arange(len(codes))[::-1]
    return first


@dataclass(frozen=True)
class Basis:
    """An orthonormal basis of the columns of a matrix, which need not have full rank."""

    q: Floats
    """Rows by rank."""
    to_coefficients: Floats
    """Columns by rank: takes coordinates in the basis to coefficients."""
    null: Floats
    """Columns by nullity: the changes of coefficients that change nothing."""
    norms: Floats

    @classmethod
    def of(cls, matrix: Floats) -> Self:
        norms = np.linalg.norm(matrix, axis=0)
        present, norms = norms > 0, np.where(norms > 0, norms, 1)
        scaled = matrix / norms
        if present.all() and (np.count_nonzero(matrix, axis=1) <= 1).all():  # a mean for each cell
            return cls(scaled, np.diag(1 / norms), np.empty((len(norms), 0)), norms)
        u, lengths, vt = np.linalg.svd(scaled, full_matrices=len(matrix) < len(norms))
        rank = np.count_nonzero(lengths > RANK_TOLERANCE * lengths.max(initial=0))
        to_coefficients = vt[:rank].T / lengths[:rank] / norms[:, None]
        return cls(u[:, :rank], to_coefficients, vt[rank:].T / norms[:, None], norms)

    @property
    def rank(self) -> int:
        return self.q.shape[1]

    def lost(self, constraints: Floats) -> int:
        """How many of these independent constraints on the coefficients cannot be estimated."""
        if not self.null.size or not constraints.size:
            return 0
        unit = np.linalg.qr((constraints / self.norms).T)[0]
        return int(np.linalg.matrix_rank(unit.T @ (self.null * self.norms[:, None]), tol=1e-6))


@dataclass(frozen=True)
class Design:
    matrix: Any
    """Observations by columns, sparse."""
    stratum: Ints
    """Of each observation."""
    cell: Ints
    """Of each observation: a union of strata, which the guard allows its own variance."""

    @cached_property
    def sizes(self) -> Floats:
        return np.bincount(self.stratum).astype(float)

    @cached_property
    def first(self) -> Ints:
        """An observation of each stratum."""
        return firsts(self.stratum)

    @property
    def features(self) -> Floats | None:
        """Observations by features, centred and orthonormal within each stratum."""
        return self._compressed[0]

    @property
    def rows(self) -> Floats:
        """The compressed design: each stratum's mean times the root of its size, then slopes."""
        return self._compressed[1]

    @property
    def slopes(self) -> tuple[Ints, Ints]:
        """The feature and the stratum of each row after the means."""
        return self._compressed[2]

    @cached_property
    def row_stratum(self) -> Ints:
        return np.r_[np.arange(len(self.sizes)), self.slopes[1]]

    @cached_property
    def basis(self) -> Basis:
        return Basis.of(self.rows)

    @cached_property
    def in_cell(self) -> Any:
        """Cells by strata."""
        return members(self.cell[self.first])

    @cached_property
    def rows_in_cell(self) -> Any:
        """Cells by rows."""
        return members(self.cell[self.first][self.row_stratum])

    @cached_property
    def uncompressed(self) -> Self:
        """The design with a row for each observation, for weights and holes that differ."""
        return type(self)(self.matrix, np.arange(len(self.stratum)), self.cell)

    @cached_property
    def constant(self) -> Floats | None:
        """The coefficients that fit a constant 1, if there are any."""
        ones = np.r_[np.sqrt(self.sizes), np.zeros(len(self.slopes[1]))]
        coordinates = self.basis.q.T @ ones
        fits = np.linalg.norm(ones - self.basis.q @ coordinates) < 1e-7 * np.linalg.norm(ones)
        return self.basis.to_coefficients @ coordinates if fits else None

    @cached_property
    def _compressed(self) -> tuple[Floats | None, Floats, tuple[Ints, Ints]]:
        matrix = sparse.csr_array(self.matrix)
        means = matrix[self.first].toarray()
        order, bounds = sorted_by(self.stratum), np.r_[0, np.cumsum(self.sizes, dtype=int)]
        deviations = matrix[order] - matrix[self.first[self.stratum[order]]]  # without its zeros
        starts, norms = deviations.indptr, np.sqrt(np.bincount(matrix.indices, matrix.data**2))
        row_of = np.repeat(np.arange(len(order)), np.diff(starts))
        features: list[Floats] = []
        slope_rows, places = [], []
        for stratum in np.flatnonzero(np.diff(starts[bounds])):
            low, high = bounds[stratum : stratum + 2]
            rows, entries = order[low:high], slice(starts[low], starts[high])
            columns = np.flatnonzero(np.bincount(deviations.indices[entries]))
            block = np.zeros((len(rows), len(columns)), order="F")
            place = row_of[entries] - low, np.searchsorted(columns, deviations.indices[entries])
            block[place] = deviations.data[entries]
            means[stratum, columns] += (mean := block.mean(axis=0))
            block -= mean
            u, lengths, _ = np.linalg.svd(block / norms[columns], full_matrices=False)
            for feature, direction in enumerate(u.T[lengths > 1e-14]):
                if feature == len(features):
                    features.append(np.zeros(len(self.stratum)))
                features[feature][rows] = direction
                slope_rows.append(np.zeros(matrix.shape[1]))
                slope_rows[-1][columns] = direction @ block
                places.append((feature, stratum))
        feature_of, stratum_of = np.array(places, dtype=np.intp).reshape(-1, 2).T
        compressed = np.vstack([means * np.sqrt(self.sizes)[:, None], *slope_rows])
        return np.column_stack(features) if features else None, compressed, (feature_of, stratum_of)
