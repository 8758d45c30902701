"""Finds modules of one crate that import each other in a circle, from its source alone.

Siblings are compared at every level: an import from `a::x` to `b::y` is one from `a` to `b`. A name counts as an
import of the module that defines it, however it was re-exported. What is under `#[cfg(test)]` is left out.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from os.path import relpath
from pathlib import Path

TOKEN = re.compile(
    r"""
    //[^\n]* | /\*.*?\*/                                                # comments
    | [bc]?r(\#*)".*?"\1 | "(?:\\.|[^"\\])*" | '(?:\\.[^']*|[^'\\])'    # strings and characters
    | '?\w+ | :: | \.\. | \S
    """,
    re.DOTALL | re.VERBOSE,
)
OPENING = {"(", "[", "{"}
CLOSING = {")", "]", "}"}
DEFINING = {"const", "enum", "fn", "static", "struct", "trait", "type"}

Names = tuple[str, ...]


@dataclass(eq=False)
class Module:
    #: The crate's root, and each module on the way down to this one's parent.
    ancestors: list["Module"]
    name: str
    children: dict[str, "Module"] = field(default_factory=dict)
    defined: set[str] = field(default_factory=set)
    imported: dict[str, Names] = field(default_factory=dict)
    globs: list[Names] = field(default_factory=list)
    #: Every path in its code, with the file and line of its first use.
    paths: dict[Names, str] = field(default_factory=dict)

    @property
    def lineage(self) -> list["Module"]:
        return [*self.ancestors, self]

    def __str__(self) -> str:
        return "::".join(module.name for module in self.lineage[1:])

    def walk(self) -> Iterator["Module"]:
        yield self
        for child in self.children.values():
            yield from child.walk()


class Source:
    """The tokens of one file, and a position among them."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self.text = file.read_text(encoding="utf-8")
        self.matches = [match for match in TOKEN.finditer(self.text) if not match[0].startswith(("//", "/*"))]
        self.tokens = [match[0] for match in self.matches]
        self.at = 0

    def peek(self, ahead: int = 0) -> str:
        return self.tokens[self.at + ahead] if self.at + ahead < len(self.tokens) else ""

    def next(self) -> str:
        self.at += 1
        return self.peek(-1)

    def take(self, *tokens: str) -> bool:
        found = tuple(self.tokens[self.at : self.at + len(tokens)]) == tokens
        self.at += len(tokens) if found else 0
        return found

    def place(self) -> str:
        line = self.text.count("\n", 0, self.matches[self.at - 1].start()) + 1
        return f"{relpath(self.file)}:{line}"

    def skip_tree(self) -> str:
        """Passes one token, or a bracket with all that it encloses. Returns the last token passed."""
        if self.next() in OPENING:
            while self.peek() not in {*CLOSING, ""}:
                self.skip_tree()
            self.next()
        return self.peek(-1)

    def skip_item(self) -> None:
        while self.peek() not in {*CLOSING, ""} and self.skip_tree() not in {";", "}"}:
            pass

    def read_module(self, module: Module, folder: Path) -> None:
        """Reads to the end of the file or of an inline module. The files of its children are in `folder`."""
        depth = 0
        file = None
        while (token := self.next()) and (depth := depth + (token in OPENING) - (token in CLOSING)) >= 0:
            if token == "#" and self.take("!", "[", "cfg", "(", "test", ")", "]"):
                while self.peek() not in {*CLOSING, ""}:
                    self.skip_tree()
            elif token == "#" and self.take("[", "cfg", "(", "test", ")", "]"):
                self.skip_item()
            elif token == "path" and self.peek() == "=" and "]" in {self.peek(2), self.peek(3)}:
                file = self.file.parent / self.peek(1).strip('"')
            elif token == "pub" and self.peek() == "(" and self.peek(1) == "in":
                self.skip_tree()
            elif token == "mod" and self.peek().isidentifier():
                self.read_child(module, folder, file)
                file = None
            elif token == "use":
                self.read_use(module, ())
            elif token in DEFINING and depth == 0 and self.peek() not in DEFINING:
                module.defined.add(self.next())
            elif token.isidentifier() and self.peek(-2) not in {".", "::"}:
                names = [token]
                while self.peek() == "::" and self.peek(1).isidentifier():
                    self.next()
                    names.append(self.next())
                if tuple(names) not in module.paths:
                    module.paths[tuple(names)] = self.place()

    def read_child(self, parent: Module, folder: Path, file: Path | None) -> None:
        name = self.next()
        child = parent.children[name] = Module(parent.lineage, name)
        if self.take("{"):
            self.read_module(child, folder / name)
        elif file:
            Source(file).read_module(child, file.parent)
        else:
            flat = folder / f"{name}.rs"
            Source(flat if flat.exists() else folder / name / "mod.rs").read_module(child, folder / name)

    def read_use(self, module: Module, names: Names) -> None:
        while self.peek().isidentifier() and self.peek() != "as":
            names = (*names, self.next())
            self.take("::")
        if self.take("{"):
            while self.peek() not in {"}", ""}:
                self.read_use(module, names)
                self.take(",")
            self.next()
        elif self.take("::"):
            self.read_use(module, ("",))
        elif self.take("*"):
            module.globs.append(names)
            module.paths.setdefault((*names, "self"), self.place())
        elif names:
            last = names[-2] if names[-1] == "self" else names[-1]
            module.imported.setdefault(self.next() if self.take("as") else last, names)
            module.paths.setdefault(names, self.place())


#: The module that a name is, or that defines it, and whether it is that module.
Found = tuple[Module, bool]
Asked = frozenset[tuple[Module, str]]


def look_up(module: Module, name: str, asked: Asked) -> Found | None:
    if name in {"crate", "self", "super"}:
        return module.lineage[{"crate": 0, "self": -1, "super": -2}[name]], True
    if name in module.children:
        return module.children[name], True
    # Globs may lead back to where they began, and `use bytes::bytes` names itself.
    if (module, name) in asked:
        return None
    asked |= {(module, name)}
    if name in module.imported:
        return resolve(module, module.imported[name], asked)
    if name in module.defined:
        return module, False
    if (module, "*") not in asked:
        for glob in module.globs:
            source = resolve(module, glob, asked | {(module, "*")})
            if source and source[1] and (found := look_up(source[0], name, asked)):
                return found
    return None


def resolve(module: Module, names: Names, asked: Asked = frozenset()) -> Found | None:
    """Where a path in `module` leads. None for another crate's, and for a local name."""
    found = look_up(module, names[0], asked)
    for name in names[1:]:
        if not found or not found[1]:
            break
        # A name that its module does not spell out was defined there by a macro, or is another crate's.
        found = look_up(found[0], name, asked) or (found[0], False)
    return found


def circles(root_file: Path) -> Iterator[str]:
    """Describes the circles of the crate that starts at `root_file`. No two of them have an import in common."""
    root = Module([], "crate")
    Source(root_file).read_module(root, root_file.parent)
    imports: defaultdict[Module, dict[Module, str]] = defaultdict(dict)
    for module in root.walk():
        for names, place in module.paths.items():
            found = resolve(module, names)
            # A lone word that is also a module's name is a variable.
            if found and (len(names) > 1 or not found[1]):
                for ours, theirs in zip(module.lineage, found[0].lineage, strict=False):
                    if ours is not theirs:
                        imports[ours].setdefault(theirs, f"{place}: {ours} imports {theirs} ({'::'.join(names)})")
                        break
    while True:
        try:
            return TopologicalSorter(imports).prepare()
        except CycleError as error:
            circle = error.args[1][::-1]
            edges = [imports[ours].pop(theirs) for ours, theirs in pairwise(circle)]
            yield "\n    ".join([f"modules form a circle: {' -> '.join(map(str, circle))}", *edges])
