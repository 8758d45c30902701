"""Small ways to break a kernel's source. Those that do not compile are dropped later."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from .source import code_only, end_of, functions

# An operand of `&&` or `||`, with at most two levels of brackets.
_OPERAND = r"(?:[^(){}&|,;=\s]|[<>!=]=| (?![&|]{2}|[{}]|=>)|\((?:[^()]|\([^()]*\))*\))+"

# A pattern, and what a match is replaced with. rustfmt puts spaces around binary operators and nowhere in generics.
REWRITES: tuple[tuple[str, tuple[str, ...]], ...] = (
    (r"(?<=\s)<(?= )", ("<=", ">")),
    (r"(?<=\s)<=(?= )", ("<", "==")),
    (r"(?<=\s)>(?= )", (">=", "<")),
    (r"(?<=\s)>=(?= )", (">", "==")),
    (r"(?<=\s)==(?= )", ("!=", "<=", ">=")),
    (r"(?<=\s)!=(?= )", ("==", "<", ">")),
    (r"(?<=\s)&&(?= )", ("||",)),
    (r"(?<=\s)\|\|(?= )", ("&&",)),
    (rf"(?<=\s)(?:&&|\|\|) {_OPERAND}", ("",)),
    (rf"(?:(?<=if )|(?<= = )){_OPERAND} (?:&&|\|\|) ", ("",)),
    (r"(?<=\s)[+*](?==? )", ("-",)),
    (r"(?<=\s)[-/](?==? )", ("+",)),
    (r"(?<=\s)%(?= )", ("/",)),
    (r"(?<=\s)>>(?= )", ("<<",)),
    (r"(?<=\s)<<(?= )", (">>",)),
    (r"(?<=\s)[&^](?= )", ("|",)),
    (r"(?<=\s)\|(?= )", ("&",)),
    (r"(?<=[\s(])!(?=[\w(])", ("",)),
    (r"(?<=\.)min(?=\()", ("max",)),
    (r"(?<=\.)max(?=\()", ("min",)),
    (r"(?<=_)(?:add|mul)(?=\()", ("sub",)),
    (r"(?<=_)sub(?=\()", ("add",)),
    (r"\bsaturating(?=_)", ("wrapping",)),
    (r"\bwrapping(?=_)", ("saturating",)),
    (r"\bis_none_or\b", ("is_some_and",)),
    (r"\bis_some_and\b", ("is_none_or",)),
    (r"\btrue\b", ("false",)),
    (r"\bfalse\b", ("true",)),
    (r"\b\w+::MAX\b", (r"(\g<0> - 1)",)),
    (r"\b\w+::MIN\b", (r"(\g<0> + 1)",)),
    (r"\bSome\((?:[^()]|\([^()]*\))*\)", ("None",)),
    (r"(?<=\bif )(?!let )[^{};]+?(?=\s+(?:\{|=>))", ("true", "false")),
)


@dataclass(frozen=True)
class Mutant:
    function: str
    start: int
    end: int
    replacement: str

    def applied(self, text: str) -> str:
        return text[: self.start] + self.replacement + text[self.end :]

    def line(self, text: str) -> int:
        return text.count("\n", 0, self.start) + 1

    def changed_line(self, text: str) -> str:
        return " ".join(self.applied(text).splitlines()[self.line(text) - 1].split())


def mutants(text: str) -> list[Mutant]:
    code = _without_loop_annotations(code_only(text))
    edits = sorted(set(_edits(code)))
    found = [Mutant(function.name, *edit) for function in functions(code) for edit in edits if edit[0] in function.body]
    return list({mutant.applied(text): mutant for mutant in found}.values())


def _without_loop_annotations(code: str) -> str:
    """Blanks the invariant and the measure of each `iterate`, which production never runs."""
    for call in re.finditer(r"\biterate\(", code):
        start = end = end_of(code, call.end(), ",")
        for _ in range(2):
            end = end_of(code, end + 1, ",")
        code = code[:start] + re.sub(r".", " ", code[start:end]) + code[end:]
    return code


def _edits(code: str) -> Iterator[tuple[int, int, str]]:
    for pattern, replacements in REWRITES:
        position = 0
        # Matches may lie within one another.
        while found := re.compile(pattern).search(code, position):
            yield from ((*found.span(), found.expand(replacement)) for replacement in replacements)
            position = found.start() + 1
    for match in re.finditer(r"(?<![\w.])\d[\d_]*\b", code):
        value = int(match[0].replace("_", ""))
        yield from ((*match.span(), str(value + step)) for step in (1, -1))
    for prefix, names in _interchangeable(code):
        for name, other in zip(names, names[1:] + names[:1], strict=True):
            if name != other:
                yield from ((*m.span(), other) for m in re.finditer(rf"(?<={re.escape(prefix)}){name}\b", code))


def _interchangeable(code: str) -> Iterator[tuple[str, list[str]]]:
    """Names that can stand for one another after a prefix: an enum's plain variants, a struct's fields of one type."""
    for enum, body in re.findall(r"\benum (\w+) \{\n([\s\S]*?)\n\}", code):
        yield f"{enum}::", re.findall(r"^    (\w+),", body, re.MULTILINE)
    for body in re.findall(r"\bstruct \w+ \{\n([\s\S]*?)\n\}", code):
        fields = re.findall(r"(\w+): (.*),", body)
        for of in {of for _, of in fields}:
            yield ".", [name for name, other in fields if other == of]
