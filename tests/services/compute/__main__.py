"""Checks expressions, memory and rollups against independent models."""

import argparse
import multiprocessing
import shutil
import signal
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from .checks import CHECKS, check

AT_ONCE = 3


def parse() -> argparse.Namespace:
    parts = sorted({part for name in CHECKS for part in name.split(":")})
    parser = argparse.ArgumentParser("tests/services/compute/run", description=__doc__)
    parser.add_argument("binary", type=lambda path: Path(path).resolve())
    parser.add_argument("--quick", action="store_true", help="a tenth of the input")
    parser.add_argument("--seed", type=int, default=1, metavar="N")
    parser.add_argument(
        "--only",
        nargs="+",
        action="extend",
        choices=[*CHECKS, *parts],
        metavar="NAME",
        help=f"a check, or a part of its name, of: {', '.join(parts)}",
    )
    arguments = parser.parse_args()
    if not arguments.binary.is_file():
        parser.error(f"{arguments.binary} is not a file")
    return arguments


def main() -> int:
    arguments = parse()
    only = set(arguments.only or CHECKS)
    names = [name for name in CHECKS if only & {name, *name.split(":")}]
    # So that servers are stopped.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    root = Path(tempfile.mkdtemp(prefix="rowcast-compute-"))
    # PostgreSQL may run as another user.
    root.chmod(0o755)
    print(f"seed {arguments.seed}", flush=True)
    # Most checks spend much of their time waiting for a commit or a restart.
    pool = ProcessPoolExecutor(AT_ONCE, multiprocessing.get_context("spawn"))
    try:
        passed = sum(pool.map(partial(check, root, arguments), names))
    finally:
        pool.shutdown(cancel_futures=True)
    print(f"{passed} of {len(names)} checks passed")
    if passed < len(names):
        return 1
    shutil.rmtree(root)
    return 0


if __name__ == "__main__":
    sys.exit(main())
