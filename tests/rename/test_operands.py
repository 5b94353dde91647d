"""Whatever counts as renameable can take other registers, and is then still the same operation."""

import random
import re
import subprocess
from functools import cache

import numpy as np
import pytest
from isa.machine import EVERY_ISA, get_machine
from shuffling import read

from pocsnet.asm.isa import ISA_NAMES
from pocsnet.asm.operands import operands_of
from pocsnet.asm.step import registers_in
from pocsnet.cpu.catalogue import catalogue, variants
from pocsnet.emit.rewrite import rewrite
from pocsnet.regions.mentions import find_renameable
from pocsnet.transforms.plan import Placement

FEATURES = {
    "x86_64": "",
    "aarch64": "+all",
    "riscv64": "+m,+f,+d,+zba,+zbb,+zbc,+zbs,+zbkb,+zbkx,+zkn,+zks,+zfh,+zfa,+zicond,+zicbop,+c",
}
NO_SPELLING = re.compile(r"bswap r16|mov[sz]x r16, .16|movsxd r(16|32)")
FEWEST = {"x86_64": 4000, "aarch64": 3000, "riscv64": 250}


@cache
def every_form(name, syntax):
    """Samples of every form, as another disassembler spells them."""
    known = (one for form, one in catalogue(name).items() if not NO_SPELLING.match(form))
    forms = [one for one in known if not (one.barrier or one.flow)]
    samples = [other for one in forms for other in variants(one, name, 1)]
    # Stray prefixes would be printed as statements of their own.
    codes = [one.code for one in samples if not (one.pc_relative or one.text.startswith("rep"))]
    listing = "\n".join("[" + " ".join(f"{byte:#x}" for byte in code) + "]" for code in codes)
    options = [f"-triple={name}", f"-mattr={FEATURES[name]}", f"-output-asm-variant={syntax}"]
    # It exits with 1 after skipping undocumented encodings.
    command = ["llvm-mc-22", "--disassemble", *options]
    return subprocess.run(command, input=listing, capture_output=True, text=True).stdout


def respell(program, renameable, changes):
    plans = (
        [Placement(step, changes.get(index, {})) for step, index in enumerate(block.indices)]
        for block in program.blocks
    )
    return rewrite(program, dict(enumerate(plans)), renameable)


def other_registers(operands, convention, rng):
    """A random substitution that respects tied operands, lists and banks."""
    change, taken = {}, 0
    if members := operands.consecutive:
        first = rng.randrange(48, 60)
        is_result = set(members) <= set(operands.writes)
        change = {(register, is_result): first + place for place, register in enumerate(members)}
        taken = 15 << first
    for register, is_result in [(u, False) for u in operands.reads] + [
        (u, True) for u in operands.writes
    ]:
        if operands.tied >> register & 1 and (register, not is_result) in change:
            change[register, is_result] = change[register, not is_result]
        elif (register, is_result) not in change:
            (own,) = (registers for registers in convention.classes if registers >> register & 1)
            free = own & operands.banks.get(register, -1) & ~taken
            change[register, is_result] = rng.choice(registers_in(free))
            taken |= 1 << change[register, is_result]
    return change


@pytest.mark.needs("llvm-mc-22")
@pytest.mark.parametrize(("name", "syntax"), [*((name, 0) for name in ISA_NAMES), ("x86_64", 1)])
def test_every_form_reassembles_with_only_the_intended_registers_changed(name, syntax):
    header = ".intel_syntax noprefix\n" * syntax
    program = read(header + every_form(name, syntax), name)
    convention, rng = program.isa.abi, random.Random(0)
    renameable = find_renameable(program, has_wide_vectors=False)
    changes = {at: other_registers(one.operands, convention, rng) for at, one in renameable.items()}
    after = program.reread(respell(program, renameable, changes))

    wrong = []
    for index, change in changes.items():
        old, new = renameable[index].operands, operands_of(after.steps[index], after.isa, False)
        arrange = sorted if old.commutes else list
        reads = arrange(change[register, False] for register in old.reads)
        writes = tuple(change[register, True] for register in old.writes)
        if not new or (new.shape, arrange(new.reads), new.writes) != (old.shape, reads, writes):
            wrong.append([one.source.statements[index].text for one in (program, after)])
    assert not wrong, wrong
    assert len(changes) > FEWEST[name]


@pytest.mark.needs("llvm-mc-22")
@pytest.mark.parametrize("name", [one for one in EVERY_ISA if one.values != ("aarch64",)])
def test_sources_said_to_commute_do(name):
    program, machine = read(every_form(name, 0), name), get_machine(name)
    renameable = find_renameable(program, has_wide_vectors=False)
    swaps = {
        index: {(reads[0], False): reads[1], (reads[1], False): reads[0]}
        for index, one in renameable.items()
        if one.operands.commutes and (reads := one.operands.reads)
    }
    after = program.reread(respell(program, renameable, swaps))
    states = machine.random_states(len(swaps), np.random.default_rng(0))
    old, new = (
        machine.run([version.steps[index].instructions[0].code for index in swaps], states)[1]
        for version in (program, after)
    )
    texts = np.array([program.source.statements[index].text for index in swaps])
    assert texts[(old != new).any(axis=1)].tolist() == []
    assert len(swaps) >= 5
