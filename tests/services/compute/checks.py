"""The checks by name, and how one is run and reported."""

import argparse
import random
import shutil
import subprocess
import textwrap
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from ..faults.servers import Failure
from . import expressions, memory, models, restarts, rollups
from .program import Job

REMEMBERING = {"increase": models.INCREASE, "on_change": models.ON_CHANGE}
WAYS = {
    "threads": restarts.threads,
    "daily": restarts.daily,
    "backfill": restarts.backfill,
    "kills": restarts.file_kills,
    "mqtt": restarts.mqtt_kills,
}
CHECKS: dict[str, Callable[[Job], str]] = {
    "expressions": expressions.check,
    "rollups:sqlite": partial(rollups.in_sqlite, keyed=False),
    "rollups:sqlite:key": partial(rollups.in_sqlite, keyed=True),
    "rollups:postgres": partial(rollups.in_postgres, keyed=False),
    "rollups:postgres:key": partial(rollups.in_postgres, keyed=True),
    "rollups:parquet": rollups.in_parquet,
    **{f"{n}:map": partial(memory.check, policy=p) for n, p in REMEMBERING.items()},
    **{
        f"{name}:{way}": partial(function, policy=policy)
        for name, policy in (REMEMBERING | {"rollups": rollups.POLICY}).items()
        for way, function in WAYS.items()
    },
    "increase:backfill:kills": partial(
        restarts.file_kills, policy=models.INCREASE, as_backfill=True
    ),
    "increase:mqtt:postgres": partial(
        restarts.mqtt_kills, policy=models.INCREASE, postgres=True
    ),
    "rollups:mqtt:postgres": partial(
        restarts.mqtt_kills, policy=rollups.POLICY, postgres=True
    ),
}


def check(root: Path, arguments: argparse.Namespace, name: str) -> bool:
    started, scale = time.monotonic(), 1 if arguments.quick else 10
    chance = random.Random(f"{arguments.seed} {name}")
    folder = root / name.replace(":", "-")
    folder.mkdir()
    try:
        with ExitStack() as stack:
            summary = CHECKS[name](Job(arguments.binary, folder, chance, scale, stack))
    except (Failure, OSError, subprocess.SubprocessError) as failure:
        again = f"--seed {arguments.seed} --only {name}" + " --quick" * arguments.quick
        print(f"FAIL {name:23} {time.monotonic() - started:3.0f} s  {again}")
        print(textwrap.indent(f"{failure}\nsee {folder}", "     "), flush=True)
        return False
    print(f"ok   {name:23} {time.monotonic() - started:3.0f} s  {summary}", flush=True)
    shutil.rmtree(folder)
    return True
