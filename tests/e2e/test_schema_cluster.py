"""Schemas as facts in the journal: races, takeovers, outages, checkpoints, copies and formats."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPException

import pytest
from test_fixtures import FIXTURES, unpack
from test_restore import moment

from harness.archive import flip, restore, verify
from harness.cluster import Cluster
from harness.contents import audit_trail
from harness.proxy import Faults
from harness.registry import WITH_REGISTRY, Registry, avro, framed, referring, validated
from harness.storage import BRISK, STILL
from harness.wait import wait_for

V1, V2 = avro(id="long"), avro(id="long", note=("string", ""))


@pytest.fixture
def cluster(new_broker, bucket):
    return Cluster([new_broker(bucket, **WITH_REGISTRY) for _ in range(3)]).start()


@pytest.mark.parametrize("kills", [False, True])
def test_of_racing_versions_that_exclude_each_other_one_passes_and_no_id_is_given_twice(cluster, kills):
    sequencer = cluster.sequencer()
    registries = [Registry.of(each) for each in (sequencer, *cluster.without(sequencer).brokers)]
    subjects = [f"s{number}" for number in range(20)]
    for subject in subjects:
        registries[0].register(subject, avro(subject))
    defaults = [("string", ""), ("long", 0), ("boolean", False)]

    def register(subject, rival):
        def answer():
            for registry in (registries[rival], registries[-1]):
                with suppress(OSError, HTTPException):
                    status, body = registry.try_register(subject, avro(subject, extra=defaults[rival]))
                    return None if kills and status == 503 else (status, body.get("id"))

        return wait_for("a broker's answer", answer)

    with ThreadPoolExecutor(9) as pool:
        races = {subject: [pool.submit(register, subject, rival) for rival in range(3)] for subject in subjects}
        if kills:
            races["s5"][0].result()
            sequencer.kill()
    versions = registries[1].versions()
    for subject, race in races.items():
        assert sorted(each.result() for each in race) == [(200, versions[subject, 2]), (409, None), (409, None)]
    assert len(set(versions.values())) == len(versions) == 2 * len(subjects)
    assert registries[2].versions() == versions


def test_brokers_that_register_at_once_agree_on_every_id(cluster):
    def register_all(broker):
        return [Registry.of(broker).register("s", avro(**{f"f{number}": ("int", 0)})) for number in range(20)]

    with ThreadPoolExecutor() as pool:
        first, *others = pool.map(register_all, cluster.brokers)
    assert others == [first] * 2 and len(set(first)) == 20
    assert list(Registry.of(cluster.follower()).versions().values()) == first


def test_an_id_is_known_at_once_on_every_other_broker(cluster, connect):
    clients = [connect(each) for each in cluster.brokers]
    registries = [Registry.of(each) for each in cluster.brokers]
    clients[0].create_topic("orders", 1, validated("full"))
    for number in range(18):
        known = registries[number % 3].register("orders-value", avro(**{f"f{number}": ("int", 0)}))
        other = (number + 1 + number // 9) % 3
        if number % 2:
            assert clients[other].append("orders", framed(known, b"\2")) == number // 2
        else:
            assert f'"f{number}"' in registries[other].get(f"/schemas/ids/{known}")["schema"]


def test_while_the_store_is_away_only_a_known_id_is_answered(new_broker, bucket, proxy):
    registry = Registry.of(new_broker(bucket.through(proxy.address), **WITH_REGISTRY).start())
    known = registry.register("s", V1)
    before = registry.get(f"/schemas/ids/{known}")
    proxy.faults = Faults(black_hole=True)
    requests = [("GET", "/schemas/ids/99"), ("GET", "/subjects"), ("POST", "/subjects/s/versions", V2)]
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda request: registry.try_call(*request)[0], requests)) == [503] * 3
    assert registry.get(f"/schemas/ids/{known}") == before
    proxy.heal()
    wait_for("a registration", lambda: registry.try_register("s", V2)[0] == 200)
    assert registry.get("/subjects/s/versions") == [1, 2]


def test_a_checkpoint_holds_the_registry_and_the_audit_trail_its_changes(sakia, new_broker, directory, connect):
    def contents():
        return [Registry.of(broker).get(path) for path in ("/schemas?deleted=true", "/schemas", "/config/s", "/mode")]

    broker = new_broker(directory, **WITH_REGISTRY, **BRISK).start()
    registry = Registry.of(broker)
    registry.register("money", avro("Money", cents="long"))
    for _ in range(2):
        registry.register("s", referring(avro(price="Money"), "Money", "money") | {"metadata": {"sensitive": ["a"]}})
    last = registry.register("gone", V1)
    for path in ("/subjects/s", "/subjects/gone", "/subjects/gone?permanent=true"):
        registry.call("DELETE", path)
    registry.call("PUT", "/config/s", {"compatibility": "FULL", "normalize": True})
    registry.call("PUT", "/mode", {"mode": "READONLY"})
    before, entries = contents(), set(directory.keys("journal/")[1:])
    # The journal's first and newest entries are never collected.
    connect(broker).create_topic("later")
    wait_for("those entries to be collected", lambda: entries.isdisjoint(directory.keys("journal/")))
    broker.crash_and_restart()
    assert contents() == before
    Registry.of(broker).call("PUT", "/mode/new", {"mode": "READWRITE"})
    assert Registry.of(broker).register("new", V1) == last + 1
    assert broker.stop() == 0

    events = [(action, resource) for *_, action, resource, _ in audit_trail(sakia, directory) if "schema." in action]
    assert [f"{action.removeprefix('schema.')} {resource}" for action, resource in events] == [
        *("register money", "register s", "register gone", "delete s", "delete gone", "purge gone"),
        *("configure s", "configure ", "configure new", "register new"),
    ]
    assert verify(sakia, directory)["verdict"] == "sound"


def test_a_restored_copy_has_the_schemas_of_its_moment_and_gives_later_ids(sakia, new_broker, bucket, directory):
    source = new_broker(bucket, **WITH_REGISTRY, **STILL).start()
    registry = Registry.of(source)
    with source.connect() as client:
        client.create_topic("taken")
    early = registry.register("left-value", V1)
    at = moment()
    late = registry.register("left-value", V2)
    restore(sakia, bucket, directory, "--at", at, "--topic", "taken")
    copy = Registry.of(new_broker(directory, **WITH_REGISTRY).start())
    assert copy.versions() == {("left-value", 1): early}
    assert (copy.register("other", avro("Other")), copy.error("GET", f"/schemas/ids/{late}")) == (late + 100_000, 40403)

    source.kill()
    (key,) = [key for key in bucket.keys("journal/") if b'"note"' in bucket.read(key)]
    flip(bucket, key, b'"note"')
    assert key in [each["key"] for each in verify(sakia, bucket, code=1)["damage"]]


def test_a_cluster_at_format_1_says_how_to_raise_it(sakia, new_broker, tmp_path, connect):
    broker = new_broker(unpack(FIXTURES / "format-1/restored", tmp_path), **WITH_REGISTRY, **STILL).start()
    registry, remedy = Registry.of(broker), "sakia feature upgrade"
    status, refusal = registry.try_register("s", V1)
    assert (status, remedy in refusal["message"], registry.get("/subjects")) == (422, True, [])
    assert remedy in connect(broker).try_create_topic("checked", 1, validated()).error_message
    assert sakia.run("feature", "upgrade", "-b", broker.address).code == 0
    assert registry.register("s", V1) == 1


def test_without_the_flag_no_registry_is_served(broker):
    assert "registry" not in broker.stdout and broker.get("/subjects")[0] == 404
