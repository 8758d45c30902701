"""`sakia fork`: a cluster that reads its parent's objects."""

import shutil
from contextlib import closing
from dataclasses import replace

import pytest
from test_fixtures import FIXTURES, unpack
from test_restore import moment
from test_storage_pages import COUNT, SIZE

from fixtures.schemas import served_schemas
from harness import groups
from harness.archive import credentials, documented_policy, fork, pins, restore, verify
from harness.batches import Record, batch, now_ms
from harness.clock import DAY_S
from harness.contents import served
from harness.export import Exporter, rows
from harness.fleet import ask_until, findings
from harness.forks import MARKS, WRITTEN, doctor, on_store, wait_note
from harness.logins import ADMIN, Refused, Session, secured
from harness.proxy import Faults
from harness.registry import WITH_REGISTRY, Registry, avro
from harness.rewind import BUCKET_IF_FULL, EAGER, Operator, erase, objects, values
from harness.storage import STILL, anywhere, inspect, value_at, wait_paged, wait_tiered
from harness.stores import Bucket, Directory, Minio
from harness.transactor import Transactor
from harness.wait import poll, wait_for


def test_a_fork_copies_no_record_and_never_changes_its_parents_objects(
    sakia, serve, connect, write_parent, store, child
):
    write_parent(store)
    before = objects(store)
    plan = fork(sakia, store, child, "--dry-run")
    assert (plan["copy"], child.keys(), objects(store)) == (None, [], before)

    report = fork(sakia, store, child)
    copy = report["copy"]
    assert report == {**plan, "copy": copy}
    assert (copy["pin"], copy["detached"]) == (f"fork-{copy['cluster_id']}", False)
    assert copy["written_bytes"] < 10_000 < len(WRITTEN[1]) < copy["shared_bytes"]
    assert not any(anywhere(child, mark) for mark in MARKS)
    pinned = objects(store)
    assert pinned.items() >= before.items()
    assert {key.split("/")[0] for key in pinned.keys() - before.keys()} == {"floors", "checkpoints"}
    (pin,) = pins(sakia, store).values()
    assert (pin["name"], pin["entry"], pin["expires_ms"]) == (copy["pin"], report["entry"], None)
    assert child.url in pin["holder"] and pin["size_bytes"] > len(WRITTEN[1]) and pin["extra_bytes"] == 0
    assert verify(sakia, child)["read"]["size_bytes"] > len(WRITTEN[1])

    operator = serve(child)
    client = connect(operator.broker)
    assert client.call("Metadata", 12, topics=[]).cluster_id == copy["cluster_id"] != report["source_cluster_id"]
    assert client.append("orders", b"the fork's own") == 3
    wait_tiered(operator.broker, "orders")
    assert values(operator.broker, "orders") == [*WRITTEN, b"the fork's own"]
    shown = operator.ask("fork show")
    assert (shown["parents"], shown["entry"], shown["state"]) == ([store.url], report["entry"], "attached")
    wait_for("the gauge", lambda: operator.broker.metric("sakia_fork_attached") == 1)
    wait_note(sakia, operator.broker, "fork-attached")
    client.delete_topic("orders")
    operator.collect()
    assert objects(store) == pinned
    assert verify(sakia, child)["verdict"] == verify(sakia, store)["verdict"] == "sound"
    assert values(serve(store).broker, "orders") == WRITTEN


