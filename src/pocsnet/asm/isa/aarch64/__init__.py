"""AArch64, with the AAPCS64 calling convention."""

from pocsnet.asm.isa import target
from pocsnet.asm.isa.aarch64 import decoder, forms, loops, samples, scanning
from pocsnet.asm.isa.instruction import NO_REGISTER
from pocsnet.asm.isa.target import NOTHING, Relocation, numbered

_mask = target.register_masks(decoder.NAMES)
_FIELDS = {
    "adr": target.Field(0, 0, (29, 2), (5, 19)),
    "adrp": target.Field(0, 12, (29, 2), (5, 19)),
}
_LITERAL = target.Field(0, 2, (5, 19), (0, 0))

_BRANCHES = r"bl?|[ct]bn?z|(bc?\.?|cb[bh]?)(eq|ne|cs|hs|cc|lo|mi|pl|vs|vc|hi|ls|ge|lt|gt|le|al)"

TARGET = target.Target(
    name="aarch64",
    register_names=decoder.NAMES,
    families={(width, 0): numbered(width, 31) for width in "xw"}
    | {(width, decoder.V0): numbered(width, 32) for width in "bhsdqv"},
    aliases={"fp": "x29", "lr": "x30", "ip0": "x16", "ip1": "x17"},
    option_aliases={"wsp": "sp"}
    | dict(zip(numbered("r", 31), numbered("x", 31), strict=True))
    | dict(zip(numbered("z", 32), numbered("v", 32), strict=True)),
    flags=_mask("nzcv"),
    stack_pointer=decoder.SP,
    frame_pointer=decoder.FP,
    dwarf=(*range(32), *[NO_REGISTER] * 32, *range(decoder.V0, decoder.V0 + 32)),
    decode_each=decoder.decode_each,
    syntax=target.Syntax(
        comments=target.Comments(hash_anywhere=False, leading_slash=False),
        features="all",
        gnu_options=("-mcpu=all",),
        respellings=[
            target.NO_EXTENSIONS,
            ("", r":tlsgd(?=:|_lo12:)", ":tlsdesc"),
            # A function may be named like a register.
            ("", r"(b(?<=\sb)l?[ \t]++)([bhsdqvwx]\d\d?|sp|fp|lr);", r"\1(\2);"),
        ],
        branches=_BRANCHES,
        relative=rf"(?:{_BRANCHES}|adrp?|ldr|ldrsw|prfm)\s(?:[^,[]*,)*(?P<place>[^,[=]+)$",
        program_counter=None,
        anchor=NOTHING,
        fixed_encodings=(),
        results_come_last=lambda statement: False,
        undecodable=NOTHING,
        other_modes={},
    ),
    abi=target.Abi(
        classes=(_mask("x0..x30"), _mask("v0..v31")),
        arguments=_mask("x0..x8 v0..v7"),
        results=_mask("x0..x7 v0..v7"),
        preserved=_mask("x18..x30 v8..v15"),  # x18 may belong to the platform
        static_chain=_mask("x15"),
        link=decoder.LR,
        red_zone=0,
        preserved_by={"preserve_most": _mask("x9..x15")},
        maybe_preserved=0,
        never_preserved=_mask("x16 x17"),
        variant=".variant_pcs",
        private_helpers=r"__(llvm_|morestack|hwasan_|asan_check|chkstk|rust_probe|arm_)|mcount",
    ),
    relocations=target.by_type(
        {
            # ABS64 to ABS16; MOVW_UABS_G0, G1, G2, G3; MOVW_SABS_G0 to G2
            Relocation.ABSOLUTE: (257, 258, 259, 263, 265, 267, 269, 270, 271, 272),
            # PREL64 to PREL16; LD_PREL_LO19; ADR_PREL_*; TSTBR14; CONDBR19; JUMP26; CALL26; PLT32
            Relocation.RELATIVE: (260, 261, 262, 273, 274, 275, 276, 279, 280, 282, 283, 314),
            # MOVW_UABS_G0_NC to G2_NC; ADD_ABS_LO12_NC; LDST8 to LDST128_ABS_LO12_NC
            Relocation.LOW: (264, 266, 268, 277, 278, 284, 285, 286, 299),
            Relocation.GOT: (309, 311),  # GOT_LD_PREL19, ADR_GOT_PAGE
            Relocation.GOT_LOW: (312, 313),  # LD64_GOT_LO12_NC, LD64_GOTPAGE_LO15
        }
    ),
    addressing=target.Addressing(
        # Only whole 64-bit lanes: narrower ones can splice an address from parts.
        copies=r"(?!.*\.[bhs] ?\}?\[)(mov|fmov|[su]mov|f?csel|ins|dup|[su]xt[bhw]"
        r"|ext(?=.*#8$)|zip[12](?=.*\.2d$)|(ld|st|prf|swp|cas)(?![234]|add|clr|eor|set|[su]m)\S*)",
        ignores_operands=NOTHING,
        sum=decoder.sum_of,
        displacement=decoder.displacement,
        upper_part=(),
        pc_is_next=False,
    ),
    sequences=target.Sequences(
        exclusive_load=r"lda?x[rp][bh]?",
        exclusive_store=r"stl?x[rp][bh]?|clrex",
        prefix=r"\(bad\)|movprfx",
        zeroing=r"f?movi? \S+, (#0+|[xw]zr)|eor \S+, (\S+), \2",
        global_pointer=0,
        relaxes_got_pairs=True,
        padding=None,
    ),
    errata={
        "835769": target.Erratum(
            core="cortex-a53",
            instructions=r"([su]m(add|sub)l|m(add|sub)) x",
            # An option, a target feature, a default that GCC was configured with, or the core.
            requested_by=r'(-m|\+|--enable-)fix-cortex-a53-835769|(-mcpu=|-cpu" ")\S*cortex-a53',
        )
    },
    operand_rules=target.OperandRules(
        fixed=NOTHING,
        linked=r"(?i):(got|d?tp|tls)",
        builds_constants=False,
        commutes=NOTHING,
        must_not_commute=NOTHING,
        consecutive=r"\{ (v.*,.*) \}",
        lower_half=r", (v\d+)\.h\[\d\]$",
        sees_upper_lanes=(),
    ),
    rewriting=loops.REWRITING,
    patching=target.Patching(
        program_counter="uc_mcontext.pc",
        field=lambda one: _FIELDS.get(one.mnemonic, _LITERAL),
        fusions=frozenset({("aesd", "aesimc"), ("aese", "aesmc")}),
    ),
    forms=forms.FORMS,
    encodings=samples.ENCODINGS,
    llvm=samples.LLVM,
    scanner=scanning.SCANNER,
)
