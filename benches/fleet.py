"""How soon the fleet's tools know, and what a flood on the bus costs a producer."""

import json
import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing

from benches.rig import Figure, Rig
from harness.broker import Broker
from harness.cluster import Cluster
from harness.fleet import Tool, ask, ask_until, at, conditions, findings, flood, is_clean, verdicts
from harness.peak import peak_resident_bytes
from harness.wait import DEADLINE_S

ROUNDS = 3
ACKS = 25
GENERATED = 1000


def measure(rig: Rig) -> Iterator[Figure]:
    first = rig.new_broker().start()
    start = time.monotonic()
    assert is_clean(ask(rig.sakia, "doctor", *at(first)))
    yield Figure("doctor on a fresh broker", time.monotonic() - start, "s", 10)
    yield from _judging_a_large_fleet(rig, first)

    cluster = Cluster([first, rig.new_broker().start(), rig.new_broker().start()])
    cluster.wait_settled()
    for name, is_watched in [("another broker", False), ("the broker that is killed", True)]:
        delays = [_missing_after_s(rig, cluster, is_watched) for _ in range(ROUNDS)]
        yield Figure(f"missing, watched at {name}, worst of {ROUNDS}", max(delays), "s", 2)

    sequencer = cluster.sequencer()
    with sequencer.connect() as client:
        client.create_topic("bench")
    # A flood takes CPU from the whole machine, so the comparison is with one aimed at a broker of another cluster.
    bystander = rig.new_broker()
    bystander.settings["store"] = "memory://"
    bystander.start()
    times: dict[Broker, list[float]] = {bystander: [], sequencer: []}
    for target in [*times] * ROUNDS:
        # A broker reads the junk only while its status page is being looked at.
        target.get("/status.json")
        with flood(target):
            times[target] += _acks_s(sequencer)
    ratio = statistics.median(times[sequencer]) / statistics.median(times[bystander])
    yield Figure("median ack with its bus flooded, to that with another's", ratio, "times", 1.1)


def _judging_a_large_fleet(rig: Rig, bus: Broker) -> Iterator[Figure]:
    """One broker has a fault, which the doctor must find while it leaves no check open."""
    fleet = ("generate", "--brokers", str(GENERATED), "--fault", "schema-drift")
    assert rig.sakia.run("fleet", *fleet, "--into", "large.zrec").code == 0
    live = ("--zenoh-base", "synthetic", *at(bus))
    with closing(Tool(rig.sakia, *fleet, *live)):
        ask_until(rig.sakia, lambda status: is_clean(status) and len(status["brokers"]) == GENERATED, "status", *live)
        for name, source in [("on the bus", live), ("in a recording", ("--from", "large.zrec"))]:
            times, peaks = [], []
            for _ in range(ROUNDS):
                start = time.monotonic()
                with rig.sakia.spawn(
                    "fleet", "doctor", "--json", *source, environment={}, stdout=subprocess.PIPE
                ) as it:
                    peaks.append(peak_resident_bytes(it, DEADLINE_S) / 2**20)
                    times.append(time.monotonic() - start)
                    report = json.loads(it.communicate()[0])
                assert findings(report) == {"schema-drift"} and "unobservable" not in verdicts(report).values()
            yield Figure(f"doctor on {GENERATED} generated brokers {name}, worst of {ROUNDS}", max(times), "s", 5)
            yield Figure("  its peak memory", max(peaks), "MiB", 256)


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


def _acks_s(broker: Broker) -> list[float]:
    times = []
    with broker.connect() as client:
        for _ in range(ACKS):
            start = time.monotonic()
            client.append("bench", b"v")
            times.append(time.monotonic() - start)
    return times
