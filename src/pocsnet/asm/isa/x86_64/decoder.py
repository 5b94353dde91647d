"""Decoding x86-64, from the register and memory use that iced-x86 reports."""

from collections.abc import Iterator
from functools import cache
from types import ModuleType
from typing import Any, NamedTuple

import iced_x86 as iced
from iced_x86 import CodeSize, FlowControl, OpAccess, OpKind, Register

from pocsnet.asm.isa.decoding import interning, mask_of, signed, undecoded
from pocsnet.asm.isa.instruction import NO_REGISTER, Access, Barrier, Flow, Instruction, Move, Trap
from pocsnet.asm.isa.target import Field, Sum
from pocsnet.asm.isa.x86_64 import kinds

_GENERAL = (
    "rax",
    "rcx",
    "rdx",
    "rbx",
    "rsp",
    "rbp",
    "rsi",
    "rdi",
    *(f"r{n}" for n in range(8, 16)),
)
_FLAGS = ("of", "sf", "zf", "af", "cf", "pf", "df")  # in the order of iced-x86's bits
# The x87 stack, its status word and the MMX registers count as one, so their users stay in order.
NAMES = (*_GENERAL, *(f"zmm{n}" for n in range(32)), *(f"k{n}" for n in range(8)), *_FLAGS, "x87")
RSP, RBP, ZMM0, K0, _FLAG0, X87 = map(NAMES.index, ("rsp", "rbp", "zmm0", "k0", "of", "x87"))
_FLAG_BITS = (1 << len(_FLAGS)) - 1
_FLAG_NUMBERS = [
    tuple(_FLAG0 + flag for flag in range(len(_FLAGS)) if bits >> flag & 1)
    for bits in range(_FLAG_BITS + 1)
]


def _names(enumeration: ModuleType) -> dict[Any, str]:
    return {value: name.lower() for name, value in vars(enumeration).items() if name.isupper()}


def _register_numbers() -> dict[int, int]:
    registers = {}
    for register, name in _names(Register).items():
        full = _REGISTER_NAMES[iced.RegisterExt.full_register(register)]
        if full in NAMES:
            registers[register] = NAMES.index(full)
        elif name[:-1] in ("st", "mm"):
            registers[register] = X87
    return registers


_REGISTER_NAMES = _names(Register)
_MNEMONICS = _names(iced.Mnemonic)
_NUMBER_OF = _register_numbers()
_NARROW = frozenset(range(Register.AL, Register.R15W + 1))
_FULL = frozenset(range(Register.RAX, Register.R15 + 1))
_XMM = frozenset(range(Register.XMM0, Register.XMM31 + 1))
_READS = frozenset(
    {OpAccess.READ, OpAccess.COND_READ, OpAccess.READ_WRITE, OpAccess.READ_COND_WRITE}
)
_WRITES = frozenset(
    {OpAccess.WRITE, OpAccess.COND_WRITE, OpAccess.READ_WRITE, OpAccess.READ_COND_WRITE}
)
_UPDATES = _WRITES - {OpAccess.WRITE}
_CERTAIN = frozenset({OpAccess.READ, OpAccess.WRITE, OpAccess.READ_WRITE})
_EXTENSIONS = frozenset(getattr(iced.CpuidFeature, name) for name in kinds.EXTENSIONS.split())
_X87_EXTENSIONS = frozenset(getattr(iced.CpuidFeature, n) for n in kinds.X87_EXTENSIONS.split())
_FLOWS = {
    FlowControl.NEXT: Flow.NEXT,
    FlowControl.CONDITIONAL_BRANCH: Flow.BRANCH,
    FlowControl.UNCONDITIONAL_BRANCH: Flow.JUMP,
    FlowControl.INDIRECT_BRANCH: Flow.INDIRECT,
    FlowControl.CALL: Flow.CALL,
    FlowControl.INDIRECT_CALL: Flow.CALL,
    FlowControl.RETURN: Flow.RETURN,
}

_information = iced.InstructionInfoFactory()
_formatter = iced.FastFormatter()
_formatter.always_show_memory_size = True
_formatter.rip_relative_addresses = True
_formatter.space_after_operand_separator = True
_formatter.use_hex_prefix = True
_formatter.uppercase_hex = False
_formatter.use_pseudo_ops = False


class _Form(NamedTuple):
    """What holds for every instruction with one opcode."""

    mnemonic: str
    flow: Flow
    barrier: Barrier
    is_x87: bool
    is_direct: bool
    trap: Trap


_forms: dict[int, _Form] = {}


