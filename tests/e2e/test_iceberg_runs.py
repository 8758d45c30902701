"""Tables over many rounds: crashes, rivals, transactions, cuts, upkeep, and the ports of an export that follows."""

import json
import signal
from contextlib import closing

import pytest

from harness.batches import Record, batch, now_ms
from harness.broker import metric_in
from harness.export import added, files, refusal
from harness.iceberg import ICEBERG, catalog, clickhouse, metadata, needed, scan, stored, table, values, version
from harness.net import Port, http_get
from harness.proxy import Faults
from harness.rewind import Operator
from harness.transactor import Transactor
from harness.wait import wait_for

BOTH = "left,right"
FOLLOW = ("--follow", "--interval", "10ms")


def both(target, **arguments):
    return [values(table(target, name), **arguments) for name in BOTH.split(",")]


def entries(target):
    return [table(target, name).current_snapshot().summary["sakia.entry"] for name in BOTH.split(",")]


@pytest.fixture
def pair(client):
    for name in BOTH.split(","):
        client.create_topic(name, 2)


@pytest.mark.parametrize("fault", ["dropped_put", "held_put"])
def test_a_kill_at_any_write_loses_and_repeats_nothing(start_export, client, pair, bucket, proxy, fault):
    """A held PUT lands after the run that follows the kill, and a dropped one never."""
    expected = []
    for step in [".parquet", "-1-small0.avro", "-0.avro", "left/metadata/v", "right/metadata/v"]:
        expected += [step.encode(), b"after"]
        for name in BOTH.split(","):
            client.append(name, expected[-2])
        waiting = proxy.count(fault)
        proxy.faults = Faults(**{fault: step})
        killed = start_export(*ICEBERG, into=bucket.through(proxy.address), topic=BOTH)
        wait_for(f"a PUT of {step}", lambda waiting=waiting: proxy.count(fault) > waiting)
        killed.close()
        for name in BOTH.split(","):
            client.append(name, b"after")
        start_export(into=bucket, topic=BOTH).report()
        assert stored(bucket, "right") == needed(bucket, "right")
        proxy.heal()
        assert both(bucket) == [expected, expected]
        assert len(set(entries(bucket))) == 1


def test_an_export_that_slept_until_its_version_was_deleted_harms_nothing(start_export, client, topic, bucket, proxy):
    expected = [b"first", b"second"]
    client.append(topic, expected[0])
    start_export(*ICEBERG, "--keep-snapshots", "2", into=bucket).report()
    client.append(topic, expected[1])
    proxy.faults = Faults(held_put="v2.metadata.json")
    sleeper = start_export(into=bucket.through(proxy.address))
    wait_for("a version to be offered", lambda: proxy.count("held_put"))
    for number in range(4):
        expected.append(b"%d" % number)
        client.append(topic, expected[-1])
        start_export(into=bucket).report()
    assert not bucket.keys("topic=events/metadata/v2.")
    proxy.heal()
    assert added(sleeper) == 0
    assert bucket.keys("topic=events/metadata/v2.")
    assert values(table(bucket)) == expected
    assert needed(bucket) <= stored(bucket)


def test_followers_that_race_through_faults_and_kills_export_each_record_once(
    start_export, client, pair, bucket, proxy
):
    proxy.faults = Faults(lost_reply=0.1, conflict=0.1)

    def follow():
        return start_export(*ICEBERG, *FOLLOW, "--keep-snapshots", "2", into=bucket.through(proxy.address), topic=BOTH)

    followers = [follow(), follow()]
    for number in range(15):
        before = version(bucket, "right")
        for name in BOTH.split(","):
            client.append(name, b"%d" % number, partition=number % 2)
        wait_for("another version", lambda before=before: version(bucket, "right") > before)
        if number % 4 == 3:
            assert followers[0].is_running(), followers[0].log
            followers.pop(0).close()
            followers.append(follow())
    for follower in followers:
        follower.close()
    start_export(into=bucket, topic=BOTH).report()
    assert both(bucket) == [client.values("left") + client.values("left", 1)] * 2


