import os
import resource
import signal
import subprocess
import sys
from functools import partial

import pytest
from commands import EXAMPLE, POCSNET, pocsnet

import pocsnet as package
from pocsnet import pipeline
from pocsnet.files import replacing

A55 = ("--cpu", "cortex-a55")
TEXT = EXAMPLE.read_bytes()


@pytest.fixture(scope="module")
def faster():
    return package.schedule_assembly(TEXT, "cortex-a55")


def test_the_output_is_the_same_lines_faster_and_checks(faster, tmp_path):
    output = tmp_path / "with space.s"
    done = pocsnet("schedule", EXAMPLE, *A55, "-o", output)
    assert output.read_bytes() == faster != TEXT
    assert sorted(faster.splitlines()) == sorted(TEXT.splitlines())
    assert done.stdout == b""
    assert "2 blocks seen" in done.stderr and "1 changed" in done.stderr
    assert "simulated cycles" in done.stderr
    pocsnet("check", EXAMPLE, output, *A55)
    output.write_bytes(faster.replace(b"#8", b"#4"))
    assert "with space.s:" in pocsnet("check", EXAMPLE, output, *A55, status=1).stderr


def test_scheduling_needs_no_pytorch_and_no_tool_on_the_path(faster):
    code = "import sys; sys.modules['torch'] = None; from pocsnet.cli import main; main()"
    program, bare = [sys.executable, "-c", code], os.environ | {"PATH": ""}
    assert pocsnet("schedule", "-", *A55, program=program, input=TEXT, env=bare).stdout == faster
    missing = pocsnet("train", "data.parquet", "-o", "model", program=program, status=2)
    assert "pocsnet[train]" in missing.stderr
    importing = [sys.executable, "-c", code.split("from")[0] + "import pocsnet.layers"]
    assert "pocsnet[torch]" in subprocess.run(importing, capture_output=True, text=True).stderr


def test_a_plain_run_imports_nothing_that_only_an_option_needs():
    program = [sys.executable, "-Ximporttime", "-m", "pocsnet"]
    log = pocsnet("schedule", EXAMPLE, *A55, program=program).stderr
    optional = ["asm.expansion", "check.induction", "check.registers", "emit.loops", "profiles"]
    optional += ["regions.reach", "report.records", "transforms.pipelining", "transforms.rename"]
    assert " pocsnet.pipeline" in log
    assert [name for name in optional if f" pocsnet.{name}" in log] == []


def test_buffered_output_is_written_before_the_exit():
    buffered = {key: value for key, value in os.environ.items() if key != "PYTHONUNBUFFERED"}
    assert b"cycles" in pocsnet("explain", EXAMPLE, *A55, env=buffered).stdout


def test_a_run_leaves_no_telemetry_behind(faster, tmp_path):
    kept = {key: value for key, value in os.environ.items() if key not in ("CI", "XDG_CACHE_HOME")}
    kept.pop("ORT_DISABLE_TELEMETRY", None)
    pocsnet("schedule", EXAMPLE, *A55, env=kept | {"HOME": str(tmp_path)})
    assert list(tmp_path.rglob("*")) == []


