"""A worker of Kafka Connect in distributed mode, whose connectors copy files' lines to topics."""

import http.client
import json
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from harness.net import Port, http_get
from harness.programs import Program, installed
from harness.wait import DEADLINE_S, wait_for

#: A worker takes several seconds of CPU to start.
START_DEADLINE_S = 3 * DEADLINE_S


class Worker(Program):
    """All workers on the same brokers form one group. `settings` are added to its file, and `flags` go to the JVM."""

    def __init__(self, directory: Path, bootstrap: str, settings: Mapping[str, str], flags: Sequence[str] = ()) -> None:
        jars = installed("connect/jars")
        self._port = Port()
        self.address = str(self._port)
        required = {
            "bootstrap.servers": bootstrap,
            "listeners": f"http://{self.address}",
            "group.id": "connect",
            "plugin.discovery": "service_load",
            **{f"{each}.storage.topic": f"connect-{each}" for each in ("config", "offset", "status")},
            **{f"{each}.converter": "org.apache.kafka.connect.storage.StringConverter" for each in ("key", "value")},
        }
        file = directory / "worker.properties"
        directory.mkdir(parents=True)
        file.write_text("".join(f"{name}={value}\n" for name, value in {**required, **settings}.items()))
        main = "org.apache.kafka.connect.cli.ConnectDistributed"
        super().__init__(directory, ["java", "-Xmx512m", "-Dlog4j2.level=INFO", *flags, "-cp", jars / "*", main, file])

    def wait_ready(self) -> None:
        def ready() -> bool:
            self.require_running()
            return http_get(self.address, "/health")[0] == 200

        wait_for(f"the worker at {self.address} to be ready", ready, START_DEADLINE_S)

    def add_source(self, topic: str, file: Path, settings: Mapping[str, str]) -> None:
        """Creates a connector with the topic's name."""
        body = json.dumps({"connector.class": "FileStreamSource", "file": str(file), "topic": topic, **settings})

        def added() -> bool:
            with closing(http.client.HTTPConnection(self.address, timeout=START_DEADLINE_S)) as connection:
                connection.request("PUT", f"/connectors/{topic}/config", body, {"Content-Type": "application/json"})
                response = connection.getresponse()
                # A worker answers 409 while its group rebalances.
                assert response.status in (200, 201, 409), response.read().decode()
                return response.status != 409

        wait_for(f"the connector {topic} to be created", added)

    def tasks(self) -> list[Any]:
        """The status of every task in the group, or nothing if this worker does not answer."""
        status, body = http_get(self.address, "/connectors?expand=status")
        connectors = json.loads(body).values() if status == 200 else []
        return [task for connector in connectors for task in connector["status"]["tasks"]]