def test_a_transaction_is_in_all_the_tables_or_in_none(start_export, client, pair, lake):
    slow, quick, aborted = (Transactor(client, name, 2) for name in ("slow", "quick", "aborted"))
    slow.write("left", b"slow 1")
    aborted.write("right", b"aborted", partition=1)
    # A consumer would get its record in `right`, and not yet that in `left`.
    quick.write("left", b"quick")
    quick.write("right", b"quick")
    quick.commit()
    quick.write("right", b"quick again")
    report = start_export(*ICEBERG, topic=BOTH).report()
    assert both(lake) == [[b"quick"], [b"quick"]]
    assert entries(lake) == [str(each["entry"]) for each in report["tables"]] == entries(lake)[::-1]
    assert [each["unstable_offsets"] for each in report["topics"]] == [3, 2]

    slow.write("right", b"slow 2")
    aborted.abort()
    quick.commit()
    start_export(topic=BOTH).report()
    assert both(lake) == [[b"quick"], [b"quick", b"quick again"]]
    slow.commit()
    assert added(start_export(topic=BOTH)) == 2
    assert both(lake) == [[b"slow 1", b"quick"], [b"quick", b"quick again", b"slow 2"]]
    assert json.loads(table(lake, "left").current_snapshot().summary["sakia.offsets"]) == [4, 0]


def test_a_transaction_waits_in_every_table_for_its_scheduled_records(
    start_export, sakia, broker, directory, client, lake
):
    client.create_topic("left")
    client.create_topic("right", 1, {"delivery.mode": "scheduled"})
    writer = Transactor(client, "writer", 2)
    past = now_ms() - 60_000
    for name in BOTH.split(","):
        writer.write(name, Record(b"due", timestamp=past))
    writer.commit()
    writer.write("left", b"waits")
    writer.write("right", Record(b"due, but waits", timestamp=past))
    writer.write("right", Record(b"tomorrow", timestamp=now_ms() + 86_400_000))
    # Transactions of one millisecond wait together.
    began = now_ms()
    wait_for("the clock to move", lambda: now_ms() > began + 1)
    writer.commit()
    client.append("left", b"plain")
    for _ in range(2):
        start_export(*ICEBERG, topic=BOTH).report()
        assert both(lake) == [[b"due", b"plain"], [b"due"]]
    Operator(sakia, broker, directory).run("topic config set right delivery.mode=immediate --yes")
    start_export(topic=BOTH).report()
    assert both(lake) == [[b"due", b"waits", b"plain"], [b"due", b"due, but waits", b"tomorrow"]]


def test_two_rounds_of_one_entry_are_told_apart(start_export, client, bucket):
    """Records come due with no new entry."""
    for name in BOTH.split(","):
        client.create_topic(name, 1, {"delivery.mode": "scheduled"})
    writer = Transactor(client, "writer", 2)
    due_ms = now_ms() + 3000
    for name in BOTH.split(","):
        writer.write(name, Record(b"soon", timestamp=due_ms))
    writer.commit()
    start_export(*ICEBERG, into=bucket, topic=BOTH).report()
    wait_for("the records to be due", lambda: now_ms() > due_ms + 1000)
    start_export(into=bucket, topic=BOTH).report()
    rounds = {}
    for name in BOTH.split(","):
        read = table(bucket, name)
        for each in read.snapshots():
            rounds.setdefault(each.summary["sakia.round"], []).append(values(read, snapshot_id=each.snapshot_id))
    assert all(len(found) == 2 and found[0] == found[1] for found in rounds.values()), rounds
    assert rounds[max(rounds)] == [[b"soon"]] * 2


