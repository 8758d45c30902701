"""The row on share groups: what an idle one writes, how long a busy member waits, and what one partition yields."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise
from statistics import median

from benches.matrix.modelled import NODE_IDS
from benches.matrix.testbed import BUDGET, RECORD_BYTES, TOPIC, Context, Testbed, new_topic
from benches.rig import Figure
from harness.broker import Broker
from harness.shares import FIRST_OFFSET, configure, describe, progress, share_consumer
from harness.wait import wait_for

CONSUMERS = 50
MEASURED_S = 10
#: Long enough to spend the second's worth of tokens that the budget has saved.
WARMUP_S = 2
#: A partition yields its lock limit for each entry at most.
LOCKS = 2000
#: The backlog also lasts while the members join, and through the warm-up.
UNMEASURED_S = 8

#: When a poll returned records, and their offsets.
Poll = tuple[float, list[int | None]]


@contextmanager
def _group(broker: Broker, group: str, topic: str, members: int) -> Iterator[list[Poll]]:
    """Default librdkafka share consumers that have all joined. Each poll accepts the records of the one before."""
    polls: list[Poll] = []
    stop = threading.Event()

    def consume() -> None:
        with share_consumer(broker.address, topic, group=group) as consumer:
            while not stop.is_set():
                if messages := consumer.poll(0.5):
                    assert not any(each.error() for each in messages), [each.error() for each in messages]
                    polls.append((time.perf_counter(), [each.offset() for each in messages]))

    with broker.connect() as client, ThreadPoolExecutor(members) as pool:
        configure(client, {FIRST_OFFSET: "earliest"}, group)
        running = [pool.submit(consume) for _ in range(members)]
        try:
            wait_for(f"{members} members", lambda: len(describe(client, group).members) == members)
            wait_for("the first fetch", lambda: progress(client, group))
            yield polls
            offsets = [offset for _, lent in list(polls) for offset in lent]
            assert len(offsets) == len(set(offsets)), "a record was delivered twice"
        finally:
            stop.set()
        for each in running:
            each.result()


def _puts(broker: Broker) -> float:
    return broker.metric("sakia_store_requests_total", operation="create")


def _idle(context: Context, broker: Broker) -> Iterator[Figure]:
    new_topic(broker, 1, "empty")
    with _group(broker, "idle", "empty", CONSUMERS), broker.connect() as client:

        def is_settled() -> bool:
            group = describe(client, "idle")
            return bool({member.member_epoch for member in group.members} == {group.group_epoch})

        wait_for("every member to reach the group's epoch", is_settled)
        puts = _puts(broker)
        fetches = broker.metric("sakia_requests_total", api="ShareFetch")
        seconds = context.seconds(MEASURED_S)
        time.sleep(seconds)
        yield Figure(f"{CONSUMERS} idle consumers: PUTs in {seconds:g} s", _puts(broker) - puts, "", 0)
        fetched = broker.metric("sakia_requests_total", api="ShareFetch") - fetches
        yield Figure("  their fetches", fetched, "", 1, at_least=True)


def _round_trip(context: Context, broker: Broker, budget: int, put_ms: float) -> Iterator[Figure]:
    with _group(broker, f"busy-{budget}", TOPIC, 1) as polls:
        wait_for("the first records", lambda: polls)
        time.sleep(WARMUP_S)
        polls.clear()
        time.sleep(context.seconds(MEASURED_S))
    trip_ms = median(later - earlier for (earlier, _), (later, _) in pairwise(polls)) * 1000
    # The next token comes an interval after the last, and the last entry's PUT has used up part of that.
    wait_ms = max(0, 1000 / budget - put_ms) if budget else 0
    name = f"one busy consumer, {f'budget {budget}' if budget else 'no budget'}: round trip"
    yield Figure(f"{name} less the wait, p50", (trip_ms - wait_ms) / put_ms, "small PUTs", 1.2)
    yield Figure("  the round trip", trip_ms, "ms")
    yield Figure("  the budget's wait", wait_ms, "ms")
    yield Figure("  records in each", median(len(lent) for _, lent in polls), "")


def _one_partition(context: Context, broker: Broker) -> Iterator[Figure]:
    with _group(broker, "crowd", TOPIC, CONSUMERS), broker.connect() as client:

        def lag() -> int:
            return progress(client, "crowd")[TOPIC, 0][1]

        time.sleep(WARMUP_S)
        before = lag()
        slot = broker.metric("sakia_journal_slot")
        start = time.perf_counter()
        time.sleep(context.seconds(MEASURED_S))
        after = lag()
        seconds = time.perf_counter() - start
        entries = broker.metric("sakia_journal_slot") - slot
        assert after, "the backlog ran out"
    rate = (before - after) / seconds
    yield Figure(f"{CONSUMERS} consumers of one partition: accepted", rate, "records/s", 10_000, at_least=True)
    yield Figure("  in each entry, of the lock limit", (before - after) / entries / LOCKS, "x")
    yield Figure("  entries", entries / seconds, "a second")


def queues(context: Context) -> Iterator[Figure]:
    """S3 MODEL at budget 10; default librdkafka share consumers of one partition, on one broker"""
    backlog = round(LOCKS * BUDGET * (context.seconds(MEASURED_S) + UNMEASURED_S))
    for budget in (BUDGET, 0):
        with Testbed(context, modelled=True, in_memory=True) as testbed:
            put_ms = testbed.small_put_ms()
            yield Figure("a small PUT, p50", put_ms, "ms")
            broker = testbed.broker(put_budget=budget or "unlimited", node_ids=NODE_IDS)
            if budget:
                yield from _idle(context, broker)
            testbed.fill(broker, backlog * RECORD_BYTES, partitions=1)
            yield from _round_trip(context, broker, budget, put_ms)
            if budget:
                yield from _one_partition(context, broker)
            yield testbed.late_requests()
