"""Several crates' IR joined into one program."""

from __future__ import annotations

from collections.abc import Iterable

from . import ir
from .ir import Undecided
from .memory import OBJECT_STRIDE, Byte, Bytes, Memory, bytes_of
from .parse import Module
from .terms import constant, known

PROOF_PREFIX = "proof:sakia_proofs::"


class Program:
    def __init__(self, modules: Iterable[Module]) -> None:
        self.modules = list(modules)
        self._functions = {key: value for module in self.modules for key, value in module.functions.items()}
        self._variables = {key: value for module in self.modules for key, value in module.variables.items()}
        self._names = {key: value for module in self.modules for key, value in module.names.items()}
        self._parsed: dict[str, ir.Function] = {}
        self._initial: dict[int, Bytes] = {}
        self._references: dict[str, set[str]] = {}
        self._numbers: dict[str, int] = {}
        self._symbols: dict[int, str] = {}

    def proofs(self) -> list[str]:
        """The proofs' names, such as `broker::fetch_visibility_is_exact`."""
        return sorted(s.removeprefix(PROOF_PREFIX) for s in self._functions if s.startswith(PROOF_PREFIX))

    def name(self, symbol: str) -> str:
        """The Rust path of a function."""
        return self._names.get(symbol, symbol)

    def function(self, symbol: str) -> ir.Function | None:
        if symbol not in self._parsed and symbol in self._functions:
            self._parsed[symbol] = self._functions[symbol].function(symbol, self.name(symbol))
        return self._parsed.get(symbol)

    def reachable(self, proof: str) -> set[str]:
        """Every symbol that a proof mentions, however indirectly."""
        found: set[str] = set()
        pending = {PROOF_PREFIX + proof}
        while pending:
            symbol = pending.pop()
            found.add(symbol)
            if symbol not in self._references:
                definition = self._functions.get(symbol) or self._variables.get(symbol)
                self._references[symbol] = definition.references() if definition else set()
            pending |= self._references[symbol] - found
        return found

    def address(self, of: ir.Address) -> int:
        number = self._numbers.setdefault(of.symbol, len(self._numbers) + 1)
        self._symbols[number] = of.symbol
        return number * OBJECT_STRIDE + of.offset

    def symbol_at(self, address: int) -> str:
        number, offset = divmod(address, OBJECT_STRIDE)
        if offset or number not in self._symbols:
            raise Undecided("a call through a pointer to no function")
        return self._symbols[number]

    def new_memory(self) -> Memory:
        return Memory(self._initial_bytes)

    def _initial_bytes(self, number: int) -> Bytes:
        if number not in self._initial:
            definition = self._variables.get(self._symbols.get(number, ""))
            if definition is None:
                raise Undecided("an access through a pointer to no known object")
            contents: list[Byte] = []
            for item in definition.initial_bytes():
                if isinstance(item, ir.Address):
                    contents += bytes_of(constant(self.address(item), ir.POINTER_BITS))
                else:
                    contents.append(None if item is None else (constant(item, 8), 0))
            self._initial[number] = tuple(contents)
        return self._initial[number]

    def _constant(self, address: int, bits: int) -> int:
        value = known(self.new_memory().load(address, bits))
        if value is None:
            raise Undecided("a constant with undefined bytes")
        return value

    def text(self, address: int, size: int) -> str:
        """Reads a string literal."""
        return bytes(self._constant(address + index, 8) for index in range(size)).decode(errors="replace")

    def location(self, address: int) -> ir.Location:
        """Reads a `core::panic::Location`."""
        file = self.text(self._constant(address, 64), self._constant(address + 8, 64))
        return ir.Location(file, self._constant(address + 16, 32), self._constant(address + 20, 32))
