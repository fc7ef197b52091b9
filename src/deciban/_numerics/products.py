"""Sums of products of rows, for a sparse pattern that all genes share."""

from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from .._types import Floats, Ints
from .codes import as_slice, members
from .elementwise import is_compiling
from .operator import Operator

_COMPILE_ABOVE = 8_000  # products for each gene, from which loading numba pays
_LONG_ROW = 8_000  # elements, from which a loop over the products is quicker than gathering rows
_NEARBY = 224  # products: those of eight pivots with seven neighbours


def suits_kernels(factors: Floats, compiled: bool) -> bool:
    """Kernels serve a large design or a large analysis, unless all genes share the factors."""
    return (compiled or is_compiling()) and factors.shape[1] > 1


@dataclass(frozen=True)
class Products:
    """The update `out[target] -= a[left] * b[right]`, in which no target is also a factor."""

    target: Ints
    left: Ints
    right: Ints

    @cached_property
    def _factors(self) -> tuple[Ints | slice, Ints | slice]:
        return as_slice(self.left), as_slice(self.right)

    @cached_property
    def _summing(self) -> tuple[Ints | slice, Operator | None]:
        """The distinct targets and, if any repeats, the operator that sums the products of each."""
        targets, place = np.unique(self.target, return_inverse=True)
        if len(targets) == len(place):
            return as_slice(self.target), None
        return as_slice(targets), Operator(members(place), over_nan=len(targets) > 1)

    @cached_property
    def listed(self) -> Ints:
        """A row of three indices for each product, for a kernel.

        Within each few hundred, whose factors stay in the cache, the products go by target.
        """
        order = np.lexsort((self.target, np.arange(len(self.target)) // _NEARBY))
        return np.column_stack([self.target, self.left, self.right]).astype(np.uint32)[order]

    def of(self, a: Floats, b: Floats) -> Floats:
        """Return `a[left] * b[right]`. `a` is rows by genes, and `b` may have an axis between."""
        left, right = self._factors
        return (a[left] if b.ndim == 2 else a[left, None]) * b[right]

    def subtract(self, out: Floats, a: Floats, b: Floats) -> None:
        """Do the update. `out` has the axes of `b`."""
        if not len(self.target):
            return
        if b[0].size > _LONG_ROW:
            for target, left, right in zip(self.target, self.left, self.right, strict=True):
                out[target] -= a[left] * b[right]
            return
        (targets, summing), products = self._summing, self.of(a, b)
        if summing is not None:
            products = (summing @ products.reshape(len(products), -1)).reshape(-1, *b.shape[1:])
        out[targets] -= products


@dataclass(frozen=True)
class Sweep:
    """Updates that are done one after another."""

    updates: list[Products]

    @cached_property
    def listed(self) -> Ints:
        """The products of all updates, in their order."""
        return np.concatenate([np.empty((0, 3), np.uint32), *(u.listed for u in self.updates)])

    def subtract(self, out: Floats, a: Floats, b: Floats, *, compiled: bool = False) -> None:
        """Do each one's `Products.subtract`. Pass `compiled` if numba is in use anyway."""
        n_products = sum(len(products.target) for products in self.updates) * prod(b.shape[1:-1])
        if suits_kernels(a, compiled or n_products > _COMPILE_ABOVE):
            from .compiled.products import subtract_products

            out, b = (array.reshape(len(array), -1, a.shape[1]) for array in (out, b))
            subtract_products(out, self.listed, a, b)
        else:
            for products in self.updates:
                products.subtract(out, a, b)
