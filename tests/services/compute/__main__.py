"""Checks expressions, memory and rollups against independent models."""

import multiprocessing
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from ..faults import suite
from .checks import CHECKS, check

AT_ONCE = 3


def main() -> int:
    arguments, names = suite.parse("compute", __doc__, CHECKS, "a tenth of the input")
    root = suite.begin("compute")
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
