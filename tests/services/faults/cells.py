"""One source into one destination, under a seeded schedule of faults.

Each fault has its own share of the input, so none comes after the work is done. One
that misses all the same is tried again with further messages.
"""

import contextlib
import random
import signal
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from .destinations import Destination, Sqlite
from .disk import Disk
from .messages import DATABASES, Contents, Message, expected
from .proxy import Proxy
from .rowcast import Rowcast
from .servers import Failure, wait_until
from .sources import Source

TRIES = 10
# The seconds with no new row after which the missing ones count as lost.
QUIET = 20


class Fault(Enum):
    KILL = "kills"
    CUT = "cuts"
    OUTAGE = "outage"
    FULL = "full disk"


@dataclass(frozen=True)
class Size:
    messages: int
    kills: int
    cuts: int
    # How long an outage or a full disk lasts, and how long SQLite is locked.
    seconds: float
    lock_seconds: float


@dataclass
class Cell(ABC):
    size: Size
    chance: random.Random
    messages: list[Message]
    rowcast: Rowcast
    destination: Destination
    disk: Disk

    def __post_init__(self) -> None:
        self.wanted = expected(self.messages)
        self.landed: Counter[Fault] = Counter()
        self._taken = 0

    def links(self) -> list[Proxy]:
        return [self.destination.link] if self.destination.link else []

    def planned(self) -> Counter[Fault]:
        cuts = self.size.cuts if self.links() else 0
        counts = self.size.kills, cuts, 1, 1
        return Counter(dict(zip(Fault, counts, strict=True)))

    def run(self) -> Contents:
        faults = list(self.planned().elements())
        self.chance.shuffle(faults)
        self.begin()
        for done, fault in enumerate(faults):
            for _ in range(TRIES):
                share = (len(self.messages) - self._taken) // (len(faults) - done + 2)
                if self.attempt(fault, self.take(share)):
                    self.landed[fault] += 1
                    break
                self.rowcast.note("== that missed")
        self.end(self.take(len(self.messages)))
        return Contents(Counter(self.destination.all_rows()), self.rowcast.rejects())

    def take(self, count: int) -> list[Message]:
        share = self.messages[self._taken : self._taken + count]
        self._taken += len(share)
        return share

    def next_link(self) -> Proxy:
        links = self.links()
        return links[self.landed[Fault.CUT] % len(links)]

    def kill(self) -> bool:
        self.rowcast.note("== SIGKILL")
        return self.rowcast.kill() == -signal.SIGKILL

    def seconds(self, fault: Fault) -> float:
        locked = fault is Fault.OUTAGE and isinstance(self.destination, Sqlite)
        return self.size.lock_seconds if locked else self.size.seconds

    @contextlib.contextmanager
    def lasting(self, fault: Fault) -> Iterator[None]:
        """Starts an outage or a full disk, and ends it some seconds after the block."""
        self.rowcast.note(f"== {fault.value}")
        if fault is Fault.OUTAGE:
            with self.destination.outage(self.chance.choice(DATABASES)):
                yield
                time.sleep(self.seconds(fault))
        else:
            self.disk.fill(self.rowcast.pid)
            yield
            for _ in range(round(self.seconds(fault) / 0.02)):
                self.disk.fill(self.rowcast.pid)
                time.sleep(0.02)
            self.disk.free(self.rowcast.pid)
        self.rowcast.note(f"== the {fault.value} is over")

    def format_flags(self) -> list[str]:
        return ["--format=parquet"] if self.destination.of_files else []

    @abstractmethod
    def begin(self) -> None: ...

    @abstractmethod
    def attempt(self, fault: Fault, share: list[Message]) -> bool:
        """Gives whether the fault met a live process that had messages to store."""

    @abstractmethod
    def end(self, rest: list[Message]) -> None: ...