def test_a_damaged_file_stops_only_its_own_merge(start_export, client, topic, lake):
    def write(*days):
        client.produce(topic, batch(*(Record(b"v", timestamp=day * 86_400_000) for day in days)))

    write(1, 2)
    start_export(*ICEBERG).report()
    damaged = files(lake)[0]
    lake.write(damaged, bytes(len(lake.read(damaged))))
    write(1, 2)
    exporter = start_export()
    assert added(exporter) == 2
    assert f"{damaged} in the target is damaged, and its table needs it" in exporter.log
    assert sorted(task.file.record_count for task in table(lake).scan().plan_files()) == [1, 1, 2]


def test_a_cut_tags_the_snapshots_and_they_outlive_the_others(
    start_export, sakia, broker, directory, client, pair, lake
):
    operator = Operator(sakia, broker, directory)
    late = Transactor(client, "late", 2)
    late.write("left", b"open at the cut")
    client.append("left", b"before")
    for name in ("early", "nightly"):
        operator.run(f"cut take {name}")
        client.append("right", name.encode())
    late.commit()
    for _ in range(2):
        start_export(*ICEBERG, "--to-cut", "nightly", "--keep-snapshots", "2", topic=BOTH).report()
    assert version(lake, "left") == 1
    assert entries(lake) == [str(operator.ask("cut show nightly")["entry"])] * 2
    assert "beyond cut early@1" in refusal(start_export("--to-cut", "early", topic=BOTH))
    operator.run("cut take nightly")
    start_export("--to-cut", "nightly", topic=BOTH).report()
    for _ in range(9):
        client.append("left", b"later")
        start_export(topic=BOTH).report()

    def tagged(tag):
        reads = [table(lake, name) for name in BOTH.split(",")]
        return [values(read, snapshot_id=read.snapshot_by_name(tag).snapshot_id) for read in reads]

    assert tagged("nightly@1") == [[b"before"], [b"early"]]
    assert tagged("nightly") == tagged("nightly@2") == [[b"open at the cut", b"before"], [b"early", b"nightly"]]
    assert len(metadata(lake, "right")["snapshots"]) == 4
    assert stored(lake, "left") == needed(lake, "left")


def test_records_that_went_before_they_were_exported_are_reported(start_export, client, topic, lake):
    client.append(topic, b"0")
    start_export(*ICEBERG).report()
    client.append(topic, b"1", b"2", b"3")
    client.try_delete_records(topic, 3)
    for is_news in (True, False):
        exporter = start_export()
        assert exporter.report()["missed"] == [{"topic": topic, "partition": 0, "first_offset": 1, "last_offset": 2}]
        assert ("offsets 1 to 2 of partition 0 of events were removed" in exporter.log) == is_news
    assert scan(table(lake), "offset") == [(0,), (3,)]


def test_a_table_keeps_few_files_and_its_readers_keep_theirs(start_export, client, topic, lake):
    follower = start_export(*ICEBERG, *FOLLOW, "--keep-snapshots", "10")
    readers = []
    for number in range(40):
        client.append(topic, b"%d" % number)
        wait_for("the round", lambda number=number: follower.log.count("exported") > number)
        readers.append(table(lake))
        oldest = max(0, number - 9)
        assert values(readers[oldest]) == [b"%d" % each for each in range(oldest + 1)]
    follower.send_signal(signal.SIGTERM)
    assert added(follower) == 40
    assert "warning" not in follower.log
    assert len(readers[-1].inspect.files()) < 12 and len(readers[-1].inspect.manifests()) == 1
    # With no upkeep, 40 rounds would leave 160.
    assert len(lake.keys()) < 120
    assert clickhouse(lake, "SELECT count(), sum(toInt32(value)) FROM TABLE") == [[40, 780]]


def test_a_target_that_may_not_delete_still_gets_its_records(start_export, client, topic, bucket, proxy):
    proxy.faults = Faults(denied="^(DELETE|POST) ")
    for _ in range(3):
        client.append(topic, b"kept")
        exporter = start_export(*ICEBERG, "--keep-snapshots", "2", into=bucket.through(proxy.address))
        assert added(exporter) == 1
    assert "cannot merge or delete the old files of topic=events" in exporter.log


