"""What execution cannot show: barriers, control flow, and bytes that are not instructions."""

import random
import subprocess
import sys

import pytest

from pocsnet.asm.assembler import Assembler, assemble
from pocsnet.asm.isa import ISA_NAMES, get_isa
from pocsnet.asm.isa.aarch64 import decoder as aarch64
from pocsnet.asm.isa.decoding import disassemble
from pocsnet.asm.isa.instruction import Flow
from pocsnet.asm.isa.riscv64 import decoder as riscv
from pocsnet.errors import InputError

BARRIERS = {
    "x86_64": """
        mfence; lfence; sfence; cpuid; lock addl $1, (%rax); xchg %rax, (%rbx); xadd %eax, (%rbx);
        cmpxchg %ecx, (%rbx); ldmxcsr (%rax); vstmxcsr (%rax); fldcw (%rax); fnstsw %ax; emms;
        rdtsc; rdrand %eax; endbr64; nop; nopl (%rax); xchg %ax, %ax; pause; vzeroupper;
        mov %cr3, %rax; mov %ax, %fs; push %fs; wrfsbase %rax; pushf; std; clflush (%rax);
        in $1, %al; xsave (%rax); tilezero %tmm0; xabort $1""",
    "aarch64": """
        dmb ish; isb; ldar x0, [x1]; ldapr x0, [x1]; stlr x0, [x1]; ldxr x0, [x1];
        stxr w2, x0, [x1]; cas x0, x1, [x2]; swp x0, x1, [x2]; ldadd x0, x1, [x2]; dc zva, x0;
        msr fpcr, x0; mrs x0, fpsr; mrs x0, cntvct_el0; msr tpidr_el0, x0; mrs x0, nzcv; bti c;
        paciasp; autia x0, x1; nop; add z0.s, z1.s, z2.s; ldr p0, [x0]; cntd x0; smstart;
        mov p0.b, p1.b; fmov z0.s, #1.0; ldr za[w12, 0], [x0]; cfinv; stg x0, [x1]""",
    "riscv64": """
        fence; fence.i; lr.w a0, (a1); sc.w a0, a2, (a1); amoadd.w a0, a1, (a2); frflags a0;
        fsrm a0; rdcycle a0; nop; c.nop; pause; ntl.all; cbo.zero (a0); wfi;
        vsetvli zero, a0, e32, m1, ta, ma; vadd.vv v1, v2, v3; vmv.x.s a0, v1""",
}
FLOWS = {
    "x86_64": {
        Flow.BRANCH: "jne .+6; loop .+6; jrcxz .+6; xbegin .+6",
        Flow.JUMP: "jmp .+6",
        Flow.INDIRECT: "jmp *%rax; notrack jmp *(%rax)",
        Flow.CALL: "call .+6; call *%rax",
        Flow.RETURN: "ret; rep ret; ret $8",
        Flow.SYSTEM: "syscall; int3; ud2; iretq; rep movsb; repne scasb",
    },
    "aarch64": {
        Flow.BRANCH: "b.ne .-8; cbz x0, .-8; tbnz w0, #3, .-8",
        Flow.JUMP: "b .-8",
        Flow.INDIRECT: "br x16; braa x0, x1",
        Flow.CALL: "bl .-8; blr x0; blraaz x0",
        Flow.RETURN: "ret; retaa",
        Flow.SYSTEM: "svc #0; brk #1; eret; udf #0",
    },
    "riscv64": {
        Flow.BRANCH: "bltu a0, a1, .-8; c.beqz a0, .-8",
        Flow.JUMP: "j .-8",
        Flow.INDIRECT: "jr a0; jr t0",
        Flow.CALL: "jal .-8; jalr a0",
        Flow.RETURN: "ret",
        Flow.SYSTEM: "ecall; ebreak; mret; unimp",
    },
}
UNDERSTOOD = {
    "x86_64": "mov %fs:40, %rax; prefetcht0 (%rax); fmul %st(1); movnti %eax, (%rbx); movsq",
    "aarch64": "mrs x0, tpidr_el0; prfm pldl1keep, [x0]; ldr x0, .+8; adrp x0, .",
    "riscv64": "prefetch.r 32(a0); czero.eqz a0, a1, a2; auipc a0, 0; fli.s fa0, 1.0",
}


