"""The quota on new connections from an address (KIP-612). Clients come from several loopback addresses."""

import contextlib
import socket
import time

from test_quotas import ANY, CONNECTIONS, DEFAULT, EXACT, alter, entry, try_alter, try_describe

from harness.clients import REAL_CLIENTS
from harness.wait import DEADLINE_S, wait_for
from harness.wire import Error, api_key, frame, request_header

BURST_S = 10


def served(broker, source, count):
    """Opens so many connections at once, and gives how many are answered. The broker must close the others."""
    host, port = broker.address.rsplit(":", 1)
    with contextlib.ExitStack() as stack:
        sockets = []
        for _ in range(count):
            with contextlib.suppress(ConnectionError):
                each = stack.enter_context(socket.create_connection((host, int(port)), DEADLINE_S, (source, 0)))
                each.sendall(frame(request_header(api_key("ApiVersions"), 0)))
                sockets.append(each)
        answered = 0
        for each in sockets:
            with contextlib.suppress(ConnectionError):
                answered += each.recv(1) != b""
        return answered


def described(client, *components, **options):
    entries = try_describe(client, *components, **options).entries
    return {part.entity_name: value.value for each in entries for part in each.entity for value in each.values}


def test_an_address_is_one_entity_in_all_its_spellings(client):
    alter(client, {"user": "u"}, {"producer_byte_rate": 9})
    for rate, address in enumerate(["192.0.2.1", "::ffff:192.0.2.1", "[2001:DB8:0:0:0:0:0:1]", None], 1):
        alter(client, {"ip": address}, {CONNECTIONS: rate})
    everyone = {"192.0.2.1": 2, "2001:db8::1": 3, None: 4}
    assert described(client, ("ip", ANY, None)) == described(client, ("ip", ANY, None), strict=True) == everyone
    assert described(client) == {**everyone, "u": 9}
    assert described(client, ("ip", DEFAULT, None)) == {None: 4}
    assert described(client, ("ip", EXACT, "2001:db8:0:0:0:0:0:1")) == {"2001:db8:0:0:0:0:0:1": 3}
    assert described(client, ("ip", EXACT, "192.0.2.2")) == described(client, ("ip", EXACT, "nonsense")) == {}
    twice = [entry({"ip": address}, {CONNECTIONS: 1}) for address in ("::1", "0:0:0:0:0:0:0:1")]
    assert try_alter(client, *twice) == [Error.INVALID_REQUEST] * 2


def test_each_address_gets_its_own_rate_or_the_default(broker, client):
    alter(client, {"ip": None}, {CONNECTIONS: 1})
    alter(client, {"ip": "::ffff:127.0.0.3"}, {CONNECTIONS: 100})
    began = time.monotonic()
    # More than the broker holds before it closes them.
    admitted = served(broker, "127.0.0.2", 400)
    assert BURST_S <= admitted <= BURST_S + time.monotonic() - began
    assert broker.metric("sakia_connections_refused_total", reason="quota") == 400 - admitted
    assert (served(broker, "127.0.0.3", 50), served(broker, "127.0.0.4", BURST_S)) == (50, BURST_S)
    assert any(CONNECTIONS in line and "127.0.0.2" in line for line in broker.stderr.splitlines())
    wait_for("the address to be let in again", lambda: served(broker, "127.0.0.2", 1) == 1)
    alter(client, {"ip": None}, {CONNECTIONS: None})
    assert served(broker, "127.0.0.2", 50) == 50


def test_real_clients_and_the_operator_get_through_the_lowest_rate(sakia, broker, client, topic):
    alter(client, {"ip": None}, {CONNECTIONS: 1})
    assert served(broker, "127.0.0.1", 200) < 200
    REAL_CLIENTS["confluent-kafka"].write(broker.address, topic, [b"v"], "none")
    assert client.values(topic) == [b"v"]

    def is_deleted():
        outcome = sakia.run("quota", "delete", "--ip-defaults", "--bootstrap", broker.address)
        assert outcome.code == 0 or "over a quota" in outcome.stderr
        return outcome.code == 0

    wait_for("the quota to go", is_deleted)
    assert described(client) == {}
