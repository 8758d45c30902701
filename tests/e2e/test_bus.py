"""Exploring a bus on which a program other than Sakia publishes."""

import base64
import json
import re
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from harness.containers import program
from harness.fleet import Tool, Watchdog, ask, ask_until, at, findings, is_clean, render, verdicts, zenoh_session
from harness.namespace import in_own_network
from harness.net import HOST, Port
from harness.producer import REGISTRY, TYPES, Producer, sound
from harness.wait import wait_for

HOSTILE = '<img src=x>"]; evil [label="\\N &lt; \x1b[2J\n\u202e'
BRIEFLY = ("--for", "700ms")


@pytest.fixture
def mill(sakia, broker, cleanup):
    """Starts a producer at the broker's listener, and waits until that knows of it."""

    def start(name="mill-1", base="", **traits):
        producer = cleanup.enter_context(closing(Producer(broker.zenoh_endpoint, name, base, **traits)))
        question = ("get", f"@rpc/{name}/introspect", "--zenoh-base", base, *at(broker))
        ask_until(sakia, lambda it: it["values"], *question)
        return producer

    return start


@pytest.fixture(params=["live", "recorded"])
def source(request, sakia, broker):
    """Gives the flags with which a tool hears the bus as it is now, for so long."""

    def flags(length="700ms", *recorder):
        if request.param == "live":
            return "--for", length, *at(broker)
        assert sakia.run("fleet", "record", "bus.zrec", "--force", "--for", length, *recorder, *at(broker)).code == 0
        return "--from", "bus.zrec"

    return flags


def evidence(report, check):
    (found,) = [it for it in report["checks"] if it["id"] == check]
    return "\n".join([*found["evidence"], found.get("reason", "")])


def echoed(sakia, *arguments):
    outcome = sakia.run("fleet", "echo", *arguments, "--json")
    *samples, report = map(json.loads, outcome.stdout.splitlines())
    return outcome.code, samples, report


def test_a_strangers_keys_values_and_schemas_are_shown(sakia, mill, source):
    producer = mill()
    heard = source("2s")
    tree = ask(sakia, "tree", *heard)
    nodes = {node["key"]: node for node in tree["nodes"]}
    flow = nodes[producer.key("telemetry/flow/north/upper")]
    assert is_clean(tree) and flow["samples"] > 1 and flow["bytes"] == 3 * flow["samples"] and flow["per_s"] > 0
    assert nodes[producer.key("events/jam/{ulid}")]["marks"] == ["silent"]
    assert nodes[f"v1/{producer.origin}"]["keys"] == 3
    assert {node["depth"] for node in ask(sakia, "tree", "--depth", "2", *heard)["nodes"]} == {1, 2}

    code, samples, _ = echoed(sakia, "wheel", *heard)
    assert code == 0 and {(it["type"], it["invalid"]["verdict"], it["value"]["miller"]) for it in samples} == {
        ("Wheel", "no", "Ada")
    }
    _, (first, *rest), _ = echoed(sakia, "wheel", "--diff", *heard)
    assert first["value"] and {change["path"] for it in rest for change in it["changes"]} == {"turns"}
    assert [it["key"] for it in ask(sakia, "get", "state/mill-1/*", *heard)["values"]] == [producer.key("state/wheel")]

    (wheel,) = ask(sakia, "schema", "wheel", *heard)["types"]
    assert (wheel["schema"], wheel["used_by"]) == (TYPES["Wheel"], ["state/wheel"])
    assert {"watermill", "sakia"} == {it["app"] for it in ask(sakia, "schema", *heard)["types"]}
    (base,) = ask(sakia, "bases", *heard)["bases"]
    assert (base["base"], base["producers"], base["brokers"], base["apps"]) == ("", 2, 1, ["sakia", "watermill"])
    assert {it["producer"] for it in ask(sakia, "bench", *heard)["origins"] if it["p50_ms"]} == {"mill-1", "sakia-1"}
    for missing in (("get", "nothing"), ("tree", "nothing"), ("field", "nothing"), ("schema", "Nothing")):
        assert ask(sakia, *missing, *heard)["outcome"] == "could_not_tell"


