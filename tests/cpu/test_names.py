import subprocess
import tomllib

import pytest
from commands import pocsnet

from pocsnet.asm.isa import ISA_NAMES
from pocsnet.cpu import load_cpu, shipped_names
from pocsnet.cpu.names import SHIPPED, core_of, other_names
from pocsnet.errors import InputError


@pytest.fixture
def host(monkeypatch):
    return lambda core: monkeypatch.setattr("llvmlite.binding.get_host_cpu_name", lambda: core)


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("raspberry-pi-3", "cortex-a53"),
        ("raspberry-pi-5", "neoverse-n1"),
        ("graviton3", "neoverse-v1"),
        ("znver5", "znver4"),
        ("cortex-a55-guide", "cortex-a55"),
    ],
)
def test_a_product_or_a_relative_gets_a_shipped_model(name, model):
    assert load_cpu(name) is load_cpu(model)


@pytest.mark.parametrize(
    ("core", "model"),
    [("cortex-a53", "cortex-a53"), ("cascadelake", "skylake-avx512"), ("grace", "neoverse-v2")],
)
def test_native_is_the_model_for_the_hosts_core(host, core, model):
    host(core)
    assert load_cpu("native") is load_cpu(model)


@pytest.mark.parametrize(
    ("name", "core", "message"),
    [
        ("apple-m2", "", "shipped for apple-m2; .*import apple-m2"),
        ("cobalt-100", "", "neoverse-n2, the core of cobalt-100; .*import neoverse-n2"),
        ("native", "carmel", "carmel, the core of this host; .*import carmel"),
        ("native", "generic", "cannot tell which CPU this host has"),
        ("Cortex_A55", "", "did you mean 'cortex-a55'"),
        ("raspberrypi3", "", "did you mean 'raspberry-pi-3'"),
    ],
)
def test_a_cpu_without_a_model_gets_both_ways_forward(host, name, core, message):
    host(core)
    with pytest.raises(InputError, match=message) as refusal:
        load_cpu(name)
    assert all(way in str(refusal.value) for way in ("cpus import", "pocsnet tune"))


def test_other_names_are_listed_and_hide_no_shipped_file():
    rows = [line.split()[:2] for line in pocsnet("cpus", "names").stdout.decode().splitlines()]
    assert (rows[1][0], dict(rows[2:])) == ("native", other_names())
    assert other_names().keys().isdisjoint(shipped_names())


@pytest.mark.needs("llvm-mca-22")
def test_every_core_can_be_imported_by_its_name():
    table = tomllib.loads((SHIPPED / "parts/names.toml").read_text())
    cores = {*table["unmodelled"].split(), *table["products"], *map(core_of, other_names())}
    known = {"cortex-a55-guide"}
    for isa in ISA_NAMES:
        command = ["llvm-mca-22", f"-mtriple={isa}", "-mcpu=help"]
        known |= {*subprocess.run(command, input="", capture_output=True, text=True).stderr.split()}
    assert cores <= known
