"""Steps on one line of the matrix, which is a row or a column."""

from typing import Any

import numpy as np

from ..._numerics.compiled import helper, inlined, reducing, uint64
from ..._numerics.compiled.elementary import bits, expm1, from_bits
from ..._types import Bools, Floats, Ints

SOUND, NEGATIVE, REPEATS, DAMAGED = range(4)
"""What a loop over a sparse block reports."""

_WORD = 64  # bits in an integer


@inlined
def _unlogged(value: float, log: float) -> float:
    """Undo a log1p. `log` is the natural logarithm of its base, or 0 if there is none."""
    return expm1(value * log) if log else np.float64(value)


@helper
def unlog(line: Floats, log: float, out: Floats) -> None:
    """Write a line's values to `out`, without their log."""
    for entry in range(uint64(len(line))):
        out[entry] = _unlogged(line[entry], log)


@helper
def unlog_and_check(line: Floats, indices: Ints, log: float, out: Floats) -> tuple[bool, bool]:
    """Do as `unlog` does. Return whether all values are positive, and whether the indices ascend.

    In one loop, the arithmetic fills the wait for both arrays to arrive from memory.
    """
    if not 0 < len(line) <= len(out):  # a longer line has repeats, which `check_indices` finds
        return True, False
    out[0], all_positive, is_sorted = _unlogged(line[0], log), line[0] > 0, True
    for entry in range(uint64(1), uint64(len(line))):
        out[entry] = _unlogged(line[entry], log)
        all_positive &= line[entry] > 0
        is_sorted &= indices[entry] > indices[entry - uint64(1)]
    return all_positive, is_sorted


@helper
def check_indices(indices: Ints, is_sorted: bool, seen: Ints, mark: int) -> int:
    """Report whether a line's indices are in range and distinct.

    `seen` has an item for each possible index, and none of them may equal `mark` yet.
    """
    if is_sorted:
        return DAMAGED if len(indices) and indices[-1] >= len(seen) else SOUND
    for index in indices:
        if index >= len(seen):
            return DAMAGED
        if seen[index] == mark:
            return REPEATS
        seen[index] = mark
    return SOUND


@reducing
def library(values: Floats, columns: Ints, counted: Bools) -> tuple[float, float]:
    """Return the total and the least of the positive values in `counted` columns.

    An empty `counted` stands for all columns, and then `columns` is not read.
    """
    total, least = 0.0, np.int64(bits(np.inf))
    for entry in range(uint64(len(values))):
        value = values[entry]
        is_wanted = value > 0
        if len(counted):
            is_wanted &= counted[columns[entry]]
        total += value if is_wanted else 0.0
        # Positive floats are in the order of their bits, and a minimum of integers is vectorised.
        pattern = np.int64(bits(value if is_wanted else np.inf))
        least = pattern if pattern < least else least
    return total, from_bits(least)


@helper
def pack(line: Floats, values: Floats, columns: Ints) -> int:
    """Copy what is not zero in a dense line, with its columns, and return how many there are.

    A branch for each value would often be mispredicted. So 64 values at a time are compared into
    the bits of an integer, and only the bits that are set are visited.
    """
    count = 0
    for first in range(0, len(line), _WORD):
        word = uint64(0)
        for bit in range(uint64(min(_WORD, len(line) - first))):
            word |= uint64(line[uint64(first) + bit] != 0) << bit
        while word:
            column = uint64(first) + _lowest_bit(word)
            values[uint64(count)], columns[uint64(count)] = line[column], column
            count += 1
            word &= word - uint64(1)
    return count


@inlined
def _lowest_bit(word: Any) -> Any:
    """Return the place of the lowest bit that is set, which is the exponent of that bit alone."""
    alone = word & (~word + uint64(1))
    return (bits(np.float64(alone)) - bits(1.0)) >> uint64(52)
