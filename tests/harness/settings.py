"""Changing the settings of the cluster, a topic or a group."""

from collections.abc import Mapping
from typing import Any

from harness.client import Client
from harness.wire import Error


def try_alter(
    client: Client,
    kind: int,
    name: str,
    settings: Mapping[str, str | None],
    api: str = "IncrementalAlterConfigs",
    **fields: Any,
) -> Any:
    """`None` deletes."""
    configs: list[dict[str, Any]] = [{"name": key, "value": value} for key, value in settings.items()]
    if api == "IncrementalAlterConfigs":
        configs = [{**each, "config_operation": int(each["value"] is None)} for each in configs]
    resource = {"resource_type": kind, "resource_name": name, "configs": configs}
    return client.call(api, 1, resources=[resource], **fields).responses[0]


def alter(client: Client, kind: int, name: str, settings: Mapping[str, str | None], **fields: Any) -> None:
    answer = try_alter(client, kind, name, settings, **fields)
    assert answer.error_code == Error.NONE, answer
