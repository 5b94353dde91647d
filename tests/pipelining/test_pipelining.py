"""What `--pipeline` achieves, what it leaves alone, and what it says."""

import json
import re

import pytest
from commands import EXAMPLE, pocsnet
from pipelining.forcing import IN_ORDER, forced, verdict
from pipelining.loops import random_loop
from shuffling import read
from toolchains import EACH_COMPILER, EACH_ISA, compile_to_assembly, link, run

from pocsnet.cpu import load_cpu
from pocsnet.cpu.simulate import block_cycles
from pocsnet.options import Options
from pocsnet.pipeline import schedule_program
from pocsnet.regions.errata import accesses_memory, errata_of
from pocsnet.transforms.pipelining import pipeliner
from pocsnet.transforms.plan import Obstacle

SCALE = "ldr x9, [x1], #8; mul x9, x9, x3; eor x9, x9, x9, lsr #7; str x9, [x0], #8"
CLOSING = "subs x2, x2, #1; b.ne 1b"
PIPELINE = ("--cpu", "cortex-a55", "--pipeline", "--memory", "noalias")


def pipelined(body=SCALE, closing=CLOSING, before="", cpu="cortex-a55", **options):
    """The result of the loop, and the whole."""
    text = f".globl f; f: {before}; 1: {body}; {closing}; ret\n".replace("; ", "\n")
    cpu, options = load_cpu(cpu), {"memory": "noalias", "scheduler": "list"} | options
    scheduled = schedule_program(read(text, cpu.isa), cpu, Options(pipeline=True, **options))
    [result] = (one for one in scheduled.blocks.values() if one.pipelining)
    return result, scheduled


def near_its_bounds(result):
    """No recurrence holds these loops back; a taken branch may, to three cycles."""
    return result.after <= 1.15 * max(result.pipelining.resource_bound, 3) < result.fallback.after


@pytest.mark.parametrize(
    ("body", "closing"),
    [
        (SCALE, CLOSING),
        (SCALE, "sub w2, w2, #1; cbnz w2, 1b"),
        (SCALE, "cmp x0, x2; b.lo 1b"),  # the test needs the pointer long before the store does
        ("ld1 {v16.4s}, [x0]; fmul v16.4s, v16.4s, v0.4s; st1 {v16.4s}, [x0], #16", CLOSING),
        (
            "ldr d16, [x1, x4, lsl #3]; fmul d16, d16, d0; str d16, [x0, x4, lsl #3]",
            "add x4, x4, #1; cmp x4, x2; b.ne 1b",
        ),
        ("ld1 {v16.8b}, [x1], x3; mul v16.8b, v16.8b, v0.8b; st1 {v16.8b}, [x0], x3", CLOSING),
        ("ldr x9, [x1, x2]; mul x9, x9, x3; str x9, [x0, x2]", "adds x2, x2, #8; b.ne 1b"),
        (
            "ldr s16, [x1, w4, uxtw #2]; fmul s16, s16, s0; str s16, [x0, w4, uxtw #2]",
            "add w4, w4, #1; cmp w4, w2; b.ne 1b",
        ),
    ],
)
def test_the_usual_forms_come_near_their_bounds(body, closing):
    assert near_its_bounds(pipelined(body, closing)[0])


@pytest.mark.parametrize(
    ("cpu", "before", "body", "closing"),
    [
        (
            "sifive-u74",
            "",
            "ld t0, (a1); mul t0, t0, a3; sd t0, (a0); addi a0, a0, 8; addi a1, a1, 8",
            "bne a0, a2, 1b",
        ),
        (
            "atom",
            "",
            "movsd (%rsi), %xmm4; mulsd %xmm0, %xmm4; addsd %xmm1, %xmm4; "
            "movsd %xmm4, (%rdi); add $8, %rsi; add $8, %rdi",
            "dec %rdx; jnz 1b",
        ),
        (
            "atom",
            ".intel_syntax noprefix",
            "movsd xmm0, [rsi + 8*rcx]; mulsd xmm0, xmm4; addsd xmm0, xmm5; "
            "movsd [rdi + 8*rcx], xmm0; inc rcx",
            "cmp rcx, rdx; jb 1b",
        ),
    ],
)
def test_so_do_those_of_other_instruction_sets(cpu, before, body, closing):
    assert near_its_bounds(pipelined(body, closing, before, cpu)[0])


