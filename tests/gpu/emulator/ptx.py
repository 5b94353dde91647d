"""Decode the PTX that Triton writes into the machine's few kinds of step."""

import re
from pathlib import Path

import numpy as np
from gpu.emulator.arithmetic import (
    EQUAL,
    FLOAT,
    GREATER,
    LESS,
    SIGNED,
    UNORDERED,
    UNSIGNED,
    Op,
)
from gpu.emulator.machine import LANES, STEP

LANE = np.arange(LANES)
KINDS = {"b": UNSIGNED, "u": UNSIGNED, "s": SIGNED, "f": FLOAT}
ORDERED = {
    **{"lt": LESS, "eq": EQUAL, "gt": GREATER},
    **{"le": LESS | EQUAL, "ne": LESS | GREATER, "ge": GREATER | EQUAL},
}
RELATIONS = {
    **ORDERED,
    **{name + "u": outcomes | UNORDERED for name, outcomes in ORDERED.items()},
    **{"nan": UNORDERED, "num": LESS | EQUAL | GREATER},
}
ONE = {"f32": "0f3F800000", "f64": "0d3FF0000000000000"}
STATEMENT = re.compile(r"(?:@(!?)(\S+)\s+)?(\S+)\s*(.*)", re.DOTALL)


def _type(name):
    return (UNSIGNED, 1) if name == "pred" else (KINDS[name[0]], int(name[1:]))


def _raw(name):
    """Copying a float must keep the bits of a NaN."""
    return name.replace("f", "b")


