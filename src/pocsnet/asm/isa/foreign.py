"""Assembly that pocsnet does not read, recognised only to say so."""

import re

_USE_ELF = "only GNU-style assembly for ELF targets is supported"
_USE_64 = "only x86-64, AArch64 and RV64 are supported"
_SIGNS = (
    (
        r"^\s*(section\s+\.|global\s+\w|\[?bits\s+\d|default\s+rel|%(define|macro|include)\b)",
        f"this is NASM syntax; {_USE_ELF}, so convert it first (objconv -fgasm can)",
    ),
    (r"^\w+\s+(proc|endp)\b", f"this is MASM syntax; {_USE_ELF}, so convert it first"),
    (
        r"^\s*\.(section\s+__TEXT|build_version|subsections_via_symbols)",
        f"this is Mach-O assembly; {_USE_ELF}, so compile for a Linux target",
    ),
    (
        r"^\s*\.(def\s.*;|seh_proc\b)",
        f"this is COFF assembly; {_USE_ELF}, so compile for a Linux target",
    ),
    (
        r"^\s*\.(syntax\s+unified|thumb\w*|arm|fpu|eabi_attribute)\b|\bbx\s+lr\b"
        r"|\br\d+, *\[(r\d\]|r\d+, |sp\b)|\b(push|pop)\s*\{",
        f"this is 32-bit Arm assembly; {_USE_64}, so build for AArch64",
    ),
    (r"\b(push|pop)l?\s+%?e[a-ds][ipx]\b", f"this is 32-bit x86 assembly; {_USE_64}"),
    (
        r"\A.*unknown token(?s:.*)\b[bhsdqvwx]<\\?\w+>",
        "the file has SLOTHY's symbolic registers, such as X<name>; give each a real register",
    ),
    (r'\.attribute\s+\w+, *"rv32', f"this is RV32 assembly; {_USE_64}"),
)


def foreign_dialect(text: str, refusal: str) -> str | None:
    """What text that did not assemble seems to be instead, and what to do about it."""
    text = f"{refusal}\n{text}"
    return next((what for sign, what in _SIGNS if re.search(sign, text, re.I | re.M)), None)
