"""Reads the text of an LLVM module. A line is understood in full or not at all."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

from . import ir
from .ir import Instruction, Operand, Undecided
from .operations import BINARY, CASTS

Item = TypeVar("Item")

NAME = r'(?:"[^"]*"|[-\w.$]+)'
TOKEN = re.compile(rf'c"[^"]*"|[%@!#]?{NAME}|;.*|\S')
FUNCTION = re.compile(
    rf"^(?:; (?P<name>.*)\n)?(?:; Function Attrs.*\n)?"
    rf"(?P<text>declare [^@]*(?P<declared>@{NAME}).*"
    rf"|define (?P<linkage>\w*)[^@]*(?P<defined>@{NAME}).*\n(?:.*\n)*?}}$)",
    re.MULTILINE,
)
GLOBAL = re.compile(
    rf"^(@{NAME}) = ((?:(?:private|internal|hidden|dso_local|unnamed_addr) )*)(?:constant|global) (.*)", re.MULTILINE
)
NAMED_TYPE = re.compile(rf"^(%{NAME}) = type (.*)", re.MULTILINE)

# Promises from rustc to the optimiser. They change no result of a program that is free of undefined behaviour.
PROMISES = frozenset(
    {"nuw", "nsw", "nusw", "exact", "inbounds", "disjoint", "nneg", "samesign", "zeroext", "signext"}
    | {"noundef", "nonnull", "noalias", "readonly", "writable", "dead_on_unwind", "dead_on_return"}
)
PROMISES_WITH_ARGUMENTS = frozenset({"sret", "dereferenceable", "dereferenceable_or_null", "range", "captures"})


def _tokens(line: str) -> Iterator[str]:
    """The tokens that carry meaning. Commas do not: the grammar is unambiguous without them."""
    tokens = iter(TOKEN.findall(line))
    for token in tokens:
        if token == "align":
            next(tokens)
        elif token in PROMISES_WITH_ARGUMENTS:
            while next(tokens) != ")":
                pass
        elif token[0] not in ",;!#" and token not in PROMISES:
            yield token


class Module:
    """One crate's IR, split into definitions that are parsed on demand."""

    def __init__(self, crate: str, text: str) -> None:
        functions = list(FUNCTION.finditer(text))
        variables = GLOBAL.findall(text)
        self._crate = crate
        self._private = {match["defined"] for match in functions if match["linkage"] in ("internal", "private")}
        self._private |= {token for token, linkage, _ in variables if re.search("private|internal", linkage)}
        self.types: dict[str, str] = dict(NAMED_TYPE.findall(text))
        self.variables = {self.symbol(token): Definition(self, value) for token, _, value in variables}
        self.functions = {self.symbol(m["defined"]): Definition(self, m["text"]) for m in functions if m["defined"]}
        # rustc writes the Rust path of a mangled symbol in a comment above it. v0 mangling adds type arguments.
        self.names = {
            self.symbol(match["defined"] or match["declared"]): re.sub(r"::<.*>$", "", match["name"])
            for match in functions
            if match["name"] and not match["name"].startswith("Function Attrs")
        }

    def symbol(self, token: str) -> str:
        """A name that no other crate's private symbol has."""
        name = token[1:].strip('"')
        return f"{self._crate}/{name}" if token in self._private else name