class Program:
    """`steps`, the source line of each in `origins`, and `registers`: names, or constants."""

    def __init__(self, ptx):
        head, body = ptx.split(".entry", 1)[1].split("{", 1)
        self.parameters = re.findall(r"\w+_param_\d+", head)
        self.stack = sum(map(int, re.findall(r"__local_depot0\[(\d+)\]", body)))  # bytes a thread
        self.registers, self.origins, self._rows, labels = {0: 0, "%ctaid.x": 1}, [], [], {}
        files = dict(re.findall(r'\.file\s+(\d+)\s+"(.*?)"', ptx))
        self._origin = "the start"
        for line in re.sub("//.*", "", body[: body.index("\n}\n\t.file")]).splitlines():
            line = line.strip()
            if line.startswith(".loc\t"):
                _, file, number, *_ = line.split()
                if Path(files[file]).parent.name != "language":  # Triton's own, such as `sum`
                    self._origin = f"{Path(files[file]).name}:{number}"
            elif line.endswith(":"):
                labels[line[:-1]] = len(self._rows)
            else:
                for statement in line.split(";"):
                    if (statement := statement.lstrip("{} \t")) and statement[0] != ".":
                        self._decode(*STATEMENT.fullmatch(statement).groups())
        self.steps = np.array(
            [(*row[:-1], labels.get(row[-1], row[-1])) for row in self._rows], STEP
        )

    def _register(self, operand):
        if isinstance(operand, np.ndarray):
            operand = tuple(operand)
        elif isinstance(operand, str) and re.fullmatch(r"0[fd][0-9A-F]+", operand):
            operand = int(operand[2:], 16)
        elif isinstance(operand, str) and re.match(r"-?\d", operand):
            operand = int(operand.rstrip("U"), 0)
        return self.registers.setdefault(operand, len(self.registers))

    def _emit(self, op, type, to, *sources, to_type=None, extra=0):
        registers = map(self._register, (to, *sources, 0, 0, 0)[:4])
        types = *_type(type), *_type(to_type or type)
        self._rows.append((op, *self._guard, *registers, *types, extra))
        self.origins.append(self._origin)
        return to

    def _decode(self, negated, guard, opcode, text):
        self._guard = (self._register(guard), not negated) if guard else (0, 0)
        name, *words = opcode.split(".")
        operands = [
            re.findall(r"[^\s,{}]+", each) if each[0] == "{" else each
            for each in re.findall(r"\{.*?\}|\[.*?\]|[^\s,]+", text)
        ]
        if words[-1:] == ["f32x2"]:
            self._pairs(Op[name.upper()], *operands)
        elif hasattr(self, "_" + name):
            getattr(self, "_" + name)(words, *operands)
        elif name.upper() in Op.__members__ and not {"sat", "NaN", "cc"} & {*words}:
            self._emit(Op[name.upper()], words[-1], *operands)
        else:
            raise NotImplementedError(f"{opcode} {text}, from {self._origin}")

    def _pairs(self, op, to, *sources):
        self._emit(op, "f32", "low", *sources)
        highs = [self._emit(Op.SHR, "b64", f"t{at}", each, 32) for at, each in enumerate(sources)]
        self._emit(op, "f32", "high", *highs)
        self._mov(["b64"], to, ["low", "high"])

    def _gather(self, to, source, lanes):
        return self._emit(Op.GATHER, "b64", to, source, lanes)

    def _mov(self, words, to, source):
        type = _raw(words[-1])
        if isinstance(to, list):
            for index, part in enumerate(to):
                self._emit(Op.SHR, type, part, source, index * _type(type)[1] // len(to))
        elif isinstance(source, list):
            width = _type(type)[1] // len(source)
            self._emit(Op.MOV, f"b{width}", to, source[0], to_type=type)
            for index, part in enumerate(source[1:], 1):
                self._emit(Op.SHL, f"b{width}", "t", part, index * width, to_type=type)
                self._emit(Op.OR, type, to, to, "t")
        else:
            self._emit(Op.MOV, type, to, source)

    def _cvta(self, words, to, source):
        self._mov(words, to, source)

    def _selp(self, words, *operands):
        self._emit(Op.SELP, _raw(words[-1]), *operands)

    def _not(self, words, to, source):
        self._emit(Op.XOR, words[-1], to, source, -1)

    def _rcp(self, words, to, source):
        self._emit(Op.DIV, words[-1], to, ONE[words[-1]], source)

    def _rsqrt(self, words, to, source):
        self._rcp(words, to, self._emit(Op.SQRT, words[-1], "t", source))

    def _mul(self, words, to, *factors):
        wide = f"{words[-1][0]}{2 * _type(words[-1])[1]}" if "wide" in words else words[-1]
        assert words[0] != "hi" or words[-1][1:] != "64"
        self._emit(Op.MULHI if "hi" in words else Op.MUL, words[-1], to, *factors, to_type=wide)
        return wide

    def _mad(self, words, to, left, right, addend):
        self._emit(Op.ADD, self._mul(words, "t", left, right), to, "t", addend)

    def _bfe(self, words, to, source, start, length):
        self._emit(Op.SHR, words[-1], to, source, start)
        self._emit(Op.MOV, words[-1][0] + length, to, to, to_type=words[-1])

    def _bfi(self, words, to, field, base, start, length):
        self._emit(Op.SHL, "b" + length, "t", field, start, to_type=words[-1])
        self._emit(Op.AND, words[-1], to, base, ~((1 << int(length)) - 1 << int(start)))
        self._emit(Op.OR, words[-1], to, to, "t")

    def _setp(self, words, *operands):
        relation, type = words[0], words[-1]
        self._emit(Op.SETP, type, *operands, to_type="pred", extra=RELATIONS[relation])

    def _cvt(self, words, to, source):
        *modes, to_type, type = words
        op = Op.CVT if "f" in to_type + type else Op.MOV
        for mode in {*modes} - {"rn", "ftz"}:
            op = {"rni": Op.RINT, "rzi": Op.TRUNC}[mode]
        self._emit(op, type, to, source, to_type=to_type)

    def _memory(self, op, words, place, values, to="t"):
        base, _, offset = place.strip("[ ]").partition("+")
        type, on_chip = words[-1], "global" not in words
        for index, value in enumerate(values if isinstance(values, list) else [values]):
            operands = (value, base.strip(), 0) if op == Op.LOAD else (to, base.strip(), value)
            at = int(offset or 0) + index * _type(type)[1] // 8
            self._emit(op, type, *operands, int(on_chip), extra=at)

    def _ld(self, words, to, place):
        if words[0].startswith("param"):
            self._mov(words, to, place.strip("[]"))
        else:
            self._memory(Op.LOAD, words, place, to)

    def _st(self, words, place, values):
        self._memory(Op.STORE, words, place, values)

    def _atom(self, words, to, place, values):
        assert "add" in words and words[-1] in ONE
        self._memory(Op.ATOMIC, words, place, values, to if isinstance(to, str) else "t")

    def _red(self, words, place, values):
        self._atom(words, "t", place, values)

    def _matrices(self, op, words, place, parts):
        """Lanes 8 i to 8 i + 7 point to the rows of matrix i, which is 8 x 8 halves of a word."""
        base, _, offset = place.strip("[ ]").partition("+")
        for index, part in enumerate(parts):
            halves = ["low", "high"]
            if op == Op.STORE:
                self._mov(["b32"], halves, part)
            for half, value in enumerate(halves):
                row, column = (LANE // 4, LANE % 4 * 2 + half)[:: -1 if "trans" in words else 1]
                self._gather("row", base.strip(), 8 * index + row)
                self._emit(Op.ADD, "b32", "row", "row", 2 * column)
                self._memory(op, ["shared", "b16"], f"row+{offset}", value)
            if op == Op.LOAD:
                self._mov(["b32"], part, halves)

    def _ldmatrix(self, words, parts, place):
        self._matrices(Op.LOAD, words, place, parts)

    def _stmatrix(self, words, place, parts):
        self._matrices(Op.STORE, words, place, parts)

    def _mma(self, words, results, left, right, addends):
        """A group of four lanes holds a row of `left` and of the result, or a column of `right`."""
        assert words[-1] == "f64"
        for index, (to, addend) in enumerate(zip(results, addends, strict=True)):
            self._mov(words, to, addend)
            for inner in range(4 * len(right)):
                rows = left[inner // 4 * (len(results) // 2) + index // 2]
                self._gather("t", rows, LANE // 4 * 4 + inner % 4)
                self._gather("u", right[inner // 4], (LANE % 4 * 2 + index % 2) * 4 + inner % 4)
                self._emit(Op.FMA, "f64", to, "t", "u", to)

    def _shfl(self, words, to, source, lane, clamp, _):
        """Here and in `redux` Triton always names the whole warp."""
        assert int(clamp, 0) == 31 * (words[1] != "up")
        if words[1] == "bfly":
            lane = LANE ^ int(lane, 0)
        elif words[1] != "idx":
            other = LANE + {"up": -1, "down": 1}[words[1]] * int(lane, 0)
            lane = np.where(other == other % LANES, other, LANE)
        self._gather(to, source, lane)

    def _redux(self, words, to, source, _):
        for bit in range(5):
            other = self._gather("t", source, LANE ^ 1 << bit)
            source = self._emit(Op[words[1].upper()], words[-1], to, source, other)

    def _bar(self, words, _):
        if words[0] == "warp":
            self._gather("t", "t", 0)
        else:
            self._emit(Op.BARRIER, "b32", "t")

    def _bra(self, _, label):
        self._emit(Op.BRANCH, "b32", "t", extra=label)

    def _ret(self, _):
        assert self._guard == (0, 0)
        self._emit(Op.EXIT, "b32", "t")
