"""Hand-written files: shuffling must keep their text, and their meaning under any definitions."""

import random
import re
from dataclasses import astuple

import pytest
from shuffling import ISAS, movable, read, reordered, shuffled

from pocsnet.asm import source
from pocsnet.asm.assembler import Assembler
from pocsnet.asm.collecting import read_definitions
from pocsnet.asm.isa import get_isa
from pocsnet.asm.isa.target import Comments
from pocsnet.asm.reasons import Pin, Reason
from pocsnet.check.equivalence import differences
from pocsnet.deps.graph import Constraints
from pocsnet.errors import InputError

PLAIN = "f:\n\tadd x0, x0, #1 // café\n\t// about the product\n\tmul x1, x2, x3\n\tret\n"


def test_comments_travel_with_their_lines():
    assert reordered(read(PLAIN), {0: [1, 0, 2]}) == (
        "f:\n\t// about the product\n\tmul x1, x2, x3\n\tadd x0, x0, #1 // café\n\tret\n"
    )


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: source.decode(text.encode("latin-1")),
        lambda text: text.rstrip("\n"),
        lambda text: text.upper(),
        lambda text: text.replace("\n", " \t\n"),
    ],
)
@pytest.mark.parametrize("text", [PLAIN, PLAIN.removeprefix("f:\n").removesuffix("\tret\n")])
def test_the_way_a_file_is_saved_changes_nothing(saved, text):
    order = {0: [1, 0, 2][: 2 + ("ret" in text)]}
    assert reordered(read(saved(text)), order) == saved(reordered(read(text), order))


def test_statements_that_share_a_line_get_lines_of_their_own():
    program = read("1: add x0, x0, #1; mul x1, x2, x3 // both\n b 1b; nop /* a; b\n */\n")
    assert program.blocks[0].is_loop
    assert reordered(program, {0: [1, 0, 2]}) == (
        "1:\n mul x1, x2, x3 // both\n add x0, x0, #1\n b 1b; nop /* a; b\n */\n"
    )


@pytest.mark.parametrize(
    ("isa", "text", "count"),
    [
        ("x86_64", "mov $';', %al # ; nop\nmov $'#', %bl\n/ nop\n.ascii \"\\\"; nop\"\n", 2),
        ("aarch64", "# nop\nmov x0, #(8/2) // ; nop\n/* nop\n*/ mov x1, /* ; */ #1\n", 2),
        ("riscv64", 'li a0, 1 # "\nli a1, 2; li a2, 3\n.string "/*"\nli a3, 4\n', 4),
    ],
)
def test_comments_and_strings_hide_separators(isa, text, count):
    assert sum(len(block.steps) for block in read(text, isa).blocks) == count


def test_a_macro_call_moves_as_one_and_repeats_stay_put():
    program = read(
        "acc .req x9\n.macro twice r\n add \\r, \\r, #1\n add \\r, \\r, #2\n.endm\n"
        "f: twice acc\n mul x1, x2, x3\n"
        ".rept 2\n add x4, x4, #1\n add x5, x5, #1\n.endr\n"
        ".irp r, x6, x7\n add \\r, \\r, #1\n add x8, x8, #1\n.endr\n"
    )
    assert [len(step.instructions) for step in program.blocks[0].steps] == [2, 1]
    assert len(program.blocks) == 1
    assert movable(read(program.source.text.split(".rept")[0])) == {"twice acc", "mul x1, x2, x3"}


def test_a_local_alias_keeps_its_functions_name():
    text = ".type f,@function\nf:\n.Lf$local:\n.type .Lf$local,@function\nneg %eax\nret\n"
    assert [block.function for block in read(text, "x86_64").blocks] == ["f"]


def test_a_repeat_may_take_its_list_from_a_macro_that_pastes():
    text = "#define GLUE(a, b) a##b\n#define SAVED GLUE(1, 9), 20\n"
    text += "f:\n.irp i, SAVED\nstr x\\i, [x0], #8\n.endr\nb GLUE(my_, g)\n"
    assert len(read(text, name="a.S").blocks) == 1


BODY = "f:\n nop\n {}\n nop\n mul x4, x5, x6\n eor x7, x7, x8\n ret\n"


