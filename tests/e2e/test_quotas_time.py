"""The quota on request time (KIP-124). Durations are only ever tested from below."""

import time

from test_quotas import TIME, alter, produce

from harness.batches import batch
from harness.client import fetch_fields, produce_fields
from harness.clients import confluent_deliver, confluent_producer
from harness.denials import T, guarded_apis
from harness.groups import HandMember
from harness.logins import Session, secured
from harness.proxy import Faults
from harness.wait import wait_for
from harness.wire import Error, api_key

#: A microsecond a second, which any request overdraws.
NEXT_TO_NOTHING = 0.0001
CAP_MS = 1000


def overdraw(broker, client_id):
    def is_at_the_cap():
        with broker.connect(client_id) as each:
            return each.call("Metadata", 12, topics=None).throttle_time_ms == CAP_MS

    wait_for("the longest throttle", is_at_the_cap)


def test_every_reply_that_has_the_field_reports_the_throttle(broker, client):
    apis = guarded_apis(client.create_topic(T).topic_id)
    advertised = {it.api_key: it for it in client.call("ApiVersions", 0).api_keys}
    alter(client, {"client-id": "busy"}, {TIME: NEXT_TO_NOTHING})
    overdraw(broker, "busy")
    for api, row in apis.items():
        versions = advertised[api_key(api)]
        for version in sorted({max(versions.min_version, 3 * (api == "Produce")), versions.max_version}):
            with broker.connect("busy") as each:
                response = each.call(api, version, **row.fields)
            if version == versions.max_version and api != "DescribeQuorum":
                assert response.throttle_time_ms == CAP_MS, api
    assert client.call("Metadata", 12, topics=None).throttle_time_ms == 0
    assert broker.metric("sakia_throttled_requests_total", traffic="request") >= len(apis)
    (line,) = [line for line in broker.stderr.splitlines() if "over its quota" in line][:1]
    assert TIME in line and "busy" in line


def test_a_connection_is_muted_after_each_reply_and_can_still_lift_its_own_quota(broker, client, topic):
    alter(client, {"user": None}, {TIME: NEXT_TO_NOTHING})
    overdraw(broker, "any")
    began = time.monotonic()
    assert [produce(client, 10).throttle_time_ms for _ in range(2)] == [CAP_MS] * 2
    alter(client, {"user": None}, {TIME: None})
    assert time.monotonic() - began >= 2
    assert [produce(client, 10).throttle_time_ms for _ in range(2)] == [0, 0]


def test_the_work_of_a_request_counts(broker, client, connect):
    client.create_topic("wide", 5000)
    alter(client, {"client-id": None}, {TIME: 0.01})
    heavy = connect(broker, client_id="heavy")
    # A thousand microseconds are free. Describing the partitions five times takes more on any machine.
    assert any(heavy.call("Metadata", 12, topics=None).throttle_time_ms > 0 for _ in range(5))


def test_waiting_for_the_store_a_long_poll_or_a_rebalance_does_not_count(new_broker, bucket, proxy, connect):
    broker = new_broker(bucket.through(proxy.address)).start()
    admin, waiter = connect(broker), connect(broker, client_id="waiter")
    admin.create_topic("events")
    first = HandMember(admin, "g").settle_alone()
    # A tenth of a second is free, and a hundredth more each second.
    alter(admin, {"client-id": "waiter"}, {TIME: 1})
    began = time.monotonic()
    assert (
        waiter.call("Fetch", 12, **fetch_fields("events", {0: 0}, max_wait_ms=500, min_bytes=1)).throttle_time_ms == 0
    )

    second = HandMember(waiter, "g")
    second.send_join()
    wait_for("the rebalance", lambda: first.heartbeat() != Error.NONE)
    assert waiter.is_silent_for(0.5)
    first.join()
    assert second.receive_join().throttle_time_ms == 0

    proxy.faults = Faults(put_latency_s=0.5)
    assert produce(waiter, 10).throttle_time_ms == 0
    assert time.monotonic() - began >= 1.5


def test_logins_and_produces_without_acks_are_exempt(new_broker, directory, cleanup):
    broker = secured(new_broker(directory)).start()
    admin, alice = (cleanup.enter_context(Session(broker.address)) for _ in range(2))
    admin.login().create_topic("events")
    admin.add_user("alice", "Write Topic events")
    for user in ("alice", "ANONYMOUS"):
        alter(admin, {"user": user}, {TIME: NEXT_TO_NOTHING})
    assert alice.call("ApiVersions", 2).throttle_time_ms == 0
    alice.login("alice")
    for _ in range(20):
        alice.send("Produce", 9, **produce_fields("events", batch(b"v"), acks=0))
    wait_for("the records", lambda: admin.offset("events") == 20)
    assert "over its quota" not in broker.stderr
    wait_for("a throttle", lambda: produce(alice, 10).throttle_time_ms > 0)


def test_a_real_client_is_told_and_loses_nothing(broker, client, topic):
    alter(client, {"client-id": "app"}, {TIME: NEXT_TO_NOTHING})
    overdraw(broker, "app")
    throttles = []
    producer = confluent_producer(broker.address, {"client.id": "app", "throttle_cb": throttles.append})
    confluent_deliver(producer, topic, [{"value": b"v"}] * 3)
    wait_for("the callback", lambda: producer.poll(0.1) >= 0 and any(it.throttle_time == 1 for it in throttles))
    assert client.values(topic) == [b"v"] * 3
