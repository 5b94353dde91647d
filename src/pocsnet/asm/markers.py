"""Line markers, from which an assembler takes the debug lines of a hand-written file."""

import re

from pocsnet.asm.source import Kind, Source

_MARKER = re.compile(r'^# (\d+) ("(?:[^"\\\n]|\\.)*").*\n', re.M)


def with_line_markers(source: Source) -> str:
    """The text with a marker before each line of code. Being a comment, it moves with its line."""
    text = source.text
    name = '"' + re.sub(r'["\\]', r"\\\g<0>", source.name).replace("\n", r"\n") + '"'
    pieces, done, line = [f"# 1 {name}\n"], 0, 1
    for statement, first, lead in zip(source.statements, source.starts, source.cuts, strict=False):
        start = text.rfind("\n", 0, first) + 1
        is_first = start >= lead and not text[start:first].strip()
        if is_first and statement.kind in (Kind.INSTRUCTION, Kind.LABEL):
            counted = done
            for marker in _MARKER.finditer(text, done, start):
                line, name, counted = int(marker[1]), marker[2], marker.end()
            line += text.count("\n", counted, start)
            pieces += [text[done:start], f"# {line} {name}\n"]
            done = start
    return "".join([*pieces, text[done:]])
