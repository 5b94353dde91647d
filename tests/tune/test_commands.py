"""`tune` and `compare` as users run them. Time comes from clock.c, so the outcomes are certain."""

import os
import platform
import re
import shlex
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pytest
from commands import POCSNET, pocsnet
from shuffling import CPUS, ISAS

from pocsnet.cli.app import app
from pocsnet.tune import comparison, heat, linking, runner

HOST, SSHD = platform.machine(), "/usr/sbin/sshd"
CLOCK = shlex.quote(str(Path(__file__).with_name("clock.c")))
pytestmark = pytest.mark.needs("cc")

# A loop of independent instructions, the last of which has the byte 0x55.
LOOPS = {
    "x86_64": ("mov $300, %edi", "mov ${}, %{}", "ecx edx esi r8d eax", "dec %edi\njnz 1b"),
    "aarch64": ("mov x5, 300", "mov {1}, {0}<<3", "x4 x3 x2 x1 x0", "sub x5, x5, 1\ncbnz x5, 1b"),
    "riscv64": ("li a5, 300", "li {1}, {0}<<4", "a4 a3 a2 a1 a0", "addi a5, a5, -1\nbnez a5, 1b"),
}
# The sooner that byte comes, the less time a call takes.
BENCH = r"""#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
extern uint64_t ticks;
uint64_t kernel(void);
uint64_t bench(void) {
    const char *code = (const char *)kernel;
    ticks += 20000 + WEIGHT * ((const char *)memchr(code, 0x55, 64) - code);
    EXTRA;
    return kernel();
}
"""


def kernel(isa=HOST, reverse=False):
    start, form, registers, end = LOOPS[isa]
    body = [*map(form.format, (0x21, 0x22, 0x23, 0x24, 0x55), registers.split())]
    lines = [start, "1:", *(body[::-1] if reverse else body), end, "ret"]
    return "\n".join([".text\n.globl kernel\n.type kernel, %function\nkernel:", *lines, ""])


def words_for(isa=HOST, weight=200, extra=""):
    Path("in.s").write_text(kernel(isa))
    Path("bench.c").write_text(BENCH.replace("WEIGHT", str(weight)).replace("EXTRA", extra))
    if isa == HOST:
        return ["--bench", "bench.c", "--cc", f"cc {CLOCK}"]
    cc = f"{isa}-linux-gnu-gcc -static {CLOCK}"
    return ["--bench", "bench.c", "--cc", cc, "--run", f"echo a banner; qemu-{isa} {{}}"]


TUNE = ["tune", "in.s", "-o", "out.s", "--seconds", "0.5"]


def processes_in(folder):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            found += [line for line in [path.read_text(errors="replace")] if str(folder) in line]
    return found


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Its name needs quoting. Neither a file nor a process may stay behind in it."""
    (folder := tmp_path / "it's $scratch").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", None)
    yield folder
    wait_until(lambda: not processes_in(folder))
    assert not [*folder.iterdir()]


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs in this process, with short waits."""
    monkeypatch.setattr(comparison, "SECONDS", 0.02)
    monkeypatch.setattr(heat, "SAMPLES", 200)
    monkeypatch.setattr("pocsnet.cli.tune.announce_compilation", lambda: None)  # it would stay on

    def run(*words, status=0):
        with pytest.raises(SystemExit) as stop:
            app(words)
        printed = "".join(capsys.readouterr())
        assert stop.value.code == status, printed
        return printed

    return run


def is_improved(isa=HOST):
    old, new = kernel(isa).splitlines(), Path("out.s").read_text().splitlines()
    wanted = kernel(isa, reverse=True).splitlines()[6]
    return sorted(old) == sorted(new) and new.index(wanted) < old.index(wanted)