def test_a_folder_is_mirrored_whatever_the_number_of_jobs(faster, tmp_path):
    names = ["a.s", "b.S", "deep/er/c.s", "deep/empty.s"]
    for name in [*names, "notes.txt"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(b"" if "empty" in name else TEXT)
    for jobs in (1, 2):
        pocsnet("schedule", tmp_path, *A55, "-o", tmp_path / "out", "--jobs", jobs)
        found = {
            str(path.relative_to(tmp_path / "out")): path.read_bytes()
            for path in (tmp_path / "out").rglob("*.*")
        }
        assert found == {name: b"" if "empty" in name else faster for name in names}


def test_threads_do_not_change_the_result(monkeypatch):
    from shuffling import read

    from pocsnet.cpu import load_cpu
    from pocsnet.options import Options

    monkeypatch.setattr(pipeline, "BATCH", 20)
    text = "".join(
        TEXT.decode().replace("blend", f"f{n}").replace("next", f"n{n}") for n in range(9)
    )
    arguments = (read(text), load_cpu("cortex-a55"), Options())
    one, many = (pipeline.schedule_program(*arguments, threads).text for threads in (1, 3))
    assert one == many != text


def test_in_place_keeps_links_and_permissions(faster, tmp_path):
    (tmp_path / "real.s").write_bytes(TEXT)
    (tmp_path / "real.s").chmod(0o640)
    (tmp_path / "link.s").symlink_to("real.s")
    pocsnet("schedule", tmp_path / "link.s", *A55, "--in-place")
    assert (tmp_path / "real.s").read_bytes() == faster
    assert (tmp_path / "real.s").stat().st_mode & 0o777 == 0o640


@pytest.mark.needs("patch")
def test_the_diff_of_one_function_applies(faster, tmp_path):
    other = TEXT.replace(b"blend", b"other").replace(b"next", b"again").rstrip()
    (tmp_path / "a b.s").write_bytes(TEXT + other)
    diff = pocsnet("schedule", "a b.s", *A55, "--diff", "--function", "blend", cwd=tmp_path).stdout
    subprocess.run(["patch", "-p0"], input=diff, cwd=tmp_path, check=True)
    assert (tmp_path / "a b.s").read_bytes() == faster + other


@pytest.mark.parametrize(
    ("content", "words", "message"),
    [
        (None, A55, "in.s: No such file"),
        (TEXT, ("--cpu", "cortex-a56"), "cortex-a55"),
        (TEXT, ("--cpu", "haswell"), "in.s: this is aarch64 assembly"),
        (b"/* a\ncomment */\nnop; nop\n\n  add x0, x1, nonsense!\n", A55, "in.s:5: "),
        (b"\x7fELF\x02\x01\x01\0\0\0", A55, "in.s: this is a binary"),
        (b'nop\n.include "absent.inc"\n', A55, "in.s:2: "),
        (b"nop\n.fill 1 << 33, 1, 1\n", A55, "past the limit"),
        (TEXT, (*A55, "--function", "blends"), "did you mean blend?"),
        (TEXT, (*A55, "--assembler", "no-such-assembler"), "cannot run the assembler"),
        (TEXT, (*A55, "--model", "no-such-model"), "no-such-model"),
        (TEXT, (*A55, "--report", "report.txt"), ".json or .html"),
        (TEXT, (*A55, "--reserve", "x9"), "no effect without rename"),
        (TEXT, (*A55, "--scheduler", "list", "--model", "gcc-x86"), "uses no model"),
    ],
    ids=range(13),
)
def test_bad_input_gets_one_message_and_touches_nothing(content, words, message, tmp_path):
    if content:
        (tmp_path / "in.s").write_bytes(content)
    (tmp_path / "out.s").write_text("older")
    done = pocsnet("schedule", "in.s", *words, "-o", "out.s", status=2, cwd=tmp_path)
    assert message in done.stderr
    assert done.stderr.count("\n") == 1
    assert (tmp_path / "out.s").read_text() == "older"


def test_one_bad_file_in_a_folder_leaves_all_of_them(tmp_path):
    (tmp_path / "good.s").write_bytes(TEXT)
    (tmp_path / "worse.s").write_bytes(TEXT + b"nonsense\n")
    assert "worse.s:22" in pocsnet("schedule", tmp_path, *A55, "--in-place", status=2).stderr
    assert (tmp_path / "good.s").read_bytes() == TEXT


def test_a_full_disk_leaves_the_input_whole(faster, tmp_path):
    # Comments are left out of the probe, so only the output runs into the limit.
    text = TEXT + b"// padding\n" * 20_000
    (tmp_path / "in.s").write_bytes(text)
    done = pocsnet(
        *("schedule", tmp_path / "in.s", *A55, "--in-place"),
        status=2,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
    )
    assert "in.s: File too large" in done.stderr
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"in.s": text}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_leaves_the_older_output(number, tmp_path):
    os.mkfifo(tmp_path / "in.s")
    (tmp_path / "out.s").write_text("older")
    command = [*POCSNET, "schedule", "in.s", *A55, "-o", "out.s"]
    listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # background jobs ignore it
    with subprocess.Popen(
        command, cwd=tmp_path, stderr=subprocess.PIPE, preexec_fn=listen
    ) as process:
        with (tmp_path / "in.s").open("wb"):  # returns once the command is reading
            process.send_signal(number)
        assert process.wait(60) == 128 + number
        assert b"Traceback" not in process.stderr.read()
    assert (tmp_path / "out.s").read_text() == "older"


def test_an_interrupted_write_leaves_no_trace(tmp_path):
    (tmp_path / "out.s").write_text("older")
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "out.s") as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["older"]


def test_an_order_that_the_checker_refuses_is_not_written(monkeypatch):
    real = pipeline.rewrite
    monkeypatch.setattr(pipeline, "rewrite", lambda *a, **k: real(*a, **k).replace("#8", "#4"))
    assert package.schedule_assembly(TEXT, "cortex-a55") == TEXT


def test_python_callers_get_text_for_text_and_clear_errors(faster):
    assert package.schedule_assembly(TEXT.decode(), "cortex-a55") == faster.decode()
    with pytest.raises(package.InputError, match="memory must be one of ordered, plain, noalias"):
        package.schedule_assembly(TEXT, "cortex-a55", memory="loose")
    with pytest.raises(package.InputError, match="reserve must be a list"):
        package.schedule_assembly(TEXT, "cortex-a55", rename=True, reserve="x18")
    with pytest.raises(package.InputError, match="no effect without rename"):
        package.schedule_assembly(TEXT, "cortex-a55", reserve=["x18"])


@pytest.mark.parametrize("words", [("check", EXAMPLE, EXAMPLE), ("cc", "gcc")])
def test_reserving_without_renaming_is_refused(words):
    assert "without rename" in pocsnet(*words, *A55, "--reserve", "x9", status=2).stderr
