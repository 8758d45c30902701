"""What several brokers on one store answer: fresh reads, steering by zone, and nothing to strangers."""

import contextlib
import socket
import ssl
from collections import Counter
from itertools import permutations

import pytest
from confluent_kafka import TopicPartition

from harness.batches import batch, records_in
from harness.client import EARLIEST, fetch_fields, fetched, produce_fields, produced
from harness.clients import confluent_consumer, confluent_deliver, confluent_poll, confluent_producer
from harness.cluster import Cluster
from harness.net import read_until_closed
from harness.wait import DEADLINE_S
from harness.wire import Error


def test_an_ack_from_one_broker_is_never_contradicted_by_another(cluster, connect):
    clients = [connect(broker) for broker in cluster.brokers]
    for number, (writer, reader) in enumerate(list(permutations(clients, 2)) * 3):
        topic = f"t{number}"
        writer.create_topic(topic)
        assert reader.try_describe(topic).error_code == Error.NONE
        writer.append(topic, b"0")
        assert reader.offset(topic) == 1
        writer.append(topic, b"1")
        assert reader.try_fetch(topic, 2).error_code == Error.NONE
        assert reader.append(topic, b"2") == 2
        assert writer.values(topic) == [b"0", b"1", b"2"]
        writer.try_delete_records(topic, 1)
        assert reader.offset(topic, EARLIEST) == 1

        writer.create_topic(f"{topic}-fresh")
        assert reader.append(f"{topic}-fresh", b"0") == 0


def test_a_sequencer_that_slept_through_its_replacement_gives_no_stale_answer(cluster, connect):
    sleeper = cluster.sequencer()
    asker, teller, writer = (connect(sleeper) for _ in range(3))
    writer.create_topic("t")
    writer.append("t", b"before")
    sleeper.pause()
    others = cluster.without(sleeper)
    others.wait_settled()
    awake = connect(others.sequencer())
    awake.append("t", b"meanwhile")
    awake.create_topic("new")

    # These wait in its sockets, so they are the first thing that it sees.
    asker.send("ListOffsets", 8, replica_id=-1, topics=[{"name": "t", "partitions": [{"timestamp": -1}]}])
    teller.send("Metadata", 12, topics=[{"name": "new"}], allow_auto_topic_creation=False)
    writer.send("Produce", 9, **produce_fields("t", batch(b"late")))
    sleeper.resume()
    # It may hang up or ask for a retry, but it may not lie.
    with contextlib.suppress(ConnectionError):
        end = asker.receive().topics[0].partitions[0]
        assert end.error_code != Error.NONE or end.offset >= 2
    with contextlib.suppress(ConnectionError):
        assert teller.receive().topics[0].error_code != Error.UNKNOWN_TOPIC_OR_PARTITION
    acknowledged = [b"before", b"meanwhile"]
    with contextlib.suppress(ConnectionError):
        if (answer := produced(writer.receive())).error_code == Error.NONE:
            assert answer.base_offset == 2
            acknowledged.append(b"late")

    cluster.wait_settled()
    for broker in cluster.brokers:
        assert connect(broker).values("t")[: len(acknowledged)] == acknowledged


def test_a_producer_is_recognised_on_every_broker(cluster, connect):
    clients = [connect(broker) for broker in cluster.brokers]
    clients[0].create_topic("t")
    producers = [client.new_producer() for client in clients]
    assert len(set(producers)) == 3
    once = batch(b"once", producer=producers[0], sequence=0)
    assert [client.produce("t", once) for client in clients] == [0, 0, 0]
    assert clients[1].values("t") == [b"once"]


def test_a_commit_on_one_broker_wakes_a_long_poll_on_another(cluster, connect):
    first, second = cluster.without(cluster.sequencer()).brokers
    reader, writer = connect(first), connect(second)
    writer.create_topic("t")
    reader.send("Fetch", 12, **fetch_fields("t", {0: 0}, max_wait_ms=600_000, min_bytes=1))
    assert reader.is_silent_for(0.2)
    writer.append("t", b"awaited")
    assert [record.value for record in records_in(fetched(reader.receive())[0].records)] == [b"awaited"]