def test_what_breaks_a_registry_or_a_schema_is_a_finding(sakia, mill, source):
    junk = {"state/wheel": {"turns": "many"}, "telemetry/flow/a": b"\xff{", "telemetry/surprise": 1}
    producer = mill(sends=lambda _: junk)
    heard = source()
    assert evidence(ask(sakia, "tree", *heard), "key-undeclared").strip() == producer.key("telemetry/surprise")
    code, samples, report = echoed(sakia, f"v1/{producer.origin}/**", *heard)
    assert (code, findings(report)) == (1, {"payload-invalid"})
    shown = {it["key"].rsplit("/", 1)[1]: (it["invalid"]["verdict"], it["text"]) for it in samples}
    assert shown == {
        "alive": ("not_asked", None),
        "wheel": ("yes", None),
        "a": ("yes", "\\xff{"),
        "surprise": ("unobservable", None),
    }
    assert "/turns must be of type integer" in evidence(report, "payload-invalid")


def test_every_payload_of_a_broker_fits_the_schema_that_it_serves(sakia, broker, client, topic):
    client.append(topic, b"v")

    def types(report):
        return {it["type"] for it in report["values"] if it["invalid"]["verdict"] == "no"}

    wanted = {"Health", "Sensor", "Inventory", "Traffic", "StoreUse", "Topic"}
    assert is_clean(ask_until(sakia, lambda it: types(it) == wanted, "get", "v1/**", "--for", "3s", *at(broker)))
    procedures = ask(sakia, "get", "@rpc/**", *at(broker))
    assert is_clean(procedures) and types(procedures) == {"History", "Bundle", "RegistrySlice", "SchemaSet"}
    assert types(ask(sakia, "get", "attest/abc", *at(broker))) == {"Attestation"}
    assert not findings(ask(sakia, "field", "v1/**", "--for", "4s", *at(broker)))


def test_no_tool_calls_a_procedure_that_is_not_read_only(sakia, broker, mill):
    producer = mill()
    (level,) = ask(sakia, "get", "gauge/level", *at(broker))["values"]
    assert (level["value"], level["type"]) == (2.5, "Flow")
    refused = ask(sakia, "get", "stop", *at(broker))
    assert (refused["outcome"], "read-only" in evidence(refused, "query-refused")) == ("could_not_tell", True)
    for selector in ("@rpc/**", "v1/*/@rpc/**", "**", "**/@rpc/**", "@rpc/mill-1/st$*", "*/*/*/*/stop"):
        for tool in ("get", "tree", "echo", "field"):
            sakia.run("fleet", tool, selector, "--for", "0s", *at(broker))
    assert set(producer.calls) == {"introspect", "describe", "gauge/level"}
    assert ask(sakia, "get", "gauge/other", *at(broker))["outcome"] == "could_not_tell"


def test_fields_that_vanish_stick_or_are_new_are_found(sakia, mill, source):
    steady = mill()
    mill(
        "mill-2",
        sends=lambda number: {"state/wheel": {"turns": 7, "oil": 1} | ({"miller": "B"} if number % 5 == 0 else {})},
    )
    heard = source("4500ms")
    report = ask(sakia, "field", "wheel", *heard)
    assert {it["path"]: it["marks"] for it in report["fields"]} == {
        "miller": ["vanished"],
        "oil": ["new"],
        "turns": ["stuck"],
    }
    assert all("mill-2" in evidence(report, it) and "mill-1" not in evidence(report, it) for it in findings(report))
    alone = ask(sakia, "field", steady.key("state/wheel"), "--moves", "miller", *heard)
    assert findings(alone) == {"field-stuck"} and "miller" in evidence(alone, "field-stuck")


def test_the_doctor_finds_drift_and_types_with_no_schema_and_diff_says_how(sakia, broker, mill, cleanup):
    mill()
    watchdog = cleanup.enter_context(closing(Watchdog(sakia, *at(broker))))
    ask_until(sakia, is_clean, "doctor", *at(broker))
    assert sakia.run("fleet", "record", "before.zrec", *BRIEFLY, *at(broker)).code == 0
    # Both serve the same hash.
    odd = mill("mill-2", types={"Wheel": TYPES["Wheel"] | {"required": ["turns", "miller"]}})
    assert re.search('"Wheel".*mill-[12].*mill-[12]', watchdog.fires("schema-drift"))
    assert re.fullmatch('.*/mill-2: the registry names "Flow".*', watchdog.fires("describe-totality"))

    changes = ask(sakia, "diff", "mill-1", "mill-2", "describe", *BRIEFLY, *at(broker))["changes"]
    assert [(it["path"], it["kind"], it["after"]) for it in changes] == [
        ("Flow", "removed", None),
        ("Wheel.required[1]", "added", "miller"),
    ]
    assert is_clean(ask(sakia, "diff", "mill-1", "mill-2", "wheel", "--field", "miller", *BRIEFLY, *at(broker)))
    mistyped = ask(sakia, "diff", "mill-1", "mill-2", "--field", "miler", *BRIEFLY, *at(broker))
    assert mistyped["outcome"] == "could_not_tell"
    for name, cause in [("mill", "could be"), ("mill-3", "nothing called")]:
        outcome = sakia.run("fleet", "diff", "1", name, "--for", "0s", *at(broker))
        assert (outcome.code, cause in outcome.stderr) == (2, True)

    assert sakia.run("fleet", "record", "after.zrec", *BRIEFLY, *at(broker)).code == 0
    changes = ask(sakia, "diff", "before.zrec", "after.zrec", "introspect")["changes"]
    assert [(it["key"], it["kind"]) for it in changes] == [("mill-2/@rpc/introspect", "added")]
    assert is_clean(ask(sakia, "diff", "after.zrec", "after.zrec"))
    odd.close()
    watchdog.clears("schema-drift", "describe-totality")