@pytest.mark.parametrize(
    ("name", "header", "statement"),
    [
        ("a.S", "#ifdef B\n#define R x1\n#else\n#define R x0\n#endif", "add R, R, #1"),
        ("a.S", "#ifndef N\n#define N 4\n#endif\n#define M (N + 1)", "add x0, x0, #M"),
        ("a.S", "#ifdef B\n#define x0 x1\n#endif", "add x0, x0, #1"),
        ("a.S", "#ifdef B\n#define r1 x2\n#endif\nr1 .req x0\n#define R(n) r##n", "neg R(1), x3"),
        ("a.S", "", "add x0, x0, #GIVEN"),
        ("a.S", "", "add x0, x0, #__SIZEOF_POINTER__"),
        ("a.S", "#define L(x) x: add x0, x0, #1", "L(there)"),
        ("a.s", "", "add x0, x0, #GIVEN"),
        ("a.s", ".ifdef B\nr .req v1\n.else\nr .req v0\n.endif", "not r.16b, r.16b"),
        ("a.s", ".macro m\n.ifdef B\nneg x1, x1\n.endif\nneg x0, x0\n.endm", "m"),
        ("a.s", ".macro m\n.if GIVEN\nneg x1, x1\n.endif\n.endm\n.macro n\nm\n.endm", "n"),
        ("a.s", ".macro al n, r\n\\n .req \\r\n.endm\n.ifndef B\nal t, x0\n.endif", "neg t, t"),
        ("a.s", "i = 0\n.macro m\nadd x0, x0, #i\ni = i + 1\n.endm", "m"),
        ("a.s", ".irp w, a\n.macro m_\\w\n1: neg x0, x0\n.endm\n.endr", "m_a"),
        ("a.s", ".macro d n\n.macro \\n\n1: neg x0, x0\n.endm\n.endm\nd m", "m"),
        ("a.s", ".macro m_a\n1: nop\n.endm\n.macro m w\nm_\\w\n.endm", "m a"),
        (
            "a.S",
            "#define R x1\n.macro d n, r\n\\n\\()_lo .req \\r\n.endm\n#if 1\nd k, R\n#endif",
            "neg k_lo, x0",
        ),
        ("a.S", "#if 1\n#define R x0\n#endif\n.macro m r=R\nneg \\r, \\r\n.endm", "m"),
        ("a.S", "#ifndef B\n#define LE(x) x\n#endif\nLE(t .req x0)", "neg t, t"),
        ("a.S", "#define R(n) r_##n\n#ifndef B\nR(t) .req x0\n#endif", "neg R(t), x0"),
        ("a.S", "#define N t\n#ifndef B\nN .req x0\n#endif", "neg t, t"),
        ("a.S", ".macro m\n#ifndef B\n#define R x0\n#endif\n.endm", "neg R, R"),
        ("a.S", ".macro d\n.macro m\nneg x0, x0\n.endm\n.endm\n#ifndef B\nd\n#endif", "m"),
        ("a.S", ".macro d\n.irp n, t\n\\n .req x0\n.endr\n.endm\n#if 1\nd\n#endif", "neg t, t"),
        ("a.S", ".macro d n=t\n\\n .req x0\n.endm\n#ifndef B\nd\n#endif", "neg t, t"),
        ("a.S", "#define A(n) n .req x0\n#define ALL(X) X(t)\n#if 1\nALL(A)\n#endif", "neg t, t"),
        ("a.S", "#define M m\n.macro M\n#if 1\nneg x0, x0\n#endif\n.endm", "m"),
        ("a.S", ".macro d n\nn .req x0\n.endm\n.altmacro\n#if 1\nd t\n#endif", "neg t, t"),
        ("a.S", '#define R x0\n#ifdef B\n#pragma pop_macro("R")\n#endif', "neg R, R"),
        ("a.s", ".macro d w, n\n\\n .\\w x0\n.endm\n.ifndef B\nd req, t\n.endif", "neg t, t"),
        ("a.s", ".ifndef B\n.irpc c, tu\n\\c .req x0\n.endr\n.endif", "neg t, t"),
        ("a.S", "#define N 1; t .req x0\n#ifndef B\n.p2align N\n#endif", "neg t, t"),
        ("a.s", ".macro m\n1: add x0, x0, #1\n.endm", "m"),
        (
            "a.s",
            ".macro m\nadd x0, x0, #1\n.cfi_undefined 0\n.endm\n.cfi_startproc",
            "m\n.cfi_endproc",
        ),
    ],
)
def test_what_another_build_could_expand_differently_is_opaque(name, header, statement):
    program = read(header + "\n" + BODY.format(statement), name=name, define=("GIVEN=1",))
    held = [program.source.statements[index].text for index in program.opaque]
    assert statement.split("\n")[0] in held
    assert movable(program) == {"mul x4, x5, x6", "eor x7, x7, x8"}


