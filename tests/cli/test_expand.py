import json
import subprocess
from itertools import groupby

import pytest
from commands import POCSNET, SHUFFLING, pocsnet
from toolchains import EACH_COMPILER, driver, output_of

from pocsnet import schedule_assembly

CPU = ("--cpu", "cortex-a55")
MACROS = """\
.macro square r, at
    ldr \\r, [source, #\\at]
    mul \\r, \\r, \\r
    add total, total, \\r
.endm
source .req x1
total .req x0
"""
KERNEL = """\
#include "macros.h"
.globl f
f:
    square x2, 0
    square x3, STRIDE
    square x4, 2*STRIDE
    ret
"""
NEEDS_GCC = pytest.mark.needs("aarch64-linux-gnu-gcc")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "macros.h").write_text(f"#ifndef STRIDE\n#define STRIDE 8\n#endif\n{MACROS}")
    for name in ("k.S", "k.s"):
        (tmp_path / name).write_text(KERNEL)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def mnemonics(text):
    return [word for word in text.split() if word in ("ldr", "mul", "add", "neg", "ret")]


def test_instructions_move_across_macro_calls_and_the_result_checks(folder):
    done = pocsnet("schedule", "k.S", *CPU, "--expand", "-o", "fast.s", "--report", "r.json")
    text = (folder / "fast.s").read_text()
    assert mnemonics(text)[:3].count("ldr") > 1
    assert "--expand" not in done.stderr
    assert text == schedule_assembly(KERNEL, "cortex-a55", name="k.S", expand=True)
    (block,) = json.loads((folder / "r.json").read_text())["files"][0]["blocks"]
    assert {row["line"] for row in block["timeline_after"]} == {4, 5, 6, 7}
    pocsnet("check", "k.S", "fast.s", *CPU, "--expand")
    pocsnet("check", "k.S", "k.s", *CPU, "--expand", "--cpp")
    pocsnet("check", "k.S", "fast.s", *CPU, "--expand", "-DSTRIDE=16", status=1)
    pocsnet("check", "k.S", "fast.s", *CPU, status=1)


def test_explain_and_diff_show_the_expanded_instructions():
    shown = pocsnet("explain", "k.s", *CPU, "--expand", "--cpp", "--line", 5).stdout.decode()
    assert "Line 5, mul x3, x3, x3" in " ".join(shown.split())
    rows = pocsnet("schedule", "k.S", *CPU, "--expand", "--diff").stdout.decode().splitlines()[2:]
    removed, added = (sorted(row[1:] for row in rows if row[0] == sign) for sign in "-+")
    assert removed == added != []


def test_cpp_preprocesses_without_expanding():
    assert schedule_assembly(KERNEL, "cortex-a55", name="k.s", cpp=True) == KERNEL
    assert "--cpp" in pocsnet("schedule", "k.s", *CPU, status=2).stderr


@pytest.mark.parametrize(
    "words",
    [
        "schedule k.S --cpu cortex-a55 --in-place",
        "schedule k.S --cpu cortex-a55 -o link.S",
        "schedule - --cpu cortex-a55 -o k.S",
        "schedule . --cpu cortex-a55 --in-place",
        "schedule . --cpu cortex-a55 -o .",
        "tune k.S --bench bench.c -o ./k.S",
    ],
)
def test_an_expansion_never_replaces_its_source(words, folder):
    (folder / "link.S").symlink_to("k.S")
    with (folder / "k.S").open() as source:
        done = pocsnet(*words.split(), "--expand", status=2, stdin=source)
    assert "lose its macros" in done.stderr
    assert (folder / "k.S").read_text() == KERNEL


@pytest.mark.parametrize(
    ("text", "options", "hint"),
    [
        (MACROS + "square x2, 0\nsquare x3, 8\n", "", "definitions: 2; they move only whole"),
        (".rept 4\nneg x0, x0\n.endr\n", "", "--expand schedules across them"),
        ("#ifdef A\nneg x0, x0\n#endif\n", "--expand", "as comments: 2; --cpp"),
        ("#ifdef A\nneg x0, x0\n#endif\n", "--cpp --expand", "may need a -D"),
        ("a .req x0\n# if only\nneg a, a\n.data\n.rept 4\n.byte 1\n.endr\n", "", None),
    ],
)
def test_the_summary_says_which_option_is_missing(text, options, hint):
    summary = pocsnet("schedule", "-", *CPU, *options.split(), input=text.encode()).stderr
    last = summary.splitlines()[-1]
    assert hint in last if hint else last.startswith("model:")


def built(compiler, *words, wrapper=()):
    """The rows of a disassembly, each with its source line; and the messages."""
    command = [*wrapper, *driver("aarch64", compiler), *words, "-g", "-c", "-o", "k.o"]
    messages = subprocess.run(command, check=True, capture_output=True, text=True).stderr
    rows, line = [], ""
    for row in output_of("aarch64-linux-gnu-objdump", "-dl", "k.o").splitlines():
        line = row if row[:1] == "/" else line
        rows += [(line, " ".join(row.split()[2:]))] * (":\t" in row)
    return rows, messages


