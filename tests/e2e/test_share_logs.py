"""Which records of a log a share group gets: where it begins, transactions, holes, tiers, and scheduled records."""

import pytest
from test_storage_compaction import COMPACT

from harness.batches import Record, batch, now_ms
from harness.client import EARLIEST, TOPIC
from harness.settings import alter
from harness.shares import (
    ACCEPT,
    FIRST_OFFSET,
    LOCKS,
    RELEASE,
    Worker,
    configure,
    counted,
    numbers,
    progress,
    wait_progress,
)
from harness.storage import BRISK, LATEST_TIERED, objects_read, wait_tiered
from harness.transactor import Transactor
from harness.wait import wait_for

HOUR_MS = 3_600_000
SCHEDULED = {"delivery.mode": "scheduled"}


@pytest.fixture
def broker(new_broker, directory):
    return new_broker(directory, **BRISK).start()


def stamped(ahead_ms, count=1):
    return batch(*[Record(b"v", timestamp=now_ms() + ahead_ms)] * count)


@pytest.mark.parametrize(
    ("reset", "first"), [(None, 3), ("earliest", 0), ("by_duration:PT90M", 1), ("by_duration:PT1S", 3)]
)
def test_a_group_begins_where_its_setting_says_at_its_first_fetch_and_a_crash_does_not_move_that(
    broker, client, topic, worker, connect, reset, first
):
    configure(client, {FIRST_OFFSET: reset})
    for age_ms in (2 * HOUR_MS, HOUR_MS, 60_000):
        client.produce(topic, stamped(-age_ms))
    worker.fetch(1, max_wait_ms=100)
    wait_progress(client, topic, first, 3 - first)
    worker.close()
    client.append(topic, b"3")
    broker.crash_and_restart()
    assert set(worker.open(connect(broker)).take(4 - first)) == set(range(first, 4))


def test_read_committed_waits_for_a_transaction_and_passes_over_aborted_records(client, topic, worker, new_worker):
    configure(client, {"share.isolation.level": "read_committed"})
    configure(client, {FIRST_OFFSET: "earliest"}, "uncommitted")
    kept, aborted = (Transactor(client, name, 2) for name in ("kept", "aborted"))
    client.append(topic, b"0")
    aborted.write(topic, b"1", b"2")
    kept.write(topic, b"3")
    client.append(topic, b"4")
    uncommitted = new_worker(group="uncommitted")
    assert uncommitted.take(5) == counted(range(5))
    assert worker.fetch() == {0: 1} and worker.gets_nothing()

    aborted.abort()
    assert worker.gets_nothing()
    worker.send_fetch()
    kept.commit()
    assert worker.receive_loan() == counted([3, 4])
    aborted.write(topic, b"7")
    aborted.abort()
    client.append(topic, b"9")
    assert (worker.take(1), uncommitted.take(2)) == ({9: 1}, counted([7, 9]))
    worker.acknowledge(ACCEPT, [0, 3, 4, 9])
    wait_progress(client, topic, 10, 0)


def test_more_aborted_records_than_the_lock_limit_hold_nothing_up_from_any_tier(broker, client, topic, worker):
    configure(client, {"share.isolation.level": "read_committed", LOCKS: "100"})
    producer = Transactor(client, "aborted", 2)
    for first in (0, 302):
        producer.write(topic, *numbers(range(300)))
        producer.abort()
        assert client.append(topic, b"kept") == first + 301
        if not first:
            wait_tiered(broker, topic)
    for offset in (301, 603):
        assert worker.take(1) == {offset: 1}
        worker.acknowledge(ACCEPT, [offset])
    wait_progress(client, topic, 604, 0)


def test_what_compaction_removed_is_passed_over(client, new_worker):
    def write(*keys):
        client.produce("prices", batch(*(Record(b"v", key) for key in keys)))

    client.create_topic("prices")
    write(b"a")
    write(*[b"b"] * 300)
    write(b"b", b"c", b"b")
    write(b"a")
    worker = new_worker("prices")
    configure(client, {LOCKS: "100"})
    worker.acknowledge(RELEASE, worker.take(2))
    alter(client, TOPIC, "prices", COMPACT)
    wait_for("compaction", lambda: [each.offset for each in client.read("prices")] == [302, 303, 304])

    worker.records.clear()

    def is_drained():
        if loan := worker.fetch(max_wait_ms=100):
            assert loan.keys() <= {302, 303, 304}
            worker.acknowledge(ACCEPT, loan)
        return progress(client) == {("prices", 0): (305, 0)}

    wait_for("the group to reach the end", is_drained)
    assert list(worker.records) == [302, 303, 304]