@dataclass
class FileCell(Cell):
    """Runs one command again and again on a file that grows.

    A whole file would be loaded by the first run that a fault came too late for.
    """

    file: Path

    def begin(self) -> None:
        # What an undisturbed run takes: guesses, until one has been seen.
        self._seconds, self._chunks = 0.05, 20

    def _start(self, share: list[Message]) -> None:
        with self.file.open("ab") as file:
            file.writelines(message.payload + b"\n" for message in share)
        self.rowcast.start("run", self.file.name, *self.format_flags())

    def _wait(self, *allowed: int) -> None:
        if (status := self.rowcast.wait()) not in allowed:
            raise Failure(f"run ended with {status}: {self.rowcast.last_error}")

    def attempt(self, fault: Fault, share: list[Message]) -> bool:
        if fault is Fault.KILL:
            return self._kill_during(share)
        if fault is Fault.CUT:
            return self._cut_during(share)
        # A run is too short to begin these in, so it starts when they have begun.
        self._start([])
        self._wait(0, 1)
        if not self.destination.rows(DATABASES[0]):
            self._start(share)
            self._wait(0, 1)
            return False
        with self.lasting(fault):
            self._start(share)
        self._wait(0, 1, 2)
        return True

    def _kill_during(self, share: list[Message]) -> bool:
        self._start(share)
        started, moment = time.monotonic(), self.chance.random() * self._seconds
        while self.rowcast.pid and time.monotonic() - started < moment:
            time.sleep(0.0005)
        if self.kill():
            # So that kills reach the end of a run, however long it has become.
            self._seconds *= 1.25
            return True
        self._seconds = time.monotonic() - started
        self._wait(0, 1)
        return False

    def _cut_during(self, share: list[Message]) -> bool:
        link = self.next_link()
        before = link.chunks
        link.cut_after(self.chance.randrange(self._chunks))
        self.rowcast.note("== a cut is set")
        self._start(share)
        self._wait(0, 1, 2)
        link.spare()
        landed = link.was_cut.is_set()
        self._chunks = self._chunks * 3 // 2 if landed else max(2, link.chunks - before)
        return landed

    def end(self, rest: list[Message]) -> None:
        # The second run must add nothing.
        for share in rest, []:
            self._start(share)
            self._wait(0, 1)


@dataclass
class LiveCell(Cell):
    """Keeps one service running while a thread feeds its source."""

    source: Source
    feeder: ThreadPoolExecutor

    def links(self) -> list[Proxy]:
        return [self.source.link, *super().links()]

    def begin(self) -> None:
        self._feeds: list[Future[None]] = []
        self._start()

    def _start(self) -> None:
        # By default no file would be written until the faults are over.
        roll = ["--roll-every=200ms"] if self.destination.of_files else []
        self.rowcast.start("serve", *self.source.flags, *self.format_flags(), *roll)
        wait_until(lambda: self._alive() and self.rowcast.ready.is_set(), "`ready`")

    def _alive(self) -> bool:
        for feed in self._feeds:
            if feed.done():
                feed.result()
        if not self.rowcast.pid:
            status = self.rowcast.wait()
            raise Failure(f"serve ended with {status}: {self.rowcast.last_error}")
        return True

    def _feed(self, share: list[Message], seconds: float) -> None:
        def in_bursts() -> None:
            size = len(share) // 30 + 1
            for start in range(0, len(share), size):
                self.source.send([m.payload for m in share[start : start + size]])
                time.sleep(seconds / 30)

        self._feeds.append(self.feeder.submit(in_bursts))

    def _await_flow(self, share: list[Message]) -> None:
        """Returns just as a seeded one of these messages goes to rowcast."""
        passed = share[: self.chance.randint(1, len(share) * 3 // 4 + 1)]
        mark, link = max(message.n for message in passed), self.source.link
        wait_until(
            lambda: self._alive() and link.highest >= mark, "messages to flow", 0.0005
        )
        time.sleep(self.chance.random() * 0.005)

    def attempt(self, fault: Fault, share: list[Message]) -> bool:
        if len(share) < 8:
            return False
        if fault in (Fault.OUTAGE, Fault.FULL):
            before, during = share[: len(share) // 3], share[len(share) // 3 :]
            self._feed(before, 0.1)
            self._await_flow(before)
            with self.lasting(fault):
                self._feed(during, self.seconds(fault) / 2)
            # Or the next faults would find it still backing off.
            self._catch_up()
            return True
        self._feed(share, 0.3)
        self._await_flow(share)
        if fault is Fault.KILL:
            landed = self._alive() and self.kill()
            time.sleep(self.source.restart_delay)
            self._start()
            return landed
        link = self.next_link()
        link.cut_after(self.chance.randrange(6))
        link.was_cut.wait(2)
        link.spare()
        if link.was_cut.is_set():
            side = "source" if link is self.source.link else "destination"
            self.rowcast.note(f"== the link to the {side} was cut")
        return link.was_cut.is_set()

    def _catch_up(self) -> None:
        """Waits until all that was sent is stored, or nothing more is."""
        for feed in self._feeds:
            feed.result()
        wait_until(lambda: self._alive() and self.source.is_done(), "acknowledgements")
        wanted = expected(self.messages[: self._taken])
        fewest, since = wanted.rows.total() + 1, time.monotonic()
        while self._alive() and time.monotonic() - since < QUIET:
            missing = (wanted.rows - Counter(self.destination.all_rows())).total()
            if not missing and not wanted.rejects - self.rowcast.rejects():
                break
            if missing < fewest:
                fewest, since = missing, time.monotonic()
            time.sleep(0.3)

    def end(self, rest: list[Message]) -> None:
        self._feed(rest, 0.1)
        self._catch_up()
        if status := self.rowcast.terminate():
            raise Failure(f"SIGTERM gave {status}: {self.rowcast.last_error}")
