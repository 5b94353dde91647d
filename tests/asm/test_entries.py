"""Code that is entered, or measured, other than at a label of its own."""

import pytest
from shuffling import movable, read

from pocsnet.check.equivalence import differences
from pocsnet.deps.graph import Constraints


@pytest.mark.parametrize(
    "jump",
    [
        "adr x9, .Lt\nadd x9, x9, x1\nbr x9\n.equ SIZE, .Lend - .Lt",
        "adr x9, .Lt\nadd x9, x9, x1\nret x9",
        "adr x9, .Lt\nadd x9, x9, x1\nblr x9",
        ".macro go to\n1: adr x9, \\to\nadd x9, x9, x1\nbr x9\n.endm\ngo .Lt",
        ".macro skip to, n\nb \\to + 4 * \\n\n.endm\nskip .Lt, 3",
    ],
)
@pytest.mark.parametrize("start", ["nop", ".word 0xd503201f"])
def test_the_targets_of_computed_jumps_stay_put(jump, start):
    table = "".join(f"neg x{number}, x{number}\n" for number in range(2, 8))
    assert movable(read(f"f:\n{jump}\n.Lt: {start}\n{table}.Lend: ret\n")) == set()


@pytest.mark.parametrize(
    "entry",
    [
        "jal t0, 1f\n1: add t0, t0, a1\nmv t1, t0\ncall g\nrun:",
        ".data\n1: .quad run\n.text\nld t0, 1b\nadd t0, t0, a1\njr t0\n.globl run\nrun:",
        "lla t0, run\njr 8(t0)\n.globl run\nrun:",
        "addi ra, ra, 8\nret\n.globl run\nrun: call f",
    ],
)
def test_code_that_is_entered_in_its_middle_stays_put(entry):
    run = "".join(f"neg a{number}, a{number}\n" for number in range(2, 8))
    assert movable(read(f"f:\n{entry}\n{run}ret\n", "riscv64")) == set()


def test_a_table_of_distances_holds_nothing_back():
    jump = "f: adr x5, 2f\nldrh w3, [x5, x3]\nsub x5, x5, x3\nbr x5\n"
    text = f"{jump}1: nop\nneg x6, x6\nneg x7, x7\nret\n2: .hword 2b - 1b\n"
    assert movable(read(text)) == {"neg x6, x6", "neg x7, x7"}


RUNS = {
    "x86_64": "not %r8; not %r9; ret",
    "aarch64": "neg x6, x6; neg x7, x7; ret",
}
SAVING = "stp x0, x30, [sp, #-16]!; bl 1f; ldp x0, x30, [sp], #16; ret"


@pytest.mark.parametrize(
    ("isa", "moves", "callee"),
    [
        ("x86_64", False, "addq $3, (%rsp); ret"),
        ("x86_64", False, "pushfq; addq $3, 8(%rsp); popfq; ret"),
        ("x86_64", False, "enter $16, $0; addq $3, 8(%rbp); leave; ret"),
        ("x86_64", False, "push %rbp; mov %rsp, %rbp; push %rbx; incq 8(%rbp); leave; ret"),
        ("x86_64", False, "pop %rax; add $3, %rax; jmp *%rax"),
        ("x86_64", False, "pop %rax; add $3, %rax; push %rax; ret"),
        ("x86_64", False, "lea f(%rip), %rax; add $8, %rax; call *%rax; ret"),
        ("x86_64", False, "movzbl (%rdi), %eax; lea f(%rax), %rax; jmp *%rax"),
        ("aarch64", False, "add x9, x30, #4; b 2f; 1: ldr x9, [x0]; 2: br x9"),
        ("aarch64", False, "add x30, x30, #4; str x30, [sp, #-16]!; ldr x30, [sp], #16; ret"),
        ("aarch64", False, "add x9, x30, #4; str x9, [sp, #8]; ldp x29, x30, [sp], #16; ret"),
        ("aarch64", True, "add x9, x0, #4; stp x9, x30, [sp]; ldp x9, x30, [sp]; ret"),
        ("x86_64", False, ".macro back; ret; int3; .endm; incq (%rsp); back"),
        ("aarch64", False, ".macro go; adr x9, f; add x9, x9, #8; br x9; .endm; go"),
        ("x86_64", True, "add $1, %rbx; push %rbx; incq (%rsp); pop %rbx; ret"),
        ("x86_64", True, "mov 8(%rdi), %rax; test %esi, %esi; cmovne %rdx, %rax; jmp *%rax"),
        ("aarch64", True, "adrp x9, other; add x9, x9, :lo12:other; br x9"),
        ("aarch64", True, "add x0, x0, #1; ret; .globl h; h: br x0"),
        ("aarch64", False, "add x19, x30, #4; bl other; 1: br x19"),
        ("x86_64", False, "call 1f; ret; 1: addq $3, 8(%rsp); ret"),
        (
            "x86_64",
            False,
            "call 1f; ret; 1: push %rax; call 2f; pop %rax; ret; 2: incq 24(%rsp); ret",
        ),
        ("x86_64", True, "push %rdi; call 1f; pop %rax; ret; 1: addq $3, 8(%rsp); ret"),
        ("aarch64", False, f"{SAVING}; 1: ldr x9, [sp, #8]; add x9, x9, #4; str x9, [sp, #8]; ret"),
        ("aarch64", True, f"{SAVING}; 1: ldr x9, [sp]; add x9, x9, #4; str x9, [sp]; ret"),
        ("aarch64", True, "str x30, [sp]; add x30, x0, x1; ldr x30, [sp]; ret"),
    ],
)
def test_a_jump_to_a_computed_address_holds_what_it_may_hit(isa, moves, callee):
    call = "call" if isa == "x86_64" else "bl"
    program = read(f".globl f, g; f: {call} g; {RUNS[isa]}; g: {callee}\n", isa)
    assert movable(program).issuperset(RUNS[isa].split("; ")[:2]) == moves


