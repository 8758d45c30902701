"""A long log's old extents leave the state for index objects, and every reader still finds the records."""

from harness.batches import Record, batch, now_ms
from harness.storage import STILL, anywhere, inspect, read_to_end, value_at, wait_paged, wait_tiered
from harness.wait import wait_for

#: Too large to be merged.
SIZE = 130 << 10
#: A log's first 32 extents stay in the state, and a page lists the next 32.
COUNT = 66


def test_paged_records_are_served_searched_verified_restored_and_deleted(sakia, new_broker, bucket, directory, connect):
    writer = new_broker(bucket, tier_interval="50ms", history="1s").start()
    start = now_ms()
    with writer.connect() as client:
        client.create_topic("long")
        for offset in range(COUNT):
            client.produce("long", batch(Record(value_at(0, offset, SIZE), timestamp=start + offset)))
            wait_tiered(writer, "long")
    wait_paged(writer, COUNT)
    assert writer.stop() == 0
    (held,) = inspect(sakia, bucket)["topics"]
    assert COUNT * SIZE < held["remote_bytes"] < COUNT * (SIZE + 1024)

    verified = sakia.run("verify", "--store", bucket.url, environment=bucket.environment)
    assert verified.code == 0, verified.text
    restored = sakia.run("restore", "--store", bucket.url, "--into", directory.url, environment=bucket.environment)
    assert restored.code == 0, restored.text
    for store in (directory, bucket):
        cold = new_broker(store, **STILL).start()
        read = [(message.offset(), message.value()) for message in read_to_end(cold.address, "long")]
        assert read == [(offset, value_at(0, offset, SIZE)) for offset in range(COUNT)]
        assert connect(cold).offset("long", start + 50) == 50
        assert cold.stop() == 0

    client = connect(new_broker(bucket, tier_interval="200ms").start())
    assert client.try_delete_records("long", 50).low_watermark == 50
    wait_for("a deleted record to leave the bucket", lambda: not anywhere(bucket, value_at(0, 49, SIZE)))
    assert client.values("long") == [value_at(0, offset, SIZE) for offset in range(50, COUNT)]
    client.delete_topic("long")
    wait_for("the topic to leave the bucket", lambda: not bucket.keys("segments/"))
