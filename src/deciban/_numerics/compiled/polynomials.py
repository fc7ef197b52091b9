"""The loop that reads a `Table`."""

import numpy as np

from ..._types import Floats
from ..tables import DEGREE
from . import kernel, uint64


@kernel
def piecewise(
    coefficients: Floats, x: Floats, low: float, steps_in_one: float, out: tuple[Floats, ...]
) -> None:
    """Write each function's values at `x` to its array in `out`."""
    end = len(coefficients) * (1 - 1e-15)
    for i in range(uint64(len(x))):
        position = (x[i] - low) * steps_in_one
        position = 0.0 if position < 0 else end if position > end else position  # which keeps NaN
        step = np.int64(position if position > 0 else 0.0)
        fraction = position - step
        for function in range(len(out)):
            value = coefficients[uint64(step), function, 0]
            for power in range(1, DEGREE + 1):
                value = value * fraction + coefficients[uint64(step), function, power]
            out[function][i] = value
