"""A producer that is not Sakia, written with Zenoh's own Python client from the convention alone."""

import hashlib
import json
import threading
import time
from collections.abc import Callable, Mapping
from itertools import count
from typing import Any

import zenoh

from harness.fleet import zenoh_session

REGISTRY = """
[registry]
version = "1.0"
app = "watermill"
convention = 1

[producer]
name = "mill"

[[subject]]
path = "wheel"
class = "state"
type = "Wheel"
ttl_s = 1

[[subject]]
path = "flow/{channel...}"
class = "telemetry"
type = "Flow"
cardinality = 8

[[subject]]
path = "jam/{ulid}"
class = "events"
type = "Flow"
rate = "rare"

[[procedure]]
path = "gauge/{name}"
kind = "read"
reply = "Flow"

[[procedure]]
path = "stop"
kind = "write"
reply = "Flow"
"""
TYPES: dict[str, Any] = {
    "Wheel": {
        "type": "object",
        "properties": {"turns": {"type": "integer", "x-moves": True}, "miller": {"type": "string"}},
        "required": ["turns"],
    },
    "Flow": {"type": "number"},
}
INTERVAL_S = 0.1

#: The payloads of one round, by class and subject, given the round's number. Bytes are sent as they are.
Round = Callable[[int], Mapping[str, Any]]


def sound(number: int) -> dict[str, Any]:
    return {"state/wheel": {"turns": number, "miller": "Ada"}, "telemetry/flow/north/upper": 1.5}


class Producer:
    """Sends a round every 100 ms until it is closed. `sends`, `delay_s` and `refuses` may be changed meanwhile."""

    def __init__(
        self,
        endpoint: str,
        name: str = "mill-1",
        base: str = "",
        registry: str = REGISTRY,
        types: Mapping[str, Any] = TYPES,
        sends: Round = sound,
    ) -> None:
        self.origin = "h-" + hashlib.sha256(name.encode()).hexdigest()[:12]
        self.sends = sends
        self.delay_s = 0.0
        self.refuses = False
        #: The procedures that it was asked for.
        self.calls: list[str] = []
        self._prefix = f"{base}/v1/{self.origin}".lstrip("/")
        self._name = name
        self._state: dict[str, bytes] = {}
        described = {name: {"kind": "json-schema", "hash": "sha256:0", "schema": it} for name, it in types.items()}
        self._replies = {
            "introspect": registry,
            "describe": json.dumps({"schema_version": 1, "app": "watermill", "types": described}),
            "gauge/level": "2.5",
            "stop": "0",
        }
        self._session = zenoh_session("client", connect=endpoint)
        self._session.declare_queryable(self.key("@rpc/**"), self._call)
        self._session.declare_queryable(self.key("state/**"), self._recall)
        self._token = self._session.liveliness().declare_token(self.key("state/alive"))
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._run)
        self._thread.start()

    def key(self, path: str) -> str:
        kind, subject = path.split("/", 1)
        return f"{self._prefix}/{kind}/{self._name}/{subject}"

    def close(self) -> None:
        self._done.set()
        self._thread.join()
        self._session.close()  # type: ignore[no-untyped-call]

    def _call(self, query: zenoh.Query) -> None:
        time.sleep(self.delay_s)
        with query:
            for path, reply in self._replies.items():
                if query.key_expr.intersects(self.key(f"@rpc/{path}")):
                    self.calls.append(path)
                    if self.refuses:
                        query.reply_err(json.dumps({"error": "error/busy", "message": "the miller is out"}))
                    else:
                        query.reply(self.key(f"@rpc/{path}"), reply)

    def _recall(self, query: zenoh.Query) -> None:
        with query:
            for key, payload in list(self._state.items()):
                if query.key_expr.intersects(key):
                    query.reply(key, payload, encoding="application/json", timestamp=self._session.new_timestamp())

    def _run(self) -> None:
        for number in count():
            for path, value in self.sends(number).items():
                payload = value if isinstance(value, bytes) else json.dumps(value).encode()
                if path.startswith("state/"):
                    self._state[self.key(path)] = payload
                self._session.put(
                    self.key(path),
                    payload,
                    encoding="application/json",
                    timestamp=self._session.new_timestamp(),
                    congestion_control=zenoh.CongestionControl.BLOCK,
                )
            if self._done.wait(INTERVAL_S):
                return
