import random
from dataclasses import replace

import pytest
from shuffling import random_order, read, reordered

from pocsnet.check.equivalence import differences
from pocsnet.deps.block_graph import region_of
from pocsnet.deps.graph import Constraints, Edge, Memory

TEXT = """\
    .globl f
f:  .cfi_startproc
    sub sp, sp, #16
    .cfi_def_cfa_offset 16
    adrp x3, one
    add x0, x0, #1
    str x0, [x1]
.La:
    mul x2, x0, x0
    cbz x2, .La
.Lb:
    bl g
    ret
    .cfi_endproc
    .data
one: .quad 5
two: .ascii "a  b"
"""


def proved(before, after, memory=Memory.ORDERED):
    program = read(before)
    return not differences(program, program.reread(after), Constraints(memory))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("#1\n", "#2\n"),
        ("x3, one", "x3, two"),
        ("x3, one", "x3, one+4096"),
        ("x2, .La", "x2, .Lb"),
        ("cbz", "cbnz"),
        ("bl g", "bl h"),
        (".quad 5", ".quad 6"),
        ("a  b", "a b"),
        (".globl f", ""),
        ("offset 16", "offset 32"),
        ("    .cfi_def_cfa_offset 16\n", ""),
        ("    str x0, [x1]\n", ""),
        ("    str x0, [x1]\n", "str x0, [x1]\nstr x0, [x1]\n"),
        ("    str x0, [x1]\n.La:", ".La:\nstr x0, [x1]"),
        ("    ret\n", "ret\nret\n"),
        ('"a  b"\n', '"a  b"\n.byte 0\n'),
    ],
)
def test_any_other_change_is_refused(old, new):
    assert old in TEXT
    assert not proved(TEXT, TEXT.replace(old, new))
    assert not proved(TEXT.replace(old, new), TEXT)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("add x0, x0, #1", "ADD X0,X0,1 // same"),
        ("\n", "\r\n\n"),
        ("x3, one", "x3,one"),
        ("5", " 5"),
    ],
)
def test_spelling_does_not_matter(old, new):
    assert proved(TEXT, TEXT.replace(old, new))


def test_an_unwind_rule_may_not_fall_behind():
    rule, step = "    .cfi_def_cfa_offset 16\n", "    adrp x3, one\n"
    assert not proved(TEXT, TEXT.replace(rule + step, step + rule))


def test_each_file_gets_the_includes_beside_it(tmp_path):
    text = '.include "n.inc"\n.data\n.quad N\n'
    for name, value in (("a", 1), ("b", 1), ("c", 2)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "n.inc").write_text(f"N = {value}\n")
    program = read(text, name=str(tmp_path / "a/x.s"))
    others = (program.reread(text, str(tmp_path / name / "x.s")) for name in "bcd")
    assert [not differences(program, one, Constraints()) for one in others] == [True, False, True]


FORMS = {
    "aarch64": (
        "add {r}, {r}, {r}|adds {r}, {r}, #8|csel {r}, {r}, {r}, lo|ldr {r}, [{r}, #{n}]|"
        "str {r}, [{r}, #{n}]|add {r}, {r}, #{n}|str {r}, [sp, #{n}]|sub sp, sp, #16|dmb ish",
        ["x0", "x1", "x2", "x3", "x29"],
    ),
    "x86_64": (
        "add {r}, {r}|inc {r}|adc {r}, {r}|cmove {r}, {r}|mov {n}({r}), {r}|mov {r}, {n}({r})|"
        "lea {n}({r}), {r}|push {r}|shl %cl, {r}|mov {r}, {n}({r},{r},8)",
        ["%rax", "%rcx", "%rsi", "%rdi", "%rbp"],
    ),
}


