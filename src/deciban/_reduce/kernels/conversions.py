"""Loops that turn dense rows into sparse ones, and the reverse."""

from ..._numerics.compiled import kernel, uint64
from ..._types import Floats, Ints
from .lines import pack


@kernel
def pack_rows(block: Floats, data: Floats, indices: Ints, indptr: Ints) -> bool:
    """Fill the arrays of a CSR matrix from a dense one, and return whether they had room."""
    for row in range(len(block)):
        start = indptr[row]
        if start + block.shape[1] > len(data):
            return False
        indptr[row + 1] = start + pack(block[row], data[start:], indices[start:])
    return True


@kernel
def pick_rows(data: Floats, indices: Ints, indptr: Ints, place: Ints, out: Floats) -> bool:
    """Add some rows of a CSC block to `out`, and return whether its indices are in range.

    `out` is columns by picked rows. `place` has each row's place among those, or -1.
    """
    for column in range(len(out)):
        for entry in range(uint64(indptr[column]), uint64(indptr[column + 1])):
            row = indices[entry]
            if row >= len(place):
                return False
            if place[row] >= 0:
                out[column, place[row]] += data[entry]
    return True
