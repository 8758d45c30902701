"""`sakia fork detach`: copying what a fork shares, until it needs no parent."""

import shutil

import pytest

from harness.archive import flip, fork, pins, restore, verify, verify_cut
from harness.cluster import Cluster
from harness.forks import WRITTEN, on_store
from harness.rewind import BUCKET_IF_FULL, EAGER, Operator, erase, stall_segments, values
from harness.storage import STILL, fill, verify_filled, wait_tiered
from harness.wait import poll, wait_for
from harness.wire import Error


def test_brokers_detach_while_they_serve_and_go_on_after_kill_9(
    sakia, new_broker, serve, connect, directory, bucket, proxy, new_directory
):
    parent, count, size = serve(directory), 6, 200_000
    connect(parent.broker).create_topic("large", 2)
    for offset in range(count):
        fill(parent.broker.address, "large", 2, range(offset, offset + 1), size)
        wait_tiered(parent.broker, "large", 2)
    shared_bytes = fork(sakia, directory, bucket)["copy"]["shared_bytes"]
    doomed = serve(bucket.through(proxy.address))
    stall_segments(proxy, after=2)
    with sakia.spawn(*doomed.words("fork detach"), environment={}) as waiting:
        poll("some copies", lambda: proxy.count("stalled") and len(bucket.keys("segments/")) == 2)
        waiting.kill()
    assert doomed.ask("fork show")["state"] == "detaching" and pins(sakia, directory)
    verify_filled(doomed.broker.address, "large", 2, count, size)
    doomed.broker.kill()

    cluster = Cluster([new_broker(bucket, **EAGER) for _ in range(2)]).start()
    operator = Operator(sakia, cluster.follower(), bucket)
    poll("the detach to end unasked", lambda: operator.ask("fork show")["state"] == "detached")
    assert pins(sakia, directory) == {} and not operator.ask("fork show")["shared_bytes"]
    assert 0 < sum(each.metric("sakia_detach_bytes_total") for each in cluster.brokers) < shared_bytes
    wait_for("the gauge", lambda: not any(each.metric("sakia_fork_attached") for each in cluster.brokers))
    operator.run("fork detach")
    assert [event[0] for event in operator.events("fork.")] == ["fork.detach"]

    assert parent.broker.stop() == 0
    shutil.rmtree(directory.path)
    operator.broker.crash_and_restart()
    verify_filled(operator.broker.address, "large", 2, count, size)
    assert verify(sakia, bucket)["verdict"] == "sound"


@pytest.mark.parametrize(("store", "brokers"), [("bucket", "running"), ("directory", "stopped")], indirect=["store"])
def test_after_a_detach_by_the_command_the_forks_history_and_pinned_cuts_need_no_parent(
    sakia, serve, connect, write_parent, store, child, new_directory, brokers
):
    write_parent(store)
    entry = fork(sakia, store, child)["entry"]
    operator = serve(child, **STILL)
    operator.run("cut take backup --pin")
    poll("the cut's pin", lambda: pins(sakia, child))
    operator.run("topic delete orders")
    if brokers == "stopped":
        operator.broker.settings |= EAGER
        operator.broker.crash_and_restart()
        operator.collect()
        assert operator.broker.stop() == 0
    on_store(sakia, child, "fork", "detach")
    assert pins(sakia, store) == {}
    erase(store)
    on_store(sakia, child, "fork", "detach")

    assert verify(sakia, child)["verdict"] == verify_cut(sakia, child, "backup")["verdict"] == "sound"
    if brokers == "stopped":
        operator.broker.start()
        operator.run("topic undelete orders --at-cut backup")
    else:
        assert restore(sakia, child, new_directory("restored"), "--at-entry", str(entry + 1))["topics"]
        operator.run("topic undelete orders")
    assert values(operator.broker, "orders") == WRITTEN
    assert operator.ask("fork show")["state"] == "detached"
    fork(sakia, child, new_directory("last"), "--at-cut", "backup")
    assert values(serve(new_directory("last"), parent=child).broker, "orders") == WRITTEN


def test_a_fork_that_was_never_served_detaches_and_an_interrupted_detach_keeps_its_pin(
    sakia, serve, write_parent, directory, bucket, proxy
):
    write_parent(directory)
    fork(sakia, directory, bucket)
    stall_segments(proxy, after=0)
    words = ("fork", "detach", "--store", bucket.url)
    with sakia.spawn(*words, environment=bucket.through(proxy.address).environment) as process:
        wait_for("a copy to stall", lambda: proxy.count("stalled"))
        process.kill()
    assert pins(sakia, directory) and verify(sakia, bucket)["verdict"] == "sound"
    on_store(sakia, bucket, "fork", "detach")
    shutil.rmtree(directory.path)
    operator = serve(bucket)
    assert operator.ask("fork show")["state"] == "detached"
    assert values(operator.broker, "orders") == WRITTEN


@pytest.mark.parametrize("store", BUCKET_IF_FULL, indirect=True)
def test_verify_names_a_parent_that_is_damaged_or_gone_and_a_detach_keeps_no_damage(
    sakia, serve, connect, write_parent, store, child
):
    write_parent(store)
    fork(sakia, store, child)
    (segment,) = store.keys("segments/")
    sound = store.read(segment)
    flip(store, segment, WRITTEN[0])
    (damage,) = verify(sakia, child, code=1)["damage"]
    assert (damage["key"], damage["parent"]) == (segment, store.url)
    assert damage["lost"] == [{"topic": "orders", "partition": 0, "first_offset": 0, "last_offset": 0}]
    outcome = sakia.run("fork", "detach", "--store", child.url, environment=child.environment)
    assert outcome.code != 0 and segment in outcome.stderr and pins(sakia, store)
    store.write(segment, sound)
    assert verify(sakia, child)["verdict"] == "sound"

    erase(store)
    outcome = sakia.run("verify", "--store", child.url, environment=child.environment)
    assert outcome.code == 1 and store.url in outcome.text, outcome.text
    outcome = sakia.run("inspect", "--store", child.url, environment=child.environment)
    assert f"is missing from the parent {store.url}" in outcome.stderr, outcome.text
    # Another cluster at the parent's address is no parent.
    write_parent(store)
    assert {each["parent"] for each in verify(sakia, child, code=1)["damage"]} == {store.url}
    broker = serve(child, **STILL).broker
    client = connect(broker)
    assert client.try_fetch("orders", 0).error_code == Error.KAFKA_STORAGE_ERROR
    wait_for("the log", lambda: any(segment in line and store.url in line for line in broker.log.splitlines()))
    assert client.append("orders", b"still writable") == 3
