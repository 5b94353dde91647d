"""x86-64, with the System V calling convention."""

from pocsnet.asm.isa import target
from pocsnet.asm.isa.instruction import NO_REGISTER
from pocsnet.asm.isa.target import NOTHING, Relocation, numbered
from pocsnet.asm.isa.x86_64 import decoder, forms, loops, samples, scanning
from pocsnet.asm.isa.x86_64.decoder import K0, NAMES, X87, ZMM0

_mask = target.register_masks(NAMES)
_STEMS = ("ax", "cx", "dx", "bx", "sp", "bp", "si", "di")
_BYTES = ("al", "cl", "dl", "bl", "spl", "bpl", "sil", "dil")
_EXTENDED = NAMES[8:16]

TARGET = target.Target(
    name="x86_64",
    register_names=NAMES,
    families={
        ("r", 0): NAMES[:16],
        ("e", 0): (*(f"e{stem}" for stem in _STEMS), *(f"{name}d" for name in _EXTENDED)),
        ("w", 0): (*_STEMS, *(f"{name}w" for name in _EXTENDED)),
        ("b", 0): (*_BYTES, *(f"{name}b" for name in _EXTENDED)),
        **{(width, ZMM0): numbered(width, 32) for width in ("xmm", "ymm", "zmm")},
    },
    aliases={},
    option_aliases={f"{letter}h": f"r{letter}x" for letter in "abcd"},
    flags=_mask("of..df"),
    stack_pointer=decoder.RSP,
    frame_pointer=decoder.RBP,
    dwarf=(
        *map(NAMES.index, ("rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp", *_EXTENDED)),
        NO_REGISTER,  # the return address
        *range(ZMM0, ZMM0 + 16),
        *[X87] * 16,
        *[NO_REGISTER] * 18,
        *range(ZMM0 + 16, ZMM0 + 32),
        *[NO_REGISTER] * 35,
        *range(K0, K0 + 8),
    ),
    decode_each=decoder.decode_each,
    syntax=target.Syntax(
        comments=target.Comments(hash_anywhere=True, leading_slash=True),
        features="",
        gnu_options=(),
        respellings=[
            target.NO_EXTENSIONS,
            ("", r"\.largecomm(?=\s)", ".comm"),
            (".intel_syntax", r"OFFSET FLAT:", "OFFSET "),
            (".intel_syntax", r"\[(QWORD PTR .*?)\];", r"\1;"),
            (".intel_syntax", r"movsx(\s+r\w+,\s*(?:e\w\w\b|r\d+d\b|DWORD ))", r"movsxd\1"),
        ],
        branches=r"j[a-z]+|callq?|loop[a-z]*",
        relative=r".*?[\s,](?P<place>[^\s,]*(?:\(%rip\)|\[[^]]*\brip\b[^]]*\]))",
        program_counter="rip",
        anchor=NOTHING,
        fixed_encodings=(),
        results_come_last=lambda statement: "%" in statement and "[" not in statement,
        undecodable=NOTHING,
        other_modes=dict.fromkeys((".code16", ".code16gcc", ".code32"), ".code64"),
    ),
    abi=target.Abi(
        classes=(_mask("rax..rbx rbp..r15"), _mask("zmm0..zmm15")),
        arguments=_mask("rax rcx rdx rsi..r9 zmm0..zmm7"),  # al counts the vector arguments
        results=_mask("rax rdx zmm0..zmm3"),  # clang returns a wide vector in four
        preserved=_mask("rbx rbp r12..r15"),
        static_chain=_mask("r10"),
        link=None,
        red_zone=128,
        preserved_by={
            "ms_abi": _mask("rsi rdi"),
            "no_caller_saved_registers": _mask("r10 r11 zmm8..zmm15"),  # clang spares no argument
        },
        maybe_preserved=_mask("rsi zmm8..zmm15"),  # intel_ocl_bicc; the first only with AVX-512
        never_preserved=0,
        variant=NOTHING,
        private_helpers=r"__(x86_|llvm_|morestack|hwasan_|asan_check|chkstk|rust_probe|fentry"
        r"|(sse|avx)_(sav|res)ms64|regcall)|mcount",
    ),
    relocations=target.by_type(
        {
            Relocation.ABSOLUTE: (1, 10, 11, 12, 14),  # 64, 32, 32S, 16, 8
            Relocation.RELATIVE: (2, 4, 13, 15, 24),  # PC32, PLT32, PC16, PC8, PC64
            Relocation.GOT: (9, 41, 42),  # GOTPCREL, GOTPCRELX, REX_GOTPCRELX
        }
    ),
    addressing=target.Addressing(
        copies=r"v?(mov(?!ss [^[]*$)|punpck[lh]qdq|unpck[lh]pd|shufpd|pinsrq|pextrq)\w*"
        r"|v?pshufd(?=.* 0x[4e]{2}$)"  # whole 64-bit lanes
        r"|(v(insert[fi]|extract|broadcast|pbroadcastq)|cmov|prefetch)\w*"
        r"|cdqe|push|pop|leave|(lock )?(cmp)?xchg",
        ignores_operands=r"(sbb|v?pcmpeq\w) (\w+, )?(\w+), \3$|or \w+, 0xf{8,}$|and \w+, 0x0$",
        sum=decoder.sum_of,
        displacement=decoder.displacement,
        upper_part=(),
        pc_is_next=True,
    ),
    sequences=target.Sequences(
        exclusive_load=NOTHING,
        exclusive_store=NOTHING,
        prefix=r"\(bad\)|sti",  # a lone prefix does not decode
        zeroing=r"mov \w+, 0x0|(sub|v?p?xor\w*) (\w+, )?(\w+), \3",
        global_pointer=0,
        relaxes_got_pairs=False,
        padding=(
            rb"\x66{0,14}(?:\x90|\x2e?\x0f\x1f(?:\0|\x40\0|\x44\0\0|\x80\0{4}|\x84\0{5}))",
            b"\x90",
        ),
    ),
    errata={},
    operand_rules=target.OperandRules(
        # The last row needs its registers to differ.
        fixed=r"""(?x) \b[abcd]h\b | ^(sh|sa|ro|rc)\w+\s.*,\scl$ | ^mov\s.*\[0x\w+\]
            | ^(i?div|mul|mulx|xchg|p?blendv\w+|sha256rnds2)\s | ^imul\s[^,]*$
            | (cmps|lods|movs|scas|stos)[bwdq]\s(?!.*xmm) | cmp.str | maskmov(dqu|q\sq)
            | gather | scatter | ^vfc?m(ul|add)c[ps]h""",
        linked=r"(?i)@(got|d?tp|tls)",
        builds_constants=False,
        commutes=r"(vp(add|avg|cmpeq|max|min|mul[dhlu]|sad)\w+|vpmaddwd|vp(and|x?or)"
        r"|v(and|x?or)p[sd]) [xy]mm>, \w+<, \w+<",
        must_not_commute=r"v(add|mul|cmp)[ps][sd] [xy]mm>, \w+<, \w+<",  # it picks the NaN
        consecutive=NOTHING,
        lower_half=NOTHING,
        sees_upper_lanes=("v", "xsave", "xrstor", "(bad)"),
    ),
    rewriting=loops.REWRITING,
    patching=target.Patching(
        program_counter="uc_mcontext.gregs[REG_RIP]",
        field=decoder.relative_field,
        fusions=frozenset(
            (first, f"j{condition}")
            for first in ("add", "and", "cmp", "dec", "inc", "sub", "test")
            for condition in "a ae b be e g ge l le ne".split()
        ),
    ),
    forms=forms.FORMS,
    encodings=samples.ENCODINGS,
    llvm=samples.LLVM,
    scanner=scanning.SCANNER,
)
