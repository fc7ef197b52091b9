"""From sums to moments, with a second look at the few genes that plain sums cannot settle."""

from dataclasses import dataclass, replace

import numpy as np

from .._threads import in_threads, spans
from .._types import Bools, Floats
from ..stats.moments import Moments
from .matrix import Matrix
from .plan import Plan
from .sums import Libraries, Sums

# A central moment below this share of its raw sum of squares keeps fewer than ten digits.
_RESOLVED = {2: 1e-6, 4: 1e-3}


@dataclass(frozen=True)
class Reduction:
    levels: list[Moments]
    libraries: Libraries
    infinite: Bools
    """The genes that hold an infinite value. Their moments mean nothing."""


@dataclass
class _Draft:
    """Moments of all levels together, with the genes last, so that some can be redone."""

    n: Floats
    powers: Floats
    """As in `Sums`, but the mean and then central moments."""
    mostly_zero: Bools
    unsettled: Bools

    def update(self, genes: Bools, other: "_Draft") -> None:
        if self.n.shape[1] > 1 or (other.n != self.n).any():
            self.n = np.broadcast_to(self.n, self.powers.shape[1:]).copy()
            self.n[:, genes] = other.n
        self.powers[..., genes] = other.powers
        self.mostly_zero[:, genes] = other.mostly_zero
        self.unsettled[genes] = other.unsettled


@np.errstate(all="ignore")
def reduce(matrix: Matrix, plan: Plan) -> Reduction:
    """The moments of each level's strata."""
    centre = matrix.centre() if plan.order > 1 and plan.normalise is None else None
    offset = np.zeros(len(plan.genes)) if centre is None else centre[0, plan.genes]
    sums, libraries = matrix.scan(replace(plan, centre=None if centre is None else offset[None]))
    draft = _central(sums, plan)
    careful = replace(plan.scaled_by(libraries.totals), libraries=False, careful=True)

    def look_again(genes: Bools, centre: Floats) -> _Draft:
        again = replace(careful, genes=plan.genes[genes], centre=centre)
        return _central(matrix.scan(again)[0], again)

    def not_finite() -> Bools:
        return ~np.isfinite(draft.powers[0].sum(axis=0))

    if (holed := not_finite()).any():
        draft.update(holed, look_again(holed, offset[None, holed]))
        holed = not_finite()
    if (genes := draft.unsettled & ~holed).any():
        # About each stratum's own mean nothing cancels: the classic two-pass algorithm.
        means = draft.powers[0][:, genes] + offset[genes]
        draft.update(genes, look_again(genes, means))
        offset[genes] = means[0]
        draft.powers[0][:, genes] += means - means[0]

    levels = []
    for level, mostly_zero in enumerate(draft.mostly_zero):
        own = slice(*np.searchsorted(plan.level, [level, level + 1]))
        n, powers = draft.n[own], draft.powers[:, own]
        levels.append(
            Moments(
                n=n[:, :1] if (n == n[:, :1]).all() else n,
                mean=powers[0],
                m2=powers[1] if plan.order > 1 else np.zeros((len(n), 1)),
                offset=offset,
                mostly_zero=mostly_zero,
                m4=powers[3] if plan.order == 4 else None,
                slopes=powers[plan.order :],
            )
        )
    return Reduction(levels, libraries, holed)


def _central(sums: Sums, plan: Plan) -> _Draft:
    """Turn sums of powers into a mean and central moments, in place."""
    n = np.bincount(plan.stratum[plan.stratum >= 0]).astype(np.float64)[:, None]
    n = n if sums.missing is None else n - sums.missing
    n_strata, n_genes = sums.powers.shape[1:]
    starts = np.searchsorted(plan.level, sums.levels)
    half = np.add.reduceat(n, starts) / 2
    tied = (sums.lowest != 0 if sums.sparse else sums.ties > half) & (sums.zeros <= half)
    tied &= plan.normalise is None and plan.scale is None  # scaled values are all guarded anyway
    draft = _Draft(n, sums.powers, tied | (sums.zeros > half), np.zeros(n_genes, dtype=bool))

    def convert(genes: slice) -> None:
        own = n if sums.missing is None else n[:, genes]
        draft.unsettled[genes] = _in_place(sums.powers[..., genes], own, plan.order)

    list(in_threads(convert, spans(n_genes, (1 << 17) / n_strata)))
    if sums.sparse and plan.order > 1:
        # By Cantelli's inequality, a majority at the minimum leaves no value more than one standard
        # deviation below the mean. That rules out nearly every gene without counting its ties.
        genes = np.flatnonzero(tied.any(axis=0))
        above = sums.powers[0][:, genes] - sums.lowest[:, genes][plan.level]
        sizes = np.broadcast_to(n, (n_strata, n_genes))[:, genes]
        excess = np.add.reduceat(sizes * above, starts)
        squares = np.add.reduceat(sums.powers[1][:, genes] + sizes * above**2, starts)
        bound = squares * np.add.reduceat(sizes, starts) / 2 * (1 + 1e-6)
        possible = tied[:, genes] & ~(excess > np.sqrt(bound))
        draft.mostly_zero[:, genes] &= ~tied[:, genes]
        draft.unsettled[genes] |= possible.any(axis=0)
    return draft


def _in_place(powers: Floats, n: Floats, order: int) -> Bools:
    """Centre the sums, and say which genes lost too many digits on the way."""
    total = powers[0].copy()
    mean = np.divide(total, np.maximum(n, 1), out=powers[0])
    if order == 1:
        return np.zeros(powers.shape[2], dtype=bool)
    raw = powers[1].copy()
    if order == 4:
        powers[3] += mean * (mean * (6 * raw - 3 * mean * total) - 4 * powers[2])
    m2 = np.subtract(raw, total * mean, out=powers[1])
    varies = m2 > raw * (4 * np.finfo(float).eps * n)  # else it is the rounding of the sums
    m2 *= varies
    if order == 4:
        powers[3] *= varies
    raw *= _RESOLVED[order] * (n > 1)
    return (varies & (m2 < raw)).any(axis=0) | (m2.sum(axis=0) < raw.sum(axis=0))
