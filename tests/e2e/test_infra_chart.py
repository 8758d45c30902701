"""What the Helm chart renders, and the slips that it refuses."""

import json
import re
import subprocess

import pytest
import yaml

from harness.archive import DOCS
from harness.chart import CHART, NAMESPACE, ZONE, Release, helm, selects
from harness.containers import INFRA, tool

ROLE = "eks.amazonaws.com/role-arn"
SECURED = {"tls": {"secret": "tls"}, "auth": {"mode": "sasl", "passwordSecret": "admin"}}
EXPRESS = {"wal": {"url": "s3://wal--euw1-az1--x-s3/prod"}}
ON_A_CLAIM = {
    "replicas": 1,
    "wal": {"url": "/flash/wal"},
    "extraVolumes": [{"name": "flash", "persistentVolumeClaim": {"claimName": "flash"}}],
    "extraVolumeMounts": [{"name": "flash", "mountPath": "/flash"}],
}
EVERYTHING = SECURED | {
    "http": {"tokenSecret": "http"},
    "external": {"type": "loadBalancer", "domain": "example.com", "sourceRanges": ["192.0.2.0/24"]},
    "autoscaling": {"enabled": True, "maxReplicas": 5},
    "registry": {"enabled": True},
    "cache": {"storageClass": "fast"},
    "serviceAccount": {"annotations": {ROLE: "writer"}},
    "verify": {"serviceAccount": {"annotations": {ROLE: "reader"}}},
    "monitoring": {"podMonitor": True, "rules": True, "dashboard": True, "labels": {"release": "watch"}},
    "podLabels": {"team": "data", "app.kubernetes.io/component": "mine"},
    "podAnnotations": {"note": 'a: "b"\n#c'},
    "tolerations": [{"key": "brokers", "operator": "Exists"}],
}


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return Release(tmp_path_factory.mktemp("chart"), EVERYTHING)


@pytest.mark.parametrize("values", [{}, EVERYTHING], ids=["least", "everything"])
def test_the_chart_lints(tmp_path, values):
    assert "0 chart(s) failed" in helm(tmp_path, "lint", "--strict", values=values)


def test_the_values_in_the_manual_render(tmp_path):
    blocks = re.findall(r"```yaml\n(.*?)```", (DOCS / "operations.md").read_text(), re.DOTALL)
    assert blocks
    for block in blocks:
        assert Release(tmp_path, yaml.safe_load(block)).one("StatefulSet")


def test_the_certificate_in_the_manual_names_the_service_and_each_broker(tmp_path, need):
    need("openssl")
    (script,) = re.findall(r"```sh\n(openssl .*?)```", (DOCS / "operations.md").read_text(), re.DOTALL)
    subprocess.run(["sh", "-ec", script.replace(".sakia.svc", f".{NAMESPACE}.svc")], cwd=tmp_path, check=True)
    pod = Release(tmp_path, {}, name="sakia").broker(2, {})
    (advertised,) = (word.removeprefix("--advertise=") for word in pod.arguments if word.startswith("--advertise="))
    for address in (advertised, *pod.published):
        checks = ("-CAfile", "ca.pem", "-purpose", "sslserver", "-verify_hostname", address.split(":")[0])
        tool("openssl", "verify", *checks, "broker.pem", home=tmp_path)


def test_a_cache_on_the_nodes_disk_is_requested_and_a_claimed_one_is_not(tmp_path, release):
    def requests(of):
        return of.broker_pod["spec"]["containers"][0]["resources"]["requests"]

    assert "ephemeral-storage" not in requests(release)
    local = Release(tmp_path, {"cache": {"sizeGiB": 4}})
    assert requests(local) == requests(release) | {"ephemeral-storage": "5120Mi"}
    assert local.broker_pod["spec"]["volumes"] == [{"name": "cache", "emptyDir": {"sizeLimit": "5120Mi"}}]
    chosen = Release(tmp_path, {"resources": {"requests": {"ephemeral-storage": "20Gi"}}})
    assert requests(chosen)["ephemeral-storage"] == "20Gi"


def test_every_selector_finds_the_brokers_and_not_the_verify_job(release):
    spread = release.broker_pod["spec"]["topologySpreadConstraints"]
    selectors = [
        *(release.one(kind)["spec"]["selector"] for kind in ("StatefulSet", "PodDisruptionBudget", "PodMonitor")),
        *(constraint["labelSelector"] for constraint in spread),
        release.one("NetworkPolicy")["spec"]["podSelector"],
        release.one("NetworkPolicy")["spec"]["ingress"][1]["from"][0]["podSelector"],
    ]
    for selector in selectors:
        assert selects(selector["matchLabels"], release.broker_pod["metadata"]["labels"])
        assert not selects(selector["matchLabels"], release.verify_pod["metadata"]["labels"])
    assert (spread[0]["topologyKey"], spread[0]["whenUnsatisfiable"]) == (ZONE, "DoNotSchedule")


