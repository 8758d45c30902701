"""`sakia export`: what its files hold, and how readers see them."""

import contextlib
import json
import os
import pty
import re
import shlex
from pathlib import Path

import pytest

from harness.batches import CODECS, Record, batch, encode_record, now_ms
from harness.client import MIB
from harness.export import Exporter, duckdb, files, rows
from harness.storage import BRISK, STILL, fill, inspect, read_to_end, value_at, wait_tiered
from harness.stores import Directory
from harness.transactor import Transactor
from harness.wait import wait_for

PAGE = Path(__file__).parents[2] / "docs/export.md"


@pytest.fixture
def export(sakia, directory, lake):
    """Runs an export of `directory` into `lake`, and gives its report."""
    return lambda *flags, topic="events": Exporter(sakia, directory, lake, "--topic", topic, *flags).report()


def query(lake, select, rest=""):
    source = f"read_parquet('{lake.url}/**/*.parquet', hive_partitioning = true)"
    return duckdb().sql(f"{select} FROM {source} {rest}").fetchall()


def test_every_reader_gets_each_record_as_it_was_written(export, sakia, client, directory, lake):
    import pyarrow as pa
    import pyarrow.dataset as ds
    import pyarrow.parquet as pq

    client.create_topic("events", 3)
    client.create_topic("_other.one")
    then = now_ms()
    headers = [("b", b"1"), ("a", None), ("b", b""), ("", b"\xff")]
    written = [
        Record(b"\x00\xff", b"key", headers, then),
        Record(None, b"", timestamp=then - 5),
        Record(b"", None, timestamp=-1),
        Record(b"many", None, [(str(number), None) for number in range(2500)], timestamp=0),
    ]
    for codec in CODECS:
        client.produce("events", batch(*written, codec=codec), partition=2)
    odd = Record(b"odd", headers=[("??", b"v")], timestamp=then)
    client.produce("events", batch(odd, body=encode_record(odd).replace(b"??", b"\xc3\x28")))
    client.append("_other.one", b"other")

    counts = {"files": 1, "invalid_keys": 0, "invalid_values": 0, "unstable_offsets": 0}
    assert export(topic="events, _other.one") == {
        "cluster_id": inspect(sakia, directory)["cluster_id"],
        "key_format": "binary",
        "value_format": "binary",
        "topics": [
            {"topic": "_other.one", "records": 1, **counts},
            {"topic": "events", "records": 21, **counts, "files": 2},
        ],
        "missed": [],
    }

    expected = [(0, 0, then, None, b"odd", [{"key": b"\xc3\x28", "value": b"v"}])]
    for offset, each in enumerate(written * len(CODECS)):
        pairs = [{"key": name.encode(), "value": value} for name, value in each.headers]
        expected.append((2, offset, None if each.timestamp == -1 else each.timestamp, each.key, each.value, pairs))
    names = ["partition", "offset", "timestamp", "key", "value", "headers"]
    for table in ds.dataset(lake.url, partitioning="hive").to_table(), pq.read_table(lake.url):
        assert table.column_names == [*names, "topic", "part"]
        types = [pa.int32(), pa.int64(), pa.timestamp("ms", "UTC"), pa.binary(), pa.binary()]
        assert table.schema.types[:5] == types
        assert table.filter(ds.field("topic") == "_other.one")["value"].to_pylist() == [b"other"]
        table = table.filter(ds.field("topic") == "events")
        table = table.set_column(2, "timestamp", table["timestamp"].cast(pa.int64())).select(names)
        assert [tuple(row.values()) for row in table.to_pylist()] == expected
    select = 'SELECT partition, "offset", epoch_ms(timestamp), key, value, headers'
    assert query(lake, select, "WHERE topic = 'events' ORDER BY 1, 2") == expected
    types = [column[1] for column in query(lake, "DESCRIBE SELECT *")]
    assert types[:5] == ["INTEGER", "BIGINT", "TIMESTAMP WITH TIME ZONE", "BLOB", "BLOB"]

    client.append("events", b"later", partition=2)
    export("--compression", "snappy")
    groups = [pq.read_metadata(lake.path / key).row_group(0) for key in files(lake) if "part=2" in key]
    for group, codec, offsets in zip(groups, ["ZSTD", "SNAPPY"], [(0, 19), (20, 20)], strict=True):
        columns = [group.column(index) for index in range(group.num_columns)]
        assert {(column.compression, column.is_stats_set) for column in columns} == {(codec, True)}
        assert (columns[1].statistics.min, columns[1].statistics.max) == offsets
    assert (groups[0].column(2).statistics.max_raw, groups[0].column(2).statistics.null_count) == (then, 5)


