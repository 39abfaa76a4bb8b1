"""Checks that every message gives its rows once, whatever fails."""

import argparse
import functools
import random
import shutil
import sys
import time
import traceback
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from . import messages, servers, suite
from .cells import Cell, FileCell, LiveCell, Size
from .destinations import DESTINATIONS
from .disk import Disk
from .rowcast import Rowcast
from .sources import Http, Kafka, Mqtt, Source

SOURCES = ("file", "mosquitto", "rabbitmq", "http", "kafka")
CELLS = [f"{source}:{to}" for source in SOURCES for to in DESTINATIONS]
# rowcast waits 10 s for a lock, so only a longer one makes a commit fail.
WHOLE = Size(messages=200_000, kills=20, cuts=10, seconds=3, lock_seconds=11)
QUICK = Size(messages=6000, kills=4, cuts=2, seconds=1, lock_seconds=1)


def build(
    stack: ExitStack,
    name: str,
    folder: Path,
    arguments: argparse.Namespace,
    rabbitmq: Callable[[], servers.Server],
) -> Cell:
    origin, to = name.split(":")
    size = QUICK if arguments.quick else WHOLE
    chance = random.Random(f"{arguments.seed} {name}")
    # RabbitMQ numbers packets anew, so equal neighbours cannot be told from repeats.
    made = messages.make(size.messages, chance, equal_neighbours=origin != "rabbitmq")
    disk = stack.enter_context(Disk(folder / "disk"))
    destination = DESTINATIONS[to](stack, folder, disk.path)
    rowcast = Rowcast(arguments.binary, folder, disk.path, destination)
    common = size, chance, made, rowcast, destination, disk
    source: Source
    if origin == "file":
        stack.enter_context(rowcast)
        return FileCell(*common, folder / "messages.jsonl")
    if origin == "mosquitto":
        source = Mqtt(stack, stack.enter_context(servers.mosquitto(folder)).port, to)
    elif origin == "rabbitmq":
        source = Mqtt(stack, rabbitmq().port, to)
    elif origin == "http":
        source = Http(stack, random.Random(chance.random()))
    else:
        source = Kafka(stack)
    feeder = stack.enter_context(ThreadPoolExecutor(1))
    stack.enter_context(rowcast)
    return LiveCell(*common, source, feeder)


def differences(cell: Cell, found: messages.Contents) -> list[str]:
    def compare(what: str, wanted: Counter[Any], got: Counter[Any]) -> list[str]:
        lost, extra = wanted - got, got - wanted
        doubled = Counter({item: n for item, n in extra.items() if item in wanted})
        kinds = {"lost": lost, "doubled": doubled, "never sent": extra - doubled}
        for kind, items in kinds.items():
            for item, count in items.items():
                cell.rowcast.note(f"== {what} {kind}: {count} of {item}")
        counts = ", ".join(f"{items.total()} {kind}" for kind, items in kinds.items())
        return [f"{what}: {counts}"] if lost or extra else []

    missed = cell.planned() - cell.landed
    return [
        *compare("rows", cell.wanted.rows, found.rows),
        *compare("rejects", cell.wanted.rejects, found.rejects),
        *(f"{fault.value}: {count} never landed" for fault, count in missed.items()),
    ]


def summary(cell: Cell) -> str:
    counts = [
        f"{fault.value} {cell.landed[fault]}/{count}" if count else "no link to cut"
        for fault, count in cell.planned().items()
    ]
    wanted = f"{cell.wanted.rows.total()} rows, {cell.wanted.rejects.total()} rejects"
    return f"{wanted}; {', '.join(counts)} ({cell.disk.kind})"


def check(name: str, folder: Path, make: Callable[[ExitStack], Cell]) -> bool:
    started, cell = time.monotonic(), None
    try:
        with ExitStack() as stack:
            cell = make(stack)
            problems = differences(cell, cell.run())
    except servers.Failure as failure:
        problems = [str(failure)]
    except (OSError, ValueError) as error:
        traceback.print_exc()
        problems = [repr(error)]
    verdict, seconds = "FAIL" if problems else "ok", time.monotonic() - started
    print(f"{verdict:4} {name:18} {seconds:3.0f} s  {summary(cell) if cell else ''}")
    if problems:
        for line in *problems, f"see {folder / 'rowcast.log'}":
            print(f"     {line}")
    else:
        shutil.rmtree(folder)
    sys.stdout.flush()
    return not problems


def main() -> int:
    arguments, names = suite.parse(
        "faults", __doc__, CELLS, "fewer messages and faults"
    )
    root = suite.begin("faults")
    print(f"seed {arguments.seed}; faults are counted as landed/planned", flush=True)
    failed = 0
    with ExitStack() as shared:
        # It is slow to start, so its cells share it, each with a topic of its own.
        rabbitmq = functools.cache(
            lambda: shared.enter_context(servers.rabbitmq(root / "rabbitmq"))
        )
        for name in names:
            folder = root / name.replace(":", "-")
            folder.mkdir()
            make = functools.partial(
                build, name=name, folder=folder, arguments=arguments, rabbitmq=rabbitmq
            )
            failed += not check(name, folder, make)
    print(f"{len(names) - failed} of {len(names)} cells passed")
    if not failed:
        shutil.rmtree(root)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
