"""Where the sparse loops gather sums before they move them to the output.

Each gene, or each stratum, has a few adjacent slots, so that an entry touches one cache line:

    order 1   x
    order 3   x, x^2, x size, x / size
    order 4   x, x^2, x^3, x^4

Beside them it has a count of positive values, and a row of products with the features.
"""

from typing import Any, NamedTuple

import numpy as np

from ..._numerics.compiled import inlined, uint64
from ..._types import Floats, Ints


class Slots(NamedTuple):
    sums: Floats
    """The slots of one gene or stratum after another, as a flat array."""
    counts: Ints
    products: Floats
    """Genes or strata by features."""

    @classmethod
    def zeros(cls, count: int, n_features: int) -> Slots:
        # They start at a multiple of their size, so no set of slots straddles two cache lines.
        room = np.zeros(4 * count + 3)
        sums = room[-room.ctypes.data // room.itemsize % 4 :]
        return cls(sums, np.zeros(count, np.uint32), np.zeros((count, n_features)))


@inlined
def _first_slot(index: int, order: int) -> Any:
    return uint64(index) * uint64(1 if order == 1 else 4)


@inlined
def add(
    slots: Slots, index: int, x: float, weight: float, size: float, over_size: float, order: int
) -> None:
    """Add one value, and count it as if it were positive."""
    at, n_slots = _first_slot(index, order), uint64(4)
    if order == 1:
        slots.sums[at] += x * weight
    elif order == 3:
        _add_count(slots.sums, at, n_slots, x, size, over_size)
    else:
        _add_powers(slots.sums, at, n_slots, x, weight)
    slots.counts[index] += 1


# The next two are loops over the slots, with one expression for all of them, because numba
# vectorises nothing but loops. One instruction then updates all four, which saves a quarter of the
# pass. Their length is an argument, since a loop of a known, short length would be unrolled first.
@inlined
def _add_count(sums: Floats, at: int, n_slots: int, x: float, size: float, inverse: float) -> None:
    for k in range(n_slots):
        sums[at + k] += x * ((k == 0) * 1.0 + (k == 2) * size + (k == 3) * inverse + (k == 1) * x)


@inlined
def _add_powers(sums: Floats, at: int, n_slots: int, x: float, weight: float) -> None:
    for k in range(n_slots):
        sums[at + k] += x * weight * ((k == 0) + x * ((k == 1) + x * ((k == 2) + x * (k == 3))))


@inlined
def add_products(slots: Slots, index: int, x: float, features: Floats, row: int) -> None:
    """Add one value times each feature of its row."""
    for feature in range(uint64(features.shape[1])):
        slots.products[uint64(index), feature] += x * features[uint64(row), feature]


@inlined
def move(
    slots: Slots, index: int, order: int,
    powers: Floats, stratum: int, by_group: Floats, group: int, gene: int,
) -> None:  # fmt: skip
    """Add one set of slots to a gene's output, and clear it. The indices are unsigned."""
    sums, counts, products = slots
    at = _first_slot(index, order)
    for power in range(uint64(order)):
        powers[power, stratum, gene] += sums[at + power]
        sums[at + power] = 0.0
    if order == 3:
        by_group[0, group, gene] += sums[at + uint64(3)]
        sums[at + uint64(3)] = 0.0
    by_group[1, group, gene] += counts[index]
    counts[index] = 0
    for feature in range(uint64(products.shape[1])):
        powers[uint64(order) + feature, stratum, gene] += products[index, feature]
        products[index, feature] = 0.0
