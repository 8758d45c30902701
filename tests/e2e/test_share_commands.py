"""Share groups in `sakia group`, `sakia consume --share`, `sakia import` and `sakia fleet`."""

import json
import select
import signal
import subprocess
import time

import pytest
from test_fixtures import FIXTURES, unpack

from harness.batches import Record, batch
from harness.fleet import ask, ask_until, at, findings, render, verdicts
from harness.groups import commit
from harness.imports import wait_equal
from harness.shares import (
    ACCEPT,
    DEAD_LETTERS,
    FIRST_OFFSET,
    LOCK,
    REJECT,
    RELEASE,
    WORKERS,
    Worker,
    configure,
    counted,
    describe,
    numbers,
    prepare,
    progress,
    set_starts,
    wait_progress,
)
from harness.wait import DEADLINE_S, wait_for

WORK = f"consume events --share {WORKERS}"
#: A few of these fill a pipe.
LARGE = b"x" * 50_000


@pytest.fixture
def attempt(sakia, broker):
    return lambda command: sakia.run(*command.split(), "--bootstrap", broker.address)


@pytest.fixture
def run(attempt):
    """Runs a command that must succeed."""

    def succeed(command):
        outcome = attempt(command)
        assert outcome.code == 0, outcome.text
        return outcome

    return succeed


@pytest.fixture
def refusal(attempt):
    def fail(command):
        outcome = attempt(command)
        assert outcome.code != 0, outcome.text
        return outcome.stderr

    return fail


@pytest.fixture
def start(sakia, cleanup):
    """Starts a worker whose output is an unread pipe, or the given file."""

    def spawn(bootstrap, *flags, output=None):
        command = [sakia.binary, *WORK.split(), *flags, "--bootstrap", bootstrap]
        stdout = cleanup.enter_context(output.open("wb")) if output else subprocess.PIPE
        process = cleanup.enter_context(subprocess.Popen(command, stdout=stdout, stderr=subprocess.PIPE, env={}))
        cleanup.callback(process.kill)
        return process

    return spawn


def rows(outcome):
    return [line.split() for line in outcome.stdout.decode().splitlines()]


def wait_printing(process):
    assert select.select([process.stdout], [], [], DEADLINE_S)[0]


def test_a_share_group_is_shown_with_its_lag_and_changed_only_without_members(client, topic, worker, run, refusal):
    client.append(topic, *numbers(range(10)))
    worker.take(6)
    worker.acknowledge(ACCEPT, [0, 1, 4])
    assert rows(run("group list --lag"))[1:] == [[WORKERS, "Stable", "share", "7"]]
    described = rows(run("group describe workers"))
    assert described[:5] == [
        ["group:", WORKERS],
        ["state:", "Stable"],
        ["protocol:", "share"],
        ["assignor:", "simple"],
        ["lag:", "7"],
    ]
    assert described[6:8] == [
        ["TOPIC", "PARTITION", "START", "END", "LAG", "MEMBERS"],
        [topic, "0", "2", "10", "7", "1"],
    ]
    assert (described[-1][:2], described[-1][-1]) == ([worker.id, "harness"], "1")
    assert "stop its consumers" in refusal("group reset-offsets workers --to earliest")
    assert "stop its consumers" in refusal("group delete workers")

    worker.close()
    worker.leave()
    assert rows(run("group reset-offsets workers --to latest --dry-run"))[1] == [topic, "0", "2", "10"]
    assert progress(client) == {(topic, 0): (2, 7)}
    assert "forgets which later records are finished" in run("group reset-offsets workers --shift 0").stderr
    assert progress(client) == {(topic, 0): (2, 8)}
    assert "1 start offset of group workers, which will skip 3" in run("group reset-offsets workers --shift 3").stderr
    assert progress(client) == {(topic, 0): (5, 5)}
    assert "with 1 start offset in 1 topic" in run("group delete workers").stderr
    assert rows(run("group list"))[1:] == []


def test_a_worker_on_a_delay_queue_prints_only_what_is_due(client, run):
    prepare(client)
    client.create_topic("events", 1, {"delivery.mode": "scheduled"})
    for value, from_now_s in [(b"later", 3600), (b"due", -60)]:
        client.produce("events", batch(Record(value, timestamp=int(1000 * (time.time() + from_now_s)))))
    assert run(f"{WORK} --max 1").stdout == b"due\n"
    assert rows(run("group describe workers"))[-1] == ["events", "0", "0", "2", "0", "0"]


def test_a_new_group_says_that_it_begins_at_the_end_unless_it_is_put_elsewhere(broker, client, topic, run, start):
    client.append(topic, b"old", b"older")
    process = start(broker.address, "--max", "1")
    wait_for("the group to begin", lambda: rows(run("group list --lag"))[1:] == [[WORKERS, "Stable", "share", "0"]])
    client.append(topic, b"new")
    printed, said = process.communicate(timeout=DEADLINE_S)
    assert printed == b"new\n"
    assert b"begins at the end." in said
    run(said.decode().split("run: sakia ")[1])

    run("group reset-offsets placed --share --topic events --to 1")
    configure(client, {FIRST_OFFSET: "earliest"}, "configured")
    for group, value in [(WORKERS, b"old\n"), ("placed", b"older\n"), ("configured", b"old\n")]:
        outcome = run(f"consume events --share {group} --max 1")
        assert (outcome.stdout, outcome.stderr) == (value, "")


