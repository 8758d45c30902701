"""How long a real producer with default settings waits while one of three brokers is killed or restarted.

A stall is the longest time between two acknowledgements on any one partition, so it includes one ordinary commit.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import closing

from benches.rig import Figure, Rig
from harness.broker import Broker
from harness.cluster import Cluster
from harness.workload import Workload

ROUNDS = 3
PARTITIONS = 6
PAUSE_S = 2


def measure(rig: Rig) -> Iterator[Figure]:
    cluster = Cluster([rig.new_broker() for _ in range(3)]).start()

    def kill(victim: Broker, workload: Workload) -> None:
        victim.kill()
        workload.wait_for_progress()
        victim.start()

    def roll() -> None:
        for broker in cluster.brokers:
            assert broker.stop() == 0
            broker.start()
            cluster.wait_settled()
            time.sleep(PAUSE_S)

    events: list[tuple[str, Callable[[Workload], None], float | None]] = [
        ("with no fault", lambda _: time.sleep(PAUSE_S), None),
        ("after kill -9 of the sequencer", lambda workload: kill(cluster.sequencer(), workload), 5),
        ("after kill -9 of a follower", lambda workload: kill(cluster.follower(), workload), 5),
        ("in a rolling restart", lambda _: roll(), 1),
    ]
    for number, (name, event, goal) in enumerate(events):
        stalls = [_stall_s(cluster, f"bench-{number}-{round_}", event) for round_ in range(ROUNDS)]
        yield Figure(f"longest stall {name}, worst of {ROUNDS}", max(stalls), "s", goal)


def _stall_s(cluster: Cluster, topic: str, event: Callable[[Workload], None]) -> float:
    """Also checks that no delivery failed, and that nothing was lost or repeated."""
    with cluster.brokers[0].connect() as client:
        partitions = client.create_spread_topic(topic, PARTITIONS)
    with closing(Workload(cluster.bootstrap, topic, partitions, settings={"log_level": 2})) as workload:
        workload.wait_for_progress()
        start = time.monotonic()
        event(workload)
        cluster.wait_settled()
        workload.wait_for_progress()
        workload.verify(cluster.brokers[0])
        return workload.longest_stall_s(start)
