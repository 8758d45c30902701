"""Real brokers, with the very arguments and variables that the chart and the compose file render."""

import json
import re
import tomllib
from contextlib import closing
from dataclasses import replace

import pytest
import yaml

from harness.archive import credentials, documented_policy, flip
from harness.batches import batch
from harness.certificates import Authority
from harness.chart import CHART, NAMESPACE, Release
from harness.client import Client
from harness.cluster import Cluster
from harness.containers import INFRA, Contained, Container, Network, tool
from harness.logins import ADMIN, ADMIN_PASSWORD, Session, address_of, secured
from harness.net import Port, http_get
from harness.registry import WITH_REGISTRY, Registry, avro, framed, validated
from harness.storage import fill, verify_filled
from harness.stores import Directory
from harness.wait import wait_for
from harness.wire import Error

COMPOSE = INFRA / "compose"
BALANCED = {"external": {"type": "loadBalancer", "domain": "example.com"}}
ON_HOST_PORTS = {"external": {"type": "hostPort"}, "ipFamily": "IPv6"}


@pytest.fixture
def contain(new_broker, directory):
    return lambda container: new_broker(directory, kind=Contained).of(container)


@pytest.fixture
def install(tmp_path, bucket, cleanup):
    """Renders the chart for `bucket`, with keys that allow only what the manual says."""

    def render(count, values, secrets, outside=()):
        store = {"url": bucket.url, "endpoint": f"http://{bucket.minio}", "credentialsSecret": "writer"}
        release = Release(tmp_path, {"store": store, "verify": {"credentialsSecret": "reader"}, **values})
        for name in ("writer", "reader"):
            secrets[name] = credentials(bucket.minio, documented_policy(bucket, writes=name == "writer"))
        pods = [release.broker(ordinal, secrets, values.get("ipFamily") == "IPv6") for ordinal in range(count)]
        return release, pods, cleanup.enter_context(closing(Network(pods, outside=[bucket.minio, *outside])))

    return render


def assert_one_fleet(sakia, brokers, zones):
    """Each broker is heard at the first one's Zenoh port, and has its zone."""
    bus = ("--zenoh-connect", brokers[0].zenoh_endpoint)
    heard = sakia.run("fleet", "expect", "--brokers", str(len(brokers)), "--within", "45s", "--for", "1s", *bus)
    assert heard.code == 0, heard.text
    with brokers[0].connect() as client:
        listed = client.call("Metadata", 12, topics=[]).brokers
    assert {f"{each.host}:{each.port}": each.rack for each in listed} == {
        broker.address: zone for broker, zone in zip(brokers, zones, strict=True)
    }


