import os
import platform
import re
import shlex
import subprocess

import pytest
from commands import EXAMPLE, POCSNET, SHUFFLING, pocsnet
from shuffling import CPUS
from toolchains import EACH_COMPILER, PROGRAMS, driver, output_of, run

from pocsnet.cli.cc import cc
from pocsnet.cli.compiler import UnsureError, ask, through_assembly
from pocsnet.cli.steps import steps_of
from pocsnet.cli.wrapper import Wrapper

pytestmark = pytest.mark.needs("aarch64-linux-gnu-g++", "qemu-aarch64")
WRAPPER = ("cc", "--cpu", "cortex-a55", "--")
MAIN = '#include "a b.h"\nint main(void) { int unused; return saves(1, 2, 3, 4) != ANSWER; }\n'
HEADER = "long saves(long, long, long, long);\n#define ANSWER 10942\n"


@pytest.fixture
def project(tmp_path):
    (tmp_path / "main.c").write_text(MAIN)
    (tmp_path / "a b.h").write_text(HEADER)
    (tmp_path / "leaf.c").write_text("long leaf(long x) { return x; }\n")
    (tmp_path / "frames.c").write_bytes((PROGRAMS / "frames.c").read_bytes())
    (tmp_path / "blend.S").write_bytes(b'#include "empty.h"\n' + EXAMPLE.read_bytes())
    (tmp_path / "empty.h").write_text("\n")
    (tmp_path / "bad.c").write_text("int f(void) { return missing; }\n")
    (tmp_path / "flags").write_text("-O2 '-DX=a b' -c\n")
    (tmp_path / "obj").mkdir()
    return tmp_path


def wrapper_on(isa):
    return [*POCSNET, "cc", "--cpu", {"x86_64": "atom", "riscv64": "sifive-u74"}[isa], "--"]


def outcome(command, folder):
    """What a command says and which files it writes, with their content; then it is undone."""
    existing = set(folder.rglob("*"))
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)
    files = {}
    for path in set(folder.rglob("*")) - existing:
        files[str(path.relative_to(folder))] = path.read_bytes()
        path.unlink()
    return done.returncode, done.stdout, done.stderr, files


@EACH_COMPILER
@pytest.mark.parametrize(
    "arguments",
    [
        "-Wall -O2 -g -MD -MP -c main.c frames.c",
        "-Werror -O2 -g --coverage -MMD -MT x -MF obj/x.d -c frames.c -oobj/f.o",
        "@flags -x c frames.c bad.c",
        "-O2 -MD frames.c -Wall leaf.c main.c -lm -o obj/program",
        "-O2 -MD -S frames.c",
        "-g -MD -c blend.S -o obj/blend.o",
        "-O2 -shared -fPIC frames.c -o first.so -Wl,--output=second.so",
        "-O2 -shared -fPIC frames.c -o first.so -Wl,--outp=second.so",
        "-O2 -g -pipe -gsplit-dwarf --std c11 -fsave-optimization-record frames.c leaf.c main.c",
    ],
)
def test_only_the_machine_code_differs_from_the_compilers(compiler, arguments, project):
    command = [*driver("aarch64", compiler), *arguments.split()]
    *expected, expected_files = outcome(command, project)
    *actual, files = outcome([*SHUFFLING, *WRAPPER, *command], project)
    assert actual == expected
    assert files.keys() == expected_files.keys()
    changed = {name for name in files if files[name] != expected_files[name]}
    assert changed
    assert not any(name.endswith(".d") for name in changed)


@pytest.mark.needs("clang-22")
def test_a_feature_that_clang_turns_off_is_no_option(project):
    """Without the vector extension, clang passes `-target-feature -v`."""
    command = ["cc", "--cpu", "sifive-u74", "--", *driver("riscv64", "clang"), "-c", "leaf.c"]
    messages = pocsnet(*command, cwd=project).stderr
    assert "unscheduled" not in messages and "-cc1" not in messages


def test_the_cxx_driver_keeps_its_language_and_its_library(project):
    (project / "new.c").write_text("int main() { return *new int(0); }\n")
    pocsnet(*WRAPPER, "aarch64-linux-gnu-g++", "new.c", cwd=project)
    assert run("aarch64", project / "a.out") == ""