def test_partitions_are_spread_evenly_and_few_move(cluster, new_broker, bucket, connect):
    client = connect(cluster.brokers[0])
    client.create_topic("t", 120)
    before, epoch = client.leaders("t"), client.describe("t").partitions[0].leader_epoch
    assert all(connect(broker).leaders("t") == before for broker in cluster.brokers)
    shares = Counter(before.values())
    assert len(shares) == 3
    assert min(shares.values()) >= 20, shares

    newcomer = new_broker(bucket).start()
    Cluster([*cluster.brokers, newcomer]).wait_settled()
    after = client.leaders("t")
    moved = {partition for partition in before if after[partition] != before[partition]}
    assert {after[partition] for partition in moved} == {newcomer.address}
    assert all(each.leader_epoch > epoch for each in client.describe("t").partitions if each.partition_index in moved)

    assert newcomer.stop() == 0
    cluster.wait_settled()
    assert client.leaders("t") == before


@pytest.fixture
def zones(new_broker, bucket, connect):
    """Two brokers in the east and one in the west, and a topic "t" of 32 partitions."""
    zones = {"east": [new_broker(bucket, zone="east") for _ in range(2)], "west": [new_broker(bucket, zone="west")]}
    cluster = Cluster(zones["east"] + zones["west"]).start()
    connect(cluster.brokers[0]).create_topic("t", 32)
    return zones


def test_the_client_id_steers_a_client_to_its_zone(zones, connect):
    def steered(client_id):
        answers = [connect(broker, client_id=client_id).leaders("t") for broker in zones["east"] + zones["west"]]
        assert answers[0] == answers[1] == answers[2]
        return set(answers[0].values())

    east, west = ({broker.address for broker in zones[zone]} for zone in ("east", "west"))
    assert steered("zone=east") == east
    for marker in ("zone", "ws_az", "diskless_az", "automq_az"):
        assert steered(f"billing,{marker}=west") == west
    assert steered("billing") == steered("zone=nowhere") == east | west

    producer = confluent_producer(zones["east"][0].address, {"client.id": "billing,zone=west"})
    confluent_deliver(producer, "t", [{"value": b"v", "partition": partition} for partition in range(32)])
    metadata = producer.list_topics("t", DEADLINE_S)
    assert {
        str(metadata.brokers[each.leader]).split("/")[0] for each in metadata.topics["t"].partitions.values()
    } == west

    assert zones["west"][0].stop() == 0
    Cluster(zones["east"]).wait_settled()
    assert set(connect(zones["east"][0], client_id="zone=west").leaders("t").values()) == east


def test_the_client_rack_names_a_replica_in_its_zone(zones, connect):
    east, west = connect(zones["east"][0]), connect(zones["west"][0])
    for partition in range(32):
        east.append("t", b"%d" % partition, partition=partition)
    assert east.brokers()[east.try_fetch("t", 0, rack_id="west").preferred_read_replica] == zones["west"][0].address
    for client, rack in ((west, "west"), (east, "nowhere"), (east, "")):
        answer = client.try_fetch("t", 0, rack_id=rack, max_wait_ms=30_000, min_bytes=1)
        assert (answer.preferred_read_replica, len(records_in(answer.records))) == (-1, 1)

    consumer = confluent_consumer(zones["east"][0].address, {"client.rack": "west"})
    consumer.assign([TopicPartition("t", partition, 0) for partition in range(32)])
    assert sorted(int(message.value()) for message in confluent_poll(consumer, 32)) == list(range(32))
    consumer.close()


def test_a_stranger_on_the_peer_port_gets_nothing(cluster, connect):
    sequencer = cluster.sequencer()
    host, port = sequencer.peer_address.split(":")
    http2_greeting = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])

    with socket.create_connection((host, port), DEADLINE_S) as plain:
        plain.sendall(http2_greeting)
        reply = read_until_closed(plain)
        is_tls_alert = len(reply) == 7 and reply[0] == 21
        assert reply == b"" or is_tls_alert

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["h2"])
    reply = b""
    with (
        socket.create_connection((host, port), DEADLINE_S) as plain,
        contextlib.suppress(ssl.SSLError, ConnectionError),
        context.wrap_socket(plain) as keyless,
    ):
        keyless.sendall(http2_greeting)
        reply = keyless.recv(100)
    assert reply == b""

    follower = connect(cluster.follower())
    follower.create_topic("t")
    assert follower.append("t", b"still served") == 0
