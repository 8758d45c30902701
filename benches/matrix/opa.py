"""The row on what an Open Policy Agent costs a producer whose answers are in the cache."""

import shutil
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from statistics import fmean, median, quantiles
from typing import NamedTuple

from benches.matrix.testbed import TOPIC, Context, Testbed, cpu_s
from benches.rig import Figure
from harness.batches import batch
from harness.broker import Broker, Setting
from harness.client import produce_fields
from harness.logins import Refused, Session, secured
from harness.opa import Opa

USER = "producer"
GRANT = f"Write Topic {TOPIC}"
PRODUCERS = 8
IN_FLIGHT = 256
#: Each request is one record, since a question is asked for each request, however large.
RECORD_BYTES = 1024
REQUESTS_PER_PRODUCER = 8000
#: The shortest that is allowed, so that answers age and are renewed within a burst.
CACHE = "1s"
SECONDS = 60
#: A deleted topic stays in the store for a while, and no more than this is sure to fit in memory.
PAIRS_PER_STORE = 6


class Burst(NamedTuple):
    requests_per_s: float
    cpu_us_per_request: float


def start(testbed: Testbed, **settings: Setting) -> Broker:
    broker = testbed.enter_context(closing(secured(Broker(testbed.sakia, testbed.bucket, **settings)))).start()
    with Session(broker.address).login() as admin:
        admin.add_user(USER, *([] if settings else [GRANT]))
    with Session(broker.address).login(USER) as user:
        assert user.try_produce("another", batch(b"v")).error_code == Refused.TOPIC, "nothing is checked"
    return broker


def produce(session: Session, requests: int) -> None:
    request = session.encode("Produce", 9, **produce_fields(TOPIC, batch(bytes(RECORD_BYTES))))
    with session:
        for sent in range(requests):
            if sent >= IN_FLIGHT:
                session.receive_frame()
            session.socket.sendall(request)
        for _ in range(min(IN_FLIGHT, requests)):
            session.receive_frame()


def burst(broker: Broker, requests: int) -> Burst:
    with Session(broker.address).login() as admin, ThreadPoolExecutor(PRODUCERS) as pool:
        admin.create_topic(TOPIC)
        sessions = [Session(broker.address).login(USER) for _ in range(PRODUCERS)]
        sessions[0].append(TOPIC, b"warms the cache")
        cpu = cpu_s(broker)
        began = time.monotonic()
        for producer in [pool.submit(produce, session, requests) for session in sessions]:
            producer.result()
        seconds = time.monotonic() - began
        cpu = cpu_s(broker) - cpu
        total = PRODUCERS * requests
        assert admin.offset(TOPIC) == 1 + total, "some request was refused"
        admin.delete_topic(TOPIC)
    return Burst(total / seconds, cpu / total * 1e6)


def opa(context: Context) -> Iterator[Figure]:
    """a directory in memory; bursts of one-record requests under OPA, each over the burst beside it under ACLs"""
    assert shutil.which("opa"), "this row needs opa on PATH"
    requests = context.scaled(REQUESTS_PER_PRODUCER)
    by_acls: list[Burst] = []
    by_opa: list[Burst] = []
    calls = 0.0
    end = time.monotonic() + context.seconds(SECONDS)
    while time.monotonic() < end:
        with (
            Testbed(context, on_directory=True, in_memory=True) as first,
            Testbed(context, on_directory=True, in_memory=True) as second,
            closing(Opa(second.directory)) as server,
        ):
            server.start().grant(USER, GRANT)
            asking = start(second, opa_url=server.url, opa_cache=CACHE)
            turns = [(by_acls, start(first)), (by_opa, asking)]
            # A new broker first touches its memory.
            for _, broker in turns:
                burst(broker, requests)
            calls -= asking.metric("sakia_opa_calls_total")
            for _ in range(PAIRS_PER_STORE):
                for bursts, broker in turns:
                    bursts.append(burst(broker, requests))
                # Each goes first as often, so that a drift in the machine's speed touches both alike.
                turns.reverse()
            calls += asking.metric("sakia_opa_calls_total")

    ratios = [it.requests_per_s / plain.requests_per_s for plain, it in zip(by_acls, by_opa, strict=True)]
    lower, _, upper = quantiles(ratios, method="inclusive")
    yield Figure("requests a second under OPA, of ACLs", median(ratios), "x", 0.9, at_least=True)
    # McGill's rule for the notches of a box plot.
    yield Figure("  give or take, with about 95% confidence", 1.58 * (upper - lower) / len(ratios) ** 0.5, "x")
    yield Figure("  pairs of bursts", len(ratios), "")
    yield Figure("  under ACLs", median(each.requests_per_s for each in by_acls), "requests/s")
    cpu = [fmean(each.cpu_us_per_request for each in bursts) for bursts in (by_acls, by_opa)]
    yield Figure("broker CPU under OPA, of ACLs", cpu[1] / cpu[0], "x")
    yield Figure("  a request, under ACLs", cpu[0], "µs")
    yield Figure("  calls to OPA in a burst", calls / len(by_opa), "")
