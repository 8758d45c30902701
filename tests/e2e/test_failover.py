"""Three brokers on MinIO under a real producer and consumer, while brokers die, sleep and restart."""

import pytest

from harness.cluster import Cluster
from harness.proxy import Faults
from harness.wait import wait_for

ROLES = ["sequencer", "follower"]


@pytest.mark.parametrize("role", ROLES)
def test_a_killed_broker_loses_and_repeats_nothing(cluster, new_workload, role):
    workload = new_workload(*cluster.brokers, large_every=301)
    victim = getattr(cluster, role)()
    victim.kill()
    workload.wait_for_progress()
    cluster.without(victim).wait_settled()

    victim.start()
    cluster.wait_settled()
    workload.wait_for_progress()
    workload.verify(*cluster.brokers)


@pytest.mark.parametrize("role", ROLES)
def test_a_paused_broker_is_replaced_and_comes_back(cluster, new_workload, role):
    # A paused broker's connections stay open, so clients leave it only when a request times out.
    short_timeouts = {"socket.timeout.ms": 3000, "topic.metadata.refresh.interval.ms": 1000, "log_level": 2}
    workload = new_workload(*cluster.brokers, settings=short_timeouts)
    sleeper = getattr(cluster, role)()
    sleeper.pause()
    cluster.without(sleeper).wait_settled()
    workload.wait_for_progress()

    sleeper.resume()
    cluster.wait_settled()
    workload.wait_for_progress()
    workload.verify(*cluster.brokers)


def test_a_rolling_restart_fails_no_delivery(cluster, new_workload):
    workload = new_workload(*cluster.brokers, large_every=301)
    sequencer = cluster.sequencer()
    for broker in [sequencer, *cluster.without(sequencer).brokers]:
        assert broker.stop() == 0
        workload.wait_for_progress()
        broker.start()
        cluster.wait_settled()
        workload.wait_for_progress()
    workload.verify(*cluster.brokers)


def test_killing_every_broker_at_once_loses_nothing(cluster, new_workload):
    workload = new_workload(*cluster.brokers)
    for broker in cluster.brokers:
        broker.kill()
    cluster.start()
    workload.wait_for_progress()
    workload.verify(*cluster.brokers)


@pytest.mark.parametrize("role", ROLES)
def test_a_broker_cut_off_from_the_store_says_so_and_recovers(new_broker, new_proxy, bucket, new_workload, role):
    proxies = [new_proxy() for _ in range(3)]
    cluster = Cluster([new_broker(bucket.through(proxy.address)) for proxy in proxies]).start()
    workload = new_workload(*cluster.brokers)
    victim = getattr(cluster, role)()
    proxy = proxies[cluster.brokers.index(victim)]

    proxy.faults = Faults(black_hole=True)
    wait_for("the broker to say that it is not ready", lambda: victim.get("/readyz")[0] == 503)
    cluster.without(victim).sequencer()
    workload.wait_for_progress()

    proxy.heal()
    cluster.wait_settled()
    workload.wait_for_progress()
    workload.verify(*cluster.brokers)


def test_takeovers_on_a_faulty_store_lose_nothing(new_broker, proxy, bucket, new_workload):
    cluster = Cluster([new_broker(bucket.through(proxy.address), tier_interval="1s") for _ in range(3)]).start()
    workload = new_workload(*cluster.brokers, large_every=301)
    proxy.faults = Faults(lost_reply=0.1, slow_down=0.05, conflict=0.05)
    for _ in range(2):
        victim = cluster.sequencer()
        victim.kill()
        workload.wait_for_progress()
        victim.start()
    proxy.heal()
    cluster.wait_settled()
    workload.verify(*cluster.brokers)