def test_only_brokers_reach_the_peer_and_zenoh_ports(release):
    ports = {port["containerPort"]: port["name"] for port in release.broker_pod["spec"]["containers"][0]["ports"]}
    rules = release.one("NetworkPolicy")["spec"]["ingress"]
    allowed = {"from" in rule: {ports[each["port"]] for each in rule["ports"]} for rule in rules}
    assert allowed == {True: {"peers", "zenoh"}, False: {"kafka", "http", "external", "registry"}}


@pytest.mark.parametrize("values", [{}, {"registry": {"url": "https://registry.example.com"}}])
def test_nothing_names_the_registrys_port_unless_it_is_enabled(tmp_path, values):
    outside = {"external": {"type": "loadBalancer", "domain": "example.com", "insecure": True}}
    assert "8081" not in json.dumps(Release(tmp_path, values | outside).manifests)


def test_with_tls_the_monitor_has_the_brokers_token_and_given_secrets_replace_those_that_the_chart_makes(tmp_path):
    def token_secrets(release):
        (volume,) = (it for it in release.broker_pod["spec"]["volumes"] if it["name"] == "http")
        (endpoint,) = release.one("PodMonitor")["spec"]["podMetricsEndpoints"]
        return {volume["secret"]["secretName"], endpoint["authorization"]["credentials"]["name"]}

    monitored = SECURED | {"monitoring": {"podMonitor": True}}
    made = Release(tmp_path, monitored)
    (name,) = token_secrets(made)
    assert len(made.secrets[name]["token"]) == 40

    zenoh = {
        "tlsSecret": "bus",
        "config": {"namespace": "acme", "transport": {"link": {"tls": {"enable_mtls": False}}}},
    }
    given = Release(tmp_path, monitored | {"http": {"tokenSecret": "mine"}, "zenoh": zenoh})
    assert token_secrets(given) == {"mine"}
    (files,) = given.secrets.values()
    config = json.loads(files["config.json"])
    assert (config["namespace"], config["transport"]["link"]["tls"]["enable_mtls"]) == ("acme", True)
    assert not Release(tmp_path, {}).secrets


def test_brokers_and_the_verify_job_have_their_own_identities_and_run_as_the_images_user(release):
    roles = {each["metadata"]["name"]: each["metadata"]["annotations"][ROLE] for each in release.all("ServiceAccount")}
    (user,) = re.findall(r"^USER ([1-9]\d*):", (INFRA / "Dockerfile").read_text(), re.MULTILINE)
    for pod, role in ((release.broker_pod, "writer"), (release.verify_pod, "reader")):
        assert roles[pod["spec"]["serviceAccountName"]] == role
        assert pod["spec"]["securityContext"]["runAsUser"] == int(user)
        assert pod["metadata"]["annotations"] == EVERYTHING["podAnnotations"]


def test_autoscaling_owns_the_count_and_each_broker_that_it_may_add_has_a_load_balancer(release):
    brokers = release.one("StatefulSet")
    assert "replicas" not in brokers["spec"]
    assert release.one("HorizontalPodAutoscaler")["spec"]["scaleTargetRef"]["name"] == brokers["metadata"]["name"]
    secrets = {"tls": {}, "admin": {}, "http": {}}
    for ordinal in range(5):
        outside = {address for address in release.broker(ordinal, secrets).published if "example.com" in address}
        shared = {"logs-sakia.example.com:9094", "logs-sakia.example.com:8081"}
        assert outside == {*shared, f"logs-sakia-{ordinal}.example.com:9094"}


def test_the_rules_and_the_dashboard_arrive_unchanged(release):
    rules, config = release.one("PrometheusRule"), release.one("ConfigMap")
    assert rules["spec"] == yaml.safe_load((CHART / "monitoring/alerts.yaml").read_text())
    assert rules["metadata"]["labels"]["release"] == "watch"
    assert config["data"]["sakia.json"] == (CHART / "monitoring/dashboard.json").read_text()
    assert config["metadata"]["labels"]["grafana_dashboard"] == "1"
    (pattern,) = set(re.findall(r'cronjob=~"(.*?)"', (CHART / "monitoring/alerts.yaml").read_text()))
    assert re.fullmatch(pattern, release.one("CronJob")["metadata"]["name"])