@pytest.mark.parametrize(
    ("isa", "included", "text"),
    [
        ("aarch64", "t .req x0", '.macro m\n.include "a.inc"\n.endm\nm\nneg t, t\nmvn t, t'),
        ("x86_64", "", "nop\n#ifdef B\n.intel_syntax prefix\n#endif\nmov %ax, %bx\nneg %cx"),
        (
            "riscv64",
            ".if 0\n.option arch, +zcmp\n.endif",
            '#include "a.inc"\nnop\nneg a0, a0\nneg a1, a1',
        ),
        (
            "aarch64",
            ".altmacro",
            '#include "b.inc"\n#include "a.inc"\n#if 1\nd t\n#endif\nnop\nneg t,t\nneg x1,x1',
        ),
        ("x86_64", ".code16", '#include "a.inc"\nnop\nneg %ax\nneg %bx'),
        ("x86_64", "", ".macro m\n.code32\n.endm\nm\nnop\nneg %ax\nneg %bx"),
        ("x86_64", "", ".code16\n#ifdef B\n.code64\n#endif\nneg %ax\nneg %bx"),
    ],
)
def test_what_a_macro_or_an_include_selects_holds_code(tmp_path, isa, included, text):
    (tmp_path / "a.inc").write_text(included + "\n")
    (tmp_path / "b.inc").write_text(".macro d n\nn .req x0\n.endm\n")
    program = read(f"f:\n{text}\n", isa, str(tmp_path / "a.S"), include=(tmp_path,))
    assert not movable(program)


def test_code_and_definitions_inside_one_conditional_are_scheduled(tmp_path):
    (tmp_path / "an include").mkdir()
    (tmp_path / "an include/r.h").write_text("#ifndef R_H\n#define R_H\n#define R x0\n#endif\n")
    (tmp_path / "m.inc").write_text(".macro m\n neg x7, x7\n.endm\n")
    text = (
        '#include "r.h"\n.include "m.inc"\n#ifdef __aarch64__\n#define PAIR(a, b) \\\n a; b\n'
        "#define S x1\nf:\n add R, R, #1\n add S, S, #1\n m\n"
        "#if 1\n neg x2, x2\n#else\n neg x3, x3\n#endif\n PAIR(neg_x4,\n neg_x4)\n#endif\n"
    ).replace("neg_x4", "nop")
    program = read(text, name=str(tmp_path / "a.S"), include=(tmp_path / "an include",))
    assert movable(program) == {"add R, R, #1", "add S, S, #1", "m"}


def test_labels_spelled_by_a_macro_are_labels():
    text = "#if 1\n#define L(x) .L##x\n#endif\nf: nop\nL(loop): neg x0, x0\nneg x1, x1\nb L(loop)\n"
    program = read(text.replace("#endif\n", "") + "#endif\n", name="a.S")
    assert program.blocks[-1].is_loop
    assert movable(program) == {"neg x0, x0", "neg x1, x1"}


def test_functions_opened_by_a_macro_are_known_and_scheduled():
    text = "#define ENTRY(n) .global n; n:\n#define END(n) .size n, .-n\n#define end x3\n"
    text += "".join(
        f"ENTRY({name})\nnop\nneg x0, x0\nneg end, end\nret\nEND({name})\n" for name in "fg"
    )
    program = read(text, name="a.S")
    assert [block.function for block in program.blocks] == ["f", "g"]
    assert movable(program) == {"neg x0, x0", "neg end, end"}


@pytest.mark.parametrize(
    "header",
    [
        "#ifndef G\n#define G 1\n{}#endif\n",
        "#if !defined(G)\n#define G\n{}#endif\n",
        ".ifndef G\nG = 1\n{}.endif\n",
        "#include <cet.h>\n#ifdef UNRELATED\n#define N 1\n#endif\n{}",
    ],
)
def test_guards_and_unrelated_conditionals_hold_nothing_back(header, tmp_path):
    (tmp_path / "m.h").write_text(
        header.format(".macro m a\nneg v\\a\\().4s, v\\a\\().4s\n.endm\n")
    )
    program = read('#include "m.h"\nf: m 1\nm 2\nret\n', name=str(tmp_path / "a.S"))
    assert movable(program) == {"m 1", "m 2"}


