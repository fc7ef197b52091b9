"""Two machine instructions that numba does not emit by itself.

Together they make the sparse pass about twice as fast. Both are portable LLVM.
"""

from typing import Any

from llvmlite import ir
from numba import extending, types

intrinsic: Any = extending.intrinsic  # whose callers do not pass the typing context
_INT = ir.IntType(32)


def _address(context: Any, builder: Any, signature: Any, args: Any, kind: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, args[0])
    return builder.bitcast(builder.gep(array.data, [args[1]]), kind.as_pointer())


@intrinsic
def add_four(_: Any, slots: Any, at: Any, values: Any) -> Any:
    """Add a tuple of four numbers to `slots[at : at + 4]` at once."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        lanes = ir.Constant(vector := ir.VectorType(ir.DoubleType(), 4), None)
        for lane in range(4):
            lanes = builder.insert_element(lanes, builder.extract_value(args[2], lane), _INT(lane))
        address = _address(context, builder, signature, args, vector)
        builder.store(builder.fadd(builder.load(address, align=8), lanes), address, align=8)

    return types.void(slots, at, types.UniTuple(types.float64, 4)), generate


@intrinsic
def prefetch(_: Any, array: Any, at: Any) -> Any:
    """Start loading `array[at]` into the cache. A hint only: `at` may be out of bounds."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature, args, ir.IntType(8))
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INT, _INT, _INT])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(hint, [address, _INT(0), _INT(2), _INT(1)])  # to read, into L2, as data

    return types.void(array, at), generate
