"""However the input arrives, the rows are those of one unbroken run."""

import contextlib
import functools
import os
import signal
import time
from collections.abc import Callable
from pathlib import Path

from ..faults import servers
from ..faults.servers import Failure, wait_until
from ..faults.sources import Mqtt
from . import models, rollups
from .memory import difference
from .program import Job, Json, Writer, compact, require
from .stores import Postgres, Row, Sqlite

MESSAGES, FILE_KILLS, LIVE_KILLS = 24_000, 4, 20
CHUNK = 256 << 10
# A load commits about once a second, so it is slowed until it lasts this long.
SLOW_SECONDS = 7


class Trial:
    """One policy and one input. Each way of loading it gets a store of its own."""

    def __init__(self, job: Job, policy: Json, ahead: bool = True) -> None:
        self.job, self.policy = job, policy
        self.messages = models.readings(job.chance, MESSAGES * job.scale, ahead)
        # The first of its series gives a row under every policy, and so shows the end.
        self.messages[-1] |= {"dev": "end", "temp": 1.0, "on": True}
        size = len(self.messages) // models.DAYS
        self.days = [
            self.messages[day * size : (day + 1) * size] for day in range(models.DAYS)
        ]

    def begin(self, name: str) -> tuple[Writer, Sqlite]:
        store = Sqlite(self.job.stack, self.job.folder, self.job.place(name))
        return self.job.writer(name, store, self.policy), store

    def daily_files(self) -> list[str]:
        return [self.job.file(f"day-{n}", day) for n, day in enumerate(self.days)]

    def verify(self, writer: Writer, store: Sqlite | Postgres, *runs: list[Row]) -> str:
        """Each of `runs` is computed by itself. By default there is one."""
        try:
            summary = self._compare(store, runs or (self.messages,))
        except Failure as failure:
            raise Failure(f"in {store.out}:\n{failure}") from None
        skips = self.policy is not rollups.POLICY
        bad = [m for m in self.messages if models.is_rejected(m)]
        wanted = sum(not (skips and m["temp"] == -99) for m in bad)
        got = writer.rejects().total()
        require(0 < got == wanted, f"{store.out} has {got} rejects, and not {wanted}")
        return summary

    def _compare(self, store: Sqlite | Postgres, runs: tuple[list[Row], ...]) -> str:
        if self.policy is rollups.POLICY:
            return rollups.compare(store, self.messages)
        rows = [row for run in runs for row in models.Model(self.policy).rows(run)]
        wanted, got = (
            sorted(r, key=lambda row: row["n"]) for r in (rows, store.table("t"))
        )
        if found := difference(wanted, got):
            pairs = zip(wanted, got, strict=False)
            row = next((one for one, other in pairs if one != other), wanted[-1])
            its = (m for m in self.messages if m["dev"] == row["dev"])
            before = [message for message in its if message["n"] < row["n"]]
            raise Failure(
                "\n".join([found, *(f"after  {compact(m)}" for m in before[-3:])])
            )
        require(len(got) > len(self.messages) / 10, "hardly a row was compared")
        return f"{len(got)} rows"


def threads(job: Job, policy: Json) -> str:
    trial = Trial(job, policy)
    file = job.file("all", trial.messages)
    require(Path(file).stat().st_size > 4 * CHUNK, "the file is too small for chunks")
    for count in 1, 8:
        writer, store = trial.begin(f"threads-{count}")
        writer.load(file, f"--threads={count}")
        summary = trial.verify(writer, store)
    return summary


def daily(job: Job, policy: Json) -> str:
    trial = Trial(job, policy)
    files = trial.daily_files()
    for name, runs in ("one-run", [files]), ("a-run-each", [[f] for f in files]):
        writer, store = trial.begin(name)
        for run in runs:
            writer.load(*run)
        summary = trial.verify(writer, store)
    return summary


def backfill(job: Job, policy: Json) -> str:
    """The first day comes after the third. The fourth must go on from the third."""
    trial = Trial(job, policy, ahead=False)
    first, second, third, fourth = trial.daily_files()
    files = [second, third, first, fourth]
    rest = [message for day in trial.days[1:] for message in day]
    for name, runs in ("one-run", [files]), ("a-run-each", [[f] for f in files]):
        writer, store = trial.begin(name)
        for run in runs:
            writer.load(*run)
        summary = trial.verify(writer, store, trial.days[0], rest)
    return summary


