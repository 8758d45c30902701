"""Any Kafka request at any version, encoded by kafka-python from Kafka's own schemas.

A request is an API's name and its fields in snake case, with a dict for each nested structure. Fields that are left
out take the schema's default, and fields that the version lacks are dropped.
"""

import socket
import struct
from collections import deque
from collections.abc import Mapping
from enum import IntEnum
from typing import Any, Self

from kafka.protocol import admin, consumer, metadata, producer, sasl

from harness import schemas
from harness.net import read_until_closed
from harness.wait import DEADLINE_S


class Error(IntEnum):
    """Kafka's error codes."""

    NONE = 0
    OFFSET_OUT_OF_RANGE = 1
    CORRUPT_MESSAGE = 2
    UNKNOWN_TOPIC_OR_PARTITION = 3
    LEADER_NOT_AVAILABLE = 5
    NOT_LEADER_OR_FOLLOWER = 6
    REQUEST_TIMED_OUT = 7
    MESSAGE_TOO_LARGE = 10
    INVALID_TOPIC_EXCEPTION = 17
    NOT_ENOUGH_REPLICAS = 19
    NOT_ENOUGH_REPLICAS_AFTER_APPEND = 20
    INVALID_REQUIRED_ACKS = 21
    INVALID_TIMESTAMP = 32
    UNSUPPORTED_VERSION = 35
    TOPIC_ALREADY_EXISTS = 36
    INVALID_PARTITIONS = 37
    INVALID_REPLICATION_FACTOR = 38
    INVALID_CONFIG = 40
    INVALID_REQUEST = 42
    POLICY_VIOLATION = 44
    OUT_OF_ORDER_SEQUENCE_NUMBER = 45
    DUPLICATE_SEQUENCE_NUMBER = 46
    INVALID_PRODUCER_EPOCH = 47
    INVALID_TXN_STATE = 48
    INVALID_PRODUCER_ID_MAPPING = 49
    INVALID_TRANSACTION_TIMEOUT = 50
    OPERATION_NOT_ATTEMPTED = 55
    KAFKA_STORAGE_ERROR = 56
    FETCH_SESSION_ID_NOT_FOUND = 70
    INVALID_FETCH_SESSION_EPOCH = 71
    UNSUPPORTED_COMPRESSION_TYPE = 76
    INVALID_RECORD = 87
    UNSTABLE_OFFSET_COMMIT = 88
    PRODUCER_FENCED = 90
    UNKNOWN_TOPIC_ID = 100
    TRANSACTIONAL_ID_NOT_FOUND = 105
    INVALID_REGULAR_EXPRESSION = 128


def _message_class(name: str) -> Any:
    modules = (admin, consumer, metadata, producer, sasl, schemas)
    return next(getattr(module, name) for module in modules if hasattr(module, name))


def api_key(api: str) -> int:
    return int(_message_class(f"{api}Request").API_KEY)


def _structure(kind: Any, fields: Mapping[str, Any]) -> Any:
    def convert(name: str, value: Any) -> Any:
        if isinstance(value, dict):
            return _structure(kind.fields[name].data_class, value)
        if isinstance(value, list):
            return [convert(name, item) for item in value]
        return value

    return kind(**{name: convert(name, value) for name, value in fields.items()})


def frame(payload: bytes) -> bytes:
    return struct.pack(">i", len(payload)) + payload


def request_header(key: int, version: int, correlation_id: int = 1) -> bytes:
    """A header with an empty client id. A flexible version needs one more zero byte."""
    return struct.pack(">hhih", key, version, correlation_id, 0)


class Connection:
    """One connection. Requests may be sent ahead; their responses must come back in order."""

    def __init__(self, address: str, client_id: str) -> None:
        host, port = address.rsplit(":", 1)
        self.socket = socket.create_connection((host, int(port)), timeout=DEADLINE_S)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._client_id = client_id
        self._correlation_id = 0
        self._awaited: deque[tuple[str, int, int]] = deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.socket.close()

    def encode(self, api: str, version: int, /, **fields: Any) -> bytes:
        """A request's frame, which the caller must send before any later request."""
        self._correlation_id += 1
        request = _structure(_message_class(f"{api}Request"), fields)
        request.API_VERSION = version
        request.with_header(self._correlation_id, self._client_id)
        if request.expect_response():
            self._awaited.append((api, version, self._correlation_id))
        return bytes(request.encode(header=True, framed=True))

    def send(self, api: str, version: int, /, **fields: Any) -> None:
        self.socket.sendall(self.encode(api, version, **fields))

    def receive(self) -> Any:
        """The response to the oldest request that has none yet."""
        payload = self.receive_frame()
        api, version, correlation_id = self._awaited.popleft()
        response = _message_class(f"{api}Response").decode(payload, version=version, header=True)
        assert response.header.correlation_id == correlation_id, f"{api} was answered out of order"
        return response

    def call(self, api: str, version: int, /, **fields: Any) -> Any:
        self.send(api, version, **fields)
        return self.receive()

    def receive_frame(self) -> bytes:
        return self._read(int.from_bytes(self._read(4)))

    def is_silent_for(self, seconds: float) -> bool:
        """Whether the connection stays open with nothing to read."""
        self.socket.settimeout(seconds)
        try:
            self.socket.recv(1, socket.MSG_PEEK)
        except TimeoutError:
            return True
        finally:
            self.socket.settimeout(DEADLINE_S)
        return False

    def is_closed_unanswered(self) -> bool:
        """Waits for the broker to close the connection."""
        return read_until_closed(self.socket) == b""

    def _read(self, length: int) -> bytes:
        received = bytearray()
        while len(received) < length:
            chunk = self.socket.recv(min(length - len(received), 1 << 20))
            if not chunk:
                raise ConnectionError("the broker closed the connection")
            received += chunk
        return bytes(received)
