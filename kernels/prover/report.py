"""Verdicts as text."""

from __future__ import annotations

import re
from collections.abc import Iterator

from .build import ROOT, Build
from .ir import Location
from .replay import native_panic, replay_command
from .verdict import UNROLL, Input, Status, Verdict


def describe(build: Build, proof: str, verdict: Verdict) -> str:
    """One line for a proof that holds, and all that is known for one that does not."""
    paths = f", {verdict.paths} path{'s' * (verdict.paths != 1)}" if verdict.paths else ""
    head = f"{verdict.status.value:9} {proof} ({verdict.cpu_seconds:.1f} CPU-s{paths})"
    return "\n    ".join([head, *_details(build, proof, verdict)])


def _details(build: Build, proof: str, verdict: Verdict) -> Iterator[str]:
    if verdict.location:
        yield f"{verdict.location}: {verdict.message}"
        if source := _source_line(verdict.location).strip():
            yield f"  | {source}"
    elif verdict.message:
        yield verdict.message
    if verdict.status is not Status.REFUTED:
        return
    if verdict.inputs:
        yield "counterexample:"
        yield from (f"  {_label(item)} = {_value(item)}  ({item.location})" for item in verdict.inputs)
    if verdict.inductive:
        yield f"no failing run of up to {UNROLL} steps was found: the loop's invariant may be wrong or too weak"
        return
    place = native_panic(build, proof, verdict)
    yield f"replayed natively: panics at {place}" if place else "replayed natively: NO panic, so suspect the prover"
    yield f"to replay: {replay_command(proof, verdict)}"


def _source_line(location: Location) -> str:
    try:
        return (ROOT / location.file).read_text(encoding="utf-8").splitlines()[location.line - 1]
    except (OSError, IndexError):
        return ""


def _label(item: Input) -> str:
    """The field or the variables that the source gives the value to."""
    line = _source_line(item.location)
    before, call = line[: item.location.column - 1], line[item.location.column - 1 :]
    match = re.search(r"(\w+): $", before) or re.search(r"let (?:mut )?(\w+|\(.*?\))", before)
    name = match[1] if match else "any"
    if call.startswith("Table::any"):
        return f"{name}.len"
    return f"{name}[{item.index}]" if item.function else name


def _value(item: Input) -> str:
    if item.bits == 1:
        return "true" if item.value else "false"
    negative = item.signed and item.value >> item.bits - 1
    return str(item.value - (1 << item.bits) if negative else item.value)