@dataclass(frozen=True)
class Definition:
    module: Module
    text: str

    def references(self) -> set[str]:
        tokens = TOKEN.findall(self.text)
        return {self.module.symbol(token) for token in tokens if token[0] == "@"}

    def function(self, symbol: str, name: str) -> ir.Function:
        joined_switches = re.sub(r"\[\n[^\]]*\]", lambda cases: cases[0].replace("\n", " "), self.text)
        header, *lines, _ = joined_switches.splitlines()
        cursor = _Cursor(self.module, header[header.index("@") :])
        cursor.take()
        cursor.expect("(")
        parameters = cursor.until(")", cursor.parameter)
        blocks: dict[str, list[Instruction]] = {}
        block: list[Instruction] = []
        for line in lines:
            if label := re.match(rf"({NAME}):", line):
                block = blocks["%" + label[1]] = []
            elif line and not line.startswith(";"):
                block.append(self._instruction(line))
        return ir.Function(symbol, name, tuple(parameters), blocks)

    def _instruction(self, line: str) -> Instruction:
        cursor = _Cursor(self.module, line)
        try:
            result = cursor.take() if cursor.peek().startswith("%") else None
            if result:
                cursor.expect("=")
            instruction = replace(cursor.instruction(), result=result)
            cursor.expect("")
        except Undecided:
            # Unwinding code is never reached, so a line is an error only when it is executed.
            return Instruction("unsupported", detail=line.strip())
        return instruction

    def initial_bytes(self) -> list[int | ir.Address | None]:
        """A variable's bytes. An address stands for eight, and None for an undefined one."""
        cursor = _Cursor(self.module, self.text)
        contents = cursor.initial_bytes()
        cursor.expect("")
        return contents