def test_a_producer_that_describes_nothing_does_not_fail_the_doctor(sakia, broker, cleanup):
    stranger = cleanup.enter_context(zenoh_session("client", connect=broker.zenoh_endpoint))
    cleanup.enter_context(stranger.liveliness().declare_token("v1/h-0123456789ab/state/mute/alive"))
    report = ask_until(sakia, lambda it: "mute is left out" in evidence(it, "schema-drift"), "doctor", *at(broker))
    assert not findings(report) and verdicts(report)["describe-totality"] == "no"


def test_a_base_has_cut_over_only_when_the_old_is_quiet_and_the_new_is_not(sakia, broker, mill, source):
    def cutover(old, recorder=None):
        return ask(sakia, "cutover", "--old-base", old, *source("2s", *(recorder or ("--old-base", old))))

    old = mill(base="old/site")
    assert f"{old.origin}/mill-1" in evidence(cutover("old/site"), "old-base-in-use")
    assert [it["base"] for it in ask(sakia, "bases", *at(broker))["bases"]] == ["", "old/site"]
    old.close()
    assert is_clean(cutover("old/site"))
    quiet = ("cutover", "--old-base", "old/site", "--zenoh-base", "new", *BRIEFLY, *at(broker))
    assert ask(sakia, *quiet)["outcome"] == "could_not_tell"
    assert sakia.run("fleet", "record", "plain.zrec", "--for", "2s", *at(broker)).code == 0
    unheard = ask(sakia, "cutover", "--old-base", "old/site", "--from", "plain.zrec")
    assert (unheard["outcome"], "--old-base" in evidence(unheard, "old-base-in-use")) == ("could_not_tell", True)


def test_a_subject_is_retired_only_when_no_instance_sends_or_declares_it(sakia, mill, source):
    def retired():
        report = ask(sakia, "retired", *source())
        columns = ("still_sent", "still_declared", "replacement_active")
        return report["outcome"], [[it[column]["verdict"] for column in columns] for it in report["subjects"]]

    assert retired() == ("clean", [])
    deprecated = '[[deprecated]]\npath = "wheel"\nclass = "state"\nreplaced_by = "rotor"\n'
    old = mill()
    new = mill("mill-2", registry=REGISTRY.replace('"wheel"', '"rotor"') + deprecated, sends=lambda _: {})
    assert retired() == ("finding", [["yes", "yes", "no"]])
    old.close()
    assert retired() == ("could_not_tell", [["unobservable", "no", "no"]])
    new.sends = lambda number: {"state/rotor": sound(number)["state/wheel"]}
    assert retired() == ("clean", [["no", "no", "yes"]])


def test_bench_counts_slowness_errors_and_silence_apart(sakia, broker, mill):
    slow, failing, silent = (mill(f"mill-{number}") for number in (1, 2, 3))
    slow.delay_s, failing.refuses, silent.delay_s = 0.6, True, 2.5
    report = ask(sakia, "bench", "--for", "1s", *at(broker))
    kinds = {it["producer"]: [kind for kind in ("replies", "errors", "silent") if it[kind]] for it in report["origins"]}
    assert list(kinds.items()) == [
        ("mill-3", ["silent"]),
        ("mill-2", ["errors"]),
        ("mill-1", ["replies"]),
        ("sakia-1", ["replies"]),
    ]
    assert findings(report) == {"origin-slow", "origin-failing", "origin-silent"}
    assert "mill-1" in evidence(report, "origin-slow") and report["origins"][0]["p50_ms"] is None
    paused = ask(sakia, "tree", f"v1/{silent.origin}/**", "--for", "0s", *at(broker))
    assert paused["outcome"] == "could_not_tell"
    silent.delay_s = 0
    assert "the miller is out" in evidence(ask(sakia, "get", "@rpc/mill-2/describe", *at(broker)), "query-refused")


