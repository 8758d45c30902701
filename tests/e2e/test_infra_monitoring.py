"""The alert rules and the dashboard: by promtool, and in a real Prometheus that scrapes a real broker."""

import re
import socket
from contextlib import closing

from harness.archive import DOCS, flip
from harness.certificates import Authority, Issuer, SigningKey
from harness.chart import MONITORING, QUERIES, RULES, prometheus, selectors
from harness.containers import INFRA, tool
from harness.logins import ADMIN, Session, address_of
from harness.net import HOST
from harness.proxy import Faults
from harness.shares import set_starts
from harness.storage import wait_tiered
from harness.wait import wait_for

KUBE_STATE_METRICS = ("kube_job_failed{", "kube_cronjob_created{", "kube_cronjob_status_last_successful_time{")


def test_promtool_accepts_the_rules_and_their_cases_pass(tmp_path):
    tool("promtool", "check", "rules", MONITORING / "alerts.yaml", home=tmp_path)
    tool("promtool", "test", "rules", MONITORING / "alerts.test.yaml", home=tmp_path)
    # Side by side, as the compose file mounts them.
    for source in (INFRA / "compose/prometheus.yaml", MONITORING / "alerts.yaml"):
        (tmp_path / source.name).write_text(source.read_text())
    assert f"{len(RULES)} rules found" in tool("promtool", "check", "config", "prometheus.yaml", home=tmp_path).text


def test_each_alert_fires_in_some_case_and_is_in_the_manual():
    alerts = {rule["alert"]: rule["labels"]["severity"] for rule in RULES}
    assert set(re.findall(r'alertname="(\w+)"', (MONITORING / "alerts.test.yaml").read_text())) == set(alerts)
    rows = re.findall(r"^\| `(Sakia\w+)` \| (\w+) \|", (DOCS / "operations.md").read_text(), re.MULTILINE)
    assert dict(rows) == alerts


def test_a_broker_has_each_metric_that_a_rule_or_a_panel_names(
    tmp_path, need, sakia, bucket, proxy, new_broker, cleanup
):
    """A counter of faults is not there before its first, so this causes one of each."""
    need("openssl")
    authority = Authority(tmp_path)
    certificate = authority.issue()
    issuer = cleanup.enter_context(closing(Issuer(SigningKey(tmp_path))))
    broker = new_broker(
        bucket.through(proxy.address),
        listeners=f"logins://{HOST}:0?auth=sasl&tls=true",
        tls=False,
        tls_cert=certificate.cert,
        tls_key=certificate.key,
        superuser=f"{ADMIN};ANONYMOUS",
        oauth_jwks_refresh="1s",
        tier_interval="500ms",
        history="1s",
        max_connections_per_address=8,
        cache_dir=tmp_path / "cache",
        cache_size="64MiB",
        **issuer.settings,
    ).start()

    def provoked(*metrics):
        wait_for(f"{metrics} to rise", lambda: all(broker.metric(f"sakia_{metric}") for metric in metrics))

    with broker.connect() as client:
        for topic in ("orders", "damaged"):
            client.create_topic(topic)
        client.append("damaged", b"a record to damage")
        client.append("orders", b"one")
        assert sakia.run("consume", "orders", "--group", "billing", "--bootstrap", broker.address).stdout == b"one\n"
        assert not set_starts(client, "orders", {0: 0})
    wait_tiered(broker, "damaged")

    # Only a new process has none of the damaged object in memory. Compaction is what reads it.
    broker.kill()
    for key in bucket.keys("segments/"):
        if b"a record to damage" in bucket.read(key):
            flip(bucket, key, b"a record to damage")
    broker.settings["cache_dir"] = tmp_path / "empty-cache"
    broker.start()
    client = cleanup.enter_context(broker.connect())
    settings = {"cleanup.policy": "compact", "segment.ms": "1"}
    changes = [{"name": name, "config_operation": 0, "value": value} for name, value in settings.items()]
    resource = {"resource_type": 2, "resource_name": "damaged", "configs": changes}
    assert client.call("IncrementalAlterConfigs", 1, resources=[resource]).responses[0].error_code == 0
    client.append("orders", b"two")
    assert client.try_fetch("orders", 1).error_code == 0
    provoked(
        "damaged_reads_total", "compaction_failures_total", "group_lag", "segments_written_total", "gc_deletes_total"
    )

    with Session(address_of(broker, "logins"), authority.context()) as session:
        assert session.try_login("nobody", "wrong").error_code
    with Session(address_of(broker, "logins"), authority.context()) as session:
        assert session.login("guest", issuer.token("guest"), "OAUTHBEARER").try_create_topic("mine").error_code
    issuer.status = 500

    proxy.faults = Faults(denied=r"DELETE |POST .*delete")
    wait_for("a delete to fail", lambda: client.append("orders", b"more") and broker.metric("sakia_gc_failures_total"))
    proxy.heal()
    written = len(bucket.keys("audit/"))
    for number in range(written + 1, written + 4):
        bucket.write(f"audit/{number:020}", b"in the way")
    client.create_topic("audited")
    provoked("audit_failures_total")
    for _ in range(9):
        cleanup.enter_context(socket.create_connection((HOST, int(broker.address.split(":")[1]))))

    has_data = cleanup.enter_context(prometheus(tmp_path, broker.http_address, {"job_name": "sakia"}))
    named = {selector for rule in RULES for selector in selectors(rule["expr"])}
    assert {"up", "sakia_ready", 'sakia_jwks_fetches_total{outcome="failed"}'} <= named
    for query in [*sorted(selector for selector in named if not selector.startswith(KUBE_STATE_METRICS)), *QUERIES]:
        # test_infra_export.py asks a running export for the others.
        if "export" not in query:
            wait_for(f"data for {query}", lambda query=query: has_data(query.replace("$job", "sakia")))
    assert not has_data("sakia_no_such_metric")
