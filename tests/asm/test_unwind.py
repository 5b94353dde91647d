"""Hand-written unwind directives that lag, lead, or hide in macros."""

import pytest
from shuffling import movable, read, reordered, shuffled

from pocsnet.check.equivalence import differences
from pocsnet.check.unwinding import first_wrong_rule
from pocsnet.deps.graph import Constraints

MACROS = """#define ENTRY(n) n: .cfi_startproc
#define END .cfi_endproc
#define adjust(n) .cfi_adjust_cfa_offset n
#define base(r) .cfi_def_cfa_register r
"""
PUSH = "push %rbx; .cfi_adjust_cfa_offset 8; .cfi_offset %rbx, -16; call g"


def lines(text):
    return text.replace("; ", "\n") + "\n"


def function(body):
    return read(lines(f"f: .cfi_startproc; {body}; ret; .cfi_endproc"), "x86_64", "a.S")


@pytest.mark.parametrize(
    ("text", "moves"),
    [
        ("ENTRY(f); push %rbx; adjust(8); call g; @; pop %rbx; ret; END", False),
        ('f:; .include "start"; push %rbx; call g; @; pop %rbx; ret; END', False),
        ("f:; .rept 1; .cfi_startproc; .endr; push %rbx; call g; @; pop %rbx; ret; END", False),
        ("ENTRY(f); mov %rsp, %r11; base(%r11); nop; @; mov %rdi, %r11; ret; END", False),
        ("ENTRY(e); base(%r11); ret; END; ENTRY(f); nop; @; mov %rdi, %r11; ret; END", True),
        ("f: push %rbx; call g; @; pop %rbx; ret", True),
    ],
)
def test_directives_in_macros_and_includes_count(text, moves, tmp_path):
    (tmp_path / "start").write_text(".cfi_startproc\n")
    program = read(MACROS + lines(text.replace("@", "not %rax")), "x86_64", str(tmp_path / "a.S"))
    assert ("not %rax" in movable(program)) == moves


@pytest.mark.parametrize(
    ("ending", "moves"),
    [
        ("pop %rbx; .cfi_adjust_cfa_offset -8", True),
        ("pop %rbx; .cfi_restore %rbx; .cfi_def_cfa_offset 8", True),
        ("pop %rbx; .cfi_restore %rbx", False),
        ("pop %rbx; .cfi_remember_state", False),
        ("pop %rbx; .cfi_def_cfa_offset 16", False),
        ("pop %rbx; .cfi_adjust_cfa_offset 8", False),
        ("pop %rbx; #ifdef A; .cfi_adjust_cfa_offset -8; #endif", False),
        (".cfi_adjust_cfa_offset -8; pop %rbx", False),
        (".cfi_restore %rbx; mov (%rsp), %rbx", False),
    ],
)
def test_work_crosses_only_a_move_that_is_described(ending, moves):
    assert ("not %rax" in movable(function(f"{PUSH}; not %rax; {ending}"))) == moves


@pytest.mark.parametrize("start", [PUSH, "push %rbx; .cfi_adjust_cfa_offset 8"])
def test_a_rule_before_its_instruction_stays_there(start):
    rule = ".cfi_adjust_cfa_offset -8"
    program = function(f"{start}; not %rax; not %rcx; not %rdx; {rule}; pop %rbx")
    assert movable(program) >= {"not %rax", "not %rcx"}
    assert movable(program).isdisjoint({"not %rdx", "pop %rbx"})
    hoisted = program.source.text.replace(f"not %rdx\n{rule}", f"{rule}\nnot %rdx")
    assert differences(program, program.reread(hoisted), Constraints())


@pytest.mark.parametrize("call", ["", "; call g"])
def test_a_change_of_base_stays_behind_the_work_that_it_followed(call):
    start = "push %rbp; .cfi_def_cfa_offset 16; .cfi_offset %rbp, -16; mov %rsp, %rbp"
    start += f"; .cfi_def_cfa_register %rbp{call}"
    rule, leave = ".cfi_def_cfa_register %rsp", "pop %rbp; .cfi_def_cfa_offset 8"
    program = function(f"{start}; not %rax; not %rcx; not %rdx; {rule}; {leave}")
    number = len(program.blocks) - 1
    order = list(range(len(program.blocks[number].steps)))
    swapped = [*order[:-5], order[-4], order[-5], *order[-3:]]
    text = reordered(program, {number: swapped})
    assert lines(f"not %rcx; not %rax; not %rdx; {rule}; {leave}") in text
    assert not differences(program, program.reread(text), Constraints())
    for work in (f"{rule}; not %rax; not %rcx", f"not %rax; {rule}; not %rcx"):
        hoisted = function(f"{start}; {work}; not %rdx; {leave}")
        assert first_wrong_rule(program, program.blocks[-1], hoisted, hoisted.blocks[-1], order)


