"""The outcome of each level, and its place in the joined result."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._study.model import Model
from .._study.study import Study
from .._types import Floats
from .observing import Data
from .scoring import Scores

Label = tuple[str, str]


@dataclass(frozen=True)
class Outcome:
    model: Model
    data: Data
    scores: Scores


@dataclass(frozen=True)
class Placed:
    outcome: Outcome
    level: int
    comparisons: list[int]
    """The rows that its comparisons have among those of all levels."""


def expected_comparisons(study: Study, made: list[Label]) -> list[Label]:
    """Those that a level owes, though it may lack the groups for some."""
    named = study.reference if study.axis is None else study.curve_reference
    reference = "rest" if study.against_rest else named
    if reference is None or (study.formulas is not None and study.formulas.group_term is None):
        return made
    return [(group, reference) for group in study.compared if group != reference]


def over_all_genes(study: Study, n_rows: int, parts: Sequence[tuple[Any, Floats]]) -> Floats:
    """Rows by the genes of `.var`, from pairs of rows and their values. The rest is NaN."""
    positions = study.source.positions
    everyone = len(positions) == study.n_vars and bool((np.diff(positions) > 0).all())
    if everyone and parts[0][1].shape == (n_rows, study.n_vars):
        return parts[0][1]
    joined = np.full((n_rows, study.n_vars), np.nan)
    for rows, values in parts:
        joined[rows if everyone else np.ix_(rows, positions)] = values
    return joined


def as_table(names: Sequence[str], rows: Iterable[Sequence[Any]]) -> dict[str, list[Any]]:
    return dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))
