"""`sakia restore` from a sound store, read back by real clients."""

import time
from copy import copy as replica
from datetime import UTC, datetime

from harness import groups
from harness.archive import records, restore, verify
from harness.batches import CODECS, Record, batch, now_ms
from harness.client import EARLIEST
from harness.proxy import Faults
from harness.storage import BRISK, STILL, anywhere, fill, verify_filled, wait_tiered
from harness.stores import Directory
from harness.transactor import Transactor, stable_offset
from harness.wait import wait_for
from harness.wire import Error


def moment():
    """A time between two entries."""
    time.sleep(0.01)
    text = datetime.now(UTC).isoformat(sep=" ")
    time.sleep(0.01)
    return text


def test_a_moment_brings_back_the_whole_cluster_as_it_was(sakia, new_broker, connect, bucket, directory):
    source = new_broker(bucket, tier_interval="200ms").start()
    client = connect(source)
    client.create_topic("events", 2, {"retention.ms": "86400000"})
    committed, aborted, unfinished = (Transactor(client, name, 2) for name in ("committed", "aborted", "unfinished"))
    client.append("events", b"deleted", b"plain")
    for each in (committed, aborted, unfinished):
        each.write("events", each.name.encode())
    wait_tiered(source, "events", 2)
    committed.commit()
    aborted.abort()
    assert unfinished.try_commit_offset("readers", "events", 5) == Error.NONE
    assert client.try_delete_records("events", 1).error_code == Error.NONE
    idempotent = batch(b"once", producer=client.new_producer(), sequence=0)
    client.produce("events", idempotent, partition=1)
    groups.HandMember(connect(source), "readers").settle_alone().commit("events", 2)
    at, zombie = moment(), replica(unfinished)
    unfinished.commit()
    client.append("events", b"too late")
    client.delete_topic("events")

    assert "no topic" in restore(sakia, bucket, directory, "--topic", "events", code=2)
    plan = restore(sakia, bucket, directory, "--at", at, "--dry-run")
    assert (plan["copy"], directory.path.exists()) == (None, False)
    report = restore(sakia, bucket, directory, "--at", at)
    assert report == {**plan, "copy": report["copy"]}
    assert list(plan) == [
        *("store", "into", "source_cluster_id", "entry", "entry_time_ms", "resumes", "without_wal", "topics"),
        *("excludes", "groups", "schemas", "aborted_transactions", "objects_from_old_versions", "dropped"),
        *("notes", "copy"),
    ]
    assert list(report["copy"]) == [
        *("cluster_id", "format", "tip", "written_bytes", "reused_bytes", "excluded", "signed", "grace_ms"),
        "locked_until_ms",
    ]
    assert list(plan["topics"][0]) == ["topic", "partitions", "offsets", "size_bytes"]
    assert (plan["aborted_transactions"], plan["groups"]) == (["unfinished"], 1)
    source.kill()
    for key in bucket.keys():  # noqa: SIM118
        bucket.delete(key)

    copy = new_broker(directory, **BRISK).start()
    client = connect(copy)
    assert (
        client.call("Metadata", 12, topics=[]).cluster_id == report["copy"]["cluster_id"] != plan["source_cluster_id"]
    )
    assert list(client.brokers().values()) == [copy.address]
    assert records(copy.address, "events", 2) == [(0, 1, b"plain"), (0, 2, b"committed"), (1, 0, b"once")]
    assert (client.offset("events", EARLIEST), stable_offset(client, "events")) == (1, 8)
    assert client.settings("events")["retention.ms"] == "86400000"
    assert groups.committed(client, "readers") == {("events", 0): 2}
    assert groups.describe(client, "readers").group_state == "Empty"
    assert client.produce("events", idempotent, partition=1) == 0
    zombie.client = client
    assert zombie.try_produce("events", b"fenced").error_code == Error.INVALID_PRODUCER_EPOCH
    successor = Transactor(client, "unfinished", 2)
    successor.write("events", b"again")
    successor.commit()
    assert records(copy.address, "events")[-1] == (0, 8, b"again")
    assert sakia.run("history", "set", "500ms", "--bootstrap", copy.address).code == 0
    wait_for("the copy to collect its own garbage", lambda: len(directory.keys("floors/")) > 1)
    verify(sakia, directory, "--expect-tip", f"\ufeff{report['copy']['tip']}\r")


def test_users_acls_and_quotas_are_those_of_the_moment(sakia, new_broker, directory, tmp_path):
    def run(broker, *arguments):
        login = {"SAKIA_USERNAME": "root", "SAKIA_PASSWORD": "secret", "SAKIA_BOOTSTRAP": broker.address}
        outcome = sakia.run(*arguments, stdin=b"password\n", environment=login)
        assert outcome.code == 0, outcome.text
        return outcome.text

    def start(store):
        broker = new_broker(store, auth="sasl", superuser="root")
        broker.environment["SAKIA_SUPERUSER_PASSWORD"] = "secret"
        return broker.start()

    source, copy = start(directory), Directory(tmp_path / "copy")
    run(source, "user", "set", "alice")
    run(source, "acl", "allow", "alice", "--operation", "read", "--topic", "orders")
    run(source, "quota", "set", "--user", "alice", "--produce", "1MiB")
    listed = [run(source, subject, "list") for subject in ("user", "acl", "quota")]
    at = moment()
    run(source, "user", "delete", "alice")
    restore(sakia, directory, copy, "--at", at)
    served = start(copy)
    assert [run(served, subject, "list") for subject in ("user", "acl", "quota")] == listed
    assert all("alice" in text for text in listed)


