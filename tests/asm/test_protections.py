"""What must survive scheduling, although no register or memory dependence shows it."""

import pytest
from commands import pocsnet
from rename.scrambling import scrambled
from shuffling import CPUS, movable, read, shuffled

from pocsnet import InputError, schedule_assembly
from pocsnet.check.equivalence import differences
from pocsnet.deps.graph import Constraints, Memory

CHAINS = "ldr x2, [x0]; neg x2, x2; ldr x3, [x0, 8]; neg x3, x3; add x0, x2, x3"


def lines(text):
    return text.replace("; ", "\n") + "\n"


@pytest.mark.parametrize(
    ("isa", "first", "store", "float_traps", "swaps"),
    [
        ("x86_64", "idiv %rcx", "mov %rsi, (%rdi)", False, False),
        ("x86_64", "divsd %xmm1, %xmm0", "mov %rsi, (%rdi)", True, False),
        ("x86_64", "andpd %xmm1, %xmm0", "mov %rsi, (%rdi)", True, True),
        ("aarch64", "fadd d0, d1, d2", "str x1, [x0]", True, False),
        ("aarch64", "fadd d0, d1, d2", "str x1, [x0]", False, True),
        ("aarch64", "sdiv x2, x3, x4", "str x1, [x0]", True, True),
        ("riscv64", "fdiv.d fa0, fa1, fa2", "sd a1, 0(a0)", True, True),
    ],
)
def test_nothing_that_can_trap_crosses_a_store(isa, first, store, float_traps, swaps):
    program = read(lines(f"f: nop; {first}; {store}; ret"), isa)
    swapped = lines(f"f: nop; {store}; {first}; ret")
    texts = {shuffled(program, seed, float_traps=float_traps) for seed in range(12)}
    assert (swapped in texts) == swaps
    after = program.reread(swapped)
    assert (not differences(program, after, Constraints(float_traps=float_traps))) == swaps
    assert not differences(program, after, Constraints(Memory.PLAIN))


@pytest.mark.parametrize(
    ("isa", "statement", "moves"),
    [
        ("aarch64", "movz x9, #:prel_g1:far+4", False),
        ("aarch64", "movk x9, #:prel_g0_nc:far", False),
        ("aarch64", "movz x9, #:abs_g1:far", True),
        ("x86_64", "mov $far - ., %r9", False),
        ("x86_64", "movabs $_GLOBAL_OFFSET_TABLE_, %r9", False),
        ("x86_64", "lea far(%rip), %r9", True),
        ("riscv64", "auipc t3, %pcrel_hi(far)", False),
        ("riscv64", "lui t3, %hi(far)", True),
    ],
)
def test_a_field_that_depends_on_its_place_stays_there(isa, statement, moves):
    other = {"aarch64": "neg x3, x3", "x86_64": "not %rsi", "riscv64": "neg a3, a3"}[isa]
    assert (statement in movable(read(lines(f"f: {other}; {statement}; ret"), isa))) == moves


def test_the_halves_of_a_got_load_never_meet_at_a_label():
    program = read(
        lines(
            "f: cbnz x1, 1f; adrp x2, :got:v; neg x5, x5; 1: neg x4, x4; "
            "ldr x2, [x2, :got_lo12:v]; neg x6, x6; ret"
        )
    )
    texts = {shuffled(program, seed) for seed in range(30)}
    assert len(texts) > 1
    assert not any("v\n1:\nldr" in text or "v\n1: ldr" in text for text in texts)


def test_a_wiped_register_keeps_its_secret():
    canary = "ldr x9, [x1]; str x9, [sp, #8]; mov x9, #0"
    program = read(lines(f".globl f; f: {canary}; {CHAINS}; ret"))
    texts = [scrambled(program, seed, memory=Memory.PLAIN) for seed in range(8)]
    assert all(line in text for line in canary.split("; ") for text in texts)
    leaky = program.reread(program.source.text.replace("x9", "x10", 2))
    assert differences(program, leaky, Constraints(), rename=True)


def test_line_numbers_keep_their_values():
    text = f"f: {CHAINS}\nret\n.long __LINE__\n"
    assert schedule_assembly(text, "cortex-a55", name="a.S") == text
    assert schedule_assembly(plain := text.replace("__LINE__", "3"), "cortex-a55") != plain


