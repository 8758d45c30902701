"""Fleet health: the tools, the bus as other programs see it, recordings, and the status page."""

import base64
import hashlib
import http.client
import json
import re
import socket
import threading
import tomllib
from contextlib import closing
from functools import partial
from html.parser import HTMLParser

import pytest
import zenoh

from harness import groups
from harness.certificates import Authority
from harness.cluster import Cluster
from harness.fleet import (
    Tool,
    Watchdog,
    ask,
    ask_until,
    at,
    conditions,
    findings,
    is_clean,
    render,
    verdicts,
    zenoh_get,
    zenoh_session,
)
from harness.net import HOST, Port
from harness.stores import SECRET_KEY
from harness.wait import wait_for

HOSTILE = '<img src=x onerror="document.body.remove()">/**/$* \x1b[2J\n'
TOKEN = "open-sesame-0123456789"


def tokens(session, selector="v1/*/state/*/alive"):
    return sorted(str(reply.ok.key_expr) for reply in session.liveliness().get(selector))


def test_a_killed_broker_is_missing_to_every_tool_live_and_recorded(sakia, new_broker, bucket, cleanup):
    cluster = Cluster([new_broker(bucket, zone=zone) for zone in "abc"]).start()
    addresses = [broker.address for broker in cluster.brokers]
    for broker in cluster.brokers:
        ask_until(sakia, lambda it: conditions(it) == dict.fromkeys(addresses, "ready"), "status", *at(broker))
    victim = cluster.sequencer()
    survivor = cluster.without(victim).brokers[0]
    gate = ("expect", "--brokers", "3", "--max-lag", "0", "--healthy", "--for", "1s")
    assert is_clean(ask(sakia, *gate, "--within", "50s", *at(survivor)))

    # The watch is connected to the broker that dies.
    watch = cleanup.enter_context(closing(Tool(sakia, "status", "--watch", *at(victim))))
    watchdog = cleanup.enter_context(closing(Watchdog(sakia, *at(survivor))))
    recorder = cleanup.enter_context(closing(Tool(sakia, "record", "kill.zrec", *at(survivor))))
    tape = sakia.directory / "kill.zrec"
    watch.wait_line("a roster", is_clean)
    wait_for("a whole round", lambda: tape.exists() and tape.read_text().count("/inventory") > 2)
    assert "broker-missing" not in {line["id"] for line in watchdog.lines}
    victim.kill()

    watch.wait_line("the loss", lambda it: conditions(it).get(victim.address) == "missing")
    assert victim.address in watchdog.fires("broker-missing")
    assert f'"{victim.settings["zone"]}"' in watchdog.fires("zone-empty")
    lost = {"broker-missing", "zone-empty"}
    live = ask_until(sakia, lambda it: verdicts(it)["wal-growing"] == "no", "doctor", *at(survivor))
    assert findings(live) == lost
    assert verdicts(live)["store-failing"] == "unobservable"
    assert recorder.stop() == 0
    assert re.search(rf"MISSING .*{victim.address}", sakia.run("fleet", "status", *at(survivor)).text)
    assert findings(ask(sakia, "expect", "--brokers", "3", *at(survivor))) == {"too-few-brokers"}

    recorded = ("--from", "kill.zrec")
    assert verdicts(ask(sakia, "doctor", *recorded)) == verdicts(live)
    assert conditions(ask(sakia, "status", *recorded)) == conditions(watch.lines[-1])
    walk = verdicts(ask(sakia, "why", "broker", victim.address, *recorded))
    assert (walk["broker-missing"], walk["store-failing"]) == ("yes", "unobservable")
    assert findings(ask(sakia, "expect", "--brokers", "3", "--for", "1h", *recorded)) == {"too-few-brokers"}
    assert ask(sakia, "expect", "--brokers", "2", "--for", "1h", *recorded)["outcome"] == "could_not_tell"
    replayed = sakia.run("fleet", "watchdog", "--json", *recorded)
    assert replayed.code == 1
    assert {it["id"] for it in map(json.loads, replayed.stdout.splitlines()) if it["verdict"] == "yes"} >= lost
    rows = [json.loads(line) for line in tape.read_text().splitlines()]
    events = [json.loads(base64.b64decode(row["bytes"]))["kind"] for row in rows if "/events/" in row.get("key", "")]
    assert {"takeover", "evicted"} <= set(events)

    victim.start()
    watchdog.clears(*lost)
    assert watchdog.stop() == 1
    assert survivor.stop() == 0
    staying = dict.fromkeys(set(addresses) - {survivor.address}, "ready")
    watch.wait_line("a clean stop to leave no gap", lambda it: conditions(it) == staying)


