"""`sakia topic undelete`: a deleted topic, or an earlier state of a live one, comes back in the running cluster."""

import subprocess

import pytest
from test_restore import moment
from test_storage_pages import COUNT, SIZE

from harness import groups, shares
from harness.archive import flip, fork, pins, records, restore, verify
from harness.batches import CODECS, Record, batch, now_ms
from harness.client import EARLIEST, TOPIC
from harness.clients import confluent_deliver, confluent_producer
from harness.clock import DAY_S
from harness.cluster import Cluster
from harness.fleet import ask_until, at, findings
from harness.rewind import COMPACTED, EAGER, Operator, begin_transaction, stall_segments, values, wait_gone
from harness.settings import alter
from harness.storage import STILL, fill, inspect, value_at, verify_filled, wait_paged, wait_tiered
from harness.transactor import Transactor, stable_offset
from harness.wait import DEADLINE_S, poll, wait_for
from harness.wire import Error


def deleted(operator):
    """The rows of `topic list --deleted`, by name."""
    rows = [line.split() for line in operator.run("topic list --deleted").splitlines()]
    return {row[0]: row for row in rows if row}


@pytest.fixture
def stalled(serve, connect, bucket, proxy):
    """The operator of a cluster in which "orders" has been deleted, and is stuck on its way back."""
    operator = serve(bucket.through(proxy.address))
    client = connect(operator.broker)
    client.create_topic("orders")
    client.append("orders", b"from before")
    wait_tiered(operator.broker, "orders")
    client.delete_topic("orders")
    stall_segments(proxy, after=0)
    operator.run("topic undelete orders --no-wait")
    wait_for("the copy to stall", lambda: proxy.count("stalled"))
    return operator


def test_a_deleted_topic_comes_back_with_its_offsets_settings_and_groups(sakia, serve, connect, store, cleanup):
    operator = serve(store)
    client = connect(operator.broker)
    old_id = client.create_topic("orders", 3, {"retention.ms": "86400000", "max.message.bytes": "2000000"}).topic_id
    client.append("orders", b"trimmed", b"read")
    for codec in CODECS:
        client.produce("orders", batch(Record(codec.encode(), b"key", [("header", b"1")]), codec=codec), partition=1)
    wait_tiered(operator.broker, "orders", 3)
    client.try_delete_records("orders", 1)
    groups.commit(client, "billing", "orders", 2)
    client.append("orders", bytes(1100 << 10), b"unread")
    before = client.read("orders", 1), client.settings("orders")
    written = records(operator.broker.address, "orders", 3)
    client.append("orders", b"the last one", partition=2)
    client.delete_topic("orders")
    assert groups.committed(client, "billing") == {}

    listed = deleted(operator)
    assert listed["NAME"] == ["NAME", "DELETED", "BY", "ENTRY", "UNTIL"] and "User:ANONYMOUS" in listed["orders"]
    operator.run("topic undelete orders")
    assert records(operator.broker.address, "orders", 3) == [*written, (2, 0, b"the last one")]
    assert (client.read("orders", 1), client.settings("orders")) == before
    assert client.describe("orders").topic_id != old_id and client.offset("orders", EARLIEST) == 1
    assert groups.committed(client, "billing") == {("orders", 0): 2}
    assert operator.broker.metric("sakia_undelete_bytes_total") > 1100 << 10
    assert operator.events("topic.undelete") == [("topic.undelete", "orders", "User:ANONYMOUS")]

    # The old objects go, so the topic must have its own.
    poll("its pin to go", lambda: not pins(sakia, store))
    operator.collect()
    operator.broker.crash_and_restart()
    assert records(operator.broker.address, "orders", 3) == [*written, (2, 0, b"the last one")]
    assert connect(operator.broker).append("orders", b"new") == 4
    reader = groups.ConfluentReader(operator.broker.address, "billing", ["orders"], {"auto.offset.reset": "latest"})
    cleanup.callback(reader.close)
    wait_for("the group to go on", lambda: reader.values[1:] == [b"unread", b"new"])
    reader.close()
    assert verify(sakia, store)["verdict"] == "sound"
    operator.run("topic delete orders")
    wait_gone(store, b"the last one", b"unread")


