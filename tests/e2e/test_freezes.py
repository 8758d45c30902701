"""`sakia freeze`: from one exact entry, topics take no writes and lose no records."""

import json
import shlex

import pytest
from confluent_kafka import KafkaError, KafkaException

from harness import groups
from harness.approvals import guard, make_keys
from harness.archive import fork, records, restore, verify
from harness.batches import Record, batch, now_ms
from harness.client import EARLIEST, TOPIC
from harness.clients import confluent_deliver, confluent_producer
from harness.fleet import ask_until, at, findings
from harness.imports import spans, wait_copied
from harness.logins import Session, secured
from harness.registry import avro
from harness.rewind import COMPACTED, EAGER, Operator, begin_transaction, values
from harness.settings import alter, try_alter
from harness.storage import STILL, inspect, wait_tiered
from harness.transactor import Transactor
from harness.wait import DEADLINE_S, wait_for
from harness.wire import Error


def ends(frozen):
    return {(each["topic"], each["partition"]): each["offset"] for each in frozen["end_offsets"]}


def test_under_load_on_three_brokers_exactly_the_acknowledged_records_lie_below_the_printed_ends(
    sakia, cluster, bucket, connect, new_directory, new_broker
):
    client = connect(cluster.brokers[0])
    partitions = client.create_spread_topic("orders", 3)
    acked, errors = [], []

    def delivered(error, sent):
        errors.append(error.code()) if error else acked.append((sent.partition(), sent.offset(), sent.value()))

    producer = confluent_producer(cluster.bootstrap, {"on_delivery": delivered, "enable.idempotence": True})

    def write():
        for partition in range(partitions):
            producer.produce("orders", b"%d" % now_ms(), partition=partition)
        producer.poll(0.002)

    wait_for("acks", lambda: write() or len(acked) > 50, pause_s=0)
    words = ("freeze", "set", "--prefix", "ord", "--reason", "why", "--bootstrap", cluster.follower().address)
    freezing = sakia.spawn(*words, environment={})
    wait_for("refusals", lambda: write() or len(errors) > 50, pause_s=0)
    assert freezing.wait(DEADLINE_S) == 0 and producer.flush(DEADLINE_S) == 0
    assert KafkaError.POLICY_VIOLATION in errors

    frozen = Operator(sakia, cluster.follower(), bucket).ask("freeze set --prefix ord --reason again")
    assert (frozen["reason"], sum(ends(frozen).values())) == ("why", len(acked))
    (victim := cluster.sequencer()).kill()
    (rest := cluster.without(victim)).wait_settled()
    for broker in rest.brokers:
        answer = connect(broker).try_produce("orders", batch(b"late"))
        assert answer.error_code == Error.POLICY_VIOLATION and "ord*" in answer.error_message
    assert records(rest.bootstrap, "orders", partitions) == sorted(acked)

    restore(sakia, bucket, copy := new_directory("copy"), "--at-entry", str(frozen["entry"]))
    assert records(new_broker(copy).start().address, "orders", partitions) == sorted(acked)
    Operator(sakia, rest.brokers[0], bucket).run("freeze clear --prefix ord")
    count = len(acked)
    wait_for("the same producer to go on", lambda: write() or len(acked) > count, pause_s=0)


