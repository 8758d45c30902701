#!/usr/bin/env python3
"""Checks that imports point one way: between our crates, and between the modules of each. Builds nothing."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from crates import wrong_imports
from modules import circles


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("crates", nargs="*", metavar="CRATE", help="check only these, such as sakia-wal")
    chosen = parser.parse_args().crates
    metadata = subprocess.check_output(["cargo", "metadata", "--no-deps", "--format-version=1"])
    packages = {package["name"]: package for package in json.loads(metadata)["packages"]}
    if unknown := set(chosen) - set(packages):
        parser.error(f"no crate is named {', '.join(sorted(unknown))}; there are {', '.join(sorted(packages))}")
    faults = []
    for name in chosen or sorted(packages):
        faults += [f"{name}: {fault}" for fault in wrong_imports(packages, name)]
        for target in packages[name]["targets"]:
            if target["kind"] != ["test"]:
                faults += [f"{name}: {circle}" for circle in circles(Path(target["src_path"]))]
    print("\n".join(faults) or "Imports point one way.")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