START, END = (f"  // {word} of file scope inline assembly\n" for word in ("Start", "End"))
JUMPS = ".globl f, g\nf: adr x9, g\nadd x9, x9, #8\nbr x9\n"
HIT = "g: ldr x3, [x0]\nmul x4, x5, x6\nret\n"
SIGNED = ".Lfunc_end0:\n.size {0}, .Lfunc_end0-{0}\n"


@pytest.mark.parametrize(
    "text",
    [
        JUMPS + HIT + '.ident "GCC: (GNU) 12"',
        JUMPS + SIGNED.format("f") + HIT + SIGNED.replace("0:", "1:").format("g"),
        START + HIT + END,
    ],
)
def test_no_sign_of_a_compiler_buys_trust(text):
    assert not movable(read(text + "\n"))


def test_a_distance_that_is_given_as_a_number_is_kept():
    program = read(f"f: mov 9(%rip), %rax; jmp 1f; 1: {RUNS['x86_64']}; .quad 7\n", "x86_64")
    assert movable(program) == set()


def test_a_label_whose_name_a_macro_builds_starts_a_block():
    table = ".data; .irp n, 1; .quad .Ltmp\\n; .endr\n"
    assert len(read(f"f: neg x0, x0; .Ltmp1: neg x1, x1; ret; {table}").blocks) == 2


@pytest.mark.parametrize(
    ("name", "header", "label", "target"),
    [
        ("a.s", "", "g:", "g@PLT"),
        ("a.s", "", '"g h":', '"g h"'),
        ("a.s", ".set alias, g", "g:", "alias"),
        ("a.s", "", ".Lhere = .", ".Lhere"),
        ("a.s", ".macro start name; \\name: ; .endm", "start g", "g"),
        ("a.S", "#define L(name) .L##name", "L(g):", ".Lg"),
    ],
)
def test_an_offset_counts_however_its_label_is_spelled(name, header, label, target):
    text = f"{header}\njmp {target}@\n{label}\nnop; {RUNS['x86_64']}\n"
    assert movable(read(text.replace("@\n", "\n"), "x86_64", name))
    assert not movable(read(text.replace("@\n", "+4\n"), "x86_64", name))


def test_private_functions_of_llvm_are_functions():
    text = "".join(
        f'.type "{name}", @function\n"{name}": ret\n.Lfunc_end{number}:\n'
        f'.size "{name}", .Lfunc_end{number}-"{name}"\n'
        for number, name in enumerate([".Lmain", ".Llist(u8).add"])
    )
    assert [block.function for block in read(text).blocks] == [".Lmain", ".Llist(u8).add"]


@pytest.mark.parametrize(
    ("isa", "start", "moves"),
    [
        ("x86_64", ".byte 0xeb, 7", False),
        ("x86_64", "nop; .byte 0x90, 0x74; .byte 7", False),
        ("x86_64", "jz 1f; ret; 1: .word 0x07eb", False),
        ("aarch64", "nop; .word 0x14000003", False),
        ("x86_64", ".byte 0xf3, 0x0f, 0x1e, 0xfa", True),
        ("x86_64", "jmp 1f; .byte 0xeb, 7; 1:", True),
        ("x86_64", "jmp g+(1+3); .type g, @function; g: ret; .type h, @function; h:", False),
    ],
)
def test_a_jump_in_numbers_holds_what_it_spans(isa, start, moves):
    text = f".type f, %function; f: {start}; nop; {RUNS[isa]}\n"
    assert bool(movable(read(text, isa))) == moves


