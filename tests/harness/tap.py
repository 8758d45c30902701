"""A relay before a broker that notes which requests a client sends, and can hide transaction version 2 from it."""

import contextlib
import socket
import socketserver
import struct
import threading
from collections.abc import Callable, Iterator

from harness.net import HOST, Port
from harness.wire import frame


class Tap(socketserver.ThreadingTCPServer):
    """The broker must advertise `address`. `seen` holds each API key and version that has passed."""

    daemon_threads = True

    def __init__(self, upstream: str, transaction_version: int) -> None:
        self.upstream, self.transaction_version = upstream, transaction_version
        self.seen: set[tuple[int, int]] = set()
        #: Turns the requests of each new connection into those that the broker gets.
        self.rewrite: Callable[[Iterator[bytes]], Iterator[bytes]] = iter
        #: Turns each reply into the bytes that the client gets, its length included.
        self.answer: Callable[[bytes], bytes] = frame
        self._port = Port()
        self.address = str(self._port)
        super().__init__((HOST, self._port.number), _Relay)
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()
        self._port.close()


def _frames(source: socket.socket) -> Iterator[bytes]:
    with source.makefile("rb") as stream:
        while len(length := stream.read(4)) == 4:
            yield stream.read(int.from_bytes(length))


class _Relay(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True
    server: Tap

    def handle(self) -> None:
        host, port = self.server.upstream.rsplit(":", 1)
        with contextlib.suppress(OSError), socket.create_connection((host, int(port))) as broker:
            broker.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._relay_replies, args=(broker,), daemon=True).start()
            for request in self.server.rewrite(_frames(self.connection)):
                self.server.seen.add(struct.unpack_from(">hh", request))
                broker.sendall(frame(request))
            broker.shutdown(socket.SHUT_RDWR)

    def _relay_replies(self, broker: socket.socket) -> None:
        with contextlib.suppress(OSError):
            for reply in _frames(broker):
                if self.server.transaction_version < 2:
                    # A name of the same length leaves ApiVersions well formed.
                    reply = reply.replace(b"transaction.version", b"something.unheardof")
                self.connection.sendall(self.server.answer(reply))
            self.connection.shutdown(socket.SHUT_RDWR)