def random_program(isa, rng, blocks, size):
    forms, registers = FORMS[isa]
    lines = []
    for number in range(blocks):
        lines.append(f"b{number}:")
        for line in rng.choices(forms.split("|"), k=size):
            while "{r}" in line:
                line = line.replace("{r}", rng.choice(registers), 1)
            lines.append(line.format(n=rng.choice((0, 8, 16, 24))))
    return read("\n".join(lines) + "\n", isa)


@pytest.mark.parametrize("isa", FORMS)
@pytest.mark.parametrize("memory", Memory)
@pytest.mark.parametrize(("blocks", "size"), [(300, 12), (2, 600)])
def test_every_order_that_the_graph_allows_is_proved(isa, memory, blocks, size):
    rng = random.Random(1)
    program = random_program(isa, rng, blocks, size)
    orders = {
        n: random_order(region_of(program, n, Constraints(memory)).graph, rng)
        for n in range(blocks)
    }
    assert (
        differences(program, program.reread(reordered(program, orders)), Constraints(memory)) == []
    )


@pytest.mark.parametrize("isa", FORMS)
@pytest.mark.parametrize("memory", Memory)
def test_a_missing_edge_makes_the_checker_fail(isa, memory):
    rng = random.Random(2)
    program, orders, dropped = random_program(isa, rng, 300, 8), {}, {}
    for number, block in enumerate(program.blocks):
        _, graph, _ = region_of(program, number, Constraints(memory))
        # Copies of one statement may trade places unnoticed, and so may writes that nothing reads.
        if len({step.identity for step in block.steps}) < len(block.steps):
            continue
        edge = rng.choice([e for e in graph.edges if not e.reason.startswith("write after")])
        others = [one for one in graph.edges if one != edge]
        order = random_order(replace(graph, edges=(*others, Edge(edge[1], edge[0], ""))), rng)
        if len(order) == len(graph.jobs):  # otherwise other edges imply this one
            orders[number], dropped[number] = order, edge
    found = differences(program, program.reread(reordered(program, orders)), Constraints(memory))
    assert len(orders) > 50
    assert {n: dropped[n] for n in orders.keys() - {one.block for one in found}} == {}


@pytest.mark.parametrize(("section", "counts"), [(".debug_info", False), (".debug_level", True)])
def test_only_the_sections_of_dwarf_are_debug_data(section, counts):
    program = read(text := f'ret\n.section {section},"{"aw" * counts}"\n.word 1\n')
    assert bool(differences(program, program.reread(text[:-2] + "2\n"), Constraints())) == counts


@pytest.mark.parametrize(
    ("name", "text", "old", "new"),
    [
        ("a.S", "#define S(...) .ascii #__VA_ARGS__\n.data\nS(a, b)\n", "a, b", "a,b"),
        (
            "a.s",
            ".macro m\nnop\n.endm\n.macro n\n.byte \\@\n.endm\nf: m\nret\n.data\nn\n",
            " m\nret",
            " nop\nret",
        ),
        ("a.s", '.data\n.ascii "a\n// b\nc"\n', "// b", "// x"),
        (
            "a.s",
            ".globl .Ltmp1\nf: neg x1, x1\n.Ltmp1:\nneg x2, x2\nret\n",
            ".Ltmp1:\nneg x2, x2",
            "neg x2, x2\n.Ltmp1:",
        ),
    ],
    ids=["stringified", "counted", "string of several lines", "exported"],
)
def test_what_seems_to_carry_no_meaning_may_reach_the_object(name, text, old, new):
    program = read(text, name=name)
    assert not differences(program, program.reread(text), Constraints())
    assert differences(program, program.reread(text.replace(old, new)), Constraints())


@pytest.mark.parametrize(
    "way_out",
    [
        ".data\n.ifdef X\n.section .debug_info\n.endif",
        ".section .debug_info\n.rodata",
        ".section .debug_info\n.rept 1\n.data\n.endr",
    ],
)
def test_data_after_a_debug_section_counts(way_out):
    assert not proved(f"f: ret\n{way_out}\nt: .long 1\n", f"f: ret\n{way_out}\nt: .long 2\n")
