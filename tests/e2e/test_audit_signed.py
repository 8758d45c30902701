"""A signed audit chain shows what someone did to it who can write the bucket and has not got the key."""

import hashlib
import shutil
import subprocess
from pathlib import Path

import pytest
from test_fixtures import FIXTURES, unpack

from harness.archive import fork, restore, verify
from harness.audit import audit, key_pair, refusals, wait_chained
from harness.storage import STILL, inspect
from harness.stores import Directory
from harness.wait import wait_for
from harness.wire import Error


@pytest.fixture
def keys(tmp_path):
    return key_pair(tmp_path, "audit")


@pytest.fixture
def create(new_broker, connect, sakia):
    """Runs a broker that creates a topic, until the chain holds that."""

    def run(store, topic, **settings):
        broker = new_broker(store, tier_interval="100ms", **settings).start()
        connect(broker).create_topic(topic)
        wait_chained(sakia, store)
        assert broker.stop() == 0
        return broker

    return run


def signed(report):
    return [each["resource"] + "?" * (not each["signed"]) for each in report["events"]]


def wait_unsigned(broker):
    wait_for("the finding", lambda: broker.metric("sakia_finding", id="audit-unsigned") == 1)


def test_a_rewritten_or_shortened_chain_is_found(sakia, create, directory, keys, tmp_path):
    private, public = keys
    trust = ("--trust-key", public)
    create(directory, "first", audit_sign_key=private)
    early = audit(sakia, directory)["chain"]["tip"]
    past = shutil.copytree(directory.path, tmp_path / "past")
    broker = create(directory, "hidden", audit_sign_key=private)
    report = audit(sakia, directory, *trust, "--expect-tip", early)
    tip = report["chain"]["tip"]
    assert signed(report) == ["cluster", "first", "hidden"] and tip in broker.stderr
    shown = sakia.run("audit", "--store", directory.url, *trust)
    assert shown.stdout.endswith(b"vouches for every event listed\nthe audit chain is whole\n") and tip in shown.stderr
    assert Path(private).read_text().splitlines()[1] not in broker.log

    # The whole store is put back, so journal and chain agree. Then a broker of the attacker's writes another ending.
    stranger = {"audit_sign_key": key_pair(tmp_path, "stranger")[0], "audit_trust_key": public}
    for name, settings, reason in [("bare", {}, "it is not signed"), ("resigned", stranger, "the untrusted key")]:
        store = Directory(shutil.copytree(past, tmp_path / name))
        audit(sakia, store, *trust)
        assert "the chain ends at" in audit(sakia, store, "--expect-tip", tip, code=1)["damage"][0]["reason"]
        create(store, "forged", **settings)
        assert "rewritten" in audit(sakia, store, "--expect-tip", tip, code=1)["damage"][0]["reason"]
        assert reason in audit(sakia, store, *trust, code=1)["damage"][0]["reason"]
        assert "audit-unsigned" in create(store, "later", audit_sign_key=private).stderr
        assert signed(audit(sakia, store, *trust, code=1)) == ["cluster", "first", "forged?", "later?"]
    shown = sakia.run("audit", "--store", store.url, *trust)
    assert shown.stdout.endswith(b"no trusted signature vouches for these events: 3 to 4\n") and shown.code == 1


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return (crc ^ 0xFFFFFFFF).to_bytes(4)


def test_openssl_verifies_the_documented_message_and_every_command_sees_a_forgery(sakia, create, directory, keys):
    create(directory, "first", audit_sign_key=keys[0])
    create(directory, "second", audit_sign_key=keys[0])
    verify(sakia, directory)
    key = max(directory.keys("audit/"))
    stored, shown = directory.read(key), inspect(sakia, directory, key)
    body = shown["body"]
    # The body ends the envelope. It begins with its number, and the signature's field is its last 66 bytes.
    start = stored.index(bytes([8, body["number"], 18, 32]) + bytes.fromhex(body["previous_hash"]))
    numbers = body["number"].to_bytes(8) + body["events"][-1]["sequence"].to_bytes(8)
    message = stored[2:18] + numbers + bytes.fromhex(body["previous_hash"]) + hashlib.sha256(stored[start:-82]).digest()
    (sakia.directory / "message").write_bytes(b"sakia audit object 1\0" + message)
    (sakia.directory / "signature").write_bytes(bytes.fromhex(body["signature"]))
    command = f"openssl pkeyutl -verify -pubin -inkey {keys[1]} -rawin -in message -sigfile signature"
    subprocess.run(command.split(), cwd=sakia.directory, check=True)

    forged = stored[:-8].replace(b"second", b"forged")
    directory.write(key, forged + crc32c(forged) + stored[-4:])
    for words in (["audit"], ["verify"], ["inspect", key]):
        outcome = sakia.run(*words, "--store", directory.url)
        assert outcome.code == 1 and "its signature is not of this content" in outcome.text, words


