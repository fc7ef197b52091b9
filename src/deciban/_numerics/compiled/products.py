"""Loops over rows of genes. Their `products` are as `Products.listed` gives them."""

from ..._types import Floats, Ints
from ..elimination import reciprocal
from . import helper, kernel, uint64
from .formulas import make_callable

make_callable(reciprocal)


@helper
def _subtract(out: Floats, products: Ints, a: Floats, b: Floats) -> None:
    """Do `subtract_products`. Products that follow one another to one target go four at a time."""
    i, genes = 0, range(uint64(a.shape[1]))
    while i < len(products):
        row, p, t = products[i, 0], products[i, 1], products[i, 2]
        four = i + 3 < len(products) and products[i + 3, 0] == row
        four = four and products[i + 1, 0] == row and products[i + 2, 0] == row
        for side in range(uint64(out.shape[1])):
            if not four:
                for gene in genes:
                    out[row, side, gene] -= a[p, gene] * b[t, side, gene]
                continue
            q, r, s = products[i + 1, 1], products[i + 2, 1], products[i + 3, 1]
            u, v, w = products[i + 1, 2], products[i + 2, 2], products[i + 3, 2]
            for gene in genes:
                total = a[p, gene] * b[t, side, gene] + a[q, gene] * b[u, side, gene]
                total += a[r, gene] * b[v, side, gene] + a[s, gene] * b[w, side, gene]
                out[row, side, gene] -= total
        i += 4 if four else 1


@kernel
def subtract_products(out: Floats, products: Ints, a: Floats, b: Floats) -> None:
    """Do `out[target] -= a[left] * b[right]`, where `out` and `b` have an axis before the genes."""
    _subtract(out, products, a, b)


@kernel
def factorise(
    gram: Floats, lower: Floats, pivots: Ints, scales: Ints, updates: Ints, starts: Ints
) -> None:
    """Take the steps of `Factored.of_entries`, given `Elimination.listed`.

    `gram` has an axis of length 1 before the genes.
    """
    genes = range(uint64(lower.shape[1]))
    for step in range(len(starts) - 1):
        for i in range(starts[step, 0], starts[step + 1, 0]):
            pivot = pivots[i]
            for gene in genes:
                lower[pivot, gene] = reciprocal(gram[pivot, 0, gene], lower[pivot, gene])
        for i in range(starts[step, 1], starts[step + 1, 1]):
            entry, pivot = scales[i, 0], scales[i, 2]
            for gene in genes:
                lower[entry, gene] = gram[entry, 0, gene] * lower[pivot, gene]
        _subtract(gram, updates[starts[step, 2] : starts[step + 1, 2]], lower, gram)


@kernel
def multiply(
    data: Floats, indices: Ints, indptr: Ints, rows: Floats, added: Floats, out: Floats
) -> None:
    """Write a CSR matrix times `rows`, plus `added`, to `out`. An axis of `added` may be shared."""
    genes = range(uint64(rows.shape[1]))
    for row in range(uint64(len(out))):
        source = row if len(added) > 1 else uint64(0)
        if added.shape[1] > 1:
            for gene in genes:
                out[row, gene] = added[source, gene]
        else:
            out[row] = added[source, 0]
        entry, stop = indptr[row], indptr[row + 1]
        while stop - entry >= 3:  # three terms at a time spare loads and stores of the sum
            a, b, c = data[entry], data[entry + 1], data[entry + 2]
            p, q, r = indices[entry], indices[entry + 1], indices[entry + 2]
            for gene in genes:
                out[row, gene] += a * rows[p, gene] + b * rows[q, gene] + c * rows[r, gene]
            entry += 3
        for last in range(entry, stop):
            a, p = data[last], indices[last]
            for gene in genes:
                out[row, gene] += a * rows[p, gene]


@kernel
def piecewise(coefficients: Floats, positions: Floats) -> None:
    """Replace each position by a polynomial in its fraction. Its whole part names the polynomial.

    `coefficients` has a row for each polynomial, the highest power first.
    """
    for i in range(uint64(len(positions))):
        position = positions[i]
        step = uint64(position if position > 0 else 0)
        value, rest = coefficients[step, 0], position - step
        for k in range(uint64(1), uint64(coefficients.shape[1])):
            value = value * rest + coefficients[step, k]
        positions[i] = value
