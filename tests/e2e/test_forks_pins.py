"""The pin that keeps a fork's objects in its parent, and the parents that take none."""

import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from test_fixtures import FIXTURES, unpack

from harness.archive import credentials, documented_policy, flip, fork, pins, records, restore, verify
from harness.batches import Record, batch, now_ms
from harness.client import EARLIEST, TOPIC
from harness.clock import DAY_S, Clock
from harness.fleet import ask_until, findings
from harness.forks import MARKS, WRITTEN, doctor, on_store, wait_note
from harness.rewind import BUCKET_IF_FULL, COMPACTED, erase, objects, values, wait_gone
from harness.settings import alter
from harness.storage import STILL, anywhere, fill, inspect, wait_tiered
from harness.terminal import QUESTION, on_a_terminal
from harness.wait import poll, wait_for


@pytest.mark.parametrize("store", BUCKET_IF_FULL, indirect=True)
def test_a_fork_outlives_its_parents_retention_compaction_deletions_and_gc_and_its_released_pin_leaks_nothing(
    sakia, serve, connect, store, child
):
    parent = serve(store)
    client = connect(parent.broker)
    topics = {"expiring": {}, "trimmed": {}, "table": COMPACTED, "deleted": {}}
    kept = {topic: f"kept in {topic};".encode() for topic in topics}
    for topic, settings in topics.items():
        client.create_topic(topic, 1, settings)
        client.produce(topic, batch(Record(kept[topic], b"key")))
    entry = inspect(sakia, store)["last_slot"]
    alter(client, TOPIC, "expiring", {"retention.ms": "1"})
    client.try_delete_records("trimmed", 1)
    client.produce("table", batch(Record(b"newer", b"key")))
    client.delete_topic("deleted")

    pin = fork(sakia, store, child, "--at-entry", str(entry))["copy"]["pin"]
    wait_for("retention", lambda: client.offset("expiring", EARLIEST) == 1)
    poll("compaction", lambda: values(parent.broker, "table") == [b"newer"])
    parent.collect()
    parent.broker.crash_and_restart()
    parent.collect()
    assert pins(sakia, store)[pin]["extra_bytes"] > 0 and parent.broker.metric("sakia_pins") == 1
    assert verify(sakia, child)["verdict"] == verify(sakia, store)["verdict"] == "sound"
    broker = serve(child, **STILL).broker
    assert {topic: values(broker, topic) for topic in topics} == {topic: [kept[topic]] for topic in topics}

    on_store(sakia, store, "pin", "release", pin)
    wait_gone(store, *kept.values())
    poll("its state to go", lambda: not store.keys("checkpoints/pinned/"))
    poll("the audit", lambda: len(parent.events("pin.")) == 2)
    assert [event[:2] for event in parent.events("pin.")] == [("pin.create", pin), ("pin.release", pin)]
    assert {each["parent"] for each in verify(sakia, child, code=1)["damage"]} == {store.url}


def test_forks_of_a_busy_parent_that_collects_garbage_are_whole(sakia, serve, new_workload, directory, new_directory):
    parent = serve(directory, history="300ms")
    workload, children, refusals = new_workload(parent.broker, partitions=2), [], 0
    while len(children) < 4 or len(directory.keys("floors/")) < 12:
        child = new_directory(f"child-{len(children)}")
        outcome = sakia.run("fork", "--store", directory.url, "--into", child.url)
        if outcome.code == 0:
            children.append(child)
        else:
            # So short a window can pass the moment before it is pinned. The next try has the same target.
            assert outcome.code == 2 and "that moment has left the history" in outcome.stderr, outcome.text
            assert not child.keys("")
            refusals += 1
            assert refusals < 50
        assert len(pins(sakia, directory)) == len(children)
        workload.wait_for_progress()
    workload.verify(parent.broker)
    written = records(parent.broker.address, "load", 2)
    parent.run("topic delete load")
    parent.collect()
    assert {verify(sakia, each)["verdict"] for each in children} == {"sound"}
    assert set() < set(records(serve(children[-1]).broker.address, "load", 2)) <= set(written)


def test_a_fork_of_chosen_topics_pins_no_other_and_its_pin_can_expire(sakia, serve, connect, directory, new_directory):
    parent = serve(directory)
    client = connect(parent.broker)
    for topic in ("lasting", "brief", "other"):
        client.create_topic(topic)
        client.append(topic, f"a record of {topic}".encode())
        wait_tiered(parent.broker, topic)
    lasting = fork(sakia, directory, new_directory("lasting"), "--topic", "lasting", "--pin-for", "24h")["copy"]["pin"]
    fork(sakia, directory, new_directory("brief"), "--topic", "brief", "--pin-for", "1s")
    for topic in ("lasting", "brief", "other"):
        client.delete_topic(topic)
    parent.collect()
    wait_gone(directory, b"a record of other", b"a record of brief")

    ((name, pin),) = pins(sakia, directory).items()
    assert name == lasting and abs(pin["expires_ms"] - now_ms() - DAY_S * 1000) < 600_000
    broker = serve(new_directory("lasting")).broker
    assert (connect(broker).topics(), values(broker, "lasting")) == ({"lasting"}, [b"a record of lasting"])


