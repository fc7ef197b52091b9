"""The outcome of each level, and its place in the joined result."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._study.analysis import Analysis
from .._study.comparisons import Label
from .._study.study import Study
from .._threads import in_threads, spans
from .._types import Bools, Floats
from .observed import Summary
from .scoring import Scores


@dataclass(frozen=True)
class Outcome:
    analysis: Analysis
    summary: Summary
    hidden: Floats | None
    trend: bool
    scores: Scores


@dataclass(frozen=True)
class Placed:
    outcome: Outcome
    level: int
    comparisons: list[int]
    """The rows that its comparisons have among those of all levels."""


@dataclass(frozen=True)
class Part:
    """Some rows of a stored array."""

    rows: Any
    genes: Bools | slice
    """Those of the genes in use that `values` are of."""
    values: Floats | float


def expected_comparisons(
    study: Study, made: list[Label], others: Iterable[list[Label]] = ()
) -> list[Label]:
    """Those that a level owes, though it may lack the groups for some."""
    if study.formulas is not None and study.formulas.group_term is None:
        return max([made, *others], key=len) if study.formulas.contrast is not None else made
    return study.comparisons.pairs or made


def over_all_genes(study: Study, n_rows: int, parts: Sequence[Part]) -> Floats:
    """Rows by the genes of `.var`. What no part fills is NaN."""
    positions, shape = study.source.positions, (n_rows, study.n_vars)
    if np.shape(parts[0].values) == shape and (np.diff(positions) > 0).all():
        return np.asarray(parts[0].values)
    joined, filled = np.empty(shape), np.zeros(n_rows, dtype=bool)
    for part in parts:
        rows, columns = np.asarray(part.rows), positions[part.genes]
        values = np.broadcast_to(part.values, (len(rows), len(columns)))
        if filled[rows].any() or not len(columns):
            joined[rows[~filled[rows]]] = np.nan
            joined[np.ix_(rows, columns)] = values
        else:
            _spread(values, columns, joined, rows)
        filled[rows] = True
    joined[~filled] = np.nan
    return joined


def _spread(values: Floats, columns: Floats, out: Floats, rows: Floats) -> None:
    source = np.full(out.shape[1], -1)
    source[columns] = np.arange(len(columns))
    absent = np.flatnonzero(source < 0)

    def fill(run: slice) -> None:  # gathering is several times as fast as scattering
        block = values[run].take(source, axis=1, mode="clip")
        block[:, absent] = np.nan
        out[rows[run]] = block

    list(in_threads(fill, spans(len(rows), (1 << 18) / out.shape[1])))


def as_table(names: Sequence[str], rows: Iterable[Sequence[Any]]) -> dict[str, list[Any]]:
    return dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))
