"""`sakia export` over many runs: crashes, rivals, outages, and a source that moves on."""

import json
import shutil
import signal
from contextlib import closing

import pytest

from harness.batches import batch
from harness.client import MIB
from harness.export import added, files, refusal, rows
from harness.proxy import Faults, Proxy
from harness.storage import BRISK, STILL, fill, value_at, wait_tiered
from harness.stores import Directory
from harness.wait import wait_for


def contents(store):
    return {key: store.read(key) for key in store.keys()}  # noqa: SIM118


def name(partition, offset):
    return f"topic=events/part={partition}/{offset:020}.parquet"


def test_a_second_run_adds_only_what_is_new_in_the_stated_format(start_export, client, lake):
    import pyarrow.parquet as pq

    topic_id = client.create_topic("events", 2).topic_id
    client.append("events", b"a", b"b")
    assert added(start_export("--value-format", "text")) == 2
    before = contents(lake)
    assert added(start_export()) == 0
    assert contents(lake) == before

    client.call("CreatePartitions", 3, topics=[{"name": "events", "count": 3, "assignments": None}], timeout_ms=30_000)
    client.append("events", b"c")
    client.append("events", b"d", partition=2)
    report = start_export().report()
    assert rows(lake, "partition", "offset", "value") == [(0, 0, "a"), (0, 1, "b"), (0, 2, "c"), (2, 0, "d")]
    marks = [f"topic=events/part=0/_next-{3:020}", f"topic=events/part=2/_next-{1:020}"]
    assert set(lake.keys()) == {"_export.json", "topic=events/_topic.json", *marks, name(0, 0), name(0, 2), name(2, 0)}
    assert json.loads(lake.read("_export.json")) == {"version": 1, "key_format": "binary", "value_format": "text"}
    origin = {"cluster_id": report["cluster_id"].replace("-", ""), "topic_id": topic_id.hex}
    assert json.loads(lake.read("topic=events/_topic.json")) == origin
    footer = json.loads(pq.read_metadata(lake.path / name(0, 2)).metadata[b"sakia.export"])
    counts = {"records": 1, "invalid_keys": 0, "invalid_values": 0}
    assert footer == {"start_offset": 2, "first_offset": 2, "end_offset": 3, "writer": footer["writer"], **counts}

    # A loader may take the files away.
    for key in files(lake):
        (lake.path / key).unlink()
    client.append("events", b"e")
    assert added(start_export()) == 1
    assert rows(lake, "offset", "value") == [(3, "e")]


@pytest.mark.parametrize("fault", ["dropped_put", "held_put"])
def test_a_kill_at_any_write_loses_and_repeats_nothing(start_export, client, topic, bucket, proxy, fault):
    """A held PUT lands after the run that follows the kill, and a dropped one never."""
    expected, missed = [], []
    for step in ["_export.json", "_topic.json", ".parquet", "_missed", "_next"]:
        if step == "_topic.json":
            for key in bucket.keys("topic="):
                bucket.s3.delete_object(Bucket=bucket.name, Key=f"{bucket.prefix}/{key}")
            expected, missed = [], []
        base = client.append(topic, b"removed", b"before")
        client.try_delete_records(topic, base + 1)
        first = base if expected else 0
        missed.append({"topic": topic, "partition": 0, "first_offset": first, "last_offset": base})
        waiting = proxy.count(fault)
        proxy.faults = Faults(**{fault: step})
        killed = start_export(into=bucket.through(proxy.address))
        wait_for(f"a PUT of {step}", lambda waiting=waiting: proxy.count(fault) > waiting)
        killed.close()
        client.append(topic, b"after")
        assert start_export(into=bucket).report()["missed"] == missed
        proxy.heal()
        expected += [(base + 1, b"before"), (base + 2, b"after")]
        assert added(start_export(into=bucket)) == 0
        assert rows(bucket, "offset", "value") == expected


@pytest.mark.parametrize("winner", ["shorter", "longer"])
def test_of_two_exports_at_once_the_loser_goes_on_from_the_winner_s_end(
    start_export, client, topic, bucket, new_proxy, winner
):
    exporters = {}
    for length in ("shorter", "longer"):
        client.append(topic, length.encode())
        proxy = new_proxy()
        proxy.faults = Faults(held_put=".parquet")
        exporters[length] = proxy, start_export(into=bucket.through(proxy.address))
        wait_for("a file to be offered", lambda proxy=proxy: proxy.count("held_put"))
    counts = []
    for proxy, exporter in [exporters.pop(winner), *exporters.values()]:
        proxy.heal()
        counts.append(added(exporter))
    assert counts == ([1, 1] if winner == "shorter" else [2, 0])
    assert rows(bucket, "offset", "value") == [(0, b"shorter"), (1, b"longer")]


