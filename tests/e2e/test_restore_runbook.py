"""Every command of docs/restore.md, in order, in a shell."""

import re
import time
from contextlib import closing
from dataclasses import replace

from harness import groups
from harness.archive import DOCS, credentials, documented_policy, pins, records
from harness.batches import Record, batch
from harness.rewind import values
from harness.stores import Bucket, Directory, Minio


def test_the_runbook_works_as_it_is_written(sakia, new_broker, minio, cleanup, need, tmp_path):
    need("openssl")
    (tmp_path / "other").mkdir()
    other = cleanup.enter_context(closing(Minio("minio", tmp_path / "other"))).address
    buckets = {"logs": Bucket.create(minio), "vault": Bucket.create(minio, True), "elsewhere": Bucket.create(other)}
    source, elsewhere = (replace(buckets[name], prefix="prod") for name in ("logs", "elsewhere"))
    # These keys mean nothing to the source's server.
    profile = {"endpoint_url": f"http://{other}", **credentials(other, documented_policy(elsewhere, writes=True))}
    (tmp_path / "aws").write_text("[profile other]\n" + "".join(f"{k.lower()} = {v}\n" for k, v in profile.items()))

    broker = new_broker(source).start()
    environment = {**source.environment, "AWS_CONFIG_FILE": str(tmp_path / "aws"), "SAKIA_BOOTSTRAP": broker.address}
    with broker.connect() as client:
        client.create_topic("orders", 2)
        bad = [Record(b"bad", key=b"poison"), Record(b"bad", headers=[("origin", b"bad-deploy")])]
        client.produce("orders", batch(b"good", *bad, b"bad", b"bad", b"good"))
        client.append("orders", *[b"good"] * 10, partition=1)
        client.append("orders", b"bad", partition=1)
        groups.commit(client, "billing", "orders", 1)
        client.create_topic("payments")
        client.append("payments", b"paid")
        client.delete_topic("payments")
    written, served = records(broker.address, "orders", 2), {}
    time.sleep(2)

    script = "".join(re.findall(r"```sh\n(.*?)```", (DOCS / "restore.md").read_text(), re.DOTALL))
    for command in script.replace("\\\n", "").replace("15m ago", "2s ago").splitlines():
        command = re.sub(r"s3://(\w+)", lambda found: f"s3://{buckets[found[1]].name}", command)
        command = re.sub("localhost:9093", lambda _: served["recovered"].address, command)
        command = re.sub("fork-CLUSTER_ID", lambda _: "".join(pins(sakia, source)), command)
        if command.startswith("sakia serve"):
            prefix = command.rsplit("/", 1)[1]
            served[prefix] = new_broker(replace(source, prefix=prefix)).start()
            assert records(served[prefix].address, "orders", 2) == (written if prefix == "drill" else written[:-1])
        else:
            outcome = sakia.shell(command, environment)
            assert outcome.code == 0, f"{command}\n{outcome.text}"

    assert values(broker, "payments") == [b"paid"]
    assert [records(broker.address, name, 2) for name in ("orders-before", "orders-year-end")] == [written, written]
    good, forked = [each for each in written if each[2] == b"good"], replace(source, prefix="year-end")
    for store, expected in [(elsewhere, written), (forked, written), (Directory(tmp_path / "clean"), good)]:
        assert records(new_broker(store).start().address, "orders", 2) == expected
    assert "manifest" in replace(buckets["vault"], prefix="2026-12").keys()  # noqa: SIM118