def test_a_file_that_another_includes_is_left_as_it_is(tmp_path):
    (source := tmp_path / "in").mkdir()
    for name in ("part.s", "whole.s"):
        (source / name).write_text(lines(CHAINS))
    (source / "main.s").write_text('f:\n.include "part.s"\nret\n')
    pocsnet("schedule", source, "--cpu", "cortex-a55", "-o", tmp_path / "out")
    assert (tmp_path / "out/part.s").read_text() == lines(CHAINS)
    assert (tmp_path / "out/whole.s").read_text() != lines(CHAINS)


@pytest.mark.parametrize(
    "directive",
    [
        '.include "body"',
        '.incbin "body"',
        '.rept 1\n.include "body"\n.endr',
        '#define NAME "body"\n#include NAME',
        '#define EMBED(name) .incbin name\nEMBED("body")',
    ],
)
def test_the_checker_compares_what_is_included_in_order(directive, tmp_path):
    text = f"f:\n{directive}\nret\n"
    for name, body in (("a", "neg x0, x0; ror x0, x0, 1"), ("b", "ror x0, x0, 1; neg x0, x0")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "body").write_text(lines(body).ljust(32))
    program = read(text, name=str(tmp_path / "a/f.S"))
    assert not differences(program, program.reread(text, str(tmp_path / "a/g.S")), Constraints())
    assert differences(program, program.reread(text, str(tmp_path / "b/f.S")), Constraints())


def test_the_summary_names_the_line_that_holds_a_file(tmp_path):
    (path := tmp_path / "a.S").write_text(f"#ifdef A\n#include A\n#endif\nf: {lines(CHAINS)}")
    assert "a.S:2" in pocsnet("schedule", path, "--cpu", "cortex-a55").stderr


@pytest.mark.parametrize(
    ("isa", "text", "hint"),
    [
        ("x86_64", "movzxw (%rsi), %rax", "--assembler"),
        ("x86_64", "section .text; global f; f: mov rax, [rel v]; ret", "NASM"),
        ("aarch64", ".syntax unified; f: push {r4, lr}; pop {r4, pc}", "32-bit Arm"),
    ],
)
def test_a_refusal_names_its_cause(isa, text, hint):
    with pytest.raises(InputError, match=hint):
        schedule_assembly(lines(text), CPUS[isa])


def test_a_table_of_signed_distances_may_not_overflow():
    jump = "lea t(%rip), %r8; movsbq (%r8,%rcx), %r8; lea 1f(%rip), %rcx; add %rcx, %r8; jmp *%r8"
    cases = "1: mov %edi, %ecx; add %ecx, %eax; ret; .skip {}; 2: ret"
    text = f".globl f; f: {jump}; {cases}; .section .rodata; t: .byte 0, 2b - 1b"
    for padding, is_refused in ((100, False), (122, True)):
        program = read(lines(text.format(padding)), "x86_64")
        longer = program.reread(program.source.text.replace("%ecx", "%r9d"))
        assert bool(differences(program, longer, Constraints(), rename=True)) == is_refused


def test_an_older_risc_v_specification_is_accepted():
    text = lines('.attribute arch, "rv64i2p0_m2p0_a2p0_f2p0_d2p0_c2p0"; f: frflags a0; ret')
    assert schedule_assembly(text, "sifive-u74") == text


def test_a_jump_out_of_reach_costs_only_its_own_blocks_their_renaming():
    def kernel(name, count, closing):
        steps = "mov {0}(%rsi), %eax; imul %edx, %eax; add %edi, %eax; mov %eax, {0}(%rsi)"
        body = "; ".join(steps.format(4 * at + 4) for at in range(count))
        return lines(f".globl {name}; {name}: {closing}; {body}; 1: ret")

    text = kernel("far", 11, "jrcxz 1f") + kernel("free", 8, "nop")
    result = schedule_assembly(text, "atom", rename=True, memory="plain")
    assert "%r8d" in result.partition("free:")[2]


PAIR = "neg a2, a2; ld a0, %pcrel_lo({})(a0); ret"
VARYING = "#ifdef A\n#define N 4\n#else\n#define N 8\n#endif\n"