def test_a_fixed_zone_works_on_an_older_kubernetes(tmp_path):
    old = ("--kube-version", "1.31.4-eks-1")
    assert "zone.from=fixed" in helm(tmp_path, "template", "logs", *old, values={}, code=1)
    release = Release(tmp_path, {"zone": {"from": "fixed", "name": "1"}, "cache": {"enabled": False}}, *old)
    assert release.broker(0, {}).environment["SAKIA_ZONE"] == "1"
    required = release.broker_pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    assert required["nodeSelectorTerms"] == [{"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["1"]}]}]


def test_brokers_get_the_wal_store_and_the_verify_job_has_a_profile_of_its_own_for_it(tmp_path):
    assert not any("WAL" in name for name in Release(tmp_path, {}).broker(0, {}).environment)
    assert Release(tmp_path, EXPRESS).broker(0, {}).environment["SAKIA_WAL_STORE"] == EXPRESS["wal"]["url"]
    assert Release(tmp_path, ON_A_CLAIM).broker(0, {}).environment["SAKIA_WAL_STORE"] == "/flash/wal"

    values = {"wal": {"url": "s3://wal", "profileSecret": "writer"}, "verify": {"walProfileSecret": "reader"}}
    release = Release(tmp_path, values)
    secrets = {name: {"config": name} for name in ("writer", "reader")}
    for pod, name in ((release.broker(0, secrets), "writer"), (release.verify(secrets), "reader")):
        folder, file = pod.environment["AWS_CONFIG_FILE"].rsplit("/", 1)
        assert (pod.environment["SAKIA_WAL_PROFILE"], (pod.mounts[folder] / file).read_text()) == ("wal", name)


def test_values_reach_the_broker_as_they_were_written(tmp_path):
    text = '$(POD_NAME) $$ "a": #b'
    settings = {"oauth-audience": text, "max-connections": 2_000_000, "auto-create-topics": False}
    arguments = Release(tmp_path, {"settings": settings}).broker(0, {}).arguments
    assert {f"--oauth-audience={text}", "--max-connections=2000000", "--auto-create-topics=false"} <= set(arguments)


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"replica": 3}, "'replica' not allowed"),
        ({"replicas": "three"}, "/replicas"),
        ({"settings": {"listen": "0.0.0.0:1"}}, "'listen' not allowed"),
        ({"settings": {"history": 24}}, "/settings/history"),
        ({"settings": {"history": "1M"}}, "/settings/history"),
        ({"settings": {"memory": "512M"}}, "/settings/memory"),
        ({"settings": {"memory": "512Mb"}}, "/settings/memory"),
        ({"settings": {"memory": "3.5GiB"}}, "one and a half times settings.memory"),
        ({"image": {"repository": ""}}, "set image.repository"),
        ({"image": {"repository": "registry.example.com:5000/sakia:1"}}, "/image/repository"),
        ({"store": {"url": "logs/prod"}}, "set store.url to s3://"),
        ({"wal": {"url": "wal/prod"}}, "set wal.url to s3://"),
        ({"wal": {"url": "s3://logs/prod/"}}, "wal.url is store.url"),
        ({"wal": {"url": "s3://wal", "profileSecret": "keys"}}, "verify.walProfileSecret go together"),
        (EXPRESS | {"store": {"endpoint": "http://minio"}}, "set wal.profileSecret"),
        (EXPRESS | {"settings": {"sse-kms-key": "alias/mine"}}, "takes no alias"),
        (ON_A_CLAIM | {"replicas": 2}, "is for one broker"),
        (ON_A_CLAIM | {"autoscaling": {"enabled": True}}, "is for one broker"),
        (ON_A_CLAIM | {"wal": {"url": "/flashy"}}, "lost with its pod"),
        (ON_A_CLAIM | {"extraVolumes": [{"name": "flash", "emptyDir": {}}]}, "lost with its pod"),
        ({"store": {"credentialsSecret": "keys"}}, "set verify.credentialsSecret"),
        ({"serviceAccount": {"annotations": {ROLE: "writer"}}}, "verify.serviceAccount.annotations"),
        ({"zone": {"name": "eu-west-1a"}}, "zone.from=fixed go together"),
        ({"auth": {"mode": "SASL"}}, "must be one of"),
        ({"auth": {"mode": "sasl"}}, "nobody could log in"),
        ({"auth": {"passwordSecret": "admin"}}, "no effect without auth.mode=sasl"),
        ({"auth": {"mode": "mtls"}}, "needs tls.secret and tls.clientCaSecret"),
        ({"auth": {"mode": "mtls"}, "tls": {"secret": "tls", "clientCaSecret": "clients"}}, "set auth.superusers"),
        ({"tls": {"clientCaSecret": "clients"}}, "no effect without auth.mode=mtls"),
        ({"zenoh": {"tlsSecret": "bus"}}, "no effect without tls.secret"),
        (SECURED | {"settings": {"zenoh-config": "/etc/mine.json"}}, "to zenoh.config"),
        (SECURED | {"zone": {"from": "fixed", "name": "a"}}, "set zenoh.tlsSecret"),
        ({"external": {"type": "hostPort"}}, "needs auth.mode and tls.secret"),
        (SECURED | {"external": {"type": "loadBalancer"}}, "external.domain"),
        ({"external": {"sourceRanges": ["192.0.2.0/24"]}}, "no effect without external.type"),
        ({"registry": {"url": "registry.example.com:8081"}}, "/registry/url"),
        ({"registry": {"url": "https://user:secret@registry.example.com"}}, "move it to registry.configSecret"),
        ({"registry": {"enabled": True, "url": "https://registry.example.com"}}, "validate against one registry"),
        ({"registry": {"enabled": True, "configSecret": "login"}}, "no effect without registry.url"),
        ({"autoscaling": {"enabled": True, "minReplicas": 10}}, "minReplicas is above"),
        ({"autoscaling": {"enabled": True}, "resources": {"requests": None}}, "needs resources.requests.cpu"),
    ],
)
def test_a_slip_is_refused_by_name(tmp_path, values, named):
    assert named in helm(tmp_path, "template", "logs", values=values, code=1)