@pytest.mark.parametrize(
    "isa",
    [
        pytest.param(isa, marks=pytest.mark.needs(f"{isa}-linux-gnu-gcc", f"qemu-{isa}"))
        for isa in ISAS
    ],
)
def test_a_gain_is_found_confirmed_and_written(isa, command):
    words = words_for(isa)
    verdict = command(*TUNE, *words).splitlines()[-1]
    assert verdict.startswith("faster: ") and is_improved(isa)
    assert command("compare", "in.s", "out.s", *words) == f"{verdict}\n"
    pocsnet("check", "in.s", "out.s", "--cpu", CPUS[isa])


def test_compare_reports_the_saving_with_its_interval(command):
    words = words_for()
    assert command("compare", "in.s", "in.s", *words).startswith("no significant change: 0.00%")
    words = words_for(weight=0, extra="ticks += memchr(code, 0x55, 12) ? 0 : 20000")
    Path("fast.s").write_text(kernel(reverse=True))
    assert command("compare", "in.s", "fast.s", *words) == (
        "faster: 50.00% of 40 us a call saved (99% interval: 50.00% to 50.00%)\n"
    )
    assert command("compare", "fast.s", "in.s", *words).startswith("slower: -100.00% of 20 us")


def test_compare_refuses_versions_that_compute_different_things(command):
    words = words_for()
    Path("other.s").write_text(kernel().replace("85", "86"))
    assert "call 1 of bench returns" in command("compare", "in.s", "other.s", *words, status=2)


@pytest.mark.parametrize(("name", "start"), [("in.s", ".if WANTED"), ("in.S", "#if WANTED")])
def test_definitions_and_includes_reach_the_users_assembler(name, start, command):
    words = [*words_for(), "-I", "parts", "-D", "WANTED"]
    Path("parts").mkdir()
    Path("parts/empty.inc").touch()
    Path(name).write_text(f'.include "empty.inc"\n{start}\n{kernel()}{start[0]}endif\n')
    assert "faster: " in command("tune", name, *TUNE[2:], "-o", f"new{name}", *words)


def test_without_a_gain_the_input_is_written(command):
    printed = command(*TUNE, *words_for(weight=0, extra='puts("chatter")'))
    assert "unchanged" in printed and Path("out.s").read_text() == kernel()


def test_a_gain_that_normal_builds_do_not_show_is_dropped(command):
    # The search has four copies of the benchmark, and the confirmation has more.
    extra = """extern int copies_seen; static int is_seen; copies_seen += !is_seen, is_seen = 1;
        if (copies_seen > 4) ticks -= 200 * ((const char *)memchr(code, 0x55, 64) - code)"""
    printed = command(*TUNE, *words_for(extra=extra))
    assert "no significant change" in printed and Path("out.s").read_text() == kernel()


@pytest.mark.parametrize(
    ("extra", "more", "message"),
    [
        ("int x = ", (), "bench.c does not compile: "),
        ("void absent(void); absent()", (), "undefined reference to `absent'"),
        ("*(volatile int *)0 = 1", (), "bench.c: the benchmark crashed: Segmentation fault"),
        ('fputs("no data\\n", stderr); exit(3)', (), "status 3 (last message: no data)"),
        ("fork(); for (;;) pause()", (), "bench.c: the benchmark did not return within 1 s"),
        ("return 7", (), "spends no measurable time in the code of in.s"),
        ("return (uint64_t)code", (), "its value may depend on neither addresses nor the time"),
        ("", ("--function", "kernal"), "there is no function kernal; did you mean kernel?"),
        ("", ("--cc", "no-such-compiler"), "cannot run the C compiler no-such-compiler"),
        ("", ("--cc", "'"), "is not a command"),
        ("", ("--cc", f"cc -Wl,-x {CLOCK}"), "strips the symbols"),
        ("", ("--bench", "absent.c"), "absent.c: No such file"),
        ("", ("--bench", "out.s"), "would overwrite the benchmark"),
        ("", ("--run", "true"), "write {} where the executable belongs"),
        (
            "",
            ("--run", "no-such-tool {}"),
            "could not start the benchmark: it ended with status 127",
        ),
        ("", ("--run", "{} 2>&- | (head -c 32; sleep 60)"), "there was no answer for 1 s"),
        ("", ("--seconds", "nan"), "--seconds must be a positive number"),
        ("", ("-o", "in.s/out.s"), "in.s/out.s: Not a directory"),
    ],
)
def test_a_failure_gives_one_message_and_touches_nothing(
    extra, more, message, command, monkeypatch
):
    if "within" in message:
        monkeypatch.setattr(linking, "HANG_SECONDS", 1)
    if "no answer" in message:
        monkeypatch.setattr(runner, "SILENT_SECONDS", 1)
    Path("out.s").write_text("precious")
    printed = command(*TUNE, *words_for(extra=extra), *more, status=2)
    assert message in printed and printed.count("\n") == 1
    assert Path("out.s").read_text() == "precious"


