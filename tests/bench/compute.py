"""Measures expressions, lookups, memory and rollups, and checks the rows of every run."""

import argparse
import contextlib
import json
import math
import random
import shlex
import sys
import tempfile
from pathlib import Path

from loads import (
    TIMER,
    Contest,
    Cost,
    by_duckdb,
    in_jsonl,
    in_parquet,
    in_sqlite,
    measure,
    sh,
)
from payloads import duckdb_times, report
from workloads import Json, clock

MESSAGES = 1_000_000
TYPES = {
    "taken": "timestamp",
    "meter": "varchar",
    "volts": "float",
    "amps": "float",
    "celsius": "float",
    "kwh": "float",
}
COLUMNS: Json = {name: {"type": kind} for name, kind in TYPES.items()}
COMPUTED: Json = {
    "kw": {"type": "float", "compute": "[volts] * [amps] / 1000"},
    "fahrenheit": {"type": "float", "compute": "celsius * 1.8 + 32"},
    "is_high": {"type": "bool", "compute": "kw > 4"},
    "line": {"type": "varchar", "bring": "@lookup[asset][line]"},
}
USED: Json = {"used": {"type": "float", "compute": "increase(kwh)"}}


def write_policy(name: str, schema: Json, **more: object) -> None:
    body = {"id": "p", "dbms": "d", "table": "t", "schema": schema, **more}
    Path(name).write_text(json.dumps({"mapping": body}))


