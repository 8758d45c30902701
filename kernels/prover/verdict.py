"""Decides one proof."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum

from . import ir
from .execute import Executor
from .ir import Location, Undecided
from .isolate import limited
from .path import Refutation
from .program import PROOF_PREFIX, Program
from .terms import width

PROOF_CPU_SECONDS = 600
UNROLL = 4
UNROLL_CPU_SECONDS = 30
ASSERTION = re.compile(r"core::panicking::(panic|panic_fmt|assert_failed.*)")


class Status(Enum):
    PROVED = "proved"
    REFUTED = "REFUTED"
    VACUOUS = "VACUOUS"
    UNDECIDED = "UNDECIDED"


@dataclass(frozen=True)
class Input:
    """One value of a counterexample: the `draw`-th at `index` of `function`."""

    function: int
    index: int
    draw: int
    value: int
    bits: int
    signed: bool
    location: Location


@dataclass(frozen=True)
class Verdict:
    status: Status
    message: str = ""
    location: Location | None = None
    inputs: tuple[Input, ...] = ()
    # The counterexample starts a loop from a state that its invariant allows, but that no run need reach.
    inductive: bool = False
    paths: int = 0
    cpu_seconds: float = 0


def decide(program: Program, proof: str, cpu_seconds: float = PROOF_CPU_SECONDS) -> Verdict:
    verdict = limited(lambda: _timed(program, proof), cpu_seconds)
    return verdict or Verdict(Status.UNDECIDED, f"the prover crashed, or used up its {cpu_seconds} CPU-seconds")


def with_real_counterexample(program: Program, proof: str, verdict: Verdict) -> Verdict:
    """Replaces a failed induction by a run of a few steps that fails, if there is one."""
    if not verdict.inductive:
        return verdict
    found = limited(lambda: _explore(program, proof, UNROLL), UNROLL_CPU_SECONDS)
    return replace(found, cpu_seconds=verdict.cpu_seconds) if found and found.status is Status.REFUTED else verdict


def _timed(program: Program, proof: str) -> Verdict:
    verdict = _explore(program, proof, None)
    # This process was forked for this proof, so all of its time and its children's was spent here.
    return replace(verdict, cpu_seconds=sum(os.times()[:4]))


def _explore(program: Program, proof: str, unroll: int | None) -> Verdict:
    executor = Executor(program, unroll)
    try:
        try:
            paths = sum(1 for _ in executor.explore(PROOF_PREFIX + proof))
        except Refutation as refutation:
            inputs = _counterexample(executor, refutation)
            inductive = unroll is None and bool(refutation.path.loops)
            return Verdict(Status.REFUTED, refutation.message, refutation.location, inputs, inductive)
        if paths == 0:
            return Verdict(Status.VACUOUS, "no input reaches the end of the proof")
        return next(_idle_claims(program, proof, executor), Verdict(Status.PROVED, paths=paths))
    except Undecided as undecided:
        return Verdict(Status.UNDECIDED, str(undecided))


def _counterexample(executor: Executor, refutation: Refutation) -> tuple[Input, ...]:
    draws = refutation.path.draws
    values = executor.solver.solve(refutation.path.conditions, [t for d in draws for t in (d.row.index, d.value)])
    if values is False:
        raise Undecided("the solvers disagree on whether a panic can be reached")
    inputs = {}
    for draw, index, value in zip(draws, values[::2], values[1::2], strict=True):
        key = draw.row.function, index, draw.row.draw
        inputs[key] = Input(*key, value, width(draw.value), draw.signed, draw.location)
    return tuple(inputs[key] for key in sorted(inputs))


def _idle_claims(program: Program, proof: str, executor: Executor) -> Iterator[Verdict]:
    """Covers that no input meets, and assertions in the proof's own body that no input gets to."""
    for symbol in sorted(program.reachable(proof)):
        function = program.function(symbol) if "sakia_proofs::" in program.name(symbol) else None
        if function is None:
            continue
        own = f"{function.name}::".startswith(f"sakia_proofs::{proof}::")
        entered = [block for label, block in function.blocks.items() if (symbol, label) in executor.visited]
        in_question = {label for block in entered for label in block[-1].labels}
        for label, block in function.blocks.items():
            for instruction in block:
                match instruction:
                    case ir.Instruction("call", (ir.Address(callee), *_, ir.Address() as at)):
                        name = program.name(callee)
                        if name == "sakia_harness::cover":
                            location = program.location(program.address(at))
                            if location not in executor.hooks.covered:
                                yield Verdict(Status.VACUOUS, "no input meets this cover", location)
                        elif own and ASSERTION.fullmatch(name) and label not in in_question:
                            location = program.location(program.address(at))
                            yield Verdict(Status.VACUOUS, "no input gets to the end of this assertion", location)
