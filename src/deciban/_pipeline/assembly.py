"""The outcomes of all levels, joined into one result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._store import Result
from .._study.curve_model import CurveModel
from .._study.model import Model
from .._study.study import Study
from .._types import Floats
from ..stats.area import shared_knots
from .observing import Data
from .scoring import Scores

Label = tuple[str, str]


@dataclass(frozen=True)
class Outcome:
    model: Model
    data: Data
    scores: Scores


def expected_comparisons(study: Study, made: list[Label]) -> list[Label]:
    """Those that a level owes, though it may lack the groups for some."""
    if study.axis is None and study.formulas is not None and study.formulas.group_term is None:
        return made
    if study.reference is None and not study.against_rest and study.axis is None:
        return made
    reference = "rest" if study.against_rest else study.reference or study.labels[0]
    return [(group, reference) for group in study.compared if group != reference]


def assemble(
    tool: str,
    given: Mapping[str, Any],
    key: str,
    study: Study,
    outcomes: list[Outcome],
    failed: Sequence[str | None],
) -> Result:
    by_split: dict[str | None, Outcome | None] = dict.fromkeys(failed)
    by_split |= {outcome.model.cohort.split: outcome for outcome in outcomes}
    splits = [None] if study.split is None else [s for s in study.split.labels if s in by_split]
    levels = [by_split[split] for split in splits]

    comparisons: list[tuple[str, str, int]] = []
    places = []
    for level, outcome in enumerate(levels):
        labels = (outcome or outcomes[0]).model.labels
        position = {
            label: len(comparisons) + i
            for i, label in enumerate(expected_comparisons(study, labels))
        }
        comparisons += [(*label, level) for label in position]
        places.append([position[label] for label in labels])

    statistics = {}
    for name in dict.fromkeys(name for outcome in outcomes for name in outcome.scores.statistics):
        parts = {
            i: o.scores.statistics[name]
            for i, o in enumerate(levels)
            if o and name in o.scores.statistics
        }
        if next(iter(parts.values())).ndim == 1:
            statistics[name] = _placed(
                study, len(levels), [([i], part[None]) for i, part in parts.items()]
            )
        else:
            statistics[name] = _placed(
                study, len(comparisons), [(places[i], part) for i, part in parts.items()]
            )

    summary = _summary(study, levels)
    summary["comparisons"] = _columns(("group", "reference", "level"), comparisons)
    if study.split is not None:
        summary["splits"] = splits
    arrays: dict[str, Floats] = {}
    if study.axis is not None:
        arrays, tables = _curves(study, levels, places, len(comparisons))
        summary |= tables
    return Result(tool, _params(given, key, study, outcomes), summary, statistics, arrays)


def _placed(study: Study, n_rows: int, parts: list[tuple[Any, Floats]]) -> Floats:
    """Rows by all genes of `.var`, with NaN wherever no part has a value."""
    positions = study.source.positions
    everyone = len(positions) == study.n_vars and bool((np.diff(positions) > 0).all())
    if everyone and parts[0][1].shape == (n_rows, study.n_vars):
        return parts[0][1]
    placed = np.full((n_rows, study.n_vars), np.nan)
    for rows, values in parts:
        placed[rows if everyone else np.ix_(rows, positions)] = values
    return placed


def _columns(names: Sequence[str], rows: Sequence[Sequence[Any]]) -> dict[str, list[Any]]:
    return {name: list(column) for name, column in zip(names, zip(*rows, strict=True), strict=True)}


def _params(
    given: Mapping[str, Any], key: str, study: Study, outcomes: list[Outcome]
) -> dict[str, Any]:
    arguments, data = study.arguments, outcomes[0].data
    params = {name: value for name, value in given.items() if name != "adata"}
    params |= {
        "key_added": key,
        "groups": study.compared if study.against_rest else study.labels,
        "reference": "rest" if study.against_rest else study.reference,
        "covariates": study.covariates or None,
        "counts": data.normalisation != "none",
        "trend": data.trend(arguments.trend) is not None,
    }
    if not isinstance(arguments.mask_obs, str | None):
        params["mask_obs"] = study.mask
    if not isinstance(arguments.mask_var, str | None):
        params["mask_var"] = np.isin(np.arange(study.n_vars), study.source.positions)
    if study.axis is not None and arguments.baseline is not None:
        params["baseline"] = study.axis.number(arguments.baseline)
    return params


def _summary(study: Study, levels: list[Outcome | None]) -> dict[str, Any]:
    """Groups, priors, samples and size factors. With `split_by`, each level has a row."""
    sizes, priors = (
        np.zeros((len(levels), len(study.labels)), int),
        np.full((len(levels), 2), np.nan),
    )
    factors, column = (
        np.full(len(study.used), np.nan),
        {label: i for i, label in enumerate(study.labels)},
    )
    samples: list[tuple[Any, ...]] = []
    for level, outcome in enumerate(levels):
        if outcome is None:
            continue
        cohort, own, prior = outcome.model.cohort, outcome.data.size_factors, outcome.scores.prior
        table = cohort.table
        sizes[level, [column[label] for label in table.group.labels]] = cohort.group_sizes
        priors[level] = np.nan if prior is None else (prior.a, prior.b)
        by_unit = (
            own is not None and cohort.unit is not None and outcome.data.normalisation == "samples"
        )
        if own is not None:
            factors[cohort.rows] = own[cohort.unit] if by_unit else own
        if table.sample is not None and cohort.unit is not None:
            unit_factors = own if by_unit and own is not None else np.full(len(table), np.nan)
            columns = (
                table.sample.text(),
                table.group.text(),
                np.bincount(cohort.unit),
                unit_factors,
            )
            samples += [(*row, level) for row in zip(*columns, strict=True)]

    shown = 0 if study.split is None else slice(None)
    kinds = np.array([level.data.normalisation if level else "" for level in levels], dtype=object)
    summary = {"groups": study.labels, "group_sizes": sizes[shown], "normalisation": kinds[shown]}
    if not np.isnan(priors).all():
        summary["prior"] = {"a": priors[shown, 0], "b": priors[shown, 1]}
    if not np.isnan(factors).all():
        summary["size_factors"] = factors
    if samples:
        summary["samples"] = _columns(
            ("sample", "group", "n_cells", "size_factor", "level"), samples
        )
    return summary


def _curves(
    study: Study, levels: list[Outcome | None], places: list[list[int]], n_comparisons: int
) -> tuple[dict[str, Floats], dict[str, Any]]:
    """The curves and their gaps as knots by genes, and the tables that say what each knot is."""
    knots: list[tuple[Any, ...]] = []
    gap_knots: list[tuple[Any, ...]] = []
    ranges = np.full((n_comparisons, 2), np.nan)
    parts: dict[str, list[tuple[Any, Floats]]] = {}
    for level, (outcome, place) in enumerate(zip(levels, places, strict=True)):
        if not (
            outcome
            and isinstance(model := outcome.model, CurveModel)
            and (area := outcome.scores.area)
        ):
            continue
        layout, labels, scale = (
            model.layout,
            model.cohort.table.group.labels,
            study.arguments.x_scale,
        )
        all_knots, first, first_gap = layout.all_knots, len(knots), len(gap_knots)
        for curve, label in enumerate(
            labels + [group for group, _ in model.labels][: len(all_knots) - len(labels)]
        ):
            points = zip(model.values_at(all_knots[curve], scale), all_knots[curve], strict=True)
            knots += [(label, curve >= len(labels), level, *point) for point in points]
        for comparison, (own, other) in zip(place, layout.compared, strict=True):
            positions = shared_knots(all_knots[own], all_knots[other])
            x = model.values_at(positions, scale)
            gap_knots += [(comparison, *point) for point in zip(x, positions, strict=True)]
            ranges[comparison] = x[0], x[-1]
        for name, values in area.curves.items():
            parts.setdefault(f"curve_{name}", []).append((np.arange(first, len(knots)), values))
        for name, stored in (("gap", "gap"), ("se", "gap_se"), ("df", "gap_df")):
            rows = place if name == "df" else np.arange(first_gap, len(gap_knots))
            parts.setdefault(stored, []).append((rows, area.gaps[name]))

    heights = {"gap": len(gap_knots), "gap_se": len(gap_knots), "gap_df": n_comparisons}
    arrays = {
        name: _placed(study, heights.get(name, len(knots)), own) for name, own in parts.items()
    }
    axis = study.axis
    return arrays, {
        "knots": _columns(("group", "rest", "level", "x", "position"), knots),
        "gap_knots": _columns(("comparison", "x", "position"), gap_knots),
        "x_range": ranges[0] if n_comparisons == 1 else ranges,
        "x_unit": axis.unit if axis else "",
        **({"x_names": list(axis.names)} if axis and axis.names else {}),
        **({"x_origin": axis.origin.isoformat()} if axis and axis.origin is not None else {}),
    }
