"""Every administrative change is recorded with who and when, and `sakia audit` proves the record whole."""

import json

from harness.audit import wait_chained
from harness.batches import now_ms
from harness.client import TOPIC
from harness.groups import HandMember, commit
from harness.logins import ADMIN, ADMIN_PASSWORD, Session, credential, password_of, secured
from harness.storage import BRISK, STILL
from harness.transactor import Transactor
from harness.wait import wait_for
from harness.wire import Error


def run(sakia, store, *arguments):
    return sakia.run("audit", "--store", store.url, *arguments, environment=store.environment)


def trail(sakia, store, *arguments):
    outcome = run(sakia, store, "--json", *arguments)
    assert outcome.code == 0, outcome.text
    return json.loads(outcome.stdout)["events"]


def changes(events):
    return [(each["action"], each["resource"], each["details"]) for each in events]


def test_every_kind_of_change_outlives_its_entry(sakia, new_broker, bucket, connect):
    began = now_ms()
    broker = new_broker(bucket, **BRISK).start()
    client = connect(broker, client_id="operator")
    client.create_topic("events", 1, {"retention.ms": "86400000"})
    assert client.try_create_topic("events").error_code == Error.TOPIC_ALREADY_EXISTS
    client.try_describe("unasked", create=True)
    client.call("CreatePartitions", 3, topics=[{"name": "events", "count": 2, "assignments": None}])
    setting = {"name": "retention.ms", "value": "-1"}
    resource = {"resource_type": TOPIC, "resource_name": "events", "configs": [setting]}
    for validate_only in (True, False, False):
        client.call("IncrementalAlterConfigs", 1, resources=[resource], validate_only=validate_only)
    client.new_producer()
    client.append("events", b"a", b"b", b"c")
    client.try_delete_records("events", 2)
    assert HandMember(client, "members").settle_alone().commit("events", 3) == Error.NONE
    assert commit(client, "idle", "events", 2) == Error.NONE
    client.call("OffsetDelete", 0, group_id="idle", topics=[{"name": "events", "partitions": [{"partition_index": 0}]}])
    client.call("DeleteGroups", 2, groups_names=["idle"])
    client.delete_topic("unasked")
    for command in ("quota set --user-defaults --client app --fetch 1KiB", "history set 2s"):
        assert sakia.run(*command.split(), "--bootstrap", broker.address).code == 0

    entries = {f"journal/{0:017}/{each['slot']:020}" for each in trail(sakia, bucket)}
    wait_for("those entries to be collected", lambda: entries.isdisjoint(bucket.keys("journal/")))
    assert broker.stop() == 0
    held = sakia.run("history", "hold", "--for", "1h", "--store", bucket.url, environment=bucket.environment)
    assert held.code == 0, held.text

    *events, hold = trail(sakia, bucket)
    assert changes(events) == [
        ("history.set", "cluster", {"window_ms": "0 -> 1000"}),
        ("topic.create", "events", {"partitions": "1", "replication_factor": "1", "retention.ms": "86400000"}),
        ("topic.create", "unasked", {"partitions": "1", "replication_factor": "1"}),
        ("topic.grow", "events", {"partitions": "1 -> 2"}),
        ("topic.configure", "events", {"retention.ms": "86400000 -> -1"}),
        ("records.delete", "events", {"partition": "0", "log_start": "0 -> 2"}),
        ("offsets.set", "idle", {"events": "0: none -> 2"}),
        ("offsets.delete", "idle", {"events": "0: 2 -> none"}),
        ("group.delete", "idle", {}),
        ("topic.delete", "unasked", {}),
        ("quota.set", 'default user, client-id "app"', {"consumer_byte_rate": "1024", "producer_byte_rate": "none"}),
        ("history.set", "cluster", {"window_ms": "1000 -> 2000"}),
    ]
    assert [each["sequence"] for each in events] == list(range(1, 13))
    assert all(each["chained"] and began <= each["time_ms"] <= now_ms() for each in events)
    who = {(each["principal"], each["host"], each["client_id"]) for each in events[1:10]}
    assert who == {("User:ANONYMOUS", "127.0.0.1", "operator")}
    assert events[0]["principal"] == "Process:serve"
    assert (hold["action"], hold["principal"], hold["chained"]) == ("history.hold", "Process:history", False)


