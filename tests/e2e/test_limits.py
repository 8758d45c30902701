"""Past each limit comes a clear refusal, in little memory, and other clients are still served."""

import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from harness.client import MIB, TOPIC
from harness.crowd import Crowd
from harness.groups import commit, error_codes, offsets_of
from harness.wait import wait_for
from harness.wire import Error, api_key, frame, request_header

#: What a broker with `--memory 64MiB` may grow by in any of these tests.
GROWTH_MAX = 128 * MIB


@pytest.fixture
def broker(new_broker, directory):
    broker = new_broker(directory, memory="64MiB").start()
    before = broker.peak_bytes()
    yield broker
    assert broker.peak_bytes() - before < GROWTH_MAX


def is_served(broker):
    try:
        with broker.connect() as client:
            return client.call("ApiVersions", 0).error_code == Error.NONE
    except ConnectionError:
        return False


def wait_logged(broker, text):
    wait_for(f"{text!r} in the log", lambda: text in broker.stderr)


def repeated(api, version, count, element, before=b"", after=b""):
    """A request whose one array holds an element `count` times."""
    return frame(request_header(api_key(api), version) + before + struct.pack(">i", count) + element * count + after)


def string(text):
    return struct.pack(">h", len(text)) + text.encode()


def ask_at_once(broker, request, connections=12):
    def ask(_):
        while True:
            try:
                with broker.connect() as client:
                    client.socket.sendall(request)
                    return client.receive_frame()
            except ConnectionError:
                # On a slow machine a turn may not come in time, and a client then asks again.
                wait_logged(broker, "no memory came free")

    with ThreadPoolExecutor(connections) as pool:
        return set(pool.map(ask, range(connections)))


def test_connections_are_limited_in_all_and_by_address(new_broker, directory, connect, cleanup):
    broker = new_broker(directory, max_connections=3, max_connections_per_address=2).start()
    first, second = connect(broker), connect(broker)
    assert first.topics() == second.topics()
    assert not is_served(broker)
    wait_logged(broker, "--max-connections-per-address")

    def from_address(source):
        host, port = broker.address.rsplit(":", 1)
        other = cleanup.enter_context(socket.create_connection((host, int(port)), source_address=(source, 0)))
        other.sendall(frame(request_header(api_key("ApiVersions"), 0)))
        try:
            return other.recv(1) != b""
        except ConnectionError:
            return False

    assert [from_address("127.0.0.2"), from_address("127.0.0.3")] == [True, False]
    assert broker.metric("sakia_connections_refused_total", reason="max-connections") == 1
    second.socket.close()
    wait_for("the place to come free", lambda: is_served(broker))


def test_at_the_limit_a_half_open_connection_gives_way_and_a_working_one_does_not(new_broker, directory, connect):
    broker = new_broker(directory, max_connections=2).start()
    working = connect(broker)
    working.create_topic("events")
    half_open = connect(broker)
    half_open.socket.sendall(b"\0\0")
    wait_for("a newcomer to be let in", lambda: is_served(broker))
    assert half_open.is_closed_unanswered()
    assert working.append("events", b"still served") == 0


def test_refused_requests_and_closed_connections_do_not_fill_the_log(new_broker, directory, connect):
    broker = new_broker(directory).start()
    client = connect(broker)
    for _ in range(500):
        client.socket.sendall(frame(request_header(api_key("Produce"), 2) + struct.pack(">hii", 1, 0, 0)))
        client.receive_frame()
    for _ in range(200):
        with broker.connect() as each:
            each.socket.sendall(frame(request_header(9999, 0)))
            assert each.is_closed_unanswered()
    assert broker.stop() == 0
    for line in ("refused a request", "closed a connection"):
        assert 20 <= broker.stderr.count(line) <= 100


def test_idle_and_stalled_connections_are_closed_and_a_waiting_one_is_not(new_broker, directory, connect):
    broker = new_broker(directory, idle_timeout="2s", stall_timeout="300ms").start()
    waiting = connect(broker)
    waiting.create_topic("events")
    silent, *stalled = (connect(broker) for _ in range(4))
    for each, start in zip(stalled, [b"\0", frame(bytes(100))[:50], frame(bytes(MIB))[:50_000]], strict=True):
        each.socket.sendall(start)
    assert waiting.try_fetch("events", 0, max_wait_ms=2500, min_bytes=1).error_code == Error.NONE
    assert all(each.is_closed_unanswered() for each in [silent, waiting, *stalled])
    assert broker.stderr.count("--stall-timeout") == 3