def test_a_strangers_text_stays_text_and_a_large_payload_is_not_kept(sakia, broker, mill, need, tmp_path):
    need("chromium")
    registry = REGISTRY.replace('"Wheel"', json.dumps(HOSTILE)).replace('"watermill"', json.dumps(HOSTILE))
    registry += f"[[deprecated]]\npath = {json.dumps(HOSTILE)}\nclass = 'state'\n"
    payloads = {"state/wheel": {HOSTILE: HOSTILE}, "telemetry/flow/\x1b[2J": HOSTILE.encode()}
    payloads["telemetry/flow/large"] = b"[" * 600_000
    mill(registry=registry, sends=lambda number: payloads if number % 5 == 0 else {})
    mill("mill-2", types={"Flow": {"title": HOSTILE}, HOSTILE: {}})

    def record():
        sakia.run("fleet", "record", "bus.zrec", "--force", "--for", "2s", *at(broker))
        return len(ask(sakia, "get", "@rpc/mill-$*/*", "--from", "bus.zrec")["values"]) == 4

    wait_for("a recording with each producer's answers", record)
    tools = [["tree"], ["echo", "**"], ["echo", "**", "--diff"], ["get", "**"], ["get", "@rpc/**"], ["schema"]]
    tools += [["schema", "Flow"], ["field", "**"], ["diff", "mill-1", "mill-2"], ["retired"], ["bases"], ["doctor"]]
    for tool in tools:
        for form in ([], ["--json"]):
            text = sakia.run("fleet", *tool, *form, "--from", "bus.zrec").text
            assert not re.search("[\x1b\u202e]", text) and re.search(r"\\u(\{|00)1b", text), (tool, text[:2000])
            assert len(text) < 300_000
    _, samples, _ = echoed(sakia, "flow/large", "--from", "bus.zrec")
    assert samples and all("over 512 KiB" in it["invalid"]["reason"] for it in samples)
    wait_for("the finding", lambda: "the registry names" in broker.get("/status.json")[1])
    page = render(f"http://{broker.http_address}/", tmp_path / "page.png")
    assert "&lt;img src=x&gt;" in page and "<img" not in page


def graph(sakia, *source):
    """The exit status, and what Graphviz draws, by name."""
    dot = sakia.run("fleet", "topology", "--dot", *source)
    drawn = json.loads(subprocess.run(["dot", "-Tjson"], input=dot.stdout, capture_output=True, check=True).stdout)
    return dot.code, {it["name"]: it for it in drawn["objects"]}


def test_a_strangers_text_stays_text_in_a_graph(sakia, need, tmp_path):
    need("dot")
    assert sakia.run("fleet", "generate", "--brokers", "1", "--into", "mock.zrec").code == 0
    rows = [json.loads(line) for line in (tmp_path / "mock.zrec").read_text().splitlines()]
    for row in (it for it in rows if it.get("key", "").endswith("/health")):
        health = json.loads(base64.b64decode(row["bytes"])) | {"zone": HOSTILE, "address": HOSTILE + "\\"}
        health["links"]["router"] = {"endpoint": HOSTILE, "id": HOSTILE}
        row["bytes"] = base64.b64encode(json.dumps(health).encode()).decode()
    (tmp_path / "mock.zrec").write_text("\n".join(map(json.dumps, rows)))
    _, drawn = graph(sakia, "--from", "mock.zrec")
    shown = '<img src=x>"]; evil [label="\\N &lt; \\u001b[2J\\n\\u202e'
    assert {name: [it["text"] for it in node["_ldraw_"] if "text" in it] for name, node in drawn.items()} == {
        "cluster_0": [f"zone {shown}"],
        "b1": ["broker 1", f"{shown}\\", "sequencer, ready"],
        "r0": ["router", shown],
    }


