"""Formulas that are written once, for arrays and for numbers alike.

In a small analysis NumPy evaluates them, and nothing is compiled. In a large one numba makes each
into a single loop, which needs no temporary arrays and lets other threads run.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, cast

import numpy as np

COMPILE_ABOVE = 3_000_000  # elements: NumPy is done with fewer before numba has loaded
MOST_ARGUMENTS = 12  # of a formula that gets a loop
FORMULAS: list[Callable[..., Any]] = []
_compiling = ContextVar("compiling", default=False)


def can_compile() -> bool:
    """Return whether numba is on. Debuggers and tools for coverage switch it off."""
    from numba import config

    return not config.DISABLE_JIT  # type: ignore[attr-defined]


def worth_compiling(n_elements: int) -> bool:
    """Return whether work on so many numbers repays loading numba, which only then is loaded."""
    return n_elements > COMPILE_ABOVE and can_compile()


@contextmanager
def compiling(wanted: bool) -> Iterator[None]:
    """Turn compiled formulas on or off, for this thread and for those that it gives work to."""
    token = _compiling.set(wanted)
    try:
        yield
    finally:
        _compiling.reset(token)


def is_compiling() -> bool:
    """Return whether `compiling` has turned compiled formulas on."""
    return _compiling.get()


def formula[Formula: Callable[..., Any]](function: Formula) -> Formula:
    """Mark a function that fused formulas may call.

    It may use arithmetic, NumPy's simple ufuncs, other functions with this mark, and the `exp`,
    `log`, `log1p` and `where` of this module.
    """
    FORMULAS.append(function)
    return function


def fused[Formula: Callable[..., Any]](function: Formula) -> Formula:
    """Mark a formula that becomes one compiled loop while `compiling` is on.

    It takes up to `MOST_ARGUMENTS` floats or arrays of floats, which broadcast to rows by genes,
    and returns one array or a tuple of them. The loop gives each result that full shape.
    """
    formula(function)

    @wraps(function)
    def either_way(*arrays: Any) -> Any:
        if not is_compiling():
            return function(*arrays)
        from .compiled.formulas import evaluate

        return evaluate(function, arrays)

    return cast(Formula, either_way)


@fused
def exponentials(x: Any) -> Any:
    """Return `exp(x)`, for use outside a formula."""
    return exp(x)


# Compiled formulas get versions of these that vectorise, which NumPy's own do not.
def exp(x: Any) -> Any:
    return np.exp(x)


def log(x: Any) -> Any:
    return np.log(x)


def log1p(x: Any) -> Any:
    return np.log1p(x)


def where(condition: Any, yes: Any, no: Any) -> Any:
    return np.where(condition, yes, no)