def test_the_charts_brokers_serve_and_hand_over_and_its_job_tells_sound_from_damaged(
    sakia, bucket, install, contain, cleanup
):
    release, pods, network = install(3, {}, secrets := {})
    cluster = Cluster([contain(network.moved(pod)) for pod in pods]).start()
    assert_one_fleet(sakia, cluster.brokers, ["zone-0", "zone-1", "zone-2"])

    (spec,) = release.broker_pod["spec"]["containers"]
    ports = {port["name"]: port["containerPort"] for port in spec["ports"]}
    for probe in (spec[f"{kind}Probe"]["httpGet"] for kind in ("startup", "liveness", "readiness")):
        assert http_get(network.port(pods[0], ports[probe["port"]]), probe["path"])[0] == 200

    bootstrap = network.resolve(f"logs-sakia.{NAMESPACE}.svc.cluster.local:9092")
    with Client(bootstrap, "harness") as client:
        partitions = client.create_spread_topic("orders", 6)
        client.create_topic("marked")
        client.append("marked", b"a record to damage")
    fill(bootstrap, "orders", partitions, range(20), 1000)
    verify_filled(bootstrap, "orders", partitions, 20, 1000)
    caches = [pod.mounts["/var/cache/sakia"] for pod in pods]
    wait_for("a cache volume to be used", lambda: any(path.is_file() for it in caches for path in it.rglob("*")))

    # A pod that is replaced keeps its name, and gets another IP address.
    lost = cluster.sequencer()
    moved = network.moved(pods[cluster.brokers.index(lost)])
    peer_address = str(cleanup.enter_context(closing(Port())))
    lost.kill()
    heir = contain(replace(moved, arguments=[it.replace(lost.peer_address, peer_address) for it in moved.arguments]))
    heir.start()
    assert (heir.address, heir.peer_address) == (lost.address, peer_address)
    cluster = Cluster([*cluster.without(lost).brokers, heir])
    cluster.wait_settled()

    leaver = cluster.sequencer()
    assert leaver.stop() == 0
    rest = cluster.without(leaver)
    fill(rest.bootstrap, "orders", partitions, range(20, 30), 1000)
    verify_filled(rest.bootstrap, "orders", partitions, 30, 1000)

    job = network.moved(release.verify(secrets))
    assert (sound := job.run(sakia)).code == 0, sound.text
    for broker in rest.brokers:
        broker.kill()
    for key in bucket.keys(""):
        if b"a record to damage" in bucket.read(key):
            flip(bucket, key, b"a record to damage")
    rules = release.one("CronJob")["spec"]["jobTemplate"]["spec"]["podFailurePolicy"]["rules"]
    assert [job.run(sakia).code] == next(rule["onExitCodes"]["values"] for rule in rules if rule["action"] == "FailJob")


@pytest.mark.parametrize(
    ("mode", "values", "outside", "registry_outside"),
    [
        ("sasl", BALANCED, "logs-sakia-{}.example.com:9094", "logs-sakia.example.com:8081"),
        ("mtls", ON_HOST_PORTS, "[2001:db8::2:{}]:9094", "[2001:db8::2:1]:8081"),
    ],
)
def test_the_charts_secrets_guard_clients_inside_and_out(
    sakia, tmp_path, need, install, contain, mode, values, outside, registry_outside
):
    need("openssl")
    authority = Authority(tmp_path)
    server, shown = authority.issue(), authority.issue("/CN=admin")
    secrets = {
        "tls": {"tls.crt": server.cert.read_text(), "tls.key": server.key.read_text()},
        "clients": {"ca.crt": authority.cert.read_text()},
        "admin": {"password": "a long password\n"},
        "http": {"token": "a-token"},
    }
    if mode == "sasl":
        guard = {"tls": {"secret": "tls"}, "auth": {"mode": mode, "passwordSecret": "admin"}}
        login = {"SAKIA_USERNAME": "admin", "SAKIA_PASSWORD": "a long password"}
    else:
        guard = {"tls": {"secret": "tls", "clientCaSecret": "clients"}}
        guard["auth"] = {"mode": mode, "superusers": ["CN=other", "CN=admin"]}
        login = {"SAKIA_CLIENT_CERT": str(shown.cert), "SAKIA_CLIENT_KEY": str(shown.key)}
        guard["http"] = {"tokenSecret": "http"}
    _, pods, network = install(2, values | guard | {"registry": {"enabled": True}}, secrets)
    brokers = [contain(network.moved(pod)).start() for pod in pods]
    addresses = [network.resolve(outside.format(ordinal)) for ordinal in range(2)]
    assert addresses == [address_of(broker, "external") for broker in brokers]

    with Session(addresses[1], authority.context(shown)) as session:
        if mode == "sasl":
            session.login("admin", "a long password")
        assert set(session.brokers().values()) == set(addresses)

    trust = {"SAKIA_TLS_CA": str(authority.cert)}
    written = sakia.run("produce", "orders", "--bootstrap", addresses[0], stdin=b"hello\n", environment=trust | login)
    assert written.code == 0, written.text
    read = ("consume", "orders", "--timeout", "2s", "--bootstrap")
    assert (
        sakia.run("consume", "orders", "--bootstrap", brokers[1].address, environment=trust | login).stdout
        == b"hello\n"
    )
    for address in (brokers[0].address, addresses[0]):
        stranger = sakia.run(*read, address, environment=trust)
        assert stranger.code != 0 and not stranger.stdout
    assert [brokers[0].get(path)[0] for path in ("/metrics", "/status.json", "/healthz", "/readyz")] == [
        401,
        401,
        200,
        200,
    ]
    token = (pods[0].mounts["/etc/sakia/http"] / "token").read_text()
    assert http_get(brokers[0].http_address, "/metrics", f"Bearer {token}")[0] == 200

    for number, address in enumerate((f"logs-sakia.{NAMESPACE}.svc.cluster.local:8081", registry_outside), 1):
        registry = Registry(f"https://{network.resolve(address)}", tls=authority.context())
        if mode == "sasl":
            assert registry.try_call("GET", "/subjects")[0] == 401
            registry = registry.login("admin", "a long password")
        else:
            with pytest.raises(OSError):
                registry.get("/subjects")
            registry = replace(registry, tls=authority.context(shown))
        assert registry.register("orders-value", avro(**{f"field{number}": ("long", 0)})) == number

    # In a pod the tools need no flags. A Kafka client's certificate does not open the Zenoh port.
    for pod in map(network.moved, pods):
        gate = replace(pod, arguments=["fleet", "expect", "--brokers", "2", "--within", "45s"]).run(sakia)
        assert gate.code == 0, gate.text
        why = replace(pod, arguments=["fleet", "why", "topic", "orders"])
        wait_for("the topic to be heard of", lambda why=why: "records: 1" in why.run(sakia).text)
    tls = {"root_ca_certificate": str(pods[0].mounts["/etc/sakia/zenoh-tls"] / "ca.crt"), "enable_mtls": True}
    tls |= {"connect_certificate": str(shown.cert), "connect_private_key": str(shown.key)}
    (tmp_path / "client.json").write_text(json.dumps({"transport": {"link": {"tls": tls}}}))
    stranger = sakia.run(
        "fleet", "status", "--zenoh-connect", brokers[0].zenoh_endpoint, "--zenoh-config", "client.json"
    )
    assert (stranger.code, "cannot connect" in stranger.text) == (2, True)


