"""`sakia verify`. Harm to every byte of every kind of object is in the Rust tests of `tiering`."""

import os
import pty
from dataclasses import replace

from harness.archive import credentials, documented_policy, flip, restore, verify
from harness.proxy import Faults
from harness.storage import BRISK, STILL, wait_tiered
from harness.wait import wait_for


def tiered_and_not(new_broker, store):
    """A stopped cluster in which "old" is in a segment, and "new" in an upload and an entry."""
    broker = new_broker(store, **BRISK).start()
    with broker.connect() as client:
        client.create_topic("old", 2)
        client.append("old", b"first", b"second", partition=1)
    wait_tiered(broker, "old", 2)
    wait_for("a floor", lambda: store.keys("floors/"))
    broker.stop()
    broker = new_broker(store, **STILL).start()
    with broker.connect() as client:
        client.create_topic("new", settings={"max.message.bytes": "3000000"})
        client.append("new", b"large" + bytes(2_000_000))
        client.append("new", b"small", b"smaller")
    broker.kill()


def lost(report):
    return {each["key"]: [tuple(part.values()) for part in each["lost"]] for each in report["damage"]}


def test_damage_is_named_with_what_it_loses_and_what_was_not_read_is_not_vouched_for(sakia, new_broker, store):
    tiered_and_not(new_broker, store)
    store.write("stray", b"12345")
    sound = verify(sakia, store)
    assert {name: sorted(value) if type(value) is dict else type(value) for name, value in sound.items()} == {
        "store": str,
        "cluster_id": str,
        "tip": str,
        "tip_time_ms": int,
        "read": ["checkpoints", "entries", "objects", "only_topics", "records", "schemas", "size_bytes"],
        "unreferenced": ["first_keys", "objects", "size_bytes"],
        "notes": list,
        "unread": list,
        "damage": list,
        "verdict": str,
    }
    assert (sound["verdict"], "stray" in sound["unreferenced"]["first_keys"]) == ("sound", True)

    (segment,), (upload,), last = store.keys("segments/"), store.keys("wal/"), store.keys("journal/")[-1]
    flip(store, segment, b"second")
    quick = verify(sakia, store, "--quick")
    assert not quick["read"]["records"] and quick["read"]["size_bytes"] < 100_000 < sound["read"]["size_bytes"]
    assert verify(sakia, store, "--topic", "new")["read"]["only_topics"] == ["new"]
    assert "no topic" in verify(sakia, store, "--topic", "new,nwe", code=2)["unread"][0]
    (damage,) = verify(sakia, store, "--topic", "old", code=1)["damage"]
    assert damage == {
        "key": segment,
        "parent": None,
        "reason": "a block fails its checksum",
        "lost": [{"topic": "old", "partition": 1, "first_offset": 0, "last_offset": 1}],
        "harmed_pins": [],
        "more_may_be_lost": False,
    }

    store.delete(upload)
    store.delete(last)
    assert lost(verify(sakia, store, "--quick", code=1)) == {upload: [("new", 0, 0, 0)]}
    assert lost(verify(sakia, store, "--expect-tip", sound["tip"], code=1)).keys() == {segment, upload, last}
    outcome = sakia.run("verify", "--store", store.url, environment=store.environment)
    assert outcome.code == 1 and upload in outcome.text and "The store is damaged" in outcome.text


def test_a_store_that_cannot_be_read_is_neither_sound_nor_damaged(sakia, new_broker, bucket, directory, proxy):
    assert "cannot open" in verify(sakia, directory, code=2)["unread"][0]
    assert not directory.path.exists()
    assert "no cluster" in verify(sakia, bucket, code=2)["unread"][0]
    tiered_and_not(new_broker, bucket)
    policy = documented_policy(bucket, writes=False)
    uploads = f"arn:aws:s3:::{bucket.name}/{bucket.prefix}/wal/*"
    policy["Statement"].append({"Effect": "Deny", "Action": "s3:GetObject", "Resource": uploads})
    report = verify(sakia, bucket, code=2, **credentials(bucket.minio, policy))
    assert (report["verdict"], report["damage"]) == ("unknown", []) and "wal/" in report["unread"][0]
    proxy.faults = Faults(slow_down=0.2)
    assert verify(sakia, bucket.through(proxy.address))["verdict"] == "sound"
    assert proxy.count("GET") > 0 == proxy.count("PUT") + proxy.count("POST")


def test_a_command_rides_out_a_store_that_says_slow_down_to_its_first_reads(sakia, new_broker, bucket, proxy, tmp_path):
    tiered_and_not(new_broker, bucket)
    source = bucket.through(proxy.address)
    for command in (["verify"], ["inspect"], ["restore", "--into", str(tmp_path / "copy")]):
        refusals = [(503, "SlowDown")] * 5
        proxy.faults = Faults(
            rejected=lambda asked, left=refusals: left.pop() if left and "/cluster " in asked else None
        )
        outcome = sakia.run(*command, "--store", source.url, environment=source.environment)
        assert (outcome.code, refusals) == (0, []), outcome.text


def test_a_busy_cluster_that_collects_garbage_is_sound_under_the_least_policies(
    sakia, new_broker, new_workload, bucket, directory
):
    broker = new_broker(bucket, tier_interval="100ms", history="300ms")
    broker.environment |= credentials(bucket.minio, documented_policy(bucket, writes=True))
    reader = credentials(bucket.minio, documented_policy(bucket, writes=False))
    new_workload(broker.start())
    expected = []
    floors = len(bucket.keys("floors/"))

    def verified_under_collection():
        expected[:] = ["--expect-tip", verify(sakia, bucket, *expected, **reader)["tip"]]
        return len(bucket.keys("floors/")) > floors + 4

    wait_for("floors to pass", verified_under_collection)
    assert sakia.run("history", "hold", "--for", "1h", "--bootstrap", broker.address).code == 0
    assert restore(sakia, bucket, directory, **reader)["topics"][0]["offsets"] > 0
    elsewhere = replace(bucket, prefix="copy")
    assert "s3:GetObject" in restore(sakia, bucket, elsewhere, code=2, **reader)
    policy = documented_policy(bucket, writes=False)
    policy["Statement"] += documented_policy(elsewhere, writes=False)["Statement"]
    assert "s3:PutObject" in restore(sakia, bucket, elsewhere, code=2, **credentials(bucket.minio, policy))


def test_a_terminal_gets_a_progress_bar_and_a_pipe_does_not(sakia, new_broker, directory):
    tiered_and_not(new_broker, directory)
    assert sakia.run("verify", "--store", directory.url).stderr == ""
    ours, theirs = pty.openpty()
    with sakia.spawn("verify", "--store", directory.url, stderr=theirs, environment={"TERM": "xterm"}) as process:
        assert process.wait() == 0
    os.close(theirs)
    shown = os.read(ours, 1 << 16)
    os.close(ours)
    assert b"reading" in shown
