"""How soon the fleet's tools know, and what a flood on the bus costs a producer."""

import statistics
import threading
import time
from collections.abc import Iterator
from contextlib import closing

from benches.rig import Figure, Rig
from harness.broker import Broker
from harness.cluster import Cluster
from harness.fleet import Tool, ask, at, conditions, is_clean, zenoh_session

ROUNDS = 3
ACKS = 50
FLOOD_BYTES = 30_000


def measure(rig: Rig) -> Iterator[Figure]:
    first = rig.new_broker().start()
    start = time.monotonic()
    assert is_clean(ask(rig.sakia, "doctor", *at(first)))
    yield Figure("doctor on a fresh broker", time.monotonic() - start, "s", 10)

    cluster = Cluster([first, rig.new_broker().start(), rig.new_broker().start()])
    cluster.wait_settled()
    for name, is_watched in [("another broker", False), ("the broker that is killed", True)]:
        delays = [_missing_after_s(rig, cluster, is_watched) for _ in range(ROUNDS)]
        yield Figure(f"missing, watched at {name}, worst of {ROUNDS}", max(delays), "s", 2)

    sequencer = cluster.sequencer()
    with sequencer.connect() as client:
        client.create_topic("bench")
    quiet, done = _ack_s(sequencer), threading.Event()
    flood = threading.Thread(target=_flood, args=(sequencer, done))
    flood.start()
    try:
        yield Figure("median ack on a flooded bus, to that on a quiet one", _ack_s(sequencer) / quiet, "times", 1.1)
    finally:
        done.set()
        flood.join()


def _missing_after_s(rig: Rig, cluster: Cluster, is_watched: bool) -> float:
    victim = cluster.sequencer()
    with closing(Tool(rig.sakia, "status", "--watch", *at(victim if is_watched else cluster.follower()))) as watch:
        watch.wait_line("a whole fleet", lambda status: is_clean(status) and len(status["brokers"]) == 3)
        start = time.monotonic()
        victim.kill()
        watch.wait_line("the loss", lambda status: conditions(status).get(victim.address) == "missing")
        delay = time.monotonic() - start
    victim.start()
    cluster.wait_settled()
    return delay


def _ack_s(broker: Broker) -> float:
    times = []
    with broker.connect() as client:
        for _ in range(ACKS):
            start = time.monotonic()
            client.append("bench", b"v")
            times.append(time.monotonic() - start)
    return statistics.median(times)


def _flood(broker: Broker, done: threading.Event) -> None:
    """The broker reads the junk only while its status page is being looked at."""
    broker.get("/status.json")
    with zenoh_session("client", connect=broker.zenoh_endpoint) as session:
        while not done.is_set():
            session.put("v1/flood", bytes(FLOOD_BYTES))
