"""A SIMD vector of four floats for Numba, so that a kernel reduces four columns at once.

Numba has no vector type of its own. LLVM turns these into whatever instructions the processor has.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

intrinsic: Any = extending.intrinsic  # Numba's own annotation counts the typing context as an argument.
WIDTH = 4
_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


_LANES = _LanesType()
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


@intrinsic
def lanes(_context: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        vector = _VECTOR(ir.Undefined)
        for at, value in enumerate(values):
            vector = builder.insert_element(vector, value, ir.IntType(32)(at))
        return vector

    return _LANES(*[types.float64] * WIDTH), generate


def _address(context: Any, builder: Any, array: Any, values: Any) -> Any:
    data = context.make_array(array)(context, builder, values[0]).data
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [values[1]])


@intrinsic
def load(_context: Any, array: Any, row: Any) -> Any:
    """One row of a C-ordered array whose rows are WIDTH floats."""

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, values), align=8)

    return _LANES(array, types.int64), generate


@intrinsic
def store(_context: Any, array: Any, row: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, array, values), align=8)

    return types.void(array, types.int64, _LANES), generate


@intrinsic
def prefetch(_context: Any, array: Any, cell: Any) -> Any:
    """Start to bring a C-ordered array's cell into the cache. A cell outside the array does no harm."""

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> None:
        address = builder.gep(context.make_array(array)(context, builder, values[0]).data, [values[1]])
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        for_reading, into_nearest_cache, as_data = map(cgutils.int32_t, (0, 3, 1))
        builder.call(
            cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"),
            [builder.bitcast(address, cgutils.voidptr_t), for_reading, into_nearest_cache, as_data],
        )

    return types.void(array, types.int64), generate


def _choice(comparison: str) -> Any:
    @intrinsic
    def choose(_context: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
        def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
            return builder.select(builder.fcmp_ordered(comparison, *values[:2]), *values[2:])

        return _LANES(*[_LANES] * 4), generate

    return choose


if_less, if_equal = _choice("<"), _choice("==")  # Both are false for NaN.


@intrinsic
def root(_context: Any, value: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.sqrt.v{WIDTH}f64"), values)

    return _LANES(_LANES), generate


def _define(operation: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def apply(_context: Any, left: Any, right: Any) -> Any:
        return _LANES(_LANES, _LANES), lambda _context, builder, _signature, values: getattr(builder, instruction)(
            *values
        )

    overload(operation)(lambda a, b: (lambda a, b: apply(a, b)) if a == b == _LANES else None)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