def test_a_worker_takes_no_more_than_it_prints_and_shows_the_delivery_count(client, topic, worker, run):
    client.append(topic, *numbers(range(1200)))
    worker.take(1)
    worker.acknowledge(RELEASE, [0])
    printed = [json.loads(line) for line in run(f"{WORK} --max 2 --format json").stdout.splitlines()]
    assert [(each["offset"], each["value"], each["delivery_count"]) for each in printed] == [(0, "0", 2), (1, "1", 1)]
    assert run(f"{WORK} --max 1100").stdout.split() == numbers(range(2, 1102))
    assert worker.take(98) == counted(range(1102, 1200))
    assert [member.member_id for member in describe(client).members] == [worker.id]
    assert "delivery_count" not in json.loads(run("consume events --max 1 --format json").stdout)


def test_records_that_could_not_be_written_are_released_at_once(broker, client, topic, worker, start):
    client.append(topic, *[LARGE] * 10)
    process = start(broker.address)
    wait_printing(process)
    process.stdout.close()
    assert process.wait(DEADLINE_S) == 0
    assert worker.fetch(max_wait_ms=0) == counted(range(10), 2)
    assert len(describe(client).members) == 1


@pytest.mark.parametrize("end", ["signal", "closed pipe"])
def test_an_idle_worker_leaves_cleanly(broker, client, topic, start, end):
    prepare(client)
    client.append(topic, b"job")
    process = start(broker.address)
    assert process.stdout.readline() == b"job\n"
    if end == "signal":
        process.send_signal(signal.SIGINT)
    else:
        process.stdout.close()
    assert process.wait(DEADLINE_S) == 0
    assert (describe(client).members, progress(client)) == ([], {(topic, 0): (1, 0)})


@pytest.mark.full
def test_a_slow_reader_keeps_its_records_beyond_their_lock(broker, client, topic, worker, start):
    configure(client, {LOCK: "4000"})
    client.append(topic, *[LARGE] * 10)
    process = start(broker.address, "--max", "10")
    wait_printing(process)
    assert not worker.fetch(max_wait_ms=6000)
    assert process.communicate(timeout=DEADLINE_S) == ((LARGE + b"\n") * 10, b"")
    assert progress(client) == {(topic, 0): (10, 0)}


def test_a_worker_says_when_it_was_too_late_to_accept(broker, client, topic, worker, start):
    configure(client, {LOCK: "1000", "share.renew.acknowledge.enable": "false"})
    client.append(topic, *[LARGE] * 10)
    process = start(broker.address, "--max", "10")
    wait_printing(process)
    assert worker.take(10) == counted(range(10), 2)
    assert b"10 printed records may be delivered again" in process.communicate(timeout=DEADLINE_S)[1]
    assert process.returncode == 0


def test_a_worker_accepts_after_a_crash_what_it_was_lent_before(broker, client, topic, connect, start):
    prepare(client)
    client.append(topic, *[LARGE] * 10)
    process = start(broker.address, "--max", "11")
    wait_printing(process)
    broker.crash_and_restart()
    client = connect(broker)
    client.append(topic, b"last")
    assert process.communicate(timeout=DEADLINE_S) == ((LARGE + b"\n") * 10 + b"last\n", b"")
    wait_progress(client, topic, 11, 0)


@pytest.mark.full
def test_workers_share_the_records_of_every_leader_and_follow_a_failure(sakia, cluster, connect, start, tmp_path):
    victim = cluster.follower()
    client = connect(cluster.sequencer())
    prepare(client, {LOCK: "5000"})
    partitions = range(client.create_spread_topic("events", 3))
    outputs = [tmp_path / name for name in ("first", "second")]
    processes = [start(cluster.bootstrap, output=output) for output in outputs]
    describing = ("group", "describe", WORKERS, "--bootstrap", cluster.bootstrap)
    wait_for("two members", lambda: [row[1:2] for row in rows(sakia.run(*describing))].count(["sakia"]) == 2)
    sent = []

    def send_and_wait(word):
        for index in partitions:
            sent.append(b"%s-%d" % (word, index))
            client.append("events", sent[-1], partition=index)
        wait_equal(lambda: {line for output in outputs for line in output.read_bytes().split()}, lambda: set(sent))

    send_and_wait(b"before")
    victim.kill()
    send_and_wait(b"after")
    processes[0].terminate()
    assert processes[0].wait(DEADLINE_S) == 0
    send_and_wait(b"alone")


def test_a_worker_ends_when_its_topic_is_deleted(broker, client, topic, start):
    prepare(client)
    client.append(topic, b"job")
    process = start(broker.address)
    assert process.stdout.readline() == b"job\n"
    client.delete_topic(topic)
    assert b'topic "events" was deleted' in process.communicate(timeout=DEADLINE_S)[1]
    assert (process.returncode, describe(client).members) == (1, [])