@pytest.mark.parametrize(
    ("changes", "obstacle"),
    [
        ({"closing": "b 1b"}, Obstacle.BRANCH),
        ({"body": f"{SCALE}; dmb ish"}, Obstacle.HELD),
        ({"body": f"// pocsnet: off; {SCALE}"}, Obstacle.HELD),
        ({"body": "ldr x9, [x1], #16; str x9, [sp, #-16]!"}, Obstacle.FRAME),
        ({"body": "; ".join([SCALE] * 101)}, Obstacle.LENGTH),
        (
            {
                "before": "jrcxz 2f",
                "body": "imul (%rsi), %rax",
                "closing": "dec %rcx; jnz 1b; 2:",
                "cpu": "atom",
            },
            Obstacle.REACH,
        ),
        ({"body": "mul x0, x0, x3; mul x0, x0, x3"}, Obstacle.RECURRENCE),
        ({"body": "; ".join(f"mul v{n}.8h, v{n}.8h, v9.8h" for n in range(8))}, Obstacle.RESOURCE),
    ],
)
def test_a_loop_that_is_left_says_why(changes, obstacle):
    result, scheduled = pipelined(**changes)
    assert result.pipelining.obstacle is obstacle and "pocsnet_" not in scheduled.text


def test_a_comment_does_not_become_a_directive_and_no_extension_is_assumed():
    body = "flw fa0, (a1)\naddi a1, a1, 2 # else\naddi a1, a1, 2 # else\nfmul.s ft0, fa0, fa2"
    text = f".globl f\nf:\n1:\n{body}\nfsw ft0, (a0)\naddi a0, a0, 4\nbne a0, a2, 1b\nret\n"
    options = Options(memory="noalias", pipeline=True)
    new = schedule_program(read(text, "riscv64", "f.S"), load_cpu("sifive-u74"), options).text
    assert "_kernel:" in new and new.count("# else") == 2 and "fmv.d" not in new


def test_short_counts_limit_the_choice(monkeypatch):
    known, _ = pipelined(before="mov x2, #2")
    assert (
        known.pipelining.stages + known.pipelining.unrolling
        <= 3
        < pipelined()[0].pipelining.stages + pipelined()[0].pipelining.unrolling
    )
    monkeypatch.setattr(pipeliner, "SHORT_SLACK", -5)
    assert pipelined()[0].pipelining.obstacle is Obstacle.SHORT_COUNTS


def test_reserved_registers_are_not_borrowed():
    free = [f"x{number}" for number in range(12, 18)]
    assert set(re.findall(r"x\d+", pipelined()[1].text)) & set(free)
    result, scheduled = pipelined(reserve=tuple(free))
    assert result.code and not set(re.findall(r"x\d+", scheduled.text)) & set(free)


def test_an_erratum_is_kept_at_bay_in_every_part():
    result, scheduled = pipelined(
        SCALE.replace("mul x9, x9, x3", "ror x9, x9, #1; madd x9, x9, x3, x4"), cpu="cortex-a53"
    )
    steps, isa = scheduled.output.blocks[0].steps, scheduled.program.isa
    fragile = [place for place, step in enumerate(steps) if errata_of(step, isa)]
    assert result.code and len(fragile) > 1
    assert not any(accesses_memory(steps[place - 1]) for place in fragile)


