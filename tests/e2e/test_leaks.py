"""What a stranger learns from a cluster with logins, and what a stranger can make the fleet's tools believe."""

import base64
import json
import os
import re
import threading
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
import zenoh

from harness import groups
from harness.broker import Sakia
from harness.certificates import Authority
from harness.cluster import Cluster
from harness.fleet import ask, ask_until, at, findings, is_clean, verdicts, zenoh_get, zenoh_session
from harness.logins import ADMIN, Session, credential, errors_in, secured
from harness.namespace import in_own_network
from harness.net import HOST, Port, http_get
from harness.stores import Directory
from harness.transactor import Transactor
from harness.wait import wait_for

TOPIC, GROUP, TRANSACTION = NAMES = "hushed-topic", "hushed-group", "hushed-transaction"
TOKEN = "open-sesame"


def names_in(text):
    return {name for name in NAMES if name in text}


def make_names(broker, cleanup):
    """On a broker that is alone: a topic, a group that is 3 records behind on it, and an open transaction."""
    admin = cleanup.enter_context(Session(broker.address)).login()
    admin.create_topic(TOPIC)
    admin.append(TOPIC, b"a", b"b")
    assert groups.commit(admin, GROUP, TOPIC, 0) == 0
    Transactor(admin, TRANSACTION, 1).write(TOPIC, b"c")


def start_exposed(broker, *ports):
    """The harness then reaches them over loopback."""
    for port in ports:
        broker.settings[port] = broker.settings[port].replace(HOST, "0.0.0.0")
    broker.start()
    broker.zenoh_endpoint = broker.zenoh_endpoint.replace("0.0.0.0", HOST)
    return broker


def recorded(sakia, *where):
    """Every key and payload that a tool is sent or answered there, once that includes the sequencer's inventory."""

    def record():
        sakia.run("fleet", "record", "heard.zrec", "--force", "--for", "2500ms", *where)
        rows = [json.loads(line) for line in (sakia.directory / "heard.zrec").read_text().splitlines()]
        rows = [row for row in rows if "key" in row]
        is_whole = any(row["key"].endswith("/inventory") and "via" not in row for row in rows)
        return is_whole and "\n".join(f"{row['key']} {base64.b64decode(row['bytes']).decode()}" for row in rows)

    return wait_for("a round", record)


def page(broker, authorization=None):
    def with_totals():
        status, text = http_get(broker.http_address, "/status.json", authorization)
        return status == 200 and (json.loads(text)["inventory"] or {}).get("lag_max") == 3 and text

    return wait_for("a page with totals", with_totals)


@in_own_network
def test_open_ports_give_totals_and_no_names_and_the_tools_say_so(request, sakia, new_broker, directory, cleanup):
    sequencer = start_exposed(secured(new_broker(directory)), "http_listen")
    make_names(sequencer, cleanup)
    wait_for("the lag", lambda: sequencer.metric("sakia_group_lag") == 3)
    assert not names_in(sequencer.get("/metrics")[1] + page(sequencer))
    assert "names are withheld" in json.loads(page(sequencer))["unobservable"]
    assert sequencer.metric("sakia_finding", id="names-withheld") == 1
    assert "--http-token-file" in sequencer.stderr

    # It tells the sequencer an endpoint on loopback, and listens on every address.
    other = secured(new_broker(directory))
    other.environment["SAKIA_HTTP_TOKEN"] = TOKEN
    start_exposed(other, "zenoh_listen", "http_listen")
    assert names_in(recorded(sakia, *at(sequencer))) == set(NAMES)
    assert not names_in(recorded(sakia, *at(other)) + page(other, f"Bearer {TOKEN}"))

    doctor = ask_until(sakia, lambda it: verdicts(it)["group-behind"] == "no", "doctor", "--for", "0s", *at(other))
    notes = {check["id"]: "".join(check["evidence"]) for check in doctor["checks"]}
    assert "--zenoh-config" in notes["names-withheld"] and "names are withheld" in notes["group-behind"]
    for subject in (("topic", TOPIC), ("group", GROUP)):
        why = sakia.run("fleet", "why", *subject, "--from", "heard.zrec")
        assert (why.code, "names are withheld" in why.text) == (2, True)
    refused = sakia.run("fleet", "bundle", "1", *at(other))
    assert (refused.code, "checks nobody" in refused.stderr) == (2, True)
    assert is_clean(ask(sakia, "bundle", "2", *at(sequencer)))
    assert not names_in((sakia.directory / "sakia-2.bundle.json").read_text())
    assert findings(ask(sakia, "expect", "--max-lag", "2", *at(other))) == {"lag-over-limit"}
    assert is_clean(ask(sakia, "expect", "--max-lag", "3", "--brokers", "2", "--within", "50s", *at(other)))

    assert sequencer.stop() == 0
    assert not names_in(recorded(sakia, *at(other)))
    with_token = lambda: names_in(http_get(other.http_address, "/metrics", f"Bearer {TOKEN}")[1])  # noqa: E731
    assert wait_for("names for the holder of the token", with_token) == {TOPIC, GROUP}

    # Nor does a sequencer that has no logins of its own send names there.
    assert other.stop() == 0
    lax = new_broker(directory).start()
    start_exposed(other)
    assert lax.is_sequencer() and not names_in(recorded(sakia, *at(other)))


