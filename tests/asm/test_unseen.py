"""Text whose meaning the assembled object does not show: other branches, and open names."""

import pytest
from shuffling import movable, read, reordered

from pocsnet.errors import InputError

RUNS = {
    "aarch64": "neg x6, x6\nneg x7, x7\nneg x8, x8\nneg x9, x9\n",
    "riscv64": "neg a2, a2\nneg a3, a3\nneg a4, a4\nneg a5, a5\n",
    "x86_64": "not %r8\nnot %r9\nnot %r10\nnot %r11\n",
}


@pytest.mark.parametrize(
    ("isa", "moves", "unseen"),
    [
        ("aarch64", False, "cbnz x0, #16"),
        ("aarch64", False, "adr x1, 16; br x1"),
        ("aarch64", False, ".inst 0x14000003"),
        ("aarch64", False, "b SKIP"),
        ("aarch64", False, "go 12"),
        ("aarch64", True, "go other"),
        ("aarch64", True, "tbz x0, #3, 1f"),
        ("aarch64", True, "ldr x0, [x1, #8]; ldr x0, [x1], #8; ldr x0, =8"),
        ("aarch64", True, ".inst 0xd503245f"),
        ("riscv64", False, "auipc t1, 0; jr 16(t1)"),
        ("riscv64", False, "c.beqz a0, 6"),
        ("riscv64", True, "call other; bnez a0, 1f"),
        ("x86_64", False, "lea 8(%rip), %rax; jmp *%rax"),
        ("x86_64", False, ".byte 0xeb, 6"),
        ("x86_64", False, ".byte 0xeb; .byte 6"),
        ("x86_64", True, ".byte 243, 15, 30, 250"),
        ("x86_64", True, "mov other+8(%rip), %rax; jmp *%rax"),
    ],
)
def test_a_distance_in_another_branch_holds_the_file(isa, moves, unseen):
    head = "#define SKIP 12\n.macro go to\nb \\to\n.endm\n"
    text = f"{head}f:\n#ifdef OTHER\n{unseen}\n#endif\n{RUNS[isa]}1: ret\n"
    assert bool(movable(read(text, isa, "a.S"))) == moves


def test_a_distance_that_a_conditional_chooses_holds_the_file():
    choice = "#ifdef OTHER\n#define SKIP 6\n#else\n#define SKIP 0\n#endif\n"
    text = f"{choice}f: .byte 0xeb, SKIP\n1: {RUNS['x86_64']}jz 1b\nret\n"
    assert movable(read(text, "x86_64", "a.S")) == set()


@pytest.mark.parametrize("test", [".ifb \\m", ".ifc \\m,x2"])
@pytest.mark.parametrize(("call", "moves"), [("m MODE", False), ("outer", False), ("m x1", True)])
def test_a_macro_that_tests_an_open_name_stays_put(test, call, moves):
    macros = f".macro m m\n{test}\nneg x6, x6\n.else\nneg x7, x7\n.endif\n.endm\n"
    text = f"{macros}.macro outer\nm MODE\n.endm\nf: mov x6, #1\n{call}\nret\n"
    assert bool(movable(read(text, name="a.S"))) == moves
    assert movable(read(text, name="a.s"))


def test_an_include_may_end_in_a_prefix(tmp_path):
    (tmp_path / "smp.h").write_text("#ifdef SMP\nlock\n#endif\n")
    text = 'f:\n#include "smp.h"\nincl (%rdi)\nnot %r8\nnot %r9\nret\n'
    assert movable(read(text, "x86_64", str(tmp_path / "a.S"))) == {"not %r8", "not %r9"}


@pytest.mark.parametrize(("first", "moves"), [("#define R x6", False), ("", True)])
def test_a_guard_may_choose_between_two_definitions(first, moves, tmp_path):
    (tmp_path / "r.h").write_text("#ifndef R_H\n#define R_H\n#undef R\n#define R x7\n#endif\n")
    text = f'{first}\n#include "r.h"\n.globl f\nf: mov x6, #1\nneg R, R\nret\n'
    assert bool(movable(read(text, name=str(tmp_path / "a.S")))) == moves


def test_another_branch_may_end_in_a_prefix():
    text = "f:\n#ifdef SMP\nlock\n#else\nnop\n#endif\nincl (%rdi)\nnot %r8\nnot %r9\nret\n"
    assert movable(read(text, "x86_64", "a.S")) == {"not %r8", "not %r9"}