def test_a_c_macro_may_take_statements_on_several_lines():
    text = "#define ALL(...) __VA_ARGS__\nALL(neg x0, x0;\nneg x1, x1; // ;\nneg x2, // ;\nx2)\n"
    assert len(read(text + "ret\n", name="a.S").blocks) == 1


def test_gnu_spellings_are_understood_in_includes_too(tmp_path):
    (tmp_path / "f.h").write_text(".macro function name\n  .func \\name\n\\name:\n.endm\n")
    program = read('#include "f.h"\nfunction f\nret\n.endfunc\n', name=str(tmp_path / "a.S"))
    assert len(program.blocks) == 1


@pytest.mark.parametrize(
    ("isa", "text"),
    [
        ("x86_64", ".largecomm v,400,32"),  # -mcmodel=medium
        ("x86_64", ".tls_common v,8,8"),  # a threadprivate common block in Fortran
        ("x86_64", '.section .debug_str.dwo,"eMS",@progbits,1\n.section .debug_str.dwo,"e"'),
        ("x86_64", '.section mine,"ax",@progbits\n.section mine,"axR",@progbits'),  # retain
        ("aarch64", "bl h1\nb x2\nincb x0"),  # functions that are named like registers
    ],
)
def test_what_gcc_writes_for_the_gnu_assembler_is_read(isa, text):
    program = read(f"{text}\n.text\nret\n", isa)
    assert program.blocks[-1].steps[-1].instructions[0].mnemonic == "ret"


def test_an_unwind_directive_stays_behind_an_instruction_that_is_not_understood():
    frame = ".cfi_startproc\n{}\nnot %rsi\nnot %rdi\n{}\nret\n.cfi_endproc\n"
    pop, rule = "pop2 %r12, %rbx\n", ".cfi_def_cfa_offset 8\n"
    program = read(frame.format("", pop + rule), "x86_64")
    assert movable(program) == {"not %rsi", "not %rdi"}
    assert all(pop + rule in shuffled(program, seed) for seed in range(5))
    assert differences(program, program.reread(frame.format(rule, pop)), Constraints())


def test_an_error_is_not_blamed_on_an_instruction_set_that_skips_the_code():
    with pytest.raises(InputError, match=r"a\.S:2: unrecognized"):
        read("#ifdef __aarch64__\nnonsense\n#endif\n", name="a.S")


@pytest.mark.parametrize(("flags", "moves"), [("a", True), ("aw", False)])
def test_data_is_read_only_by_its_flags_as_well_as_its_name(flags, moves):
    text = f'mov %rdi, (%rsi); mov v(%rip), %rax; .section .rodata.v, "{flags}"; v: .quad 0\n'
    assert bool(movable(read(text, "x86_64"))) == moves


def test_nothing_crosses_a_change_of_the_global_pointer():
    assert movable(read("mv gp, t0; lla a0, v\n", "riscv64")) == set()


def test_a_traditional_thread_local_access_stays_put():
    access = "adrp x0, :tlsgd:v; add x0, x0, :tlsgd_lo12:v; bl __tls_get_addr; nop"
    program = read(f"neg x19, x19; {access}; neg x1, x1; neg x2, x2\n")
    assert movable(program) == {"neg x1, x1", "neg x2, x2"}


def test_a_call_is_not_taken_for_the_thread_local_one_that_it_repeats():
    text = "blr x1; .tlsdesccall v; blr x1; blr x1; .tlsdesccall v; blr x1\n"
    program = read(text)
    assert [block.steps[0].thread_local for block in program.blocks] == [False, True] * 2
    assert differences(program, program.reread(text), Constraints()) == []


def test_a_kcfi_check_stays_in_one_piece():
    check = "mov $7, %r10d; add -4(%rax), %r10d; je 2f; 1: ud2"
    table = '.section .kcfi_traps, "a"; 3: .long 1b - 3b; .text'
    program = read(f"not %rsi; not %rdi; {check}; {table}; 2: call *%rax\n", "x86_64")
    assert movable(program) == {"not %rsi", "not %rdi"}


def test_a_name_that_may_stand_for_a_register_stays_put():
    text = "mov NAME, %rcx\nnot %rsi\n"
    assert movable(read(text, "x86_64"))
    assert not movable(read(text, "x86_64", "a.S"))


def test_the_preprocessor_finds_block_comments_inside_line_comments():
    text = "not %rax # /* before:\nnot %rbx # */\nnot %rcx\n"
    assert len(read(text, "x86_64").blocks[0].steps) == 3
    assert len(read(text, "x86_64", "a.S").blocks[0].steps) == 2


