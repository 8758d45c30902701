"""The meaning of the external functions in `harness/src/symbolic.rs`: the method `draw` is its `proof_draw`."""

from __future__ import annotations

from dataclasses import replace

from .ir import Location, Undecided
from .path import Draw, Loop, Path, PathEnds, Refutation, Row
from .program import Program
from .solve import Solver
from .terms import Term, choice, constant, equal, is_set, resized, variable, width

UNROLLED, FIRST, AGAIN = range(3)


class Hooks:
    def __init__(self, program: Program, solver: Solver, unroll: int | None) -> None:
        """With `unroll`, loops run up to that many times in place of an induction. That can refute, but not prove."""
        self._program = program
        self._solver = solver
        self._unroll = unroll
        self.covered: set[Location] = set()

    def draw(self, path: Path, bits: Term, signed: Term, at: Term) -> Term:
        location = self._program.location(path.concrete(at))
        row = path.rows[-1]
        value = variable(path.concrete(bits))
        # Equal indices of one function give equal values, and nothing else is known of it.
        for earlier in path.draws:
            if (earlier.row.function, earlier.row.draw, width(earlier.value)) == (row.function, row.draw, width(value)):
                if earlier.row.index == row.index:
                    value = earlier.value
                    break
                value = choice(equal(row.index, earlier.row.index), earlier.value, value)
        else:
            path.draws += (Draw(row, value, bool(path.concrete(signed)), location),)
        path.rows = (*path.rows[:-1], replace(row, draw=row.draw + 1))
        return resized(value, 64)

    def assume(self, path: Path, bit: Term) -> None:
        condition = is_set(bit)
        if not condition.is_true():
            path.conditions += (condition,)
            if condition.is_false() or not self._solver.possible(path.conditions):
                raise PathEnds

    def cover(self, path: Path, bit: Term, at: Term) -> None:
        location = self._program.location(path.concrete(at))
        if location not in self.covered and self._solver.possible((*path.conditions, is_set(bit))):
            self.covered.add(location)

    def refute(self, path: Path, message: Term, size: Term, at: Term) -> None:
        text = self._program.text(path.concrete(message), path.concrete(size))
        raise Refutation(path, text, self._program.location(path.concrete(at)))

    def new_function(self, path: Path) -> Term:
        path.functions += 1
        return constant(path.functions, 64)

    def enter_row(self, path: Path, function: Term, index: Term) -> None:
        path.rows += (Row(path.concrete(function), index),)

    def leave_row(self, path: Path) -> None:
        path.rows = path.rows[:-1]

    def loop_arrive(self, path: Path, state: Term, size: Term) -> Term:
        address = path.concrete(state)
        loop = path.loops.get(address) or Loop(range(address, address + path.concrete(size)), path.memory.copy())
        path.loops[address] = replace(loop, arrivals=loop.arrivals + 1)
        if self._unroll is None:
            return constant(AGAIN if loop.arrivals else FIRST, 8)
        if loop.arrivals > self._unroll:
            raise PathEnds
        return constant(UNROLLED, 8)

    def loop_forget(self, path: Path, state: Term) -> None:
        """Gives the state any value."""
        addresses = path.loops[path.concrete(state)].state
        for address in addresses[::8]:
            path.memory.store(address, variable(8 * min(8, addresses.stop - address)))

    def loop_open(self, path: Path, state: Term, measure: Term) -> None:
        address = path.concrete(state)
        _check_only_state_changed(path, path.loops[address])
        path.loops[address] = replace(path.loops[address], measure=measure)

    def loop_measure(self, path: Path, state: Term) -> Term | None:
        return path.loops[path.concrete(state)].measure

    def loop_close(self, path: Path, state: Term) -> None:
        _check_only_state_changed(path, path.loops[path.concrete(state)])
        raise PathEnds


def _check_only_state_changed(path: Path, loop: Loop) -> None:
    """One step stands for all only if every step starts from the same memory, the state aside."""
    if not path.memory.preserves(loop.memory_at_start, except_at=loop.state):
        raise Undecided("a loop changes memory outside its state")
