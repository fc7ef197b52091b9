"""The linear model and the hypothesis behind the two tests."""

from dataclasses import dataclass

import numpy as np

from .._messages import listed
from .._types import Floats, Ints
from ..stats.design import Design, firsts
from ..stats.estimates import Comparisons
from ..stats.hypotheses import GroupDifferences, Hypothesis
from . import limits
from .cohort import Cohort, Table
from .columns import Factor, codes_of, combine
from .limits import UntestableError
from .matrices import Columns
from .model import Model
from .samples import SampleMeans, over_samples
from .study import Study

DISCRETE = 50  # numbers with at most this many distinct values are levels, such as time points
_BINS = 8  # of a tested number, in each of which the guard allows another variance


@dataclass(frozen=True, kw_only=True)
class GroupModel(Model):
    comparisons: Comparisons
    hypothesis: Hypothesis | None = None
    sample_means: SampleMeans | None = None


def plan_groups(study: Study, cohort: Cohort) -> GroupModel:
    formulas = study.formulas
    if formulas is not None and cohort.table.sample is not None:
        numbers = _numbers(cohort.table, formulas.variables)
        discrete = [codes for codes in map(codes_of, numbers.values()) if codes.max() < DISCRETE]
        cohort = cohort.pooled(
            *discrete, *(codes_of(numbers[n]) for n in formulas.categorical & {*numbers})
        )
    else:
        cohort = cohort.pooled()
    table = cohort.table
    by_groups = formulas is None or formulas.group_term is not None
    comparisons, labels = _comparisons(study, cohort) if by_groups else (Comparisons.of_all(0), [])
    if formulas is None and not (table.terms or study.arguments.weights or cohort.is_repeated):
        _need_replicates(len(table), len(table.group.labels), cohort)
        return GroupModel(
            cohort=cohort, design=None, labels=labels, cells=table.group.codes,
            description="unpaired", comparisons=comparisons,
        )  # fmt: skip

    cells = table.factors
    if formulas is not None:
        for name, values in _numbers(table, formulas.variables).items():
            if name in formulas.categorical:
                cells.append(codes_of(values))
            elif not by_groups:
                cells.append(
                    np.digitize(values, np.linspace(values.min(), values.max(), _BINS + 1)[1:-1])
                )
    cell = combine(*cells)
    columns, hypothesis = _columns_and_hypothesis(study, table, comparisons, cell, by_groups)
    design, sample_means, description = Design(columns.matrix, cell, cell), None, "unpaired"
    columns.refuse_confounding(design.basis, hypothesis.joint)
    labels = labels or [(" + ".join(columns.touched(hypothesis.joint)), "")]
    if table.sample is not None and cohort.is_repeated:
        design, hypothesis, sample_means = over_samples(
            columns, hypothesis, table, table.sample, cells
        )
        kind = "paired within" if sample_means is None else "unpaired, between the samples of"
        description = f"{kind} {table.sample.name!r}"
    _need_replicates(len(design.stratum), design.basis.rank, cohort)
    return GroupModel(
        cohort=cohort, design=design, labels=labels, cells=cell, description=description,
        comparisons=comparisons, hypothesis=hypothesis, sample_means=sample_means,
    )  # fmt: skip


def plan_plain_groups(study: Study, cohort: Cohort) -> GroupModel:
    """For the flat prior, whose integral is known only where each group is one normal sample."""
    model = None if study.formulas or study.covariates else plan_groups(study, cohort)
    if model is None or model.design is not None:
        raise ValueError(
            "prior='flat' is defined only for plain groups, with no covariates, design or pairing: "
            "each added coefficient would bring an arbitrary constant into K. Use the default, "
            "prior='empirical'."
        )
    return model


def need_groups(labels: list[str], reference: str | None) -> None:
    if len(labels) < 2:
        raise UntestableError(
            f"A comparison needs at least two groups, and only {listed(labels)} has enough "
            "observations."
        )
    if reference is not None and reference not in labels:
        raise UntestableError(
            f"The reference {reference!r} has no observations left. Choose another."
        )


def _numbers(table: Table, names: set[str]) -> dict[str, Floats]:
    return {
        n: term for n, term in table.terms.items() if n in names and not isinstance(term, Factor)
    }


def _comparisons(study: Study, cohort: Cohort) -> tuple[Comparisons, list[tuple[str, str]]]:
    labels = cohort.table.group.labels
    need_groups(labels, study.reference)
    if study.reference is None and not study.against_rest:
        return Comparisons.of_all(len(labels)), [
            (labels[1], labels[0]) if len(labels) == 2 else ("all", "")
        ]
    compared, enough = set(study.compared), (cohort.group_sizes > 1) | (len(labels) == 2)
    groups = np.flatnonzero(enough & [label in compared for label in labels])
    if not len(groups):
        raise UntestableError(
            f"None of the groups {listed(study.compared)} has replicates: each needs two "
            f"{'observations' if cohort.unit is None else 'samples'} or more."
        )
    comparisons = Comparisons(
        "rest" if study.reference is None else labels.index(study.reference), groups
    )
    return comparisons, [(labels[group], study.reference or "rest") for group in groups]


def _columns_and_hypothesis(
    study: Study, table: Table, comparisons: Comparisons, cell: Ints, by_groups: bool
) -> tuple[Columns, Hypothesis]:
    formulas, group = study.formulas, table.group
    if formulas is None:
        main, term = Columns.indicators(group.codes, group.name), group.name
    else:
        (main, spec), term = formulas.columns(table, study.reference), formulas.group_term or ""
    covariates = Columns.covariates(table, study.covariates)
    columns = main + covariates
    limits.check_design(cell.max() + 1, len(columns.terms), columns.described)
    if formulas is None or by_groups:
        own = np.array(columns.terms, dtype=object) == term
        maps = columns.matrix[firsts(group.codes)].toarray() * own
        return columns, GroupDifferences(comparisons, maps, group.codes)
    if study.against_rest:
        raise ValueError(
            "reference='rest' compares groups, and this design tests something else. Leave out "
            "reference, or use covariates in place of design, reduced and contrast."
        )
    return columns, formulas.constraints(main, spec, covariates, table, study.reference, cell)


def _need_replicates(count: int, rank: int, cohort: Cohort) -> None:
    if count <= rank:
        sample = cohort.table.sample
        units = "observations" if sample is None else f"samples of {sample.name!r}"
        raise UntestableError(
            f"Replicates are needed: the design has {rank} coefficients for {count} {units}, which "
            "leaves no residual degrees of freedom. Add replicates, or drop a term."
        )