def test_the_charts_brokers_validate_against_another_registry_with_the_login_in_a_secret(
    tmp_path, need, new_broker, install, contain
):
    need("openssl")
    authority = Authority(tmp_path)
    server = authority.issue()
    other = new_broker(Directory(tmp_path / "other"), tls_cert=server.cert, tls_key=server.key, **WITH_REGISTRY)
    registry = Registry.of(secured(other).start(), authority.context()).login(ADMIN)
    known = registry.register("orders-value", avro(id="long"))

    login = f"basic.auth.user.info={ADMIN}:{ADMIN_PASSWORD}\nssl.ca.location=/etc/sakia/registry/ca.crt\n"
    secrets = {"login": {"registry.properties": login, "ca.crt": authority.cert.read_text()}}
    values = {"registry": {"url": registry.url, "configSecret": "login"}}
    release, (pod,), network = install(1, values, secrets, outside=[registry.address])
    assert not release.verify(secrets).mounts
    broker = contain(network.moved(pod)).start()
    with broker.connect() as client:
        client.create_topic("orders", 1, validated())

        def answer(schema_id):
            return client.try_produce("orders", batch(framed(schema_id, b"\x02"))).error_code

        assert (answer(known), answer(known + 1)) == (Error.NONE, Error.INVALID_RECORD)
        other.kill()
        assert answer(known + 2) == Error.NOT_ENOUGH_REPLICAS
    wait_for(
        "the finding that SakiaFinding fires on", lambda: broker.metric("sakia_finding", id="registry-unreachable")
    )
    assert broker.metric("sakia_schema_lookups_total", outcome="failed")