def test_a_store_through_the_frame_pointer_is_not_taken_for_its_save():
    start = "stp x29, x30, [sp, #-32]!; .cfi_def_cfa_offset 32; add x29, sp, #16"
    rules = ".cfi_def_cfa w29, 16; .cfi_offset w30, -24; .cfi_offset w29, -32"
    text = f"f:; .cfi_startproc; {start}; {rules}; mvn x1, x1; stur x0, [x29, #8]; brk 0"
    program = read(lines(f"{text}; .cfi_endproc"), "aarch64")
    assert (len(program.blocks), len(program.rules)) == (1, 4)


@pytest.mark.parametrize(
    ("rule", "moves"),
    [
        (".cfi_escape 0x2e, 0x10", True),
        (".cfi_escape 0x10, 0x6, 0x2, 0x73, 0", False),
        (".cfi_register %rbp, %rbx", False),
    ],
)
def test_nothing_crosses_the_loss_of_a_register_that_finds_another(rule, moves):
    assert ("not %rax" in movable(function(f"{rule}; nop; not %rax; mov %rdi, %rbx"))) == moves


@pytest.mark.parametrize("form", ["{}", ".macro table\n{}\n.endm\ntable"])
@pytest.mark.parametrize("section", [".eh_frame", ".debug_frame"])
def test_a_table_that_is_written_as_data_holds_the_file(form, section):
    table = form.format(f".section {section}\n.long f - ., 8\n.byte 0x41, 0x0e, 16")
    assert movable(read(f"f: push %rbx\nnot %r8\npop %rbx\nret\n{table}\n", "x86_64")) == set()


@pytest.mark.parametrize(("restore", "moves"), [("", False), (".cfi_restore 30", True)])
@pytest.mark.parametrize("save", [".cfi_offset 30, -16", ".cfi_rel_offset 30, 0"])
def test_nothing_sinks_to_where_a_saved_register_lies_below_the_stack(save, restore, moves):
    start = f"str x30, [sp, #-16]!; .cfi_def_cfa_offset 16; {save}; bl g"
    end = f"ldr x30, [sp], #16; {restore}; .cfi_def_cfa_offset 0; ret"
    program = read(lines(f"f: .cfi_startproc; {start}; mvn x0, x0; {end}; .cfi_endproc"))
    assert ("mvn x0, x0" in movable(program)) == moves


def test_a_save_stays_behind_the_store_of_a_copy():
    def saving(*body):
        return read(lines("; ".join(["f: .cfi_startproc", *body, "ret; .cfi_endproc"])))

    first, rule = "str x30, [sp, #16]", ".cfi_offset 30, 0"
    program = saving(first, "mov x9, x30", "str x9, [sp]", rule, "mvn x0, x0")
    assert all(lines(f"str x9, [sp]; {rule}") in shuffled(program, seed) for seed in range(10))
    hoisted = saving(first, rule, "mov x9, x30", "str x9, [sp]", "mvn x0, x0")
    assert differences(program, hoisted, Constraints())


FRAMED = "stp x29, x30, [sp, #-16]!; .cfi_def_cfa_offset 16; .cfi_offset 30, -8; mov x29, sp"
FRAMED += "; .cfi_def_cfa_register 29; str x19, [sp, #-16]!; .cfi_offset 19, -32; bl g"
SAVED = "str x30, [sp, #-16]!; .cfi_def_cfa_offset 16; .cfi_offset 30, -16; bl g"
RELEASE = "add sp, sp, #16; .cfi_restore 30; .cfi_def_cfa_offset 0"


@pytest.mark.parametrize(
    ("moves", "body"),
    [
        (False, f"{FRAMED}; @; ldr x19, [sp], #16"),
        (False, f"{FRAMED}; @; mov sp, x29"),
        (True, f"{FRAMED}; @; sub sp, sp, #16"),
        (False, f"{SAVED}; @; mov x30, x9; {RELEASE}"),
        (True, f"{SAVED}; @; ldr x30, [sp]; {RELEASE}"),
        (False, ".cfi_return_column x15; mov x15, x30; @"),
    ],
)
def test_nothing_crosses_a_step_that_decides_where_a_saved_register_is_found(moves, body):
    text = f"f: .cfi_startproc; {body.replace('@', 'mvn x0, x0')}; ret; .cfi_endproc"
    assert ("mvn x0, x0" in movable(read(lines(text)))) == moves


DROP = "add sp, sp, #16; .cfi_def_cfa_offset 0"
ENTER, LEAVE = "str x30, [sp, #-16]!", "bl g; @; ldr x30, [sp], #16; .cfi_def_cfa_offset 0"


