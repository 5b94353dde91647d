import re
import subprocess

import pytest
from asm.macro_programs import Generator
from shuffling import ISAS, movable, read

from pocsnet import InputError
from pocsnet.asm.assembler import Assembler, assemble
from pocsnet.asm.comparison import difference
from pocsnet.asm.expansion import expander
from pocsnet.asm.isa import get_isa
from pocsnet.asm.source import Kind, normalised

GNU = ("aarch64-linux-gnu-as",)
NEEDS_GNU = pytest.mark.needs(*GNU)
TWICE = ".macro twice r\nadd \\r, \\r, #1\nadd \\r, \\r, #2\n.endm\n"


def statements(text, *arguments, **settings):
    program = read(text, *arguments, expand=True, **settings)
    return "; ".join(normalised(one.text) for one in program.source.statements)


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("is_gnu", [False, pytest.param(True, marks=NEEDS_GNU)])
def test_generated_programs_expand_to_the_same_object(isa, is_gnu, tmp_path):
    command = (f"{isa}-linux-gnu-as",) * is_gnu
    built = 0
    for seed in range(25):
        text = Generator(isa, seed).program()
        program = read(text, isa, expand=True, command=command)
        assert not re.search(r"\\|\.(macro|rept|irp|if|req)", program.source.text), seed
        assert not any(step.symbolic and not step.flow for step in filter(None, program.steps))
        built += sum(program.source.mask(Kind.INSTRUCTION))
        if is_gnu:  # compared apart from pocsnet's own verification
            dumps = []
            for version in (text, program.source.text):
                output = tmp_path / "a.o"
                subprocess.run([*command, "-o", output], input=version.encode(), check=True)
                dumps.append(subprocess.check_output([f"{isa}-linux-gnu-objdump", "-s", output]))
            assert dumps[0] == dumps[1], seed
    assert built > 300


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (TWICE + "a .req x5\ntwice a", "add x5,x5,#1; add x5,x5,#2"),
        (".func f\nf: ret\n.endfunc", "f; ret"),
        (
            ".set i, 0\n.rept 2\nldr x0, [x1, #i*8]\n.set i, i-1\n.endr",
            ".set i,-2; ldr x0,[x1,#0]; ldr x0,[x1,#-8]",
        ),
        ("mov x0, #late\n.set late, 3\nmov x1, #late", "mov x0,#late; .set late,3; mov x1,#3"),
        (".globl N\nN = 7\nf: .set g, f+N", ".set N,7; .globl N; f; .set g,f+7"),
        ("s1 = 4\nldr s1, [x0, #s1]", ".set s1,4; ldr s1,[x0,#4]"),
        ("ldr x0, =1\n.ltorg", "ldr x0,=1; .ltorg"),
        ("lo .req x1\ncsel lo, lo, x2, lo", "csel x1,x1,x2,lo"),
        ("n .req x1\nn: cbz n, n\nadr n, n\nldr n, n", "n; cbz x1,n; adr x1,n; ldr x1,n"),
        ("a .req v1\nb .req v2\nld1 {a.4s-b.4s}, [x0]", "ld1 {v1.4s-v2.4s},[x0]"),
        ("a .req x1\n.unreq a\na .req x2\nneg a, a", "neg x2,x2"),
        ('.macro do what\n\\what\n.endm\ndo "nop; 1: ret"', "nop; 1; ret"),
        (".macro at p:vararg\nldr x0, \\p\n.endm\nat [x1, #8]", "ldr x0,[x1,#8]"),
        ('.macro s t\n.ascii "\\t; //\\n"\n.endm\ns hi', '.ascii "hi; //\\n"'),
        ('.if \'a\' == 97\nnop\n.endif\n.ifeqs "a", "b"\nret\n.endif', "nop"),
        ("f:\n.ifdef f\nnop\n.endif\n.end\nret", "f; nop"),
        (
            'f: .word 0\n.if . - f != 4\n.error "size"\n.endif',
            'f; .word 0; .if . - f != 4; .error "size"; .endif',
        ),
        (
            ".altmacro\n.macro m n\nmov x\\n, #n\n.endm\nm %(1+2)\nm <4>",
            "mov x3,#3; mov x4,#4",
        ),
    ],
)
def test_what_a_file_expands_to(text, expected):
    assert statements(text + "\n") == expected


