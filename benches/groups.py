"""How long a group of 500 confluent-kafka consumers takes to become stable, in each protocol, and what that writes.

A group is stable when the consumers report that each partition has one owner, and their assignments differ in size by
at most one. They run in this process with their default heartbeats, so the times include their work.
"""

import resource
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from confluent_kafka import Consumer

from benches.rig import Figure, Rig
from harness.clients import confluent_consumer
from harness.wait import wait_for

MEMBERS = 500
PARTITIONS = 1000
IDLE_S = 10
#: A consumer has several threads, each with a pipe.
FILES_PER_MEMBER = 20


def measure(rig: Rig) -> Iterator[Figure]:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, MEMBERS * FILES_PER_MEMBER), hard))
    broker = rig.new_broker(put_budget=10).start()
    with broker.connect() as client:
        client.create_topic("bench", PARTITIONS)
    for protocol in ("classic", "consumer"):
        settings = {"group.id": protocol, "group.protocol": protocol, "auto.offset.reset": "latest"}
        members = [confluent_consumer(broker.address, {**settings, "fetch.wait.max.ms": 5000}) for _ in range(MEMBERS)]
        try:
            for member in members:
                member.subscribe(["bench"])
            yield from _wait_stable(rig, members, f"{protocol}: {MEMBERS} members join")
            members.pop().close()
            yield from _wait_stable(rig, members, f"{protocol}: one leaves")
            puts = rig.proxy.count("PUT")
            time.sleep(IDLE_S)
            assert _is_stable(members), "the group did not stay stable"
            yield Figure(
                f"{protocol}: written in {IDLE_S} s of heartbeats", rig.proxy.count("PUT") - puts, "objects", 0
            )
        finally:
            with ThreadPoolExecutor(MEMBERS) as pool:
                list(pool.map(Consumer.close, members))


def _wait_stable(rig: Rig, members: list[Consumer], name: str) -> Iterator[Figure]:
    puts = rig.proxy.count("PUT")
    start = time.monotonic()
    wait_for("the group to be stable", lambda: _is_stable(members), 180)
    yield Figure(f"{name}, stable after", time.monotonic() - start, "s")
    yield Figure(f"{name}, written", rig.proxy.count("PUT") - puts, "objects")


def _is_stable(members: list[Consumer]) -> bool:
    for member in members:
        member.poll(0)
    assignments = [[each.partition for each in member.assignment()] for member in members]
    sizes = [len(assigned) for assigned in assignments]
    return (
        sorted(each for assigned in assignments for each in assigned) == list(range(PARTITIONS))
        and max(sizes) - min(sizes) <= 1
    )
