"""An export's tables as pyiceberg and ClickHouse read them, and their files as they are stored."""

import io
import json
import re
import subprocess
import sys
from typing import Any

import fastavro

from harness.broker import _environment
from harness.stores import ACCESS_KEY, REGION, SECRET_KEY, Bucket, Store
from harness.wait import DEADLINE_S

ICEBERG = ("--format", "iceberg")


def access(target: Store) -> dict[str, str]:
    """pyiceberg's properties. With a region and keys it asks no other host."""
    if not isinstance(target, Bucket):
        return {}
    keys = {"s3.access-key-id": ACCESS_KEY, "s3.secret-access-key": SECRET_KEY}
    return {"s3.endpoint": f"http://{target.minio}", "s3.region": REGION, **keys}


def version(target: Store, topic: str = "events") -> int:
    """The newest, or 0."""
    found = (re.search(r"/v(\d+)\.metadata\.json$", key) for key in target.keys(f"topic={topic}/metadata/"))
    return max((int(match[1]) for match in found if match), default=0)


def metadata(target: Store, topic: str = "events") -> Any:
    return json.loads(target.read(f"topic={topic}/metadata/v{version(target, topic)}.metadata.json"))


def table(target: Store, topic: str = "events") -> Any:
    # Imported here, since it takes a second and most tests need none of it.
    from pyiceberg.table import StaticTable

    location = f"{target.url}/topic={topic}/metadata/v{version(target, topic)}.metadata.json"
    return StaticTable.from_metadata(location, access(target))


def catalog(address: str, token: str, target: Store) -> Any:
    from pyiceberg.catalog.rest import RestCatalog

    return RestCatalog("sakia", uri=f"http://{address}", token=token, **access(target))


def scan(read: Any, *columns: str, **arguments: Any) -> list[tuple[Any, ...]]:
    """A table's rows, by partition and offset."""
    found = read.scan(**arguments).to_arrow().sort_by([("partition", "ascending"), ("offset", "ascending")])
    return list(zip(*(found[name].to_pylist() for name in columns), strict=True))


def values(read: Any, **arguments: Any) -> list[Any]:
    return [value for (value,) in scan(read, "value", **arguments)]


def clickhouse(target: Store, query: str, topic: str = "events") -> list[Any]:
    """The rows of a query, in which `TABLE` stands for the topic's."""
    source = f"icebergLocal('{target.url}/topic={topic}')"
    if isinstance(target, Bucket):
        url = f"http://{target.minio}/{target.name}/{target.prefix}/topic={topic}"
        source = f"icebergS3('{url}', '{ACCESS_KEY}', '{SECRET_KEY}')"
    command = [sys.executable, "-m", "chdb", query.replace("TABLE", source), "JSONCompactEachRow"]
    done = subprocess.run(command, capture_output=True, text=True, env=_environment({}), timeout=DEADLINE_S, cwd="/")
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines() if line]


def key_of(uri: str) -> str:
    return uri[uri.rindex("/topic=") + 1 :]


def avro_file(target: Store, uri: str) -> Any:
    return fastavro.reader(io.BytesIO(target.read(key_of(uri))))


def needed(target: Store, topic: str = "events") -> set[str]:
    """The keys of the manifest lists, manifests and data files of all snapshots."""
    lists = {snapshot["manifest-list"] for snapshot in metadata(target, topic)["snapshots"]}
    manifests = {manifest["manifest_path"] for uri in lists for manifest in avro_file(target, uri)}
    entries = (entry for uri in manifests for entry in avro_file(target, uri))
    data = {entry["data_file"]["file_path"] for entry in entries if entry["status"] != 2}
    return {key_of(uri) for uri in lists | manifests | data}


def stored(target: Store, topic: str = "events") -> set[str]:
    """The keys of all such files that there are."""
    return {key for key in target.keys(f"topic={topic}/") if key.endswith((".avro", ".parquet"))}
