"""Whether clang's assembly means what clang would have compiled directly.

Clang prints inline assembly as it has parsed it, and drops what it has no way to print. Nor does
it keep a symbol from being read back as a register or an operator, or a section from getting
the flags that its name suggests.
"""

import re

# Inline assembly, Intel syntax, and an instruction that names a symbol in quotes.
_SIGNS = (b"APP\n", b"file scope inline assembly", b".intel_syntax")
_QUOTED_OPERAND = re.compile(rb'\n\t[a-z][^\n"]*+"')
_UNUSUAL_SECTION = re.compile(
    rb'\n\t\.section\t"?\.(?:text[^,\n]*+,"(?!ax[GR]*")|rodata[^,\n]*+,"(?!a[GMRS]*")'
    rb'|(?:data|bss|\w+_array)[^,\n]*+,"(?!aw[GR]*")|t(?:data|bss)[^,\n]*+,"(?!a[GRTw]*"))'
)


def is_doubtful(assembly: bytes) -> bool:
    patterns = (_QUOTED_OPERAND, _UNUSUAL_SECTION)
    return any(sign in assembly for sign in _SIGNS) or any(one.search(assembly) for one in patterns)


def change(assembled: bytes, direct: bytes) -> str | None:
    """What the way through assembly has changed in an object, if it matters to the program."""
    from pocsnet.asm import elf
    from pocsnet.asm.comparison import difference

    if not (direct.startswith(elf.MAGIC) and assembled.startswith(elf.MAGIC)):
        return "an object that is not 64-bit ELF"
    return difference(elf.read_object(direct), elf.read_object(assembled), is_exact=False)
