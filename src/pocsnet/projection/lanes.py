"""Eight float64 values as one Numba value, which LLVM maps to the CPU's vector registers.

Windows are short. A loop that LLVM vectorises by itself spends most of such a trip in its scalar
remainder, so the kernels pad their rows to whole blocks of eight and loop over `wide(array)`.
Lanes support + - * / with each other and with numbers.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

from pocsnet.jit import fused, kernel
from pocsnet.jit.linking import CALLEE_OPTIONS

WIDTH = 8
_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_BITS = ir.VectorType(ir.IntType(64), WIDTH)
_INDEX = ir.IntType(32)

Lanes = Any  # they exist only inside kernels


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__("lanes")


_LANES = _LanesType()


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def _shuffle(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INDEX, len(lanes))(lanes))


def _operation(emit: Callable[..., Any], result: Any = _LANES) -> Callable[..., Any]:
    """Turn `emit(builder, *vectors)` into Numba's code generator; numbers fill all lanes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vectors = []
        for value, kind in zip(values, signature.args, strict=True):
            if kind != _LANES:
                number = context.cast(builder, value, kind, types.float64)
                single = builder.insert_element(_VECTOR(ir.Undefined), number, _INDEX(0))
                value = _shuffle(builder, single, [0] * WIDTH)
            vectors.append(value)
        return emit(builder, *vectors)

    return lambda *kinds: (result(*kinds), generate)


def _unary(emit: Callable[..., Any], result: Any = _LANES) -> Any:
    return intrinsic(lambda _, value: _operation(emit, result)(value))


def _binary(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, left, right: _operation(emit)(left, right))


def _reduction(combine: Callable[..., Any]) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        while (half := vector.type.count // 2) > 0:
            low, high = list(range(half)), list(range(half, 2 * half))
            vector = combine(
                builder, _shuffle(builder, vector, low), _shuffle(builder, vector, high)
            )
        return builder.extract_element(vector, _INDEX(0))

    return _unary(emit, types.float64)


def _arithmetic(instruction: str) -> Callable[..., Any]:
    # An explicit flag keeps out reassociation, which would undo the rounding in `exp`.
    return lambda builder, left, right: getattr(builder, instruction)(
        left, right, flags=["contract"]
    )


def _define_operator(instruction: str, *operators: Any) -> None:
    apply = _binary(_arithmetic(instruction))
    for each in operators:
        overload(each, jit_options=CALLEE_OPTIONS)(
            lambda left, right: (
                (lambda left, right: apply(left, right)) if _LANES in (left, right) else None
            )
        )


def _larger(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def _if_positive(builder: Any, test: Any, value: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", test, _VECTOR(None)), value, _VECTOR(None))


def _low_bits_to_exponent(builder: Any, vector: Any) -> Any:
    return builder.bitcast(
        builder.shl(builder.bitcast(vector, _BITS), _BITS([52] * WIDTH)), _VECTOR
    )


_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fsub", operator.sub, operator.isub)
_define_operator("fmul", operator.mul, operator.imul)
_define_operator("fdiv", operator.truediv, operator.itruediv)
repeat = _unary(lambda _, vector: vector)
maximum = _binary(_larger)
if_positive = _binary(_if_positive)  # (test, value): the value where the test is over 0, else 0
total = _reduction(_arithmetic("fadd"))
largest = _reduction(_larger)
_count_from = _unary(lambda builder, start: builder.fadd(start, _VECTOR(list(range(WIDTH)))))
_to_exponent = _unary(_low_bits_to_exponent)


@intrinsic
def _wide(_: Any, array: Any) -> Any:
    if array.dtype != types.float64 or array.layout != "C":
        return None
    view = types.Array(_LANES, array.ndim, "C", aligned=False)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        source = context.make_array(array)(context, builder, values[0])
        result, word = context.make_array(view)(context, builder), source.itemsize.type
        shape = [builder.extract_value(source.shape, axis) for axis in range(array.ndim)]
        strides = [builder.extract_value(source.strides, axis) for axis in range(array.ndim - 1)]
        shape[-1] = builder.udiv(shape[-1], word(WIDTH))
        data = builder.bitcast(source.data, result.data.type)
        strides.append(word(8 * WIDTH))
        context.populate_array(
            result, data=data, shape=shape, strides=strides, itemsize=8 * WIDTH, meminfo=None
        )
        return result._getvalue()

    return view(array), generate


wide: Any = _wide  # views an array from `zeros` as lanes: its last index counts blocks


@kernel
def zeros(rows: int, columns: int) -> np.ndarray:
    """A matrix whose rows are padded to whole blocks, each on one cache line."""
    columns = (columns + WIDTH - 1) // WIDTH * WIDTH
    memory = np.zeros(rows * columns + WIDTH)
    start = -np.int64(memory.ctypes.data) // 8 % WIDTH
    return memory[start : start + rows * columns].reshape(rows, columns)


@kernel
def ones(size: int) -> np.ndarray:
    """A vector that is padded as the rows of `zeros` are, with ones."""
    return np.ones((size + WIDTH - 1) // WIDTH * WIDTH)


@fused
def blocks(start: int | np.int64, stop: int) -> range:
    """The blocks that cover the indices start..stop."""
    width = np.uint64(WIDTH)
    return range(np.uint64(start) // width, (np.uint64(stop) + np.uint64(WIDTH - 1)) // width)


@fused
def positions(block: int) -> Lanes:
    return _count_from(np.int64(block) * WIDTH)


_TAYLOR = tuple(1 / math.factorial(power) for power in range(13, -1, -1))
_ROUNDER = 1.5 * 2**52 + 1023  # adding it leaves an integer, biased as an exponent, in the low bits
_LN2_HIGH = float(np.float32(math.log(2)))  # short enough for its multiples to be exact
_LN2_LOW = -1.9046542999577678e-09


@fused
def exp(x: Lanes) -> Lanes:
    """For x up to 700. Below -700 it is 0, so that nothing turns subnormal."""
    rounded = x * (1 / math.log(2)) + _ROUNDER
    power = rounded - _ROUNDER
    rest, series = x - power * _LN2_HIGH - power * _LN2_LOW, repeat(0.0)
    for coefficient in _TAYLOR:
        series = series * rest + coefficient
    return if_positive(x + 700, series * _to_exponent(rounded))