WRAPPER = (*SHUFFLING, "cc", *CPU, "--")


@NEEDS_GCC
@EACH_COMPILER
@pytest.mark.parametrize("words", ["k.S -DSTRIDE=32", "a.s -Wa,-I,inc -Wa,-defsym,STRIDE=32"])
def test_cc_expands_as_the_compiler_does_and_keeps_debug_lines(compiler, words, folder):
    (folder / "inc").mkdir()
    (folder / "inc/m.inc").write_text(MACROS)
    (folder / "a.s").write_text(KERNEL.replace('#include "macros.h"', '.include "m.inc"'))
    before, _ = built(compiler, *words.split())
    after, messages = built(compiler, *words.split(), wrapper=(*POCSNET, "cc", *CPU, "--"))
    assert not messages
    assert len([*groupby(line for line, _ in after)]) > 4  # the calls are interleaved
    assert sorted(after) == sorted(before)
    assert any("#64" in text for _, text in after)


@NEEDS_GCC
@EACH_COMPILER
def test_cc_obeys_a_fence_that_the_preprocessor_removes(compiler, folder):
    (folder / "k.S").write_text(KERNEL.replace("f:", "#if 1 // pocsnet: off\n#endif\nf:"))
    assert built(compiler, "k.S", wrapper=WRAPPER) == built(compiler, "k.S")


@NEEDS_GCC
@pytest.mark.parametrize(
    ("fence", "note"), [("", "left unexpanded"), ("// pocsnet: off\n", "left unscheduled")]
)
def test_cc_falls_back_if_the_expansion_would_differ(fence, note, folder):
    counted = ".data\n.macro m\n.byte \\@\n.endm\n1: .word 0\n.rept . - 1b\nm\n.endr\n.text\n"
    code = "".join(f"neg x{n}, x{n}\n" for n in range(8))
    (folder / "k.S").write_text(counted + fence + code)
    before, _ = built("gcc", "k.S")
    after, messages = built("gcc", "k.S", wrapper=WRAPPER)
    assert f"{note}: k.S: cannot be expanded" in messages
    assert sorted(after) == sorted(before)
    assert (after == before) == bool(fence)


def test_explain_says_that_macros_hold_code_back():
    assert b"--expand schedules across them" in pocsnet("explain", "k.S", *CPU).stdout


def test_c_source_is_not_mistaken_for_assembly_that_needs_the_preprocessor(folder):
    (folder / "k.c").write_text("#include <stdint.h>\nint f(void) { return 1; }\n")
    assert "compile the file with -S" in pocsnet("schedule", "k.c", *CPU, status=2).stderr


@pytest.mark.parametrize("line", ['#include "absent.h"', '.include "absent.h"'])
def test_a_missing_include_points_to_the_option(line, folder):
    (folder / "m.S").write_text(f"{line}\nret\n")
    assert "name its folder with -I" in pocsnet("schedule", "m.S", *CPU, status=2).stderr


@pytest.mark.parametrize(
    ("line", "is_same"),
    [("#define A", True), ("#define x0 x1", False), ("#ifndef A\n#endif", False)],
)
def test_a_suffix_may_not_change_the_program(line, is_same, folder):
    (folder / "m.S").write_text(text := f"{line}\nneg x0, x0\nret\n")
    pocsnet("schedule", "m.S", *CPU, "-o", "m.s", status=0 if is_same else 2)
    assert (folder / "m.s").exists() == is_same
    (folder / "m.s").write_text(text)
    pocsnet("check", "m.S", "m.s", *CPU, status=0 if is_same else 1)
    pocsnet("check", "m.S", "m.s", *CPU, "--cpp")


@pytest.mark.parametrize(("value", "status"), [(1, 0), (2, 2)])
@pytest.mark.parametrize("place", ["out", "inc"])
def test_a_folder_may_not_change_the_program(place, value, status, folder):
    for name in ("out", "inc"):
        (folder / name).mkdir()
    for name, number in ((".", 1), (place, value)):
        (folder / name / "outer.h").write_text('#include "n.h"\n')
        (folder / name / "n.h").write_text(f"#define N {number}\n")
    (folder / "m.S").write_text('#include "outer.h"\nmov x0, N\nret\n')
    pocsnet("schedule", "m.S", *CPU, "-I", "inc", "-o", "out/m.S", status=status)
    assert (folder / "out/m.S").exists() == (not status)


def test_an_older_copy_of_an_included_file_is_replaced(folder):
    (folder / "src").mkdir()
    (folder / "src/m.S").write_text('#include "part.S"\nret\n')
    for line in ("nop\n", "neg x0, x0\n"):
        (folder / "src/part.S").write_text(line)
        pocsnet("schedule", "src", *CPU, "-o", "out")
        assert (folder / "out/part.S").read_text() == line
