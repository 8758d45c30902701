"""Connections that send half a frame and then nothing."""

import contextlib
import resource
import socket
import struct

from harness.wire import api_key, request_header

#: Keeps the kernel from holding gigabytes for a crowd.
SEND_BUFFER_BYTES = 32 << 10


class Crowd:
    """Each connection states a Produce request, and sends half of it or as much as the kernel takes."""

    def __init__(self, address: str, count: int, stated_bytes: int) -> None:
        _, files_max = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(files_max, 1 << 16), files_max))
        host, port = address.rsplit(":", 1)
        half = (struct.pack(">i", stated_bytes) + request_header(api_key("Produce"), 3)).ljust(stated_bytes // 2, b"\0")
        self._sockets: list[socket.socket] = []
        for _ in range(count):
            self._sockets.append(each := socket.create_connection((host, int(port))))
            each.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SEND_BUFFER_BYTES)
            each.setblocking(False)
            with contextlib.suppress(OSError):
                each.send(half)

    def close(self) -> None:
        for each in self._sockets:
            each.close()
