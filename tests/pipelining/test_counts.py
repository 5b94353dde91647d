"""Pipelined loops are executed beside their originals, for every small count."""

import os

import pytest
from pipelining.forcing import IN_ORDER, forced, verdict
from pipelining.loops import random_loop
from shuffling import read
from toolchains import EACH_ISA, PROGRAMS, link, run

from pocsnet import schedule_assembly

FIRST_SEED = int(os.environ.get("POCSNET_SEED", "0"))


def functions(isa, count, first):
    names = [f"loop{number}" for number in range(count)]
    table = f".data\n.p2align 3\n.globl loops\nloops: .quad {', '.join(names)}, 0\n"
    text = "".join(random_loop(isa, name, seed) for seed, name in enumerate(names, first))
    return f'{text}{table}.section .note.GNU-stack, "", %progbits\n'


def results(isa, text, memory, program):
    flags = ["-O1", "-static", *["-DOVERLAP"] * (memory != "noalias")]
    return run(isa, link(isa, "gcc", text, program, PROGRAMS / "counts.c", *flags)).splitlines()


@EACH_ISA
@pytest.mark.parametrize("memory", ["ordered", "plain", "noalias"])
def test_any_schedule_is_proved_and_right(isa, memory, tmp_path):
    text = functions(isa, 24, 100 * FIRST_SEED + len(memory) * 10**6)
    loops = forced(program := read(text, isa), memory, FIRST_SEED)
    new, objections = verdict(program, loops, memory)
    assert objections == [] and len(loops) >= 20
    assert results(isa, new, memory, tmp_path / "b") == results(isa, text, memory, tmp_path / "a")


@EACH_ISA
def test_the_chosen_schedules_are_right(isa, tmp_path):
    text = functions(isa, 8, 100 * FIRST_SEED)
    new = schedule_assembly(text, IN_ORDER[isa], pipeline=True, memory="noalias", scheduler="list")
    assert new.count("_kernel:") >= 4
    found = [results(isa, one, "noalias", tmp_path / "a") for one in (text, new)]
    assert found[0] == found[1]
