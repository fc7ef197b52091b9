"""The compiled side of `elementwise`: formulas as functions of numbers, and loops over them."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from ..._types import Floats
from .. import elementwise
from ..elementwise import FORMULAS, MOST_ARGUMENTS
from . import OPTIONS, elementary, helper, inlined, kernel, uint64

_RUN = 336  # genes at a time: the runs of twelve arguments fit the first cache, of 32 kB
_MATRIX = types.Array(types.float64, 2, "C", readonly=True)


def evaluate(formula: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    """Evaluate a formula in one loop, over arguments that broadcast to at most two axes."""
    loop, n_results = _loop_over(formula, len(arguments))
    shape = np.broadcast(*arguments).shape
    matrices = [np.array(array, float, copy=None, order="C", ndmin=2) for array in arguments]
    results = tuple(np.empty((1, 1, *shape)[-2:]) for _ in range(n_results))
    loop(tuple(matrices), results, np.empty((MOST_ARGUMENTS, _RUN)))
    results = tuple(result.reshape(shape) for result in results)
    return results if n_results > 1 else results[0]


@cache
def _loop_over(formula: Callable[..., Any], n_arguments: int) -> tuple[Any, int]:
    """Compile the loop over one formula, and return it with the number of its results."""
    with np.errstate(all="ignore"):
        n_results = np.size(formula(*np.ones(n_arguments)))
    for part in FORMULAS:
        make_callable(part)

    def loop(arguments: tuple[Floats, ...], results: tuple[Floats, ...], buffer: Floats) -> None:
        n_rows, n_genes = results[0].shape
        for row in range(n_rows):
            for first in range(0, n_genes, _RUN):
                # A loop is only vectorised over adjacent values, which broadcast ones are not.
                length = min(_RUN, n_genes - first)
                for k in range(n_arguments):
                    _copy_run(arguments[k], row, first, length, buffer, k)
                for gene in range(uint64(length)):
                    found = formula(*_column(buffer, gene)[:n_arguments])
                    if n_results == 1:
                        results[0][row, uint64(first) + gene] = found
                    else:
                        for k in range(n_results):
                            results[k][row, uint64(first) + gene] = found[k]

    loop.__qualname__ = f"{formula.__module__}.{formula.__name__}"  # which names its cache
    compiled = kernel(loop, other_files={Path(part.__code__.co_filename) for part in FORMULAS})
    # One signature serves writable and read-only arrays, for which numba would compile apart.
    arguments = types.UniTuple(_MATRIX, n_arguments)
    results = types.UniTuple(types.float64[:, ::1], n_results)
    compiled.compile((arguments, results, types.float64[:, ::1]))
    compiled.disable_compile()
    return compiled, n_results


@helper
def _copy_run(matrix: Floats, row: int, first: int, length: int, buffer: Floats, line: int) -> None:
    """Copy `length` values of a row, from column `first`, into a line of the buffer.

    An axis of length 1 is broadcast. One number for all genes stays there from the first run on.
    """
    source = uint64(row if len(matrix) > 1 else 0)
    if matrix.shape[1] > 1:
        for gene in range(uint64(length)):
            buffer[line, gene] = matrix[source, uint64(first) + gene]
    elif first == 0 and row == source:
        buffer[line, :length] = matrix[source, 0]


@inlined
def _column(buffer: Floats, gene: int) -> tuple[float, ...]:
    """Return `MOST_ARGUMENTS` values as a tuple, which numba cannot build in a loop."""
    return (
        buffer[0, gene], buffer[1, gene], buffer[2, gene], buffer[3, gene],
        buffer[4, gene], buffer[5, gene], buffer[6, gene], buffer[7, gene],
        buffer[8, gene], buffer[9, gene], buffer[10, gene], buffer[11, gene],
    )  # fmt: skip


def _where(condition: bool, yes: float, no: float) -> float:
    return yes if condition else no


def _compile_as(function: Callable[..., Any], version: Callable[..., Any]) -> None:
    """Have compiled code call `version` wherever it calls `function`."""
    options: Any = {**OPTIONS, "forceinline": True}
    overload(function, jit_options=options, strict=False)(lambda *_: version)


@cache
def make_callable(formula: Callable[..., Any]) -> None:
    """Let compiled code call a formula."""
    _compile_as(formula, formula)


_compile_as(elementwise.exp, elementary.exp)
_compile_as(elementwise.log, elementary.log)
_compile_as(elementwise.log1p, elementary.log1p)
_compile_as(elementwise.where, _where)