@pytest.mark.full
def test_the_last_release_is_sent_no_names_and_takes_that_for_nothing_good(sakia, new_broker, directory, cleanup):
    binary = os.environ.get("SAKIA_LAST_RELEASE") or pytest.skip("SAKIA_LAST_RELEASE does not name a binary")
    release = Sakia(Path(binary), sakia.directory)
    old = secured(new_broker(directory))
    old.binary = release.binary
    assert old.start().stop() == 0
    new = secured(new_broker(directory)).start()
    make_names(new, cleanup)
    old.start()
    assert not names_in(recorded(sakia, *at(old)))
    assert findings(ask(release, "expect", "--max-lag", "2", *at(old))) == {"lag-over-limit"}
    assert verdicts(ask(release, "doctor", *at(old)))["group-behind"] == "unobservable"
    assert is_clean(ask(release, "expect", "--brokers", "2", "--within", "50s", *at(new)))
    assert ask(sakia, "expect", "--brokers", "2", *at(new))["outcome"] == "could_not_tell"
    assert "secret" in directory.keys()  # noqa: SIM118
    assert release.run("verify", "--store", directory.url).code == 0


@in_own_network
def test_names_go_only_where_tls_checks_the_client(request, sakia, new_broker, directory, need, tmp_path, cleanup):
    need("openssl")
    authority = Authority(tmp_path)
    own = authority.issue()
    tls = {"root_ca_certificate": str(authority.cert)}
    for side in ("listen", "connect"):
        tls |= {f"{side}_certificate": str(own.cert), f"{side}_private_key": str(own.key)}
    configs = {}
    for name, is_mutual in (("mutual", True), ("lax", False)):
        configs[name] = {"transport": {"link": {"tls": tls | {"enable_mtls": is_mutual}}}}
        (tmp_path / name).write_text(json.dumps(configs[name]))

    def start(config, router=None):
        broker = new_broker(directory, zenoh_config=tmp_path / config, zenoh_connect=router)
        broker.settings["zenoh_listen"] = broker.zenoh_endpoint.replace("tcp/", "tls/")
        return start_exposed(secured(broker), "zenoh_listen")

    def heard_at(endpoint):
        return names_in(recorded(sakia, "--zenoh-connect", endpoint, "--zenoh-config", "mutual"))

    router = f"tls/{cleanup.enter_context(closing(Port()))}"
    sequencer = start("mutual", router)
    make_names(sequencer, cleanup)
    mutual, lax = start("mutual"), start("lax")
    wait_for("names at a port with mutual TLS", lambda: heard_at(mutual.zenoh_endpoint) == set(NAMES))
    assert not heard_at(lax.zenoh_endpoint)
    assert [it.metric("sakia_finding", id="names-withheld") for it in (sequencer, mutual, lax)] == [0, 0, 1]
    for name, names in (("lax", set()), ("mutual", set(NAMES))):
        alone = {"scouting": {"multicast": {"enabled": False}, "gossip": {"enabled": False}}}
        config = configs[name] | alone | {"mode": "router", "listen": {"endpoints": [router]}}
        with zenoh.open(zenoh.Config.from_json5(json.dumps(config))):
            assert heard_at(router) == names