def write_input(name: str, meters: int, count: int, first_second: int = 0) -> None:
    """Each meter sends once a second, and its counter starts anew now and then."""
    dice, counters = random.Random(0), [0] * meters
    with open(name, "w") as out:
        for n in range(count):
            meter = n % meters
            is_reset = dice.random() < 0.001
            counters[meter] = (
                1 if is_reset else counters[meter] + dice.randrange(1, 500)
            )
            message = {
                "taken": clock(first_second + n // meters),
                "meter": f"meter-{meter:07}",
                "volts": dice.randrange(2200, 2400) / 10,
                "amps": dice.randrange(3200) / 100,
                "celsius": dice.randrange(150, 600) / 10,
                "kwh": counters[meter] / 100,
            }
            print(json.dumps(message, separators=(",", ":")), file=out)


def source(*names: str) -> str:
    types = {name: TYPES[name].replace("float", "DOUBLE") for name in names}
    return f"read_ndjson('in.jsonl', columns = {types})"


def expressions(binary: str, runs: int) -> None:
    write_input("in.jsonl", 10_000, MESSAGES)
    rows = "".join(f"meter-{n:07},line {n % 12}\n" for n in range(10_000))
    Path("assets.csv").write_text(f"meter,line\n{rows}")
    write_policy("plain.json", COLUMNS)
    asset = {"file": "assets.csv", "key": "meter", "by": "[meter]"}
    write_policy("computed.json", COLUMNS | COMPUTED, lookups={"asset": asset})
    sums = (
        f"SELECT fsum(amps), fsum(volts * amps / 1000) FROM {source('volts', 'amps')}"
    )
    [(amps, kilowatts)] = by_duckdb(sums)
    sinks = {
        "SQLite": ("run --out out", in_sqlite),
        "Parquet": ("run --format parquet --out out", in_parquet),
        "JSON Lines": ("map >out/rows.jsonl", in_jsonl),
    }
    policies = [("computed", "kw", kilowatts), ("plain", "amps", amps)]
    for sink, (command, totals) in sinks.items():
        of = Contest("", [], totals)
        pairs = [
            [
                measure(
                    f"{binary} {command} --quiet {name}.json in.jsonl",
                    of,
                    column,
                    (MESSAGES, total),
                )
                for name, column, total in policies
            ]
            for _ in range(runs)
        ]
        own, plain = zip(*pairs, strict=True)
        report(
            f"3 computed columns and a lookup, to {sink}",
            "none of them",
            list(own),
            [cost.cpu for cost in plain],
        )


def beside_duckdb(name: str, binary: str, select: str, column: str, runs: int) -> None:
    [wanted] = by_duckdb(f"SELECT count(*), fsum({column}) FROM ({select})")
    line = f"{binary} run --quiet --format parquet --out out p.json in.jsonl"
    sql = f"COPY ({select}) TO 'out/rows.parquet'"
    report(name, "DuckDB", *duckdb_times(line, sql, column, wanted, runs))


def rollup(binary: str, runs: int) -> None:
    write_input("in.jsonl", 100, MESSAGES)
    measures = {"amps": ["avg", "min", "max"], "celsius": ["avg"]}
    read = {name: COLUMNS[name] for name in ("taken", "meter", *measures)}
    write_policy(
        "p.json",
        read,
        series=["meter"],
        raw=False,
        rollup=[{"every": "1m", "columns": measures}],
    )
    select = (
        "SELECT date_trunc('minute', taken) AS taken, meter, count(*), avg(amps) AS amps_avg, count(amps), "
        f"min(amps), max(amps), avg(celsius), count(celsius) FROM {source(*read)} GROUP BY 1, 2"
    )
    beside_duckdb("a one-minute rollup of 100 series", binary, select, "amps_avg", runs)


def increase(binary: str, runs: int) -> None:
    """No value here falls by under a tenth, so DuckDB's query need not know of jitter."""
    write_input("in.jsonl", 10_000, MESSAGES)
    read = {name: COLUMNS[name] for name in ("taken", "meter", "kwh")}
    write_policy("p.json", read | USED, series=["meter"])
    before = "lag(kwh) OVER (PARTITION BY meter ORDER BY taken)"
    select = (
        "SELECT taken, meter, kwh, CASE WHEN kwh < before THEN kwh ELSE kwh - before END AS used "
        f"FROM (SELECT *, {before} AS before FROM {source(*read)})"
    )
    beside_duckdb("`increase` over 10,000 series", binary, select, "used", runs)


def timed(line: str) -> Cost:
    return Cost(
        *map(
            float,
            sh(shlex.join([sys.executable, "-SIc", TIMER, f"exec {line}"])).split(),
        )
    )


def many_series(binary: str, _: int) -> None:
    """The same 10,000 series go on, in a store with no others and in one with a million."""
    write_policy("p.json", COLUMNS | USED, series=["meter"])
    write_input("next.jsonl", 10_000, 2 * MESSAGES, first_second=10)
    write_input("one.jsonl", 1, 1, first_second=5)
    print(
        "\n| Series in the store | Peak MiB, first load | Peak MiB, next | CPU s to start | CPU s for 2,000,000 more rows |"
    )
    print("|--:|" + "--:|" * 4)
    for count in (10_000, MESSAGES):
        write_input("in.jsonl", count, count)
        sh("rm -rf out")
        first, start, rest = (
            timed(f"{binary} run --quiet --out out p.json {name}.jsonl")
            for name in ("in", "one", "next")
        )
        [(rows, used)] = in_sqlite("used IS NOT NULL")
        if rows != count + 1 + 2 * MESSAGES or not math.isclose(used, rows - count):
            sys.exit(f"{rows} rows of {count} series have {used} increases")
        print(
            f"| {count:,} | {first.mebibytes:.0f} | {rest.mebibytes:.0f} | {start.cpu:.2f} | {rest.cpu - start.cpu:.2f} |"
        )


def main() -> None:
    parts = {
        "expressions": expressions,
        "rollup": rollup,
        "increase": increase,
        "series": many_series,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    binary = shlex.quote(str(arguments.binary.resolve()))
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        print("| Job | Beside | CPU s | Peer | Ratio | Peak MiB |")
        print("|---|---|" + "--:|" * 4)
        for name in arguments.parts:
            parts[name](binary, arguments.runs)


if __name__ == "__main__":
    main()
