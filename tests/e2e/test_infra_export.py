"""The chart's export: what is rendered, the slips that are refused, and a real export with its arguments."""

import json
import re
from contextlib import closing
from dataclasses import replace

import pytest

from harness.archive import credentials, documented_policy
from harness.chart import NAMESPACE, QUERIES, RULES, Release, helm, prometheus, selectors, selects
from harness.containers import Contained, Network
from harness.export import files
from harness.net import http_get
from harness.wait import wait_for

ROLE = "eks.amazonaws.com/role-arn"
EXPORT = {"enabled": True, "into": "s3://lake/kafka", "topics": ["orders", "refunds"]}
CATALOG = {"catalogTokenSecret": "catalog"}
MONITORED = {"http": {"tokenSecret": "http"}, "monitoring": {"podMonitor": True, "labels": {"release": "watch"}}}
TOKENS = {"http": {"token": "for-prometheus"}, "catalog": {"token": "for-a-query-engine"}}
WAL = {"wal": {"url": "s3://wal", "profileSecret": "writer"}, "verify": {"enabled": False}}


def exporting(**export):
    return {"export": EXPORT | export}


def scrape_of(release, component):
    """The endpoint of that component's PodMonitor, and the job that it names."""
    (endpoint,) = release.one("PodMonitor", component)["spec"]["podMetricsEndpoints"]
    return endpoint, next(each["replacement"] for each in endpoint["relabelings"] if each["targetLabel"] == "job")


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    values = MONITORED | exporting(**CATALOG, serviceAccount={"annotations": {ROLE: "exporter"}})
    home = tmp_path_factory.mktemp("chart")
    assert "0 chart(s) failed" in helm(home, "lint", "--strict", values=values)
    return Release(home, values)


def test_there_is_no_export_and_no_catalog_unless_they_are_asked_for(tmp_path):
    assert "export" not in json.dumps(Release(tmp_path, MONITORED).manifests)
    least = Release(tmp_path, exporting() | {"networkPolicy": {"enabled": False}})
    assert {each["kind"] for each in least.manifests if "export" in json.dumps(each)} == {
        "Deployment",
        "ServiceAccount",
    }
    assert least.export({}).arguments == [
        *("export", "--follow", "--format=iceberg", "--interval=1m", "--into=s3://lake/kafka"),
        *("--topic=orders,refunds", "--metrics-listen=0.0.0.0:9090"),
    ]
    assert "8181" not in json.dumps(Release(tmp_path, exporting()).manifests)


def test_values_reach_the_export_as_they_were_written(tmp_path):
    values = exporting(**CATALOG, into="s3://lake/$(SAKIA_STORE)", keyFormat="text", args=["--partition-by=hour"])
    arguments = set(Release(tmp_path, values | {"ipFamily": "IPv6"}).export(TOKENS).arguments)
    assert {"--into=s3://lake/$(SAKIA_STORE)", "--key-format=text", "--partition-by=hour"} <= arguments
    assert {"--metrics-listen=[::]:9090", "--catalog-listen=[::]:8181"} <= arguments


def test_no_selector_takes_the_export_for_a_broker_or_a_broker_for_the_export(release):
    pods = {"broker": release.broker_pod, "export": release.export_pod}
    for kind in ("StatefulSet", "Deployment", "Service", "PodDisruptionBudget", "PodMonitor", "NetworkPolicy"):
        for manifest in release.all(kind):
            selector = manifest["spec"].get("selector") or manifest["spec"]["podSelector"]
            labels = selector.get("matchLabels", selector)
            found = [name for name, pod in pods.items() if selects(labels, pod["metadata"]["labels"])]
            assert found == ["export" if manifest["metadata"]["name"].endswith("-export") else "broker"]


def test_the_export_is_as_restricted_as_a_broker_and_has_its_own_identity_and_open_ports(release):
    pod, broker = release.export_pod["spec"], release.broker_pod["spec"]
    assert pod["securityContext"] == broker["securityContext"]
    assert pod["containers"][0]["securityContext"] == broker["containers"][0]["securityContext"]
    account = release.one("ServiceAccount", "export")["metadata"]
    assert (account["name"], account["annotations"]) == (pod["serviceAccountName"], {ROLE: "exporter"})
    (rule,) = release.one("NetworkPolicy", "export")["spec"]["ingress"]
    assert rule == {"ports": [{"port": each["containerPort"]} for each in pod["containers"][0]["ports"]]}


def test_the_export_is_scraped_as_a_job_of_its_own_with_the_brokers_token(release):
    (brokers, cluster), (export, job) = (scrape_of(release, component) for component in ("broker", "export"))
    assert export["authorization"] == brokers["authorization"]
    assert "metricRelabelings" not in brokers
    assert release.one("PodMonitor", "export")["metadata"]["labels"]["release"] == "watch"
    expressions = "".join([*QUERIES, *(rule["expr"] for rule in RULES)]).replace("$job", cluster)
    patterns = set(re.findall(r'\bjob=~"(.*?)"', expressions))
    assert patterns and all(re.fullmatch(each, job) and not re.fullmatch(each, cluster) for each in patterns)