def _form(decoded: iced.Instruction) -> _Form:
    mnemonic = _MNEMONICS[decoded.mnemonic]
    features = set(decoded.cpuid_features())
    is_direct = decoded.op0_kind == OpKind.NEAR_BRANCH64
    flow = _FLOWS.get(decoded.flow_control, Flow.SYSTEM)
    if mnemonic == "xbegin":
        flow, barrier = Flow.BRANCH, Barrier.SYSTEM_STATE
    elif flow == Flow.SYSTEM or mnemonic in kinds.SYSTEM_FLOW:
        flow, barrier = Flow.SYSTEM, Barrier.TRAP
    elif mnemonic in kinds.BARRIERS:
        barrier = kinds.BARRIERS[mnemonic]
    elif decoded.is_privileged or _names_system_register(decoded):
        barrier = Barrier.SYSTEM_STATE
    elif flow != Flow.NEXT or features <= _EXTENSIONS or mnemonic in kinds.BASE:
        barrier = Barrier.NONE
    else:
        barrier = Barrier.UNKNOWN
    is_x87 = bool(features & _X87_EXTENSIONS)
    return _Form(mnemonic, flow, barrier, is_x87, is_direct, _trap(decoded, mnemonic, is_x87))


def _trap(decoded: iced.Instruction, mnemonic: str, is_x87: bool) -> Trap:
    if mnemonic in kinds.DIVISIONS:
        return Trap.ALWAYS
    registers = [
        _NUMBER_OF.get(decoded.op_register(n), NO_REGISTER) for n in range(decoded.op_count)
    ]
    if is_x87 or X87 in registers:  # each of these delivers the exception of the one before it
        return Trap.FLOAT
    stem = mnemonic.removeprefix("v")
    is_vector = (
        stem.startswith("cvt")
        or any(ZMM0 <= register < K0 for register in registers)
        or stem != mnemonic
    )
    return Trap.FLOAT if is_vector and not stem.startswith(kinds.QUIET_PREFIXES) else Trap.NEVER


def _names_system_register(decoded: iced.Instruction) -> bool:
    return any(
        decoded.op_kind(n) == OpKind.REGISTER and decoded.op_register(n) not in _NUMBER_OF
        for n in range(decoded.op_count)
    )


def _split(code: bytes) -> Iterator[bytes]:
    start = 0
    for decoded in iced.Decoder(64, code):
        # After bytes that do not decode, nobody knows where the next instruction starts.
        if decoded.is_invalid:
            yield code[start:]
            return
        end = decoded.next_ip
        yield code[start:end]
        start = end


def _describe(code: bytes) -> Instruction:
    decoder = iced.Decoder(64, code)
    decoded = decoder.decode()
    if decoded.is_invalid:
        return undecoded(code)
    form = _forms.get(decoded.code) or _forms.setdefault(decoded.code, _form(decoded))
    mnemonic, flow, barrier, is_x87, is_direct, trap = form
    information = _information.info(decoded)
    sources, results, kept, merges = _registers(information, is_x87)
    flags_read, flags_written = (
        decoded.rflags_read & _FLAG_BITS,
        decoded.rflags_modified & _FLAG_BITS,
    )
    reads = mask_of(sources) | flags_read << _FLAG0
    accesses = _accesses(decoded, information, mnemonic)
    tied = kept
    if information.op0_access in _UPDATES and decoded.op0_register in _NUMBER_OF:
        tied |= 1 << _NUMBER_OF[decoded.op0_register]

    if mnemonic in kinds.SHIFTS:
        if decoded.op_register(decoded.op_count - 1) == Register.CL:
            reads |= flags_written << _FLAG0
        elif not flags_written:  # CPUs differ on whether it touches the flags
            barrier = Barrier.UNPREDICTABLE
    elif mnemonic in kinds.READ_THEIR_RESULT:
        tied = 1 << results[0]
    if accesses:
        if decoded.has_lock_prefix or mnemonic == "xchg":
            barrier = Barrier.ATOMIC
        elif decoded.is_string_instruction and (decoded.has_rep_prefix or decoded.has_repne_prefix):
            flow, barrier = Flow.SYSTEM, Barrier.REPEATED
            reads |= flags_written << _FLAG0
    elif mnemonic == "xchg" and decoded.op0_register == decoded.op1_register:
        barrier = Barrier.HINT

    return Instruction(
        code,
        mnemonic,
        _formatter.format(decoded),
        reads | tied | merges,
        mask_of(results) | flags_written << _FLAG0,
        (*sources, *_FLAG_NUMBERS[flags_read]),
        (*results, *_FLAG_NUMBERS[flags_written]),
        accesses,
        _moves(decoded, mnemonic),
        flow,
        signed(decoded.near_branch_target) if is_direct else None,
        decoded.is_ip_rel_memory_operand,
        barrier,
        tied,
        merges,
        trap,
        decoder.get_constant_offsets(decoded).displacement_offset if accesses else 0,
    )


