"""Why a statement must stay where it is, where its own effects do not show it."""

from enum import StrEnum
from typing import NamedTuple


class Reason(StrEnum):
    """Of two reasons for one statement, the later in this list counts."""

    UNWIND = "unwind data describes it"
    EXCEPTION_RANGE = "it is inside an exception range"
    EXCLUSIVE = "it is inside an exclusive load and store"
    THREAD_LOCAL = "the linker may rewrite thread-local accesses"
    GOT_PAIR = "the linker would join a GOT load across a label"
    LINE_NUMBER = "parting it from its line would change __LINE__"

    POSITION = "its value depends on its own address"
    GLOBAL_POINTER = "the linker may route any access through the global pointer"
    PREFIXED = "the statement before it is its prefix"
    TYPE_CHECK = "Linux patches a KCFI check by its place"
    OPEN_NAME = "its operand may be a macro that was not given with -D"
    NAMED = "the address of its label is taken"
    BESIDE_UNKNOWN = "it stands beside data or a statement that is not understood"
    STATEFUL_MACRO = "its macro defines labels, symbols or data, or is fenced off"
    VARIABLE = "it depends on a conditional or command-line definition"
    DISPUTED = "GNU as and LLVM read it differently, and no --assembler was named"
    NOT_EXECUTABLE = "its section is not executable, so it is data"
    INLINE = "it is inline assembly"
    FENCED = "it is fenced off"
    NOT_64_BIT = "it is not 64-bit code"

    # These hold whole functions, sections or files, and name the line that is the cause.
    UNDECODABLE = "is assembled with an extension that reuses the encodings of another"
    MISREAD = "starts a file in which an assembler finds other statements than pocsnet"
    UNWIND_TABLE = "starts an unwind table that is written out as data"
    UNKNOWN_INCLUDE = "includes a file that cannot be read, and may define any name"
    UNBALANCED_MACRO = "gives a macro an include, or half of a conditional, macro, repeat or call"
    MISNESTED = "does not nest within the conditionals, macros and repeats around it"
    GOVERNED = "may be dropped or repeated by a preprocessor macro"
    DIGRAPH = "has a digraph or a trigraph, which some preprocessors replace"
    CALL_IN_COMMENT = "opens a macro call in a comment, which the preprocessor reads on from"
    INNER_ADDRESS = "takes an address inside a function"
    UNLABELLED = "refers to code by a distance, not by its label"
    OVERLAP = "starts an instruction that takes in the bytes of others"
    UNSEEN_USE = "may use an address of code under other definitions"
    ADDRESS_USED = "computes with the address of code, or reads through it"
    COMPUTED_JUMP = "jumps to a computed address"
    TOO_INTRICATE = "starts control flow that is too intricate to follow"


_RANKS = {reason: rank for rank, reason in enumerate(Reason)}


class Pin(NamedTuple):
    reason: Reason
    cause: str = ""  # the place of another statement that is to blame

    @property
    def rank(self) -> int:
        return _RANKS[self.reason]

    @property
    def may_hide_readers(self) -> bool:
        """Whether code that cannot be seen may look at the registers here."""
        return self.rank >= _RANKS[Reason.POSITION]

    @property
    def may_hide_entry(self) -> bool:
        """Whether control may arrive here from anywhere."""
        return self.rank >= _RANKS[Reason.UNDECODABLE]

    def __str__(self) -> str:
        return f"{self.cause} {self.reason}" if self.cause else self.reason