KERNEL = "neg x6, x6; neg x7, x7; ret"
THROUGH_TABLE = "adr x9, 2f; adr x11, t; {}; 1: add x9, x9, x10; br x9; 2: nop; " + KERNEL
THROUGH_TABLE += "; 3: ret; {}; t: .word 2b - 2b, 3b - 2b"
LOAD = "ldrsw x10, [x11, x2, lsl #2]"


@pytest.mark.parametrize(
    ("moves", "text"),
    [
        (True, THROUGH_TABLE.format(LOAD, ".section .rodata")),
        (False, THROUGH_TABLE.format(f"lsl x10, x2, #2; cbz x3, 1f; {LOAD}", ".section .rodata")),
        (False, THROUGH_TABLE.format(LOAD, ".data")),
        (False, THROUGH_TABLE.format(LOAD, ".section .rodata; .word 8")),
        (False, f"adr x1, 1f; sub x0, x1, x0; ret; .globl g; g: {KERNEL}; 1:"),
        (False, f"{KERNEL}; .globl g; .type g, %function; .set g, f + 4"),
        (
            False,
            f"adr x2, t; ldr x0, [x2, x0]; add x0, x0, #4; ret; g: {KERNEL}; t: .quad a, g",
        ),
        (False, f"ret; .macro go; 1: add x9, x9, x1; br x9; .endm; g: go; nop; {KERNEL}; .quad g"),
        (
            False,
            f".ifdef A; K = 4; .else; K = 0; .endif; .globl g; g: {KERNEL}; .data; .quad g + K",
        ),
    ],
)
def test_code_moves_only_if_every_way_into_it_is_certain(moves, text):
    assert ("neg x6, x6" in movable(read(f".globl f; f: {text}\n"))) == moves


@pytest.mark.parametrize(
    "label", [".globl at; at:", ".set at, .", 'at: .pushsection .text.b, "ax"; ret; .popsection']
)
def test_an_instruction_that_a_table_names_keeps_its_place(label):
    text = f"f: neg x2, x2; {label}; ldr x1, [x0]; {KERNEL}; .data; .quad at\n"
    assert movable(read(text)) == {"neg x6, x6", "neg x7, x7"}


def test_data_that_swallows_instructions_holds_them():
    text = ".globl f; f: jz 1f; .byte 0xa9; 1: xor %ecx, %ecx; xor %edx, %edx; not %r8; ret\n"
    assert not movable(read(text, "x86_64"))


def test_a_loop_that_calls_through_a_stepped_pointer_is_followed_only_so_far():
    text = "f: add x19, x19, #8; ldr x1, [x19]; blr x1; neg x2, x2; neg x3, x3; cbnz x0, f; ret\n"
    assert movable(read(text)) == {"neg x2, x2", "neg x3, x3"}


VARIABLE = {"aarch64": "adr x8, v", "riscv64": "lla t0, v"}


@pytest.mark.parametrize(
    ("isa", "use", "is_harmless"),
    [
        ("aarch64", "adr x3, k; svc 0; str w4, [x3, 4]", False),
        ("aarch64", "add x3, x3, 8; svc 0; br x3", False),
        ("aarch64", "adr x3, k; svc 0; br x3", True),
        ("aarch64", "ldaxr x9, [x8]; add x9, x9, 8; stlxr w10, x9, [x8]", False),
        ("aarch64", "ldar x9, [x8]; ldr w0, [x9]", False),
        ("aarch64", "swp xzr, x9, [x8]; ldr w0, [x9]", False),
        ("aarch64", "cas x9, x1, [x8]; ldr w0, [x9]", False),
        ("aarch64", "ldadd x1, x2, [x8]", False),
        ("aarch64", "stadd x1, [x8]", False),
        ("aarch64", "adr x9, k; stlr x9, [x8]; ldar x9, [x8]; br x9", True),
        ("riscv64", "amoadd.d zero, a1, (t0)", False),
        ("riscv64", "lr.d a0, (t0); addi a0, a0, 4; sc.d a1, a0, (t0)", False),
        ("riscv64", "amoswap.d a0, a1, (t0); jr a0", True),
        ("aarch64", "adr x9, k\n#ifdef A\nadd x9, x9, 8\n#endif\nbr x9", False),
        ("aarch64", "ldr x9, [x8]\n#ifdef A\nadd x9, x9, 8\n#endif\nbr x9", False),
    ],
)
def test_addresses_are_followed_through_traps_atomics_and_conditionals(isa, use, is_harmless):
    register = "x" if isa == "aarch64" else "a"
    work = {f"neg {register}{number}, {register}{number}" for number in (5, 6)}
    kernel = ".type k, %function\nk: nop\n" + "\n".join(work)
    text = f"{kernel}\nret\n.globl f\nf: {VARIABLE[isa]}\n{use}\nret\n.data\nv: .quad k\n"
    assert (work <= movable(read(text, isa, "a.S"))) == is_harmless


