"""Measures each format beside JSON or a peer, into Parquet, and checks the rows of every run."""

import argparse
import contextlib
import csv
import json
import math
import random
import shlex
import sys
import tempfile
import time
from base64 import b64encode
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path
from statistics import median

import cbor2
import msgpack
from loads import Contest, Cost, by_duckdb, in_parquet, measure, write_input
from pysparkplug import DataType, DBirth, DData, Metric
from workloads import NEW_YEAR, WORKLOADS, Column, Json, Workload

PACKERS: dict[str, Callable[[Json], bytes]] = {
    "cbor": cbor2.dumps,
    "msgpack": msgpack.packb,
}
DUCKDB_TYPES = {"epoch": "BIGINT", "float": "DOUBLE"}
METRICS, MESSAGES = 20, 50_000


def messages() -> Iterator[Json]:
    with open("in.jsonl") as lines:
        yield from map(json.loads, lines)


def value_of(message: Json, column: Column) -> object:
    for key in column.path[:-1]:
        message = message[key]
    return message[column.path[-1]]


def rounds(
    lines: list[str], column: str, wanted: tuple[int, float], runs: int
) -> list[list[Cost]]:
    """The costs of each line, which run in turn."""
    of = Contest("", [], in_parquet)
    costs = [[measure(line, of, column, wanted) for line in lines] for _ in range(runs)]
    return [list(own) for own in zip(*costs, strict=True)]


def report(name: str, beside: str, own: list[Cost], other: list[float]) -> None:
    ours = [cost.cpu for cost in own]
    ratio = median(theirs / mine for theirs, mine in zip(other, ours, strict=True))
    memory = median(cost.mebibytes for cost in own)
    figures = f"{median(ours):.2f} | {median(other):.2f} | {ratio:.2f} | {memory:.0f}"
    print(f"| {name} | {beside} | {figures} |", flush=True)


def duckdb_times(
    line: str, sql: str, column: str, wanted: tuple[int, float], runs: int
) -> tuple[list[Cost], list[float]]:
    """The costs of a line, and DuckDB's CPU times: without its start-up, and with its better number of threads."""

    def script(threads: int) -> str:
        settings = {"threads": threads, "preserve_insertion_order": False}
        return shlex.join(
            [
                sys.executable,
                "-c",
                f"""
import duckdb, time
connection = duckdb.connect(config={settings})
connection.execute("SET enable_progress_bar = false")
started = time.process_time()
connection.execute({sql!r})
print(time.process_time() - started, file=open("cpu-{threads}", "a"))
""",
            ]
        )

    own, *_ = rounds([line, script(1), script(2)], column, wanted, runs)
    times = [Path(f"cpu-{threads}").read_text().split()[-runs:] for threads in (1, 2)]
    return own, min(([float(text) for text in one] for one in times), key=median)


def beside_duckdb(name: str, run: str, wanted: tuple[int, float], runs: int) -> None:
    """DuckDB is told the types."""
    workload = WORKLOADS[name]
    columns = [Column("varchar", (workload.table_key,)), *workload.columns]
    with open("in.csv", "w", newline="") as out:
        rows = csv.writer(out, lineterminator="\n")
        rows.writerow(column.name for column in columns)
        rows.writerows([value_of(one, it) for it in columns] for one in messages())
    flat = [Column(column.kind, (column.name,)) for column in workload.columns]
    policy = Workload(0, workload.message, workload.table_key, flat).policy()
    Path("csv.json").write_text(json.dumps(policy))
    types = {it.name: DUCKDB_TYPES.get(it.kind, it.kind) for it in columns}
    time_column = workload.columns[0]
    instant = time_column.name
    if time_column.kind == "epoch":
        instant = f"make_timestamp({instant} * 1000000)"
    source = (
        f"read_csv('in.csv', columns = {types}, header = true, auto_detect = false)"
    )
    select = f"SELECT * REPLACE ({instant} AS {time_column.name}) FROM {source}"
    sql = f"COPY ({select}) TO 'out/rows' (FORMAT parquet, PARTITION_BY {workload.table_key})"
    line = f"{run} csv.json in.csv"
    report(
        f"CSV, {name}",
        "DuckDB",
        *duckdb_times(line, sql, columns[-1].name, wanted, runs),
    )


def as_metric(workload: Workload, message: Json) -> Json:
    """The message as Telegraf's JSON."""
    first, *others = workload.columns
    when = value_of(message, first)
    seconds = (
        datetime.fromisoformat(when).timestamp() if isinstance(when, str) else when
    )
    assert isinstance(seconds, int | float)
    values = {it.name: value_of(message, it) for it in others}
    tags = {key: value for key, value in values.items() if isinstance(value, str)}
    fields = {key: value for key, value in values.items() if key not in tags}
    name, nanoseconds = message[workload.table_key], int(seconds) * 10**9
    return {"name": name, "tags": tags, "fields": fields, "timestamp": nanoseconds}


