"""Each observation's total and least positive value, in one block in memory."""

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from .._elementwise import can_compile
from .._threads import in_threads, spans
from .blocks import COMPILE_ABOVE
from .containers import DamagedError, arrays, dense_values, frozen, is_csc, is_plain
from .plan import Plan
from .sums import Libraries
from .tiles import DENSE_TILE, SPARSE_TILE


def libraries_of(block: Any, plan: Plan, threads: int) -> Libraries:
    """Over the plan's counted columns, and only of the rows that it uses. NaN is skipped."""
    if _suits_kernels(block, plan) and can_compile():
        n_lines = block.shape[is_csc(block)]
        work, runs = _compiled, spans(n_lines, SPARSE_TILE * n_lines / max(block.size, 1))
    else:
        work, runs = _dense, spans(block.shape[0], DENSE_TILE / block.shape[1])
    total = Libraries.empty(slice(0, block.shape[0]))
    for part in in_threads(partial(work, block, plan), runs, threads):
        total.add(part)
    return total


def _suits_kernels(block: Any, plan: Plan) -> bool:
    if sparse.issparse(block):
        return True
    return is_plain(block) and block.size > COMPILE_ABOVE and bool(np.all(plan.counted))


@np.errstate(all="ignore")
def _dense(block: Any, plan: Plan, run: slice) -> Libraries:
    part, used = Libraries.empty(run), np.flatnonzero(plan.stratum[run] >= 0)
    values = dense_values(block, run.start + used, np.flatnonzero(np.asarray(plan.counted)))
    values = values if values.dtype.kind == "f" and not plan.scale.log else values.astype(float)
    totals = plan.scale.undo(values).sum(axis=1, dtype=np.float64)
    if np.isnan(totals).any():
        totals = np.nansum(plan.scale.undo(values), axis=1, dtype=np.float64)
    part.totals[used] = totals
    if plan.scale.rescaled:
        part.least[used] = np.where(values > 0, values, np.inf).min(axis=1, initial=np.inf)
    else:
        part.least[used] = np.where(totals > 0, 1, np.inf)
    return part


def _compiled(block: Any, plan: Plan, run: slice) -> Libraries:
    from .kernels import column_libraries, row_libraries

    if sparse.issparse(block):
        data, indices, indptr = arrays(block)
    else:  # full rows, whose indices are never looked at
        data, indices = frozen(block.reshape(-1)), frozen(np.zeros(0, np.uint32))
        indptr = frozen(np.arange(len(block) + 1) * block.shape[1])
    counted = np.asarray(plan.counted)
    lines, log = indptr[run.start : run.stop + 1], plan.scale.log if plan.needs_totals else 0
    if is_csc(block):
        part = Libraries.empty(slice(0, block.shape[0]))
        sound = column_libraries(
            data, indices, lines, counted[run], log or None, part.totals, part.least
        )
    else:
        part, used = Libraries.empty(run), plan.stratum[run] >= 0
        mask = None if counted.all() else counted
        wants = plan.needs_totals or not plan.scale.rescaled, plan.scale.rescaled
        sound = row_libraries(
            data, indices, lines, used, mask, log or None, *wants, part.totals, part.least
        )
    if not sound:
        raise DamagedError
    return part
