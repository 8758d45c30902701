"""docs/compatibility.md says what the broker does."""

import re
from pathlib import Path

from harness.wire import api_key

PAGE = (Path(__file__).parents[2] / "docs/compatibility.md").read_text()


def section(title):
    return PAGE.split(f"\n## {title}\n")[1].split("\n## ")[0]


def test_the_table_of_apis_is_what_the_broker_advertises(client):
    rows = re.findall(r"\b([A-Z]\w+) (\d+)(?:-(\d+))?(?:,| \|)", section("APIs").split("\n\n")[0])
    documented = [(api_key(name), int(low), int(high or low)) for name, low, high in rows]
    advertised = [(it.api_key, it.min_version, it.max_version) for it in client.call("ApiVersions", 0).api_keys]
    assert sorted(documented) == sorted(advertised)