def composed(home, *files):
    flags = (*(f"--file={COMPOSE / file}" for file in files), "--profile", "monitoring")
    return json.loads(tool("docker-compose", *flags, "config", "--format", "json", home=home).stdout)["services"]


@pytest.fixture
def services(tmp_path):
    return composed(tmp_path, "compose.yaml", "registry.yaml")


def test_the_compose_files_make_a_cluster_in_three_zones(sakia, tmp_path, services, cleanup, contain):
    containers = {
        name: Container(
            name,
            service.get("command") or [],
            service.get("environment", {}),
            hosts=[name],
            published={f"{it['host_ip']}:{it['published']}": it["target"] for it in service.get("ports", [])},
            mounts={it["target"]: tmp_path / name / str(n) for n, it in enumerate(service.get("volumes", []))},
        )
        for name, service in services.items()
    }
    network = cleanup.enter_context(closing(Network(list(containers.values()))))
    minio = network.moved(containers["minio"])
    cleanup.enter_context(minio.serving("minio", network.resolve("minio:9000"), "/minio/health/cluster", tmp_path))
    assert (initialised := network.moved(containers["init"]).run(sakia)).code == 0, initialised.text

    names = ["broker-a", "broker-b", "broker-c"]
    brokers = [contain(network.moved(containers[name])) for name in names]
    cleanup.callback(lambda: [broker.close() for broker in brokers])
    Cluster(brokers).start()
    assert_one_fleet(sakia, brokers, ["zone-a", "zone-b", "zone-c"])

    from_host = [network.resolve(f"127.0.0.1:{number}9092") for number in (1, 2, 3)]
    with Client(from_host[0], "harness") as client:
        assert set(client.brokers().values()) == set(from_host)
        partitions = client.create_spread_topic("orders", 6)
    fill(from_host[0], "orders", partitions, range(20), 1000)
    verify_filled(network.resolve("broker-b:9092"), "orders", partitions, 20, 1000)

    registries = [Registry(f"http://{network.resolve(f'127.0.0.1:{number}8081')}") for number in (1, 2, 3)]
    assert registries == [Registry.of(broker) for broker in brokers]
    schema_id = Registry(f"http://{network.resolve('broker-a:8081')}").register("orders-value", avro(id="long"))
    assert [each.versions() for each in registries] == [{("orders-value", 1): schema_id}] * 3

    kind, program, *check = services["broker-a"]["healthcheck"]["test"]
    assert (kind, program) == ("CMD", "sakia")
    check = [network.on_own_loopback(containers["broker-a"], word) for word in check]
    wait_for("the health check to pass", lambda: sakia.run(*check).code == 0)
    (scrape,) = yaml.safe_load((COMPOSE / "prometheus.yaml").read_text())["scrape_configs"]
    scraped = [network.resolve(target) for group in scrape["static_configs"] for target in group["targets"]]
    assert scraped == [broker.http_address for broker in brokers]
    brokers[0].kill()
    assert sakia.run(*check).code != 0


def test_the_compose_file_keeps_to_loopback_and_mounts_files_that_exist(services):
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    bound = [it["source"] for each in services.values() for it in each.get("volumes", []) if it["type"] == "bind"]
    assert bound and all((COMPOSE / source).is_file() for source in bound)


def test_the_compose_file_alone_has_no_registry(tmp_path):
    assert ":8081" not in json.dumps(composed(tmp_path, "compose.yaml"))


def test_the_image_and_the_chart_follow_the_workspace(services):
    cargo = tomllib.loads((INFRA.parent / "Cargo.toml").read_text())
    package, dockerfile = cargo["workspace"]["package"], (INFRA / "Dockerfile").read_text()
    assert f"FROM rust:{package['rust-version']}-" in dockerfile
    (profile,) = re.findall(r"cargo build --locked --profile (\w+)", dockerfile)
    assert profile in cargo["profile"] and f"target/{profile}/sakia" in dockerfile
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == package["version"]
    assert services["init"]["image"] == services["broker-a"]["image"] == f"sakia:{package['version']}"
