"""Rollups against SQL's GROUP BY over the raw rows of the same store."""

import contextlib
import math
import sqlite3
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from ..faults.servers import Failure
from . import models
from .evaluator import window
from .program import Job, Json, compact, mapping, require
from .stores import Parquet, Postgres, Row, Sqlite, Store

FUNCTIONS = ["avg", "min", "max", "sum", "count", "first", "last"]
# An average with no sum beside it has to be merged from itself.
COLUMNS = {"tick": FUNCTIONS, "temp": FUNCTIONS, "on": FUNCTIONS, "kwh": ["avg"]}
ROLLUPS: list[Json] = [
    {"every": "15m", "columns": COLUMNS},
    {"every": "1d", "timezone": "Europe/Berlin", "columns": COLUMNS},
]
POLICY = mapping(models.SCHEMA, series=["dev"], rollup=ROLLUPS)
KEYED = mapping(models.SCHEMA, series=["dev"], rollup=ROLLUPS, key=["n"])
FILES = 6
Key = tuple[int, str | None]


def aggregate(column: str, function: str) -> str:
    # Every value is a whole number of tenths, so these sums are exact.
    tenths = f'sum(CAST(round("{column}" * 10) AS INTEGER))'
    return {
        "sum": f"{tenths} / 10.0",
        "avg": f'{tenths} / (10.0 * count("{column}"))',
        "first": f'max("{column}") FILTER (WHERE {column}_rank = 1)',
        "last": f'max("{column}") FILTER (WHERE {column}_rank = {column}_values)',
    }.get(function, f'{function}("{column}")')


def start_of(rollup: Json) -> Callable[[int], int]:
    return lambda at: window(at, rollup["every"], rollup.get("timezone", "UTC"))


def grouped(raw: list[Row], rollup: Json) -> dict[Key, Row]:
    """Of rows with one time, the earlier in `raw` is the earlier."""
    ranks = ", ".join(
        f'count("{c}") OVER so_far * ("{c}" IS NOT NULL) AS {c}_rank, '
        f'nullif(count("{c}") OVER whole, 0) AS {c}_values'
        for c in COLUMNS
    )
    cells = ", ".join(
        f"{aggregate(column, function)} AS {column}_{function}"
        for column, functions in COLUMNS.items()
        for function in sorted({*functions, "count"})
    )
    query = f"""
        SELECT start AS at, dev, count(*) AS count, {cells}
        FROM (
            SELECT *, {ranks} FROM raw
            WINDOW whole AS (PARTITION BY start, dev),
                so_far AS (PARTITION BY start, dev ORDER BY at, rowid)
        ) GROUP BY start, dev"""
    names, start = ["at", "dev", *COLUMNS], start_of(rollup)
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        connection.row_factory = sqlite3.Row
        connection.execute(f"CREATE TABLE raw (start, {compact(names)[1:-1]})")
        connection.executemany(
            f"INSERT INTO raw VALUES (?{', ?' * len(names)})",
            ([start(row["at"]), *(row[name] for name in names)] for row in raw),
        )
        return {(row["at"], row["dev"]): dict(row) for row in connection.execute(query)}


def merges_to(wanted: Row, parts: list[Row]) -> bool:
    """Merges the rows of one window, as a reader of files would."""
    if not parts or any(part.keys() != wanted.keys() for part in parts):
        return False
    for name, value in wanted.items():
        column, _, function = name.rpartition("_")
        known = [part for part in parts if part[name] is not None]
        values: list[Any] = [part[name] for part in known]
        if value is None or not values:
            right = value is None and not values
        elif function == "avg":
            counts = [part[f"{column}_count"] for part in known]
            total = sum(v * count for v, count in zip(values, counts, strict=True))
            right = math.isclose(total / sum(counts), value, rel_tol=1e-12)
        elif function in ("count", "sum"):
            right = math.isclose(sum(values), value, rel_tol=1e-12)
        elif function in ("min", "max"):
            right = value == (min if function == "min" else max)(values)
        else:
            # Files do not say which part has the first or the last value.
            right = value in values
        if not right:
            return False
    return True


