"""The checker against pipelines that are broken on purpose."""

import random
import re

import pytest
from pipelining.forcing import forced, verdict
from pipelining.test_counts import FIRST_SEED, functions, results
from shuffling import read
from toolchains import EACH_ISA

from pocsnet.check.equivalence import differences
from pocsnet.deps.graph import Constraints, Memory
from pocsnet.transforms.plan import Line

FRAME = ".globl f\nf:\n.Ltop:\n{}\nret\n"
ORIGINAL = """
    ldr x9, [x1], #8
    mul x9, x9, x3
    str x9, [x0], #8
    subs x2, x2, #1
    b.ne .Ltop"""
PIPELINED = """
    ldr x10, [x1], #8
    subs x2, x2, #1
    b.eq .Lpocsnet_exit
.Lpocsnet_kernel:
    mul x9, x10, x3
    ldr x10, [x1]
    add x1, x1, #8
    subs x2, x2, #1
    str x9, [x0], #8
    b.ne .Lpocsnet_kernel
.Lpocsnet_exit:
    mul x11, x10, x3
    add x0, x0, #8
    stur x11, [x0, #-8]
.Lpocsnet_end:"""


def objection(new, old=ORIGINAL, memory="noalias", frame=FRAME, **options):
    program = read(frame.format(old))
    after, options = program.reread(frame.format(new)), {"pipeline": True} | options
    found = differences(program, after, Constraints(Memory(memory)), **options)
    return "".join(one.message for one in found)


def test_a_pipeline_written_by_hand_is_proved():
    assert objection(PIPELINED) == ""
    assert "does not match" in objection(PIPELINED, pipeline=False, rename=True)


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("    b.eq .Lpocsnet_exit\n", "", "is new, comes too soon"),  # a count of 1 would overrun
        ("b.eq", "b.le", "does not test what iteration 1 tests"),
        ("b.ne", "b.gt", "does not test what iteration 2 tests"),
        ("b.ne .Lpocsnet_kernel", "b.ne .Ltop", "does not go to a label within"),
        ("b.ne .Lpocsnet_kernel", "b.ne .Lpocsnet_kernel + 4", "does not go to a label within"),
        ("b.eq .Lpocsnet_exit", "b.eq .Lpocsnet_end", "after iteration 1 and omits"),
        ("b.eq .Lpocsnet_exit", "b.eq .Lpocsnet_kernel", "does not choose between"),
        ("ldr x10, [x1]\n", "ldr x10, [x1, #8]\n", "is new, comes too soon"),
        ("add x1, x1, #8", "add x1, x1, #16", "leaves another value in x1"),
        ("[x0, #-8]", "[x0]", "is new"),
        (
            "    mul x11",
            "    ldr x12, [x1]\n    mul x11",
            "comes too soon",
        ),  # it reads past the end
        ("x11", "x4", "leaves another value in x4"),
        ("x11", "x19", "may not change x19"),
        ("    mul x11", "    dmb ish\n    mul x11", "cannot be part of"),
        ("    mul x11", "    sub sp, sp, #16\n    add sp, sp, #16\n    mul x11", "not change sp"),
        (".Lpocsnet_end:", "    b .Lpocsnet_exit\n.Lpocsnet_end:", "cannot be part of"),
    ],
)
def test_a_flaw_is_named(right, wrong, message):
    assert right in PIPELINED
    assert message in objection(PIPELINED.replace(right, wrong))


def test_a_flaw_that_shows_only_in_a_later_turn_is_found():
    """The first turn of the kernel multiplies by a copy of x3, which it then spoils."""
    new = PIPELINED.replace("    b.eq", "    mov x12, x3\n    b.eq")
    new = new.replace("mul x9, x10, x3", "mul x9, x10, x12")
    assert objection(new) == ""
    assert "sees other values" in objection(
        new.replace("    b.ne", "    add x12, x12, #1\n    b.ne")
    )


@pytest.mark.parametrize("memory", ["ordered", "plain"])
def test_the_memory_rule_holds_across_iterations(memory):
    assert f"may not swap under --memory {memory}" in objection(PIPELINED, memory=memory)


def test_pointers_that_change_places_may_alias_in_the_next_iteration():
    swap = "    mov x12, x0\n    mov x0, x1\n    mov x1, x12\n"
    old = f"    ldr x9, [x1]\n    str x9, [x0]\n{swap}    sub x2, x2, #1\n    cbnz x2, .Ltop"
    new = f"""ldr x9, [x1]; sub x2, x2, #1; cbz x2, .Lpocsnet_exit
        .Lpocsnet_kernel: ldr x10, [x0]; str x9, [x0]; mov x9, x10
        {swap} sub x2, x2, #1; cbnz x2, .Lpocsnet_kernel
        .Lpocsnet_exit: str x9, [x0]\n{swap}.Lpocsnet_end:"""
    assert "may not swap" in objection(new, old)


def test_a_loop_may_not_grow_within_a_table_of_bytes():
    frame = FRAME.replace("ret", ".Lend: ret\n.data\n.byte .Lend - f")
    assert "no room to grow" in objection(PIPELINED, frame=frame)


def test_reserved_registers_and_live_flags_are_kept():
    assert "may not change x11" in objection(PIPELINED, reserve=["x11"])
    clobbering = PIPELINED.replace("add x0, x0", "adds x0, x0")
    assert objection(clobbering) == ""
    reading = FRAME.replace("ret", "cset x0, cs\nret")
    assert "another value in nzcv" in objection(clobbering, frame=reading)


def mutant(code, rng):
    code = list(code)
    place = rng.choice([at for at, line in enumerate(code[:-1]) if not line.is_label])
    line, kind = code[place], rng.randrange(5)
    if kind == 0:
        del code[place]
    elif kind == 1:
        code.insert(rng.randrange(len(code)), line)
    elif kind == 2:
        code[place] = Line(
            re.sub(r"\b(8|16|24|32)\b", "0" if "]," not in line.text else r"\1", line.text)
        )
    else:
        code.insert(
            min(max(place + rng.choice((-4, -2, -1, 1, 2, 4)), 0), len(code) - 2), code.pop(place)
        )
    return code


@EACH_ISA
def test_a_mutant_that_is_proved_is_right(isa, tmp_path):
    text, rng = functions(isa, 16, 100 * FIRST_SEED), random.Random(FIRST_SEED)
    loops, accepted = forced(program := read(text, isa), "plain", FIRST_SEED), 0
    for _ in range(8):  # those that pass build on one another
        mutants = {number: mutant(code, rng) for number, code in loops.items()}
        refused = {one.block for one in verdict(program, mutants, "plain")[1]}
        assert None not in refused and len(refused) >= 4
        loops |= {number: mutants[number] for number in mutants.keys() - refused}
        accepted += len(mutants) - len(refused)
    new, objections = verdict(program, loops, "plain")
    assert objections == [] and accepted >= 8
    assert results(isa, new, "plain", tmp_path / "b") == results(isa, text, "plain", tmp_path / "a")
