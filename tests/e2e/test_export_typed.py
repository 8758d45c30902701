"""`--value-format schema`: records as typed columns, in tables and in plain files."""

import json
import math
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf.timestamp_pb2 import Timestamp

from harness.batches import Record, batch
from harness.export import duckdb, files
from harness.iceberg import ICEBERG, clickhouse, metadata, scan, table, values
from harness.registry import avro, avro_value, framed, json_schema, protobuf

TYPED = ("--value-format", "schema")
#: Its partition's time is over, so each round's file is merged with the earlier ones.
THEN_MS = 1_700_000_000_000


def logical(kind, name, **more):
    return {"type": kind, "logicalType": name, **more}


def record(name, **fields):
    return json.loads(avro(name, **fields)["schema"])


@pytest.fixture
def write(registry, client, topic):
    """Registers a schema, whatever came before it, and writes records with it: Avro's values, or others' payloads."""
    registry.call("PUT", "/config", {"compatibility": "NONE"})

    def write(schema, *records):
        schema_id = registry.register(f"{topic}-value", schema)
        for each in records:
            value = framed(schema_id, each) if isinstance(each, bytes) else avro_value(schema_id, schema, each)
            client.produce(topic, batch(Record(value, timestamp=THEN_MS)))
        return schema_id

    return write


def test_avro_has_a_column_for_each_type_before_and_after_a_merge(start_export, write, lake):
    from pyiceberg.conversions import to_bytes

    line = record("Line", sku="string", tags={"type": "array", "items": ["null", "string"]})
    schema = avro(
        paid="boolean",
        count="int",
        big="long",
        ratio="float",
        exact="double",
        blob="bytes",
        state={"type": "enum", "name": "State", "symbols": ["NEW", "DONE"]},
        cents=logical("bytes", "decimal", precision=9, scale=2),
        price=logical("bytes", "decimal", precision=18, scale=4),
        vast=logical("bytes", "decimal", precision=30, scale=1),
        day=logical("int", "date"),
        clock=logical("int", "time-millis"),
        at=logical("long", "timestamp-millis"),
        local=logical("long", "local-timestamp-micros"),
        note=["null", "string"],
        either=["null", "int", "string"],
        lines=["null", {"type": "array", "items": line}],
        stock={"type": "map", "values": {"type": "array", "items": "long"}},
        next=["null", "Order"],
    )
    first = {
        **{"paid": True, "count": -1, "big": 2**62, "ratio": 0.5, "exact": -0.1, "blob": b"\xff", "state": "DONE"},
        **{"cents": Decimal("-1.25"), "price": Decimal("19.9900"), "vast": Decimal("-123456789012345678901234.5")},
        **{"day": date(1969, 12, 31), "clock": time(23, 59, 1), "at": datetime(2024, 2, 29, 1, 2, 3, 4000, UTC)},
        **{"local": datetime(2024, 1, 1, 0, 0, 0, 7), "note": None, "either": "text", "next": None},
        "lines": [{"sku": "a", "tags": ["x", None]}, {"sku": "b", "tags": []}],
        "stock": {"k": [1, 2], "l": []},
    }
    second = {
        **first,
        "paid": False,
        "exact": math.inf,
        "vast": Decimal("5.0"),
        "either": 3,
        "lines": None,
        "stock": {},
    }
    third = {**second, "note": "é", "either": None, "lines": [], "next": second}
    expected = [
        {**first, "either": {"int": None, "string": "text"}, "stock": [("k", [1, 2]), ("l", [])]},
        # pyiceberg shows a null list of structs as an empty one. The file is checked below.
        {**second, "either": {"int": 3, "string": None}, "lines": [], "stock": []},
        {**third, "stock": []},
    ]
    for each in expected:
        each["clock"] = 86_341_000_000
    write(schema, first, second)
    start_export(*ICEBERG, *TYPED).report()
    assert values(table(lake)) == expected[:2]
    schema_id = write(schema, third)
    start_export().report()
    read = table(lake)
    (merged,) = read.inspect.files()["file_path"].to_pylist()
    lines = duckdb().sql(f"SELECT len(value.lines) FROM '{merged.removeprefix('file://')}' ORDER BY \"offset\"")
    assert lines.fetchall() == [(2,), (None,), (0,)]
    found = values(read)
    expected[2]["next"] = found[2]["next"]
    assert found == expected
    assert json.loads(found[2]["next"])["either"] == 3
    assert set(scan(read, "value_raw", "value_error", "value_schema_id")) == {(None, None, schema_id)}

    (task,) = read.scan().plan_files()
    for name in ["paid", "count", "ratio", "exact", "cents", "price", "vast", "day", "clock", "at", "state"]:
        field, column = read.schema().find_field(f"value.{name}"), [each[name] for each in expected]
        bounds = [each[field.field_id] for each in (task.file.lower_bounds, task.file.upper_bounds)]
        assert bounds == [to_bytes(field.field_type, bound) for bound in (min(column), max(column))], name
    query = "SELECT value.count, toString(value.vast), value.lines.sku, value.stock['k'] FROM TABLE WHERE value.paid"
    assert clickhouse(lake, query) == [[-1, "-123456789012345678901234.5", ["a", "b"], [1, 2]]]


