"""`sakia audit --follow` prints each event once and in order."""

import json
import signal
import subprocess

import pytest

from harness.audit import audit
from harness.proxy import Faults
from harness.storage import BRISK
from harness.wait import DEADLINE_S, wait_for


class Follower:
    def __init__(self, sakia, cleanup, store, *flags):
        self.out, self.log = (sakia.directory / f"follower-{id(self)}.{stream}" for stream in ("out", "log"))
        words = ("audit", "--store", store.url, "--follow", *flags)
        with self.out.open("wb") as out, self.log.open("wb") as log:
            self.process = sakia.spawn(*words, environment=store.environment, stdout=out.fileno(), stderr=log.fileno())
        cleanup.callback(self.process.wait)
        cleanup.callback(self.process.kill)
        self.wait_logged("following the audit trail")

    def wait_logged(self, text):
        wait_for(text, lambda: text in self.log.read_text())

    def wait_events(self, count):
        wait_for(f"{count} events", lambda: self.out.read_text().count("\n") >= count)
        return [json.loads(line) for line in self.out.read_text().splitlines()]


@pytest.fixture
def follow(sakia, cleanup):
    return lambda store, *flags: Follower(sakia, cleanup, store, *flags)


def test_it_outlasts_an_outage_and_garbage_collection(sakia, new_broker, bucket, proxy, connect, follow):
    client = connect(new_broker(bucket, **BRISK).start())
    client.create_topic("before")
    follower = follow(bucket.through(proxy.address))
    client.create_topic("live")
    follower.wait_events(1)

    proxy.faults = Faults(denied=".")
    follower.wait_logged("will keep trying")
    for index in range(3):
        client.create_topic(f"missed{index}")
        entry = f"journal/{0:017}/{audit(sakia, bucket)['events'][-1]['slot']:020}"
        wait_for("the chain to grow", lambda: audit(sakia, bucket)["events"][-1]["chained"])
    wait_for("those entries to be collected", lambda: entry not in bucket.keys("journal/"))
    proxy.heal()
    follower.wait_events(4)
    client.create_topic("after")
    printed = follower.wait_events(5)
    assert [each["resource"] for each in printed] == ["live", "missed0", "missed1", "missed2", "after"]
    for line, listed in zip(printed, audit(sakia, bucket)["events"][2:], strict=True):
        assert line | {"chained": None, "signed": None} == listed | {"chained": None}
    assert proxy.count("PUT") == 0


def test_it_begins_where_it_is_told_and_goes_with_a_moved_wal(sakia, broker, client, directory, follow, tmp_path):
    client.create_topic("first")
    followers = [follow(directory, *flags) for flags in [("--since", "1h"), ("--after", "1"), ()]]
    assert broker.stop() == 0
    moved = sakia.run("wal", "move", "--store", directory.url, "--to", str(tmp_path / "wal"))
    assert moved.code == 0, moved.text
    broker.start().connect().create_topic("second")
    for first, follower in enumerate(followers, start=1):
        printed = follower.wait_events(5 - first)
        assert [each["sequence"] for each in printed] == list(range(first, 5)) and printed[-1]["resource"] == "second"
    followers[0].process.send_signal(signal.SIGTERM)
    followers[0].process.wait(DEADLINE_S)

    shortened = sakia.run("audit", "--store", directory.url, "--follow", "--after", "9")
    assert shortened.code == 1 and "the trail ends at event 4" in shortened.stderr
    words = ("audit", "--store", directory.url, "--follow", "--after", "3")
    with sakia.spawn(*words, environment={}, stdout=subprocess.PIPE) as piped:
        assert json.loads(piped.stdout.readline())["sequence"] == 4
        piped.stdout.close()
        assert piped.wait(DEADLINE_S) == 0
