"""Random loops: `uint64_t f(char *p0, char *p1, char *p2, long count, long stride)`.

An iteration touches the next 32 bytes of each buffer. The result depends on some of the registers
that the loop leaves behind.
"""

import random
from typing import NamedTuple

STRIDE = 32


class Dialect(NamedTuple):
    """In a template, r is a general and v a vector register, and p is a pointer."""

    pointers: tuple
    general: tuple
    vector: tuple
    start: str  # for each general register, and each vector one
    start_vector: str
    arithmetic: tuple
    loads: tuple  # at {offset} from {p}; each takes at most 16 bytes
    stores: tuple
    # Ways to advance by 32 bytes, of which some load or store the first bytes too.
    updates: tuple
    storing_updates: tuple
    controls: tuple  # (before the loop, anywhere in it, at its end)
    result: str
    result_vector: str
    end: str


DIALECTS = {
    "aarch64": Dialect(
        ("x0", "x1", "x2"),
        ("x6", "x7", "x9", "x10", "x11"),
        ("2", "3", "4", "17", "18"),
        "mov {r}, #{n}",
        "movi v{v}.16b, #{n}",
        (
            *("mul {r}, {r1}, {r2}", "madd {r}, {r1}, {r2}, {r}", "eor {r}, {r1}, {r2}, ror #7"),
            *("add {r}, {r1}, #{n}", "mov {r}, {r1}", "movk {r}, #{n}", "add {r}, {r}, {p}"),
            *(
                "cmp {r1}, {r2}; csel {r}, {r1}, {r2}, lo",
                "adds {r}, {r1}, {r2}; adc {r1}, {r}, {r}",
            ),
            *("mla v{v}.8h, v{v1}.8h, v3.h[1]", "add v{v}.4s, v{v1}.4s, v{v2}.4s"),
            *("mov v{v}.16b, v{v1}.16b", "ins v{v}.d[1], {r}", "umov {r}, v{v}.d[0]"),
            *(
                "ucvtf d{v}, {r}; fmul d{v1}, d{v}, d{v}",
                "tbl v{v}.16b, {{v2.16b, v3.16b}}, v{v1}.16b",
            ),
        ),
        (
            *("ldr {r}, [{p}, #{offset}]", "ldr q{v}, [{p}, #{offset}]"),
            *("ldp x9, x10, [{p}, #{offset}]", "ldur d{v}, [{p}, #{offset} + 3]"),
            "add x12, {p}, #{offset}; ld2 {{v2.8b, v3.8b}}, [x12]",
            "mov x12, #{offset}; ldr {r}, [{p}, x12]",
        ),
        (
            *("str {r}, [{p}, #{offset}]", "str q{v}, [{p}, #{offset}]"),
            "stp {r}, {r1}, [{p}, #{offset}]",
            "add x12, {p}, #{offset}; st1 {{v3.8b-v4.8b}}, [x12]",
        ),
        (
            *("add {p}, {p}, #32", "add {p}, {p}, x4", "ldr {r}, [{p}], #32"),
            *("ldr q{v}, [{p}], #16; ldr q{v1}, [{p}], #16", "ld1 {{v{v}.16b}}, [{p}], x4"),
            *("ld1 {{v17.16b, v18.16b}}, [{p}], #32", "ldr {r}, [{p}, #8]!; add {p}, {p}, #24"),
        ),
        (
            *("str q{v}, [{p}], #32", "st2 {{v2.8h, v3.8h}}, [{p}], #32"),
            "stp {r}, {r1}, [{p}], #16; st1 {{v{v}.16b}}, [{p}], #16",
        ),
        (
            ("", "", "subs x3, x3, #1; b.ne {top}"),
            ("", "sub w3, w3, #1", "cbnz w3, {top}"),
            ("lsl x3, x3, #3; sub x3, x3, #5", "", "subs x3, x3, #8; b.gt {top}"),
            ("sub x3, x3, #1", "sub x3, x3, #1", "tbz x3, #63, {top}"),
            ("madd x5, x3, x4, x0", "", "cmp x0, x5; b.lo {top}"),
            ("madd x5, x3, x4, x1", "", "cmp x5, x1; b.ne {top}"),
            ("mov x5, #0", "add x5, x5, #1; eor x9, x9, x5", "cmp x5, x3; b.lt {top}"),
        ),
        "eor x8, {r}, x8, ror #9",
        "umov x12, v{v}.d[1]; add x8, x8, x12; umov x12, v{v}.d[0]; eor x8, x8, x12",
        "mov x0, x8; ret",
    ),
    "riscv64": Dialect(
        ("a0", "a1", "a2"),
        ("a6", "a7", "t0", "t1", "t2"),
        ("fa0", "fa1", "fa5", "ft0", "ft1"),
        "li {r}, {n}",
        "li t3, {n}; fmv.d.x {v}, t3",
        (
            *("mul {r}, {r1}, {r2}", "xor {r}, {r1}, {r2}", "addi {r}, {r1}, {n}", "mv {r}, {r1}"),
            *("add {r}, {r}, {p}", "li {r}, 0x1234567{n}", "srli {r}, {r1}, 3", "fmv.x.d {r}, {v}"),
            *("fcvt.d.l {v}, {r}", "fmadd.d {v}, {v1}, {v2}, {v}", "fmv.d {v}, {v1}"),
        ),
        ("ld {r}, {offset}({p})", "lbu {r}, 3+{offset}({p})", "fld {v}, {offset}({p})"),
        ("sd {r}, {offset}({p})", "sh {r}, {offset}({p})", "fsd {v}, {offset}({p})"),
        (
            "addi {p}, {p}, 32",
            "add {p}, {p}, a4",
            "addi {p}, {p}, 8; ld {r}, 0({p}); addi {p}, {p}, 24",
        ),
        ("sd {r}, ({p}); addi {p}, {p}, 32",),
        (
            ("", "addi a3, a3, -1", "bnez a3, {top}"),
            ("", "addiw a3, a3, -1", "bgtz a3, {top}"),
            ("mul a5, a3, a4; add a5, a5, a0", "", "bltu a0, a5, {top}"),
            ("mul a5, a3, a4; add a5, a5, a1", "", "bne a1, a5, {top}"),
        ),
        "slli t3, t6, 3; xor t6, t6, t3; add t6, t6, {r}",
        "fmv.x.d t3, {v}; add t6, t6, t3",
        "mv a0, t6; ret",
    ),
    "x86_64": Dialect(
        ("%rdi", "%rsi", "%rdx"),
        ("%r10", "%r11", "%rbx", "%r12"),
        ("%xmm0", "%xmm1", "%xmm4", "%xmm5", "%xmm9"),
        "mov ${n}, {r}",
        "mov ${n}, %eax; movq %rax, {v}",
        (
            *("imul {r1}, {r}", "imul ${n}, {r1}, {r}", "xor {r1}, {r}", "mov {r1}, {r}"),
            *("add ${n}, {r}", "ror $7, {r}", "lea {n}({r1},{r2},2), {r}", "add {p}, {r}"),
            *("cmp {r1}, {r2}; cmovb {r1}, {r}", "add {r1}, {r}; inc {r2}; adc {r}, {r1}"),
            *("paddd {v1}, {v}", "pmullw {v1}, {v}", "movaps {v1}, {v}", "movq {v}, {r}"),
            *("pshufd ${n}, {v1}, {v}", "cvtsi2sd {r}, {v}; mulsd {v}, {v}"),
        ),
        ("mov {offset}({p}), {r}", "add 4 + {offset}({p}), {r}", "movups {offset}({p}), {v}"),
        ("mov {r}, {offset}({p})", "xor {r}, {offset}({p})", "movups {v}, {offset}({p})"),
        ("add $32, {p}", "add %r8, {p}", "lea 8({p}), {p}; mov ({p}), {r}; sub $-24, {p}"),
        ("movups {v}, ({p}); add $32, {p}",),
        (
            ("", "", "dec %rcx; jnz {top}"),
            ("", "", "sub $1, %ecx; jg {top}"),
            ("imul %r8, %rcx; add %rdi, %rcx", "", "cmp %rcx, %rdi; jb {top}"),
            ("xor %r9d, %r9d", "inc %r9; lea (%r10,%r9,4), %r10", "cmp %r9, %rcx; jne {top}"),
        ),
        "ror $9, %rax; xor {r}, %rax",
        "movq {v}, %r9; add %r9, %rax",
        "pop %r12; pop %rbx; ret",
    ),
}
_ENTRY = {"aarch64": "", "riscv64": "", "x86_64": "push %rbx; push %r12"}
_CLEAR = {"aarch64": "mov x8, #1", "riscv64": "li t6, 1", "x86_64": "mov $1, %eax"}


