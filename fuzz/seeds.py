"""Writes the fuzz targets' first inputs: requests, batches, a cluster's objects, logins, schemas and a recording."""

import hashlib
import json
import struct
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from kafka.protocol import admin, consumer, metadata, producer, sasl

from harness import schemas
from harness.batches import CODECS, CONTROL, TRANSACTIONAL, Record, batch
from harness.broker import Broker, Sakia
from harness.groups import HandMember, commit, subscription
from harness.logins import Session
from harness.shares import ACCEPT, DEAD_LETTERS, REJECT, RELEASE, Worker, numbers, prepare
from harness.storage import LATEST_TIERED
from harness.stores import Directory
from harness.tokens import create, expire, with_tokens
from harness.transactor import Transactor
from harness.wait import wait_for

ENTRY, CHECKPOINT, PART, UNSEALED = 2, 4, 5, 0
TRAILER_BYTES = 16
SAMPLES = {"string": "name", "bytes": b"bytes", "records": b"records"}
LOGINS = [
    b"alice\0alice\0password",
    b"n,a=a=2Cb=3D,n=a=2Cb=3D,r=nonce,tokenauth=false",
    b"n,,n=AAECAwQFBgcICQoLDA0ODw,r=nonce,x=y,tokenauth=true",
    b"c=biws,r=nonce,x=extension,p=cHJvb2Y=",
    b"n,a=alice,\1auth=Bearer e30.e30.c2ln\1key=value\1\1",
]
JWT_CLAIMS = {"iss": "issuer", "aud": ["kafka", "other"], "sub": "alice", "exp": 2000, "nbf": 999.5}
JWKS = [
    {"kty": "RSA", "kid": "k", "use": "sig", "alg": "RS256", "n": "AP" + "_" * 341 + "=", "e": "AQAB"},
    {"kty": "EC", "kid": "k", "crv": "P-256", "x": "A" * 43, "y": "A" * 43},
    {"kty": "OKP", "crv": "Ed25519", "x": "A" * 43},
    {"kty": "oct", "k": "AAAA"},
]
RECORDING = [
    {"zrec": 1, "selectors": ["sakia/**"], "base": "sakia", "captured_at": "2026-01-31T09:00:00Z"},
    *({"t": 1, "mark": mark} for mark in ("connected", "surveyed", "tick")),
    *({"t": 2, "key": "sakia/a", "delete": False, "bytes": "e30=", "via": via} for via in ("token", "reply", None)),
    {"t": 3, "dropped": 4},
    {"t": 5, "mark": "lost", "reason": "\u00e9"},
]
AVRO_PART = {"type": "enum", "name": "Part", "symbols": ["A", "B"], "default": "A"}
AVRO_FIELDS = [
    {"name": "id", "type": {"type": "long", "logicalType": "timestamp-millis"}, "aliases": ["key"], "doc": "\u00e9"},
    {"name": "next", "type": ["null", "Order", "double", "string"], "default": None},
    {"name": "parts", "type": {"type": "array", "items": "Part"}, "default": ["B"], "order": "ignore"},
    {"name": "tags", "type": {"type": "map", "values": ["int", "bytes", "boolean", "float"]}, "default": {"a": 1}},
    {"name": "hash", "type": {"type": "fixed", "name": "Hash", "namespace": "a.b", "size": 2}, "default": "ab"},
]
PROTO_PART = "syntax = 'proto3'; package p; message Part { enum Unit { A = 0; B = 1; } Unit unit = 1; }"
PROTO3 = """syntax = "proto3"; package shop; import "part.proto";
import "google/protobuf/any.proto"; import "google/protobuf/timestamp.proto"; import "google/protobuf/struct.proto";
message Order { int64 id = 1; repeated p.Part parts = 2; map<string, bytes> tags = 3; google.protobuf.Any extra = 4;
oneof next { Order order = 5; double sum = 6; } google.protobuf.Timestamp at = 7; google.protobuf.Value free = 8;
message Line { optional sint32 size = 1; repeated fixed32 codes = 2; } }"""
PROTO2 = r"""syntax = "proto2"; import "google/protobuf/descriptor.proto"; option java_package = "\001";
message Order { required int64 id = 1 [default = -7, json_name = "key", (rule) = { id: 1 }]; reserved 9 to 11;
optional group Pick = 2 { optional bytes raw = 3 [default = "\377"]; } extensions 100 to max; reserved "old";
enum Level { option allow_alias = true; LOW = 1; SAME = 1; } optional Level level = 4; }
extend Order { repeated int32 more = 100 [packed = true]; }
extend google.protobuf.FieldOptions { optional Order rule = 5000; }
service Orders { rpc Watch(Order) returns (stream Order) { option deprecated = true; } }"""
JSON_PART = {"oneOf": [{"enum": ["A", 1.5, None]}, {"type": "string", "pattern": r"^[b-z]\d{1,3}$", "maxLength": 4}]}
JSON_KEYWORDS = {
    "title": "Order",
    "type": "object",
    "properties": {
        "id": {"type": "integer", "minimum": 0, "multipleOf": 7},
        "next": {"anyOf": [{"$ref": "#"}, {"const": None}]},
        "parts": {"type": "array", "items": {"$ref": "part.json"}, "uniqueItems": True, "contains": {"not": False}},
    },
    "required": ["id"],
    "patternProperties": {"^x-": {"$ref": "#/definitions/tag"}},
    "definitions": {"tag": {"allOf": [{"format": "date"}], "if": {"minLength": 1}, "then": True, "else": False}},
    "additionalProperties": False,
}
DRAFTS = ["http://json-schema.org/draft-04/schema#", "https://json-schema.org/draft/2020-12/schema"]


