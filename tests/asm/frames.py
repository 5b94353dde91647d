"""Random AArch64 functions with correct unwind directives, and a model that judges those.

A value is a register's name for what it held on entry, a number for an address relative to the
frame's, or None for anything else.
"""

import copy
import re

KEPT = ("x19", "x29", "x30")
FILLERS = ("neg x2, x2", "neg x3, x19", "ldr x4, [x5]", "str x6, [x5]", "neg x7, x7")


class Machine:
    def __init__(self):
        self.values, self.memory = {"sp": 0, **{name: name for name in KEPT}}, {}
        self.frame, self.places = ("sp", 0), {name: name for name in KEPT}

    def run(self, line):
        word, *operands = re.findall(r"-?[\w.]+", line)
        if word.startswith(".cfi_"):
            self.describe(word.removeprefix(".cfi_"), *operands)
        elif word in ("ldr", "str") and line not in FILLERS:
            self.access(word, line, *operands)
        elif word in ("mov", "add"):
            value, step = self.values.get(operands[1]), int(operands[2]) if word == "add" else 0
            self.values[operands[0]] = value + step if step else value
        elif word == "bl":
            self.values |= {"x9": None, "x30": None}
        # A signal may overwrite whatever lies below the stack pointer.
        self.memory = {at: value for at, value in self.memory.items() if at >= self.values["sp"]}

    def access(self, word, line, register, base, offset):
        address = self.values[base] + int(offset) * ("]," not in line)
        if "]!" in line or "]," in line:
            self.values[base] += int(offset)
        if word == "ldr":
            self.values[register] = self.memory.get(address)
        else:
            self.memory[address] = self.values.get(register)

    def describe(self, word, first=None, second=None):
        base, offset = self.frame
        if word == "def_cfa":
            self.frame = first, int(second)
        elif word == "def_cfa_register":
            self.frame = first, offset
        elif word.endswith("cfa_offset"):
            self.frame = base, int(first) + offset * word.startswith("adjust")
        elif word.endswith("offset"):
            self.places[first] = int(second) - offset * word.startswith("rel")
        elif word in ("restore", "same_value", "register"):
            self.places[first] = second or first

    def holders(self, name):
        held = [at for at in (name, "x9") if self.values.get(at) == name]
        return held + [at for at, value in self.memory.items() if value == name]

    def frames(self):
        bases = (base for base in ("sp", "x29") if isinstance(self.values[base], int))
        return [(base, -self.values[base]) for base in bases]

    def is_right(self):
        is_found = (place in self.holders(name) for name, place in self.places.items())
        return self.frame in self.frames() and all(is_found)


def first_wrong(text):
    """The first instruction at which a backtrace would fail."""
    machine = Machine()
    for line in text.splitlines():
        if line[0] != "." and line[-1] != ":" and not machine.is_right():
            return line
        machine.run(line)
    return None


def random_function(rng, length):
    machine, lines = Machine(), ["f:", ".cfi_startproc"]
    while len(lines) < length:
        line, trial = instruction(machine, rng), copy.deepcopy(machine)
        trial.run(line)
        if -64 <= trial.values["sp"] <= 0 and all(map(trial.holders, KEPT)):
            machine = trial
            lines += [line, *directives(machine, rng)]
    return "\n".join([*lines, "brk 0", ".cfi_endproc", ""])


def instruction(machine, rng):
    name, (base, height) = rng.choice(KEPT), rng.choice(machine.frames())
    slot = height + rng.choice([*range(machine.values["sp"], 0, 8)] or [-8])
    choices = [
        *rng.sample(FILLERS, 3),
        f"add sp, sp, {rng.choice([16, -16])}",
        f"str {name}, [sp, -16]!",
        f"ldr {name}, [sp], 16",
        f"str {rng.choice([name, name, 'x9', 'xzr'])}, [{base}, {slot}]",
        f"ldr {name}, [{base}, {slot}]",
        f"mov {name}, x1",
        rng.choice(["mov x29, sp", "add x29, sp, 16", f"mov sp, {base}"]),
        rng.choice([f"mov x9, {name}", f"mov {name}, x9", "mov x9, x1", "bl g"]),
    ]
    return rng.choice(choices)


def directives(machine, rng):
    """Each comes as late as it may, or earlier by chance."""
    lines = []
    for subject in rng.sample([None, *KEPT], 4):
        now = machine.places[subject] if subject else machine.frame
        options = machine.holders(subject) if subject else machine.frames()
        new = rng.choice(options)
        if now not in options or (new != now and rng.random() < (0.05 if new == "x9" else 0.4)):
            lines += ["1:"] * (rng.random() < 0.05)
            lines.append(rng.choice(spellings(machine, subject, new)))
            machine.run(lines[-1])
    return lines


def spellings(machine, name, new):
    base, offset = machine.frame
    if not name:
        same_base = [f".cfi_def_cfa_offset {new[1]}", f".cfi_adjust_cfa_offset {new[1] - offset}"]
        shorter = same_base * (new[0] == base) + [f".cfi_def_cfa_register {new[0]}"] * (
            new[1] == offset
        )
        return [f".cfi_def_cfa {new[0]}, {new[1]}", *shorter]
    if isinstance(new, int):
        return [f".cfi_offset {name}, {new}"] * 7 + [f".cfi_rel_offset {name}, {new + offset}"]
    if new == name:
        return [f".cfi_restore {name}"] * 7 + [f".cfi_same_value {name}"]
    return [f".cfi_register {name}, {new}"]
