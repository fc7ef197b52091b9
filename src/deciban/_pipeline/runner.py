"""Runs a tool from its arguments to its stored result."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any, TypeVar

import numpy as np
from anndata import AnnData
from threadpoolctl import threadpool_limits

from .. import _store
from .._messages import logger, warn
from .._settings import settings
from .._study.arguments import Arguments
from .._study.limits import UntestableError
from .._study.model import Model
from .._study.study import Study
from .._threads import thread_count
from . import report
from .assembly import assemble
from .observing import Data, observe
from .outcome import Outcome
from .reading import EmptyLibrariesError, Reading, read
from .scoring import Scores

AnyModel = TypeVar("AnyModel", bound=Model)


def run(
    tool: str,
    given: Mapping[str, Any],
    plan: Callable[[Study, Any], AnyModel],
    score: Callable[[Arguments, AnyModel, Data], Scores],
    *,
    order: int = 2,
) -> AnnData | None:
    """`given` holds the tool's arguments by name, and `order` the highest moment that it needs."""
    adata, copy = given["adata"], given["copy"]
    key = _store.claim(adata, tool, given["key_added"], copy=copy)
    study = Study(adata, Arguments.of(given))
    failures: dict[str | None, str] = {}
    outcomes = []
    blas = nullcontext() if settings.n_threads is None else threadpool_limits(thread_count())
    with blas, np.errstate(all="ignore"):  # what is undefined becomes NaN, and is reported once
        for model, reading in _read(study, plan, order, failures):
            data = observe(study, model, reading, order)
            try:
                outcomes.append(Outcome(model, data, score(study.arguments, model, data)))
            except UntestableError as error:
                failures[model.cohort.split] = str(error)
        _need_some(outcomes, failures, study)

        result = assemble(tool, {**given, "key_added": key}, study, outcomes, failures)
        logger.info(report.design_line(tool, study, outcomes))
        for caveat in report.caveats(tool, study, outcomes, failures):
            warn(caveat)  # before writing, in case warnings are errors
        adata = adata.copy() if copy else adata
        _store.write(adata, key, result)
    return adata if copy else None


def _read(
    study: Study,
    plan: Callable[[Study, Any], AnyModel],
    order: int,
    failures: dict[str | None, str],
) -> list[tuple[AnyModel, Reading]]:
    """Plan every level's model, where input errors arise, and only then read the matrix."""
    models = []
    for cohort in study.cohorts():
        try:
            models.append(plan(study, cohort))
        except UntestableError as error:
            failures[cohort.split] = str(error)
    _need_some(models, failures, study)
    try:
        return list(zip(models, read(study, list(models), order), strict=True))
    except EmptyLibrariesError as error:
        study.leave_out(error.empty, "without any counts")
        return _read(study, plan, order, failures)


def _need_some(done: list[Any], failures: dict[str | None, str], study: Study) -> None:
    if not done:
        split, reason = next(iter(failures.items()))
        where = f"No level of {study.arguments.split_by!r} can be tested. In {split!r}: "
        raise ValueError(("" if split is None else where) + reason + study.left_out_note)
