"""Which files of a folder are parts of others."""

import pytest
from shuffling import movable, read

from pocsnet.asm.assembler import Assembler
from pocsnet.asm.includes import included_files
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