def test_debug_lines_of_a_hand_written_file_stay_right(project):
    def rows(*wrapper):
        subprocess.run(
            [*wrapper, *driver("aarch64"), "-g", "-c", "blend.S"], cwd=project, check=True
        )
        listing = output_of("aarch64-linux-gnu-objdump", "-dl", project / "blend.o").splitlines()
        return [
            (row, listing[k + 1].split(":")[1]) for k, row in enumerate(listing) if ".S:" in row
        ]

    before, after = rows(), rows(*SHUFFLING, *WRAPPER)
    assert len(before) == 12
    assert after != before
    assert sorted(after) == sorted(before)


@pytest.mark.needs("clang-22")
@pytest.mark.parametrize(
    ("command", "verdict"),
    [
        ("gcc -E leaf.c", "passed"),
        ("gcc -MM leaf.c", "passed"),
        ("gcc flags -o program", "passed"),
        ("gcc -flto=auto -c leaf.c", "unsure"),
        ("clang-22 -flto -c leaf.c", "unsure"),
        ("clang-22 -S -emit-llvm leaf.c", "unsure"),
        ("gcc -flto flags -o program", "unsure"),
        ("gcc -flto -E leaf.c", "passed"),
        ("clang-22 flags -o program", "passed"),
        ("clang-22 -c empty.h", "passed"),
        ("clang-22 -dumpmachine", "passed"),
        ("echo -c leaf.c", "unsure"),
        ("gcc -c empty.h", "passed"),
        ("gcc --version -c leaf.c", "passed"),
        ("gcc -### -c leaf.c", "passed"),
        ("gcc -c leaf.c -o /dev/null", "passed"),
        ("gcc -flto -fno-lto -c leaf.c", "scheduled"),
        ("gcc --output=z.o --compile leaf.c", "scheduled"),
        ("gcc -S leaf.c -o -", "scheduled"),
        ("clang-22 -c -- leaf.c", "scheduled"),
        ("gcc -S leaf.c -o /dev/stdout", "unsure"),
        ("gcc -c leaf.c -o absent/leaf.o", "unsure"),
        ("gcc -c -x c -", "unsure"),
        ("gcc -c leaf.c -Wa,empty.h", "unsure"),
        ("gcc -c leaf.c -Wa,-I,obj", "scheduled"),
        ("gcc -c leaf.c -o", "unsure"),
        ("gcc -c leaf.c -wrapper env", "unsure"),
        ("clang-22 -c leaf.c -MJ leaf.json", "unsure"),
        ("clang-22 -c leaf.c -o leaf.c", "unsure"),
        ("true -c leaf.c", "unsure"),
    ],
)
def test_which_calls_are_scheduled(command, verdict, project, monkeypatch, tmp_path_factory):
    monkeypatch.chdir(project)
    words, scratch = command.split(), tmp_path_factory.mktemp("scratch")
    try:
        plan = through_assembly(ask(words, scratch), words, scratch)
        found = "scheduled" if steps_of(words, plan, scratch) else "passed"
    except UnsureError:
        found = "unsure"
    assert found == verdict


@pytest.mark.parametrize(
    "arguments", ["main.c -o main.c", "-c leaf.c -o no/a.o", "-c a.c -nonsense"]
)
def test_what_the_compiler_refuses_is_refused(arguments, project):
    command = [*driver("aarch64"), *arguments.split()]
    status, *_ = actual = outcome([*POCSNET, *WRAPPER, *command], project)
    assert status == 1
    assert re.sub(r"cc\w{6}", "", str(actual)) == re.sub(
        r"cc\w{6}", "", str(outcome(command, project))
    )
    assert (project / "main.c").read_text() == MAIN


@EACH_COMPILER
def test_response_files_and_launchers_mean_what_they_mean_to_the_driver(compiler, project):
    (project / "s.c").write_text(
        '#include <stdio.h>\n#include <h.h>\nint main(void) { printf("%s %s %s", S, H, __DATE__); }'
    )
    (project / "obj/h.h").write_text("#define H T\n")
    (project / "outer").write_text(r"""-DS='"a\\\\b"' -I. @inner""")
    (project / "inner").write_text('-DT=\\"c\\ d\\"\n"s".c')
    launcher = ["env", "CPATH=obj", "SOURCE_DATE_EPOCH=0"]
    done = pocsnet(*WRAPPER, *launcher, *driver("aarch64", compiler), "@outer", cwd=project)
    assert "unscheduled" not in done.stderr
    assert run("aarch64", project / "a.out") == r"a\b c d Jan  1 1970"


