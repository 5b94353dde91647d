"""What one step computes in one lane. Approximate instructions are exact here."""

import math
from enum import IntEnum

import numpy as np
from numba import njit
from numba.extending import intrinsic

Op = IntEnum(
    "Op",
    "MOV SELP ADD SUB MUL MULHI DIV REM MIN MAX ABS NEG AND OR XOR SHL SHR POPC PRMT "
    "FMA SQRT EX2 LG2 RINT TRUNC SETP CVT LOAD STORE ATOMIC BRANCH GATHER BARRIER EXIT",
)
UNSIGNED, SIGNED, FLOAT = range(3)
LESS, EQUAL, GREATER, UNORDERED = 1, 2, 4, 8

# Not `pocsnet.jit.inlined`, whose disk cache would not see `machine` depend on this file.
inlined = njit(error_model="numpy", forceinline=True, _nrt=False)


@intrinsic
def _fma(_, a, b, c):
    return a(a, b, c), lambda _, builder, signature, values: builder.fma(*values)


@inlined
def extend(word, kind, bits):
    word <<= 64 - bits
    return word >> (64 - bits) if kind == SIGNED else np.int64(np.uint64(word) >> (64 - bits))


@inlined
def to_number(word, bits):
    if bits == 64:
        return np.int64(word).view(np.float64)
    return np.float64(np.int32(word).view(np.float32))


@inlined
def to_word(number, bits):
    if bits == 64:
        return np.float64(number).view(np.int64)
    return np.int64(np.float32(number).view(np.uint32))


@inlined
def _relation(a, b):
    return LESS if a < b else EQUAL if a == b else GREATER if a > b else UNORDERED


@inlined
def _permute(pair, selectors):
    result = 0
    for byte in range(4):
        selector = selectors >> 4 * byte
        chosen = pair >> 8 * (selector & 7) & 255
        result |= (255 * (chosen >> 7) if selector & 8 else chosen) << 8 * byte
    return result


@inlined
def integer(step, a, b, c):
    op, shift = step.op, b & 0xFFFFFFFF
    a, b = extend(a, step.kind, step.bits), extend(b, step.kind, step.bits)
    flip = -(1 << 63) if step.kind == UNSIGNED else 0  # gives unsigned numbers their order
    if op == Op.MOV:
        return a
    if op == Op.SELP:
        return a if c else b
    if op == Op.ADD:
        return a + b
    if op == Op.SUB:
        return a - b
    if op == Op.MUL:
        return a * b
    if op == Op.MULHI:
        return a * b >> step.bits
    if op == Op.DIV:
        return (a - np.fmod(a, b)) // b
    if op == Op.REM:
        return np.fmod(a, b)
    if op == Op.MIN:
        return min(a ^ flip, b ^ flip) ^ flip
    if op == Op.MAX:
        return max(a ^ flip, b ^ flip) ^ flip
    if op == Op.ABS:
        return abs(a)
    if op == Op.NEG:
        return -a
    if op == Op.AND:
        return a & b
    if op == Op.OR:
        return a | b
    if op == Op.XOR:
        return a ^ b
    if op == Op.SHL:
        return a << shift if shift < 64 else 0
    if op == Op.SHR and step.kind == SIGNED:
        return a >> min(shift, 63)
    if op == Op.SHR:
        return np.int64(np.uint64(a) >> shift) if shift < 64 else 0
    if op == Op.PRMT:
        return _permute(a | b << 32, c)
    if op == Op.SETP:
        return np.int64(_relation(a ^ flip, b ^ flip) & step.extra != 0)
    if op == Op.CVT:
        return to_word(np.float64(a), step.to_bits)
    count = 0
    while a:
        a, count = a & (a - 1), count + 1
    return count


@inlined
def _real(op, a, b, c):
    if op == Op.ADD:
        return a + b
    if op == Op.SUB:
        return a - b
    if op == Op.MUL:
        return a * b
    if op == Op.FMA:
        return _fma(a, b, c)
    if op == Op.DIV:
        return a / b
    if op == Op.MIN:
        return np.fmin(a, b)
    if op == Op.MAX:
        return np.fmax(a, b)
    if op == Op.ABS:
        return abs(a)
    if op == Op.NEG:
        return -a
    if op == Op.SQRT:
        return np.sqrt(a)
    if op == Op.EX2:
        return np.exp2(a)
    if op == Op.LG2:
        return np.log2(a)
    if op == Op.RINT:
        return np.rint(a)
    if op == Op.TRUNC:
        return np.trunc(a)
    return a


@inlined
def floating(step, a, b, c):
    a, b, c = to_number(a, step.bits), to_number(b, step.bits), to_number(c, step.bits)
    if step.op == Op.SETP:
        return np.int64(_relation(a, b) & step.extra != 0)
    result = _real(step.op, a, b, c)
    if step.to_kind == FLOAT:
        return to_word(result, step.to_bits)
    limit = 2.0 ** min(step.to_bits - 1, 62)
    return 0 if math.isnan(result) else np.int64(min(max(result, -limit), limit - 1))
