"""A directory as the store: a disk that fills up, who may read it, and NFS."""

import os
import stat
from contextlib import closing

import pytest

from harness.batches import batch
from harness.client import MIB
from harness.clients import confluent_producer
from harness.disk import Disk, has_namespaces
from harness.fleet import ask_until, at, findings
from harness.storage import wait_tiered
from harness.stores import Directory
from harness.wait import DEADLINE_S, wait_for
from harness.wire import Error

VALUE = bytes(256 << 10)


@pytest.fixture
def disk(sakia, need, cleanup):
    need("unshare")
    if not has_namespaces():
        pytest.skip("this user may not make a mount namespace")
    return cleanup.enter_context(closing(Disk(sakia, 48)))


@pytest.fixture
def broker(disk, new_broker):
    made = new_broker(disk.store, tier_interval="500ms")
    made.binary = disk.sakia.binary
    return made.start()


def produce_until_refused(client, version=9):
    while (answer := client.try_produce("big", batch(VALUE), version=version)).error_code == Error.NONE:
        pass
    return answer


def make_room(sakia, broker, topic):
    """The steps in the docs."""
    for command in (["topic", "delete", topic], ["history", "set", "1s"]):
        outcome = sakia.run(*command, "--bootstrap", broker.address, "--timeout", "20s")
        assert outcome.code == 0, outcome.text


def test_producers_cannot_fill_the_disk_and_go_on_once_room_is_made(sakia, disk, broker, client, connect):
    client.create_topic("big")
    client.create_topic("small")
    # Both topics share the first segment.
    client.append("small", b"kept")
    client.append("big", VALUE)
    wait_tiered(broker, "big")
    answer = produce_until_refused(client)
    wait_for("the gauge", lambda: broker.metric("sakia_finding", id="store-full"))
    ask_until(sakia, lambda report: "store-full" in findings(report), "doctor", *at(broker))
    assert answer.error_code == Error.KAFKA_STORAGE_ERROR
    assert "full" in answer.error_message
    assert produce_until_refused(client, version=3).error_code == Error.NOT_LEADER_OR_FOLLOWER
    assert broker.metric("sakia_store_full_refusals_total") == 2
    # Segments may take three quarters of the headroom, which is 6 MiB.
    assert disk.free_bytes() > MIB

    broker.crash_and_restart()
    client = connect(broker)
    # Bytes that are being written count twice, so a refusal may pass by itself. Only the disk says that it will last.
    wait_for(
        "the disk to be full",
        lambda: (
            produce_until_refused(client)
            and disk.free_bytes() < 7 * MIB
            and broker.metric("sakia_store_room_bytes") < len(batch(VALUE))
        ),
    )
    refusals = broker.metric("sakia_store_full_refusals_total")
    errors = []
    producer = confluent_producer(broker.address, {"enable.idempotence": True})
    for _ in range(3):
        producer.produce("small", VALUE * 3, on_delivery=lambda error, _: errors.append(error))
    wait_for("a real producer to be refused", lambda: broker.metric("sakia_store_full_refusals_total") > refusals)
    make_room(sakia, broker, "big")
    assert (producer.flush(DEADLINE_S), errors) == (0, [None] * 3)
    wait_for("the topic's space to be free", lambda: disk.free_bytes() > 36 * MIB)
    assert client.values("small") == [b"kept"] + [VALUE * 3] * 3


def test_a_disk_that_another_program_keeps_full_can_restart_and_free_space(sakia, disk, broker, client, connect):
    client.create_topic("big")
    client.create_topic("small")
    client.append("small", b"kept")
    for _ in range(16):
        client.append("big", VALUE, VALUE, VALUE)
    wait_tiered(broker, "big")
    broker.kill()
    disk.fill()

    # A start frees what the kill left half written, and counts on that room until its next measurement.
    broker.start()
    disk.fill()
    wait_for("a measurement", lambda: broker.metric("sakia_store_room_bytes") == 0)
    client = connect(broker)
    assert client.try_produce("small", batch(b"refused")).error_code == Error.KAFKA_STORAGE_ERROR
    assert client.values("small") == [b"kept"]
    make_room(sakia, broker, "big")
    wait_for("room for records", lambda: client.try_produce("small", batch(b"new")).error_code == Error.NONE)
    assert client.values("small") == [b"kept", b"new"]
    reserve = disk.outside / "store/.sakia-reserve"
    wait_for("the reserve to be whole again", lambda: reserve.stat().st_size == 48 * MIB // 32)


def test_nfs_holds_a_cluster_only_if_it_does_not_cache_missing_files(sakia, disk, new_broker, directory):
    new_broker(directory).start().stop()
    broker = new_broker(disk.store)
    broker.binary = disk.sakia.binary
    disk.pose_as_nfs("rw,vers=4.1")
    for outcome in (disk.sakia.run("init", "--store", disk.store.url), broker.refused_start()):
        assert (outcome.code, "lookupcache=positive" in outcome.stderr) == (1, True), outcome.text
    copied = disk.sakia.run("restore", "--store", directory.url, "--into", disk.store.url)
    assert copied.code == 0, copied.text

    disk.pose_as_nfs("rw,vers=4.1,lookupcache=pos")
    broker.start()


def readable_by_others(path):
    """The files under `path` that a user who is not their owner can reach and read."""
    mode = path.stat().st_mode
    if path.is_file():
        return [path] if mode & (stat.S_IRGRP | stat.S_IROTH) else []
    inside = path.iterdir() if mode & (stat.S_IXGRP | stat.S_IXOTH) else []
    return [file for each in inside for file in readable_by_others(each)]


@pytest.mark.parametrize("premade", [False, True], ids=["made by sakia", "made by mkdir"])
def test_no_other_user_can_read_what_is_written(sakia, new_broker, connect, cleanup, tmp_path, premade):
    cleanup.callback(os.umask, os.umask(0o022))
    places = [tmp_path / name for name in ("store", "cache", "copy", "lake")]
    for place in places if premade else []:
        place.mkdir()
    store, cache, copy, lake = places
    tape = tmp_path / "tape.zrec"
    broker = new_broker(Directory(store), cache_dir=cache, cache_size="16MiB").start()
    client = connect(broker)
    client.create_topic("events")
    client.append("events", b"secret")
    wait_for("the cache to hold it", lambda: list(cache.rglob("*.piece")))
    sakia.run("fleet", "record", str(tape), "--for", "200ms", *at(broker))
    broker.stop()
    for command in (["restore", "--into", str(copy)], ["export", "--topic", "events", "--into", str(lake)]):
        assert sakia.run(*command, "--store", str(store)).code == 0

    exposed = [file for place in [*places, tape] for file in readable_by_others(place)]
    assert exposed == []
