"""The text of a pipelined loop, with all the comments and debug data of its original."""

from collections.abc import Iterator, Sequence

from pocsnet.asm.source import Kind, Source
from pocsnet.emit.locations import Locations
from pocsnet.regions.blocks import Block
from pocsnet.regions.program import Program
from pocsnet.transforms.plan import Line


def loop_lines(
    program: Program, block: Block, code: Sequence[Line], locations: Locations, newline: str
) -> Iterator[str]:
    """Comments go with the first copy of their statement in the kernel.

    Debug labels keep their order, spread over the kernel, and each statement gets its source line.
    """
    source, kernel = program.source, [line.origin for line in code if line.is_kernel]
    others = [at for at in range(block.first, block.stop) if not program.steps[at]]
    labels = [at for at in others if source.statements[at].kind is Kind.LABEL]
    lead = source.text[source.cuts[block.indices[-1]] : source.starts[block.indices[-1]]]
    indent = lead[len(lead.rstrip(" \t")) :] or "\t"
    yield from (_with_comments(source, at, newline) for at in others if at not in labels)
    for origin, index in enumerate(block.indices):
        if origin not in kernel:  # an update of a pointer, which has been folded into offsets
            yield from filter(str.strip, [_with_comments(source, index, newline, "")])
    current = last = locations.before(block.stop)
    place = 0

    def located(number: int) -> Iterator[str]:
        return (f"\t{text}{newline}" for text in locations.repeated(number, block.first))

    for line in code:
        if line.is_kernel:
            reached = block.indices[((place + 1) * len(block.steps) - 1) // len(kernel)]
            while labels and labels[0] < reached:
                yield _with_comments(source, labels.pop(0), newline)
        own = current if line.origin is None else locations.before(block.indices[line.origin])
        yield from located(own) if own != current else ()
        if line.is_kernel and line.origin is not None and kernel.index(line.origin) == place:
            yield _with_comments(source, block.indices[line.origin], newline, line.text)
        else:
            yield f"{indent * (not line.is_label)}{line.text}{newline}"
        current, place = own, place + line.is_kernel
    yield from located(last) if last != current else ()


def _with_comments(source: Source, index: int, newline: str, text: str | None = None) -> str:
    """A statement on a line of its own, perhaps with another `text`."""
    old, start = source.statements[index].text, source.starts[index]
    lead, rest = (
        source.text[source.cuts[index] : start],
        source.text[start : source.cuts[index + 1]],
    )
    if text is not None and text != old:
        rest = text + (rest[len(old) :] if rest.startswith(old) else "")
        # At the start of a line, the preprocessor would read a comment such as "# else".
        rest = f"#{rest.lstrip()}" if rest.lstrip().startswith("#") else rest
    line = lead.removeprefix("\ufeff") + rest
    return line if line.endswith("\n") else line.removesuffix(";") + newline
