"""numba, which only large inputs load."""

from collections.abc import Callable
from functools import partial
from typing import Any

from numba import njit

from ._types import Floats, Ints


def kernel(function: Callable[..., Any], fastmath: Any = False) -> Any:
    """Compile on first use, without the GIL."""
    options = {"nogil": True, "error_model": "numpy", "fastmath": fastmath}
    try:
        return njit(cache=True, **options)(function)
    except RuntimeError:  # there is no place for the cache, as in a read-only container
        return njit(**options)(function)


vectorised: Any = partial(kernel, fastmath={"reassoc", "nsz", "contract"})
inline: Any = njit(inline="always")


@kernel
def subtract_products(
    out: Floats, target: Ints, a: Floats, left: Ints, b: Floats, right: Ints
) -> None:
    for product in range(len(target)):
        factors = a[left[product]]
        for side in range(out.shape[1]):
            own, others = out[target[product], side], b[right[product], side]
            for gene in range(len(factors)):
                own[gene] -= factors[gene] * others[gene]
