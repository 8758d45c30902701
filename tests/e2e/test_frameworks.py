"""Kafka Connect and Quix Streams, exactly once, while brokers and their own processes are killed."""

import threading
import time
from contextlib import closing, contextmanager
from itertools import count

import pytest

from harness.client import Client
from harness.clients import confluent_producer
from harness.connect import Worker
from harness.groups import coordinator, describe
from harness.programs import PROGRAMS, Program, installed
from harness.transactor import read_committed
from harness.wait import wait_for

pytestmark = [pytest.mark.full, pytest.mark.timeout(1200)]

#: Recovery can take a session's time-out, a transaction's and the start of a JVM, one after the other.
RECOVERY_S = 240


def eventually(what, probe):
    """Each probe reads whole topics, so this pauses between them."""
    wait_for(what, lambda: probe() or time.sleep(0.5), RECOVERY_S)


@contextmanager
def feeding(write):
    """Calls `write` with 0, 1, 2 and so on throughout the block. Gives the list of the numbers written so far."""
    numbers = []
    stop = threading.Event()

    def feed():
        for number in count():
            write(number)
            numbers.append(number)
            if stop.wait(0.02):
                return

    thread = threading.Thread(target=feed)
    thread.start()
    try:
        yield numbers
    finally:
        stop.set()
        thread.join()


def kill_brokers(cluster, catch_up):
    """Kills the sequencer, a follower and then all. `catch_up` takes a live broker, and waits for the output."""
    for choose in (cluster.sequencer, cluster.follower):
        victim = choose()
        victim.kill()
        survivors = cluster.without(victim)
        survivors.wait_settled()
        catch_up(survivors.brokers[0])
        victim.start()
        cluster.wait_settled()
        catch_up(victim)
    for broker in cluster.brokers:
        broker.kill()
    cluster.start()
    catch_up(cluster.brokers[0])


def committed(broker, topic, partitions):
    with broker.connect() as client:
        return [read_committed(client, topic, partition) for partition in range(partitions)]


def test_connect_copies_each_line_once(need, cluster, tmp_path, cleanup):
    need("java")
    settings = {"exactly.once.source.support": "enabled", "scheduled.rebalance.max.delay.ms": "0"}
    flags = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
    workers = [
        cleanup.enter_context(closing(Worker(tmp_path / name, cluster.bootstrap, settings, flags)))
        for name in ("first", "second")
    ]
    for worker in workers:
        worker.wait_ready()

    # The transactions of `interval` stay open for seconds, so that the kills land inside them.
    boundaries = ["poll", "interval"]
    partitions = {}
    for boundary in boundaries:
        with cluster.brokers[0].connect() as client:
            partitions[boundary] = client.create_spread_topic(boundary, 4)
        source = {
            "exactly.once.support": "required",
            "transaction.boundary": boundary,
            "transaction.boundary.interval.ms": "3000",
            # So that the lines move on to another partition often.
            "producer.override.batch.size": "512",
        }
        workers[0].add_source(boundary, tmp_path / "lines", source)

    def copied(broker, topic):
        return [list(map(int, values)) for values in committed(broker, topic, partitions[topic])]

    def catch_up(broker):
        goal = set(numbers)

        def done():
            failures = [task["trace"] for worker in workers for task in worker.tasks() if task["state"] == "FAILED"]
            assert not failures, failures[0]
            return all(goal <= set().union(*copied(broker, topic)) for topic in boundaries)

        eventually(f"{len(goal)} lines to be copied", done)

    def running_on():
        return {task["worker_id"] for task in workers[0].tasks() if task["state"] == "RUNNING"}

    def wait_shared():
        eventually("a task on each worker", lambda: running_on() == {each.address for each in workers})

    with (tmp_path / "lines").open("w", buffering=1) as file, feeding(lambda it: file.write(f"{it}\n")) as numbers:
        wait_shared()
        catch_up(cluster.brokers[0])
        kill_brokers(cluster, catch_up)
        for worker in workers:
            worker.require_running()
            worker.close()
            cluster.sequencer().crash_and_restart()
            cluster.wait_settled()
            catch_up(cluster.brokers[0])
            worker.start()
            worker.wait_ready()
            wait_shared()
    catch_up(cluster.brokers[0])

    for broker in cluster.brokers:
        for topic in boundaries:
            logs = copied(broker, topic)
            assert sorted(line for log in logs for line in log) == numbers
            assert all(log and log == sorted(log) for log in logs)


def test_quix_streams_counts_each_record_once(cluster, tmp_path, cleanup):
    command = [installed("quix/bin/python"), PROGRAMS / "tally.py", cluster.bootstrap]
    with cluster.brokers[0].connect() as client:
        partitions = client.create_spread_topic("input", 4)
        client.create_topic("output", partitions)
    instances = [cleanup.enter_context(closing(Program(tmp_path / name, command))) for name in ("first", "second")]
    producer = confluent_producer(cluster.bootstrap, {"enable.idempotence": True, "reconnect.backoff.max.ms": 500})
    keys = 5 * partitions

    def write(number):
        producer.produce("input", str(number), str(number % keys), partition=number % partitions)
        producer.poll(0)

    def supervise():
        """Quix Streams exits when a transaction fails, and leaves the restart to an orchestrator."""
        for instance in instances:
            if not instance.is_running:
                instance.start()

    def tallied(broker):
        """Each output record as its input's number and its count."""
        return [tuple(map(int, value.split())) for log in committed(broker, "output", partitions) for value in log]

    def catch_up(broker):
        goal = set(numbers)

        def done():
            supervise()
            return goal <= {number for number, _ in tallied(broker)}

        eventually(f"{len(goal)} records to be counted", done)

    def wait_shared():
        def members():
            supervise()
            with cluster.sequencer().connect() as client:
                address = coordinator(client, "tally")
            with Client(address, "harness") as client:
                group = describe(client, "tally")
            return group.group_state == "Stable" and len(group.members)

        eventually("both instances to be in the group", lambda: members() == 2)

    with feeding(write) as numbers:
        wait_shared()
        catch_up(cluster.brokers[0])
        kill_brokers(cluster, catch_up)
        # An instance starts in an empty directory, so it must rebuild its counts from the changelog.
        for instance in instances:
            instance.close()
            cluster.sequencer().crash_and_restart()
            cluster.wait_settled()
            catch_up(cluster.brokers[0])
            wait_shared()
    catch_up(cluster.brokers[0])

    for broker in cluster.brokers:
        assert sorted(tallied(broker)) == [(number, number // keys + 1) for number in numbers]