def test_a_fresh_broker_is_healthy_and_a_recording_of_it_replays(sakia, broker, cleanup):
    report = ask_until(sakia, is_clean, "doctor", *at(broker))
    assert {check for check, verdict in verdicts(report).items() if verdict != "no"} == {"zone-empty"}
    assert sakia.run("fleet", "record", "idle.zrec", "--for", "4s", *at(broker)).code == 0
    assert sakia.run("fleet", "record", "idle.zrec", *at(broker)).code == 2
    for tool in ("doctor", "watchdog"):
        assert sakia.run("fleet", tool, "--from", "idle.zrec", "--for", "4s").code == 0
        short = sakia.run("fleet", tool, "--from", "idle.zrec", "--for", "1h")
        assert (short.code, "of the window was observed" in short.text + short.stderr) == (2, True)
    unheeded = sakia.run("fleet", "expect", "--brokers", "1", "--zones", "nope", *at(broker))
    assert (unheeded.code, "--healthy" in unheeded.stderr) == (2, True)
    refused = sakia.run("fleet", "replay", "idle.zrec", "--zenoh-base", "", *at(broker))
    assert (refused.code, "--force" in refused.stderr) == (2, True)

    watch = cleanup.enter_context(closing(Tool(sakia, "status", "--watch", "--zenoh-base", "replay", *at(broker))))
    watch.wait_line("an empty base", lambda it: "no broker is heard" in it["unobservable"])
    replay = sakia.run("fleet", "replay", "idle.zrec", "--json", *at(broker))
    assert (replay.code, json.loads(replay.stdout)["base"]) == (0, "replay")
    assert {broker.address: "ready"} in map(conditions, watch.lines)

    crawl = Tool(sakia, "replay", "idle.zrec", "--speed", "0.01", "--zenoh-base", "slow", *at(broker))
    cleanup.enter_context(closing(crawl))
    ask_until(sakia, conditions, "status", "--zenoh-base", "slow", *at(broker))
    assert crawl.stop() == 2


def test_what_cannot_be_seen_is_never_fine(sakia, tmp_path):
    with closing(Port()) as nobody:
        nowhere = ("--zenoh-connect", f"tcp/{nobody}")
        assert str(nobody) in ask(sakia, "status", *nowhere)["unobservable"]
        for tool in (["doctor"], ["why", "topic", "t"], ["why", "group", "g"], ["why", "broker", "1"]):
            assert set(verdicts(ask(sakia, *tool, *nowhere)).values()) == {"unobservable"}
        blind = sakia.run("fleet", "watchdog", "--for", "300ms", *nowhere)
        assert (blind.code, str(nobody) in blind.text) == (2, True)
        unheard = sakia.run("fleet", "record", "none.zrec", *nowhere)
        assert (unheard.code, str(nobody) in unheard.stderr, (tmp_path / "none.zrec").exists()) == (2, True, False)
        for name in ("windows.yaml", "UPPER.YML"):
            (tmp_path / name).write_text(f"\ufeffmode: client\r\nconnect:\r\n  endpoints: [tcp/{nobody}]\r\n")
            assert str(nobody) in ask(sakia, "status", "--zenoh-config", name)["unobservable"]
    (tmp_path / "notes.txt").write_text("not a recording\n")
    for name, cause in [("notes.txt", "line 1"), ("absent.zrec", "cannot read")]:
        outcome = sakia.run("fleet", "doctor", "--from", name)
        assert (outcome.code, name in outcome.stderr, cause in outcome.stderr) == (2, True, True)


