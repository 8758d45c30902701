"""Just enough reading of rustfmt's Rust to find kernels and their parts. No verdict depends on it."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

COMMENT_OR_TEXT = re.compile(r"""//.*|/\*[\s\S]*?\*/|\bb?r(#*)"[\s\S]*?"\1|"(?:\\[\s\S]|[^"\\])*"|'(?:\\.|[^'\\])'""")
FUNCTION = re.compile(r"^( *)(pub(?:\(\w+\))? )?(?:const )?fn (\w+)", re.MULTILINE)


@dataclass(frozen=True)
class SourceFunction:
    name: str
    public: bool
    # From its opening brace to its closing one.
    body: range


def code_only(text: str) -> str:
    """Blanks comments and literal text, leaving every position as it was."""
    return COMMENT_OR_TEXT.sub(lambda match: re.sub(r".", " ", match[0]), text)


def end_of(code: str, start: int, ends: str) -> int:
    """The position of the first of `ends` that is in no bracket opened since `start`."""
    depth = 0
    for position in range(start, len(code)):
        if depth == 0 and code[position] in ends:
            return position
        depth += (code[position] in "([{") - (code[position] in ")]}")
    return len(code)


def functions(code: str) -> list[SourceFunction]:
    found = []
    for match in FUNCTION.finditer(code):
        start = end_of(code, match.end(), "{;")
        if code.startswith("{", start):
            found.append(SourceFunction(match[3], match[2] == "pub ", range(start, end_of(code, start + 1, "}"))))
    return found


def is_test(file: Path) -> bool:
    """Whether a path inside the repository holds tests or benchmarks."""
    return any(re.fullmatch(r"(\w+_)?(tests?|benches)(\.rs)?", part) for part in file.parts)


def kernel_files(directory: Path) -> list[Path]:
    return sorted(file for file in directory.rglob("*.rs") if not is_test(file.relative_to(directory)))
