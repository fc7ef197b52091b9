"""Two machine instructions that numba does not emit by itself.

Together they make the sparse pass about twice as fast. Both are portable LLVM.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

_INT = ir.IntType(32)


def _address(context: Any, builder: Any, signature: Any, args: Any, kind: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, args[0])
    return builder.bitcast(builder.gep(array.data, [args[1]]), kind.as_pointer())


@intrinsic
def tally(_: Any, slots: Any, at: Any, value: Any) -> Any:
    """Update `slots[at : at + 4]`, which are sum, sum of squares, count and minimum, at once."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vector, value = ir.VectorType(ir.DoubleType(), 4), args[2]
        lanes = ir.Constant(vector, [1.0] * 4)
        for lane, item in ((0, value), (1, builder.fmul(value, value)), (3, value)):
            lanes = builder.insert_element(lanes, item, _INT(lane))
        address = _address(context, builder, signature, args, vector)
        old = builder.load(address, align=8)
        added = builder.fadd(old, lanes)
        least = builder.select(builder.fcmp_ordered("<", lanes, old), lanes, old)
        pick = ir.Constant(ir.VectorType(_INT, 4), [0, 1, 2, 7])
        builder.store(builder.shuffle_vector(added, least, pick), address, align=8)

    return types.void(slots, at, types.float64), generate


@intrinsic
def prefetch(_: Any, array: Any, at: Any) -> Any:
    """Start loading `array[at]` into the cache. A hint only: `at` may be out of bounds."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature, args, ir.IntType(8))
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INT, _INT, _INT])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(hint, [address, _INT(0), _INT(2), _INT(1)])  # to read, into L2, as data

    return types.void(array, at), generate