def test_names_need_not_be_ascii():
    program = read('.globl größe\ngröße: bl größe\n.ascii "ö"\n')
    assert program.blocks[0].function == "größe"


def test_a_repeated_statement_is_read_anew_where_it_can_mean_something_else():
    text = "r .req x1\nneg r, r\n.unreq r\nr .req x2\nneg r, r\nneg r, r\n"
    steps = [step for block in read(text).blocks for step in block.steps]
    assert [step.instructions[0].text for step in steps] == ["neg x1, x1", *["neg x2, x2"] * 2]
    pair = "movprfx z{0}, z1\nadd z0.s, p0/m, z0.s, z2.s\nneg x0, x0\n"
    assert len(read(pair.format(0) + pair.format("0 ").replace("x0", "x1")).blocks[0].steps) == 6


def test_a_constant_that_measures_code_counts_its_repeats():
    program = read("f: nop\nnop\nnop\nSIZE = . - f\nmov SIZE(%rdi), %al\n", "x86_64")
    assert program.blocks[-1].steps[0].instructions[0].accesses[0].offset == 3


def test_raw_bytes_in_comments_are_only_comments():
    assert len(read(PLAIN + "// DEBUG_VALUE: f:s <- \0\0\n// #APP is a word\n").blocks) == 1


def test_a_conditional_in_an_include_is_seen(tmp_path):
    (tmp_path / "r.h").write_text("#ifdef B\n#define R x1\n#else\n#define R x0\n#endif\n")
    program = read('#include "r.h"\n' + BODY.format("neg R, R"), name=str(tmp_path / "a.S"))
    assert list(program.opaque.values()) == [Pin(Reason.VARIABLE)]


def test_fused_pairs_stay_together():
    program = read("aese v0.16b, v1.16b\naesmc v0.16b, v0.16b\nneg x0, x0\nneg x1, x1\n")
    texts = {shuffled(program, seed, fusions={("aese", "aesmc")}) for seed in range(20)}
    assert len(texts) > 1
    assert all("v1.16b\naesmc" in text for text in texts)


def test_erratum_835769_is_never_created():
    text = (
        "ldr x0, [x9]\nnop\nmadd x1, x2, x3, x4\nldr x5, [x9]\nneg x6, x6\nsmaddl x7, w2, w3, x4\n"
        "ldr x8, [x9]\nneg x10, x10\n1:\nmsub x11, x2, x3, x4\nldr x12, [x9]\nneg x13, x13\n"
    )
    program, hazard = read(text), re.compile(r"ldr.*\n(1:\n)?(madd|smaddl|msub)")
    for seed in range(40):  # the padding shows that the compiler was asked for the workaround
        safe = shuffled(program, seed)
        assert not hazard.search(safe)
        assert "nop\nmadd" in safe
    unsafe = text.replace("ldr x5, [x9]\nneg x6, x6", "neg x6, x6\nldr x5, [x9]")
    assert differences(program, program.reread(unsafe), Constraints())

    careless, careless_too = (read(one.replace("nop\n", "")) for one in (text, unsafe))
    assert not differences(careless, careless_too, Constraints())
    assert differences(careless, careless_too, Constraints(errata={"835769"}))


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("preprocessed", [False, True])
def test_statements_tile_any_text(isa, preprocessed):
    def facts(lexed):
        return [astuple(one) for one in lexed.statements], lexed.starts, lexed.cuts

    parts = [*"\n\n;:#/*\"'\\(), \t=é", "\r\n", "/*", "*/", "//", "nop", "1:", ".macro m", ".endm"]
    parts += ["#if", "# pocsnet: off", "#APP", ".section .debug_x", ".byte 1", ".popsection"]
    comments = get_isa(isa).syntax.comments
    rng, known = random.Random(0), source.Phrasebook(source.Phrases)
    for _ in range(1500):
        text = "".join(rng.choices(parts, k=rng.randrange(25))) + rng.choice(("\n", "\nnop"))
        lexed, done = source.lex(text, "a.s", comments, preprocessed), 0
        assert facts(source.lex(text, "a.s", comments, preprocessed, known)) == facts(lexed), text
        for one, start, stop in zip(lexed.statements, lexed.starts, lexed.cuts[1:], strict=True):
            assert done <= start <= stop, text
            assert "\n" not in one.text, text
            done = stop
        rest = source.lex(text[done:], "a.s", comments, preprocessed)
        assert rest.mask(source.Kind.FENCE).all(), text
        read_definitions(lexed, get_isa(isa), Assembler()).opaque(lexed)