def test_a_constant_in_an_immediate_says_nothing_of_the_load():
    code = "f: mov %rdi, cur(%rip)\ncmpq $msg, cur(%rip)\nret\ncur: .quad 0\n"
    text = f'.section .rodata\nmsg: .byte 0\n.section .wtext, "awx"\n{code}'
    assert movable(read(text, "x86_64")) == set()


@pytest.mark.needs("clang-22")
def test_relocations_in_another_format_are_refused():
    command = ("clang-22", "-c", "-Wa,--crel,--allow-experimental-crel", "--target=x86_64-linux")
    with pytest.raises(InputError, match="CREL"):
        read("f: mov $g, %eax\nret\n", "x86_64", command=command)


STEP = ".macro step n\nneg x6, x6\n.if \\n\nneg x7, x7\n.endif\n.endm\n"
SPELLED = ".macro step n={}\nneg x6, x6\n.ifc \\n,{}\nneg x7, x7\n.endif\n.endm\n"
IS_ON = """#define YES_1 0,
#define SECOND(first, second, ...) second
#define CHOOSE(junk) SECOND(junk 1, 0)
#define PASTE(value) CHOOSE(YES_##value)
#define IS_ON(option) PASTE(option)
"""
TABLE = ".data\nstart: .byte 1\n{}\nend: .equ COUNT, . - start\n.text\n"
LONGER = "#ifdef BIG\n.byte 2\n#endif"


@pytest.mark.parametrize(
    ("moves", "head", "statement"),
    [
        (False, IS_ON + STEP, "step IS_ON(OPTION)"),
        (False, f"{IS_ON}{STEP}#define NAME OPTION", "step IS_ON(NAME)"),
        (False, f"{IS_ON}{STEP}#define N IS_ON(OPTION)", "step N"),
        (False, f"{IS_ON}{STEP}.set N, IS_ON(OPTION)", "step N"),
        (True, f"{IS_ON}{STEP}#define OPTION 1", "step IS_ON(OPTION)"),
        (False, SPELLED.format("x2", "x3") + "#define MODE FLAVOUR", "step MODE"),
        (False, SPELLED.format("FLAVOUR", "x3"), "step"),
        (False, SPELLED.format("x2", "SCRATCH"), "step x3"),
        (True, SPELLED.format("x2", "x3") + "#define MODE x3", "step MODE"),
        (False, STEP + TABLE.format(LONGER), "step COUNT"),
        (False, STEP + TABLE.format(LONGER), "step (end-start)"),
        (False, f"#define LEN(a, b) (b-a)\n{STEP}" + TABLE.format(LONGER), "step LEN(start,end)"),
        (False, f"#define LEN(a) (end-a)\n{TABLE.format(LONGER)}N = LEN(start)", "mov x6, #N"),
        (
            False,
            f"{TABLE.format(LONGER)}.macro m n a\n\\n = end-\\a\n.endm\nm N start",
            "mov x6, #N",
        ),
        (False, "#define S(x) #x\n" + TABLE.format(".ascii S(VERSION)"), "mov x6, #COUNT"),
        (False, TABLE.format(LONGER), "mov x6, #end-start"),
        (False, SPELLED.format("x2", "x3"), "step x2.MODE"),
        (False, ".macro step s\n.irpc c, \\s\nneg x6, x6\n.endr\n.endm", "step NAME"),
        (False, TABLE.format(LONGER), "mov x6, #COUNT"),
        (False, "#ifndef N\n#define N 4\n#endif\n" + TABLE.format(".skip N"), "mov x6, #COUNT"),
        (False, STEP + TABLE.format(LONGER), "step (end-(1+start))"),
        (True, STEP + TABLE.format(""), "step COUNT"),
        (True, f"#ifdef BIG\n#endif\n{STEP}" + TABLE.format(""), "step COUNT"),
        (True, "#ifdef BIG\n#endif\n#define LAST v1", "ld1 {v0.4s-LAST.4s}, [x0]"),
        (False, '#define R x6\n#ifdef PORT\n#include "port.h"\n#endif', "neg R, R"),
        (True, '#ifdef PORT\n#include "port.h"\n#endif\n#define R x6', "neg R, R"),
    ],
)
def test_a_statement_that_another_build_may_change_stays_put(moves, head, statement):
    text = f"{head}\n.globl f\nf: neg x8, x8\n{statement}\nneg x9, x9\nret\n"
    assert (statement in movable(read(text, name="a.S"))) == moves


@pytest.mark.parametrize("head", ["#define ARG %rdx", '#include "registers.h"'])
def test_a_build_may_preprocess_a_file_whatever_its_suffix(head):
    text = "f: not %r8\nadd ARG, %rax\nnot %r9\nret\n"
    assert movable(read(text, "x86_64"))
    assert movable(read(f"{head}\n{text}", "x86_64")) == set()


