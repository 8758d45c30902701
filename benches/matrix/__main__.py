"""Measures each capacity target and prints it beside its goal. Exits with 1 if one is missed or a row fails."""

import argparse
import json
import os
import platform
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path

from benches.matrix import (
    bill,
    compaction,
    copies,
    footprint,
    imports,
    keeps_up,
    long_polls,
    modelled,
    opa,
    petabyte,
    plot,
    queues,
    schemas,
    sizing,
    throughput,
    wide_read,
    window,
    zones,
)
from benches.matrix.testbed import GIB, Context
from benches.rig import Figure

ROWS: dict[str, Callable[[Context], Iterator[Figure]]] = {
    "produce": throughput.produce,
    "sustained": throughput.sustained,
    "keeps-up": keeps_up.keeps_up,
    "cold-read": throughput.cold_read,
    "wide-read": wide_read.wide_read,
    "cpu": throughput.cpu,
    "ack": modelled.ack,
    "zones": zones.zones,
    "window": window.window,
    "long-polls": long_polls.long_polls,
    "express": zones.express,
    "express-java": window.express_java,
    "express-bill": bill.express_bill,
    "latency-plot": zones.latency_plot,
    "cost": bill.cost,
    "bill": bill.bill,
    "bill-plot": bill.bill_plot,
    "read-back": bill.read_back,
    "stored": bill.stored,
    "compaction": compaction.compaction,
    "import": imports.imports,
    "restore": copies.restore,
    "restore-s3": copies.restore_modelled,
    "fork": copies.fork,
    "schemas": schemas.schemas,
    "opa": opa.opa,
    "queues": queues.queues,
    "librdkafka": modelled.many_partitions,
    "partitions": footprint.partitions,
    "petabyte": petabyte.petabyte,
    "memory": footprint.memory,
    "sequencer": footprint.sequencer,
}
#: `stored` takes 20 minutes, so it runs only when it is named.
DEFAULT_ROWS = [row for row in ROWS if row != "stored"]
ROOT = Path(__file__).parents[2]
DISK_BYTES = 32 * GIB


def main() -> int:
    parser = argparse.ArgumentParser(prog="benches/capacity", description=__doc__)
    parser.add_argument("binary", type=Path, help="the sakia binary, with bench-tools beside it")
    parser.add_argument("rows", nargs="*", metavar="row", help=f"{', '.join(ROWS)} (default: all but stored)")
    parser.add_argument("--scale", type=float, default=1, help="below 1, shrinks every load, to try the matrix out")
    parser.add_argument("--out", type=Path, help="for plots and figures.json (default: target/capacity)")
    parser.add_argument("--import-from", metavar="HOST:PORT", help="a Kafka with no login, as the source of `import`")
    options = parser.parse_intermixed_args()
    binary = options.binary.resolve()
    for program in (binary, binary.with_name("bench-tools")):
        if not os.access(program, os.X_OK):
            parser.error(f"{program} is not a program; run: cargo build --release -p sakia -p sakia-bench-tools")
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"there is no row {min(unknown)!r}; choose from {', '.join(ROWS)}")
    if not 0.001 <= options.scale <= 1:
        parser.error("--scale is from 0.001 to 1")
    if shutil.disk_usage(tempfile.gettempdir()).free < DISK_BYTES * options.scale:
        parser.error(f"{tempfile.gettempdir()} needs {DISK_BYTES // GIB} GiB free; name another directory in TMPDIR")
    out = (options.out or ROOT / "target/capacity").resolve()
    out.mkdir(parents=True, exist_ok=True)
    # So that the servers are stopped and their data removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    machine = f"{os.cpu_count()} {platform.machine()} cores, shared by the broker, MinIO and the load"
    if options.scale < 1:
        machine = f"SCALED to {options.scale:g}, so these are not results; {machine}"
    print(f"{options.binary} on {machine}; load {os.getloadavg()[0]:.1f}")
    context = Context(binary, out, options.scale, options.import_from)
    figures: dict[str, list[Figure]] = {}
    failed = []
    for row in options.rows or DEFAULT_ROWS:
        print(f"\n{row}: {(ROWS[row].__doc__ or '').splitlines()[0]}", flush=True)
        start = time.monotonic()
        figures[row] = []
        try:
            for figure in ROWS[row](context):
                figures[row].append(figure)
                print(figure, flush=True)
        except Exception:
            traceback.print_exc()
            failed.append(row)
        print(f"  ({'FAILED after ' * (row in failed)}{time.monotonic() - start:.0f} s, load {os.getloadavg()[0]:.1f})")

    sizing.show(context.costs)
    kept = {row: [asdict(figure) for figure in each] for row, each in figures.items()}
    summary = {"machine": machine, "rows": kept, "failed": failed, "costs": context.costs}
    (out / "figures.json").write_text(json.dumps(summary, indent=1) + "\n")
    (out / "targets.svg").write_text(plot.targets(machine, figures))
    print(f"\nThe plots and figures.json are in {out}")
    return int(bool(failed) or any(figure.is_missed for each in figures.values() for figure in each))


if __name__ == "__main__":
    sys.exit(main())
