"""Hypotheses in designs where a sample has several rows: within the samples, or between them."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from .._messages import listed
from .._types import Floats, Ints
from ..stats.design import Basis, Design, firsts, members
from ..stats.hypotheses import Constraints, Hypothesis
from . import limits
from .cohort import Table
from .columns import Factor, combine
from .matrices import Columns

_TOLERABLE = 0.1  # the share of variance that adjusting the samples' means may add unaccounted


@dataclass(frozen=True)
class SampleMeans:
    """The first stage of a test between samples."""

    design: Design
    """Its first coefficients are the samples' means, adjusted for what varies within them."""
    sample: Ints


def over_samples(
    columns: Columns, hypothesis: Hypothesis, table: Table, sample: Factor, cells: list[Ints]
) -> tuple[Design, Hypothesis, SampleMeans | None]:
    """The design and hypothesis that make the sample the unit of evidence."""
    limits.check_design(len(table), len(columns.terms), columns.described)
    matrix, joint = columns.matrix.toarray(), hypothesis.joint
    means = (members(sample.codes) @ matrix) / sample.sizes[:, None]
    deviations = matrix - means[sample.codes]
    deviations *= np.abs(deviations) > 1e-12 * np.abs(matrix).max(axis=0)
    within, blocks = Basis.of(deviations), Columns.indicators(sample.codes, sample.name)
    limits.check_design(len(table), len(columns.terms + blocks.terms), (columns + blocks).described)
    rows = np.arange(len(table))

    if not (lost := within.lost(joint)):
        padding = np.eye(len(columns.terms), len(columns.terms + blocks.terms))
        return (
            Design((columns + blocks).matrix, rows, combine(*cells)),
            _on(hypothesis, padding),
            None,
        )

    if lost == len(joint):
        first = firsts(sample.codes)
        constant = [cell[first] for cell in cells if (cell[first][sample.codes] == cell).all()]
        cell, each = combine(np.zeros(len(first), dtype=int), *constant), np.arange(len(first))
        for kept, adjusting in _ways_between(means, within, joint, sample.sizes):
            design = Design(sparse.csr_array(means @ kept), each, cell)
            if not design.basis.lost(joint @ kept):
                adjustments = (matrix - matrix.mean(axis=0)) @ adjusting
                stage = Design(
                    sparse.hstack([blocks.matrix, adjustments], format="csr"), rows, rows
                )
                return design, _on(hypothesis, kept, first), SampleMeans(stage, sample.codes)

    raise limits.UntestableError(
        f"The test of {listed(columns.touched(joint))} mixes differences within the samples of "
        f"{sample.name!r} with differences between them. Test one kind at a time, with reduced, "
        "contrast or groups. To compare whole time courses, use deciban.tl.area_between_curves, "
        "which handles repeated measures."
    )


def _ways_between(
    means: Floats, within: Basis, joint: Floats, sizes: Ints
) -> list[tuple[Floats, Floats]]:
    """Ways to part the coefficients: those fitted between samples, and those adjusted for within.

    Adjusting first saves degrees of freedom. Where samples are so unbalanced that its noise would
    reach the test, every term is fitted between samples instead.
    """
    count = len(within.norms)
    unadjusted = np.eye(count), np.empty((count, 0))
    kept, varying = within.null, within.to_coefficients
    adjusting = varying - kept @ np.linalg.pinv(joint @ kept) @ joint @ varying
    between = Basis.of(means @ kept)
    influence = joint @ kept @ between.to_coefficients @ between.q.T
    added, own = np.sum((influence @ means @ adjusting) ** 2), np.sum(influence**2 / sizes)
    return [(kept, adjusting), unadjusted] if added <= _TOLERABLE * own else [unadjusted]


def _on(hypothesis: Hypothesis, columns: Floats, rows: Ints | slice = slice(None)) -> Hypothesis:
    """The same hypothesis, on new coefficients that `columns` takes to the old ones."""
    if isinstance(hypothesis, Constraints):
        return replace(hypothesis, matrix=hypothesis.matrix @ columns)
    maps, group_of = hypothesis.group_maps @ columns, hypothesis.group_of[rows]
    return replace(hypothesis, group_maps=maps, group_of=group_of)
