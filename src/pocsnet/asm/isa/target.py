"""All that pocsnet knows about one instruction set. Each has a folder that fills in a `Target`.

No field has a default, so a new instruction set cannot leave a question unanswered. Patterns are
regular expressions, kept as text until they are needed; `NOTHING` matches nothing.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from pocsnet.asm.isa.instruction import Instruction
from pocsnet.asm.isa.rewriting import Rewriting
from pocsnet.asm.isa.sampling import Encodings, Llvm
from pocsnet.errors import InputError

if TYPE_CHECKING:  # it imports NumPy, which `--help` can do without
    from pocsnet.asm.isa.scanning import Scanner

NOTHING = "(?!)"
NUMBER = r"-?(0x[\da-f]+|\d[\d.]*(e[-+]\d+)?)"


class Comments(NamedTuple):
    """What starts a comment, besides `//`, `/*` and a `#` that comes first in a statement."""

    hash_anywhere: bool
    leading_slash: bool


class Syntax(NamedTuple):
    """How people and compilers spell the assembly."""

    comments: Comments
    features: str  # all extensions: whether the CPU has one is for the user's own assembler to say
    gnu_options: tuple[str, ...]  # the nearest to that for GNU as
    # (if the text has this, GNU spelling, what LLVM's assembler needs instead)
    respellings: Sequence[tuple[str, str, str]]
    branches: str  # the mnemonics of direct branches and calls
    relative: str  # a statement whose operand `place` counts from its own address
    program_counter: str | None  # its name in such an operand
    anchor: str  # group 1 is a label that names the first half of a pc-relative pair
    fixed_encodings: tuple[str, ...]  # the prefixes of mnemonics that take only some registers
    results_come_last: Callable[[str], bool]  # in this statement, with its aliases resolved
    undecodable: str  # a directive, or an object's architecture, that the decoder would misread
    other_modes: dict[str, str]  # directives that leave 64-bit code, and the one that returns


class Abi(NamedTuple):
    """The standard calling convention. Sets of registers are masks."""

    classes: tuple[int, int]  # renaming moves a value within the general or the vector registers
    arguments: int
    results: int
    preserved: int
    static_chain: int  # a nested function's frame, which any call may pass
    link: int | None  # the register with the return address; None if that is on the stack
    red_zone: int  # the bytes below the stack pointer that a signal leaves alone
    # For the stricter conventions that compilers offer: scratch registers that each one preserves.
    preserved_by: Mapping[str, int]
    # By class, those that one more convention preserves without leaving a sign in the others.
    maybe_preserved: int
    never_preserved: int  # the linker's own stubs overwrite these
    variant: str  # the directive that declares a function with another convention
    private_helpers: str  # runtime functions that compilers call with conventions of their own

    @property
    def renameable(self) -> int:
        return self.classes[0] | self.classes[1]


class Relocation(Enum):
    """What the linker puts in a field. An instruction with any other kind stays in its place."""

    ABSOLUTE = auto()  # the address, or its upper part
    RELATIVE = auto()  # its distance from the field, which a pc-relative instruction cancels
    LOW = auto()  # the rest of an address whose upper part is in a register
    PAIRED_LOW = auto()  # the same, but the symbol is the instruction that made the upper part
    FAR_CALL = auto()  # both parts, for this instruction and the next
    GOT = auto()  # as RELATIVE, for the slot of the global offset table that holds the address
    GOT_LOW = auto()
    SUBTRACTED = auto()  # in data: the second term of a difference


class Sum(NamedTuple):
    """`result = base + scale * index`, with the index extended to full width."""

    base: int
    index: int  # type: ignore[assignment]
    scale: int


class Addressing(NamedTuple):
    """How instructions build and pass on addresses."""

    copies: str  # instructions, by their text, that only move, select or extend values
    ignores_operands: str  # instructions, by their text, whose result is the same for any address
    sum: Callable[[Instruction], Sum | None]
    displacement: Callable[[Instruction], int]  # a pc-relative distance, or a part of one; else 0
    upper_part: Collection[str]  # pc-relative mnemonics whose result depends on their own place
    pc_is_next: bool  # a relative field counts from the end of its instruction


class Sequences(NamedTuple):
    """Instructions that the processor or the linker treats as one with others."""

    exclusive_load: str
    exclusive_store: str
    prefix: str  # it acts on the instruction after it
    zeroing: str  # by its text: it clears a register
    global_pointer: int  # registers through which the linker may route any access
    relaxes_got_pairs: bool  # the linker rewrites adjacent halves, even with a label between them
    padding: tuple[bytes, bytes] | None  # a pattern for fillers that vary, and the one of one byte


class OperandRules(NamedTuple):
    """What limits the renaming of an instruction's registers. Patterns match the decoder's text."""

    fixed: str  # it names a register that the encoding fixes, or uses one that it does not name
    linked: str  # in its source: the linker matches it against its neighbours, and may rewrite it
    builds_constants: bool  # a pseudo-instruction of several steps may be renamed as one
    # These two match its shape. An assembler may swap the sources to reach a shorter encoding:
    commutes: str
    must_not_commute: str  # which is visible, and depends on which are among the first eight
    consecutive: str  # group 1 is a register list
    lower_half: str  # group 1 must stay among the first sixteen of its class
    sees_upper_lanes: tuple[str, ...]  # prefixes of mnemonics that see what `merges` keeps


class Erratum(NamedTuple):
    core: str  # as LLVM names it
    instructions: str  # by their text: those that go wrong right after a memory access
    requested_by: str  # in the commands of a compiler that works around it


class Forms(NamedTuple):
    """The keys under which CPU files time instructions."""

    operands: Sequence[tuple[str, str]]  # substitutions that reduce an operand to its kind
    # From the operands and their kinds: the mnemonic and the kinds, with any special cases.
    refine: Callable[[Instruction, list[str], list[str]], tuple[str, list[str]]]


class Field(NamedTuple):
    """A pc-relative distance, within the little-endian 32-bit word at byte `start` of the code."""

    start: int
    shift: int  # it counts units of 2**shift bytes, from the start of the instruction's own unit
    low: tuple[int, int]  # the first bit and the width of its low part
    high: tuple[int, int]  # and of the rest


class Patching(NamedTuple):
    """What it takes to reorder linked code in a running process."""

    program_counter: str  # the member of Linux's `ucontext_t`
    field: Callable[[Instruction], Field | None]  # of a pc-relative instruction, if it can move
    fusions: frozenset[tuple[str, str]]  # neighbours that most cores run as one


@dataclass(frozen=True, eq=False)
class Target:
    name: str  # as in target triples
    register_names: tuple[str, ...]  # by number
    # Names that can stand for one another in an operand: by (width, first register).
    families: Mapping[tuple[str, int], Sequence[str]]
    aliases: Mapping[str, str]  # other names that an operand may have
    option_aliases: Mapping[str, str]  # and those that only compilers' `-ffixed-` takes
    flags: int  # the registers that are condition flags
    stack_pointer: int
    frame_pointer: int
    dwarf: tuple[int, ...]  # the register of each DWARF number, or NO_REGISTER
    decode_each: Callable[[Sequence[bytes]], list[tuple[Instruction, ...]]]  # faster than singly
    syntax: Syntax
    abi: Abi
    relocations: Mapping[int, Relocation]  # by ELF type, from the psABI
    addressing: Addressing
    sequences: Sequences
    errata: Mapping[str, Erratum]
    operand_rules: OperandRules
    rewriting: Rewriting
    patching: Patching
    forms: Forms
    encodings: Encodings
    llvm: Llvm
    scanner: "Scanner"

    def decode(self, code: bytes) -> tuple[Instruction, ...]:
        """Bytes that do not decode give a barrier."""
        return self.decode_each([code])[0]

    @cached_property
    def spellings(self) -> Mapping[tuple[str, int], str]:
        """By width and register."""
        return {
            (width, register): name
            for (width, first), names in self.families.items()
            for register, name in enumerate(names, first)
        }

    @cached_property
    def operand_names(self) -> Mapping[str, tuple[str, int]]:
        """The width and register of each name."""
        names = {name: key for key, name in self.spellings.items()}
        return names | {alias: names[name] for alias, name in self.aliases.items()}

    @cached_property
    def renameable_names(self) -> Mapping[str, tuple[str, int]]:
        renameable = self.abi.renameable
        return {name: one for name, one in self.operand_names.items() if renameable >> one[1] & 1}

    def register(self, name: str) -> int | None:
        """The register that a directive or an option means."""
        name = name.lower().removeprefix("%")
        name = self.option_aliases.get(name, name)
        if name in self.operand_names:
            return self.operand_names[name][1]
        return self.register_names.index(name) if name in self.register_names else None

    def reserved(self, names: Iterable[str]) -> int:
        """The mask for the user's `--reserve`."""
        mask = 0
        for name in names:
            if (register := self.register(name)) is None:
                raise InputError(
                    f"cannot reserve {name!r}: {self.name} has no register of that name"
                )
            mask |= 1 << register
        return mask


def register_masks(registers: Sequence[str]) -> Callable[[str], int]:
    """A reader of sets such as "x0..x7 x9", with ranges in the order of `registers`."""

    def mask(names: str) -> int:
        ends = ([*map(registers.index, word.split(".."))] for word in names.split())
        return sum((2 << pair[-1]) - (1 << pair[0]) for pair in ends)

    return mask


def numbered(stem: str, count: int) -> tuple[str, ...]:
    return tuple(f"{stem}{number}" for number in range(count))


def by_type(groups: Mapping[Relocation, Collection[int]]) -> dict[int, Relocation]:
    return {number: kind for kind, numbers in groups.items() for number in numbers}


# With every extension on, directives that select them, by names on which assemblers disagree, go.
NO_EXTENSIONS = ("", r"\n[ \t]*+\.(?:arch|arch_extension|cpu)[ \t][^;\n]*", "\n")
