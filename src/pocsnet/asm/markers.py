"""Line markers, from which an assembler takes the debug lines of a hand-written file."""

import re

from pocsnet.asm.source import Kind, Source, decode, encode

# Groups: the line, the file, and 1 on entering an included file or 2 on returning from one.
MARKER = r'^# (\d+) ("(?:[^"\\\n]|\\.)*")(?: ([12])\b)?[^\n]*\n'
_MARKER = re.compile(MARKER, re.M)


def quoted(name: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", name).replace("\n", r"\n") + '"'


def unquoted(name: str) -> str:
    """Clang writes the bytes that are not ASCII in octal."""
    return decode(encode(name[1:-1]).decode("unicode_escape").encode("latin-1"))


def with_line_markers(source: Source) -> str:
    """The text with a marker before each instruction. Being a comment, it moves along with it."""
    text = source.text
    name = quoted(source.name)
    pieces, done, line = [f"# 1 {name}\n"], 0, 1
    for statement, start in zip(source.statements, source.starts, strict=True):
        if statement.kind in (Kind.INSTRUCTION, Kind.DIRECTIVE):
            counted = done
            for marker in _MARKER.finditer(text, done, start):
                line, name, counted = int(marker[1]), marker[2], marker.end()
            line += text.count("\n", counted, start)
            pieces += [text[done:start], f"\n# {line} {name}\n"]
            done = start
    return "".join([*pieces, text[done:]])
