"""Kinds of directive, and of section."""

SECTION_WORDS = frozenset(".section .pushsection .popsection .previous .text .data .bss".split())
DECLARATIONS = frozenset(".globl .global .weak .type .hidden .protected".split())
ALIGNMENTS = frozenset(".align .p2align .balign".split())
# Those that emit no data and take no address.
NEUTRAL = DECLARATIONS | ALIGNMENTS | {".size", ".local", ".internal", ".variant_pcs", ".option"}
_DATA = """
    .byte .2byte .short .hword .half .value .4byte .word .long .int .8byte .quad .xword .dword
"""
DATA_WORDS = frozenset(_DATA.split())
STRING_WORDS = frozenset(".ascii .asciz .string .base64 .ident".split())
INCLUDES = frozenset({".include", "#include", "#include_next", "#import"})
SYMBOL_ASSIGNMENTS = frozenset("= .set .equ .equiv .eqv .weakref".split())
# Older spellings that GNU as still takes.
SYNONYMS = {".endc": ".endif", ".elsec": ".else", ".irep": ".irp", ".irepc": ".irpc"}
DEFINING = INCLUDES | SYMBOL_ASSIGNMENTS  # those that can define a label without a colon
UNWIND_SECTIONS = (".debug_frame", ".eh_frame", ".sframe")
_DWARF = """
    abbrev addr aranges gnu_pubnames gnu_pubtypes info line line_str loc loclists macinfo macro
    names pubnames pubtypes ranges rnglists str str_offsets types
"""
# Only a debugger reads these. A user's own section may have the same prefix.
DEBUG_SECTIONS = frozenset(f".debug_{name}{end}" for name in _DWARF.split() for end in ("", ".dwo"))
# Those that compilers write in them, and whose effect on the choice of section is known.
DEBUG_WORDS = NEUTRAL.union(
    SECTION_WORDS,
    DATA_WORDS,
    STRING_WORDS,
    SYMBOL_ASSIGNMENTS,
    ".uleb128 .sleb128 .zero .space .file .loc .reloc .dtprelword .dtpreldword".split(),
)
