"""`sakia inspect` and `sakia history`."""

import json
import time

import pytest

from harness.batches import batch, now_ms
from harness.client import BROKER
from harness.clients import confluent_producer
from harness.storage import BRISK, STILL, anywhere, inspect, wait_tiered
from harness.wait import DEADLINE_S, wait_for
from harness.wire import Error

HOUR_MS = 3_600_000


def run(sakia, store, *arguments):
    return sakia.run(*arguments, "--store", store.url, environment=store.environment)


def history(sakia, *arguments, environment=None):
    outcome = sakia.run("history", *arguments, "--json", environment=environment)
    assert outcome.code == 0, outcome.stderr
    return json.loads(outcome.stdout)


@pytest.fixture
def stopped(new_broker, bucket):
    """A bucket with no broker, in which "old" is in the remote tier and "new" in an upload and an entry."""
    broker = new_broker(bucket, **BRISK).start()
    with broker.connect() as client:
        client.create_topic("old", 2)
        client.produce("old", batch(b"a", b"b", b"c", codec="gzip"), partition=1)
    wait_tiered(broker, "old", 2)
    wait_for("a floor", lambda: bucket.keys("floors/"))
    broker.stop()
    broker = new_broker(bucket, **STILL).start()
    with broker.connect() as client:
        client.create_topic("new", settings={"max.message.bytes": "3000000"})
        client.append("new", bytes(2_000_000))
        client.append("new", b"small")
    broker.kill()
    return bucket


def test_inspect_shows_the_tiers_and_decodes_every_object_from_the_bucket_alone(sakia, stopped, proxy):
    store = stopped.through(proxy.address)
    summary = inspect(sakia, store)
    new, old = summary["topics"]
    assert (new["topic"], new["offsets"], new["wal_objects"], new["remote_bytes"]) == ("new", 2, 2, 0)
    assert new["wal_bytes"] == len(batch(bytes(2_000_000))) + len(batch(b"small"))
    assert (old["topic"], old["offsets"], old["wal_bytes"], old["remote_objects"]) == ("old", 3, 0, 1)
    for folder in summary["folders"]:
        assert folder["objects"] == len(stopped.keys(folder["folder"] + "/")) > 0
    assert ["new", "1", "1", "2", "1.9", "MiB", "2", "0", "B", "0"] in map(
        str.split, run(sakia, store, "inspect").text.splitlines()
    )

    # The newest of each kind.
    keys = {key.split("/")[0]: key for key in stopped.keys()}  # noqa: SIM118
    decoded = {folder: inspect(sakia, store, key) for folder, key in keys.items()}
    kinds = ["Audit", "Checkpoint", "Cluster", "Floor", "Entry", "Member", "Segment", "Upload"]
    assert [(each["kind"], each["cluster_id"]) for each in decoded.values()] == [
        (k, summary["cluster_id"]) for k in kinds
    ]
    assert decoded["floors"]["body"]["checkpoint"] == summary["floor_slot"]
    assert "cluster" in decoded["checkpoints"]["records"][0]
    (appended,) = [fact["appended"] for fact in decoded["journal"]["body"]["facts"] if "appended" in fact]
    assert [(each["base_offset"], each["count"]) for each in appended["runs"]] == [(1, 1)]
    assert [each["length"] for each in decoded["wal"]["batches"]] == [len(batch(bytes(2_000_000)))]
    (section,) = decoded["segments"]["sections"]
    assert (section["topic"], section["partition"], section["index"]["blocks"][0]["end_offset"]) == ("old", 1, 3)
    assert [(each["end_offset"], each["codec"]) for each in section["batches"]] == [(3, "gzip")]
    assert "gzip" in run(sakia, store, "inspect", f"{store.url}/{keys['segments']}").text
    assert [proxy.count(method) for method in ("PUT", "POST", "DELETE")] == [0, 0, 0]


def test_inspect_names_damage(sakia, stopped):
    (segment,), (upload,) = stopped.keys("segments/"), stopped.keys("wal/")
    sound = stopped.read(segment)
    index_at = inspect(sakia, stopped, segment)["body"]["sections"][0]["extent"]["section"]["batches_length"]

    def flipped(at):
        return sound[:at] + bytes([sound[at] ^ 1]) + sound[at + 1 :]

    for content, complaint in [
        (flipped(3), "the block at byte 0 fails its checksum"),
        (flipped(70), "at byte 0, "),
        (flipped(index_at + 1), "the index of the section at byte 0 fails its checksum"),
        (flipped(len(sound) - 20), "its metadata fails its checksum"),
        (sound[index_at:], "reaches beyond the payload"),
        (sound[:-1], "it does not end as a Sakia object does"),
        (b"", "it does not end as a Sakia object does"),
        (stopped.read(upload), "it is of kind 3"),
    ]:
        stopped.write(segment, content)
        outcome = run(sakia, stopped, "inspect", segment, "--json")
        assert outcome.code == 1
        assert f"object {segment} is damaged" in outcome.stderr
        assert any(complaint in each for each in json.loads(outcome.stdout)["damage"]), outcome.text

    copy = segment[:-3] + "999"
    stopped.write(copy, sound)
    assert "not the object that its key names" in run(sakia, stopped, "inspect", copy).stderr
    stopped.s3.delete_object(Bucket=stopped.name, Key=f"{stopped.prefix}/{upload}")
    outcome = run(sakia, stopped, "inspect")
    assert (outcome.code, f"object {upload} is missing" in outcome.stderr) == (1, True)
    stopped.write("cluster", b"junk")
    assert "object cluster is damaged" in run(sakia, stopped, "inspect", "cluster").stderr
    assert inspect(sakia, stopped, stopped.keys("floors/")[0])["body"]["number"] == 1


