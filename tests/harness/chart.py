"""Renders the Helm chart, and makes containers of its manifests as Kubernetes would. Also its rules and dashboard."""

import base64
import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import yaml

from harness.containers import INFRA, Container, tool
from harness.net import Port, http_get

CHART = INFRA / "chart"
NAMESPACE = "streams"
#: The values that have no default.
LEAST = {"image": {"repository": "registry.example.com/sakia"}, "store": {"url": "s3://logs/prod"}}
ZONE = "topology.kubernetes.io/zone"

MONITORING = CHART / "monitoring"
RULES = [
    rule for group in yaml.safe_load((MONITORING / "alerts.yaml").read_text())["groups"] for rule in group["rules"]
]
PANELS = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
QUERIES = [target["expr"].replace("$__rate_interval", "1m") for panel in PANELS for target in panel.get("targets", [])]

Secrets = Mapping[str, Mapping[str, str]]


def helm(home: Path, *arguments: str, values: Mapping[str, Any], code: int = 0) -> str:
    (home / "least.json").write_text(json.dumps(LEAST))
    (home / "values.json").write_text(json.dumps(values))
    files = ("--values", "least.json", "--values", "values.json")
    command = (*arguments, str(CHART), "--namespace", NAMESPACE, *files)
    version = () if "--kube-version" in arguments else ("--kube-version", "1.35.0")
    outcome = tool("helm", *command, *version, home=home, code=code)
    return outcome.text if code else outcome.stdout.decode()


def selects(selector: Mapping[str, str], labels: Mapping[str, str]) -> bool:
    return selector.items() <= labels.items()


def selectors(expression: str) -> set[str]:
    """Each metric that it names, with its matchers."""
    bare = re.sub(r"\b(by|on) \(.*?\)|\[\w+\]|offset \w+|\b\w+\(", " ", expression)
    words = re.findall(r"\b[a-z_]\w*(?:\{.*?\})?", bare)
    return set(words) - {"and", "or", "unless", "group_left", "sum", "max", "min", "count", "group"}


@contextmanager
def prometheus(home: Path, target: str, scrape: Mapping[str, Any]) -> Iterator[Callable[[str], Any]]:
    """Runs a Prometheus that scrapes `target`, and gives a function that queries it."""
    config = {**scrape, "scrape_interval": "500ms", "static_configs": [{"targets": [target]}]}
    (home / "prometheus.yaml").write_text(json.dumps({"scrape_configs": [config]}))

    def ask(query: str) -> Any:
        status, body = http_get(str(web), f"/api/v1/query?{urlencode({'query': query})}")
        assert status == 200, f"{query}: {body}"
        return json.loads(body)["data"]["result"]

    with closing(Port()) as web:
        flags = ["--config.file=prometheus.yaml", "--storage.tsdb.path=series", f"--web.listen-address={web}"]
        with Container("prometheus", flags, {}).serving("prometheus", str(web), "/-/ready", home):
            yield ask