@pytest.mark.parametrize("cause", ["DeleteRecords", "retention"])
def test_the_start_offset_follows_the_log_start_and_a_deleted_record_can_still_be_acknowledged(
    broker, client, topic, worker, cause
):
    client.produce(topic, stamped(-2 * HOUR_MS, 10))
    wait_tiered(broker, topic)
    assert worker.take(4) == counted(range(4))
    worker.acknowledge(RELEASE, [1])
    if cause == "retention":
        alter(client, TOPIC, topic, {"retention.ms": str(HOUR_MS)})
    else:
        client.try_delete_records(topic, 10)
    wait_for("the log start to move", lambda: client.offset(topic, EARLIEST) == 10)
    client.append(topic, b"10")
    assert progress(client) == {(topic, 0): (10, 1)}
    worker.acknowledge(ACCEPT, [0])
    worker.acknowledge(RELEASE, [2])
    worker.close()
    assert worker.fetch() == {10: 1}


def test_tiered_records_are_lent_and_lent_again_by_a_broker_with_nothing_in_memory(
    broker, client, topic, worker, connect
):
    for first in range(0, 300, 10):
        client.append(topic, *numbers(range(first, first + 10)))
    worker.take(200)
    worker.close({offset: ACCEPT for offset in range(200) if offset not in (5, 150)})
    wait_tiered(broker, topic)
    broker.crash_and_restart()
    before, worker = objects_read(broker), Worker(connect(broker), topic)
    assert worker.take(102) == counted([5, 150], 2) | counted(range(200, 300))
    assert all(each.value == b"%d" % offset for offset, each in worker.records.items())
    assert objects_read(broker) > before


def test_a_delay_queue_lends_each_record_when_it_is_due_also_to_a_fetch_that_waits(client, new_worker):
    client.create_topic("delayed", 1, SCHEDULED)
    worker = new_worker("delayed")
    for ahead_ms in (HOUR_MS, 2500, 1500, -1000):
        client.produce("delayed", stamped(ahead_ms))
    while len(worker.records) < 3:
        loan = worker.fetch()
        assert loan and all(worker.records[offset].timestamp <= now_ms() for offset in loan)
        worker.acknowledge(ACCEPT, loan)
    assert set(worker.records) == {1, 2, 3} and worker.gets_nothing()
    assert progress(client) == {("delayed", 0): (0, 0)}


def test_a_delay_queue_that_begins_at_the_end_gets_only_what_was_not_due(broker, client, new_worker, connect):
    client.create_topic("delayed", 1, SCHEDULED)
    configure(client, {FIRST_OFFSET: "latest"})
    for ahead_ms in (-1000, HOUR_MS, -1000):
        client.produce("delayed", stamped(ahead_ms))
    worker = new_worker("delayed")
    assert worker.gets_nothing()
    client.produce("delayed", stamped(-1000))
    assert worker.take(1) == {3: 1}
    worker.send_fetch()
    alter(connect(broker), TOPIC, "delayed", {"delivery.mode": "immediate"})
    assert worker.receive_loan() == {1: 1}


def test_a_tiered_backlog_does_not_hide_behind_a_record_that_is_not_due(client, new_worker):
    client.create_topic("delayed", 1, SCHEDULED)
    new_worker("delayed").open()
    client.produce("delayed", stamped(HOUR_MS))
    client.produce("delayed", stamped(-1000, 100))
    wait_for("tiering", lambda: client.try_list_offset("delayed", LATEST_TIERED, version=9).offset == 100)
    assert progress(client)["delayed", 0][1] in (100, 101)


def test_10_000_records_that_are_not_due_hold_up_nothing_and_come_after_a_crash(broker, client, new_worker, connect):
    client.create_topic("delayed", 1, SCHEDULED)
    worker = new_worker("delayed")
    for _ in range(20):
        client.produce("delayed", stamped(HOUR_MS, 500))
    for _ in range(6):
        client.produce("delayed", stamped(-1000, 500))
    soon = client.produce("delayed", stamped(6000))
    wait_for("tiering", lambda: client.try_list_offset("delayed", LATEST_TIERED, version=9).offset == soon)
    held = worker.take(2000)
    assert held == counted(range(10_000, 12_000)) and worker.gets_nothing()
    worker.acknowledge(ACCEPT, held)
    worker.acknowledge(ACCEPT, worker.take(1000))

    broker.crash_and_restart()
    assert worker.open(connect(broker)).take(1) == {soon: 1}
    assert worker.records[soon].timestamp <= now_ms() and worker.gets_nothing()
    assert progress(worker.client) == {("delayed", 0): (0, 1)}