def compare(store: Store, sent: list[Row]) -> str:
    """Checks that the raw rows are `sent`, and that each rollup is their GROUP BY."""
    raw = store.table("t")
    wanted_raw = {row["n"]: row for row in sent if not models.is_rejected(row)}
    for row in raw:
        require(wanted_raw.pop(row["n"], None) == row, f"doubled or wrong: {row}")
    require(raw and not wanted_raw, f"lost: {next(iter(wanted_raw.values()), 'all')}")
    windows = split = 0
    for rollup in ROLLUPS:
        table, wanted = f"t_{rollup['every']}", grouped(raw, rollup)
        got = defaultdict(list)
        for row in store.table(table):
            got[row["at"], row["dev"]].append(row)
        wrong = [key for key in got if key not in wanted] + [
            key
            for key, row in sorted(wanted.items(), key=lambda item: item[1]["count"])
            if not (merges_to(row, got[key]) if store.of_files else got[key] == [row])
        ]
        if wrong:
            key, start = wrong[0], start_of(rollup)
            its = [row for row in raw if (start(row["at"]), row["dev"]) == key]
            lines = [
                f"{table}: {len(wrong)} of {len(wanted)} windows differ, as {key}",
                f"wanted {compact(wanted.get(key))}",
                *(f"got    {compact(row)}" for row in got[key]),
                *(f"from   {compact(row)}" for row in its[:20]),
            ]
            raise Failure("\n".join(lines))
        require(any(dev is None for _, dev in wanted), "no series was NULL")
        windows += len(wanted)
        split += sum(len(parts) > 1 for parts in got.values())
    require(split or not store.of_files, "no window had rows to merge")
    return f"{len(raw)} rows, {windows} windows" + f", {split} merged" * bool(split)


def disordered(job: Job, ties: bool) -> list[list[Row]]:
    """Files that overlap in time, half of them shuffled. Some windows are all NULL."""
    messages = models.readings(job.chance, 9000 * job.scale, ahead=False)
    taken: set[tuple[int, str | None]] = set()
    files: list[list[Row]] = [[] for _ in range(FILES)]
    for message in messages:
        while not ties and (message["at"], message["dev"]) in taken:
            message["at"] += 1
        taken.add((message["at"], message["dev"]))
        if message["at"] // 1800 % 20 == 0:
            message |= dict.fromkeys(COLUMNS)
        elif message["dev"] == "a" and message["temp"]:
            message["temp"] *= -1
        job.chance.choice(files).append(message)
    for file in files[::2]:
        job.chance.shuffle(file)
    return files


def written(job: Job, files: list[list[Row]], repeats: bool) -> list[str]:
    """A repeat has other values, so that counting it in any way shows."""
    paths, earlier = [], []
    for at, file in enumerate(files):
        lines = []
        for message in file:
            lines.append(message)
            if not models.is_rejected(message):
                earlier.append(message)
            if repeats and earlier and job.chance.random() < 0.2:
                again = job.chance.choice((earlier[-1], job.chance.choice(earlier)))
                lines.append(again | job.chance.choice(({}, {"tick": -5})))
        require(not repeats or len(lines) > len(file), "no message was repeated")
        paths.append(job.file(f"part-{at}", lines))
    return paths


def in_one_writer(job: Job, store: Store, keyed: bool, *flags: str) -> str:
    files = disordered(job, ties=not store.of_files)
    paths = written(job, files, repeats=keyed)
    writer = job.writer("only", store, KEYED if keyed else POLICY)
    for some in paths[:3], *([path] for path in paths[3:]):
        writer.load(*some, *flags)
    return compare(store, [message for file in files for message in file])


def in_sqlite(job: Job, keyed: bool) -> str:
    return in_one_writer(job, Sqlite(job.stack, job.folder, job.folder), keyed)


def in_parquet(job: Job) -> str:
    store = Parquet(job.stack, job.folder, job.folder)
    return in_one_writer(job, store, False, "--format=parquet")


def in_postgres(job: Job, keyed: bool) -> str:
    """Two writers fill the same windows at once. Under a key they share messages."""
    store = Postgres(job.stack, job.folder, job.folder)
    # Which of two writers comes first is open, so no two rows have one time.
    files = disordered(job, ties=False)
    writers = [job.writer(name, store, KEYED if keyed else POLICY) for name in "ab"]
    overlaps = 0
    for at in range(0, FILES, 2):
        pair = files[at : at + 2]
        for writer, own, other in zip(writers, pair, pair[::-1], strict=True):
            repeats = job.chance.sample(other + own, len(own) // 3) if keyed else []
            job.file(f"part-{at}-{writers.index(writer)}", own + repeats)
        for which, writer in enumerate(writers):
            writer.start("run", str(job.folder / f"part-{at}-{which}.jsonl"))
        overlaps += all(writer.pid for writer in writers)
        for writer in writers:
            writer.finish()
    require(overlaps, "the writers never ran at once")
    return compare(store, [message for file in files for message in file])
