"""No single wall clock expires anything, stops a time-out or refuses a record (R14)."""

import json
import time
from datetime import UTC, datetime

import pytest
from test_features import old_store
from test_upgrade import release

from harness.archive import restore, verify
from harness.batches import Record, batch, now_ms
from harness.clock import DAY_S, HOUR_S, YEAR_S, Clock
from harness.cluster import Cluster
from harness.fleet import ask_until, at, findings
from harness.groups import commit, committed
from harness.logins import Session, errors_in, secured
from harness.storage import wait_tiered
from harness.transactor import Transactor, stable_offset
from harness.wait import wait_for
from harness.wire import Error

__all__ = ["old_store", "release"]

BROKER = 4
BUSY = {"tier_interval": "1s"}
STAMPED = {"message.timestamp.type": "LogAppendTime"}
#: Far less than any error of a clock here, and more than a busy machine adds.
MINUTE_MS = 60_000


@pytest.fixture(autouse=True)
def faketime(need):
    need("faketime")


def stamp_error_ms(client):
    answer = client.try_produce("appended", batch(b"now"))
    assert answer.error_code == Error.NONE
    return abs(answer.log_append_time_ms - now_ms())


def times_out_a_transaction(client):
    client.create_topic("open")
    Transactor(client, "abandoned", 1, timeout_ms=2000).write("open", b"never committed")
    wait_for("the transaction to time out", lambda: stable_offset(client, "open") == 2)


def wait_for_retention(client, name, partitions=1):
    """Every broker has judged all its partitions by the time that a later topic has expired twice."""
    client.create_spread_topic(name, partitions, {"retention.ms": "1"})
    for end in (1, 2):
        for partition in client.leaders(name):
            client.append(name, b"brief", partition=partition)
        wait_for("retention", lambda end=end: {client.offset(name, -2, each) for each in client.leaders(name)} == {end})


def hold_left_s(sakia, broker):
    shown = json.loads(sakia.run("history", "show", "--json", "-b", broker.address).stdout)
    return (shown["held_until_ms"] - now_ms()) / 1000


def said(sakia, broker, finding):
    report = ask_until(sakia, lambda report: finding in findings(report), "doctor", *at(broker))
    assert broker.metric("sakia_finding", id=finding) == 1
    assert finding in broker.log
    return json.dumps(next(check for check in report["checks"] if check["id"] == finding))


def restored_values(sakia, new_broker, store, copy, time_ms):
    restore(sakia, store, copy, "--at", datetime.fromtimestamp(time_ms / 1000, UTC).isoformat())
    broker = secured(new_broker(copy)).start()
    with Session(broker.address).login() as client:
        return client.values("timed"), stamp_error_ms(client)


def write_around_a_moment(client):
    window = {"name": "sakia.history.ms", "value": str(HOUR_S * 1000)}
    resource = {"resource_type": BROKER, "resource_name": "", "configs": [window]}
    assert not errors_in(client.call("IncrementalAlterConfigs", 1, resources=[resource]))
    # These records have this machine's time, which is long past to a broker that is ahead.
    client.create_topic("timed", 1, {"retention.ms": "-1"})
    client.append("timed", b"before")
    time.sleep(0.5)
    moment_ms = now_ms()
    time.sleep(0.5)
    client.append("timed", b"after")
    return moment_ms


def test_a_sequencer_ten_years_ahead_for_a_moment_leaves_no_trace(sakia, new_broker, store, connect):
    broker = new_broker(store, history="1s", **BUSY)
    clock = Clock(broker)
    client = connect(broker.start())
    client.create_topic("appended", 1, STAMPED)
    clock.set(10 * YEAR_S)
    client.send("CreateTopics", 5, topics=[{"name": "meanwhile", "num_partitions": 1, "replication_factor": -1}])
    wait_for("the broker to notice", lambda: "clock-wrong" in broker.log)
    clock.set(0)

    def after():
        with broker.connect() as client:
            return "meanwhile" in client.topics()

    wait_for("the entry", after)
    client = connect(broker)
    assert stamp_error_ms(client) < MINUTE_MS
    times_out_a_transaction(client)
    slot = broker.metric("sakia_journal_slot")
    wait_for("garbage collection", lambda: (broker.metric("sakia_floor_slot") or 0) >= slot)
    assert "ahead of the cluster's" in said(sakia, broker, "clock-wrong")