def test_instructions_outside_executable_sections_are_data():
    assert movable(read(".section .rodata\nneg x1, x1\nneg x2, x2\n")) == set()


@pytest.mark.parametrize("command", [(), ("riscv64-linux-gnu-as",)])
@pytest.mark.parametrize("low", ["%pcrel_lo(1b+8)", "%pcrel_lo(1b)+8"])
@pytest.mark.needs("riscv64-linux-gnu-as")
def test_the_second_half_of_an_address_may_add_an_offset(low, command):
    pair = f"f: 1: auipc t0, %pcrel_hi(g)\naddi t1, t0, {low}\naddi t2, t0, %pcrel_lo(1b)\njr t1\n"
    run = "".join(f"neg a{number}, a{number}\n" for number in range(2, 8))
    assert (
        movable(read(f"{pair}.type g, @function\ng: {run}ret\n", "riscv64", command=command))
        == set()
    )


@pytest.mark.parametrize(
    ("isa", "moves", "change"),
    [
        ("aarch64", False, "ins v0.b[0], w0"),
        ("aarch64", False, "ld1 {v0.h}[0], [x0]"),
        ("aarch64", False, "ext v0.16b, v1.16b, v0.16b, #15"),
        ("aarch64", False, "zip1 v0.4s, v1.4s, v0.4s"),
        ("aarch64", True, "ins v0.d[1], x0"),
        ("aarch64", True, "ext v0.16b, v0.16b, v0.16b, #8"),
        ("aarch64", True, "zip1 v0.2d, v0.2d, v1.2d"),
        ("x86_64", False, "movss %xmm1, %xmm0"),
        ("x86_64", False, "pshufd $0xe1, %xmm0, %xmm0"),
        ("x86_64", True, "pshufd $0x44, %xmm0, %xmm0"),
        ("x86_64", True, "punpcklqdq %xmm1, %xmm0"),
    ],
)
def test_a_narrow_lane_changes_an_address(isa, moves, change):
    around = {
        "aarch64": "adr x1, g; fmov d0, x1; {}; str q0, [x2]; ret",
        "x86_64": "lea g(%rip), %rax; movq %rax, %xmm0; {}; movups %xmm0, (%rdi); ret",
    }
    text = f"f: {around[isa].format(change)}\n.globl g\ng: {RUNS[isa]}\n"
    assert (RUNS[isa].split(";")[0] in movable(read(text, isa))) == moves


@pytest.mark.parametrize(("target", "moves"), [("__start_hooks+3", False), ("__start_other", True)])
def test_the_linker_names_the_start_of_a_section(target, moves):
    text = f'f: jmp {target}\n.section hooks, "ax"\n{RUNS["x86_64"]}\n'
    assert bool(movable(read(text, "x86_64"))) == moves


@pytest.mark.parametrize(("target", "moves"), [("public+3", False), ("other", True)])
def test_the_linker_binds_a_versioned_name(target, moves):
    text = f".globl g\n.symver g, public@@V1\nf: jmp {target}\ng: nop; {RUNS['x86_64']}\n"
    assert bool(movable(read(text, "x86_64"))) == moves


@pytest.mark.parametrize(
    ("isa", "use"),
    [
        ("aarch64", "adr x1, {}; ldtr x0, [x1]"),
        ("aarch64", "adr x1, {}; ld1b z0.b, p0/z, [x1]"),
        ("riscv64", "lla a1, {}; vle32.v v1, (a1)"),
        ("riscv64", "lla a1, {}; vmv.v.x v1, a1"),
    ],
)
@pytest.mark.parametrize(("target", "moves"), [("g", False), ("v", True)])
def test_an_instruction_with_unknown_effects_may_use_any_address(isa, use, target, moves):
    work = KERNEL.replace("x", "a") if isa == "riscv64" else KERNEL
    text = f".globl f, g; f: {use.format(target)}; ret; g: {work}; .data; v: .quad 0\n"
    assert bool(movable(read(text, isa))) == moves


