"""The explorers that are for Sakia alone: topics' cutovers, finding a fleet by its store, bundles and mock fleets."""

import base64
import hashlib
import json
import re
import shutil
import stat
import threading
from contextlib import closing
from pathlib import Path

import pytest

from harness import groups
from harness.cluster import Cluster
from harness.fleet import Tool, ask, ask_until, at, conditions, findings, is_clean, verdicts, zenoh_get, zenoh_session
from harness.stores import ACCESS_KEY, SECRET_KEY
from harness.wait import wait_for

MANUAL = Path(__file__).parents[2] / "docs/bus.md"
SYNTHETIC = ("--zenoh-base", "synthetic")


def test_a_topic_has_cut_over_when_only_the_new_one_is_written(sakia, broker, client, connect, cleanup):
    for name in ("Old", "new"):
        client.create_topic(name)
    client.append("Old", b"a", b"b")
    assert groups.commit(client, "billing", "Old", 0) == 0
    written, done = [], threading.Event()

    def write():
        writer = connect(broker)
        while not done.wait(0.1):
            for name in list(written):
                writer.append(name, b"v")

    thread = threading.Thread(target=write)
    thread.start()
    cleanup.callback(thread.join)
    cleanup.callback(done.set)
    cutover = ("cutover", "--old-topic", "Old", "--new-topic", "new", "--for", "2s", *at(broker))
    ask_until(sakia, lambda it: "was not written either" in it["checks"][0].get("reason", ""), *cutover)
    written.append("new")
    report = ask(sakia, *cutover)
    assert is_clean(report) and 'group "billing" has 2 of its records left' in report["checks"][0]["evidence"][1]
    written.append("Old")
    assert findings(ask(sakia, *cutover)) == {"old-topic-written"}
    mistyped = ask(sakia, "cutover", "--old-topic", "old", *cutover[3:])
    assert (mistyped["outcome"], '"old"' in mistyped["checks"][0]["reason"]) == ("could_not_tell", True)


def test_a_paused_broker_is_never_taken_for_a_quiet_one(sakia, new_broker, directory, cleanup):
    first, second = (new_broker(directory).start() for _ in range(2))
    ask_until(sakia, is_clean, "expect", "--brokers", "2", *at(first))
    tape = sakia.directory / "paused.zrec"
    recorder = cleanup.enter_context(closing(Tool(sakia, "record", tape.name, *at(second))))
    echo = cleanup.enter_context(closing(Tool(sakia, "echo", "traffic", *at(second))))
    wait_for("both to listen", lambda: echo.lines and tape.exists() and "surveyed" in tape.read_text())
    second.pause()
    cleanup.callback(second.resume)
    assert (echo.stop(), recorder.stop()) == (2, 2)

    tools = [["get", "sensor"], ["get", "introspect"], ["tree"], ["field", "traffic"], ["cutover", "--old-base", "old"]]
    for tool in tools:
        report = ask(sakia, *tool, "--for", "0s", *at(first))
        assert report["outcome"] == "could_not_tell" and f"({second.address}) is not heard" in json.dumps(report), tool
    assert is_clean(ask(sakia, "get", "state/sakia-1/health", *at(first)))


def test_a_store_leads_to_its_brokers_and_their_base(sakia, new_broker, store):
    def status():
        return sakia.run("fleet", "status", "--store", store.url, "--json", environment=store.environment)

    assert (status().code, status().stdout) == (2, b"")
    cluster = Cluster([new_broker(store, zenoh_base="acme/prod") for _ in range(2)]).start()
    ready = {broker.address: "ready" for broker in cluster.brokers}
    wait_for("both", lambda: conditions(json.loads(status().stdout)) == ready)
    assert len(store.keys("members/")) == 2
    for flags in (at(cluster.brokers[0]), ("--from", "any.zrec")):
        both = sakia.run("fleet", "status", "--store", store.url, *flags)
        assert (both.code, "--store" in both.stderr) == (2, True)
    for broker in cluster.brokers:
        assert broker.stop() == 0
    assert (status().code, "lists no broker" in status().stderr) == (2, True)


def test_a_store_does_not_lead_to_another_cluster_at_the_same_port(sakia, broker, directory, new_broker, bucket):
    new_broker(bucket, zenoh_listen="none", zenoh_connect=broker.zenoh_endpoint, zenoh_base="other").start()
    ask_until(sakia, is_clean, "status", "--zenoh-base", "other", *at(broker))
    wrong = sakia.run("fleet", "status", "--store", directory.url, "--zenoh-base", "other")
    assert (wrong.code, "another cluster" in wrong.stderr) == (2, True)
    assert conditions(ask(sakia, "status", "--store", directory.url)) == {broker.address: "ready"}