def test_an_old_cluster_is_signed_once_it_is_upgraded_and_its_chain_accepted(
    sakia, new_broker, connect, keys, tmp_path
):
    store = unpack(FIXTURES / "format-1/collected", tmp_path)
    broker = new_broker(store, tier_interval="100ms", audit_sign_key=keys[0]).start()
    wait_unsigned(broker)
    assert "sakia feature upgrade" in broker.stderr
    client = connect(broker)
    client.create_topic("table", 1, {"cleanup.policy": "compact"})
    assert client.try_delete_records("table", 0).error_code == Error.POLICY_VIOLATION
    wait_chained(sakia, store)
    assert {inspect(sakia, store, key)["reader_version"] for key in store.keys("audit/")} == {1}
    assert refusals(sakia, store) == []
    assert sakia.run("feature", "upgrade", "-b", broker.address).code == 0
    assert broker.stop() == 0

    tip = audit(sakia, store, "--trust-key", keys[1], code=1)["chain"]["tip"]
    broker.settings["audit_accept_tip"] = tip
    broker.start()
    wait_for("a signature", lambda: sakia.run("audit", "--store", store.url, "--trust-key", keys[1]).code == 0)
    events = audit(sakia, store, "--trust-key", keys[1])["events"]
    (accept,) = [each for each in events if each["action"] == "audit.accept"]
    assert accept["details"] == {"tip": tip} and all(each["signed"] for each in events if each["chained"])
    assert broker.metric("sakia_finding", id="audit-unsigned") == 0


def test_a_stop_signs_what_waits_and_a_crash_leaves_it_unvouched(sakia, new_broker, directory, connect, keys, tmp_path):
    broker = new_broker(directory, audit_sign_key=keys[0], **STILL).start()
    connect(broker).create_topic("stopped")
    assert "nothing is signed" in audit(sakia, directory, "--trust-key", keys[1], code=1)["damage"][0]["reason"]
    assert broker.stop() == 0
    connect(broker.start()).create_topic("crashed")
    broker.kill()
    private, public = key_pair(tmp_path, "next")
    broker.settings |= {"audit_sign_key": private, "audit_trust_key": f"{public},{keys[1]}"}
    connect(broker.start()).create_topic("rotated")
    both = ("--trust-key", keys[1], "--trust-key", public)
    assert signed(audit(sakia, directory, *both)) == ["cluster", "stopped", "crashed?", "rotated?"]
    assert broker.stop() == 0
    assert signed(audit(sakia, directory, *both[2:])) == ["cluster", "stopped", "crashed?", "rotated"]
    audit(sakia, directory, *both[:2], code=1)


def test_a_rolling_restart_leaves_every_event_signed(sakia, new_broker, directory, connect, keys):
    brokers = [new_broker(directory, audit_sign_key=keys[0], **STILL).start() for _ in range(2)]
    for index, broker in enumerate(brokers):
        connect(brokers[1 - index]).create_topic(f"t{index}")
        assert broker.stop() == 0
        if index == 0:
            broker.start()
    assert brokers[0].stop() == 0
    assert signed(audit(sakia, directory, "--trust-key", keys[1])) == ["cluster", "t0", "t1"]


@pytest.mark.parametrize("copy", [restore, fork])
def test_a_copy_begins_a_signed_chain_of_its_own(sakia, create, directory, new_directory, keys, copy):
    create(directory, "first", audit_sign_key=keys[0])
    tip = audit(sakia, directory)["chain"]["tip"]
    target = new_directory("copy")
    copy(sakia, directory, target)
    create(target, "own", audit_sign_key=keys[0])
    assert signed(audit(sakia, target, "--trust-key", keys[1]))[-1] == "own"
    audit(sakia, target, "--expect-tip", tip, code=1)


def test_a_wrong_key_or_tip_is_refused_before_anything_is_done(sakia, new_broker, directory, keys):
    private, public = keys
    for settings, cause in [
        ({"audit_sign_key": public}, "it is labelled PUBLIC KEY"),
        ({"audit_sign_key": private, "audit_trust_key": private}, "it is labelled PRIVATE KEY"),
        ({"audit_trust_key": public}, "do nothing without --audit-sign-key"),
        ({"audit_sign_key": private, "audit_accept_tip": "3:abc"}, "NUMBER:HASH"),
    ]:
        assert cause in new_broker(directory, **settings).refused_start().text
    assert not directory.path.exists() or directory.keys() == []
    for flags, cause in [
        (("--trust-key", private), "it is labelled PRIVATE KEY"),
        (("--expect-tip", ""), "NUMBER:HASH"),
        (("--follow", "--trust-key", public), "cannot be used with"),
    ]:
        outcome = sakia.run("audit", "--store", directory.url, *flags)
        assert outcome.code == 2 and cause in outcome.stderr
