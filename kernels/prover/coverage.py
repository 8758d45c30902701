"""Finds public kernels that have no proof, no row in the ledger, or no caller in production."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from .source import code_only, end_of, functions, is_test, kernel_files

LEDGER = "docs/verification.md"


def gaps(root: Path, reached: Mapping[str, set[str]]) -> Iterator[str]:
    """`reached` gives, for each proof, the Rust paths of the functions that it can call."""
    directory = root / "kernels/src"
    sources = {file: code_only(file.read_text(encoding="utf-8")) for file in kernel_files(directory)}
    rows = _ledger_rows(root / LEDGER)
    used = _used_in_production(root, sources)
    kernels = set()
    for file, code in sources.items():
        where = file.relative_to(root)
        if re.search(r"\bcfg(_attr|!)?\(", re.sub(r"#\[cfg\(test\)\]\s*mod tests;", "", code)):
            yield f"{where}: uses `cfg`, so the body that is proved may not be the one that runs"
        for name in (function.name for function in functions(code) if function.public):
            kernels.add(name)
            if not any(_proves(proof, names, name) for proof, names in reached.items()):
                yield f"{where}: `{name}` has no proof: none calls it and has a name that begins with its own"
            if name not in rows:
                yield f"{where}: `{name}` has no row in {LEDGER}"
            if name not in used:
                yield f"{where}: `{name}` has no caller in production code"
    for name in sorted(rows - kernels):
        yield f"{LEDGER}: `{name}` is not a public kernel"


def _proves(proof: str, reached: set[str], kernel: str) -> bool:
    named = f"{proof.rpartition('::')[2]}_".startswith(f"{kernel}_")
    return named and any(name.startswith("sakia_kernels::") and name.endswith(f"::{kernel}") for name in reached)


def _ledger_rows(ledger: Path) -> set[str]:
    """The names in the first column of the tables headed `kernel`."""
    text = ledger.read_text(encoding="utf-8") if ledger.exists() else ""
    tables = "".join(re.findall(r"^\| kernel \|.*\n((?:\|.*\n?)*)", text, re.MULTILINE))
    return set(re.findall(r"`(\w+)`", " ".join(re.findall(r"^\|([^|]*)", tables, re.MULTILINE))))


def _used_in_production(root: Path, sources: Mapping[Path, str]) -> set[str]:
    """The kernels' functions that production code calls, itself or through other kernels."""
    bodies: dict[str, set[str]] = {}
    for code in sources.values():
        for function in functions(code):
            bodies.setdefault(function.name, set()).update(_calls(code[function.body.start : function.body.stop]))
    pending: set[str] = set()
    for file in _production_files(root):
        code = _without_tests(code_only(file.read_text(encoding="utf-8")))
        if "sakia_kernels" in code:
            pending |= _calls(code)
    used: set[str] = set()
    while pending := (pending & bodies.keys()) - used:
        used |= pending
        pending = {callee for name in pending for callee in bodies[name]}
    return used


def _calls(code: str) -> set[str]:
    """Names that are called, or passed to a call as its last argument."""
    return set(re.findall(r"(?<!fn )\b(\w+)(?:::<[^()]*>)?[()]", code))


def _without_tests(code: str) -> str:
    while match := re.search(r"#(!?)\[cfg\(test\)\]", code):
        end = len(code) if match[1] else end_of(code, match.end(), "{;")
        if code.startswith("{", end):
            end = end_of(code, end + 1, "}")
        code = code[: match.start()] + code[end + 1 :]
    return code


def _production_files(root: Path) -> Iterator[Path]:
    for directory, children, names in os.walk(root):
        here = Path(directory)
        children[:] = [c for c in children if c[0] != "." and c != "target" and here / c != root / "kernels"]
        yield from (here / n for n in names if n.endswith(".rs") and not is_test((here / n).relative_to(root)))
