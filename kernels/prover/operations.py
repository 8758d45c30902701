"""What LLVM's arithmetic instructions and pure intrinsics compute.

Division by zero and shifts past the width are undefined in LLVM, but rustc guards both, so no path reaches them.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from .terms import (
    Term,
    Value,
    apply,
    choice,
    constant,
    equal,
    extract,
    is_set,
    joined,
    negation,
    resized,
    to_bit,
    width,
)

BINARY = {
    "add": "BV_ADD",
    "sub": "BV_SUB",
    "mul": "BV_MUL",
    "udiv": "BV_UDIV",
    "sdiv": "BV_SDIV",
    "urem": "BV_UREM",
    "srem": "BV_SREM",
    "shl": "BV_SHL",
    "lshr": "BV_SHR",
    "ashr": "BV_ASHR",
    "and": "BV_AND",
    "or": "BV_OR",
    "xor": "BV_XOR",
}
PREDICATES = {"eq": "EQUAL", "ne": "DISTINCT"} | {
    sign + order: f"BV_{sign}{order}".upper() for sign in "su" for order in ("lt", "le", "gt", "ge")
}
# Whether each cast extends with the sign.
CASTS = {"trunc": False, "zext": False, "sext": True, "ptrtoint": False, "inttoptr": False}


def _exact(operation: str, signed: bool, left: Term, right: Term) -> tuple[Term, Term, Term]:
    """The wrapped result, the true result in a wider signed type, and whether they differ."""
    bits = 2 * width(left) + 1 if operation == "mul" else width(left) + 2
    wrapped = apply(BINARY[operation], left, right)
    exact = apply(BINARY[operation], resized(left, bits, signed), resized(right, bits, signed))
    return wrapped, exact, negation(equal(exact, resized(wrapped, bits, signed)))


def _with_overflow(operation: str, signed: bool, left: Term, right: Term) -> Value:
    wrapped, _, overflows = _exact(operation, signed, left, right)
    return wrapped, to_bit(overflows)


def _saturating(operation: str, signed: bool, left: Term, right: Term) -> Value:
    wrapped, exact, overflows = _exact(operation, signed, left, right)
    bits = width(left)
    lowest = -(1 << bits - 1) if signed else 0
    negative = apply("BV_SLT", exact, constant(0, width(exact)))
    return choice(overflows, choice(negative, constant(lowest, bits), constant(lowest - 1, bits)), wrapped)


def _three_way(less: str, left: Term, right: Term) -> Value:
    not_less = choice(equal(left, right), constant(0, 8), constant(1, 8))
    return choice(apply(less, left, right), constant(-1, 8), not_less)


def _zeros_at_end(leading: bool, term: Term, _zero_is_undefined: Term) -> Value:
    bits = width(term)
    count = constant(bits, bits)
    for zeros in reversed(range(bits)):
        bit = extract(term, bits - 1 - zeros if leading else zeros, 1)
        count = choice(is_set(bit), constant(zeros, bits), count)
    return count


def _ones(term: Term) -> Value:
    bits = width(term)
    return apply("BV_ADD", *(resized(extract(term, index, 1), bits) for index in range(bits)))


def _swapped_bytes(term: Term) -> Value:
    return joined([extract(term, low, 8) for low in reversed(range(0, width(term), 8))])


# Keyed by name, without `llvm.` and the types.
INTRINSICS: dict[str, Callable[..., Value]] = {
    "sadd.with.overflow": partial(_with_overflow, "add", True),
    "ssub.with.overflow": partial(_with_overflow, "sub", True),
    "smul.with.overflow": partial(_with_overflow, "mul", True),
    "umul.with.overflow": partial(_with_overflow, "mul", False),
    "sadd.sat": partial(_saturating, "add", True),
    "ssub.sat": partial(_saturating, "sub", True),
    "uadd.sat": partial(_saturating, "add", False),
    "usub.sat": partial(_saturating, "sub", False),
    "scmp": partial(_three_way, "BV_SLT"),
    "ucmp": partial(_three_way, "BV_ULT"),
    "ctlz": partial(_zeros_at_end, True),
    "cttz": partial(_zeros_at_end, False),
    "ctpop": _ones,
    "bswap": _swapped_bytes,
    # The standard library asks this only to choose between two ways to the same result.
    "is.constant": lambda _: constant(0, 1),
}
