"""Fences in a file that is not expanded."""

import pytest
from shuffling import movable, read

OFF, ON = "// pocsnet: off", "// pocsnet: on"
WORK = "neg x1, x1|neg x2, x2"
PEEK = ".macro peek|ldr x4, [x0]|.endm"


@pytest.mark.parametrize(
    ("text", "moves"),
    [
        (f"{OFF}|nop|{ON}|{WORK}", True),
        (f"{OFF}|{OFF}|nop|{ON}|{WORK}|{ON}", False),
        (f"{OFF}|.macro m|{OFF}|nop|{ON}|.endm|{WORK}|{ON}", False),
        (f"{OFF}|#ifdef A|{ON}|#else|{WORK}|{ON}|#endif", False),
        (f"#ifdef A|{OFF}|nop|{ON}|#endif|nop|{WORK}", True),
        (f".macro begin|{OFF}|.endm|.macro end|{ON}|.endm|begin|nop|{WORK}|nop|end", False),
        (f'.include "open"|nop|{WORK}|{ON}', False),
        (f'.include "fenced"|nop|{WORK}', True),
        (f"{PEEK}|neg x1, x1|peek", True),
        (f"{OFF}|{PEEK}|{ON}|neg x1, x1|peek", False),
        (f".macro peek|{OFF}|ldr x4, [x0]|{ON}|.endm|neg x1, x1|peek", False),
        ('.include "fenced"|nop|neg x1, x1|peek', False),
        (f"{OFF}|#define PEEK ldr x4, [x0]|{ON}|neg x1, x1|PEEK", False),
    ],
)
def test_a_fence_holds_wherever_its_marks_stand(text, moves, tmp_path):
    (tmp_path / "open").write_text(f"{OFF}\n")
    (tmp_path / "fenced").write_text(f"{OFF}|{PEEK}|{ON}|".replace("|", "\n"))
    program = read(f"f:|{text}|ret|".replace("|", "\n"), name=str(tmp_path / "a.S"))
    assert ("neg x1, x1" in movable(program)) == moves


@pytest.mark.parametrize("name", ["a.s", "a.S"])
def test_fences_nest_in_an_expansion(name):
    text = f"f:|{OFF}|{OFF}|nop|{ON}|{WORK}|{ON}|neg x3, x3|neg x4, x4|ret|".replace("|", "\n")
    assert {one[-2:] for one in movable(read(text, name=name, expand=True))} == {"x3", "x4"}