def test_filters_remove_poison_and_move_no_offset(sakia, new_broker, connect, bucket, directory):
    source = new_broker(directory, **STILL).start()
    client = connect(source)
    for name in ("orders", "other", "unwanted"):
        client.create_topic(name, 3)
    for codec in CODECS:
        marked = [Record(b"POISON", headers=[("v", b"1"), ("v", b"2")]), Record(b"good", headers=[("v", b"1")])]
        keyed = [Record(b"POISON", key=b"bad"), Record(b"POISON", key=b"\xff\x00")]
        client.produce("orders", batch(*keyed, *marked, Record(b"POISON", headers=[("any", None)]), codec=codec))
    client.append("orders", b"good", b"POISON", b"POISON", b"good", b"good", b"POISON", partition=1)
    client.append("orders", b"POISON", partition=1)
    rogue, honest = Transactor(client, "rogue", 2), Transactor(client, "honest", 2)
    rogue.write("orders", b"POISON", partition=2)
    honest.write("orders", b"good", partition=2)
    rogue.commit()
    honest.commit()
    client.produce("other", batch(Record(b"good", key=b"bad")))
    client.append("unwanted", b"POISON")
    groups.commit(client, "readers", "unwanted", 1)

    assert "partition 3" in restore(sakia, directory, bucket, "--to-offset", "orders:3=1", code=2)
    assert "none of them" in restore(sakia, directory, bucket, "--exclude-offsets", "orders:1=7-9", code=2)
    assert "--exclude-in needs" in restore(sakia, directory, bucket, "--exclude-in", "orders", code=2)
    slip = sakia.run("restore", "--store", directory.url, "--into", "slip", "--exclude-key=bad", "--exclude-key=bda")
    assert slip.stderr == 'warning: no record was left out for key "bda"\n' and 'key "bad" in every topic' in slip.text
    flags = [
        *("--topic", "orders,other", "--exclude-in", "orders", "--exclude-key", "bad", "--exclude-key-hex", "FF00"),
        *("--exclude-header", "v=2", "--exclude-header", "any", "--exclude-producer", str(rogue.producer_id)),
        *("--exclude-offsets", "orders:1=1-2", "--to-offset", "orders:1=4"),
    ]
    report = restore(sakia, directory, bucket, *flags)
    assert (report["copy"]["excluded"], report["groups"]) == ([{"topic": "orders", "records": 25}], 0)
    assert not anywhere(bucket, b"POISON") and not anywhere(bucket, b"unwanted")
    copy = new_broker(bucket, **BRISK).start()
    client = connect(copy)
    kept = [(0, 5 * turn + 3) for turn in range(5)] + [(1, 0), (1, 3), (1, 4), (2, 1)]
    assert records(copy.address, "orders", 3) == [(*place, b"good") for place in kept]
    assert (client.topics(), client.values("other")) == ({"orders", "other"}, [b"good"])
    assert [client.append("orders", b"next", partition=index) for index in range(3)] == [25, 7, 4]
    wait_tiered(copy, "orders", 3)
    verify(sakia, bucket)


def test_a_bad_moment_or_a_used_target_is_refused_and_nothing_is_written(sakia, new_broker, directory, tmp_path):
    broker, target = new_broker(directory, **BRISK).start(), Directory(tmp_path / "target")
    began = moment()
    broker.connect().create_topic("events")
    wait_for("the history to move", lambda: len(directory.keys("floors/")) > 0 < len(directory.keys("checkpoints/")))
    broker.stop()
    for flags in (["--at", "1h ago"], ["--at", "2999-01-01 00:00Z"], ["--at-entry", "0"], ["--at-entry", "9999"]):
        assert f"reaches from {began[:4]}" in restore(sakia, directory, target, *flags, code=2)
    assert "ambiguous" in restore(sakia, directory, target, "--at", "2026-12-25 09:30", code=2)
    assert "Object Lock" in restore(sakia, directory, target, "--lock-days", "1", code=2)
    assert not target.path.exists()
    assert "overlap" in restore(sakia, directory, Directory(directory.path / "segments"), code=2)
    target.path.mkdir()
    target.write("notes.txt", b"mine")
    assert "notes.txt" in restore(sakia, directory, target, code=2)
    assert target.keys() == ["notes.txt"]


def test_an_interrupted_restore_cannot_be_served_and_resumes_at_its_own_moment(
    sakia, new_broker, directory, bucket, proxy
):
    source, count, size = new_broker(directory, **STILL).start(), 48, 500_000
    source.connect().create_topic("large", 2)
    fill(source.address, "large", 2, range(count), size)
    target, began_ms = bucket.through(proxy.address), now_ms()
    proxy.faults = Faults(put_latency_s=0.5)
    command = ["restore", "--store", directory.url, "--into", target.url]
    with sakia.spawn(*command, environment=target.environment) as process:
        wait_for("a segment", lambda: any(key.endswith("01") for key in bucket.keys("segments/")))
        proxy.faults = Faults(black_hole=True)
        process.kill()
    fill(source.address, "large", 2, range(count, count + 1), size)

    assert "has not finished" in new_broker(bucket).refused_start().stderr
    assert "has not finished" in verify(sakia, bucket, code=2)["unread"][0]
    assert "other options" in restore(sakia, directory, bucket, "--topic", "large", code=2)
    report = restore(sakia, directory, bucket)
    assert report["resumes"] and report["entry_time_ms"] <= began_ms and report["copy"]["reused_bytes"] > 20 << 20
    assert "holds a cluster" in restore(sakia, directory, bucket, code=2)
    verify_filled(new_broker(bucket).start().address, "large", 2, count, size)
