"""The part of LLVM IR that the prover understands, for a 64-bit little-endian target."""

from __future__ import annotations

from dataclasses import dataclass

POINTER_BITS = 64


class Undecided(Exception):
    """The prover cannot tell. This fails the proof."""


@dataclass(frozen=True)
class Integer:
    """An integer type. A pointer is one too."""

    bits: int


@dataclass(frozen=True)
class Array:
    count: int
    element: Type


@dataclass(frozen=True)
class Struct:
    fields: tuple[Type, ...]
    packed: bool = False


Type = Integer | Array | Struct
VOID = Struct(())


def alignment(of: Type) -> int:
    if isinstance(of, Integer):
        return size(of)
    if isinstance(of, Array):
        return alignment(of.element)
    return 1 if of.packed else max(map(alignment, of.fields), default=1)


def size(of: Type) -> int:
    """The distance in bytes between neighbours in an array."""
    if isinstance(of, Integer):
        return 1 << ((of.bits - 1) // 8).bit_length()
    if isinstance(of, Array):
        return of.count * size(of.element)
    end = 0
    for field in of.fields:
        end += (0 if of.packed else -end % alignment(field)) + size(field)
    return end + -end % alignment(of)


@dataclass(frozen=True)
class Register:
    name: str


@dataclass(frozen=True)
class Literal:
    value: int
    bits: int


@dataclass(frozen=True)
class Address:
    symbol: str
    offset: int = 0


@dataclass(frozen=True)
class Undefined:
    type: Type


@dataclass(frozen=True)
class Aggregate:
    fields: tuple[Operand, ...]


Operand = Register | Literal | Address | Undefined | Aggregate


@dataclass(frozen=True)
class Instruction:
    opcode: str
    operands: tuple[Operand, ...] = ()
    # The result of a cast, load or call; what `alloca` makes; what `getelementptr` steps over.
    type: Type = VOID
    labels: tuple[str, ...] = ()
    # The predicate of `icmp`, the field of `extractvalue` and `insertvalue`, or the text of an unsupported line.
    detail: str = ""
    result: str | None = None


@dataclass(frozen=True)
class Function:
    symbol: str
    # The Rust path, which closures and instances of a generic share.
    name: str
    parameters: tuple[str, ...]
    # The entry block comes first.
    blocks: dict[str, list[Instruction]]


@dataclass(frozen=True, order=True)
class Location:
    """A place in Rust source."""

    file: str
    line: int
    column: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"