@pytest.mark.parametrize(
    ("isa", "text", "held"),
    [
        ("riscv64", f".Lx: .option push; auipc a0, %pcrel_hi(x); {PAIR.format('.Lx')}", "auipc"),
        ("riscv64", f".globl f; f: auipc a0, %pcrel_hi(x); {PAIR.format('f')}", "auipc"),
        ("riscv64", "f: auipc t0, 0; csrw mepc, t0; neg a2, a2; neg a3, a3; ret", "neg"),
        ("aarch64", ".macro ABS d; cmp \\d, #0; .endm; abs v0.4s, v0.4s; neg x1, x1; ret", "abs"),
        ("aarch64", ".macro n r; mov \\r, #\\@; .endm; n x0; n x1; ret", "n x"),
        ("aarch64", ".macro n; .ifc M,a; nop; .endif; neg x0, x0; .endm; n; neg x1, x1", "n"),
        ("aarch64", "#define L(n) .L ## n: neg x0, x0\nL(a); neg x1, x1; b .La", "L("),
        ("x86_64", f"{VARYING}add $N, %rdx; not %rax; ret", "add"),
        (
            "x86_64",
            "mov %rdi, (%rsi); mov c(%rip), %rax; ret\n#ifndef A\n.section .rodata\n#endif\nc:",
            "mov c",
        ),
    ],
)
def test_what_another_build_would_read_differently_stays_put(isa, text, held):
    moved = movable(read(lines(text), isa, "a.S"))
    assert not [statement for statement in moved if statement.startswith(held)]


@pytest.mark.parametrize(
    ("isa", "comment", "count"),
    [("x86_64", "# don't: tests/*.c\nnop /* */", 2), ("aarch64", "// \\ \nnop", 1)],
)
def test_comments_end_where_the_preprocessor_ends_them(isa, comment, count):
    [block] = read(f"nop {comment}\n", isa, "a.S").blocks
    assert len(block.steps) == count


@pytest.mark.needs("riscv64-linux-gnu-gcc")
@pytest.mark.parametrize(
    ("flags", "moves"),
    [
        ("-march=rv64imac", True),
        ("-march=rv64imac_zdinx", False),
        ("-march=rv64imac_zfinx -Wa,-mno-arch-attr", False),
    ],
)
def test_an_extension_on_the_command_line_may_reuse_encodings(flags, moves, tmp_path):
    text = lines("f: ld a1, (a0); mul a1, a1, a1; neg a1, a1; ld a2, 8(a0); neg a2, a2; ret")
    (path := tmp_path / "a.s").write_text(text)
    assembler = f"riscv64-linux-gnu-gcc -c -mabi=lp64 {flags}"
    result = pocsnet("schedule", path, "--cpu", "sifive-u74", "--assembler", assembler)
    assert (result.stdout.decode() != text) == moves


@pytest.mark.parametrize(
    ("before", "is_trigger"),
    [
        ("ldr x4, [x0]", True),
        ("str x1, [x0]", True),
        ("ldr d1, [x0]", True),
        ("ldr x1, [x0]", False),
        ("ldr w3, [x0], 4", False),
        ("ldp x4, x2, [x0]", False),
        ("prfm pldl1keep, [x0]", False),
        ("ldr x4, [x0]; .p2align 4", False),
        ("#APP; ldr x4, [x0]; #NO_APP", False),
    ],
)
def test_only_a_pair_that_compilers_pad_shows_that_no_workaround_is_wanted(before, is_trigger):
    program = read(lines(f"f: {before}; madd x0, x1, x2, x3; ret"))
    assert program.errata == (set() if is_trigger else {"835769"})


def test_two_upper_parts_of_one_address_are_different_values():
    first, second = (f".L{n}: auipc a2, %pcrel_hi(x)\n" for n in (0, 1))
    load, store = "ld a0, %pcrel_lo(.L0)(a2)\n", "sd a1, %pcrel_lo(.L1)(a2)\n"
    before = read(first + load + second + store, "riscv64")
    assert differences(before, before.reread(first + second + load + store), Constraints())


def test_a_prefix_holds_the_instruction_that_follows_it_in_memory():
    text = "f: rep\n.subsection 1\nnop\n.previous\nmovsb\nmov $1, %ecx\nret\n"
    assert movable(read(text, "x86_64")) == set()


def test_the_section_of_an_upper_part_says_nothing_of_the_data():
    code = "sd a1, 0(a0); .Lh: auipc a2, %pcrel_hi(v); ld a3, %pcrel_lo(.Lh)(a2)"
    program = read(f'.section .rodata.text, "ax"; f: {code}; ret\n', "riscv64")
    assert program.blocks[0].steps[2].touches_memory


def test_a_label_that_one_macro_uses_for_a_low_part_and_a_branch_starts_a_block():
    macro = ".macro next; ld t2, %pcrel_lo(.Ltop)(t1); bnez a1, .Ltop; .endm"
    text = f"{macro}; f: neg a0, a0; .Ltop: auipc t1, %pcrel_hi(x); neg a1, a1; next; ret\n"
    assert "neg a0, a0" not in movable(read(text, "riscv64"))
