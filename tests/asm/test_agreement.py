"""Statements that the user's assembler may read differently from the bundled one."""

import pytest
from shuffling import movable, read

from pocsnet.check.equivalence import differences
from pocsnet.deps.graph import Constraints

ADVANCE = ".macro go a b c\n.ifb \\c\nincq \\a(%rdx)\n.else\nincq \\a(%rdx,%\\c)\n.endif\n.endm"
INTEL = ".intel_syntax noprefix"
FREE = {"x86_64": ("not r10", "not r11"), "aarch64": ("neg x10, x10", "neg x11, x11")}


@pytest.mark.needs("x86_64-linux-gnu-as", "aarch64-linux-gnu-as")
@pytest.mark.parametrize(
    ("isa", "setting", "statement", "is_agreed"),
    [
        ("x86_64", INTEL, "mov rax, [rdi + rsi*8]", True),
        ("x86_64", INTEL, "mov rax, [rdi + rsi*(8)]", False),
        ("x86_64", INTEL, "mov r9, (rsi)", False),
        ("x86_64", INTEL, "mov eax, 1<<4+1", False),
        ("x86_64", f"{INTEL}\n.equ SCALE, RSI", "imul rax, SCALE", False),
        ("x86_64", ADVANCE, "go 16, -8, rsi", True),
        ("x86_64", ADVANCE, "go 16 -8 rsi", False),
        ("aarch64", "xr .req x3\nXr .req x4", "neg Xr, x1", False),
        ("aarch64", "xr .req x3", "ldr xr, =5", True),
    ],
)
def test_a_statement_moves_only_if_both_assemblers_agree(isa, setting, statement, is_agreed):
    free = [one.replace(" r1", " %r1") if setting == ADVANCE else one for one in FREE[isa]]
    text = "\n".join([setting, "f:", statement, *free, "ret\n"])
    assert movable(read(text, isa)) == {*free, *[statement] * is_agreed}
    assert statement in movable(read(text, isa, command=(f"{isa}-linux-gnu-as",)))


@pytest.mark.needs("x86_64-linux-gnu-as")
def test_a_branch_that_only_clang_accepts_does_not_end_the_comparison():
    free = FREE["x86_64"]
    head = f"#ifdef __clang__\n.addrsig\n#endif\n{INTEL}\nf: ret\ng:"
    text = "\n".join([head, "mov rax, [rdi + rsi*(8)]", *free, "ret\n"])
    assert movable(read(text, "x86_64", "a.S")) == {*free}


@pytest.mark.needs("x86_64-linux-gnu-as")
@pytest.mark.parametrize(
    ("name", "text", "one", "other"),
    [
        ("a.s", INTEL + "\nmov eax, {}", "32", "1<<4+1"),
        ("a.s", ".ifc a{}b,a b\n.byte 1\n.endif", " ", "  "),
        ("a.s", '.data\n.ascii "a{}b"', " ", "\r"),
        ("a.s", ".set BITS, 64\nmov ${}, %rax", "0", "(1<<BITS)-1"),
        ("a.S", "#define S(x) .asciz #x\n.data\nS(a;{}b)", "", " "),
        ("a.s", ".macro m a b=7\n.byte \\a,\\b\n.endm\n.data\nm 1{}2", " ", "/**/"),
        ("a.S", "# {}\n.data\n.long __COUNTER__, __LINE__", "a count", "__COUNTER__"),
        ("a.s", ".macro m\n.text\n.endm\n.section .debug_str\n.data\nm\n.previous\n.byte {}", 1, 2),
    ],
)
def test_what_the_lexer_takes_for_nothing_must_not_change_the_object(name, text, one, other):
    before = read(f"{text.format(one)}\n", "x86_64", name)
    after = before.reread(f"{text.format(other)}\n")
    assert differences(before, after, Constraints())
    assert differences(after, before, Constraints())
    assert differences(after, after.reread(after.source.text), Constraints()) == []


@pytest.mark.parametrize(("comment", "moves"), [("a count", True), ("__COUNTER__", False)])
def test_a_file_whose_comments_count_is_held(comment, moves):
    text = f"# {comment}\nf:\nnot %r8\nnot %r9\nret\n.data\n.long __COUNTER__, __LINE__\n"
    assert bool(movable(read(text, "x86_64", "a.S"))) == moves