def _filled(kind: Any) -> Any:
    """A structure with one element in each array."""
    fields: dict[str, Any] = {}
    for name, field in kind.fields.items():
        inner = field.type_str.removeprefix("[]")
        value = _filled(field.data_class) if field.has_data_class() else SAMPLES.get(inner)
        if field.is_array():
            fields[name] = [value or 1] if value or inner.startswith("int") else []
        elif value:
            fields[name] = value
    return kind(**fields)


def requests() -> Iterator[bytes]:
    yield subscription("events", "orders")
    for module in (admin, consumer, metadata, producer, sasl, schemas):
        for kind in (
            getattr(module, name) for name in dir(module) if name.endswith("Request") and name != "SaslBytesRequest"
        ):
            for version in range(kind.min_version, kind.max_version + 1):
                request = _filled(kind)
                request.API_VERSION = version
                request.with_header(1, "fuzz")
                yield bytes(request.encode(header=True))


def batches() -> Iterator[bytes]:
    records = [
        Record(b"value " * 20, b"key", [("header", b"text"), ("empty", None)]),
        Record(None, b"key"),
        Record(b""),
    ]
    frame = b"\0\0\0\0\7"
    framed = [
        Record(frame + b"value", frame),
        Record(b"value", b"key", [("__value_schema_id", frame + b"\0"), ("__key_schema_id", b"\1" + bytes(16))]),
    ]
    for codec in CODECS:
        yield batch(*framed, codec=codec)
        yield batch(*records, codec=codec)
        yield batch(b"v", codec=codec, attributes=TRANSACTIONAL, producer=(1, 0), sequence=0)
    yield batch(Record(bytes(6), b"\0\0\0\1"), attributes=CONTROL | TRANSACTIONAL, producer=(1, 0))


def schemas_with_records() -> Iterator[bytes]:
    def seed(kind: int, schema: Any, part: Any, record: Any, payload: bytes) -> bytes:
        text, part = (each if isinstance(each, str) else json.dumps(each) for each in (schema, part))
        other = text.replace("long", "int").replace("int64", "string").replace("integer", "number")
        return bytes([kind]) + "\0".join([text, part, other, json.dumps(record), ""]).encode() + payload

    order = {"id": 7, "next": None, "parts": ["A"]}
    avro = {"type": "record", "name": "Order", "fields": AVRO_FIELDS}
    yield seed(0, avro, AVRO_PART, order, b"\x0e\6\2a\2\2\0\1\x08\2k\0\0\0ab")
    yield seed(0, ["null", "bytes", {"type": "array", "items": "long"}], "", [1], b"\4\2\2\0")
    extra = {"@type": "x/p.Part", "unit": "B"}
    record = {"id": "7", "tags": {"a": "AAE="}, "extra": extra, "at": "2026-01-31T09:00:00Z", "free": [{"a": 1}]}
    yield seed(1, PROTO3, PROTO_PART, record, b"\0\x08\7\x12\2\x08\1\x22\x0a\x0a\x08x/p.Part\x3a\2\x08\1")
    yield seed(1, PROTO2, "", {"key": 7, "[more]": [1]}, b"\0\x08\7\x13\x1a\1a\x14\x20\1")
    for draft in [{}, *({"$schema": url} for url in DRAFTS)]:
        yield seed(2, draft | JSON_KEYWORDS, JSON_PART, order, json.dumps(order | {"x-a": "2026-01-31"}).encode())


def bearer_tokens() -> Iterator[bytes]:
    """A header, claims and a JWKS; and a whole token."""
    for algorithm in ("EdDSA", "RS256", "PS512", "ES256", "HS256"):
        for more in ({}, {"kid": "k", "typ": "JWT"}, {"crit": ["exp"], "jwk": JWKS[1], "x5c": ["AA"]}):
            yield "\0".join(map(json.dumps, [{"alg": algorithm, **more}, JWT_CLAIMS, {"keys": JWKS}])).encode()
    yield b"eyJhbGciOiJFZERTQSIsImtpZCI6ImsifQ.eyJleHAiOjF9.AA"