@NEEDS_GNU
@pytest.mark.parametrize("command", [(), GNU])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (TWICE + "TWICE x1", "add x1,x1,#1; add x1,x1,#2"),
        (
            ".altmacro\n.macro m r\nLOCAL over\nb over\nover: neg x&r, x&r\n.endm\nm 4",
            "b .LL0001; .LL0001; neg x4,x4",
        ),
    ],
)
def test_macros_that_only_gnu_as_knows(text, expected, command):
    assert statements(text + "\n", command=command) == expected


@pytest.mark.needs("x86_64-linux-gnu-as")
def test_each_assembler_has_its_own_idea_of_an_argument():
    text = ".macro m a, b=0\n.ifc \\b,0\nnop\n.else\nret\n.endif\n.endm\nm (%rax,%rbx)\n"
    with pytest.raises(InputError, match="name the assembler that builds it"):
        statements(text, "x86_64")
    assert statements(text, "x86_64", command=("x86_64-linux-gnu-as",)) == "ret"


def test_registers_and_offsets_that_x86_names_by_assignment():
    text = "p = %rdi\n.equ SIZE, 8\nmovq -SIZE*2(p), %rax\naddq $SIZE, p\n"
    assert statements("N = 4\n{disp32} incl N(%rdi)\n", "x86_64").endswith("incl 4(%rdi)")
    assert statements(text, "x86_64") == ".set SIZE,8; movq -16(%rdi),%rax; addq $8,%rdi"


def test_includes_and_definitions_are_taken_in(tmp_path):
    (tmp_path / "one.h").write_text('#define STEP(r) add r, r, #N\n.include "two.inc"\n')
    (tmp_path / "two.inc").write_text(TWICE)
    text = "#include HEADER\nSTEP(x1)\ntwice x2\n"
    settings = {"include": (tmp_path,), "define": ('HEADER="one.h"', "N=5"), "cpp": True}
    assert statements(text, **settings) == "add x1,x1,#5; add x2,x2,#1; add x2,x2,#2"
    assert statements(".if N\nmov x0, #N\n.endif\n", define=("N=2",)) == ".set N,2; mov x0,#2"


@pytest.mark.parametrize("name", ["a.s", "a.S"])
def test_fences_hold_in_macros_and_around_calls(name):
    inside = ".macro m\n// pocsnet: off\nneg x4, x4\nneg x5, x5\n// pocsnet: on\n.endm\n"
    text = f"{TWICE}{inside}/* pocsnet: off */\ntwice x1\ntwice x2 // pocsnet: on\nm\n"
    program = read(text + "neg x6, x6\nneg x7, x7\n", name=name, expand=True)
    assert set(map(normalised, movable(program))) == {"neg x6,x6", "neg x7,x7"}


OFF, ON, HELD = "/* pocsnet: off */", "/* pocsnet: on */", "neg x4, x4\nneg x5, x5\n"
INNER = f".macro inner\n{OFF}\nneg x3, x3\n{ON}\n.endm\n"


@pytest.mark.parametrize(
    "text",
    [
        f"{INNER}{OFF}\ninner\n{HELD}{ON}",
        f"{INNER}.macro m\n{OFF}\n.endm\n.macro n\n{ON}\n.endm\nm\ninner\n{HELD}n",
        f"{OFF}\n.macro m r\nneg \\r, \\r\n{HELD}.endm\n{ON}\nm x3",
        f"{OFF}\n{INNER}.macro m\n{HELD}.endm\n{ON}\nm",
        f".macro m {OFF}\n{HELD}.endm {ON}\nm",
        f".if 0\n{OFF}\n.endif\n{HELD}{ON}",
        f"#if 1 // pocsnet: off\n{HELD}#endif // pocsnet: on",
        f"#if 0\n{OFF}\n#endif\n#define N 4\n{HELD}{ON}",
        f"#define ALL(...) __VA_ARGS__\nALL(\n{OFF}\nneg x4, x4;\nneg x5, x5\n{ON}\n)",
        f'{OFF}\n#include "pair.inc"\n.include "pair.inc"\n{HELD}{ON}',
        f'{OFF}\n#include "macro.inc"\n{ON}\nm',
        f'{OFF}\n.include "macro.inc"\n{ON}\nm',
        f'#include "open.inc"\n{HELD}{ON}',
        '#include "pair.inc"',
        '.include "pair.inc"',
        f".macro m\n//APP\nneg x3, x3\n//NO_APP\n.endm\n//APP\nm\n{HELD}//NO_APP",
    ],
)
def test_what_a_fence_covers_in_the_source_stays_put(text, tmp_path):
    (tmp_path / "pair.inc").write_text(f"{OFF}\n{HELD}{ON}\n")
    (tmp_path / "macro.inc").write_text(f".macro m\n{HELD}.endm\n")
    (tmp_path / "open.inc").write_text(f"{OFF}\n")
    text = f"neg x6, x6\nneg x7, x7\n{text}\nneg x8, x8\nneg x9, x9\n"
    program = read(text, name="a.S" if "#" in text else "a.s", expand=True, include=(tmp_path,))
    assert {one[-1] for one in movable(program)} == {*"6789"}