@pytest.mark.parametrize(("program", "stage"), [("cc1", "-S"), ("as", "-c"), ("ld", "-shared")])
def test_a_kill_leaves_the_older_output(program, stage, project):
    # The stand-in does its job, and then kills the whole process group.
    real = output_of(*driver("aarch64"), f"-print-prog-name={program}").strip()
    (project / "obj" / program).write_text(
        f'#!/bin/sh\n{real} "$@"\ncase "$*" in *probe*) ;; *) kill -9 0;; esac\n'
    )
    (project / "obj" / program).chmod(0o755)
    (project / "out").write_text("older")
    command = [*driver("aarch64"), "-Bobj/", stage, "leaf.c", "-o", "out"]
    environment = os.environ | {"TMPDIR": str(project / "obj")}
    pocsnet(*WRAPPER, *command, status=-9, cwd=project, env=environment, start_new_session=True)
    assert (project / "out").read_text() == "older"


def test_output_and_status_of_other_calls_are_the_compilers(project):
    done = pocsnet(*WRAPPER, *driver("aarch64"), "-E", "-P", "leaf.c", cwd=project)
    assert done.stdout == (project / "leaf.c").read_bytes()
    pocsnet(*WRAPPER, "sh", "-c", "exit 7", status=7)
    assert "no-such-cc" in pocsnet(*WRAPPER, "no-such-cc", "-c", "a.c", status=2).stderr


def test_a_failed_compile_keeps_the_older_object(project):
    (project / "bad.o").write_text("older")
    pocsnet(*WRAPPER, *driver("aarch64"), "-c", "bad.c", cwd=project, status=1)
    assert (project / "bad.o").read_text() == "older"


@pytest.mark.needs("clang-22")
def test_assembly_that_the_compiler_cannot_read_back_is_left_alone(project):
    (project / "a.c").write_text("int offset; int f(void) { return offset; }\n")
    command = [*driver("x86_64", "clang"), "-masm=intel", "-c", "a.c"]
    status, _, messages, files = outcome([*POCSNET, "cc", "--cpu", "atom", "--", *command], project)
    assert (status, files) == (0, outcome(command, project)[3])
    assert "left unscheduled" in messages


@pytest.mark.needs("clang-22")
@pytest.mark.parametrize(
    ("isa", "flags", "source"),
    [
        ("x86_64", "-g", 'void f(void) { asm(".nops 5"); }'),
        ("x86_64", "-fno-verbose-asm", 'asm("{rex} ret");'),
        ("x86_64", "-masm=intel", "long r8; long f(void) { return r8; }"),
        ("x86_64", "-O2", '__attribute__((section(".data.ram"))) void f(void) {}'),
        ("riscv64", "-O2", 'asm(".option norvc"); long f(long a) { return a + 1; }'),
    ],
)
def test_clangs_own_object_is_kept_if_its_assembly_means_another(isa, flags, source, project):
    (project / "a.c").write_text(source)
    command = [*driver(isa, "clang"), flags, "-c", "a.c"]
    status, _, messages, files = outcome([*wrapper_on(isa), *command], project)
    assert (status, files) == (0, outcome(command, project)[3])
    assert re.fullmatch("pocsnet: left unscheduled: a.c: the way through assembly .*\n", messages)


@pytest.mark.needs("clang-22")
@pytest.mark.parametrize("isa", ["x86_64", "riscv64"])
def test_faithful_inline_assembly_is_scheduled_without_a_word(isa, project):
    """Clang pads x86 code and orders RISC-V attributes differently in the two objects."""
    (project / "a.cc").write_text(
        '#include <string>\nvoid f(std::string &s) { asm("nop"); s = s + s; }\n'
    )
    command = [*driver(isa, "clang"), "-O2", "-g", "-c", "a.cc"]
    status, _, messages, _ = outcome([*wrapper_on(isa), *command], project)
    assert (status, messages) == (0, "")


@pytest.mark.needs("make")
def test_it_serves_as_cc_in_make(project):
    (project / "Makefile").write_text("CFLAGS = -O2 -g\nmain: main.o frames.o leaf.o blend.o\n")
    compiler = shlex.join([*POCSNET, *WRAPPER, *driver("aarch64")])
    output_of("make", "-C", project, f"CC={compiler}")
    assert run("aarch64", project / "main") == ""


