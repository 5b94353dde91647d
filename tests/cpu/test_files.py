import contextlib
import pickle
import tomllib
from dataclasses import asdict

import pytest
import tomli_w
from cpu.timed import random_blocks
from hypothesis import given, settings
from hypothesis import strategies as st

from pocsnet.cpu import load_cpu, shipped_names
from pocsnet.cpu.reader import MOST_BYTES
from pocsnet.cpu.simulate import block_cycles
from pocsnet.cpu.writer import to_toml
from pocsnet.errors import InputError

HEAD = 'format = 1\nextends = "cortex-a55"\n'
SMALL = """
format = 1
isa = "riscv64"
issue_width = 2
window = 8
retire_width = 2
fusions = [["lui", "addi addiw"]]
errata = ["835769"]
units = { A = 1, B = 2 }
groups = { AB = ["A", "B"] }
queues = { Q = { size = 4, units = ["A", "B"] } }
forwarding = { late = { cycles = 1, from = ["alu"] } }
default = { latency = 2, uses = { A = 1 } }

[[timing]]
latency = 3
micro_ops = 2
uses = { AB = 1, A = 2 }
traits = ["ends-group"]
reads = { 1 = "late", 2 = "none" }
writes = { 1 = 2 }
bypass = { 1 = "alu" }
forms = '''
add x, x, x
mul x, x, x
'''

[[override]]
latency = 4
forms = "(mul|div) *"
"""


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("cpus") / "mine.toml"

    def load(text):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_cpu(path)

    return load


@pytest.mark.parametrize("name", shipped_names())
def test_a_shipped_file_has_its_name_and_source_and_survives_writing(name, load):
    cpu = load_cpu(name)
    assert cpu.name == name
    assert "llvm-mca 22" in cpu.source or "SLOTHY" in cpu.source
    again = load(to_toml(cpu))
    assert vars(again) == vars(cpu) == vars(pickle.loads(pickle.dumps(cpu)))


def test_fusions_and_errata_are_there():
    assert load_cpu("cortex-a53").errata == {"835769"}
    assert ("aese", "aesmc") in load_cpu("cortex-a55").fusions
    assert ("cmp", "jne") in load_cpu("haswell").fusions
    assert ("cmp", "js") not in load_cpu("haswell").fusions


def test_an_unknown_name_gets_suggestions():
    with pytest.raises(InputError, match="did you mean 'cortex-a55'"):
        load_cpu("Cortex_A55")


def test_an_override_changes_only_its_keys_of_its_forms(load):
    base = load_cpu("cortex-a55")
    cpu = load(HEAD + '[[override]]\nlatency = 9\nforms = "(ldr|ldur) q, [x*]"')
    changed = {form for form in cpu.timings if cpu.timings[form] != base.timings[form]}
    assert {"ldr q, [x]", "ldur q, [x, imm]"} < changed
    assert not changed & {"ldr q, [x], imm", "ldr d, [x]"}
    assert asdict(cpu.timings["ldr q, [x]"]) == asdict(base.timings["ldr q, [x]"]) | {"latency": 9}
    assert cpu.name == "mine"


def test_the_guide_differs_from_llvm_where_the_guide_does():
    llvm, guide = load_cpu("cortex-a55").timings, load_cpu("cortex-a55-guide").timings
    assert [max(one["ldr q, [x]"].uses.values()) for one in (llvm, guide)] == [1, 2]
    assert guide["smlal v.4s, v.4h, v.4h"].reads == {"1": "accumulate"}
    assert guide["fdiv d, d, d"] == llvm["fdiv d, d, d"]


def test_a_file_extends_its_neighbour_but_not_itself(tmp_path):
    (tmp_path / "base.toml").write_text(SMALL)
    (tmp_path / "wide.toml").write_text('format = 1\nextends = "base.toml"\nissue_width = 4')
    (tmp_path / "own.toml").write_text('format = 1\nextends = "own.toml"')
    wide = load_cpu(tmp_path / "wide.toml")
    assert (wide.issue_width, wide.timings["mul x, x, x"].latency) == (4, 4)
    with pytest.raises(InputError, match="circle"):
        load_cpu(tmp_path / "own.toml")


def test_line_ends_and_byte_order_marks_change_nothing(load):
    assert vars(load("\ufeff" + SMALL.replace("\n", "\r\n"))) == vars(load(SMALL))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "format: missing"),
        ("format = 2\nnovelty = 1", "format 2; this pocsnet reads format 1"),
        ("format = ", "not a CPU file"),
        (b"\xff\xfe\x00", "not a CPU file"),
        pytest.param("#" * (MOST_BYTES + 1), "at most 4,000,000 bytes", id="too long"),
        pytest.param("a = " + "[" * 5000, "not a CPU file", id="too deep"),
        (HEAD + "isue_width = 1", "did you mean 'issue_width'"),
        (HEAD + "issue_width = 0", "issue_width: must be from 1 to 64"),
        (HEAD + "issue_width = true", "issue_width: expected a whole number"),
        (HEAD + 'isa = "x86_64"', "it extends is aarch64"),
        (HEAD + 'groups = { G = ["Alu"] }', r"groups.G\[1\]: unknown unit 'Alu'"),
        (HEAD + 'groups = { ALU = ["B"] }', "both a unit and a group"),
        (HEAD + 'errata = ["835796"]', "unknown erratum '835796'.*did you mean '835769'"),
        (HEAD + 'fusions = [["aese"]]', "expected two strings"),
        (HEAD + '[[override]]\nforms = "ldr q [x]"', r"did you mean 'ldr q, \[x\]'"),
        (HEAD + '[[override]]\nforms = "*a*a*a*b"', "at most 3"),
        (HEAD + '[[override]]\nforms = "*"\nreads = { 1 = "x" }', "unknown forwarding path"),
        (HEAD + '[[timing]]\nforms = "nop"', r"timing\[1\].latency: missing"),
        (HEAD + '[[timing]]\nforms = "nop"\nlatency = 1\n' * 2, "already has a timing"),
        ('format = 1\nextends = "absent.toml"', "extends: .*absent.toml: No such file"),
    ],
)
def test_a_mistake_is_named_with_its_place(load, text, message):
    with pytest.raises(InputError, match=f"mine.toml: .*{message}"):
        load(text)


def places(value):
    """Each (container, key) inside a document."""
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


WORDS = st.sampled_from(["A", "B", "AB", "late", "alu", "none", "1", "*", "", "forms", "(|)"])
VALUES = st.recursive(
    st.integers(-2, 70) | st.integers() | st.booleans() | st.floats() | WORDS | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=4,
)


@settings(max_examples=500, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_any_file_is_refused_or_can_be_simulated(load, data):
    document = tomllib.loads(SMALL)
    for _ in range(data.draw(st.integers(1, 2))):
        options = list(places(document))
        container, key = options[data.draw(st.integers(0, len(options) - 1))]
        if data.draw(st.integers(0, 4)):
            is_number = isinstance(container[key], int) and data.draw(st.booleans())
            container[key] = data.draw(st.integers(0, 70) if is_number else VALUES)
        else:
            del container[key]
    with contextlib.suppress(InputError):
        cpu = load(tomli_w.dumps(document))
        assert min(block_cycles(cpu, random_blocks("sifive-u74", 4), [True, False] * 2)) > 0


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.integers(0, len(SMALL)), st.binary(max_size=3), st.integers(0, 3))
def test_damaged_bytes_are_refused_or_read(load, place, inserted, removed):
    with contextlib.suppress(InputError):
        assert load(SMALL.encode()[:place] + inserted + SMALL.encode()[place + removed :]).isa
