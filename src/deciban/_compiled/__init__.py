"""numba, which only large inputs load."""

from collections.abc import Callable
from functools import partial
from typing import Any

from numba import njit


def cached(compiler: Callable[..., Any], function: Callable[..., Any]) -> Any:
    try:
        return compiler(cache=True)(function)
    except RuntimeError:  # there is no place for the cache, as in a read-only container
        return compiler()(function)


def kernel(function: Callable[..., Any], fastmath: Any = False) -> Any:
    """Compile on first use, without the GIL."""
    return cached(partial(njit, nogil=True, error_model="numpy", fastmath=fastmath), function)


vectorised: Any = partial(kernel, fastmath={"reassoc", "nsz", "contract"})
inline: Any = njit(inline="always")

IN_LOOPS: Any = {"forceinline": True, "error_model": "numpy", "fastmath": {"contract"}}
"""The options of a function of numbers that becomes part of a vectorised loop."""