def test_every_way_to_write_or_delete_is_refused_and_all_else_goes_on(sakia, serve, connect, directory):
    operator = serve(directory, **STILL)
    client = connect(operator.broker)
    for name in ("orders", "other"):
        client.create_topic(name, 2)
    stored = batch(b"before", producer=(producer := client.new_producer()), sequence=0)
    client.produce("orders", stored)
    transaction = begin_transaction(operator.broker.address, "open", "orders")
    frozen = operator.ask("freeze set --topic orders --reason 'legal hold'")
    assert ends(frozen) == {("orders", 0): 2, ("orders", 1): 0}
    assert frozen["entry"] == inspect(sakia, directory)["last_slot"]

    written = set(directory.keys("journal/"))
    for refused in (batch(b"x"), batch(b"x", producer=producer, sequence=1)):
        answer = client.try_produce("orders", refused)
        assert answer.error_code == Error.POLICY_VIOLATION and "legal hold" not in answer.error_message
    assert set(directory.keys("journal/")) == written
    assert client.produce("orders", stored) == 0
    assert Transactor(client, "late", 1).try_add("orders", 1) == [Error.POLICY_VIOLATION]
    assert client.try_delete_records("orders", 1).error_code == Error.POLICY_VIOLATION
    assert "freeze of orders" in operator.refusal("topic delete orders")
    with pytest.raises((KafkaException, AssertionError), match="POLICY_VIOLATION"):
        confluent_deliver(confluent_producer(operator.broker.address), "orders", [{"value": b"x"}])
    assert operator.broker.metric("sakia_read_only_refusals_total") == 3

    transaction.commit_transaction(DEADLINE_S)
    assert values(operator.broker, "orders", 2) == [b"before", b"open"]
    assert groups.commit(client, "billing", "orders", 1) == Error.NONE
    operator.run("cut take frozen --pin")
    assert client.append("other", b"free") == 0

    shown = client.settings("orders")
    assert shown["write.freeze"] == "orders" and "write.freeze" not in client.settings("other")
    alter(client, TOPIC, "orders", {"write.freeze": "orders", "retention.ms": "-1"}, api="AlterConfigs")
    for value in (None, "", "other"):
        assert "read-only" in try_alter(client, TOPIC, "orders", {"write.freeze": value}).error_message
    report = ask_until(sakia, lambda it: "frozen" in findings(it), "why", "topic", "orders", *at(operator.broker))
    assert "legal hold" in json.dumps(report)


def test_a_transactional_producer_that_is_refused_aborts_and_goes_on_afterwards(serve, connect, directory):
    operator = serve(directory, **STILL)
    connect(operator.broker).create_topic("orders")
    (producer := begin_transaction(operator.broker.address, "first", "orders")).commit_transaction(DEADLINE_S)
    operator.run("freeze set --topic orders --reason why")
    for _ in range(2):
        producer.begin_transaction()
        producer.produce("orders", b"refused")
        with pytest.raises(KafkaException) as raised:
            producer.commit_transaction(DEADLINE_S)
        assert raised.value.args[0].txn_requires_abort()
        producer.abort_transaction(DEADLINE_S)
    operator.run("freeze clear --topic orders")
    producer.begin_transaction()
    producer.produce("orders", b"again")
    producer.commit_transaction(DEADLINE_S)
    assert records(operator.broker.address, "orders") == [(0, 0, b"first"), (0, 2, b"again")]


def test_the_schemas_of_frozen_records_are_not_deleted_for_good(sakia, broker, registry, directory, topic):
    registry.register("events-value", avro(id="long"))
    Operator(sakia, broker, directory).run(f"freeze set --topic {topic} --reason why")
    registry.call("DELETE", "/subjects/events-value")
    assert registry.error("DELETE", "/subjects/events-value?permanent=true") == 42205


def test_retention_and_compaction_stop_while_tiering_goes_on_and_catch_up_afterwards(sakia, serve, connect, directory):
    operator = serve(directory)
    client = connect(operator.broker)
    for name in ("kept.expiring", "kept.compacted", "free.expiring", "free.compacted"):
        client.create_topic(name)
        for value in (b"old", b"new"):
            client.produce(name, batch(Record(value, b"key")))
    operator.run("freeze set --prefix kept. --reason why")
    for group in ("kept", "free"):
        alter(client, TOPIC, f"{group}.expiring", {"retention.ms": "1"})
        alter(client, TOPIC, f"{group}.compacted", COMPACTED)
        wait_tiered(operator.broker, f"{group}.compacted")

    def is_cleaned(group):
        return client.offset(f"{group}.expiring", EARLIEST) == 2 and client.values(f"{group}.compacted") == [b"new"]

    wait_for("the others to be cleaned", lambda: is_cleaned("free"))
    assert client.values("kept.expiring") == client.values("kept.compacted") == [b"old", b"new"]
    assert operator.answer("freeze clear --prefix kept.", b"n\n").code == 1
    assert verify(sakia, directory)["verdict"] == "sound"
    operator.run("freeze clear --prefix kept.")
    wait_for("these to be cleaned", lambda: is_cleaned("kept"))
    assert [event[:2] for event in operator.events("freeze.")] == [("freeze.set", "kept.*"), ("freeze.clear", "kept.*")]


