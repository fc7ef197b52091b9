"""Shrunk effects: their posterior means under a prior that is learnt from all genes.

The prior is a mixture of normals about zero, with fixed widths and with weights that are fitted by
EM (Stephens 2017, Biostatistics 18, 275-294). An estimate with the standard error s, whose effect
comes from the normal of width w, follows Student's t with the scale sqrt(s^2 + w^2). Its posterior
mean is then the estimate times w^2 / (s^2 + w^2).

A gene enters only through its standard error and its t, so genes are binned on a grid of those
two. EM runs on the grid, where its cost does not grow with the number of genes.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ..._numerics.elementwise import formula, fused, log, where
from ..._types import Floats, Ints

# Errors and widths are relative to a comparison's typical error, so no unit matters. A gene beyond
# the grid is shrunk like one on its edge.
_N_ERRORS, _ERROR_STEP = 25, 1 / 2  # in the log of the error, up to 400 times either way
_N_T, _T_STEP = 65, 1 / 8  # in log(1 + |t|): fine enough for the step from noise to signal, near 4
_NEIGHBOURS = 0, 1, _N_T, _N_T + 1  # the places of a cell's four nodes, from the first of them
WIDTHS = np.r_[0, 2.0 ** np.arange(-5, 13)]
# Noisier genes change more, so a gene's widths grow with this power of its error. It is the alpha
# of Stephens (2017): at 0 the effects are exchangeable, and at 1 their t statistics.
WIDTH_POWER = 0.25
EM_STEPS = 40  # further steps only trade weight between normals that the data cannot tell apart
_LEAST_LOG_LIKELIHOOD = -200  # of a width, against the best one, so that no mixture underflows


@dataclass(frozen=True)
class Shrinkage:
    """What each normal of the prior implies at each node of the grid, as widths by nodes."""

    likelihood: Floats
    """It is relative to that of the node's best width."""
    factor: Floats
    """The posterior mean over the estimate."""

    @classmethod
    def of(cls, df: Floats) -> Self:
        """Tabulate them for errors with about these degrees of freedom."""
        known = df[df > 0]
        typical = 1 / np.mean(1 / known) if known.size else 1.0  # tails weigh as 1 / df does
        errors = np.exp((np.arange(_N_ERRORS)[:, None] - _N_ERRORS // 2) * _ERROR_STEP)
        # The variance of an estimate under each normal, over its variance under the null.
        ratio = 1 + (WIDTHS[:, None, None] * errors ** (WIDTH_POWER - 1)) ** 2
        squares = np.expm1(np.arange(_N_T) * _T_STEP) ** 2 / ratio
        logs = -(typical + 1) / 2 * np.log1p(squares / typical) - np.log(ratio) / 2
        likelihood = np.exp(np.maximum(logs - logs.max(axis=0), _LEAST_LOG_LIKELIHOOD))
        factor = np.broadcast_to(1 - 1 / ratio, likelihood.shape)
        return cls(likelihood.reshape(len(WIDTHS), -1), factor.reshape(len(WIDTHS), -1))

    def shrunk(self, effect: Floats, error: Floats) -> Floats:
        """Shrink effects, as comparisons by genes. Each comparison learns a prior of its own."""
        binning = _Binning.of(effect, error)
        counts = binning.counts()
        occupied = counts.any(axis=0)
        weights = _mixture_weights(counts[:, occupied], self.likelihood[:, occupied])
        factors = weights @ (self.likelihood * self.factor) / (weights @ self.likelihood)
        return effect * binning.interpolated(factors)


def _mixture_weights(counts: Floats, likelihood: Floats) -> Floats:
    """Fit the weights by EM, as comparisons by widths, to counts of genes at the nodes."""
    start = np.where(WIDTHS > 0, 1.0, len(WIDTHS) - 1)  # half of all genes are unchanged
    weights = np.tile(start, (len(counts), 1))
    for _ in range(EM_STEPS):
        # A comparison without genes must keep some weights, whose scale does not matter.
        weights = weights * ((counts / (weights @ likelihood)) @ likelihood.T) + np.finfo(float).eps
    return weights


@dataclass(frozen=True)
class _Binning:
    """Linear binning: each gene is shared among the four nodes around it, by its nearness.

    Arrays are comparisons by genes, and each comparison has its own copy of the grid.
    """

    corner: Ints
    """The place of the node below the gene on both axes, among the nodes of all the copies."""
    shares: list[Floats]
    """The gene's share in each of `_NEIGHBOURS`. A gene without an error has no share in any."""

    @classmethod
    def of(cls, effect: Floats, error: Floats) -> Self:
        log_error, log1p_t, counted = _coordinates(effect, np.broadcast_to(error, effect.shape))
        n_genes = np.maximum(counted.sum(axis=1, keepdims=True), 1)
        typical = log_error.sum(axis=1, keepdims=True) / n_genes
        copy = np.arange(len(effect), dtype=float)[:, None]
        corner, *shares = _corner_and_shares(log_error, typical, log1p_t, counted, copy)
        return cls(corner.astype(np.intp), shares)

    def counts(self) -> Floats:
        """Count the genes at each node, as comparisons by nodes."""
        counts = np.zeros(size := len(self.corner) * _N_ERRORS * _N_T)
        for offset, share in zip(_NEIGHBOURS, self.shares, strict=True):
            counts[offset:] += np.bincount(self.corner.ravel(), share.ravel(), size - offset)
        return counts.reshape(len(self.corner), -1)

    def interpolated(self, at_nodes: Floats) -> Floats:
        """Interpolate values at the nodes, as comparisons by nodes, to each gene."""
        values, term = np.zeros(self.corner.shape), np.empty(self.corner.shape)
        for offset, share in zip(_NEIGHBOURS, self.shares, strict=True):
            at_nodes.ravel()[offset:].take(self.corner, out=term, mode="clip")
            values += np.multiply(term, share, out=term)
        return values


@fused
def _coordinates(effect: Floats, error: Floats) -> tuple[Floats, Floats, Floats]:
    """Return each gene's log error, its log(1 + |t|), and 1. A gene that lacks them gets zeros."""
    t = np.abs(effect) / error
    counted = (t < np.inf) & (error < np.inf)
    log_error, log1p_t = log(where(counted, error, 1.0)), log(where(counted, 1 + t, 1.0))
    return log_error, log1p_t, counted * 1.0


@fused
def _corner_and_shares(
    log_error: Floats, typical: Floats, log1p_t: Floats, counted: Floats, copy: Floats
) -> tuple[Floats, Floats, Floats, Floats, Floats]:
    """Return the fields of `_Binning`, with the corners as floats."""
    row, down = _place((log_error - typical) / _ERROR_STEP + _N_ERRORS // 2, _N_ERRORS)
    column, across = _place(log1p_t / _T_STEP, _N_T)
    lower, upper = counted * down, counted * (1 - down)
    corner = (copy * _N_ERRORS + row) * _N_T + column
    return corner, upper * (1 - across), upper * across, lower * (1 - across), lower * across


@formula
def _place(position: Floats, n_nodes: int) -> tuple[Floats, Floats]:
    """Return the node before a position on an axis, and the share of the way to the next."""
    position = np.minimum(np.maximum(position, 0.0), n_nodes - 1.0)
    before = np.minimum(np.floor(position), n_nodes - 2.0)
    return before, position - before
