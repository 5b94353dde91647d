import pytest
from commands import EXAMPLE, pocsnet
from cpu.timed import common_forms

from pocsnet.asm.isa import ISA_NAMES, get_isa
from pocsnet.cpu import load_cpu, shipped_names
from pocsnet.cpu.catalogue import catalogue, variants
from pocsnet.cpu.forms import form_of
from pocsnet.cpu.importer.describe import describe
from pocsnet.cpu.importer.mca import find_mca
from pocsnet.cpu.patterns import known_forms


@pytest.mark.parametrize(
    ("isa", "code", "form"),
    [
        ("aarch64", "208440f8", "ldr x, [x], imm"),
        ("aarch64", "ff0700f9", "str x, [x, imm]"),  # str xzr, [sp, #8]
        ("aarch64", "e1ffff54", "b.cond imm"),
        ("aarch64", "203c1f0e", "umov w, v.b[i]"),
        ("riscv64", "0865", "ld x, imm(x)"),
        ("riscv64", "e7800000", "jalr link, imm(x)"),
        ("x86_64", "48034c2408", "add r64, m64"),
        ("x86_64", "31c0", "xor r32, same"),
        ("x86_64", "31c8", "xor r32, r32"),
        ("x86_64", "48d1e0", "shl r64, 1"),
        ("x86_64", "f0ff00", "lock inc"),
    ],
)
def test_a_form_keeps_what_timing_depends_on(isa, code, form):
    [instruction] = get_isa(isa).decode(bytes.fromhex(code))
    assert form_of(instruction, isa) == form
    assert form in catalogue(isa)


@pytest.mark.parametrize("isa", ISA_NAMES)
def test_variants_change_registers_and_keep_the_form(isa):
    form = common_forms(isa)[0]
    found = variants(catalogue(isa)[form], isa, 500)
    assert {form_of(one, isa) for one in found} == {form}
    assert len({one.results[0] for one in found}) >= 14


@pytest.mark.needs("llvm-mca-22")
@pytest.mark.parametrize("name", ["atom", "haswell"])
def test_importing_finds_the_shipped_timings(name):
    def facts(cpu, form):
        timing = cpu.timings[form]
        paths = {slot: cpu.forwarding.get(path) for slot, path in timing.reads.items()}
        early = {slot: path and path.cycles for slot, path in paths.items()}
        return timing.latency, timing.micro_ops, timing.uses, timing.traits, timing.writes, early

    shipped = load_cpu(name)
    forms = common_forms(shipped.isa)
    cpu = describe(find_mca(name), forms)
    assert (cpu.issue_width, cpu.window) == (shipped.issue_width, shipped.window)
    assert [facts(cpu, form) for form in forms] == [facts(shipped, form) for form in forms]


@pytest.mark.needs("llvm-mca-22")
def test_an_import_says_how_far_to_trust_it(tmp_path, name="sifive-u74"):
    said = pocsnet("cpus", "import", name, "-o", tmp_path / "cpu.toml").stderr
    cpu = load_cpu(tmp_path / "cpu.toml")
    assert "not checked against hardware" in said
    assert (cpu.timings["fmul.d f, f, f"].latency, cpu.interlocks) == (7, {})


@pytest.mark.needs("llvm-mca-22")
@pytest.mark.parametrize(("name", "borrows"), [("cortex-a76", True), ("cortex-a57", False)])
def test_an_import_names_a_borrowed_model(name, borrows):
    source = describe(find_mca(name), ["add x, x, x"]).source
    assert ("another core (A57)" in source) == borrows


@pytest.mark.needs("llvm-mca-22")
def test_an_import_leaves_out_a_form_on_which_llvm_mca_hangs():
    texts = {"hangs": "aeskeygenassist xmm0, xmmword ptr [rdi], 1", "ends": "add eax, ecx"}
    assert find_mca("sapphirerapids").finishing(texts) == ["ends"]


@pytest.mark.parametrize("isa", ISA_NAMES)
def test_the_list_of_forms_is_current(isa):
    assert known_forms(isa) == list(catalogue(isa)), "run scripts/list_forms.py"


@pytest.mark.needs("llvm-mca-22")
@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["cortex-a555"], "did you mean 'cortex-a55'"),
        (["generic"], "choose with --isa"),
        (["atom", "--llvm-mca", "/absent"], "cannot run /absent"),
        (["atom", "--llvm-mca", "true"], "is not llvm-mca 22"),
        (["atom", "-o", "atom.s"], "ends in .toml"),
    ],
)
def test_a_bad_import_is_refused(words, message):
    assert message in pocsnet("cpus", "import", *words, status=2).stderr


def test_the_list_names_every_cpu():
    lines = pocsnet("cpus").stdout.decode().splitlines()
    assert [line.split()[0] for line in lines[1:]] == shipped_names()


def test_printed_timings_can_be_pasted_into_a_file(tmp_path):
    entries = pocsnet("cpus", "timing", EXAMPLE, "--cpu", "cortex-a55").stdout.decode()
    assert "ldr q, [x], imm" in entries
    (tmp_path / "mine.toml").write_text(f'format = 1\nextends = "cortex-a55"\n{entries}')
    assert load_cpu(tmp_path / "mine.toml").timings == load_cpu("cortex-a55").timings