class Release:
    def __init__(self, home: Path, values: Mapping[str, Any], *flags: str, name: str = "logs") -> None:
        self._home = home
        self.manifests = list(filter(None, yaml.safe_load_all(helm(home, "template", name, *flags, values=values))))

    def all(self, kind: str) -> list[Any]:
        return [manifest for manifest in self.manifests if manifest["kind"] == kind]

    def one(self, kind: str, component: str | None = None) -> Any:
        """With `component`, the one that selects that component's pods or belongs to them."""
        label = json.dumps({"app.kubernetes.io/component": component})[1:-1]
        (manifest,) = (each for each in self.all(kind) if not component or label in json.dumps(each))
        return manifest

    @property
    def secrets(self) -> Secrets:
        """Those that the chart makes."""
        return {
            each["metadata"]["name"]: {key: base64.b64decode(value).decode() for key, value in each["data"].items()}
            for each in self.all("Secret")
        }

    @property
    def broker_pod(self) -> Any:
        return self.one("StatefulSet")["spec"]["template"]

    @property
    def verify_pod(self) -> Any:
        return self.one("CronJob")["spec"]["jobTemplate"]["spec"]["template"]

    @property
    def export_pod(self) -> Any:
        return self.one("Deployment")["spec"]["template"]

    def broker(self, ordinal: int, secrets: Secrets, ipv6: bool = False) -> Container:
        """The pod of that number, on a node and in a zone of its own."""
        name = f"{self.one('StatefulSet')['metadata']['name']}-{ordinal}"
        labels = {**self.broker_pod["metadata"]["labels"], "statefulset.kubernetes.io/pod-name": name}
        pod_ip, host_ip = (f"2001:db8::{net}:{ordinal}" if ipv6 else f"192.0.2.{net}{ordinal}" for net in (1, 2))
        fields = {"metadata.name": name, "status.podIP": pod_ip, "status.hostIP": host_ip}
        fields[f"metadata.labels['{ZONE}']"] = f"zone-{ordinal}"
        pod_host, node_host = (f"[{ip}]" if ipv6 else ip for ip in (pod_ip, host_ip))

        ports = self.broker_pod["spec"]["containers"][0]["ports"]
        numbers = {port["name"]: port["containerPort"] for port in ports}
        hosts = [pod_host]
        published = {f"{node_host}:{port['hostPort']}": port["containerPort"] for port in ports if "hostPort" in port}
        for service in self.all("Service"):
            metadata, spec = service["metadata"], service["spec"]
            if not selects(spec["selector"], labels):
                continue
            host = f"{metadata['name']}.{metadata['namespace']}.svc.cluster.local"
            if spec.get("clusterIP") == "None":
                if metadata["name"] == self.one("StatefulSet")["spec"]["serviceName"]:
                    hosts.append(f"{name}.{host}")
                continue
            if spec.get("type") == "LoadBalancer":
                host = metadata["annotations"]["external-dns.alpha.kubernetes.io/hostname"]
            published |= {f"{host}:{port['port']}": numbers[port["targetPort"]] for port in spec["ports"]}
        return Container(name, hosts=hosts, published=published, **self._start(name, self.broker_pod, fields, secrets))

    def verify(self, secrets: Secrets) -> Container:
        return Container("verify", **self._start("verify", self.verify_pod, {}, secrets))

    def export(self, secrets: Secrets) -> Container:
        numbers = {port["name"]: port["containerPort"] for port in self.export_pod["spec"]["containers"][0]["ports"]}
        published = {
            f"{service['metadata']['name']}.{NAMESPACE}.svc.cluster.local:{port['port']}": numbers[port["targetPort"]]
            for service in self.all("Service")
            if selects(service["spec"]["selector"], self.export_pod["metadata"]["labels"])
            for port in service["spec"]["ports"]
        }
        return Container("export", published=published, **self._start("export", self.export_pod, {}, secrets))

    def _start(self, name: str, pod: Any, fields: Mapping[str, str], secrets: Secrets) -> dict[str, Any]:
        (container,) = pod["spec"]["containers"]
        assert "command" not in container, "the image's entry point is the binary"
        environment: dict[str, str] = {}

        def expand(text: str) -> str:
            return re.sub(r"\$\$|\$\((\w+)\)", lambda it: environment.get(it[1], it[0]) if it[1] else "$", text)

        for source in container.get("envFrom", []):
            environment |= secrets[source["secretRef"]["name"]]
        for variable in container["env"]:
            path = variable.get("valueFrom", {}).get("fieldRef", {}).get("fieldPath")
            environment[variable["name"]] = fields[path] if path else expand(variable["value"])

        volumes = {volume["name"]: volume for volume in pod["spec"]["volumes"] or []}
        secrets = {**secrets, **self.secrets}
        mounts = {}
        for mount in container["volumeMounts"] or []:
            volume = volumes[mount["name"]]
            folder = mounts[mount["mountPath"]] = self._home / name / mount["name"]
            folder.mkdir(parents=True, exist_ok=True)
            for key, content in (secrets[volume["secret"]["secretName"]] if "secret" in volume else {}).items():
                # A file that names others finds them where they are here.
                (folder / key).write_text(content.replace("/etc/sakia/", f"{folder.parent}/"))
        return {"arguments": [expand(word) for word in container["args"]], "environment": environment, "mounts": mounts}
