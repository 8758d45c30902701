"""`sakia restore` from a store that has lost objects, and copies that show any change."""

import subprocess
import time
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from botocore.exceptions import ClientError

from harness import groups
from harness.archive import flip, records, restore, verify
from harness.batches import now_ms
from harness.proxy import Faults
from harness.storage import BRISK, STILL, anywhere, wait_tiered
from harness.stores import Bucket, Directory
from harness.wait import wait_for


def ranges(report):
    return [(each["topic"], each["partition"], each["first_offset"], each["last_offset"]) for each in report["dropped"]]


def test_segments_alone_are_salvaged_and_each_dropped_range_is_listed(sakia, new_broker, directory, bucket, tmp_path):
    broker = new_broker(directory, **BRISK).start()
    client = broker.connect()
    client.create_topic("events", 2, {"retention.ms": "-1"})
    for word in (b"zero", b"one", b"two", b"three", b"four"):
        client.append("events", word, partition=1)
        wait_tiered(broker, "events", 2)
    broker.stop()
    segments = directory.keys("segments/")
    flip(directory, segments[1], b"one")
    message = restore(sakia, directory, Directory(tmp_path / "refused"), code=1)
    assert segments[1] in message and "--salvage" in message
    # At no step of this does the store pass for a sound one that has less.
    for folder in ("journal/", "floors/", "checkpoints/", "audit/"):
        for key in directory.keys(folder):
            directory.delete(key)
        assert any(each["more_may_be_lost"] for each in verify(sakia, directory, "--quick", code=1)["damage"])
        assert "is missing" in restore(sakia, directory, bucket, "--dry-run", code=1)
    for key in set(directory.keys()) - set(segments) | {segments[3]}:
        directory.delete(key)
    assert "cluster" in new_broker(directory).refused_start().stderr
    assert "--salvage" in restore(sakia, directory, bucket, code=1)

    report = restore(sakia, directory, bucket, "--salvage")
    assert ranges(report) == [("events", 1, 1, 1), ("events", 1, 3, 3)]
    assert [each["key"] for each in report["dropped"]] == [segments[1], None] and "group offsets" in report["notes"][0]
    copy = new_broker(bucket).start()
    assert records(copy.address, "events", 2) == [(1, 0, b"zero"), (1, 2, b"two"), (1, 4, b"four")]
    with copy.connect() as client:
        assert (client.settings("events")["retention.ms"], client.append("events", b"five", partition=1)) == ("-1", 5)


def test_a_hole_in_the_journal_costs_a_salvage_only_that_entry(sakia, new_broker, directory, tmp_path):
    broker = new_broker(directory, **STILL).start()
    client = broker.connect()
    client.create_topic("events")
    client.append("events", b"before")
    groups.commit(client, "readers", "events", 1)
    client.append("events", b"lost", b"too")
    client.append("events", b"after")
    broker.kill()
    (hole,) = [key for key in directory.keys("journal/") if b"lost" in directory.read(key)]
    directory.delete(hole)
    (damage,) = verify(sakia, directory, code=1)["damage"]
    assert (damage["key"], damage["more_may_be_lost"]) == (hole, True)
    assert damage["lost"] == [{"topic": "events", "partition": 0, "first_offset": 1, "last_offset": 3}]

    earlier, salvaged = Directory(tmp_path / "earlier"), Directory(tmp_path / "salvaged")
    assert hole in restore(sakia, directory, earlier, code=1)
    assert restore(sakia, directory, earlier, "--at-entry", str(int(hole[-20:]) - 1))["topics"][0]["offsets"] == 1
    assert ranges(restore(sakia, directory, salvaged, "--salvage")) == [("events", 0, 1, 2)]
    copy = new_broker(salvaged).start()
    assert records(copy.address, "events") == [(0, 0, b"before"), (0, 3, b"after")]
    assert groups.committed(copy.connect(), "readers") == {("events", 0): 1}


