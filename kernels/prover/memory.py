"""Memory as numbered objects of bytes. An address is an object's number times 2^32, plus an offset."""

from __future__ import annotations

from collections.abc import Callable
from itertools import groupby

from .ir import Undecided
from .terms import Term, extract, joined, resized, variable, width

OBJECT_STRIDE = 1 << 32
# Functions and global variables have lower numbers.
FIRST_LOCAL = 1 << 24

# The n-th byte of a term, or None if nothing was written: reading that gives any value.
Byte = tuple[Term, int] | None
Bytes = tuple[Byte, ...]


def bytes_of(term: Term) -> Bytes:
    count = (width(term) + 7) // 8
    whole = resized(term, 8 * count)
    return tuple((whole, index) for index in range(count))


def _term_of(contents: Bytes) -> Term:
    """Joins bytes, keeping those that were stored together in one piece."""
    pieces = []
    for source, run in groupby(enumerate(contents), lambda at: at[1] and (at[1][0], at[1][1] - at[0])):
        positions = [position for position, _ in run]
        if source is None:
            pieces.append(variable(8 * len(positions)))
        else:
            term, shift = source
            pieces.append(extract(term, 8 * (positions[0] + shift), 8 * len(positions)))
    return joined(pieces)


class Memory:
    def __init__(self, global_variable: Callable[[int], Bytes]) -> None:
        self._global_variable = global_variable
        self._objects: dict[int, Bytes] = {}
        self._next_local = FIRST_LOCAL

    def copy(self) -> Memory:
        other = Memory(self._global_variable)
        other._objects = dict(self._objects)
        other._next_local = self._next_local
        return other

    def allocate(self, size: int) -> int:
        """Gives an address that this memory has never given before."""
        number = self._next_local
        self._next_local += 1
        self._objects[number] = (None,) * size
        return number * OBJECT_STRIDE

    def free(self, address: int) -> None:
        del self._objects[address // OBJECT_STRIDE]

    def _object(self, number: int) -> Bytes:
        contents = self._objects.get(number)
        return self._global_variable(number) if contents is None else contents

    def _locate(self, address: int, size: int) -> tuple[int, int, Bytes]:
        number, offset = divmod(address, OBJECT_STRIDE)
        contents = self._object(number)
        if offset + size > len(contents):
            raise Undecided("an access past the end of an object")
        return number, offset, contents

    def read(self, address: int, size: int) -> Bytes:
        if size == 0:
            return ()
        _, offset, contents = self._locate(address, size)
        return contents[offset : offset + size]

    def write(self, address: int, new: Bytes) -> None:
        if new:
            number, offset, contents = self._locate(address, len(new))
            self._objects[number] = contents[:offset] + new + contents[offset + len(new) :]

    def load(self, address: int, bits: int) -> Term:
        return extract(_term_of(self.read(address, (bits + 7) // 8)), 0, bits)

    def store(self, address: int, term: Term) -> None:
        self.write(address, bytes_of(term))

    def preserves(self, earlier: Memory, except_at: range) -> bool:
        """Whether every byte that had a value in `earlier`, and still exists, has it now."""
        for number, contents in self._objects.items():
            if number >= earlier._next_local:
                continue
            pairs = enumerate(zip(earlier._object(number), contents, strict=True), number * OBJECT_STRIDE)
            if any(old is not None and old != new and address not in except_at for address, (old, new) in pairs):
                return False
        return True