@pytest.mark.parametrize("isa", IN_ORDER)
def test_figures_are_those_of_the_text_and_keep_their_limits(isa):
    text = "".join(random_loop(isa, f"f{seed}", seed) for seed in range(6))
    cpu, options = load_cpu(IN_ORDER[isa]), Options(memory="noalias", pipeline=True, effort=0)
    scheduled = schedule_program(read(text, isa), cpu, options)
    loops = {number: one for number, one in scheduled.blocks.items() if one.code}
    assert len(loops) >= 2
    for number, one in loops.items():
        steps, lines = (
            scheduled.output.blocks[number].steps,
            [a for a in one.code if not a.is_label],
        )
        kernel = [step for step, line in zip(steps, lines, strict=True) if line.is_kernel]
        [cycles] = block_cycles(cpu, [[a for step in kernel for a in step.instructions]], [True])
        assert max(one.pipelining[1:3]) <= cycles / one.pipelining.unrolling + 0.02
        assert cycles / one.pipelining.unrolling == pytest.approx(one.after)
        assert (
            len(steps)
            == one.pipelining.statements
            <= 4 * len(scheduled.program.blocks[number].steps) + 80
        )


def test_comments_and_line_ends_survive_and_a_result_can_be_scheduled_again():
    lines = [
        f"{one} // note {number}" for number, one in enumerate(f"{SCALE}; {CLOSING}".split("; "))
    ]
    text = "\r\n".join([".globl f", "f:", "1:", "/* at the top */", *lines, "ret", ""])
    cpu, options = load_cpu("cortex-a55"), Options(memory="noalias", pipeline=True)
    new = schedule_program(read(text), cpu, options).text
    assert "_kernel:" in new and new.count("\n") == new.count("\r\n")
    assert sorted(re.findall(r"note \d|at the top", new)) == sorted(
        re.findall(r"note \d|at the top", text)
    )
    assert (
        schedule_program(read(new + text.replace("f", "g")), cpu, options).text.count("_kernel:")
        >= 2
    )


def lines_by_mnemonic(program):
    """Each function's floating-point and multiplying instructions, with their source lines."""
    found, line = set(), None
    for statement, step in zip(program.source.statements, program.steps, strict=True):
        line = statement.text.split()[2] if statement.word == ".loc" else line
        if step and re.search("mul|add[sp]|fm|cvt", step.instructions[0].mnemonic):
            found.add((line, step.instructions[0].mnemonic))
    return found


@EACH_ISA
@EACH_COMPILER
def test_compiler_output_keeps_its_results_and_source_lines(isa, compiler, tmp_path):
    text = compile_to_assembly(isa, compiler, "loops.c", "-O2 -g -fno-inline -fPIC")
    loops = forced(program := read(text, isa), "plain", 0)
    new, objections = verdict(program, loops, "plain")
    assert objections == [] and len(loops) >= 10
    assert lines_by_mnemonic(program.reread(new)) == lines_by_mnemonic(program)
    outputs = (run(isa, link(isa, compiler, one, tmp_path / "a")) for one in (text, new))
    assert next(outputs) == next(outputs)


def test_the_commands_agree(tmp_path):
    output, report = tmp_path / "fast.s", tmp_path / "r.json"
    done = pocsnet("schedule", EXAMPLE, *PIPELINE, "-o", output, "--report", report)
    assert "pipelined: 1 of 1 loops" in done.stderr
    loop = json.loads(report.read_text())["files"][0]["blocks"][0]
    assert loop["pipelining"]["resource_bound"] == round(loop["after"]) == 14
    assert loop["timeline_after"][-1]["text"].endswith("_kernel")
    pocsnet("check", EXAMPLE, output, *PIPELINE)
    assert "give --pipeline" in pocsnet("check", EXAMPLE, output, *PIPELINE[:2], status=1).stderr
    assert b"14 from resources, 2 from recurrences" in pocsnet("explain", EXAMPLE, *PIPELINE).stdout
    assert b"Not pipelined, as " in pocsnet("explain", EXAMPLE, *PIPELINE[:3]).stdout


@pytest.mark.parametrize("memory", ["ordered", "noalias"])
def test_the_summary_says_when_the_memory_rule_holds_a_loop_back(memory):
    summary = pocsnet("schedule", EXAMPLE, *PIPELINE[:4], memory).stderr
    assert ("must wait for earlier stores: 1;" in summary) == (memory == "ordered")
    assert "left alone: 1 has one valid order" in summary