def test_a_fork_has_the_groups_schemas_users_and_acls_of_its_moment_and_its_own_members(
    sakia, new_broker, directory, new_directory, cleanup
):
    def start(store):
        broker = secured(new_broker(store, **EAGER, **WITH_REGISTRY)).start()
        return broker, cleanup.enter_context(Session(broker.address)).login(), Registry.of(broker).login(ADMIN)

    parent, admin, registry = start(directory)
    admin.create_topic("orders", 1, {"retention.ms": "86400000"})
    admin.append("orders", b"first", b"second")
    groups.HandMember(admin, "billing").settle_alone().commit("orders", 1)
    admin.add_user("alice", "Read Topic orders")
    schema_id = registry.register("orders-value", avro(id="long"))
    then = moment()
    admin.append("orders", b"too late")
    admin.add_user("bob")
    admin.grant("alice", "Write Topic orders")
    registry.register("late-value", avro(id="int"))

    report = fork(sakia, directory, new_directory("child"), "--at", then)
    assert (report["groups"], report["schemas"], [each["topic"] for each in report["topics"]]) == (1, 1, ["orders"])
    broker, forked, registry = start(new_directory("child"))
    assert (list(forked.brokers().values()), list(admin.brokers().values())) == ([broker.address], [parent.address])
    assert forked.settings("orders")["retention.ms"] == "86400000"
    assert groups.committed(forked, "billing") == {("orders", 0): 1}
    assert groups.describe(forked, "billing").group_state == "Empty"
    assert registry.versions() == {("orders-value", 1): schema_id}
    alice, bob = (cleanup.enter_context(Session(broker.address)) for _ in range(2))
    assert alice.login("alice").values("orders") == [b"first", b"second"]
    assert alice.try_produce("orders", batch(b"denied")).error_code == Refused.TOPIC
    assert bob.try_login("bob").error_code == Refused.LOGIN
    assert forked.append("orders", b"in the fork") == 2
    assert admin.values("orders") == [b"first", b"second", b"too late"]


def test_a_fork_serves_all_that_a_restored_copy_does(sakia, new_broker, new_directory, tmp_path):
    """The fixture has every kind of state, with pages, markers that are in no object, and entries below the floor."""
    parent, contents = unpack(FIXTURES / "format-2/collected", tmp_path), []
    for make in (restore, fork):
        make(sakia, parent, new_directory(make.__name__))
        broker = secured(new_broker(new_directory(make.__name__), **STILL, **WITH_REGISTRY)).start()
        contents.append({**served(broker), "cluster_id": None, "schemas": served_schemas(broker)})
        assert verify(sakia, new_directory(make.__name__))["verdict"] == "sound"
    assert contents[0] == contents[1]


def test_a_fork_goes_to_just_before_a_record_or_the_end_of_its_transaction(
    sakia, serve, connect, directory, new_directory
):
    client = connect(serve(directory).broker)
    for topic in ("orders", "other"):
        client.create_topic(topic)
    client.append("orders", b"good")
    poison = client.append("orders", b"poison")
    transactor = Transactor(client, "bad-deploy", 2)
    transactional = transactor.write("orders", b"transactional poison")
    client.append("other", b"while it was open")
    transactor.commit()
    client.append("other", b"too late")

    for offset, expected in [
        (poison, [[b"good"], []]),
        (transactional, [[b"good", b"poison"], [b"while it was open"]]),
    ]:
        target = new_directory(f"before-{offset}")
        fork(sakia, directory, target, "--before-record", f"orders:0:{offset}")
        broker = serve(target).broker
        assert [values(broker, topic) for topic in ("orders", "other")] == expected


def test_the_tools_read_through_a_fork_and_a_topic_that_is_deleted_there_comes_back(
    sakia, serve, connect, write_parent, directory, new_directory
):
    child, lake, salvaged = map(new_directory, ("child", "lake", "salvaged"))
    write_parent(directory)
    fork(sakia, directory, child)
    assert inspect(sakia, child)["topics"][0]["offsets"] == len(WRITTEN)
    Exporter(sakia, child, lake, "--topic", "orders").report()
    assert rows(lake, "offset") == [(0,), (1,), (2,)]
    assert restore(sakia, child, salvaged, "--salvage")["dropped"] == []
    operator = serve(child, **STILL)
    operator.run("topic delete orders")
    operator.run("topic undelete orders")
    assert values(operator.broker, "orders") == values(serve(salvaged).broker, "orders") == WRITTEN


