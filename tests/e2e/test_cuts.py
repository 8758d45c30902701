"""`sakia cut`: one moment across topics, which a restore, a fork and an undelete can go back to."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from test_fixtures import FIXTURES, unpack

from harness import groups
from harness.archive import flip, fork, pins, records, restore, verify, verify_cut
from harness.batches import Record, batch, now_ms
from harness.client import EARLIEST, TOPIC
from harness.cluster import Cluster
from harness.logins import ADMIN, Session, secured
from harness.proxy import Faults
from harness.rewind import BUCKET_IF_FULL, COMPACTED, EAGER, Operator, begin_transaction, values, wait_gone
from harness.settings import alter
from harness.storage import STILL, inspect, wait_tiered
from harness.terminal import QUESTION
from harness.transactor import Transactor
from harness.wait import DEADLINE_S, poll, wait_for

HOUR_MS = 3_600_000


def ends(cut):
    return {(each["topic"], each["partition"]): each["offset"] for each in cut["offsets"]}


def wait_pinned(operator, *cuts):
    """Waits until exactly these cuts have pins."""

    def pinned():
        return {name.removeprefix("cut-").rsplit("-", 1)[0] for name in pins(operator.sakia, operator.store)}

    poll(f"the pins of {cuts}", lambda: pinned() == set(cuts))


@pytest.mark.parametrize("store", BUCKET_IF_FULL, indirect=True)
def test_a_cut_names_every_partitions_end_and_the_cluster_can_go_back_to_it(
    sakia, serve, connect, store, new_directory
):
    operator, began_ms = serve(store), now_ms()
    client = connect(operator.broker)
    client.create_topic("orders", 2)
    client.create_topic("other")
    client.append("orders", b"first", b"second", partition=1)
    groups.commit(client, "readers", "other", 0)
    first = operator.ask("cut take nightly")
    client.append("other", b"third")
    groups.commit(client, "readers", "other", 1)
    second, chosen = operator.ask("cut take nightly"), operator.ask("cut take chosen --topic other")
    client.append("other", b"too late")
    client.delete_topic("orders")

    assert (first["name"], first["epoch"], second["epoch"], first["reach"]) == ("nightly", 1, 2, "history")
    assert began_ms - 1000 <= first["time_ms"] <= second["time_ms"] and first["entry"] < second["entry"]
    assert abs(first["until_ms"] - first["time_ms"] - HOUR_MS) < 60_000
    assert ends(first) == {("orders", 0): 0, ("orders", 1): 2, ("other", 0): 0} and first["open_transactions"] == []
    assert ends(operator.ask("cut show nightly@1")) == ends(first)
    assert ends(operator.ask("cut show nightly")) == ends(second) == {**ends(first), **ends(chosen)}
    assert {"orders", "other"} <= set(operator.run("cut show nightly").split())
    listed = operator.ask("cut list")["cuts"]
    assert [[each[name] for name in ("name", "epoch", "entry", "topics", "partitions")] for each in listed] == [
        ["chosen", 1, chosen["entry"], 1, 1],
        ["nightly", 1, first["entry"], 2, 3],
        ["nightly", 2, second["entry"], 2, 3],
    ]
    wait_for("the gauge", lambda: operator.broker.metric("sakia_cuts") == 3)

    restored, forked = new_directory("restored"), new_directory("forked")
    assert restore(sakia, store, restored, "--at-cut", "nightly@1")["entry"] == first["entry"]
    assert fork(sakia, store, forked, "--at-cut", "chosen")["entry"] == chosen["entry"]
    copy = serve(restored)
    assert records(copy.broker.address, "orders", 2) == [(1, 0, b"first"), (1, 1, b"second")]
    assert (values(copy.broker, "other"), groups.committed(connect(copy.broker), "readers")) == ([], {("other", 0): 0})
    copy = serve(forked, parent=store)
    assert (connect(copy.broker).topics(), values(copy.broker, "other")) == ({"other"}, [b"third"])
    assert copy.cuts() == {}
    for make in (restore, fork):
        assert "orders" in make(sakia, store, new_directory("none"), "--at-cut", "chosen", "--topic", "orders", code=2)


def test_a_cut_has_a_committed_transaction_that_lies_behind_an_open_one_and_none_of_the_open_one(
    sakia, serve, connect, directory, new_directory
):
    operator, topics = serve(directory), ("debits", "credits")
    for topic in topics:
        connect(operator.broker).create_topic(topic)
    slow = begin_transaction(operator.broker.address, "slow", "debits")
    begin_transaction(operator.broker.address, "quick", *topics).commit_transaction(DEADLINE_S)
    cut = operator.ask("cut take moment")
    slow.produce("credits", b"slow", partition=0)
    slow.commit_transaction(DEADLINE_S)

    offsets = {each["topic"]: (each["offset"], each["stable_offset"]) for each in cut["offsets"]}
    assert offsets == {"debits": (3, 0), "credits": (2, 2)}
    assert [(each["topic"], each["first_offset"]) for each in cut["open_transactions"]] == [("debits", 0)]
    assert [values(operator.broker, topic) for topic in topics] == [[b"slow", b"quick"], [b"quick", b"slow"]]
    for make in (restore, fork):
        target = new_directory(make.__name__)
        assert make(sakia, directory, target, "--at-cut", "moment")["aborted_transactions"] == ["slow"]
        copy = serve(target).broker
        assert [values(copy, topic) for topic in topics] == [[b"quick"], [b"quick"]]
    for topic in topics:
        operator.run(f"topic undelete {topic} --as {topic}-then --at-cut moment")
        assert values(operator.broker, f"{topic}-then") == [b"quick"]


def test_cuts_of_a_busy_cluster_split_no_transaction_and_hold_no_effect_without_its_cause(
    sakia, new_broker, serve, connect, directory, new_directory
):
    first, second = Cluster([new_broker(directory, **EAGER) for _ in range(2)]).start().brokers
    operator, stop, written = Operator(sakia, second, directory), threading.Event(), {}
    for topic in ("causes", "effects", "debits", "credits"):
        connect(first).create_topic(topic)

    def react(here, there):
        here.append("causes", b"cause")
        there.append("effects", b"effect")

    def transfer(transactor, turns):
        turn = next(turns)
        for topic in ("debits", "credits"):
            transactor.write(topic, b"%s %d" % (transactor.name.encode(), turn))
        transactor.abort() if turn % 4 == 3 else transactor.commit()

    def repeat(name, step, *arguments):
        while not stop.is_set():
            step(*arguments)
            written[name] = written.get(name, 0) + 1

    with ThreadPoolExecutor(3) as pool:
        writers = [pool.submit(repeat, "causes", react, connect(first), connect(second))]
        for name, broker in (("near", first), ("far", second)):
            writers.append(pool.submit(repeat, name, transfer, Transactor(connect(broker), name, 2), itertools.count()))
        try:
            wait_for("every writer", lambda: len(written) == 3)
            cuts = []
            while len(cuts) < 12 or not any(each["open_transactions"] for each in cuts):
                acknowledged = written["causes"]
                cuts.append(operator.ask("cut take busy"))
                assert acknowledged <= ends(cuts[-1])["effects", 0] <= ends(cuts[-1])["causes", 0]
        finally:
            stop.set()
        for writer in writers:
            writer.result()

    for cut in sorted(cuts, key=lambda each: len(each["open_transactions"]) % 2)[-2:]:
        target = new_directory(f"at-{cut['epoch']}")
        fork(sakia, directory, target, "--at-cut", f"busy@{cut['epoch']}")
        copy = serve(target).broker
        assert sorted(values(copy, "debits")) == sorted(values(copy, "credits")) != []
        assert len(values(copy, "effects")) == ends(cut)["effects", 0]


def test_a_pinned_cut_outlives_retention_compaction_deletion_and_the_history_until_it_is_deleted(
    sakia, serve, connect, store, new_directory
):
    operator = serve(store)
    client = connect(operator.broker)
    topics = {"expiring": {}, "trimmed": {}, "table": COMPACTED, "deleted": {}}
    kept = {topic: f"kept in {topic};".encode() for topic in topics}
    for topic, settings in topics.items():
        client.create_topic(topic, 1, settings)
        client.produce(topic, batch(Record(kept[topic], b"key")))
        wait_tiered(operator.broker, topic)
    groups.commit(client, "readers", "deleted", 1)
    operator.run("cut take backup --pin")

    alter(client, TOPIC, "expiring", {"retention.ms": "1"})
    client.try_delete_records("trimmed", 1)
    client.produce("table", batch(Record(b"newer", b"key")))
    client.delete_topic("deleted")
    wait_for("retention", lambda: client.offset("expiring", EARLIEST) == 1)
    poll("compaction", lambda: values(operator.broker, "table") == [b"newer"])
    operator.collect()
    operator.broker.crash_and_restart()
    operator.collect()

    cut = operator.ask("cut show backup")
    assert (cut["reach"], cut["until_ms"]) == ("pinned", None)
    ((name, pin),) = pins(sakia, store).items()
    assert (name, pin["entry"], pin["expires_ms"]) == (f"cut-backup@1-{cut['entry']}", cut["entry"], None)
    assert pin["size_bytes"] >= pin["extra_bytes"] > 0
    wait_for("the gauge", lambda: operator.broker.metric("sakia_pinned_bytes") > 0)
    assert operator.broker.metric("sakia_pins") == 1
    assert verify_cut(sakia, store, "backup")["verdict"] == verify(sakia, store)["verdict"] == "sound"
    assert "history" in restore(sakia, store, new_directory("none"), "--at-entry", str(cut["entry"] - 1), code=2)
    restore(sakia, store, new_directory("restored"), "--at-cut", "backup")
    copy = serve(new_directory("restored")).broker
    assert {topic: values(copy, topic) for topic in topics} == {topic: [kept[topic]] for topic in topics}
    assert groups.committed(connect(copy), "readers") == {("deleted", 0): 1}

    refused = sakia.run("pin", "release", name, "--store", store.url, environment=store.environment)
    assert refused.code != 0 and "sakia cut delete" in refused.stderr
    operator.run("cut delete backup")
    wait_gone(store, *kept.values())
    poll("its state to go", lambda: not store.keys("checkpoints/pinned/"))
    wait_for("the gauges", lambda: not any(map(operator.broker.metric, ("sakia_pins", "sakia_pinned_bytes"))))
    assert verify(sakia, store)["verdict"] == "sound"


def test_a_pinned_cut_keeps_only_its_own_topics_and_none_of_what_comes_later(
    sakia, serve, connect, directory, new_directory
):
    operator = serve(directory)
    client = connect(operator.broker)
    for topic in ("chosen", "other"):
        client.create_topic(topic)
        client.append(topic, f"early in {topic}".encode())
        wait_tiered(operator.broker, topic)
    operator.run("cut take backup --topic chosen --pin")
    client.append("chosen", b"later in chosen")
    for topic in ("chosen", "other"):
        client.delete_topic(topic)
    operator.collect()
    wait_gone(directory, b"early in other", b"later in chosen")

    # A fork and an undelete take what they need, so the cut can go.
    report = fork(sakia, directory, new_directory("fork"), "--at-cut", "backup")
    operator.run("topic undelete chosen --at-cut backup")
    assert "other" in operator.refusal("topic undelete other --at-cut backup")
    assert values(operator.broker, "chosen") == [b"early in chosen"]
    operator.run("cut delete backup@1")
    client.delete_topic("chosen")
    poll("the fork's pin to be the last", lambda: list(pins(sakia, directory)) == [report["copy"]["pin"]])
    operator.collect()
    copy = serve(new_directory("fork")).broker
    assert (connect(copy).topics(), values(copy, "chosen")) == ({"chosen"}, [b"early in chosen"])


def test_no_floor_passes_a_cut_whose_pin_cannot_be_stored_and_the_next_sequencer_pins_it(
    sakia, serve, connect, bucket, proxy, directory
):
    operator = serve(bucket.through(proxy.address), history="300ms")
    client = connect(operator.broker)
    client.create_topic("orders")
    client.append("orders", b"precious")
    proxy.faults = Faults(denied="PUT .*/checkpoints/pinned/")
    cut = operator.ask("cut take backup --pin")
    assert cut["reach"] == "history"
    client.delete_topic("orders")
    for number in range(3):
        # Each has a checkpoint that leaves the history, and could become the floor.
        checkpoints = set(bucket.keys("checkpoints/0"))
        client.create_topic(f"later-{number}")
        poll("a checkpoint", lambda earlier=checkpoints: set(bucket.keys("checkpoints/0")) - earlier)
        time.sleep(0.3)
    assert inspect(sakia, bucket)["floor_slot"] <= cut["entry"] and pins(sakia, bucket) == {}
    operator.broker.kill()

    operator = serve(bucket)
    operator.collect()
    assert operator.cuts() == {"backup@1": "pinned"}
    restore(sakia, bucket, directory, "--at-cut", "backup")
    assert values(serve(directory).broker, "orders") == [b"precious"]


def test_a_cut_with_no_pin_keeps_nothing_and_still_names_offsets_after_the_history(
    sakia, serve, connect, directory, new_directory
):
    operator = serve(directory)
    client = connect(operator.broker)
    client.create_topic("orders")
    client.append("orders", b"not kept")
    cut = operator.ask("cut take mark")
    client.try_delete_records("orders", 1)
    operator.collect()
    wait_gone(directory, b"not kept")
    operator.broker.crash_and_restart()

    assert (operator.cuts(), ends(operator.ask("cut show mark"))) == ({"mark@1": "offsets-only"}, ends(cut))
    target = new_directory("target")
    for refusal in (
        restore(sakia, directory, target, "--at-cut", "mark", code=2),
        fork(sakia, directory, target, "--at-cut", "mark", code=2),
        operator.refusal("topic undelete orders --as then --at-cut mark"),
        str(verify_cut(sakia, directory, "mark", code=2)),
    ):
        assert "history" in refusal and "mark" in refusal
    assert (target.keys(), pins(sakia, directory)) == ([], {})


def test_a_definition_takes_a_cut_when_something_has_moved_and_keeps_the_newest(sakia, serve, connect, directory):
    operator = serve(directory)
    client = connect(operator.broker)
    for topic in ("orders", "other"):
        client.create_topic(topic)
    operator.run("cut define all --every 1s --keep 2")
    operator.run("cut define some --every 1s --keep 2 --topic orders --pin")
    assert operator.ask("cut list")["definitions"] == [
        {"name": "all", "every_ms": 1000, "keep": 2, "topics": [], "pin": False},
        {"name": "some", "every_ms": 1000, "keep": 2, "topics": ["orders"], "pin": True},
    ]

    def wait_cuts(*names):
        poll(f"the cuts {names}", lambda: set(operator.cuts()) >= set(names))

    def epochs(name):
        return [each["epoch"] for each in operator.ask("cut list")["cuts"] if each["name"] == name]

    wait_cuts("all@1", "some@1")
    for move in (
        lambda: client.append("other", b"moved"),
        lambda: groups.commit(client, "readers", "other", 1),
        lambda: alter(client, TOPIC, "other", {"retention.ms": "-1"}),
    ):
        newest = epochs("all")[-1]
        move()
        poll("another cut of all topics", lambda newest=newest: epochs("all")[-1] > newest)
    assert (len(epochs("all")), epochs("some")) == (2, [1])

    client.append("orders", b"first")
    wait_cuts("some@2")
    operator.broker.crash_and_restart()
    connect(operator.broker).append("orders", b"second")
    wait_pinned(operator, "some@2", "some@3")
    assert ends(operator.ask("cut show some")) == {("orders", 0): 2}

    operator.run("cut define some --stop")
    connect(operator.broker).append("orders", b"third")
    poll("a cut of all topics", lambda: ends(operator.ask("cut show all"))["orders", 0] == 3)
    assert epochs("some") == [2, 3]
    assert [action for action, _, _ in operator.events("cut.")] == ["cut.define"] * 3


def test_a_definition_lets_go_only_of_cuts_like_its_own_and_asks_before_it_keeps_fewer(serve, connect, directory):
    operator = serve(directory)
    client = connect(operator.broker)
    client.create_topic("orders")

    def move_on_to(newest):
        client.append("orders", b"moved")
        poll(newest, lambda: newest in operator.cuts())

    operator.run("cut take a --pin")
    operator.run("cut define a --topic orders --every 1s --keep 2 --pin")
    poll("the first periodic cut", lambda: "a@2" in operator.cuts())
    move_on_to("a@3")
    operator.run("cut take a --pin")
    fewer = "cut define a --topic orders --every 1s --keep 1"
    outcome = operator.answer(f"{fewer} --pin", b"n\n")
    assert outcome.code == 1 and "1 cut, 1 of them pinned" in outcome.stderr and QUESTION in outcome.stderr
    assert list(operator.cuts()) == ["a@1", "a@2", "a@3", "a@4"]
    assert operator.answer(f"{fewer} --pin", b"y\n").code == 0

    # A definition that has lost its --pin must not take the backups with it.
    operator.run(fewer)
    poll("a cut with no pin", lambda: "a@5" in operator.cuts())
    move_on_to("a@6")
    assert operator.cuts() == {"a@1": "pinned", "a@3": "pinned", "a@4": "pinned", "a@6": "history"}


def test_consuming_to_a_cut_fails_once_the_topic_has_been_compacted_since(serve, connect, directory):
    operator = serve(directory)
    client = connect(operator.broker)
    client.create_topic("table", 1, COMPACTED)
    client.produce("table", batch(Record(b"older", b"key")))
    operator.run("cut take before")
    client.produce("table", batch(Record(b"newer", b"key")))
    poll("compaction", lambda: values(operator.broker, "table") == [b"newer"])
    assert "compacted" in operator.refusal("consume table --to-cut before")
    assert operator.try_run("consume table --to-cut before --from earliest").code == 0


def test_an_idle_cluster_with_a_definition_writes_nothing(serve, connect, directory):
    operator = serve(directory)
    connect(operator.broker).create_topic("orders")
    operator.run("cut define hourly --every 1s --keep 5 --pin")

    def is_quiet():
        entries = directory.keys("journal/")
        time.sleep(2.5)
        return directory.keys("journal/") == entries

    wait_pinned(operator, "hourly@1")
    wait_for("two periods with no entry", is_quiet)
    assert list(operator.cuts()) == ["hourly@1"]


def test_deleting_cuts_says_how_many_and_asks(serve, connect, directory):
    operator = serve(directory)
    connect(operator.broker).create_topic("orders")
    for flags in ("--pin", "--pin", "", ""):
        operator.run(f"cut take nightly {flags}")
    operator.run("cut take other")
    before = list(operator.cuts())
    wait_pinned(operator, "nightly@1", "nightly@2")

    for command, loss in [
        ("cut delete nightly", ("4 cuts", "2 of them pinned")),
        ("cut delete nightly@1", ("1 cut", "1 of them pinned")),
    ]:
        outcome = operator.answer(command, b"n\n")
        assert outcome.code == 1 and all(text in outcome.stderr for text in (*loss, QUESTION)), outcome.text
    assert (list(operator.cuts()), operator.ask("cut list")["definitions"]) == (before, [])

    assert QUESTION not in operator.answer("cut define nightly --every 1h --keep 1", b"").stderr
    assert operator.answer("cut delete nightly@1", b"y\n").code == 0
    wait_pinned(operator, "nightly@2")
    assert QUESTION not in operator.answer("cut delete nightly --yes", b"").stderr
    assert (list(operator.cuts()), operator.ask("cut list")["definitions"]) == (["other@1"], [])
    wait_pinned(operator)


@pytest.mark.parametrize("store", BUCKET_IF_FULL, indirect=True)
def test_verify_reads_every_record_of_a_cut_and_names_what_is_damaged(sakia, serve, connect, store):
    operator = serve(store)
    client = connect(operator.broker)
    for topic in ("orders", "other"):
        client.create_topic(topic)
        client.append(topic, f"a record of {topic}".encode())
        wait_tiered(operator.broker, topic)
        operator.run(f"cut take {topic} --topic {topic} --pin")
    client.delete_topic("orders")
    operator.collect()
    assert operator.broker.stop() == 0

    (segment,) = [key for key in store.keys("segments/") if b"a record of orders" in store.read(key)]
    flip(store, segment, b"a record of orders")
    (damage,) = verify_cut(sakia, store, "orders@1", code=1)["damage"]
    assert damage["key"] == segment
    assert damage["lost"] == [{"topic": "orders", "partition": 0, "first_offset": 0, "last_offset": 0}]
    assert verify_cut(sakia, store, "other")["verdict"] == "sound"
    (pin,) = [name for name in pins(sakia, store) if name.startswith("cut-orders@")]
    assert [(each["key"], each["harmed_pins"]) for each in verify(sakia, store, code=1)["damage"]] == [(segment, [pin])]
    assert "missing" in str(verify_cut(sakia, store, "missing", code=2))


def test_changes_need_alter_on_the_cluster_and_are_audited(sakia, new_broker, directory, cleanup):
    operator = Operator(sakia, secured(new_broker(directory, **EAGER)).start(), directory)
    admin = cleanup.enter_context(Session(operator.broker.address)).login()
    for topic in ("orders", "deleted"):
        admin.create_topic(topic)
    admin.delete_topic("deleted")
    admin.add_user("owner", "All Topic *")
    admin.add_user("viewer", "Describe Cluster")
    admin.add_user("keeper", "Alter Cluster")
    owner, viewer, keeper = map(operator.login, ("owner", "viewer", "keeper"))
    changes = ["cut take a", "cut define b --every 1h --keep 1", "topic undelete deleted", "cut delete a@1"]

    keeper.run("cut take a")
    for command in ("cut list", "cut show a", "topic list --deleted"):
        assert "Describe" in owner.refusal(command)
        viewer.run(command)
    assert "Describe" in owner.refusal("fork show")
    for command in (*changes, "topic undelete deleted --cancel", "fork detach"):
        assert "not allowed" in owner.refusal(command) and "Alter" in viewer.refusal(command)
    for command in changes:
        keeper.run(command)
    assert [(action, who) for action, _, who in operator.events("cut.", "topic.undelete")] == [
        (action, "User:keeper") for action in ("cut.take", "cut.take", "cut.define", "topic.undelete", "cut.delete")
    ]


def test_bad_input_is_refused_with_its_reason_and_makes_no_cut(sakia, serve, connect, directory, new_directory):
    operator = serve(directory, **STILL)
    connect(operator.broker).create_topic("orders")
    longest = "Az0._-" + "x" * 122
    operator.run(f"cut take {longest}")
    for command, reason in [
        ("cut take ''", "name"),
        (f"cut take {longest}x", "128"),
        ("cut take a/b", "name"),
        ("cut take a@1", "name"),
        ("cut take é", "name"),
        ("cut take a --topic orders --topic odrers", "odrers"),
        ("cut define a --every 999ms --keep 1", "1s"),
        ("cut define a --every 1h --keep 0", "keep"),
        ("cut define a --every 1h", "--keep"),
        ("cut define a --every 1h --keep 1 --topic odrers", "odrers"),
        ("cut define missing --stop", "missing"),
        ("cut show missing", "missing"),
        (f"cut show {longest}@2", "@2"),
        (f"cut show {longest}@0", "epoch"),
        (f"cut show {longest}@x", "epoch"),
        ("cut delete missing", "missing"),
        (f"cut delete {longest}@", "@"),
    ]:
        assert reason in operator.refusal(command), command
    assert (list(operator.cuts()), operator.ask("cut list")["definitions"]) == ([f"{longest}@1"], [])
    target = new_directory("target")
    for make in (restore, fork):
        assert "missing" in make(sakia, directory, target, "--at-cut", "missing", code=2)
        assert "--at-entry" in make(sakia, directory, target, "--at-cut", longest, "--at-entry", "2", code=2)
    assert target.keys() == []


def test_a_cluster_at_format_1_is_told_to_upgrade_and_can_then_go_back_to_before_it(
    sakia, new_broker, new_directory, tmp_path, cleanup
):
    store = unpack(FIXTURES / "format-1/whole", tmp_path)
    operator = Operator(sakia, secured(new_broker(store, **STILL)).start(), store).login(ADMIN)
    admin = cleanup.enter_context(Session(operator.broker.address)).login()
    written, entry = admin.read("orders"), inspect(sakia, store)["last_slot"]
    admin.delete_topic("orders")
    for command in ("cut take a", "cut define a --every 1h --keep 1", "topic undelete orders"):
        assert "sakia feature upgrade" in operator.refusal(command)
    operator.run("feature upgrade")
    operator.run("topic undelete orders")
    assert admin.read("orders") == written
    fork(sakia, store, new_directory("child"), "--at-entry", str(entry))
    child = secured(new_broker(new_directory("child"), **STILL)).start()
    assert cleanup.enter_context(Session(child.address)).login().read("orders") == written
    operator.run("cut take a --pin")
    assert operator.cuts() == {"a@1": "pinned"}
    assert verify_cut(sakia, store, "a")["verdict"] == "sound"


@pytest.mark.full
@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("command", "limit"),
    [("take c{}", 1000), ("take c{} --pin", 200), ("define c{} --every 1h --keep 1", 100)],
    ids=["cuts", "pins", "definitions"],
)
def test_a_limit_refuses_one_more_until_a_cut_is_deleted(serve, connect, directory, command, limit):
    operator = serve(directory, **STILL)
    connect(operator.broker).create_topic("orders")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(operator.run, [f"cut {command.format(number)}" for number in range(limit)]))
    assert str(limit) in operator.refusal(f"cut {command.format(limit)}").replace(",", "")
    operator.run("cut delete c0")
    operator.run(f"cut {command.format(limit)}")
