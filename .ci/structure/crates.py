"""Which crate may import which. Dependencies of tests and of build scripts are left out."""

from collections.abc import Iterable, Iterator
from fnmatch import fnmatch
from typing import Any

#: Every crate of the workspace. Each may import only those after it.
ORDER = [
    "sakia",
    "sakia-bench-tools",
    "sakia-simulation",
    "sakia-fuzz",
    "sakia-load",
    "sakia-broker",
    "sakia-import",
    "sakia-rewind",
    "sakia-registry",
    "sakia-client",
    "sakia-groups",
    "sakia-auth",
    "sakia-protocol",
    "sakia-lake",
    "sakia-archive",
    "sakia-schema",
    "sakia-tiering",
    "sakia-wal",
    "sakia-store",
    "sakia-state",
    "sakia-records",
    "sakia-proofs",
    "sakia-harness",
    "sakia-kernels",
    "sakia-tls",
    "sakia-text",
    "sakia-fleet",
]
#: The one crate that may import each of these.
ONLY_IMPORTER = {"sakia-lake": "sakia", "parquet": "sakia-lake", "kafka-protocol": "sakia-protocol"}
#: What a crate must not link, itself or through our other crates.
NEVER_LINKS = {
    "sakia-broker": ["parquet", "aws-*"],
    "sakia-state": ["tokio*", "futures*", "async-*", "smol"],
    "sakia-schema": ["tokio*", "reqwest"],
    "sakia-kernels": ["*"],
}

#: Our crates by name, as `cargo metadata` describes them.
Packages = dict[str, Any]


def imports(package: Any) -> list[Any]:
    return [dependency for dependency in package["dependencies"] if dependency["kind"] is None]


def links(packages: Packages, name: str, features: Iterable[str]) -> Iterator[str]:
    """What our crate `name` links when it is built with `features`."""
    enabled = list(features)
    for feature in enabled:
        enabled += [implied for implied in packages[name]["features"].get(feature, []) if implied not in enabled]
    for dependency in imports(packages[name]):
        other = dependency["name"]
        passed_on = [feature.removeprefix(f"{other}/") for feature in enabled if feature.startswith(f"{other}/")]
        if not dependency["optional"] or f"dep:{other}" in enabled or passed_on:
            yield other
            if other in packages:
                default = ["default"] if dependency["uses_default_features"] else []
                yield from links(packages, other, dependency["features"] + default + passed_on)


def wrong_imports(packages: Packages, name: str) -> Iterator[str]:
    if name not in ORDER:
        yield "has no place in ORDER, in .ci/structure/crates.py"
        return
    for other in (dependency["name"] for dependency in imports(packages[name])):
        if other in ORDER[: ORDER.index(name)]:
            yield f"imports {other}, which is above it"
        if ONLY_IMPORTER.get(other, name) != name:
            yield f"imports {other}, which only {ONLY_IMPORTER[other]} may"
    for other in sorted(set(links(packages, name, ["default"]))):
        if any(fnmatch(other, pattern) for pattern in NEVER_LINKS.get(name, [])):
            yield f"must not link {other}"