def test_a_broker_eight_days_ahead_follows_and_leads_and_expires_nothing(sakia, new_broker, directory, connect):
    right, wrong = new_broker(directory, **BUSY), new_broker(directory, **BUSY)
    Clock(wrong, 8 * DAY_S)
    client = connect(right.start())
    client.create_topic("appended", 1, STAMPED)
    client.create_topic("fresh")
    client.append("fresh", *[b"kept"] * 600)
    assert commit(client, "readers", "fresh", 7) == Error.NONE
    assert sakia.run("history", "hold", "--for", "12h", "-b", right.address).code == 0
    wrong.start()
    Cluster([right, wrong]).wait_settled()
    history = [Record(b"1", b"a"), Record(b"2", b"a"), Record(None, b"b")]
    tables = {
        "lagging": {"segment.ms": "1", "min.compaction.lag.ms": str(HOUR_S * 1000)},
        "prompt": {"segment.ms": "1"},
        "recent": {"segment.ms": str(HOUR_S * 1000)},
    }
    places = []
    for name, settings in tables.items():
        client.create_spread_topic(name, 2, {"cleanup.policy": "compact", **settings})
        places.append((name, min(index for index, at in client.leaders(name).items() if at == wrong.address)))
        for record in history:
            connect(wrong).produce(name, batch(record), places[-1][1])
    assert "8days ahead" in said(sakia, wrong, "clock-wrong")

    assert right.stop() == 0
    wait_for("the takeover", wrong.is_sequencer)
    client = connect(wrong)
    wait_for("compaction", lambda: client.read(*places[1]) == history[1:])
    wait_for_retention(client, "brief")
    assert [client.read(*place) for place in places] == [history, history[1:], history]
    assert len(client.values("fresh")) == 600
    assert committed(client, "readers") == {("fresh", 0): 7}
    assert 11 * HOUR_S < hold_left_s(sakia, wrong) <= 12 * HOUR_S
    assert stamp_error_ms(client) < MINUTE_MS


def test_a_follower_two_hours_behind_takes_good_records_and_refuses_bad_ones(broker, new_broker, directory, connect):
    behind = new_broker(directory)
    Clock(behind, -2 * HOUR_S)
    client = connect(behind.start())
    client.create_spread_topic("events", 2)
    partition = min(index for index, at in client.leaders("events").items() if at == behind.address)
    assert client.append("events", b"good", partition=partition) == 0
    early = batch(Record(b"bad", timestamp=now_ms() + 2 * HOUR_S * 1000))
    assert client.try_produce("events", early, partition).error_code == Error.INVALID_TIMESTAMP


@pytest.mark.parametrize("at_format_1", [False, True])
def test_a_gap_with_no_witness_ages_nothing(sakia, new_broker, directory, request, cleanup, tmp_path, at_format_1):
    store = request.getfixturevalue("old_store") if at_format_1 else directory
    broker = secured(new_broker(store, **BUSY))
    # The fixture is of the year 2100.
    start_s = int(datetime(2100, 1, 10, tzinfo=UTC).timestamp() - time.time()) if at_format_1 else 0
    clock = Clock(broker, start_s)
    client = cleanup.enter_context(Session(broker.start().address)).login()
    client.create_topic("fresh")
    client.produce("fresh", batch(Record(b"kept", timestamp=now_ms() + start_s * 1000)))
    assert broker.stop() == 0

    clock.set(start_s + 8 * DAY_S)
    client = cleanup.enter_context(Session(broker.start().address)).login()
    client.create_topic("appended", 1, STAMPED)
    ahead_ms = (start_s + 8 * DAY_S) * 1000
    moment_ms = write_around_a_moment(client) + ahead_ms
    wait_for_retention(client, "brief")
    assert client.values("fresh") == [b"kept"]
    assert broker.metric("sakia_clock_unproven_seconds") >= 8 * DAY_S
    assert abs(stamp_error_ms(client) - ahead_ms) < MINUTE_MS
    assert broker.stop() == 0
    copy = type(directory)(tmp_path / "copy")
    assert restored_values(sakia, new_broker, store, copy, moment_ms)[0] == [b"before"]


