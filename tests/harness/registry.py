"""A schema registry's REST API, and small schemas and records for it. A schema is the body that registers it."""

import base64
import http.client
import io
import json
import re
import ssl
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import quote, urlsplit

import fastavro

from harness.broker import Broker, Setting
from harness.logins import password_of
from harness.net import HOST
from harness.wait import DEADLINE_S

Schema = dict[str, Any]

#: The broker's settings. The port is a new one after each start.
WITH_REGISTRY: dict[str, Setting] = {"registry_listen": f"{HOST}:0"}


def avro(record: str = "Order", /, **fields: Any) -> Schema:
    """A record of these types. A pair is a type and its default."""
    listed = [
        {"name": name, "type": kind[0], "default": kind[1]} if isinstance(kind, tuple) else {"name": name, "type": kind}
        for name, kind in fields.items()
    ]
    return {"schema": json.dumps({"type": "record", "name": record, "fields": listed})}


def protobuf(definitions: str) -> Schema:
    return {"schemaType": "PROTOBUF", "schema": f'syntax = "proto3";\n{definitions}\n'}


def json_schema(content: Any) -> Schema:
    return {"schemaType": "JSON", "schema": json.dumps(content)}


def referring(schema: Schema, name: str, subject: str, version: int = 1) -> Schema:
    reference = {"name": name, "subject": subject, "version": version}
    return {**schema, "references": [*schema.get("references", []), reference]}


def framed(schema_id: int, payload: bytes) -> bytes:
    return b"\0" + schema_id.to_bytes(4) + payload


def avro_value(schema_id: int, schema: Schema, record: Any) -> bytes:
    """As fastavro writes it."""
    payload = io.BytesIO()
    fastavro.schemaless_writer(payload, json.loads(schema["schema"]), record)
    return framed(schema_id, payload.getvalue())


def validated(mode: str = "id") -> dict[str, str]:
    """The settings of a topic whose values are checked."""
    return {"confluent.value.schema.validation": "true", "schema.validation.mode": mode}


@dataclass(frozen=True)
class Registry:
    """Nothing is retried or remembered. Methods named `try_...` return the status and the JSON, whatever they are."""

    url: str
    authorization: str | None = None
    tls: ssl.SSLContext | None = None

    @classmethod
    def of(cls, broker: Broker, tls: ssl.SSLContext | None = None) -> "Registry":
        (url,) = re.findall(r"^registry: (\S+)$", broker.stdout, re.MULTILINE)
        return cls(url, tls=tls)

    @property
    def address(self) -> str:
        return urlsplit(self.url).netloc

    def login(self, user: str, password: str | None = None) -> "Registry":
        pair = f"{user}:{password_of(user) if password is None else password}"
        return replace(self, authorization=f"Basic {base64.b64encode(pair.encode()).decode()}")

    def try_call(self, method: str, path: str, body: Any = None) -> tuple[int, Any]:
        """A body of bytes is sent as it is."""
        connection = (
            http.client.HTTPSConnection(self.address, timeout=DEADLINE_S, context=self.tls)
            if self.tls
            else http.client.HTTPConnection(self.address, timeout=DEADLINE_S)
        )
        headers = {"Authorization": self.authorization} if self.authorization else {}
        if body is not None:
            headers["Content-Type"] = "application/vnd.schemaregistry.v1+json"
            body = body if isinstance(body, bytes) else json.dumps(body).encode()
        with closing(connection):
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            content = response.read().decode()
        try:
            return response.status, json.loads(content)
        except ValueError:
            # The bare text of a Protobuf schema.
            assert response.status == 200, f"the error {response.status} is not in JSON: {content}"
            return response.status, content

    def call(self, method: str, path: str, body: Any = None) -> Any:
        status, answer = self.try_call(method, path, body)
        assert status == 200, f"{method} {path} got {status}: {answer}"
        return answer

    def error(self, method: str, path: str, body: Any = None) -> int:
        """Confluent's error code, which begins with the status. It is 0 for a success."""
        status, answer = self.try_call(method, path, body)
        if status == 200:
            return 0
        assert str(answer["error_code"]).startswith(str(status)) and answer["message"], (status, answer)
        return int(answer["error_code"])

    def get(self, path: str) -> Any:
        return self.call("GET", path)

    def try_register(self, subject: str, schema: Schema) -> tuple[int, Any]:
        return self.try_call("POST", f"/subjects/{quote(subject, safe='')}/versions", schema)

    def register(self, subject: str, schema: Schema) -> int:
        """Returns the id."""
        return int(self.call("POST", f"/subjects/{quote(subject, safe='')}/versions", schema)["id"])

    def versions(self, deleted: bool = False) -> dict[tuple[str, int], int]:
        """The id of each subject's each version."""
        listed = self.get(f"/schemas?deleted={str(deleted).lower()}")
        return {(each["subject"], each["version"]): each["id"] for each in listed}
