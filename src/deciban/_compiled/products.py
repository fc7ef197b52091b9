"""Loops over rows of genes. Unsigned indices spare numba's test for negative ones."""

import numpy as np
from numba import uint64

from .._types import Floats, Ints
from . import kernel, vectorised


@vectorised
def subtract_products(
    out: Floats, target: Ints, a: Floats, left: Ints, b: Floats, right: Ints
) -> None:
    for product in range(len(target)):
        own, first, second = uint64(target[product]), uint64(left[product]), uint64(right[product])
        for side in range(uint64(out.shape[1])):
            for gene in range(uint64(a.shape[1])):
                out[own, side, gene] -= a[first, gene] * b[second, side, gene]


@vectorised
def multiply(data: Floats, indices: Ints, indptr: Ints, rows: Floats, out: Floats) -> None:
    """A CSR matrix times `rows`, two terms at a time."""
    for own in range(uint64(len(out))):
        start, stop = indptr[own], indptr[own + 1]
        if start == stop:
            out[own] = 0
        for entry in range(start, stop, 2):
            partner = min(entry + 1, stop - 1)
            a, b = data[entry], data[partner] if partner > entry else 0.0
            first, second = uint64(indices[entry]), uint64(indices[partner])
            for gene in range(uint64(rows.shape[1])):
                value = a * rows[first, gene]
                value += b * rows[second, gene] if partner > entry else 0.0
                out[own, gene] = value if entry == start else out[own, gene] + value


@kernel
def piecewise(coefficients: Floats, positions: Floats) -> Floats:
    """Each position's whole part names a row of coefficients, of a polynomial in the rest."""
    values = np.empty(len(positions))
    for i, position in enumerate(positions):
        step = uint64(position if position > 0 else 0)
        value, rest = coefficients[step, 0], position - step
        for k in range(uint64(1), uint64(coefficients.shape[1])):
            value = value * rest + coefficients[step, k]
        values[i] = value
    return values
