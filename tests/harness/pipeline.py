"""A consume-transform-produce worker on confluent-kafka, as a process that can be killed at any moment.

It copies the topic "input" to the same partitions of "output" in upper case, with the offsets of the group "copiers".
"""

import os
import subprocess
import sys
import threading
from contextlib import closing
from typing import Any

from confluent_kafka import Consumer, KafkaException, Producer

CALL_TIMEOUT_S = 10


class Worker:
    def __init__(self, bootstrap: str, name: str, group_protocol: str) -> None:
        self._command = [sys.executable, __file__, bootstrap, name, group_protocol]
        self._process = self._spawn()

    def _spawn(self) -> subprocess.Popen[bytes]:
        return subprocess.Popen(self._command, stdin=subprocess.DEVNULL, env={})

    def crash_and_restart(self) -> None:
        self.close()
        self._process = self._spawn()

    def close(self) -> None:
        assert self._process.poll() is None, "a worker exited by itself"
        self._process.kill()
        self._process.wait()


def _send_offsets(producer: Producer, consumer: Consumer) -> None:
    """Starts the process anew if the call hangs, as librdkafka 2.16's can once the group's coordinator has left."""
    watchdog = threading.Timer(2 * CALL_TIMEOUT_S, os.execv, (sys.executable, sys.orig_argv))
    watchdog.start()
    try:
        offsets = consumer.position(consumer.assignment())
        producer.send_offsets_to_transaction(offsets, consumer.consumer_group_metadata(), CALL_TIMEOUT_S)
    finally:
        watchdog.cancel()


def _copy(bootstrap: str, name: str, group_protocol: str) -> None:
    """Raises at the first error. Starting afresh then aborts what was open, and goes back to the committed offsets."""
    common: dict[str, Any] = {"bootstrap.servers": bootstrap, "log_level": 0, "reconnect.backoff.max.ms": 300}
    reading: dict[str, Any] = {
        "group.id": "copiers",
        "group.protocol": group_protocol,
        "enable.auto.commit": False,
        "auto.offset.reset": "earliest",
        "fetch.wait.max.ms": 100,
    }
    if group_protocol == "classic":
        reading |= {"session.timeout.ms": 6000, "heartbeat.interval.ms": 300}
    producer = Producer({**common, "transactional.id": name, "transaction.timeout.ms": 10_000})
    producer.init_transactions()
    with closing(Consumer(common | reading)) as consumer:
        consumer.subscribe(["input"])
        while True:
            # One record a poll: a rebalance inside a poll for many would hand back some of a partition now lost.
            if (message := consumer.poll(1)) is None:
                continue
            if error := message.error():
                raise KafkaException(error)
            producer.begin_transaction()
            producer.produce("output", (message.value() or b"").upper(), partition=message.partition() or 0)
            _send_offsets(producer, consumer)
            producer.commit_transaction(CALL_TIMEOUT_S)


if __name__ == "__main__":
    while True:
        try:
            _copy(*sys.argv[1:])
        except KafkaException as error:
            print(sys.argv[2], error, file=sys.stderr)