@contextmanager
def repeating(session, samples):
    """Publishes each key, payload and attachment in turn, over and over."""
    done = threading.Event()

    def publish():
        while not done.wait(0.05):
            for key, payload, attachment in samples:
                session.put(key, payload, attachment=attachment)

    thread = threading.Thread(target=publish)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def test_health_that_is_replayed_or_made_up_does_not_pass_the_gate(sakia, new_broker, directory, connect, cleanup):
    staying = new_broker(directory).start()
    client = connect(staying)
    client.create_topic("orders")
    client.append("orders", b"unread")
    assert groups.commit(client, "billing", "orders", 0) == 0
    leaving = new_broker(directory).start()
    Cluster([staying, leaving]).wait_settled()
    both = ("expect", "--brokers", "2", *at(staying))
    assert is_clean(ask(sakia, *both, "--within", "50s"))

    stranger = cleanup.enter_context(zenoh_session("client", connect=staying.zenoh_endpoint))
    (health,) = zenoh_get(stranger, "v1/*/state/sakia-2/health")
    assert leaving.stop() == 0
    token = stranger.liveliness().declare_token(str(health.key_expr).replace("/health", "/alive"))
    with token, repeating(stranger, [(health.key_expr, health.payload, health.attachment)]):
        replayed = ask(sakia, *both, "--within", "2s")
        assert verdicts(replayed)["too-few-brokers"] == "unobservable"
        assert "broker 2 is not proved" in json.dumps(replayed)
        assert is_clean(ask(sakia, *both, "--within", "50s", "--trust-bus"))

    (inventory,) = wait_for("an inventory", lambda: zenoh_get(stranger, "v1/*/state/sakia-1/inventory"))
    caught_up = json.loads(inventory.payload.to_bytes()) | {"lag_max": 0, "lag_possible_max": 0}
    with repeating(stranger, [(inventory.key_expr, json.dumps(caught_up), inventory.attachment)]):
        assert findings(ask(sakia, "expect", "--max-lag", "0", "--within", "2s", *at(staying))) == {"lag-over-limit"}
        assert "health-forged" in findings(ask(sakia, "doctor", "--for", "2s", *at(staying)))


def test_through_a_router_the_gate_passes_only_if_it_is_told_to_trust_the_bus(sakia, new_broker, directory, cleanup):
    endpoint = f"tcp/{cleanup.enter_context(closing(Port()))}"
    cleanup.enter_context(zenoh_session("router", listen=endpoint))
    new_broker(directory, zenoh_connect=endpoint).start()
    gate = ("expect", "--brokers", "1", "--zenoh-connect", endpoint)
    assert is_clean(ask(sakia, *gate, "--within", "50s", "--trust-bus"))
    doubted = sakia.run("fleet", *gate)
    assert (doubted.code, "--trust-bus" in doubted.text) == (2, True)


def challenge(broker, user, mechanism="SCRAM-SHA-256"):
    """The salt and the iterations."""
    with Session(broker.address) as stranger:
        stranger.handshake(mechanism)
        _, salt, iterations = bytes(stranger.say(f"n,,n={user},r=nonce".encode()).auth_bytes).split(b",")
    return base64.b64decode(salt[2:]), int(iterations[2:])


def test_a_decoy_salt_rests_on_the_buckets_secret_and_is_the_same_on_every_broker_and_copy(
    sakia, new_broker, directory, tmp_path
):
    brokers = [secured(new_broker(directory)) for _ in range(2)]
    for broker in brokers:
        broker.spawn()
    for broker in brokers:
        broker.wait_ready()
    first, second = brokers
    decoy = challenge(first, "absent")
    assert decoy == challenge(second, "absent") != challenge(second, "another")
    assert second.stop() == 0
    first.crash_and_restart()
    assert challenge(first, "absent") == decoy
    real = challenge(first, ADMIN)
    assert first.stop() == 0

    copy = Directory(tmp_path / "copy")
    restored = sakia.run("restore", "--store", directory.url, "--into", copy.url)
    assert restored.code == 0, restored.text
    assert challenge(secured(new_broker(copy)).start(), "absent") == decoy

    # All that a stranger could know stays as it was, the cluster's id included.
    (tmp_path / "store" / "secret").unlink(missing_ok=True)
    first.start()
    assert (challenge(first, ADMIN) == real, challenge(first, "absent") == decoy) == (True, False)


@pytest.mark.parametrize("salt", [b"1f3k9zq0x7m2b8c4v6n5a1s2d3", bytes(range(64))], ids=["java", "librdkafka"])
def test_decoys_look_like_the_users_that_other_tools_make(new_broker, directory, salt):
    broker = secured(new_broker(directory)).start()

    def looks(user):
        shown, iterations = challenge(broker, user, "SCRAM-SHA-512")
        return "a number" if re.fullmatch(b"[0-9a-z]+", shown) else len(shown), iterations

    with Session(broker.address).login() as admin:
        made = credential("alice", "a password", 2, salt=salt, iterations=8192)
        assert not errors_in(admin.call("AlterUserScramCredentials", 0, upsertions=[made]))
    real = {looks("alice"), looks(ADMIN)}
    wait_for("decoys of both kinds", lambda: {looks(f"absent-{number}") for number in range(20)} == real, 10)