def test_a_loser_drops_the_files_that_it_has_cut_at_other_offsets(start_export, client, topic, bucket, proxy):
    """Each large record ends a file, and the winner's first file ends before the loser's."""
    values = [b"a", b"b", bytes(13 * MIB), b"c"]
    client.append(topic, values[0])
    proxy.faults = Faults(held_put=".parquet")
    winner = start_export(into=bucket.through(proxy.address))
    wait_for("a file to be offered", lambda: proxy.count("held_put"))
    client.produce(topic, batch(*values[1:], codec="zstd"))
    with closing(Proxy(bucket.minio, Faults(held_put=".parquet"))) as other:
        loser = start_export(into=bucket.through(other.address))
        wait_for("a rival file", lambda: other.count("held_put"))
        proxy.heal()
        assert added(winner) == 1
        other.heal()
        assert added(loser) == 3
    assert files(bucket) == [name(0, offset) for offset in range(4)]
    assert rows(bucket, "offset", "value") == list(enumerate(values))


def test_followers_that_race_through_faults_and_kills_export_each_record_once(start_export, client, bucket, proxy):
    client.create_topic("events", 3)
    proxy.faults = Faults(lost_reply=0.15, conflict=0.15)
    follow = {"into": bucket.through(proxy.address)}
    followers = [start_export("--follow", "--interval", "20ms", **follow) for _ in range(2)]
    count = 60
    for number in range(count):
        client.append("events", b"%d" % number, partition=number % 3)
        if number % 12 == 11:
            written = len(files(bucket))
            client.append("events", b"extra", partition=0)
            wait_for("another file", lambda written=written: len(files(bucket)) > written)
            assert followers[0].is_running(), followers[0].log
            followers.pop(0).close()
            followers.append(start_export("--follow", "--interval", "20ms", **follow))
    for follower in followers:
        follower.close()
    start_export(into=bucket).report()
    log = [(partition, each.offset, each.value) for partition in range(3) for each in client.read("events", partition)]
    assert rows(bucket, "partition", "offset", "value") == log
    assert len(log) == count + 5


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_follow_waits_its_interval_and_stops_on_a_signal(start_export, client, topic, lake, stop):
    client.append(topic, b"first")
    follower = start_export("--follow", "--interval", "1h")
    wait_for("the first round", lambda: "exported" in follower.log)
    for _ in range(10):
        client.append(topic, b"waits")
    follower.send_signal(stop)
    assert added(follower) == 1
    assert files(lake) == [name(0, 0)]


def test_an_interrupted_run_does_not_pass_for_a_whole_one(start_export, client, topic, bucket, proxy):
    client.append(topic, b"one")
    proxy.faults = Faults(held_put=".parquet")
    exporter = start_export(into=bucket.through(proxy.address))
    wait_for("a file to be offered", lambda: proxy.count("held_put"))
    exporter.send_signal(signal.SIGTERM)
    wait_for("the signal to be seen", lambda: "stopping" in exporter.log)
    proxy.heal()
    assert "run the same command again" in refusal(exporter)


def test_follow_rides_out_an_outage_that_ends_a_single_run(start_export, new_broker, connect, bucket, proxy, lake):
    client = connect(new_broker(bucket).start())
    client.create_topic("events")
    client.append("events", b"before")
    source = bucket.through(proxy.address)
    follower = start_export("--follow", "--interval", "50ms", source=source)
    wait_for("the first round", lambda: files(lake))
    proxy.faults = Faults(slow_down=1)
    wait_for("the outage to be noticed", lambda: "a store is failing" in follower.log)
    client.append("events", b"during")
    assert "503" in refusal(start_export(source=source))
    proxy.heal()
    wait_for("the next file", lambda: len(files(lake)) == 2)
    assert rows(lake, "value") == [(b"before",), (b"during",)]
    client.delete_topic("events")
    assert "has been deleted" in refusal(follower)


def test_records_that_went_before_they_were_exported_are_reported(start_export, client, topic, lake):
    client.append(topic, b"0", b"1")
    assert start_export().report()["missed"] == []
    client.append(topic, b"2", b"3", b"4")
    client.try_delete_records(topic, 4)
    exporter = start_export()
    first = {"topic": topic, "partition": 0, "first_offset": 2, "last_offset": 3}
    assert exporter.report()["missed"] == [first]
    assert "warning: offsets 2 to 3 of partition 0 of events were removed" in exporter.log

    client.append(topic, b"5")
    client.try_delete_records(topic, 6)
    for is_news in (True, False):
        exporter = start_export()
        assert exporter.report()["missed"] == [first, {**first, "first_offset": 5, "last_offset": 5}]
        assert ("warning" in exporter.log) == is_news
    assert rows(lake, "offset") == [(0,), (1,), (4,)]