@pytest.mark.parametrize(
    ("moves", "code", "data"),
    [
        (True, "", "t: .word g - t"),
        (False, "", "t: .word .Lm - t - 0x8"),
        (False, "", "t: .word .Le - t - 16"),
        (False, "", ".set E, g + 4; t: .word E - t"),
        (False, "mov x2, #(g + 4 - t)", "t: .word 0"),
        (False, "adr x1, t; ldrsw x2, [x1, x0]; add x0, x2, 4", ".section .rodata; t: .word g - ."),
    ],
)
def test_a_distance_to_code_counts_without_a_relocation_too(moves, code, data):
    text = (
        f".globl f, g; f: {code}; ret; g: neg x6, x6; neg x7, x7; nop; .Lm: nop; ret; .Le: {data}\n"
    )
    assert ("neg x6, x6" in movable(read(text))) == moves


@pytest.mark.parametrize("start", ["\\from", "v1_start"])
def test_a_label_that_a_distance_names_holds_its_neighbours(start):
    macro = f".macro measure to, from; mov $(\\to - {start}), %eax; .endm"
    text = f"{macro}; f: v1_start: not %r8; not %r9; 1: ret; g: measure 1b, f; ret\n"
    assert movable(read(text, "x86_64")) == set()


def test_another_file_may_name_the_instruction_at_an_exported_label():
    text = f".globl at; f: neg x2, x2; at: ldr x1, [x0]; {KERNEL}\n"
    assert movable(read(text)) == {"neg x6, x6", "neg x7, x7"}


@pytest.mark.parametrize(
    ("moves", "table", "base"),
    [
        (True, "", ""),
        (False, "adr x5, .Lnumbers; csel x4, x4, x5, ne", ""),
        (False, "csel x4, x4, x5, ne", ""),
        (False, "cbz x5, 1f; ldr x4, [x5]; 1:", ""),
        (False, "", "csel x2, x2, x5, ne"),
        (False, "", "cbz x5, 1f; mov x2, x5; 1:"),
    ],
)
def test_a_jump_table_and_its_base_must_be_certain(moves, table, base):
    jump = (
        f"adr x4, .Ltab; {table}; ldrb w3, [x4, x0]; adr x2, .La; {base}; add x2, x2, w3, uxtb #2"
    )
    data = ".section .rodata; .Ltab: .byte (.La-.La)/4, (.Lb-.La)/4; .Lnumbers: .byte 1, 2"
    text = f".globl f; f: {jump}; br x2; .La: neg x6, x6; neg x7, x7; .Lb: ret; {data}\n"
    assert ("neg x6, x6" in movable(read(text))) == moves


def test_an_instruction_that_does_not_decode_may_branch_to_its_label():
    text = ".arch armv9.6-a+cmpbr; f: cbgt x0, x1, .Ltmp1; neg x6, x6; .Ltmp1: neg x7, x7; ret\n"
    assert movable(read(text)) == set()


@pytest.mark.parametrize(("target", "moves"), [("#8", False), ("g", True)])
def test_a_branch_that_does_not_decode_may_not_count_a_distance(target, moves):
    text = f".arch armv9.6-a+cmpbr; f: cbgt x0, x1, {target}; nop; {RUNS['aarch64']}; g: ret\n"
    assert bool(movable(read(text))) == moves


def test_a_label_that_gives_a_size_is_not_only_for_the_debugger():
    before = read(".data; x: .quad 1; .quad 2; .Ltmp0: .size x, .Ltmp0-x\n")
    after = before.reread(".data; x: .quad 1; .Ltmp0: .quad 2; .size x, .Ltmp0-x\n")
    assert differences(before, after, Constraints())


READ = "ldr w0, [x0]; ret"


@pytest.mark.parametrize(
    "rest",
    [
        f"mov x19, x0; bl puts; mov x0, x19; {READ}"
        "; .type die, %function; die: bl puts; .size die, 4",
        f"adr x2, ops; ldr x2, [x2, x1, lsl 3]; blr x2; brk 0; .type sum, %function; sum: {READ}"
        "; .section .rodata; ops: .quad sum, g",
    ],
)
def test_an_address_is_followed_past_any_call_and_into_an_indirect_one(rest):
    text = f".type g, %function; g: {RUNS['aarch64']}; .globl f; f: adr x0, g; {rest}\n"
    assert movable(read(text)) == set()
    assert movable(read(text.replace(READ, "ret")))
