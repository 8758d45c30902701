"""One way through a proof: where it is, what it holds, and the conditions on the inputs that lead there."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from . import ir
from .memory import Memory
from .terms import Term, Value, constant, known


@dataclass
class Frame:
    function: ir.Function
    registers: dict[str, Value]
    # The caller's register that takes the result.
    result: str | None
    block: str
    position: int = 0
    # Addresses to free on return.
    locals: tuple[int, ...] = ()


@dataclass(frozen=True)
class Row:
    """Where the next input comes from: the `draw`-th value at `index` of `function`. Function 0 is the proof itself."""

    function: int
    index: Term
    draw: int = 0


@dataclass(frozen=True)
class Draw:
    row: Row
    value: Term
    signed: bool
    location: ir.Location


@dataclass(frozen=True)
class Loop:
    """One run of `iterate`."""

    state: range
    memory_at_start: Memory
    arrivals: int = 0
    measure: Term | None = None


@dataclass
class Path:
    memory: Memory
    frames: list[Frame] = field(default_factory=list)
    # These can always all hold: a path is dropped as soon as they cannot.
    conditions: tuple[Term, ...] = ()
    # Terms that the conditions fix to one value.
    pinned: dict[Term, int] = field(default_factory=dict)
    draws: tuple[Draw, ...] = ()
    rows: tuple[Row, ...] = field(default_factory=lambda: (Row(0, constant(0, 64)),))
    functions: int = 0
    # Keyed by the address of the state.
    loops: dict[int, Loop] = field(default_factory=dict)

    def fork(self, condition: Term) -> Path:
        return replace(
            self,
            memory=self.memory.copy(),
            frames=[replace(frame, registers=dict(frame.registers)) for frame in self.frames],
            conditions=(*self.conditions, condition),
            pinned=dict(self.pinned),
            loops=dict(self.loops),
        )

    def concrete(self, term: Term) -> int:
        """The one value of an address or a size. Call this before changing anything: the instruction may be retried."""
        value = known(term)
        if value is None:
            value = self.pinned.get(term)
        if value is None:
            raise SeveralValues(term)
        return value


class SeveralValues(Exception):
    """The instruction must be run once for each value of a term."""

    def __init__(self, term: Term) -> None:
        self.term = term


class PathEnds(Exception):
    """An assumption leaves out every input of the path, or the path has shown an inductive step."""


class Refutation(Exception):
    """A path reaches a panic."""

    def __init__(self, path: Path, message: str, location: ir.Location | None) -> None:
        self.path = path
        self.message = message
        self.location = location
