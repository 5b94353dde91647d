"""Profiles, one report for a whole build, and ccache."""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from commands import POCSNET, SHUFFLING, pocsnet
from toolchains import EACH_COMPILER, driver, output_of

from pocsnet import InputError
from pocsnet.profiles import Profile, read_profile

pytestmark = pytest.mark.needs("aarch64-linux-gnu-g++", "readelf", "c++filt")
CPU = ("--cpu", "cortex-a55")
BODY = "ldr x0, [x1]\nadd x0, x0, #1\nldr x2, [x1, #8]\nadd x2, x2, #1\nret\n"
SOURCE = """\
long NAME(long *a, long *b) {
    int unused;
    return (a[0] * b[0] ^ a[1] * b[1]) + (a[2] * b[2] | a[3] * b[3]);
}
"""
CALL_GRAPH = """\
# Samples: 258  of event 'cycles'
# Children      Self  Command  Shared Object  Symbol
# ........  ........  .......  .............  ......
#
   100.00%     0.00%  my app   app            [.] main
            |
            ---main
               |--75.00%--ns::A<long, 2>::go
                --25.00%--leaf

    75.00%    75.00%  my app   app            [.] ns::A<long, 2>::go
    25.00%    25.00%  my app   [kernel]       [k] leaf
"""
BY_SYMBOL = """\
# Overhead  Samples  Symbol                  Shared Object  IPC   [IPC Coverage]
\x1b[31m    75,00%\x1b[m      300  [.] ns::A<long, 2>::go  app            -      -
    25,00%      100  [.] leaf@@V1            app            -      -
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("hot", "warm", "cold"):
        Path(f"{name}.c").write_text(SOURCE.replace("NAME", name))
    Path("heat").write_text("900 hot\n99 warm\n1 cold\n")
    return tmp_path


@pytest.mark.parametrize(
    "text",
    [
        CALL_GRAPH,
        BY_SYMBOL,
        "\ufeff# a note\r\n2\tns::A<long, 2>::go\r\n\r\n1e0 leaf\r\n1.0% ns::A<long, 2>::go",
    ],
)
def test_each_form_of_profile_gives_the_same_shares(text):
    Path("heat").write_bytes(text.encode())
    assert read_profile(Path("heat")).shares == {"ns::A<long, 2>::go": 0.75, "leaf": 0.25}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("5 f\nmain 12\n", "heat:2: 'main 12' is not"),
        ("1,234 f\n", "heat:1: "),
        ("-1 f\n", "heat:1: "),
        ("# Overhead  Shared Object\n  99.00%  libc.so.6\n", "heat:2: .* a row with a symbol"),
        ("PERFILE2h\0\0", "raw data"),
        ("# nothing\n0 f\n", "no function any weight"),
    ],
)
def test_a_bad_profile_is_refused_with_its_line(text, message):
    Path("heat").write_text(text)
    with pytest.raises(InputError, match=message):
        read_profile(Path("heat"))


def test_a_demangled_name_finds_its_symbol():
    profile = Profile({"ns::A<long>::go": 0.5, "_Z1fv": 0.5})
    symbols = ["_ZN2ns1AIlE2goEl", "_ZN2ns1AIiE2goEi", "_Z1fv", "go"]
    assert profile.shares_of(symbols) == {symbols[0]: 0.5, "_Z1fv": 0.5}


def test_schedule_skips_cold_functions_and_ranks_by_weighted_saving():
    bodies = {"warm": BODY, "hot": "inner: " + "mul x3, x3, x3\n" * 5 + BODY, "cold": BODY}
    text = "".join(f".globl {name}\n{name}:\n{body}" for name, body in bodies.items())
    Path("a.s").write_text(text)
    Path("heat").write_text("500 hot\n400 inner\n99 warm\n1 cold\n")
    done = pocsnet("schedule", "a.s", *CPU, "--profile", "heat", "--report", "r.json")
    assert done.stdout.decode().endswith(f"cold:\n{BODY}")
    assert done.stdout.decode().count(BODY) == 1
    assert re.findall(r"% in (\w+)", done.stderr) == ["hot", "warm"]
    report = json.loads(Path("r.json").read_text())
    blocks = {block["function"]: block for block in report["files"][0]["blocks"]}
    assert report["ranking"] == [
        {
            "function": name,
            "weight": pytest.approx(weight),
            "weighted_saving": pytest.approx(
                weight * (1 - blocks[name]["after"] / blocks[name]["before"])
            ),
            "file": "a.s",
        }
        for name, weight in (("hot", 0.9), ("warm", 0.099))
    ]
    done = pocsnet("schedule", "a.s", *CPU, "--profile", "heat", "--function", "cold")
    assert done.stdout.decode() == text
    assert "nothing is scheduled" in done.stderr


@EACH_COMPILER
@pytest.mark.parametrize("arguments", ["-c NAME.c", "-c -xc++ NAME.c", "-S NAME.c", "-c NAME.S"])
def test_a_cold_file_is_unchanged_and_does_not_load_the_scheduler(compiler, arguments):
    for name in ("hot", "cold"):
        macro = ".macro open n\n.globl \\n\n\\n:\n.endm\n"
        Path(f"{name}.S").write_text(
            f"{macro}open {name}\n" + "".join(f"neg x{n}, x{n}\n" for n in range(8)) + "ret\n"
        )
        command = [*driver("aarch64", compiler), "-Wall", "-O2", "-g", "-o", "out"]
        command += arguments.replace("NAME", name).split()
        warnings = subprocess.run(command, check=True, capture_output=True, text=True).stderr
        plain = Path("out").read_bytes()
        program = SHUFFLING if name == "hot" else [POCSNET[0], "-Ximporttime", *POCSNET[1:]]
        done = pocsnet("cc", *CPU, "--profile", "heat", "--", *command, program=program)
        assert (Path("out").read_bytes() == plain) == (name == "cold")
        assert re.sub(r"import time:.*\n", "", done.stderr) == warnings
        assert "numpy" not in done.stderr


def compile_all(*options, names=("hot", "warm", "cold")):
    wrapper = [*POCSNET, "cc", *CPU, *options, "--", *driver("aarch64"), "-O2", "-c"]
    running = [subprocess.Popen([*wrapper, f"{name}.c"]) for name in names]
    assert [process.wait() for process in running] == [0] * len(names)


def reported(name):
    text = Path(name).read_text()
    return json.loads(text.partition('json">')[2].partition("</script>")[0] or text)


@pytest.mark.parametrize("name", ["r.json", "r.html"])
def test_a_parallel_build_makes_one_report(name):
    compile_all("--report", name)
    first = reported(name)
    assert [Path(file["output"]).name for file in first["files"]] == ["cold.o", "hot.o", "warm.o"]
    assert first["before"] == sum(file["before"] for file in first["files"])
    compile_all("--report", name, names=["hot"])
    assert reported(name) == first
    compile_all("--report", name, "--profile", "heat")  # other settings start it afresh
    assert [one["function"] for one in reported(name)["ranking"]] == ["hot", "warm"]
    assert len(reported(name)["files"]) == 2


def test_a_report_of_an_earlier_release_is_added_to():
    options = {"scheduler": "learned", "effort": 1, "memory": "ordered", "rename": False}
    options |= {"reserve": [], "model": "default", "seed": 0, "functions": []}
    compile_all("--report", "r.json", names=["hot"])
    figures = {"before": 5, "after": 4, "bound": 4}
    files = [{"name": name, **figures, "blocks": []} for name in ("old.s", "hot.c (assembly)")]
    older = {"format": 1, "cpu": "cortex-a55", "model": reported("r.json")["model"]}
    Path("r.json").write_text(json.dumps(older | {"options": options, **figures, "files": files}))
    compile_all("--report", "r.json", names=["hot"])
    new, old = reported("r.json")["files"]
    assert (old, bool(new["blocks"])) == (files[0], True)


@pytest.mark.needs("ccache")
@pytest.mark.parametrize("is_link", [False, True])
def test_ccache_keeps_scheduled_objects_apart_by_their_settings(is_link, folder, monkeypatch):
    monkeypatch.setenv("CCACHE_DIR", str(folder / "cache"))
    compiler = ["ccache", *driver("aarch64")]
    if is_link:  # ccache under the compiler's name
        Path("bin").mkdir()
        Path("bin", compiler[1]).symlink_to(output_of("sh", "-c", "command -v ccache").strip())
        monkeypatch.setenv("PATH", f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}")
        del compiler[0]

    def build(wrapper):
        """The object, and whether it came from the cache."""
        output_of("ccache", "--zero-stats")
        output_of(*wrapper, *compiler, "-O2", "-c", "hot.c")
        hits = re.findall(r"_cache_hit\t(\d+)", output_of("ccache", "--print-stats"))
        return Path("hot.o").read_bytes(), "1" in hits

    wrapper = [*SHUFFLING, *shlex.split("cc --cpu cortex-a55 --profile heat --")]
    plain, _ = build([])
    scheduled, is_hit = build(wrapper)
    assert (scheduled == plain, is_hit) == (False, False)
    assert build(wrapper) == (scheduled, True)
    assert build([]) == (plain, True)
    Path("heat").write_text("1 cold\n")
    assert build(wrapper) == (plain, False)


def cached(name, cpu="cortex-a55"):
    output_of(*POCSNET, "cc", "--cpu", cpu, "--", "ccache", *driver("aarch64"), "-c", name, "-oa.o")
    return Path("a.o").read_bytes()


@pytest.mark.needs("ccache")
def test_ccache_sees_a_header_after_a_comment(folder, monkeypatch):
    monkeypatch.setenv("CCACHE_DIR", str(folder / "cache"))
    Path("a.c").write_text('/* settings */ #include "n.h"\nchar text[] = TEXT;\n')
    for text in ("first", "second"):
        Path("n.h").write_text(f'#define TEXT "{text}"\n')
        assert text.encode() in cached("a.c")


@pytest.mark.needs("ccache")
def test_ccache_sees_fences_and_the_files_that_a_cpu_extends(folder, monkeypatch):
    monkeypatch.setenv("CCACHE_DIR", str(folder / "cache"))
    monkeypatch.setenv("CCACHE_NOCPP2", "1")
    monkeypatch.setenv("CCACHE_SLOPPINESS", "include_file_mtime,include_file_ctime")
    Path("board.toml").write_text('format = 1\nextends = "base.toml"\n')
    Path("base.toml").write_text('format = 1\nextends = "cortex-a55"\n')
    Path("a.S").write_text('#include "body.h"\n')
    Path("body.h").write_text(f"// no fence\n{BODY}")
    scheduled = cached("a.S", "board.toml")
    Path("body.h").write_text(f"// pocsnet: off\n{BODY}")
    assert cached("a.S", "board.toml") == cached("a.S", "board.toml") != scheduled
    assert "direct_cache_hit\t1" in output_of("ccache", "--print-stats")
    Path("base.toml").write_text('format = 1\nextends = "absent.toml"\n')
    words = ("cc", "--cpu", "board.toml", "--", "ccache", *driver("aarch64"), "-c", "a.S", "-oa.o")
    assert "absent.toml" in pocsnet(*words, status=2).stderr


@pytest.mark.parametrize(
    ("command", "reason"), [("aarch64-linux-gnu-gcc -flto -c hot.c", "-flto"), ("echo", "-###")]
)
def test_a_call_that_passes_through_says_so(command, reason):
    message = pocsnet("cc", *CPU, "--", *command.split()).stderr
    assert re.fullmatch(f"pocsnet: left unscheduled: .*{reason}.*\n", message)