@pytest.mark.parametrize("line", ['#import "part.h"', "# /* why */ if 1\n#/**/endif"])
def test_every_spelling_of_a_preprocessor_line_ends_a_block(line, tmp_path):
    (tmp_path / "part.h").write_text("neg x6, x7\n")
    text = f"f: neg x6, x6\n{line}\nneg x7, x7\nret\n"
    assert movable(read(text, name=str(tmp_path / "a.S"))) == set()


@pytest.mark.parametrize(
    ("moves", "lines"), [(False, "# ifdef A\n# endif"), (True, "# if it is zero\n# define a sum")]
)
def test_a_spaced_preprocessor_line_is_told_from_prose(moves, lines):
    assert bool(movable(read(f"f: not %r8\n{lines}\nnot %r9\nret\n", "x86_64"))) == moves


@pytest.mark.parametrize(
    ("moves", "macro", "call"),
    [
        (False, ".macro m name\n\\name :\nnot %rax\n.endm", "m g"),
        (False, ".macro m name\n\\name:not %rax\n.endm", "m g"),
        (False, "#define CAT(a, b) a##b\n#define M(a) CAT(a, 1): not %rax", "M(g)"),
        (False, "#define CAT(a, b) a##b", "CAT(g,1):not %rax"),
        (False, "#define M(then) not %rax; then", "M(at = at + 8)"),
        (True, "#define M(from) mov %fs:from, %rax", "M(40)"),
        (False, "#define UNLESS .ifndef A\n#define END .endif\nUNLESS\nEND", "not %rax"),
        (True, "#define M .if 1; not %rax; .else; not %rcx; .endif", "M"),
        (False, "#define NOTE #", "NOTE nop; nop; not %rax; not %rcx; nop"),
        (False, "#define SUM %rdx # a total", "not SUM; nop; not %rax; not %rcx; nop"),
        (False, "#define ID(...)", "nop # see ID(\nnot %rax\nnot %rcx\nnop # )"),
        (True, "#define ID(...)", "not %rax # see ID(x), and (or"),
        (True, "#define ID(...)\n#define M ID(a, \\\nb)", "not %rax /* # ID( */"),
        (False, "#define FOR(a) .irp a, 1\n#define END .endr", "FOR(r)\nnop\nnot %rax\nEND"),
        (True, "#define M .rept 2; not %rax; .endr", "M"),
    ],
)
def test_a_macro_that_may_bring_more_than_instructions_stays_put(moves, macro, call):
    text = f"{macro}\nf: ret\nat = 0\nnot %r8\n{call}\nnot %r9\nret\n"
    assert bool(movable(read(text, "x86_64", "a.S"))) == moves


@pytest.mark.parametrize("is_inside", [False, True])
@pytest.mark.parametrize(
    ("moves", "part"),
    [
        (False, "jnz f+3"),
        (False, "jnz .-20"),
        (False, ".rept 1\njnz 1f-3\n.endr"),
        (False, "lea f(%rip), %rax\nadd $3, %rax\njmp *%rax"),
        (False, "#ifndef __ASSEMBLER__\nvoid f(void);\n#else\njnz f+3\n#endif"),
        (True, "#ifndef __ASSEMBLER__\nvoid f(void);\n#endif"),
        (True, '.pushsection .note.x, "a"\n.long 1f - 0f\n0: .long 5\n1: .popsection'),
        (True, "jnz f"),
    ],
)
def test_another_branch_counts_in_an_included_file_too(moves, part, is_inside, tmp_path):
    def unseen(text, is_conditional):
        return f"#ifdef OTHER\n{text}\n#endif\n" if is_conditional else f"{text}\n"

    (tmp_path / "part.h").write_text(unseen(part, is_inside))
    include = unseen('#include "part.h"', not is_inside)
    text = f"f:\n{include}{RUNS['x86_64']}1: ret\n"
    assert bool(movable(read(text, "x86_64", str(tmp_path / "a.S")))) == moves


def test_a_label_that_an_include_names_through_a_macro_ends_a_block(tmp_path):
    (tmp_path / "part.h").write_text("back\n")
    head = '.macro back\njnz .LM1\n.endm\n#ifdef OTHER\n#include "part.h"\n#endif\n'
    text = f"{head}f: ret\ng: not %r8\n.LM1: not %r9\nret\n"
    assert movable(read(text, "x86_64", str(tmp_path / "a.S"))) == set()


CHOOSE = ".ifc \\a, win\nR = %rsi\n.else\nR = %rcx\n.endif"
OTHER = "#ifdef OTHER\n{}\n#endif"