def test_inspect_escapes_what_clients_wrote_and_refuses_what_is_no_cluster_or_key(sakia, directory, new_broker):
    outcome = run(sakia, directory, "inspect")
    assert (outcome.code, "holds no cluster" in outcome.stderr, directory.path.exists()) == (1, True, False)
    name = "a\x1b[2J\x9b\u202e\x7f\nb"
    broker = new_broker(directory).start()
    confluent_producer(broker.address, {"transactional.id": name}).init_transactions(DEADLINE_S)
    (key,) = [key for key in directory.keys("journal/") if name.encode() in directory.read(key)]

    text, as_json = (run(sakia, directory, "inspect", key, *flags).stdout.decode() for flags in ([], ["--json"]))
    assert r"a\u001b[2J\u009b\u202e\u007f\nb" in text
    assert json.dumps(name) in json.dumps(json.loads(as_json))
    assert (text + as_json).replace("\n", "").isprintable()
    for key, complaint in [("../secret", "not a key that Sakia writes"), (f"floors/{7:020}", "there is no object")]:
        outcome = run(sakia, directory, "inspect", key)
        assert (outcome.code, complaint in outcome.stderr) == (1, True)


def test_only_history_set_shortens_the_window(sakia, new_broker, directory):
    broker = new_broker(directory, history="2h").start()
    at_broker = ("--bootstrap", broker.address)
    assert "window: 2h\n" in sakia.run("history", "show", *at_broker).text
    broker.settings["history"] = "1m"
    broker.crash_and_restart()

    with broker.connect() as client:
        for api, configs in [
            ("AlterConfigs", [{"name": "sakia.history.ms", "value": "5"}]),
            ("IncrementalAlterConfigs", [{"name": "sakia.history.ms", "config_operation": 1, "value": None}]),
            ("IncrementalAlterConfigs", [{"name": "sakia.history.ms", "value": "0"}]),
            ("IncrementalAlterConfigs", [{"name": "sakia.history.hold.ms", "value": "-1"}]),
            ("IncrementalAlterConfigs", [{"name": "sakia.history.start.ms", "value": "5"}]),
        ]:
            resource = {"resource_type": BROKER, "resource_name": "", "configs": configs}
            assert client.call(api, 1, resources=[resource]).responses[0].error_code == Error.INVALID_CONFIG
    assert history(sakia, "show", *at_broker)["window_ms"] == 2 * HOUR_MS

    assert history(sakia, "set", "1h", *at_broker)["window_ms"] == HOUR_MS
    assert history(sakia, "set", "30m", "--store", directory.url)["window_ms"] == HOUR_MS / 2
    assert broker.metric("sakia_takeovers_total") == 1
    assert history(sakia, "show", *at_broker)["window_ms"] == HOUR_MS / 2
    for arguments in (["set", "0s"], ["set", "12"], ["hold"], ["hold", "--for", "1h", "--release"]):
        assert sakia.run("history", *arguments, *at_broker).code == 2


def test_a_hold_placed_with_no_broker_keeps_deleted_data_until_it_is_released(sakia, new_broker, bucket):
    def through_store(*arguments):
        return history(sakia, *arguments, "--store", bucket.url, environment=bucket.environment)

    broker = new_broker(bucket, **BRISK).start()
    with broker.connect() as client:
        client.create_topic("doomed")
        client.append("doomed", b"a held value")
    broker.kill()
    assert "give --store" in sakia.run("history", "hold", "--for", "12h", "--bootstrap", broker.address).stderr
    assert "add --force" in run(sakia, bucket, "history", "hold", "--for", "12h").stderr
    assert through_store("show")["held_until_ms"] is None

    asked_ms = now_ms()
    held = through_store("hold", "--for", "12h", "--force")
    assert asked_ms <= held["held_until_ms"] - 12 * HOUR_MS <= now_ms()
    with broker.start().connect() as client:
        downtime_ms = now_ms() - asked_ms
        assert list(client.brokers().values()) == [broker.address]
        client.delete_topic("doomed")
    # Three windows, and 15 rounds of garbage collection.
    time.sleep(3)
    assert anywhere(bucket, b"a held value")
    # A shorter hold leaves the longer one, which has not run while no broker did.
    again = through_store("hold", "--for", "1s")
    assert 0 <= again["held_until_ms"] - held["held_until_ms"] <= downtime_ms
    assert again | {"held_until_ms": 0} == held | {"held_until_ms": 0}

    assert history(sakia, "hold", "--release", "--bootstrap", broker.address)["held_until_ms"] is None
    wait_for("the value to leave the bucket", lambda: not anywhere(bucket, b"a held value"))
    broker.stop()
    assert through_store("set", "5m")["window_ms"] == 300_000
    assert inspect(sakia, bucket)["brokers"] == []