def test_what_is_not_text_or_json_is_kept_beside_it(export, client, topic, lake):
    deep = b"[" * 300 + b"]" * 300
    valid = [b'{"a": 1.50}', b" null\r\n", '"é\\ud83d\\ude00\\\\ud800"'.encode(), b"1e999", b'"\\u0000"', deep]
    invalid = [b"", b"{", b"1 2", b'"\xff"', b'"\\ud800"', b'"\\udc00\\ud800"', b"\xef\xbb\xbf{}", b"NaN", b'"\t"']
    keys = [b"", "é\0".encode(), b"\xed\xa0\x80", None]
    client.produce(topic, batch(*(Record(None, key) for key in keys), *valid, *invalid))
    (report,) = export("--key-format", "text", "--value-format", "JSON")["topics"]
    assert (report["invalid_keys"], report["invalid_values"]) == (1, len(invalid))

    expected = [("", None, None, None), ("é\0", None, None, None), (None, keys[2], None, None), (None,) * 4]
    expected += [(None, None, value.decode(), None) for value in valid]
    expected += [(None, None, None, value) for value in invalid]
    assert rows(lake, "key", "key_raw", "value", "value_raw") == expected
    assert query(lake, "SELECT key, key_raw, value, value_raw", 'ORDER BY "offset"') == expected
    assert query(lake, "SELECT typeof(key), typeof(value), value->>'a'", "WHERE (value->>'a') IS NOT NULL") == [
        ("VARCHAR", "JSON", "1.5")
    ]


@pytest.mark.parametrize(("key_format", "value_format"), [("text", "json"), ("json", "text")])
def test_no_statistic_is_cut_inside_a_character(export, client, topic, lake, key_format, value_format):
    import pyarrow.parquet as pq

    # Statistics are cut at 64 bytes, which is the middle of a character here.
    long = ('"' + "é" * 100 + '"').encode()
    client.produce(topic, batch(Record(long, long)))
    export("--key-format", key_format, "--value-format", value_format)
    (name,) = files(lake)
    group = pq.read_metadata(lake.path / name).row_group(0)
    columns = {key_format: group.column(3), value_format: group.column(4)}
    bounds = columns["text"].statistics
    assert bounds.min_raw.decode() <= long.decode() <= bounds.max_raw.decode()
    assert not columns["json"].is_stats_set
    assert not columns["json"].has_column_index
    assert query(lake, "SELECT key, value") == [(long.decode(), long.decode())]


@pytest.mark.parametrize("settings", [STILL, BRISK], ids=["wal", "segments"])
def test_only_committed_records_are_exported(export, new_broker, connect, directory, lake, settings):
    broker = new_broker(directory, **settings).start()
    client = connect(broker)
    client.create_topic("events")
    first, second = Transactor(client, "first", 2), Transactor(client, "second", 1)

    def exported():
        if settings is BRISK:
            wait_tiered(broker, "events")
        (report,) = export()["topics"]
        return report["records"], report["unstable_offsets"]

    first.write("events", b"aborted")
    second.write("events", b"one")
    client.append("events", b"two")
    first.abort()
    first.write("events", b"three")
    second.commit()
    client.append("events", b"four")
    assert exported() == (2, 3)
    assert exported() == (0, 3)
    first.commit()
    second.write("events", b"aborted")
    assert exported() == (2, 1)
    second.abort()
    assert exported() == (0, 0)
    assert rows(lake, "offset", "value") == [(1, b"one"), (2, b"two"), (4, b"three"), (6, b"four")]
    assert query(lake, "SELECT count(*)") == [(4,)]
    # Nothing was missed, though the last offsets had no row.
    client.try_delete_records("events", client.offset("events"))
    assert export()["missed"] == []


def test_a_compacted_topic_is_exported_as_a_consumer_reads_it(export, new_broker, directory, lake):
    broker = new_broker(directory, **BRISK).start()
    settings = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": "0", "segment.ms": "100"}
    with broker.connect() as client:
        client.create_topic("events", settings={**settings, "message.timestamp.type": "LogAppendTime"})
        for turn in range(4):
            keys = [b"only-%d" % turn, b"a", b"b"]
            client.produce("events", batch(*(Record(b"%d" % turn, key, timestamp=5) for key in keys), codec="lz4"))
        wait_for("compaction", lambda: len(client.read("events")) == 6)
    consumed = [(it.offset(), it.timestamp()[1], it.key(), it.value()) for it in read_to_end(broker.address, "events")]
    broker.stop()
    export()
    assert query(lake, 'SELECT "offset", epoch_ms(timestamp), key, value', "ORDER BY 1") == consumed