def test_a_journal_that_ends_early_stops_a_restore_and_an_export_and_is_noted_by_a_salvage(
    sakia, new_broker, directory, tmp_path
):
    broker = new_broker(directory, tier_interval="200ms").start()
    client = broker.connect()
    client.create_topic("events")
    client.append("events", b"first")
    wait_tiered(broker, "events")
    kept = directory.keys("journal/") + directory.keys("checkpoints/")
    client.append("events", b"second")
    wait_tiered(broker, "events")
    broker.kill()
    for key in {*directory.keys("journal/"), *directory.keys("checkpoints/"), *directory.keys("audit/")} - {*kept}:
        directory.delete(key)
    target = Directory(tmp_path / "target")
    assert "an object was written after" in restore(sakia, directory, target, code=1)
    assert "an object was written after" in restore(sakia, directory, target, "--at", "0s ago", code=1)
    assert sakia.run("export", "--store", directory.url, "--topic", "events", "--into", "lake").code == 1
    report = restore(sakia, directory, target, "--salvage")
    assert report["topics"][0]["offsets"] == 2 and "the journal breaks" in report["notes"][0]


@pytest.mark.parametrize("flags", [[], ["--salvage"]])
def test_a_copy_that_was_served_is_never_taken_for_an_unfinished_one(
    sakia, new_broker, directory, bucket, proxy, flags
):
    with new_broker(directory).start().connect() as client:
        client.create_topic("events")
    proxy.faults = Faults(held_put="cluster")
    command = ["restore", "--store", directory.url, "--into", bucket.url, *flags]
    with sakia.spawn(*command, environment=bucket.through(proxy.address).environment) as process:
        wait_for("the last write", lambda: proxy.count("held_put"))
        marker = bucket.read("restore")
        proxy.heal()
        assert process.wait() == 0 and "restore" not in bucket.keys()  # noqa: SIM118
    # As a crash just before its end would leave it.
    bucket.write("restore", marker)
    served = new_broker(bucket, **BRISK).start()
    served.connect().append("events", b"new")
    wait_tiered(served, "events")
    served.kill()
    bucket.delete("cluster")
    keys = bucket.keys()
    assert "not empty" in restore(sakia, directory, bucket, *flags, code=2) and bucket.keys() == keys
    assert [each["key"] for each in verify(sakia, bucket, code=1)["damage"]] == ["cluster"]


def test_old_versions_bring_back_a_wiped_store_and_moments_that_have_left_the_history(
    sakia, new_broker, bucket, tmp_path
):
    def wipe():
        for key in bucket.keys():  # noqa: SIM118
            bucket.delete(key)

    bucket.s3.put_bucket_versioning(Bucket=bucket.name, VersioningConfiguration={"Status": "Enabled"})
    earlier = new_broker(bucket, **STILL).start()
    with earlier.connect() as client:
        client.create_topic("stranger")
        for _ in range(60):
            client.append("stranger", b"of another cluster")
    earlier.kill()
    wipe()

    broker = new_broker(bucket, **BRISK).start()
    client = broker.connect()
    for name in ("kept", "deleted"):
        client.create_topic(name)
        client.append(name, name.encode() + b" record")
    wait_for("a checkpoint", lambda: bucket.keys("floors/"))
    entry = verify(sakia, bucket)["tip"].split(":")[0]
    client.delete_topic("deleted")
    wait_for("the deleted topic to be collected", lambda: not anywhere(bucket, b"deleted record"))
    broker.kill()
    wipe()

    last, before = Directory(tmp_path / "last"), Directory(tmp_path / "before")
    report = restore(sakia, bucket, last)
    assert [each["topic"] for each in report["topics"]] == ["kept"] and report["objects_from_old_versions"] > 3
    assert records(new_broker(last).start().address, "kept") == [(0, 0, b"kept record")]
    restore(sakia, bucket, before, "--at-entry", entry)
    assert records(new_broker(before).start().address, "deleted") == [(0, 0, b"deleted record")]
    warning = sakia.run("restore", "--store", bucket.url, "--into", "x", "--dry-run", environment=bucket.environment)
    flags = warning.stderr.splitlines()[0].split()[-2:]
    (stranger,) = restore(sakia, bucket, Directory(tmp_path / "first"), *flags)["topics"]
    assert (flags[0], stranger["topic"], stranger["offsets"]) == ("--versions-before", "stranger", 60)