def test_with_read_access_alone_it_copies_everything_and_says_so(sakia, serve, write_parent, bucket, directory):
    write_parent(bucket)
    before, reader = objects(bucket), credentials(bucket.minio, documented_policy(bucket, writes=False))
    words = ("fork", "--store", bucket.url, "--into", directory.url, "--json")
    outcome = sakia.run(*words, environment=bucket.environment | reader)
    assert outcome.code == 0 and "cannot pin" in outcome.stderr, outcome.text
    copy = json.loads(outcome.stdout)["copy"]
    assert (copy["pin"], copy["detached"], objects(bucket)) == (None, True, before)
    erase(bucket)
    assert values(serve(directory).broker, "orders") == WRITTEN


def test_the_documented_rights_on_the_parent_are_enough_to_pin_and_to_detach(sakia, write_parent, bucket, directory):
    write_parent(bucket)
    policy, root = documented_policy(bucket, writes=False), f"arn:aws:s3:::{bucket.name}/{bucket.prefix}"
    for action, folders in [("PutObject", ["floors", "checkpoints", "probes"]), ("DeleteObject", ["probes"])]:
        resources = [f"{root}/{folder}/*" for folder in folders]
        policy["Statement"].append({"Effect": "Allow", "Action": f"s3:{action}", "Resource": resources})
    least = credentials(bucket.minio, policy)
    assert fork(sakia, bucket, directory, **least)["copy"]["pin"] in pins(sakia, bucket)
    outcome = sakia.run("fork", "detach", "--store", directory.url, environment=bucket.environment | least)
    assert outcome.code == 0 and pins(sakia, bucket) == {}, outcome.text


@pytest.mark.parametrize("name", ["format-1/collected", "format-2/restored"])
def test_a_parent_of_format_1_or_a_signed_one_is_copied_and_left_as_it_is(sakia, new_directory, tmp_path, name):
    parent, child = unpack(FIXTURES / name, tmp_path), new_directory("child")
    before = objects(parent)
    outcome = sakia.run("fork", "--store", parent.url, "--into", child.url)
    assert outcome.code == 0 and ("format" if "1" in name else "signed") in outcome.stderr, outcome.text
    assert (objects(parent), pins(sakia, parent)) == (before, {})
    shutil.rmtree(parent.path)
    assert verify(sakia, child)["verdict"] == "sound"


def test_a_parent_deletes_nothing_while_a_pins_snapshot_is_damaged_and_goes_on_once_it_is_released(
    sakia, serve, write_parent, directory, new_directory
):
    write_parent(directory)
    pin = fork(sakia, directory, new_directory("child"))["copy"]["pin"]
    (snapshot,) = directory.keys("checkpoints/pinned/")
    flip(directory, snapshot, b"orders")
    (damage,) = verify(sakia, directory, code=1)["damage"]
    assert (damage["key"], damage["harmed_pins"]) == (snapshot, [pin])
    parent = serve(directory)
    parent.run("topic delete orders")
    parent.run("history set 300ms")
    wait_for("the collector to meet the damage", lambda: snapshot in parent.broker.log)
    time.sleep(1.5)
    assert verify(sakia, new_directory("child"))["verdict"] == "sound"
    on_store(sakia, directory, "pin", "release", pin)
    wait_gone(directory, *MARKS)


def test_releasing_a_pin_asks_first_and_the_fork_then_reports_it(sakia, serve, write_parent, directory, new_directory):
    write_parent(directory)
    child = new_directory("child")
    pin = fork(sakia, directory, child)["copy"]["pin"]
    words = ["pin", "release", pin, "--store", directory.url]
    outcome = on_a_terminal(sakia, words, b"n\n")
    assert outcome.code == 1 and QUESTION in outcome.stderr and child.url in outcome.stderr, outcome.text
    assert pin in on_store(sakia, directory, "pin", "list")
    assert on_a_terminal(sakia, [*words, "--yes"], b"").code == 0
    again = sakia.run(*words)
    assert again.code != 0 and pin in again.stderr

    (damage,) = verify(sakia, child, code=1)["damage"]
    assert (damage["parent"], damage["lost"]) == (directory.url, []) and "pin" in damage["reason"]
    operator = serve(child)
    ask_until(sakia, lambda report: "fork-unpinned" in findings(report), *doctor(operator.broker))
    # The parent has deleted nothing yet, so the fork can still be saved.
    operator.run("fork detach")
    assert verify(sakia, child)["verdict"] == "sound"