def decoded(name, text):
    header = ".option norelax\n" if name == "riscv64" else ""
    result = assemble(f"{header}{text}\n", get_isa(name), Assembler(), preprocess=False)
    section = result.sections[result.section_names.index(b".text")]
    instructions = get_isa(name).decode(result.data[section["offset"] :][: section["size"]])
    assert len(instructions) == text.count(";") + 1
    return instructions


@pytest.mark.parametrize("name", ISA_NAMES)
def test_hidden_effects_make_a_barrier(name):
    assert [one.text for one in decoded(name, BARRIERS[name]) if not one.barrier] == []


@pytest.mark.parametrize("name", ISA_NAMES)
def test_unusual_but_plain_instructions_are_understood(name):
    assert [one.text for one in decoded(name, UNDERSTOOD[name]) if one.barrier] == []


@pytest.mark.parametrize("name", ISA_NAMES)
def test_control_flow_and_targets(name):
    for flow, text in FLOWS[name].items():
        for statement, instruction in zip(text.split(";"), decoded(name, text), strict=True):
            distance = int(statement[-2:]) if statement[-3:-2] == "." else None
            assert (instruction.flow, instruction.target) == (flow, distance), statement


@pytest.mark.parametrize("name", ISA_NAMES)
def test_any_bytes_decode_without_loss(name):
    generator = random.Random(0)
    for _ in range(3000):
        code = generator.randbytes(generator.randrange(12))
        instructions = get_isa(name).decode(code)
        assert b"".join(one.code for one in instructions) == code
        assert all(one.barrier for one in instructions if one.mnemonic == "(bad)")


@pytest.mark.parametrize("home", [aarch64, riscv])
def test_instructions_are_spelled_together_as_they_are_alone(home):
    pieces = list(home._split(random.Random(1).randbytes(200_000)))
    alone = {code: [*home._capstone.disasm_lite(code, 0, 1), (0, 0, "", "")][0] for code in pieces}
    valid = [code for code in pieces if alone[code][2]]
    for batch in (valid, pieces[:50], [valid[0][:1], *valid[:50]]):
        expected = [(code, *alone.get(code, (0, 0, "", ""))[2:]) for code in batch]
        assert list(disassemble(home._capstone, batch)) == expected


def test_instructions_are_interned_and_do_not_depend_on_their_place():
    first, _, again = decoded("x86_64", "mov 8(%rip), %rax; ret; mov 8(%rip), %rax")
    assert first is again
    assert first.pc_relative


def test_compressed_instructions_read_as_their_expansion():
    short, long = decoded("riscv64", "c.addi a0, 1; .insn i 0x13, 0, a0, a0, 1")
    assert (len(short.code), len(long.code)) == (2, 4)
    assert short.text == long.text


def test_zero_idioms_read_nothing_unless_they_keep_a_part():
    whole, vector, part = decoded(
        "x86_64", "xor %eax, %eax; vpxor %xmm1, %xmm1, %xmm0; xor %al, %al"
    )
    assert (whole.reads, vector.reads, part.reads) == (0, 0, 1)


def test_only_the_decoder_in_use_is_imported():
    program = (
        "import sys, pocsnet.asm.isa as i; i.get_isa('x86_64'); print('capstone' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


def test_an_unknown_instruction_set_is_refused():
    with pytest.raises(InputError, match="aarch64"):
        get_isa("arm64")


def test_the_adr_of_sve_names_no_address():
    [one] = decoded("aarch64", "adr z0.s, [z1.s, z2.s, lsl 2]")
    assert one.barrier and not one.pc_relative
