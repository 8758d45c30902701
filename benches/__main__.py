"""Runs the benchmarks and prints each figure beside its goal. Exits with 1 if one is missed."""

import argparse
import os
import platform
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from benches import archive, crowd, export, failover, fleet, groups, latency, soak, storage, transactions
from benches.rig import Figure, Rig
from harness.broker import Sakia
from harness.stores import Minio

BENCHMARKS: dict[str, Callable[[Rig], Iterator[Figure]]] = {
    "latency": latency.measure,
    "failover": failover.measure,
    "transactions": transactions.measure,
    "groups": groups.measure,
    "fleet": fleet.measure,
    "backfill": storage.backfill,
    "growth": storage.growth,
    "archive": archive.measure,
    "export": export.measure,
    "typed": export.typed,
    "rounds": export.rounds,
    "crowd": crowd.measure,
    "replies": crowd.replies,
}
SOAK_MINUTES_MIN = 2


def main() -> int:
    parser = argparse.ArgumentParser(prog="benches/run", description=__doc__)
    parser.add_argument("binary", type=Path, help="the sakia binary, such as target/release/sakia")
    parser.add_argument("names", nargs="*", metavar="benchmark", help=f"{', '.join(BENCHMARKS)} (the default) or soak")
    parser.add_argument("--put-latency-ms", type=int, default=100, help="added to each PUT (default: %(default)s)")
    parser.add_argument("--soak-minutes", type=int, default=20, help="the soak's length (default: %(default)s)")
    options = parser.parse_args()
    benchmarks = dict(BENCHMARKS)
    benchmarks["soak"] = partial(soak.measure, minutes=options.soak_minutes)
    if options.soak_minutes < SOAK_MINUTES_MIN:
        parser.error(f"--soak-minutes must be at least {SOAK_MINUTES_MIN}, or nothing expires")
    if not os.access(options.binary, os.X_OK):
        parser.error(f"{options.binary} is not a program; build it with: cargo build --release")
    if unknown := set(options.names) - set(benchmarks):
        parser.error(f"there is no benchmark {min(unknown)!r}; choose from {', '.join(benchmarks)}")

    print(f"{options.binary} on {os.cpu_count()} {platform.machine()} cores with load {os.getloadavg()[0]:.1f}")
    print(f"MinIO on loopback, with {options.put_latency_ms} ms added to each PUT")
    missed = False
    with tempfile.TemporaryDirectory() as scratch, closing(Minio("minio", Path(scratch))) as minio:
        for name in options.names or BENCHMARKS:
            print(f"\n{name}")
            sakia = Sakia(options.binary.resolve(), Path(scratch, name))
            with Rig(sakia, minio.address, options.put_latency_ms / 1000) as rig:
                for figure in benchmarks[name](rig):
                    missed |= figure.is_missed
                    print(figure, flush=True)
            print(f"  (load {os.getloadavg()[0]:.1f})")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