def test_zenohs_python_client_reads_the_fleet_through_a_router(new_broker, directory, cleanup, connect):
    endpoint = f"tcp/{cleanup.enter_context(closing(Port()))}"
    broker = new_broker(directory, zenoh_listen="none", zenoh_connect=endpoint, zenoh_base="acme/prod").start()
    client = connect(broker)
    client.create_topic("Orders")
    assert groups.commit(client, "ETH0", "Orders", 0) == 0
    # Until here the bus was dead.
    router = cleanup.enter_context(zenoh_session("router", listen=endpoint))
    heard = []
    router.declare_subscriber("acme/prod/v1/**", heard.append)

    (token,) = wait_for("a token", lambda: tokens(router, "acme/prod/v1/*/state/*/alive"))
    origin = re.fullmatch(r"acme/prod/v1/(h-[0-9a-f]{12})/state/sakia-1/alive", token)[1]
    (health,) = zenoh_get(router, "acme/prod/v1/*/state/*/health")
    document = json.loads(health.payload.to_bytes())
    assert (document["host_id"], document["role"], document["address"]) == (origin, "sequencer", broker.address)
    assert health.timestamp

    (reply,) = zenoh_get(router, "acme/prod/v1/*/@rpc/*/introspect")
    assert (str(reply.key_expr), str(reply.encoding)) == (
        f"acme/prod/v1/{origin}/@rpc/sakia-1/introspect",
        "application/toml",
    )
    registry = tomllib.loads(reply.payload.to_string())
    assert (registry["registry"]["convention"], registry["producer"]["name"]) == (1, "sakia")
    for procedure in registry["procedure"]:
        assert zenoh_get(router, f"acme/prod/v1/{origin}/@rpc/sakia-1/{procedure['path']}")
    (failure,) = router.get(f"acme/prod/v1/{origin}/@rpc/sakia-1/shutdown")
    assert set(json.loads(failure.err.payload.to_bytes())) == {"error", "message"}
    (reply,) = zenoh_get(router, "acme/prod/v1/*/@rpc/*/describe")
    types = json.loads(reply.payload.to_bytes())["types"]
    for described in types.values():
        text = json.dumps(described["schema"], separators=(",", ":"))
        assert described["hash"] == f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"

    wanted = {"group/x-_x45_x54_x480", "topic/x-_x4frders", "traffic", "store", "health", "inventory"}
    wait_for("every subject", lambda: wanted <= {str(it.key_expr).split("/sakia-1/")[1] for it in list(heard)})
    for sample in list(heard):
        _, _, _, _, kind, _, path = str(sample.key_expr).split("/", 6)
        (subject,) = [it for it in registry["subject"] if re.fullmatch(re.sub("{.*}", "[^/]+", it["path"]), path)]
        assert subject["class"] == kind
        assert set(json.loads(sample.payload.to_bytes())) == set(types[subject["type"]]["schema"]["properties"])
    assert broker.stop() == 0
    wait_for("the token to go", lambda: not tokens(router, "acme/prod/v1/*/state/*/alive"))


