"""`sakia export --format iceberg`: what a table holds, and how other programs read it."""

import json
import os
import re
import shutil
import struct
import sys
from contextlib import closing
from datetime import UTC, date, datetime
from pathlib import Path

import pytest

from harness.batches import Record, batch
from harness.client import MIB
from harness.export import added, refusal
from harness.iceberg import ICEBERG, avro_file, clickhouse, key_of, metadata, scan, table, version
from harness.net import Port, http_get
from harness.registry import WITH_REGISTRY, Registry, avro, avro_value
from harness.stores import Directory
from harness.wait import wait_for

DOCS = Path(__file__).parents[2] / "docs"
HOUR_MS = 3_600_000
DAY_MS = 24 * HOUR_MS
#: 2024-01-01.
THEN_MS = 19_723 * DAY_MS


def at(ms):
    return datetime.fromtimestamp(ms / 1000, UTC)


def test_pyiceberg_and_clickhouse_get_each_record_as_it_was_written(start_export, client, store, bucket, lake):
    into = bucket if store is bucket else lake
    client.create_topic("events", 2)
    client.create_topic(".empty")
    written = [
        Record(b"\x00\xff", b"key", [("b", b"1"), ("a", None), ("b", b"")], THEN_MS),
        Record(None, b"", timestamp=THEN_MS + DAY_MS + 1),
        Record(b"", None, timestamp=-1),
        Record(b"too early", None, timestamp=-(10**15)),
    ]
    for record in written:
        client.produce("events", batch(record, codec="lz4"), partition=1)
    report = start_export(*ICEBERG, into=into, topic="events,.empty").report()
    assert [(each["topic"], each["records"], each["files"]) for each in report["topics"]] == [
        (".empty", 0, 0),
        ("events", 4, 3),
    ]
    assert report["tables"][1]["metadata"].endswith(f"{into.url}/topic=events/metadata/v1.metadata.json")

    headers = [{"key": b"b", "value": b"1"}, {"key": b"a", "value": None}, {"key": b"b", "value": b""}]
    assert scan(table(into), "partition", "offset", "timestamp", "timestamp_raw", "key", "value", "headers") == [
        (1, 0, at(THEN_MS), None, b"key", b"\x00\xff", headers),
        (1, 1, at(THEN_MS + DAY_MS + 1), None, b"", None, []),
        (1, 2, None, None, None, b"", []),
        (1, 3, None, -(10**15), None, b"too early", []),
    ]
    assert scan(table(into, ".empty"), "value") == []
    query = "SELECT offset, toUnixTimestamp64Milli(timestamp), hex(value), length(headers) FROM TABLE ORDER BY 1"
    assert clickhouse(into, query) == [
        [0, THEN_MS, "00FF", 3],
        [1, THEN_MS + DAY_MS + 1, None, 0],
        [2, None, "", 0],
        [3, None, b"too early".hex().upper(), 0],
    ]
    assert added(start_export(into=into, topic="events,.empty")) == 0
    assert version(into) == 1


