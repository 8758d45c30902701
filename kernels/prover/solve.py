"""Asks SMT solvers whether conditions can all hold."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

import bitwuzla  # type: ignore[import-not-found, import-untyped, unused-ignore]
import cvc5  # type: ignore[import-not-found, import-untyped, unused-ignore]

from .ir import Undecided
from .isolate import limited
from .terms import MANAGER, Term, equal, variable, width

# Values of the terms that were asked about, under which the conditions hold; or False if there are none.
Answer = list[int] | Literal[False]
Engine = Callable[[Sequence[Term], Sequence[Term]], Answer | None]

# The only limit in wall time. Missing it just sends the question on to the rounds.
INCREMENTAL_MS = 1000
ROUNDS_CPU_SECONDS = (2, 15, 120)


def _new_bitwuzla(conditions: Sequence[Term] = (), **settings: int | str) -> Any:
    options = bitwuzla.Options()
    for name, value in {"produce_models": True, **settings}.items():
        options.set(bitwuzla.Option[name.upper()], value)
    solver = bitwuzla.Bitwuzla(MANAGER, options)
    for condition in conditions:
        solver.assert_formula(condition)
    return solver


def _ask_bitwuzla(solver: Any, wanted: Sequence[Term]) -> Answer | None:
    result = solver.check_sat()
    if result == bitwuzla.Result.SAT:
        return [int(solver.get_value(term).value(10)) for term in wanted]
    return False if result == bitwuzla.Result.UNSAT else None


def with_bits(conditions: Sequence[Term], wanted: Sequence[Term]) -> Answer | None:
    """Bitwuzla, afresh, so that it can simplify the whole question."""
    return _ask_bitwuzla(_new_bitwuzla(conditions), wanted)


def with_integers(conditions: Sequence[Term], wanted: Sequence[Term]) -> Answer | None:
    """cvc5, translating bit vectors to integers, which suits multiplication and division."""
    names = [variable(width(term)) for term in wanted]
    script = _new_bitwuzla([*conditions, *map(equal, names, wanted)]).print_formula()
    # cvc5 reserves names that begin with "@", and its translation needs a logic with integers.
    script = script.replace("@", "shared_").replace("QF_BV", "ALL").replace("(check-sat)", "").replace("(exit)", "")
    solver = cvc5.Solver(cvc5.TermManager())
    solver.setOption("solve-bv-as-int", "sum")
    solver.setOption("produce-models", "true")
    parser = cvc5.InputParser(solver)
    parser.setStringInput(cvc5.InputLanguage.SMT_LIB_2_6, script, "query")
    symbols = parser.getSymbolManager()
    while not (command := parser.nextCommand()).isNull():
        if output := command.invoke(solver, symbols):
            raise Undecided(f"cvc5 said: {output}")
    result = solver.checkSat()
    if result.isSat():
        declared = {str(term): term for term in symbols.getDeclaredTerms()}
        return [int(solver.getValue(declared[name.symbol()]).getBitVectorValue(10)) for name in names]
    return False if result.isUnsat() else None


class Solver:
    """Answers the questions of one proof. Most share a long prefix with the one before, and are easy."""

    def __init__(self) -> None:
        self._engines: list[Engine] = [with_integers, with_bits]
        self._restart()

    def _restart(self) -> None:
        self._asserted: list[Term] = []
        # Most branches are possible, and a little local search shows that sooner than a SAT solver does.
        self._incremental = _new_bitwuzla(time_limit_per=INCREMENTAL_MS, bv_solver="preprop", prop_nprops=200)

    def possible(self, conditions: Sequence[Term]) -> bool:
        return self.solve(conditions, ()) is not False

    def solve(self, conditions: Sequence[Term], wanted: Sequence[Term]) -> Answer:
        answer = self._incrementally(conditions, wanted)
        if answer is not None:
            return answer
        self._restart()
        for cpu_seconds in ROUNDS_CPU_SECONDS:
            for engine in self._engines:
                answer = limited(partial(engine, conditions, wanted), cpu_seconds)
                if answer is not None:
                    # What answered this hard question is likely to answer the next.
                    self._engines.remove(engine)
                    self._engines.insert(0, engine)
                    return answer
        raise Undecided(f"no solver answered within {ROUNDS_CPU_SECONDS[-1]} CPU-seconds")

    def _incrementally(self, conditions: Sequence[Term], wanted: Sequence[Term]) -> Answer | None:
        while self._asserted != list(conditions[: len(self._asserted)]):
            self._incremental.pop(1)
            self._asserted.pop()
        for condition in conditions[len(self._asserted) :]:
            self._incremental.push(1)
            self._incremental.assert_formula(condition)
            self._asserted.append(condition)
        return _ask_bitwuzla(self._incremental, wanted)
