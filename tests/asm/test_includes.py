"""Which files of a folder are parts of others."""

import pytest
from shuffling import movable, read

from pocsnet.asm import collecting
from pocsnet.asm.assembler import Assembler
from pocsnet.asm.collecting import _Collector
from pocsnet.asm.includes import included_files, read_by
from pocsnet.check.equivalence import differences
from pocsnet.deps.graph import Constraints
from pocsnet.errors import InputError


def test_any_text_file_can_be_an_includer(tmp_path):
    part, whole = tmp_path / "part.s", tmp_path / "whole.s"
    part.write_text("ret\n")
    whole.write_text("ret\n")
    (tmp_path / "main.asm").write_text('.include "part.s"\n')
    (tmp_path / "Makefile").write_text("# include everything\nall: whole.o\n")
    (tmp_path / "main.o").write_bytes(b'\0.include "whole.s"\n')
    assert included_files(tmp_path, [part, whole], Assembler()) == {part: tmp_path / "main.asm"}


USE = "f: neg x9, x9\nneg R, R\nret\n"


@pytest.fixture
def twins(tmp_path):
    """Two folders, whose headers give R different registers."""
    for folder, register in (("src", "x7"), ("inc", "x6")):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "r.h").write_text(f"R .req {register}\n")
    return tmp_path


@pytest.mark.parametrize(
    ("line", "register", "is_sure"),
    [
        ('#include "r.h"', "x7", True),
        ("#include <r.h>", "x6", True),
        ('.include "r.h"', "x6", False),
    ],
)
def test_only_a_quoted_header_is_first_looked_for_beside_the_source(line, register, is_sure, twins):
    settings = {"name": str(twins / "src/a.S"), "include": (twins / "inc",)}
    assert bool(movable(read(f"{line}\n{USE}", **settings))) == is_sure
    expanded = read(f"{line}\n{USE}", expand=True, **settings)
    assert f"neg {register}, {register}" in expanded.blocks[0].steps[1].instructions[0].text


def test_an_expansion_does_not_guess_which_file_a_header_means(twins):
    (twins / "outer.h").write_text('#include "r.h"\n')
    settings = {"name": str(twins / "src/a.S"), "include": (twins, twins / "inc")}
    assert movable(read(f"#include <outer.h>\n{USE}", **settings)) == set()
    with pytest.raises(InputError, match=r"outer\.h: its include may mean"):
        read(f"#include <outer.h>\n{USE}", expand=True, **settings)


@pytest.mark.parametrize(
    ("head", "folders", "is_same"),
    [
        ('#include "r.h"', [], True),
        ('#include "r.h"', ["src", "inc"], True),
        ('#include "r.h"', ["inc"], False),
        ('#if __has_include("r.h")\n#include "r.h"\n#else\nR .req x8\n#endif', [], False),
    ],
)
def test_a_copy_in_another_folder_must_find_the_same_headers(head, folders, is_same, twins):
    include = tuple(twins / one for one in folders)
    before = read(f"{head}\n{USE}", name=str(twins / "src/a.S"), include=include)
    after = before.reread(before.source.text, str(twins / "out/a.S"))
    assert (differences(before, after, Constraints()) == []) == is_same


CHOICE = "#ifdef OTHER\nR .req x9\n#else\nR .req x7\n#endif\n"


def test_a_linked_header_finds_its_own_beside_the_link(twins):
    (twins / "generic.h").write_text('#include "r.h"\n')
    (twins / "inc/link.h").symlink_to(twins / "generic.h")
    for text, moves in (("R .req x7\n", True), (CHOICE, False)):
        (twins / "inc/r.h").write_text(text)
        assert (
            bool(movable(read(f'#include "inc/link.h"\n{USE}', name=str(twins / "a.S")))) == moves
        )


@pytest.mark.parametrize("variable", ["CPATH", "C_INCLUDE_PATH"])
def test_the_environment_names_folders_too(variable, twins, monkeypatch):
    monkeypatch.setenv(variable, str(twins / "inc"))
    source, header = twins / "src/a.S", twins / "inc/r.h"
    source.write_text(f"#include <r.h>\n{USE}")
    assert "x6" in read(source.read_text(), name=str(source)).steps[3].instructions[0].text
    assert movable(read(source.read_text(), name=str(source)))
    assert read_by([source], [header], Assembler()) == {header: source}
    header.write_text(CHOICE)
    assert movable(read(source.read_text(), name=str(source))) == set()


def test_a_header_that_only_the_preprocessor_found_holds_the_file(twins, monkeypatch):
    monkeypatch.setattr(_Collector, "_candidates", lambda *_: [])
    assert movable(read(f'#include "r.h"\n{USE}', name=str(twins / "src/a.S"))) == set()


@pytest.mark.parametrize(
    "head",
    [
        '#define ITEM(n)\n#include "list.h"\n#undef ITEM\n#define ITEM(n) .ifdef A; n .req x9; '
        '.else; n .req x7; .endif\n#include "list.h"',
        '#define IMPORT(name) .include name\nIMPORT("choice.inc")',
        '#define SAME(x) x\nSAME(.include "choice.inc")',
        "#define SAME(x) x\nSAME(.ifdef A)\nR .req x9\nSAME(.else)\nR .req x7\nSAME(.endif)",
        "R .req x9\n#define R x7\n.macro m\n#ifdef A\n#undef R\n#endif\n.endm",
    ],
)
def test_a_choice_counts_however_it_is_brought_in(head, tmp_path):
    (tmp_path / "list.h").write_text("ITEM(R)\n")
    (tmp_path / "choice.inc").write_text(".ifdef A\nR .req x9\n.else\nR .req x7\n.endif\n")
    assert movable(read(f"{head}\ng: ret\n{USE}", name=str(tmp_path / "a.S"))) == set()


def test_includes_that_double_at_each_level_are_given_up(tmp_path, monkeypatch):
    monkeypatch.setattr(collecting, "MAX_READINGS", 50)
    for level in range(40):
        (tmp_path / f"{level}.h").write_text(f'#include "{level + 1}.h"\n' * 2)
    text = '#if 0\n#include "0.h"\n#endif\nf: ret\ng: neg x0, x0\nneg x1, x1\n'
    assert movable(read(text, name=str(tmp_path / "a.S"))) == set()


def test_a_statement_may_not_move_from_one_included_file_to_the_next(twins):
    text = '.data\n#include "a.h"\n.byte 0\n#include "b.h"\n'
    for folder, first, second in (("src", ".byte 1\n", ""), ("inc", "", ".byte 1\n")):
        (twins / folder / "a.h").write_text(first)
        (twins / folder / "b.h").write_text(second)
    before = read(text, name=str(twins / "src/a.S"))
    assert differences(before, before.reread(text, str(twins / "inc/a.S")), Constraints())


def test_the_lines_of_a_header_count_if_it_reads_them(twins):
    for folder, comment in (("src", ""), ("inc", "// a note\n")):
        (twins / folder / "r.h").write_text(f"{comment}.set N, __LINE__\n")
    before = read('#include "r.h"\nmov x0, N\n', name=str(twins / "src/a.S"))
    after = before.reread(before.source.text, str(twins / "inc/a.S"))
    assert differences(before, after, Constraints())
