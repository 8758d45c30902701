"""Bit-vector expressions, built by Bitwuzla. Operators on constants are folded by its rewriter, not by us."""

from __future__ import annotations

import itertools
from functools import cache
from typing import Any, Protocol

import bitwuzla  # type: ignore[import-not-found, import-untyped, unused-ignore]

MANAGER = bitwuzla.TermManager()
_REWRITER = bitwuzla.Bitwuzla(MANAGER, bitwuzla.Options())
_SERIALS = itertools.count()


class Term(Protocol):
    """A bit vector or a condition. Terms that are built alike are equal."""

    def is_value(self) -> bool: ...
    def is_true(self) -> bool: ...
    def is_false(self) -> bool: ...
    def value(self, base: int) -> str: ...
    def symbol(self) -> str: ...
    def sort(self) -> Any: ...


# What a register holds: an integer, or the fields of a struct.
Value = Term | tuple["Value", ...]


@cache
def constant(value: int, bits: int) -> Term:
    term: Term = MANAGER.mk_bv_value(MANAGER.mk_bv_sort(bits), str(value % (1 << bits)), 10)
    return term


def variable(bits: int) -> Term:
    term: Term = MANAGER.mk_const(MANAGER.mk_bv_sort(bits), f"v{next(_SERIALS)}")
    return term


def apply(operator: str, *arguments: Term, indices: tuple[int, ...] = ()) -> Term:
    """Applies the SMT-LIB operator that Bitwuzla calls `operator`."""
    term: Term = MANAGER.mk_term(bitwuzla.Kind[operator], list(arguments), list(indices))
    return simplified(term) if all(argument.is_value() for argument in arguments) else term


def simplified(term: Term) -> Term:
    result: Term = _REWRITER.simplify_term(term)
    return result


def width(term: Term) -> int:
    return int(term.sort().bv_size())


def known(term: Term) -> int | None:
    """The unsigned value of a constant."""
    return int(term.value(10)) if term.is_value() else None


def equal(left: Term, right: Term) -> Term:
    return apply("EQUAL", left, right)


def negation(condition: Term) -> Term:
    return apply("NOT", condition)


def choice(condition: Term, then: Term, otherwise: Term) -> Term:
    if condition.is_value():
        return then if condition.is_true() else otherwise
    return apply("ITE", condition, then, otherwise)


def to_bit(condition: Term) -> Term:
    return choice(condition, constant(1, 1), constant(0, 1))


def is_set(bit: Term) -> Term:
    return equal(bit, constant(1, 1))


def extract(term: Term, low: int, bits: int) -> Term:
    return term if bits == width(term) else apply("BV_EXTRACT", term, indices=(low + bits - 1, low))


def resized(term: Term, bits: int, signed: bool = False) -> Term:
    """Truncates or extends."""
    added = bits - width(term)
    if added <= 0:
        return extract(term, 0, bits)
    return apply("BV_SIGN_EXTEND" if signed else "BV_ZERO_EXTEND", term, indices=(added,))


def joined(low_to_high: list[Term]) -> Term:
    return low_to_high[0] if len(low_to_high) == 1 else apply("BV_CONCAT", *reversed(low_to_high))
