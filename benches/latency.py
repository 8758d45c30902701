"""One broker's acknowledgements, as multiples of a bare PUT through the same proxy in the same run; and its idling."""

import http.client
import time
from collections.abc import Iterator
from contextlib import closing
from statistics import median
from urllib.parse import urlsplit

from benches.rig import Figure, Rig
from harness.batches import batch
from harness.client import MIB, Client, produce_fields, produced
from harness.stores import s3_client
from harness.wire import Error

ROUNDS = 25
QUEUED = 200
IDLE_S = 10
VALUE = bytes(100)


def measure(rig: Rig) -> Iterator[Figure]:
    # The budget that a broker has on Amazon S3.
    broker = rig.new_broker(put_budget=10).start()
    client = rig.enter_context(broker.connect())
    store = rig.enter_context(closing(http.client.HTTPConnection(rig.proxy.address, timeout=60)))
    client.create_topic("bench")

    bare = []
    lone = []
    queued = []
    # Taking turns lets a change in the machine's load touch all three alike.
    for number in range(ROUNDS):
        bare.append(time_bare_put(rig, store, f"bare/{number}"))
        lone.append(_time_requests(client, 1))
        queued.append(_time_requests(client, QUEUED))
    put_s = median(bare)
    yield Figure("a bare PUT, median", put_s * 1000, "ms")
    yield Figure("a lone record, median", median(lone) / put_s, "PUTs", goal=1.15)
    yield Figure("a lone record, slowest", max(lone) / put_s, "PUTs")
    yield Figure(f"{QUEUED} requests queued on one connection, median", median(queued) / put_s, "PUTs", goal=3)
    yield Figure(f"{QUEUED} requests queued on one connection, slowest", max(queued) / put_s, "PUTs")

    time.sleep(1)
    puts = rig.proxy.count("PUT")
    time.sleep(IDLE_S)
    yield Figure(f"written in {IDLE_S} idle seconds", rig.proxy.count("PUT") - puts, "objects", goal=0)
    yield Figure("resident memory when idle", broker.resident_bytes() / MIB, "MiB", goal=50)


def time_bare_put(rig: Rig, store: http.client.HTTPConnection, key: str) -> float:
    """A conditional create on a kept connection. It is signed beforehand, so no SDK's time is counted."""
    signer = s3_client(rig.proxy.address)
    url = urlsplit(signer.generate_presigned_url("put_object", {"Bucket": rig.bucket.name, "Key": key}))
    body = batch(VALUE)
    rest()
    start = time.perf_counter()
    store.request("PUT", f"{url.path}?{url.query}", body, {"If-None-Match": "*"})
    response = store.getresponse()
    reply = response.read()
    elapsed = time.perf_counter() - start
    assert response.status == 200, reply
    return elapsed


def _time_requests(client: Client, count: int) -> float:
    """From sending `count` Produce requests at once to reading the last acknowledgement."""
    requests = b"".join(client.encode("Produce", 9, **produce_fields("bench", batch(VALUE))) for _ in range(count))
    rest()
    start = time.perf_counter()
    client.socket.sendall(requests)
    responses = [client.receive() for _ in range(count)]
    elapsed = time.perf_counter() - start
    assert all(produced(response).error_code == Error.NONE for response in responses)
    return elapsed


def rest() -> None:
    """Lets the PUT budget refill, and whatever was measured last finish."""
    time.sleep(0.1)