def test_a_copy_of_a_store_does_not_lead_to_the_originals_brokers(sakia, broker, directory, tmp_path):
    shutil.copytree(directory.url, tmp_path / "copy")
    outcome = sakia.run("fleet", "doctor", "--store", "copy")
    assert (outcome.code, outcome.stdout) == (2, b"")
    assert "a copy" in outcome.stderr and f"--zenoh-connect {broker.zenoh_endpoint}" in outcome.stderr


def test_a_bundle_is_one_brokers_and_has_no_record_name_or_secret(sakia, new_broker, bucket, connect, tmp_path):
    first = new_broker(bucket).start()
    second = new_broker(bucket, memory="100MiB", registry_url="http://127.0.0.1:1/hushed-path", zone="west")
    second.environment["SAKIA_HTTP_TOKEN"] = "hushed-token-0123456789"
    second.settings["cluster_setting"] = "log.retention.hours=8760"
    client = connect(second.start())
    client.create_topic("hushed-topic")
    client.append("hushed-topic", b"hushed-record")
    ask_until(sakia, lambda it: findings(it) >= {"settings-unapplied"}, "doctor", "--for", "0s", *at(first))

    written = ask(sakia, "bundle", second.address, *at(first))
    file = tmp_path / "sakia-2.bundle.json"
    text = file.read_text()
    digest, content = re.fullmatch(r'\{"sha256":"(\w+)","content":(.*)\}', text).groups()
    assert digest == hashlib.sha256(content.encode()).hexdigest() == written["bundle"]["sha256"]
    assert not [it for it in ("hushed", SECRET_KEY, ACCESS_KEY, str(tmp_path)) if it in text]
    content = json.loads(content)
    settings = [content["settings"][name] for name in ("memory", "zone", "registry-url", "store")]
    assert settings == ["100MiB", "west", "set", "a bucket"]
    assert any(re.fullmatch(r"sakia_fleet_bundles_total [1-9]", line) for line in content["metrics"])
    assert [(it["alert"]["rule"], it["until_ms"]) for it in content["findings"]] == [("settings-unapplied", None)]
    assert stat.S_IMODE(file.stat().st_mode) == 0o600 and first.metric("sakia_fleet_bundles_total") == 0

    assert sakia.run("fleet", "bundle", "2", *at(first)).code == 2 and file.read_text() == text
    assert is_clean(ask(sakia, "bundle", "--check", file.name))
    file.write_text(text.replace("100MiB", "200MiB"))
    edited = sakia.run("fleet", "bundle", "--check", file.name)
    assert (edited.code, "does not match its hash" in edited.stderr) == (2, True)
    with zenoh_session("client", connect=first.zenoh_endpoint) as session:
        assert not zenoh_get(session, "v1/*/@rpc/*/bundle")


def test_a_bundle_that_is_damaged_or_not_the_brokers_own_is_not_written(sakia, broker, tmp_path):
    ask_until(sakia, is_clean, "expect", "--brokers", "1", *at(broker))
    assert sakia.run("fleet", "record", "whole.zrec", "--bundles", "--for", "1s", *at(broker)).code == 0
    rows = [json.loads(line) for line in (tmp_path / "whole.zrec").read_text().splitlines()]
    (bundle,) = [row for row in rows if row.get("key", "").endswith("/bundle")]
    damaged = base64.b64encode(base64.b64decode(bundle["bytes"]).replace(b"512MiB", b"513MiB")).decode()
    for change, cause in [({"bytes": damaged}, "its hash"), ({"unproven": True}, "--bundles")]:
        (tmp_path / "bad.zrec").write_text(
            "\n".join(json.dumps(row | change if row is bundle else row) for row in rows)
        )
        outcome = sakia.run("fleet", "bundle", "1", "--from", "bad.zrec")
        assert (outcome.code, cause in outcome.stderr, list(tmp_path.glob("*.json"))) == (2, True, [])
    assert is_clean(ask(sakia, "bundle", "1", "--from", "whole.zrec"))


