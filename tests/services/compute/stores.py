"""Reads whole tables without rowcast, in one shape for every destination."""

import json
import sqlite3
from datetime import datetime
from pathlib import Path
from typing import Any

import pyarrow.parquet

from ..faults import destinations

# `at` is in seconds. Columns that only serve merging are left out.
Row = dict[str, Any]


def plain(row: Row) -> Row:
    at = row["at"]
    instant = datetime.fromisoformat(at) if isinstance(at, str) else at
    kept = {name: value for name, value in row.items() if not name.startswith("_")}
    return kept | {"at": round(instant.timestamp())}


class Sqlite(destinations.Sqlite):
    def table(self, name: str) -> list[Row]:
        """In the order of arrival."""
        with self._open("d") as connection:
            connection.row_factory = sqlite3.Row
            rows = connection.execute(f"SELECT * FROM {name} ORDER BY rowid")
            return [plain(dict(row)) for row in rows]

    def progress(self) -> int:
        """Gives the number of the last message stored, or -1. It waits for no lock."""
        uri = f"{Path(self.out, 'd.db').as_uri()}?mode=rw"
        try:
            connection = sqlite3.connect(uri, timeout=0, uri=True)
        except sqlite3.OperationalError:
            return -1
        try:
            last = connection.execute("SELECT n FROM t ORDER BY rowid DESC").fetchone()
        except sqlite3.OperationalError:
            return -1
        finally:
            connection.close()
        return int(last[0]) if last else -1

    def is_past(self, n: int) -> bool:
        return self.progress() > n


class Postgres(destinations.Postgres):
    def table(self, name: str) -> list[Row]:
        lines = self._sql(f"SELECT row_to_json(r) FROM d.{name} r")
        rows = [plain(json.loads(line)) for line in lines]
        return sorted(rows, key=lambda row: row.get("n", 0))

    def progress(self) -> int:
        if self._sql("SELECT to_regclass('d.t') IS NULL") == ["t"]:
            return -1
        return int(self._sql("SELECT coalesce(max(n), -1) FROM d.t")[0])

    def is_past(self, n: int) -> bool:
        return self.progress() > n


class Parquet(destinations.Parquet):
    def table(self, name: str) -> list[Row]:
        return [
            plain(row)
            for path in sorted(Path(self.out, "d", name).rglob("*.parquet"))
            for row in pyarrow.parquet.ParquetFile(path).read().to_pylist()
        ]


Store = Sqlite | Postgres | Parquet
