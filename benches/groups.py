"""How long a group of 500 confluent-kafka consumers takes to settle, in each protocol, and what that writes.

A group has settled when each partition has one owner and the members' shares differ by at most one, as the consumers
themselves report. They run in this process with their default heartbeats, so the times include their work.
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
            yield from _settle(rig, members, f"{protocol}: {MEMBERS} members join")
            members.pop().close()
            yield from _settle(rig, members, f"{protocol}: one leaves")
            puts = rig.proxy.count("PUT")
            time.sleep(IDLE_S)
            assert _is_settled(members), "the group did not stay settled"
            yield Figure(
                f"{protocol}: written in {IDLE_S} s of heartbeats", rig.proxy.count("PUT") - puts, "objects", 0
            )
        finally:
            with ThreadPoolExecutor(MEMBERS) as pool:
                list(pool.map(Consumer.close, members))


def _settle(rig: Rig, members: list[Consumer], name: str) -> Iterator[Figure]:
    puts, start = rig.proxy.count("PUT"), time.monotonic()
    wait_for("the group to settle", lambda: _is_settled(members), 180)
    yield Figure(f"{name}, settled after", time.monotonic() - start, "s")
    yield Figure(f"{name}, written", rig.proxy.count("PUT") - puts, "objects")


def _is_settled(members: list[Consumer]) -> bool:
    for member in members:
        member.poll(0)
    shares = [[each.partition for each in member.assignment()] for member in members]
    sizes = [len(share) for share in shares]
    return (
        sorted(each for share in shares for each in share) == list(range(PARTITIONS)) and max(sizes) - min(sizes) <= 1
    )
