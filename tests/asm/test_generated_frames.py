"""Unwind tables that are right at every instruction stay so, however they are written."""

import random

import pytest
from asm.frames import first_wrong, random_function
from shuffling import read, shuffled

from pocsnet.check.equivalence import differences
from pocsnet.deps.graph import Constraints
from pocsnet.regions.references import References


@pytest.fixture(autouse=True)
def ignore_uses_of_addresses(monkeypatch):
    """These functions play with their return address, which would hold most of them whole."""
    monkeypatch.setattr(References, "_misused", lambda self: iter(()))


def accepted_orders(texts, seeds):
    """Each function with a random valid order of it, unless the checker refuses that."""
    named = (f".type f{at}, %function\nf{at}{text[1:]}" for at, text in enumerate(texts))
    program = read("".join(named))
    for seed in seeds:
        result = shuffled(program, seed)
        found = differences(program, program.reread(result), Constraints())
        if any(one.block is None for one in found):
            continue
        refused = {program.blocks[one.block].function for one in found}
        for at, part in enumerate(result.split(".type ")[1:]):
            if f"f{at}" not in refused:
                yield texts[at], "f:" + part.partition(":")[2]


@pytest.mark.parametrize("seed", range(8))
def test_every_accepted_order_unwinds(seed):
    rng = random.Random(seed)
    texts = [random_function(rng, rng.randrange(8, 40)) for _ in range(50)]
    assert not any(map(first_wrong, texts))
    pairs = [*accepted_orders(texts, range(4))]
    assert [(old, new) for old, new in pairs if first_wrong(new)] == []
    assert sum(old != new for old, new in pairs) > 100


@pytest.mark.parametrize("seed", range(2))
def test_the_checker_refuses_every_move_that_spoils_a_backtrace(seed):
    rng, tried = random.Random(seed), 0
    while tried < 60:
        text = random_function(rng, rng.randrange(8, 24))
        lines = text.splitlines(keepends=True)
        for _ in range(rng.randint(1, 2)):
            at = rng.randrange(2, len(lines) - 2)
            line = lines.pop(at)
            lines.insert(min(max(at + rng.randint(-3, 3), 2), len(lines) - 2), line)
        try:
            is_spoilt = first_wrong(changed := "".join(lines))
        except TypeError:  # it uses a register as an address that no longer is one
            continue
        if is_spoilt:
            before, tried = read(text), tried + 1
            assert differences(before, before.reread(changed), Constraints()), (text, changed)