def test_a_producer_that_ran_through_the_deletion_goes_on(serve, connect, directory):
    operator = serve(directory)
    connect(operator.broker).create_topic("orders")
    producer = confluent_producer(operator.broker.address, {"enable.idempotence": True})
    confluent_deliver(producer, "orders", [{"value": b"before"}])
    operator.run("topic delete orders")
    operator.run("topic undelete orders")
    confluent_deliver(producer, "orders", [{"value": b"after"}])
    assert records(operator.broker.address, "orders") == [(0, 0, b"before"), (0, 1, b"after")]


def test_a_share_group_goes_on_where_it_was(serve, connect, directory):
    operator = serve(directory)
    client = connect(operator.broker)
    client.create_topic("jobs")
    shares.prepare(client)
    client.append("jobs", *shares.numbers(range(5)))
    worker = shares.Worker(connect(operator.broker), "jobs").join()
    worker.take(4)
    assert not worker.outcome({0: shares.ACCEPT, 1: shares.RELEASE, 2: shares.ACCEPT})
    client.delete_topic("jobs")

    operator.run("topic undelete jobs")
    shares.wait_progress(client, "jobs", 1, 3)
    assert shares.Worker(connect(operator.broker), "jobs").join().take(3) == {1: 2, 3: 2, 4: 1}


@pytest.mark.parametrize("settings", [EAGER, STILL], ids=["tiered", "in the WAL"])
def test_committed_transactions_come_back_and_open_ones_are_aborted_only_there(
    sakia, serve, connect, directory, settings
):
    operator = serve(directory, **settings)
    client, bootstrap = connect(operator.broker), operator.broker.address
    client.create_topic("orders")
    begin_transaction(bootstrap, "aborted", "orders").abort_transaction(DEADLINE_S)
    unfinished = begin_transaction(bootstrap, "unfinished", "orders")
    begin_transaction(bootstrap, "committed", "orders").commit_transaction(DEADLINE_S)
    if settings is EAGER:
        wait_tiered(operator.broker, "orders")

    operator.run(f"topic undelete orders --as then --at-entry {inspect(sakia, directory)['last_slot']}")
    unfinished.commit_transaction(DEADLINE_S)
    assert values(operator.broker, "orders") == [b"unfinished", b"committed"]
    assert records(bootstrap, "then") == [(0, 3, b"committed")]
    assert stable_offset(client, "then") == client.offset("then")
    successor = Transactor(client, "unfinished", 2)
    successor.write("then", b"again")
    successor.commit()
    operator.broker.crash_and_restart()
    assert values(operator.broker, "then") == [b"committed", b"again"]
    assert verify(sakia, directory)["verdict"] == "sound"


def test_an_earlier_state_of_a_compacted_topic_comes_back_beside_it_with_a_grace_period_of_its_own(
    serve, connect, directory
):
    operator = serve(directory)
    client = connect(operator.broker)
    client.create_topic("prices", 1, COMPACTED)
    for key, price in [(b"tea", b"1"), (b"salt", b"2"), (b"tea", b"3")]:
        client.produce("prices", batch(Record(price, key)))
    good = [(0, 1, b"2"), (0, 2, b"3")]
    poll("compaction", lambda: records(operator.broker.address, "prices") == good)
    member = groups.HandMember(connect(operator.broker), "shop", groups.subscription("prices")).settle_alone()
    member.commit("prices", 2)
    then = moment()
    client.produce("prices", batch(Record(b"wrong", b"tea")))
    member.commit("prices", 4)
    poll("compaction", lambda: values(operator.broker, "prices") == [b"2", b"wrong"])

    assert "--as" in operator.refusal(f"topic undelete prices --at '{then}'")
    operator.run(f"topic undelete prices --as before --at '{then}'")
    assert records(operator.broker.address, "before") == good
    assert groups.committed(client, "shop") == {("prices", 0): 4, ("before", 0): 2}
    for topic in ("before", "prices"):
        client.produce(topic, batch(Record(b"4", b"salt")))
    poll("the live topic's compaction", lambda: values(operator.broker, "prices") == [b"wrong", b"4"])
    operator.collect()
    assert values(operator.broker, "before") == [b"2", b"3", b"4"]
    grace = operator.ask("grace show")
    assert grace["topics"] == 1 and 6 * DAY_S * 1000 < grace["left_ms"] <= 7 * DAY_S * 1000
    operator.run("grace end")
    poll("compaction", lambda: values(operator.broker, "before") == [b"3", b"4"])