def test_junk_on_the_bus_is_reported_and_breaks_nothing(sakia, broker, client, topic, cleanup):
    watchdog = cleanup.enter_context(closing(Watchdog(sakia, *at(broker))))
    stranger = cleanup.enter_context(zenoh_session("client", connect=broker.zenoh_endpoint))
    (token,) = wait_for("a token", lambda: tokens(stranger))
    state = token.removesuffix("/alive")
    telemetry = state.replace("/state/", "/telemetry/")
    junk = {
        f"{state}/health": b'{"role": \xff',
        f"{state}/surprise": b"{}",
        f"{telemetry}/traffic": b"[" * 600_000,
        f"{telemetry}/group/Not Escaped\x1b[2J": b"{}",
        "v1/short": b"",
    }
    group = {"round": 10**9, "members": 0, "lag": 0, "topics": []}
    done = threading.Event()
    put = partial(stranger.put, congestion_control=zenoh.CongestionControl.BLOCK, encoding="application/json")

    def publish():
        while not done.wait(0.5):
            for key, payload in junk.items():
                put(key, payload)
            put(state.replace("sakia-1", "another-app") + "/health", b"none of our business")
            for number in range(2100):
                put(f"{telemetry}/group/g{number}", json.dumps({"name": f"g{number}", **group}))

    thread = threading.Thread(target=publish)
    thread.start()
    cleanup.callback(thread.join)
    cleanup.callback(done.set)
    assert "2000 keys" in watchdog.fires("cardinality-exceeded")
    watchdog.fires("registry-broken")

    def names_all(report):
        (check,) = [check for check in report["checks"] if check["id"] == "registry-broken"]
        keys = {line.split(": ")[0] for line in check["evidence"]}
        return keys == set(junk) and findings(report) == {"registry-broken", "cardinality-exceeded", "health-forged"}

    ask_until(sakia, names_all, "doctor", *at(broker))
    assert "\x1b" not in sakia.run("fleet", "doctor", "--for", "1s", *at(broker)).text
    assert broker.get("/status.json")[0] == 200
    client.append(topic, b"unhindered")
    assert client.values(topic) == [b"unhindered"]
    done.set()
    watchdog.clears("registry-broken", "cardinality-exceeded", "health-forged")


def test_the_bus_can_require_certificates(sakia, new_broker, directory, need, tmp_path):
    need("openssl")
    authority = Authority(tmp_path)
    own = authority.issue()
    trust = {"root_ca_certificate": str(authority.cert)}
    mutual = {**trust, "enable_mtls": True}
    for side in ("listen", "connect"):
        mutual |= {f"{side}_certificate": str(own.cert), f"{side}_private_key": str(own.key)}
    for name, tls in (("member.json5", mutual), ("stranger.json5", trust)):
        (tmp_path / name).write_text(json.dumps({"namespace": "acme", "transport": {"link": {"tls": tls}}}))
    settings = {"zenoh_listen": f"tls/{HOST}:0", "zenoh_config": tmp_path / "member.json5"}
    brokers = Cluster([new_broker(directory, **settings) for _ in range(2)]).start().brokers

    ready = {broker.address: "ready" for broker in brokers}
    member = ("status", *at(brokers[0]), "--zenoh-config", "member.json5")
    ask_until(sakia, lambda it: conditions(it) == ready, *member)
    assert ask(sakia, *member, "--zenoh-base", "")["brokers"] == []
    assert ask(sakia, "status", *at(brokers[0]), "--zenoh-config", "stranger.json5")["outcome"] == "could_not_tell"


class Dom(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)


def fetch(broker, path, authorization=None):
    with closing(http.client.HTTPConnection(broker.http_address, timeout=30)) as connection:
        connection.request("GET", path, headers={"Authorization": authorization} if authorization else {})
        response = connection.getresponse()
        return response.status, response.read().decode()