@pytest.mark.parametrize(("values", "profile"), [(WAL, ""), (WAL, "lake"), ({}, "lake")])
def test_one_file_has_the_exports_profiles_for_the_wal_and_the_target(tmp_path, values, profile):
    release = Release(tmp_path, values | exporting(profileSecret="profiles", intoProfile=profile))
    pod = release.export({"profiles": {"config": "its own"}})
    folder, file = pod.environment["AWS_CONFIG_FILE"].rsplit("/", 1)
    assert (pod.mounts[folder] / file).read_text() == "its own"
    assert len(pod.environment) == len(release.export_pod["spec"]["containers"][0]["env"]), "a variable is set twice"
    assert ("SAKIA_WAL_PROFILE" in pod.environment) == bool(values)
    assert ("--into-profile=lake" in pod.arguments) == bool(profile)


@pytest.mark.parametrize(
    ("values", "named"),
    [
        (exporting(into=""), "set export.into to s3://"),
        (exporting(into="/lake"), "set export.into to s3://"),
        (exporting(into="s3://logs/prod/lake"), "export.into and store.url overlap"),
        (exporting(into="s3://logs"), "export.into and store.url overlap"),
        (exporting(topics=[]), "set export.topics"),
        (exporting(topics=["orders refunds"]), "/export/topics/0"),
        (exporting(format="delta"), "/export/format"),
        (exporting(valueFormat="avro"), "/export/valueFormat"),
        (exporting(interval=60), "/export/interval"),
        (exporting(format="parquet", **CATALOG), "export.catalogTokenSecret needs export.format=iceberg"),
        (exporting(format="parquet", args=["--keep-snapshots=5"]), "--keep-snapshots in export.args needs"),
        (exporting(intoProfile="lake"), "set export.profileSecret"),
        (exporting() | WAL, "set export.profileSecret"),
        (exporting(profileSecret="profiles"), "export.profileSecret has no effect"),
        (exporting() | {"store": {"credentialsSecret": "keys"}, "verify": WAL["verify"]}, "export.credentialsSecret"),
    ],
)
def test_a_slip_is_refused_by_name(tmp_path, values, named):
    assert named in helm(tmp_path, "template", "logs", values=values, code=1)


def test_the_charts_export_writes_a_table_serves_its_catalog_and_has_each_metric_that_a_rule_or_a_panel_names(
    tmp_path, bucket, new_broker, connect, cleanup
):
    client = connect(new_broker(bucket).start())
    client.create_topic("orders")
    client.append("orders", b'{"total": 1}', b"not JSON")

    lake = replace(bucket, prefix="lake")
    policy, arn = documented_policy(bucket, writes=False), f"arn:aws:s3:::{lake.name}"
    policy["Statement"] += [
        {"Effect": "Allow", "Action": "s3:ListBucket", "Resource": arn},
        {"Effect": "Allow", "Action": ["s3:GetObject", "s3:PutObject", "s3:DeleteObject"], "Resource": f"{arn}/lake/*"},
    ]
    values = exporting(
        **CATALOG, into=lake.url, topics=["orders"], valueFormat="json", interval="200ms", credentialsSecret="exporter"
    )
    release = Release(tmp_path, values | MONITORED | {"store": {"url": bucket.url, "endpoint": f"http://{lake.minio}"}})
    pod = release.export(TOKENS | {"exporter": credentials(bucket.minio, policy)})
    network = cleanup.enter_context(closing(Network([pod], outside=[bucket.minio])))
    export = new_broker(bucket, kind=Contained).of(network.moved(pod))
    export.spawn()

    (spec,) = release.export_pod["spec"]["containers"]
    ports = {port["name"]: network.port(pod, port["containerPort"]) for port in spec["ports"]}
    for probe in (spec[f"{kind}Probe"]["httpGet"] for kind in ("liveness", "readiness")):
        wait_for("a probe to pass", lambda probe=probe: http_get(ports[probe["port"]], probe["path"])[0] == 200)
    wait_for("a file in the target", lambda: files(lake))
    catalog = network.resolve(f"logs-sakia-export.{NAMESPACE}.svc.cluster.local:8181")
    bearer = f"Bearer {TOKENS['catalog']['token']}"
    wait_for("the catalog", lambda: http_get(catalog, "/v1/config", bearer)[0] == 200)
    assert (http_get(catalog, "/v1/namespaces")[0], http_get(ports["http"], "/metrics")[0]) == (401, 401)

    endpoint, job = scrape_of(release, "export")
    (keep,) = endpoint["metricRelabelings"]
    scrape = {
        "job_name": job,
        "authorization": {"credentials": TOKENS[endpoint["authorization"]["credentials"]["name"]]["token"]},
        "metric_relabel_configs": [{"source_labels": keep.pop("sourceLabels"), **keep}],
    }
    has_data = cleanup.enter_context(prometheus(tmp_path, ports[endpoint["port"]], scrape))
    named = {selector for rule in RULES for selector in selectors(rule["expr"])}
    queries = [each.replace("$job", scrape_of(release, "broker")[1]) for each in (*sorted(named), *QUERIES)]
    for query in [*(each for each in queries if "export" in each), 'sakia_export_records_total{topic="orders"} == 2']:
        wait_for(f"data for {query}", lambda query=query: has_data(query))
    assert [each for each in queries if "export" not in each and has_data(each)] == ["up"]
    assert export.stop() == 0
