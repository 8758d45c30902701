"""Runs the benchmarks and prints each figure beside its goal. Exits with 1 if one is missed."""

import argparse
import os
import platform
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from benches import failover, groups, latency, transactions
from benches.rig import Rig
from harness.broker import Sakia
from harness.stores import Minio

BENCHMARKS = {
    "latency": latency.measure,
    "failover": failover.measure,
    "transactions": transactions.measure,
    "groups": groups.measure,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="benches/run", description=__doc__)
    parser.add_argument("binary", type=Path, help="the sakia binary, such as target/release/sakia")
    parser.add_argument("names", nargs="*", metavar="benchmark", help=f"{' or '.join(BENCHMARKS)}; all by default")
    parser.add_argument("--put-latency-ms", type=int, default=100, help="added to each PUT (default: %(default)s)")
    options = parser.parse_args()
    if not os.access(options.binary, os.X_OK):
        parser.error(f"{options.binary} is not a program; build it with: cargo build --release")
    if unknown := set(options.names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark {min(unknown)!r}; choose from {', '.join(BENCHMARKS)}")

    print(f"{options.binary} on {os.cpu_count()} {platform.machine()} cores with load {os.getloadavg()[0]:.1f}")
    print(f"MinIO on loopback, with {options.put_latency_ms} ms added to each PUT")
    missed = False
    with tempfile.TemporaryDirectory() as scratch, closing(Minio("minio", Path(scratch))) as minio:
        for name in options.names or BENCHMARKS:
            print(f"\n{name}")
            sakia = Sakia(options.binary.resolve(), Path(scratch, name))
            with Rig(sakia, minio.address, options.put_latency_ms / 1000) as rig:
                for figure in BENCHMARKS[name](rig):
                    verdict = ""
                    if figure.goal is not None:
                        missed |= figure.value > figure.goal
                        verdict = f"goal {figure.goal:g}: {'MISSED' if figure.value > figure.goal else 'met'}"
                    print(f"  {figure.name:58} {figure.value:7.2f} {figure.unit:8} {verdict}".rstrip(), flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