def test_a_known_line_is_read_anew_where_it_means_something_else():
    known = source.Phrasebook(source.Phrases)
    source.lex("nop /*\n", "a.s", Comments(False, False), False, known)
    text = "nop /*\nret */\nret\n.rept 2\nret\n.endr\n.data\nret\n"
    found = source.lex(text, "a.s", Comments(False, False), False, known).statements
    assert [(one.kind.name, one.section) for one in found if one.text == "ret"] == [
        ("INSTRUCTION", ".text"),
        ("TEMPLATE", ".text"),
        ("INSTRUCTION", ".data"),
    ]


DOUBLING = "".join(f".macro m{n + 1}\nm{n}\nm{n}\n.endm\n" for n in range(60))
CPP_DOUBLING = "".join(f"#define M{n + 1} M{n}; M{n}\n" for n in range(60))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.s", "nop\n" + "x" * (source.MAX_LINE + 1), "a.s:2: longer than the limit"),
        ("a.s", "nop\n.rept 1000000000\nnop\n.endr", "a.s:2: this expands to more"),
        ("a.s", ".rept 9999\n.rept 9999\nnop\n.endr\n.endr", "a.s:1: this expands to more"),
        ("a.s", f".macro m0\nnop\n.endm\n{DOUBLING}m60", "a.s:244: this expands to more"),
        ("a.S", f"#define M0 nop\n{CPP_DOUBLING}M60", "a.S:62: this expands to more"),
        ("a.s", ".macro m\nm\n.endm\nm", "a.s:4: macros cannot be nested"),
        ("a.s", "nop\n\0", "binary"),
        ("a.s", "nop\n" * 99 + "\0", "binary"),
        ("a.s", "// old\rnop\r", "CR alone"),
        ("a.S", "nop\nnop // one\rnop\n", "a.S:2: a CR without LF"),
    ],
    ids=range(10),
)
def test_input_past_a_limit_is_refused(name, text, message):
    with pytest.raises(InputError, match=message):
        read(text, name=name)


def test_a_file_past_the_size_limit_is_refused(monkeypatch):
    monkeypatch.setattr(source, "MAX_BYTES", 2**20)
    with pytest.raises(InputError, match="larger than the limit of 1 MiB"):
        read("nop\n" * 2**19)


@pytest.mark.parametrize(
    ("isa", "statement", "other"),
    [
        ("x86_64", "lea ARG+8, %rax", "not %rsi"),
        ("x86_64", "mov ARG(%rdi), %rax", "not %rsi"),
        ("aarch64", "ldr x0, ARG", "neg x1, x1"),
        ("riscv64", "ld a3, ARG", "neg a0, a0"),
    ],
)
@pytest.mark.parametrize("name", ["a.s", "a.S"])
def test_a_name_that_a_later_definition_may_fill_stays_put(isa, statement, other, name):
    assert bool(movable(read(f"f: {other}\n{statement}\nret\n", isa, name))) == (name == "a.s")


@pytest.mark.needs("x86_64-linux-gnu-as")
def test_the_location_counter_of_intel_syntax_stays_put():
    text = ".intel_syntax noprefix\nf: not rax\nmov ecx, OFFSET $ - f\nnot rdx\nret\n"
    assert movable(read(text, "x86_64", command=("x86_64-linux-gnu-as",))) == set()


def test_a_section_that_a_definition_names_may_be_writable():
    choice = "#ifdef A\n#define HOME .data.t\n#else\n#define HOME .rodata.t\n#endif\n"
    text = f"{choice}f: mov %rdi, (%rsi)\nmov c(%rip), %rax\nret\n.section HOME\nc: .quad 1\n"
    assert movable(read(text, "x86_64", "a.S")) == set()


def test_a_label_after_a_continued_line_stays_put():
    text = "g: \\\nf: not %r8\nnop\nnot %r9\nnot %r10\nret\n"
    program = read(text, "x86_64", "a.S")
    assert [program.source.statements[at].text for at in program.opaque] == ["f: not %r8"]


@pytest.mark.parametrize("gap", ["; /* c */", ";;", "; /* c\n*/"])
def test_a_trailing_comment_never_comes_to_start_a_line(gap):
    line = f"not %r8{gap} # assert it\n"
    program = read(f"f:\n{line}not %r9\nret\n", "x86_64", "a.S")
    assert reordered(program, {0: [1, 0, 2]}) == f"f:\nnot %r9\n{line}ret\n"
