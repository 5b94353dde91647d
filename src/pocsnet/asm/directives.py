"""Kinds of directive."""

SECTION_WORDS = frozenset(".section .pushsection .popsection .previous .text .data .bss".split())
DECLARATIONS = frozenset(".globl .global .weak .type .hidden .protected".split())
ALIGNMENTS = frozenset(".align .p2align .balign".split())
# Those that emit no data and take no address.
NEUTRAL = DECLARATIONS | ALIGNMENTS | {".size", ".local", ".internal", ".variant_pcs", ".option"}
DATA_SIZES = {".byte": 1} | dict.fromkeys(".2byte .short .hword .half .value".split(), 2)
DATA_SIZES |= dict.fromkeys(".4byte .word .long .int".split(), 4)  # but on x86 a word has two bytes
DATA_SIZES |= dict.fromkeys(".8byte .quad .xword .dword".split(), 8)
DATA_WORDS = frozenset(DATA_SIZES)
STRING_WORDS = frozenset(".ascii .asciz .string .base64 .ident".split())
# Those after which an instruction still assembles to what it did before.
STATELESS = (NEUTRAL - {".option"}) | SECTION_WORDS | DATA_WORDS | STRING_WORDS
STATELESS |= {".zero", ".space", ".uleb128", ".sleb128", ".comm"}