def searching(*words):
    """The command, once it has begun its search."""
    process = subprocess.Popen(
        [*POCSNET, *TUNE, *words], stderr=subprocess.PIPE, text=True, start_new_session=True
    )
    assert "searching\n" in iter(process.stderr.readline, "")
    return process


def test_ctrl_c_confirms_and_writes_the_best_result_yet():
    with searching(*words_for(), "--seconds", "600") as process:
        time.sleep(1)
        os.killpg(process.pid, signal.SIGINT)  # as a terminal does
        printed = process.communicate(timeout=120)[1]
    assert process.returncode == 0, printed
    assert "stopped" in printed and is_improved()


@pytest.fixture
def ssh(tmp_path):
    """The command that logs in to a server of this test's own."""
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    Path("sshd.conf").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {tmp_path}/host\nPidFile none\nStrictModes no\n"
        f"AuthorizedKeysFile {tmp_path}/user.pub\nPasswordAuthentication no\n"
    )
    Path("known").write_text(f"[127.0.0.1]:{port} {Path('host.pub').read_text()}")
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)  # which the service would have made
    with subprocess.Popen([SSHD, "-De", "-f", "sshd.conf"], stderr=subprocess.PIPE) as server:
        try:
            assert b"listening" in server.stderr.readline()
            options = "-F none -i user -o IdentitiesOnly=yes -o UserKnownHostsFile=known"
            yield f"ssh {options} -o BatchMode=yes -p {port} 127.0.0.1"
        finally:
            server.terminate()


@pytest.mark.needs(SSHD, "ssh", "ssh-keygen")
def test_a_board_is_tuned_over_ssh_and_cleans_up_when_the_link_drops(ssh, command, tmp_path):
    board = tmp_path / "on-the-board"
    run = f"{ssh} 'cat >{board}; chmod +x {board}' <{{}} && echo $$ >client && exec {ssh} {board}"
    assert "faster: " in command(*TUNE, *words_for(), "--run", run) and is_improved()

    Path("out.s").unlink()
    with searching(*words_for(), "--run", run, "--seconds", "600") as process:
        os.kill(int(Path("client").read_text()), signal.SIGKILL)
        printed = process.communicate(timeout=120)[1]
    assert process.returncode == 2 and printed.count("\n") == 1 and "lost the connection" in printed
    wait_until(lambda: not processes_in(board))
    assert not Path("out.s").exists()


def test_it_tunes_an_expansion_unless_the_compiler_reads_the_input_otherwise():
    words = words_for()
    macro = f".macro all\n{kernel()}.endm\n"
    Path("in.s").write_text(f"{macro}#ifdef OTHER\nnop\n#endif\nall\n")
    pocsnet(*TUNE, *words, "--expand", "--cpp")
    text = Path("out.s").read_text()
    assert ".macro" not in text
    lines = [int(line) for line in re.findall(r"line (\d+): all", text)]
    assert len(lines) == kernel().count("\n")
    assert lines != sorted(lines)
    words[-1] += " -DOTHER"
    assert "would change" in pocsnet(*TUNE, *words, "--expand", "--cpp", status=2).stderr
