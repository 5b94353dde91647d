"""RV64, with the calling convention of the RISC-V psABI."""

from pocsnet.asm.isa import target
from pocsnet.asm.isa.instruction import NO_REGISTER
from pocsnet.asm.isa.riscv64 import decoder, forms, loops, samples, scanning
from pocsnet.asm.isa.target import NOTHING, Relocation, numbered

_mask = target.register_masks(decoder.NAMES)

_BRANCHES = r"j|jal|jump|call|tail|b(eq|ne|lt|ge|gt|le)[uz]?"

TARGET = target.Target(
    name="riscv64",
    register_names=decoder.NAMES,
    families={
        ("abi", 0): decoder.NAMES[:32],
        ("fabi", 32): decoder.NAMES[32:],
        ("x", 0): numbered("x", 32),
        ("f", 32): numbered("f", 32),
    },
    aliases={"fp": "s0"},
    option_aliases={},
    flags=0,
    stack_pointer=decoder.SP,
    frame_pointer=decoder.FP,
    dwarf=(NO_REGISTER, *range(1, len(decoder.NAMES))),
    decode_each=decoder.decode_each,
    syntax=target.Syntax(
        comments=target.Comments(hash_anywhere=True, leading_slash=False),
        features="m a f d c v zicsr zifencei zba zbb zbc zbs zbkb zbkx zkn zks zfh zfa zicond "
        "zicbom zicbop zicboz zihintpause zihintntl zawrs zvbb zvbc zvkng zvksg zvfh",
        gnu_options=("-march=rv64gcv_zba_zbb_zbc_zbs_zkn_zks_zfh",),
        respellings=[
            # LLVM knows one version of each extension. In older ones, two more were part of "i".
            ("", r'(\.attribute[ \t]++(?:arch|5), *"rv64i)2p0', r"\g<1>2p1_zicsr_zifencei"),
            (".attribute", r"(?<=_[a-z])\d+p\d+(?=[_\"])", ""),
        ],
        branches=_BRANCHES,
        relative=rf"(?:c\.)?(?:{_BRANCHES}|auipc)\s(?:.*,)?(?P<place>[^,]+)$",
        program_counter=None,
        anchor=r"%(?:pcrel_lo|tlsdesc_\w+_lo|tlsdesc_call)\(\s*([\w.$]+)",
        fixed_encodings=("c.",),
        results_come_last=lambda statement: False,
        # These extensions reuse the encodings of the floating-point ones.
        undecodable=r"(?i)(\.attribute|\.option|rv64).*(z[fdhq]inx|zcm[pt]|zce|xqccmp|xwchc)",
        other_modes={},
    ),
    abi=target.Abi(
        classes=(_mask("ra t0..t6"), _mask("ft0..ft11")),
        arguments=_mask("a0..a7 fa0..fa7"),
        results=_mask("a0 a1 fa0 fa1"),
        preserved=_mask("ra s0 s1 s2..s11 fs0 fs1 fs2..fs11"),
        static_chain=_mask("t2 t3"),
        link=decoder.RA,
        red_zone=0,
        preserved_by={"preserve_most": _mask("a2..a7 t4..t6")},
        maybe_preserved=0,
        never_preserved=_mask("t1 t3"),
        variant=".variant_cc",
        private_helpers=r"__(llvm_|morestack|riscv_|hwasan_|asan_check|rust_probe)|mcount",
    ),
    relocations=target.by_type(
        {
            Relocation.ABSOLUTE: (1, 2, 26, 33, 34, 35, 36),  # 32, 64, HI20, ADD8 to ADD64
            # BRANCH, JAL, PCREL_HI20, RVC_BRANCH, RVC_JUMP, 32_PCREL, PLT32
            Relocation.RELATIVE: (16, 17, 23, 44, 45, 57, 59),
            Relocation.LOW: (27, 28),  # LO12_I, LO12_S
            Relocation.PAIRED_LOW: (24, 25),  # PCREL_LO12_I, PCREL_LO12_S
            Relocation.FAR_CALL: (18, 19),  # CALL, CALL_PLT
            Relocation.GOT: (20,),  # GOT_HI20
            Relocation.SUBTRACTED: (37, 38, 39, 40),  # SUB8 to SUB64
        }
    ),
    addressing=target.Addressing(
        copies=r"f?[ls][bhwd]u?|(fmv|czero|[sz]ext|prefetch|lr|sc|amoswap|amocas)\.\S*|addiw .*, 0",
        ignores_operands=r"slti?u? ",
        sum=decoder.sum_of,
        displacement=decoder.displacement,
        upper_part=("auipc",),
        pc_is_next=False,
    ),
    sequences=target.Sequences(
        exclusive_load=r"lr\.[wd].*",
        exclusive_store=r"sc\.[wd].*",
        prefix=r"\(bad\)|(c\.)?ntl\..*",
        zeroing=r"addi? \w+, zero, (0|zero)|fmv\..\.x \w+, zero|xor \w+, (\w+), \2",
        global_pointer=_mask("gp"),
        relaxes_got_pairs=False,
        padding=None,
    ),
    errata={},
    operand_rules=target.OperandRules(
        fixed=NOTHING,
        linked=r"(?i)pcrel_|%(got|d?tp|tls)",
        builds_constants=True,
        commutes=r"(addw?|and|x?or|mul) abi>, \w+<, \w+<",
        must_not_commute=NOTHING,
        consecutive=NOTHING,
        lower_half=NOTHING,
        sees_upper_lanes=(),
    ),
    rewriting=loops.REWRITING,
    patching=target.Patching(
        program_counter="uc_mcontext.__gregs[0]",
        field=lambda one: None,  # other instructions hold the low part of auipc's distance
        fusions=frozenset(),
    ),
    forms=forms.FORMS,
    encodings=samples.ENCODINGS,
    llvm=samples.LLVM,
    scanner=scanning.SCANNER,
)
