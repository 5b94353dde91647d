"""What one statement does: the instructions that it assembles to, taken together."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache, lru_cache

from pocsnet.asm.isa.decoding import mask_of
from pocsnet.asm.isa.instruction import Barrier, Flow, Instruction, Move, Trap

_NEXT, _NO_BARRIER, _NEVER = Flow.NEXT, Barrier.NONE, Trap.NEVER


@dataclass(slots=True, eq=False)  # never changed; but a frozen one takes four times as long to make
class Step:
    """What moves as one: one instruction, a pseudo-instruction or a macro call."""

    instructions: tuple[Instruction, ...]
    reads: int  # the registers whose earlier value matters
    writes: int
    flow: Flow
    barrier: Barrier
    trap: Trap
    touches_memory: bool  # other than by loading read-only data
    symbolic: str  # the text, if it names an address; its offsets then decode as arbitrary numbers
    relocated: bool  # the linker fills in part of it
    thread_local: bool  # it names thread-local storage
    identity: bytes | str  # equal for two statements that do the same wherever they stand


def step_of(
    instructions: tuple[Instruction, ...],
    symbolic: str = "",
    relocated: bool = False,
    read_only: bool = False,
    thread_local: bool = False,
) -> Step:
    reads = writes = 0
    flow, barrier, touches_memory, code = _NEXT, _NO_BARRIER, False, b""
    trap = _NEVER
    for instruction in instructions:
        reads |= instruction.reads & ~writes
        writes |= instruction.writes
        flow = instruction.flow or flow
        barrier = barrier or instruction.barrier
        trap = max(trap, instruction.trap)
        touches_memory = touches_memory or (bool(instruction.accesses) and not read_only)
        code += instruction.code
    return Step(
        instructions,
        reads,
        writes,
        flow,
        barrier,
        trap,
        touches_memory,
        symbolic,
        relocated,
        thread_local,
        symbolic or code,
    )


@lru_cache(maxsize=1 << 16)
def plain_step(instructions: tuple[Instruction, ...]) -> Step:
    """The step of a statement that names no address."""
    return step_of(instructions)


def with_registers(step: Step, change: Mapping[tuple[int, bool], int]) -> Step:
    """The effects and timing of a step with a new register for each (register, is_result).

    The text and the code of its instructions stay as they are.
    """

    def new(registers: Iterable[int], is_result: bool = False) -> tuple[int, ...]:
        return tuple(change.get((one, is_result), one) for one in registers)

    def changed(one: Instruction) -> Instruction:
        merges, tied = (mask_of(new(registers_in(mask), True)) for mask in (one.merges, one.tied))
        reads = one.reads & ~one.merges | mask_of(one.sources)
        return replace(
            one,
            reads=mask_of(new(registers_in(reads))) | merges | tied,
            writes=mask_of(new(registers_in(one.writes), True)),
            sources=new(one.sources),
            results=new(one.results, True),
            accesses=tuple(
                at._replace(base=new([at.base])[0], index=new([at.index])[0]) for at in one.accesses
            ),
            moves=tuple(Move(new([to], True)[0], new([of])[0], by) for to, of, by in one.moves),
            tied=tied,
            merges=merges,
        )

    if not change:
        return step
    renamed = step_of(tuple(map(changed, step.instructions)))
    return replace(
        step, instructions=renamed.instructions, reads=renamed.reads, writes=renamed.writes
    )


def stores(step: Step) -> bool:
    return any(access.stores for one in step.instructions for access in one.accesses)


def is_pc_relative(instructions: tuple[Instruction, ...]) -> bool:
    for one in instructions:  # noqa: SIM110  (a generator takes five times as long)
        if one.pc_relative or one.target is not None:
            return True
    return False


@cache
def registers_in(mask: int) -> tuple[int, ...]:
    return tuple(register for register in range(mask.bit_length()) if mask >> register & 1)
