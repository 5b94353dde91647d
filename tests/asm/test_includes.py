"""Which files of a folder are parts of others."""

from pocsnet.asm.assembler import Assembler
from pocsnet.asm.includes import included_files


def test_any_text_file_can_be_an_includer(tmp_path):
    part, whole = tmp_path / "part.s", tmp_path / "whole.s"
    part.write_text("ret\n")
    whole.write_text("ret\n")
    (tmp_path / "main.asm").write_text('.include "part.s"\n')
    (tmp_path / "Makefile").write_text("# include everything\nall: whole.o\n")
    (tmp_path / "main.o").write_bytes(b'\0.include "whole.s"\n')
    assert included_files(tmp_path, [part, whole], Assembler()) == {part: tmp_path / "main.asm"}