def test_a_new_version_evolves_the_table_and_older_files_follow(start_export, write, lake):
    def lines(**fields):
        return {"type": "array", "items": record("Line", **fields)}

    narrow = logical("bytes", "decimal", precision=5, scale=2)
    first = avro(id="int", weight="float", price=narrow, client="string", gone="string", lines=lines(sku="string"))
    old = {"id": 1, "weight": 1.5, "price": Decimal("1.25"), "client": "ann", "gone": "x", "lines": [{"sku": "a"}] * 2}
    write(first, old, {**old, "lines": []})
    start_export(*ICEBERG, *TYPED).report()
    before = table(lake)

    second = avro(
        id="long",
        weight="double",
        price={**narrow, "precision": 25},
        customer="string",
        lines=lines(sku="string", size=record("Size", cm={"type": "array", "items": "int"})),
        ship=record("Ship", to="string"),
    )
    second["schema"] = second["schema"].replace('"name": "customer"', '"name": "customer", "aliases": ["client"]')
    new = {"id": 2**40, "weight": 0.1, "price": Decimal("1" * 23 + ".00"), "customer": "bob", "ship": {"to": "Oslo"}}
    new["lines"] = [{"sku": "b", "size": {"cm": [1, 2]}}]
    write(first, old)
    write(second, new)
    write(first, old)
    start_export().report()

    read = table(lake)
    widened = {**old, "customer": "ann", "lines": [{"sku": "a", "size": None}] * 2, "ship": None}
    del widened["client"]
    expected = [widened, {**widened, "lines": []}, widened, {**new, "gone": None}, widened]
    appended, merged = read.snapshots()[-2:]
    assert merged.summary.operation.value == "replace"
    assert values(read) == values(read, snapshot_id=appended.snapshot_id) == expected
    assert read.schema().find_field("value.customer").field_id == before.schema().find_field("value.client").field_id
    assert [str(read.schema().find_type(f"value.{name}")) for name in ("id", "weight", "price")] == [
        "long",
        "double",
        "decimal(25, 2)",
    ]
    assert values(read, snapshot_id=before.current_snapshot().snapshot_id)[0] == old
    query = (
        "SELECT value.id, value.customer, value.ship.to FROM TABLE ORDER BY offset SETTINGS iceberg_snapshot_id = %d"
    )
    for snapshot in (appended, merged):
        assert clickhouse(lake, query % snapshot.snapshot_id) == [[1, "ann", None]] * 3 + [
            [2**40, "bob", "Oslo"],
            [1, "ann", None],
        ]


def test_what_does_not_decode_or_fit_keeps_its_bytes_and_the_reason(start_export, write, client, topic, lake):
    client.append(topic, b"no frame")
    start_export(*ICEBERG, *TYPED).report()
    assert "value" not in table(lake).schema().column_names
    good = write(avro(total="long"), {"total": 7})
    other = write(avro(total="string", more="int"), {"total": "7", "more": 1})
    client.produce(topic, batch(Record(None), b"", framed(999, b"\0"), framed(good, b""), framed(good, b"\x02\x02")))
    exporter = start_export()
    report = exporter.report()
    assert "go to a raw column" in exporter.log
    assert (report["topics"][0]["records"], report["topics"][0]["invalid_values"]) == (7, 5)
    read = table(lake)
    assert scan(read, "value", "value_raw", "value_schema_id") == [
        (None, b"no frame", None),
        ({"total": 7}, None, good),
        (None, framed(other, b"\x027\x02"), other),
        (None, None, None),
        (None, b"", None),
        (None, framed(999, b"\0"), None),
        (None, framed(good, b""), good),
        (None, framed(good, b"\x02\x02"), good),
    ]
    assert [error for (error,) in scan(read, "value_error")] == [
        "it does not begin with the id of a schema",
        None,
        "the column value.total has the type long, which Iceberg cannot change to string",
        None,
        "it is empty",
        "the cluster's registry has no schema 999",
        'field "total": the payload ends too soon',
        "the record ends before its payload does, with 1 of 2 bytes left",
    ]


def test_a_date_that_readers_cannot_show_is_null_beside_its_bytes(start_export, write, lake):
    schema = avro(day=logical("int", "date"), at=logical("long", "timestamp-millis"))
    write(schema, {"day": 2**31 - 1, "at": 0}, {"day": 0, "at": 2**63 - 1})
    start_export(*ICEBERG, *TYPED).report()
    assert clickhouse(lake, "SELECT value.day, toYear(value.at), value_error, value_raw > '' FROM TABLE") == [
        [None, 1970, 'field "day": it lies outside the years 1 to 9999', 1],
        ["1970-01-01", None, 'field "at": it lies outside the years 1 to 9999', 1],
    ]