def test_topology_shows_who_hears_whom_and_which_routers_answer(sakia, new_broker, directory, cleanup, need):
    need("dot")
    ports = [cleanup.enter_context(closing(Port())) for _ in range(4)]
    answering, mute, dead, nowhere = (f"tcp/{port}" for port in ports)
    router = cleanup.enter_context(zenoh_session("router", answering, adminspace={"enabled": True}))
    cleanup.enter_context(zenoh_session("router", mute, answering))
    first = new_broker(directory, zone="east", zenoh_connect=answering).start()
    second = new_broker(directory, zone="west", zenoh_connect=mute).start()

    def links(report):
        return [(it["role"], it.get("heard_by"), it.get("unheard_by")) for it in report["brokers"]]

    where = ("--zenoh-connect", answering)
    report = ask_until(sakia, lambda it: is_clean(it) and len(it["brokers"]) == 2, "topology", *where)
    assert links(report) == [("sequencer", [2], []), ("follower", [1], [])]
    routers = {it["endpoints"][0]: it for it in report["routers"]}
    assert (routers[answering]["answered"], routers[mute]["answered"]) == (True, False)
    assert (routers[answering]["id"], routers[answering]["routers"]) == (str(router.zid()), [routers[mute]["id"]])
    assert sakia.run("fleet", "record", "mesh.zrec", *BRIEFLY, *where).code == 0
    assert ask(sakia, "topology", "--from", "mesh.zrec")["routers"] == report["routers"]
    assert sakia.run("fleet", "replay", "mesh.zrec", *where).code == 0

    new_broker(directory, zenoh_advertise=nowhere, zenoh_connect=dead).start()
    second.kill()
    wanted = {"link-down", "broker-missing"}
    report = ask_until(
        sakia, lambda it: findings(it) == wanted and dead in evidence(it, "link-down"), "topology", *at(first)
    )
    assert re.search("broker 1 .* cannot reach the listener of broker 3", evidence(report, "link-down"))
    assert "No router answered" in sakia.run("fleet", "topology", *at(first)).text

    code, drawn = graph(sakia, *at(first))
    assert {it["label"] for name, it in drawn.items() if name.startswith("cluster")} == {"zone east", "zone west"}
    styles = {name: it["style"] for name, it in drawn.items() if not name.startswith("cluster")}
    assert (code, styles) == (1, {"b1": "solid", "b2": "dashed", "b3": "solid", "r0": "dashed", "r1": "dashed"})

    blind = sakia.run("fleet", "topology", "--dot", "--zenoh-base", "other", *at(first))
    assert (blind.code, "Could not tell" in blind.text) == (2, True)


@in_own_network
def test_only_scout_sends_multicast_and_it_finds_those_that_answer(request, sakia, new_broker, directory, tmp_path):
    def multicast_sent():
        (line,) = [
            it.split() for it in Path("/proc/net/netstat").read_text().splitlines() if re.match(r"IpExt: \d", it)
        ]
        return int(line[4])

    subprocess.run([program("ip"), "link", "set", "lo", "multicast", "on"], check=True)
    scouting = {"multicast": {"enabled": True, "interface": HOST, "autoconnect": []}}
    (tmp_path / "scouting.json5").write_text(json.dumps({"scouting": scouting}))
    config = ("--zenoh-config", "scouting.json5")
    plain = new_broker(directory).start()
    for tool in (
        ["status"],
        ["bases"],
        ["topology"],
        ["tree", "--for", "0s"],
        ["generate", "--brokers", "1", "--for", "1s"],
    ):
        assert sakia.run("fleet", *tool, *config, *at(plain)).code == 0
    assert sakia.run("fleet", "record", "plain.zrec", *BRIEFLY, *at(plain)).code == 0
    assert ask(sakia, "scout", "--from", "plain.zrec")["outcome"] == "could_not_tell"
    assert multicast_sent() == 0

    assert ask(sakia, "scout", *BRIEFLY, *config)["outcome"] == "could_not_tell"
    assert multicast_sent() > 0
    answering = new_broker(directory, zenoh_config=tmp_path / "scouting.json5").start()
    with closing(Port()) as port, zenoh_session("router", f"tcp/{port}", scouting=scouting):
        report = ask_until(sakia, lambda it: len(it["nodes"]) == 2, "scout", *BRIEFLY, *config)
    found = {it["role"]: it["endpoints"] for it in report["nodes"]}
    assert found == {"broker": [answering.zenoh_endpoint], "router": [f"tcp/{port}"]} and is_clean(report)


def test_echo_goes_on_until_it_is_interrupted_and_decodes_a_newcomer(sakia, broker, mill, cleanup):
    echo = cleanup.enter_context(closing(Tool(sakia, "echo", "state/**", *at(broker))))
    wait_for("the survey", lambda: echo.lines)
    newcomer = mill()
    wait_for("a sample", lambda: any(it["key"].endswith("/wheel") for it in echo.lines))
    newcomer.close()
    wait_for("the token to go", lambda: any(it["kind"] == "gone" for it in echo.lines))
    assert echo.stop() == 0, echo.lines[-1]
    assert {it["type"] for it in echo.lines if it.get("key", "").endswith("/wheel")} == {"Wheel"}
    piped = sakia.shell(f"set -o pipefail; sakia fleet echo '**' {' '.join(at(broker))} | head -1", {})
    assert (piped.code, piped.stdout.count(b"\n")) == (0, 1)