def test_a_fork_has_a_grace_period(sakia, serve, connect, directory, new_directory):
    client = connect(serve(directory, **STILL).broker)
    client.create_topic("old")
    client.produce("old", batch(Record(b"past its retention", timestamp=now_ms() - 10 * DAY_S * 1000)))
    fork(sakia, directory, new_directory("child"))
    operator = serve(new_directory("child"))
    operator.collect()
    assert values(operator.broker, "old") == [b"past its retention"]
    assert 6 * DAY_S * 1000 < operator.ask("grace show")["left_ms"] <= 7 * DAY_S * 1000
    operator.run("grace end")
    poll("retention", lambda: values(operator.broker, "old") == [])


@pytest.mark.parametrize("store", BUCKET_IF_FULL, indirect=True)
def test_a_fork_reads_and_keeps_what_lies_in_its_parents_wal_store(
    sakia, serve, write_parent, store, child, new_directory
):
    wal = new_directory("fast")
    write_parent(store, wal_store=wal.url)
    assert anywhere(wal, MARKS[1]) and not anywhere(store, MARKS[1])
    fork(sakia, store, child)
    parent = serve(store)
    parent.run("topic delete orders")
    parent.collect()
    assert parent.broker.stop() == 0
    on_store(sakia, store, "wal", "move", "--back")
    parent.broker.start()
    parent.collect()

    assert verify(sakia, child)["verdict"] == "sound"
    assert values(serve(child, **STILL).broker, "orders") == WRITTEN
    on_store(sakia, child, "fork", "detach")
    poll("the WAL store's release", lambda: store.keys("moves/released/"))
    shutil.rmtree(wal.path)
    assert verify(sakia, child)["verdict"] == "sound"


def test_paged_logs_are_shared_kept_trimmed_and_detached(sakia, serve, connect, directory, new_directory):
    parent, child = serve(directory, tier_interval="50ms"), new_directory("child")
    client, written = connect(parent.broker), [value_at(0, offset, SIZE) for offset in range(COUNT)]
    client.create_topic("long")
    for value in written:
        client.append("long", value)
        wait_tiered(parent.broker, "long")
    wait_paged(parent.broker, COUNT)
    copy = fork(sakia, directory, child)["copy"]
    assert copy["written_bytes"] < SIZE and copy["shared_bytes"] > COUNT * SIZE
    client.delete_topic("long")
    parent.collect()

    operator = serve(child)
    assert values(operator.broker, "long") == written
    assert connect(operator.broker).try_delete_records("long", 40).low_watermark == 40
    operator.run("fork detach")
    wait_for("the parent's segments to go", lambda: not directory.keys("segments/"))
    operator.broker.crash_and_restart()
    assert values(operator.broker, "long") == written[40:]
    assert verify(sakia, child)["verdict"] == "sound"
    operator.run("topic delete long")
    operator.collect()
    wait_for("the copies to go", lambda: not child.keys("segments/"))


@pytest.mark.full
def test_a_fork_in_another_account_reads_its_parent_by_a_profile_that_cannot_write_there(
    sakia, new_broker, write_parent, bucket, cleanup, tmp_path
):
    (tmp_path / "other").mkdir()
    child = Bucket.create(cleanup.enter_context(closing(Minio("minio", tmp_path / "other"))).address)
    write_parent(bucket)
    profiles = ""
    for name, store, writes in [("child", child, True), ("parent", bucket, False)]:
        keys = {"endpoint_url": f"http://{store.minio}", **credentials(store.minio, documented_policy(store, writes))}
        profiles += f"[profile {name}]\n" + "".join(f"{key.lower()} = {value}\n" for key, value in keys.items())
    (tmp_path / "aws").write_text(profiles)
    config = {"AWS_CONFIG_FILE": str(tmp_path / "aws")}

    pin = fork(sakia, bucket, child, "--into-profile", "child", "--parent-profile", "parent", **config)["copy"]["pin"]
    assert verify(sakia, child, **config)["verdict"] == "sound"
    assert "parent" in str(verify(sakia, child, code=2))
    broker = new_broker(child, **EAGER)
    broker.environment |= config
    assert values(broker.start(), "orders") == WRITTEN

    # The brokers can copy, but someone with more rights must release the pin.
    operator = Operator(sakia, broker, child)
    assert f"sakia pin release {pin}" in operator.refusal("fork detach")
    ask_until(sakia, lambda report: "rewind-failing" in findings(report), *doctor(broker))
    on_store(sakia, bucket, "pin", "release", pin)
    poll("the detach to end", lambda: operator.ask("fork show")["state"] == "detached")
    erase(bucket)
    assert verify(sakia, child)["verdict"] == "sound"