@pytest.mark.parametrize("store", BUCKET_IF_FULL, indirect=True)
def test_a_fork_of_a_fork_pins_every_ancestor_and_outlives_both(
    sakia, serve, connect, write_parent, store, child, new_directory
):
    write_parent(store)
    fork(sakia, store, child)
    middle, last = serve(child, **STILL), new_directory("last")
    connect(middle.broker).append("orders", b"of the first fork")

    def delete_in(ancestor):
        operator = serve(ancestor)
        operator.run("topic delete orders")
        operator.collect()
        assert operator.broker.stop() == 0

    # The state that the second fork needs has left the first parent's history by then.
    delete_in(store)
    pin = fork(sakia, child, last)["copy"]["pin"]
    assert pin in pins(sakia, store) and list(pins(sakia, child)) == [pin]
    assert not any(anywhere(last, mark) for mark in MARKS)

    middle.run("fork detach")
    assert list(pins(sakia, store)) == [pin]
    assert middle.broker.stop() == 0
    delete_in(child)
    (first := serve(store)).collect()
    assert first.broker.stop() == 0
    assert verify(sakia, last, **store.environment)["verdict"] == "sound"
    restore(sakia, last, new_directory("restored"), **store.environment)
    operator = serve(last, parent=store)
    assert operator.ask("fork show")["parents"] == [child.url, store.url]
    for broker in (operator.broker, serve(new_directory("restored")).broker):
        assert values(broker, "orders") == [*WRITTEN, b"of the first fork"]

    operator.run("fork detach")
    assert pins(sakia, store) == pins(sakia, child) == {}
    erase(store)
    erase(child)
    assert verify(sakia, last)["verdict"] == "sound"


def test_a_pin_is_released_in_every_ancestor_and_a_detached_parent_is_all_that_a_fork_needs(
    sakia, serve, write_parent, directory, new_directory
):
    middle, last = new_directory("middle"), new_directory("last")
    write_parent(directory)
    fork(sakia, directory, middle)
    discarded = fork(sakia, middle, new_directory("discarded"))["copy"]["pin"]
    fork(sakia, middle, last)
    on_store(sakia, middle, "pin", "release", discarded)
    assert (len(pins(sakia, directory)), len(pins(sakia, middle))) == (2, 1)

    on_store(sakia, middle, "fork", "detach")
    away = directory.path.rename(directory.path.with_name("away"))
    assert verify(sakia, last)["verdict"] == "sound"
    operator = serve(last)
    assert values(operator.broker, "orders") == WRITTEN
    (pin,) = pins(sakia, middle)
    remedy = f"sakia pin release {pin} --store {directory.url}"
    for said in (operator.run("fork detach"), on_store(sakia, last, "fork", "detach")):
        assert remedy in said and "are released" not in said, said
    assert pins(sakia, middle) == {}

    away.rename(directory.path)
    assert list(pins(sakia, directory)) == [pin]
    assert "are released" in operator.run("fork detach")
    assert pins(sakia, directory) == {}


def test_a_pin_in_a_parent_that_has_stopped_shows_when_it_was_made(sakia, new_broker, directory, new_directory):
    assert new_broker(directory).start().stop() == 0
    before_ms = now_ms()
    pin = fork(sakia, directory, new_directory("child"))["copy"]["pin"]
    assert before_ms <= pins(sakia, directory)[pin]["created_ms"] <= now_ms()


@pytest.mark.full
def test_a_parent_has_at_most_100_forks(sakia, write_parent, directory, new_directory):
    write_parent(directory)
    with ThreadPoolExecutor(4) as pool:
        reports = list(pool.map(lambda number: fork(sakia, directory, new_directory(f"{number}")), range(100)))
    assert pins(sakia, directory).keys() == {each["copy"]["pin"] for each in reports}
    assert "100" in fork(sakia, directory, new_directory("more"), code=2)
    on_store(sakia, new_directory("0"), "fork", "detach")
    assert fork(sakia, directory, new_directory("more"))["copy"]["pin"]


@pytest.mark.full
def test_the_doctor_notes_a_pin_that_is_old_and_large(sakia, new_broker, connect, directory, new_directory, need):
    need("faketime")
    broker = new_broker(directory, tier_interval="500ms")
    clock = Clock(broker, monotonic_too=True)
    connect(broker.start()).create_topic("large")
    fill(broker.address, "large", 1, range(1200), 950_000)
    wait_tiered(broker, "large")
    fork(sakia, directory, new_directory("child"))
    connect(broker).delete_topic("large")
    clock.set(8 * DAY_S)
    wait_note(sakia, broker, "pin-old")
    assert "for 8 days" in broker.log
