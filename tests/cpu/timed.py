"""Random code, drawn from the catalogue."""

import random
from functools import cache

from pocsnet.cpu import load_cpu
from pocsnet.cpu.catalogue import catalogue, variants

# What compilers emit most, with each kind of issue rule and forwarding path among it.
COMMON_FORMS = {
    "aarch64": """add x, x, x|add w, w, w, lsl imm|sub x, x, imm|cmp x, x|csel x, x, x, cond
        |madd x, x, x, x|sdiv w, w, w|ldr x, [x, imm]|ldr q, [x], imm|ldp x, x, [x, imm]
        |ldp x, x, [x], imm|str x, [x, imm]|strb w, [x, x]|stp q, q, [x]|movk x, imm, lsl imm
        |fmla v.4s, v.4s, v.4s|mla v.8h, v.8h, v.8h|eor v.16b, v.16b, v.16b
        |fadd d, d, d|fmov x, d""",
    "riscv64": """add x, x, x|addi x, x, imm|slli x, x, imm|lui x, imm|mul x, x, x|divuw x, x, x
        |ld x, imm(x)|lbu x, imm(x)|sd x, imm(x)|fld f, imm(x)|fmadd.d f, f, f, f|fmv.x.d x, f""",
    "x86_64": """add r64, r64|add r32, m32|add m64, r64|mov r64, m64|mov m64, r64|lea r64, m
        |xor r32, same|imul r64, r64|shl r64, imm|cmp r64, imm|cmove r64, r64|push r64|pop r64
        |mulsd xmm, xmm|paddd xmm, m128|pshufd xmm, xmm, imm""",
}


def common_forms(isa):
    return [form.strip() for form in COMMON_FORMS[isa].split("|")]


@cache
def _pool(isa):
    samples = catalogue(isa)
    found = [one for form in common_forms(isa) for one in variants(samples[form], isa, 60)[:16]]
    # llvm-mca mistimes later uses of an opcode whose first use names the zero register.
    return [one for one in found if "zr" not in one.text]


def random_blocks(name, count, longest=24):
    rng, pool = random.Random(0), _pool(load_cpu(name).isa)
    return [rng.choices(pool, k=rng.randint(1, longest)) for _ in range(count)]