def _registers(
    information: iced.InstructionInfo, is_x87: bool
) -> tuple[list[int], list[int], int, int]:
    """Sources, results, the general registers partly kept, and the vector registers partly kept."""
    sources, results, kept, merges = [], [], 0, 0
    for used in information.used_registers():
        named, access = used.register, used.access
        register = _NUMBER_OF.get(named)
        if register is None:  # a segment base changes only at a barrier
            continue
        if register == X87:
            is_x87 = True
            continue
        if access != OpAccess.WRITE:
            sources.append(register)
        if access in _WRITES:
            results.append(register)
            if named in _NARROW:
                kept |= 1 << register
            elif named in _XMM:
                merges |= 1 << register
    if is_x87:
        sources.append(X87)
        results.append(X87)
    return sources, results, kept, merges


@cache
def _bytes(memory_size: Any) -> int:
    return iced.MemorySizeExt.size(memory_size)


def _accesses(
    decoded: iced.Instruction, information: iced.InstructionInfo, mnemonic: str
) -> tuple[Access, ...]:
    accesses = []
    for used in information.used_memory():
        access, index = used.access, used.index
        exact = (
            access in _CERTAIN
            and used.address_size == CodeSize.CODE64
            and used.segment not in (Register.FS, Register.GS)
            and (not index or index in _FULL)
            and not (mnemonic in kinds.BIT_TESTS and decoded.op1_kind == OpKind.REGISTER)
            and not mnemonic.startswith(kinds.MASKED_PREFIXES)
        )
        accesses.append(
            Access(
                access in _READS,
                access in _WRITES,
                _NUMBER_OF.get(used.base, NO_REGISTER),
                _NUMBER_OF.get(index, NO_REGISTER),
                used.displacement_i64,
                _bytes(used.memory_size) if exact else 0,
                used.scale,
            )
        )
    if not accesses and mnemonic.startswith("prefetch"):
        return (_prefetched(decoded),)
    return tuple(accesses)


def _prefetched(decoded: iced.Instruction) -> Access:
    base, index = (
        _NUMBER_OF.get(r, NO_REGISTER) for r in (decoded.memory_base, decoded.memory_index)
    )
    offset = signed(decoded.memory_displacement)
    return Access(True, False, base, index, offset, 1, decoded.memory_index_scale)


def _moves(decoded: iced.Instruction, mnemonic: str) -> tuple[Move, ...]:
    register = decoded.op0_register
    if mnemonic.startswith("push") or (
        mnemonic in ("pop", "popf", "popfq") and _NUMBER_OF.get(register) != RSP
    ):
        return (Move(RSP, RSP, decoded.stack_pointer_increment),)
    if decoded.code == iced.Code.ENTERQ_IMM16_IMM8:
        return Move(RBP, RSP, -8), Move(RSP, RSP, decoded.stack_pointer_increment)
    if decoded.code == iced.Code.LEAVEQ:
        return (Move(RSP, RBP, 8),)
    if register not in _FULL:
        return ()
    result = _NUMBER_OF[register]
    if mnemonic == "mov" and decoded.op1_register in _FULL:
        return (Move(result, _NUMBER_OF[decoded.op1_register], 0),)
    if mnemonic == "lea" and decoded.memory_base in _FULL and not decoded.memory_index:
        return (Move(result, _NUMBER_OF[decoded.memory_base], signed(decoded.memory_displacement)),)
    if mnemonic in kinds.CONSTANT_ADDS:
        if decoded.op_count == 1:
            return (Move(result, result, kinds.CONSTANT_ADDS[mnemonic]),)
        if decoded.op1_kind in (OpKind.IMMEDIATE8TO64, OpKind.IMMEDIATE32TO64):
            offset = kinds.CONSTANT_ADDS[mnemonic] * signed(decoded.immediate(1))
            return (Move(result, result, offset),)
    return ()


def sum_of(instruction: Instruction) -> Sum | None:
    decoded = iced.Decoder(64, instruction.code).decode()
    mnemonic, scale = instruction.mnemonic, decoded.memory_index_scale
    if mnemonic in ("add", "sub"):
        base, index, scale = (
            decoded.op0_register,
            decoded.op1_register,
            kinds.CONSTANT_ADDS[mnemonic],
        )
    elif mnemonic == "lea" and decoded.op0_register in _FULL and not decoded.memory_displacement:
        base, index = decoded.memory_base, decoded.memory_index
    else:
        return None
    return Sum(_NUMBER_OF[base], _NUMBER_OF[index], scale) if {base, index} <= _FULL else None


def displacement(instruction: Instruction) -> int:
    decoded = iced.Decoder(64, instruction.code).decode()
    return signed(decoded.ip_rel_memory_address) if instruction.pc_relative else 0


def relative_field(instruction: Instruction) -> Field:
    decoder = iced.Decoder(64, instruction.code)
    start = decoder.get_constant_offsets(decoder.decode()).displacement_offset
    return Field(start, 0, (0, 32), (0, 0))


decode_each = interning(_split, lambda pieces: map(_describe, pieces))