@pytest.mark.parametrize(
    ("moves", "head", "use"),
    [
        (False, f".macro setup a\n{CHOOSE}\n.endm\nsetup ABI", "not R"),
        (True, f".macro setup a\n{CHOOSE}\n.endm\nsetup 1".replace("win", "2"), "not R"),
        (False, f".irp a, ABI\n{CHOOSE}\n.endr", "not R"),
        (False, "R_X = %rcx\n.macro m a\nnot R_\\a\n.endm", "m X"),
        (True, "R_1 = %rcx\n.macro m a\nnot R_\\a\n.endm", "m 1"),
        (False, "R.1 = %rcx\n.macro m a\nnot R.\\a\n.endm\n" + OTHER.format("R.1 = %rsi"), "m 1"),
        (False, "R1 = %rcx\n#define R R ## 1\n" + OTHER.format("R1 = %rsi"), "not R"),
        (False, "R = %rcx\n" + OTHER.format('.set "R", %rsi'), "not R"),
        (False, "K1 = 1\n#define M(n) shl $K##n, %rax\n" + OTHER.format("K1 = 0"), "M(1)"),
        (False, "K1 = 1\n.macro m n\nshl $K\\n, %rax\n.endm\n" + OTHER.format("K1 = 0"), "m 1"),
        (False, "R$0 = %rcx\nR$1 = %rsi\n#define N 0\n" + OTHER.format("#define N 1"), "not R$N"),
        (False, "R$1 = %rcx\n#define N 1\n" + OTHER.format("R$1 = %rsi"), "not R$N"),
        (True, "R$1 = %rcx\n#define N 1\n" + OTHER.format("S$1 = %rsi"), "not R$N"),
        (False, "R = %rcx\n.ifdef OTHER\nR = %rsi\n.endc", "not R"),
    ],
)
def test_a_name_that_other_definitions_choose_holds_its_users(moves, head, use):
    text = f"{head}\nf: ret\ng: not %r8\n{use}\nnot %r9\nret\n"
    assert bool(movable(read(text, "x86_64", "a.S"))) == moves


@pytest.mark.needs("x86_64-linux-gnu-as")
@pytest.mark.parametrize("alias", [".eqv HERE, .", "HERE == ."])
def test_an_alias_that_means_the_place_of_its_use_stays_put(alias):
    text = f"{alias}\nf: not %r8\nmov $HERE-f, %eax\nnot %r9\nret\n"
    assert movable(read(text, "x86_64", command=("x86_64-linux-gnu-as",))) == set()


@pytest.mark.parametrize("form", ["{}", ".macro m\n{}\n.endm\nm"])
@pytest.mark.parametrize(("place", "moves"), [("4", False), ("AT", False), ("1f", True)])
def test_a_relocation_is_harmless_only_at_a_label(place, moves, form):
    directive = form.format(f".reloc {place}, R_AARCH64_NONE, g")
    text = f"AT = 4\n{directive}\nf: {RUNS['aarch64']}1: ret\n"
    assert bool(movable(read(text))) == moves


def test_an_address_is_followed_through_floating_point():
    jump = "adr x9, g\nucvtf d0, x9\nfadd d0, d0, d1\nfcvtzu x9, d0\nbr x9"
    assert movable(read(f"f: {jump}\n.globl g\ng: {RUNS['aarch64']}ret\n")) == set()


@pytest.mark.parametrize(("other", "moves"), [("name:", True), ("adr x0, name", False)])
def test_a_macro_may_define_a_label_in_every_build(other, moves):
    head = f"#ifdef OTHER\n#define ENTRY(name) {other}\n#else\n"
    head += "#define ENTRY(name) .globl name; name:\n#endif\n"
    text = f"{head}ENTRY(f)\nnop\n{RUNS['aarch64']}ret\n"
    assert bool(movable(read(text, name="a.S"))) == moves


MAYBE = "#ifdef OTHER\n#define MAYBE(...) __VA_ARGS__\n#else\n#define MAYBE(...)\n#endif"
UNLESS = "#ifdef OTHER\n#define UNLESS #\n#else\n#define UNLESS\n#endif"