def test_records_that_a_wrong_retention_took_come_back_and_stay(serve, connect, directory):
    operator = serve(directory, **STILL)
    client = connect(operator.broker)
    client.create_topic("orders")
    client.produce("orders", batch(Record(b"ten days old", timestamp=now_ms() - 10 * DAY_S * 1000)))
    operator.run("cut take before")
    operator.broker.settings |= EAGER
    operator.broker.crash_and_restart()
    poll("retention", lambda: values(operator.broker, "orders") == [])

    operator.run("topic undelete orders --as saved --at-cut before")
    operator.broker.crash_and_restart()
    operator.collect()
    assert values(operator.broker, "saved") == [b"ten days old"]
    alter(connect(operator.broker), TOPIC, "saved", {"retention.ms": "1000"})
    poll("a new retention to end its grace period", lambda: values(operator.broker, "saved") == [])


def test_of_topics_with_one_name_the_last_deleted_comes_back_unless_a_moment_names_another(serve, connect, directory):
    operator = serve(directory)
    client, moments = connect(operator.broker), []
    for value in (b"first", b"second"):
        client.create_topic("orders")
        client.append("orders", value)
        moments.append(moment())
        client.delete_topic("orders")
    # As a producer does that is still running.
    client.try_describe("orders", create=True)
    client.append("orders", b"third")

    assert "--as" in operator.refusal("topic undelete orders")
    operator.run("topic undelete orders --as newer")
    operator.run(f"topic undelete orders --as older --at '{moments[0]}'")
    _, first_deletion = [line.split() for line in operator.run("topic list --deleted").splitlines()[1:]]
    operator.run(f"topic undelete orders --as chosen --at-entry {first_deletion[3]}")
    found = [values(operator.broker, topic) for topic in ("older", "chosen", "newer", "orders")]
    assert found == [[b"first"], [b"first"], [b"second"], [b"third"]]


def test_a_topic_on_its_way_back_is_not_seen_and_its_name_cannot_be_taken(sakia, stalled, connect, proxy):
    client = connect(stalled.broker)
    assert client.topics() == set() and "orders" in deleted(stalled)
    assert client.try_describe("orders", create=True).error_code != Error.NONE
    assert client.try_create_topic("orders").error_code == Error.TOPIC_ALREADY_EXISTS
    assert client.try_produce("orders", batch(b"refused")).error_code != Error.NONE
    assert "orders" not in stalled.run("cut take all")
    assert [name.split("-")[0] for name in pins(sakia, stalled.store)] == ["undelete"]

    # A real producer that creates topics waits, and then writes behind what came back.
    producer = confluent_producer(stalled.broker.address, {"enable.idempotence": True})
    producer.produce("orders", b"raced")
    assert producer.flush(0.5) == 1
    proxy.heal()
    assert producer.flush(DEADLINE_S) == 0
    assert records(stalled.broker.address, "orders") == [(0, 0, b"from before"), (0, 1, b"raced")]


def test_a_copy_of_a_cluster_has_no_topic_that_was_on_its_way_back(
    sakia, stalled, serve, connect, bucket, new_directory
):
    for make in (restore, fork):
        make(sakia, bucket, new_directory(make.__name__))
        client = connect(serve(new_directory(make.__name__), parent=bucket).broker)
        assert client.topics() == set()
        assert client.try_create_topic("orders").error_code == Error.NONE


def test_a_cancelled_undelete_frees_the_name_and_leaks_nothing(sakia, stalled, connect, bucket, proxy):
    stalled.run("topic undelete orders --cancel")
    proxy.heal()
    connect(stalled.broker).create_topic("orders")
    poll("its pin to go", lambda: not pins(sakia, bucket))
    stalled.collect()
    assert values(stalled.broker, "orders") == []
    assert "orders" in stalled.refusal("topic undelete orders --cancel")
    assert verify(sakia, bucket)["verdict"] == "sound"
    poll("its state to go", lambda: not bucket.keys("checkpoints/pinned/"))


