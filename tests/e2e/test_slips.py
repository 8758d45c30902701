"""An operator's slips: an ambiguous unit, a store that was not meant, and a command that destroys data."""

from dataclasses import replace

import pytest

from harness.fleet import ask_until, at
from harness.logins import ADMIN, ADMIN_PASSWORD, secured
from harness.net import Port
from harness.terminal import QUESTION, on_a_terminal
from harness.wait import wait_for


@pytest.mark.parametrize(
    "command",
    [
        "history set 1M",
        "history hold --for 1M",
        "consume events --from 1M",
        "group reset-offsets billing --to 1M",
        "quota set --client c --produce 10Mb/s",
        "bench --rate 50M",
    ],
)
def test_a_command_refuses_an_ambiguous_unit(sakia, cleanup, command):
    nobody = Port()
    cleanup.callback(nobody.close)
    outcome = sakia.run(*command.split(), "--bootstrap", str(nobody))
    assert (outcome.code, "is ambiguous" in outcome.stderr) == (2, True), outcome.text


def test_a_command_on_the_store_refuses_an_ambiguous_unit(sakia, directory):
    for command in (["audit", "--since", "1M"], ["restore", "--into", "copy", "--at", "1M ago"]):
        outcome = sakia.run(*command, "--store", directory.url)
        assert (outcome.code, "is ambiguous" in outcome.stderr) == (2, True), outcome.text


def test_a_mistyped_prefix_is_said_to_be_a_new_cluster(sakia, new_broker, connect, bucket):
    def init(store):
        return sakia.run("init", "--store", store.url, environment=store.environment).text

    broker = new_broker(bucket).start()
    assert f"new cluster: {bucket.url} held none" in broker.stdout
    assert f"cluster: {connect(broker).call('Metadata', 12, topics=[]).cluster_id}\n" in init(bucket)
    assert "founds a new, empty cluster" in init(replace(bucket, prefix="some/prefxi"))

    broker.crash_and_restart()
    assert "new cluster:" not in broker.stdout
    wait_for("the gauge", lambda: broker.metric("sakia_finding", id="cluster-new"))
    assert broker.metric("sakia_cluster_created_seconds") > 0
    assert "this cluster is new" in broker.stderr
    ask_until(sakia, lambda it: it["outcome"] == "clean" and "this cluster is new" in str(it), "doctor", *at(broker))


def test_an_empty_file_is_said_to_found_a_cluster_and_a_restored_copy_is_not(sakia, new_broker, directory, tmp_path):
    (tmp_path / "empty.toml").touch()
    broker = new_broker(directory, config=tmp_path / "empty.toml")
    broker.settings["store"] = None
    assert "new cluster: ./sakia-data held none" in broker.start().stdout
    broker.stop()

    restored = sakia.run("restore", "--store", str(broker.working_directory / "sakia-data"), "--into", directory.url)
    assert restored.code == 0, restored.text
    copy = new_broker(directory).start()
    wait_for("the cluster's age to be known", lambda: copy.metric("sakia_cluster_created_seconds"))
    assert "new cluster:" not in copy.stdout
    assert not copy.metric("sakia_finding", id="cluster-new")


#: The command, what it must say, what makes the thing that it destroys, and what shows that thing.
DESTRUCTIVE = [
    ("topic delete doomed", "up to 3 records in 1 partition", "produce doomed", "topic list"),
    (
        "group delete billing",
        "1 committed offset in 1 topic",
        "group reset-offsets billing --topic events --to 1",
        "group list",
    ),
    (
        "group reset-offsets billing --to latest",
        "skip 2 records and read 0 records again",
        "group reset-offsets billing --topic events --to 1",
        "group describe billing",
    ),
    ("history set 1m", "from 1h to 1m", "history set 1h", "history show --json"),
    ("history hold --release", "ends a hold", "history hold --for 1h", "history show --json"),
    ("user delete alice", "2 credentials", "user set alice --new-password-file password", "user list"),
    ("acl remove bob", "2 grants of User:bob", "acl allow bob -o read,write --topic events", "acl list"),
]


@pytest.mark.parametrize(("command", "loss", "make", "show"), DESTRUCTIVE, ids=[it[0] for it in DESTRUCTIVE])
def test_a_command_says_what_it_destroys_and_asks_on_a_terminal(
    sakia, new_broker, directory, tmp_path, command, loss, make, show
):
    broker = secured(new_broker(directory)).start()
    (tmp_path / "password").write_text(ADMIN_PASSWORD)
    login = ["--bootstrap", broker.address, "--username", ADMIN, "--password-file", str(tmp_path / "password")]

    def run(words):
        outcome = sakia.run(*words.split(), *login, stdin=b"a\nb\nc\n")
        assert outcome.code == 0, outcome.text
        return outcome

    def state():
        # The window's start moves by itself.
        return [part for part in run(show).stdout.split(b",") if b"start_ms" not in part]

    words = [*command.split(), *login]
    run("produce events")
    run(make)
    before = state()
    for refusal in (b"n\n", b"\n", b"\x04"):
        outcome = on_a_terminal(sakia, words, refusal)
        assert (outcome.code, loss in outcome.stderr, QUESTION in outcome.stderr) == (1, True, True), outcome.text
    assert state() == before

    for destroy, asks in [
        (lambda: on_a_terminal(sakia, words, b"y\n"), True),
        (lambda: on_a_terminal(sakia, [*words, "--yes"], b""), False),
        (lambda: run(command), False),
    ]:
        before = state()
        outcome = destroy()
        assert (outcome.code, loss in outcome.stderr, QUESTION in outcome.stderr) == (0, True, asks), outcome.text
        assert state() != before
        run(make)