@pytest.mark.parametrize("stated_bytes", [10_000, MIB, 8 * MIB])
def test_half_frames_keep_no_good_client_out(broker, client, topic, connect, stated_bytes):
    large = bytes(900_000)
    assert client.append(topic, large) == 0
    with closing(Crowd(broker.address, 500, stated_bytes)):
        offsets = [each.append(topic, value) for each in (client, connect(broker)) for value in (b"small", large)]
        assert offsets == [1, 2, 3, 4]
        # Nobody had to wait for the crowd's time-outs.
        assert broker.metric("sakia_connections") > 300


def test_a_request_past_a_limit_closes_its_connection_and_the_log_names_the_limit(broker, client, topic, subtests):
    for request, logged in [
        (struct.pack(">i", 8 * MIB + 1), f"8 to {8 * MIB} are allowed"),
        (repeated("Metadata", 1, 250_001, string("")), "limit of 250000 elements"),
        (repeated("DeleteTopics", 1, 10_002, string("t"), after=bytes(4)), "names 10002 things"),
        (repeated("DeleteGroups", 0, 10_003, string("g")), "names 10003 things"),
        (repeated("AlterClientQuotas", 0, 10_004, bytes(8), after=b"\0"), "names 10004 things"),
    ]:
        with subtests.test(logged), broker.connect() as offender:
            offender.socket.sendall(request)
            assert offender.is_closed_unanswered()
            wait_logged(broker, logged)
    assert client.append(topic, b"still served") == 0


def test_a_value_past_a_limit_gets_its_error(client, topic):
    def init(name, timeout_ms):
        return client.call("InitProducerId", 4, transactional_id=name, transaction_timeout_ms=timeout_ms).error_code

    def commit_with(metadata):
        topics = offsets_of(topic, {0: 0}, committed_metadata=metadata)
        return error_codes(client.call("OffsetCommit", 8, group_id="g", topics=topics))

    assert client.try_create_topic("wide", 100_001).error_code == Error.POLICY_VIOLATION
    full = [client.try_create_topic(f"wide-{number}", 100_000).error_code for number in range(15)]
    assert full == [Error.NONE] * 14 + [Error.POLICY_VIOLATION]
    assert [client.try_create_topic("n" * size).error_code for size in (249, 250)] == [0, Error.INVALID_TOPIC_EXCEPTION]
    assert [init("t" * size, 1000) for size in (1024, 1025)] == [Error.NONE, Error.INVALID_REQUEST]
    assert [init("t", 3_600_000 + over) for over in (0, 1)] == [Error.NONE, Error.INVALID_TRANSACTION_TIMEOUT]
    assert [commit(client, "g" * size, topic, 0) for size in (1024, 1025)] == [Error.NONE, 24]
    assert [commit_with("m" * size) for size in (4096, 4097)] == [[Error.NONE], [12]]


@pytest.mark.parametrize("connections", [4, pytest.param(20, marks=pytest.mark.full)])
def test_settings_asked_for_many_times_over_are_cut_off_with_the_reason(broker, topic, connections):
    resource = struct.pack(">b", TOPIC) + string(topic) + struct.pack(">i", -1)
    (reply,) = ask_at_once(broker, repeated("DescribeConfigs", 1, 10_000, resource, after=b"\1"), connections)
    described, refused = reply.count(b"\0\x0ecleanup.policy"), reply.count(b"ask for the rest")
    assert described + refused == 10_000
    assert described > 3000 and len(reply) < 9 * MIB


def test_large_replies_and_large_requests_take_turns(broker, client):
    client.create_topic("wide", 50_000)
    (reply,) = ask_at_once(broker, repeated("Metadata", 1, 1, string("wide")))
    assert len(reply) > 50_000 * 26
    (reply,) = ask_at_once(broker, repeated("OffsetForLeaderEpoch", 2, 100_000, string("") + bytes(4)))
    assert len(reply) > 100_000 * 6
