"""Schemas, requests and records that are too large, too deep or false. The broker refuses them and goes on."""

import select
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import reduce
from http.client import HTTPConnection

from test_schema_validation import refused

from harness.batches import varint
from harness.client import MIB
from harness.net import HOST
from harness.registry import WITH_REGISTRY, Registry, avro, framed, json_schema, protobuf, referring, validated
from harness.wait import DEADLINE_S, wait_for


def padded(name, size):
    return avro(name, text=("string", "x" * size))


def test_a_schema_past_a_limit_is_refused_with_the_limit(broker, registry):
    registry.register("half", padded("Half", MIB // 2))
    for limit, schema in [
        (MIB, padded("Large", MIB)),
        (MIB, referring(padded("Other", MIB // 2), "Half", "half")),
        (100, {"schema": '{"type":"array","items":' * 30_000 + '"int"' + "}" * 30_000}),
        (100, {"schemaType": "JSON", "schema": '{"not":' * 100_000 + "{}" + "}" * 100_000}),
        (32, protobuf("message M {" * 50_000 + "}" * 50_000)),
        (64 << 10, {**avro(), "metadata": {"properties": {"note": "x" * (64 << 10)}}}),
    ]:
        status, answer = registry.try_register("s", schema)
        assert (status, answer["error_code"], str(limit) in answer["message"]) == (422, 42201, True), answer
    assert [registry.try_register("s" * length, avro())[0] for length in (512, 513)] == [200, 422]
    wait_for("two versions", lambda: broker.metric("sakia_limit_used", limit="schema-versions") == 2)
    wait_for("their bytes", lambda: MIB // 2 < broker.metric("sakia_limit_used", limit="schema-bytes") < MIB)
    shared = [broker.metric("sakia_limit", limit=f"schema-{name}") for name in ("versions", "bytes")]
    assert shared == [100_000, 128 * MIB]


def test_a_chain_of_references_ends_at_100(registry):
    def link(number):
        return referring(avro(f"R{number}", next=["null", f"R{number - 1}"]), f"R{number - 1}", f"r{number - 1}")

    registry.register("r0", avro("R0"))
    for number in range(1, 101):
        registry.register(f"r{number}", link(number))
    status, answer = registry.try_register("r101", link(101))
    assert (status, "100" in answer["message"]) == (422, True)


def test_a_costly_schema_is_refused_or_its_records_are(broker, registry, client):
    client.create_topic("orders", 1, validated("full"))
    registry.call("PUT", "/config", {"compatibility": "NONE"})
    doubling = {f"d{level}": {"anyOf": [{"$ref": f"#/$defs/d{level + 1}"}] * 2} for level in range(45)}
    empties = reduce(lambda inner, _: {"type": "array", "items": inner}, range(20), "null")
    for schema, body in [
        (json_schema({"$ref": "#"}), b"1"),
        (json_schema({"$defs": doubling | {"d45": False}, "$ref": "#/$defs/d0"}), b"1"),
        (json_schema({"pattern": "^(a+)+$"}), b'"%s!"' % (b"a" * 10_000)),
        (json_schema({"allOf": [{"pattern": f"(\\w{{100}}){{100}}{number}"} for number in range(2000)]}), b'"a"'),
        (avro(next="Order"), b"\0"),
        (avro(nothing=empties), varint(1 << 62) * 20 + bytes(20)),
    ]:
        status, answer = registry.try_register("orders-value", schema)
        assert status == 422 or refused(client, framed(answer["id"], body)), schema
    assert broker.peak_bytes() < 400 * MIB


def test_a_record_that_lies_or_is_too_deep_or_large_is_refused(broker, registry, client):
    client.create_topic("orders", 1, validated("full"))
    registry.call("PUT", "/config", {"compatibility": "NONE"})

    def nested(depth):
        body = b""
        for _ in range(depth):
            # `varint` takes a signed number, and a length is unsigned.
            body = b"\x0a" + varint(len(body) >> 1 ^ -(len(body) & 1)) + body
        return b"\0" + body

    def deep_json(depth):
        return b"[" * depth + b"]" * depth

    huge = varint(1 << 60)
    for schema, good, *bad in [
        (avro(text="bytes"), b"\2x", huge, varint(-5), b"\xff" * 20, varint(9 * MIB) + bytes(9 * MIB)),
        (avro(items={"type": "array", "items": "long"}), b"\2\2\0", huge, varint(-(1 << 60)) + huge),
        (avro(next=["null", "Order"]), b"\2" * 30 + b"\0", b"\2" * 101 + b"\0", b"\2" * 500_000 + b"\0"),
        (
            protobuf("message M { M next = 1; }"),
            nested(30),
            nested(102),
            b"\0\x0a" + huge,
            huge,
            b"\0" + b"\x13" * 99_999,
        ),
        (json_schema({"items": {"$ref": "#"}}), deep_json(30), deep_json(102), deep_json(200_000)),
    ]:
        known = registry.register("orders-value", schema)
        reasons = refused(client, *(framed(known, body) for body in (*bad, good)), codec="zstd")
        assert list(reasons) == list(range(len(bad))), (schema, reasons)
    assert broker.peak_bytes() < 400 * MIB


def test_a_reference_never_reaches_a_file_or_a_server(broker, registry, cleanup):
    server = cleanup.enter_context(socket.create_server((HOST, 0)))
    url, file = f"http://{HOST}:{server.getsockname()[1]}/s.json", broker.working_directory / "s.json"
    file.write_text("{}")
    (proto := file.with_suffix(".proto")).write_text('syntax = "proto3";')
    schemas = [json_schema({"$ref": target}) for target in (url, file.as_uri(), str(file), file.name)]
    schemas += [json_schema({"$id": url, "$ref": "other.json"})]
    schemas += [protobuf(f'import "{target}"; message M {{}}') for target in (proto, proto.name)]
    assert [registry.error("POST", "/subjects/s/versions", each) for each in schemas] == [42201] * len(schemas)
    registry.try_register("dialect", json_schema({"$schema": url}))
    registry.register("inner", json_schema({"type": "string"}))
    registry.register("outer", referring(json_schema({"$ref": url}), url, "inner"))
    assert not select.select([server], [], [], 0)[0]


def test_a_bad_request_is_refused(registry):
    for body in (b"", b"\xff", b"[" * MIB, b"null", b'{"schema": 7}', b"{}", b'{"schema": "\\"int\\"", "id": 1e99}'):
        assert registry.try_register("s", body)[0] in (400, 422), body[:30]
    for path in (
        "/subjects/%ff/versions",
        "/schemas/ids/99999999999999999999",
        "/schemas/guids/x",
    ):
        assert registry.try_call("GET", path)[0] in (400, 404, 422), path
    for kind, length, status in [("application/json", 4 * MIB + 1, 413), ("text/plain", 2, 415)]:
        with closing(HTTPConnection(registry.address, timeout=DEADLINE_S)) as connection:
            connection.request("POST", "/subjects/s/versions", headers={"Content-Type": kind, "Content-Length": length})
            assert connection.getresponse().status == status
    assert registry.get("/subjects") == []


def test_a_list_of_schemas_comes_in_pages(registry):
    with ThreadPoolExecutor(16) as pool:
        assert len(set(pool.map(lambda number: registry.register(f"s{number}", avro()), range(1001)))) == 1
    assert [len(registry.get(path)) for path in ("/subjects", "/schemas", "/schemas?offset=1000")] == [1001, 1000, 1]
    for number in range(10):
        registry.register(f"large{number}", padded("Large", 1_000_000))
    status, answer = registry.try_call("GET", "/schemas?subjectPrefix=large")
    assert (status, "limit" in answer["message"]) == (422, True)
    assert len(registry.get("/schemas?subjectPrefix=large&limit=8")) == 8


def test_its_connections_count_against_the_brokers(new_broker, directory, cleanup):
    registry = Registry.of(new_broker(directory, max_connections=20, **WITH_REGISTRY).start())
    held = [HTTPConnection(registry.address, timeout=DEADLINE_S) for _ in range(30)]

    def is_served(connection):
        cleanup.callback(connection.close)
        try:
            connection.request("GET", "/subjects")
            return connection.getresponse().read() == b"[]"
        except OSError:
            return False

    served = [each for each in held if is_served(each)]
    assert 0 < sum(map(is_served, served)) <= 20


def test_stalled_bodies_hold_up_no_large_reply(registry, cleanup):
    schema_id = registry.register("large", padded("Large", 100_000))
    for _ in range(8):
        stalled = cleanup.enter_context(closing(HTTPConnection(registry.address)))
        headers = {"Content-Type": "application/json", "Content-Length": str(4 * MIB)}
        stalled.request("POST", "/subjects/s/versions", b" " * 70_000, headers)
    assert len(registry.get(f"/schemas/ids/{schema_id}")["schema"]) > 100_000


def test_references_count_once_and_by_what_they_come_to_mean(registry):
    for kind in ("integer", "string"):
        registry.call("PUT", "/config/c", {"compatibility": "NONE"})
        registry.register("c", json_schema({"type": kind}))
    registry.register("m", referring(json_schema({"$ref": "c.json"}), "c.json", "c"))
    root = json_schema({"properties": {"m": {"$ref": "m.json"}, "c": {"$ref": "c.json"}}})
    listed = referring(referring(root, "m.json", "m"), "c.json", "c", 2)["references"]
    ids = [registry.register(name, {**root, "references": listed[::step] * 9}) for name, step in (("a", 1), ("b", -1))]
    assert ids[0] != ids[1] and registry.get(f"/schemas/ids/{ids[0]}")["references"] == listed
    assert "1024" in registry.try_register("long", referring(root, "n" * 1025, "c"))[1]["message"]