def crawl(writer: Writer, share: float, until: Callable[[], bool]) -> None:
    """Lets the process run for only that share of the time."""
    deadline = time.monotonic() + servers.PATIENCE
    while (pid := writer.pid) and not until():
        require(time.monotonic() < deadline, "the load made no progress")
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGSTOP)
            time.sleep(0.002 * (1 - share) / share)
            os.kill(pid, signal.SIGCONT)
        time.sleep(0.002)


def file_kills(job: Job, policy: Json, as_backfill: bool = False) -> str:
    """Kills come as a database has committed, which the catalog may not have, or later."""
    trial = Trial(job, policy, ahead=not as_backfill)
    own, last = trial.messages, len(trial.messages) - 1
    file = job.file("all", own)
    # Rows that are stored first, and are a year newer. They are numbered below 0.
    newer = [
        message | {"n": message["n"] - 300, "at": message["at"] + 365 * models.DAY}
        for message in own[: 300 * as_backfill]
    ]
    trial.messages = newer + own
    writer, _ = trial.begin("timed")
    started = time.monotonic()
    writer.load(file)
    share = min(1, (time.monotonic() - started) / SLOW_SECONDS)
    planned, landed = FILE_KILLS * min(job.scale, 5), 0
    for attempt in range(planned * 2):
        writer, store = trial.begin(f"killed-{attempt}")
        before = landed
        if newer:
            writer.load(job.file("newer", newer))
        # In an empty store, the first kill meets the run that makes the database.
        writer.start("run", file)
        crawl(writer, share, Path(store.out, "d.db").exists)
        writer.kill()
        while landed < planned and (stored := store.progress()) < last:
            writer.start("run", file)
            crawl(writer, share, functools.partial(store.is_past, stored))
            time.sleep(job.chance.choice((0, 0.1 * share)) * job.chance.random())
            writer.note("== SIGKILL")
            killed = writer.kill() == -signal.SIGKILL
            require(killed or store.progress() == last, f"run: {writer.last_error}")
            landed += killed and stored < store.progress() < last
        writer.load(file)
        summary = trial.verify(writer, store, newer, own)
        if landed == planned:
            return f"{summary}; {landed} kills in mid-file"
        share /= 2 if landed == before else 1
    raise Failure(f"only {landed} of {planned} kills landed in mid-file")


def mqtt_kills(job: Job, policy: Json, postgres: bool = False) -> str:
    trial = Trial(job, policy)
    broker = job.stack.enter_context(servers.mosquitto(job.folder))
    source = Mqtt(job.stack, broker.port, "t")
    store = (Postgres if postgres else Sqlite)(job.stack, job.folder, job.folder)
    writer = job.writer("live", store, policy)

    def wait(ready: Callable[[], bool], what: str) -> None:
        def is_ready() -> bool:
            require(writer.pid, f"serve ended: {writer.last_error}")
            return ready()

        wait_until(is_ready, what, 0.001)

    def start() -> None:
        writer.start("serve", *source.flags)
        wait(writer.ready.is_set, "`ready`")

    payloads = [compact(message).encode() for message in trial.messages]
    size, in_flight = len(payloads) // (LIVE_KILLS + 1), 0

    def kill_during(first: int) -> bool:
        """Gives whether messages had reached the process that it had not stored."""
        end = first + size
        mark = job.chance.randrange(first + 100, end - 50)
        source.send(payloads[first:mark])
        # Or on a busy machine no run might commit anything.
        wait(lambda: store.is_past(first), "a commit")
        source.send(payloads[mark:end])
        wait(lambda: source.link.highest >= mark, "messages to flow")
        time.sleep(job.chance.random() ** 3 * 0.02)
        writer.note("== SIGKILL")
        require(writer.kill() == -signal.SIGKILL, f"serve ended: {writer.last_error}")
        return store.progress() < source.link.highest - 10

    start()
    for kill in range(LIVE_KILLS):
        in_flight += kill_during(kill * size)
        start()
    source.send(payloads[LIVE_KILLS * size :])
    source.is_done()
    wait(lambda: store.is_past(len(payloads) - 2), "the last row")
    require(writer.terminate() == 0, f"SIGTERM failed: {writer.last_error}")
    require(in_flight >= LIVE_KILLS / 4, f"only {in_flight} kills met work to do")
    summary = trial.verify(writer, store)
    return f"{summary}; {LIVE_KILLS} kills, {in_flight} with messages in flight"
