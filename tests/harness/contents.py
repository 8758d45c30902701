"""All that a cluster holds, as plain values that stay the same from one broker, and one release, to the next."""

import hashlib
import json
from typing import Any

from harness import shares
from harness.batches import CODECS, batches_in
from harness.broker import Broker, Sakia
from harness.client import BROKER, EARLIEST, GROUP, LATEST, TOPIC, Client
from harness.groups import describe, try_committed
from harness.logins import Session, acl_filter, errors_in
from harness.stores import Store
from harness.transactor import read_committed, stable_offset

_SET_ON_TOPIC, _SET_ON_GROUP = 1, 8
_MECHANISMS = {1: "SCRAM-SHA-256", 2: "SCRAM-SHA-512"}


def audit_trail(sakia: Sakia, store: Store) -> list[Any]:
    """The events, whose chain must be whole."""
    outcome = sakia.run("audit", "--store", store.url, "--json", environment=store.environment)
    assert outcome.code == 0, outcome.text
    fields = ("time_ms", "principal", "host", "client_id", "action", "resource", "details")
    return [[event[name] for name in fields] for event in json.loads(outcome.stdout)["events"]]


def served(broker: Broker) -> Any:
    """What the superuser is told by a cluster's only broker. Every user must be able to log in."""
    with Session(broker.address).login() as admin:
        names = _ask(admin, "ListTransactions", 0).transaction_states
        transactional_ids = sorted(each.transactional_id for each in names)
        transactions = _ask(admin, "DescribeTransactions", 0, transactional_ids=transactional_ids).transaction_states
        groups = dict(sorted((each.group_id, each.group_type) for each in _ask(admin, "ListGroups", 5).groups))
        users = _ask(admin, "DescribeUserScramCredentials", 0, users=None).results
        history = {each.name: each.value for each in _settings(admin, BROKER, "")}
        contents = {
            "cluster_id": _ask(admin, "Metadata", 12, topics=[]).cluster_id,
            "history": {name: history[name] for name in ("sakia.history.ms", "sakia.history.hold.until.ms")},
            "topics": {name: _topic(admin, name) for name in sorted(admin.topics())},
            "groups": {
                name: (_share_group if kind == "share" else _group)(admin, name) for name, kind in groups.items()
            },
            "transactions": _unordered(transactions),
            "users": _unordered(users),
            "acls": _unordered(_ask(admin, "DescribeAcls", 3, **acl_filter()).resources),
            "quotas": _unordered(_ask(admin, "DescribeClientQuotas", 1, components=[]).entries),
        }
        # Format 1 has none of these, and its fixtures cannot change.
        if of_cluster := {name: value for name, value in history.items() if not name.startswith("sakia.")}:
            contents["settings"] = of_cluster
            contents["group_settings"] = {name: _own_settings(admin, GROUP, name) for name in groups}
            contents["replication_factors"] = {
                name: [len(each.replica_nodes) for each in admin.describe(name).partitions]
                for name in contents["topics"]
            }
    for user in users:
        for credential in user.credential_infos:
            with Session(broker.address) as session:
                session.login(user.user, mechanism=_MECHANISMS[credential.mechanism])
    return _plain(contents)


def _ask(client: Client, api: str, version: int, **fields: Any) -> Any:
    response = client.call(api, version, **fields)
    assert not errors_in(response), response
    return response


def _settings(client: Client, kind: int, name: str) -> Any:
    resource = {"resource_type": kind, "resource_name": name, "configuration_keys": None}
    return _ask(client, "DescribeConfigs", 4, resources=[resource]).results[0].configs


def _own_settings(client: Client, kind: int, name: str) -> Any:
    settings = _settings(client, kind, name)
    return {each.name: each.value for each in settings if each.config_source in (_SET_ON_TOPIC, _SET_ON_GROUP)}


def _topic(client: Client, name: str) -> Any:
    topic = client.describe(name)
    return {
        "id": str(topic.topic_id),
        "settings": _own_settings(client, TOPIC, name),
        "partitions": [_partition(client, name, index) for index in range(len(topic.partitions))],
    }


def _partition(client: Client, topic: str, index: int) -> Any:
    start = client.offset(topic, EARLIEST, index)
    (answer,) = _ask(client, "DescribeProducers", 0, topics=[{"name": topic, "partition_indexes": [index]}]).topics
    return {
        "start": start,
        "stable": stable_offset(client, topic, index),
        "end": client.offset(topic, LATEST, index),
        "batches": [_batch(each) for each in batches_in(client.read_batches(topic, index))],
        "committed": read_committed(client, topic, index, start),
        "producers": _unordered(answer.partitions[0].active_producers),
    }


def _batch(batch: Any) -> Any:
    def content(record: Any) -> list[Any]:
        if batch.is_control_batch:
            return ["commit" if record.type else "abort"]
        return [record.key, record.value, record.headers]

    return {
        "codec": CODECS[batch.compression_type],
        "leader_epoch": batch.leader_epoch,
        "producer": [batch.producer_id, batch.producer_epoch, batch.base_sequence],
        "records": [[record.offset, record.timestamp, *content(record)] for record in batch],
    }


def _group(client: Client, name: str) -> Any:
    offsets = [
        [*partition, each.committed_offset, each.committed_leader_epoch, each.metadata]
        for partition, each in sorted(try_committed(client, name).items())
    ]
    return {"roster": describe(client, name), "offsets": offsets}


def _share_group(client: Client, name: str) -> Any:
    progress = [[*partition, *each] for partition, each in sorted(shares.progress(client, name).items())]
    return {"roster": shares.describe(client, name), "progress": progress}


def _unordered(items: Any) -> list[Any]:
    return sorted(map(_plain, items), key=json.dumps)


def _plain(value: Any) -> Any:
    """As JSON has it. Long bytes are given by their digest."""
    if hasattr(value, "to_dict"):
        return _plain(value.to_dict(json=False))
    if isinstance(value, dict):
        return {name: _plain(inner) for name, inner in value.items() if not name.startswith("error_")}
    if isinstance(value, list | tuple):
        return [_plain(inner) for inner in value]
    if isinstance(value, bytes | bytearray | memoryview):
        content = bytes(value)
        return content.decode("latin-1") if len(content) <= 64 else f"sha256 {hashlib.sha256(content).hexdigest()}"
    return value if isinstance(value, int | float | None) else str(value)
