"""What a tool tells the user: the design that it understood, and what to beware of."""

from collections.abc import Iterator
from itertools import islice
from numbers import Real

import numpy as np

from .._messages import counted, listed
from .._store import RANKED_BY
from .._study.cohort import Cohort
from .._study.columns import Factor
from .._study.curve_model import CurveModel
from .._study.study import Study
from ..stats.prior import MIN_GENES
from .outcome import Outcome, expected_comparisons
from .reading import MIN_COUNTED_GENES

_MOST_GROUPS = 8  # that the log names


def design_line(tool: str, study: Study, outcomes: list[Outcome]) -> str:
    return f"{tool}: " + "; ".join(dict.fromkeys(_design_parts(study, outcomes)))


def _design_parts(study: Study, outcomes: list[Outcome]) -> Iterator[str]:
    arguments, formulas = study.arguments, study.formulas
    cohorts = [outcome.model.cohort for outcome in outcomes]
    sizes = dict.fromkeys(study.labels, 0)
    for cohort in cohorts:
        for label, size in zip(cohort.table.group.labels, cohort.group_sizes, strict=True):
            sizes[label] += size
    shown = [f"{label} ({size:,})" for label, size in islice(sizes.items(), _MOST_GROUPS)]
    shown += ["..."] * (len(sizes) > _MOST_GROUPS)
    sample = arguments.sample_key
    units = "observations" if sample is None else f"samples of {sample!r}"
    yield f"{units} by {arguments.groupby!r}: {', '.join(shown)}"

    if arguments.split_by is not None:
        yield f"summed over {counted(len(outcomes), 'level')} of {arguments.split_by!r}"
    yield from islice(dict.fromkeys(outcome.model.description for outcome in outcomes), 3)
    if formulas is not None:
        tested = formulas.group_term or outcomes[0].model.labels[0][0]
        yield f"testing {tested} in ~ {formulas.full}"
    for name, term in study.table.terms.items():
        if isinstance(term, Factor):
            yield f"{name!r} as {len(term.labels):,} categories"
        else:
            labelled = formulas is not None and name in formulas.categorical
            yield f"{name!r} as {'categories' if labelled else 'numbers'}"
    for outcome in outcomes:
        if outcome.data.normalisation != "none":
            yield f"counts, normalised as {outcome.data.normalisation}"
        if outcome.data.linear:
            yield "each cell is a replicate, for lack of a sample_key"
    left_out = study.left_out + [_within(note, own) for own in cohorts for note in own.left_out]
    if left_out:
        yield f"left out {', '.join(left_out)}"


def _within(text: str, cohort: Cohort) -> str:
    return text if cohort.split is None else f"{text} in {cohort.split}"


def caveats(
    tool: str, study: Study, outcomes: list[Outcome], failures: dict[str | None, str]
) -> Iterator[str]:
    if failures:
        yield (
            f"{listed(failures)} in {study.arguments.split_by!r} cannot be tested, and get NaN. "
            f"{next(iter(failures.values()))}"
        )
    yield from _skipped_groups(study, outcomes)
    yield from islice(filter(None, map(_range_caveat, outcomes)), 1)
    yield from _scale_caveats(study, outcomes[0])
    group = study.table.group
    numbers = all(isinstance(value, Real) for value in group.values)
    if study.formulas is not None and numbers and len(study.labels) > _MOST_GROUPS:
        yield (
            f"{group.name!r} is groupby, so its {len(study.labels):,} values are categories. For a "
            "slope, pass another column as groupby, and say what to test with reduced."
        )
    replicated = [outcome for outcome in outcomes if _has_replicates(outcome)]
    if len(replicated) < len(outcomes):
        yield (
            "Without replicates there is no estimate of the noise, so the areas have no p-values. "
            "Replicates are several observations, or samples, of a group at one value of x. "
            "Where the values of x all differ, n_bins makes neighbours serve."
        )
    priors = [outcome.scores.prior for outcome in replicated]
    fitted = study.arguments.prior in (None, "empirical")
    if fitted and any(prior is not None and not prior.a for prior in priors):
        yield (
            f"Fewer than {MIN_GENES} genes vary within groups, too few to fit the variance prior, "
            "so each gene's own variance is used. Analyse more genes together to gain power."
        )
    yield from _undefined_genes(tool, replicated)


def _range_caveat(outcome: Outcome) -> str | None:
    return outcome.model.caveat if isinstance(outcome.model, CurveModel) else None


def _has_replicates(outcome: Outcome) -> bool:
    area = outcome.scores.area
    return area is None or bool((area.gaps["df"] > 0).any())


def _skipped_groups(study: Study, outcomes: list[Outcome]) -> Iterator[str]:
    skipped = [
        _within(group, outcome.model.cohort)
        for outcome in outcomes
        if (done := {*outcome.model.labels})
        for group, reference in expected_comparisons(study, outcome.model.labels)
        if (group, reference) not in done
    ]
    if skipped:
        need = (
            "two observations or samples"
            if study.axis is None
            else "a range of x shared with its reference"
        )
        yield f"The groups {listed(skipped)} are too small and get NaN: each needs {need}."


def _scale_caveats(study: Study, outcome: Outcome) -> Iterator[str]:
    source, asked = study.source, study.arguments.counts
    if asked and study.was_logged and not source.matrix.looks_like_counts():
        yield (
            "counts=True, but adata.X is not whole numbers, and adata.uns['log1p'] says that it "
            "was logged. Leave counts out, or pass the layer of raw counts."
        )
    if asked is not None or outcome.data.normalisation != "none":
        return
    means = outcome.data.observed.moments.level
    # On a log scale, no gene is both in the dozens and far above the typical one.
    if means.max() < 20 or means.min() < 0 or means.max() < 5 * np.median(means):
        return
    if source.matrix.shape[1] < MIN_COUNTED_GENES and source.matrix.looks_like_counts():
        yield (
            f"{source.name} looks like counts, but has under {MIN_COUNTED_GENES} genes, and so is "
            "analysed as given. Pass counts=True or, better for the size factors, all genes and "
            "a mask_var."
        )
    elif means.max() > 20 * np.median(means):
        yield (
            f"{source.name} looks like TPM or other unlogged values, and is analysed as given. "
            "Take a log first (sc.pp.log1p), or pass counts=True if these are estimated counts."
        )


def _undefined_genes(tool: str, outcomes: list[Outcome]) -> Iterator[str]:
    constant = other = np.zeros(1, dtype=bool)
    for outcome in outcomes:
        varies = outcome.data.observed.moments.varies
        undefined = np.isnan(outcome.scores.statistics[RANKED_BY[tool]].sum(axis=0))
        level = ~varies & (outcome.data.observed.moments.n_total > 1)
        constant, other = constant | level, other | (undefined & ~level)
    if not (total := np.count_nonzero(constant | other)):
        return
    flat = outcomes[0].scores.prior is None
    causes = {
        "constant or all zero": constant,
        "without three values and some spread in each group, as the flat prior needs"
        if flat
        else "with too many missing values": other & ~constant,
    }
    reasons = ", ".join(
        f"{np.count_nonzero(genes):,} {why}" for why, genes in causes.items() if genes.any()
    )
    where = " in some level" if outcomes[0].model.cohort.split is not None else ""
    yield f"{counted(int(total), 'gene')} cannot be tested{where}, and get NaN: {reasons}."
