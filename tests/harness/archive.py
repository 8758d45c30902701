"""Running the commands that need no broker, and the policies under which the docs say that they work."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness.broker import Sakia
from harness.storage import read_to_end
from harness.stores import ACCESS_KEY, REGION, SECRET_KEY, Bucket, Store

DOCS = Path(__file__).parents[2] / "docs"


def _report(sakia: Sakia, arguments: list[str], environment: Mapping[str, str], code: int) -> Any:
    outcome = sakia.run(*arguments, "--json", environment=environment)
    assert outcome.code == code, outcome.text
    return json.loads(outcome.stdout) if outcome.stdout else outcome.stderr


def verify(sakia: Sakia, store: Store, *flags: str, code: int = 0, **variables: str) -> Any:
    """The report, or the message if there is none."""
    return _report(sakia, ["verify", "--store", store.url, *flags], {**store.environment, **variables}, code)


def restore(sakia: Sakia, source: Store, target: Store, *flags: str, code: int = 0, **variables: str) -> Any:
    """The report, or the message if there is none."""
    arguments = ["restore", "--store", source.url, "--into", target.url, *flags]
    return _report(sakia, arguments, {**target.environment, **source.environment, **variables}, code)


def fork(sakia: Sakia, parent: Store, child: Store, *flags: str, code: int = 0, **variables: str) -> Any:
    """The report, or the message if there is none."""
    arguments = ["fork", "--store", parent.url, "--into", child.url, *flags]
    return _report(sakia, arguments, {**child.environment, **parent.environment, **variables}, code)


def verify_cut(sakia: Sakia, store: Store, name: str, code: int = 0) -> Any:
    """The report, or the message if there is none."""
    return _report(sakia, ["cut", "verify", name, "--store", store.url], store.environment, code)


def pins(sakia: Sakia, store: Store) -> dict[str, Any]:
    """By name."""
    listed = _report(sakia, ["pin", "list", "--store", store.url], store.environment, 0)
    return {each["name"]: each for each in listed["pins"]}


def records(bootstrap: str, topic: str, partitions: int = 1) -> list[tuple[int | None, int | None, bytes | None]]:
    """The partition, offset and value of each record that a real `read_committed` consumer gets."""
    return sorted((each.partition(), each.offset(), each.value()) for each in read_to_end(bootstrap, topic, partitions))


def flip(store: Store, key: str, content: bytes) -> None:
    """Changes one bit of an object, where it holds `content`."""
    changed = bytearray(store.read(key))
    changed[changed.index(content)] ^= 1
    store.write(key, bytes(changed))


def documented_policy(bucket: Bucket, writes: bool) -> Any:
    """The policy of a broker or of a verify job, for this store."""
    section = (DOCS / "security.md").read_text().split("## Bucket policies")[1]
    text = re.findall(r"```json\n(.*?)```", section, re.DOTALL)[0 if writes else 1]
    return json.loads(text.replace("logs/prod", f"logs/{bucket.prefix}").replace(":::logs", f":::{bucket.name}"))


def credentials(minio: str, policy: Any) -> dict[str, str]:
    """The variables of a session that may do only what the policy allows."""
    import boto3
    from botocore.config import Config

    sts = boto3.client(
        "sts",
        endpoint_url=f"http://{minio}",
        aws_access_key_id=ACCESS_KEY,
        aws_secret_access_key=SECRET_KEY,
        region_name=REGION,
        config=Config(proxies={}, defaults_mode="legacy"),
    )
    role = {"RoleArn": "arn:minio:iam:::role/test", "RoleSessionName": "test"}
    session = sts.assume_role(**role, Policy=json.dumps(policy))["Credentials"]
    return {
        "AWS_ACCESS_KEY_ID": session["AccessKeyId"],
        "AWS_SECRET_ACCESS_KEY": session["SecretAccessKey"],
        "AWS_SESSION_TOKEN": session["SessionToken"],
    }