def test_a_mock_fleet_is_marked_guarded_and_judged_on_the_bus(sakia, broker, cleanup):
    heard = []
    session = cleanup.enter_context(zenoh_session("client", connect=broker.zenoh_endpoint))
    session.declare_subscriber("synthetic/**", heard.append)
    mock = cleanup.enter_context(
        closing(Tool(sakia, "generate", "--brokers", "5", "--fault", "store-slow", *at(broker)))
    )
    (plan,) = wait_for("the plan", lambda: mock.lines)
    assert (plan["base"], plan["check"]) == ("synthetic", "store-slow")

    report = ask_until(sakia, lambda it: "unobservable" not in verdicts(it).values(), "doctor", *SYNTHETIC, *at(broker))
    notes = {check["id"]: "".join(check["evidence"]) for check in report["checks"]}
    assert findings(report) == {"store-slow"} and notes["store-slow"].startswith(f"broker {plan['node_id']} ")
    assert "made up" in notes["traffic-synthetic"]
    assert heard and all(json.loads(it.attachment.to_bytes())["synthetic"] is True for it in list(heard))
    assert [(it["base"], it["synthetic"]) for it in ask(sakia, "bases", *at(broker))["bases"]] == [
        ("", False),
        ("synthetic", True),
    ]
    assert conditions(ask(sakia, "status", *at(broker))) == {broker.address: "ready"}
    for flags, cause in [
        ((), "has live producers"),
        (("--zenoh-base", ""), "--force"),
        (("--zenoh-base", "prod"), "--force"),
        (("--fault", "health-forged"), "--into"),
    ]:
        refused = sakia.run("fleet", "generate", "--brokers", "2", *flags, *at(broker))
        assert (refused.code, cause in refused.stderr, refused.stdout) == (2, True, b"")


@pytest.mark.parametrize(
    ("fault", "tool", "check"),
    [
        ("truncate", ["get", "sensor"], "payload-invalid"),
        ("wrong-type", ["get", "sensor"], "payload-invalid"),
        ("extra-field", ["field", "sensor"], "field-new"),
        ("unregistered-key", ["tree"], "key-undeclared"),
        ("missing-encoding", ["tree"], "convention-broken"),
        ("unstamped", ["tree"], "convention-broken"),
    ],
)
def test_a_spoilt_sample_is_found_on_the_bus_and_in_a_file(sakia, broker, cleanup, fault, tool, check):
    mock = ("generate", "--brokers", "3", "--fault", fault)
    assert sakia.run("fleet", *mock, "--into", "mock.zrec").code == 0
    cleanup.enter_context(closing(Tool(sakia, *mock, *at(broker))))
    live = (*SYNTHETIC, *at(broker))
    ask_until(sakia, lambda it: is_clean(it) and len(it["brokers"]) == 3, "status", *live)
    for source in (("--from", "mock.zrec"), ("--for", "0s", *live)):
        assert findings(ask(sakia, *tool, *source)) == {check}
        assert findings(ask(sakia, "doctor", *source)) == (set() if fault == "extra-field" else {"registry-broken"})


def test_a_mock_fleet_in_a_file_is_sound_repeatable_and_can_take_a_recordings_shape(sakia, tmp_path):
    def generate(name, *flags):
        outcome = sakia.run("fleet", "generate", "--into", name, "--json", *flags)
        assert outcome.code == 0, outcome.stderr
        return json.loads(outcome.stdout.splitlines()[0]), (tmp_path / name).read_bytes()

    plan, first = generate("a.zrec", "--brokers", "2", "--seed", "7")
    assert generate("b.zrec", "--from", "a.zrec", "--seed", "7") == (plan, first)
    assert sakia.run("fleet", "generate", "--brokers", "3", "--into", "a.zrec").code == 2
    assert (tmp_path / "a.zrec").read_bytes() == first
    for tool in ("status", "doctor", "tree", "schema", "retired", "bases", "topology", "bench", "get **", "field **"):
        assert is_clean(ask(sakia, *tool.split(), "--from", "a.zrec")), tool
        short = sakia.run("fleet", *tool.split(), "--from", "a.zrec", "--for", "1h")
        assert (short.code, "of the window was observed" in short.text) == (2, True) or tool == "retired", tool


def test_a_recording_of_the_last_release_is_judged_as_it_was(sakia):
    recorded = ("--from", str(Path(__file__).parents[1] / "fixtures/release-0.1.zrec"))
    report = ask(sakia, "doctor", *recorded)
    assert is_clean(report) and verdicts(report)["schema-drift"] == "not_asked"
    assert is_clean(ask(sakia, "tree", *recorded))
    assert ask(sakia, "get", "health", *recorded)["values"][0]["value"]["version"] == "0.1.0"
    assert {ask(sakia, tool, *recorded)["outcome"] for tool in ("schema", "topology", "bench")} == {"could_not_tell"}


def test_the_manuals_examples_run(sakia, new_broker, directory):
    cluster = Cluster([new_broker(directory) for _ in range(2)]).start()
    ask_until(sakia, lambda it: is_clean(it) and len(it["brokers"]) == 2, "topology", *at(cluster.brokers[0]))
    lines = [it for it in MANUAL.read_text().splitlines() if it.startswith("sakia fleet ")]
    # The migrations listen for minutes, and have tests of their own.
    for line in (it for it in lines if not re.search(r"--for \d+m", it)):
        outcome = sakia.shell(line, {"SAKIA_ZENOH_CONNECT": cluster.brokers[0].zenoh_endpoint})
        assert outcome.code == (1 if "doctor" in line else 0), (line, outcome.text)
    assert len(lines) > 15