@pytest.mark.needs("cmake", "make")
def test_it_serves_as_a_launcher_in_cmake(project):
    (project / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.13)\nproject(p C)\n"
        "add_executable(main main.c frames.c leaf.c)\n"
    )
    launcher = ";".join([*SHUFFLING, "cc", "--cpu", CPUS[platform.machine()], "--"])
    built = []
    for name, flags in (("plain", []), ("wrapped", [f"-DCMAKE_C_COMPILER_LAUNCHER={launcher}"])):
        output_of("cmake", "-S", project, "-B", project / name, "-DCMAKE_C_FLAGS=-O2", *flags)
        output_of("cmake", "--build", project / name)
        assert output_of(project / name / "main") == ""
        built.append((project / name / "main").read_bytes())
    assert built[0] != built[1]


@pytest.fixture
def wrapper_for(project, monkeypatch):
    """What a command would be scheduled with."""
    chosen = []
    monkeypatch.chdir(project)
    monkeypatch.setattr(Wrapper, "run", lambda self, steps: chosen.append(self.rescheduler()))

    def wrapper_for(cpu, command):
        with pytest.raises(SystemExit):
            cc(["--cpu", cpu, "--rename", "--", *command, "-c", "leaf.c"])
        return chosen.pop()

    return wrapper_for


@pytest.mark.needs("clang-22", "x86_64-linux-gnu-gcc")
@pytest.mark.parametrize(
    ("isa", "compiler", "flags", "reserved"),
    [
        ("aarch64", "gcc", "-ffixed-x9 -fcall-saved-x10", {"x9", "x10"}),
        ("aarch64", "clang", "-ffixed-x9 -ffixed-point", {"x9"}),
        ("aarch64", "clang", "-fzero-call-used-regs=used-gpr", None),
        ("aarch64", "gcc", "-ffixed-18", None),
        ("x86_64", "gcc", "-mabi=ms", None),
    ],
)
def test_renaming_keeps_to_the_compilers_registers(isa, compiler, flags, reserved, wrapper_for):
    options = wrapper_for(CPUS[isa], [*driver(isa, compiler), *flags.split()]).options
    assert (set(options.reserve) if options.rename else None) == reserved


@EACH_COMPILER
@pytest.mark.parametrize(
    ("flag", "errata"),
    [
        ("-mfix-cortex-a53-835769", {"835769"}),
        ("-mcpu=cortex-a53", {"835769"}),
        ("-mno-fix-cortex-a53-835769", set()),
    ],
)
def test_the_compilers_workarounds_hold_for_any_cpu(compiler, flag, errata, wrapper_for):
    assert wrapper_for("cortex-a55", [*driver("aarch64", compiler), flag]).cpu.errata == errata


@pytest.mark.needs("clang-22")
def test_leaving_one_file_to_the_compiler_keeps_the_errors_of_the_next(project):
    (project / "odd.c").write_text("long rax; long f(void) { return rax; }\n")
    (project / "unused.c").write_text("int g(void) { int idle; return 0; }\n")
    words = "clang-22 --target=x86_64-linux-gnu -masm=intel -Wall -Werror -c odd.c unused.c".split()
    status, _, errors, _ = outcome([*wrapper_on("x86_64"), *words], project)
    assert status == 1
    assert "idle" in errors


@pytest.mark.needs("clang-22", "as")
@pytest.mark.parametrize(
    "flags", ["-g -fno-integrated-as", "-ftime-trace -save-stats=obj", "-ftime-trace=obj/"]
)
def test_clang_writes_the_same_files_under_the_wrapper(flags, project):
    words = ["clang-22", "-O2", *flags.split(), "-c", "frames.c", "-o", "obj/f.o"]
    plain = outcome(words, project)
    wrapped = outcome([*wrapper_on("x86_64"), *words], project)
    assert (wrapped[:3], wrapped[3].keys()) == (plain[:3], plain[3].keys())
    assert wrapped[3]["obj/f.o"] != plain[3]["obj/f.o"]


def test_a_report_does_not_replace_a_file_that_a_source_embeds(project):
    (project / "page.html").write_text("<p>mine</p>")
    (project / "w.s").write_text('.data\n.incbin "page.html"\n')
    command = [*POCSNET, "cc", "--cpu", "atom", "--report", "page.html", "--", "gcc", "-c", "w.s"]
    assert outcome(command, project)[0] == 2
    assert (project / "page.html").read_text() == "<p>mine</p>"


def test_a_linker_script_may_name_the_output(project):
    (project / "l.ld").write_text("OUTPUT(image.elf)\nSECTIONS { .text : { *(.text) } }\n")
    words = "aarch64-linux-gnu-gcc -O2 -nostdlib -static leaf.c -T l.ld".split()
    assert outcome([*POCSNET, *WRAPPER, *words], project)[3].keys() == {"image.elf"}
