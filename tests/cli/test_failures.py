"""Whatever goes wrong around a command, nothing is lost and status 1 stays `check`'s."""

import os
import signal
import subprocess
import sys
from unittest.mock import Mock

import pytest
from commands import EXAMPLE, POCSNET, pocsnet

from pocsnet import schedule_assembly
from pocsnet.cli.failures import reported_failures
from pocsnet.files import replacing
from pocsnet.workers import forked_map

A55 = ("--cpu", "cortex-a55")
TEXT = EXAMPLE.read_bytes()


def in_shell(redirections):
    return ["sh", "-c", f'exec "$@" {redirections}', "sh", *POCSNET]


@pytest.mark.parametrize(
    ("redirections", "words", "message"),
    [
        (">&-", ("cpus", "timing", EXAMPLE, *A55), "standard output: Bad file descriptor"),
        (">/dev/full", ("--help",), "standard output: No space left on device"),
        ("<&-", ("check", "-", EXAMPLE, *A55), "Bad file descriptor"),
        ("", ("schedule", EXAMPLE, *A55, "-o", "loop.s"), "loop.s: Too many levels"),
        ("", ("check", "loop.s", EXAMPLE, *A55), "loop.s: Too many levels"),
    ],
)
def test_a_broken_stream_or_link_gives_one_message(redirections, words, message, tmp_path):
    (tmp_path / "loop.s").symlink_to("loop.s")
    done = pocsnet(*words, program=in_shell(redirections), status=2, cwd=tmp_path)
    [line] = (line for line in done.stderr.splitlines() if "compiling its kernels" not in line)
    assert message in line


def test_a_reader_that_has_left_is_not_a_failed_check():
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*POCSNET, "--help"], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (2, b"pocsnet: error: standard output: Broken pipe\n")


def test_messages_never_go_to_standard_output():
    assert pocsnet("check", EXAMPLE, EXAMPLE, *A55, program=in_shell("2>&-")).stdout == b""


def kill_a_worker(_):
    list(forked_map(lambda _: os.kill(os.getpid(), signal.SIGKILL), range(9), 2))


def resolve_a_loop(folder):
    (folder / "loop").symlink_to("loop")
    (folder / "loop").resolve(strict=True)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (kill_a_worker, "a worker process was killed"),
        (resolve_a_loop, "loop: Too many levels"),
        (lambda _: bytes(sys.maxsize // 2), "out of memory"),
        (lambda _: 1 / 0, "a fault in pocsnet"),
    ],
)
def test_every_exception_ends_in_status_2(action, message, tmp_path, capsys):
    with pytest.raises(SystemExit, match=r"^2$"), reported_failures():
        action(tmp_path)
    assert message in capsys.readouterr().err.splitlines()[0]


def test_standard_output_by_name_is_appended_to(tmp_path):
    (tmp_path / "log").write_bytes(b"older\n")
    pocsnet("schedule", EXAMPLE, *A55, "-o", "/dev/stdout", program=in_shell(">>log"), cwd=tmp_path)
    assert (tmp_path / "log").read_bytes() == b"older\n" + schedule_assembly(TEXT, "cortex-a55")


@pytest.mark.parametrize(
    ("source", "output", "other"), [("d", "d/sub", "d/sub/a.s"), ("d", ".", "d/d/a.s")]
)
def test_an_output_folder_never_overwrites_an_input(source, output, other, tmp_path):
    files = {tmp_path / "d/a.s": TEXT, tmp_path / other: b"nop\n"}
    for path, content in files.items():
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)
    done = pocsnet("schedule", source, *A55, "-o", output, status=2, cwd=tmp_path)
    assert "would overwrite" in done.stderr
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == files


def test_a_read_only_output_is_refused(tmp_path):
    (path := tmp_path / "a.s").write_text("older")
    path.chmod(0o444)
    with pytest.raises(PermissionError, match="read-only"), replacing(path) as scratch:
        scratch.write_text("newer")
    assert path.read_text() == "older"


@pytest.mark.parametrize("may_chown", [True, False])
def test_a_replaced_file_keeps_its_owner(may_chown, tmp_path, monkeypatch):
    (path := tmp_path / "a.s").write_text("much older")
    if os.geteuid() == 0:
        os.chown(path, 1234, 5678)
    if not may_chown:
        monkeypatch.setattr(os, "chown", Mock(side_effect=PermissionError))
    before = path.stat()
    with replacing(path) as scratch:
        scratch.write_text("newer")
    assert (path.stat().st_uid, path.stat().st_gid) == (before.st_uid, before.st_gid)
    assert path.read_text() == "newer"


READ = {
    "a.s": '.include "inner.inc"\n.macro table n\n.include "tables/t\\n\\().inc"\n.endm\n'
    "table 3\nf: ret\n",
    "inner.inc": '.data\n.incbin "data.bin"\n.incbin "data.json"\n.text\n',
    "tables/t3.inc": ".byte 3\n",
    "data.bin": "bytes",
    "data.json": "{}",
    "profile.txt": "1 f\n",
    "own.toml": 'format = 1\nextends = "base.toml"\nname = "own"\n',
    "base.toml": 'format = 1\nextends = "cortex-a55"\nname = "base"\n',
}


@pytest.mark.parametrize(
    ("option", "output"),
    [*(("-o", name) for name in READ if name != "a.s"), ("--report", "data.json"), ("-o", "f.old")],
)
def test_an_output_replaces_no_file_that_is_read(option, output, tmp_path):
    (tmp_path / "tables").mkdir()
    files = READ | {"f.old": "an earlier result"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    words = ("schedule", "a.s", "--cpu", "own.toml", "--profile", "profile.txt", option, output)
    done = pocsnet(*words, status=2 if output in READ else 0, cwd=tmp_path)
    assert ("would overwrite" in done.stderr) == (output in READ)
    assert ((tmp_path / output).read_text() == files[output]) == (output in READ)


def test_a_file_that_is_linked_into_two_folders_takes_only_a_result_that_suits_both(tmp_path):
    text = '#include "r.h"\nf: ldr x0, [x0]\nmul x0, x0, R\nmul x2, x3, x3\nadd x0, x0, x2\nret\n'
    for name, register in (("a", "x2"), ("b", "x1")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "r.h").write_text(f"#define R {register}\n")
    (tmp_path / "a/k.S").write_text(text)
    (tmp_path / "b/k.S").symlink_to("../a/k.S")
    assert "the same file" in pocsnet("schedule", tmp_path, *A55, "--in-place", status=2).stderr
    assert (tmp_path / "a/k.S").read_text() == text
    (tmp_path / "a/r.h").write_text("#define R x1\n")
    pocsnet("schedule", tmp_path, *A55, "--in-place")
    assert (tmp_path / "a/k.S").read_text() != text