@pytest.mark.parametrize("at_format_1", [False, True])
def test_what_a_clock_that_was_behind_stamped_outlives_its_correction(
    new_broker, directory, request, cleanup, at_format_1
):
    broker = secured(new_broker(request.getfixturevalue("old_store") if at_format_1 else directory, **BUSY))
    start_s = int(datetime(2100, 1, 10, tzinfo=UTC).timestamp() - time.time())
    clock = Clock(broker, start_s)
    cleanup.enter_context(Session(broker.start().address)).login().create_topic("appended", 1, STAMPED)
    for error_s, value in [(-30 * DAY_S, b"stamped as old"), (0, b"stamped right")]:
        assert broker.stop() == 0
        clock.set(start_s + error_s)
        client = cleanup.enter_context(Session(broker.start().address)).login()
        client.append("appended", value)
    wait_for_retention(client, "brief")
    assert client.values("appended") == [b"stamped as old", b"stamped right"]


def test_downtime_that_the_store_witnesses_ages_records(new_broker, bucket, connect):
    broker = new_broker(bucket, **BUSY)
    # S3 refuses a request that is dated more than a quarter of an hour off.
    clock = Clock(broker, -600)
    client = connect(broker.start())
    client.create_topic("old", 1, {"retention.ms": "300000"})
    client.produce("old", batch(Record(b"old", timestamp=now_ms() - 600_000)))
    assert broker.stop() == 0
    clock.set(0)
    client = connect(broker.start())
    wait_for("retention", lambda: client.offset("old", -2) == 1)
    assert broker.metric("sakia_clock_unproven_seconds") == 0


def test_a_journal_that_is_ahead_heals(sakia, new_broker, old_store, directory, cleanup):
    """The last release wrote this journal in the year 2100."""
    broker = secured(new_broker(old_store, **BUSY)).start()
    client = cleanup.enter_context(Session(broker.address)).login()
    client.create_topic("appended", 1, STAMPED)
    assert stamp_error_ms(client) < MINUTE_MS
    times_out_a_transaction(client)
    assert "sakia feature upgrade" in said(sakia, broker, "journal-time-off")

    upgrade = {"feature": "sakia.format", "max_version_level": 2, "upgrade_type": 1}
    assert client.call("UpdateFeatures", 2, timeout_ms=30_000, feature_updates=[upgrade]).error_code == Error.NONE
    ask_until(sakia, lambda report: "journal-time-off" not in findings(report), "doctor", *at(broker))
    moment_ms = write_around_a_moment(client)
    assert broker.stop() == 0
    verify(sakia, old_store)
    values, error_ms = restored_values(sakia, new_broker, old_store, directory, moment_ms)
    assert (values, error_ms < MINUTE_MS) == ([b"before"], True)


@pytest.mark.full
def test_a_wrong_clock_beside_the_last_release_expires_nothing(sakia, release, new_broker, directory, connect):
    old, new = new_broker(directory, **BUSY), new_broker(directory, **BUSY)
    old.binary = release.binary
    Clock(new, 8 * DAY_S)
    client = connect(old.start())
    client.create_topic("appended", 1, STAMPED)
    client.create_topic("fresh")
    client.append("fresh", b"kept")
    new.start()
    Cluster([old, new]).wait_settled()
    for leaving, staying in [(old, new), (new, old)]:
        assert leaving.stop() == 0
        wait_for("the takeover", staying.is_sequencer)
        client = connect(staying)
        wait_for_retention(client, f"brief-{leaving is old}")
        wait_tiered(staying, "fresh")
        assert client.values("fresh") == [b"kept"]
        assert stamp_error_ms(client) < MINUTE_MS
        times_out_a_transaction(client)
        client.delete_topic("open")
        leaving.start()