def test_mistakes_are_explained_and_change_nothing(client, topic, run, refusal):
    assert not set_starts(client, topic, {0: 0})
    assert commit(client, "billing", topic, 0) == 0
    for command, explanation in [
        ("consume events --share new --from earliest", "share.auto.offset.reset"),
        ("consume events --share new --isolation committed", "share.isolation.level"),
        ("consume events --share new --partition 0", "leave it out"),
        ("consume events --share new --group g", "cannot be used with"),
        ("consume nope --share new", 'topic "nope" does not exist'),
        ("consume events --share billing", "--group"),
        ("consume events --group workers", "--share"),
        ("group reset-offsets billing --share --to 0", "is a consumer group"),
        ("group reset-offsets new --share --to 0", "give --topic"),
        ("group reset-offsets new --share --topic events --shift 1", "no start offset"),
    ]:
        assert explanation in refusal(command), command
    run("group reset-offsets new --share --topic events --to 0 --dry-run")
    assert rows(run("group list"))[1:] == [["billing", "Empty", "classic"], [WORKERS, "Empty", "share"]]


def test_a_worker_says_that_an_old_cluster_must_be_upgraded(sakia, new_broker, tmp_path):
    broker = new_broker(unpack(FIXTURES / "format-1/collected", tmp_path)).start()
    with broker.connect() as client:
        client.create_topic("jobs")
    for command in ("consume jobs --share w", "group reset-offsets w --share --topic jobs --to 0"):
        outcome = sakia.run(*command.split(), "--bootstrap", broker.address)
        assert (outcome.code, "sakia feature upgrade" in outcome.stderr) == (1, True), outcome.text
        assert "begins at the end" not in outcome.stderr


@pytest.mark.full
def test_an_import_names_the_share_groups_that_it_leaves_behind(sakia, client, topic, worker, importer):
    client.append(topic, b"done", b"waiting")
    worker.acknowledge(ACCEPT, worker.take(1))
    assert commit(client, "billing", topic, 1) == 0
    note = 'these share groups are not carried over: "workers";'
    assert note in importer.run("start", "--topic", topic).stderr
    importer.catch_up(topic)
    assert importer.check(topic)["differences"] == []
    assert note in importer.run("promote", "--topic", topic).stderr
    listed = sakia.run("group", "list", "--lag", "--bootstrap", importer.broker.address)
    assert rows(listed)[1:] == [["billing", "Empty", "classic", "1"]]


@pytest.mark.full
def test_the_fleet_shows_a_queue_that_stalls_repeats_and_gives_up(sakia, broker, client, topic, need, tmp_path):
    need("chromium")
    group = "<b>workers"
    prepare(client, group=group)
    worker = Worker(client, topic, group).join()

    def shown():
        return json.loads(broker.get("/status.json")[1])["groups"]

    wait_for("the group to be surveyed", shown)
    client.append(topic, *numbers(range(20)))
    for _ in range(2):
        worker.acknowledge(RELEASE, worker.take(20))
    worker.take(20)
    worker.acknowledge(REJECT, [0])
    worker.acknowledge(ACCEPT, [1, 2])
    deliveries = {"all": 60, "repeated": 40, "given_up": 1}
    queue = {"lent": 17, "dead_letters_waiting": 0, "total": deliveries, "recent": deliveries}
    wait_equal(lambda: [(each["lag"], each["queue"]) for each in shown()], lambda: [(17, queue)])
    page = render(f"http://{broker.http_address}/", tmp_path / "page.png")
    cells = "".join(f'<td class="number">{number}</td>' for number in (1, 17, 17, 0, 60, 40, 1))
    assert f"<td>&lt;b&gt;workers</td>{cells}" in page

    faults = {"queue-stalled", "queue-redelivering", "queue-giving-up"}
    flags = ("--max-queue-stall", "1s", *at(broker))
    ask_until(sakia, lambda it: findings(it) >= faults, "doctor", "--for", "0s", *flags)
    why = ask_until(sakia, lambda it: findings(it) >= faults, "why", "group", group, *flags)
    assert "repeated 40 of its 60 deliveries" in str(why)
    assert verdicts(why)["not-committing"] == "not_asked"
    worker.acknowledge(ACCEPT, range(3, 20))
    ask_until(sakia, lambda it: verdicts(it)["queue-stalled"] == "no", "doctor", "--for", "0s", *flags)


@pytest.mark.full
def test_the_fleet_shows_dead_letters_that_wait(sakia, broker, client, topic, worker):
    client.create_topic("dead", 1, {"cleanup.policy": "compact"})
    configure(client, {DEAD_LETTERS: "dead"})
    client.append(topic, b"poison")
    worker.acknowledge(REJECT, worker.take(1))
    why = ("why", "group", WORKERS, *at(broker))
    ask_until(sakia, lambda it: "dead-letters-waiting" in findings(it), *why)
    assert "dead-letters-waiting" in findings(ask(sakia, "doctor", *at(broker)))
    configure(client, {DEAD_LETTERS: None})
    ask_until(sakia, lambda it: verdicts(it)["dead-letters-waiting"] == "no", *why)