@pytest.mark.parametrize(("period", "files", "first"), [("day", 2, date(2024, 1, 1)), ("hour", 4, THEN_MS // HOUR_MS)])
def test_readers_skip_files_by_partition_and_by_statistics(start_export, client, topic, lake, period, files, first):
    for number, ms in enumerate([0, HOUR_MS, DAY_MS, DAY_MS + HOUR_MS]):
        key = f"{number}-and-a-tail-that-bounds-leave-out-é".encode()
        client.produce(topic, batch(Record(b"v", key, timestamp=THEN_MS + ms)))
    flags = ["--partition-by", period] if period != "day" else []
    start_export(*ICEBERG, "--key-format", "text", *flags).report()
    read = table(lake)
    assert str(read.spec().fields[0].transform) == period
    assert min(each["partition"][f"timestamp_{period}"] for each in read.inspect.files().to_pylist()) == first

    def planned(condition):
        return len(list(read.scan(row_filter=condition).plan_files()))

    assert planned("offset >= 0") == files
    assert planned("timestamp >= '2024-01-02T00:00:00+00:00'") == files // 2
    assert planned("offset = 3") == planned("key < '1'") == 1
    assert planned("offset > 3") == planned("value IS NULL") == planned("key > '4'") == 0
    assert scan(read, "offset", row_filter="key = '3-and-a-tail-that-bounds-leave-out-é'") == [(3,)]


#: What version 2 of Iceberg's specification requires, with the ids of Avro's fields.
TABLE_FIELDS = """format-version table-uuid location last-sequence-number last-updated-ms last-column-id schemas
    current-schema-id partition-specs default-spec-id last-partition-id sort-orders default-sort-order-id"""
SNAPSHOT_FIELDS = "snapshot-id sequence-number timestamp-ms manifest-list summary"
MANIFEST_KEYS = "schema schema-id partition-spec partition-spec-id format-version content"
LIST_FIELDS = """500:manifest_path 501:manifest_length 502:partition_spec_id 517:content 515:sequence_number
    516:min_sequence_number 503:added_snapshot_id 504:added_files_count 505:existing_files_count
    506:deleted_files_count 512:added_rows_count 513:existing_rows_count 514:deleted_rows_count"""
FILE_FIELDS = "134:content 100:file_path 101:file_format 102:partition 103:record_count 104:file_size_in_bytes"


def required(record):
    return {f"{field['field-id']}:{field['name']}" for field in record["fields"] if not isinstance(field["type"], list)}


def test_every_snapshot_has_what_the_specification_requires(start_export, client, topic, lake):
    import pyarrow.parquet as pq

    for number in range(3):
        client.produce(topic, batch(Record(b"%d" % number, timestamp=THEN_MS + number)))
        start_export(*ICEBERG, "--value-format", "json").report()
    whole = metadata(lake)
    assert set(TABLE_FIELDS.split()) <= set(whole) and whole["format-version"] == 2
    assert whole["location"] == f"file://{lake.url}/topic=events"
    snapshots = whole["snapshots"]
    assert [each["summary"]["operation"] for each in snapshots] == ["append", "append", "replace", "append", "replace"]
    assert [each.get("parent-snapshot-id") for each in snapshots] == [None] + [
        it["snapshot-id"] for it in snapshots[:-1]
    ]
    assert whole["refs"] == {"main": {"type": "branch", "snapshot-id": whole["current-snapshot-id"]}}
    for number, snapshot in enumerate(snapshots, 1):
        assert set(SNAPSHOT_FIELDS.split()) <= set(snapshot) and snapshot["sequence-number"] == number
        listed = avro_file(lake, snapshot["manifest-list"])
        assert required(json.loads(listed.metadata["avro.schema"])) == set(LIST_FIELDS.split())
        (manifest,) = listed
        assert manifest["manifest_length"] == len(lake.read(key_of(manifest["manifest_path"])))
        (bounds,) = manifest["partitions"]
        assert bounds["lower_bound"] == bounds["upper_bound"] == struct.pack("<i", THEN_MS // DAY_MS)
        reader = avro_file(lake, manifest["manifest_path"])
        assert set(MANIFEST_KEYS.split()) <= set(reader.metadata)
        assert json.loads(reader.metadata["schema"]) == whole["schemas"][snapshot["schema-id"]]
        schema = json.loads(reader.metadata["avro.schema"])
        assert required(schema) == {"0:status", "2:data_file"}
        assert required(schema["fields"][-1]["type"]) == set(FILE_FIELDS.split())
        entries = list(reader)
        for status, name in enumerate(["existing", "added", "deleted"]):
            rows = [entry["data_file"]["record_count"] for entry in entries if entry["status"] == status]
            assert (manifest[f"{name}_files_count"], manifest[f"{name}_rows_count"]) == (len(rows), sum(rows))
        assert all((it["snapshot_id"] == snapshot["snapshot-id"]) == (it["status"] != 0) for it in entries)
        live = [entry for entry in entries if entry["status"] != 2]
        assert manifest["min_sequence_number"] == min(entry["sequence_number"] for entry in live)
        assert int(snapshot["summary"]["total-records"]) == sum(entry["data_file"]["record_count"] for entry in live)
        for file in (entry["data_file"] for entry in live):
            path = lake.path / key_of(file["file_path"])
            assert (file["file_size_in_bytes"], file["record_count"]) == (path.stat().st_size, len(pq.read_table(path)))
    ids = {field.name: int(field.metadata[b"PARQUET:field_id"]) for field in pq.read_schema(path)}
    assert ids == {field["name"]: field["id"] for field in whole["schemas"][0]["fields"]}
    assert str(pq.read_schema(path).field("timestamp").type) == "timestamp[us, tz=UTC]"


def test_a_target_is_not_mixed_with_another_kind_or_another_writer(start_export, client, topic, lake, tmp_path):
    client.append(topic, b"one")
    for flags in (["--partition-by", "day"], ["--keep-snapshots", "5"]):
        assert f"{flags[0]} needs --format iceberg" in refusal(start_export(*flags))
    assert "--keep-snapshots" in refusal(start_export(*ICEBERG, "--keep-snapshots", "1"))
    assert 'cut off at "#"' in refusal(start_export(*ICEBERG, into=Directory(lake.path / "#1")))
    assert not lake.path.exists()
    start_export(*ICEBERG).report()
    assert "was started with --format iceberg" in refusal(start_export("--format", "parquet"))
    assert "was started with --partition-by day" in refusal(start_export(*ICEBERG, "--partition-by", "hour"))
    copy = Directory(shutil.copytree(lake.path, tmp_path / "copy"))
    assert "names its files by that" in refusal(start_export(into=copy))

    client.append(topic, b"two")
    (listed,) = (snapshot["manifest-list"] for snapshot in metadata(lake)["snapshots"])
    sound = lake.read(key_of(listed))
    lake.write(key_of(listed), sound[:-1])
    assert f"{key_of(listed)} in the target is damaged" in refusal(start_export())
    lake.delete(key_of(listed))
    assert f"{key_of(listed)} in the target is missing" in refusal(start_export())
    lake.write(key_of(listed), sound)
    foreign = metadata(lake)
    foreign["snapshots"][-1]["summary"] = {"operation": "delete"}
    lake.write("topic=events/metadata/v2.metadata.json", json.dumps(foreign).encode())
    assert "only an export may write to the table" in refusal(start_export())


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="peak memory is read from /proc")
def test_memory_is_bounded_by_large_records_and_by_many_partitions(start_export, client, topic, lake):
    largest = batch(b"small", Record(bytes(64 * MIB - 100), b"key", [("a", None)]), b"small", codec="zstd")
    for _ in range(4):
        days = [Record(bytes(MIB), timestamp=THEN_MS + day * DAY_MS) for day in range(60)]
        client.produce(topic, batch(*days, codec="zstd"))
        client.produce(topic, largest)
    exporter = start_export(*ICEBERG)
    assert exporter.peak_data_bytes() < 200 * MIB
    assert added(exporter) == 252
    lengths = clickhouse(lake, "SELECT length(value), count() FROM TABLE GROUP BY 1 ORDER BY 1")
    assert lengths == [[5, 8], [MIB, 240], [64 * MIB - 100, 4]]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def test_the_docs_go_from_three_commands_to_an_answer_and_on_to_the_catalog(
    sakia, new_broker, tmp_path, cleanup, monkeypatch
):
    broker = new_broker(Directory(tmp_path / "sakia-data"), **WITH_REGISTRY).start()
    order = avro(customer="string", total="long")
    order_id = Registry.of(broker).register("orders-value", order)
    with broker.connect() as client:
        client.create_topic("orders")
        client.create_topic("refunds")
        for customer, total in [("ann", 7), ("bob", 2), ("ann", 5)]:
            client.append("orders", avro_value(order_id, order, {"customer": customer, "total": total}))
    export, install, query = blocks("export.md", "sh")[0].splitlines()
    assert install == "pip install chdb"
    outcome = sakia.shell(f"set -e; PATH={os.path.dirname(sys.executable)}:$PATH\n{export}\n{query}", {})
    assert outcome.code == 0, outcome.text
    assert outcome.stdout.decode().split()[-2:] == ['"ann",12', '"bob",2']

    address = str(cleanup.enter_context(closing(Port())))
    token, follow = blocks("iceberg.md", "sh")[0].replace("127.0.0.1:8181", address).split("\n", 1)
    assert sakia.shell(token, {}).code == 0
    follower = cleanup.enter_context(sakia.spawn(*follow.replace("\\\n", "").split()[1:], environment={}))
    cleanup.callback(follower.kill)
    monkeypatch.chdir(tmp_path)
    bearer = f"Bearer {Path('token.txt').read_text().strip()}"
    wait_for("the new table", lambda: http_get(address, "/v1/namespaces/kafka/tables/refunds", bearer)[0] == 200)
    variables = {}
    exec("".join(blocks("iceberg.md", "python")).replace("127.0.0.1:8181", address), variables)
    assert [len(variables[name]) for name in ("large", "orders", "refunds")] == [1, 3, 0]