def test_it_goes_on_after_kill_9_halfway_although_the_history_has_passed(
    sakia, new_broker, serve, connect, bucket, proxy
):
    # With the least memory, so that this makes several segments.
    doomed, count, size = serve(bucket.through(proxy.address), memory="32MiB"), 24, 400_000
    client = connect(doomed.broker)
    client.create_topic("large", 2)
    fill(doomed.broker.address, "large", 2, range(count), size)
    wait_tiered(doomed.broker, "large", 2)
    client.delete_topic("large")
    stall_segments(proxy, after=1)
    with sakia.spawn(*doomed.words("topic undelete large"), environment={}) as waiting:
        wait_for("the copy to stall", lambda: proxy.count("stalled"))
        waiting.kill()
    last = inspect(sakia, bucket)["last_slot"]
    doomed.run("history set 300ms")
    poll("the floor to pass the deletion", lambda: inspect(sakia, bucket)["floor_slot"] >= last)
    assert client.topics() == set() and verify(sakia, bucket, "--quick")["verdict"] == "sound"
    doomed.broker.kill()

    cluster = Cluster([new_broker(bucket.through(proxy.address), **EAGER) for _ in range(2)]).start()
    operator = Operator(sakia, cluster.follower(), bucket)
    with sakia.spawn(*operator.words("topic undelete large"), environment={}) as waiting:
        with pytest.raises(subprocess.TimeoutExpired):
            waiting.wait(1)
        proxy.heal()
        assert waiting.wait(DEADLINE_S) == 0
    verify_filled(operator.broker.address, "large", 2, count, size)
    poll("its pin to go", lambda: not pins(sakia, bucket))
    assert verify(sakia, bucket)["verdict"] == "sound"


def test_a_damaged_record_holds_it_up_with_a_finding_until_the_object_is_put_back(sakia, serve, connect, directory):
    operator = serve(directory)
    client = connect(operator.broker)
    client.create_topic("orders")
    client.append("orders", b"precious")
    wait_tiered(operator.broker, "orders")
    client.delete_topic("orders")
    assert operator.broker.stop() == 0
    (segment,) = directory.keys("segments/")
    sound = directory.read(segment)
    flip(directory, segment, b"precious")
    operator.broker.start()

    operator.run("topic undelete orders --no-wait")
    ask_until(sakia, lambda report: "rewind-failing" in findings(report), "doctor", *at(operator.broker))
    client = connect(operator.broker)
    assert segment in operator.run("topic list --deleted") and client.topics() == set()
    directory.write(segment, sound)
    wait_for("the topic", client.topics)
    assert values(operator.broker, "orders") == [b"precious"]


def test_what_has_left_the_history_or_never_was_is_refused_and_reserves_no_name(sakia, serve, connect, directory):
    operator = serve(directory)
    client, too_early = connect(operator.broker), moment()
    client.create_topic("orders")
    then = moment()
    client.delete_topic("orders")
    for command, reason in [
        ("odrers", "odrers"),
        ("orders --as a/b", "name"),
        ("orders --as ''", "name"),
        (f"orders --at '{too_early}'", "orders"),
        ("orders --at '2h ago'", "history"),
        ("orders --at '2999-01-01 00:00Z'", "history"),
        ("orders --at-entry 9999", "history"),
        ("orders --at-cut missing", "missing"),
        ("orders --at-entry 3 --at-cut a", "--at-cut"),
        ("orders --cancel", "orders"),
    ]:
        assert reason in operator.refusal(f"topic undelete {command}"), command
    operator.collect()

    assert "orders" not in deleted(operator)
    for flags in ("", f"--at '{then}'"):
        assert "history" in operator.refusal(f"topic undelete orders {flags}")
    assert pins(sakia, directory) == {} and client.try_create_topic("orders").error_code == Error.NONE


@pytest.mark.full
def test_a_paged_log_comes_back(sakia, serve, connect, directory):
    operator = serve(directory, tier_interval="50ms")
    client, written = connect(operator.broker), [value_at(0, offset, SIZE) for offset in range(COUNT)]
    client.create_topic("long")
    for value in written:
        client.append("long", value)
        wait_tiered(operator.broker, "long")
    wait_paged(operator.broker, COUNT)
    client.delete_topic("long")
    operator.run("topic undelete long")
    operator.collect()
    operator.broker.crash_and_restart()
    assert values(operator.broker, "long") == written
    assert verify(sakia, directory)["verdict"] == "sound"
