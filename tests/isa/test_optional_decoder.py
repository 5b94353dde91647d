"""Hosts that are not x86-64 get no iced-x86 unless they ask for it."""

import re
import subprocess
import sys

import pytest
from commands import EXAMPLE, pocsnet

_HIDDEN = "import sys; sys.modules['iced_x86'] = None; from pocsnet.cli import main; main()"
WITHOUT = [sys.executable, "-c", _HIDDEN]


def test_only_x86_input_needs_the_extra():
    pocsnet("check", EXAMPLE, EXAMPLE, "--cpu", "cortex-a53", program=WITHOUT)
    assert b"haswell" in pocsnet("cpus", program=WITHOUT).stdout
    done = pocsnet("check", EXAMPLE, EXAMPLE, "--cpu", "haswell", program=WITHOUT, status=2)
    assert "pocsnet[x86]" in done.stderr


@pytest.mark.parametrize("name", ["code.s", "code.o"])
@pytest.mark.needs("clang-22")
def test_mining_names_the_file_that_needs_the_extra(name, tmp_path):
    (tmp_path / "code.s").write_text("pushq %rax\npushq %rcx\nret\n")
    subprocess.run(["clang-22", "--target=x86_64-linux", "-c", "code.s"], cwd=tmp_path, check=True)
    done = pocsnet("dataset", "mine", name, "-o", "a", program=WITHOUT, status=2, cwd=tmp_path)
    assert re.search(rf"skipped {name}:.*pocsnet\[x86\]", done.stderr)


def test_a_mistake_in_other_code_is_not_blamed_on_the_extra(tmp_path):
    (bad := tmp_path / "bad.s").write_text("addd x0, x0, x0\n")
    done = pocsnet("check", bad, bad, "--cpu", "cortex-a55", program=WITHOUT, status=2)
    assert "bad.s:1" in done.stderr
    assert "pocsnet[x86]" not in done.stderr
