"""Kinds of directive."""

SECTION_WORDS = frozenset(".section .pushsection .popsection .previous .text .data .bss".split())
DECLARATIONS = frozenset(".globl .global .weak .type .hidden .protected".split())
ALIGNMENTS = frozenset(".align .p2align .balign".split())
# Those that emit no data and take no address.
NEUTRAL = DECLARATIONS | ALIGNMENTS | {".size", ".local", ".internal", ".variant_pcs", ".option"}
DATA_WORDS = frozenset(
    ".byte .2byte .4byte .8byte .short .hword .half .value .word .long .int .quad .xword "
    ".dword".split()
)
STRING_WORDS = frozenset(".ascii .asciz .string .ident".split())
# Those after which an instruction still assembles to what it did before.
STATELESS = (NEUTRAL - {".option"}) | SECTION_WORDS | DATA_WORDS | STRING_WORDS
STATELESS |= {".zero", ".space", ".uleb128", ".sleb128", ".comm"}