class _Cursor:
    def __init__(self, module: Module, text: str) -> None:
        self._module = module
        self._text = text
        self._rest = list(_tokens(text))[::-1]

    def peek(self) -> str:
        return self._rest[-1] if self._rest else ""

    def take(self) -> str:
        if not self._rest:
            raise self._unknown()
        return self._rest.pop()

    def accept(self, token: str) -> bool:
        found = self.peek() == token
        if found and token:
            self.take()
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self._unknown()

    def until(self, end: str, item: Callable[[], Item]) -> list[Item]:
        items = []
        while not self.accept(end):
            items.append(item())
        return items

    def _unknown(self) -> Undecided:
        return Undecided(f"unsupported IR: {self._text.strip()}")

    def number(self) -> int:
        if not re.fullmatch(r"-?\d+", self.peek()):
            raise self._unknown()
        return int(self.take())

    def type(self) -> ir.Type:
        token = self.take()
        if token == "void":
            return ir.VOID
        if token == "ptr":
            return ir.Integer(ir.POINTER_BITS)
        if re.fullmatch(r"i\d+", token):
            return ir.Integer(int(token[1:]))
        if token == "[":
            count = self.number()
            self.expect("x")
            element = self.type()
            self.expect("]")
            return ir.Array(count, element)
        if token == "{":
            return ir.Struct(tuple(self.until("}", self.type)))
        if token == "<" and self.accept("{"):
            fields = self.until("}", self.type)
            self.expect(">")
            return ir.Struct(tuple(fields), packed=True)
        if token in self._module.types:
            return _Cursor(self._module, self._module.types[token]).type()
        raise self._unknown()

    def parameter(self) -> str:
        operand = self.typed()
        if not isinstance(operand, ir.Register):
            raise self._unknown()
        return operand.name

    def typed(self) -> Operand:
        return self.operand(self.type())

    def operand(self, of: ir.Type) -> Operand:
        if self.peek().startswith("%"):
            return ir.Register(self.take())
        if self.peek().startswith("@"):
            return ir.Address(self._module.symbol(self.take()))
        if self.accept("undef") or self.accept("poison"):
            return ir.Undefined(of)
        if self.accept("zeroinitializer"):
            return self._zero(of)
        if self.accept("{"):
            return ir.Aggregate(tuple(self.until("}", self.typed)))
        if not isinstance(of, ir.Integer):
            raise self._unknown()
        if self.accept("inttoptr"):
            return self._constant_pointer()
        if self.accept("getelementptr"):
            return self._constant_offset()
        if self.accept("null") or self.accept("false"):
            return ir.Literal(0, of.bits)
        return ir.Literal(1 if self.accept("true") else self.number(), of.bits)

    def _zero(self, of: ir.Type) -> Operand:
        if isinstance(of, ir.Array):
            raise self._unknown()
        return ir.Literal(0, of.bits) if isinstance(of, ir.Integer) else ir.Aggregate(tuple(map(self._zero, of.fields)))

    def _constant_pointer(self) -> Operand:
        self.expect("(")
        self.expect("i64")
        value = self.number()
        for token in ("to", "ptr", ")"):
            self.expect(token)
        return ir.Literal(value, ir.POINTER_BITS)

    def _constant_offset(self) -> Operand:
        self.expect("(")
        self.expect("i8")
        base = self.typed()
        self.expect("i64")
        offset = self.number()
        self.expect(")")
        if not isinstance(base, ir.Address):
            raise self._unknown()
        return ir.Address(base.symbol, base.offset + offset)

    def label(self) -> str:
        self.expect("label")
        return self.take()

    def instruction(self) -> Instruction:
        opcode = self.take()
        if opcode in BINARY or opcode == "icmp":
            predicate = self.take() if opcode == "icmp" else ""
            of = self.type()
            return Instruction(opcode, (self.operand(of), self.operand(of)), detail=predicate)
        if opcode in CASTS:
            source = self.typed()
            self.expect("to")
            return Instruction(opcode, (source,), self.type())
        match opcode:
            case "alloca":
                return Instruction(opcode, type=self.type())
            case "load":
                of = self.type()
                return Instruction(opcode, (self.typed(),), of)
            case "getelementptr":
                of = self.type()
                return Instruction(opcode, (self.typed(), self.typed()), of)
            case "store":
                return Instruction(opcode, (self.typed(), self.typed()))
            case "select":
                return Instruction(opcode, (self.typed(), self.typed(), self.typed()))
            case "extractvalue":
                return Instruction(opcode, (self.typed(),), detail=str(self.number()))
            case "insertvalue":
                return Instruction(opcode, (self.typed(), self.typed()), detail=str(self.number()))
            case "phi":
                of = self.type()
                sources = self.until("", lambda: self._phi_source(of))
                return Instruction(opcode, tuple(v for v, _ in sources), labels=tuple(label for _, label in sources))
            case "br" if self.peek() == "label":
                return Instruction(opcode, labels=(self.label(),))
            case "br":
                return Instruction(opcode, (self.typed(),), labels=(self.label(), self.label()))
            case "switch":
                cases = [(self.typed(), self.label())]
                self.expect("[")
                cases += self.until("]", lambda: (self.typed(), self.label()))
                return Instruction(opcode, tuple(v for v, _ in cases), labels=tuple(label for _, label in cases))
            case "call":
                of = self.type()
                callee = self.operand(ir.Integer(ir.POINTER_BITS))
                self.expect("(")
                return Instruction(opcode, (callee, *self.until(")", self.typed)), of)
            case "ret":
                return Instruction(opcode, (ir.Aggregate(()) if self.accept("void") else self.typed(),))
            case "unreachable":
                return Instruction(opcode)
        raise self._unknown()

    def _phi_source(self, of: ir.Type) -> tuple[Operand, str]:
        self.expect("[")
        source = self.operand(of), self.take()
        self.expect("]")
        return source

    def initial_bytes(self) -> list[int | ir.Address | None]:
        of = self.type()
        if self.accept("undef"):
            return [None] * ir.size(of)
        if self.accept("zeroinitializer"):
            return [0] * ir.size(of)
        if self.peek().startswith('c"'):
            characters = re.findall(r"\\([0-9A-F]{2})|(\\\\|.)", self.take()[2:-1])
            return [int(code, 16) if code else ord(plain[0]) for code, plain in characters]
        if self.accept("<") and self.accept("{"):
            fields = self.until("}", self.initial_bytes)
            self.expect(">")
            return [byte for field in fields for byte in field]
        pointer = self.operand(of)
        if isinstance(pointer, ir.Literal):
            return list((pointer.value % (1 << pointer.bits)).to_bytes(ir.size(of), "little"))
        if not isinstance(pointer, ir.Address):
            raise self._unknown()
        return [pointer]
