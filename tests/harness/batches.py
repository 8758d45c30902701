"""Record batches as bytes: made by hand so that any field can lie, and read back by kafka-python."""

import gzip
import struct
import time
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from crc32c import crc32c
from kafka import codec as kafka_codec
from kafka.record import MemoryRecords

#: In the order of their numbers in a batch's attributes.
CODECS = ("none", "gzip", "snappy", "lz4", "zstd")

#: The other bits of the attributes.
TRANSACTIONAL, CONTROL = 0x10, 0x20

_COMPRESS: dict[str, Callable[[bytes], bytes]] = {
    "none": bytes,
    "gzip": gzip.compress,
    "snappy": kafka_codec.snappy_encode,
    "lz4": kafka_codec.lz4_encode,
    "zstd": kafka_codec.zstd_encode,
}


def now_ms() -> int:
    return time.time_ns() // 1_000_000


@dataclass(frozen=True)
class Record:
    """Records compare by key, value and headers alone."""

    value: bytes | None
    key: bytes | None = None
    headers: Sequence[tuple[str, bytes | None]] = ()
    timestamp: int = field(default_factory=now_ms, compare=False)
    offset: int = field(default=-1, compare=False)


def varint(number: int) -> bytes:
    rest = (number << 1) ^ (number >> 63)
    encoded = bytearray()
    while rest > 0x7F:
        encoded.append(rest & 0x7F | 0x80)
        rest >>= 7
    return bytes([*encoded, rest])


def _sized(content: bytes | None) -> bytes:
    return varint(-1) if content is None else varint(len(content)) + content


def encode_record(record: Record, offset_delta: int = 0, timestamp_delta: int = 0) -> bytes:
    headers = b"".join(_sized(name.encode()) + _sized(value) for name, value in record.headers)
    deltas = varint(timestamp_delta) + varint(offset_delta)
    return _sized(b"\0" + deltas + _sized(record.key) + _sized(record.value) + varint(len(record.headers)) + headers)


def compress(codec: str, content: bytes) -> bytes:
    return _COMPRESS[codec](content)


def batch(
    *items: Record | bytes,
    codec: str = "none",
    attributes: int = 0,
    producer: tuple[int, int] = (-1, -1),
    sequence: int = -1,
    count: int | None = None,
    body: bytes | None = None,
) -> bytes:
    """A batch with a correct checksum. `count` overrides the record count and `body` all that follows the header."""
    records = [item if isinstance(item, Record) else Record(item) for item in items]
    timestamps = [record.timestamp for record in records] or [now_ms()]
    if body is None:
        encoded = (encode_record(each, index, each.timestamp - timestamps[0]) for index, each in enumerate(records))
        body = compress(codec, b"".join(encoded))
    if count is None:
        count = len(records)
    attributes |= CODECS.index(codec)
    checked = struct.pack(
        ">hiqqqhii", attributes, count - 1, timestamps[0], max(timestamps), *producer, sequence, count
    )
    checked += body
    return struct.pack(">qiibI", 0, len(checked) + 9, -1, 2, crc32c(checked)) + checked


def old_message_set(value: bytes, magic: int) -> bytes:
    """One message in format 0 or 1, which Kafka 4 no longer takes."""
    timestamp = struct.pack(">q", now_ms()) if magic else b""
    message = struct.pack(">bb", magic, 0) + timestamp + struct.pack(">ii", -1, len(value)) + value
    return struct.pack(">qiI", 0, len(message) + 4, zlib.crc32(message)) + message


def batches_in(log: bytes | None) -> list[Any]:
    """kafka-python's view of each whole batch, with its checksum tested."""
    batches = list(MemoryRecords(bytes(log or b"")))
    assert all(each.validate_crc() for each in batches), "a served batch fails its checksum"
    return batches


def records_in(log: bytes | None) -> list[Record]:
    return [
        Record(record.value, record.key, tuple(record.headers), record.timestamp, record.offset)
        for each in batches_in(log)
        for record in each
    ]


def codecs_in(log: bytes) -> set[str]:
    return {CODECS[each.compression_type] for each in batches_in(log)}
