import contextlib
import pickle
import tomllib
from dataclasses import asdict

import pytest
import tomli_w
from cpu.timed import random_blocks
from hypothesis import given, settings
from hypothesis import strategies as st

from pocsnet.cpu import alternatives_of, load_cpu, shipped_names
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
forwarding = { late = { cycles = 1, from = ["alu"], otherwise = -1, exact = true } }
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

[[class]]
mnemonics = "addi slli"
latency = 2
early = 1

[interlocks.slow]
after = "mul *"
delays = "addi *"
cycles = 2
exact = true

[[alternative]]
name = "A"
units = { A = 2 }
"""


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("cpus") / "mine.toml"

    def load(text):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_cpu(path)

    return load


@pytest.mark.parametrize("name", shipped_names())
def test_a_shipped_file_has_its_name_and_source(name):
    cpu = load_cpu(name)
    assert (cpu.name, bool(cpu.source)) == (name, True)
    assert pickle.loads(pickle.dumps(cpu)).digest == cpu.digest


@pytest.mark.parametrize("name", ["atom", "haswell"])
def test_an_imported_file_survives_writing(name, load):
    assert load(to_toml(load_cpu(name))).digest == load_cpu(name).digest


def test_fusions_and_errata_are_there():
    assert load_cpu("cortex-a53").errata == {"835769"}
    assert ("aese", "aesmc") in load_cpu("cortex-a55").fusions
    assert ("cmp", "jne") in load_cpu("haswell").fusions
    assert ("cmp", "js") not in load_cpu("haswell").fusions


def test_an_override_changes_only_its_keys_of_its_forms(load):
    base = load_cpu("cortex-a55")
    cpu = load(HEAD + '[[override]]\nlatency = 9\nforms = "(ldr|ldur) q, [x*]"')
    changed = {form for form in cpu.timings if cpu.timings[form] != base.timings[form]}
    assert {"ldr q, [x]", "ldur q, [x, imm]"} < changed
    assert not changed & {"ldr q, [x], imm", "ldr d, [x]"}
    assert asdict(cpu.timings["ldr q, [x]"]) == asdict(base.timings["ldr q, [x]"]) | {"latency": 9}
    assert cpu.name == "mine"


@pytest.mark.parametrize(
    ("name", "uses", "path", "network"),
    [
        ("cortex-a53", "ALU = 1, LdSt = 1, FPMDS = 1", "path2", "net1"),
        ("cortex-a55", "ALU = 1, Ld = 1, FPMAC = 1", "path3", "net2"),
        ("cortex-a55-guide", "Vec = 1, VecStore = 1", "accumulate", "long-mac"),
        ("cortex-a510", "ALU = 1, Ld = 1, VALU = 1, VMAC = 1", "path1", None),
        ("sifive-u74", "PipeAB = 1, IDiv = 1", "path1", "net1"),
        ("spacemit-x60", "IEU = 1, IEUB = 1, LS = 1", "none", None),
    ],
)
def test_a_file_of_format_1_may_use_the_old_names(name, uses, path, network, load):
    cpu = load(
        f'format = 1\nextends = "{name}"\n[[override]]\nforms = "add *"\nuses = {{ {uses} }}\n'
        f'traits = ["writes-out-of-order"]\nreads = {{ 1 = "{path}" }}\n'
        + f'bypass = {{ 1 = "{network}" }}'
        * bool(network)
    )
    assert min(block_cycles(cpu, random_blocks(name, 4))) > 0
    assert cpu.timings["add x, x, x"].reads == {"1": path}


def test_a_changed_rule_takes_the_measured_error_away(load):
    assert load(HEAD + 'name = "board"').trust == load_cpu("cortex-a55").trust
    assert "not checked" in load(HEAD + '[[override]]\nlatency = 9\nforms = "nop"').trust


def test_a_class_selects_by_mnemonics_operands_and_exceptions(load):
    cpu = load(
        'format = 2\nisa = "x86_64"\nissue_width = 1\nabbreviations.R = "r(32|64)"\n'
        '[[class]]\nlatency = 1\nmnemonics = "n(ot|eg)"\noperands = "<R>"\n'
        '[[class]]\nlatency = 2\nforms = "bswap *\\nexcept * r32\\nexcept * r16"'
    )
    assert sorted(cpu.timings) == ["bswap r64", "neg r32", "neg r64", "not r32", "not r64"]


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
        ("format = 3\nnovelty = 1", "format 3; this pocsnet reads up to 2"),
        (
            HEAD + '[[class]]\nlatency = 1\nmnemonics = "add addd"',
            r"class\[1\]: no form matches 'addd",
        ),
        (HEAD + "class = [0]", r"class\[1\]: expected a table"),
        (HEAD + '[interlocks.a]\nafter = "nop"', "interlocks.a.delays: missing"),
        (HEAD + '[[alternative]]\nname = "a"\nisa = "b"', r"alternative\[1\]: unknown key 'isa'"),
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
        for one in (cpu, *alternatives_of(cpu)):
            assert min(block_cycles(one, random_blocks("sifive-u74", 4), [True, False] * 2)) > 0


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.integers(0, len(SMALL)), st.binary(max_size=3), st.integers(0, 3))
def test_damaged_bytes_are_refused_or_read(load, place, inserted, removed):
    with contextlib.suppress(InputError):
        assert load(SMALL.encode()[:place] + inserted + SMALL.encode()[place + removed :]).isa
