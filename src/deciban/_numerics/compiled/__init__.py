"""The decorators of compiled code. Importing this loads numba, so only large inputs do.

Compiled code here allocates nothing: its callers pass it every array, scratch space included.
That lets numba leave out its reference counts, which about halves the time to compile.
"""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any
from zlib import crc32

from numba import njit, types
from numba.extending import register_jitable

_PACKAGE = Path(__file__).parents[2]
_KERNEL_FILES = [*_PACKAGE.glob("_numerics/**/*.py"), *_PACKAGE.glob("_reduce/**/*.py")]

OPTIONS: Any = {"error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}
"""Division by zero gives inf as in NumPy, and a product and a sum may be one instruction."""

uint64: Any = types.uint64
"""An index of this type spares the test for negative indices, which hinders vectorising."""

helper: Any = register_jitable(**OPTIONS)
"""Marks a function that only compiled code calls."""

inlined: Any = register_jitable(**OPTIONS, forceinline=True)
"""Marks a helper that is called in an innermost loop, of which it has to become a part."""

reducing: Any = register_jitable(**OPTIONS | {"fastmath": {"contract", "reassoc"}})
"""Marks a helper that may add numbers in any order, so that its sum can be vectorised."""


def _checksum(files: Iterable[Path], start: int = 0) -> int:
    return crc32(b"".join(file.read_bytes() for file in sorted(files) if file.is_file()), start)


_KERNELS_CHECKSUM = _checksum(_KERNEL_FILES)


def kernel(function: Callable[..., Any], *, other_files: Iterable[Path] = ()) -> Any:
    """Compile a function on its first call, to run without the GIL, and cache it on disk.

    numba notices a change to the function's file, but not to the helpers that it calls in other
    files. So the cache is named after a checksum of all compiled code, and of `other_files`.
    """
    function.__qualname__ += f"_{_checksum(other_files, _KERNELS_CHECKSUM):08x}"
    options = OPTIONS | {"no_cfunc_wrapper": True, "nogil": True}
    try:
        return njit(**options, cache=True)(function)
    except RuntimeError:  # there is no place for a cache, as in a read-only container
        return njit(**options)(function)
