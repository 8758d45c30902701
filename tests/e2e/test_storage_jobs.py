"""Background work takes no more than its share: of producers' time, of memory, and of the audit trail."""

import json

import pytest

from harness.batches import Record, batch
from harness.cluster import Cluster
from harness.storage import BRISK, STILL
from harness.wait import wait_for
from harness.wire import Error

MIB = 1 << 20


def test_a_small_broker_is_not_held_back_by_what_a_large_one_has_not_tiered(new_broker, directory, connect):
    large, small = (new_broker(directory, memory=memory, **STILL).start() for memory in ("2GiB", "32MiB"))
    Cluster([large, small]).wait_settled()
    client = connect(large)
    client.create_topic("wide", 1000)
    owned = [partition for partition, leader in client.leaders("wide").items() if leader == large.address]
    data = [{"name": "wide", "partition_data": [{"index": index, "records": batch(b"x")} for index in owned]}]
    # Each request leaves an extent in each partition. A 32 MiB broker's own share would be 16,384 of them.
    for _ in range(17_000 // len(owned) + 1):
        answers = client.call("Produce", 9, acks=-1, timeout_ms=30_000, topic_data=data).responses[0]
        assert {each.error_code for each in answers.partition_responses} == {Error.NONE}
    through_small = connect(small)
    through_small.offset("wide")
    through_small.append("wide", b"prompt")
    assert small.metric("sakia_tiering_backpressure_total") == 0


@pytest.mark.parametrize("large", ["value", "key"])
def test_compaction_never_holds_what_a_batch_expands_to(new_broker, directory, connect, large):
    broker = new_broker(directory, memory="32MiB", **BRISK).start()
    client = connect(broker)
    client.create_topic("table", 1, {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": "0", "segment.ms": "1"})

    def compact(record):
        passes = broker.metric("sakia_compaction_passes_total")
        client.produce("table", batch(Record(b"stale", b"a"), record, Record(b"fresh", b"a"), codec="zstd"))
        wait_for("a pass", lambda: broker.metric("sakia_compaction_passes_total") > passes)

    compact(Record(b"small", b"b"))
    before = broker.peak_bytes()
    record = Record(**{"key": b"c", "value": b"d", large: bytes(60 * MIB)})
    compact(record)
    assert broker.peak_bytes() - before < 32 * MIB
    assert client.read("table") == [Record(b"small", b"b"), record, Record(b"fresh", b"a")]


def test_routine_trims_leave_few_audit_events_and_hide_nobody_elses(sakia, broker, directory, connect, topic):
    streams, operator = connect(broker, client_id="streams"), connect(broker, client_id="operator")
    streams.append(topic, *[b"x"] * 200)
    for offset in range(1, 101):
        assert streams.try_delete_records(topic, offset).low_watermark == offset
    operator.try_delete_records(topic, 150)
    streams.try_delete_records(topic, 151)
    events = json.loads(sakia.run("audit", "--store", directory.url, "--json").stdout)["events"]
    trims = [(each["client_id"], each["details"]["log_start"]) for each in events if each["action"] == "records.delete"]
    routine = [("streams", f"{offset - 1} -> {offset}") for offset in (*range(1, 9), 16, 32, 64)]
    assert trims == [*routine, ("operator", "100 -> 150"), ("streams", "150 -> 151")]