def as_line(metric: Json) -> str:
    tags = "".join(f",{key}={value}" for key, value in metric["tags"].items())
    fields = ",".join(
        f"{key}={value}{'i' if isinstance(value, int) else ''}"
        for key, value in metric["fields"].items()
    )
    return f"{metric['name']}{tags} {fields} {metric['timestamp']}"


def beside_json(name: str, run: str, wanted: tuple[int, float], runs: int) -> None:
    workload = WORKLOADS[name]
    column = workload.columns[-1].name
    for extension, pack in PACKERS.items():
        Path(f"in.{extension}").write_bytes(b"".join(map(pack, messages())))
    lines = [f"{run} p.json in.{extension}" for extension in ("jsonl", *PACKERS)]
    of_json, *others = rounds(lines, column, wanted, runs)
    for format_name, own in zip(("CBOR", "MessagePack"), others, strict=True):
        report(f"{format_name}, {name}", "JSON", own, [cost.cpu for cost in of_json])
    with open("metrics.jsonl", "w") as as_json, open("metrics.lp", "w") as as_lines:
        for metric in (as_metric(workload, message) for message in messages()):
            print(json.dumps(metric, separators=(",", ":")), file=as_json)
            print(as_line(metric), file=as_lines)
    lines = [f"{run} telegraf metrics.{extension}" for extension in ("jsonl", "lp")]
    of_json, own = rounds(lines, f"fields_{column}", wanted, runs)
    report(f"line protocol, {name}", "JSON", own, [cost.cpu for cost in of_json])


def beside_pysparkplug(run: str, runs: int) -> None:
    """Alias-only data, by the ready policy. The peer only decodes, and is given a tenth."""
    dice, millis = random.Random(0), NEW_YEAR * 1000
    kinds = [DataType.DOUBLE, DataType.INT16, DataType.FLOAT, DataType.UINT32]
    tags = [(f"Line 1/Tag {n}", kinds[n % len(kinds)]) for n in range(METRICS)]
    named = (Metric(millis, *tag, None, 0, alias) for alias, tag in enumerate(tags))
    birth = DBirth(millis, 0, tuple(named))
    payloads, total = [("DBIRTH", birth.encode())], 0.0
    for n in range(1, MESSAGES + 1):
        values = [
            dice.randrange(4000) / 4 if alias % 2 == 0 else dice.randrange(4000)
            for alias in range(METRICS)
        ]
        total += math.fsum(values)
        metrics = (
            Metric(millis + n, None, kind, None, values[alias], alias)
            for alias, (_, kind) in enumerate(tags)
        )
        payloads.append(("DDATA", DData(millis + n, n % 256, tuple(metrics)).encode()))
    with open("recording", "w") as out:
        for kind, payload in payloads:
            place = {"topic": f"spBv1.0/south/{kind}/gateway/mixer"}
            print(
                json.dumps(place | {"payload_base64": b64encode(payload).decode()}),
                file=out,
            )

    def in_metrics(column: str) -> list[object]:
        sql = (
            f"SELECT count(*), fsum({column}) FROM 'out/sparkplug/metrics/**/*.parquet'"
        )
        return by_duckdb(sql)

    count = METRICS * len(payloads)
    line = f"{run} sparkplug recording --input-format mqtt"
    of = Contest("", [], in_metrics)
    own = [measure(line, of, "value", (count, total)) for _ in range(runs)]
    started = time.process_time()
    for _, payload in payloads[1::10]:
        DData.decode(payload, birth=birth)
    theirs = 10 * (time.process_time() - started)
    report("Sparkplug B", "pysparkplug", own, runs * [theirs])
    ours = median(cost.cpu for cost in own)
    print(
        f"\nSparkplug metrics a CPU second: {count / ours:,.0f}; pysparkplug {count / theirs:,.0f}"
    )


def main() -> None:
    parts = ["csv", "packed", "sparkplug"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    binary = shlex.quote(str(arguments.binary.resolve()))
    run = f"{binary} run --quiet --format parquet --out out"
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        print("| Input | Beside | CPU s | Peer | Ratio | Peak MiB |")
        print("|---|---|" + "--:|" * 4)
        for name in (
            ("meters", "hosts") if {"csv", "packed"} & {*arguments.parts} else ()
        ):
            wanted = write_input(WORKLOADS[name], 1)
            if "csv" in arguments.parts:
                beside_duckdb(name, run, wanted, arguments.runs)
            if "packed" in arguments.parts:
                beside_json(name, run, wanted, arguments.runs)
        if "sparkplug" in arguments.parts:
            beside_pysparkplug(run, arguments.runs)


if __name__ == "__main__":
    main()
