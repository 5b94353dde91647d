"""Rules of the design that imports alone do not show."""

import ast
import re
from pathlib import Path

from shuffling import read

import pocsnet
from pocsnet.asm.isa import ISA_NAMES
from pocsnet.deps.edges import carried_edges

ROOT = Path(pocsnet.__file__).parent
# BHive's blocks and the paper's experiment are x86-64 by definition.
EXEMPT = ("asm/isa/", "training/data/listings.py", "training/reproduce/")
MNEMONICS = "adrp auipc jalr jmp ldr ldp lea madd movz pcrel_hi rip xmm[0-9]* aese 835769".split()


def test_only_a_target_names_its_instruction_set_or_mnemonics():
    telltale = re.compile(rf"\b({'|'.join([*ISA_NAMES, *MNEMONICS])})\b")
    for path in ROOT.rglob("*.py"):
        if not path.relative_to(ROOT).as_posix().startswith(EXEMPT):
            nodes = [*ast.walk(ast.parse(path.read_text()))]
            docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
            constants = (one for one in nodes if isinstance(one, ast.Constant))
            texts = (str(one.value) for one in constants if one not in docstrings)
            assert not [*filter(telltale.search, texts)], path


LOOP = "1:\nldr x2, [x0], #8\nadd x3, x3, x2\ncbnz x2, 1b\n"


def test_edges_lead_into_the_next_iteration():
    program = read(LOOP)
    assert sorted(carried_edges(program.blocks[0].steps, program.isa)) == [
        (0, 0, "read after write of x0", 1),
        (1, 0, "write after read of x2", 1),
        (1, 1, "read after write of x3", 1),
    ]