def random_loop(isa, name, seed):
    rng, dialect = random.Random(seed), DIALECTS[isa]

    def filled(template, **fields):
        fields = {"p": rng.choice(dialect.pointers), "n": rng.randrange(1, 100)} | fields
        for key, names in (("r", dialect.general), ("v", dialect.vector)):
            fields = (
                dict(zip((key, f"{key}1", f"{key}2"), rng.sample(names, 3), strict=True)) | fields
            )
        return template.format(**fields)

    before, anywhere, closing = rng.choice(dialect.controls)
    body = [rng.choice(dialect.arithmetic) for _ in range(rng.randrange(1, 9))]
    # An access early in the loop that writes a register ends the chain that it was part of.
    parts = [(rng.uniform(0.2, 0.8), filled(one)) for one in body] + [(rng.random(), anywhere)]
    for pointer in dialect.pointers:
        stores = pointer == dialect.pointers[0] or rng.random() < 0.1
        update = rng.choice(dialect.updates + dialect.storing_updates * 2 * stores)
        parts.append((turn := rng.random(), filled(update, p=pointer)))
        for templates, middle in ((dialect.loads, 0.1), (dialect.stores * stores, 0.9)):
            for template in rng.sample(templates, min(rng.randrange(3), len(templates))):
                place = rng.gauss(middle, 0.15)
                offset = rng.choice((0, 8)) - STRIDE * (place > turn)
                parts.append((place, filled(template, p=pointer, offset=offset)))
    kept = rng.sample(dialect.general + dialect.pointers, rng.randrange(5))
    lines = [
        f".text; .globl {name}; .type {name}, %function; {name}:",
        _ENTRY[isa],
        *(filled(dialect.start, r=one) for one in dialect.general),
        *(filled(dialect.start_vector, v=one) for one in dialect.vector),
        before,
        f".L{name}:",
        *(text for _, text in sorted(parts)),
        closing.format(top=f".L{name}"),
        _CLEAR[isa],
        *(filled(dialect.result, r=one) for one in kept),
        *(filled(dialect.result_vector, v=one) for one in rng.sample(dialect.vector, 2)),
        dialect.end,
    ]
    return "".join(f"\t{one.strip()}\n" for line in lines for one in line.split(";") if one)
