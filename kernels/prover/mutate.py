"""Breaks each kernel in small ways, and reports the mutants that still prove: a contract that misses one is weak."""

from __future__ import annotations

import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum
from pathlib import Path

from .build import ROOT, Build, BuildError
from .isolate import in_parallel
from .mutants import Mutant, mutants
from .program import Program
from .source import kernel_files
from .verdict import Status, decide

EQUIVALENT = Path("kernels/proofs/equivalent-mutants.txt")


class Fate(Enum):
    CAUGHT = "caught"
    INVALID = "did not compile"
    EQUIVALENT = "known to be equivalent"
    UNDECIDED = "undecided"
    SURVIVED = "survived"


@dataclass(frozen=True)
class Trial:
    # Relative to the kernels' source directory.
    file: Path
    text: str
    mutant: Mutant
    proofs: tuple[str, ...]

    @property
    def key(self) -> str:
        """How the list of equivalent mutants names it."""
        return f"{self.mutant.function}: {self.mutant.changed_line(self.text)}"


def trials(build: Build, program: Program, name: str) -> Iterator[Trial]:
    """The mutants of the functions whose path contains `name`, each with the proofs that can call it."""
    directory = (ROOT / build.kernels).parent
    reached = {proof: {program.name(symbol) for symbol in program.reachable(proof)} for proof in program.proofs()}
    for file in kernel_files(directory):
        text = file.read_text(encoding="utf-8")
        # The induction itself is tested with the prover.
        for mutant in mutants(text) if file.name != "iterate.rs" else []:
            function = mutant.function
            if name in f"{file.stem}::{function}":
                proofs = [p for p, names in reached.items() if any(n.endswith(f"::{function}") for n in names)]
                # A kernel's own contract is the likeliest to fail.
                proofs.sort(key=lambda proof: f"::{function}" not in proof)
                yield Trial(file.relative_to(directory), text, mutant, tuple(proofs))


def fate(build: Build, program: Program, trial: Trial) -> Fate:
    harness, _, proofs = program.modules
    with tempfile.TemporaryDirectory(dir=build.directory) as name:
        directory = Path(name)
        shutil.copytree((ROOT / build.kernels).parent, directory / "src")
        (directory / "src" / trial.file).write_text(trial.mutant.applied(trial.text), encoding="utf-8")
        shutil.copy(build.directory / "libsakia_harness.rmeta", directory)
        mutated = replace(build, directory=directory, kernels=directory / "src" / build.kernels.name)
        # A generic or inline function is compiled with its callers. For others the proofs' old IR usually serves.
        generic = any(program.name(symbol).endswith(f"::{trial.mutant.function}") for symbol in proofs.functions)
        try:
            kernels = mutated.kernels_ir()
            if not generic and (result := _judge(Program([harness, kernels, proofs]), trial)) is not Fate.UNDECIDED:
                return result
            return _judge(Program([harness, kernels, mutated.proofs_ir()]), trial)
        except BuildError:
            return Fate.INVALID


def _judge(broken: Program, trial: Trial) -> Fate:
    undecided = False
    for proof in trial.proofs:
        status = decide(broken, proof).status
        if status in (Status.REFUTED, Status.VACUOUS):
            return Fate.CAUGHT
        undecided |= status is Status.UNDECIDED
    return Fate.UNDECIDED if undecided else Fate.SURVIVED


def mutate(build: Build, program: Program, planned: list[Trial], jobs: int) -> bool:
    """Whether every mutant is caught or is a known equivalent."""
    equivalent = set((ROOT / EQUIVALENT).read_text(encoding="utf-8").splitlines())
    tally: Counter[Fate] = Counter()
    for trial, result in zip(planned, in_parallel(lambda t: fate(build, program, t), planned, jobs), strict=True):
        if result is Fate.SURVIVED and trial.key in equivalent:
            result = Fate.EQUIVALENT
        tally[result] += 1
        if result in (Fate.SURVIVED, Fate.UNDECIDED):
            where = f"{build.kernels.parent / trial.file}:{trial.mutant.line(trial.text)}"
            print(f"{result.value.upper():9} {where}\n    {trial.key}", flush=True)
    print(f"{len(planned)} mutants: " + ", ".join(f"{tally[result]} {result.value}" for result in Fate))
    if tally[Fate.SURVIVED]:
        print(f"strengthen the contracts, or add a survivor to {EQUIVALENT} if no caller could tell it apart")
    return not tally[Fate.SURVIVED] and not tally[Fate.UNDECIDED]