def test_protobuf_fields_keep_their_columns_by_number(start_export, write, lake):
    text = """import "google/protobuf/timestamp.proto";
        message Order { string %s = 1; repeated uint64 sizes = 2; google.protobuf.Timestamp at = 3; }"""

    def order(name, nanos=0, more=b""):
        at = Timestamp(seconds=86400, nanos=nanos).SerializeToString()
        return b"\0\x0a\x03" + name + b"\x12\x0a" + b"\xff" * 9 + b"\x01\x1a" + bytes([len(at)]) + at + more

    write(protobuf(text % "client"), order(b"ann"))
    start_export(*ICEBERG, *TYPED).report()
    write(protobuf(text % "customer"), order(b"bob"), order(b"cat", nanos=1), order(b"dan", more=b"\x20\x01"))
    write(protobuf(text % "client"), order(b"eve"))
    start_export().report()
    found = scan(table(lake), "value", "value_raw")
    rest = {"sizes": [Decimal(2**64 - 1)], "at": datetime(1970, 1, 2, tzinfo=UTC)}
    assert [value for value, _ in found] == [{"customer": it, **rest} for it in ("ann", "bob", "cat", "dan", "eve")]
    # The columns hold neither a nanosecond nor a field that the schema lacks.
    assert [raw and raw[5:] for _, raw in found] == [None, None, order(b"cat", 1), order(b"dan", 0, b"\x20\x01"), None]


def test_json_names_that_readers_would_confuse_get_columns_of_their_own(start_export, write, lake):
    inner = {"type": "object", "properties": {"b": {"type": "integer"}}}
    names = {
        "a": inner,
        "a.b": {"type": "number"},
        "a_b": {"type": "boolean"},
        "A": {"type": "string"},
        "": {},
        "null": {},
    }
    whole = {"a": {"b": 1}, "a.b": 2.5, "a_b": True, "A": "upper", "": [1, "x"], "null": 0}
    schema = json_schema({"type": "object", "properties": names})
    write(schema, json.dumps(whole).encode(), b'{"A": "more", "unlisted": 1}')
    start_export(*ICEBERG, *TYPED).report()
    write(schema, json.dumps(whole).encode())
    start_export().report()
    assert len(metadata(lake)["schemas"]) == 1
    found = scan(table(lake), "value", "value_error")
    expected = {"_2": '[1,"x"]', "A": "upper", "a_2": {"b": 1}, "a_b": 2.5, "a_b_2": True, "null_2": "0"}
    assert found[0] == found[2] == (expected, None)
    assert clickhouse(lake, "SELECT count(value.null_2) FROM TABLE") == [[2]]
    assert found[1][0]["A"] == "more" and found[1][1]


def test_keys_and_schemas_that_are_named_in_a_header(start_export, registry, client, topic, lake):
    schemas = SchemaRegistryClient({"url": registry.url})
    settings = {"schema.id.serializer": header_schema_id_serializer}
    key = AvroSerializer(schemas, '"long"')(42, SerializationContext(topic, MessageField.KEY))
    context = SerializationContext(topic, MessageField.VALUE, [])
    value = AvroSerializer(schemas, avro(total="long")["schema"], conf=settings)({"total": 7}, context)
    assert value == b"\x0e"
    client.produce(topic, batch(Record(value, key, context.headers)))
    start_export(*ICEBERG, *TYPED, "--key-format", "schema").report()
    assert scan(table(lake), "key", "value", "key_raw", "value_raw") == [(42, {"total": 7}, None, None)]


def test_plain_files_get_the_columns_too_and_agree_on_their_types(start_export, write, lake):
    write(avro(id="int", client="string"), {"id": 1, "client": "ann"})
    start_export(*TYPED).report()
    renamed = avro(id="long", customer="string", note="string")
    renamed["schema"] = renamed["schema"].replace('"name": "customer"', '"name": "customer", "aliases": ["client"]')
    write(avro(id="string"), {"id": "two"})
    write(renamed, {"id": 2**40, "customer": "bob", "note": "new"})
    start_export().report()
    assert (len(files(lake)), json.loads(lake.read("_export.json"))["version"]) == (3, 2)
    source = f"read_parquet('{lake.url}/**/*.parquet', union_by_name = true)"
    assert duckdb().sql(f'SELECT value, value_error FROM {source} ORDER BY "offset"').fetchall() == [
        ({"id": 1, "client": "ann", "note": None}, None),
        (None, "the column value.id has the type int, which Iceberg cannot change to string"),
        ({"id": 2**40, "client": "bob", "note": "new"}, None),
    ]