@pytest.mark.parametrize(
    "text",
    [
        f"#define M {OFF} neg x4, x4; neg x5, x5 {ON}\nM\n",
        f"{OFF}\n#define M neg x4, x4; neg x5, x5\n{ON}\nM\n",
        f"#line 90\n{OFF}\n{HELD}",
    ],
)
def test_a_fence_that_cannot_be_followed_stops_the_expansion(text):
    with pytest.raises(InputError, match=r"a\.S.*cannot be expanded.*fence"):
        read(text, name="a.S", expand=True)


def test_the_listing_keeps_comments_and_says_where_it_came_from():
    text = f"/* Licence */\n{TWICE}f: // entry\n\n  twice x1\n  ret // done */\n"
    assert read(text, name="k.S", expand=True, define=("A=1",)).source.text.splitlines() == [
        "// Generated by pocsnet from k.S with -DA=1.",
        "// Edit that file, not this one.",
        "",
        "// Licence",
        "f:                                              // entry",
        "",
        "        add     x1, x1, #1                      // line 8: twice",
        "        add     x1, x1, #2                      // line 8: twice",
        "        ret                                     // done",
    ]


def test_lines_are_those_of_the_input_and_lead_into_a_macro_that_has_labels():
    text = f"{TWICE}.macro routine\n1: twice x1\nret\n.endm\ntwice x2\nroutine\n"
    source = read(text, expand=True).source
    assert [source.line(index) for index, _ in source.select(Kind.INSTRUCTION)] == [9, 9, 6, 6, 7]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TWICE + "nop\ntwice q9\n", r"test.s:6: .*: twice q9"),
        ('.include "missing"\n', r"test.s:1: .*missing"),
        (".macro m\nm\n.endm\nm\n", r"test.s:4: .*nested"),
        (".rept 3\nnop\n", r"test.s:1: .*endr"),
        ("#define R x1\nneg R, R\n", r"test.s:2: .*--cpp"),
        ("neg X<sum>, x1\n", r"test.s:1: .*symbolic registers"),
        (".rept 200\n.rept 200\n.endr\n.endr\n", r"test.s:2: .* limit of 10,000 statements"),
        # A count that depends on addresses leaves the repeat, whose body is expanded only once.
        (
            ".macro m\n.byte \\@\n.endm\n1: .word 0\n.rept . - 1b\nm\n.endr\n",
            r"test.s: cannot be expanded, since that would change the bytes at .text\+0x5",
        ),
    ],
)
def test_an_error_names_the_place_and_the_cause(text, message, monkeypatch):
    monkeypatch.setattr(expander, "MAX_STATEMENTS", 10_000)
    with pytest.raises(InputError, match=message):
        read(text, expand=True)


@pytest.mark.parametrize(
    ("old", "new", "found"),
    [
        ("#1", "#2", "the bytes at .text+0x1"),
        (".hidden", ".protected", "the symbol f"),
        (".size f, 8", "", "the symbol f"),
        ("a, b", "b, a", "the relocation at .data+0x0"),
        ("a, b", "a, b+1", "the relocation at .data+0x8"),
        (".data", ".data; .balign 64", "the section .data"),
        (".zero 4", ".zero 8", "the section .bss"),
        ("f:", ".Lprivate: f:", None),
    ],
)
def test_the_comparison_sees_all_that_a_linker_does(old, new, found):
    text = ".hidden f\nf: add x0, x0, #1\n.size f, 8\n.data\n.quad a, b\n.bss\n.zero 4\n"
    versions = (text, text.replace(old, new))
    objects = (assemble(one, get_isa("aarch64"), Assembler(), False) for one in versions)
    assert difference(*objects) == found
