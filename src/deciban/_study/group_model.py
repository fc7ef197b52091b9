"""The linear model and the hypothesis behind the two tests."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._messages import listed
from .._types import Floats, Ints
from ..stats.design import Design, firsts
from ..stats.estimates import Comparisons
from ..stats.hypotheses import Constraints, GroupDifferences, Hypothesis
from . import limits
from .cohort import DISCRETE, OWN_CURVE, Cohort, Table
from .columns import Factor, codes_of, combine
from .constraints import from_contrast, from_nesting
from .formula import Formulas
from .limits import UntestableError
from .matrices import Columns
from .model import Model, need_groups
from .samples import SampleMeans, over_samples
from .study import Study

_BINS = 8  # of a tested number, in each of which the guard allows another variance


@dataclass(frozen=True, kw_only=True)
class GroupModel(Model):
    hypothesis: Any
    """`Comparisons` if there is no design, and otherwise a `Hypothesis`."""
    sample_means: SampleMeans | None = None


def plan_groups(study: Study, cohort: Cohort) -> GroupModel:
    formulas = study.formulas
    cohort = _pooled(cohort, formulas)
    table = cohort.table
    comparisons, labels = None, list[tuple[str, str]]()
    if formulas is None or formulas.group_term is not None:
        comparisons, labels = _comparisons(study, cohort)
    if formulas is None and not (table.terms or study.arguments.weights or table.is_repeated):
        _need_replicates(len(table), len(table.group.labels), cohort)
        return GroupModel(
            cohort=cohort, design=None, labels=labels, cells=table.group.codes,
            description="unpaired", hypothesis=comparisons,
        )  # fmt: skip

    cells = [*table.factors, *_numeric_cells(table, formulas)]
    cell = combine(*cells)
    columns, hypothesis = _columns_and_hypothesis(study, table, comparisons, cell)
    design, sample_means, description = Design(columns.matrix, cell, cell), None, "unpaired"
    columns.refuse_confounding(design.basis, hypothesis.joint)
    if isinstance(hypothesis, Constraints):
        labels = [(hypothesis.name or " + ".join(columns.touched(hypothesis.joint)), "")]
    if (sample := table.sample) is not None and table.is_repeated:
        design, hypothesis, sample_means = over_samples(columns, hypothesis, table, sample, cells)
        kind = "paired within" if sample_means is None else "unpaired, between the samples of"
        description = f"{kind} {sample.name!r}"
    _need_replicates(len(design.stratum), design.basis.rank, cohort)
    return GroupModel(
        cohort=cohort, design=design, labels=labels, cells=cell, description=description,
        hypothesis=hypothesis, sample_means=sample_means,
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


def _numbers(table: Table, formulas: Formulas) -> dict[str, Floats]:
    terms = ((name, term) for name, term in table.terms.items() if name in formulas.variables)
    return {name: term for name, term in terms if not isinstance(term, Factor)}


def _pooled(cohort: Cohort, formulas: Formulas | None) -> Cohort:
    """Pool each sample. A formula's number keeps rows apart if it is discrete or tested."""
    table = cohort.table
    if formulas is None or table.sample is None:
        return cohort.pooled()
    apart, pool = [], combine(table.sample.codes, *table.factors)
    for name, values in _numbers(table, formulas).items():
        codes = codes_of(values)
        if name not in formulas.categorical and codes.max() >= DISCRETE:
            if name not in formulas.tested_variables:
                continue
            if combine(pool, codes).max() >= OWN_CURVE * (pool.max() + 1):
                raise UntestableError(
                    f"{name!r} varies from cell to cell, so pooling by {table.sample.name!r} would "
                    "average away what is tested. Use deciban.tl.area_between_curves, or cut it "
                    "into stages with pd.qcut. To adjust for it only, move it to covariates."
                )
        apart.append(codes)
    return cohort.pooled(*apart)


def _numeric_cells(table: Table, formulas: Formulas | None) -> Iterator[Ints]:
    """Levels of a formula's numbers, between which the guard lets the variance differ."""
    if formulas is None:
        return
    for name, values in _numbers(table, formulas).items():
        if name in formulas.categorical:
            yield codes_of(values)
        elif name in formulas.tested_variables:
            yield np.digitize(values, np.linspace(values.min(), values.max(), _BINS + 1)[1:-1])


def _comparisons(study: Study, cohort: Cohort) -> tuple[Comparisons, list[tuple[str, str]]]:
    labels = cohort.table.group.labels
    need_groups(labels, study.reference)
    if study.reference is None and not study.against_rest:
        label = (labels[1], labels[0]) if len(labels) == 2 else ("all", "")
        return Comparisons.of_all(len(labels)), [label]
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
    study: Study, table: Table, comparisons: Comparisons | None, cell: Ints
) -> tuple[Columns, Hypothesis]:
    formulas, group = study.formulas, table.group
    if formulas is None:
        main, term = Columns.indicators(group.codes, group.name), group.name
    else:
        main, spec = formulas.columns(table, study.reference, like=study.coefficients)
        term = formulas.group_term or ""
    covariates = Columns.covariates(table, study.covariates)
    columns = main + covariates
    limits.check_design(cell.max() + 1, len(columns.terms), columns.described)
    if comparisons is not None:
        own = np.array(columns.terms, dtype=object) == term
        maps = columns.matrix[firsts(group.codes)].toarray() * own
        return columns, GroupDifferences(comparisons, maps, group.codes)
    if study.against_rest:
        raise ValueError(
            "reference='rest' compares groups, and this design tests something else. Leave out "
            "reference, or use covariates in place of design, reduced and contrast."
        )
    assert formulas is not None  # without any, there are comparisons
    if formulas.contrast is not None:
        return columns, from_contrast(formulas.contrast, spec, len(columns.terms))
    return columns, from_nesting(formulas, (main, spec), table, study.reference, covariates, cell)


def _need_replicates(count: int, rank: int, cohort: Cohort) -> None:
    if count <= rank:
        sample = cohort.table.sample
        units = "observations" if sample is None else f"pooled samples of {sample.name!r}"
        raise UntestableError(
            f"Replicates are needed: the design has {rank} coefficients for {count} {units}, which "
            "leaves no residual degrees of freedom. Add replicates, or drop a term."
        )
