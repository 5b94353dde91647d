"""Random programs in the assembler's macro language, for any instruction set."""

import random

# A register, an instruction with a register and a small number, and a branch.
_SPELLINGS = {
    "aarch64": ("x{}", "add {0}, {0}, #{1}", "b {}"),
    "x86_64": ("%r{}", "addq ${1}, {0}", "jmp {}"),
    "riscv64": ("x{}", "addi {0}, {0}, {1}", "j {}"),
}
_IN_OPERANDS = "+ - * & | ^".split()  # GNU as takes no "=" in an x86 operand or in an argument
_OPERATORS = [*_IN_OPERANDS, *"== != < > <= >= && ||".split()]


class Generator:
    def __init__(self, isa, seed):
        self.rng, self.isa = random.Random(seed), isa
        self.register_name, self.instruction, self.branch = _SPELLINGS[isa]
        self.macros, self.count = [], 0

    def program(self):
        lines = [f".set k{n}, {self.rng.randrange(50)}" for n in range(3)]
        lines += ["acc .req x3", "Other .req acc"] * (self.isa == "aarch64")
        for number in range(4):
            lines += self.definition(f"m{number}")
        lines += [".globl f", ".hidden f", "f:", ".cfi_startproc"]
        lines += [*self.body([], [], 3, 8), "ret", ".cfi_endproc", ".size f, . - f"]
        return "\n".join(lines) + "\n"

    def definition(self, name):
        choose = self.rng.choice
        parameters = choose([", ", " ", ","]).join(
            [choose(["r", "r:req"]), f"n={self.rng.randrange(9)}", "rest:vararg"]
        )
        lines = [f".macro {name}{choose([' ', ', '])}{parameters}"]
        lines += self.body(["\\r"], ["\\n", "\\n\\()"], 2, 3)
        lines += choose(
            [
                [".ifnb \\rest", f"{name} \\r, \\rest", ".endif"],
                [".irp each, 1, \\n", self.instruction.format("\\r", "(\\each)&7"), ".endr"],
                [self.branch.format(".Lover\\@"), "nop", ".Lover\\@: nop"],
                [".if (\\n) & 1", ".exitm", ".endif", "nop"],
                [".macro inner q", ".long \\q, \\n", ".purgem inner", ".endm", "inner \\@"],
            ]
        )
        self.macros.append(name)
        return [*lines, ".endm"]

    def body(self, registers, numbers, depth, length):
        return [
            line
            for _ in range(self.rng.randint(1, length))
            for line in self.statement(registers, numbers, depth)
        ]

    def statement(self, registers, numbers, depth):
        rng, kind = self.rng, self.rng.randrange(11 if depth else 6)
        register, value = self.register(registers), self.expression(numbers, 3)
        self.count += 1
        name = f"p{self.count}"

        def inner(more_registers=(), more_numbers=()):
            return self.body([*registers, *more_registers], [*numbers, *more_numbers], depth - 1, 2)

        if kind in (0, 1) and self.macros:
            small = self.expression(numbers, 1, _IN_OPERANDS).replace(" ", "")
            forms = ["{0}", "{0}, {1}", '{0}, "{1}"', "{0},, 3", "n={1}, r={0}", "{0} 2 4, 5"]
            return [f"{rng.choice(self.macros)} {rng.choice(forms).format(register, small)}"]
        if kind == 2:
            return [rng.choice([".set k{}, {}", "k{} = {}"]).format(rng.randrange(3), value)]
        if kind == 3:
            return [f".pushsection .rodata; .quad {value}, f; .popsection"]
        if kind == 6:
            return [f".rept ({value}) & 3", *inner(), ".endr"]
        if kind == 7:
            items = ", ".join(self.register(registers) for _ in range(2))
            return [f".irp {name}, {items}", *inner([f"\\{name}"]), ".endr"]
        if kind == 8:
            return [f".irpc {name}, 27", *inner((), [f"\\{name}"]), ".endr"]
        if kind >= 9:
            tests = [f".if{suffix} {value}" for suffix in ("", "eq", "ne", "lt", "ge", "gt", "le")]
            tests += [f".ifc {register},{self.register(registers)}", ".ifdef k1", ".ifndef k9"]
            other = f".elseif {self.expression(numbers, 2)}"
            return [rng.choice(tests), *inner(), other, *inner(), ".else", *inner(), ".endif"]
        value = self.expression(numbers, 3, _IN_OPERANDS)
        return [self.instruction.format(register, f"(({value}) & 127)") + " /* why */"]

    def register(self, registers):
        aliases = ["acc", "other"] * (self.isa == "aarch64")
        own = self.register_name.format(self.rng.randrange(8, 12))
        return self.rng.choice([own, *registers, *registers, *aliases])

    def expression(self, numbers, depth, operators=_OPERATORS):
        rng = self.rng
        if not depth or rng.random() < 0.2:
            number = rng.randrange(40)
            return rng.choice(
                [*numbers, f"k{number % 3}", f"{number}", hex(number), f"0{number:o}"]
            )
        left, right = (self.expression(numbers, depth - 1, operators) for _ in range(2))
        return rng.choice(
            [
                f"{left} {rng.choice(operators)} {right}",
                f"({left} {rng.choice(operators)} {right})",
                f"({rng.choice('-~!')}({left}))",
                f"(({left}) {rng.choice(['/', '%', '<<', '>>'])} {rng.randint(1, 9)})",
            ]
        )