def test_a_run_that_garbage_collection_overtakes_goes_on_from_newer_state(
    start_export, new_broker, directory, bucket, proxy
):
    broker = new_broker(directory, **STILL, history="1s").start()
    # More than it reads ahead of the files that it has on their way.
    partitions, value = 70, bytes(MIB - 1000)
    with broker.connect() as client:
        client.create_topic("events", partitions)
        for partition in range(partitions):
            client.append("events", value, partition=partition)
    broker.stop()
    holders = {key for key in directory.keys() if (directory.path / key).stat().st_size > len(value)}  # noqa: SIM118
    proxy.faults = Faults(held_put=".parquet")
    exporter = start_export("--log-level", "debug", into=bucket.through(proxy.address))
    wait_for("a file to be offered", lambda: proxy.count("held_put"))
    broker = new_broker(directory, **BRISK).start()
    wait_tiered(broker, "events", partitions)
    wait_for("the records' first objects to go", lambda: not any((directory.path / key).exists() for key in holders))
    proxy.heal()
    assert (added(exporter), exporter.report()["missed"]) == (partitions, [])
    assert "overtook" in exporter.log
    assert rows(bucket, "partition", "value") == [(partition, value) for partition in range(partitions)]


def test_damage_is_named_and_the_export_goes_on_once_it_is_mended(start_export, new_broker, directory, lake):
    broker = new_broker(directory, **BRISK).start()
    with broker.connect() as client:
        client.create_topic("events")
        fill(broker.address, "events", 1, range(3), 1000)
        wait_tiered(broker, "events")
    broker.stop()
    broker = new_broker(directory, **STILL).start()
    with broker.connect() as client:
        for _ in range(3):
            client.append("events", b"in the journal")
    broker.kill()
    segment, entry = directory.keys("segments/")[-1], directory.keys("journal/")[-2]
    flip = lambda sound: sound[:100] + bytes([sound[100] ^ 1]) + sound[101:]  # noqa: E731
    for key, damage in [(segment, flip), (segment, lambda sound: sound[:100]), (segment, None), (entry, None)]:
        sound = directory.read(key)
        directory.write(key, damage(sound)) if damage else (directory.path / key).unlink()
        assert f"object {key} is damaged" in refusal(start_export(), code=1)
        directory.write(key, sound)
    start_export().report()
    assert rows(lake, "value") == [(value_at(0, at, 1000),) for at in range(3)] + [(b"in the journal",)] * 3


def test_a_target_is_not_mixed_with_other_records_or_columns(
    start_export, new_broker, client, topic, directory, lake, tmp_path
):
    client.append(topic, b"old")
    older = Directory(shutil.copytree(directory.path, tmp_path / "older"))
    client.append(topic, b"newer")
    start_export().report()
    before = contents(lake)
    assert "was started with --value-format binary" in refusal(start_export("--value-format", "text"))
    assert "was started with --key-format binary" in refusal(start_export("--key-format", "json"))
    assert "is an older copy" in refusal(start_export(source=older))
    other = Directory(tmp_path / "other")
    with new_broker(other).start().connect() as stranger:
        stranger.create_topic(topic)
    assert "of another cluster" in refusal(start_export(source=other))
    client.delete_topic(topic)
    client.create_topic(topic)
    client.append(topic, b"a", b"b", b"c")
    assert "an earlier topic called events" in refusal(start_export())
    assert contents(lake) == before

    (lake.path / "topic=events/_topic.json").unlink()
    assert "no _topic.json" in refusal(start_export())
    (lake.path / "topic=events").rename(tmp_path / "moved")
    assert added(start_export()) == 3
    (lake.path / f"topic=events/part=0/_next-{3:020}").unlink()
    lake.write(name(0, 0), b"no Parquet")
    assert f"{name(0, 0)} in the target is not as an export wrote it" in refusal(start_export())
    lake.write("_export.json", b'{"version": 3}')
    assert "upgrade Sakia" in refusal(start_export())


def test_bad_requests_are_refused_before_anything_is_written(start_export, broker, topic, directory, lake, tmp_path):
    broker.stop()
    before = contents(directory)
    (tmp_path / "link").symlink_to(directory.path)
    for inside in ("store", "store/lake", "link/lake", "lake/../store/lake", "."):
        assert "overlap" in refusal(start_export(into=Directory(tmp_path / inside)))
    assert 'no topic "Events"; the topics are events' in refusal(start_export(topic="events,Events"))
    assert "check --store" in refusal(start_export(source=Directory(tmp_path / "absent")))
    assert "--follow" in refusal(start_export("--interval", "1s"))
    assert not lake.path.exists() and not (tmp_path / "absent").exists()
    assert contents(directory) == before
    shutil.copytree(directory.path, lake.path)
    assert "the target holds a cluster" in refusal(start_export())


def test_an_unfit_bucket_is_refused(start_export, client, topic, bucket, proxy):
    client.append(topic, b"one")
    assert "overlap" in refusal(
        start_export(source=bucket, into=type(bucket)(bucket.minio, bucket.name, "some/prefix/lake"))
    )
    assert "in the target" in refusal(start_export(into=bucket.missing(bucket.minio)))
    proxy.faults = Faults(ignore_conditions=True)
    assert "ignores conditional writes" in refusal(start_export(into=bucket.through(proxy.address)))
    assert not files(bucket)
