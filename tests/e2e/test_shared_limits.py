"""One application locks no other out, and no limit bites in silence. The state's own tests have every limit."""

import os
from pathlib import Path

import pytest

from harness.archive import verify
from harness.batches import batch
from harness.broker import Sakia
from harness.fleet import ask_until, at, findings
from harness.groups import commit
from harness.wait import wait_for
from harness.wire import Error

#: A producer id ends in 16 bits that say whose it is.
NEXT_OF_THE_SAME_HOLDER = 1 << 16
COORDINATOR_NOT_AVAILABLE = 15


def write_once(client, topic, pairs):
    """Sends a first batch for each producer id and partition, and gives how many were accepted."""
    accepted = 0
    for first in range(0, len(pairs), 8000):
        parts = [
            {"index": index, "records": batch(b"", producer=(producer_id, 0), sequence=0)}
            for producer_id, index in pairs[first : first + 8000]
        ]
        data = [{"name": topic, "partition_data": parts}]
        response = client.call("Produce", 8, acks=-1, timeout_ms=60_000, topic_data=data)
        accepted += [each.error_code for each in response.responses[0].partition_responses].count(Error.NONE)
    return accepted


def litter(client, topic, count):
    """Leaves up to `count` producers of this client behind. To ask for each id would take a PUT."""
    first, _ = client.new_producer()
    return write_once(client, topic, [(first + number * NEXT_OF_THE_SAME_HOLDER, 0) for number in range(count)])


def init(client, transactional_id=None):
    fields = {"transactional_id": transactional_id, "transaction_timeout_ms": 1000}
    return client.call("InitProducerId", 4, producer_id=-1, producer_epoch=-1, **fields).error_code


def is_served(broker, client_id, cleanup):
    try:
        return cleanup.enter_context(broker.connect(client_id)).call("ApiVersions", 0).error_code == Error.NONE
    except ConnectionError:
        return False


def test_the_client_with_the_most_connections_leaves_room_for_others(sakia, new_broker, directory, cleanup):
    broker = new_broker(directory, max_connections=40).start()
    assert sum(is_served(broker, "hog", cleanup) for _ in range(50)) == 36
    assert is_served(broker, "billing", cleanup)
    ask_until(sakia, lambda report: "limit-reached" in findings(report), "doctor", *at(broker))
    wait_for("the log to name it", lambda: "as client hog at 127.0.0.1" in broker.stderr)


def test_a_limit_on_the_state_is_a_finding_first_and_then_refuses_only_the_hog(sakia, new_broker, directory, connect):
    broker = new_broker(directory).start()
    hog = connect(broker, client_id="hog")
    for number in range(12):
        hog.create_topic(f"region-{number}", 100_000)
    ask_until(sakia, lambda report: "limit-near" in findings(report), "doctor", *at(broker))
    assert broker.metric("sakia_limit_used", limit="partitions") == 1_200_000
    assert "partitions: 1200000 of 1500000" in broker.stderr

    for name in ("east", "centre", "west"):
        hog.create_topic(name, 100_000)
    assert hog.try_create_topic("more").error_code == Error.POLICY_VIOLATION
    assert connect(broker, client_id="billing").try_create_topic("more").error_code == Error.NONE


@pytest.mark.full
@pytest.mark.timeout(600)
def test_a_hundred_thousand_short_lived_producers_stop_no_other(new_broker, directory, connect):
    broker = new_broker(directory).start()
    hog = connect(broker, client_id="hog")
    hog.create_topic("events")
    assert litter(hog, "events", 101_000) == 101_000
    assert [init(hog), init(connect(broker), "billing")] == [Error.NONE] * 2


@pytest.mark.full
@pytest.mark.timeout(600)
def test_a_hog_stops_no_client_of_the_last_release_which_can_then_go_on_alone(sakia, new_broker, bucket, connect):
    binary = os.environ.get("SAKIA_LAST_RELEASE") or pytest.skip("SAKIA_LAST_RELEASE does not name a binary")
    release = Sakia(Path(binary).resolve(strict=True), sakia.directory)
    old, new = new_broker(bucket), new_broker(bucket)
    old.binary = release.binary
    old.start()
    new.start()
    assert old.stop() == 0
    wait_for("the takeover", new.is_sequencer)
    old.start()
    hog = connect(new, client_id="hog")
    hog.create_topic("events")
    assert litter(hog, "events", 81_000) == 80_000
    assert init(hog) == init(hog, "job") == COORDINATOR_NOT_AVAILABLE
    wait_for("the log to name it", lambda: "as client hog at" in new.stderr)

    sent = {}
    for broker in (old, new):
        client = connect(broker, client_id="billing")
        assert init(client, broker.address) == Error.NONE
        records = batch(b"once", producer=client.new_producer(), sequence=0)
        sent[records] = client.produce("events", records)
    assert Error.NONE in {commit(connect(broker), "billing", "events", 1) for broker in (old, new)}

    assert new.stop() == 0
    wait_for("the takeover", old.is_sequencer)
    assert old.stop() == 0
    old.start()
    assert {records: connect(old).produce("events", records) for records in sent} == sent
    assert verify(release, bucket)["verdict"] == "sound"
