"""Lending is a command of the journal: one holder among all brokers, exact locks through kills, and few entries."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.cluster import Cluster
from harness.logins import errors_in
from harness.proxy import Faults
from harness.shares import (
    ACCEPT,
    LOCK,
    RELEASE,
    ShareError,
    Worker,
    configure,
    numbers,
    prepare,
    progress,
    wait_progress,
)
from harness.storage import STILL
from harness.wait import wait_for


@pytest.fixture
def broker(new_broker, bucket, proxy):
    return new_broker(bucket.through(proxy.address), **STILL).start()


@pytest.fixture
def zones(new_broker, bucket, connect):
    """A broker in each of three zones, and the topic "jobs"."""
    cluster = Cluster([new_broker(bucket, zone=zone) for zone in "abc"]).start()
    client = connect(cluster.brokers[0])
    client.create_topic("jobs")
    prepare(client)
    return cluster


def slot(broker):
    return broker.metric("sakia_journal_slot")


def test_members_that_race_in_three_zones_get_each_record_once(zones, connect):
    client, count = connect(zones.brokers[0]), 3000
    workers = [Worker(connect(broker), "jobs") for broker in zones.brokers * 3]
    loans = []

    def work(worker):
        loan = {}
        while loan or sum(map(len, loans)) < count:
            loan = worker.fetch(25, dict.fromkeys(loan, ACCEPT), max_wait_ms=200)
            loans.append(loan)
            assert time.monotonic() < deadline, "some records were never lent"

    deadline = time.monotonic() + 120
    with ThreadPoolExecutor(len(workers)) as pool:
        working = pool.map(work, workers)
        for first in range(0, count, 100):
            client.append("jobs", *numbers(range(first, first + 100)))
        list(working)
    assert sorted(each for loan in loans for each in loan.items()) == [(offset, 1) for offset in range(count)]
    assert all(each.value == b"%d" % offset for worker in workers for offset, each in worker.records.items())
    assert len({index % 3 for index, worker in enumerate(workers) if worker.records}) > 1
    for broker in zones.brokers:
        assert progress(connect(broker)) == {("jobs", 0): (count, 0)}


def test_any_broker_takes_the_holders_acknowledgement_and_nobody_elses(zones, connect):
    first, second, third = map(connect, zones.brokers)
    first.append("jobs", *numbers(range(2)))
    holder, stranger = Worker(first, "jobs"), Worker(third, "jobs")
    holder.take(2)
    assert stranger.gets_nothing() and stranger.outcome({0: ACCEPT}) == ShareError.INVALID_RECORD_STATE
    stranger.send_fetch()
    assert not holder.open(second).outcome({0: ACCEPT, 1: RELEASE})
    assert stranger.receive_loan() == {1: 2}


@pytest.mark.parametrize("fate", ["the lender is killed", "the sequencer is killed", "the lender stops"])
def test_locks_deadlines_and_counts_outlive_a_broker(zones, connect, fate):
    lender = zones.sequencer() if "sequencer" in fate else zones.follower()
    rest, client = zones.without(lender), connect(lender)
    client.append("jobs", *numbers(range(5)))
    holder = Worker(client, "jobs")
    holder.take(4)
    assert not holder.outcome({0: ACCEPT, 2: RELEASE})
    assert holder.take(1) == {2: 2}
    configure(client, {LOCK: "8000"})
    began = time.monotonic()
    assert holder.take(1) == {4: 1}
    configure(client, {LOCK: None})

    lender.stop() if "stops" in fate else lender.kill()
    rest.wait_settled()
    other = Worker(connect(rest.brokers[0]), "jobs")
    assert other.take(1) == {4: 2} and time.monotonic() - began >= 7.99
    assert other.gets_nothing()
    assert not holder.open(connect(rest.brokers[1])).outcome({1: ACCEPT, 2: RELEASE, 3: ACCEPT})
    assert other.take(1) == {2: 3}
    other.acknowledge(ACCEPT, [2, 4])
    wait_progress(other.client, "jobs", 5, 0)


def test_what_a_lost_broker_lent_stays_locked_and_does_not_stop_its_partition(zones, connect):
    lender = zones.follower()
    client = connect(lender)
    client.append("jobs", *numbers(range(2500)))
    Worker(client, "jobs").take(1)
    lender.stop()
    rest = zones.without(lender)
    rest.wait_settled()
    other = Worker(connect(rest.brokers[0]), "jobs")
    other.acknowledge(ACCEPT, other.take(1999))
    assert other.fetch(max_wait_ms=0).keys() == set(range(2000, 2500))


def test_an_acknowledgement_counts_even_if_its_client_hangs_up_at_once(broker, client, topic, new_worker):
    client.append(topic, *numbers(range(20)))
    for worker in [new_worker(topic) for _ in range(20)]:
        worker.send("ShareAcknowledge", dict.fromkeys(worker.take(1), ACCEPT))
        worker.client.socket.close()
    wait_progress(client, topic, 20, 0)


def test_an_acknowledgement_is_answered_only_once_it_is_in_the_bucket(broker, proxy, client, topic, worker, connect):
    client.append(topic, b"0")
    worker.take(1)
    proxy.faults = Faults(held_put="journal/")
    worker.send("ShareAcknowledge", {0: ACCEPT})
    wait_for("the entry", lambda: proxy.count("held_put"))
    assert worker.client.is_silent_for(0.3)
    proxy.heal()
    assert not errors_in(worker.client.receive())
    broker.crash_and_restart()
    assert progress(connect(broker)) == {(topic, 0): (1, 0)}


def test_a_delivery_that_was_never_sent_is_not_counted(broker, proxy, client, topic, worker, new_worker):
    other = new_worker()
    assert worker.gets_nothing()
    client.append(topic, b"0")
    proxy.faults = Faults(held_put="journal/")
    worker.send_fetch()
    wait_for("the loan's entry", lambda: proxy.count("held_put"))
    connections = broker.metric("sakia_connections")
    worker.client.socket.close()
    wait_for("the broker to notice", lambda: broker.metric("sakia_connections") < connections)
    proxy.heal()
    assert other.take(1) == {0: 1}


def test_acknowledgements_and_loans_share_entries(broker, proxy, client, topic, new_worker):
    client.append(topic, *numbers(range(100)))
    workers = [new_worker() for _ in range(20)]
    loans = [worker.take(1) for worker in workers]
    before = slot(broker)
    loans[0] = workers[0].fetch(1, dict.fromkeys(loans[0], ACCEPT))
    assert (loans[0], slot(broker)) == ({20: 1}, before + 1)

    requests = broker.metric("sakia_requests_total", api="ShareFetch")
    proxy.faults = Faults(held_put="journal/")
    for worker, loan in zip(workers, loans, strict=True):
        worker.send_fetch(1, dict.fromkeys(loan, ACCEPT))
    wait_for("every fetch", lambda: broker.metric("sakia_requests_total", api="ShareFetch") == requests + 20)
    assert workers[0].client.is_silent_for(0.5)
    proxy.heal()
    assert sorted(offset for worker in workers for offset in worker.receive_loan()) == list(range(21, 41))
    assert slot(broker) - before <= 6


def test_an_idle_group_writes_nothing(broker, proxy, client, topic, worker, new_worker):
    client.append(topic, *numbers(range(2)))
    other = new_worker()
    worker.take(2)
    worker.acknowledge(ACCEPT, [0])
    worker.heartbeat()
    puts = proxy.count("PUT")
    for member in [worker, other] * 5:
        assert member.gets_nothing() and not member.heartbeat().assignment
    worker.acknowledge(ACCEPT, [0])
    other.close()
    assert progress(client) == {(topic, 0): (1, 1)}
    assert proxy.count("PUT") == puts