@pytest.mark.parametrize(
    "step",
    [
        *("prefix/floors/", "child/checkpoints/"),
        *(pytest.param(step, marks=pytest.mark.full) for step in ("checkpoints/pinned/", "child/cluster")),
    ],
)
def test_an_interrupted_fork_is_not_served_and_the_same_command_finishes_it(
    sakia, new_broker, serve, write_parent, bucket, proxy, step
):
    write_parent(bucket)
    child = replace(bucket, prefix="child")
    proxy.faults = Faults(dropped_put=step)
    words = ("fork", "--store", bucket.url, "--into", child.url)
    with sakia.spawn(*words, environment=bucket.through(proxy.address).environment) as process:
        wait_for(f"a PUT of {step}", lambda: proxy.count("dropped_put"))
        process.kill()
    if child.keys():
        assert "has not finished" in new_broker(child).refused_start().stderr

    if pins(sakia, bucket):
        assert "--pin-for" in fork(sakia, bucket, child, "--pin-for", "1h", code=2)
    pin = fork(sakia, bucket, child)["copy"]["pin"]
    assert list(pins(sakia, bucket)) == [pin]
    assert "holds a cluster" in fork(sakia, bucket, child, code=2)
    assert values(serve(child).broker, "orders") == WRITTEN


def test_bad_input_is_refused_and_leaves_no_pin(sakia, serve, write_parent, directory, new_directory):
    target = new_directory("target")
    assert directory.url in fork(sakia, directory, target, code=2)
    write_parent(directory)
    before = objects(directory)
    for flags, reason in [
        (["--at", "1h ago"], "reaches from"),
        (["--at-entry", "9999"], "reaches from"),
        (["--topic", "odrers"], "odrers"),
        (["--before-record", "orders:0:3"], "orders"),
        (["--before-record", "orders"], "TOPIC:PARTITION:N"),
        (["--pin-for", "soon"], "soon"),
        (["--pin-for", "0s"], "--pin-for"),
        (["--parent-profile", "other"], "s3://"),
    ]:
        assert reason in fork(sakia, directory, target, *flags, code=2), flags
    for inside in (directory, Directory(directory.path / "segments")):
        assert "overlap" in fork(sakia, directory, inside, code=2)
    assert target.keys() == []
    target.path.mkdir(exist_ok=True)
    target.write("notes.txt", b"mine")
    assert "notes.txt" in fork(sakia, directory, target, code=2)
    assert (objects(directory), target.keys()) == (before, ["notes.txt"])

    assert "fork" in serve(directory).refusal("fork detach")
    outcome = sakia.run("fork", "detach", "--store", directory.url)
    assert outcome.code != 0 and "fork" in outcome.stderr


def test_a_fork_finds_a_parent_that_was_named_by_a_relative_path(sakia, serve, write_parent, directory, new_directory):
    write_parent(directory)
    assert sakia.run("fork", "--store", f"./{directory.path.name}", "--into", "child").code == 0
    assert values(serve(new_directory("child")).broker, "orders") == WRITTEN
