"""A link that can be cut without either end being told."""

import socket
import threading
from contextlib import suppress

from harness.net import HOST


class Relay:
    """Passes bytes on to `target` until it is `frozen`, and then drops them and keeps its connections open."""

    def __init__(self, target: str) -> None:
        self.frozen = False
        self._target = (HOST, int(target.rsplit(":", 1)[1]))
        self._sockets = [socket.create_server((HOST, 0))]
        self.address = f"{HOST}:{self._sockets[0].getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        for each in self._sockets:
            with suppress(OSError), each:
                each.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                pair = self._sockets[0].accept()[0], socket.create_connection(self._target)
                self._sockets += pair
                for ends in (pair, pair[::-1]):
                    threading.Thread(target=self._pass, args=ends, daemon=True).start()

    def _pass(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            while chunk := source.recv(65536):
                if not self.frozen:
                    sink.sendall(chunk)