def test_an_import_waits_and_goes_on_after_the_freeze(sakia, source, importer, here):
    frozen, free = source.new_topic("frozen"), source.new_topic("free")
    source.append(frozen, b"a", b"b")
    importer.copy(frozen, free)
    operator = Operator(sakia, importer.broker, importer.store)
    operator.run(f"freeze set --topic {frozen} --reason why")
    source.trim(frozen, 1)
    for topic in (frozen, free):
        source.append(topic, b"later")
    wait_copied(here, source, free)
    assert spans(here, frozen) == [(0, 2)] and "frozen" in importer.wait_topic(frozen, lag=1)["reason"]
    operator.run(f"freeze clear --topic {frozen}")
    wait_copied(here, source, frozen)


@pytest.mark.parametrize("copy", [restore, fork])
def test_a_copy_keeps_it(sakia, serve, connect, directory, new_directory, copy):
    operator = serve(directory, **STILL)
    connect(operator.broker).create_topic("orders")
    frozen = operator.ask("freeze set --all --reason why")
    copy(sakia, directory, child := new_directory("child"))
    copied = serve(child, **STILL)
    assert copied.ask("freeze list")["freezes"] == [{key: frozen[key] for key in frozen if key != "end_offsets"}]
    assert connect(copied.broker).try_produce("orders", batch(b"x")).error_code == Error.POLICY_VIOLATION


def test_an_owner_cannot_undo_it_and_a_password_does_not_clear_a_signed_one(
    sakia, new_broker, directory, cleanup, need
):
    need("openssl")
    operator = Operator(sakia, secured(new_broker(directory, **EAGER)).start(), directory)
    admin = cleanup.enter_context(Session(operator.broker.address)).login()
    admin.create_topic("orders")
    admin.add_user("owner", "All Topic *", "Describe Cluster")
    admin.add_user("keeper", "Alter Cluster")
    owner, keeper = map(operator.login, ("owner", "keeper"))
    guard(keeper, "--prefix elsewhere.")
    make_keys(sakia.directory, "mallory")

    assert "Alter" in owner.refusal("freeze set --topic orders --reason why --key alice.key")
    assert "no registered approver" in keeper.refusal("freeze set --topic orders --reason why --key mallory.key")
    keeper.run("freeze set --topic orders --reason why --key alice.key")
    (listed,) = owner.ask("freeze list")["freezes"]
    assert (listed["by"], listed["signer"]) == ("User:keeper", "alice")
    assert "Alter" in owner.refusal("freeze clear --topic orders --key bob.key")
    assert "--key" in keeper.refusal("freeze clear --topic orders")
    keeper.run("freeze clear --topic orders --key bob.key")
    assert admin.append("orders", b"again") == 0


def test_bad_input_is_refused_with_its_reason_and_a_reason_stays_text(sakia, serve, connect, directory):
    operator = serve(directory, **STILL)
    connect(operator.broker).create_topic("orders")
    for command, reason in [
        ("set --topic odrers --reason why", "no topic odrers"),
        ("set --prefix 'orders*' --reason why", "prefix"),
        ("set --prefix '' --reason why", "empty"),
        ("set --topic orders --prefix o --reason why", "cannot be used with"),
        ("set --topic orders --reason ' '", "blank"),
        (f"set --topic orders --reason {'x' * 1025}", "1024"),
        ("set --topic orders --reason why --key absent.key", "absent.key"),
        ("clear --topic 'ord*'", "--prefix"),
        ("set --prefix 'a b' --reason why", "no topic can have"),
        ("clear --topic orders", "no freeze of orders"),
    ]:
        assert reason in operator.refusal(f"freeze {command}"), command
    assert operator.ask("freeze list") == {"freezes": []}

    reason = 'one\ntwo \x1b[2J "<b>" é'
    printed = operator.run(f"freeze set --prefix ord --reason {shlex.quote(reason)}") + operator.run("freeze list")
    printed += sakia.run("audit", "--store", directory.url).text
    assert "\x1b" not in printed and "\ntwo" not in printed
    assert operator.ask("freeze list")["freezes"][0]["reason"] == reason
    assert "ord* covers it" in operator.refusal("freeze clear --topic orders")
