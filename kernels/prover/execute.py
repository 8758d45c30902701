"""Follows every path through a function. Whatever it does not understand raises `Undecided`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from . import ir
from .hooks import Hooks
from .ir import Instruction, Undecided
from .memory import bytes_of
from .operations import BINARY, CASTS, INTRINSICS, PREDICATES
from .path import Frame, Path, PathEnds, Refutation, SeveralValues
from .program import Program
from .solve import Solver
from .terms import Term, Value, apply, choice, constant, equal, is_set, negation, resized, to_bit, variable, width

LOOP_HEAD = "sakia_kernels::iterate::loop_head"
PANIC = re.compile(r"(core|std)::(panicking::|rt::.*panic|.*_fail(ed)?\b)")
# A proof that needs more has a loop outside `iterate`, or recursion, with no bound.
CONDITIONS_MAX = 500
FRAMES_MAX = 200
VALUES_MAX = 256

OPCODES = frozenset(
    {*BINARY, *CASTS, "icmp", "select", "extractvalue", "insertvalue", "alloca", "load", "store", "getelementptr"}
    | {"phi", "br", "switch", "call", "ret"}
)
MEMORY_INTRINSICS = frozenset({"memcpy", "memset"})


def intrinsic_name(symbol: str) -> str | None:
    """`llvm.sadd.sat.i64` gives `sadd.sat`."""
    match = re.fullmatch(r"llvm\.(.*?)(\.[ip]\d+)*", symbol)
    return match[1] if match else None


def _integer(value: Value) -> Term:
    if isinstance(value, tuple):
        raise Undecided("a struct where an integer is needed")
    return value


def _fields(value: Value) -> tuple[Value, ...]:
    if not isinstance(value, tuple):
        raise Undecided("an integer where a struct is needed")
    return value


def _bits(of: ir.Type) -> int:
    if not isinstance(of, ir.Integer):
        raise Undecided(f"unsupported type: {of}")
    return of.bits


def _any_value(of: ir.Type) -> Value:
    return tuple(map(_any_value, of.fields)) if isinstance(of, ir.Struct) else variable(_bits(of))


class Executor:
    def __init__(self, program: Program, unroll: int | None = None) -> None:
        self._program = program
        self.solver = Solver()
        self.hooks = Hooks(program, self.solver, unroll)
        # The blocks that were entered, by symbol and label.
        self.visited: set[tuple[str, str]] = set()
        self._pending: list[Path] = []

    def explore(self, symbol: str, arguments: Sequence[Value] = ()) -> Iterator[tuple[Path, Value]]:
        """Gives each path that returns, with its result. Raises `Refutation` if one panics."""
        start = Path(self._program.new_memory())
        self._enter(start, symbol, arguments, None)
        self._pending.append(start)
        while self._pending:
            path = self._pending.pop()
            try:
                yield path, self._run(path)
            except PathEnds:
                pass
            except SeveralValues as several:
                path.frames[-1].position -= 1
                self._split(path, several.term)

    def _run(self, path: Path) -> Value:
        while True:
            frame = path.frames[-1]
            instruction = frame.function.blocks[frame.block][frame.position]
            frame.position += 1
            operands = [self._value(frame, operand) for operand in instruction.operands]
            match instruction.opcode:
                case "br" | "switch":
                    self._branch(path, instruction, list(map(_integer, operands)))
                case "call":
                    self._call(path, instruction, operands)
                case "ret":
                    for address in path.frames.pop().locals:
                        path.memory.free(address)
                    if not path.frames:
                        return operands[0]
                    if frame.result:
                        path.frames[-1].registers[frame.result] = operands[0]
                case "unreachable":
                    raise Refutation(path, f"code that cannot be reached is reached in {frame.function.name}", None)
                case _:
                    value = self._compute(path, instruction, operands)
                    if instruction.result:
                        frame.registers[instruction.result] = value

    def _value(self, frame: Frame, operand: ir.Operand) -> Value:
        if isinstance(operand, ir.Register):
            return frame.registers[operand.name]
        if isinstance(operand, ir.Literal):
            return constant(operand.value, operand.bits)
        if isinstance(operand, ir.Address):
            return constant(self._program.address(operand), ir.POINTER_BITS)
        if isinstance(operand, ir.Undefined):
            return _any_value(operand.type)
        return tuple(self._value(frame, field) for field in operand.fields)

    def _compute(self, path: Path, instruction: Instruction, operands: list[Value]) -> Value:
        opcode = instruction.opcode
        if opcode == "extractvalue":
            return _fields(operands[0])[int(instruction.detail)]
        if opcode == "insertvalue":
            fields = list(_fields(operands[0]))
            fields[int(instruction.detail)] = operands[1]
            return tuple(fields)
        terms = list(map(_integer, operands))
        match opcode:
            case "alloca":
                address = path.memory.allocate(ir.size(instruction.type))
                path.frames[-1].locals += (address,)
                return constant(address, ir.POINTER_BITS)
            case "load":
                return path.memory.load(path.concrete(terms[0]), _bits(instruction.type))
            case "store":
                path.memory.store(path.concrete(terms[1]), terms[0])
                return ()
            case "getelementptr":
                index = resized(terms[1], ir.POINTER_BITS, signed=True)
                stride = constant(ir.size(instruction.type), ir.POINTER_BITS)
                return apply("BV_ADD", terms[0], apply("BV_MUL", index, stride))
            case "icmp":
                return to_bit(apply(PREDICATES[instruction.detail], *terms))
            case "select":
                return choice(is_set(terms[0]), terms[1], terms[2])
        if opcode in BINARY:
            return apply(BINARY[opcode], *terms)
        if opcode in CASTS:
            return resized(terms[0], _bits(instruction.type), CASTS[opcode])
        raise Undecided(f"unsupported IR in {path.frames[-1].function.name}: {instruction.detail or opcode}")

    def _branch(self, path: Path, instruction: Instruction, terms: list[Term]) -> None:
        labels = instruction.labels
        if not terms:
            return self._jump(path, labels[0])
        if instruction.opcode == "br":
            arms = [(is_set(terms[0]), labels[0]), (negation(is_set(terms[0])), labels[1])]
        else:
            cases = [equal(terms[0], case) for case in terms[1:]]
            default = negation(apply("OR", *cases) if len(cases) > 1 else cases[0])
            arms = list(zip([default, *cases], labels, strict=True))
        # Arms that panic go first: they are usually impossible, and then the last arm needs no question.
        blocks = path.frames[-1].function.blocks
        arms = [arm for arm in arms if not arm[0].is_false()]
        arms.sort(key=lambda arm: blocks[arm[1]][-1].opcode != "unreachable")
        possible = [arm for arm in arms[:-1] if self.solver.possible((*path.conditions, arm[0]))]
        if not possible or self.solver.possible((*path.conditions, arms[-1][0])):
            possible.append(arms[-1])
        if len(possible) == 1:
            return self._jump(path, possible[0][1])
        for condition, label in reversed(possible):
            self._jump(self._fork(path, condition), label)
        raise PathEnds

    def _fork(self, path: Path, condition: Term) -> Path:
        if len(path.conditions) > CONDITIONS_MAX:
            raise Undecided("a path has no end in sight; write loops with `iterate`")
        self._pending.append(path.fork(condition))
        return self._pending[-1]

    def _split(self, path: Path, term: Term) -> None:
        """Forks the path for each value that `term` can have."""
        others: list[Term] = []
        while answer := self.solver.solve((*path.conditions, *others), [term]):
            if len(others) == VALUES_MAX:
                raise Undecided(f"an address or a size has more than {VALUES_MAX} possible values")
            condition = equal(term, constant(answer[0], width(term)))
            self._fork(path, condition).pinned[term] = answer[0]
            others.append(negation(condition))

    def _jump(self, path: Path, label: str) -> None:
        frame = path.frames[-1]
        # The phis at the head of a block take their values all at once.
        chosen = {}
        for phi in frame.function.blocks[label]:
            if phi.opcode != "phi" or not phi.result:
                break
            chosen[phi.result] = self._value(frame, phi.operands[phi.labels.index(frame.block)])
        frame.registers.update(chosen)
        frame.block, frame.position = label, len(chosen)
        self.visited.add((frame.function.symbol, label))

    def _enter(self, path: Path, symbol: str, arguments: Sequence[Value], result: str | None) -> None:
        function = self._program.function(symbol)
        if function is None:
            raise Undecided(f"a call to {self._program.name(symbol)}, whose body is not in the IR")
        if len(path.frames) > FRAMES_MAX:
            raise Undecided("recursion has no end in sight; write loops with `iterate`")
        entry = next(iter(function.blocks))
        path.frames.append(Frame(function, dict(zip(function.parameters, arguments, strict=True)), result, entry))
        self.visited.add((symbol, entry))

    def _call(self, path: Path, instruction: Instruction, operands: list[Value]) -> None:
        callee, *arguments = operands
        symbol = self._program.symbol_at(path.concrete(_integer(callee)))
        name = self._program.name(symbol)
        if name == LOOP_HEAD:
            symbol = "proof_loop_head"
        value: Value | None
        if PANIC.match(name) and self._program.function(symbol) is None:
            raise self._panic(path, name, list(map(_integer, arguments)))
        if intrinsic := intrinsic_name(symbol):
            value = self._intrinsic(path, intrinsic, list(map(_integer, arguments)))
        elif symbol.startswith("proof_") and (hook := getattr(self.hooks, symbol.removeprefix("proof_"), None)):
            value = hook(path, *arguments)
        else:
            return self._enter(path, symbol, arguments, instruction.result)
        if instruction.result and value is not None:
            path.frames[-1].registers[instruction.result] = value

    def _intrinsic(self, path: Path, name: str, terms: list[Term]) -> Value:
        if name in INTRINSICS:
            return INTRINSICS[name](*terms)
        if name not in MEMORY_INTRINSICS:
            raise Undecided(f"unsupported intrinsic llvm.{name} in {path.frames[-1].function.name}")
        target, size = path.concrete(terms[0]), path.concrete(terms[2])
        new = bytes_of(terms[1]) * size if name == "memset" else path.memory.read(path.concrete(terms[1]), size)
        path.memory.write(target, new)
        return ()

    def _panic(self, path: Path, name: str, terms: list[Term]) -> Refutation:
        """Names the panic, and finds its place in the last argument, where the standard library passes it."""
        message = name.split("::<")[0].rsplit("::")[-1].replace("panic_const_", "").replace("_", " ")
        if name == "core::panicking::panic":
            message = self._program.text(path.concrete(terms[0]), path.concrete(terms[1]))
        elif name == "core::panicking::panic_fmt":
            message = "panic"
        try:
            return Refutation(path, message, self._program.location(path.concrete(terms[-1])))
        except (Undecided, IndexError):
            return Refutation(path, f"{message} in {path.frames[-1].function.name}", None)