def test_the_page_shows_the_fleet_to_those_with_the_token(sakia, new_broker, bucket, connect, need, tmp_path):
    need("chromium")
    file = tmp_path / "token"
    file.write_text(f"\ufeff{TOKEN}\r\n")
    broker = new_broker(bucket, zone="<b>east", http_token_file=file, log_level="debug").start()
    other = new_broker(bucket, zone="west", default_partitions=3)
    other.environment["SAKIA_HTTP_TOKEN"] = TOKEN
    other.start()
    for each in (broker, other):
        assert [fetch(each, path)[0] for path in ("/healthz", "/readyz")] == [200, 200]
        for path in ("/", "/status.js", "/status.json", "/metrics"):
            offers = (None, f"Bearer {TOKEN[:-1]}", f"Bearer {TOKEN}0", "Basic !", f"Other {TOKEN}", f"Bearer {TOKEN}")
            assert [fetch(each, path, offer)[0] for offer in offers] == [401] * 5 + [200]

    client = connect(broker)
    client.create_topic("orders")
    client.append("orders", *[b"x" * 100] * 1234)
    coordinator = connect(broker if groups.coordinator(client, HOSTILE) == broker.address else other)
    assert groups.commit(coordinator, HOSTILE, "orders", 200) == 0

    def whole():
        client.append("orders", b"more")
        report = json.loads(fetch(broker, "/status.json", f"Bearer {TOKEN}")[1])
        estimate = report["cost"]["s3_estimate"]
        return report["groups"] and len(report["plot"]) > 1 and estimate and estimate["requests_usd"] and report

    report = wait_for("a whole report", whole)
    assert report["groups"][0]["lag"] >= 1034
    assert report["inventory"]["wal_bytes"] > 123_400
    assert [report["cost"][part] for part in ("billed", "requests_usd", "storage_usd")] == [False, 0, 0]
    assert [each["store"]["usd_per_month"] for each in report["status"]["brokers"]] == [0, 0]
    dom = Dom(render(f"http://operator:{TOKEN}@{broker.http_address}/", tmp_path / "page.png"))
    assert {HOSTILE, "Zone <b>east", "Zone west", "orders", "settings-skew", other.address} <= set(dom.texts)
    assert {"There is no bill, as the store is not known to bill requests.", "Estimate for S3"} <= set(dom.texts)
    assert re.fullmatch(r"\$[\d,.]+", dom.texts[dom.texts.index("Total") + 1])
    tags = [tag for tag, _ in dom.tags]
    assert (tags.count("svg"), "img" in tags, "b" in tags) == (2, False, False)
    loaded = {attributes[name] for _, attributes in dom.tags for name in ("src", "href") if name in attributes}
    assert loaded <= {"status.css", "status.js", "status.json", "data:,"}
    assert (tmp_path / "page.png").read_bytes().startswith(b"\x89PNG")

    with zenoh_session("peer", connect=broker.zenoh_endpoint) as session:
        assert len(wait_for("tokens", lambda: tokens(session)[1:] and tokens(session))) == 2
        replies = zenoh_get(session, "v1/*/state/**") + zenoh_get(session, "v1/*/@rpc/**")
    shown = "".join(reply.payload.to_string() for reply in replies) + json.dumps(report) + broker.log
    assert "default-partitions" in shown
    assert TOKEN not in shown
    assert SECRET_KEY not in shown


def test_idle_connections_make_room_for_a_probe(broker, cleanup):
    host, port = broker.http_address.rsplit(":", 1)
    idle = [cleanup.enter_context(socket.create_connection((host, int(port)), timeout=30)) for _ in range(130)]
    assert fetch(broker, "/healthz")[0] == 200
    assert idle[0].recv(1) == b""
    # Had the probe waited for the first to expire, this one would have expired with it.
    idle[20].sendall(b"GET /healthz HTTP/1.0\r\n\r\n")
    assert b" 200 " in idle[20].recv(100)


def test_an_empty_token_stops_the_start(new_broker, directory):
    broker = new_broker(directory)
    broker.environment["SAKIA_HTTP_TOKEN"] = ""
    outcome = broker.refused_start()
    assert (outcome.code, "SAKIA_HTTP_TOKEN is empty" in outcome.stderr) == (1, True)


@pytest.mark.parametrize(
    ("setting", "content", "cause"),
    [
        ("http_token_file", b"secret with spaces\n", "a token is"),
        ("zenoh_config", b'{transport: {auth: {usrpwd: {pasword: "secret"}}}}', "pasword"),
        ("zenoh_config", b'{\nmetadata: "secret" oops}', "line 2"),
    ],
)
def test_a_bad_file_stops_the_start_and_is_not_quoted(new_broker, directory, tmp_path, setting, content, cause):
    (tmp_path / "file").write_bytes(content)
    outcome = new_broker(directory, **{setting: tmp_path / "file"}).refused_start()
    assert (outcome.code, cause in outcome.stderr, setting.replace("_", "-") in outcome.stderr) == (1, True, True)
    assert "secret" not in outcome.stderr.replace(str(tmp_path), "")
    assert directory.keys() == []
