"""The kinds of object, fact and checkpoint record that the format has, and those that a store holds.

A kind is `object Segment`, or a choice of a `oneof` at any depth of a fact or record: `GroupFact.group_deleted`.
"""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from harness.broker import Sakia
from harness.storage import inspect
from harness.stores import Store

ROOT = Path(__file__).parents[2]

_FIELD = re.compile(r"([\w.]+)>? (\w+) = \d+")


@cache
def _messages() -> dict[str, str]:
    schemas = "".join(re.sub("//.*", "", path.read_text()) for path in ROOT.glob("state/proto/*.proto"))
    return dict(re.findall(r"^message (\w+) \{(\}$|.*?^\})", schemas, re.MULTILINE | re.DOTALL))


def _inner(message: str) -> dict[str, str]:
    """The type of each field that is a message, or a list or map of them."""
    return {name: kind for kind, name in _FIELD.findall(_messages()[message]) if kind in _messages()}


def _choices(message: str) -> set[str]:
    groups = re.findall(r"oneof \w+ \{(.*?)\}", _messages()[message], re.DOTALL)
    return {name for group in groups for _, name in _FIELD.findall(group)}


def defined() -> set[str]:
    (objects,) = re.findall(r"pub enum Kind \{(.*?)\}", (ROOT / "wal/src/bucket/frame.rs").read_text(), re.DOTALL)
    stored = ["Fact", "Record"]
    for message in stored:
        stored += set(_inner(message).values()) - set(stored)
    choices = {f"{message}.{choice}" for message in stored for choice in _choices(message)}
    return choices | {f"object {name}" for name in re.findall(r"(\w+) = \d+", objects)}


def _chosen(message: str, value: Any) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _chosen(message, item)
        return
    # An object's name is shown as its key.
    if isinstance(value, str):
        return
    yield from (f"{message}.{choice}" for choice in _choices(message) & value.keys())
    for name, kind in _inner(message).items():
        yield from _chosen(kind, value.get(name, []))


def in_object(sakia: Sakia, store: Store, key: str) -> set[str]:
    """It decodes the object, which must be sound and have no field that the binary does not know."""
    decoded = inspect(sakia, store, key)
    assert "unknown_field_numbers" not in str(decoded), key
    facts, records = decoded["body"].get("facts", []), decoded.get("records", [])
    return {f"object {decoded['kind']}", *_chosen("Fact", facts), *_chosen("Record", records)}


def held(sakia: Sakia, store: Store) -> set[str]:
    return set().union(*(in_object(sakia, store, key) for key in store.keys()))  # noqa: SIM118
