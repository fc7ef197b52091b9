"""The outcomes of all levels, joined into one result."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from .._store import Result
from .._study.study import Study
from .._types import Floats
from .curve_tables import curve_tables
from .outcome import Outcome, Placed, as_table, expected_comparisons, over_all_genes


def assemble(
    tool: str,
    given: Mapping[str, Any],
    study: Study,
    outcomes: list[Outcome],
    failed: Iterable[str | None],
) -> Result:
    by_split: dict[str | None, Outcome | None] = dict.fromkeys(failed)
    by_split |= {outcome.model.cohort.split: outcome for outcome in outcomes}
    splits = [None] if study.split is None else [s for s in study.split.labels if s in by_split]

    comparisons: list[tuple[str, str, int]] = []
    placed = []
    for level, split in enumerate(splits):
        outcome = by_split[split]
        made = (outcome or outcomes[0]).model.labels
        owed = expected_comparisons(study, made)
        row_of = {label: row for row, label in enumerate(owed, len(comparisons))}
        comparisons += [(*label, level) for label in owed]
        if outcome is not None:
            placed.append(Placed(outcome, level, [row_of[label] for label in made]))

    summary = _by_level(study, placed, len(splits)) | _by_sample(study, placed)
    summary["comparisons"] = as_table(("group", "reference", "level"), comparisons)
    if study.split is not None:
        summary["splits"] = splits
    arrays: dict[str, Floats] = {}
    if study.axis is not None:
        arrays, tables = curve_tables(study, study.axis, placed, len(comparisons))
        summary |= tables
    statistics = _statistics(study, placed, len(splits), len(comparisons))
    return Result(tool, _params(given, study, outcomes[0]), summary, statistics, arrays)


def _statistics(
    study: Study, placed: list[Placed], n_levels: int, n_comparisons: int
) -> dict[str, Floats]:
    parts = defaultdict(list)
    for own in placed:
        for name, values in own.outcome.scores.statistics.items():
            if values.ndim == 1:
                parts[name, n_levels].append(([own.level], values[None]))
            else:
                parts[name, n_comparisons].append((own.comparisons, values))
    return {name: over_all_genes(study, n_rows, rows) for (name, n_rows), rows in parts.items()}


def _params(given: Mapping[str, Any], study: Study, outcome: Outcome) -> dict[str, Any]:
    """The arguments, as resolved."""
    arguments = study.arguments
    params = {name: value for name, value in given.items() if name != "adata"} | {
        "groups": study.compared if study.against_rest else study.labels,
        "reference": "rest" if study.against_rest else study.reference,
        "covariates": study.covariates or None,
        "counts": outcome.data.normalisation != "none",
        "trend": outcome.data.trend(arguments.trend) is not None,
    }
    if not isinstance(arguments.mask_obs, str | None):
        params["mask_obs"] = study.mask
    if not isinstance(arguments.mask_var, str | None):
        params["mask_var"] = np.isin(np.arange(study.n_vars), study.source.positions)
    if study.axis is not None and arguments.baseline is not None:
        params["baseline"] = study.axis.number(arguments.baseline)
    return params


def _by_level(study: Study, placed: list[Placed], n_levels: int) -> dict[str, Any]:
    """Group sizes, normalisation and prior. Without `split_by`, they have no axis of levels."""
    column_of = {label: column for column, label in enumerate(study.labels)}
    sizes = np.zeros((n_levels, len(study.labels)), dtype=int)
    kinds = np.full(n_levels, "", dtype=object)
    a, b = np.full((2, n_levels), np.nan)
    for own in placed:
        cohort, prior = own.outcome.model.cohort, own.outcome.scores.prior
        columns = [column_of[label] for label in cohort.table.group.labels]
        sizes[own.level, columns] = cohort.group_sizes
        kinds[own.level] = own.outcome.data.normalisation
        if prior is not None:
            a[own.level], b[own.level] = prior.a, prior.b

    levels = 0 if study.split is None else slice(None)
    summary = {"groups": study.labels, "group_sizes": sizes[levels], "normalisation": kinds[levels]}
    return summary if np.isnan(a).all() else summary | {"prior": {"a": a[levels], "b": b[levels]}}


def _by_sample(study: Study, placed: list[Placed]) -> dict[str, Any]:
    """Size factors for counts, and the table of pooled samples."""
    factors = np.full(len(study.used), np.nan)
    samples: list[tuple[Any, ...]] = []
    for own in placed:
        cohort, data = own.outcome.model.cohort, own.outcome.data
        table, of_units = cohort.table, np.full(len(cohort.table), np.nan)
        if data.normalisation == "samples" and cohort.unit is not None:
            of_units[:] = data.size_factors
            factors[cohort.rows] = of_units[cohort.unit]
        elif data.size_factors is not None:
            factors[cohort.rows] = data.size_factors
        if table.sample is not None and cohort.unit is not None:
            columns = table.sample.text(), table.group.text(), np.bincount(cohort.unit), of_units
            samples += [(*row, own.level) for row in zip(*columns, strict=True)]

    summary: dict[str, Any] = {} if np.isnan(factors).all() else {"size_factors": factors}
    if study.arguments.counts:
        summary["counts_declared"] = True
    if samples:
        names = "sample", "group", "n_cells", "size_factor", "level"
        summary["samples"] = as_table(names, samples)
    return summary