@pytest.mark.parametrize(
    ("moves", "body"),
    [
        (False, "mov x2, x30; bl g; mov x30, x2; @"),
        (True, f"{SAVED}; mov x30, x2; @"),
        (False, f"{ENTER}; .cfi_def_cfa_offset SIZE; .cfi_offset 30, -16; {LEAVE}"),
        (False, f"{ENTER}; .cfi_def_cfa_offset 16; .cfi_offset 30, -SIZE; {LEAVE}"),
        (False, f"{ENTER}; .cfi_def_cfa_offset 16; saved 30; {LEAVE}"),
        (
            True,
            f"{ENTER}; .cfi_def_cfa_offset SIZE; .cfi_offset 30, -SIZE; {LEAVE}; .cfi_restore 30",
        ),
        (False, f"{FRAMED}; ldr x19, [sp]; add sp, sp, x9; @"),
        (True, f"{FRAMED}; @; sub sp, sp, x9"),
        (False, f"{FRAMED}; ldr x19, [sp]; resize; @"),
        (False, f"{SAVED}; @; mvn x1, x1; .cfi_restore 30; b restore"),
        (True, f"{SAVED}; @; ldr x30, [sp]; .cfi_restore 30; b restore"),
        (False, f"{SAVED}; .cfi_rel_offset 19, 8; str x19, [sp, #8]; @"),
        (False, f"{SAVED}; str x19, [sp, #8]; bl g; @; mov x19, x1; .cfi_rel_offset 19, 8"),
        (False, "@; mov x29, x1"),
        (False, f"{SAVED}; mov x9, sp; nop; @; str xzr, [x9]"),
        (True, f"{SAVED}; mov x9, sp; bl g; @; str xzr, [x9]"),
        (False, f"{SAVED}; ldr x30, [sp]; nop; @; {DROP}; 1: .cfi_restore 30"),
        (True, f"{SAVED}; ldr x30, [sp]; nop; @; {DROP}; .cfi_restore 30"),
        (False, f"{SAVED}; @; str xzr, [sp]"),
        (True, f"{SAVED}; @; str xzr, [sp, #8]"),
        (False, f"{FRAMED}; @; str xzr, [sp, #24]"),
        (True, f"{FRAMED}; @; str xzr, [sp, #8]"),
        (False, f"{SAVED}; .cfi_offset 29, -8; add x29, sp, #8; bl g; @; str xzr, [x29, #-8]"),
        (False, f"{SAVED}; @; mvn x1, x1" + "; .cfi_adjust_cfa_offset 16; sub sp, sp, #16" * 3),
    ],
)
def test_code_is_held_where_the_place_of_the_return_address_is_in_doubt(moves, body):
    head = ".equ SIZE, 16; .macro saved r; .cfi_offset \\r, -16; .endm"
    head += "; .macro resize; sub sp, sp, #16; add sp, sp, x9; .endm"
    text = f"{head}; f: .cfi_startproc; {body.replace('@', 'mvn x0, x0')}; ret; .cfi_endproc"
    assert ("mvn x0, x0" in movable(read(lines(text)))) == moves


def test_no_save_overtakes_a_late_rule_for_the_frame():
    prologue = "str d8, [sp, #-32]!; stp x29, x30, [sp, #16]; add x29, sp, #16"
    prologue += "; .cfi_def_cfa w29, 16; .cfi_offset w30, -8; .cfi_offset w29, -16"
    program = read(
        lines(f"f: .cfi_startproc; {prologue}; mvn x0, x0; mvn x1, x1; ret; .cfi_endproc")
    )
    assert movable(program) == {"mvn x0, x0", "mvn x1, x1"}
    assert all(lines(prologue) in shuffled(program, seed) for seed in range(10))


@pytest.mark.parametrize(
    ("start", "moved", "rule"),
    [
        (f"{SAVED}; str x29, [sp, #8]", "mov x29, x1", ".cfi_offset 29, -8"),
        (f"{FRAMED}; ldr x19, [sp]", "add sp, sp, #16", ".cfi_restore 19"),
    ],
)
def test_no_step_comes_to_run_under_a_rule_that_is_outdated(start, moved, rule):
    before, after = (
        read(lines(f"f: .cfi_startproc; {start}; {middle}; {rule}; ret; .cfi_endproc"))
        for middle in (f"mvn x0, x0; {moved}", f"{moved}; mvn x0, x0")
    )
    assert first_wrong_rule(before, before.blocks[-1], after, after.blocks[-1], [0, 2, 1, 3])
    assert not first_wrong_rule(after, after.blocks[-1], before, before.blocks[-1], [0, 2, 1, 3])


def test_a_save_to_a_second_slot_stays_ahead_of_the_reuse_of_the_first():
    move = "str x30, [sp, #8]; .cfi_offset 30, -8"
    body = f"{SAVED}; mov x29, sp; .cfi_def_cfa_register 29; {move}; str xzr, [sp]; mvn x0, x0"
    program = read(lines(f"f: .cfi_startproc; .cfi_undefined 29; {body}; ret; .cfi_endproc"))
    assert all(lines(move) in shuffled(program, seed) for seed in range(20))
    assert ".cfi_offset 30, -8" not in {program.source.statements[at].text for at in program.rules}


@pytest.mark.parametrize(
    ("inner", "moves"), [("", True), (".cfi_startproc; ret; .cfi_endproc;", False)]
)
def test_a_function_inside_another_leaves_the_outer_frame_in_doubt(inner, moves):
    helper = f'.pushsection .text.helper, "ax"; {inner} .popsection'
    text = f"f: .cfi_startproc; {FRAMED}; {helper}; nop; mvn x0, x0; mvn x1, x1; ret; .cfi_endproc"
    assert bool(movable(read(lines(text))) & {"mvn x0, x0"}) == moves