def _use_everything(client: Session) -> None:
    client.create_topic("events", 2, {"retention.ms": "86400000"})
    client.create_topic("gone", 1, {"cleanup.policy": "compact"})
    client.produce("gone", batch(Record(b"old", b"key"), Record(b"new", b"key")))
    client.produce("events", batch(b"a", b"b", producer=client.new_producer(), sequence=0))
    HandMember(client, "readers").settle_alone().commit("events", 1)
    commit(client, "idle", "events", 2)
    transactor = Transactor(client, "writer", 2)
    for end in (transactor.abort, transactor.commit, lambda: None):
        transactor.write("events", b"c", partition=1)
        transactor.try_commit_offset("idle", "events", 1)
        end()
    prepare(client, {DEAD_LETTERS: "events"})
    client.create_topic("jobs")
    client.append("jobs", *numbers(range(4)))
    worker = Worker(client, "jobs").join()
    worker.take(4)
    worker.outcome({0: REJECT, 2: ACCEPT, 3: RELEASE})
    client.try_delete_records("events", 1)
    client.add_user("alice", "Read Topic events")
    for period_ms in (60_000, -1):
        expire(client, create(client, "alice").hmac, period_ms)
    create(client)
    rate = {"key": "producer_byte_rate", "value": 1e6}
    client.call(
        "AlterClientQuotas", 1, entries=[{"entity": [{"entity_type": "user", "entity_name": None}], "ops": [rate]}]
    )


def _split(stored: bytes) -> tuple[int, bytes, bytes]:
    """An object's kind, body and payload. The body is the envelope's last field."""
    length, kind = struct.unpack(">IH", stored[-TRAILER_BYTES:][:6])
    payload, envelope = stored[: -TRAILER_BYTES - length], stored[-TRAILER_BYTES - length : -TRAILER_BYTES]
    for at in range(18, length):
        for width in (1, 2):
            size = sum((byte & 0x7F) << (7 * place) for place, byte in enumerate(envelope[at + 1 : at + 1 + width]))
            if envelope[at] == 0x2A and at + 1 + width + size == length:
                return kind, envelope[length - size :], payload
    return kind, b"", payload


def objects(binary: Path) -> Iterator[bytes]:
    def seed(kind: int, body: bytes, payload: bytes) -> bytes:
        return struct.pack(">BH", kind, len(body)) + body + payload

    with tempfile.TemporaryDirectory() as scratch:
        store = Directory(Path(scratch, "store"))
        with closing(Broker(Sakia(binary, Path(scratch)), store, tier_interval="100ms")) as broker:
            with Session(with_tokens(broker).start().address) as client:
                _use_everything(client.login())
                wait_for("a segment", lambda: client.try_list_offset("events", LATEST_TIERED, version=9).offset >= 0)
                wait_for("a checkpoint", lambda: store.keys("checkpoints") and store.keys("audit"))
                client.delete_topic("gone")
            broker.stop()
        stored = {key: store.read(key) for key in sorted(store.keys())}
    # Messages that are joined end to end are one message with the facts of all.
    history = b""
    for key, content in stored.items():
        kind, body, payload = _split(content)
        history += body if kind == ENTRY else b""
        yield seed(ENTRY, history, b"") if kind == ENTRY else seed(kind, body, payload)
        if kind == CHECKPOINT:
            yield seed(PART, body, payload)
            following = [text for name, text in stored.items() if name.startswith("journal") and name[-20:] > key[-20:]]
            yield seed(ENTRY, b"".join(_split(text)[1] for text in following[:3]), payload)
        if key.endswith(("1", "r")):
            yield from (seed(UNSEALED, b"", key.encode()), seed(UNSEALED, b"", content))


def main(binary: Path, corpus: Path) -> None:
    seeds = {"request": list(requests()), "batch": list(batches()), "bucket": list(objects(binary))}
    seeds["schema"] = list(schemas_with_records())
    seeds["jwt"] = list(bearer_tokens())
    recording = "".join(json.dumps(row) + "\n" for row in RECORDING)
    seeds |= {"sasl": LOGINS, "zrec": [recording.encode(), recording.replace("\n", "\r\n").encode("utf-8-sig")]}
    for target, inputs in seeds.items():
        (corpus / target).mkdir(parents=True, exist_ok=True)
        for content in inputs:
            (corpus / target / hashlib.sha1(content).hexdigest()).write_bytes(content)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]))