def test_the_catalog_serves_whole_rounds_to_its_token_and_changes_nothing(
    start_export, sakia, broker, directory, client, pair, store, bucket, lake, cleanup, tmp_path
):
    from pyiceberg.exceptions import ForbiddenError, NoSuchNamespaceError, NoSuchTableError, UnauthorizedError

    into = bucket if store is bucket else lake
    address = str(cleanup.enter_context(closing(Port())))
    flags = [*ICEBERG, *FOLLOW, "--catalog-listen", address]
    assert "the catalog needs a token" in refusal(start_export(*flags, into=into, topic=BOTH))
    (tmp_path / "token").write_bytes("\ufeffsesame\r\n".encode())
    client.append("left", b"one")
    follower = start_export(*flags, "--catalog-token-file", str(tmp_path / "token"), into=into, topic=BOTH)
    wait_for("the first round", lambda: "exported" in follower.log)

    with pytest.raises(UnauthorizedError):
        catalog(address, "guess", into)
    assert http_get(address, "/v1/namespaces/kafka/tables/left")[0] == 401
    rest = catalog(address, "sesame", into)
    assert (rest.list_namespaces(), rest.list_namespaces("kafka")) == ([("kafka",)], [])
    assert rest.list_tables("kafka") == [("kafka", "left"), ("kafka", "right")]
    assert rest.namespace_exists("kafka") and rest.table_exists("kafka.left") and not rest.table_exists("kafka.other")
    with pytest.raises(NoSuchTableError):
        rest.load_table("kafka.other")
    with pytest.raises(NoSuchNamespaceError):
        rest.list_tables("other")
    left = rest.load_table("kafka.left")
    assert values(left) == [b"one"]
    with pytest.raises((ForbiddenError, NotImplementedError)):
        rest.drop_table("kafka.left")
    client.append("left", b"two")
    wait_for("the next round", lambda: values(left.refresh()) == [b"one", b"two"])
    assert rest.load_table("kafka.right").current_snapshot().summary["sakia.entry"] == entries(into)[0]
    Operator(sakia, broker, directory).run("cut take nightly")
    start_export("--to-cut", "nightly", into=into, topic=BOTH).report()
    wait_for("another export's tag", lambda: "nightly" in left.refresh().refs())
    assert "sesame" not in follower.log


@pytest.mark.parametrize("kind", ["parquet", "iceberg"])
def test_the_metrics_warn_while_retention_nears_what_is_not_exported(
    start_export, client, bucket, proxy, cleanup, kind
):
    hour_ms = 3_600_000
    client.create_topic("aged", 1, {"retention.ms": str(10 * hour_ms)})
    client.create_topic("sized", 1, {"retention.bytes": "100000"})
    address = str(cleanup.enter_context(closing(Port())))
    flags = ["--format", kind, *FOLLOW, "--metrics-listen", address]
    start_export(*flags, into=bucket.through(proxy.address), topic="aged,sized")

    def metric(name, topic):
        return metric_in(http_get(address, "/metrics")[1], f"sakia_export_{name}", topic=topic)

    client.append("aged", b"first")
    wait_for("the first round", lambda: metric("records_total", "aged") == 1)
    proxy.faults = Faults(refused_puts=True)
    client.produce("aged", batch(Record(b"old", timestamp=now_ms() - 6 * hour_ms)))
    client.append("sized", bytes(80_000))
    wait_for("the lag", lambda: metric("lag_offsets", "sized") == 1)
    assert metric("retention_used_ratio", "aged") == pytest.approx(0.6, abs=0.02)
    assert metric("retention_used_ratio", "sized") == pytest.approx(0.8, abs=0.02)
    proxy.heal()
    wait_for("the export to catch up", lambda: metric("retention_used_ratio", "aged") == 0)
    assert (metric("records_total", "aged"), metric("missed_offsets", "aged")) == (2, 0)
