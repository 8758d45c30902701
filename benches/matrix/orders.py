"""A shop's orders as records of a few hundred bytes, with their schema, in each format of the registry."""

import io
import json
import random
import struct
import uuid
from collections.abc import Callable
from typing import Any, NamedTuple

import fastavro

from harness.registry import Schema, json_schema, protobuf

Order = dict[str, Any]

STATUSES = ["PLACED", "PAID", "SHIPPED", "RETURNED"]
WORDS = ["amber", "birch", "copper", "delta", "ember", "fjord", "granite", "harbour", "indigo", "juniper", "kestrel"]


class Format(NamedTuple):
    name: str
    schema: Schema
    #: What follows the schema's id in a record.
    encode: Callable[[Order], bytes]


def order(chance: random.Random) -> Order:
    def words(count: int, between: str = " ") -> str:
        return between.join(chance.sample(WORDS, count))

    def item() -> dict[str, Any]:
        sku = f"SKU-{chance.randrange(10**6):06}"
        return {"sku": sku, "title": words(3), "count": chance.randint(1, 9), "price": chance.randint(99, 9999) / 100}

    return {
        "id": str(uuid.UUID(int=chance.getrandbits(128))),
        "placed_ms": 1_800_000_000_000 + chance.randrange(10**9),
        "email": f"{words(2, '.')}@example.com",
        "status": chance.choice(STATUSES),
        "address": {"street": words(2), "city": words(1), "postcode": str(chance.randrange(10**4, 10**5))},
        "items": [item() for _ in range(chance.randint(2, 4))],
        "note": chance.choice([None, words(5)]),
    }


def _record(name: str, **fields: Any) -> dict[str, Any]:
    return {"type": "record", "name": name, "fields": [{"name": key, "type": kind} for key, kind in fields.items()]}


_AVRO = _record(
    "Order",
    id="string",
    placed_ms="long",
    email="string",
    status={"type": "enum", "name": "Status", "symbols": STATUSES},
    address=_record("Address", street="string", city="string", postcode="string"),
    items={"type": "array", "items": _record("Item", sku="string", title="string", count="int", price="double")},
    note=["null", "string"],
)


def _to_avro(value: Order) -> bytes:
    encoded = io.BytesIO()
    fastavro.schemaless_writer(encoded, _AVRO, value)
    return encoded.getvalue()


_PROTOBUF = """
message Order {
  string id = 1; int64 placed_ms = 2; string email = 3; Status status = 4; Address address = 5;
  repeated Item items = 6; optional string note = 7;
}
enum Status { PLACED = 0; PAID = 1; SHIPPED = 2; RETURNED = 3; }
message Address { string street = 1; string city = 2; string postcode = 3; }
message Item { string sku = 1; string title = 2; int32 count = 3; double price = 4; }
"""


def _unsigned(number: int) -> bytes:
    return bytes([number & 0x7F | 0x80]) + _unsigned(number >> 7) if number > 0x7F else bytes([number])


def _field(number: int, value: Any) -> bytes:
    if value is None:
        return b""
    if isinstance(value, list):
        return b"".join(_field(number, each) for each in value)
    if isinstance(value, int):
        return _unsigned(number << 3) + _unsigned(value)
    if isinstance(value, float):
        return _unsigned(number << 3 | 1) + struct.pack("<d", value)
    content = value.encode() if isinstance(value, str) else _message(value)
    return _unsigned(number << 3 | 2) + _unsigned(len(content)) + content


def _message(fields: dict[str, Any]) -> bytes:
    return b"".join(_field(number, value) for number, value in enumerate(fields.values(), 1))


def _to_protobuf(value: Order) -> bytes:
    """The zero names the schema's first message."""
    return b"\0" + _message({**value, "status": STATUSES.index(value["status"])})


def _object(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


_TEXT = {"type": "string"}
_ITEM = _object(
    sku={"type": "string", "pattern": "^SKU-[0-9]{6}$"},
    title=_TEXT,
    count={"type": "integer", "minimum": 1},
    price={"type": "number", "minimum": 0},
)
_JSON = _object(
    id=_TEXT,
    placed_ms={"type": "integer"},
    email={"type": "string", "maxLength": 254},
    status={"enum": STATUSES},
    address=_object(street=_TEXT, city=_TEXT, postcode=_TEXT),
    items={"type": "array", "items": _ITEM},
    note={"type": ["null", "string"]},
)

AVRO = Format("Avro", {"schema": json.dumps(_AVRO)}, _to_avro)
PROTOBUF = Format("Protobuf", protobuf(_PROTOBUF), _to_protobuf)
JSON = Format("JSON Schema", json_schema(_JSON), lambda value: json.dumps(value, separators=(",", ":")).encode())