def test_users_and_acls_are_recorded_under_who_logged_in_and_with_no_secret(sakia, new_broker, directory, cleanup):
    broker = secured(new_broker(directory, tier_interval="100ms")).start()
    admin, alice = (cleanup.enter_context(Session(broker.address)) for _ in range(2))
    admin.login().add_user("alice", "Create Topic orders")
    alice.login("alice").create_topic("orders")
    assert alice.try_create_topic("denied").error_code != Error.NONE
    second = credential("alice", "another password", 2, salt=b"a salt that is easy to find")
    admin.call("AlterUserScramCredentials", 0, upsertions=[second])
    admin.revoke("alice", "Create Topic orders")
    admin.call("AlterUserScramCredentials", 0, deletions=[{"name": "alice", "mechanism": each} for each in (1, 2)])
    wait_chained(sakia, directory)

    events = trail(sakia, directory)[1:]
    assert [(each["principal"], each["action"], each["resource"]) for each in events] == [
        ("Process:serve", "user.create", ADMIN),
        ("User:admin", "user.create", "alice"),
        ("User:admin", "acl.create", "orders"),
        ("User:alice", "topic.create", "orders"),
        ("User:admin", "user.change", "alice"),
        ("User:admin", "acl.delete", "orders"),
        ("User:admin", "user.delete", "alice"),
    ]
    grant = {"principal": "User:alice", "host": "*", "permission": "allow", "operation": "create"}
    assert events[2]["details"] == grant | {"resource_type": "topic", "pattern": "literal"}
    assert events[4]["details"] == {"SCRAM-SHA-512": "set, 4096 iterations"}
    chain = b"".join(map(directory.read, directory.keys("audit/")))
    assert not any(each in chain for each in (ADMIN_PASSWORD.encode(), password_of("alice").encode(), second["salt"]))


def test_a_consumers_own_progress_is_no_reset(sakia, new_broker, directory, connect):
    broker = new_broker(directory, **STILL).start()
    consumer, tool = connect(broker), connect(broker)
    consumer.create_topic("events")
    for client, offset in [(consumer, 1), (consumer, 2), (consumer, 5), (consumer, 3), (tool, 9), (consumer, 10)]:
        assert commit(client, "alone", "events", offset) == Error.NONE
    moves = [each["details"]["events"] for each in trail(sakia, directory)[2:]]
    assert moves == ["0: none -> 1", "0: 5 -> 3", "0: 3 -> 9"]


def test_a_reset_in_a_transaction_or_after_a_commit_that_did_nothing_is_recorded(sakia, new_broker, directory, connect):
    broker = new_broker(directory, **STILL).start()
    tool = connect(broker)
    tool.create_topic("events")
    assert commit(connect(broker), "g", "events", 100) == Error.NONE
    assert commit(tool, "g", "absent", 1) == Error.UNKNOWN_TOPIC_OR_PARTITION
    assert commit(tool, "g", "events", 100) == commit(tool, "g", "events", 900) == Error.NONE
    for protocol, offsets in [(1, (50, 60)), (2, (5, 6))]:
        producer = Transactor(connect(broker), f"t{protocol}", protocol)
        for offset in offsets:
            assert producer.try_commit_offset("g", "events", offset, generation_id=-1) == Error.NONE
            producer.commit()
    moves = [each["details"]["events"] for each in trail(sakia, directory)[2:]]
    assert moves == ["0: none -> 100", "0: 100 -> 900", "0: 900 -> 50", "0: 60 -> 5"]


def test_a_clients_text_stays_text(sakia, broker, directory, connect):
    forged = 'g\n99  forged\x1b[2J\u202e"'
    client = connect(broker, client_id=forged)
    client.create_topic("events")
    assert commit(client, forged, "events", 1) == Error.NONE
    last = trail(sakia, directory)[-1]
    assert last["resource"] == last["client_id"] == forged
    for flags, lines in [((), 5), (("--json",), 1)]:
        printed = run(sakia, directory, *flags).stdout.decode()
        assert len(printed.splitlines()) == lines
        assert not {"\x1b", "\u202e"} & set(printed)
    assert len(trail(sakia, directory, "--since", "1h")) == 3
    assert trail(sakia, directory, "--since", "2999-01-01T00:00:00Z") == []


def test_damage_is_named_and_the_rest_is_still_listed(sakia, new_broker, directory, connect):
    assert run(sakia, directory).code == 2
    broker = new_broker(directory, tier_interval="100ms").start()
    for name in ("first", "second"):
        connect(broker).create_topic(name)
        wait_chained(sakia, directory)
    broker.kill()

    def report():
        outcome = run(sakia, directory, "--json")
        assert outcome.code == 1
        found = json.loads(outcome.stdout)
        assert all(each["key"] in outcome.stderr for each in found["damage"])
        return [each["key"] for each in found["damage"]], [each["resource"] for each in found["events"]]

    *_, older, newest = sorted(directory.keys("audit/"))
    sound = directory.read(older)
    directory.write(older, sound.replace(b"first", b"other"))
    damaged, listed = report()
    assert damaged == [older] and listed[-1] == "second" and "other" not in listed
    directory.write(older, sound)

    sound = directory.read(newest)
    (directory.path / newest).unlink()
    assert report() == ([newest], ["cluster", "first"])
    directory.write(newest, sound)

    for key in directory.keys("journal/") + directory.keys("checkpoints/"):
        directory.write(key, b"lost")
    damaged, listed = report()
    assert damaged[0].startswith("journal/") and listed == ["cluster", "first", "second"]
