"""What kind of values a matrix holds, recognised from a few of its rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from .._types import Floats

_SURELY_COUNTS = 100  # genes of whole numbers, however they spread
_FEWEST_GENES = 10  # in which a spread that grows with the mean can be seen
_HIGHEST_LOG = 30  # natural: no logged abundance is larger
_NO_COUNT = 100  # a smallest value above this is a limit of detection, not one count
_SHALLOW = 4  # the median of the counts that are not zero, below which observations are cells


@dataclass(frozen=True)
class Scale:
    abundances: bool = False
    log: float = 0.0
    """The natural log of the base of a `log1p` that is to be undone, or 0."""
    whole: bool = False
    """Whether the values are counts, once the log is undone."""
    rescaled: bool = False
    """Whether they are counts times a factor for each row. Its least value is then one count."""
    shallow: bool = False
    detection_limit: bool = False
    """Whether a zero means "not detected"."""

    @classmethod
    def of(cls, rows: Floats, declared: bool | None, recorded_base: float | None) -> Self:
        """`recorded_base` is that of a `log1p` which some matrix of the AnnData went through."""
        if declared is False or (declared is None and not (np.nan_to_num(rows) >= 0).all()):
            return cls()
        rows = np.where(np.isfinite(rows) & (rows > 0), rows, 0)
        rows = rows[rows.any(axis=1)][:, rows.any(axis=0)]
        if not rows.size:
            return cls(bool(declared), whole=True)
        if (rows == np.round(rows)).all():
            many = rows.shape[1] >= _SURELY_COUNTS and rows[rows > 0].min() < _NO_COUNT
            return (
                cls._of_unlogged(rows, 0, True)
                if declared or many or _spread_grows(rows)
                else cls()
            )
        plain = _is_normalised(rows)
        bases = [recorded_base or np.e, np.e, 2, 10]
        logs = [log for log in dict.fromkeys(np.log(bases)) if rows.max() * log < _HIGHEST_LOG]
        for log in () if plain else logs:
            undone = np.expm1(rows * log)
            # Arrays are whole numbers or scaled to equal totals too, but never come near zero.
            plausible = recorded_base or undone.min() < _SHALLOW
            if plausible and (_are_whole(undone) or _is_normalised(undone)):
                return cls._of_unlogged(undone, float(log))
        fits_record = recorded_base and not plain and np.log(recorded_base) in logs
        if fits_record and (declared or ((rows == 0).any() and _values_grow(rows))):
            return cls._of_unlogged(np.expm1(rows * logs[0]), float(logs[0]))
        if declared or ((plain or rows.max() > _HIGHEST_LOG) and _spread_grows(rows)):
            return cls._of_unlogged(rows, 0)
        return cls()

    @classmethod
    def _of_unlogged(cls, rows: Floats, log: float, exact: bool = False) -> Self:
        least = _least(rows)
        censored = bool(least.min() >= _NO_COUNT and not _on_lattice(rows))
        whole = bool((exact or _are_whole(rows)) and least.min() < _NO_COUNT)
        rescaled = not whole and not censored and _on_lattice(rows)
        counts = rows / least if rescaled else rows
        sparse = np.median(counts[counts > 0]) < _SHALLOW and (whole or rescaled)
        return cls(True, log, whole, rescaled, bool(sparse or np.mean(rows == 0) > 0.7), censored)

    @property
    def name(self) -> str:
        return "log1p" if self.log else "abundance" if self.abundances else "additive"

    @property
    def normalised(self) -> bool:
        """Whether the rows' own factors serve as size factors. They outlast subsetting of genes."""
        return bool(self.log) and not self.whole

    @property
    def has_unit(self) -> bool:
        return self.whole or self.rescaled

    def undo(self, values: Floats) -> Floats:
        return np.expm1(values * self.log) if self.log else values

    def units(self, least: Floats) -> Floats:
        """What one count is worth in rows with these least positive values, as they are stored."""
        return (
            np.where(least < np.inf, self.undo(least), 1) if self.rescaled else np.ones(len(least))
        )


def _least(rows: Floats) -> Floats:
    return np.min(rows, axis=1, where=rows > 0, initial=np.inf, keepdims=True)


def _are_whole(rows: Floats) -> bool:
    """But for the rounding of single precision, in the values small enough to tell."""
    small = rows[(rows > 0) & (rows < 2000)]
    return len(small) > 20 and bool(np.all(np.abs(small / np.round(small).clip(1) - 1) < 1e-5))


def _on_lattice(rows: Floats) -> bool:
    """Whether most rows' values are whole multiples of their least, though they were rounded."""
    multiples = rows / _least(rows)
    small = multiples[(multiples > 1.5) & (multiples < 9.5)]
    return len(small) > 20 and bool(np.mean(np.abs(small - np.round(small)) < 0.03) > 0.8)


def _is_normalised(rows: Floats) -> bool:
    """Whether rows have equal totals, or are counts times a factor. Equal rows show nothing."""
    totals, ordered = rows.sum(axis=1), np.sort(rows[:2], axis=1)
    equal = len(rows) > 2 and np.ptp(totals) < 1e-4 * totals[0]
    return bool(
        equal and not np.allclose(ordered[0], ordered[1], rtol=1e-2, atol=0)
    ) or _on_lattice(rows)


def _thirds(rows: Floats) -> tuple[Floats, Floats]:
    """The weakest third of the genes, and the strongest."""
    order, third = np.argsort(rows.mean(axis=0), kind="stable"), max(rows.shape[1] // 3, 1)
    return rows[:, order[:third]], rows[:, order[-third:]]


def _spread_grows(rows: Floats) -> bool:
    """As it does in abundances, whose strongest genes also lie far above the others."""
    if rows.shape[1] < _FEWEST_GENES or len(rows) < 2:
        return False
    (weak, strong), means = _thirds(rows), rows.mean(axis=0)
    rise, widening = (
        np.median(f(strong, axis=0)) / max(np.median(f(weak, axis=0)), 1e-300)
        for f in (np.mean, np.std)
    )
    return bool(
        rise > 2 and widening > rise**0.35 and means.max() > 2.5 * np.quantile(means, 2 / 3)
    )


def _values_grow(rows: Floats) -> bool:
    """Whether rare genes have the lower values, which scaling each gene reverses."""
    weak, strong = _thirds(rows)
    return bool(np.median(strong[strong > 0]) >= np.median(weak[weak > 0]))