@pytest.fixture
def new_key(tmp_path, need):
    need("openssl")

    def make(name, algorithm="ed25519"):
        private, public = tmp_path / f"{name}.key", tmp_path / f"{name}.pub"
        subprocess.run(["openssl", "genpkey", "-algorithm", algorithm, "-out", private], check=True)
        subprocess.run(["openssl", "pkey", "-in", private, "-pubout", "-out", public], check=True)
        return private, public

    return make


def test_a_signed_copy_shows_every_change(sakia, broker, client, topic, directory, new_key, tmp_path):
    client.append(topic, b"record")
    (private, public), (other_private, other_public) = new_key("ours"), new_key("theirs")
    copy, forged = Directory(tmp_path / "copy"), Directory(tmp_path / "forged")
    assert "PUBLIC KEY" in restore(sakia, directory, copy, "--sign-key", public, code=2)
    assert "another algorithm" in restore(sakia, directory, copy, "--sign-key", new_key("odd", "x25519")[0], code=2)
    unmarked = tmp_path / "unmarked.pub"
    unmarked.write_text(public.read_text(), encoding="utf-16-le")
    assert "UTF-16 without a byte-order mark" in verify(sakia, directory, "--trust-key", unmarked, code=2)
    for path, encoding in ((private, "utf-8-sig"), (public, "utf-16")):
        path.write_text(path.read_text(), encoding=encoding, newline="\r\n")
    restore(sakia, directory, copy, "--sign-key", private)
    assert f"all {len(copy.keys()) - 1} objects" in verify(sakia, copy, "--trust-key", public)["notes"][0]
    assert "PRIVATE KEY" in verify(sakia, copy, "--trust-key", private, code=2)

    def damage(store, key=public):
        return {each["key"]: each["reason"] for each in verify(sakia, store, "--trust-key", key, code=1)["damage"]}

    assert "nothing here is signed" in damage(directory)["manifest"]
    assert "another key" in damage(copy, other_public)["manifest"]
    # A forger can make a store that is sound in itself, but not its signature.
    restore(sakia, copy, forged, "--exclude-offsets", f"{topic}=0", "--sign-key", other_private)
    assert "another key" in damage(forged)["manifest"]
    forged.write("manifest", copy.read("manifest"))
    assert "another cluster" in damage(forged)["manifest"]
    copy.write("extra", b"")
    assert verify(sakia, copy)["verdict"] == "sound"
    assert damage(copy).keys() == {"extra"}
    copy.delete("cluster")
    assert damage(copy).keys() == {"extra", "cluster"}


def test_a_locked_copy_cannot_be_deleted(sakia, client, topic, directory, bucket, minio, new_key, tmp_path):
    client.append(topic, b"record")
    (private, public), vault = new_key("ours"), Bucket.create(minio, object_lock=True)
    assert "Object Lock" in restore(sakia, directory, bucket, "--lock-days", "2", code=2)
    assert bucket.keys() == []
    report = restore(sakia, directory, vault, "--sign-key", private, "--lock-days", "2")
    assert report["copy"]["locked_until_ms"] > now_ms() + 47 * 3_600_000
    assert {"cluster", "manifest"} < set(vault.keys())
    for key in vault.keys():  # noqa: SIM118
        name = {"Bucket": vault.name, "Key": f"{vault.prefix}/{key}"}
        head = vault.s3.head_object(**name)
        assert head["ObjectLockMode"] == "COMPLIANCE"
        assert head["ObjectLockRetainUntilDate"].timestamp() * 1000 == report["copy"]["locked_until_ms"]
        with pytest.raises(ClientError, match="WORM"):
            vault.s3.delete_object(**name, VersionId=head["VersionId"], BypassGovernanceRetention=True)
    verify(sakia, vault, "--trust-key", public)
    (segment,) = vault.keys("segments/")
    vault.delete(segment)
    assert verify(sakia, vault, "--trust-key", public, code=1)["damage"][0]["key"] == segment
    assert restore(sakia, vault, replace(vault, prefix="again"))["objects_from_old_versions"] == 1
    # A store may give times in whole seconds.
    time.sleep(1.1)
    before = datetime.now(UTC).isoformat()
    time.sleep(1.1)
    for key in [segment, *vault.keys()]:
        vault.write(key, b"ransom")
    assert "--versions-before" in restore(sakia, vault, bucket, code=1)
    assert restore(sakia, vault, bucket, "--versions-before", before)["topics"][0]["offsets"] == 1