def test_a_large_partition_is_cut_into_files_and_the_source_is_only_read(sakia, new_broker, bucket, proxy, lake):
    broker = new_broker(bucket, **BRISK).start()
    with broker.connect() as client:
        client.create_topic("events")
    count, size = 720, 64 << 10
    fill(broker.address, "events", 1, range(count), size)
    wait_tiered(broker, "events")
    broker.stop()
    Exporter(sakia, bucket.through(proxy.address), lake, "--topic", "events").report()
    assert [proxy.count(method) for method in ("PUT", "POST", "DELETE")] == [0, 0, 0]
    assert len(files(lake)) == 2
    assert rows(lake, "offset", "value") == [(offset, value_at(0, offset, size)) for offset in range(count)]


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="peak memory is read from /proc")
@pytest.mark.parametrize("compression", ["zstd", "snappy"])
def test_memory_is_bounded_however_well_records_compress(sakia, client, topic, directory, lake, compression):
    many = batch(*[bytes(MIB)] * 60, codec="zstd")
    # All that a batch may decompress to.
    largest = batch(b"small", Record(bytes(64 * MIB - 100), b"key", [("a", None)]), b"small", codec="zstd")
    for packed in (many, many, largest, largest, many):
        client.produce(topic, packed)
    exporter = Exporter(sakia, directory, lake, "--topic", topic, "--compression", compression)
    # Of the promised 256 MiB, that leaves more than twice what a release's code takes.
    assert exporter.peak_data_bytes() < 200 * MIB
    assert exporter.report()["topics"][0]["records"] == 186
    found = query(lake, 'SELECT "offset", octet_length(value), key, headers', "ORDER BY 1")
    small, large = (5, None, []), (64 * MIB - 100, b"key", [{"key": b"a", "value": None}])
    expected = [(MIB, None, [])] * 120 + [small, large, small] * 2 + [(MIB, None, [])] * 60
    assert found == [(offset, *row) for offset, row in enumerate(expected)]
    assert rows(lake, "key").count((b"key",)) == 2


def test_a_terminal_gets_a_progress_bar_and_a_pipe_does_not(sakia, client, topic, directory, lake):
    client.append(topic, b"one")
    ours, theirs = pty.openpty()
    exporter = Exporter(sakia, directory, lake, "--topic", topic, stderr=theirs)
    os.close(theirs)
    shown = b""
    with open(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
        while more := terminal.read(4096):
            shown += more
    exporter.report()
    assert re.search(rb"exporting .* 0 B/\d+ B", shown), shown
    client.append(topic, b"two")
    assert Exporter(sakia, directory, lake, "--topic", topic).outcome().stderr == ""


def test_the_manual_s_commands_run(sakia, new_broker, tmp_path, monkeypatch):
    broker = new_broker(Directory(tmp_path / "sakia-data")).start()
    with broker.connect() as client:
        for topic in ("orders", "refunds"):
            client.create_topic(topic, 4)
            client.produce(topic, batch(Record(b'{"total": 7}', b"ann", [("trace", b"t1")]), b"broken"), partition=3)
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", PAGE.read_text(), re.MULTILINE | re.DOTALL)
    # test_iceberg.py runs the first. The report is shown before the commands that print it.
    blocks = sorted(blocks[1:], key=lambda block: block[0] == "json")
    results, variables = [], {}
    for language, code in blocks:
        if language == "sh":
            for program, *arguments in (shlex.split(line, comments=True) for line in code.splitlines()):
                outcome = sakia.run(*arguments)
                assert (program, outcome.code) == ("sakia", 0), outcome.stderr
        elif language == "sql":
            results.append(duckdb().sql(code).fetchall())
        elif language == "python":
            exec(code, variables)
        elif language == "json":
            shown, printed = json.loads(code), json.loads(outcome.stdout)
            assert (list(shown), list(shown["topics"][0])) == (list(printed), list(printed["topics"][0]))
    assert variables["table"].num_rows == 2
    assert results == [[(3, 0, "ann", "7")]]