@pytest.mark.parametrize(
    ("moves", "head"),
    [
        (False, f"{MAYBE}\nMAYBE(nop; R = %rax;)"),
        (False, f"{MAYBE}\n.macro m\nR = %rax\n.endm\nMAYBE(nop; m;)"),
        (False, f"{MAYBE}\nMAYBE(nop; .if 0;)\nMAYBE(nop; .endif;)"),
        (True, f"{MAYBE}\nMAYBE(nop; nop;)"),
        (False, f"{UNLESS}\nUNLESS nop; R = %rax"),
        (True, f"{UNLESS}\nUNLESS nop"),
        (False, "#ifdef OTHER\n%:define R %rax\n#endif"),
        (False, "#define DROP(...)\n#define FROM DROP("),
        (False, "#ifdef OTHER\n.if 1\n#else\n.if 2\n#endif\n.endif"),
        (False, ".macro m\n#ifndef OTHER\n.endm\n#endif"),
        (True, "#ifdef OTHER\n.if 1\n.else\n.endif\n#endif"),
    ],
)
def test_only_nested_conditionals_may_decide_what_is_defined(moves, head):
    text = f"R = %rcx\n{head}\nf: ret\ng:\n{RUNS['x86_64']}ret\n"
    assert bool(movable(read(text, "x86_64", "a.S"))) == moves


@pytest.mark.parametrize(
    ("after", "entry"),
    [
        (OTHER.format("1: nop"), ".quad 1b"),
        ("", ".irp n, 1\n.quad \\n\\()b\n.endr"),
    ],
)
def test_a_table_in_another_branch_holds_each_label_that_it_may_name(after, entry):
    table = OTHER.format(f".data\n{entry}")
    text = f"f: ret\n1: mov (%rdi), %rax\nnot %r8\nret\n{after}\n"
    assert movable(read(text, "x86_64", "a.S"))
    assert movable(read(f"{text}{table}\n", "x86_64", "a.S")) == set()


@pytest.mark.parametrize(
    ("moves", "data"), [(True, "{}\n#if 0\n#endif"), (False, "#ifndef BIAS\n{}\n#endif")]
)
def test_a_label_that_some_build_lacks_is_an_open_name(moves, data):
    text = f"f: not %r8\nmov BIAS, %r9\nret\n.data\n{data.format('BIAS: .quad 9')}\n"
    assert bool(movable(read(text, "x86_64", "a.S"))) == moves


def test_a_label_that_another_build_exports_ends_a_block():
    text = f"{OTHER.format('.globl .LM1')}\nf: ret\ng: not %r8\n.LM1: not %r9\nret\n"
    assert movable(read(text, "x86_64", "a.S")) == set()


@pytest.mark.parametrize(
    ("head", "branch"),
    [
        ("", "jmp own@\nown = ."),
        ("", "jmp .text@"),
        ("", "jmp own@\n.rept 1\nown:\n.endr"),
        (".macro m name\n\\name:\n.endm", "jmp own@\nm own"),
        (".macro m\njmp 1f@\n1:\n.endm", "m"),
        (".macro m n\njmp .Lx\\n@\n.Lx\\n:\n.endm", "m 1"),
    ],
)
@pytest.mark.parametrize("is_included", [False, True])
def test_an_offset_in_another_branch_counts_from_any_kind_of_label(
    head, branch, is_included, tmp_path
):
    for offset in ("", "+4"):
        part = f"{head}\n{OTHER.format(branch)}\n".replace("@", offset)
        (tmp_path / "part.h").write_text(part)
        text = '#include "part.h"' if is_included else part
        program = read(f"f:\n{text}\nnop\n{RUNS['x86_64']}", "x86_64", str(tmp_path / "a.S"))
        assert bool(movable(program)) == (not offset)


@pytest.mark.parametrize(
    "way",
    [
        "ld1 {v0.2d}, [x2], x1\nmov x1, x2",
        "stp xzr, x1, [sp]\nld2 {v0.2d, v1.2d}, [sp]\nfmov x1, d1",
    ],
)
def test_an_address_is_followed_through_strides_and_structure_loads(way):
    reader = f"adr x1, g\n{way}\nldr w0, [x1]\nret"
    assert movable(read(f".globl f, g\nf: {reader}\ng: {RUNS['aarch64']}ret\n")) == set()


def test_a_label_is_for_the_debugger_only_if_no_definition_can_lead_to_it():
    text = "f: jmp ENTRY\ng: not %r8\n.LM1: not %r9\nret\n"
    assert movable(read(text, "x86_64"))
    assert movable(read(text, "x86_64", "a.S")) == set()


def test_a_line_from_another_branch_is_not_copied_out_of_it():
    head = '.file 1 "a.c"\n' + OTHER.format('.file 2 "b.c"\n.loc 2 1')
    program = read(f"{head}\nf:\nnot %r8\n.loc 1 5\nnot %r9\nret\n", "x86_64", "a.S")
    assert reordered(program, {0: [1, 0, 2]}).count(".loc 2 1") == 1
